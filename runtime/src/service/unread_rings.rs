//! Back-pressure on new links, when the rings that this process has to read take too much.
//!
//! A sender offers a ring without waiting for an answer, and may then exit. So a worker that does not receive could
//! collect rings without end. Past a limit this process puts a *sign*, an empty file, in its folder of the rendezvous.
//! Senders that would make their first ring wait until the sign has gone. Links that exist go on.

use std::fs;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use foldhash::HashMap;
use nearwire_shm::fork::{Origin, PerProcess};

use super::Process;
use crate::limits::{MAX_LEFT_RING_BYTES, MAX_LEFT_RINGS};

/// The rings that this program reads, in all rendezvous. Relaxed everywhere: a stale count only puts a sign up or takes
/// it down a little late.
static ALL_RINGS: PerProcess<AtomicUsize> = PerProcess::new();

/// Each ring is a mapping, and at the kernel's limit on those an allocation aborts the program.
static MAX_ALL_RINGS: LazyLock<usize> = LazyLock::new(|| {
    const DEFAULT_MAX_MAP_COUNT: usize = 65_530;
    let text = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
    text.trim().parse().unwrap_or(DEFAULT_MAX_MAP_COUNT) / 4 * 3
});

#[derive(Debug, Default)]
pub(super) struct UnreadRings {
    /// The rings that writers have left unread at each worker, by the worker's number.
    left: HashMap<u64, Left>,
    /// Whether the sign for the whole process is up.
    is_process_full: bool,
}

/// The unread rings whose writers have finished with them. Other rings are bounded by what their writers can hold.
#[derive(Debug, Default)]
struct Left {
    rings: usize,
    bytes: usize,
}

impl Left {
    /// The worker's sign is up while this holds.
    fn is_full(&self) -> bool {
        self.rings >= MAX_LEFT_RINGS || self.bytes >= MAX_LEFT_RING_BYTES
    }
}

/// Counts one ring, until it is dropped.
#[derive(Debug)]
pub(crate) struct RingCount {
    origin: Origin,
    process: Weak<Process>,
    /// The number of the worker that the ring leads to.
    worker: u64,
    /// Set once the ring's writer has finished with it.
    left_bytes: OnceLock<usize>,
}

impl RingCount {
    pub(super) fn new(process: &Process, worker: u64) -> Arc<Self> {
        ALL_RINGS.get().fetch_add(1, Relaxed);
        process.update_process_sign(&mut process.unread_rings.lock());
        let (origin, process) = (Origin::here(), process.downgrade());
        Arc::new(Self { origin, process, worker, left_bytes: OnceLock::new() })
    }

    /// Says that the writer has finished with the ring, which takes `bytes`.
    pub(super) fn note_left(&self, bytes: usize) {
        if let Some(process) = self.process.upgrade()
            && self.left_bytes.set(bytes).is_ok()
        {
            process.change_left(self.worker, |left| {
                left.rings += 1;
                left.bytes += bytes;
            });
        }
    }
}

impl Drop for RingCount {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            return;
        }
        ALL_RINGS.get().fetch_sub(1, Relaxed);
        if let (Some(process), Some(bytes)) = (self.process.upgrade(), self.left_bytes.get()) {
            process.change_left(self.worker, |left| {
                left.rings -= 1;
                left.bytes -= bytes;
            });
        }
    }
}

impl Process {
    fn change_left(&self, worker: u64, change: impl FnOnce(&mut Left)) {
        let mut unread = self.unread_rings.lock();
        let left = unread.left.entry(worker).or_default();
        let was_full = left.is_full();
        change(left);
        if left.is_full() != was_full {
            self.rendezvous.set_full(self.id, Some(worker), left.is_full());
        }
        if left.rings == 0 {
            unread.left.remove(&worker);
        }
    }

    fn update_process_sign(&self, unread: &mut UnreadRings) {
        let is_full = ALL_RINGS.get().load(Relaxed) >= *MAX_ALL_RINGS;
        if is_full || unread.is_process_full {
            self.rendezvous.set_full(self.id, None, is_full);
        }
        unread.is_process_full = is_full;
    }

    /// Runs at each tick. Puts back the signs that may have been deleted, and takes the process's sign down if there is
    /// room again.
    pub(super) fn tend_signs(&self) {
        let mut unread = self.unread_rings.lock();
        self.update_process_sign(&mut unread);
        for (&worker, _) in unread.left.iter().filter(|(_, left)| left.is_full()) {
            self.rendezvous.set_full(self.id, Some(worker), true);
        }
    }
}
