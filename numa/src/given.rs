//! The CPUs that the process was given: its affinity when it started, as `taskset` or a service manager set that.
//!
//! The kernel has an affinity only for each thread, and pinning a thread overwrites it. So the main thread's is read
//! as the library is loaded, before the program can pin anything.

use std::num::NonZero;
use std::sync::OnceLock;
use std::thread::available_parallelism;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::getpid;

use crate::Result;
use crate::affinity::{all_cpus, pin};
use crate::background::run_on;

/// Holds `None` if the kernel's affinities are larger than a `CpuSet`.
static GIVEN: OnceLock<Option<CpuSet>> = OnceLock::new();

// SAFETY: the loader calls each entry of this section as a C function, which may ignore its arguments. This one makes
// two system calls, and needs nothing that is set up later. The number puts it before the program's own constructors.
#[unsafe(link_section = ".init_array.00101")]
#[used]
static READ_AT_LOAD: extern "C" fn() = read_at_load;

extern "C" fn read_at_load() {
    given();
}

fn given() -> Option<&'static CpuSet> {
    GIVEN.get_or_init(|| sched_getaffinity(getpid()).ok()).as_ref()
}

/// Those of `cpus` that the process was given.
pub(crate) fn given_among(cpus: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let is_given = |&cpu: &u32| given().is_none_or(|set| set.is_set(cpu as usize) == Ok(true));
    cpus.into_iter().filter(is_given).collect()
}

/// Lets the calling thread run on all the CPUs that the process was given. If the cpuset has since come to forbid them
/// all, the thread stays where it is.
pub fn unpin() -> Result<()> {
    pin(&given_among(all_cpus())).map(drop)
}

/// How many threads the process can keep busy, within the CPUs that it was given and the CPU quota of its cgroups.
/// Gives nothing if that cannot be found out.
pub fn parallelism() -> Option<usize> {
    // The standard library counts the CPUs of the thread that asks, and the caller may be pinned.
    let count = run_on(&given_among(all_cpus()), available_parallelism).ok()??;
    count.ok().map(NonZero::get)
}
