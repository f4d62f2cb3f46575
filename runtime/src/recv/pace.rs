//! How far a receiver keeps behind a stream.
//!
//! A reader that is right behind a streaming writer takes each line away while it is being written, which slows the
//! writer fourfold. So a receiver that has caught up with a stream falls back before it looks again.

use crate::wait::PAUSES_PER_ROUND;

/// How many pauses to make before looking again, having caught up after so many messages. That is about as long as
/// a stream takes to write them, so slower traffic soon brings one message at a time and no pause at all.
#[inline]
pub(super) fn pauses_after(burst: u64) -> u32 {
    (2 * burst.saturating_sub(1)).min(PAUSES_PER_ROUND.into()) as u32
}
