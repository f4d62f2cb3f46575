//! One write to a topic, as it is stored and sent. Integers are little-endian.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 16 | the writer |
//! | 8 | its sequence number |
//! | 8 | its logical clock |
//! | 1 | the kind |
//! | 1 | the topic's length |
//! | the rest | the topic, then the payload |
//!
//! A blob and a declared type go beside these bytes.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::clock::MOST_AHEAD_NS;
use crate::limits::{MAX_TOPIC_BYTES, MAX_VALUE_BYTES};
use crate::types::address::invalid;
use crate::{Blob, Error, PayloadType, Result, Typed};

const HEAD_BYTES: usize = 34;
const KIND_OFFSET: usize = 32;
const TOPIC_LENGTH_OFFSET: usize = 33;

/// What tells one client or one broker from all others, earlier ones under the same name included.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Uuid(#[serde(with = "serde_bytes")] pub [u8; 16]);

impl Uuid {
    pub(super) fn random() -> Self {
        Self(uuid::Uuid::new_v4().into_bytes())
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        uuid::Uuid::from_bytes(self.0).fmt(f)
    }
}

impl fmt::Debug for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What a write does to its topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Its value is kept, and delivered.
    State = 0,
    /// Its value is only delivered. The topic has none afterwards.
    Event = 1,
    /// The topic has no value any more.
    Delete = 2,
}

/// What is written to a topic: bytes, or a blob, which is not copied. Either may have a declared type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Value<'a> {
    pub(super) payload: &'a [u8],
    pub(super) blob: Option<&'a Blob>,
    pub(super) payload_type: Option<&'a PayloadType>,
}

impl<'a> Value<'a> {
    /// A value with its declared type, for [`Update::typed`](super::Update::typed).
    #[inline]
    pub fn typed<T: Typed>(value: &'a T) -> Self {
        Self::from(bytemuck::bytes_of(value)).payload_type(PayloadType::of::<T>())
    }

    /// Declares the type of the bytes or of the blob, for readers to check.
    #[inline]
    #[must_use]
    pub fn payload_type(self, payload_type: &'a PayloadType) -> Self {
        Self { payload_type: Some(payload_type), ..self }
    }

    fn size_bytes(self) -> usize {
        self.blob.map_or(self.payload.len(), Blob::len)
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Value<'a> {
    fn from(payload: &'a T) -> Self {
        Self { payload: payload.as_ref(), ..Self::default() }
    }
}

impl<'a> From<&'a Blob> for Value<'a> {
    fn from(blob: &'a Blob) -> Self {
        Self { blob: Some(blob), ..Self::default() }
    }
}

pub(super) fn check_topic(topic: &[u8]) -> Result<()> {
    match topic.len() {
        0 => Err(invalid("topic", "", "is empty")),
        bytes => Error::check_limit("bytes of topic", bytes, MAX_TOPIC_BYTES),
    }
}

/// A write that has no [`Version`] yet.
#[derive(Clone, Copy, Debug)]
pub(super) struct Draft<'a> {
    pub(super) kind: Kind,
    pub(super) topic: &'a [u8],
    pub(super) value: Value<'a>,
}

impl<'a> Draft<'a> {
    #[inline]
    pub(super) fn new(kind: Kind, topic: &'a [u8], value: Value<'a>) -> Result<Self> {
        check_topic(topic)?;
        Error::check_limit("bytes of value", value.payload.len(), MAX_VALUE_BYTES)?;
        let value = if kind == Kind::Delete { Value::default() } else { value };
        if let Some(declared) = value.payload_type {
            declared.check(Some(declared), value.size_bytes())?;
        }
        Ok(Self { kind, topic, value })
    }

    #[inline]
    pub(super) fn size_bytes(&self) -> usize {
        HEAD_BYTES + self.topic.len() + self.value.payload.len()
    }

    /// Appends the write to `bytes`.
    #[inline]
    pub(super) fn encode(&self, version: Version, bytes: &mut Vec<u8>) {
        let Version { clock, writer, sequence } = version;
        bytes.extend_from_slice(&writer.0);
        bytes.extend_from_slice(&sequence.to_le_bytes());
        bytes.extend_from_slice(&clock.to_le_bytes());
        bytes.extend_from_slice(&[self.kind as u8, self.topic.len() as u8]);
        bytes.extend_from_slice(self.topic);
        bytes.extend_from_slice(self.value.payload);
    }

