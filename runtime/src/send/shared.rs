//! A ring that an outbox writes once for several of its links: see [`nearwire_shm::ring::shared`].
//!
//! Each link that takes part has a *seat*. The link's own ring still tells of its receiver's end, and carries what
//! cannot be shared. A reader reads only one of the two rings at a time. So before anything is sent on a seated link's
//! own ring, the readers must be [sent back](SharedRing::send_readers_back) to their own rings.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use nearwire_shm::Segment;
use nearwire_shm::biased::Entered;
use nearwire_shm::doorbell::Woken;
use nearwire_shm::ring::{self, Header, Kind, Place, Reservation, shared};

use super::counting::Counting;
use super::links::LinkId;
use super::open::NewRing;
use super::ring::{Ring, definition_header};
use super::waiting::{Obstacle, Waiting};
use crate::control::{End, Record, SharedPart};
use crate::message::label::{Caption, LabelSet};
use crate::service::descriptions::WhichRing;
use crate::service::meter::Meter;
use crate::service::{Outlet, Peer, Trouble};
use crate::types::reference::RingSpec;
use crate::types::wait::Spin;
use crate::{Envelope, Error, Outbox, PayloadType, Priority, Reference, Result, WhenFull};

/// With more dismissed readers than this, the ring is replaced. Some may have died, and the ring is not told of that.
const MOST_LEAVERS: usize = 64;

/// How many shared rings of a process keep their two descriptors, to seat later links with.
const MOST_KEPT_OPEN: usize = 32;

#[derive(Debug)]
#[repr(C)]
pub(crate) struct SharedRing {
    /// Whether the seats' readers are reading this ring now, rather than their own rings.
    has_readers: bool,
    /// The labels that every seat's reader knows.
    defined: LabelSet,
    /// How many messages have been written.
    sent: u64,
    /// Whether a seat's reader wants send times.
    is_timed: bool,
    counting: Counting,
    writer: shared::Writer,
    seats: Vec<Seat>,
    /// Dismissed readers that may still be reading, each with the position that it must pass.
    leavers: Vec<(shared::Seat, u64)>,
    /// Whether a message has found no room only because of a dismissed reader.
    is_obstructed: bool,
    spec: RingSpec,
    priority: Priority,
    /// Tells this ring from the process's other shared rings.
    number: u64,
    /// Needed to seat further links. `None` once they are closed, because too many rings were keeping theirs.
    descriptors: Option<Descriptors>,
}

#[derive(Debug)]
struct Seat {
    link: LinkId,
    seat: shared::Seat,
    /// The outlet of the own ring that the link was seated with. The seat ends with that ring.
    outlet: Arc<Outlet>,
    receiver: Reference,
    meter: Arc<Meter>,
    woken: Woken,
    /// The shared ring's `sent` when this seat's reader last joined that ring.
    sent_at_join: u64,
}

#[derive(Debug)]
struct Descriptors {
    records: Arc<OwnedFd>,
    /// The page in which readers count that they have stopped polling.
    signals: Arc<OwnedFd>,
}

/// How many shared rings of this process still have their descriptors. Relaxed everywhere: the count guards no data.
static KEPT_OPEN: AtomicUsize = AtomicUsize::new(0);

impl Drop for Descriptors {
    fn drop(&mut self) {
        KEPT_OPEN.fetch_sub(1, Relaxed);
    }
}

/// Whether a message can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Readiness {
    Ready,
    /// A seat has ended, or a dismissed reader is in the way. The caller must see to the seats first.
    Changed,
    /// The message would fit only in memory that cannot be had. It must go into the readers' own rings.
    CannotGrow,
}

/// What one attempt to get ready found.
#[derive(Clone, Copy)]
enum Attempt {
    Done(Readiness),
    /// The shared ring has no room. Holds the index of the slowest seat, and the payload's size in bytes.
    SharedIsFull(usize, usize),
    /// The own ring of the seat with this index has no room for the join record.
    OwnIsFull(usize),
}

