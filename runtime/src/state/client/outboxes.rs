//! A client's sending side: an outbox for each broker. Any thread may use them, under a lock.

use std::slice;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::send::{Backlog, OutboxOptions, SendStatus};
use crate::state::clock::{Clock, LONGEST_ROUND_TRIP};
use crate::state::frame::{self, Command, Frame, Purpose, WRITES_ACTION};
use crate::state::write::{Draft, Version};
use crate::types::warn;
use crate::{Envelope, Error, Outbox, Packet, PayloadType, Reference, Result, WhenFull};

/// How much of the buffer for encoding is kept after a large write.
const BUFFER_BYTES_KEPT: usize = 64 << 10;

pub(super) struct Outboxes {
    /// The outbox of the client's worker. It monitors the brokers, and each broker's outbox is its twin.
    base: Outbox,
    /// By the broker's number. A broker that is missing has nothing here.
    by_broker: Vec<Option<BrokerOutbox>>,
    clock: Clock,
    /// Whether a broker has checked the clock.
    is_clock_checked: bool,
    /// Until when writes wait for that check, once one has begun to.
    clock_deadline: Option<Instant>,
    /// The greatest logical clock that the client has seen.
    seen_clock: u64,
    /// The topics of writes that wait for a confirmation, each with the number of its last write.
    pub(super) unconfirmed: HashMap<SmallVec<[u8; 32]>, u64>,
    /// Where a write is encoded.
    buffer: Vec<u8>,
}

pub(super) struct BrokerOutbox {
    broker: Reference,
    outbox: Outbox,
    /// Frames that the ring could not take yet. Writes come after them.
    pending: Backlog<Packet>,
    /// Whether the broker does not answer. Writes wait for such a broker only if there is no other.
    pub(super) is_silent: bool,
    has_ended: bool,
}

/// How an attempt to write went.
pub(super) enum WriteOutcome<T> {
    /// At least one broker's ring has the write.
    Sent(T),
    /// Nothing was sent, because the ring to this broker is full.
    RingFull(Reference),
    /// Nothing was sent, because the client has yet to learn the time from a broker.
    AwaitsClock,
    /// Nothing was sent, because every broker is missing or has ended.
    NoBroker,
}

impl BrokerOutbox {
    /// Sends or reserves. The end of the broker is no error here, because its monitor reports that.
    #[inline]
    fn attempt(&mut self, work: impl FnOnce(&mut Outbox) -> Result<()>) -> Result<SendStatus> {
        match work(&mut self.outbox) {
            Ok(()) => Ok(SendStatus::Done),
            Err(Error::Full { .. } | Error::TimedOut { .. } | Error::Broken { .. }) => {
                Ok(SendStatus::RetryLater)
            }
            Err(error) if error.is_gone() => {
                self.has_ended = true;
                self.pending = Backlog::default();
                Ok(SendStatus::Done)
            }
            Err(error) => Err(error),
        }
    }

    #[inline(always)]
    fn send(
        &mut self,
        when_full: WhenFull,
        envelope: Envelope<'_>,
        payload: &[u8],
    ) -> Result<SendStatus> {
        self.attempt(|outbox| {
            outbox.sender().when_full(when_full).send(envelope, payload).map(drop)
        })
    }

    /// Sends the pending frames, as far as the ring takes them.
    #[inline]
    pub(super) fn flush(&mut self, when_full: WhenFull) -> SendStatus {
        if self.pending.is_empty() { SendStatus::Done } else { self.send_pending(when_full) }
    }

    fn send_pending(&mut self, when_full: WhenFull) -> SendStatus {
        let mut pending = std::mem::take(&mut self.pending);
        let flushed = pending.flush(|packet| {
            // A send after an outage would try again, and the frame would follow one that was lost.
            if self.has_ended {
                return Ok(SendStatus::Done);
            }
            self.send(when_full, packet.envelope(), &packet.payload)
        });
        if self.has_ended {
            return SendStatus::Done;
        }
        self.pending = pending;
        flushed.unwrap_or_else(|error| {
            warn(format_args!("a state client cannot send yet: {error}"));
            SendStatus::RetryLater
        })
    }