    pub(super) fn to_write(self, version: Version) -> Write {
        let mut bytes = Vec::with_capacity(self.size_bytes());
        self.encode(version, &mut bytes);
        Write {
            bytes: bytes[..].into(),
            extras: Extras::of(self.value.blob, self.value.payload_type),
        }
    }
}

/// Orders the writes to a topic: the greatest version wins everywhere. The writer and the sequence number say which
/// write it is, since a broker may raise the clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Version {
    pub(super) clock: u64,
    pub(super) writer: Uuid,
    pub(super) sequence: u64,
}

impl Version {
    /// The version of the writer's next write. The new clock is at least `time_ns`, and is past
    /// both this version's clock and `seen`, the greatest that the writer has seen.
    #[inline]
    pub(super) fn next(self, time_ns: u64, seen: u64) -> Self {
        let seen = seen.min(time_ns.saturating_add(MOST_AHEAD_NS));
        Self {
            clock: time_ns.max(self.clock.max(seen).saturating_add(1)),
            sequence: self.sequence + 1,
            ..self
        }
    }

    /// Whether both are of one writer, and this is that writer's earlier write.
    #[inline(always)]
    pub(super) fn was_written_before(self, other: Self) -> bool {
        self.sequence < other.sequence && self.writer == other.writer
    }
}

/// A write that owns its bytes, which are known to be well-formed.
#[derive(Clone, Debug)]
pub(super) struct Write {
    bytes: Bytes,
    extras: Option<Arc<Extras>>,
}

/// What most writes lack, kept apart so that a write stays small.
#[derive(Debug, PartialEq)]
struct Extras {
    blob: Option<Blob>,
    payload_type: Option<PayloadType>,
}

impl Extras {
    #[inline(always)]
    fn of(blob: Option<&Blob>, payload_type: Option<&PayloadType>) -> Option<Arc<Self>> {
        (blob.is_some() || payload_type.is_some())
            .then(|| Arc::new(Self { blob: blob.cloned(), payload_type: payload_type.cloned() }))
    }
}

/// Most writes are small. Stored inline, they need no allocation, and no reference count for two cores
/// to fight over.
#[derive(Clone, Debug)]
enum Bytes {
    Inline([u8; INLINE_BYTES], u8),
    Shared(Arc<[u8]>),
}

const INLINE_BYTES: usize = 102;

impl From<&[u8]> for Bytes {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        let mut inline = [0; INLINE_BYTES];
        match inline.get_mut(..bytes.len()) {
            Some(place) => place.copy_from_slice(bytes),
            None => return Self::Shared(bytes.into()),
        }
        Self::Inline(inline, bytes.len() as u8)
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(bytes, length) => &bytes[..(*length).into()],
            Self::Shared(bytes) => bytes,
        }
    }
}

impl Write {
    /// A copy of the user's arguments for a future to keep. The version is given when the write is sent.
    pub(super) fn unversioned(kind: Kind, topic: &[u8], value: Value<'_>) -> Result<Self> {
        Ok(Draft::new(kind, topic, value)?.to_write(Version::default()))
    }

    /// The tombstone that takes the place of a value whose true deletion has been forgotten.
    pub(super) fn tombstone_for(topic: &[u8], value: Version) -> Self {
        let version = Version { clock: value.clock.saturating_add(1), ..value };
        Draft { kind: Kind::Delete, topic, value: Value::default() }.to_write(version)
    }

    #[inline(always)]
    pub(super) fn view(&self) -> WriteView<'_> {
        let (blob, payload_type) = match self.extras.as_deref() {
            Some(Extras { blob, payload_type }) => (blob.as_ref(), payload_type.as_ref()),
            None => (None, None),
        };
        WriteView { bytes: &self.bytes, blob, payload_type }
    }
}

/// A borrowed write. Its bytes are in private memory, and known to be well-formed.
#[derive(Clone, Copy, Debug)]
pub(super) struct WriteView<'a> {
    bytes: &'a [u8],
    pub(super) blob: Option<&'a Blob>,
    pub(super) payload_type: Option<&'a PayloadType>,
}