impl SharedRing {
    pub(crate) fn new(outbox: &Outbox, spec: RingSpec, priority: Priority) -> Result<Self> {
        let process = outbox.worker.domain.membership.process()?;
        let failed = |error| Error::segment("making a shared ring", error);
        let (records, records_fd) = Segment::create_unwritable(
            c"nearwire-ring-shared",
            spec.bytes,
            spec.placement,
            spec.huge_pages,
        )
        .map_err(failed)?;
        let (signals, signals_fd) =
            Segment::create(c"nearwire-signals", shared::SIGNAL_BYTES, spec.placement, false)
                .map_err(failed)?;
        if let Some(miss) = records.miss() {
            process.report(outbox.reference(), Trouble::Placement, format_args!("{miss}"));
        }
        KEPT_OPEN.fetch_add(1, Relaxed);
        Ok(Self {
            has_readers: false,
            defined: LabelSet::default(),
            sent: 0,
            is_timed: false,
            counting: Counting::default(),
            writer: shared::Writer::create(records, signals),
            seats: Vec::new(),
            leavers: Vec::new(),
            is_obstructed: false,
            spec,
            priority,
            number: process.next_number(),
            descriptors: Some(Descriptors { records: records_fd, signals: signals_fd }),
        })
    }

    pub(crate) fn spec(&self) -> RingSpec {
        self.spec
    }

    pub(crate) fn max_inline_bytes(&self) -> usize {
        ring::max_postmarked_bytes(self.spec.bytes)
    }

    /// The links that have a seat.
    pub(crate) fn links(&self) -> impl Iterator<Item = LinkId> {
        self.seats.iter().map(|seat| seat.link)
    }

    #[inline(always)]
    pub(crate) fn seat_count(&self) -> usize {
        self.seats.len()
    }

    /// Whether further links can be seated.
    pub(crate) fn is_open(&self) -> bool {
        self.descriptors.is_some()
    }

    /// Whether the writer should change to a new ring, because dismissed readers are in the way here or are too
    /// many.
    pub(crate) fn needs_replacing(&self) -> bool {
        self.is_obstructed || self.leavers.len() > MOST_LEAVERS
    }

    /// Allocates all of the ring's memory now.
    pub(crate) fn allocate_all(&mut self) -> Result<()> {
        self.writer.allocate_all().map_err(|error| Error::segment("making a shared ring", error))
    }

    /// Seats each link whose process can take the ring's descriptors just now. Each seated link gets a new own ring,
    /// whose offer names this shared ring.
    pub(crate) fn seat(&mut self, outbox: &mut Outbox, links: &[LinkId]) {
        // Each process that has been offered the shared ring, and whether the offer could be sent.
        let mut peers: Vec<(Arc<Peer>, bool)> = Vec::new();
        for &link in links {
            let Some(peer) = outbox.peer_of(link).filter(|peer| !peer.forwards_rings()) else {
                continue;
            };
            let known = peers
                .iter()
                .find(|(other, _)| Arc::ptr_eq(other, &peer))
                .map(|&(_, has_it)| has_it);
            let has_it = known.unwrap_or_else(|| self.hand_over(&peer));
            if known.is_none() {
                peers.push((peer, has_it));
            }
            if has_it {
                self.seat_one(outbox, link);
            }
        }
        for (peer, _) in peers {
            peer.post(Record::SharedOffered { shared: self.number }, None);
        }
        if KEPT_OPEN.load(Relaxed) > MOST_KEPT_OPEN {
            self.descriptors = None;
        }
    }

    fn hand_over(&self, peer: &Arc<Peer>) -> bool {
        // A peer may have only so many descriptors unacknowledged. A slow peer needs the rest of that allowance for own
        // rings, which cannot be done without.
        let Some(descriptors) = self.descriptors.as_ref().filter(|_| peer.keeps_up()) else {
            return false;
        };
        let parts = [
            (SharedPart::Records { bytes: self.spec.bytes }, &descriptors.records),
            (SharedPart::Signals, &descriptors.signals),
        ];
        parts.into_iter().all(|(part, fd)| {
            matches!(
                peer.hand_over(Record::Shared { shared: self.number, part }, Some(fd)),
                Ok(true)
            )
        })
    }

