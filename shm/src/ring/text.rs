//! An action that a record spells out: copied in by the writer, and out and checked by the reader.
//!
//! Real programs change action with every message, and a branch on its length would then be mispredicted. So a text
//! is *short* if it fits the head, or else *long*. Within a class most take the same instructions: copies of a
//! fixed size, which overlap where the text is shorter. Those of 13 to 15 bytes, or of over 60, take a slower way.
//!
//! Up to the end of its last piece, a text is followed by zeros or bytes of its own. So the reader can check whole pieces.

use std::hint::select_unpredictable;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use super::chunks::{chunk_at, put_chunk_at};
use super::{HEAD_BYTES, MAX_ACTION_BYTES, SHAPE, TEXT};

pub(super) const SHORT_BYTES: usize = HEAD_BYTES - TEXT;

const PIECE_BYTES: usize = 16;

/// Where the text starts in a record's pieces, of which the first has the shape too.
const START: usize = TEXT - SHAPE;

/// The most pieces that are copied with no branch on the text's length.
const FIRST_PIECES: usize = 4;

/// The high bit of each byte. A text with none of them is ASCII.
const HIGH_BITS: u64 = 0x8080_8080_8080_8080;

/// How many bytes from a record's shape on hold a long text and its zeros. They all lie before the payload.
#[inline(always)]
pub(super) fn long_span_bytes(text_bytes: usize) -> usize {
    ((START + text_bytes + (PIECE_BYTES - 1)) & !(PIECE_BYTES - 1)).max(3 * PIECE_BYTES)
}

/// An action for a record to spell out. Text converts to it.
#[derive(Clone, Copy, Debug)]
pub struct Spelling<'a> {
    text: &'a str,
    packed: Option<&'a Packed>,
}

/// A short text as a record's head holds it, for those who send one often. For a long text it is of no use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packed(u32, u64);

impl Packed {
    /// Packs a text.
    pub fn new(text: &str) -> Self {
        let (first, rest) =
            if text.len() <= SHORT_BYTES { short_words(text.as_bytes()) } else { (0, 0) };
        Self(first, rest)
    }
}

impl<'a> Spelling<'a> {
    /// A text, perhaps with what it has been packed to.
    #[inline(always)]
    pub fn new(text: &'a str, packed: Option<&'a Packed>) -> Self {
        Self { text, packed }
    }

    /// The text.
    #[inline(always)]
    pub fn text(self) -> &'a str {
        self.text
    }

    /// For a short text, as [`short_words`].
    #[inline(always)]
    pub(super) fn words(self) -> (u32, u64) {
        match self.packed {
            Some(&Packed(first, rest)) => (first, rest),
            None => short_words(self.text.as_bytes()),
        }
    }
}

impl<'a> From<&'a str> for Spelling<'a> {
    #[inline(always)]
    fn from(text: &'a str) -> Self {
        Self::new(text, None)
    }
}

/// The first four bytes of a short text, and the eight after those. What follows its end is zeros or its own bytes.
#[inline(always)]
fn short_words(text: &[u8]) -> (u32, u64) {
    let (Some(&first), Some(&last)) = (text.first(), text.last()) else {
        return (0, 0);
    };
    // Three bytes cover a text that has no whole word, and three words cover any other.
    let few_bytes = u32::from_le_bytes([first, text[text.len() / 2], last, 0]);
    let words = select_unpredictable(text.len() >= 4, text, &[0; 4]);
    // SAFETY: `words` has four bytes at least, and each start is at most `last_word`.
    let word = |start: usize| u32::from_le_bytes(unsafe { chunk_at(words, start) });
    let last_word = words.len() - 4;
    let last_eight =
        u64::from(word(last_word.saturating_sub(4))) | u64::from(word(last_word)) << 32;
    let rest = last_eight.wrapping_shr(8 * SHORT_BYTES.wrapping_sub(text.len()) as u32);
    (select_unpredictable(text.len() >= 4, word(0), few_bytes), rest)
}

/// Whether all that a short text could take of a record's first piece is ASCII.
#[inline(always)]
pub(super) fn is_short_ascii(words: (u64, u64)) -> bool {
    (words.0 >> (8 * START) | words.1) & HIGH_BITS == 0
}

/// Copies a long text into the [span](long_span_bytes) that it takes.
#[inline(always)]
pub(super) fn write_long(text: &[u8], span: &mut [u8]) {
    let last_piece = span.len() - PIECE_BYTES;
    span[PIECE_BYTES..3 * PIECE_BYTES].fill(0);
    span[last_piece..].fill(0);
    let place = &mut span[START..START + text.len()];
    if !(PIECE_BYTES..=FIRST_PIECES * PIECE_BYTES).contains(&text.len()) {
        return place.copy_from_slice(text);
    }
    for piece in 0..FIRST_PIECES {
        let start = (piece * PIECE_BYTES).min(text.len() - PIECE_BYTES);
        // SAFETY: both slices have the text's length, and so a piece from `start`.
        unsafe { put_chunk_at::<PIECE_BYTES>(place, start, chunk_at(text, start)) };
    }
}

/// A reader's own copy of a record's text, which the writer cannot change once it is checked.
#[derive(Debug)]
#[repr(C, align(16))]
pub(super) struct TextCopy([u8; (START + MAX_ACTION_BYTES + 1).next_multiple_of(PIECE_BYTES)]);

impl TextCopy {
    pub(super) fn new() -> Self {
        Self([0; _])
    }

    /// Takes the two words of a record's first piece.
    #[inline(always)]
    pub(super) fn take_short(&mut self, words: (u64, u64)) {
        self.0[..8].copy_from_slice(&words.0.to_le_bytes());
        self.0[8..PIECE_BYTES].copy_from_slice(&words.1.to_le_bytes());
    }

    /// Copies the [span](long_span_bytes) of a long text.
    pub(super) fn take_all(&mut self, span: &[u8]) {
        self.0[..span.len()].copy_from_slice(span);
        // SeqCst: the compiler must check the copy, and not the record once more.
        compiler_fence(SeqCst);
    }

    /// The same in few instructions. Returns true if the span is no more than the first pieces, and all of it but the
    /// shape is ASCII.
    #[inline(always)]
    pub(super) fn take_first_pieces(&mut self, span: &[u8]) -> bool {
        let last_piece = span.len() - PIECE_BYTES;
        if span.len() > FIRST_PIECES * PIECE_BYTES {
            return false;
        }
        self.0[..3 * PIECE_BYTES].copy_from_slice(&span[..3 * PIECE_BYTES]);
        self.0[last_piece..span.len()].copy_from_slice(&span[last_piece..]);
        // SeqCst: the compiler must check the copy, and not the record once more.
        compiler_fence(SeqCst);
        let starts = [START, 8, 16, 24, 32, 40, last_piece, last_piece + 8];
        starts.into_iter().fold(0, |bits, start| bits | self.word(start)) & HIGH_BITS == 0
    }

    #[inline(always)]
    fn word(&self, start: usize) -> u64 {
        self.0[start..].first_chunk().map_or(HIGH_BITS, |&bytes| u64::from_ne_bytes(bytes))
    }

    #[inline(always)]
    pub(super) fn bytes(&self, text_bytes: u8) -> &[u8] {
        &self.0[START..START + usize::from(text_bytes)]
    }

    /// The text, followed by a NUL.
    #[inline(always)]
    pub(super) fn terminated(&mut self, text_bytes: u8) -> &[u8] {
        let end = START + usize::from(text_bytes);
        self.0[end] = 0;
        &self.0[START..=end]
    }
}
