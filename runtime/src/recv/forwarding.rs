//! An inbox that forwards its messages to receivers elsewhere, and counts each as finished only when told to.
//!
//! It knows a ring together with its next rings as one *flow*, which has the first one's number.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::OwnedFd;

use super::mark::Mark;
use super::rings::FlowEvent;
use crate::message::label::{Definition, Role, Routing};
use crate::service::{Event, Inlet, Opening};
use crate::types::reference::{Incarnation, ProcessId, ProcessKey};
use crate::{Blob, Error, Inbox, Message, Reference, Result};

/// A forwarding inbox. `N` is the type of the notes that are posted to it.
#[derive(Debug)]
pub struct Intake<N>(Inbox, PhantomData<N>);

/// What to see to next.
#[derive(Debug)]
pub enum Next<N> {
    /// A ring is read from now on.
    Opened(Box<Opening>),
    /// A ring has been read to its end, or is broken.
    Ended {
        /// Its number.
        ring: u64,
        /// How many last messages of a lossy ring were missed.
        missed: u64,
    },
    /// What has been posted to the inbox.
    Note(N),
    /// Something to log.
    Notice(Error),
    /// A message, which stays next in its ring until it is passed on.
    Message(Arrival),
}

/// Where a message is.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// Its ring's number.
    pub ring: u64,
    /// Whether it is from one system to another, and so may speak of a change in the rendezvous.
    pub is_control: bool,
}

/// How a ring is closed.
#[derive(Clone, Copy, Debug)]
pub enum Closing<'a> {
    /// Its receiver has closed.
    Closed,
    /// Its receiver's process has died.
    Died,
    /// For this cause.
    Broken(&'a str),
    /// The stand-in's hang-up will say.
    Silently,
}

/// How far some rings must be read.
#[derive(Debug)]
pub struct Marks(Vec<Mark>);

/// A message on its way out. Dropping it leaves it in its ring.
#[derive(Debug)]
pub struct Leaving<'a>(ManuallyDrop<Message<'a>>);

impl<N: 'static> Intake<N> {
    pub(crate) fn new(mut inbox: Inbox) -> Self {
        inbox.queue.rings.flow_events.get_or_insert_default();
        Self(inbox, PhantomData)
    }

    /// A descriptor that is readable until [`next`](Self::next) has given nothing.
    pub fn descriptor(&mut self) -> Result<OwnedFd> {
        self.0
            .descriptor()?
            .try_clone_to_owned()
            .map_err(|error| Error::system("making a pollable descriptor", error))
    }

    /// Makes the descriptor readable.
    pub fn wake(&self) {
        self.0.endpoint().signal_descriptor();
    }

    /// Notes come before the messages that follow them.
    #[inline]
    pub fn next(&mut self) -> Option<Next<N>> {
        if let Some(news) = self.next_news() {
            return Some(news);
        }
        let has_message = match self.0.find_now() {
            Ok(has_message) => has_message,
            Err(notice) => return Some(Next::Notice(notice)),
        };
        // Looking for a message may have brought news, which comes first.
        if let Some(news) = self.next_news() {
            return Some(news);
        }
        let message = ManuallyDrop::new(has_message.then(|| self.0.found())?);
        let (ring, is_control) = (message.inlet().flow, message.role() == Role::Control);
        Some(Next::Message(Arrival { ring, is_control }))
    }

    #[inline]
    fn next_news(&mut self) -> Option<Next<N>> {
        let rings = &mut self.0.queue.rings;
        loop {
            match rings.flow_events.as_mut()?.pop_front()? {
                FlowEvent::Opened(opening) => {
                    if !rings.by_flow(opening.ring).is_some_and(|ring| ring.inlet.is_orphan()) {
                        return Some(Next::Opened(opening));
                    }
                    drop(rings.take_flow(opening.ring));
                }
                FlowEvent::Ended { ring, missed } => return Some(Next::Ended { ring, missed }),
                FlowEvent::Note(note) => {
                    return Some(Next::Note(*note.downcast().expect("its notes are of one type")));
                }
            }
        }
    }

    /// The message that [`next`](Self::next) has just found.
    #[inline]
    pub fn message(&mut self) -> Leaving<'_> {
        Leaving(ManuallyDrop::new(self.0.found()))
    }

    /// Leaves a ring alone, so that it fills.
    pub fn hold(&mut self, ring: u64) {
        self.0.hold(self.0.queue.rings.key_of(ring));
    }

    /// Reads it again.
    pub fn resume(&mut self, ring: u64) {
        self.0.apply(Event::Resume { key: self.0.queue.rings.key_of(ring) });
    }

    /// Tells its writer how many messages the true receiver has finished.
    pub fn finish(&mut self, ring: u64, sequence: u64) {
        if let Some(ring) = self.0.queue.rings.by_flow(ring) {
            ring.reader.finish(sequence);
        }
    }

    /// Tells its writer where the receiver is now.
    pub fn divert(&mut self, ring: u64, to: &Reference) {
        if let Some(ring) = self.0.queue.rings.by_flow(ring) {
            ring.inlet.divert(to);
        }
    }

    /// Drops a ring and its next rings, with all that is in them. Returns false if their writer has
    /// finished, and so will not hear of it.
    pub fn close(&mut self, ring: u64, closing: Closing<'_>) -> bool {
        let mut rings = self.0.queue.rings.take_flow(ring);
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

impl<'a> Deref for Leaving<'a> {
    type Target = Message<'a>;

    #[inline]
    fn deref(&self) -> &Message<'a> {
        &self.0
    }
}

impl Leaving<'_> {
    /// The number of its label on this ring.
    #[inline]
    pub fn label_number(&self) -> u16 {
        self.ring.reader.label()
    }

    /// Its label's definition, unless that has been given. `show` turns a sender into what others may see.
    #[inline]
    pub fn fresh_label(&mut self, show: impl FnOnce(&Reference) -> Reference) -> Option<Vec<u8>> {
        let ring = &mut self.0.ring;
        // Each lossy message brings its own action and type.
        if !ring.labels.mark_forwarded(ring.reader.label()) && !self.is_lossy() {
            return None;
        }
        let from = self.route().and_then(|route| route.from.as_ref()).map(show);
        let routing = self.route().map(|route| Routing { from: from.as_ref(), ..route.routing() });
        Some(Definition::encode(
            self.action_of_label(),
            self.declared_type(),
            routing,
            self.group(),
        ))
    }

    /// Its action, unless its label stands for that.
    #[inline]
    pub fn spelt_action(&self) -> &str {
        self.ring.reader.action()
    }

    /// Its record's tag, or how many were missed before a lossy one.
    #[inline]
    pub fn tag_or_missed(&self) -> u64 {
        if self.is_lossy() { self.missed() } else { self.tag() }
    }

    /// Its payload, if that lies in a blob and so can be kept with no copy.
    pub fn spill(&self) -> Option<Blob> {
        self.ring.attachments.spill()
    }

    /// Frees its room. It is not finished by that.
    #[inline]
    pub fn pass_on(mut self) {
        self.0.ring.pass_on();
    }
}
