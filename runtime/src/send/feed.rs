//! One ring to a worker here, written in the name of a sender elsewhere.

use std::sync::Arc;

use nearwire_shm::ring::Quota;

use super::ring::Ring;
use super::waiting::Obstacle;
use super::{OutboxOptions, SendStatus};
use crate::blob::Urgency;
use crate::domain::WorkerState;
use crate::message::label::{Definition, MAX_LABELS, Routing};
use crate::message::postmark::Postmark;
use crate::service::{Endpoint, Opening, QUEUE_STREAM};
use crate::types::payload_type::KnownTypes;
use crate::types::reference::Guest;
use crate::{
    Blob, Domain, Envelope, Error, Outbox, PayloadType, Priority, Reference, Result, Wait, WhenFull,
};

/// More than can be missed in years. The sum of such counts stays clear of a slot's state bits.
const MAX_MISSED: u64 = 1 << 40;

/// What a label's number stands for in a flow from another host.
#[derive(Debug)]
pub struct Label {
    /// The number of the actor that its messages are for, unless that is the flow's receiver.
    pub to: Option<u64>,
    definition: Definition,
}

impl Label {
    /// Gives nothing if the definition is malformed, names a type that is not among the flow's, or no label has that
    /// number.
    pub fn parse(number: u16, definition: &[u8], types: &FlowTypes) -> Option<Self> {
        let definition = Definition::parse(definition, &types.0)?;
        let to = definition.context.route.as_ref().map(|route| route.to).filter(|&to| to != 0);
        (usize::from(number) < MAX_LABELS).then_some(Self { to, definition })
    }

    /// Whether the label names one of its flow's [types](FlowTypes).
    pub fn has_described_type(&self) -> bool {
        self.definition.context.payload_type.as_ref().is_some_and(PayloadType::is_described)
    }
}

/// The types that have been described in a flow from another host.
#[derive(Debug, Default)]
pub struct FlowTypes(KnownTypes);

impl FlowTypes {
    /// Takes the bytes of a [`Description`](crate::relay::Description). Returns false if they are malformed, or more
    /// than a sound sender would have us keep.
    #[must_use]
    pub fn add(&mut self, description: &[u8]) -> bool {
        PayloadType::decode(description).is_some_and(|declared| self.0.add(&declared))
    }
}

/// Writes a flow from another host to a ring here. It never waits: an event says when the ring has room, or has ended.
///
/// Dropping a feed that is not [closed](Self::close) leaves the ring to end by its stand-in's hang-up.
#[derive(Debug)]
pub struct Feed {
    outbox: Outbox,
    priority: Priority,
    is_lossy: bool,
    /// Whether the next lossy message has been tried before, so that the misses before it are counted already.
    is_retrying: bool,
    is_closed: bool,
}

impl Feed {
    /// `proxy` is the endpoint that stands for the sender.
    pub(crate) fn new(domain: &Domain, proxy: Endpoint, opening: &Opening) -> Self {
        let Opening { ref receiver, priority, stream, depth, .. } = *opening;
        // It is for the true sender to follow a move.
        let guest = receiver.guest().map(|guest| Guest { moves: None, ..*guest });
        let receiver =
            Reference::new(receiver.incarnation(), receiver.entry_name(), receiver.ring(), guest);
        let worker = WorkerState { domain: domain.clone(), endpoint: Arc::new(proxy) };
        let mut outbox = Outbox::new(
            Arc::new(worker),
            Wait::Sleep,
            OutboxOptions { stream, ..OutboxOptions::default() },
        );
        outbox.open_link(&receiver, (depth > 0).then_some(depth));
        Self { outbox, priority, is_lossy: depth > 0, is_retrying: false, is_closed: false }
    }

    /// Makes its ring, which grows within `quota`, and fails once that has ended. Returns false if it must be tried
    /// again.
    pub fn link(&mut self, quota: &Arc<Quota>) -> Result<bool> {
        let made = self.outbox.sender().when_full(WhenFull::Fail).make_ring(self.priority);
        if let Some(mut ring) = self.outbox.sender().link().ring(self.priority) {
            ring.writer.share_quota(quota);
        }
        later_if_short(made.map(|()| true))
    }

