//! What clients and brokers say to each other. The action holds the protocol's version, and the flag
//! says what the payload is.

use std::slice;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::record::{Record, Uuid};
use crate::{Blob, Packet, cbor};

pub(super) const ACTION: &str = "nearwire.state.1";

/// Any positive flag is the number of the request that a value answers.
const RECORDS: i64 = 0;
const CONTROL: i64 = -1;
const WRITE: i64 = -2;
const WRITE_AND_CONFIRM: i64 = -3;

pub(super) const fn write_flag(wants_confirmation: bool) -> i64 {
    if wants_confirmation { WRITE_AND_CONFIRM } else { WRITE }
}

#[derive(Clone, Debug)]
pub(super) enum Frame {
    /// From a writer.
    Write {
        record: Record,
        wants_confirmation: bool,
    },
    /// To a subscriber, which acknowledges it.
    Records(Batch),
    /// The answer to a [`Control::Get`]. It may be a tombstone.
    Value {
        request: u64,
        record: Option<Record>,
    },
    Control(Box<Control>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Topics {
    All,
    Named(Vec<ByteBuf>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Control {
    /// Subscribes, and is the first probe. A peer is subscribed to in turn.
    Hello {
        topics: Topics,
        is_peer: bool,
    },
    /// Updates follow from here on: for each writer that is listed, those after that number.
    Welcome {
        broker: Uuid,
        clock: u64,
        marks: Vec<(Uuid, u64)>,
    },
    Probe,
    Alive {
        clock: u64,
    },
    /// So many more frames of records are done with.
    Ack {
        frames: u64,
    },
    /// The subscription has ended, because too much was unacknowledged.
    FellBehind,
    /// Asks for a snapshot, in place of any that is under way. Updates wait until it has been sent.
    Sync {
        number: u64,
    },
    SyncBegin {
        number: u64,
        topics: u64,
    },
    SyncEnd {
        number: u64,
    },
    Get {
        request: u64,
        topic: ByteBuf,
    },
    /// `lost_to` is the clock of another writer's value that was there, and stays.
    Confirmed {
        sequence: u64,
        lost_to: Option<u64>,
    },
    Refused {
        sequence: u64,
        problem: String,
    },
}

impl From<Control> for Frame {
    fn from(control: Control) -> Self {
        Self::Control(Box::new(control))
    }
}

/// Why a record is in a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// It is its writer's next.
    InTurn = 0,
    /// It reached the broker after later ones of its writer, or in a peer's snapshot.
    Late = 1,
    /// It is part of a snapshot.
    Element = 2,
    /// It is no write: the broker has missed some of its writer's, up to its sequence number.
    Mark = 3,
}

const HAS_BLOB: u8 = 4;

/// Records, each after its length (4 bytes) and its place (1).
#[derive(Clone, Debug, Default)]
pub(super) struct Batch {
    pub(super) bytes: Vec<u8>,
    pub(super) blobs: Vec<Blob>,
}

impl Batch {
    #[inline]
    pub(super) fn push(&mut self, place: Place, record: &Record) {
        let [a, b, c, d] = (record.bytes().len() as u32).to_le_bytes();
        self.bytes.extend_from_slice(&[
            a,
            b,
            c,
            d,
            place as u8 | if record.blob.is_some() { HAS_BLOB } else { 0 },
        ]);
        self.bytes.extend_from_slice(record.bytes());
        self.blobs.extend(record.blob.as_deref().cloned());
    }

    /// Whether it should go now. It then fits a default ring, unless one record is large.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.bytes.len() >= 24 << 10 || self.blobs.len() >= 16
    }

    /// It ends at the first that is malformed.
    #[inline]
    pub(super) fn records(&self) -> impl Iterator<Item = (Place, Record)> {
        let (mut rest, mut blobs) = (&self.bytes[..], self.blobs.iter());
        std::iter::from_fn(move || {
            let (&[a, b, c, d, place], after) = rest.split_first_chunk()?;
            let bytes;
            (bytes, rest) = after.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)?;
            let blob = if place & HAS_BLOB != 0 { Some(blobs.next()?) } else { None };
            let place =
                [Place::InTurn, Place::Late, Place::Element, Place::Mark][usize::from(place & 3)];
            Some((place, Record::read(bytes, blob)?))
        })
    }
}

impl Frame {
    pub(super) fn write(&self, packet: &mut Packet) -> Result<(), String> {
        fn parts(record: &Record) -> (&[u8], &[Blob]) {
            (record.bytes(), record.blob.as_deref().map_or(&[], slice::from_ref))
        }
        let (payload, blobs);
        (packet.flag, (payload, blobs)) = match self {
            Self::Write { record, wants_confirmation } => {
                (write_flag(*wants_confirmation), parts(record))
            }
            Self::Records(batch) => (RECORDS, (&batch.bytes[..], &batch.blobs[..])),
            Self::Value { request, record } => {
                (*request as i64, record.as_ref().map(parts).unwrap_or_default())
            }
            Self::Control(control) => {
                (cbor::encode(control, &mut packet.payload).map(|()| CONTROL)?, Default::default())
            }
        };
        packet.action.push_str(ACTION);
        packet.payload.extend_from_slice(payload);
        packet.blobs.extend_from_slice(blobs);
        Ok(())
    }

    #[inline]
    pub(super) fn read(
        action: &str,
        flag: i64,
        payload: &[u8],
        blobs: &[Blob],
    ) -> Result<Self, String> {
        let record = || Record::read(payload, blobs.first()).ok_or("its record is malformed");
        Ok(match flag {
            _ if action != ACTION => {
                return Err(format!(
                    "its action is not {ACTION:?}: use a state client of this release"
                ));
            }
            WRITE | WRITE_AND_CONFIRM => {
                Self::Write { record: record()?, wants_confirmation: flag == WRITE_AND_CONFIRM }
            }
            RECORDS => Self::Records(Batch { bytes: payload.into(), blobs: blobs.into() }),
            CONTROL => Self::Control(cbor::decode(payload)?),
            1.. => Self::Value {
                request: flag as u64,
                record: (!payload.is_empty()).then(record).transpose()?,
            },
            _ => return Err("its flag is unknown".into()),
        })
    }
}
