//! Traffic from C: each side becomes `c_traffic.c`, which reads its script from a file.

use std::fs;
use std::io::Write;

use anyhow::Result;

use super::script::{SIZES, STEPS, Script, Step};
use crate::scenario::Traffic;
use crate::scenario::traffic::{Receiving, RoundTrip, Sending};
use crate::side::Side;
use crate::systems::c::{exec, program};

pub fn run(side: &mut Side, traffic: Traffic) -> Result<()> {
    let role = side.setup.role.name();
    let path = side.setup.folder.join(format!("{role}.script"));
    fs::write(&path, encode(&Script::new(traffic))?)?;
    exec(program("c_traffic")?.arg(role).arg(side.setup.rendezvous()).arg(path))
}

/// The C program's `struct script`, and then the actions, one on each line.
fn encode(script: &Script) -> Result<Vec<u8>> {
    let traffic = script.traffic;
    let mut words = vec![
        traffic.senders,
        traffic.receivers,
        traffic.actions,
        traffic.is_group.into(),
        traffic.is_small().into(),
        (traffic.sending == Sending::Reserve).into(),
        (traffic.receiving == Receiving::Batch).into(),
        traffic.uses_handles.unwrap_or(true).into(),
        traffic.round_trip.is_some().into(),
        (traffic.round_trip == Some(RoundTrip::Call)).into(),
    ];
    words.extend((0..SIZES).map(|size| script.payload_bytes(Step::new(0, 0, 0, size))));
    words.extend((0..STEPS as u64).map(|number| script.step(number).0 as usize));
    let mut bytes: Vec<u8> = words.iter().flat_map(|&word| (word as u32).to_ne_bytes()).collect();
    for action in &script.actions {
        writeln!(bytes, "{action}")?;
    }
    Ok(bytes)
}
