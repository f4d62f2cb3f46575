//! One flow from another host. What its ring has no room for waits in a queue, which the sender's credit bounds.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use nearwire::limits::MAX_BLOBS;
use nearwire::relay::{Feed, FlowTypes, Label, Location, Opening, ProcessKey, Quota, StandIn};
use nearwire_protocol::{BridgeId, End, MAX_INLINE_BYTES, Payload, WINDOW_BYTES, cost_bytes};

use super::FlowKey;
use crate::bodies::{Body, Borrowed, Unready};
use crate::memory::over_budget;
use crate::processes::Processes;
use crate::registry::is_same_location;
use crate::shares::RUN_BYTES;
use crate::violation::Violation;

/// The window, and the costliest message.
const MAX_QUEUED_BYTES: u64 =
    WINDOW_BYTES + 64 * (MAX_BLOBS as u64 + 1) + 32 * MAX_INLINE_BYTES as u64;

/// A message, as an [`Item::Message`](nearwire_protocol::Item::Message) has it.
#[derive(Clone, Copy)]
pub(crate) struct Incoming<'a> {
    pub(crate) label: u16,
    pub(crate) action: &'a str,
    pub(crate) flag: i64,
    pub(crate) tag: u64,
    pub(crate) postmark: Option<[u64; 2]>,
    pub(crate) payload: Payload<'a>,
}

struct Queued {
    /// `None` if the message is for an actor that may not be reached, and so is to be skipped.
    label: Option<Arc<Label>>,
    /// Empty if the label stands for the action.
    action: Box<str>,
    flag: i64,
    tag: u64,
    postmark: Option<[u64; 2]>,
    payload: Arc<Body>,
    blobs: Vec<Arc<Body>>,
    cost_bytes: u64,
}

/// How far a flow has come, as its sender is told.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub(super) freed_bytes: u64,
    pub(super) released: u64,
    pub(super) finished: u64,
}

pub(super) struct Inflow {
    opening: Opening,
    feed: Feed,
    has_ring: bool,
    /// An earlier flow between the same two workers, which must be delivered first.
    after: Option<FlowKey>,
    /// `None` stands for a label that leads to an actor which may not be reached.
    labels: HashMap<u16, Option<Arc<Label>>>,
    pub(super) types: FlowTypes,
    /// The size of the descriptions that have come since the last message.
    description_bytes: usize,
    /// The blobs of the next message.
    attached: Vec<Arc<Body>>,
    queue: VecDeque<Queued>,
    queued_bytes: u64,
    /// How many messages have been written to the ring, or skipped.
    delivered: u64,
    /// How many of those have been written.
    written: u64,
    /// The cost of the delivered messages.
    freed_bytes: u64,
    /// The size of the messages that have been queued, with their blobs.
    body_bytes: u64,
    reported: Progress,
    /// Whether the sender has been told that the receiver's process measures delays.
    is_measured: bool,
    /// Whether the sender has closed the flow.
    is_closed: bool,
    /// Whether something waits for the end of the flow's ring.
    is_end_awaited: bool,
    /// Whether the receiver has moved, and the sender been told.
    pub(super) is_diverted: bool,
    /// How many last messages of a closed, lossy flow were missed.
    missed: u64,
}

impl Inflow {
    pub(super) fn new(opening: Opening, feed: Feed, after: Option<FlowKey>) -> Self {
        Self {
            opening,
            feed,
            has_ring: false,
            after,
            labels: HashMap::default(),
            types: FlowTypes::default(),
            description_bytes: 0,
            attached: Vec::new(),
            queue: VecDeque::new(),
            queued_bytes: 0,
            delivered: 0,
            written: 0,
            freed_bytes: 0,
            body_bytes: 0,
            reported: Progress::default(),
            is_measured: false,
            is_closed: false,
            is_diverted: false,
            is_end_awaited: false,
            missed: 0,
        }
    }

    pub(super) fn sender_process(&self) -> ProcessKey {
        Location::of(&self.opening.sender).process
    }

    pub(super) fn receiver_process(&self) -> ProcessKey {
        Location::of(&self.opening.receiver).process
    }

    /// Whether the flow may hold messages from a worker to a process.
    pub(super) fn may_carry(&self, from: Location, to: ProcessKey) -> bool {
        from.may_send_through(&self.opening.sender) && self.receiver_process() == to
    }

    /// The flow that must end before this one delivers.
    pub(super) fn after(&self) -> Option<FlowKey> {
        self.after
    }

