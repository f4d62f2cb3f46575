//! One ring to a worker here, written in the name of a sender elsewhere.

use std::sync::Arc;

use super::OutboxOptions;
use super::waiting::Obstacle;
use crate::domain::WorkerState;
use crate::message::label::{Definition, Routing};
use crate::service::{Endpoint, Opening};
use crate::types::reference::Guest;
use crate::{Blob, Domain, Envelope, Error, Outbox, Priority, Reference, Result, Wait, WhenFull};

/// More than can be missed in years. The sum of such counts stays clear of a slot's state bits.
const MAX_MISSED: u64 = 1 << 40;

/// A label from another host, which has been checked.
#[derive(Debug)]
pub struct Label(Definition);

impl Label {
    /// Gives nothing if it is malformed.
    pub fn parse(definition: &[u8]) -> Option<Self> {
        Definition::parse(definition).map(Self)
    }

    /// The number of the guest that it is for, unless that is the ring's receiver.
    pub fn to(&self) -> Option<u64> {
        self.0.context.route.as_ref().map(|route| route.to).filter(|&to| to != 0)
    }
}

/// A message but for its payload and its blobs.
#[derive(Clone, Copy, Debug)]
pub struct Heading<'a> {
    /// Its label.
    pub label: &'a Label,
    /// Its action, or nothing if its label stands for that.
    pub action: &'a str,
    /// Its flag.
    pub flag: i64,
    /// Its record's tag, or on a lossy ring how many were missed before it.
    pub tag: u64,
}

/// A feed never waits. Its proxy is woken when its ring has room or has ended.
#[derive(Debug)]
pub struct Feed {
    outbox: Outbox,
    priority: Priority,
    is_lossy: bool,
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
        Self { outbox, priority, is_lossy: depth > 0 }
    }

    /// Makes its ring, and fails once that has ended. Returns false if it must be tried again.
    pub fn link(&mut self) -> Result<bool> {
        later_if_short(
            self.outbox.sender().when_full(WhenFull::Fail).make_ring(self.priority).map(|()| true),
        )
    }

    /// Returns false if it must be tried again. The receiver may not see it before [`announce`](Self::announce).
    #[inline]
    pub fn send(
        &mut self,
        Heading { label: Label(definition), action, flag, tag }: Heading<'_>,
        payload: &[u8],
        blobs: &[Blob],
    ) -> Result<bool> {
        let label = &definition.context;
        let action = if action.is_empty() { &definition.action } else { action };
        let (priority, payload_type) = (self.priority, label.payload_type.as_ref());
        // A reservation may have been committed short of its type.
        let payload_type = payload_type.filter(|declared| declared.size_bytes() == payload.len());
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
        let mut sender = self.outbox.sender().unannounced();
        if self.is_lossy {
            envelope.check(payload.len())?;
            let unwritten = &mut sender.link().unwritten[priority as usize];
            *unwritten = unwritten.saturating_add(tag).min(MAX_MISSED);
            return sender.overwrite(envelope, payload).map(|()| true);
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

    /// How many messages the receiver has finished.
    pub fn finished(&mut self) -> u64 {
        self.outbox.sender().progress().finished(self.priority)
    }

    /// Ends its ring. So many last messages of a lossy one were missed.
    pub fn close(mut self, missed: u64) {
        let mut sender = self.outbox.sender();
        let link = sender.link();
        let missed = missed.min(MAX_MISSED) + link.unwritten[self.priority as usize];
        if let Some(mut ring) = link.ring(self.priority)
            && let Some(lossy) = &mut ring.lossy
        {
            lossy.skip(missed);
        }
        sender.announce();
    }

    /// Leaves its ring to end by the stand-in's hang-up.
    pub fn abandon(mut self) {
        self.announce();
        if let Some(ring) = self.outbox.sender().link().ring(self.priority) {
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
