//! Where a worker is, and what its number says of it.

use super::ProcessKey;
use crate::Reference;
use crate::types::domain_name::DOMAIN_SHIFT;
use crate::types::reference::{Incarnation, ProcessId, owner_of};

/// A worker's process, and its number there. The default sorts first.
///
/// An actor that moves keeps an equal [`Reference`], but gets another location.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    /// The process that the worker is in.
    pub process: ProcessKey,
    /// The worker's number in that process.
    pub worker: u64,
}

impl Location {
    #[inline]
    pub(super) fn new(incarnation: Incarnation) -> Self {
        Self { process: incarnation.process.into_bytes(), worker: incarnation.worker }
    }

    pub(super) fn incarnation(self) -> Incarnation {
        Incarnation { process: ProcessId::from_bytes(self.process), worker: self.worker }
    }

    /// Where a worker was when this reference to it was made.
    #[inline]
    pub fn of(worker: &Reference) -> Self {
        Self::new(worker.incarnation())
    }

    /// The locations of a worker and of the one whose inbox it uses. A sender must be able to reach both.
    pub fn with_inbox(worker: &Reference) -> [Self; 2] {
        let own = Self::of(worker);
        [own, Self { worker: worker.inbox_number(), ..own }]
    }

    /// The worker that is here, or that takes its replies here.
    pub fn owner(self) -> Self {
        Self { worker: owner_of(self.worker), ..self }
    }

    /// Whether a ring from `sender` may carry what this worker has sent.
    pub fn may_send_through(self, sender: &Reference) -> bool {
        sender.may_carry(self.incarnation())
    }

    /// The place of the worker's domain in its process's [list](super::Posting::Member), which may end before that. It
    /// gives nothing only in [`LOCAL_DOMAIN`](super::LOCAL_DOMAIN).
    pub fn domain_index(self) -> Option<usize> {
        ((self.worker >> DOMAIN_SHIFT) as usize).checked_sub(1)
    }
}
