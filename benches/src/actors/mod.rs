//! The scenarios of actors and monitors. The lead runs each benchmark alone, on a pool of two
//! threads. Only the round trips in [`remote`] involve the follower.

mod benchmarks;
mod death;
#[cfg(feature = "kameo")]
mod kameo;
mod nearwire;

#[cfg(feature = "ractor")]
mod ractor;
mod remote;

use anyhow::{Result, bail};

pub use self::death::run_victim;
use crate::protocol::{Request, Sample};
use crate::scenario::System;
use crate::side::Side;

const THREADS: usize = 2;

/// Runs one side until the controller kills this process.
pub fn run(side: &mut Side) -> Result<()> {
    side.wait_for_other_side()?;
    match side.setup.system {
        System::Nearwire => nearwire::run(side),
        System::Floor => {
            let setup = side.setup.clone();
            side.serve_requests(|request| match request {
                Request::Actors(_, length) => death::measure_socket(&setup, length),
                _ => Ok(Sample::default()),
            })
        }
        #[cfg(feature = "ractor")]
        System::Ractor => serve_on_tokio(side, ractor::Ractor),
        #[cfg(feature = "kameo")]
        System::Kameo => serve_on_tokio(side, kameo::Kameo),
        other => bail!("{} has no actors", other.name()),
    }
}

#[cfg(any(feature = "ractor", feature = "kameo"))]
fn serve_on_tokio(side: &mut Side, runtime: impl benchmarks::Runtime) -> Result<()> {
    crate::os::cpus::pin_to(&[side.setup.cpus.lead, side.setup.cpus.follower])?;
    let tokio = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(THREADS)
        .enable_time()
        .build()?;
    let _entered = tokio.enter();
    side.serve_requests(|request| match request {
        Request::Actors(benchmark, length) => benchmarks::run(&runtime, benchmark, length),
        _ => Ok(Sample::default()),
    })
}
