//! What clients and brokers say to each other. The action holds the protocol's version, and the flag
//! says what the payload is.
//!
//! The typed values of one frame all have the same type. Its message declares the [carrier](PayloadType::carrier) of that
//! type, so the description crosses each link once, as that of any message does.

use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::seen::Seen;
use super::write::{Uuid, Version, Write, WriteView};
use crate::types::cbor;
use crate::{Blob, Packet, PayloadType};

pub(super) const ACTION: &str = "nearwire.state.2";

/// The action of [`Frame::Writes`]. Its prefix lets the broker's actor system join several such messages
/// into one batch.
pub(super) const WRITES_ACTION: &str = "nearwire.join.state.2";

// The flags. A positive flag marks a `Frame::Value`, and is the number of the request that it answers.
const BATCH: i64 = 0;
const COMMAND: i64 = -1;
const PROPOSAL: i64 = -2;
const ROUND_WRITE: i64 = -3;

#[derive(Clone, Debug)]
pub(super) enum Frame {
    /// From a client to a broker.
    Writes(Batch),
    /// From a broker to a subscriber, which acknowledges the frame.
    Updates(Batch),
    /// The answer to a [`Command::Get`], or part of that to a [`Command::Lock`]. The write may be a tombstone.
    Value {
        request: u64,
        write: Option<Box<Write>>,
    },
    Command(Box<Command>),
    /// From a client to one broker, which answers with [`Command::Decided`].
    Proposal(Box<Proposal>),
    /// From the leader of a round to each peer, which answers as it would a client's confirmed write.
    RoundWrite(Box<RoundWrite>),
}

/// A compare-and-set. It travels as the length of its terms (4 bytes), those as CBOR, and then the write.
#[derive(Clone, Debug)]
pub(super) struct Proposal {
    pub(super) terms: Terms,
    /// The broker gives the write its version.
    pub(super) write: Write,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Terms {
    pub(super) request: u64,
    /// `None` if the topic must have no value.
    pub(super) expected: Option<ByteBuf>,
    /// All of the client's brokers.
    pub(super) brokers: Vec<Uuid>,
}

/// The write that a compare-and-set makes. It travels as a [`Proposal`] does.
#[derive(Clone, Debug)]
pub(super) struct RoundWrite {
    pub(super) terms: RoundTerms,
    pub(super) write: Write,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct RoundTerms {
    pub(super) round: u64,
    /// The topic's latest write that the leader knew of, which may be a tombstone.
    pub(super) compared: Option<Version>,
}

/// Says that a broker has a client's writes with consecutive sequence numbers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Confirmation {
    pub(super) first: u64,
    pub(super) last: u64,
    /// If another writer's value was there and stays, its clock.
    pub(super) lost_to: Option<u64>,
}

impl Confirmation {
    pub(super) fn sequences(&self) -> RangeInclusive<u64> {
        self.first..=self.last
    }

    /// Whether one confirmation can stand for both.
    pub(super) fn is_followed_by(&self, next: &Self) -> bool {
        self.last.checked_add(1) == Some(next.first) && self.lost_to == next.lost_to
    }
}

/// What became of a [`Proposal`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Decision {
    /// Every broker has the write, with this clock.
    Written { clock: u64 },
    /// The value was not the expected one, and nothing was written.
    Differs,
    /// The text says why, and whether anything may have been written.
    Failed(String),
}

impl Decision {
    pub(super) fn not_written(problem: &str) -> Self {
        Self::Failed(format!("{problem}; nothing was written"))
    }