    /// Seats one link. A link that cannot be seated is left as it is, and its next send finds whatever is wrong.
    fn seat_one(&mut self, outbox: &mut Outbox, id: LinkId) {
        outbox.links.current = id;
        let link = outbox.links.get(id);
        let (receiver, rings) = (link.receiver.clone(), link.rings.hold());
        let is_sound = !rings.has_ended() && rings.by_priority.iter().flatten().all(Ring::is_open);
        let shared = Some((&self.writer, self.number));
        let new = NewRing {
            priority: self.priority,
            bytes: receiver.ring_bytes(),
            is_whole: false,
            shared,
        };
        let is_opened = is_sound && matches!(outbox.open_ring(new), Ok(true));
        let mut rings = outbox.links.get(id).rings.enter();
        let Some(ring) = rings.by_priority[self.priority as usize].as_mut().filter(|_| is_opened)
        else {
            return;
        };
        let mut seat = Seat {
            link: id,
            seat: self.writer.add_seat(&ring.writer),
            outlet: ring.outlet.clone(),
            receiver,
            meter: ring.metered.meter.clone(),
            woken: Woken::default(),
            sent_at_join: self.sent,
        };
        if self.has_readers {
            self.join(&mut seat, ring);
        }
        self.is_timed |= seat.outlet.is_timed();
        self.seats.push(seat);
        self.defined.clear();
    }

    fn join(&mut self, seat: &mut Seat, own: &mut Ring) {
        // The reader works its counts out from both rings, while each writer knows only its own.
        self.counting.forget();
        own.counting.forget();
        self.writer.join(&mut own.writer);
        own.announce();
        seat.sent_at_join = self.sent;
    }

    /// Dismisses the links that `is_kept` rejects, and those whose own ring has ended. Looks again whether the others
    /// want send times.
    pub(crate) fn keep_seats(&mut self, outbox: &mut Outbox, is_kept: impl Fn(LinkId) -> bool) {
        let is_over = |outbox: &mut Outbox, seat: &Seat| {
            !is_kept(seat.link)
                || seat.outlet.has_ended()
                || seat.own_ring(outbox, self.priority).is_none()
        };
        let over: Vec<bool> = self.seats.iter().map(|seat| is_over(outbox, seat)).collect();
        let mut seats = self.seats.iter().zip(&over);
        self.is_timed = seats.any(|(seat, is_over)| !is_over && seat.outlet.is_timed());
        if !over.contains(&true) {
            return;
        }
        self.send_readers_back(outbox);
        let mut over = over.into_iter();
        for seat in self.seats.extract_if(.., |_| over.next() == Some(true)) {
            seat.seat.dismiss(&self.writer);
            // A reader whose link is open or merely broken may be alive and still using a record, so its part of the
            // ring must not be overwritten yet.
            if matches!(seat.outlet.end(), None | Some(End::Broken(_))) {
                self.leavers.push((seat.seat, self.writer.position()));
            }
        }
        self.slowest_leaver();
    }

    /// Sends every reader back to its own ring.
    pub(crate) fn send_readers_back(&mut self, outbox: &mut Outbox) {
        if !std::mem::replace(&mut self.has_readers, false) {
            return;
        }
        self.writer.leave();
        self.announce();
        for seat in &self.seats {
            if let Some(mut own) = seat.own_ring(outbox, self.priority) {
                own.sent += self.sent - seat.sent_at_join;
            }
        }
    }

    /// Whether the message with this count can be written as an inline record, with no preparing and no postmark.
    #[inline(always)]
    pub(crate) fn is_ready_to_publish(
        &self,
        caption: Caption<'_>,
        payload_bytes: usize,
        published: u64,
    ) -> bool {
        self.writer.has_room(caption.room_bytes(payload_bytes))
            && self.defined.contains(caption.label)
            && self.has_readers
            && !self.is_timed
            && self.counting.is_implied(self.sent + 1, published)
    }

    /// Whether an inline record can be written with no preparing, whatever its postmark.
    #[inline(always)]
    pub(crate) fn is_ready(&self, caption: Caption<'_>, payload_bytes: usize) -> bool {
        self.writer.has_room(caption.postmarked_room_bytes(payload_bytes))
            && self.defined.contains(caption.label)
            && self.has_readers
    }

