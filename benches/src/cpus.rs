//! Which CPU each process runs on.

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

const THIS_THREAD: Pid = Pid::from_raw(0);

/// The allowed CPUs, shared out.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Cpus {
    pub lead: usize,
    pub follower: usize,
    /// The rest, for a system's own threads and services.
    pub spare: Vec<usize>,
}

impl Cpus {
    /// Gives the sides `pair`, or else the first two CPUs that this process may use.
    pub fn choose(pair: Option<[usize; 2]>) -> Result<Self> {
        let set = sched_getaffinity(THIS_THREAD).context("reading the allowed CPUs")?;
        let allowed: Vec<_> =
            (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect();
        let pair = pair.or(allowed.first_chunk().copied()).with_context(|| {
            format!("only CPU {0} is allowed: pass `--cpus {0},{0}` to share it", allowed[0])
        })?;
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

/// Confines the calling thread, and those that it starts from now on.
pub fn confine(cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter()
        .try_for_each(|&cpu| set.set(cpu))
        .and_then(|()| sched_setaffinity(THIS_THREAD, &set))
        .with_context(|| format!("pinning to CPUs {cpus:?}"))
}