    /// Sends the pending frames, and then makes sure that the ring has room for a message.
    #[inline]
    fn make_room(
        &mut self,
        when_full: WhenFull,
        envelope: Envelope<'_>,
        bytes: usize,
    ) -> Result<SendStatus> {
        if self.flush(when_full) == SendStatus::RetryLater {
            return Ok(SendStatus::RetryLater);
        }
        self.attempt(|outbox| {
            outbox.sender().when_full(when_full).reserve(envelope, bytes).map(drop)
        })
    }
}

impl Outboxes {
    pub(super) fn new(base: Outbox, broker_count: usize, clock: Clock) -> Self {
        Self {
            base,
            by_broker: (0..broker_count).map(|_| None).collect(),
            clock,
            is_clock_checked: false,
            clock_deadline: None,
            seen_clock: 0,
            unconfirmed: HashMap::default(),
            buffer: Vec::new(),
        }
    }

    /// Monitors a broker, and opens a link to it.
    pub(super) fn connect(&mut self, number: usize, broker: Reference) -> Result<()> {
        self.base.monitor(&broker)?;
        let mut outbox = self.base.sibling(OutboxOptions::default());
        outbox.open_link(&broker, None);
        self.by_broker[number] = Some(BrokerOutbox {
            broker,
            outbox,
            pending: Backlog::default(),
            is_silent: false,
            has_ended: false,
        });
        Ok(())
    }

    pub(super) fn remove(&mut self, number: usize) -> Option<BrokerOutbox> {
        self.by_broker[number].take()
    }

    /// The first broker that has an outbox, even if it has ended.
    pub(super) fn first_broker(&self) -> Option<&Reference> {
        self.by_broker.iter().flatten().next().map(|outbox| &outbox.broker)
    }

    /// The outboxes whose brokers are not known to have ended, each with its broker's number.
    pub(super) fn live(&mut self) -> impl Iterator<Item = (usize, &mut BrokerOutbox)> {
        self.by_broker.iter_mut().enumerate().filter_map(|(number, outbox)| {
            Some((number, outbox.as_mut().filter(|outbox| !outbox.has_ended)?))
        })
    }

    pub(super) fn set_clock(&mut self, clock: Clock, is_checked: bool) {
        self.clock = clock;
        self.is_clock_checked = is_checked;
    }

    /// Whether a write that must be done by `deadline` should wait for a broker's first answer. The wait is short and
    /// happens once, so a stopped broker holds no one up: that broker mends the write's date itself.
    #[inline]
    pub(super) fn awaits_clock(&mut self, deadline: Option<Instant>) -> bool {
        if self.is_clock_checked || self.live().next().is_none() {
            return false;
        }
        let now = Instant::now();
        let end = *self.clock_deadline.get_or_insert(now + LONGEST_ROUND_TRIP);
        now < end && deadline.is_none_or(|deadline| end < deadline)
    }

    /// Makes sure that later writes have a clock past this one.
    pub(super) fn observe_clock(&mut self, clock: u64) {
        self.seen_clock = self.seen_clock.max(clock);
    }

    /// Queues a frame for a broker's next [`flush`](BrokerOutbox::flush).
    pub(super) fn enqueue(&mut self, number: usize, frame: &Frame) {
        let mut packet = Packet::default();
        frame.encode(&mut packet).expect("our own frames encode");
        let Some(outbox) = &mut self.by_broker[number] else {
            return;
        };
        // A get does not wait for a silent broker, so gets must not pile up for one.
        let is_get =
            matches!(frame, Frame::Command(command) if matches!(**command, Command::Get { .. }));
        let is_stuck = outbox.is_silent && !outbox.pending.is_empty();
        if !(is_get && is_stuck) {
            outbox.pending.push(packet);
        }
    }

