//! What clients and brokers say to each other. The action holds the protocol's version, and the flag
//! says what the payload is.

use std::slice;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::record::{Record, Uuid, View};
use crate::types::cbor;
use crate::{Blob, Packet};

pub(super) const ACTION: &str = "nearwire.state.1";

/// That of writes, which starts so that a broker's host joins them into one batch.
pub(super) const WRITES: &str = "nearwire.join.state.1";

/// Any positive flag is the number of the request that a value answers.
const RECORDS: i64 = 0;
const CONTROL: i64 = -1;

#[derive(Clone, Debug)]
pub(super) enum Frame {
    /// From a writer.
    Writes(Batch),
    /// To a subscriber, which acknowledges it.
    Records(Batch),
    /// The answer to a [`Control::Get`]. It may be a tombstone.
    Value {
        request: u64,
        record: Option<Box<Record>>,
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
    /// `has_forgotten` says that its snapshots may lack the tombstones of deleted topics.
    Welcome {
        broker: Uuid,
        clock: u64,
        marks: Vec<(Uuid, u64)>,
        has_forgotten: bool,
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
    /// It comes from its writer, who waits for a confirmation.
    ToConfirm = 4,
}

const HAS_BLOB: u8 = 8;

/// What comes before a record in a batch.
#[inline(always)]
pub(super) fn prefix(place: Place, record_bytes: usize, has_blob: bool) -> [u8; 5] {
    let [a, b, c, d] = (record_bytes as u32).to_le_bytes();
    [a, b, c, d, place as u8 | if has_blob { HAS_BLOB } else { 0 }]
}

/// Records, each after its length (4 bytes) and its place (1).
#[derive(Clone, Debug, Default)]
pub(super) struct Batch {
    pub(super) bytes: Vec<u8>,
    pub(super) blobs: Vec<Blob>,
}

impl Batch {
    #[inline]
    pub(super) fn push(&mut self, place: Place, record: View<'_>) {
        self.bytes.extend_from_slice(&prefix(place, record.bytes().len(), record.blob.is_some()));
        self.bytes.extend_from_slice(record.bytes());
        if let Some(blob) = record.blob {
            self.blobs.push(blob.clone());
        }
    }

    /// Whether it should go now. It then fits a default ring, unless one record is large.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.bytes.len() >= 24 << 10 || self.blobs.len() >= 16
    }

    /// It ends at the first that is malformed.
    #[inline]
    pub(super) fn records(&self) -> impl Iterator<Item = (Place, View<'_>)> {
        let (mut rest, mut blobs) = (&self.bytes[..], self.blobs.iter());
        std::iter::from_fn(move || {
            let (&[a, b, c, d, place], after) = rest.split_first_chunk()?;
            let bytes;
            (bytes, rest) = after.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)?;
            let blob = if place & HAS_BLOB != 0 { Some(blobs.next()?) } else { None };
            let places =
                [Place::InTurn, Place::Late, Place::Element, Place::Mark, Place::ToConfirm];
            Some((*places.get(usize::from(place & !HAS_BLOB))?, View::check(bytes, blob)?))
        })
    }
}

impl Frame {
    pub(super) fn write(&self, packet: &mut Packet) -> Result<(), String> {
        fn parts(record: &Record) -> (&[u8], &[Blob]) {
            (record.view().bytes(), record.view().blob.map_or(&[], slice::from_ref))
        }
        let (payload, blobs);
        (packet.flag, (payload, blobs)) = match self {
            Self::Writes(batch) | Self::Records(batch) => {
                (RECORDS, (&batch.bytes[..], &batch.blobs[..]))
            }
            Self::Value { request, record } => {
                (*request as i64, record.as_deref().map(parts).unwrap_or_default())
            }
            Self::Control(control) => {
                (cbor::encode(control, &mut packet.payload).map(|()| CONTROL)?, Default::default())
            }
        };
        packet.action.push_str(if let Self::Writes(_) = self { WRITES } else { ACTION });
        packet.payload.extend_from_slice(payload);
        packet.blobs.extend_from_slice(blobs);
        Ok(())
    }

    /// The payload may be shared: it is copied before it is checked.
    pub(super) fn read(
        action: &str,
        flag: i64,
        payload: &[u8],
        blobs: &[Blob],
    ) -> Result<Self, String> {
        let batch = || Batch { bytes: payload.into(), blobs: blobs.into() };
        let record = || {
            View::check(&Vec::from(payload), blobs.first())
                .map(|view| view.to_record().into())
                .ok_or("its record is malformed")
        };
        Ok(match (action, flag) {
            (WRITES, RECORDS) => Self::Writes(batch()),
            (ACTION, RECORDS) => Self::Records(batch()),
            (ACTION, CONTROL) => Self::Control(cbor::decode(payload)?),
            (ACTION, 1..) => Self::Value {
                request: flag as u64,
                record: (!payload.is_empty()).then(record).transpose()?,
            },
            _ => {
                return Err(format!(
                    "its action is not {ACTION:?}: use a state client of this release"
                ));
            }
        })
    }
}

/// Reads what a client or a broker might send.
#[cfg(fuzzing)]
pub fn fuzz(flag: i64, payload: &[u8], blobs: &[Blob]) {
    let show = |view| drop(format!("{:?}", super::Update::new(view, Uuid::default())));
    match Frame::read(ACTION, flag, payload, blobs) {
        Ok(Frame::Records(batch)) => batch.records().for_each(|(_, view)| show(view)),
        Ok(frame) => frame.write(&mut Packet::default()).expect("it was just read"),
        Err(_) => {}
    }
}
