//! An inbox that forwards its messages to receivers elsewhere, and counts each as finished only when told to.

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd};

use super::mark::Mark;
pub(crate) use super::rings::FlowEvent;
use crate::message::label::{Definition, Role, Routing};
use crate::service::descriptions::Description;
use crate::service::lossy::Store;
use crate::service::{Event, Inlet};
use crate::types::reference::{Incarnation, ProcessId, ProcessKey};
use crate::{Blob, Inbox, Message, Reference, Result};

/// The flows from this host to all others, as one inbox. Its descriptor is readable until it has no next event.
#[derive(Debug)]
pub struct Intake(Inbox);

/// What a flow's sender is told as the flow is closed.
#[derive(Clone, Copy, Debug)]
pub enum Closing<'a> {
    /// Its receiver has closed.
    Closed,
    /// Its receiver's process has died.
    Died,
    /// For this cause.
    Broken(&'a str),
    /// Nothing: the hang-up that follows will say.
    Silently,
}

/// How far some flows must be read.
#[derive(Debug)]
pub struct Marks(Vec<Mark>);

/// A message on its way out, with what its receiver's host needs beside.
#[derive(Debug)]
pub struct Leaving<'a> {
    /// The message itself.
    pub message: &'a Message<'a>,
    /// The number of its label in this flow.
    pub label: u16,
    /// The description of its type, unless it has none or an earlier message has brought that.
    pub description: Option<Description>,
    /// What that number stands for, unless an earlier message has said.
    pub definition: Option<Vec<u8>>,
    /// Its action, or nothing if its label stands for that.
    pub action: &'a str,
    /// Its record's tag, or in a lossy flow how many were missed before it.
    pub tag: u64,
    /// Its count, its send time and the like, unless it has none of those.
    pub postmark: Option<[u64; 2]>,
    /// Its payload, if that lies in a blob and so can be kept with no copy.
    pub spill: Option<Blob>,
}

impl Intake {
    pub(crate) fn new(mut inbox: Inbox) -> Result<Self> {
        inbox.queue.rings.flow_events.get_or_insert_default();
        inbox.open_descriptor()?;
        Ok(Self(inbox))
    }

    /// Makes the descriptor readable.
    pub fn wake(&self) {
        self.0.endpoint().signal_descriptor();
    }

    #[inline]
    pub(crate) fn find_message(&mut self) -> Result<bool> {
        self.0.find_now()
    }

    /// The flow of the message that was found, and whether that message is from one system to another.
    #[inline]
    pub(crate) fn found_flow(&mut self) -> (u64, bool) {
        let message = ManuallyDrop::new(self.0.found());
        (message.inlet().flow, message.role() == Role::Control)
    }

    /// The size of the message that the last event has told of, with its blobs.
    pub fn found_bytes(&mut self) -> usize {
        let message = ManuallyDrop::new(self.0.found());
        message.blobs().iter().map(Blob::len).fold(message.payload().len(), usize::saturating_add)
    }

    #[inline]
    pub(crate) fn next_flow_event(&mut self) -> Option<FlowEvent> {
        let rings = &mut self.0.queue.rings;
        loop {
            let event = rings.flow_events.as_mut()?.pop_front()?;
            if let FlowEvent::Opened(opening) = &event
                && rings.by_flow(opening.flow).is_some_and(|ring| ring.inlet.is_orphan())
            {
                drop(rings.take_flow(opening.flow));
            } else {
                return Some(event);
            }
        }
    }

