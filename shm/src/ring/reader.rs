use std::hint::cold_path;
use std::mem;
use std::sync::Arc;

use super::text::{self, TextCopy};
use super::*;
use crate::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::atomic::fence;
use crate::{Corrupt, preamble};

/// A record with a payload of this size is evicted once it is read. For a smaller one, the wait for that at the next fence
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
    /// Where in the segment the payload of the record at the cursor starts, and its length. It is checked to end
    /// before the segment's last line. When no record has been peeked at, it is empty and starts at the cursor.
    payload_start: usize,
    payload_bytes: usize,
    /// The shape of the record last peeked at. `action` holds valid UTF-8 of the length that the shape gives.
    shape: Shape,
    /// The last `wanted` word for which the writer was woken.
    answered: u64,
    /// Where the next record is.
    cursor: Cursor,
    /// Its own ring, which has the control words.
    pub(super) own: Segment,
    action: TextCopy,
    /// With a shared ring: the cursor of whichever ring is not being read.
    parked: Option<Box<Cursor>>,
    pub(super) shared: Option<Arc<shared::View>>,
    /// How often polling has stopped.
    quiet_epoch: u64,
    /// The last addition that was peeked at. It is the present record's only if `shape` has an addition's bit.
    addition: Addition,
}

/// A place in a ring.
#[derive(Debug)]
#[repr(C)]
struct Cursor {
    /// The start of a line after the control words.
    offset: usize,
    /// What turns an offset into a position, until the next jump. It wraps.
    base: u64,
    /// The control word that shows `position` to the writer: [`READ`] or [`SHARED_READ`].
    read_word: usize,
    /// The start of the segment's last line.
    last_line: usize,
    /// It has passed [`assert_fits`], and may be read-only.
    segment: Segment,
}

/// What the head of the record at the cursor says. Nothing of it has been checked but the stamp.
#[derive(Clone, Copy)]
struct Committed {
    payload_bytes: usize,
    /// The shape's word and the tag's.
    words: (u64, u64),
}

impl Committed {
    #[inline(always)]
    fn shape(self) -> Shape {
        Shape(self.words.0 as u32)
    }
}

impl Cursor {
    fn new(segment: &Segment, read_word: usize) -> Self {
        let base = (CONTROL_BYTES as u64).wrapping_neg();
        let last_line = segment.size_bytes() - LINE_BYTES;
        Self { offset: CONTROL_BYTES, base, read_word, last_line, segment: segment.share() }
    }

    #[inline(always)]
    fn position(&self) -> u64 {
        self.base.wrapping_add(self.offset as u64)
    }

    fn is_shared(&self) -> bool {
        self.read_word == SHARED_READ
    }

    fn has_line_at(&self, offset: usize) -> bool {
        (CONTROL_BYTES..=self.last_line).contains(&offset) && offset.is_multiple_of(LINE_BYTES)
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
            payload_start: CONTROL_BYTES,
            payload_bytes: 0,
            shape: Shape::default(),
            action: TextCopy::new(),
            answered: 0,
            cursor: Cursor::new(&segment, READ),
            own: segment,
            parked: shared.as_ref().map(|view| Box::new(Cursor::new(&view.records, SHARED_READ))),
            shared,
            quiet_epoch: 0,
            addition: Addition::Skip(0),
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
        bears_stamp(self.cursor.head::<0>().load(Relaxed), self.cursor.position())
    }

    /// Has this core fetch so many lines after the next record's first. If the record has them, they then cross
    /// together with that one, rather than after it.
    #[inline(always)]
    pub fn prefetch(&self, lines: usize) {
        for line in 1..lines + 1 {
            self.cursor.segment.prefetch_to_read(self.cursor.offset + line * LINE_BYTES);
        }
    }

    /// How far it has come in the ring that the next record is in.
    #[inline(always)]
    pub fn position(&self) -> u64 {
        self.cursor.position()
    }

