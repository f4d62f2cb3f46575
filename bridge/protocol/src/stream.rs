//! Both directions between two bridges, for one era.
//!
//! Each route keeps its frames in order, and loses them only in runs. So the receiver takes only the
//! next body and keeps none. When an answer shows that something sent later has arrived, the sender
//! starts again from the first body that has not, on the route that the answer came by. When no answer
//! comes, it sends an empty **probe** on every route to get one.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::frame::{MAX_BODY_BYTES, Segment};
use crate::{Item, Payload};

/// What may be on its way. Zenoh queues as much for a link, so it has no cause to drop any.
const WINDOW_BYTES: usize = 1 << 20;

/// What a frame counts for at least, so that small ones are bounded too.
const FRAME_OVERHEAD_BYTES: usize = 256;

/// How long an answer waits for a frame to ride on, unless so much has come.
const ANSWER_DELAY: Duration = Duration::from_millis(8);
const ANSWER_BYTES: usize = WINDOW_BYTES / 8;

/// The wait before a probe, beside two round trips. A needless probe costs two small frames.
const LEAST_PATIENCE: Duration = Duration::from_millis(25);
const MOST_PATIENCE: Duration = Duration::from_millis(400);

#[derive(Debug)]
struct Unacknowledged {
    body: Bytes,
    /// The serial of the body's last sending.
    serial: u64,
    sent: Option<Instant>,
}

impl Unacknowledged {
    fn bytes(&self) -> usize {
        self.body.len() + FRAME_OVERHEAD_BYTES
    }
}

#[derive(Debug, Default)]
pub(crate) struct Stream {
    /// The items since the last body was sealed.
    open: Vec<u8>,
    /// From the body after `acknowledged`. The first `in_flight` are on their way.
    bodies: VecDeque<Unacknowledged>,
    acknowledged: u64,
    in_flight: usize,
    in_flight_bytes: usize,
    bodies_bytes: usize,
    /// By how much the window is narrowed. A loss narrows it, and what arrives widens it again.
    narrowed_bytes: usize,
    serial: u64,
    round_trip: Duration,
    /// Since when an answer is awaited in vain.
    waiting_since: Option<Instant>,
    probed: Option<Instant>,

    taken: u64,
    echo: u64,
    unanswered_bytes: usize,
    answer_due: Option<Instant>,
}

impl Stream {
    #[inline]
    pub(crate) fn push(&mut self, item: &Item<'_>) {
        /// More than any item takes beside these bytes, but for a few that hold text.
        const MARGIN_BYTES: usize = 64;
        if let Item::Piece { bytes, .. } | Item::Message { payload: Payload::Inline(bytes), .. } =
            item
        {
            if self.open.len() + bytes.len() + MARGIN_BYTES > MAX_BODY_BYTES {
                self.seal();
            }
            self.open.reserve(bytes.len() + MARGIN_BYTES);
        }
        let start = self.open.len();
        postcard::serialize_with_flavor(item, Append(&mut self.open)).expect("a vector grows");
        if self.open.len() > MAX_BODY_BYTES {
            let item = self.open.split_off(start);
            assert!(item.len() <= MAX_BODY_BYTES, "an item fits a frame");
            self.seal();
            self.open = item;
        }
    }

    fn seal(&mut self) {
        if !self.open.is_empty() {
            let body = Unacknowledged {
                body: std::mem::take(&mut self.open).into(),
                serial: 0,
                sent: None,
            };
            self.bodies_bytes += body.bytes();
            self.bodies.push_back(body);
        }
    }

    /// All that the stream keeps.
    pub(crate) fn queued_bytes(&self) -> usize {
        self.bodies_bytes + self.open.len()
    }

    /// There is less room for `is_bulk`, so that messages always find some.
    pub(crate) fn has_room(&self, is_bulk: bool) -> bool {
        self.queued_bytes() < if is_bulk { WINDOW_BYTES * 3 / 4 } else { WINDOW_BYTES }
    }

    /// The number of the body that holds the last item.
    pub(crate) fn pushed_position(&self) -> u64 {
        self.acknowledged + self.bodies.len() as u64 + u64::from(!self.open.is_empty())
    }

