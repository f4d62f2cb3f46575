use std::hint::cold_path;
use std::time::{Duration, Instant};

use super::space::{Space, Step};
use super::*;
use crate::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::atomic::fence;
use crate::{Corrupt, Error, preamble};

/// How far ahead the writer takes lines back from the reader's cache, so that no store need wait for that.
const LOOK_AHEAD_BYTES: usize = 24 * LINE_BYTES;

/// How long a ring that could not grow is merely full, before it tries again.
const GROWTH_RETRY: Duration = Duration::from_millis(100);

/// The writing end of a ring.
#[derive(Debug)]
#[repr(C)]
pub struct Writer {
    /// No record may end past this offset until the next [`make_room`](Self::make_room). The line that starts
    /// there is allocated, and no record up to it is larger than the ring allows.
    limit: usize,
    /// The last `quiet` word that was acted on.
    announced: u64,
    pub(super) segment: Segment,
    pub(super) space: Space,
    /// The last valid `read` that was loaded. May be stale.
    read: u64,
    /// When the ring last failed to grow.
    refused_at: Option<Instant>,
}

impl Writer {
    /// Lays a ring out in a fresh segment.
    ///
    /// # Panics
    ///
    /// If the segment is not whole lines, is too small for five, or passes [`MAX_SEGMENT_BYTES`].
    pub fn create(segment: Segment) -> Self {
        Self::lay_out(segment, false)
    }

    pub(super) fn lay_out(segment: Segment, is_shared: bool) -> Self {
        assert_fits(segment.size_bytes());
        assert_fits(segment.allocated_bytes());
        preamble::write(&segment, MAGIC);
        let space = Space::new(segment.allocated_bytes(), segment.size_bytes(), is_shared);
        let mut writer = Self { limit: 0, announced: 0, segment, space, read: 0, refused_at: None };
        writer.note_allocated();
        writer.set_limit(writer.space.allocated_bytes - writer.space.spare_bytes());
        writer
    }

    /// The ring's memory.
    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// Allocates the whole ring now, so that it never has to grow.
    pub fn allocate_all(&mut self) -> Result<(), Error> {
        self.grow(self.segment.size_bytes())
    }

    /// Whether there is known to be room for a payload. If not, ask [`make_room`](Self::make_room).
    #[inline(always)]
    pub fn has_room(&self, payload_bytes: usize) -> bool {
        payload_bytes <= MAX_SEGMENT_BYTES
            && self.space.offset + HEAD_BYTES + payload_bytes <= self.limit
    }

    /// Looks how far the reader has come, grows if need be, and says whether there is room for a payload now.
    /// It fails if the reader is broken, or the payload is larger than [`max_payload_bytes`] or could fit only in
    /// memory that cannot be had.
    pub fn make_room(&mut self, payload_bytes: usize) -> Result<bool, Error> {
        if self.has_room(payload_bytes) {
            return Ok(true);
        }
        // Acquire: the reader's reads of the bytes before `read` come before our writes to them.
        let read = self.control::<READ>().load(Acquire);
        self.make_room_behind(check_read(read, self.read, self.space.position())?, payload_bytes)
    }

    /// As [`make_room`](Self::make_room), with no reader before `read`, which is no further than we have written.
    pub(super) fn make_room_behind(
        &mut self,
        read: u64,
        payload_bytes: usize,
    ) -> Result<bool, Error> {
        if payload_bytes > max_payload_bytes(self.segment.size_bytes()) {
            return Err(Error::TooLarge(payload_bytes));
        }
        self.read = self.read.max(read);
        let record_bytes = whole_lines(HEAD_BYTES + payload_bytes);
        loop {
            let must_grow = payload_bytes > max_payload_bytes(self.space.allocated_bytes);
            let may_grow =
                must_grow || self.refused_at.is_none_or(|at| at.elapsed() > GROWTH_RETRY);
            match self.space.next_step(record_bytes, self.read, may_grow) {
                Step::Fits(limit) => {
                    self.set_limit(limit);
                    return Ok(true);
                }
                Step::Jump(target) => self.jump(target),
                Step::Grow(bytes) => match self.grow(bytes) {
                    Ok(()) => self.refused_at = None,
                    Err(error) if must_grow => return Err(error),
                    Err(_) => self.refused_at = Some(Instant::now()),
                },
                Step::Wait => return Ok(false),
            }
        }
    }

