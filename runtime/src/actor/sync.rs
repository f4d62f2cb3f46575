//! What `mailbox` and `idlers` are built on. Their loom models put other types here.

pub(crate) use std::sync::atomic;

use parking_lot::MutexGuard;

use crate::types::wait::{PAUSES_PER_ROUND, pause};

/// How often a thread keeps off a lock before it queues for it.
const ROUNDS: u32 = 4;

/// A lock for short holds by many threads. One that finds it taken keeps off for about a microsecond,
/// so that the holder gets through a run of holds while the line is in its cache.
pub(crate) struct Mutex<T>(parking_lot::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.lock_later())
    }

    #[cold]
    fn lock_later(&self) -> MutexGuard<'_, T> {
        let mut attempts = (1..=ROUNDS).map(|round| pause(round * PAUSES_PER_ROUND));
        attempts.find_map(|()| self.0.try_lock()).unwrap_or_else(|| self.0.lock())
    }
}
