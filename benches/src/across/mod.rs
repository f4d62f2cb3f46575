//! The work across hosts. Each side stands for a host, on TCP loopback. Its bridge, or Zenoh's threads,
//! share its CPU unless there are spare ones.

mod bridged;
mod paths;
mod zenoh;

use std::net::TcpListener;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, bail};

use self::paths::Paths;
use crate::payload::{Across, SMALL_BYTES, Stamp};
use crate::protocol::{Order, Role, Sample};
use crate::side::{Link, Side};
use crate::systems::System;

/// How long a paced stream runs before a path goes silent.
const BEFORE_CUT: Duration = Duration::from_millis(500);

/// Plays a side until the process is killed.
pub fn run(side: &mut Side, work: Across) -> Result<()> {
    // The lead starts first, and listens.
    let (file, is_lead) = (side.setup.folder.join("addresses"), side.setup.role == Role::Lead);
    let mut paths = None;
    let addresses = if is_lead {
        let own = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let offered = if work == Across::Failover {
            paths.insert(Paths::to(own)?).addresses()
        } else {
            vec![own]
        };
        fs::write(file, serde_json::to_string(&offered)?)?;
        vec![own]
    } else {
        serde_json::from_str(&fs::read_to_string(file)?)?
    };
    let endpoints: Vec<_> = addresses.iter().map(|address| format!("tcp/{address}")).collect();
    match side.setup.system {
        System::Nearwire => bridged::run(side, work, &endpoints, paths),
        System::Zenoh => zenoh::run(side, work, &endpoints, paths),
        other => bail!("{} has no such case", other.name()),
    }
}

/// The lead sends each millisecond, and goes on for `after_cut`. The follower gives the longest pause, and
/// does not mind what is lost.
fn fail_over(
    side: &mut Side,
    mut link: impl Link<SMALL_BYTES>,
    paths: Option<Paths>,
    after_cut: Duration,
) -> Result<()> {
    side.obey(|_: Order| match &paths {
        Some(paths) => {
            for length in [BEFORE_CUT, after_cut] {
                let start = Instant::now();
                while start.elapsed() < length {
                    link.send(Stamp { sequence: 0, is_last: false })?;
                    thread::sleep(Duration::from_millis(1));
                }
                if length == BEFORE_CUT {
                    paths.silence_the_busier();
                }
            }
            link.send(Stamp::ONLY).map(|()| Sample::default())
        }
        None => {
            let (mut longest, mut last, mut is_last) = (Duration::ZERO, None, false);
            while !is_last {
                link.recv(|payload| is_last = payload[0] & 1 == 1)?;
                longest = longest.max(
                    last.replace(Instant::now())
                        .map(|last: Instant| last.elapsed())
                        .unwrap_or_default(),
                );
            }
            Ok(Sample::of(longest.as_nanos() as f64))
        }
    })
}