    pub(super) fn perhaps_written(problem: &str) -> Self {
        Self::Failed(format!("{problem}; the write may have been made"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Topics {
    All,
    /// The topics that are named, and those that match any of the [patterns](crate::Pattern).
    Chosen {
        named: Vec<ByteBuf>,
        patterns: Vec<String>,
    },
}

impl Topics {
    pub(super) const NONE: Self = Self::Chosen { named: Vec::new(), patterns: Vec::new() };
}

/// A frame that carries no write. It travels as CBOR, so the names here are part of the format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Command {
    /// Subscribes, and serves as the first probe. If a peer says it, the broker subscribes to that peer too.
    Hello { topics: Topics, is_peer: bool },
    /// Answers `Hello`. Updates follow from here on.
    Welcome {
        broker: Uuid,
        clock: u64,
        /// For each recent writer, the sequence number after which its updates begin.
        #[serde(rename = "marks")]
        last_sequences: Vec<(Uuid, u64)>,
        /// Whether the broker's snapshots may lack the tombstones of deleted topics.
        has_forgotten: bool,
    },
    /// Asks whether the broker still answers.
    Probe,
    /// Answers `Probe`.
    Alive { clock: u64 },
    /// The broker's clock has jumped forward to this.
    Clock { clock: u64 },
    /// The client's clock has been checked against a broker's, and may be behind that by so much.
    Tolerance { tolerance_ns: u64 },
    /// The subscriber has processed so many more frames of updates.
    Ack { frames: u64 },
    /// The subscription has ended, because too much was unacknowledged.
    FellBehind,
    /// Asks for a snapshot, in place of any that is under way. Updates wait until the snapshot is sent.
    Sync { number: u64 },
    /// The snapshot with this number follows, and has about so many topics.
    SyncBegin { number: u64, topics: u64, seen: Seen },
    /// The snapshot with this number is complete. It lacks no tombstone that is later than `forgotten_clock`.
    SyncEnd { number: u64, forgotten_clock: u64 },
    /// Asks for a topic's latest write, which comes as a [`Frame::Value`]. If the broker knows that the `disputed`
    /// write has been deleted, it answers with a tombstone even if it has forgotten the true one.
    Get { request: u64, topic: ByteBuf, disputed: Option<Version> },
    /// Answers writes whose purpose is [`Purpose::ToConfirm`].
    Confirmed(Confirmation),
    /// The write would pass one of the broker's limits, or its store has failed.
    Refused { sequence: u64, problem: String },
    /// Answers a [`Frame::Proposal`].
    Decided { request: u64, decision: Decision },
    /// Asks a peer for a topic's lock. `brokers` are the sender and all its peers, in order. `disputed` is as in `Get`.
    Lock { round: u64, topic: ByteBuf, disputed: Option<Version>, brokers: Vec<Uuid> },
    /// Grants a lock, or reminds its holder of it. With a grant, the topic's `latest` write has come just before, as a
    /// [`Frame::Value`] with the round's number. `forgotten_clock` is as in `SyncEnd`.
    Locked { round: u64, topic: ByteBuf, latest: Option<Version>, forgotten_clock: u64 },
    /// Refuses a lock.
    NotLocked { round: u64, problem: String },
    /// Gives a lock back, or stops waiting for it.
    Unlock { round: u64, topic: ByteBuf },
}

impl From<Command> for Frame {
    fn from(command: Command) -> Self {
        Self::Command(Box::new(command))
    }
}

/// Why a write is in a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The write is its writer's next.
    InTurn = 0,
    /// The write reached the broker after later ones of its writer, or in a peer's snapshot.
    Late = 1,
    /// The write is part of a snapshot.
    Element = 2,
    /// Not a real write: the broker has missed some of this writer's writes, up to this sequence number.
    Gap = 3,
    /// The write comes from its writer, who waits for a confirmation.
    ToConfirm = 4,
}

impl Purpose {
    /// Indexed by the number that is sent.
    const ALL: [Self; 5] = [Self::InTurn, Self::Late, Self::Element, Self::Gap, Self::ToConfirm];
}

/// Set in a purpose's byte if the write's value is the batch's next blob.
const HAS_BLOB: u8 = 8;

/// Set in a purpose's byte if the write's value has the type of its frame.
const HAS_TYPE: u8 = 16;

/// What comes before a write in a batch.
#[inline(always)]
pub(super) fn prefix(
    purpose: Purpose,
    write_bytes: usize,
    has_blob: bool,
    has_type: bool,
) -> [u8; 5] {
    let [a, b, c, d] = (write_bytes as u32).to_le_bytes();
    let extras = if has_blob { HAS_BLOB } else { 0 } | if has_type { HAS_TYPE } else { 0 };
    [a, b, c, d, purpose as u8 | extras]
}

/// Writes, each after a [`prefix`] with its length (4 bytes) and its purpose (1 byte).
#[derive(Clone, Debug, Default)]
pub(super) struct Batch {
    pub(super) bytes: Vec<u8>,
    pub(super) blobs: Vec<Blob>,
    /// A batch with more than one must be [split](Self::split_off_last_type) before it is sent or read.
    types: Vec<TypeChange>,
}

/// A place in a batch from which on its typed values have this type.
#[derive(Clone, Debug)]
struct TypeChange {
    payload_type: PayloadType,
    bytes_before: usize,
    blobs_before: usize,
}

impl Batch {
    pub(super) fn with_capacity(capacity_bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(capacity_bytes), ..Self::default() }
    }

    #[inline]
    pub(super) fn push(&mut self, purpose: Purpose, write: WriteView<'_>) {
        if let Some(declared) = write.payload_type
            && self.payload_type() != Some(declared)
        {
            self.change_type(declared.clone());
        }
        let (has_blob, has_type) = (write.blob.is_some(), write.payload_type.is_some());
        self.bytes.extend_from_slice(&prefix(purpose, write.bytes().len(), has_blob, has_type));
        self.bytes.extend_from_slice(write.bytes());
        if let Some(blob) = write.blob {
            self.blobs.push(blob.clone());
        }
    }

    fn change_type(&mut self, payload_type: PayloadType) {
        let (bytes_before, blobs_before) = (self.bytes.len(), self.blobs.len());
        self.types.push(TypeChange { payload_type, bytes_before, blobs_before });
    }

    /// The type of its last typed value.
    #[inline]
    fn payload_type(&self) -> Option<&PayloadType> {
        self.types.last().map(|change| &change.payload_type)
    }

    /// If its values have several types, takes off the writes from the last change of type on.
    pub(super) fn split_off_last_type(&mut self) -> Option<Self> {
        let has_several = self.types.len() > 1;
        let change = self.types.pop_if(|_| has_several)?;
        let mut last = Self::default();
        last.change_type(change.payload_type);
        last.bytes = self.bytes.split_off(change.bytes_before);
        last.blobs = self.blobs.split_off(change.blobs_before);
        Some(last)
    }

    /// Whether the batch should be sent now. At this size it fits a default ring, unless one write is large.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.bytes.len() >= 24 << 10 || self.blobs.len() >= 16
    }

