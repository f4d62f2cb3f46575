//! Which CPU each process runs on.

use anyhow::{Context, Result, bail, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

const THIS_THREAD: Pid = Pid::from_raw(0);

/// How the CPUs that this process may use are shared out.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Cpus {
    /// The CPU of the side that sends first.
    pub lead: usize,
    /// The CPU of the other side.
    pub follower: usize,
    /// The other CPUs, for a system's own threads and for daemons.
    pub spare: Vec<usize>,
}

impl Cpus {
    /// Gives the sides `pair`, or else the first two CPUs that this process may use.
    pub fn choose(pair: Option<[usize; 2]>) -> Result<Self> {
        let set = sched_getaffinity(THIS_THREAD).context("reading the allowed CPUs")?;
        let allowed: Vec<_> =
            (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect();
        let Some(pair) = pair.or(allowed.first_chunk().copied()) else {
            bail!("only CPU {0} is allowed: pass `--cpus {0},{0}` to share it", allowed[0]);
        };
        for cpu in pair {
            ensure!(allowed.contains(&cpu), "CPU {cpu} is not among those allowed, {allowed:?}");
        }
        let spare = allowed.into_iter().filter(|cpu| !pair.contains(cpu)).collect();
        Ok(Self { lead: pair[0], follower: pair[1], spare })
    }
}

/// Parses `A,B`.
pub fn parse_pair(text: &str) -> Result<[usize; 2]> {
    let (lead, follower) = text.split_once(',').context("expected two CPUs, such as 0,1")?;
    Ok([lead.parse()?, follower.parse()?])
}

/// Pins the calling thread to these CPUs. Threads and processes that it starts later inherit that.
pub fn pin_to(cpus: &[usize]) -> Result<()> {
    let context = || format!("pinning to CPUs {cpus:?}");
    let mut set = CpuSet::new();
    for &cpu in cpus {
        set.set(cpu).with_context(context)?;
    }
    sched_setaffinity(THIS_THREAD, &set).with_context(context)
}
