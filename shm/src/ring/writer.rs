use std::hint::cold_path;
use std::sync::Arc;
use std::sync::atomic::compiler_fence;
use std::time::{Duration, Instant};

use super::quota::{Charge, Quota};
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
    charge: Option<Charge>,
}

impl Writer {
    /// Lays a ring out in a fresh segment.
    ///
    /// # Panics
    ///
    /// If the segment is not whole lines, has fewer than five after the control words, or passes [`MAX_SEGMENT_BYTES`].
    pub fn create(segment: Segment) -> Self {
        Self::lay_out(segment, false)
    }

    pub(super) fn lay_out(segment: Segment, is_shared: bool) -> Self {
        assert_fits(segment.size_bytes());
        assert_fits(segment.allocated_bytes());
        preamble::write(&segment, MAGIC);
        let space = Space::new(segment.allocated_bytes(), segment.size_bytes(), is_shared);
        let mut writer = Self {
            limit: 0,
            announced: 0,
            segment,
            space,
            read: 0,
            refused_at: None,
            charge: None,
        };
        writer.note_allocated();
        writer.set_limit(writer.space.allocated_bytes - writer.space.spare_bytes());
        writer
    }

    /// Has the ring count towards a quota from now on, unless it has one.
    pub fn share_quota(&mut self, quota: &Arc<Quota>) {
        self.charge.get_or_insert_with(|| Charge::new(quota.clone(), self.space.allocated_bytes));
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
        self.has_room_at(Place(HEAD_BYTES), payload_bytes)
    }