    /// The writes in order, up to the first that is malformed.
    #[inline]
    pub(super) fn writes(&self) -> impl Iterator<Item = (Purpose, WriteView<'_>)> {
        let mut rest = &self.bytes[..];
        let mut blobs = self.blobs.iter();
        std::iter::from_fn(move || {
            let (&[a, b, c, d, purpose], after) = rest.split_first_chunk()?;
            let length = u32::from_le_bytes([a, b, c, d]) as usize;
            let (bytes, after) = after.split_at_checked(length)?;
            rest = after;
            let blob = if purpose & HAS_BLOB != 0 { Some(blobs.next()?) } else { None };
            let declared = if purpose & HAS_TYPE != 0 { Some(self.payload_type()?) } else { None };
            let purpose = *Purpose::ALL.get(usize::from(purpose & !(HAS_BLOB | HAS_TYPE)))?;
            Some((purpose, WriteView::check(bytes, blob, declared)?))
        })
    }
}

impl Frame {
    /// The write of a frame that carries one by itself.
    fn single_write(&self) -> Option<WriteView<'_>> {
        match self {
            Self::Value { write, .. } => write.as_ref().map(|write| write.view()),
            Self::Proposal(proposal) => Some(proposal.write.view()),
            Self::RoundWrite(sent) => Some(sent.write.view()),
            Self::Writes(_) | Self::Updates(_) | Self::Command(_) => None,
        }
    }

    pub(super) fn blobs(&self) -> &[Blob] {
        match self {
            Self::Writes(batch) | Self::Updates(batch) => &batch.blobs,
            _ => self.single_write().and_then(|write| write.blob).map_or(&[], std::slice::from_ref),
        }
    }

    /// The size of its writes, without their blobs.
    pub(super) fn writes_bytes(&self) -> usize {
        match self {
            Self::Writes(batch) | Self::Updates(batch) => batch.bytes.len(),
            _ => self.single_write().map_or(0, |write| write.bytes().len()),
        }
    }

    pub(super) fn encode(&self, packet: &mut Packet) -> Result<(), String> {
        match self {
            Self::Writes(batch) | Self::Updates(batch) => {
                packet.flag = BATCH;
                packet.payload.extend_from_slice(&batch.bytes);
                packet.blobs.extend_from_slice(&batch.blobs);
                packet.payload_type = batch.payload_type().map(PayloadType::carrier);
            }
            Self::Value { request, write } => {
                packet.flag = *request as i64;
                if let Some(write) = write {
                    append_write(write.view(), packet);
                }
            }
            Self::Proposal(proposal) => {
                packet.flag = PROPOSAL;
                append_terms(&proposal.terms, packet)?;
                append_write(proposal.write.view(), packet);
            }
            Self::RoundWrite(sent) => {
                packet.flag = ROUND_WRITE;
                append_terms(&sent.terms, packet)?;
                append_write(sent.write.view(), packet);
            }
            Self::Command(command) => {
                cbor::encode(command, &mut packet.payload)?;
                packet.flag = COMMAND;
            }
        }
        packet.action.push_str(if let Self::Writes(_) = self { WRITES_ACTION } else { ACTION });
        Ok(())
    }

    /// The payload may lie in shared memory, so it is copied before it is checked.
    pub(super) fn decode(
        action: &str,
        flag: i64,
        payload: &[u8],
        blobs: &[Blob],
        carrier: Option<&PayloadType>,
    ) -> Result<Self, String> {
        let declared = carrier.and_then(PayloadType::carried);
        let batch = || {
            let from_start =
                |payload_type| TypeChange { payload_type, bytes_before: 0, blobs_before: 0 };
            let types = declared.clone().map(from_start).into_iter().collect();
            Batch { bytes: payload.into(), blobs: blobs.into(), types }
        };
        let write = |bytes: &[u8]| {
            let copy = Vec::from(bytes);
            let view = WriteView::check(&copy, blobs.first(), declared.as_ref());
            view.map(WriteView::to_write).ok_or("its record is malformed")
        };
        Ok(match (action, flag) {
            (WRITES_ACTION, BATCH) => Self::Writes(batch()),
            (ACTION, BATCH) => Self::Updates(batch()),
            (ACTION, COMMAND) => Self::Command(cbor::decode(payload)?),
            (ACTION, 1..) if payload.is_empty() => {
                Self::Value { request: flag as u64, write: None }
            }
            (ACTION, 1..) => {
                Self::Value { request: flag as u64, write: Some(Box::new(write(payload)?)) }
            }
            (ACTION, PROPOSAL) => {
                let (terms, rest) = split_terms(payload)?;
                Self::Proposal(Box::new(Proposal { terms, write: write(rest)? }))
            }
            (ACTION, ROUND_WRITE) => {
                let (terms, rest) = split_terms(payload)?;
                Self::RoundWrite(Box::new(RoundWrite { terms, write: write(rest)? }))
            }
            _ => {
                return Err(format!(
                    "its action is not {ACTION:?}: use a state client of this release"
                ));
            }
        })
    }
}

