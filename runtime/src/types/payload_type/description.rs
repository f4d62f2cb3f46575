//! All that a declared type says. Its check and its fingerprint are `const`, so a Rust type pays for them at compile
//! time, by the same code that serves a type from C or from a peer.

use std::borrow::Cow;
use std::fmt;

use super::field::{self, Field};
use super::{ANY_SIZE, Typed};
use crate::limits::{MAX_ALIGN_BYTES, MAX_PAYLOAD_BYTES, MAX_TYPE_NAME_BYTES};

pub(super) struct Description {
    pub(super) name: Cow<'static, str>,
    pub(super) content: Content,
}

pub(super) enum Content {
    Struct { size_bytes: usize, align_bytes: usize, fields: Cow<'static, [Field]> },
    Foreign { encoding: String, schema: Vec<u8> },
}

/// The schema of a type from another system. It comes from [`PayloadType::schema`](super::PayloadType::schema).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Schema<'a> {
    encoding: &'a str,
    name: &'a str,
    bytes: &'a [u8],
}

impl<'a> Schema<'a> {
    /// How to understand the bytes, such as `protobuf`.
    pub fn encoding(&self) -> &'a str {
        self.encoding
    }

    /// The type's name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The schema, as its sender gave it.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }
}

impl fmt::Debug for Schema<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of {:?} for {:?}", self.bytes.len(), self.encoding, self.name)
    }
}

impl Description {
    pub(super) const fn of<T: Typed>() -> &'static Self {
        const {
            &Self {
                name: Cow::Borrowed(T::NAME),
                content: Content::Struct {
                    size_bytes: size_of::<T>(),
                    align_bytes: align_of::<T>(),
                    fields: Cow::Borrowed(T::FIELDS),
                },
            }
        }
    }

    pub(super) const fn fields(&self) -> &[Field] {
        match &self.content {
            Content::Struct { fields, .. } => field::as_slice(fields),
            Content::Foreign { .. } => &[],
        }
    }

    pub(super) fn schema(&self) -> Option<Schema<'_>> {
        let Content::Foreign { encoding, schema } = &self.content else {
            return None;
        };
        Some(Schema { encoding, name: &self.name, bytes: schema })
    }

    pub(super) fn payload_bytes(&self) -> u64 {
        match self.content {
            Content::Struct { size_bytes, .. } => size_bytes as u64,
            Content::Foreign { .. } => ANY_SIZE,
        }
    }

    /// Both ends of a link must come to the same figure, so it does not depend on how a build lays its structs out.
    pub(super) fn memory_bytes(&self) -> usize {
        /// The allocations of a type, and its entries in tables.
        const OVERHEAD_BYTES: usize = 512;
        let schema_bytes = self.schema().map_or(0, |schema| schema.bytes.len());
        OVERHEAD_BYTES + schema_bytes + field::memory_bytes(self.fields())
    }

    /// What is wrong with the type, as the end of a sentence that starts with its name.
    pub(super) const fn problem(&self) -> Option<&'static str> {
        const _: () = assert!(MAX_TYPE_NAME_BYTES == 128 && MAX_ALIGN_BYTES == 64);
        if !is_name(field::as_str(&self.name)) {
            return Some("needs a name of 1 to 128 bytes");
        }
        match self.content {
            Content::Foreign { ref encoding, .. } if is_name(encoding.as_str()) => None,
            Content::Foreign { .. } => Some("needs an encoding of 1 to 128 bytes"),
            Content::Struct { size_bytes, align_bytes, .. } => {
                if !align_bytes.is_power_of_two() || align_bytes > MAX_ALIGN_BYTES {
                    Some("needs an alignment that is a power of two, up to 64")
                } else if !size_bytes.is_multiple_of(align_bytes) {
                    Some("needs a size that is a multiple of its alignment")
                } else if size_bytes > MAX_PAYLOAD_BYTES {
                    Some("is larger than a payload may be")
                } else {
                    field::problem(self.fields(), size_bytes)
                }
            }
        }
    }

    /// The description must have no [problem](Self::problem).
    pub(super) const fn fingerprint(&self) -> u64 {
        let hash = Fingerprint::START.bytes(field::as_str(&self.name).as_bytes());
        match &self.content {
            Content::Struct { size_bytes, align_bytes, .. } => {
                field::add_to(hash.number(*align_bytes).number(*size_bytes), self.fields()).0
            }
            // No struct has an alignment of zero.
            Content::Foreign { encoding, schema } => {
                hash.number(0).bytes(encoding.as_bytes()).bytes(schema.as_slice()).0
            }
        }
    }
}

pub(super) const fn is_name(text: &str) -> bool {
    !text.is_empty() && text.len() <= MAX_TYPE_NAME_BYTES
}

/// A hash that can be worked out at compile time, which those of the libraries cannot. It guards against mistakes and
/// not against a peer, who could as well send wrong bytes under the right type.
#[derive(Clone, Copy)]
pub(super) struct Fingerprint(u64);

impl Fingerprint {
    const START: Self = Self(0x1319_8a2e_0370_7344);

    pub(super) const fn number(self, number: usize) -> Self {
        self.word(number as u64)
    }

    /// One step of SplitMix64, which maps different inputs to different outputs.
    const fn word(self, word: u64) -> Self {
        let mut hash = (self.0 ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
        hash = (hash ^ hash >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        hash = (hash ^ hash >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(hash ^ hash >> 31)
    }

    pub(super) const fn bytes(self, mut bytes: &[u8]) -> Self {
        let mut hash = self.number(bytes.len());
        while let Some((word, rest)) = bytes.split_first_chunk() {
            (hash, bytes) = (hash.word(u64::from_le_bytes(*word)), rest);
        }
        while let [first, rest @ ..] = bytes {
            (hash, bytes) = (hash.number(*first as usize), rest);
        }
        hash
    }
}
