//! All that an outbox has for one receiver.

use std::hash::BuildHasher;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use foldhash::fast::FixedState;
use nearwire_shm::Segment;
use nearwire_shm::ring::Writer;

use super::Publishing;
use super::lossy::Overwriter;
use super::ring::Ring;
use crate::envelope::PRIORITIES;
use crate::inspect::meter;
use crate::lossy::TOKEN_RING_BYTES;
use crate::process::{End, Form, Offer, Sequel, Trouble};
use crate::reference::RingSpec;
use crate::worker::Stay;
use crate::{Error, Priority, Progress, Reference, Result};

#[derive(Debug)]
pub(super) struct Link {
    pub(super) rings: [Option<Ring>; PRIORITIES],
    pub(super) receiver: Reference,
    /// The text under which the outbox finds it, while the receiver's name leads here.
    pub(super) name: Option<Box<str>>,
    /// Its place in the outbox's table.
    pub(super) slot: usize,
    pub(super) dropped: u64,
    /// A ring that the socket could not take yet.
    unsent: Option<Fresh>,
    /// For each priority: the messages that its lossy ring was not there for.
    pub(super) unwritten: [u64; PRIORITIES],
    /// Once set, there are no rings.
    ending: Option<(End, Box<Progress>)>,
}

/// A ring that has yet to be offered.
#[derive(Debug)]
struct Fresh {
    writer: Writer,
    overwriter: Option<Box<Overwriter>>,
    fd: Arc<OwnedFd>,
    /// What was asked for.
    bytes: usize,
}

impl Link {
    pub(super) fn new(receiver: Reference, slot: usize) -> Self {
        let (rings, unwritten) = Default::default();
        Self {
            rings,
            unwritten,
            receiver,
            name: None,
            slot,
            dropped: 0,
            unsent: None,
            ending: None,
        }
    }

    /// The ring must have been made.
    #[inline(always)]
    pub(super) fn ring(&mut self, priority: Priority) -> &mut Ring {
        self.rings[priority as usize].as_mut().expect("the ring was prepared")
    }

    /// Makes the ring for a priority, or the sequel to the one that is there. Returns false if it
    /// cannot be handed over just now.
    pub(super) fn open_ring(
        &mut self,
        (priority, bytes): (Priority, usize),
        (stay, publishing): (&Stay, &Publishing),
        on_end: Box<dyn Fn() + Send + Sync>,
    ) -> Result<bool> {
        let process = stay.domain.membership.process()?;
        let Some(peer) = process.route(&self.receiver)? else {
            return Ok(false);
        };
        let form = match (&self.rings[priority as usize], publishing.depth) {
            (Some(Ring { tally, .. }), _) => {
                Form::Sequel(Sequel { after_ring: tally.outlet.ring, sent: tally.sent, bytes })
            }
            (None, depth) => depth.map_or(Form::Usual, Form::Lossy),
        };
        let unsent = self.unsent.take().filter(|unsent| unsent.bytes == bytes);
        let fresh = unsent.map_or_else(|| self.create_ring(form, bytes), Ok)?;
        if let Some(miss) = fresh.writer.segment().miss() {
            process.report(&stay.mailbox.reference, Trouble::Placement, format_args!("{miss}"));
        }
        let offer = Offer {
            ring: process.next_number(),
            sender: stay.mailbox.clone(),
            receiver: self.receiver.clone(),
            priority,
            segment: fresh.fd.clone(),
            form,
            stream: publishing.group.as_ref().map_or(publishing.stream, |group| {
                FixedState::default().hash_one(group) as u32 >> 8 | 1
            }),
            on_end,
        };
        let (place, stream) = (&mut self.rings[priority as usize], offer.stream);
        match peer.offer(offer)? {
            Some(outlet) => {
                let (to, group) = (self.receiver.clone(), publishing.group.clone());
                let end = meter::End::Writing { ring: outlet.ring, to, group };
                let metered = process.survey.meters.add(
                    (fresh.writer.gauge(), end, stay.mailbox.clone()),
                    stream,
                    place.as_ref().map_or(0, |before| before.tally.sent),
                    publishing.depth.unwrap_or(0),
                );
                let mut ring = Ring::new(
                    fresh.writer,
                    (outlet, metered),
                    publishing.group.clone(),
                    self.receiver.can_move(),
                );
                ring.overwriter = fresh.overwriter;
                place.as_ref().inspect(|before| ring.go_on_from(before));
                *place = Some(ring);
            }
            None => self.unsent = Some(fresh),
        }
        Ok(self.unsent.is_none())
    }

