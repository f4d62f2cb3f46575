//! The work for actors. All but a round trip between processes is the lead's alone, on two threads.

mod death;
#[cfg(feature = "kameo")]
mod kameo;
mod nearwire;
mod play;
#[cfg(feature = "ractor")]
mod ractor;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

pub use self::death::be_victim;
use crate::protocol::{Order, Sample};
use crate::side::Side;
use crate::systems::System;

const THREADS: usize = 2;

/// A measurement that one process makes.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Trial {
    /// Nanoseconds per round trip.
    Ping,
    /// Nanoseconds per message.
    FanIn,
    /// Nanoseconds per actor, until the last has ended.
    Spawn,
    /// Bytes per actor.
    Memory,
    /// Nanoseconds from a kill to the news of it.
    Death,
}

/// Plays a side until the process is killed.
pub fn run(side: &mut Side) -> Result<()> {
    side.meet()?;
    match side.setup.system {
        System::Nearwire => nearwire::run(side),
        System::Floor => {
            let setup = side.setup.clone();
            side.obey(|order| match order {
                Order::Trial(_, length) => death::of_socket(&setup, length),
                _ => Ok(Sample::default()),
            })
        }
        #[cfg(feature = "ractor")]
        System::Ractor => on_tokio(side, ractor::Ractor),
        #[cfg(feature = "kameo")]
        System::Kameo => on_tokio(side, kameo::Kameo),
        other => bail!("{} has no actors", other.name()),
    }
}

#[cfg(any(feature = "ractor", feature = "kameo"))]
fn on_tokio(side: &mut Side, runtime: impl play::Runtime) -> Result<()> {
    crate::cpus::confine(&[side.setup.cpus.lead, side.setup.cpus.follower])?;
    let tokio = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(THREADS)
        .enable_time()
        .build()?;
    let _entered = tokio.enter();
    side.obey(|order| match order {
        Order::Trial(trial, length) => play::play(&runtime, trial, length),
        _ => Ok(Sample::default()),
    })
}
