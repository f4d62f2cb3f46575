//! Finding a short text, such as an action or a worker's name, in a hash table within a few nanoseconds.
//!
//! Real programs change text with every message, and a branch on its length would then be mispredicted. So texts
//! fall into two classes, and within a class each takes the same instructions: loads that overlap where the text is
//! short.

use std::hint::select_unpredictable;

/// A text of up to this length is compared by its key alone.
const SHORT_BYTES: usize = 16;

const LONG_OUTLINE: u32 = SHORT_BYTES as u32 + 1;

/// Bits that no outline has, for a table to mark keys with.
pub(crate) const SPARE_OUTLINE_BITS: [u32; 3] = [1 << 5, 1 << 6, 1 << 7];

/// No text has it.
pub(crate) const NO_OUTLINE: u32 = LONG_OUTLINE + 1;

/// A longer one is read as this many pieces of 16 bytes, and then as many more as it needs.
const FIRST_PIECES: usize = 4;

/// Digits of pi, each word with a byte that UTF-8 never has. So no text can cancel one and zero a product.
const SALTS: [u64; 2 * FIRST_PIECES] = [
    0x243f_6af8_85a3_08d3,
    0x1319_8a2e_f970_7344,
    0xa409_fa22_299f_31d0,
    0x082e_fa98_ec4e_6c89,
    0x4528_21fb_38d0_1377,
    0xbe54_66cf_fce9_0c6c,
    0xc0ac_29b7_c97c_50dd,
    0x3f84_fdb5_b547_0917,
];

/// What a table keeps of a text, besides the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TextKey {
    /// With `outline`, these say all of a short text. A long one has zeros.
    pub(crate) words: [u64; 2],
    /// For a short text its length and its first, middle and last byte. For a long one, a length that no short has.
    pub(crate) outline: u32,
    /// The hash covers every byte of the text.
    pub(crate) hash: u64,
}

impl TextKey {
    #[inline(always)]
    pub(crate) fn of(text: &[u8]) -> Self {
        if is_short(text) {
            let (words, outline) = (short_words(text), short_outline(text));
            // The outline repeats bytes of the words. In this place it cancels none that the second word lacks.
            let first = words[0] ^ u64::from(outline) << 32;
            Self { words, outline, hash: mix(first ^ SALTS[0], words[1] ^ SALTS[1]) }
        } else {
            Self { words: [0; 2], outline: LONG_OUTLINE, hash: long_hash(text) }
        }
    }
}

#[inline(always)]
pub(crate) fn is_short(text: &[u8]) -> bool {
    text.len() <= SHORT_BYTES
}

/// Multiplies, and folds the high half of the product onto the low.
#[inline(always)]
pub(crate) fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

/// An outline says all of a text of up to three bytes.
#[inline(always)]
fn short_outline(text: &[u8]) -> u32 {
    let (Some(&first), Some(&last)) = (text.first(), text.last()) else {
        return 0;
    };
    u32::from_le_bytes([text.len() as u8, first, text[text.len() / 2], last])
}

/// They say all of a text of 4 to 16 bytes, given its length.
#[inline(always)]
fn short_words(text: &[u8]) -> [u64; 2] {
    // One of the two is the text, and the other is zeros.
    let long = select_unpredictable(text.len() >= 8, text, &[0; 8]);
    let medium = select_unpredictable((4..8).contains(&text.len()), text, &[0; 4]);
    let join = |long: Option<&[u8; 8]>, medium: Option<&[u8; 4]>| {
        long.map_or(0, |&bytes| u64::from_ne_bytes(bytes))
            | medium.map_or(0, |&bytes| u32::from_ne_bytes(bytes).into())
    };
    [join(long.first_chunk(), medium.first_chunk()), join(long.last_chunk(), medium.last_chunk())]
}

/// The piece with this number, or the last 16 bytes if it would pass the end. The text is long.
#[inline(always)]
fn piece(text: &[u8], number: usize) -> u128 {
    let start = (16 * number).min(text.len() - 16);
    text[start..].first_chunk().map_or(0, |&bytes| u128::from_ne_bytes(bytes))
}

#[inline(always)]
fn long_hash(text: &[u8]) -> u64 {
    let mixed = |number: usize, salt: usize, before: u64| {
        let piece = piece(text, number);
        mix(piece as u64 ^ SALTS[salt], (piece >> 64) as u64 ^ SALTS[salt + 1] ^ before)
    };
    let mut hash = text.len() as u64;
    for number in 0..FIRST_PIECES {
        hash ^= mixed(number, 2 * number, 0);
    }
    for number in FIRST_PIECES..text.len().div_ceil(16) {
        hash = mixed(number, 0, hash);
    }
    hash
}

/// Compares a long text with another.
#[inline(always)]
pub(crate) fn long_texts_are_equal(text: &[u8], other: &[u8]) -> bool {
    if text.len() != other.len() || is_short(text) {
        return false;
    }
    let mut difference = 0;
    for number in 0..FIRST_PIECES {
        difference |= piece(text, number) ^ piece(other, number);
    }
    let first_bytes = 16 * FIRST_PIECES;
    difference == 0 && (text.len() <= first_bytes || text[first_bytes..] == other[first_bytes..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_any_byte_of_a_text_of_any_length_is_noticed() {
        for length in 1..=255 {
            let text = vec![b'a'; length];
            assert_ne!(TextKey::of(&text).hash, TextKey::of(&text[1..]).hash);
            assert_eq!(long_texts_are_equal(&text, &text.clone()), !is_short(&text));
            for at in 0..length {
                let mut other = text.clone();
                other[at] = b'b';
                let (key, other_key) = (TextKey::of(&text), TextKey::of(&other));
                assert_ne!(key.hash, other_key.hash, "byte {at} of {length}");
                assert!(!long_texts_are_equal(&text, &other), "byte {at} of {length}");
                let differs = (key.words, key.outline) != (other_key.words, other_key.outline);
                assert_eq!(differs, is_short(&text), "byte {at} of {length}");
            }
        }
    }
}
