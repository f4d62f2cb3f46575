//! All that a send may have to do before it can write, short of waiting: link, define its label, make room, ready its
//! loans, or report an end.
//!
//! The steps hold the link's rings, so that the service thread cannot end the link between two of them.

use nearwire_shm::ring::Kind;

use super::link::Rings;
use super::open::NewRing;
use super::parcel::Shape;
use super::waiting::Obstacle;
use crate::process::{End, Trouble};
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
        self.outbox.stay.domain.membership.process()?;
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
        self.pass_ends()?;
        let Outbox { links, labels, spills, stay, .. } = &mut *self.outbox;
        let (process, link) = (&*stay.domain.membership.process, links.current_mut());
        let shape =
            Shape::of(payload_bytes, envelope.blobs.len(), link.receiver.max_inline_bytes());
        if shape.kind == Kind::Spill {
            process.store.check_fits(shape.body_bytes, &[])?;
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
            None => match ring.prepare(labels, envelope, payload_bytes, shape.record_bytes) {
                Ok(Some(lacking_bytes)) => return Ok(Step::Blocked(Obstacle::Room(lacking_bytes))),
                Ok(None) => {
                    let obstacle = match shape.kind {
                        Kind::Message => None,
                        _ => ring.parcel.prepare(
                            process,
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
                        ring.parcel.discard(&process.loans);
                        return Ok(Step::Again);
                    }
                    return Ok(Step::Ready);
                }
                Err(nearwire_shm::Error::Corrupt(corrupt)) => corrupt.to_string().into(),
                Err(error) => return Err(Error::segment("growing a ring", error)),
            },
        };
        let error = rings.break_off(&link.receiver, envelope.priority, cause);
        process.report(&stay.mailbox.reference, Trouble::BrokenLink, format_args!("{error}"));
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
        // Only now: either the receiver's host finds the ring after a move, or we find the move.
        let may_have_moved =
            matches!(opened, Ok(_) | Err(Error::NotFound { .. } | Error::Unreachable { .. }));
        if may_have_moved && self.follow_move() {
            return Ok(Step::Again);
        }
        let has_rings = !self.rings().is_empty();
        // Whether the receiver was found by name and no message is in doubt.
        let may_look_again = self.follows_name && !has_rings;
        match opened {
            Ok(true) => {}
            Ok(false) => return Ok(Step::Blocked(Obstacle::Socket)),
            Err(Error::NotFound { .. }) if may_look_again && !self.link().owes_news() => {
                self.follow_name()?
            }
            Err(Error::NotFound { .. }) if has_rings => self.end_link(End::Died),
            Err(Error::NotFound { .. })
                if self.link().dropped > 0 || self.receiver().can_move() =>
            {
                self.end_link(End::Absent);
            }
            Err(Error::Unreachable { .. }) if may_look_again && self.has_successor() => {
                self.follow_name()?
            }
            // That error knows nothing of what the link's other rings leave in doubt.
            Err(Error::Unreachable { .. }) if has_rings => self.end_link(End::Unreachable),
            Err(error) => return Err(error),
        }
        Ok(Step::Again)
    }

    /// Reports the receiver's end. A name does so once, and then leads to the successor.
    #[inline]
    fn pass_ends(&mut self) -> Result<()> {
        let rings = self.rings();
        rings.settle();
        if rings.has_ended() { self.pass_end() } else { Ok(()) }
    }

    #[cold]
    fn pass_end(&mut self) -> Result<()> {
        let Outbox { links, stay, .. } = &mut *self.outbox;
        let (process, id) = (&stay.domain.membership.process, links.current);
        let link = links.get(id);
        let (receiver, rings) = (link.receiver.clone(), link.rings.hold());
        let (news, is_cut_off) = (rings.check(&receiver), rings.is_cut_off());
        let has_doubt = rings.progress().unfinished() > 0;
        if is_cut_off {
            process.note_last_place(&receiver);
        }
        if let Some(moved) = rings.diverted_to(&receiver).cloned() {
            link.restart(moved);
            return Ok(());
        }
        if let Some(moved) = process.relocate(&receiver) {
            link.restart(moved);
            // Its old process has gone. That is news only if messages were left there.
            return if has_doubt { news } else { Ok(()) };
        }
        if is_cut_off {
            // It is reported once, unless it is over and left nothing in doubt. The next send tries again.
            let is_over = !has_doubt && process.check_lives(&receiver).is_ok();
            link.restart(receiver);
            links.unname(id);
            return if is_over { Ok(()) } else { news };
        }
        if self.follows_name {
            if link.name.is_none() {
                return self.follow_name();
            }
            links.unname(id);
        }
        news
    }

    /// Ends the link's rings if the receiver has moved, and has it lead there. Returns true if so.
    fn follow_move(&mut self) -> bool {
        let Some(moved) = self.outbox.stay.domain.membership.process.relocate(self.receiver())
        else {
            return false;
        };
        self.rings().end(End::Moved(moved));
        true
    }

    /// Whether the name that led to an unreachable receiver has another holder now.
    fn has_successor(&self) -> bool {
        let holder =
            self.receiver().address().and_then(|name| self.outbox.domain().find(name).ok());
        holder.is_some_and(|holder| holder != *self.receiver())
    }

    /// Ends a link whose receiver is gone or cut off, of which it may have no ring to tell it.
    fn end_link(&mut self, end: End) {
        let rings = self.rings();
        rings.end(rings.fresh_end().cloned().unwrap_or(end));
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
        self.outbox.stay.domain.membership.process()?;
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
                ring.prepare(labels, &envelope, payload_bytes, shape.record_bytes),
                Ok(Some(_))
            )
        })
    }
}
