//! What the two ends of a lossy link agree on.
//!
//! Its segment is a small ordinary ring, and then a [lossy](nearwire_shm::lossy) one. Messages go in
//! the second. The first holds one **token** while the second may have any, so waiting, waking and the
//! news of ends work as for every ring. A message's body is what its record would hold, and then its
//! declared type, if any, and its action. A postmark follows, unless that is only the count which the token implies: the
//! message's sequence number plus the token's flag.
//!
//! The segment ends in a ring for the [descriptions](super::lossy_types) of types.

use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use nearwire_shm::lossy::{Layout, Reader};
use nearwire_shm::{Corrupt, LINE_BYTES, Segment};

use super::Inlet;
use super::latest::{TABLE_LIMITS, TableReader};
use super::lossy_types::{DESCRIPTION_RING_BYTES, TypeReader};
use crate::PayloadType;
use crate::control::{Form, LATEST_DEPTH};
use crate::limits::{MAX_ACTION_BYTES, MAX_LATEST_TABLE_BYTES, MIN_RING_BYTES};
use crate::types::payload_type::MAX_TYPE_BYTES;

pub(crate) const TOKEN_RING_BYTES: usize = MIN_RING_BYTES;

/// The payload of a token from a writer that has described types. Other tokens have none.
pub(crate) const HAS_DESCRIPTIONS: &[u8] = &[1];

/// What a message with one blob takes after its payload.
pub(crate) const ONE_BLOB_BYTES: usize = 32;

/// In a message's note: its body ends in a postmark.
pub(crate) const HAS_POSTMARK: u32 = 1 << 31;

/// The size of that postmark.
pub(crate) const POSTMARK_BYTES: usize = 16;

impl Form {
    /// Whether a [table](super::latest) takes the place of the lossy ring.
    pub(crate) fn has_table(self) -> bool {
        self == Self::Lossy(LATEST_DEPTH)
    }

    /// `ring_bytes` is what the receiver chose.
    pub(crate) fn lossy_layout(self, ring_bytes: usize) -> Option<Layout> {
        let depth = match self {
            Self::Lossy(depth) if !self.has_table() => depth,
            _ => return None,
        };
        Some(Layout::new(
            depth as usize,
            ring_bytes,
            ONE_BLOB_BYTES + MAX_TYPE_BYTES + MAX_ACTION_BYTES + POSTMARK_BYTES,
        ))
    }

    pub(crate) fn segment_bytes(self, ring_bytes: usize) -> usize {
        match (self, self.lossy_layout(ring_bytes)) {
            (Self::NextRing(next_ring), _) => next_ring.bytes,
            (_, Some(layout)) => {
                TOKEN_RING_BYTES
                    + layout.segment_bytes().next_multiple_of(MIN_RING_BYTES)
                    + DESCRIPTION_RING_BYTES
            }
            _ if self.has_table() => TOKEN_RING_BYTES + MAX_LATEST_TABLE_BYTES,
            _ => ring_bytes,
        }
    }
}

/// So that a copy is aligned as a payload in a ring is.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line([u8; LINE_BYTES]);

/// Where a lossy link's messages are.
#[derive(Debug)]
pub(crate) enum Store {
    Ring(Reader, TypeReader),
    Table(TableReader),
}

#[derive(Debug)]
pub(crate) struct LossyReader {
    pub(crate) store: Store,
    pub(crate) copy: Vec<Line>,
    /// How many were missed just before the message in `copy`.
    pub(crate) missed: u64,
    /// Since when the reader has known of misses that no message has come after.
    pub(crate) missing_since: Option<Instant>,
    /// Whether the inbox has asked to be called back to those.
    pub(crate) awaits_audit: bool,
    /// The flag, action and type of that message, which take the place of its token's. A NUL follows the action, for
    /// C's sake.
    pub(crate) flag: i64,
    pub(crate) action_with_nul: String,
    pub(crate) payload_type: Option<PayloadType>,
}

impl LossyReader {
    pub(crate) fn open(mut segment: Segment, layout: Layout) -> Result<Box<Self>, Corrupt> {
        let types = TypeReader::new(segment.split_off_tail(DESCRIPTION_RING_BYTES));
        Ok(Self::new(Store::Ring(Reader::open(segment, layout)?, types), layout.max_body_bytes()))
    }

    pub(crate) fn open_table(segment: Segment) -> Result<Box<Self>, Corrupt> {
        Ok(Self::new(Store::Table(TableReader::open(segment)?), TABLE_LIMITS.body_bytes))
    }

    fn new(store: Store, max_body_bytes: usize) -> Box<Self> {
        Box::new(Self {
            store,
            copy: bytemuck::zeroed_vec(max_body_bytes.div_ceil(LINE_BYTES)),
            missed: 0,
            missing_since: None,
            awaits_audit: false,
            flag: 0,
            action_with_nul: "\0".into(),
            payload_type: None,
        })
    }

    /// Has the inbox called back in a while, to tell of misses that no message has told of by then.
    pub(crate) fn note_misses(&mut self, inlet: &Inlet) {
        self.missing_since.get_or_insert_with(Instant::now);
        if !std::mem::replace(&mut self.awaits_audit, true) {
            inlet.call_back();
        }
    }

    pub(crate) fn action(&self) -> &str {
        self.action_with_nul.strip_suffix('\0').unwrap_or_default()
    }

    pub(crate) fn copy(&self) -> &[u8] {
        bytemuck::cast_slice(&self.copy)
    }
}