    /// Whether a new flow takes this one's place.
    pub(super) fn is_followed_by(&self, next: &Opening) -> bool {
        let own = &self.opening;
        self.is_closed
            && own.sender == next.sender
            && own.receiver == next.receiver
            // After an actor's move its new system keeps the order, and the flow to its old one must last until all is
            // passed on.
            && is_same_location(&own.receiver, &next.receiver)
            && own.priority == next.priority
            && own.stream == next.stream
    }

    pub(super) fn delivered(&self) -> u64 {
        self.delivered
    }

    /// How many messages have come, delivered or not.
    pub(super) fn received(&self) -> u64 {
        self.delivered + self.queue.len() as u64
    }

    pub(super) fn describe_type(
        &mut self,
        description: &[u8],
        starts_afresh: bool,
    ) -> Result<(), Violation> {
        if starts_afresh {
            self.types = FlowTypes::default();
            // Each label that has one of the forgotten types is defined again before it is used.
            self.labels.retain(|_, label| !label.as_deref().is_some_and(Label::has_described_type));
        }
        self.description_bytes += description.len();
        if self.types.add(description) { Ok(()) } else { Err("it described a malformed type") }
    }

    pub(super) fn define(&mut self, number: u16, label: Option<Label>) {
        self.labels.insert(number, label.map(Arc::new));
    }

    pub(super) fn attach(&mut self, body: Arc<Body>) -> Result<(), Violation> {
        if self.attached.len() == MAX_BLOBS {
            return Err("it attached too many blobs");
        }
        self.attached.push(body);
        Ok(())
    }

    /// Writes a message straight to the ring if it can, and otherwise queues it.
    #[inline]
    pub(super) fn take_message(
        &mut self,
        message: Incoming<'_>,
        host: BridgeId,
        borrowed: &Borrowed,
        processes: &Processes,
    ) -> Result<(), Violation> {
        let Incoming { label, action, flag, tag, postmark, payload } = message;
        let heading_bytes = action.len() + std::mem::take(&mut self.description_bytes);
        let label = self.labels.get(&label).ok_or("it used a label that it had not defined")?;
        if let (Some(label), Payload::Inline(bytes)) = (label, payload)
            && self.has_ring
            && self.queue.is_empty()
            && self.attached.is_empty()
        {
            // After an error the message is queued, and `deliver` meets the error again.
            if let Ok(true) = self.feed.send(label, action, flag, (tag, postmark), bytes, &[]) {
                self.delivered += 1;
                self.written += 1;
                self.freed_bytes += cost_bytes(heading_bytes + bytes.len(), 0);
                return Ok(());
            }
        }

        let label = label.clone();
        let mut payload = match payload {
            Payload::Inline(bytes) => Body::small(bytes),
            Payload::Body(number) => borrowed.get(host, number)?,
        };
        let blobs = std::mem::take(&mut self.attached);
        let small_bytes: usize =
            blobs.iter().chain([&payload]).map(|body| body.small_bytes()).sum();
        let cost_bytes = cost_bytes(heading_bytes + small_bytes, blobs.len());
        self.queued_bytes += cost_bytes;
        if self.queued_bytes > MAX_QUEUED_BYTES {
            return Err("it sent more than its credit");
        }

        let need_bytes = memory_needed(&payload, &blobs);
        let budget_bytes = processes.memory().blob_budget_bytes;
        if need_bytes > budget_bytes.max(MAX_INLINE_BYTES) {
            payload = Body::failed(over_budget(need_bytes, budget_bytes));
        }
        self.body_bytes = self.body_bytes.saturating_add(need_bytes as u64);
        self.queue.push_back(Queued {
            label,
            action: action.into(),
            flag,
            tag,
            postmark,
            payload,
            blobs,
            cost_bytes,
        });
        Ok(())
    }

    /// Makes the ring if need be, and writes as much of the queue as the ring has room for.
    pub(super) fn deliver(
        &mut self,
        stand_in: &StandIn,
        quota: &Arc<Quota>,
    ) -> Result<(), Unready> {
        self.has_ring = self.feed.link(quota)?;
        if !self.has_ring {
            return Ok(());
        }
        while let Some(next) = self.queue.front() {
            if let Some(label) = &next.label {
                let blobs = next
                    .blobs
                    .iter()
                    .map(|body| body.blob(stand_in))
                    .collect::<Result<Vec<_>, _>>()?;
                let payload = next.payload.bytes()?;
                if !self.feed.send(
                    label,
                    &next.action,
                    next.flag,
                    (next.tag, next.postmark),
                    payload,
                    &blobs,
                )? {
                    break;
                }
                self.written += 1;
            }
            self.delivered += 1;
            self.freed_bytes += next.cost_bytes;
            self.queued_bytes -= next.cost_bytes;
            self.queue.pop_front();
        }
        Ok(())
    }