    fn create_ring(&self, form: Form, bytes: usize) -> Result<Fresh> {
        let RingSpec { placement, huge_pages, .. } = self.receiver.ring();
        let (mut segment, fd) =
            Segment::create(c"nearwire-ring", form.segment_bytes(bytes), placement, huge_pages)
                .map_err(|error| Error::segment("making a ring", error))?;
        let overwriter = form
            .lossy_layout(bytes)
            .map(|layout| Overwriter::new(segment.split_off(TOKEN_RING_BYTES), layout));
        Ok(Fresh { writer: Writer::create(segment), overwriter, fd: Arc::new(fd), bytes })
    }

    /// Why the receiver is gone, if a ring has been told. A broken ring ends only itself.
    pub(super) fn fresh_end(&self) -> Option<&End> {
        let mut ends = self.rings.iter().flatten().filter_map(|ring| ring.tally.outlet.end());
        ends.find(|end| !matches!(end, End::Broken(_)))
    }

    /// Notes how far the receiver came, and gives up the rings.
    pub(super) fn end(&mut self, end: End) -> [Option<Ring>; PRIORITIES] {
        self.ending = Some((end, Box::new(self.progress())));
        self.unsent = None;
        std::mem::take(&mut self.rings)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// Whether it has ended, though its receiver may not have.
    pub(super) fn is_cut_off(&self) -> bool {
        matches!(self.ending, Some((End::Unreachable | End::Absent, _)))
    }

    /// Where the receiver is, if its old host has ended the link by saying so.
    pub(super) fn diverted_to(&self) -> Option<&Reference> {
        match &self.ending {
            Some((End::Moved(to), _)) if *to == self.receiver => Some(to),
            _ => None,
        }
    }

    pub(super) fn has_rings(&self) -> bool {
        self.rings.iter().any(Option::is_some)
    }

    /// Whether there is neither a ring nor anything to report.
    pub(super) fn is_unused(&self) -> bool {
        !self.has_rings() && self.dropped == 0 && !self.has_ended()
    }

    /// Whether messages were dropped on their way to a name that has yet to report its holder's end.
    pub(super) fn owes_news(&self) -> bool {
        self.dropped > 0 && self.name.is_some()
    }

    /// Fails once the link has ended.
    pub(super) fn check(&self) -> Result<()> {
        let to = &self.receiver;
        match &self.ending {
            None => Ok(()),
            Some((End::Version(theirs), _)) => {
                Err(Error::Version { peer: to.label().0.as_str().into(), theirs: *theirs })
            }
            Some((End::Unreachable, progress)) => {
                Err(Error::Unreachable { peer: to.clone(), progress: Some(progress.clone()) })
            }
            Some((end, progress)) => {
                let died = matches!(end, End::Died | End::Absent);
                Err(Error::Ended { to: to.clone(), died, progress: progress.clone() })
            }
        }
    }

    /// Closes one ring, and gives the error that says so.
    pub(super) fn break_off(&mut self, priority: Priority, cause: Box<str>) -> Error {
        let progress = Some(Box::new(self.progress()));
        if let Some(ring) = self.rings[priority as usize].take() {
            ring.tally.outlet.retire(Some(&cause));
        }
        Error::Broken { peer: self.receiver.clone(), cause, progress }
    }

    pub(super) fn progress(&self) -> Progress {
        if let Some((_, progress)) = &self.ending {
            return (**progress).clone();
        }
        let each = |count: fn(&Ring) -> u64| {
            self.rings.each_ref().map(|ring| ring.as_ref().map_or(0, count))
        };
        Progress { sent: each(|ring| ring.tally.sent), finished: each(Ring::finished) }
    }

    /// Sees to it that the receiver will find all that has been committed.
    pub(super) fn announce(&mut self) {
        for Ring { writer, tally, .. } in self.rings.iter_mut().flatten() {
            if !tally.origin.is_inherited() {
                tally.announce(writer);
            }
        }
    }
}