    pub(super) fn would_have_room(&self, read: u64, payload_bytes: usize) -> bool {
        let record_bytes = whole_lines(HEAD_BYTES + payload_bytes);
        self.space.next_step(record_bytes, self.read.max(read), false) != Step::Wait
    }

    /// Lends the place of the next payload. It is aligned to 32 bytes, and to a line when its
    /// length is whole lines.
    ///
    /// # Panics
    ///
    /// Unless [`has_room`](Self::has_room).
    #[inline(always)]
    pub fn reserve(&mut self, payload_bytes: usize) -> Reservation<'_> {
        assert!(self.has_room(payload_bytes));
        Reservation { writer: self, payload_offset: payload_offset(payload_bytes), payload_bytes }
    }

    /// What a [reservation](Self::reserve) of this size would lend, to read.
    ///
    /// # Panics
    ///
    /// Unless [`has_room`](Self::has_room).
    #[inline(always)]
    pub fn reserved(&self, payload_bytes: usize) -> &[u8] {
        assert!(self.has_room(payload_bytes));
        let offset = self.space.offset + payload_offset(payload_bytes);
        // SAFETY: the range is inside the writer's room, which the reader does not touch.
        unsafe { self.segment.bytes(offset, payload_bytes) }
    }

    /// Call after committing. If the reader has stopped polling since the last call, gives the
    /// doorbell bit to ring.
    #[inline(always)]
    pub fn announce(&mut self) -> Option<u16> {
        fence_unless(self.announced == POLLING);
        // Relaxed: the fences order it.
        let quiet = self.control::<QUIET>().load(Relaxed);
        take_bit(quiet, &mut self.announced)
    }

    /// Shows so many more messages, of this size in all, on the gauge. A commit writes that line anyway.
    #[inline(always)]
    pub fn count(&mut self, messages: u64, bytes: u64) {
        // Relaxed, all four: they are only reports, which no one else should write.
        let (sent_word, bytes_word) = (self.control::<SENT>(), self.control::<BYTES>());
        sent_word.store(sent_word.load(Relaxed).wrapping_add(messages), Relaxed);
        bytes_word.store(bytes_word.load(Relaxed).wrapping_add(bytes), Relaxed);
    }

    /// Asks the reader for a wake-up, then says whether there is room already.
    pub fn ask_for_room(&mut self, payload_bytes: usize) -> Result<bool, Error> {
        // Relaxed, then SeqCst: the fence pairs with the one in `Reader::go_quiet`.
        self.control::<WANTED>().store(self.wake_up_position(payload_bytes), Relaxed);
        fence(SeqCst);
        self.make_room(payload_bytes)
    }

    pub(super) fn wake_up_position(&self, payload_bytes: usize) -> u64 {
        self.space.wake_up_position(whole_lines(HEAD_BYTES + payload_bytes), self.read)
    }

    /// How many messages the reader says it has finished.
    pub fn finished(&self) -> u64 {
        // Acquire: what the reader did for those messages comes before what we do about them.
        self.control::<FINISHED>().load(Acquire)
    }

    /// Commits a record of one line that is no message.
    ///
    /// # Panics
    ///
    /// Unless there is room for it, and for a jump after it.
    pub(super) fn write_marker(&mut self, kind: u16, label: u32, flag: u64) {
        assert!(self.space.offset + 2 * LINE_BYTES <= self.limit + self.space.spare_bytes());
        self.append(kind, label, flag, HEAD_BYTES, 0);
    }

    fn grow(&mut self, bytes: usize) -> Result<(), Error> {
        self.segment.allocate_up_to(bytes)?;
        self.space.allocated_bytes = self.segment.allocated_bytes();
        self.note_allocated();
        Ok(())
    }

    fn note_allocated(&self) {
        // Relaxed: it only tells the reader how much to prefault.
        self.control::<ALLOCATED>().store(self.space.allocated_bytes as u64, Relaxed);
    }

    fn set_limit(&mut self, limit: usize) {
        let largest_bytes = HEAD_BYTES + max_payload_bytes(self.segment.size_bytes());
        self.limit = limit.min(self.space.offset + largest_bytes);
    }

    fn jump(&mut self, target: usize) {
        let (offset, position) = (self.space.offset, self.space.position());
        self.space.jump(target);
        // There is no room for a record until the next step has found how much.
        self.limit = target;
        self.publish(offset, position, shape(JUMP, target as u32, HEAD_BYTES), 0, 0);
    }

    /// Commits the record at the current offset, which must end before the last spare line.
    #[inline(always)]
    fn append(
        &mut self,
        kind: u16,
        label: u32,
        flag: u64,
        payload_offset: usize,
        payload_bytes: usize,
    ) {
        let (offset, position) = (self.space.offset, self.space.position());
        self.space.offset += whole_lines(payload_offset + payload_bytes);
        self.publish(offset, position, shape(kind, label, payload_offset), flag, payload_bytes);
    }

    /// Commits the record at `offset` and `position`, which the writer has just moved past.
    #[inline(always)]
    fn publish(&self, offset: usize, position: u64, shape: u64, flag: u64, payload_bytes: usize) {
        let next_position = self.space.position();
        // SAFETY: both offsets are starts of lines in the segment.
        let (commit_word, shape_word, flag_word, next_word, written) = unsafe {
            (
                self.segment.word_unchecked(offset),
                self.segment.word_unchecked(offset + SHAPE),
                self.segment.word_unchecked(offset + FLAG),
                self.segment.word_unchecked(self.space.offset),
                control::<WRITTEN>(&self.segment),
            )
        };
        // Relaxed, all four: only we write these words, and the commit below publishes them. In a full ring the
        // next one is the reader's, but then it is a header with an older stamp.
        if bears_stamp(next_word.load(Relaxed), next_position) {
            cold_path();
            next_word.store(0, Relaxed);
        }
        shape_word.store(shape, Relaxed);
        flag_word.store(flag, Relaxed);
        // Release: the record comes before its commit word.
        commit_word.store((payload_bytes as u64) << 32 | u64::from(stamp(position)), Release);
        // Release: whoever sees this position sees the commit word too.
        written.store(next_position, Release);
    }

    #[inline(always)]
    pub(super) fn control<const OFFSET: usize>(&self) -> &AtomicU64 {
        // SAFETY: `create` checked the segment.
        unsafe { control::<OFFSET>(&self.segment) }
    }
}

