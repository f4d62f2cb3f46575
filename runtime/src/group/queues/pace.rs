//! The two amounts that follow the pace of a queue's traffic: a member's default prefetch, and how many messages a
//! publisher sends between two looks at what is finished. Time is passed in.

use std::time::{Duration, Instant};

/// The default prefetch is what a member finishes in this time. That covers the wake-ups and the scheduling of both
/// sides, and is also about the longest that a message waits behind others while another member is free.
const PREFETCHED_TIME: Duration = Duration::from_millis(10);

/// The bounds of the default prefetch. It starts at the lower.
pub(super) const LEAST_DEFAULT_PREFETCH: usize = 8;
const MOST_DEFAULT_PREFETCH: usize = 1024;

/// A look takes a cache line from each member, which matters only to messages that follow each other faster than this.
const QUICK_INTERVAL: Duration = Duration::from_nanos(500);
const MOST_MESSAGES_PER_LOOK: u32 = 64;

/// How many unfinished messages a member may have.
#[derive(Debug)]
pub(super) struct Prefetch {
    pub(super) messages: usize,
    /// `None` if the member has chosen the number.
    measurement: Option<Measurement>,
}

/// How many messages a member has finished since some moment.
#[derive(Debug)]
struct Measurement {
    since: Instant,
    finished: usize,
}

impl Prefetch {
    pub(super) fn new(chosen: Option<usize>, now: Instant) -> Self {
        let measurement = chosen.is_none().then_some(Measurement { since: now, finished: 0 });
        Self { messages: chosen.unwrap_or(LEAST_DEFAULT_PREFETCH), measurement }
    }

    /// What the member has chosen, if it has.
    pub(super) fn chosen(&self) -> Option<usize> {
        self.measurement.is_none().then_some(self.messages)
    }

    /// Counts so many more finished messages, which may be none. A default prefetch at most doubles at a time.
    pub(super) fn note_finished(&mut self, count: usize, now: Instant) {
        let Some(measurement) = &mut self.measurement else {
            return;
        };
        measurement.finished += count;
        let elapsed = now.saturating_duration_since(measurement.since);
        if measurement.finished < self.messages && elapsed < PREFETCHED_TIME {
            return;
        }
        let fitting =
            measurement.finished as u128 * PREFETCHED_TIME.as_nanos() / elapsed.as_nanos().max(1);
        let most = (2 * self.messages).min(MOST_DEFAULT_PREFETCH);
        self.messages = fitting.clamp(LEAST_DEFAULT_PREFETCH as u128, most as u128) as usize;
        *measurement = Measurement { since: now, finished: 0 };
    }
}

/// When a publisher looks at what its members have finished: before each message, or less often in a quick stream.
#[derive(Debug)]
pub(super) struct Looks {
    last: Instant,
    /// How many messages have been published since the last look, and how many may be.
    published: u32,
    allowed: u32,
}

impl Looks {
    pub(super) fn new(now: Instant) -> Self {
        Self { last: now, published: 0, allowed: 0 }
    }

    #[inline(always)]
    pub(super) fn is_due(&self) -> bool {
        self.published >= self.allowed
    }

    #[inline(always)]
    pub(super) fn count_message(&mut self) {
        self.published += 1;
    }

    pub(super) fn note_look(&mut self, now: Instant) {
        let is_quick = now.saturating_duration_since(self.last) < QUICK_INTERVAL * self.published;
        self.allowed = if is_quick { (2 * self.published).min(MOST_MESSAGES_PER_LOOK) } else { 1 };
        (self.last, self.published) = (now, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The prefetch after a member has taken `each` for each of many messages.
    fn settled(prefetch: &mut Prefetch, now: &mut Instant, each: Duration) -> usize {
        for _ in 0..5000 {
            *now += each;
            prefetch.note_finished(1, *now);
        }
        prefetch.messages
    }

    #[test]
    fn the_default_prefetch_follows_a_members_pace_and_a_chosen_one_does_not() {
        let mut now = Instant::now();
        let mut prefetch = Prefetch::new(None, now);
        assert_eq!(settled(&mut prefetch, &mut now, Duration::from_nanos(50)), 1024);
        assert_eq!(settled(&mut prefetch, &mut now, Duration::from_micros(100)), 100);
        assert_eq!(settled(&mut prefetch, &mut now, Duration::from_millis(30)), 8);
        let mut chosen = Prefetch::new(Some(2), now);
        assert_eq!(settled(&mut chosen, &mut now, Duration::from_nanos(50)), 2);
    }

    #[test]
    fn only_a_quick_stream_goes_without_a_look_before_each_message() {
        let mut now = Instant::now();
        let mut looks = Looks::new(now);
        let mut count_looks = |each: Duration| {
            let mut count = 0;
            for _ in 0..6400 {
                now += each;
                if looks.is_due() {
                    looks.note_look(now);
                    count += 1;
                }
                looks.count_message();
            }
            count
        };
        assert!((100..110).contains(&count_looks(Duration::from_nanos(30))));
        assert!(count_looks(Duration::from_micros(5)) >= 6400 - 64);
    }
}
