//! The ways to pass the time: spinning, sleeping with a backoff, and the deadlines that end both.

use std::hint::black_box;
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

/// What a send does when its ring is full, and an allocation when the budget is used up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// Wait for room, or for the receiver's end.
    #[default]
    Wait,
    /// Wait so long at most for each message, then fail with [`Error::TimedOut`](crate::Error::TimedOut).
    Timeout(Duration),
    /// Wait until then at most, then fail with [`Error::TimedOut`](crate::Error::TimedOut).
    Deadline(Instant),
    /// Fail at once with [`Error::Full`](crate::Error::Full).
    Fail,
    /// Drop the message, and count it in [`Sender::dropped`](crate::Sender::dropped). A reservation has no place to lend
    /// then, so it is counted and fails with [`Error::Full`](crate::Error::Full).
    Drop,
}

impl WhenFull {
    /// When a wait that starts now ends. Gives nothing for the choices that do not wait.
    pub(crate) fn deadline(self) -> Option<Deadline> {
        match self {
            Self::Fail | Self::Drop => None,
            Self::Wait => Some(Deadline::NEVER),
            Self::Timeout(timeout) => Some(Deadline::after(timeout)),
            Self::Deadline(instant) => Some(Deadline::at(instant)),
        }
    }

    /// The same for a message that starts now, and may wait for several receivers in turn.
    #[inline]
    pub(crate) fn for_one_message(self) -> Self {
        match self {
            Self::Timeout(timeout) => {
                Instant::now().checked_add(timeout).map_or(Self::Wait, Self::Deadline)
            }
            other => other,
        }
    }
}

/// Longer than anyone waits, and short enough to add to the clock.
pub(crate) const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// So long after now, or so far ahead that it never comes.
pub(crate) fn after(delay: Duration) -> Instant {
    Instant::now() + delay.min(CENTURY)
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

/// How many pauses a spin makes between looks at the clock: one to five microseconds.
pub(crate) const PAUSES_PER_ROUND: u32 = 128;

/// Waits between two polls.
#[inline(always)]
pub(crate) fn pause(times: u32) {
    // Opaque, or the compiler would merge them.
    for round in 0..times {
        black_box(round);
        nearwire_shm::cpu::pause();
    }
}

/// Spins until a time, and touches no shared memory meanwhile.
#[inline]
pub(crate) fn spin_until(end: Instant) {
    while Instant::now() < end {
        pause(1);
    }
}

/// Decides how long each wait spins.
#[derive(Debug)]
pub(crate) struct Spinner {
    wait: Wait,
    /// The spins in vain since the last that paid.
    misses: u32,
    /// Whether the last spin ended before its time was up.
    has_paid: bool,
}

/// The spinning part of one wait.
#[derive(Debug, Default)]
pub(crate) enum Spin {
    #[default]
    Fresh,
    Until(Deadline),
    Over,
}

impl Spinner {
    pub(crate) fn new(wait: Wait) -> Self {
        Self { wait, misses: 0, has_paid: true }
    }

    pub(crate) fn wait(&self) -> Wait {
        self.wait
    }

    #[inline(always)]
    pub(crate) fn spins(&self) -> bool {
        self.wait != Wait::Sleep
    }

    /// Whether to spin for another round, rather than sleep.
    pub(crate) fn goes_on(&mut self, spin: &mut Spin) -> bool {
        match (self.wait, &spin) {
            (Wait::Spin, _) => return true,
            (Wait::Sleep, _) | (_, Spin::Over) => return false,
            (_, Spin::Fresh) => {
                self.misses = if self.has_paid { 0 } else { (self.misses + 1) % MISSES_PER_RETRY };
                let length = (LONGEST_SPIN / (1 << self.misses)).max(SHORTEST_SPIN);
                (*spin, self.has_paid) = (Spin::Until(Deadline::after(length)), true);
            }
            (_, Spin::Until(end)) if end.has_passed() => {
                (*spin, self.has_paid) = (Spin::Over, false)
            }
            (_, Spin::Until(_)) => {}
        }
        self.has_paid
    }
}

/// What came of one look at something that is waited for.
#[derive(Debug)]
pub enum Look<T> {
    /// The wait is over.
    Found(T),
    /// Look again after so long at most.
    Later(Duration),
}

impl<T> Look<T> {
    /// Converts what was found.
    #[inline]
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Look<U> {
        match self {
            Self::Found(found) => Look::Found(convert(found)),
            Self::Later(interval) => Look::Later(interval),
        }
    }
}

/// Growing pauses, for waits on things that may change without a wake-up: a name in the rendezvous,
/// a full socket, or a ring that has some room but is not yet half empty.
#[derive(Debug)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    const FIRST: Duration = Duration::from_micros(500);
    const LONGEST: Duration = Duration::from_millis(25);

    pub(crate) fn new() -> Self {
        Self(Self::FIRST)
    }

    /// The next pause, or none if the deadline has passed.
    pub(crate) fn next(&mut self, deadline: Deadline) -> Option<Duration> {
        let interval = self.0.min(deadline.remaining().unwrap_or(Duration::MAX));
        self.0 = (2 * self.0).min(Self::LONGEST);
        (!interval.is_zero()).then_some(interval)
    }
}
