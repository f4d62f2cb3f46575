//! The tables of who watches whom. A *watch* is a monitor, or one side of an exit link.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};

use super::Signal;
use crate::types::Recent;
use crate::types::reference::{Incarnation, ProcessId};
use crate::{Reason, Reference, Via};

/// How many ends are remembered. A watch travels by the socket, so a message that ends its target
/// may overtake it, and the watcher must still learn the true reason.
const ENDS_KEPT: usize = 4096;

/// `B` is the type of an inbox.
#[derive(Debug)]
pub(super) struct Watches<B> {
    /// The workers that ours watch, by where they are.
    targets: BTreeMap<Incarnation, Target>,
    /// Our workers that watch, by their number.
    watchers: HashMap<u64, Watcher<B>>,
    /// Each of our workers' numbers, with each process that has asked to be told of that worker's end.
    askers: BTreeSet<(u64, ProcessId)>,
    /// Our plain workers, until both their halves are gone.
    pub(super) living: HashMap<u64, Weak<B>>,
    /// Our workers that have ended lately, by their number.
    pub(super) ended: Recent<u64, Ended, ENDS_KEPT>,
    /// Signals for processes that could not take a connection, with the worker that each is about.
    pub(super) unsent: Vec<(Reference, Signal)>,
}

#[derive(Clone, Debug)]
pub(super) struct Ended {
    pub(super) reason: Reason,
    /// The processes that must not be told yet, because messages to them are still to be sent.
    pub(super) untold: Vec<ProcessId>,
}

#[derive(Debug)]
pub(super) struct Target {
    pub(super) reference: Reference,
    /// Each watcher's number, with how it watches.
    pub(super) watchers: HashSet<(u64, Via)>,
}

#[derive(Debug)]
struct Watcher<B> {
    inbox: Weak<B>,
    /// By the target's identity. Each stays until its news is claimed, so that it can be called off.
    watches: HashMap<(Incarnation, Via), Watch>,
}

#[derive(Clone, Debug)]
pub(crate) struct Watch {
    pub(crate) target: Reference,
    pub(crate) via: Via,
    /// Set once the news is on its way to the watcher.
    pub(crate) ended: Option<Reason>,
}

fn askers_of(worker: u64) -> RangeInclusive<(u64, ProcessId)> {
    (worker, ProcessId::nil())..=(worker, ProcessId::max())
}

impl<B> Watches<B> {
    pub(super) fn new() -> Self {
        let (targets, watchers, askers, living, ended, unsent) = Default::default();
        Self { targets, watchers, askers, living, ended, unsent }
    }

    pub(super) fn get(&self, watcher: u64, target: &Reference, via: Via) -> Option<&Watch> {
        self.watchers.get(&watcher)?.watches.get(&(target.identity(), via))
    }

    /// A watch, with the inbox that is to hear of its end.
    pub(super) fn get_mut(
        &mut self,
        watcher: u64,
        target: &Reference,
        via: Via,
    ) -> Option<(Arc<B>, &mut Watch)> {
        let Watcher { inbox, watches } = self.watchers.get_mut(&watcher)?;
        Some((inbox.upgrade()?, watches.get_mut(&(target.identity(), via))?))
    }

    pub(super) fn all_of(&self, watcher: u64) -> Vec<Watch> {
        let watches = self.watchers.get(&watcher).map(|watcher| watcher.watches.values());
        watches.into_iter().flatten().cloned().collect()
    }

    /// Adds or replaces a watch. Returns true if the target's process has yet to be asked.
    pub(super) fn add(
        &mut self,
        inbox: &Arc<B>,
        watcher: u64,
        target: &Reference,
        via: Via,
    ) -> bool {
        let new = || Watcher { inbox: Arc::downgrade(inbox), watches: HashMap::default() };
        let watches = &mut self.watchers.entry(watcher).or_insert_with(new).watches;
        watches
            .insert((target.identity(), via), Watch { target: target.clone(), via, ended: None });
        self.add_to_target(watcher, target, via)
    }

    /// Returns true if no one here has watched that location yet.
    pub(super) fn add_to_target(&mut self, watcher: u64, target: &Reference, via: Via) -> bool {
        let new = || Target { reference: target.clone(), watchers: HashSet::default() };
        let watchers = &mut self.targets.entry(target.incarnation()).or_insert_with(new).watchers;
        watchers.insert((watcher, via)) && watchers.len() == 1
    }

    pub(super) fn remove(&mut self, watcher: u64, target: &Reference, via: Via) -> Option<Watch> {
        let watches = &mut self.watchers.get_mut(&watcher)?.watches;
        let watch = watches.remove(&(target.identity(), via))?;
        if watches.is_empty() {
            self.watchers.remove(&watcher);
        }
        self.remove_from_target(watcher, &watch);
        Some(watch)
    }

    pub(super) fn remove_all_of(&mut self, watcher: u64) {
        if let Some(Watcher { watches, .. }) = self.watchers.remove(&watcher) {
            for watch in watches.values() {
                self.remove_from_target(watcher, watch);
            }
        }
    }

    fn remove_from_target(&mut self, watcher: u64, watch: &Watch) {
        let location = watch.target.incarnation();
        if let Some(target) = self.targets.get_mut(&location) {
            target.watchers.remove(&(watcher, watch.via));
            if target.watchers.is_empty() {
                self.targets.remove(&location);
            }
        }
    }

    pub(super) fn take_target(&mut self, location: Incarnation) -> Option<Target> {
        self.targets.remove(&location)
    }

    /// The locations in one process that are watched.
    pub(super) fn targets_in(&self, process: ProcessId) -> Vec<Incarnation> {
        let all = Incarnation { process, worker: 0 }..=Incarnation { process, worker: u64::MAX };
        self.targets.range(all).map(|(&location, _)| location).collect()
    }

    pub(super) fn add_asker(&mut self, worker: u64, process: ProcessId) {
        self.askers.insert((worker, process));
    }

    pub(super) fn askers(&self, worker: u64) -> Vec<ProcessId> {
        self.askers.range(askers_of(worker)).map(|&(_, process)| process).collect()
    }

    pub(super) fn take_askers(&mut self, worker: u64) -> Vec<ProcessId> {
        self.askers.extract_if(askers_of(worker), |_| true).map(|(_, process)| process).collect()
    }

    pub(super) fn forget_asker(&mut self, process: ProcessId) {
        self.askers.retain(|&(_, asker)| asker != process);
    }
}
