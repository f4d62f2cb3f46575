//! The time by which writes are ordered.
//!
//! Each broker and each client has a clock, which starts at the time of day and then ignores any step of that. A
//! client sets its clock by the first broker that answers. From then on, whoever learns of a later time jumps forward
//! to it. So all come to agree, however wrong their hosts' clocks are.
//!
//! A time that has crossed from another process is late by an unknown part of a round trip. A client that has had to
//! correct its clock therefore names a **tolerance**: its write still wins against one that is later by no more.

use std::time::{Duration, Instant, SystemTime};

/// How long a client's first write waits for a broker's time. It is also the greatest tolerance.
pub(super) const LONGEST_ROUND_TRIP: Duration = Duration::from_millis(250);

/// A clock further ahead than this is a broken peer's, and must not spread.
pub(super) const MOST_AHEAD_NS: u64 = 100 * 365 * 86_400 * 1_000_000_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    /// When the clock read `reading_ns`.
    set_at: Instant,
    reading_ns: u64,
    /// The clock does not jump past this.
    most_ns: u64,
}

impl Clock {
    pub(super) fn new(reading_ns: u64, now: Instant) -> Self {
        Self { set_at: now, reading_ns, most_ns: reading_ns.saturating_add(MOST_AHEAD_NS) }
    }

    /// A thread may lose its CPU between reading the kernel's two clocks, so the quickest of a few tries counts.
    pub(super) fn from_time_of_day() -> Self {
        let tries = [(); 3].map(|()| {
            let before = Instant::now();
            let time = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            let after = Instant::now();
            (after - before, time, after)
        });
        let (_, time, now) = tries.into_iter().min().expect("there are three");
        Self::new(time.as_nanos() as u64, now)
    }

    #[inline]
    pub(super) fn read(&self, now: Instant) -> u64 {
        match now.checked_duration_since(self.set_at) {
            Some(since) => self.reading_ns.saturating_add(since.as_nanos() as u64),
            None => self.reading_ns.saturating_sub((self.set_at - now).as_nanos() as u64),
        }
    }

    pub(super) fn set(&mut self, reading_ns: u64, now: Instant) {
        self.set_at = now;
        self.reading_ns = reading_ns.min(self.most_ns);
    }

    /// Jumps forward to a reading, if that is later. Gives the size of the jump.
    pub(super) fn advance_to(&mut self, reading_ns: u64, now: Instant) -> Duration {
        let jump_ns = reading_ns.min(self.most_ns).saturating_sub(self.read(now));
        if jump_ns > 0 {
            self.set(reading_ns, now);
        }
        Duration::from_nanos(jump_ns)
    }
}