impl<'a> WriteView<'a> {
    /// Gives nothing if the bytes are malformed.
    #[inline(always)]
    pub(super) fn check(
        bytes: &'a [u8],
        blob: Option<&'a Blob>,
        payload_type: Option<&'a PayloadType>,
    ) -> Option<Self> {
        let [.., kind, topic_bytes] = *bytes.first_chunk::<HEAD_BYTES>()?;
        let value_bytes = bytes.len().checked_sub(HEAD_BYTES + usize::from(topic_bytes))?;
        let has_sound_type = payload_type.is_none_or(|declared| {
            kind != Kind::Delete as u8 && declared.fits(blob.map_or(value_bytes, Blob::len))
        });
        (kind <= Kind::Delete as u8 && value_bytes <= MAX_VALUE_BYTES && has_sound_type)
            .then_some(Self { bytes, blob, payload_type })
    }

    #[inline(always)]
    pub(super) fn to_write(self) -> Write {
        Write { bytes: self.bytes.into(), extras: Extras::of(self.blob, self.payload_type) }
    }

    /// The same write, with another copy of its type.
    pub(super) fn with_type(self, payload_type: &'a PayloadType) -> Self {
        Self { payload_type: Some(payload_type), ..self }
    }

    #[inline(always)]
    pub(super) fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    #[inline(always)]
    pub(super) fn version(self) -> Version {
        let [writer, numbers] = self.bytes[..KIND_OFFSET].as_chunks::<16>().0 else {
            unreachable!("the head was checked");
        };
        let numbers = u128::from_le_bytes(*numbers);
        Version { clock: (numbers >> 64) as u64, writer: Uuid(*writer), sequence: numbers as u64 }
    }

    #[inline(always)]
    pub(super) fn kind(self) -> Kind {
        match self.bytes[KIND_OFFSET] {
            0 => Kind::State,
            1 => Kind::Event,
            _ => Kind::Delete,
        }
    }

    /// Whether the topic has a value after this write.
    #[inline(always)]
    pub(super) fn has_value(self) -> bool {
        self.kind() == Kind::State
    }

    #[inline(always)]
    pub(super) fn topic(self) -> &'a [u8] {
        &self.bytes[HEAD_BYTES..][..self.bytes[TOPIC_LENGTH_OFFSET].into()]
    }

    #[inline(always)]
    pub(super) fn payload(self) -> &'a [u8] {
        &self.bytes[HEAD_BYTES + self.topic().len()..]
    }

    #[inline(always)]
    pub(super) fn blob_bytes(self) -> usize {
        self.blob.map_or(0, Blob::len)
    }

    #[inline(always)]
    pub(super) fn size_bytes(self) -> usize {
        self.bytes.len() + self.blob_bytes()
    }

    pub(super) fn draft(self) -> Draft<'a> {
        Draft {
            kind: self.kind(),
            topic: self.topic(),
            value: Value {
                payload: self.payload(),
                blob: self.blob,
                payload_type: self.payload_type,
            },
        }
    }

    pub(super) fn with_clock(self, clock: u64) -> Write {
        self.draft().to_write(Version { clock, ..self.version() })
    }

    /// What a table stores for this write. An event is stored as a deletion, since it leaves no value.
    #[inline(always)]
    pub(super) fn to_stored(self) -> Write {
        match self.kind() {
            Kind::Event => {
                Draft { kind: Kind::Delete, topic: self.topic(), value: Value::default() }
                    .to_write(self.version())
            }
            _ => self.to_write(),
        }
    }

    /// Replaces `stored` with [`to_stored`](Self::to_stored), in place if both writes are small.
    #[inline(always)]
    pub(super) fn store_in(self, stored: &mut Write) {
        let old = stored.view();
        let keeps_extras =
            self.blob.is_none() && old.blob.is_none() && self.payload_type == old.payload_type;
        if !keeps_extras || self.kind() == Kind::Event {
            *stored = self.to_stored();
        } else if let Bytes::Inline(bytes, length) = &mut stored.bytes
            && self.bytes.len() <= INLINE_BYTES
        {
            bytes[..self.bytes.len()].copy_from_slice(self.bytes);
            *length = self.bytes.len() as u8;
        } else {
            stored.bytes = self.bytes.into();
        }
    }
}

impl PartialEq for Write {
    fn eq(&self, other: &Self) -> bool {
        *self.bytes == *other.bytes && self.extras == other.extras
    }
}

impl Eq for Write {}
