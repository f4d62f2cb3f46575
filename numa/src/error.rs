//! What can go wrong, and what to do about it.

use std::io;
use std::path::PathBuf;

use nix::errno::Errno;

use crate::text::{Bytes, List};

/// The result of this crate's operations.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure to read the topology, pin a thread or place pages.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The machine has no such node.
    #[error("NUMA node {node} does not exist; choose one that does: {}", List(.existing))]
    #[non_exhaustive]
    NoSuchNode {
        /// The node asked for.
        node: u32,
        /// The nodes that exist.
        existing: Box<[u32]>,
    },

    /// The node has no memory.
    #[error("NUMA node {node} has no memory; choose one that has: {}", List(.usable))]
    #[non_exhaustive]
    NoMemory {
        /// The node asked for.
        node: u32,
        /// The nodes whose memory this process may use.
        usable: Box<[u32]>,
    },

    /// The cpuset forbids the node's memory.
    #[error(
        "this process's cpuset forbids memory on NUMA node {node}; \
         add it to cpuset.mems, or choose an allowed node: {}",
        List(.usable)
    )]
    #[non_exhaustive]
    MemoryForbidden {
        /// The node asked for.
        node: u32,
        /// The nodes whose memory this process may use.
        usable: Box<[u32]>,
    },

    /// Some pages landed on other nodes.
    #[error(
        "only {} of {} landed on NUMA node {node}; free memory there, or choose another node",
        Bytes(*.placed_bytes),
        Bytes(*.total_bytes)
    )]
    #[non_exhaustive]
    Missed {
        /// The node asked for.
        node: u32,
        /// How much is on that node.
        placed_bytes: u64,
        /// The size of the mapping, in whole pages.
        total_bytes: u64,
    },

    /// Neither a memory policy nor a pinned thread can reach the node.
    #[error(
        "cannot place memory on NUMA node {node}: mbind is refused and this process may use no CPU \
         there; permit mbind (in Docker, --cap-add SYS_NICE), or choose another node"
    )]
    #[non_exhaustive]
    Unreachable {
        /// The node asked for.
        node: u32,
    },

    /// The node has no CPU, or the cpuset forbids all that it has.
    #[error(
        "NUMA node {node} has no CPU that this process may use (it has: {}); \
         check cpuset.cpus, or choose another node",
        List(.cpus)
    )]
    #[non_exhaustive]
    NoCpus {
        /// The node asked for.
        node: u32,
        /// That node's CPUs.
        cpus: Box<[u32]>,
    },

    /// The machine has no such CPU online.
    #[error("CPU {cpu} does not exist or is offline; choose one that is online: {}", List(.online))]
    #[non_exhaustive]
    NoSuchCpu {
        /// The CPU asked for.
        cpu: u32,
        /// The CPUs that are online.
        online: Box<[u32]>,
    },

    /// The cpuset forbids the CPU.
    #[error(
        "this process's cpuset forbids CPU {cpu}; add it to cpuset.cpus, or choose another CPU"
    )]
    #[non_exhaustive]
    CpuForbidden {
        /// The CPU asked for.
        cpu: u32,
    },

    /// The machine has more CPUs than an affinity mask holds.
    #[error("more than 1024 possible CPUs are not supported; boot with nr_cpus=1024 or fewer")]
    TooManyCpus,

    /// Huge pages were asked for a mapping smaller than one.
    #[error(
        "{} cannot fill a huge page; ask for at least {}, or for no huge pages",
        Bytes(*.len_bytes),
        Bytes(crate::huge_page_bytes() as u64)
    )]
    #[non_exhaustive]
    TooSmallForHugePages {
        /// The size of the mapping.
        len_bytes: u64,
    },

    /// The kernel gave no huge pages.
    #[error("cannot get huge pages: {cause}; {}", huge_page_advice(.cause))]
    #[non_exhaustive]
    NoHugePages {
        /// The answer to `MADV_COLLAPSE`.
        cause: io::Error,
    },

    /// The machine has no such device.
    #[cfg(feature = "hwloc")]
    #[error(
        "no device is called {device:?}; give a PCI address such as 0000:3b:00.0, or a name: {}",
        if .known.is_empty() { "none is known".to_owned() } else { .known.join(", ") }
    )]
    #[non_exhaustive]
    NoSuchDevice {
        /// The device asked for.
        device: Box<str>,
        /// The names of the devices that exist.
        known: Box<[String]>,
    },

    /// hwloc does not understand the description of a synthetic machine.
    #[cfg(feature = "hwloc")]
    #[error(
        "{description:?} is not a synthetic topology; \
         write levels from the top down, as in \"package:2 [numa] l3:2 core:4 pu:2\""
    )]
    #[non_exhaustive]
    BadSynthetic {
        /// The description given.
        description: Box<str>,
    },

    /// A file under `/sys` or `/proc` could not be read or understood.
    #[error("cannot read {}: {cause}{}", .path.display(), advice(.cause))]
    #[non_exhaustive]
    Read {
        /// The file.
        path: PathBuf,
        /// What was wrong with it.
        cause: io::Error,
    },

    /// One of this process's limits leaves no room for a mapping.
    #[error("cannot map {size_bytes} bytes of shared memory: use less, or raise {limit}")]
    #[non_exhaustive]
    MappingLimit {
        /// The size of the mapping.
        size_bytes: usize,
        /// The limit, and where it is set.
        limit: &'static str,
        /// The kernel's answer.
        cause: io::Error,
    },

    /// A system call failed.
    #[error("cannot {action}: {cause}{}", advice(.cause))]
    #[non_exhaustive]
    System {
        /// What was being done.
        action: &'static str,
        /// The kernel's answer.
        cause: io::Error,
    },
}

const _: () = assert!(size_of::<Error>() <= 48);

impl Error {
    /// The `errno`, where a system call was the cause.
    pub fn os_error(&self) -> Option<i32> {
        match self {
            Self::NoHugePages { cause }
            | Self::MappingLimit { cause, .. }
            | Self::Read { cause, .. }
            | Self::System { cause, .. } => cause.raw_os_error(),
            _ => None,
        }
    }

    pub(crate) fn system(action: &'static str, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        Self::System { action, cause }
    }

    /// Whether a call is not on offer at all: seccomp filters it, or the kernel has no NUMA.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.os_error(), Some(libc::EPERM | libc::ENOSYS))
    }
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EMFILE) => "; raise the descriptor limit (ulimit -n)",
        Some(Errno::ENOMEM | Errno::ENOSPC) => {
            "; free memory, ask for less, or raise ulimit -v or vm.max_map_count"
        }
        Some(Errno::EAGAIN) => {
            "; raise the limit on threads, locked memory or address space (ulimit -u, -l, -v)"
        }
        Some(Errno::EPERM) => "; check this process's seccomp profile and capabilities",
        Some(Errno::ENOSYS) => "; the kernel was built without it, or seccomp hides it",
        Some(Errno::ENOENT) => "; mount /proc and /sys",
        Some(Errno::EFAULT) => "; the file must be as long as its mapping",
        _ => "",
    }
}

fn huge_page_advice(cause: &io::Error) -> &'static str {
    if cause.raw_os_error() == Some(libc::EINVAL) {
        "they need Linux 6.1 with transparent huge pages, not disabled by prctl, and \
         /sys/kernel/mm/transparent_hugepage/shmem_enabled other than `deny`"
    } else {
        "free memory on the node, or compact it (sysctl vm.compact_memory=1)"
    }
}
