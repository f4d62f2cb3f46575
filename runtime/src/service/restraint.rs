//! How quickly a reader takes messages from a [table](super::latest).
//!
//! Each message that the reader takes costs the writer the journeys of several lines. A reader that took all it could
//! would hold a busy writer to its own pace, which is ten times slower. So the reader tries leaving a gap between its
//! messages, and goes on with that for as long as the writer is quicker than the reader could be. Each message is still
//! the latest of its action when it is taken.

use std::time::{Duration, Instant};

use crate::types::wait::spin_until;

/// A writer whose messages are closer together than this may be held up by the reader.
const BUSY_GAP: Duration = Duration::from_nanos(400);

/// One that stays slower than this while the reader leaves gaps has a pace of its own.
const QUICK_GAP: Duration = Duration::from_nanos(150);

/// The gap that the reader leaves. The writer loses up to a sixth of it.
const READER_GAP: Duration = Duration::from_micros(4);

/// After how many messages the reader looks how busy the writer is: without gaps, and with them.
const FREE_MESSAGES: u32 = 16;
const RESTRAINED_MESSAGES: u32 = 4;

/// A try lasts for so many of the writer's messages for each action. The writer is not at its own pace until it has taken
/// back the lines that the reader has had.
const TRY_MESSAGES: u64 = 6;

/// After a try in vain, the reader takes so many times the try's messages before the next.
const REST_FACTOR: u64 = 128;

#[derive(Debug)]
pub(crate) struct Restraint {
    /// When the reader last looked at the writer, and how many messages that had written.
    looked_at: Instant,
    written: u64,
    /// How many messages the reader has taken since, and after how many it looks again.
    taken: u32,
    next_look: u32,
    /// Set while the reader leaves gaps: the writer's count from which that must pay.
    must_pay_from: Option<u64>,
}

impl Restraint {
    pub(super) fn new(now: Instant) -> Self {
        Self { looked_at: now, written: 0, taken: 0, next_look: FREE_MESSAGES, must_pay_from: None }
    }

    /// Call before taking a message. Spins for [`READER_GAP`] at most.
    #[inline]
    pub(crate) fn wait(&self) {
        if let Some(due) = self.next_is_due() {
            spin_until(due);
        }
    }

    fn next_is_due(&self) -> Option<Instant> {
        self.must_pay_from.map(|_| self.looked_at + READER_GAP * (self.taken + 1))
    }

    /// Call after taking a message from a table of so many actions. `look` gives the time, and how many messages have been
    /// written.
    #[inline]
    pub(crate) fn count_message(&mut self, actions: usize, look: impl FnOnce() -> (Instant, u64)) {
        self.taken += 1;
        if self.taken < self.next_look {
            return;
        }
        let (now, written) = look();
        let messages = u32::try_from(written.saturating_sub(self.written)).unwrap_or(u32::MAX);
        let writer_gap = (now - self.looked_at).checked_div(messages).unwrap_or(Duration::MAX);
        let try_messages = TRY_MESSAGES * actions.max(64) as u64;
        let try_end = written.saturating_add(try_messages);
        let (must_pay_from, next_look) = match self.must_pay_from {
            _ if writer_gap >= BUSY_GAP => (None, FREE_MESSAGES),
            // An interruption of the writer must not end the gaps, so each look that finds it quick begins a new try.
            _ if writer_gap < QUICK_GAP => (Some(try_end), RESTRAINED_MESSAGES),
            None => (Some(try_end), RESTRAINED_MESSAGES),
            Some(from) if written < from => (Some(from), RESTRAINED_MESSAGES),
            Some(_) => (None, (REST_FACTOR * try_messages) as u32),
        };
        *self = Self { looked_at: now, written, taken: 0, next_look, must_pay_from };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays a reader that needs 200 ns for a message, and a writer that takes one time for each while the reader leaves
    /// no gaps and another while it does. Gives the share of the time with gaps.
    fn share_restrained(close_gap_ns: u32, free_gap_ns: u32) -> f64 {
        let start = Instant::now();
        let (mut restraint, mut now) = (Restraint::new(start), start);
        let (mut written, mut restrained) = (0.0, Duration::ZERO);
        for _ in 0..1_000_000 {
            let due = restraint.next_is_due();
            let taken_at = due.map_or(now, |due| due.max(now)) + Duration::from_nanos(200);
            let gap_ns = if due.is_some() { free_gap_ns } else { close_gap_ns };
            written += (taken_at - now).as_nanos() as f64 / f64::from(gap_ns);
            if due.is_some() {
                restrained += taken_at - now;
            }
            now = taken_at;
            restraint.count_message(500, || (now, written as u64));
        }
        restrained.div_duration_f64(now - start)
    }

    #[test]
    fn a_reader_leaves_gaps_for_a_writer_that_it_would_slow() {
        assert!(share_restrained(250, 30) > 0.99);
    }

    #[test]
    fn it_hardly_ever_does_for_a_writer_that_has_a_pace_of_its_own() {
        assert!(share_restrained(300, 300) < 0.02);
        assert_eq!(share_restrained(1000, 1000), 0.0);
        assert_eq!(share_restrained(u32::MAX, u32::MAX), 0.0);
    }
}