    /// Sends a write to every broker, once all that answer have room. It waits `longest_wait` at most for
    /// each. If the write is sent, `last` becomes its version, `on_sent` is called with the number of each
    /// broker that has it, and the outcome holds its sequence number.
    #[inline]
    pub(super) fn write(
        &mut self,
        last: &mut Version,
        draft: Draft<'_>,
        purpose: Purpose,
        longest_wait: Duration,
        on_sent: impl FnMut(usize),
    ) -> Result<WriteOutcome<u64>> {
        let blobs = draft.value.blob.map_or(&[][..], slice::from_ref);
        let carrier = draft.value.payload_type.map(PayloadType::carrier);
        let envelope = Envelope {
            payload_type: carrier.as_ref(),
            ..Envelope::new(WRITES_ACTION).blobs(blobs)
        };
        let prefix =
            frame::prefix(purpose, draft.size_bytes(), !blobs.is_empty(), carrier.is_some());

        let mut full = None;
        let size_bytes = prefix.len() + draft.size_bytes();
        if !self.make_room_in_all(envelope, size_bytes, longest_wait, &mut full)? {
            return Ok(WriteOutcome::unsent(full));
        }

        let version = last.next(self.clock.read(Instant::now()), self.seen_clock);
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.extend_from_slice(&prefix);
        draft.encode(version, &mut buffer);
        let sent = self.send_to_all(envelope, &buffer, &mut full, on_sent);
        buffer.clear();
        buffer.shrink_to(BUFFER_BYTES_KEPT);
        self.buffer = buffer;
        if !sent? {
            return Ok(WriteOutcome::unsent(full));
        }

        *last = version;
        if purpose == Purpose::ToConfirm
            || (!self.unconfirmed.is_empty() && self.unconfirmed.contains_key(draft.topic))
        {
            self.unconfirmed.insert(draft.topic.into(), version.sequence);
        }
        Ok(WriteOutcome::Sent(version.sequence))
    }

    /// Returns true if every broker that answers has room for a message, and at least one broker has.
    /// Sets `full` to the last broker that was found to have none.
    #[inline(always)]
    fn make_room_in_all(
        &mut self,
        envelope: Envelope<'_>,
        size_bytes: usize,
        longest_wait: Duration,
        full: &mut Option<Reference>,
    ) -> Result<bool> {
        let mut has_any_room = false;
        for (_, outbox) in self.live() {
            let when_full = if outbox.is_silent || longest_wait.is_zero() {
                WhenFull::Fail
            } else {
                WhenFull::Timeout(longest_wait)
            };
            match outbox.make_room(when_full, envelope, size_bytes)? {
                SendStatus::Done => has_any_room |= !outbox.has_ended,
                SendStatus::RetryLater => {
                    *full = Some(outbox.broker.clone());
                    if !outbox.is_silent {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(has_any_room)
    }

    /// Sends a message to each broker with no pending frame, and returns true if any has it. Only if none
    /// has is an error returned. Sets `full` to the last broker that had no room.
    #[inline(always)]
    fn send_to_all(
        &mut self,
        envelope: Envelope<'_>,
        payload: &[u8],
        full: &mut Option<Reference>,
        mut on_sent: impl FnMut(usize),
    ) -> Result<bool> {
        let mut is_sent = false;
        let mut failure = None;
        for (number, outbox) in self.live().filter(|(_, outbox)| outbox.pending.is_empty()) {
            match outbox.send(WhenFull::Fail, envelope, payload) {
                Ok(SendStatus::Done) if outbox.has_ended => {}
                Ok(SendStatus::Done) => {
                    is_sent = true;
                    on_sent(number);
                }
                Ok(SendStatus::RetryLater) => *full = Some(outbox.broker.clone()),
                Err(error) => failure = Some(error),
            }
        }
        match failure {
            Some(error) if !is_sent => Err(error),
            _ => Ok(is_sent),
        }
    }
}

impl<T> WriteOutcome<T> {
    fn unsent(full: Option<Reference>) -> Self {
        full.map_or(Self::NoBroker, Self::RingFull)
    }
}
