//! "After all that has been sent so far", for rings.
//!
//! Whatever must follow a worker's messages takes two steps. `Process::after_sockets` waits until every ring that had
//! been offered is in its inbox. A [`Mark`] on each of the worker's rings then waits for the records in those.

use super::ring::Ring;

/// The place in a ring at which its present records end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    /// The ring's key.
    pub(super) key: u64,
    end: u64,
}

impl Mark {
    /// Gives nothing if the ring is empty.
    pub(super) fn at_end_of(ring: &Ring) -> Option<Self> {
        ring.reader.is_ready().then(|| Self { key: ring.inlet.key, end: ring.span().1 })
    }

    /// Whether all before the mark has been read. `ring` is the marked one, unless that has been removed.
    pub(super) fn is_passed(self, ring: Option<&Ring>) -> bool {
        ring.is_none_or(|ring| !ring.reader.is_ready() || ring.span().0 >= self.end)
    }
}