    /// Copies and checks the next record's header. The record stays until it is released.
    pub fn peek(&mut self) -> Result<Option<Header>, Corrupt> {
        for _ in 0..MOST_MARKERS {
            let Some(record) = self.load_head(self.cursor.offset) else {
                break;
            };
            let kinds = [
                Kind::Message,
                Kind::Attachments,
                Kind::Definition,
                Kind::Spill,
                Kind::Token,
                Kind::Description,
            ];
            let corrupt = Corrupt::Record(self.cursor.position());
            let (plain, _) = record.shape().split_off_addition();
            match kinds.into_iter().find(|&kind| kind as u8 == plain.kind()) {
                Some(kind) if self.accept_any(kind, record) => {
                    return Ok(Some(Header { kind, label: self.label(), flag: self.flag() }));
                }
                Some(_) => return Err(corrupt),
                None => self.follow_marker(record.shape().kind()).ok_or(corrupt)?,
            }
        }
        Ok(None)
    }

    /// The usual case of [`peek`](Self::peek), in few instructions. It gives nothing if there is no
    /// record, and false for any record but a sound message with no [`Addition`].
    #[inline(always)]
    pub fn peek_message(&mut self) -> Option<bool> {
        self.peek_message_at(self.cursor.offset)
    }

    /// The next case of [`peek`](Self::peek): says whether a sound message with an [`Addition`] is next.
    #[inline(always)]
    pub fn peek_message_with_addition(&mut self) -> bool {
        self.load_head(self.cursor.offset).is_some_and(|record| {
            record.shape().has(Shape::HAS_POSTMARK | Shape::HAS_SKIP)
                && self.accept_any(Kind::Message, record)
        })
    }

    /// `offset` is the cursor's, which the caller has at hand.
    #[inline(always)]
    fn peek_message_at(&mut self, offset: usize) -> Option<bool> {
        let record = self.load_head(offset)?;
        let (Committed { payload_bytes, words }, shape) = (record, record.shape());
        let payload_start = offset + HEAD_BYTES + shape.gap_bytes();
        if !shape.is_short_message() || payload_start + payload_bytes > self.cursor.last_line {
            return Some(self.accept(Kind::Message, payload_bytes, words));
        }
        if !text::is_short_ascii(words) {
            cold_path();
            // With no action, those bytes may be a tag.
            if shape.action_bytes() > 0 {
                return Some(self.accept(Kind::Message, payload_bytes, words));
            }
        }
        self.action.take_short(words);
        (self.payload_start, self.payload_bytes, self.shape) =
            (payload_start, payload_bytes, shape);
        Some(true)
    }

    /// `offset` is the cursor's.
    #[inline(always)]
    fn load_head(&self, offset: usize) -> Option<Committed> {
        let Cursor { segment, base, .. } = &self.cursor;
        let position = base.wrapping_add(offset as u64);
        // SAFETY: the cursor is at the start of a line in the segment.
        let [commit, shape, tag] =
            [0, SHAPE, TAG].map(|at| unsafe { segment.word_unchecked(offset + at) });
        // Acquire: the record comes before its commit word. On x86-64 and AArch64 that is a plain load, which
        // read-only memory allows.
        let commit = commit.load(Acquire);
        if !bears_stamp(commit, position) {
            return None;
        }
        // Relaxed, both: the commit word has published them.
        let words = (shape.load(Relaxed), tag.load(Relaxed));
        Some(Committed { payload_bytes: (commit >> 32) as usize, words })
    }

    /// Takes the record at the cursor for the next, if it is of this kind, has no addition, ends before the segment's
    /// last line, and has text for its action.
    #[inline(never)]
    fn accept(&mut self, kind: Kind, payload_bytes: usize, words: (u64, u64)) -> bool {
        self.accept_as(kind, Shape(words.0 as u32), 0, Committed { payload_bytes, words })
    }

    /// As [`accept`](Self::accept), but the record may have an addition.
    #[inline(always)]
    fn accept_any(&mut self, kind: Kind, record: Committed) -> bool {
        let (shape, (plain, skip)) = (record.shape(), record.shape().split_off_addition());
        let has_postmark = shape.has(Shape::HAS_POSTMARK);
        if !self.accept_as(kind, plain, if has_postmark { POSTMARK_BYTES } else { 0 }, record) {
            return false;
        }
        self.shape.0 |= shape.0 & (Shape::HAS_POSTMARK | Shape::HAS_SKIP);
        self.addition = if has_postmark {
            let (segment, start) = (&self.cursor.segment, self.payload_start);
            // Relaxed: the commit word has published them.
            Addition::Postmark([start - 16, start - 8].map(|at| segment.word(at).load(Relaxed)))
        } else {
            Addition::Skip(skip.into())
        };
        true
    }

