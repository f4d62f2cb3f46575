//! What crosses a port: `nw`, the version as two little-endian bytes, a head in the format of
//! `postcard`, and for a segment its body.

use serde::{Deserialize, Serialize};

use crate::Items;

/// The version of all in this crate. Only bridges with the same one can talk.
pub const VERSION: u16 = 2;

/// The largest frame. It fits one of Zenoh's batches.
pub const MAX_FRAME_BYTES: usize = 60 << 10;

/// The longest name of a host.
pub const MAX_HOST_BYTES: usize = 64;

/// The largest body, which leaves room for any head.
pub(crate) const MAX_BODY_BYTES: usize = MAX_FRAME_BYTES - 128;

/// How many bridges may pass one frame on.
pub(crate) const MAX_HOPS: u8 = 8;

/// No honest counter gets so far, so adding to one that is below cannot overflow.
const MAX_COUNT: u64 = 1 << 62;

const MAGIC: [u8; 2] = *b"nw";

/// One run of a bridge. It is random.
pub type BridgeId = u64;

/// One port of one run. It is random.
pub type PortId = u64;

/// Why a frame was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// It is not one that a bridge makes.
    #[error("it is malformed")]
    Malformed,
    /// It has so many bytes.
    #[error("its {0} bytes are past the limit of {MAX_FRAME_BYTES}")]
    Oversized(usize),
    /// It has this version.
    #[error(
        "it has version {0} and this bridge has version {VERSION}: run one release on every host"
    )]
    Version(u16),
    /// It names one host too many.
    #[error("its host is past the limit of {} hosts", crate::MAX_HOSTS)]
    TooManyHosts,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Head<'a> {
    /// To all on a port: the bridges that its sender is, or has a route to.
    Beacon {
        port: PortId,
        #[serde(borrow)]
        bridges: Vec<Sighting<'a>>,
    },
    Segment(Segment),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Sighting<'a> {
    pub(crate) bridge: BridgeId,
    pub(crate) host: &'a str,
    /// The number of that bridge's latest beacon.
    pub(crate) count: u64,
    /// How many bridges lie between, with the beacon's sender.
    pub(crate) hops: u8,
}

/// A part of a stream, or only an answer.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub(crate) from: BridgeId,
    pub(crate) to: BridgeId,
    /// Where it last left, and so where to answer.
    pub(crate) port: PortId,
    pub(crate) hops: u8,
    /// Each joining of the two has a higher one than the last.
    pub(crate) era: u64,
    /// The body's number in the stream, from 1, or zero if there is none.
    pub(crate) sequence: u64,
    /// Counts what wants an answer, resends too. It is zero for what does not.
    pub(crate) serial: u64,
    /// The last body that was taken, and the highest serial that was seen.
    pub(crate) acknowledged: u64,
    pub(crate) echo: u64,
}

impl Head<'_> {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(MAX_FRAME_BYTES - MAX_BODY_BYTES);
        bytes.extend(MAGIC.into_iter().chain(VERSION.to_le_bytes()));
        postcard::to_extend(self, bytes).expect("a vector grows")
    }

    fn is_sound(&self, body: &[u8]) -> bool {
        match self {
            Self::Beacon { bridges, .. } => {
                let is_sound = |each: &Sighting<'_>| {
                    (1..=MAX_HOST_BYTES).contains(&each.host.len())
                        && each.count < MAX_COUNT
                        && each.hops <= MAX_HOPS
                };
                body.is_empty() && bridges.iter().all(is_sound)
            }
            Self::Segment(Segment { hops, era, sequence, .. }) => {
                *hops <= MAX_HOPS
                    && (1..MAX_COUNT).contains(era)
                    && body.is_empty() == (*sequence == 0)
            }
        }
    }
}

/// A frame that has been checked, down to the form of each item.
#[derive(Debug)]
pub struct Frame<'a> {
    pub(crate) head: Head<'a>,
    pub(crate) body: &'a [u8],
    /// What its body holds.
    pub items: Items<'a>,
}

impl<'a> Frame<'a> {
    /// Checks bytes from the network.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Refusal> {
        if bytes.len() > MAX_FRAME_BYTES {
            return Err(Refusal::Oversized(bytes.len()));
        }
        let start = bytes.strip_prefix(&MAGIC).and_then(<[u8]>::split_first_chunk);
        let (&version, rest) = start.ok_or(Refusal::Malformed)?;
        if version != VERSION.to_le_bytes() {
            return Err(Refusal::Version(u16::from_le_bytes(version)));
        }
        match postcard::take_from_bytes::<Head<'_>>(rest) {
            Ok((head, body)) if head.is_sound(body) => {
                Ok(Self { head, body, items: Items::check(body)? })
            }
            _ => Err(Refusal::Malformed),
        }
    }
}