    #[inline(always)]
    fn has_room_at(&self, Place(start): Place, payload_bytes: usize) -> bool {
        payload_bytes <= MAX_SEGMENT_BYTES
            && self.space.offset + start + payload_bytes <= self.limit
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
            let may_grow = must_grow
                || self.refused_at.is_none_or(|at| at.elapsed() > GROWTH_RETRY)
                    && self.charge.as_ref().is_none_or(Charge::may_double);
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

    /// Begins the next record, which spells `action` out, and lends the place of its payload. That is aligned to 32
    /// bytes, and to a line when its length is whole lines.
    ///
    /// # Panics
    ///
    /// If the action is longer than [`MAX_ACTION_BYTES`], or unless it [has room](Self::has_room) for
    /// [both](room_bytes).
    #[inline(always)]
    pub fn reserve<'t>(
        &mut self,
        header: Header,
        action: impl Into<Spelling<'t>>,
        payload_bytes: usize,
    ) -> Reservation<'_> {
        let action = action.into();
        assert!(
            action.text().len() <= MAX_ACTION_BYTES
                && self.has_room(room_bytes(action.text(), payload_bytes))
        );
        // SAFETY: just checked.
        unsafe { Reservation::begin(self, header, action, payload_bytes, false) }
    }

    /// As [`reserve`](Self::reserve), for a record that is to [get a postmark](Reservation::set_postmark).
    ///
    /// # Panics
    ///
    /// As that does, with [`POSTMARK_BYTES`] more.
    #[inline(always)]
    pub fn reserve_postmarked(
        &mut self,
        header: Header,
        action: Spelling<'_>,
        payload_bytes: usize,
    ) -> Reservation<'_> {
        let room_bytes = room_bytes(action.text(), payload_bytes).saturating_add(POSTMARK_BYTES);
        assert!(action.text().len() <= MAX_ACTION_BYTES && self.has_room(room_bytes));
        // SAFETY: just checked.
        unsafe { Reservation::begin(self, header, action, payload_bytes, true) }
    }

    /// Takes the next few lines back again, for a writer that does much else for each record. A reader that was right behind
    /// has fetched them since the writer looked ahead, and such a writer's stores to them are too far apart to overlap.
    #[inline(always)]
    pub fn take_next_lines(&self) {
        for line in 2..6 {
            self.segment.prefetch_to_write(self.space.offset + line * LINE_BYTES);
        }
    }

    /// Goes on with the last reservation, of which it may take less.
    ///
    /// # Panics
    ///
    /// If the payload lies outside the writer's room, as that of an earlier one may.
    #[inline(always)]
    pub fn resume(&mut self, place: Place, payload_bytes: usize) -> Reservation<'_> {
        assert!(self.has_room_at(place, payload_bytes));
        // SAFETY: just checked.
        unsafe { Reservation::resume(self, place, payload_bytes) }
    }

    /// The payload of the last reservation, to read.
    ///
    /// # Panics
    ///
    /// As [`resume`](Self::resume).
    #[inline(always)]
    pub fn reserved(&self, place: Place, payload_bytes: usize) -> &[u8] {
        assert!(self.has_room_at(place, payload_bytes));
        // SAFETY: the range is inside the writer's room, which the reader does not touch.
        unsafe { self.segment.bytes(self.space.offset + place.0, payload_bytes) }
    }

    /// Call after committing. If the reader has stopped polling since the last call, gives the
    /// doorbell bit to ring.
    #[inline(always)]
    pub fn announce(&mut self) -> Option<u16> {
        // SeqCst: the load must not come first, or a preemption could part it from the commit.
        compiler_fence(SeqCst);
        // Relaxed: a reader that takes its promise back looks once more, a while later.
        if self.control::<QUIET>().load(Relaxed) == POLLING {
            return None;
        }
        // SeqCst: pairs with the fence in `Reader::go_quiet`.
        fence(SeqCst);
        // Relaxed: the fences order it.
        take_bit(self.control::<QUIET>().load(Relaxed), &mut self.announced)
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

    /// How many messages the reader says have left the ring, finished or not.
    pub fn released(&self) -> u64 {
        // Relaxed: nothing is read on the strength of the count.
        self.control::<RELEASED>().load(Relaxed).max(self.finished())
    }

    /// Commits a record of one line that is no message.
    ///
    /// # Panics
    ///
    /// Unless there is room for it, and for a jump after it.
    pub(super) fn write_marker(&mut self, kind: u8, target: usize, flag: u64) {
        assert!(self.space.offset + 2 * LINE_BYTES <= self.limit + self.space.spare_bytes());
        self.write_head(flag, Shape::new(0, kind, 0, 0).0.into(), target as u64);
        // SAFETY: just checked.
        unsafe { self.append(LINE_BYTES, 0) };
    }

    fn grow(&mut self, bytes: usize) -> Result<(), Error> {
        self.segment.allocate_up_to(bytes)?;
        self.space.allocated_bytes = self.segment.allocated_bytes();
        if let Some(charge) = &mut self.charge {
            charge.raise_to(self.space.allocated_bytes);
        }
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
        self.write_head(0, Shape::new(0, JUMP, 0, 0).0.into(), target as u64);
        self.space.jump(target);
        // There is no room for a record until the next step has found how much.
        self.limit = target;
        self.publish(offset, position, 0);
    }

    /// Writes all of the next record's head but its commit word.
    #[inline(always)]
    pub(super) fn write_head(&self, flag: u64, shape: u64, tag: u64) {
        let (flag_word, shape_word, tag_word) =
            (self.head::<FLAG>(), self.head::<SHAPE>(), self.head::<TAG>());
        // Relaxed, all three: the commit word publishes them.
        flag_word.store(flag, Relaxed);
        shape_word.store(shape, Relaxed);
        tag_word.store(tag, Relaxed);
    }

    #[inline(always)]
    pub(super) fn head<const OFFSET: usize>(&self) -> &AtomicU64 {
        const { assert!(OFFSET.is_multiple_of(8) && OFFSET < HEAD_BYTES) };
        // SAFETY: the writer's offset is the start of a line in the segment.
        unsafe { self.segment.word_unchecked(self.space.offset + OFFSET) }
    }

    /// Commits the record at the current offset.
    ///
    /// # Safety
    ///
    /// It is whole lines, and a line of the segment follows it.
    #[inline(always)]
    pub(super) unsafe fn append(&mut self, record_bytes: usize, payload_bytes: usize) {
        let (offset, position) = (self.space.offset, self.space.position());
        let ahead = offset + LOOK_AHEAD_BYTES;
        if ahead < self.limit {
            self.segment.prefetch_to_write(ahead);
            // Records of mixed sizes leave no gaps this way, and no loop's end is mispredicted. The processor finds
            // the lines of longer ones by itself.
            if record_bytes > LINE_BYTES {
                for line in 1..5 {
                    self.segment.prefetch_to_write(ahead + line * LINE_BYTES);
                }
            }
        }
        self.space.offset += record_bytes;
        self.publish(offset, position, payload_bytes);
    }

    /// Commits the record at `offset` and `position`, which the writer has just moved past.
    #[inline(always)]
    fn publish(&self, offset: usize, position: u64, payload_bytes: usize) {
        let (next_word, next_position) = (self.head::<0>(), self.space.position());
        // SAFETY: the writer has been at that offset, so it is the start of a line in the segment.
        let commit_word = unsafe { self.segment.word_unchecked(offset) };
        let written = self.control::<WRITTEN>();
        // Relaxed, both: only we write this word, and the commit below publishes it. In a full ring the
        // word starts an unread record, whose stamp is older, and so is left alone.
        if bears_stamp(next_word.load(Relaxed), next_position) {
            cold_path();
            next_word.store(0, Relaxed);
        }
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

/// Refuses a reader's position unless it lies between its last one and the writer's.
pub(super) fn check_read(read: u64, last: u64, written: u64) -> Result<u64, Corrupt> {
    let is_sound = (last..=written).contains(&read) && read.is_multiple_of(LINE_BYTES as u64);
    if is_sound { Ok(read) } else { Err(Corrupt::Position(read)) }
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
