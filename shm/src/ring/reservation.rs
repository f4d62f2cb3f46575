//! A record that is being written.

use super::*;
use crate::atomic::Ordering::Relaxed;

/// Where a reserved payload starts in its record. With it a writer can [resume](Writer::resume) the reservation.
#[derive(Clone, Copy, Debug)]
pub struct Place(pub(super) usize);

/// The place of the next payload. Dropping it sends nothing.
#[derive(Debug)]
pub struct Reservation<'a> {
    writer: &'a mut Writer,
    /// The payload lies in the writer's room.
    place: Place,
    payload_bytes: usize,
}

impl<'a> Reservation<'a> {
    /// Writes the head and the action.
    ///
    /// # Safety
    ///
    /// The action is no longer than [`MAX_ACTION_BYTES`], and the writer has room for it, the payload and any postmark.
    #[inline(always)]
    pub(super) unsafe fn begin(
        writer: &'a mut Writer,
        header: Header,
        spelling: Spelling<'_>,
        payload_bytes: usize,
        has_postmark: bool,
    ) -> Self {
        let action = spelling.text();
        let (offset, is_short) = (writer.space.offset, action.len() <= SHORT_ACTION_BYTES);
        let start = if is_short { HEAD_BYTES } else { action_end(action.len()) };
        let start = if has_postmark { start + POSTMARK_BYTES } else { start };
        // A payload starts on a line of its own whenever that takes no further line.
        let gap_bytes = start & payload_bytes.wrapping_sub(1) & HALF_LINE_BYTES;
        let shape = Shape::new(action.len() as u8, header.kind as u8, header.label, gap_bytes);
        let shape = if has_postmark { Shape(shape.0 | Shape::HAS_POSTMARK) } else { shape };
        if is_short {
            let (first, rest) = spelling.words();
            writer.write_head(
                header.flag as u64,
                u64::from(shape.0) | u64::from(first) << 32,
                rest,
            );
        } else {
            writer.write_head(header.flag as u64, shape.0.into(), 0);
            let span_bytes = text::long_span_bytes(action.len());
            // SAFETY: the span ends before the payload, for which there is room.
            let span = unsafe { writer.segment.bytes_mut(offset + SHAPE, span_bytes) };
            text::write_long(action.as_bytes(), span);
        }
        Self { writer, place: Place(start + gap_bytes), payload_bytes }
    }

    /// # Safety
    ///
    /// The payload lies in the writer's room.
    #[inline(always)]
    pub(super) unsafe fn resume(
        writer: &'a mut Writer,
        place: Place,
        payload_bytes: usize,
    ) -> Self {
        Self { writer, place, payload_bytes }
    }

    /// Where its payload lies.
    #[inline(always)]
    pub fn place(&self) -> Place {
        self.place
    }

    /// The payload. Until written, it holds bytes of earlier records.
    #[inline(always)]
    pub fn payload_mut(&mut self) -> &mut [u8] {
        Reservation { writer: self.writer, ..*self }.into_payload()
    }

    /// As [`payload_mut`](Self::payload_mut), for as long as the writer is borrowed.
    #[inline(always)]
    pub fn into_payload(self) -> &'a mut [u8] {
        let offset = self.writer.space.offset + self.place.0;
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
        chunks::copy_payload(payload, self.payload_mut());
    }

    /// Copies the payload in, and commits.
    ///
    /// # Panics
    ///
    /// As [`fill`](Self::fill).
    #[inline(always)]
    pub fn send(mut self, payload: &[u8]) {
        self.fill(payload);
        self.commit();
    }

    /// Sets the word that [`Reader::tag`](super::Reader::tag) gives. The record must spell no action out.
    #[inline(always)]
    pub fn set_tag(&mut self, tag: u64) {
        // Relaxed: the commit word publishes it.
        self.writer.head::<TAG>().store(tag, Relaxed);
    }

    /// Adds a skip, which must [fit](can_skip). The record must have no other addition.
    #[inline(always)]
    pub fn set_skip(&mut self, skip: u64) {
        let word = self.writer.head::<SHAPE>();
        // Relaxed, both: only we write the word, and the commit word publishes it.
        let before = word.load(Relaxed);
        let shape = Shape(before as u32).with_skip(skip as u32);
        word.store(before >> 32 << 32 | u64::from(shape.0), Relaxed);
    }

    /// Writes the postmark of a record that was [reserved with one](Writer::reserve_postmarked).
    #[inline(always)]
    pub fn set_postmark(&mut self, words: [u64; 2]) {
        let start = self.writer.space.offset + self.place.0 - size_of_val(&words);
        for (at, word) in words.into_iter().enumerate() {
            // Relaxed: the commit word publishes it.
            self.writer.segment.word(start + 8 * at).store(word, Relaxed);
        }
    }

    /// Shortens the payload. A greater length changes nothing.
    #[inline(always)]
    pub fn truncate(&mut self, payload_bytes: usize) {
        self.payload_bytes = self.payload_bytes.min(payload_bytes);
    }

    /// Hands the record to the reader.
    #[inline(always)]
    pub fn commit(self) {
        // SAFETY: the writer's room is whole lines, and a line follows it.
        unsafe {
            self.writer.append(whole_lines(self.place.0 + self.payload_bytes), self.payload_bytes)
        };
    }
}
