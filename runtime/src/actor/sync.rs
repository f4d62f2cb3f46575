//! The lock and the atomics of `mailbox` and `idlers`, which the loom models replace with loom's.

pub(crate) use std::sync::atomic;

use parking_lot::MutexGuard;

use crate::types::wait::{PAUSES_PER_ROUND, pause};

/// How many times a thread backs off from a taken lock before the thread blocks.
const ROUNDS: u32 = 4;

/// A lock for short holds by many threads. A thread that finds the lock taken backs off for about a
/// microsecond, so that the holder gets through several holds while the line is in the holder's cache.
pub(crate) struct Mutex<T>(parking_lot::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[cold]
    fn lock_contended(&self) -> MutexGuard<'_, T> {
        for round in 1..=ROUNDS {
            pause(round * PAUSES_PER_ROUND);
            if let Some(guard) = self.0.try_lock() {
                return guard;
            }
        }
        self.0.lock()
    }
}
