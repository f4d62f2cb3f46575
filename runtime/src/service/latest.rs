//! What the two ends of a link agree on, if that keeps the latest message of each action.
//!
//! Such a link is a [lossy](super::lossy) one, with a [table](nearwire_shm::latest) behind its ring of tokens. A
//! message's body is what its record would hold. Its words are its flag and its postmark. Its note is the record's kind,
//! plus the place where the table keeps its declared type, if it has one.

use std::time::Instant;

use foldhash::HashMap;
use nearwire_shm::fork::Origin;
use nearwire_shm::latest::{Limits, Reader};
use nearwire_shm::{Corrupt, LINE_BYTES, Segment};

use super::descriptions::ReceivedTypes;
use super::restraint::Restraint;
use crate::PayloadType;
use crate::limits::{MAX_LATEST_ACTIONS, MAX_LATEST_INLINE_BYTES};

pub(crate) const TABLE_LIMITS: Limits =
    Limits { actions: MAX_LATEST_ACTIONS, body_bytes: MAX_LATEST_INLINE_BYTES };

/// The bits of a note that hold the kind. A type's place is a multiple of a line.
pub(crate) const KIND_BITS: u32 = LINE_BYTES as u32 - 1;

#[derive(Debug)]
pub(crate) struct TableReader {
    pub(crate) reader: Reader,
    /// The types that have been read lately, by their place in the table.
    pub(crate) types: HashMap<u32, PayloadType>,
    /// How much the table takes for those.
    pub(crate) types_bytes: usize,
    /// In a forwarding inbox: which of those have been passed on.
    pub(crate) forwarded: ReceivedTypes,
    /// The place of the last message's type.
    pub(crate) type_place: u32,
    /// How many messages have been lost that the receiver has yet to be told of.
    pub(crate) lost: u64,
    pub(crate) polling: Polling,
    pub(crate) restraint: Restraint,
    origin: Origin,
}

/// What has become of a [promise to poll](Reader::promise_to_poll).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Polling {
    /// With how many messages have been taken or missed since the reader last rested.
    NotPromised(u64),
    Promised,
    /// With a time just after that.
    TakenBack(Instant),
}

impl TableReader {
    pub(crate) fn open(segment: Segment) -> Result<Self, Corrupt> {
        Ok(Self {
            reader: Reader::open(segment, TABLE_LIMITS)?,
            types: HashMap::default(),
            types_bytes: 0,
            forwarded: ReceivedTypes::default(),
            type_place: 0,
            lost: 0,
            polling: Polling::NotPromised(0),
            restraint: Restraint::new(Instant::now()),
            origin: Origin::here(),
        })
    }
}

impl Drop for TableReader {
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            self.reader.close();
        }
    }
}