    /// `shape` is the record's with no addition, and `postmark_bytes` the room that an addition takes.
    #[inline(always)]
    fn accept_as(
        &mut self,
        kind: Kind,
        shape: Shape,
        postmark_bytes: usize,
        Committed { payload_bytes, words }: Committed,
    ) -> bool {
        let (offset, action_bytes) = (self.cursor.offset, usize::from(shape.action_bytes()));
        let payload_start = offset + action_end(action_bytes) + postmark_bytes + shape.gap_bytes();
        if shape.kind() != kind as u8 || payload_start + payload_bytes > self.cursor.last_line {
            return false;
        }
        (self.payload_start, self.payload_bytes, self.shape) =
            (payload_start, payload_bytes, shape);
        if action_bytes <= SHORT_ACTION_BYTES {
            self.action.take_short(words);
            return action_bytes == 0 || text::is_short_ascii(words) || self.check_action();
        }
        let span_bytes = text::long_span_bytes(action_bytes);
        // SAFETY: the span ends before the payload of a record that has been committed.
        let span = unsafe { self.cursor.segment.bytes(offset + SHAPE, span_bytes) };
        self.action.take_first_pieces(span) || self.copy_and_check_action(span_bytes)
    }

    /// For an action that is very long, or not ASCII.
    #[cold]
    #[inline(never)]
    fn copy_and_check_action(&mut self, span_bytes: usize) -> bool {
        // SAFETY: as in `accept_as`, which alone calls this.
        self.action
            .take_all(unsafe { self.cursor.segment.bytes(self.cursor.offset + SHAPE, span_bytes) });
        self.check_action()
    }

    /// Forgets the record that has just been accepted, unless the copy of its action is text.
    #[cold]
    #[inline(never)]
    fn check_action(&mut self) -> bool {
        let is_text = str::from_utf8(self.action.bytes(self.shape.action_bytes())).is_ok();
        if !is_text {
            (self.payload_start, self.payload_bytes) = (self.cursor.offset, 0);
            self.shape = Shape::default();
        }
        is_text
    }

    /// Goes where a record that is no message says the next one is. Gives nothing if that record is unsound.
    fn follow_marker(&mut self, kind: u8) -> Option<()> {
        let target = self.tag() as usize;
        let (position, offset) = (self.cursor.position(), self.cursor.offset);
        let after_marker = (position + LINE_BYTES as u64, offset + LINE_BYTES);
        match kind {
            JUMP if self.cursor.has_line_at(target) => {
                let step_bytes = if target > offset { target - offset } else { LINE_BYTES };
                self.move_to(position + step_bytes as u64, target);
            }
            JOIN if !self.cursor.is_shared() && self.cursor.has_line_at(after_marker.1) => {
                let shared_position = self.flag() as u64;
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
                self.advance_to(self.cursor.offset);
            }
            _ => return None,
        }
        Some(())
    }

    /// The payload of the record last peeked at; empty once that is released.
    #[inline(always)]
    pub fn payload(&self) -> &[u8] {
        // SAFETY: `peek` checked the range, and the writer leaves it alone until `advance_to`, which
        // needs `&mut self`.
        unsafe { self.cursor.segment.bytes(self.payload_start, self.payload_bytes) }
    }

    /// The action that the record last peeked at spells out, which may be empty.
    #[inline(always)]
    pub fn action(&self) -> &str {
        // SAFETY: each peek returns only with a checked copy, or with `shape` reset to an empty action.
        unsafe { str::from_utf8_unchecked(self.action.bytes(self.shape.action_bytes())) }
    }

    /// The same, followed by a NUL.
    #[inline(always)]
    pub fn action_with_nul(&mut self) -> &[u8] {
        self.action.terminated(self.shape.action_bytes())
    }

    /// The label of the record last peeked at.
    #[inline(always)]
    pub fn label(&self) -> u16 {
        self.shape.label()
    }

    /// The addition of the record last peeked at, if that has one.
    #[inline(always)]
    pub fn addition(&self) -> Option<Addition> {
        self.shape.has(Shape::HAS_POSTMARK | Shape::HAS_SKIP).then_some(self.addition)
    }

    /// The flag of the record last peeked at, until that is released.
    #[inline(always)]
    pub fn flag(&self) -> i64 {
        // Relaxed: the commit word has published it.
        self.cursor.head::<FLAG>().load(Relaxed) as i64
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
        (self.cursor.position(), self.cursor.position() + self.lead_bytes() + 1)
    }

