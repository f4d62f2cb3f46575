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

/// All of a message but its bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Label {
    pub(super) from: String,
    pub(super) action: String,
    pub(super) flag: i64,
    pub(super) priority: u8,
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    pub(super) payload_type: Option<DeclaredType>,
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

    /// A channel of another tool is plain, and has the name of its schema as the action.
    pub(super) fn of(channel: &Channel, schema: &str) -> Result<Self> {
        let Channel { metadata, topic, .. } = channel;
        match (metadata.get(VERSION_KEY).map(String::as_str), metadata.get(LABEL_KEY)) {
            (None, _) => {
                let (from, priority) = (String::new(), nearwire::Priority::Normal as u8);
                let action = schema[..schema.floor_char_boundary(MAX_ACTION_BYTES)].into();
                Ok(Self::Plain(Label { from, action, flag: 0, priority, payload_type: None }))
            }
            (Some(VERSION), None) => Ok(Self::Wrapped),
            (Some(VERSION), Some(label)) => serde_json::from_str(label)
                .map(Self::Plain)
                .with_context(|| format!("the label of the channel {topic:?} is damaged")),
            (Some(other), _) => bail!(
                "it has version {other:?} of the format, and this release reads {VERSION}: upgrade nearwire"
            ),
        }
    }
}
