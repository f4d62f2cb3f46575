//! Whole dataflow jobs, from a file in the page cache to results in memory. Each side is one rank.

mod input;
mod nearwire;
mod single;
#[cfg(feature = "timely")]
mod timely;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::os::memory::peak_resident_bytes;
use crate::protocol::{JobCost, Request, Role, Sample, Setup};
use crate::scenario::{Job, Program, System};
use crate::side::Side;

/// How many iterations PageRank makes.
const ITERATIONS: u64 = 10;

/// What one rank found in a run.
struct RankResult {
    elapsed: Duration,
    /// The sum of the rank's results, each times its [`key_weight`]. Added over both ranks, it is
    /// the same in every system, however the keys were shared out.
    checksum: f64,
}

/// A number from 0 to 1 that follows from the key.
fn key_weight(key: &[u8]) -> f64 {
    let hash = key.iter().fold(0, |hash, &byte| input::mix(hash + u64::from(byte)) >> 1);
    hash as f64 / i64::MAX as f64
}

/// Runs one side until the controller kills this process.
pub fn run(side: &mut Side, job: Job) -> Result<()> {
    side.wait_for_other_side()?;
    let setup = side.setup.clone();
    side.serve_requests(|request| match request {
        Request::GenerateInput(pass) => {
            if setup.role == Role::Lead {
                input::generate(
                    job.program,
                    item_count(job, pass),
                    &input_path(&setup, job, pass),
                )?;
                #[cfg(feature = "timely")]
                timely::choose_addresses(&setup.folder)?;
            }
            Ok(Sample::default())
        }
        Request::Job { pass, cost } => run_rank(&setup, job, pass, cost),
        _ => bail!("a job takes no {request:?}"),
    })
}

/// Runs this side's rank of the job, and returns its cost for each item of the whole input.
fn run_rank(setup: &Setup, job: Job, pass: Duration, cost: JobCost) -> Result<Sample> {
    let path = input_path(setup, job, pass);
    let rank = usize::from(setup.role == Role::Follower);
    let result = match setup.system {
        System::Nearwire => nearwire::run(job.program, &path, rank, &setup.rendezvous())?,
        System::Single => single::run(job.program, &path, rank)?,
        #[cfg(feature = "timely")]
        System::Timely => timely::run(job.program, &path, rank, &setup.folder)?,
        other => bail!("{} runs no jobs", other.name()),
    };
    let total = match cost {
        JobCost::Time => result.elapsed.as_nanos() as f64,
        JobCost::PeakMemory => peak_resident_bytes()? as f64,
    };
    let per_item = total / item_count(job, pass) as f64;
    Ok(Sample { checksum: Some(result.checksum), ..Sample::of(per_item) })
}

/// How many words or edges the input has. A pass of one second gives the usual number.
fn item_count(job: Job, pass: Duration) -> u64 {
    let usual = match job.program {
        Program::Wordcount => 20e6,
        Program::Pagerank => 5e6,
    };
    (usual * f64::from(job.scale) * pass.as_secs_f64()).max(100.0) as u64
}

/// Entries and cases with the same input share its file.
fn input_path(setup: &Setup, job: Job, pass: Duration) -> PathBuf {
    setup.inputs.join(format!("{:?}-{}", job.program, item_count(job, pass)))
}