/// A payload starts on a line of its own whenever that takes no further line.
#[inline(always)]
const fn payload_offset(payload_bytes: usize) -> usize {
    let is_aligned = payload_bytes.wrapping_sub(1) % LINE_BYTES >= HEAD_BYTES && payload_bytes > 0;
    if is_aligned { LINE_BYTES } else { HEAD_BYTES }
}

#[inline(always)]
const fn shape(kind: u16, label: u32, payload_offset: usize) -> u64 {
    (payload_offset - HEAD_BYTES) as u64 | (kind as u64) << 16 | (label as u64) << 32
}

/// Refuses a reader's position unless it lies between its last one and the writer's.
pub(super) fn check_read(read: u64, last: u64, written: u64) -> Result<u64, Corrupt> {
    let is_sound = (last..=written).contains(&read) && read.is_multiple_of(LINE_BYTES as u64);
    if is_sound { Ok(read) } else { Err(Corrupt::Position(read)) }
}

/// Orders a commit before the load that looks for readers who have stopped polling.
#[inline(always)]
pub(super) fn fence_unless(is_waived: bool) {
    if is_waived {
        // SeqCst: the load must not come first, or a preemption could part it from the commit.
        std::sync::atomic::compiler_fence(SeqCst);
    } else {
        // SeqCst: pairs with the fence in `Reader::go_quiet`.
        fence(SeqCst);
    }
}

