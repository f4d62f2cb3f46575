//! A ring that one [`Writer`] writes once for many readers.
//!
//! Each reader also has an ordinary ring from the same writer, its *own*. The writer puts a **join** in each own
//! ring, which sends the readers to the shared one, and later a **leave** in the shared ring, which sends them all
//! back. What lies between the two is a *run*. So a reader gets one sequence of records, of which some are for it
//! alone. A reader takes part in every run from its first until it is [dismissed](Seat::dismiss).
//!
//! # Who touches what
//!
//! | Memory | Written by | Holds |
//! |---|---|---|
//! | the shared ring | the writer alone: it is sealed against all others | records, as in any ring |
//! | each own ring | the writer and that reader | that reader's position in the shared ring, and its `quiet` word |
//! | the signal page | all readers | a count of the changes to their `quiet` words |
//!
//! So a broken reader can hold the writer up, as a slow one can. By spoiling the count it can delay another's wake-up
//! until the [`Probe`] notices. It cannot change what another reads.
//!
//! # Ordering
//!
//! 1. Records are handed over by their commit words, as in any ring. The writer has made sure that the word at a
//!    run's start bears no false stamp before it commits the join, whose commit word publishes that.
//! 2. Each reader stores its position with release. The writer reuses bytes only when it has loaded, with acquire,
//!    a later position from every seat. It loads them only when it runs out of known room.
//! 3. A reader that stops polling stores `quiet`, raises the count (release), fences, and looks once more. The writer
//!    commits, fences, and loads the count (acquire). Either the reader sees the record, or the writer sees a new
//!    count, and after it that reader's `quiet`: the increments form one release sequence. So the writer pays one load
//!    while no reader changes its mind, however many there are. It skips the fence if all have promised to poll.

use std::sync::atomic::compiler_fence;

use super::writer::{check_read, take_bit};
use super::*;
use crate::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::atomic::fence;
use crate::{Corrupt, Error, ReadOnly, preamble};

/// The size of a signal page's segment, which holds nothing but the count.
pub const SIGNAL_BYTES: usize = LINE_BYTES;

/// A shared ring, as the readers in one process map it.
#[derive(Debug)]
pub struct View {
    pub(super) records: Segment,
    signals: Segment,
}

impl View {
    /// Opens the ring that a peer laid out in `records`.
    ///
    /// # Panics
    ///
    /// On a size for which [`Writer::create`] would.
    pub fn open(ReadOnly(records): ReadOnly, signals: Segment) -> Result<Self, Corrupt> {
        assert_fits(records.size_bytes());
        preamble::check(&records, MAGIC)?;
        Ok(Self { records, signals })
    }

    /// Has the writer look at each reader's `quiet` word.
    pub(super) fn signal(&self) {
        // Release: our `quiet` word comes before the count.
        self.signals.word(0).fetch_add(1, Release);
    }
}

/// The writing end of a shared ring.
#[derive(Debug)]
#[repr(C)]
pub struct Writer {
    /// The count of changes when the seats were last looked at, unless one has been added since.
    seen: Option<u64>,
    /// Whether every seat had promised to poll then.
    is_fence_waived: bool,
    pub(super) ring: super::Writer,
    signals: Segment,
}

/// What the writer knows of one reader.
#[derive(Debug)]
pub struct Seat {
    /// The reader's own ring, of which only control words are touched here.
    own: Segment,
    /// Its last valid position in the shared ring. May be stale.
    read: u64,
    /// Its last `quiet` word that was acted on.
    announced: u64,
}

impl Writer {
    /// Lays a shared ring out in two fresh segments, the second of [`SIGNAL_BYTES`].
    ///
    /// # Panics
    ///
    /// As [`ring::Writer::create`](super::Writer::create).
    pub fn create(records: Segment, signals: Segment) -> Self {
        assert_eq!(signals.size_bytes(), SIGNAL_BYTES);
        Self {
            seen: None,
            is_fence_waived: false,
            ring: super::Writer::lay_out(records, true),
            signals,
        }
    }

    /// The ring's memory.
    pub fn segment(&self) -> &Segment {
        self.ring.segment()
    }

    /// As for [any ring](super::Writer::allocate_all).
    pub fn allocate_all(&mut self) -> Result<(), Error> {
        self.ring.allocate_all()
    }

    /// As for [any ring](super::Writer::has_room).
    #[inline(always)]
    pub fn has_room(&self, payload_bytes: usize) -> bool {
        self.ring.has_room(payload_bytes)
    }

