//! The ways to pass the time: spinning, naps, and the deadlines that end both.

use std::hint::spin_loop;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

/// How a worker waits for a message, or for room in a full ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// Never sleep: the least latency, for a thread with a core of its own.
    Spin,
    /// Spin for up to 50 µs, then sleep. The spin shrinks while it does not pay.
    #[default]
    SpinThenSleep,
    /// Sleep at once: the least CPU, and a system call on each side for each wake-up.
    Sleep,
}

/// When a wait ends, on the monotonic clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) const NEVER: Self = Self(None);

    pub(crate) fn at(instant: Instant) -> Self {
        Self(Some(instant))
    }

    pub(crate) fn after(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout))
    }

    pub(crate) fn remaining(self) -> Option<Duration> {
        self.0.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn has_passed(self) -> bool {
        self.remaining() == Some(Duration::ZERO)
    }
}

/// Longer than a wake-up takes even in a virtual machine, so that two workers who fell asleep on
/// each other can get back to spinning.
const LONGEST_SPIN: Duration = Duration::from_micros(50);

/// Several round trips between spinning workers.
const SHORTEST_SPIN: Duration = Duration::from_micros(2);

/// After so many spins in vain, one of full length tests whether traffic has picked up.
const MISSES_PER_RETRY: u32 = 32;

/// A read of the clock costs about as much as two polls.
const POLLS_PER_CLOCK_READ: u32 = 64;

/// The spinning part of a wait.
#[derive(Debug)]
pub(crate) struct Spinner {
    wait: Wait,
    /// The spins in vain since the last that paid.
    misses: u32,
}

impl Spinner {
    pub(crate) fn new(wait: Wait) -> Self {
        Self { wait, misses: 0 }
    }

    /// Polls until `poll` breaks. Gives nothing at the deadline, or when it is time to sleep.
    #[inline(always)]
    pub(crate) fn spin<T>(
        &mut self,
        deadline: Deadline,
        mut poll: impl FnMut() -> ControlFlow<T>,
    ) -> Option<T> {
        if self.wait == Wait::Sleep {
            return None;
        }
        let mut end = None;
        loop {
            for _ in 0..POLLS_PER_CLOCK_READ {
                if let ControlFlow::Break(found) = poll() {
                    self.misses = 0;
                    return Some(found);
                }
                spin_loop();
            }
            if self.is_over(deadline, &mut end) {
                return None;
            }
        }
    }

    fn is_over(&mut self, deadline: Deadline, end: &mut Option<Deadline>) -> bool {
        if self.wait == Wait::SpinThenSleep {
            let length =
                (LONGEST_SPIN / (1 << (self.misses % MISSES_PER_RETRY))).max(SHORTEST_SPIN);
            if end.get_or_insert_with(|| Deadline::after(length)).has_passed() {
                self.misses = self.misses.wrapping_add(1);
                return true;
            }
        }
        deadline.has_passed()
    }
}

/// Growing pauses, for waits on things that may change without a wake-up: a name in the rendezvous,
/// a full socket, or a ring that has some room but is not yet half empty.
#[derive(Debug)]
pub(crate) struct Naps(Duration);

impl Naps {
    const FIRST: Duration = Duration::from_micros(500);
    const LONGEST: Duration = Duration::from_millis(25);

    pub(crate) fn new() -> Self {
        Self(Self::FIRST)
    }

    /// The next pause, or none if the deadline has passed.
    pub(crate) fn next(&mut self, deadline: Deadline) -> Option<Duration> {
        let nap = self.0.min(deadline.remaining().unwrap_or(Duration::MAX));
        self.0 = (2 * self.0).min(Self::LONGEST);
        (!nap.is_zero()).then_some(nap)
    }
}
