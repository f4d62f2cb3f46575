//! How far a receiving thread keeps behind its senders.
//!
//! A reader that is right behind a busy writer takes each line away while it is being written, which can slow the
//! writer tenfold. Falling back mends that, but would only delay messages that come at their sender's own pace. The
//! two look alike, so the thread tries: it falls back once, and goes on doing so only while more messages come for it.
//! Then their senders were being held up, and the messages are sooner for the wait.
//!
//! The state is the thread's, because one that polls several inboxes falls back from all at once.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use crate::types::wait::spin_until;

/// How long a thread falls back for in a try. A writer gets over a hundred lines ahead meanwhile.
const SHORT_FALL: Duration = Duration::from_micros(2);

/// How long it falls back for once that has paid. Each catching up costs the writer a few lines' journeys, and
/// between two cache domains those take a microsecond.
const LONG_FALL: Duration = Duration::from_micros(8);

/// Over how many messages the rate without falling back is measured.
const MEASURED_MESSAGES: u64 = 128;

/// Messages that are further apart than this leave their writer time enough for a line to go there and back.
const SLOW_GAP_NS: u64 = 1000;

/// After a try that did not pay, the next waits for this many messages. The wait doubles each time, so tries delay
/// under one message in a thousand.
const SHORTEST_REST: u64 = 256;
const LONGEST_REST: u64 = 1 << 15;

/// After falling back so often, the rate without is measured again: the sender's own pace may have risen.
const FALLS_PER_MEASUREMENT: u32 = 256;

/// A try has paid if it has lasted for so many falls.
const FALLS_THAT_PAY: u32 = 4;

/// How many falls in a row may be in vain after that. A sender that was interrupted has not changed its pace.
const FORGIVEN_FALLS: u32 = 1;

/// How a thread finds out whether falling back pays.
#[derive(Clone, Copy, Debug)]
pub(super) struct Try {
    fall: Duration,
    /// How many falls in a row may be in vain.
    forgiven_falls: u32,
}

pub(super) const SHORT_TRY: Try = Try { fall: SHORT_FALL, forgiven_falls: 0 };

/// For a writer that takes several times as long for each message, and so gains less. Its gain may show a fall late: a
/// thread with several inboxes counts the messages of each only at its next receive there.
pub(super) const LONG_TRY: Try = Try { fall: LONG_FALL, forgiven_falls: 1 };

#[derive(Debug)]
struct Pace {
    /// How many messages have come in this phase, or since the last fall.
    messages: u64,
    phase: Phase,
    /// How long the next rest is.
    rest_messages: u64,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// Until so many messages have come.
    Resting(u64),
    Measuring {
        since: Instant,
    },
    FallingBack(Falls),
}

/// A series of falls.
#[derive(Clone, Copy, Debug)]
struct Falls {
    /// The ring with which the thread has to catch up before it falls back again.
    leader: usize,
    /// When the last fall began.
    since: Instant,
    count: u32,
    /// How many of the last ones were in vain.
    in_vain: u32,
    measured_gap_ns: f32,
}

thread_local! {
    static PACE: RefCell<Pace> = const { RefCell::new(Pace::NEW) };
}

/// Tells that the thread has caught up with a ring, after so many messages from it and others. `ring` is any number
/// that tells it from the thread's others, and `trial` how to try. Returns true if the thread has fallen
/// back.
#[inline]
pub(super) fn fall_back_if_it_pays(ring: usize, messages: u64, trial: Try) -> bool {
    let catch_up = |pace: &mut Pace| pace.catch_up(ring, messages, trial, Instant::now);
    let Some(end) = PACE.with_borrow_mut(catch_up) else {
        return false;
    };
    spin_until(end);
    true
}

impl Pace {
    const NEW: Self =
        Self { messages: 0, phase: Phase::Resting(SHORTEST_REST), rest_messages: SHORTEST_REST };

