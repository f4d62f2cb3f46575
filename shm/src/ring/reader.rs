use std::hint::cold_path;
use std::mem;
use std::sync::Arc;

use super::*;
use crate::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::atomic::fence;
use crate::{Corrupt, preamble};

/// A record of this size is evicted once it is read. For a smaller one, the wait for that at the next fence
/// would cost more than its writer gains.
const EVICTED_BYTES: usize = 2048;

/// More records that only say where the next one is than a sound writer puts in a row.
const MOST_MARKERS: usize = 16;

/// The reading end of a ring, and of the [shared](super::shared) ring that goes with it, if one does.
///
/// A payload cannot be borrowed past its release:
///
/// ```compile_fail,E0502
/// fn late(reader: &mut nearwire_shm::ring::Reader) -> u8 {
///     let payload = reader.payload();
///     reader.release();
///     payload[0]
/// }
/// ```
#[derive(Debug)]
#[repr(C)]
pub struct Reader {
    /// The payload of the record at the cursor, checked to end before the segment's last line. Both are zero
    /// when no record has been peeked at.
    payload_offset: usize,
    payload_bytes: usize,
    /// The last `wanted` word for which the writer was woken.
    answered: u64,
    /// Where the next record is.
    cursor: Cursor,
    /// Its own ring, which has the control words.
    pub(super) own: Segment,
    /// With a shared ring: the cursor of whichever ring is not being read.
    parked: Option<Box<Cursor>>,
    pub(super) shared: Option<Arc<shared::View>>,
    /// How often polling has stopped.
    quiet_epoch: u64,
}

/// A place in a ring.
#[derive(Debug)]
#[repr(C)]
struct Cursor {
    position: u64,
    /// Where `position` falls in the segment: the start of a line after the control words.
    offset: usize,
    /// The control word that shows `position` to the writer: [`READ`] or [`SHARED_READ`].
    read_word: usize,
    /// It has passed [`assert_fits`], and may be read-only.
    segment: Segment,
}

impl Cursor {
    fn new(segment: &Segment, read_word: usize) -> Self {
        Self { position: 0, offset: CONTROL_BYTES, read_word, segment: segment.share() }
    }

    fn is_shared(&self) -> bool {
        self.read_word == SHARED_READ
    }

    fn has_line_at(&self, offset: usize) -> bool {
        (CONTROL_BYTES..self.segment.size_bytes()).contains(&offset)
            && offset.is_multiple_of(LINE_BYTES)
    }

    #[inline(always)]
    fn head<const OFFSET: usize>(&self) -> &AtomicU64 {
        const { assert!(OFFSET.is_multiple_of(8) && OFFSET < HEAD_BYTES) };
        // SAFETY: `offset` is the start of a line in the segment.
        unsafe { self.segment.word_unchecked(self.offset + OFFSET) }
    }

    /// The writer's position.
    fn written(&self) -> u64 {
        // Acquire: the commit words before this position are then visible.
        self.segment.word(WRITTEN).load(Acquire)
    }
}

impl Reader {
    /// Starts reading the ring that a peer laid out in `segment`.
    ///
    /// # Panics
    ///
    /// On a size for which [`Writer::create`] would.
    pub fn open(segment: Segment, shared: Option<Arc<shared::View>>) -> Result<Self, Corrupt> {
        assert_fits(segment.size_bytes());
        preamble::check(&segment, MAGIC)?;
        Ok(Self {
            payload_offset: 0,
            payload_bytes: 0,
            answered: 0,
            cursor: Cursor::new(&segment, READ),
            own: segment,
            parked: shared.as_ref().map(|view| Box::new(Cursor::new(&view.records, SHARED_READ))),
            shared,
            quiet_epoch: 0,
        })
    }

    /// The memory that the next record is in.
    pub fn segment(&self) -> &Segment {
        &self.cursor.segment
    }

