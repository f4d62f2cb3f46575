//! All that an outbox has for one receiver.
//!
//! A link's [`Rings`] are under a biased lock. So sending takes no locked instruction, and yet the service thread can
//! free the rings when their receiver ends, however long the worker is idle.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use nearwire_shm::biased::{Entered, Owner};
use nearwire_shm::ring::Writer;

use super::former::FormerRings;
use super::latest::TableWriter;
use super::lossy::LossyWriter;
use super::ring::Ring;
use crate::control::{End, Form, LinkState};
use crate::message::label::Caption;
use crate::types::priority::PRIORITIES;
use crate::{Envelope, Error, Priority, Progress, Reference, Result, Sent};

#[derive(Debug)]
pub(super) struct Link {
    pub(super) rings: Owner<Rings>,
    pub(super) receiver: Reference,
    /// The text under which the outbox finds it, while the receiver's name leads here.
    pub(super) name: Option<Box<str>>,
    /// Whether its outbox finds it by its receiver, and forgets it in time. If not, whoever opened it closes it.
    pub(super) is_listed: bool,
    /// The depth of its rings, if they are lossy.
    pub(super) depth: Option<u32>,
    pub(super) dropped: u64,
    /// Whether it has raised the alarm for a drop that no ring could count.
    pub(super) has_dropped_without_ring: bool,
    /// The largest spill that has been found to fit the budget. If that is lowered, the spill's allocation finds out.
    pub(super) fitting_spill_bytes: usize,
    /// For each priority: the messages that its lossy ring was not there for.
    pub(super) unwritten: [u64; PRIORITIES],
    /// How many ends the outbox's inbox for replies had heard of when a call last set up a monitor of the receiver.
    pub(super) monitored_at: Option<u64>,
}

/// A link's rings, or else how it ended.
#[derive(Debug, Default)]
pub(super) struct Rings {
    pub(super) by_priority: [Option<Ring>; PRIORITIES],
    /// A ring that the socket could not take yet.
    pub(super) unsent: Option<Box<Unsent>>,
    /// Once set, there are no rings.
    ending: Option<Box<Ending>>,
    pub(super) former: FormerRings,
}

/// A ring that has yet to be offered.
#[derive(Debug)]
pub(super) struct Unsent {
    pub(super) writer: Writer,
    pub(super) lossy: Option<Box<LossyWriter>>,
    pub(super) table: Option<Box<TableWriter>>,
    pub(super) fd: Arc<OwnedFd>,
    pub(super) form: Form,
}

/// How a link's messages lie, at all priorities. Unlike in a [`Progress`], one that its receiver holds is out of the
/// way.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Occupancy {
    /// How many have left the rings.
    pub(crate) released: u64,
    /// How many are in them.
    pub(crate) queued: u64,
}

#[derive(Debug)]
struct Ending {
    end: End,
    progress: Progress,
    noted_at: Instant,
}

impl Link {
    pub(super) fn new(receiver: Reference, is_listed: bool, depth: Option<u32>) -> Self {
        Self {
            rings: Owner::new(Rings { former: FormerRings::new(is_listed), ..Rings::default() }),
            receiver,
            name: None,
            is_listed,
            depth,
            dropped: 0,
            has_dropped_without_ring: false,
            fitting_spill_bytes: 0,
            unwritten: [0; PRIORITIES],
            monitored_at: None,
        }
    }

