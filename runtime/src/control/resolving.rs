//! Where a reference leads now, after its worker has moved or its process has been cut off.

use super::{Control, Io};
use crate::Reference;
use crate::types::Recent;
use crate::types::reference::{Incarnation, ProcessId};

/// How many unreachable processes are remembered, and as many workers that had moved to one. A reference
/// to any other is taken to have ended.
const LOST_KEPT: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Outages {
    /// The processes that were unreachable when they were last heard of.
    lost: Recent<ProcessId, (), LOST_KEPT>,
    /// By identity: where workers were when they were cut off, and so lost their entries in our rendezvous.
    last_places: Recent<Incarnation, Reference, LOST_KEPT>,
}

impl<I: Io> Control<'_, I> {
    /// Where a worker is now, if it has moved from where the reference says.
    pub(crate) fn relocate(&self, worker: &Reference) -> Option<Reference> {
        if !worker.can_move() {
            return None;
        }
        let entry = self.0.holder(&worker.entry_name());
        let last_place = self.0.state().outages.lock().last_places.get(&worker.identity()).cloned();
        // Never an earlier place, whose system would pass messages on ahead of those that wait at the next.
        let is_later = |found: &Reference| found == worker && found.moves() > worker.moves();
        entry.into_iter().chain(last_place).filter(is_later).max_by_key(Reference::moves)
    }

    /// Whether a process was unreachable when it was last heard of.
    pub(crate) fn is_lost(&self, process: ProcessId) -> bool {
        self.0.state().outages.lock().lost.contains(&process)
    }

    /// Notes what a hang-up meant: an outage if the process `is_lost`, and otherwise its death.
    pub(crate) fn note_hang_up(&self, process: ProcessId, is_lost: bool) {
        let lost = &mut self.0.state().outages.lock().lost;
        lost.remove(&process);
        if is_lost {
            lost.insert(process, ());
        }
    }

    /// For a sender that is about to forget an unreachable receiver.
    pub(crate) fn note_last_place(&self, worker: &Reference) {
        let (places, identity) =
            (&mut self.0.state().outages.lock().last_places, worker.identity());
        if worker.moves() > places.get(&identity).map_or(0, Reference::moves) {
            places.remove(&identity);
            places.insert(identity, worker.clone());
        }
    }
}
