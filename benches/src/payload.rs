//! The work that every system does on every message: the sender writes all words of the payload,
//! and the receiver checks them all.

use anyhow::{Result, anyhow};

pub const WORD_BYTES: usize = size_of::<u64>();
pub const CACHE_LINE_BYTES: usize = 64;

pub const SMALL_BYTES: usize = 32;
pub const PAGE_BYTES: usize = 4096;
pub const FRAME_BYTES: usize = 8 << 20;

/// How many frames a sender may be ahead of its receiver, in any system.
pub const FRAMES_IN_FLIGHT: usize = 4;

/// The difference between one word of a payload and the next. It is odd and has many bits set, so
/// that no two words are alike.
pub const WORD_INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;

/// What identifies a message. The stamp is the payload's first word, and the others follow from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Counts from zero in each pass.
    pub sequence: u64,
    /// Whether the message ends the pass.
    pub is_last: bool,
}

impl Stamp {
    /// A message that is a pass by itself.
    pub const ONLY: Self = Self { sequence: 0, is_last: true };

    /// Fills a payload.
    #[inline]
    pub fn write(self, payload: &mut [u8]) {
        let mut value = self.first_word();
        for word in payload.as_chunks_mut().0 {
            *word = value.to_ne_bytes();
            value = value.wrapping_add(WORD_INCREMENT);
        }
    }

    /// A payload for systems that send by copy.
    #[inline]
    pub fn to_bytes<const BYTES: usize>(self) -> [u8; BYTES] {
        let mut payload = [0; BYTES];
        self.write(&mut payload);
        payload
    }

    /// Checks that `payload` is the whole of message `sequence`, and returns its stamp.
    #[inline]
    pub fn check<const BYTES: usize>(payload: &[u8], sequence: u64) -> Result<Self> {
        Self::check_sized(payload, BYTES, sequence)
    }

    /// As [`check`](Self::check), for a size that is not a constant.
    #[inline(always)]
    pub fn check_sized(payload: &[u8], bytes: usize, sequence: u64) -> Result<Self> {
        if payload.len() == bytes {
            let words = payload.as_chunks().0;
            let stamp = Self { sequence, is_last: u64::from_ne_bytes(words[0]) & 1 == 1 };
            let (mut value, mut difference) = (stamp.first_word(), 0);
            for word in words {
                difference |= u64::from_ne_bytes(*word) ^ value;
                value = value.wrapping_add(WORD_INCREMENT);
            }
            if difference == 0 {
                return Ok(stamp);
            }
        }
        Err(mismatch(payload, bytes, sequence))
    }

    /// As [`check`](Self::check), for whichever message the payload says that it is.
    #[inline]
    pub fn check_any<const BYTES: usize>(payload: &[u8]) -> Result<Self> {
        Self::check::<BYTES>(payload, Self::sequence_in(payload).unwrap_or(0))
    }

    /// Which message a payload says that it is, unless it is too short to say.
    #[inline]
    pub fn sequence_in(payload: &[u8]) -> Option<u64> {
        payload.first_chunk().map(|word| u64::from_ne_bytes(*word) >> 1)
    }

    #[inline]
    fn first_word(self) -> u64 {
        self.sequence << 1 | u64::from(self.is_last)
    }
}

#[cold]
fn mismatch(payload: &[u8], bytes: usize, sequence: u64) -> anyhow::Error {
    if payload.len() != bytes {
        return anyhow!("message {sequence} has {} bytes instead of {bytes}", payload.len());
    }
    match Stamp::sequence_in(payload) {
        Some(found) if found != sequence => anyhow!("message {found} came instead of {sequence}"),
        _ => anyhow!("message {sequence} is damaged"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_notices_any_wrong_byte_length_or_sequence() {
        let stamp = Stamp { sequence: 7, is_last: true };
        let payload = stamp.to_bytes::<PAGE_BYTES>();
        assert_eq!(Stamp::check::<PAGE_BYTES>(&payload, 7).unwrap(), stamp);
        assert!(Stamp::check::<PAGE_BYTES>(&payload, 8).is_err());
        assert!(Stamp::check::<PAGE_BYTES>(&payload[..SMALL_BYTES], 7).is_err());
        for index in 0..PAGE_BYTES {
            let mut damaged = payload;
            damaged[index] ^= 1;
            assert!(Stamp::check::<PAGE_BYTES>(&damaged, 7).is_err(), "byte {index}");
        }
    }
}