    /// Sees to it that the receiver finds all that has been written.
    pub(super) fn announce(&mut self) {
        self.feed.announce();
    }

    /// Takes the sender's word that nothing more will come.
    pub(super) fn mark_closed(&mut self, missed: u64) {
        self.is_closed = true;
        self.missed = missed;
    }

    /// Has the flow end as soon as it is closed and delivered.
    pub(super) fn hurry(&mut self) {
        self.is_end_awaited = true;
    }

    /// Whether the sender has closed the flow, and all its messages are delivered.
    ///
    /// Their memory is the bridge's until they are released, and counts towards their receiver's share only while the
    /// flow lasts. So a flow that has carried much stays until then. If the receiver has moved, the flow stays until
    /// all is finished, since that tells the sender that all has been passed on. A queue's messages are not
    /// passed on, because their publisher sends them again.
    pub(super) fn is_complete(&mut self) -> bool {
        let is_light = self.freed_bytes.max(self.body_bytes) < RUN_BYTES;
        let is_passed_on = self.is_diverted && !self.opening.is_for_queue();
        self.is_closed
            && self.queue.is_empty()
            && (!is_passed_on || self.is_end_awaited || self.finished() == self.delivered)
            && (is_light || self.is_end_awaited || self.count(Feed::released) == self.delivered)
    }

    pub(super) fn has_queue(&self) -> bool {
        !self.queue.is_empty()
    }

    /// The credit that has been freed since the last report.
    pub(super) fn unreported_bytes(&self) -> u64 {
        self.freed_bytes - self.reported.freed_bytes
    }

    /// Gives the progress to report to the sender, if there has been any since the last report.
    pub(super) fn next_report(&mut self) -> Option<Progress> {
        let (finished, released) = (self.finished(), self.count(Feed::released));
        let progress = Progress { freed_bytes: self.freed_bytes, released, finished };
        let before = std::mem::replace(&mut self.reported, progress);
        (progress != before).then_some(progress)
    }

    /// Gives whether the receiver's process measures delays, if the sender has yet to hear that.
    pub(super) fn next_measuring(&mut self) -> Option<bool> {
        let is_on = self.feed.is_measured();
        (std::mem::replace(&mut self.is_measured, is_on) != is_on).then_some(is_on)
    }

    /// Whether the last report has left nothing to deliver or to wait for.
    pub(super) fn is_settled(&self) -> bool {
        self.has_ring && self.queue.is_empty() && self.reported.finished == self.delivered
    }

    /// Has an event tell when a member of a queue has finished more, since its publisher may be waiting for that. A
    /// flow with a queue of its own needs the event for room instead.
    pub(super) fn ask_for_finish(&mut self) {
        if !self.has_queue() {
            self.feed.ask_for_finish();
        }
    }

    /// How many messages the receiver has begun to work on, if it is a member of a queue. Otherwise zero.
    pub(super) fn begun(&mut self) -> u64 {
        self.feed.received()
    }

    fn finished(&mut self) -> u64 {
        self.count(Feed::finished)
    }

    /// Gives one of the receiver's counts. A message in a lossy ring counts at once. Skipped ones count once all that
    /// were written do.
    fn count(&mut self, of_ring: fn(&mut Feed) -> u64) -> u64 {
        let count = if self.opening.depth > 0 { self.written } else { of_ring(&mut self.feed) };
        if count == self.written { self.delivered } else { count }
    }

    /// How many messages are finished as the flow ends in this way.
    pub(super) fn finished_at(&mut self, end: End<'_>) -> u64 {
        match end {
            // A broken ring's count is gone with the ring.
            End::Broken(_) => self.reported.finished,
            _ => self.finished(),
        }
    }

    pub(super) fn close_ring(self) {
        self.feed.close(self.missed);
    }
}

/// The memory that a message takes. A blob that is attached several times counts once.
fn memory_needed(payload: &Body, blobs: &[Arc<Body>]) -> usize {
    let sizes: HashMap<_, _> =
        blobs.iter().map(|body| (Arc::as_ptr(body), body.size_bytes())).collect();
    sizes.into_values().fold(payload.size_bytes(), usize::saturating_add)
}
