//! How the description of a type crosses a ring: once in each epoch, ahead of the first record that names it.
//!
//! A description may be larger than its ring, so it goes in *parts*, each a record. Its writer may find the ring full
//! between two parts, and goes on from there at its next attempt.

use foldhash::{HashMap, HashSet};
use nearwire_shm::ring::{self, Header, Kind};

use crate::PayloadType;
use crate::limits::MIN_RING_BYTES;
use crate::types::payload_type::{KnownTypes, MAX_ENCODED_BYTES};

/// With its record's head, a part fills whole lines.
const PART_BYTES: usize = 1504;

const _: () = assert!(PART_BYTES <= ring::max_payload_bytes(MIN_RING_BYTES));

/// The bits in the label of a part's record. Its flag is the epoch.
const FIRST: u16 = 1;
const LAST: u16 = 2;
const IN_SHARED_RING: u16 = 4;

/// Which of its two rings a reader gets a part from. Each may be in the middle of a description.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WhichRing {
    Own,
    Shared,
}

/// The types that the writer of one ring has described.
#[derive(Debug, Default)]
pub(crate) struct SentTypes {
    epoch: u64,
    fingerprints: HashSet<u64>,
    unfinished: Option<Unfinished>,
}

/// A description of which some parts are yet to be sent.
#[derive(Debug)]
struct Unfinished {
    fingerprint: u64,
    bytes: Vec<u8>,
    sent_bytes: usize,
}

impl SentTypes {
    /// The next record that must be sent before one can name this type, or nothing if the reader has it all. After
    /// sending the record, call [`mark_sent`](Self::mark_sent).
    ///
    /// An unfinished description of another type comes first. Otherwise two types that take turns in a small ring could
    /// each start again for ever.
    pub(crate) fn next_part(
        &mut self,
        declared: &PayloadType,
        epoch: u64,
        which_ring: WhichRing,
    ) -> Option<(Header, &[u8])> {
        if self.epoch != epoch {
            *self = Self { epoch, ..Self::default() };
        }
        let fingerprint = declared.fingerprint();
        if self.fingerprints.contains(&fingerprint) {
            return None;
        }
        let begin = || Unfinished { fingerprint, bytes: declared.encode(), sent_bytes: 0 };
        let Unfinished { bytes, sent_bytes, .. } = self.unfinished.get_or_insert_with(begin);
        let end = bytes.len().min(*sent_bytes + PART_BYTES);
        let bit = |is_set, bit| if is_set { bit } else { 0 };
        let label = bit(*sent_bytes == 0, FIRST)
            | bit(end == bytes.len(), LAST)
            | bit(which_ring == WhichRing::Shared, IN_SHARED_RING);
        let header = Header { kind: Kind::Description, label, flag: epoch as i64 };
        Some((header, &bytes[*sent_bytes..end]))
    }

    pub(crate) fn mark_sent(&mut self) {
        let unfinished = self.unfinished.as_mut().expect("a part was given");
        unfinished.sent_bytes += PART_BYTES;
        if unfinished.sent_bytes >= unfinished.bytes.len() {
            self.fingerprints.insert(unfinished.fingerprint);
            self.unfinished = None;
        }
    }

    /// Describes a type in a ring of one reader, unless that has been done. If the ring is full, gives the size that did
    /// not fit.
    pub(crate) fn send(
        &mut self,
        declared: &PayloadType,
        epoch: u64,
        writer: &mut ring::Writer,
    ) -> Result<Option<usize>, nearwire_shm::Error> {
        while let Some((header, part)) = self.next_part(declared, epoch, WhichRing::Own) {
            if !writer.make_room(part.len())? {
                return Ok(Some(part.len()));
            }
            writer.reserve(header, "", part.len()).send(part);
            self.mark_sent();
        }
        Ok(None)
    }
}

/// The types that have been described to the reader of one ring.
#[derive(Debug, Default)]
pub(crate) struct ReceivedTypes {
    epoch: i64,
    known: KnownTypes,
    /// Private copies of the parts so far, by the bit [`IN_SHARED_RING`].
    unfinished: HashMap<u16, Vec<u8>>,
    /// The types that a forwarding inbox has passed on, which the other host keeps. `None` until the epoch's first.
    forwarded: Option<KnownTypes>,
}

impl ReceivedTypes {
    /// Takes a part in. Gives nothing if its description is malformed, or more than a sound writer would have us keep.
    pub(crate) fn take_part(&mut self, header: Header, part: &[u8]) -> Option<()> {
        if self.epoch != header.flag {
            *self = Self { epoch: header.flag, ..Self::default() };
        }
        let which_ring = header.label & IN_SHARED_RING;
        let bytes = self.unfinished.entry(which_ring).or_default();
        if header.label & FIRST != 0 {
            bytes.clear();
        }
        if bytes.len() + part.len() > MAX_ENCODED_BYTES {
            return None;
        }
        bytes.extend_from_slice(part);
        if header.label & LAST == 0 {
            return Some(());
        }
        let declared = PayloadType::decode(&self.unfinished.remove(&which_ring)?)?;
        self.known.add(&declared).then_some(())
    }

    pub(crate) fn find(&self, fingerprint: u64) -> Option<PayloadType> {
        self.known.find(fingerprint)
    }

    /// For a forwarding inbox: the description to pass on before a message of this type, unless it has been.
    pub(crate) fn forward(&mut self, declared: &PayloadType) -> Option<Description> {
        let mut starts_afresh = self.forwarded.is_none();
        let forwarded = self.forwarded.get_or_insert_default();
        if forwarded.contains(declared) {
            return None;
        }
        // Only a table of latest messages, which has no epochs, can bring more types than are kept.
        while !forwarded.add(declared) {
            forwarded.clear();
            starts_afresh = true;
        }
        Some(Description { bytes: declared.encode(), starts_afresh })
    }
}

/// The description of a type, as it passes between hosts.
#[derive(Debug)]
pub struct Description {
    /// What the type says.
    pub bytes: Vec<u8>,
    /// Whether the flow's earlier descriptions may be forgotten, since any that is needed will come again.
    pub starts_afresh: bool,
}
