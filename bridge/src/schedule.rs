//! When the main thread wakes, and when it polls the things that give no event.

use std::time::{Duration, Instant};

use nearwire::relay::Intake;

/// The wait between polls starts at the shortest, and doubles while nothing happens.
const SHORTEST_POLL_WAIT: Duration = Duration::from_millis(2);
pub(crate) const LONGEST_POLL_WAIT: Duration = Duration::from_millis(500);

pub(crate) struct Schedule {
    poll_at: Instant,
    /// The wait that led to `poll_at`.
    poll_wait: Duration,
    /// When the main thread wakes by itself.
    wake_at: Instant,
}

impl Schedule {
    pub(crate) fn new(now: Instant) -> Self {
        Self { poll_at: now, poll_wait: SHORTEST_POLL_WAIT, wake_at: now }
    }

    pub(crate) fn poll_at(&self) -> Instant {
        self.poll_at
    }

    /// Sets the next poll, further off than the last.
    pub(crate) fn back_off(&mut self, now: Instant) {
        self.poll_wait = (2 * self.poll_wait).min(LONGEST_POLL_WAIT);
        self.poll_at = now + self.poll_wait;
    }

    /// Brings the next poll forward, after something that is likely to be followed by more.
    pub(crate) fn poll_soon(&mut self) {
        if self.poll_wait > SHORTEST_POLL_WAIT {
            self.poll_wait = SHORTEST_POLL_WAIT;
            self.poll_at = self.poll_at.min(Instant::now() + SHORTEST_POLL_WAIT);
        }
    }

    pub(crate) fn wake_at(&self) -> Instant {
        self.wake_at
    }

    /// Records how long the main thread is about to sleep.
    pub(crate) fn set_wake_at(&mut self, wake_at: Instant) {
        self.wake_at = wake_at;
    }

    /// Has the main thread take a step, unless it is about to.
    pub(crate) fn wake_now(&mut self, intake: &Intake) {
        let now = Instant::now();
        if self.wake_at > now {
            self.wake_at = now;
            intake.wake();
        }
    }
}
