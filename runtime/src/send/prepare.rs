//! All that a send may have to do before it can write: link, define its action, wait for room, ready
//! its loans, or report an end.

use std::sync::Arc;
use std::time::Duration;

use nearwire_shm::ring::Kind;

use super::parcel::Shape;

use crate::inspect::Cause;
use crate::inspect::meter::{Blocked, Meter};
use crate::process::{End, Trouble};
use crate::wait::{Deadline, Naps, PAUSES_PER_ROUND, Spin, pause};
use crate::{Envelope, Error, Outbox, Priority, Result, Sender, WhenFull};

pub(crate) const LONG_THROTTLING: Duration = Duration::from_secs(1);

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
    /// When it will have taken long, once it has slept.
    is_long: Option<Deadline>,
    _blocked: Option<Blocked>,
}

impl Sender<'_> {
    /// Makes the ring ready for a message. Returns false if the message is dropped instead.
    #[inline(never)]
    pub(super) fn make_ready(
        &mut self,
        envelope: Envelope<'_>,
        payload_bytes: usize,
    ) -> Result<bool> {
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
        if self.make_ready(envelope, bytes)? { Ok(()) } else { Err(self.full()) }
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
        let Envelope { priority, blobs, .. } = envelope;
        self.outbox.stay.domain.membership.process()?;
        envelope.check(payload_bytes)?;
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
                    Ok(_) | Err(Error::NotFound { .. } | Error::Unreachable { .. })
                        if self.follow_move() => {}
                    Ok(true) => {}
                    Ok(false) => return Ok(Some(Obstacle::Socket)),
                    Err(Error::Unreachable { .. }) if self.has_successor() => self.follow_name()?,
                    Err(Error::NotFound { .. })
                        if self.may_look_again() && !self.current().owes_news() =>
                    {
                        self.follow_name()?
                    }
                    Err(Error::NotFound { .. }) if self.current().has_rings() => {
                        self.bury(End::Died)
                    }
                    Err(Error::NotFound { .. })
                        if !self.current().is_unused() || self.receiver().can_move() =>
                    {
                        self.bury(End::Absent)
                    }
                    // That error knows nothing of what the link's other rings leave in doubt.
                    Err(Error::Unreachable { .. }) if self.current().has_rings() => {
                        self.bury(End::Unreachable)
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
            let error = link.break_off(priority, cause);
            process.report(&stay.mailbox.reference, Trouble::BrokenLink, format_args!("{error}"));
            return Err(error);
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
        if link.is_cut_off() {
            stay.domain.membership.process.note_last_place(&link.receiver);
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
        if link.is_cut_off() {
            // It is reported once, unless it is over and left nothing in doubt. The next send tries again.
            let is_over = link.progress().unfinished() == 0
                && stay.domain.membership.process.check_lives(&link.receiver).is_ok();
            let (news, mut links) = (if is_over { Ok(()) } else { link.check() }, links.lock());
            links.unname(link);
            links.restart(link, link.receiver.clone());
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

    /// Goes on in a ring of twice the size, if it can.
    pub(crate) fn grow(&mut self, priority: Priority) -> bool {
        /// Rings grow no further, because no message is sent while one is made.
        const LARGEST_BYTES: usize = 64 << 20;
        let bytes = (2 * self.ring_bytes(priority).unwrap_or_default()).min(LARGEST_BYTES);
        self.go_on_in(priority, bytes.max(self.receiver().ring_bytes())).unwrap_or(false)
    }

    /// For a caller that found the ring full and waits by itself: has it woken when there is room.
    #[cfg(feature = "tokio")]
    pub(crate) fn ask_for_room(
        &mut self,
        envelope: Envelope<'_>,
        payload_bytes: usize,
        is_long: Deadline,
    ) {
        let mut waiting = Waiting {
            envelope,
            payload_bytes,
            deadline: Deadline::NEVER,
            naps: Naps::new(),
            is_long: Some(is_long),
            _blocked: None,
        };
        if !matches!(self.next_nap(&mut waiting), Ok(Some(_))) {
            // Dropping a slot undoes what was prepared.
            let _ = self.outbox.sender().when_full(WhenFull::Fail).reserve(envelope, payload_bytes);
            self.outbox.stay.mailbox.async_room.notify_one();
        }
    }

    /// The size of the ring that is being written, if there is one.
    pub(crate) fn ring_bytes(&self, priority: Priority) -> Option<usize> {
        let ring = self.current().rings[priority as usize].as_ref().filter(|ring| ring.is_open());
        ring.map(|ring| ring.writer.segment().size_bytes())
    }

    /// Whether the receiver was found by name and no message is in doubt.
    fn may_look_again(&self) -> bool {
        self.follows_name && !self.current().has_rings() && !self.current().has_ended()
    }

    /// Whether the name that led to an unreachable receiver has another holder now.
    fn has_successor(&self) -> bool {
        let address = self.receiver().address().filter(|_| self.may_look_again());
        address.is_some_and(|name| {
            self.outbox.domain().find(name).is_ok_and(|found| found != *self.receiver())
        })
    }

    /// Ends a link whose receiver is gone or cut off, of which it may have no ring to tell it.
    fn bury(&mut self, end: End) {
        let Outbox { current: Some(link), links, .. } = self.outbox else {
            unreachable!("a sender has a link");
        };
        let end = link.fresh_end().cloned().unwrap_or(end);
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
        let Outbox { current: Some(link), links, stay, publishing, .. } = self.outbox else {
            unreachable!("a sender has a link");
        };
        let (links, slot) = (Arc::downgrade(links), link.slot);
        let free_rings = move || drop(links.upgrade().map(|links| links.lock().settle_slot(slot)));
        link.open_ring((priority, bytes), (stay, publishing), Box::new(free_rings))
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
            self.outbox.stay.mailbox.vitals.lock().count_dropped();
            self.meter(envelope.priority).inspect(|meter| meter.gauge.add_dropped());
            self.report(Trouble::Dropped, "drops messages, because its ring is full to");
            return Ok(None);
        }
        let Some(deadline) = self.when_full.deadline() else {
            return Err(self.over_budget(obstacle).unwrap_or_else(|| self.full()));
        };
        if self.receiver() == self.outbox.reference() {
            let worker = self.receiver().clone();
            return Err(self.over_budget(obstacle).unwrap_or(Error::OwnRingFull { worker }));
        }
        let _blocked = Some(match obstacle {
            Obstacle::Budget(_) => {
                Blocked::new(&self.outbox.stay.mailbox, Cause::Budget, None, None)
            }
            _ => self.block(envelope.priority),
        });
        Ok(Some(Waiting {
            envelope,
            payload_bytes,
            deadline,
            naps: Naps::new(),
            is_long: None,
            _blocked,
        }))
    }

    fn meter(&self, priority: Priority) -> Option<&Arc<Meter>> {
        self.current().rings[priority as usize].as_ref().map(|ring| &ring.metered.meter)
    }

    /// Shows its worker as waiting for room.
    pub(crate) fn block(&self, priority: Priority) -> Blocked {
        let (receiver, meter) = (self.receiver().identity(), self.meter(priority).cloned());
        Blocked::new(&self.outbox.stay.mailbox, Cause::Room, Some(receiver), meter)
    }

    fn report(&self, trouble: Trouble, what: &str) {
        let comment = format_args!("it {what} {}", self.receiver().label());
        self.outbox.stay.domain.membership.process.report(
            self.outbox.reference(),
            trouble,
            comment,
        );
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
            if waiting.is_long.get_or_insert_with(|| Deadline::after(LONG_THROTTLING)).has_passed()
            {
                self.report(Trouble::Throttled, "has waited for over a second to send to");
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
