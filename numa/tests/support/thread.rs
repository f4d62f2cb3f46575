//! What the kernel says about a thread.

use std::sync::mpsc;
use std::time::Duration;

use nearwire_numa::spawn_background;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// The CPUs that the calling thread may run on.
pub fn affinity() -> Vec<u32> {
    let set = sched_getaffinity(Pid::from_raw(0)).unwrap();
    (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu).unwrap()).map(|cpu| cpu as u32).collect()
}

/// What `observe` sees in a background thread.
pub fn in_background<T: Send + 'static>(observe: fn() -> T) -> T {
    let (sender, receiver) = mpsc::channel();
    spawn_background("observer", move || sender.send(observe()).unwrap()).unwrap();
    receiver.recv_timeout(Duration::from_secs(30)).unwrap()
}
