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

use super::lossy_types::{DESCRIPTION_RING_BYTES, TypeReader};
use crate::PayloadType;
use crate::control::Form;
use crate::limits::{MAX_ACTION_BYTES, MIN_RING_BYTES};
use crate::message::postmark::Postmark;
use crate::types::payload_type::MAX_TYPE_BYTES;

pub(crate) const TOKEN_RING_BYTES: usize = MIN_RING_BYTES;

/// The payload of a token from a writer that has described types. Other tokens have none.
pub(crate) const HAS_DESCRIPTIONS: &[u8] = &[1];

/// What a message with one blob takes after its payload.
pub(crate) const ONE_BLOB_BYTES: usize = 32;

/// In a message's note: its body ends in a postmark.
pub(crate) const HAS_POSTMARK: u32 = 1 << 31;

impl Form {
    /// `ring_bytes` is what the receiver chose.
    pub(crate) fn lossy_layout(self, ring_bytes: usize) -> Option<Layout> {
        let Self::Lossy(depth) = self else {
            return None;
        };
        Some(Layout::new(
            depth as usize,
            ring_bytes,
            ONE_BLOB_BYTES + MAX_TYPE_BYTES + MAX_ACTION_BYTES + Postmark::BYTES,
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
            _ => ring_bytes,
        }
    }
}

/// So that a copy is aligned as a payload in a ring is.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line([u8; LINE_BYTES]);

#[derive(Debug)]
pub(crate) struct LossyReader {
    pub(crate) reader: Reader,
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
    pub(crate) types: TypeReader,
}

impl LossyReader {
    pub(crate) fn open(mut segment: Segment, layout: Layout) -> Result<Box<Self>, Corrupt> {
        let types = TypeReader::new(segment.split_off_tail(DESCRIPTION_RING_BYTES));
        let copy = bytemuck::zeroed_vec(layout.max_body_bytes().div_ceil(LINE_BYTES));
        let reader = Reader::open(segment, layout)?;
        let action_with_nul = "\0".into();
        Ok(Box::new(Self {
            reader,
            copy,
            missed: 0,
            missing_since: None,
            awaits_audit: false,
            flag: 0,
            action_with_nul,
            payload_type: None,
            types,
        }))
    }

    pub(crate) fn action(&self) -> &str {
        self.action_with_nul.strip_suffix('\0').unwrap_or_default()
    }

    pub(crate) fn copy(&self) -> &[u8] {
        bytemuck::cast_slice(&self.copy)
    }
}