    /// Prepares for an inline record. If there is no room, waits or fails as `when_full` says.
    pub(crate) fn make_ready(
        &mut self,
        outbox: &mut Outbox,
        when_full: WhenFull,
        envelope: &Envelope<'_>,
        payload_bytes: usize,
    ) -> Result<Readiness> {
        // Inspection and alarms blame the wait on whichever seat is slowest at each moment.
        let mut wait: Option<(usize, Waiting)> = None;
        let (mut spin, mut has_asked) = (Spin::default(), false);
        let mut ticket = 0;
        loop {
            let attempt = self.attempt(outbox, envelope, payload_bytes);
            let slow = match attempt {
                Attempt::Done(readiness) => return Ok(readiness),
                Attempt::SharedIsFull(slow, _) | Attempt::OwnIsFull(slow) => slow,
            };
            // A batch, or a definition, may have filled the ring while its readers sleep.
            self.announce();
            let Seat { receiver, meter, .. } = &self.seats[slow];
            let waiting = match &mut wait {
                Some((shown, waiting)) if *shown == slow => waiting,
                _ => {
                    meter.note_queued();
                    has_asked = false;
                    let meter = Some(meter.clone());
                    &mut wait
                        .insert((
                            slow,
                            outbox.start_waiting(when_full, Obstacle::Room(0), receiver, meter)?,
                        ))
                        .1
                }
            };
            if outbox.spin_on(waiting, &mut spin) {
                continue;
            }
            if has_asked {
                let interval = outbox.interval(waiting, Obstacle::Room(0), receiver)?;
                outbox.endpoint().room.wait(ticket, Some(interval));
            } else {
                ticket = outbox.endpoint().room.ticket();
                self.ask_reader_for_room(outbox, attempt);
            }
            has_asked = !has_asked;
        }
    }

    /// As [`Sender::ask_for_room`](super::Sender::ask_for_room). Gives nothing if this ring is not what is full.
    pub(crate) fn ask_for_room(
        &mut self,
        outbox: &mut Outbox,
        envelope: &Envelope<'_>,
        payload_bytes: usize,
        is_long: crate::types::wait::Deadline,
    ) -> Option<crate::service::waits::Blocked> {
        let attempt = self.attempt(outbox, envelope, payload_bytes);
        self.ask_reader_for_room(outbox, attempt);
        let (Attempt::SharedIsFull(slow, _) | Attempt::OwnIsFull(slow)) =
            self.attempt(outbox, envelope, payload_bytes)
        else {
            return None;
        };
        let Seat { receiver, meter, .. } = &self.seats[slow];
        // The caller enforces the timeout. This call only raises the alarm for a long wait.
        outbox.interval(&mut Waiting::unbounded(is_long), Obstacle::Room(0), receiver).ok()?;
        Some(outbox.block(receiver, Some(meter.clone())))
    }

    fn ask_reader_for_room(&mut self, outbox: &mut Outbox, attempt: Attempt) {
        match attempt {
            Attempt::SharedIsFull(slow, bytes) => {
                self.writer.ask_for_room(&self.seats[slow].seat, bytes)
            }
            Attempt::OwnIsFull(slow) => {
                _ = outbox.sender_of(self.seats[slow].link).ask_reader_for_room(self.priority, 0)
            }
            Attempt::Done(_) => {}
        }
    }

    /// Tries once, without waiting, to have the readers join, to define the label, and to make room for the payload.
    fn attempt(
        &mut self,
        outbox: &mut Outbox,
        envelope: &Envelope<'_>,
        payload_bytes: usize,
    ) -> Attempt {
        if !self.has_readers {
            if let Some(obstacle) = self.make_room(outbox, 0) {
                return obstacle;
            }
            if let Some(obstacle) = self.bring_readers_in(outbox) {
                return obstacle;
            }
        }
        let caption = outbox.labels.caption_or_add(envelope, payload_bytes);
        if !self.defined.contains(caption.label) {
            if let Some(declared) = envelope.described_type()
                && let Some(obstacle) = self.describe(outbox, declared, caption.label.epoch)
            {
                return obstacle;
            }
            let definition_bytes = outbox.labels.definition(envelope, caption).len();
            if let Some(obstacle) = self.make_room(outbox, definition_bytes) {
                return obstacle;
            }
            let reservation =
                self.writer.reserve(definition_header(caption.label), "", definition_bytes);
            reservation.send(outbox.labels.definition(envelope, caption));
            self.defined.insert(caption.label);
        }
        let obstacle = self.make_room(outbox, caption.postmarked_room_bytes(payload_bytes));
        obstacle.unwrap_or(Attempt::Done(Readiness::Ready))
    }