/// The doorbell bit in a `quiet` word, unless that word has been acted on or is a promise to poll.
#[inline(always)]
pub(super) fn take_bit(quiet: u64, announced: &mut u64) -> Option<u16> {
    if quiet == *announced {
        return None;
    }
    cold_path();
    *announced = quiet;
    (quiet != POLLING).then_some(quiet as u16)
}

/// A word at any address.
#[repr(C, packed)]
struct Unaligned(u64);

/// The place of the next payload. Dropping it sends nothing.
#[derive(Debug)]
pub struct Reservation<'a> {
    writer: &'a mut Writer,
    /// With `payload_bytes`, at most the writer's room.
    payload_offset: usize,
    payload_bytes: usize,
}

impl<'a> Reservation<'a> {
    /// The payload. Until written, it holds bytes of earlier records.
    #[inline(always)]
    pub fn payload_mut(&mut self) -> &mut [u8] {
        Reservation { writer: self.writer, ..*self }.into_payload()
    }

    /// As [`payload_mut`](Self::payload_mut). A later reservation of the same size has the same place.
    #[inline(always)]
    pub fn into_payload(self) -> &'a mut [u8] {
        let offset = self.writer.space.offset + self.payload_offset;
        // SAFETY: the range is inside the writer's room, which the reader does not touch.
        unsafe { self.writer.segment.bytes_mut(offset, self.payload_bytes) }
    }

    /// Copies the payload in.
    ///
    /// # Panics
    ///
    /// If it has another length than was reserved.
    #[inline(always)]
    pub fn fill(&mut self, payload: &[u8]) {
        let place = self.payload_mut();
        if !(8..=32).contains(&payload.len()) || place.len() != payload.len() {
            return place.copy_from_slice(payload);
        }
        // A small payload was usually just built word by word, and a wider load would have to wait until those
        // stores have left the core's buffer. The words overlap, so that no branch depends on the length.
        for start in [0, 8, 16, 24].map(|start: usize| start.min(payload.len() - 8)) {
            // SAFETY: both slices have eight bytes from `start`, and the word needs no alignment. Volatile keeps the
            // stores apart.
            unsafe {
                let word = payload.as_ptr().add(start).cast::<Unaligned>().read();
                place.as_mut_ptr().add(start).cast::<Unaligned>().write_volatile(word);
            }
        }
    }

    /// Sets the word that [`Reader::tag`](super::Reader::tag) gives.
    #[inline(always)]
    pub fn set_tag(&mut self, tag: u64) {
        // Relaxed: the commit word publishes it.
        self.head::<TAG>().store(tag, Relaxed);
    }

    /// Shortens the payload. A greater length changes nothing.
    #[inline(always)]
    pub fn truncate(&mut self, payload_bytes: usize) {
        self.payload_bytes = self.payload_bytes.min(payload_bytes);
    }

    /// Hands the record to the reader.
    #[inline(always)]
    pub fn commit(self, header: Header) {
        let Self { writer, payload_offset, payload_bytes } = self;
        let ahead = writer.space.offset + LOOK_AHEAD_BYTES;
        writer.append(
            header.kind as u16,
            header.label,
            header.flag as u64,
            payload_offset,
            payload_bytes,
        );
        if ahead < writer.limit {
            writer.segment.prefetch_to_write(ahead);
            // Records of mixed sizes leave no gaps this way, and no loop's end is mispredicted. The processor finds
            // the lines of longer ones by itself.
            if payload_offset + payload_bytes > LINE_BYTES {
                for line in 1..5 {
                    writer.segment.prefetch_to_write(ahead + line * LINE_BYTES);
                }
            }
        }
    }

    #[inline(always)]
    fn head<const OFFSET: usize>(&self) -> &AtomicU64 {
        const { assert!(OFFSET.is_multiple_of(8) && OFFSET < HEAD_BYTES) };
        // SAFETY: the writer's offset is the start of a line in the segment.
        unsafe { self.writer.segment.word_unchecked(self.writer.space.offset + OFFSET) }
    }
}