    /// Gives `send` the message that the last event has told of, and then frees its room. It is not finished by that.
    ///
    /// `show` turns a sender that the label names into what other hosts may see.
    #[inline]
    pub fn pass_on(
        &mut self,
        show: impl FnOnce(&Reference) -> Reference,
        send: impl FnOnce(Leaving<'_>),
    ) {
        let mut message = ManuallyDrop::new(self.0.found());
        let label = message.ring.reader.label();
        // Each lossy message brings its own action and type.
        let needs_definition = message.ring.labels.mark_forwarded(label) || message.is_lossy();
        let description = if needs_definition { describe_type(&mut message) } else { None };
        let attachments = &message.ring.attachments;
        send(Leaving {
            message: &message,
            label,
            description,
            definition: needs_definition.then(|| define_label(&message, show)),
            action: message.ring.reader.action(),
            tag: if message.is_lossy() { message.missed() } else { message.tag() },
            postmark: message.postmark().unless_empty().map(|postmark| postmark.to_words()),
            spill: if attachments.is_loaded { attachments.spill() } else { None },
        });
        message.ring.pass_on();
    }

    /// Leaves a flow unread, so that its ring fills.
    pub fn suspend(&mut self, flow: u64) {
        self.0.suspend(self.0.queue.rings.key_of(flow));
    }

    /// Reads a suspended flow again.
    pub fn resume(&mut self, flow: u64) {
        self.0.apply(Event::Resume { key: self.0.queue.rings.key_of(flow) });
    }

    /// Tells a flow's sender how many messages the true receiver has finished.
    pub fn finish(&mut self, flow: u64, sequence: u64) {
        let rings = &mut self.0.queue.rings;
        if let Some(ring) = rings.by_flow(flow) {
            ring.finish_passed_on(sequence);
        } else if let Some(ring) = rings.diverted.get_mut(&flow) {
            ring.finish_passed_on(sequence);
        }
    }

    /// Tells a flow's sender which message the true receiver, a member of a queue, had begun last.
    pub fn show_received(&mut self, flow: u64, sequence: u64) {
        if let Some(ring) = self.0.queue.rings.by_flow(flow) {
            ring.reader.show_received(sequence);
        }
    }

    /// Tells a flow's sender whether the receiver's process measures delays, and so wants send times.
    pub fn set_measured(&mut self, flow: u64, is_on: bool) {
        if let Some(ring) = self.0.queue.rings.by_flow(flow) {
            ring.inlet.set_measured(is_on);
        }
    }

    /// Tells a flow's sender where the receiver is now.
    pub fn divert(&mut self, flow: u64, to: &Reference) {
        if let Some(ring) = self.0.queue.rings.by_flow(flow) {
            ring.inlet.divert(to);
        }
    }

    /// Drops a flow, with all that is in its rings. Returns false if its sender has closed it, and so will not hear.
    pub fn close(&mut self, flow: u64, closing: Closing<'_>) -> bool {
        self.0.queue.rings.diverted.remove(&flow);
        let mut rings = self.0.queue.rings.take_flow(flow);
        for ring in &mut rings {
            match closing {
                Closing::Closed => ring.inlet.close(None),
                Closing::Died => ring.inlet.report_death(),
                Closing::Broken(cause) => ring.inlet.close(Some(cause)),
                Closing::Silently => ring.inlet.is_settled = true,
            }
        }
        rings.last().is_some_and(|ring| !ring.is_retired)
    }

    /// Marks all that a worker may have sent so far to a process of another host.
    pub fn marks(&self, from: ProcessKey, worker: u64, to: ProcessKey) -> Marks {
        let location = Incarnation { process: ProcessId::from_bytes(from), worker };
        let is_chosen = |inlet: &Inlet| {
            inlet.sender.may_carry(location) && inlet.leads_to(ProcessId::from_bytes(to))
        };
        Marks(self.0.queue.rings.marks(is_chosen))
    }

    /// Whether all that was marked has been passed on.
    pub fn has_passed(&mut self, marks: &mut Marks) -> bool {
        marks.0.retain(|&mark| !self.0.queue.rings.has_passed(mark));
        marks.0.is_empty()
    }
}

impl AsFd for Intake {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.descriptor.as_ref().expect("an intake is made with its descriptor").socket.as_fd()
    }
}

fn describe_type(message: &mut Message<'_>) -> Option<Description> {
    let declared = message.declared_type().filter(|declared| declared.is_described())?.clone();
    match message.ring.lossy.as_mut().map(|lossy| &mut lossy.store) {
        Some(Store::Ring(_, types)) => types.received.forward(&declared),
        Some(Store::Table(table)) => table.forwarded.forward(&declared),
        None => message.ring.labels.types().forward(&declared),
    }
}

fn define_label(message: &Message<'_>, show: impl FnOnce(&Reference) -> Reference) -> Vec<u8> {
    let from = message.route().and_then(|route| route.from.as_ref()).map(show);
    let routing = message.route().map(|route| Routing { from: from.as_ref(), ..route.routing() });
    Definition::encode(message.action_of_label(), message.declared_type(), routing, message.group())
}
