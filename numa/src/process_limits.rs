//! The limits on this process's files and mappings. Passing one must be an error that names it, and never a signal or
//! an abort.

use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, mem};

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use crate::{Error, text};

/// The size that this process may give a file or a memfd: `ulimit -f`.
pub fn max_file_bytes() -> usize {
    limit_of(Resource::RLIMIT_FSIZE).unwrap_or(usize::MAX)
}

/// Fails if a file or a memfd may not have this size. Call it before sizing or writing one, because the kernel's own
/// answer is `SIGXFSZ`, which kills.
pub fn check_file_size(size_bytes: usize) -> io::Result<()> {
    let limit_bytes = max_file_bytes();
    if size_bytes <= limit_bytes {
        return Ok(());
    }
    let problem = format!(
        "the file size limit of {limit_bytes} bytes (raise ulimit -f) does not allow {size_bytes} bytes"
    );
    Err(io::Error::new(io::ErrorKind::FileTooLarge, problem))
}

/// How many descriptors this process may have open: `ulimit -n`.
pub fn max_descriptors() -> usize {
    limit_of(Resource::RLIMIT_NOFILE).unwrap_or(usize::MAX)
}

fn limit_of(resource: Resource) -> Option<usize> {
    let (soft, _) = getrlimit(resource).ok()?;
    soft.try_into().ok().filter(|_| soft != RLIM_INFINITY)
}

/// The error for a mapping that the kernel has refused. It names the limit that is the likely cause.
pub fn refused_mapping(size_bytes: usize, cause: io::Error) -> Error {
    let limit = match cause.raw_os_error() {
        Some(libc::EAGAIN) => "the limit on locked memory (ulimit -l), which mlockall applies",
        Some(libc::ENOMEM) if limit_of(Resource::RLIMIT_AS).is_some() => {
            "the limit on address space (ulimit -v), or else vm.max_map_count"
        }
        Some(libc::ENOMEM) => MAP_COUNT,
        _ => return Error::system("map shared memory", cause),
    };
    Error::MappingLimit { size_bytes, limit, cause }
}

const MAP_COUNT: &str = "the limit on mappings (sysctl vm.max_map_count)";

/// How many of the kernel's mappings are ours. Relaxed everywhere: it is only a count.
static MAPPINGS: AtomicUsize = AtomicUsize::new(0);

/// Mappings counted against `vm.max_map_count`. We leave a sixteenth of that limit alone, because a program aborts when
/// its allocator cannot map.
#[derive(Debug)]
pub(crate) struct MapCount(usize);

impl MapCount {
    /// Counts the kernel's `mappings` for one of ours of `size_bytes`.
    pub(crate) fn take(mappings: usize, size_bytes: usize) -> Result<Self, Error> {
        /// What the program's code, stacks and heap are taken to need at least.
        const LEAST_SPARE: usize = 256;
        static MOST: OnceLock<usize> = OnceLock::new();

        let taken = Self(mappings);
        let count = MAPPINGS.fetch_add(mappings, Relaxed) + mappings;
        // A small program is spared the reading of the file.
        if count <= LEAST_SPARE {
            return Ok(taken);
        }
        let most = *MOST.get_or_init(|| {
            let path = Path::new("/proc/sys/vm/max_map_count");
            let limit = text::read(path, |text| text.trim().parse().ok()).ok().flatten();
            let limit: usize = limit.unwrap_or(usize::MAX);
            limit.saturating_sub(LEAST_SPARE.max(limit / 16))
        });
        if count > most {
            let cause = io::Error::from_raw_os_error(libc::ENOMEM);
            return Err(Error::MappingLimit { size_bytes, limit: MAP_COUNT, cause });
        }
        Ok(taken)
    }
}

impl Drop for MapCount {
    fn drop(&mut self) {
        MAPPINGS.fetch_sub(mem::take(&mut self.0), Relaxed);
    }
}
