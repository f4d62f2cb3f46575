//! What can be a key, and how each kind is held, compared and hashed.

use std::fmt::Debug;
use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What can pass between ranks: any type that serde writes and reads without being told its shape.
/// That leaves out `untagged` enums, `flatten` and `skip_serializing_if`.
pub trait Data: Serialize + DeserializeOwned + 'static {}

impl<T: Serialize + DeserializeOwned + 'static> Data for T {}

/// The key of an object: `str`, `[u8]`, or any [`Data`] that is `Clone + Debug + Eq + Hash`.
///
/// Prefer `str` and `[u8]` to `String` and `Vec<u8>`: sending needs no allocation, and a key of up to
/// 15 bytes is held in place.
pub trait Key: Keyed {}

impl<K: Keyed + ?Sized> Key for K {}

/// It cannot be named outside the crate.
pub trait Keyed: 'static {
    type Stored;
    /// The form that is looked up. Equal keys have equal probes.
    type Probe<'a>: Copy + Eq + Hash;
    /// The form that is read from a record.
    type Read<'a>: serde::Deserialize<'a> + std::borrow::Borrow<Self>;

    fn probe(&self) -> Self::Probe<'_>;
    fn probe_of(stored: &Self::Stored) -> Self::Probe<'_>;
    fn matches(probe: Self::Probe<'_>, stored: &Self::Stored) -> bool;
    fn store(&self) -> Self::Stored;
    fn view(stored: &Self::Stored) -> &Self;
    fn written(&self) -> impl Serialize;
    fn describe(&self) -> String;
}

/// The rank that owns a key.
#[inline]
pub(crate) fn owner<K: Key + ?Sized>(key: &K, size: usize) -> usize {
    let hash = FixedState::with_seed(0).hash_one(key.probe());
    ((u128::from(hash) * size as u128) >> 64) as usize
}

/// Differs between two builds that would give a key different owners.
pub(crate) fn fingerprint() -> usize {
    owner(&(1u64, "one".to_owned(), vec![1u32; 20]), u32::MAX as usize)
}

impl<K: Data + Clone + Debug + Eq + Hash> Keyed for K {
    type Stored = K;
    type Probe<'a> = &'a K;
    type Read<'a> = K;

    #[inline]
    fn probe(&self) -> &K {
        self
    }

    #[inline]
    fn probe_of(stored: &K) -> &K {
        stored
    }

    #[inline]
    fn matches(probe: &K, stored: &K) -> bool {
        probe == stored
    }

    #[inline]
    fn store(&self) -> K {
        self.clone()
    }

    #[inline]
    fn view(stored: &K) -> &K {
        stored
    }

    #[inline]
    fn written(&self) -> impl Serialize {
        self
    }

    fn describe(&self) -> String {
        format!("{self:?}")
    }
}

/// A short key is its bytes, zeros, and its length in the last byte: it compares as one number,
/// and no pointer is followed.
#[derive(Debug)]
pub enum Bytes {
    Short([u8; 16]),
    Long(Box<[u8]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BytesProbe<'a> {
    Short(u128),
    Long(&'a [u8]),
}

impl Hash for BytesProbe<'_> {
    #[inline(always)]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        match *self {
            Self::Short(number) => state.write_u128(number),
            Self::Long(bytes) => state.write(bytes),
        }
    }
}

/// Reads with loads that overlap, since a branch on the length is mispredicted for every other word.
#[inline(always)]
fn probe_bytes(bytes: &[u8]) -> BytesProbe<'_> {
    let length = bytes.len();
    let (low, high) = match length {
        0 => (0, 0),
        1..4 => {
            let byte = |at: usize| u64::from(bytes[at]) << (8 * at);
            (byte(0) | byte(length / 2) | byte(length - 1), 0)
        }
        4..16 => {
            let quad = |wanted: usize| {
                let at = wanted.min(length - 4);
                let quad = u32::from_le_bytes(bytes[at..at + 4].try_into().expect("four bytes"));
                u64::from(quad).unbounded_shr(8 * (wanted - at) as u32)
            };
            (quad(0) | quad(4) << 32, quad(8) | quad(12) << 32)
        }
        _ => return BytesProbe::Long(bytes),
    };
    BytesProbe::Short(u128::from(low) | u128::from(high | (length as u64) << 56) << 64)
}

struct AsBytes<'a>(&'a [u8]);

impl Serialize for AsBytes<'_> {
    #[inline]
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl Keyed for [u8] {
    type Stored = Bytes;
    type Probe<'a> = BytesProbe<'a>;
    type Read<'a> = &'a [u8];

    #[inline(always)]
    fn probe(&self) -> BytesProbe<'_> {
        probe_bytes(self)
    }

    #[inline]
    fn probe_of(stored: &Bytes) -> BytesProbe<'_> {
        match stored {
            Bytes::Short(bytes) => BytesProbe::Short(u128::from_le_bytes(*bytes)),
            Bytes::Long(bytes) => BytesProbe::Long(bytes),
        }
    }

    #[inline(always)]
    fn matches(probe: BytesProbe<'_>, stored: &Bytes) -> bool {
        probe == Self::probe_of(stored)
    }

    #[inline]
    fn store(&self) -> Bytes {
        match self.probe() {
            BytesProbe::Short(number) => Bytes::Short(number.to_le_bytes()),
            BytesProbe::Long(bytes) => Bytes::Long(bytes.into()),
        }
    }

    #[inline]
    fn view(stored: &Bytes) -> &[u8] {
        match stored {
            Bytes::Short(bytes) => &bytes[..bytes[15].into()],
            Bytes::Long(bytes) => bytes,
        }
    }

    #[inline]
    fn written(&self) -> impl Serialize {
        AsBytes(self)
    }

    fn describe(&self) -> String {
        format!("\"{}\"", self.escape_ascii())
    }
}

impl Keyed for str {
    type Stored = Bytes;
    type Probe<'a> = BytesProbe<'a>;
    type Read<'a> = &'a str;

    #[inline(always)]
    fn probe(&self) -> BytesProbe<'_> {
        self.as_bytes().probe()
    }

    #[inline]
    fn probe_of(stored: &Bytes) -> BytesProbe<'_> {
        <[u8]>::probe_of(stored)
    }

    #[inline(always)]
    fn matches(probe: BytesProbe<'_>, stored: &Bytes) -> bool {
        <[u8]>::matches(probe, stored)
    }

    #[inline]
    fn store(&self) -> Bytes {
        self.as_bytes().store()
    }

    #[inline]
    fn view(stored: &Bytes) -> &str {
        str::from_utf8(<[u8]>::view(stored)).expect("it was stored from text")
    }

    #[inline]
    fn written(&self) -> impl Serialize {
        self
    }

    fn describe(&self) -> String {
        format!("{self:?}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_of_every_length_come_back_and_differ_from_their_neighbours() {
        let text: Vec<u8> = (200..240).collect();
        for length in 0..text.len() {
            let (key, stored) = (&text[..length], text[..length].store());
            assert_eq!(<[u8]>::view(&stored), key);
            assert!(<[u8]>::matches(key.probe(), &stored));
            assert!(!<[u8]>::matches([key, &[0]].concat()[..].probe(), &stored));
        }
    }
}