    /// As for [any ring](super::Writer::reserve). Commit only during a run.
    #[inline(always)]
    pub fn reserve<'t>(
        &mut self,
        header: Header,
        action: impl Into<Spelling<'t>>,
        payload_bytes: usize,
    ) -> Reservation<'_> {
        self.ring.reserve(header, action, payload_bytes)
    }

    /// As for [any ring](super::Writer::reserve_postmarked).
    #[inline(always)]
    pub fn reserve_postmarked(
        &mut self,
        header: Header,
        action: Spelling<'_>,
        payload_bytes: usize,
    ) -> Reservation<'_> {
        self.ring.reserve_postmarked(header, action, payload_bytes)
    }

    /// As for [any ring](super::Writer::resume).
    #[inline(always)]
    pub fn resume(&mut self, place: Place, payload_bytes: usize) -> Reservation<'_> {
        self.ring.resume(place, payload_bytes)
    }

    /// As for [any ring](super::Writer::reserved).
    #[inline(always)]
    pub fn reserved(&self, place: Place, payload_bytes: usize) -> &[u8] {
        self.ring.reserved(place, payload_bytes)
    }

    /// Shows one more message of this size on each reader's gauge.
    #[inline(always)]
    pub fn count(&mut self, bytes: u64) {
        self.ring.count(1, bytes);
    }

    /// The position of the next record.
    pub fn position(&self) -> u64 {
        self.ring.space.position()
    }

    /// Says whether there is room for a payload, if no reader is before `read`. With no reader here, ask only for an
    /// empty payload: no reader would follow a jump that is written then, so a larger one might never fit.
    ///
    /// It fails if the payload is larger than [`max_payload_bytes`].
    pub fn make_room(&mut self, read: u64, payload_bytes: usize) -> Result<bool, Error> {
        self.ring.make_room_behind(read.min(self.position()), payload_bytes)
    }

    /// Whether [`make_room`](Self::make_room) would find room without growing.
    pub fn would_have_room(&self, read: u64, payload_bytes: usize) -> bool {
        self.ring.would_have_room(read.min(self.position()), payload_bytes)
    }

    /// Adds a reader, which must [join](Self::join) before the next record is written.
    pub fn add_seat(&mut self, own: &super::Writer) -> Seat {
        (self.seen, self.is_fence_waived) = (None, false);
        let seat = Seat { own: own.segment.share(), read: self.position(), announced: 0 };
        seat.note_counts(SHARED_FROM, self.counts());
        seat.note_counts(SHARED_UNTIL, [u64::MAX; 2]);
        seat.note_end(u64::MAX);
        seat
    }

    /// Sends the reader of `own` here, to the next record. The caller then announces on `own`.
    ///
    /// # Panics
    ///
    /// Unless `own` has room for an empty payload.
    pub fn join(&self, own: &mut super::Writer) {
        own.write_marker(JOIN, self.ring.space.offset, self.position());
    }

    /// Ends the run, and so sends each reader back to its own ring. There is always room for that, provided that
    /// room was made for a record since the last run ended.
    ///
    /// # Panics
    ///
    /// If it was not.
    pub fn leave(&mut self) {
        self.ring.write_marker(LEAVE, 0, 0);
    }

    /// Call after committing. Returns true if the caller must [look at the seats](Self::look_at).
    #[inline(always)]
    pub fn announce(&mut self) -> bool {
        if self.is_fence_waived {
            // SeqCst: the load must not come first, or a preemption could part it from the commit.
            compiler_fence(SeqCst);
        } else {
            // SeqCst: pairs with the fence in `Reader::go_quiet`.
            fence(SeqCst);
        }
        // SAFETY: `create` checked the size.
        let count = unsafe { self.signals.word_unchecked(0) };
        // Acquire: a reader's `quiet` word comes before the count.
        let count = Some(count.load(Acquire));
        if count == self.seen {
            return false;
        }
        (self.seen, self.is_fence_waived) = (count, true);
        true
    }

    /// Gives the doorbell bit to ring, if this reader has stopped polling since the last look. After an
    /// [`announce`](Self::announce) that returned true, it must be called for every seat.
    pub fn look_at(&mut self, seat: &mut Seat) -> Option<u16> {
        // Relaxed: the load of the count orders it.
        let quiet = seat.own.word(QUIET).load(Relaxed);
        self.is_fence_waived &= quiet == POLLING;
        take_bit(quiet, &mut seat.announced)
    }

    /// Asks a reader for a wake-up when it no longer keeps a payload out. The caller then looks for room again.
    pub fn ask_for_room(&self, seat: &Seat, payload_bytes: usize) {
        // Relaxed, then SeqCst: the fence pairs with the one in `Reader::go_quiet`.
        seat.own.word(WANTED).store(self.ring.wake_up_position(payload_bytes) | IN_SHARED, Relaxed);
        fence(SeqCst);
    }

    fn counts(&self) -> [u64; 2] {
        // Relaxed: only we write them.
        [self.ring.control::<SENT>(), self.ring.control::<BYTES>()].map(|word| word.load(Relaxed))
    }
}

impl Seat {
    /// Looks how far its reader has come.
    pub fn position(&mut self, writer: &Writer) -> Result<u64, Corrupt> {
        // Acquire: the reader's reads of the bytes before this position come before our writes to them.
        let read = self.own.word(SHARED_READ).load(Acquire);
        // The word is zero until the reader has joined.
        if read != 0 {
            self.read = check_read(read, self.read, writer.position())?;
        }
        Ok(self.read)
    }

    /// Has the reader's gauge and probe heed no later record. Call it between runs.
    pub fn dismiss(&self, writer: &Writer) {
        self.note_counts(SHARED_UNTIL, writer.counts());
        self.note_end(writer.position());
    }

    fn note_end(&self, position: u64) {
        // Relaxed: it is only a hint for the probe.
        self.own.word(SHARED_END).store(position, Relaxed);
    }

    fn note_counts(&self, offset: usize, [sent, bytes]: [u64; 2]) {
        // Relaxed, both: they are only reports.
        self.own.word(offset).store(sent, Relaxed);
        self.own.word(offset + 8).store(bytes, Relaxed);
    }
}
