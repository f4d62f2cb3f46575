//! When a segment is complete, and when an old one goes.

use std::time::Duration;

/// The usual size of a segment, which is also about the most that a start or a seek has to read.
const SEGMENT_BYTES: u64 = 64 << 20;
const MIN_SEGMENT_BYTES: u64 = 4 << 10;

/// Segments go whole, so each covers only this part of a limit.
const SEGMENTS_IN_LIMIT: u64 = 8;

const SECOND_NS: u64 = 1_000_000_000;

/// How long the newest messages stay although their segment alone is past `max_bytes`. Readers who follow live get
/// them in this time.
const GRACE_NS: u64 = 5 * SECOND_NS;

/// What may be deleted. By default nothing is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// The oldest messages go while all take more than this.
    pub max_bytes: Option<u64>,
    /// Messages go once they are older than this.
    pub max_age: Option<Duration>,
}

impl Retention {
    pub(super) fn has_limit(&self) -> bool {
        *self != Self::default()
    }

    pub(super) fn segment_bytes(&self) -> u64 {
        let part = |max_bytes| max_bytes / SEGMENTS_IN_LIMIT;
        self.max_bytes.map_or(SEGMENT_BYTES, part).clamp(MIN_SEGMENT_BYTES, SEGMENT_BYTES)
    }

    fn max_age_ns(&self) -> Option<u64> {
        self.max_age.map(|age| age.as_nanos().try_into().unwrap_or(u64::MAX))
    }

    /// Whether a segment whose first frame is this old should take no more.
    pub(super) fn ends_segment(&self, age_ns: u64) -> bool {
        self.max_age_ns()
            .is_some_and(|max_ns| age_ns >= (max_ns / SEGMENTS_IN_LIMIT).max(SECOND_NS))
    }

    pub(super) fn is_past_size(&self, total_bytes: u64) -> bool {
        self.max_bytes.is_some_and(|max_bytes| total_bytes > max_bytes)
    }

    /// Whether the oldest segment goes, whose last frame is this old.
    pub(super) fn removes(&self, total_bytes: u64, age_ns: u64, has_newest_message: bool) -> bool {
        self.max_age_ns().is_some_and(|max_ns| age_ns > max_ns)
            || (self.is_past_size(total_bytes) && (!has_newest_message || age_ns > GRACE_NS))
    }
}
