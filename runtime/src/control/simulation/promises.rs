//! What is really so, and the checks of what workers are told against that.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::link::Ring;
use crate::types::reference::{Incarnation, ProcessId};
use crate::{Address, Ending, Reason, Reference, Via};

/// The identities of a watcher and its target, and whether the watch is an exit link.
type WatchKey = (Incarnation, Incarnation, bool);

#[derive(Debug, Default)]
pub(super) struct Promises {
    /// Where each live worker is, by its identity.
    places: BTreeMap<Incarnation, Reference>,
    /// The watches that workers have set up, and not been told the end of.
    watches: BTreeSet<WatchKey>,
    /// The exit links that have come on a connection since the last outage began.
    links_since_outage: BTreeSet<WatchKey>,
    /// For each sender, receiver and priority: the rings that are in a socket, oldest first.
    in_sockets: BTreeMap<(Incarnation, Incarnation, usize), VecDeque<Rc<Ring>>>,
    /// Who has failed to find which process, and which name, in the rendezvous.
    missed_processes: BTreeSet<(ProcessId, ProcessId)>,
    missed_names: BTreeSet<(ProcessId, Address)>,
}

impl Promises {
    pub(super) fn lives(&self, worker: &Reference) -> bool {
        self.places.contains_key(&worker.identity())
    }

    pub(super) fn note_place(&mut self, worker: &Reference) {
        self.places.insert(worker.identity(), worker.clone());
    }

    pub(super) fn note_close(&mut self, worker: &Reference) {
        self.places.remove(&worker.identity());
    }

    pub(super) fn note_death(&mut self, process: ProcessId) {
        self.places.retain(|_, place| place.incarnation().process != process);
    }

    pub(super) fn note_outage(&mut self) {
        self.links_since_outage.clear();
    }

    pub(super) fn note_missing(&mut self, seeker: ProcessId, process: ProcessId) {
        self.missed_processes.insert((seeker, process));
    }

    pub(super) fn note_failed_look_up(&mut self, seeker: ProcessId, name: &Address) {
        self.missed_names.insert((seeker, name.clone()));
    }

    pub(super) fn note_watch(&mut self, watcher: &Reference, target: &Reference, via: Via) {
        self.watches.insert((watcher.identity(), target.identity(), via == Via::Link));
    }

    pub(super) fn note_link_on_live_connection(
        &mut self,
        watcher: Incarnation,
        from: ProcessId,
        other: &Reference,
    ) {
        if other.incarnation().process == from {
            self.links_since_outage.insert((watcher, other.identity(), true));
        }
    }

    pub(super) fn note_offer(&mut self, ring: &Rc<Ring>) {
        self.in_sockets
            .entry((ring.from, ring.to, ring.priority))
            .or_default()
            .push_back(ring.clone());
    }

    /// Order holds for each sender, receiver and priority.
    pub(super) fn check_adoption(&mut self, ring: &Rc<Ring>) {
        let oldest = self
            .in_sockets
            .get_mut(&(ring.from, ring.to, ring.priority))
            .and_then(VecDeque::pop_front);
        assert!(
            oldest.is_some_and(|oldest| Rc::ptr_eq(&oldest, ring)),
            "a ring has overtaken another: {ring:?}"
        );
    }

    pub(super) fn check_ending(&mut self, watcher: &Reference, ending: &Ending) {
        let (target, seeker) = (&ending.worker, watcher.incarnation().process);
        let key = (watcher.identity(), target.identity(), ending.via == Via::Link);
        self.watches.remove(&key);
        let is_since_outage = self.links_since_outage.remove(&key);
        let was_missing = self.missed_processes.contains(&(seeker, target.incarnation().process));
        match ending.reason {
            Reason::Unreachable => {
                assert!(
                    !is_since_outage || was_missing,
                    "an outage that was over has ended a later link: {ending}"
                );
            }
            Reason::NotFound if was_missing => {}
            _ => {
                // No one can know where an actor went, if its old process is dead and its entry cannot be read.
                let is_hidden =
                    target.can_move() && self.missed_names.contains(&(seeker, target.entry_name()));
                assert!(
                    !self.lives(target) || is_hidden,
                    "a live worker is said to have ended: {ending}"
                );
                let is_unread = |(&(from, to, _), rings): (_, &VecDeque<_>)| {
                    (from, to) == (target.incarnation(), watcher.incarnation()) && !rings.is_empty()
                };
                assert!(
                    !self.in_sockets.iter().any(is_unread),
                    "news of an end has overtaken a ring to {watcher}: {ending:?}"
                );
            }
        }
    }

    /// For when all sockets have been read.
    pub(super) fn check_no_watch_is_left_waiting(&self) {
        for (watcher, target, _) in &self.watches {
            let is_waiting = self.places.contains_key(watcher) && !self.places.contains_key(target);
            assert!(!is_waiting, "{watcher} is never told of the end of {target}");
        }
    }
}
