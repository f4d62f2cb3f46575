//! A bound on how far many rings grow together.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Memory that the writers of several rings [share](super::Writer::share_quota).
///
/// A ring that finds too little left is merely full. It still grows for a record that could not fit otherwise.
#[derive(Debug)]
pub struct Quota {
    total_bytes: usize,
    /// Relaxed everywhere: it guards no memory, and a stale value lets a ring grow one step early or late.
    used_bytes: AtomicUsize,
}

impl Quota {
    /// A quota of which nothing is used.
    pub fn new(total_bytes: usize) -> Arc<Self> {
        Arc::new(Self { total_bytes, used_bytes: AtomicUsize::new(0) })
    }
}

/// What one ring has taken of a quota, until this is dropped.
#[derive(Debug)]
pub(super) struct Charge {
    quota: Arc<Quota>,
    bytes: usize,
}

impl Charge {
    pub(super) fn new(quota: Arc<Quota>, bytes: usize) -> Self {
        let mut charge = Self { quota, bytes: 0 };
        charge.raise_to(bytes);
        charge
    }

    pub(super) fn raise_to(&mut self, bytes: usize) {
        self.quota.used_bytes.fetch_add(bytes - self.bytes, Relaxed);
        self.bytes = bytes;
    }

    /// Whether the ring may double. It must leave as much again, so that large rings stop before small ones do.
    pub(super) fn may_double(&self) -> bool {
        self.quota.used_bytes.load(Relaxed) + 2 * self.bytes <= self.quota.total_bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.quota.used_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