    /// The ring for a priority, if that has been made and this is no forked child.
    #[inline(always)]
    pub(super) fn ring(&mut self, priority: Priority) -> Option<Entered<'_, Ring>> {
        self.rings.try_enter()?.narrow(|rings| rings.by_priority[priority as usize].as_mut())
    }

    /// The ring for a priority, if an inline record can be written there with no preparing.
    #[inline(always)]
    pub(super) fn ready_ring(
        &mut self,
        caption: Caption<'_>,
        priority: Priority,
        payload_bytes: usize,
    ) -> Option<Entered<'_, Ring>> {
        self.ring(priority).filter(|ring| ring.is_ready(caption, payload_bytes))
    }

    /// Sends an inline record, if that needs no preparing and no postmark.
    #[inline(always)]
    pub(super) fn send_at_once(
        &mut self,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        payload: &[u8],
        is_batch: bool,
    ) -> Option<Sent> {
        let mut ring = self.ready_ring(caption, envelope.priority, payload.len())?;
        let sent = ring.write(caption, envelope, payload);
        if !is_batch {
            ring.announce();
        }
        Some(sent)
    }

    /// The same for a message that may need a postmark.
    #[inline(always)]
    pub(super) fn send_postmarked_at_once(
        &mut self,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        payload: &[u8],
        is_batch: bool,
    ) -> Option<Sent> {
        let mut ring = self.ring_for_postmark(caption, envelope.priority, payload.len())?;
        let sent = ring.write_postmarked(caption, envelope, payload);
        if !is_batch {
            ring.announce();
        }
        Some(sent)
    }

    /// As [`ready_ring`](Self::ready_ring), for a message that may need a postmark.
    #[inline(always)]
    pub(super) fn ring_for_postmark(
        &mut self,
        caption: Caption<'_>,
        priority: Priority,
        payload_bytes: usize,
    ) -> Option<Entered<'_, Ring>> {
        let ring = self.ring(priority)?;
        ring.is_ready_for_postmark(caption, payload_bytes).then_some(ring)
    }

    /// Points an ended link to where its receiver is now.
    pub(super) fn restart(&mut self, receiver: Reference) {
        self.rings.hold().clear();
        (self.receiver, self.monitored_at) = (receiver, None);
    }

    /// Sees to it that the receiver will find all that has been committed.
    pub(super) fn announce(&mut self) {
        if let Some(mut rings) = self.rings.try_enter() {
            for ring in rings.by_priority.iter_mut().flatten() {
                ring.announce();
            }
        }
    }
}

impl Rings {
    /// Why the receiver is gone, if a ring has been told. A broken ring ends only itself.
    pub(super) fn fresh_end(&self) -> Option<&End> {
        let mut ends = self.by_priority.iter().flatten().filter_map(|ring| ring.outlet.end());
        ends.find(|end| !matches!(end, End::Broken(_)))
    }

    /// Ends the link if a ring has been told that its receiver is gone.
    #[inline]
    pub(super) fn settle(&mut self) {
        if let Some(end) = self.fresh_end() {
            self.end(end.clone());
        }
    }

    /// Notes how far the receiver came, and gives up the rings.
    #[cold]
    pub(super) fn end(&mut self, end: End) {
        let ending = Ending { end, progress: self.progress(), noted_at: Instant::now() };
        if matches!(ending.end, End::Moved(_)) {
            self.former.add(std::mem::take(&mut self.by_priority));
        }
        self.clear();
        self.ending = Some(Box::new(ending));
    }

    /// Forgets all but the former rings.
    fn clear(&mut self) {
        *self = Self { former: std::mem::take(&mut self.former), ..Self::default() };
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    pub(super) fn ended_at(&self) -> Option<Instant> {
        Some(self.ending.as_ref()?.noted_at)
    }

    pub(super) fn state(&self) -> LinkState {
        match &self.ending {
            Some(ending) => LinkState::Ended(ending.end.clone()),
            None if self.is_empty() => LinkState::Opening,
            None => LinkState::Open,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_priority.iter().all(Option::is_none)
    }

    /// Fails once the link to `receiver` has ended.
    pub(super) fn check(&self, receiver: &Reference) -> Result<()> {
        match &self.ending {
            Some(ending) => Err(ending.end.to_error(receiver, ending.progress.clone())),
            None => Ok(()),
        }
    }

    /// Closes one ring to `receiver`, and gives the error that says so.
    pub(super) fn break_off(
        &mut self,
        receiver: &Reference,
        priority: Priority,
        cause: Box<str>,
    ) -> Error {
        let progress = Some(Box::new(self.progress()));
        if let Some(ring) = self.by_priority[priority as usize].take() {
            ring.outlet.retire(Some(&cause));
        }
        Error::Broken { peer: receiver.clone(), cause, progress }
    }

    pub(super) fn occupancy(&self) -> Occupancy {
        let mut counts = Occupancy::default();
        for ring in self.by_priority.iter().flatten() {
            let released = ring.released();
            counts.released += released;
            counts.queued += ring.sent - released;
        }
        counts
    }

    pub(super) fn progress(&self) -> Progress {
        if let Some(ending) = &self.ending {
            return ending.progress.clone();
        }
        progress_of(&self.by_priority)
    }
}

pub(super) fn progress_of(rings: &[Option<Ring>; PRIORITIES]) -> Progress {
    let each =
        |count: fn(&Ring) -> u64| rings.each_ref().map(|ring| ring.as_ref().map_or(0, count));
    // The finished count is read first, so that it never passes the released one.
    let finished = each(Ring::finished);
    let received = each(|ring| ring.writer.received().min(ring.sent));
    Progress { sent: each(|ring| ring.sent), released: each(Ring::released), finished, received }
}