    /// Gives the time until which the thread is to fall back, if it is to.
    #[inline]
    fn catch_up(
        &mut self,
        ring: usize,
        messages: u64,
        trial: Try,
        clock: impl FnOnce() -> Instant,
    ) -> Option<Instant> {
        self.messages += messages;
        let is_due = match self.phase {
            Phase::Resting(rest_messages) => self.messages >= rest_messages,
            Phase::Measuring { .. } => self.messages >= MEASURED_MESSAGES,
            // The leader may have ended or gone quiet.
            Phase::FallingBack(falls) => ring == falls.leader || self.messages >= LONGEST_REST,
        };
        if !is_due {
            return None;
        }
        let now = clock();
        self.phase = self.next_phase(ring, trial, now);
        self.messages = 0;
        match self.phase {
            Phase::FallingBack(falls) if falls.count > FALLS_THAT_PAY => Some(now + LONG_FALL),
            Phase::FallingBack(_) => Some(now + trial.fall),
            _ => None,
        }
    }

    #[inline(never)]
    fn next_phase(&mut self, ring: usize, trial: Try, now: Instant) -> Phase {
        match self.phase {
            Phase::Resting(_) => Phase::Measuring { since: now },
            Phase::Measuring { since } => {
                let measured_gap_ns = (now - since).as_nanos() as f32 / self.messages as f32;
                if measured_gap_ns > SLOW_GAP_NS as f32 {
                    return Phase::Measuring { since: now };
                }
                Phase::FallingBack(Falls {
                    leader: ring,
                    since: now,
                    count: 1,
                    in_vain: 0,
                    measured_gap_ns,
                })
            }
            Phase::FallingBack(falls) => self.after_fall(falls, trial, now),
        }
    }

    fn after_fall(&mut self, falls: Falls, trial: Try, now: Instant) -> Phase {
        // A tenth and two messages more are beyond what a steady pace gives by chance.
        let expected = (now - falls.since).as_nanos() as f32 / falls.measured_gap_ns;
        let has_paid = self.messages as f32 >= 1.1 * expected + 2.0;
        let in_vain = if has_paid { 0 } else { falls.in_vain + 1 };
        let has_lasted = falls.count >= FALLS_THAT_PAY;
        let forgiven = if has_lasted { FORGIVEN_FALLS } else { trial.forgiven_falls };
        if in_vain <= forgiven && falls.count < FALLS_PER_MEASUREMENT {
            return Phase::FallingBack(Falls {
                since: now,
                count: falls.count + 1,
                in_vain,
                ..falls
            });
        }
        // Even the shortest rest uses up the writer's lead, which would flatter the next measurement.
        if has_lasted {
            self.rest_messages = SHORTEST_REST;
        }
        let rest_messages = self.rest_messages;
        self.rest_messages = (2 * rest_messages).min(LONGEST_REST);
        Phase::Resting(rest_messages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays a million messages from a sender that takes one time for each while the reader is right behind it, and
    /// another while not. Gives the share of them that came during a fall.
    fn share_delayed(close_gap_ns: u64, free_gap_ns: u64) -> f64 {
        let (mut pace, mut now) = (Pace::NEW, Instant::now());
        let (mut total, mut delayed, mut messages) = (0, 0, 1);
        while total < 1_000_000 {
            if let Some(end) = pace.catch_up(1, messages, SHORT_TRY, || now) {
                messages = ((end - now).as_nanos() as u64 / free_gap_ns).max(1);
                now = end.max(now + Duration::from_nanos(free_gap_ns));
                delayed += messages;
            } else {
                messages = 1;
                now += Duration::from_nanos(close_gap_ns);
            }
            total += messages;
        }
        delayed as f64 / total as f64
    }

    #[test]
    fn it_keeps_behind_a_sender_that_it_would_slow() {
        assert!(share_delayed(50, 10) > 0.99);
        assert!(share_delayed(300, 40) > 0.98);
    }

    #[test]
    fn it_hardly_ever_delays_a_sender_that_has_a_pace_of_its_own() {
        for gap_ns in [100, 250, 900] {
            assert!(share_delayed(gap_ns, gap_ns) < 0.001, "{gap_ns} ns");
        }
        assert_eq!(share_delayed(10_000, 10_000), 0.0);
    }
}
