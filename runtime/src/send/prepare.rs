//! All that a send may have to do before it can write: link, define its action, wait for room, ready
//! its loans, or report an end.

use std::sync::Arc;
use std::time::Duration;

use nearwire_shm::ring::Kind;

use super::parcel::Shape;
use crate::limits::{MAX_ACTION_BYTES, MAX_BLOBS, MAX_PAYLOAD_BYTES};
use crate::process::End;
use crate::wait::{Deadline, Naps, PAUSES_PER_ROUND, Spin, pause};
use crate::{Envelope, Error, Outbox, Priority, Result, Sender, WhenFull};

/// Why a message cannot be written yet.
#[derive(Clone, Copy, Debug)]
pub(super) enum Obstacle {
    /// The ring has no room for a payload of this size.
    Room(usize),
    /// The socket cannot take a new ring, or what the message's blobs need.
    Socket,
    /// The budget has no room for a spilled message of this size.
    Budget(usize),
}

/// A send that is waiting.
pub(super) struct Waiting<'e> {
    envelope: Envelope<'e>,
    payload_bytes: usize,
    deadline: Deadline,
    naps: Naps,
}

impl Sender<'_> {
    /// Makes the ring ready for a message. Returns false if the message is dropped instead.
    #[inline(never)]
    pub(super) fn prepare(&mut self, envelope: Envelope<'_>, payload_bytes: usize) -> Result<bool> {
        let Some(obstacle) = self.try_prepare(envelope, payload_bytes)? else {
            return Ok(true);
        };
        let Some(mut waiting) = self.start_waiting(envelope, payload_bytes, obstacle)? else {
            return Ok(false);
        };
        if let Obstacle::Room(bytes) = obstacle {
            self.spin_for_room(envelope.priority, bytes, waiting.deadline);
        }
        loop {
            let ticket = self.outbox.stay.mailbox.room.ticket();
            let Some(nap) = self.next_nap(&mut waiting)? else {
                return Ok(true);
            };
            self.outbox.stay.mailbox.room.wait(ticket, Some(nap));
        }
    }

    pub(super) fn prepare_to_reserve(
        &mut self,
        envelope: Envelope<'_>,
        bytes: usize,
    ) -> Result<()> {
        if self.prepare(envelope, bytes)? { Ok(()) } else { Err(self.full()) }
    }

    pub(super) fn full(&self) -> Error {
        Error::Full { to: self.receiver().clone() }
    }

    /// Does what can be done without waiting. Gives nothing once the ring is ready.
    pub(super) fn try_prepare(
        &mut self,
        envelope: Envelope<'_>,
        payload_bytes: usize,
    ) -> Result<Option<Obstacle>> {
        let Envelope { action, priority, blobs, .. } = envelope;
        self.outbox.stay.domain.membership.process()?;
        if action.len() > MAX_ACTION_BYTES {
            return Err(Error::ActionTooLong { bytes: action.len() });
        }
        Error::check_limit("bytes of payload", payload_bytes, MAX_PAYLOAD_BYTES)?;
        Error::check_limit("blobs in a message", blobs.len(), MAX_BLOBS)?;
        loop {
            self.pass_ends()?;
            let Outbox { current: Some(link), stay, .. } = self.outbox else {
                unreachable!("a sender has a link");
            };
            let process = &*stay.domain.membership.process;
            let shape = Shape::of(payload_bytes, blobs.len(), link.receiver.max_inline_bytes());
            if shape.kind == Kind::Spill {
                process.store.check_fits(shape.body_bytes, &[])?;
            }
            let Some(ring) = &mut link.rings[priority as usize] else {
                let bytes = link.receiver.ring_bytes();
                match self.open_ring(priority, bytes) {
                    // Only now: either its host finds the ring after a move, or we find the move.
                    Ok(_) | Err(Error::NotFound { .. }) if self.follow_move() => {}
                    Ok(true) => {}
                    Ok(false) => return Ok(Some(Obstacle::Socket)),
                    Err(Error::NotFound { .. }) if self.may_look_again() => self.follow_name()?,
                    Err(Error::NotFound { .. })
                        if !self.current().is_unused() || self.receiver().can_move() =>
                    {
                        self.bury()
                    }
                    Err(error) => return Err(error),
                }
                continue;
            };
            let cause = match ring.tally.outlet.end() {
                Some(End::Broken(cause)) => cause.clone(),
                Some(_) => continue,
                None => match ring.prepare(&envelope, shape.record_bytes) {
                    Ok(None) => {
                        let obstacle = match shape.kind {
                            Kind::Message => None,
                            _ => ring.parcel.prepare(process, &link.receiver, blobs, shape)?,
                        };
                        match obstacle {
                            Some(_) if !ring.is_open() => continue,
                            None if ring.can_divert && !ring.tally.outlet.set_writing(true) => {
                                ring.parcel.discard(&process.loans);
                                continue;
                            }
                            obstacle => return Ok(obstacle),
                        }
                    }
                    Ok(lacking) => return Ok(lacking.map(Obstacle::Room)),
                    Err(corrupt) => corrupt.to_string().into(),
                },
            };
            return Err(link.break_off(priority, cause));
        }
    }

    /// Reports the receiver's end. A name does so once, and then leads to the successor.
    #[inline]
    fn pass_ends(&mut self) -> Result<()> {
        let Outbox { current: Some(link), links, stay, .. } = self.outbox else {
            unreachable!("a sender has a link");
        };
        if link.fresh_end().is_some() {
            let leftovers = links.lock().settle(link);
            drop(leftovers);
        }
        if let Some(moved) = link.diverted_to().cloned() {
            links.lock().restart(link, moved);
        } else if link.has_ended()
            && let Some(moved) = stay.domain.membership.process.relocate(&link.receiver)
        {
            // Its old process has gone. That is news only if messages were left there.
            let news = link.check().or_else(|error| {
                if link.progress().unfinished() > 0 { Err(error) } else { Ok(()) }
            });
            links.lock().restart(link, moved);
            return news;
        }
        if link.has_ended() && self.follows_name {
            if link.name.is_none() {
                return self.follow_name();
            }
            links.lock().unname(link);
        }
        link.check()
    }

    /// Ends the link's rings if the receiver has moved, and has it lead there. Returns true if so.
    fn follow_move(&mut self) -> bool {
        let Outbox { current: Some(link), links, stay, .. } = self.outbox else {
            unreachable!("a sender has a link");
        };
        let moved = stay.domain.membership.process.relocate(&link.receiver);
        let _leftovers = moved.as_ref().map(|to| links.lock().end(link, End::Moved(to.clone())));
        moved.is_some()
    }

    /// Goes on in a new ring of this size, which is read after the present one. Returns false if that
    /// cannot be handed over just now.
    pub(crate) fn go_on_in(&mut self, priority: Priority, bytes: usize) -> Result<bool> {
        Ok(self.ring_bytes(priority).is_some() && self.open_ring(priority, bytes)?)
    }

    /// The size of the ring that is being written, if there is one.
    pub(crate) fn ring_bytes(&self, priority: Priority) -> Option<usize> {
        let ring = self.current().rings[priority as usize].as_ref().filter(|ring| ring.is_open());
        ring.map(|ring| ring.writer.segment().size_bytes())
    }

    /// Whether the receiver was found by name and has had no message, so that its end is no news.
    fn may_look_again(&self) -> bool {
        self.follows_name && self.current().is_unused()
    }

    /// Ends a link whose receiver is gone, of which it may have no ring to tell it.
    fn bury(&mut self) {
        let Outbox { current: Some(link), links, .. } = self.outbox else {
            unreachable!("a sender has a link");
        };
        let end = link.fresh_end().cloned().unwrap_or(End::Died);
        let leftovers = links.lock().end(link, end);
        drop(leftovers);
    }

    fn follow_name(&mut self) -> Result<()> {
        let Outbox { current: Some(link), links, .. } = self.outbox else {
            unreachable!("a sender has a link");
        };
        links.lock().unname(link);
        let address = link.receiver.address().expect("a name led here").clone();
        self.outbox.switch((&address).into()).map(drop)
    }

    fn open_ring(&mut self, priority: Priority, bytes: usize) -> Result<bool> {
        let Outbox { current: Some(link), links, stay, .. } = self.outbox else {
            unreachable!("a sender has a link");
        };
        let (links, slot) = (Arc::downgrade(links), link.slot);
        let free_rings = move || drop(links.upgrade().map(|links| links.lock().settle_slot(slot)));
        link.open_ring((priority, bytes), stay, Box::new(free_rings))
    }

    /// Whether a ring's want of room is all that keeps a message from being sent.
    pub(crate) fn lacks_room(&mut self, envelope: Envelope<'_>, payload_bytes: usize) -> bool {
        let shape =
            Shape::of(payload_bytes, envelope.blobs.len(), self.receiver().max_inline_bytes());
        let ring = self.current_mut().rings[envelope.priority as usize].as_mut();
        ring.is_some_and(|ring| matches!(ring.prepare(&envelope, shape.record_bytes), Ok(Some(_))))
    }

    /// Applies [`WhenFull`]. Gives nothing if the message is dropped.
    pub(super) fn start_waiting<'e>(
        &mut self,
        envelope: Envelope<'e>,
        payload_bytes: usize,
        obstacle: Obstacle,
    ) -> Result<Option<Waiting<'e>>> {
        // A batch may have filled the ring while the receiver sleeps.
        self.current_mut().announce();
        if self.when_full == WhenFull::Drop {
            self.current_mut().dropped += 1;
            return Ok(None);
        }
        let Some(deadline) = self.when_full.deadline() else {
            return Err(self.over_budget(obstacle).unwrap_or_else(|| self.full()));
        };
        if self.receiver() == self.outbox.reference() {
            let worker = self.receiver().clone();
            return Err(self.over_budget(obstacle).unwrap_or(Error::OwnRingFull { worker }));
        }
        Ok(Some(Waiting { envelope, payload_bytes, deadline, naps: Naps::new() }))
    }

    fn over_budget(&self, obstacle: Obstacle) -> Option<Error> {
        let Obstacle::Budget(need_bytes) = obstacle else {
            return None;
        };
        Some(self.outbox.stay.domain.membership.process.store.over_budget(need_bytes))
    }

    fn spin_for_room(&mut self, priority: Priority, bytes: usize, deadline: Deadline) {
        let Outbox { current: Some(link), spinner, stay, .. } = self.outbox else {
            unreachable!("a sender has a link");
        };
        let ring = link.ring(priority);
        let mut spin = Spin::default();
        while ring.is_open()
            && !stay.mailbox.is_stopped()
            && !deadline.has_passed()
            && spinner.goes_on(&mut spin)
        {
            // Each look takes a line from the reader, who has a whole ring to get on with.
            pause(PAUSES_PER_ROUND / 2);
            if ring.writer.make_room(bytes) != Ok(false) {
                break;
            }
        }
    }

    /// Asks to be woken, and says how long to sleep at most. Gives nothing once the ring is ready.
    pub(super) fn next_nap(&mut self, waiting: &mut Waiting<'_>) -> Result<Option<Duration>> {
        while let Some(obstacle) = self.try_prepare(waiting.envelope, waiting.payload_bytes)? {
            if self.outbox.stay.mailbox.is_stopped() {
                return Err(Error::Stopped);
            }
            let link = self.current_mut();
            if let Obstacle::Room(bytes) = obstacle {
                // The record that defines the action may be what fills the ring.
                link.announce();
                if link.ring(waiting.envelope.priority).writer.ask_for_room(bytes) != Ok(false) {
                    continue;
                }
            }
            let worker = link.receiver.clone();
            let nap = waiting.naps.next(waiting.deadline);
            let timed_out = Error::TimedOut { awaited: "room in the ring to", worker };
            return nap.map(Some).ok_or_else(|| self.over_budget(obstacle).unwrap_or(timed_out));
        }
        Ok(None)
    }
}
