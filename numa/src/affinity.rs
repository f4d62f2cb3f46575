//! Which CPUs the calling thread runs on.

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::given::given_among;
use crate::{Error, Result, Topology, sys};

const THIS_THREAD: Pid = Pid::from_raw(0);

/// The node that the calling thread is running on. Unless it is pinned, that can change at any time.
pub fn current_node() -> u32 {
    sys::getcpu_node()
}

/// Pins the calling thread to one CPU: any that the cpuset allows, whatever its affinity was.
pub fn pin_to_cpu(cpu: u32) -> Result<()> {
    if (cpu as usize) < CpuSet::count() && pin(&[cpu])? {
        return Ok(());
    }
    let topology = Topology::read()?;
    if topology.node_of_cpu(cpu).is_none() {
        let cpus = topology.nodes().iter().flat_map(|node| node.cpus());
        let mut online: Box<[u32]> = cpus.copied().collect();
        online.sort_unstable();
        return Err(Error::NoSuchCpu { cpu, online });
    }
    cpu_set([cpu])?;
    Err(Error::CpuForbidden { cpu })
}

/// Pins the calling thread to those CPUs of `node` that were in the process's affinity when it started. If none was,
/// it takes those that the cpuset allows.
pub fn pin_to_node(node: u32) -> Result<()> {
    let topology = Topology::read()?;
    let cpus = topology.node(node)?.cpus();
    if pin(&given_among(cpus.iter().copied()))? || pin(cpus)? {
        return Ok(());
    }
    let cpus = cpus.into();
    Err(Error::NoCpus { node, cpus })
}

pub(crate) fn pin(cpus: &[u32]) -> Result<bool> {
    accepted(sched_setaffinity(THIS_THREAD, &cpu_set(cpus.iter().copied())?))
}

/// Whether the kernel took an affinity. It drops the CPUs that are offline or outside the cpuset,
/// and declines if none is left.
pub(crate) fn accepted<T>(answer: nix::Result<T>) -> Result<bool> {
    match answer {
        Ok(_) => Ok(true),
        Err(Errno::EINVAL) => Ok(false),
        Err(errno) => Err(Error::system("set a thread's CPU affinity", errno)),
    }
}

pub(crate) fn cpu_set(cpus: impl IntoIterator<Item = u32>) -> Result<CpuSet> {
    let mut set = CpuSet::new();
    for cpu in cpus {
        set.set(cpu as usize).map_err(|_| Error::TooManyCpus)?;
    }
    Ok(set)
}

/// Every id that an affinity can hold.
pub(crate) fn all_cpus() -> impl Iterator<Item = u32> {
    0..CpuSet::count() as u32
}

/// The calling thread's CPU, if it may run on only one.
pub(crate) fn pinned_cpu() -> Result<Option<u32>> {
    let set = sched_getaffinity(THIS_THREAD).map_err(|errno| match errno {
        Errno::EINVAL => Error::TooManyCpus,
        _ => Error::system("read this thread's CPU affinity", errno),
    })?;
    let mut cpus = all_cpus().filter(|&cpu| set.is_set(cpu as usize) == Ok(true));
    Ok(cpus.next().filter(|_| cpus.next().is_none()))
}
