use std::hint::cold_path;

use super::*;
use crate::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::atomic::{AtomicU64, fence};
use crate::{Corrupt, Segment, preamble};

/// How far ahead the writer takes lines back from the reader's cache, so that the fence after a
/// commit need not wait for that.
const LOOK_AHEAD_BYTES: usize = 16 * LINE_BYTES;

/// The writing end of a ring.
#[derive(Debug)]
pub struct Writer {
    segment: Segment,
    position: u64,
    /// Where `position` falls in the segment: the start of a line after the control words.
    offset: usize,
    /// The bytes from `offset` that are known to be free. They never pass the segment's end, and
    /// may be fewer than are free by now.
    room_bytes: usize,
    max_payload_bytes: usize,
    /// From this position on, every line starts with zero or an old commit word, not with payload.
    clean_from: u64,
    /// The last valid `read` that was loaded. May be stale.
    read: u64,
    /// The last `quiet` word that was acted on.
    announced: u64,
    /// The size of all messages that were [counted](Self::count).
    counted_bytes: u64,
}

impl Writer {
    /// Lays a ring out in a fresh segment.
    ///
    /// # Panics
    ///
    /// If the segment is not whole lines, is too small for two, or passes [`MAX_SEGMENT_BYTES`].
    pub fn create(segment: Segment) -> Self {
        assert_fits(segment.size_bytes());
        preamble::write(&segment, MAGIC);
        Self {
            position: 0,
            offset: CONTROL_BYTES,
            room_bytes: segment.size_bytes() - CONTROL_BYTES,
            max_payload_bytes: max_payload_bytes(segment.size_bytes()),
            clean_from: 0,
            read: 0,
            announced: 0,
            counted_bytes: 0,
            segment,
        }
    }

    /// The ring's memory.
    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// Whether there is known to be room for a payload. If not, ask [`make_room`](Self::make_room).
    #[inline]
    pub fn has_room(&self, payload_bytes: usize) -> bool {
        payload_bytes <= self.max_payload_bytes && HEAD_BYTES + payload_bytes <= self.room_bytes
    }

    /// Looks how far the reader has come, and says whether there is room for a payload now.
    ///
    /// # Panics
    ///
    /// If the payload is larger than [`max_payload_bytes`].
    pub fn make_room(&mut self, payload_bytes: usize) -> Result<bool, Corrupt> {
        if self.has_room(payload_bytes) {
            return Ok(true);
        }
        // Acquire: the reader's reads of the bytes before `read` come before our writes to them.
        let read = self.control::<READ>().load(Acquire);
        if !(self.read..=self.position).contains(&read) || !read.is_multiple_of(LINE_BYTES as u64) {
            return Err(Corrupt::Position(read));
        }
        self.read = read;
        let mut free_bytes = self.capacity_bytes() - (self.position - read) as usize;
        let (padding_bytes, record_bytes) = self.need(payload_bytes);
        if padding_bytes + record_bytes > free_bytes {
            return Ok(false);
        }
        if padding_bytes > 0 {
            self.soil(padding_bytes);
            self.publish(PADDING, 0, HEAD_BYTES, padding_bytes - HEAD_BYTES);
            free_bytes -= padding_bytes;
        }
        self.room_bytes = free_bytes.min(self.segment.size_bytes() - self.offset);
        Ok(true)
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
        // Start the payload on a line of its own whenever that takes no further line.
        let aligned = payload_bytes.wrapping_sub(1) % LINE_BYTES >= HEAD_BYTES && payload_bytes > 0;
        let payload_offset = if aligned { LINE_BYTES } else { HEAD_BYTES };
        if payload_bytes > LINE_BYTES - HEAD_BYTES {
            self.soil(whole_lines(HEAD_BYTES + payload_bytes));
        }
        Reservation { writer: self, payload_offset, payload_bytes }
    }

    /// Call after committing. If the reader has stopped polling since the last call, gives the
    /// doorbell bit to ring.
    #[inline]
    pub fn announce(&mut self) -> Option<u16> {
        // SeqCst: pairs with the fence in `Reader::go_quiet`; the fences order the relaxed load.
        if self.announced != POLLING {
            fence(SeqCst);
        } else {
            // SeqCst: the load must not come first, or a preemption could part it from the commit.
            std::sync::atomic::compiler_fence(SeqCst);
        }
        let quiet = self.control::<QUIET>().load(Relaxed);
        if quiet == self.announced {
            return None;
        }
        cold_path();
        self.announced = quiet;
        (quiet != POLLING).then_some(quiet as u16)
    }

    /// Shows the message with this number and size on the gauge, in a line that the commit writes anyway.
    #[inline(always)]
    pub fn count(&mut self, sequence: u64, bytes: u64) {
        self.counted_bytes = self.counted_bytes.wrapping_add(bytes);
        // Relaxed, both: they are only reports.
        self.control::<SENT>().store(sequence, Relaxed);
        self.control::<BYTES>().store(self.counted_bytes, Relaxed);
    }

    /// Asks the reader for a wake-up, then says whether there is room already.
    ///
    /// The wake-up comes when the payload fits and half the ring is free: two threads that share a
    /// core would otherwise take turns at every message.
    pub fn ask_for_room(&mut self, payload_bytes: usize) -> Result<bool, Corrupt> {
        let (padding_bytes, record_bytes) = self.need(payload_bytes);
        let free_bytes = (padding_bytes + record_bytes).max(self.capacity_bytes() / 2);
        let wanted = self.position.saturating_sub((self.capacity_bytes() - free_bytes) as u64);
        // Relaxed, then SeqCst: the fence pairs with the one in `Reader::go_quiet`.
        self.control::<WANTED>().store(wanted, Relaxed);
        fence(SeqCst);
        self.make_room(payload_bytes)
    }