    /// The number of the last body that has arrived.
    pub(crate) fn arrived_position(&self) -> u64 {
        self.acknowledged
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.in_flight <= 4
    }

    /// The next body that the window allows.
    pub(crate) fn poll_body(&mut self, now: Instant) -> Option<(Segment, Bytes)> {
        if self.in_flight_bytes >= WINDOW_BYTES - self.narrowed_bytes {
            return None;
        }
        if self.in_flight == self.bodies.len() {
            self.seal();
        }
        let next = self.bodies.get_mut(self.in_flight)?;
        self.serial += 1;
        (next.serial, next.sent) = (self.serial, Some(now));
        self.in_flight += 1;
        self.in_flight_bytes += next.bytes();
        self.waiting_since.get_or_insert(now);
        let (body, sequence) = (next.body.clone(), self.acknowledged + self.in_flight as u64);
        Some((Segment { sequence, serial: self.serial, ..self.answer() }, body))
    }

    pub(crate) fn answer(&mut self) -> Segment {
        (self.answer_due, self.unanswered_bytes) = (None, 0);
        Segment { acknowledged: self.taken, echo: self.echo, ..Segment::default() }
    }

    pub(crate) fn answer_due(&self) -> Option<Instant> {
        self.answer_due
    }

    pub(crate) fn answer_at_once(&mut self, now: Instant) {
        self.answer_due = Some(now);
    }

    /// Has the stream probe until an answer comes.
    pub(crate) fn await_answer(&mut self, now: Instant) {
        self.waiting_since = Some(now);
    }

    pub(crate) fn waiting_since(&self) -> Option<Instant> {
        self.waiting_since
    }

    /// The waits double, up to a limit.
    pub(crate) fn probe_due(&self) -> Option<Instant> {
        let since = self.waiting_since?;
        let last = self.probed.unwrap_or(since);
        Some(last + (LEAST_PATIENCE + 2 * self.round_trip).max((last - since).min(MOST_PATIENCE)))
    }

    pub(crate) fn probe(&mut self, now: Instant) -> Segment {
        self.serial += 1;
        self.probed = Some(now);
        Segment { serial: self.serial, ..self.answer() }
    }

    /// Returns true if bodies were lost, and go again.
    pub(crate) fn take_answer(&mut self, segment: &Segment, now: Instant) -> bool {
        let before = self.acknowledged;
        while self.acknowledged < segment.acknowledged
            && let Some(arrived) = self.bodies.pop_front_if(|first| first.sent.is_some())
        {
            self.acknowledged += 1;
            self.bodies_bytes -= arrived.bytes();
            self.narrowed_bytes = self.narrowed_bytes.saturating_sub(arrived.bytes());
            if self.in_flight > 0 {
                self.in_flight -= 1;
                self.in_flight_bytes -= arrived.bytes();
            }
            if let Some(sent) = arrived.sent.filter(|_| arrived.serial == segment.echo) {
                self.round_trip = (7 * self.round_trip + (now - sent).min(MOST_PATIENCE)) / 8;
            }
        }
        let is_lost = self.in_flight > 0 && self.bodies[0].serial < segment.echo.min(self.serial);
        if is_lost {
            (self.in_flight, self.in_flight_bytes) = (0, 0);
            self.probed = Some(now);
            self.narrowed_bytes = WINDOW_BYTES - MAX_BODY_BYTES;
        }
        if self.acknowledged > before || self.bodies.is_empty() {
            self.waiting_since = (self.in_flight > 0).then_some(now);
            self.probed = None;
        }
        is_lost
    }

    /// Returns true if the segment's body is the next.
    pub(crate) fn take(&mut self, segment: &Segment, body_bytes: usize, now: Instant) -> bool {
        let is_next = segment.sequence == self.taken + 1;
        if segment.serial > 0 {
            self.echo = self.echo.max(segment.serial);
            self.unanswered_bytes += body_bytes + FRAME_OVERHEAD_BYTES;
            let can_wait = is_next && self.unanswered_bytes < ANSWER_BYTES;
            self.answer_due =
                Some(if can_wait { self.answer_due.unwrap_or(now + ANSWER_DELAY) } else { now });
        }
        self.taken += u64::from(is_next);
        is_next
    }
}

/// Has `postcard` write at the end of a vector, a slice at a time.
struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