    /// Writes a message, from the parts that it had as it [left](crate::relay::Leaving). Returns false if that must be
    /// tried again. The receiver may not see the message before [`announce`](Self::announce).
    #[inline]
    pub fn send(
        &mut self,
        Label { definition, .. }: &Label,
        action: &str,
        flag: i64,
        (tag, postmark): (u64, Option<[u64; 2]>),
        payload: &[u8],
        blobs: &[Blob],
    ) -> Result<bool> {
        let label = &definition.context;
        let action = if action.is_empty() { &definition.action } else { action };
        let (priority, payload_type) = (self.priority, label.payload_type.as_ref());
        // A reservation may have been committed short of its type.
        let payload_type = payload_type.filter(|declared| declared.fits(payload.len()));
        let routing = label
            .route
            .as_ref()
            .map_or(Routing { priority, ..Routing::default() }, |route| route.routing());
        let routing = Routing {
            tag: if self.is_lossy { 0 } else { tag },
            group: label.group.as_deref(),
            ..routing
        };
        let routing = (label.route.is_some() || label.group.is_some()).then_some(&routing);
        let envelope =
            Envelope { flag, priority, blobs, payload_type, routing, ..Envelope::new(action) };
        // Only the true sender knows the send time, so the ring here must add none.
        let postmark = Postmark::from_words(postmark.unwrap_or_default()).settled();
        let envelope = envelope.postmarked(&postmark);
        let mut sender = self.outbox.sender().unannounced();
        if self.is_lossy {
            envelope.check(payload.len())?;
            if !self.is_retrying {
                let unwritten = &mut sender.link().unwritten[priority as usize];
                *unwritten = unwritten.saturating_add(tag).min(MAX_MISSED);
            }
            let status = sender.overwrite(envelope, payload, Urgency::Now);
            let is_done = status.map(|status| status == SendStatus::Done);
            self.is_retrying = !matches!(is_done, Ok(true));
            return is_done;
        }
        if sender.send_at_once(&envelope, payload).is_some() {
            return Ok(true);
        }
        loop {
            match sender.try_prepare(envelope, payload.len()) {
                Ok(None) => {
                    sender.prepared_slot(envelope, payload.len()).fill(payload);
                    return Ok(true);
                }
                Ok(Some(Obstacle::Room(bytes))) => {
                    if sender.ask_reader_for_room(priority, bytes) {
                        return Ok(false);
                    }
                }
                other => return later_if_short(other.map(|_| false)),
            }
        }
    }

    /// Sees to it that the receiver will find all that was sent.
    pub fn announce(&mut self) {
        self.outbox.sender().announce();
    }

    /// Whether the receiver's process measures delays, and so wants send times.
    pub fn is_measured(&mut self) -> bool {
        self.outbox
            .sender()
            .link()
            .ring(self.priority)
            .is_some_and(|ring| ring.outlet.is_measured())
    }

    /// How many messages have left the ring, even if the receiver holds them.
    pub fn released(&mut self) -> u64 {
        self.outbox.sender().progress().released(self.priority)
    }

    /// How many messages the receiver has finished.
    pub fn finished(&mut self) -> u64 {
        self.outbox.sender().progress().finished(self.priority)
    }

    /// The last message that the receiver has begun, if it is a member of a queue. Zero for any other.
    pub fn received(&mut self) -> u64 {
        self.outbox.sender().progress().received[self.priority as usize]
    }

    /// For a flow to a member of a queue, whose publisher waits for what is finished: has an event come once the member
    /// has finished half of what it has now. That takes the place of the event for room.
    pub fn ask_for_finish(&mut self) {
        if self.outbox.options.stream & QUEUE_STREAM == 0 {
            return;
        }
        let (link, progress) = (self.outbox.links.current, self.outbox.sender().progress());
        let count = progress.finished(self.priority) + progress.unfinished().div_ceil(2);
        if progress.unfinished() > 0 && self.outbox.ask_for_finish(link, self.priority, count) {
            self.outbox.endpoint().wake_outbox();
        }
    }

    /// Ends its ring. So many last messages of a lossy one were missed.
    pub fn close(mut self, missed: u64) {
        self.is_closed = true;
        let link = self.outbox.links.current_mut();
        let missed = missed.min(MAX_MISSED) + link.unwritten[self.priority as usize];
        let Some(mut ring) = link.ring(self.priority) else {
            return;
        };
        match &mut *ring {
            Ring { lossy: Some(lossy), outlet, .. } => {
                lossy.skip(&self.outbox.worker.domain.blobs.loans, outlet, missed);
            }
            Ring { table: Some(table), .. } => table.refuse(missed),
            _ => {}
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.announce();
        if !self.is_closed
            && let Some(ring) = self.outbox.sender().link().ring(self.priority)
        {
            ring.outlet.abandon();
        }
    }
}

fn later_if_short(outcome: Result<bool>) -> Result<bool> {
    match outcome {
        Err(error) if error.is_shortage() || matches!(error, Error::Full { .. }) => Ok(false),
        outcome => outcome,
    }
}