    /// Sends the description of a type, unless every reader has it. Gives what is in the way, if anything is.
    fn describe(
        &mut self,
        outbox: &mut Outbox,
        declared: &PayloadType,
        epoch: u64,
    ) -> Option<Attempt> {
        let mut types = std::mem::take(self.defined.types());
        let mut obstacle = None;
        while let Some((header, part)) = types.next_part(declared, epoch, WhichRing::Shared) {
            obstacle = self.make_room(outbox, part.len());
            if obstacle.is_some() {
                break;
            }
            self.writer.reserve(header, "", part.len()).send(part);
            types.mark_sent();
        }
        *self.defined.types() = types;
        obstacle
    }

    /// Writes a join record into every seat's own ring, or into none. Gives what is in the way, if anything is.
    fn bring_readers_in(&mut self, outbox: &mut Outbox) -> Option<Attempt> {
        for (at, seat) in self.seats.iter().enumerate() {
            let room = seat.own_ring(outbox, self.priority).map(|mut own| own.writer.make_room(0));
            match room {
                Some(Ok(true)) => {}
                Some(Ok(false)) if !seat.outlet.has_ended() => return Some(Attempt::OwnIsFull(at)),
                Some(Err(error)) => return Some(seat.break_off(outbox, self.priority, &error)),
                _ => return Some(Attempt::Done(Readiness::Changed)),
            }
        }
        let mut seats = std::mem::take(&mut self.seats);
        for seat in &mut seats {
            // The own ring may have ended since the check above, and then its reader reads no more.
            if let Some(mut own) = seat.own_ring(outbox, self.priority) {
                self.join(seat, &mut own);
            }
        }
        (self.seats, self.has_readers) = (seats, true);
        None
    }

    /// Makes room for a payload. Gives what is in the way, if anything is.
    fn make_room(&mut self, outbox: &mut Outbox, payload_bytes: usize) -> Option<Attempt> {
        if self.writer.has_room(payload_bytes) {
            return None;
        }
        let (mut slowest, mut read) = (0, self.writer.position());
        for (at, seat) in self.seats.iter_mut().enumerate() {
            if seat.outlet.has_ended() {
                return Some(Attempt::Done(Readiness::Changed));
            }
            match seat.seat.position(&self.writer) {
                Ok(position) if position < read => (slowest, read) = (at, position),
                Ok(_) => {}
                Err(corrupt) => {
                    return Some(seat.break_off(outbox, self.priority, &corrupt.into()));
                }
            }
        }
        let last = self.slowest_leaver().map_or(read, |leaver| leaver.min(read));
        match self.writer.make_room(last, payload_bytes) {
            Ok(true) => return None,
            Ok(false) => {}
            Err(_) => return Some(Attempt::Done(Readiness::CannotGrow)),
        }
        if last < read && self.writer.would_have_room(read, payload_bytes) {
            // The writer must not wait for a dismissed reader, so it replaces the ring instead.
            self.is_obstructed = true;
            return Some(Attempt::Done(Readiness::Changed));
        }
        Some(Attempt::SharedIsFull(slowest, payload_bytes))
    }

    /// Forgets the dismissed readers that are done, and gives the position of the slowest of the others.
    fn slowest_leaver(&mut self) -> Option<u64> {
        let mut slowest = None;
        self.leavers.retain_mut(|(seat, end)| match seat.position(&self.writer) {
            Ok(position) if position < *end => {
                slowest = Some(slowest.map_or(position, |other: u64| other.min(position)));
                true
            }
            _ => false,
        });
        slowest
    }

