//! Each stated limit from both sides, and the whole at ten times its usual size.

mod edges;
mod scale;

use nearwire_tests::{LONG, Stage};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Bounds this process's address space and CPU time, and gives it all the descriptors that it may have.
fn cap(gibibytes: u64) {
    let (bytes, seconds) = (gibibytes << 30, 3 * LONG.as_secs());
    setrlimit(Resource::RLIMIT_AS, bytes, bytes).unwrap();
    setrlimit(Resource::RLIMIT_CPU, seconds, seconds).unwrap();
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
}
