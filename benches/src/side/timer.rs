//! The end of a pass, cheap enough to test at every message.
//!
//! A pass is bounded by time and not by count, because a message can take a million times longer
//! when other programs keep the two sides from running together.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// A flag that a thread sets when the time is up. It has cache lines of its own, so that a test of
/// it always hits the cache.
#[repr(align(128))]
pub struct PassTimer(AtomicBool);

impl PassTimer {
    /// Runs `work` with a timer that expires after `length`.
    pub fn during<T>(length: Duration, work: impl FnOnce(&Self) -> T) -> T {
        let timer = Self(AtomicBool::new(false));
        let start = Instant::now();
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(length.saturating_sub(start.elapsed()));
                // Relaxed: the flag guards no other data.
                timer.0.store(true, Ordering::Relaxed);
            });
            // The timer thread shares this CPU, so let it fall asleep before the work starts.
            thread::yield_now();
            work(&timer)
        })
    }

    #[inline]
    pub fn has_expired(&self) -> bool {
        // Relaxed: seeing the flag late only lengthens the pass, which is timed by the clock.
        self.0.load(Ordering::Relaxed)
    }
}
