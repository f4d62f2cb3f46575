//! The work done on every message, whatever carries it: all words written, all words checked.

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

/// The payload sizes. Each gets its own copy of the loops, so that the length is a constant.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Size {
    Small,
    Page,
    /// A blob of so many bytes, of which the first line is used. Its reply is small.
    Blob(usize),
    /// A blob that is written and read whole.
    Frame,
    /// No payload of ours: the work is one of those in [`actors`](crate::actors).
    Actors,
    /// A small one that is published, to so many subscribers in the follower.
    Published(usize),
    /// A small one as a topic's value, by way of a broker.
    State,
    /// A snapshot of so many topics.
    Snapshot(usize),
    /// Between two hosts.
    Across(Across),
    /// The input of a dataflow job.
    Job(crate::jobs::Task),
    /// A small one, while `top` looks on.
    Watched,
    /// A small one, as the first of a new sender.
    First(Opening),
    /// A small one, between two NUMA nodes.
    Placed(crate::sites::Site),
    /// The input of a command.
    Chore(crate::commands::Chore),
    /// Those of a mixture of messages.
    Traffic(crate::traffic::Traffic),
}

/// What a new sender involves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Opening {
    /// A `Sender`, a publication or a publisher, in a worker, client or node that is open.
    Sender,
    /// Its worker too.
    Worker,
    /// All of its link's memory too, as after some use.
    Resident,
    /// The same, towards a receiver that allows rings as large as a recorder's.
    LargeRing,
}

/// The work between two hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Across {
    RoundTrip,
    Stream,
    Frames,
    Failover,
    Names(usize),
    Idle,
    /// Small messages that stay on one of them.
    Beside,
}

pub const SMALL_BYTES: usize = 32;
pub const PAGE_BYTES: usize = 4096;
pub const FRAME_BYTES: usize = 8 << 20;

/// How many frames may be on their way, in any system.
pub const FRAMES_IN_FLIGHT: usize = 4;

/// The step from one word to the next. It is odd and dense, so that no two words are alike.
pub const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// What a payload says. All of its words follow from this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Counts from zero in each pass.
    pub sequence: u64,
    /// Ends the pass.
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
            value = value.wrapping_add(STEP);
        }
    }

    /// A payload for systems that send by copy.
    #[inline]
    pub fn to_bytes<const BYTES: usize>(self) -> [u8; BYTES] {
        let mut payload = [0; BYTES];
        self.write(&mut payload);
        payload
    }

    /// Checks that `payload` is the whole of message `sequence`.
    #[inline]
    pub fn check<const BYTES: usize>(payload: &[u8], sequence: u64) -> Result<Self> {
        if payload.len() == BYTES {
            let words = payload.as_chunks().0;
            let stamp = Self { sequence, is_last: u64::from_ne_bytes(words[0]) & 1 == 1 };
            let (mut value, mut difference) = (stamp.first_word(), 0);
            for word in words {
                difference |= u64::from_ne_bytes(*word) ^ value;
                value = value.wrapping_add(STEP);
            }
            if difference == 0 {
                return Ok(stamp);
            }
        }
        Err(mismatch(payload, BYTES, sequence))
    }

    #[inline]
    fn first_word(self) -> u64 {
        self.sequence << 1 | u64::from(self.is_last)
    }
}

#[cold]
fn mismatch(payload: &[u8], bytes: usize, sequence: u64) -> anyhow::Error {
    match payload.first_chunk().map(|word| u64::from_ne_bytes(*word) >> 1) {
        _ if payload.len() != bytes => {
            anyhow!("message {sequence} has {} bytes instead of {bytes}", payload.len())
        }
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
