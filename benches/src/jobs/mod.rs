//! Whole dataflow jobs, from a file in the page cache to results in memory. Each side is one rank.

mod input;
mod nearwire;
mod single;
#[cfg(feature = "timely")]
mod timely;

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::protocol::{Order, Role, Sample};
use crate::side::Side;
use crate::systems::System;

const ITERATIONS: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Program {
    Wordcount,
    Pagerank,
}

/// A program, and how many times the usual input it gets.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Task(pub Program, pub u32);

impl Task {
    /// Words or edges. The usual number goes with a pass of one second.
    fn items(self, pass: Duration) -> u64 {
        let usual = if self.0 == Program::Wordcount { 20e6 } else { 5e6 };
        (usual * f64::from(self.1) * pass.as_secs_f64()).max(100.0) as u64
    }
}

/// One rank's part of a run.
struct Outcome {
    took: Duration,
    /// Its results, each times a number that follows from its key. The sum is the same in every system.
    digest: f64,
}

fn weight(key: &[u8]) -> f64 {
    let hash = key.iter().fold(0, |hash, &byte| input::mix(hash + u64::from(byte)) >> 1);
    hash as f64 / i64::MAX as f64
}

/// Plays a side until the process is killed.
pub fn run(side: &mut Side, task: Task) -> Result<()> {
    side.meet()?;
    let setup = side.setup.clone();
    let rank = usize::from(setup.role == Role::Follower);
    side.obey(|order| {
        let path = |pass| setup.inputs.join(format!("{:?}-{}", task.0, task.items(pass)));
        let (pass, wants_memory) = match order {
            Order::Generate(pass) if rank == 0 => {
                input::generate(task.0, task.items(pass), &path(pass))?;
                #[cfg(feature = "timely")]
                timely::choose_addresses(&setup.folder)?;
                return Ok(Sample::default());
            }
            Order::Generate(_) => return Ok(Sample::default()),
            Order::Job { pass, wants_memory } => (pass, wants_memory),
            _ => bail!("a job takes no {order:?}"),
        };
        let run: fn(Program, &Path, usize, &Path) -> _ = match setup.system {
            System::Nearwire => nearwire::run,
            System::Single => single::run,
            #[cfg(feature = "timely")]
            System::Timely => timely::run,
            other => bail!("{} runs no jobs", other.name()),
        };
        let Outcome { took, digest } = run(task.0, &path(pass), rank, &setup.folder)?;
        let cost = if wants_memory { peak_bytes()? } else { took.as_nanos() as f64 };
        Ok(Sample { digest: Some(digest), ..Sample::of(cost / task.items(pass) as f64) })
    })
}

fn peak_bytes() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(1024.0 * kib.context("the status has no VmHWM")?.parse::<f64>()?)
}