    /// How many messages the reader says it has finished.
    pub fn finished(&self) -> u64 {
        // Acquire: what the reader did for those messages comes before what we do about them.
        self.control::<FINISHED>().load(Acquire)
    }

    #[inline]
    fn capacity_bytes(&self) -> usize {
        self.segment.size_bytes() - CONTROL_BYTES
    }

    /// Notes that the next bytes may start with payload until they are written a lap later.
    #[inline]
    fn soil(&mut self, bytes: usize) {
        let end = self.position + (bytes + self.capacity_bytes()) as u64;
        self.clean_from = self.clean_from.max(end);
    }

    /// The bytes of padding and of record that a payload takes at the current offset.
    fn need(&self, payload_bytes: usize) -> (usize, usize) {
        assert!(payload_bytes <= self.max_payload_bytes);
        let record_bytes = whole_lines(HEAD_BYTES + payload_bytes);
        let tail_bytes = self.segment.size_bytes() - self.offset;
        (if record_bytes > tail_bytes { tail_bytes } else { 0 }, record_bytes)
    }

    /// Commits the record at `offset`, which must be free and end inside the segment.
    #[inline(always)]
    fn publish(&mut self, kind: u16, action: u32, payload_offset: usize, payload_bytes: usize) {
        let record_bytes = whole_lines(payload_offset + payload_bytes);
        let next_position = self.position + record_bytes as u64;
        let mut next_offset = self.offset + record_bytes;
        if next_offset == self.segment.size_bytes() {
            cold_path();
            next_offset = CONTROL_BYTES;
        }
        // SAFETY: both offsets are starts of lines in the segment.
        let (commit, shape, next) = unsafe {
            (
                self.segment.word_unchecked(self.offset),
                self.segment.word_unchecked(self.offset + SHAPE),
                self.segment.word_unchecked(next_offset),
            )
        };
        // Relaxed, all three: only we write these words, and the commit below publishes them. In
        // a full ring `next` is the reader's, but then it is a header with an older stamp.
        if next_position < self.clean_from && bears_stamp(next.load(Relaxed), next_position) {
            cold_path();
            next.store(0, Relaxed);
        }
        let gap = (payload_offset - HEAD_BYTES) as u64;
        shape.store(gap | u64::from(kind) << 16 | u64::from(action) << 32, Relaxed);
        // Release: the record comes before its commit word.
        commit.store(u64::from(stamp(self.position)) << 32 | payload_bytes as u64, Release);
        // Release: whoever sees this position sees the commit word too.
        self.control::<WRITTEN>().store(next_position, Release);
        self.position = next_position;
        self.offset = next_offset;
    }

    #[inline]
    fn control<const OFFSET: usize>(&self) -> &AtomicU64 {
        const { assert!(OFFSET.is_multiple_of(8) && OFFSET < CONTROL_BYTES) };
        // SAFETY: `create` checked that the segment holds the control words.
        unsafe { self.segment.word_unchecked(OFFSET) }
    }
}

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
    #[inline]
    pub fn payload(&self) -> &[u8] {
        // SAFETY: the range is inside the writer's room, which the reader does not touch.
        unsafe {
            self.writer.segment.bytes(self.writer.offset + self.payload_offset, self.payload_bytes)
        }
    }

    /// The payload, to write.
    #[inline]
    pub fn payload_mut(&mut self) -> &mut [u8] {
        let offset = self.writer.offset + self.payload_offset;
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
        // A small payload was usually just built word by word. A wider load would have to wait
        // until those stores have left the core's buffer.
        if let (words @ ([_] | [_, _] | [_, _, _] | [_, _, _, _]), []) = payload.as_chunks::<8>()
            && place.len() == payload.len()
        {
            for (at, &word) in words.iter().enumerate() {
                // SAFETY: the place is as long as the words, and aligned to 32 bytes. Volatile
                // keeps the stores apart.
                unsafe {
                    place
                        .as_mut_ptr()
                        .cast::<u64>()
                        .add(at)
                        .write_volatile(u64::from_ne_bytes(word))
                };
            }
        } else {
            place.copy_from_slice(payload);
        }
    }

    /// Sets the word that [`Reader::tag`](super::Reader::tag) gives.
    #[inline]
    pub fn set_tag(&mut self, tag: u64) {
        // Relaxed: the commit word publishes it.
        self.writer.segment.word(self.writer.offset + TAG).store(tag, Relaxed);
    }

    /// Shortens the payload. A greater length changes nothing.
    #[inline]
    pub fn truncate(&mut self, payload_bytes: usize) {
        self.payload_bytes = self.payload_bytes.min(payload_bytes);
    }

    /// Hands the record to the reader, and the writer back for [`Writer::announce`].
    #[inline(always)]
    pub fn commit(self, header: Header) -> &'a mut Writer {
        let Self { writer, payload_offset, payload_bytes } = self;
        // SAFETY: `offset` is the start of a line in the segment.
        let flag = unsafe { writer.segment.word_unchecked(writer.offset + FLAG) };
        // Relaxed: the commit word publishes it.
        flag.store(header.flag as u64, Relaxed);
        writer.publish(header.kind as u16, header.action, payload_offset, payload_bytes);
        writer.room_bytes -= whole_lines(payload_offset + payload_bytes);
        if writer.room_bytes > LOOK_AHEAD_BYTES {
            writer.segment.prefetch_to_write(writer.offset + LOOK_AHEAD_BYTES);
            // The processor finds the lines of longer records by itself.
            if payload_offset + payload_bytes > LINE_BYTES {
                writer.segment.prefetch_to_write(writer.offset + LOOK_AHEAD_BYTES - LINE_BYTES);
            }
        }
        writer
    }
}