    /// Begins a record. The ring must be [ready](Self::is_ready_to_publish).
    #[inline(always)]
    pub(crate) fn reserve(
        &mut self,
        caption: Caption<'_>,
        flag: i64,
        payload_bytes: usize,
    ) -> Reservation<'_> {
        let header = Header { kind: Kind::Message, label: caption.label.number, flag };
        self.writer.reserve(header, caption.spelling, payload_bytes)
    }

    /// Copies a message in. The ring must be [ready](Self::is_ready_to_publish).
    #[inline(always)]
    pub(crate) fn write(&mut self, caption: Caption<'_>, flag: i64, payload: &[u8]) {
        self.reserve(caption, flag, payload.len()).send(payload);
        self.count(payload.len());
    }

    /// Begins a record that must be [completed](Self::complete). The ring must be [ready](Self::is_ready).
    #[inline(always)]
    pub(crate) fn reserve_postmarked(
        &mut self,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        payload_bytes: usize,
    ) -> Place {
        let header =
            Header { kind: Kind::Message, label: caption.label.number, flag: envelope.flag };
        let (record, message) =
            ((header, caption.spelling, payload_bytes), (self.sent + 1, envelope.postmark()));
        self.counting.begin(&mut self.writer, record, message, self.is_timed)
    }

    /// Writes the postmark of the record that has been begun, just before its commit.
    #[inline]
    pub(crate) fn complete(&mut self, place: Place) {
        self.counting.complete(&mut self.writer.resume(place, 0), self.sent + 1);
    }

    /// Copies a message in, with what it needs of its postmark. The ring must be [ready](Self::is_ready).
    #[inline]
    pub(crate) fn write_postmarked(
        &mut self,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) {
        let place = self.reserve_postmarked(caption, envelope, payload.len());
        let mut reservation = self.writer.resume(place, payload.len());
        self.counting.complete(&mut reservation, self.sent + 1);
        reservation.send(payload);
        self.count(payload.len());
    }

    /// The payload of the record that has been begun.
    #[inline(always)]
    pub(crate) fn reserved(&self, place: Place, payload_bytes: usize) -> &[u8] {
        self.writer.reserved(place, payload_bytes)
    }

    #[inline(always)]
    pub(crate) fn reserved_mut(&mut self, place: Place, payload_bytes: usize) -> &mut [u8] {
        self.writer.resume(place, payload_bytes).into_payload()
    }

    /// Sends the record that has been begun.
    #[inline(always)]
    pub(crate) fn commit(&mut self, place: Place, payload_bytes: usize) {
        self.writer.resume(place, payload_bytes).commit();
        self.count(payload_bytes);
    }

    #[inline(always)]
    fn count(&mut self, payload_bytes: usize) {
        self.sent += 1;
        self.writer.count(payload_bytes as u64);
    }

    /// Sees to it that every reader will find what has been committed.
    #[inline(always)]
    pub(crate) fn announce(&mut self) {
        if self.writer.announce() {
            self.wake_readers();
        }
    }

    #[cold]
    #[inline(never)]
    fn wake_readers(&mut self) {
        for seat in &mut self.seats {
            if let Some(bit) = self.writer.look_at(&mut seat.seat) {
                seat.outlet.ring(bit, &mut seat.woken);
            }
        }
    }
}

impl Seat {
    /// The own ring that this seat was made with, if the link still has that ring.
    fn own_ring<'a>(
        &self,
        outbox: &'a mut Outbox,
        priority: Priority,
    ) -> Option<Entered<'a, Ring>> {
        let ring = outbox.links.try_get(self.link)?.ring(priority)?;
        Arc::ptr_eq(&ring.outlet, &self.outlet).then_some(ring)
    }

    /// Closes the own ring of a reader that has corrupted that ring, and so ends the seat.
    fn break_off(
        &self,
        outbox: &mut Outbox,
        priority: Priority,
        cause: &nearwire_shm::Error,
    ) -> Attempt {
        let link = outbox.links.get(self.link);
        let error =
            link.rings.enter().break_off(&link.receiver, priority, cause.to_string().into());
        let process = &outbox.worker.domain.membership.process;
        process.report(outbox.reference(), Trouble::BrokenLink, format_args!("{error}"));
        Attempt::Done(Readiness::Changed)
    }
}

impl Outbox {
    /// The connection to the process of a link's receiver, if there is one just now.
    fn peer_of(&mut self, link: LinkId) -> Option<Arc<Peer>> {
        let process = self.worker.domain.membership.process().ok()?;
        process.route(&self.links.get(link).receiver).ok()?
    }

    /// Whether a link's receiver is on another host, and so cannot read a shared ring.
    pub(crate) fn leads_to_another_host(&mut self, link: LinkId) -> bool {
        self.peer_of(link).is_some_and(|peer| peer.forwards_rings())
    }
}
