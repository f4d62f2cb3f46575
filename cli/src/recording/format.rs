//! What a recording says beyond MCAP itself. docs/recording.md describes it, and users keep such files:
//! every later release must read this version.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use mcap::records::Channel;
use nearwire::PayloadType;
use nearwire::limits::MAX_ACTION_BYTES;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

const VERSION: &str = "1";

/// The key in a channel's metadata that makes it ours.
const VERSION_KEY: &str = "nearwire.version";

/// The key of a plain channel's [`Label`], as JSON.
const LABEL_KEY: &str = "nearwire.label";

/// The most that one message takes with its blobs, and one chunk of another tool's file.
pub(super) const MAX_RECORD_BYTES: usize = 4 << 30;

/// The opcode of a checksum record, from those that MCAP leaves to applications. One stands before each schema,
/// channel and message, so that each can be trusted by itself: the checksum at the end of a file is lost in a cut.
pub(super) const CHECKSUM_OPCODE: u8 = 0x80;

/// The start of a checksum record's content, which tells it from another tool's record with that opcode.
const CHECKSUM_TAG: [u8; 4] = *b"nwck";

/// The content of a checksum record: the tag, and the CRC-32 of the next record's opcode and content.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Checksum(pub(super) [u8; 8]);

impl Checksum {
    /// For a record whose content is these parts.
    pub(super) fn of(opcode: u8, parts: &[&[u8]]) -> Self {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&[opcode]);
        parts.iter().for_each(|part| hasher.update(part));
        let mut content = [0; 8];
        content[..4].copy_from_slice(&CHECKSUM_TAG);
        content[4..].copy_from_slice(&hasher.finalize().to_le_bytes());
        Self(content)
    }

    /// Gives nothing for a record of another kind.
    pub(super) fn parse(opcode: u8, content: &[u8]) -> Option<Self> {
        let is_ours = opcode == CHECKSUM_OPCODE && content.starts_with(&CHECKSUM_TAG);
        content.try_into().ok().filter(|_| is_ours).map(Self)
    }
}

/// All of a message but its bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Label {
    pub(super) from: String,
    pub(super) action: String,
    pub(super) flag: i64,
    pub(super) priority: u8,
    /// Set for a struct, and not for a type with a foreign schema.
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    pub(super) payload_type: Option<DeclaredType>,
    /// The id of the schema that has the struct's fields, or that is the foreign schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) schema: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct DeclaredType {
    name: String,
    size: usize,
    align: usize,
}

impl From<&PayloadType> for DeclaredType {
    fn from(it: &PayloadType) -> Self {
        Self { name: it.name().into(), size: it.size_bytes(), align: it.align_bytes() }
    }
}

impl DeclaredType {
    pub(super) fn check(&self) -> nearwire::Result<PayloadType> {
        PayloadType::new(&self.name, self.size, self.align)
    }
}

/// A message's data on a wrapped channel, as CBOR.
#[derive(Serialize, Deserialize)]
pub(super) struct Wrapped<'a, Bytes = ByteBuf> {
    pub(super) label: Cow<'a, Label>,
    pub(super) payload: Bytes,
    pub(super) blobs: Vec<Bytes>,
}

/// What the data of a channel's messages is.
pub(super) enum Content {
    /// The payload, and all have this label.
    Plain(Label),
    /// A [`Wrapped`].
    Wrapped,
}

impl Content {
    /// Its channel's message encoding and metadata.
    pub(super) fn describe(&self) -> Result<(&'static str, BTreeMap<String, String>)> {
        let mut metadata = BTreeMap::from([(VERSION_KEY.into(), VERSION.into())]);
        let Self::Plain(label) = self else { return Ok(("cbor", metadata)) };
        metadata.insert(LABEL_KEY.into(), serde_json::to_string(label)?);
        Ok(("", metadata))
    }

    /// A channel of another tool is plain, and has the name of its schema as the action. If that schema
    /// `can_be_type`, it is the messages' type too.
    pub(super) fn of(channel: &Channel, schema: &str, can_be_type: bool) -> Result<Self> {
        check_version(channel)?;
        let Channel { metadata, topic, .. } = channel;
        if !metadata.contains_key(VERSION_KEY) {
            let (from, priority) = (String::new(), nearwire::Priority::Normal as u8);
            let action = schema[..schema.floor_char_boundary(MAX_ACTION_BYTES)].into();
            let (payload_type, schema) = (None, can_be_type.then_some(channel.schema_id));
            return Ok(Self::Plain(Label {
                from,
                action,
                flag: 0,
                priority,
                payload_type,
                schema,
            }));
        }
        let Some(label) = metadata.get(LABEL_KEY) else { return Ok(Self::Wrapped) };
        serde_json::from_str(label)
            .map(Self::Plain)
            .with_context(|| format!("the label of the channel {topic:?} is damaged"))
    }
}

/// Refuses a channel of a later release.
pub(super) fn check_version(channel: &Channel) -> Result<()> {
    match channel.metadata.get(VERSION_KEY) {
        Some(other) if other != VERSION => bail!(
            "it has version {other:?} of the format, and this release reads {VERSION}: \
             upgrade nearwire, unless the file is damaged"
        ),
        _ => Ok(()),
    }
}