    /// How far the writer is ahead. Asking takes a line from the writer.
    pub fn lead_bytes(&self) -> u64 {
        let lead_bytes = self.cursor.written().saturating_sub(self.cursor.position());
        // A ring that has just grown can hold parts of two laps.
        lead_bytes.min(2 * self.cursor.segment.size_bytes() as u64)
    }

    /// Gives the record last peeked at back to the writer.
    #[inline(always)]
    pub fn release(&mut self) {
        let next = self.end_record();
        self.advance_to(next);
    }

    /// As [`finish`](Self::finish), [`release`](Self::release) and [`peek_message`](Self::peek_message) in turn, in
    /// fewer instructions.
    #[inline(always)]
    pub fn go_on_to_message(&mut self, finished: u64) -> Option<bool> {
        let next = self.end_record();
        let (finished_word, read_word) = (self.control::<FINISHED>(), self.read_word());
        let position = self.cursor.base.wrapping_add(next as u64);
        // Release, both: as in `finish` and `advance_to`.
        finished_word.store(finished, Release);
        read_word.store(position, Release);
        self.cursor.offset = next;
        let found = self.peek_message_at(next);
        if found != Some(true) {
            (self.payload_start, self.payload_bytes) = (next, 0);
        }
        found
    }

    /// Gives where the record last peeked at ends.
    #[inline(always)]
    fn end_record(&self) -> usize {
        let end = whole_lines(self.payload_start + self.payload_bytes);
        if self.payload_bytes >= EVICTED_BYTES {
            self.evict(end);
        }
        end
    }

    #[cold]
    #[inline(never)]
    fn evict(&self, end: usize) {
        // Other readers may be about to read a shared record.
        if !self.cursor.is_shared() {
            self.cursor.segment.evict(self.cursor.offset, end - self.cursor.offset);
        }
    }

    /// Tells a writer that outlives us that the messages up to `sequence` are done with.
    #[inline(always)]
    pub fn finish(&mut self, sequence: u64) {
        // Release: the work for those messages comes before the count.
        self.control::<FINISHED>().store(sequence, Release);
    }

    /// Tells the writer that the messages up to `sequence` have left the ring. This is needed only while some of those
    /// are unfinished.
    #[inline]
    pub fn show_released(&mut self, sequence: u64) {
        // Relaxed: the writer only measures its load by the count.
        self.control::<RELEASED>().store(sequence, Relaxed);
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
        if wanted == self.answered || !self.has_reached(wanted) {
            return false;
        }
        self.answered = wanted;
        true
    }

    /// Whether it has come as far as a `wanted` word asks.
    fn has_reached(&self, wanted: u64) -> bool {
        if let Some(count) = work::wanted_count(wanted) {
            // Relaxed: the count is this side's own.
            return self.control::<FINISHED>().load(Relaxed) >= count;
        }
        let is_this_ring = self.cursor.is_shared() == (wanted & IN_SHARED != 0);
        let cursor = if is_this_ring { Some(&self.cursor) } else { self.parked.as_deref() };
        cursor.is_none_or(|cursor| wanted & !IN_SHARED <= cursor.position())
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
        if self.cursor.written() > self.cursor.position() && !self.is_ready() {
            return Err(Corrupt::Record(self.cursor.position()));
        }
        Ok(())
    }

    /// Gives all before `position` back to the writer. `offset` is the start of a line in the segment.
    fn move_to(&mut self, position: u64, offset: usize) {
        self.cursor.base = position.wrapping_sub(offset as u64);
        self.advance_to(offset);
    }

    /// The same, with no jump in between.
    #[inline(always)]
    fn advance_to(&mut self, offset: usize) {
        (self.payload_start, self.payload_bytes, self.cursor.offset) = (offset, 0, offset);
        // Release: our reads of the record come before the writer's next writes there.
        self.read_word().store(self.cursor.position(), Release);
    }

    #[inline(always)]
    fn read_word(&self) -> &AtomicU64 {
        // SAFETY: it is a control word, and `open` checked that the segment holds those.
        unsafe { self.own.word_unchecked(self.cursor.read_word) }
    }

    #[inline(always)]
    pub(super) fn control<const OFFSET: usize>(&self) -> &AtomicU64 {
        // SAFETY: `open` checked the segment.
        unsafe { control::<OFFSET>(&self.own) }
    }
}
