//! What a process believes to be on a board, which is more than the board shows during a deletion or an outage.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use crate::rendezvous::Posting;
use crate::types::reference::ProcessId;

/// How long after a deletion of the rendezvous, or an outage, others may still be posting again.
pub(crate) const RESTORING: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(crate) struct KnownItems {
    /// Sorted by owner.
    items: Arc<[Posting]>,
    /// Processes that have hung up, though they may hold their lock for a moment longer.
    dead: HashSet<ProcessId>,
    /// When processes became unreachable. One that is back at once can be sent to before it has posted
    /// again, and to leave it out then would make a second gap, of which no one is told.
    lost: HashMap<ProcessId, Instant>,
}

impl KnownItems {
    pub(crate) fn items(&self) -> &Arc<[Posting]> {
        &self.items
    }

    /// Takes in what the board shows now, sorted by owner.
    ///
    /// A known item that is missing counts as withdrawn only if its process `can_withdraw`: otherwise it was deleted
    /// along with the rendezvous. Any item goes with its process, unless that `may_live`.
    pub(crate) fn update(
        &mut self,
        mut found: Vec<Posting>,
        can_withdraw: impl Fn(ProcessId) -> bool,
        may_live: impl Fn(ProcessId) -> bool,
    ) {
        let is_kept = |known: &&Posting| {
            let process = known.owner.process;
            found.binary_search_by_key(&known.owner, |item| item.owner).is_err()
                && (self.lost.contains_key(&process) || !can_withdraw(process))
        };
        let kept: Vec<_> = self.items.iter().filter(is_kept).cloned().collect();
        found.extend(kept);
        found.sort_by_key(|item| item.owner);
        self.dead.retain(|&dead| found.iter().any(|item| item.owner.process == dead));
        found.retain(|item| {
            !self.dead.contains(&item.owner.process) && may_live(item.owner.process)
        });
        self.items = found.into();
    }

    /// Notes a death, or an outage if the process `is_lost`. Returns true if the items need an update.
    pub(crate) fn note_hang_up(&mut self, process: ProcessId, is_lost: bool, now: Instant) -> bool {
        if !self.items.iter().any(|item| item.owner.process == process) {
            return false;
        }
        if is_lost {
            self.lost.insert(process, now);
        } else {
            self.dead.insert(process);
        }
        true
    }

    /// Stops waiting for processes that have been unreachable for long. Returns true if the items need an update.
    pub(crate) fn forget_lost(&mut self, now: Instant) -> bool {
        let before = self.lost.len();
        self.lost.retain(|_, &mut since| now < since + RESTORING);
        self.lost.len() < before
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::reference::Incarnation;

    const PROCESS: ProcessId = ProcessId::from_u128(1);

    fn item() -> Vec<Posting> {
        vec![Posting { owner: Incarnation { process: PROCESS, worker: 1 }, body: Vec::new() }]
    }

    fn knowing_one() -> KnownItems {
        let mut known = KnownItems::default();
        known.update(item(), |_| true, |_| true);
        known
    }

    #[test]
    fn an_item_outlasts_a_deletion_and_goes_when_it_is_withdrawn() {
        let mut known = knowing_one();
        known.update(Vec::new(), |_| false, |_| true);
        assert_eq!(known.items()[..], item());
        known.update(Vec::new(), |_| true, |_| true);
        assert!(known.items().is_empty());
    }

    #[test]
    fn a_process_that_is_back_from_an_outage_has_a_while_to_post_again() {
        let (mut known, now) = (knowing_one(), Instant::now());
        assert!(known.note_hang_up(PROCESS, true, now));
        assert!(!known.forget_lost(now + RESTORING / 2));
        known.update(Vec::new(), |_| true, |_| true);
        assert_eq!(known.items()[..], item());
        assert!(known.forget_lost(now + RESTORING));
        known.update(Vec::new(), |_| true, |_| true);
        assert!(known.items().is_empty());
    }

    #[test]
    fn a_dead_process_has_no_items_although_the_board_still_shows_them() {
        let mut known = knowing_one();
        assert!(known.note_hang_up(PROCESS, false, Instant::now()));
        known.update(item(), |_| true, |_| true);
        assert!(known.items().is_empty());
    }
}