fn append_terms(terms: &impl Serialize, packet: &mut Packet) -> Result<(), String> {
    let mut bytes = Vec::new();
    cbor::encode(terms, &mut bytes)?;
    packet.payload.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    packet.payload.extend_from_slice(&bytes);
    Ok(())
}

/// Gives the terms that a payload starts with, and the rest of the payload.
fn split_terms<T: DeserializeOwned>(payload: &[u8]) -> Result<(T, &[u8]), String> {
    let (terms, rest) = payload
        .split_first_chunk()
        .and_then(|(&length, rest)| rest.split_at_checked(u32::from_le_bytes(length) as usize))
        .ok_or("it is cut short")?;
    Ok((cbor::decode(terms)?, rest))
}

fn append_write(write: WriteView<'_>, packet: &mut Packet) {
    packet.payload.extend_from_slice(write.bytes());
    packet.blobs.extend(write.blob.cloned());
    packet.payload_type = write.payload_type.map(PayloadType::carrier);
}

/// Reads what a client or a broker might send.
#[cfg(fuzzing)]
pub fn fuzz(flag: i64, payload: &[u8], blobs: &[Blob]) {
    let carrier = PayloadType::new("fuzzed", 8, 8).expect("that is a type").carrier();
    match Frame::decode(ACTION, flag, payload, blobs, Some(&carrier)) {
        Ok(Frame::Updates(batch)) => {
            for (_, write) in batch.writes() {
                let _shown = format!("{:?}", super::Update::new(write, Uuid::default()));
            }
        }
        Ok(frame) => frame.encode(&mut Packet::default()).expect("the frame was just decoded"),
        Err(_) => {}
    }
}
