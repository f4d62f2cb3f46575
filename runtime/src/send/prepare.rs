//! All that a send may have to do before it can write, short of waiting: link, define its label, make room, ready its
//! loans, or report an end.
//!
//! The steps hold the link's rings, so that the service thread cannot end the link between two of them.

use nearwire_shm::ring::Kind;

use super::attachments::Shape;
use super::link::Rings;
use super::open::NewRing;
use super::waiting::Obstacle;
use crate::control::{End, LinkEvent, LinkFacts, LinkStep, Naming};
use crate::service::Trouble;
use crate::{Envelope, Error, Outbox, Priority, Result, Sender};

/// What came of one step towards a ring that is ready.
enum Step {
    Ready,
    Blocked(Obstacle),
    /// The link has changed, so the steps begin anew.
    Again,
}

impl Sender<'_> {
    /// Does what can be done without waiting. Gives nothing once the ring is ready, and then leaves the rings held:
    /// the caller must go on to [`prepared_slot`](Self::prepared_slot).
    pub(super) fn try_prepare(
        &mut self,
        envelope: Envelope<'_>,
        payload_bytes: usize,
    ) -> Result<Option<Obstacle>> {
        self.outbox.worker.domain.membership.process()?;
        envelope.check(payload_bytes)?;
        loop {
            let outcome = match self.step(&envelope, payload_bytes) {
                Ok(Step::Again) => continue,
                Ok(Step::Ready) => return Ok(None),
                Ok(Step::Blocked(obstacle)) => Ok(Some(obstacle)),
                Err(error) => Err(error),
            };
            self.link().rings.leave();
            return outcome;
        }
    }

    fn step(&mut self, envelope: &Envelope<'_>, payload_bytes: usize) -> Result<Step> {
        self.pass_end()?;
        let Outbox { links, labels, spills, worker, .. } = &mut *self.outbox;
        let (process, link) = (&*worker.domain.membership.process, links.current_mut());
        let shape =
            Shape::of(payload_bytes, envelope.blobs.len(), link.receiver.max_inline_bytes());
        // The check takes the store's lock, which a stream of equal messages that are dropped must not.
        if shape.kind == Kind::Spill && link.fitting_spill_bytes < shape.body_bytes {
            worker.domain.blobs.store.check_fits(shape.body_bytes, &[])?;
            link.fitting_spill_bytes = shape.body_bytes;
        }
        let rings = link.rings.hold();
        if rings.has_ended() {
            return Ok(Step::Again);
        }
        let Some(ring) = &mut rings.by_priority[envelope.priority as usize] else {
            return self.make_first_ring(envelope.priority);
        };
        let cause = match ring.outlet.end() {
            Some(End::Broken(cause)) => cause.clone(),
            Some(_) => return Ok(Step::Again),
            None => match ring.make_room_for(labels, envelope, payload_bytes, shape.record_bytes) {
                Ok(Some(needed_bytes)) => return Ok(Step::Blocked(Obstacle::Room(needed_bytes))),
                Ok(None) => {
                    let obstacle = match shape.kind {
                        Kind::Message => None,
                        _ => ring.attachments.prepare(
                            &worker.domain,
                            &link.receiver,
                            envelope.blobs,
                            shape,
                            spills,
                        )?,
                    };
                    if let Some(obstacle) = obstacle {
                        return Ok(if ring.is_open() {
                            Step::Blocked(obstacle)
                        } else {
                            Step::Again
                        });
                    }
                    if ring.can_divert && !ring.outlet.set_writing(true) {
                        ring.attachments.discard(&worker.domain.blobs.loans);
                        return Ok(Step::Again);
                    }
                    return Ok(Step::Ready);
                }
                Err(nearwire_shm::Error::Corrupt(corrupt)) => corrupt.to_string().into(),
                Err(error) => return Err(Error::segment("growing a ring", error)),
            },
        };
        let error = rings.break_off(&link.receiver, envelope.priority, cause);
        process.report(&worker.endpoint.reference, Trouble::BrokenLink, format_args!("{error}"));
        Err(error)
    }

    /// Makes the ring for a priority that has none, or finds out what has become of the receiver.
    fn make_first_ring(&mut self, priority: Priority) -> Result<Step> {
        let bytes = self.receiver().ring_bytes();
        let opened = self.outbox.open_ring(NewRing {
            priority,
            bytes,
            is_whole: self.makes_whole_rings,
            shared: None,
        });
        let (event, outcome) = match opened {
            Ok(true) => (LinkEvent::Offered, Ok(Step::Again)),
            Ok(false) => (LinkEvent::Offered, Ok(Step::Blocked(Obstacle::Socket))),
            Err(error @ Error::NotFound { .. }) => (LinkEvent::NotFound, Err(error)),
            Err(error @ Error::Unreachable { .. }) => (LinkEvent::Unreachable, Err(error)),
            Err(error) => return Err(error),
        };
        match self.next_step(event) {
            LinkStep::GoOn | LinkStep::Fail => outcome,
            step => self.take(step).map(|()| Step::Again),
        }
    }

    /// Reports the receiver's end, or follows the receiver. A name reports once, and then leads to the successor.
    #[inline]
    fn pass_end(&mut self) -> Result<()> {
        let link = self.link();
        let rings = link.rings.hold();
        rings.settle();
        rings.former.check(&link.receiver)?;
        if !rings.has_ended() {
            return Ok(());
        }
        let step = self.next_step(LinkEvent::Send);
        self.take(step)
    }

    /// Asks the link's table of transitions.
    #[cold]
    fn next_step(&mut self, event: LinkEvent) -> LinkStep {
        let Outbox { links, worker, .. } = &mut *self.outbox;
        let link = links.current_mut();
        let naming = match (self.follows_name, &link.name) {
            (false, _) => Naming::Reference,
            (true, Some(_)) => Naming::Name,
            (true, None) => Naming::FormerName,
        };
        let rings = link.rings.hold();
        let facts = LinkFacts {
            state: rings.state(),
            receiver: &link.receiver,
            naming,
            has_dropped: link.dropped > 0,
            has_doubt: rings.has_ended() && rings.progress().unfinished() > 0,
        };
        worker.domain.membership.process.control().next_step(&facts, event)
    }

    #[cold]
    fn take(&mut self, step: LinkStep) -> Result<()> {
        let (id, receiver) = (self.outbox.links.current, self.receiver().clone());
        let report = self.rings().check(&receiver);
        let reports = match step {
            LinkStep::GoOn | LinkStep::Fail => false,
            LinkStep::End(end) => {
                self.end_link(end);
                false
            }
            LinkStep::FollowName => return self.follow_name(),
            LinkStep::FollowMove { to, reports } => {
                self.link().restart(to);
                reports
            }
            LinkStep::Reopen { reports } => {
                self.link().restart(receiver);
                self.outbox.links.unname(id);
                reports
            }
            LinkStep::Report => {
                if self.follows_name {
                    self.outbox.links.unname(id);
                }
                true
            }
        };
        if reports { report } else { Ok(()) }
    }

    /// Unless the receiver has moved, what a ring has been told meanwhile is more exact than `end`.
    fn end_link(&mut self, end: End) {
        let rings = self.rings();
        let told = rings.fresh_end().filter(|_| !matches!(end, End::Moved(_))).cloned();
        rings.end(told.unwrap_or(end));
    }

    fn follow_name(&mut self) -> Result<()> {
        let address = self.receiver().address().expect("a name led here").clone();
        self.link().rings.leave();
        self.outbox.links.unname(self.outbox.links.current);
        self.outbox.links.current = self.outbox.link_to_text(address.as_str())?.0;
        Ok(())
    }

    fn rings(&mut self) -> &mut Rings {
        self.link().rings.hold()
    }

    /// Goes on in a new ring of this size, which is read after the present one. Returns false if that
    /// cannot be handed over just now.
    pub(crate) fn go_on_in(&mut self, priority: Priority, bytes: usize) -> Result<bool> {
        self.outbox.worker.domain.membership.process()?;
        let is_open =
            self.rings().by_priority[priority as usize].as_ref().is_some_and(|ring| ring.is_open());
        let new = NewRing { priority, bytes, is_whole: false, shared: None };
        let outcome = if is_open { self.outbox.open_ring(new) } else { Ok(false) };
        self.link().rings.leave();
        outcome
    }

    /// Goes on in a ring of twice the size, if it can.
    pub(crate) fn grow(&mut self, priority: Priority) -> bool {
        /// No ring follows that is larger, unless its receiver asked for that.
        const LARGEST_BYTES: usize = 64 << 20;
        let bytes = (2 * self.ring_bytes(priority).unwrap_or_default()).min(LARGEST_BYTES);
        self.go_on_in(priority, bytes.max(self.receiver().ring_bytes())).unwrap_or(false)
    }

    /// The size that the ring which is being written may grow to, if there is one.
    pub(crate) fn ring_bytes(&mut self, priority: Priority) -> Option<usize> {
        let ring = self.link().ring(priority).filter(|ring| ring.is_open())?;
        Some(ring.writer.segment().size_bytes())
    }

    /// Whether a ring's want of room is all that keeps a message from being sent.
    pub(crate) fn lacks_room(&mut self, envelope: Envelope<'_>, payload_bytes: usize) -> bool {
        let shape =
            Shape::of(payload_bytes, envelope.blobs.len(), self.receiver().max_inline_bytes());
        let Outbox { links, labels, .. } = &mut *self.outbox;
        let ring = links.current_mut().ring(envelope.priority);
        ring.is_some_and(|mut ring| {
            matches!(
                ring.make_room_for(labels, &envelope, payload_bytes, shape.record_bytes),
                Ok(Some(_))
            )
        })
    }
}