    /// Whether [`peek`](Self::peek) has something to look at.
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        // Relaxed: only a hint; `peek` loads the word again.
        bears_stamp(self.cursor.head::<0>().load(Relaxed), self.cursor.position)
    }

    /// Copies and checks the next record's header. The record stays until it is released.
    pub fn peek(&mut self) -> Result<Option<Header>, Corrupt> {
        for _ in 0..MOST_MARKERS {
            let Some((commit, shape)) = self.load_head() else {
                break;
            };
            let kinds = [Kind::Message, Kind::Parcel, Kind::Definition, Kind::Spill, Kind::Token];
            if let Some(header) =
                kinds.into_iter().find_map(|kind| self.accept(commit, shape, kind))
            {
                return Ok(Some(header));
            }
            self.follow_marker(shape).ok_or(Corrupt::Record(self.cursor.position))?;
        }
        Ok(None)
    }

    /// The usual case of [`peek`](Self::peek), in few instructions. It gives nothing if there is no
    /// record, and no header for any record but a sound message.
    #[inline(always)]
    pub fn peek_message(&mut self) -> Option<Option<Header>> {
        let (commit, shape) = self.load_head()?;
        Some(self.accept(commit, shape, Kind::Message))
    }

    /// The next record's commit word and shape.
    #[inline(always)]
    fn load_head(&self) -> Option<(u64, u64)> {
        let (commit, shape) = (self.cursor.head::<0>(), self.cursor.head::<SHAPE>());
        // Acquire: the record comes before its commit word. On x86-64 and AArch64 that is a plain load, which
        // read-only memory allows.
        let commit = commit.load(Acquire);
        // Relaxed: the commit word has published it.
        bears_stamp(commit, self.cursor.position).then(|| (commit, shape.load(Relaxed)))
    }

    /// Takes the record for the next, if it is of this kind and ends before the segment's last line.
    #[inline(always)]
    fn accept(&mut self, commit: u64, shape: u64, kind: Kind) -> Option<Header> {
        let payload_offset = HEAD_BYTES + (shape as usize & GAP_BYTES);
        let payload_bytes = commit >> 32;
        let end = (self.cursor.offset + payload_offset + LINE_BYTES) as u64 + payload_bytes;
        if shape as u32 & !(GAP_BYTES as u32) != (kind as u32) << 16
            || end > self.cursor.segment.size_bytes() as u64
        {
            cold_path();
            return None;
        }
        (self.payload_offset, self.payload_bytes) = (payload_offset, payload_bytes as usize);
        // Relaxed: the commit word has published it.
        let flag = self.cursor.head::<FLAG>().load(Relaxed) as i64;
        Some(Header { kind, label: (shape >> 32) as u32, flag })
    }

    /// Goes where a record that is no message says the next one is. Gives nothing if that record is unsound.
    fn follow_marker(&mut self, shape: u64) -> Option<()> {
        let (kind, target) = ((shape >> 16) as u16, (shape >> 32) as usize);
        let Cursor { position, offset, .. } = self.cursor;
        let after_marker = (position + LINE_BYTES as u64, offset + LINE_BYTES);
        match kind {
            JUMP if self.cursor.has_line_at(target) => {
                let step_bytes = if target > offset { target - offset } else { LINE_BYTES };
                self.move_to(position + step_bytes as u64, target);
            }
            JOIN if !self.cursor.is_shared() && self.cursor.has_line_at(after_marker.1) => {
                // Relaxed: the commit word has published it.
                let shared_position = self.cursor.head::<FLAG>().load(Relaxed);
                if !self.parked.as_ref()?.has_line_at(target) || shared_position >= 1 << 62 {
                    return None;
                }
                self.move_to(after_marker.0, after_marker.1);
                mem::swap(&mut self.cursor, self.parked.as_mut()?);
                self.move_to(shared_position, target);
            }
            LEAVE if self.cursor.is_shared() && self.cursor.has_line_at(after_marker.1) => {
                self.move_to(after_marker.0, after_marker.1);
                mem::swap(&mut self.cursor, self.parked.as_mut()?);
            }
            _ => return None,
        }
        Some(())
    }

    /// The payload of the record last peeked at; empty once that is released.
    #[inline(always)]
    pub fn payload(&self) -> &[u8] {
        let Cursor { segment, offset, .. } = &self.cursor;
        // SAFETY: `peek` checked the range, and the writer leaves it alone until `move_to`, which
        // needs `&mut self`.
        unsafe { segment.bytes(offset + self.payload_offset, self.payload_bytes) }
    }

    /// The tag of the record last peeked at. Unless its writer set one, it is any number.
    #[inline]
    pub fn tag(&self) -> u64 {
        // Relaxed: the commit word has published it.
        self.cursor.head::<TAG>().load(Relaxed)
    }

    /// How far it has come, and how far it must to pass the start of each record that is there now. With a shared
    /// ring it has no one position, and must go on until it finds no record.
    pub fn span(&self) -> (u64, u64) {
        if self.shared.is_some() {
            return (0, u64::MAX);
        }
        // A writer that was killed may have committed one record more than it has shown.
        (self.cursor.position, self.cursor.position + self.lead_bytes() + 1)
    }

    /// How far the writer is ahead. Asking takes a line from the writer.
    pub fn lead_bytes(&self) -> u64 {
        let lead_bytes = self.cursor.written().saturating_sub(self.cursor.position);
        // A ring that has just grown can hold parts of two laps.
        lead_bytes.min(2 * self.cursor.segment.size_bytes() as u64)
    }

    /// Gives the record last peeked at back to the writer.
    #[inline(always)]
    pub fn release(&mut self) {
        let record_bytes = whole_lines(self.payload_offset + self.payload_bytes);
        if record_bytes >= EVICTED_BYTES {
            self.evict(record_bytes);
        }
        self.move_to(self.cursor.position + record_bytes as u64, self.cursor.offset + record_bytes);
    }

    #[cold]
    #[inline(never)]
    fn evict(&self, record_bytes: usize) {
        // Other readers may be about to read a shared record.
        if !self.cursor.is_shared() {
            self.cursor.segment.evict(self.cursor.offset, record_bytes);
        }
    }

    /// Tells a writer that outlives us that the messages up to `sequence` are done with.
    #[inline(always)]
    pub fn finish(&mut self, sequence: u64) {
        // Release: the work for those messages comes before the count.
        self.control::<FINISHED>().store(sequence, Release);
    }

    /// Whether the writer has asked for a wake-up, which may not be due yet.
    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        // Relaxed: only a hint.
        self.control::<WANTED>().load(Relaxed) != self.answered
    }

    /// Whether the writer must be woken now; true once for each time it asked.
    ///
    /// Without a fence this can miss a writer that is just falling asleep. The next call sees it,
    /// and a call after [`go_quiet`](Self::go_quiet) misses nothing.
    pub fn owes_wake_up(&mut self) -> bool {
        // Relaxed: the word publishes nothing else.
        let wanted = self.control::<WANTED>().load(Relaxed);
        let is_this_ring = self.cursor.is_shared() == (wanted & IN_SHARED != 0);
        let cursor = if is_this_ring { Some(&self.cursor) } else { self.parked.as_deref() };
        if wanted == self.answered
            || cursor.is_some_and(|cursor| wanted & !IN_SHARED > cursor.position)
        {
            return false;
        }
        self.answered = wanted;
        true
    }

    /// Tells the writer to ring doorbell `bit` for its next record. Returns false if a record is
    /// there already, and polling must go on.
    pub fn go_quiet(&mut self, bit: u16) -> bool {
        self.quiet_epoch += 1;
        self.set_quiet_word(self.quiet_epoch << 16 | u64::from(bit));
        // SeqCst: pairs with the writer's fences after a commit and after asking for room, and orders the relaxed
        // loads after it.
        fence(SeqCst);
        !self.is_ready()
    }

    /// Tells the writer that it need not fence after its commits. One that it makes just as the promise is taken
    /// back by [`go_quiet`](Self::go_quiet) is not announced, so the reader must look once more, a while later.
    pub fn promise_to_poll(&mut self) {
        self.set_quiet_word(POLLING);
    }

    fn set_quiet_word(&self, word: u64) {
        // Relaxed: a fence follows, or else a writer that has yet to see the word only fences in vain.
        self.control::<QUIET>().store(word, Relaxed);
        if let Some(shared) = &self.shared {
            shared.signal();
        }
    }

    /// Tells an empty ring from one whose next record was overwritten, as `peek` cannot.
    pub fn audit(&self) -> Result<(), Corrupt> {
        preamble::check(&self.own, MAGIC)?;
        if self.cursor.written() > self.cursor.position && !self.is_ready() {
            return Err(Corrupt::Record(self.cursor.position));
        }
        Ok(())
    }

    /// Gives all before `position` back to the writer. `offset` is the start of a line in the segment.
    #[inline(always)]
    fn move_to(&mut self, position: u64, offset: usize) {
        (self.payload_offset, self.payload_bytes) = (0, 0);
        (self.cursor.position, self.cursor.offset) = (position, offset);
        // SAFETY: `read_word` is a control word, and `open` checked that the segment holds those.
        let read = unsafe { self.own.word_unchecked(self.cursor.read_word) };
        // Release: our reads of the record come before the writer's next writes there.
        read.store(position, Release);
    }

    #[inline(always)]
    fn control<const OFFSET: usize>(&self) -> &AtomicU64 {
        // SAFETY: `open` checked the segment.
        unsafe { control::<OFFSET>(&self.own) }
    }
}
