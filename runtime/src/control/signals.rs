//! Monitors, exit links and exit requests.
//!
//! A process asks another once about each worker that anyone here watches. The answer comes when
//! that worker ends, or else the hang-up does. Each watcher's inbox then holds the news back until it
//! has given all that the worker sent. An exit link is a watch from each side.

use std::sync::{Arc, Weak};

use super::watches::{Ended, Target, Watch};
use super::{Control, Delivery, Inbox, Io, Resident, Signal};
use crate::types::reference::{Incarnation, ProcessId};
use crate::{Ending, Error, Reason, Reference, Via};

/// The watcher's side.
impl<I: Io> Control<'_, I> {
    /// Has `inbox` told of the target's end, for the worker with the number `watcher`.
    pub(crate) fn watch(&self, inbox: &Arc<I::Inbox>, watcher: u64, target: &Reference, via: Via) {
        let mut watches = self.0.state().watches.lock();
        // For a call, news of an outage that came before the call is no answer.
        let is_stale = |watch: &Watch| {
            matches!(watch.ended, Some(Reason::Unreachable | Reason::NotFound))
                && inbox.reference().takes_replies()
        };
        if watches.get(watcher, target, via).is_some_and(|watch| !is_stale(watch)) {
            return;
        }
        if watches.add(inbox, watcher, target, via) {
            drop(watches);
            self.signal(target, Signal::Watch);
        }
    }

    /// Returns the target, where it was last known to be, if it was watched.
    pub(crate) fn unwatch(&self, watcher: u64, target: &Reference, via: Via) -> Option<Reference> {
        // The target's process is not told. It keeps one entry for us, until the target ends.
        Some(self.0.state().watches.lock().remove(watcher, target, via)?.target)
    }

    /// Says whether news is still wanted, and ends the watch that it came of.
    pub(crate) fn claim(&self, ending: &Ending) -> bool {
        let Ending { ref worker, via, to, .. } = *ending;
        if via == Via::Request {
            return true;
        }
        let mut watches = self.0.state().watches.lock();
        let is_wanted = watches.get(to, worker, via).is_some_and(|watch| watch.ended.is_some());
        if is_wanted {
            watches.remove(to, worker, via);
        }
        is_wanted
    }

    pub(crate) fn watches_of(&self, watcher: u64) -> Vec<Watch> {
        self.0.state().watches.lock().all_of(watcher)
    }

    pub(crate) fn link(&self, inbox: &Arc<I::Inbox>, own: &Reference, other: &Reference) {
        if own == other {
            return;
        }
        let number = own.incarnation().worker;
        self.watch(inbox, number, other, Via::Link);
        // So that our end is told even if this process exits before the other has asked.
        self.0.state().watches.lock().add_asker(number, other.incarnation().process);
        self.signal(other, Signal::Link { from: own.clone(), is_on: true });
    }

    pub(crate) fn unlink(&self, own: &Reference, other: &Reference) {
        let last_known = self.unwatch(own.incarnation().worker, other, Via::Link);
        let signal = Signal::Link { from: own.clone(), is_on: false };
        self.signal(last_known.as_ref().unwrap_or(other), signal);
    }

    pub(crate) fn request_exit(&self, own: &Reference, other: &Reference, reason: Reason) {
        self.signal(other, Signal::Exit { from: own.clone(), reason });
    }

    /// Sends a signal to a worker's process, now or once that can take a connection.
    pub(crate) fn signal(&self, worker: &Reference, signal: Signal) {
        match self.0.send(worker, signal.clone()) {
            Delivery::Sent => {}
            Delivery::Busy => self.0.state().watches.lock().unsent.push((worker.clone(), signal)),
            Delivery::Missing => self.signal_missing(worker, signal),
        }
    }

    fn signal_missing(&self, worker: &Reference, signal: Signal) {
        if signal == Signal::Watch {
            // The worker's rings may lie in a connection that has yet to be accepted.
            self.0.tell_of_absence_after_sockets(worker.clone());
        } else if let Some(moved) = self.relocate(worker) {
            self.signal(&moved, signal);
        }
    }

    /// Tells the watchers of a worker whose process was missing when a watch began. Gives the reason.
    pub(crate) fn tell_of_absence(&self, worker: &Reference) -> Reason {
        let location = worker.incarnation();
        // A process that is back was only cut off. Its watchers are told all the same, because what they sent along
        // with the watch is lost, and they count on the watch to say so.
        let was_cut_off = self.is_lost(location.process) || self.0.is_in_reach(worker);
        let reason = if was_cut_off { Reason::Unreachable } else { Reason::NotFound };
        self.tell_watchers(location, reason.clone());
        reason
    }

    /// How many signals wait until a process can take a connection.
    pub(crate) fn unsent_signals(&self, process: ProcessId) -> usize {
        let watches = self.0.state().watches.lock();
        watches.unsent.iter().filter(|(to, _)| to.incarnation().process == process).count()
    }

    pub(crate) fn retry_signals(&self) {
        let unsent = std::mem::take(&mut self.0.state().watches.lock().unsent);
        for (worker, signal) in unsent {
            self.signal(&worker, signal);
        }
    }

    /// Tells the watchers of every worker in a process that has hung up: it is dead, or else `is_lost`.
    pub(crate) fn tell_of_hang_up(&self, process: ProcessId, is_lost: bool) {
        let reason = if is_lost { Reason::Unreachable } else { Reason::Died };
        let mut watches = self.0.state().watches.lock();
        watches.forget_asker(process);
        let locations = watches.targets_in(process);
        drop(watches);
        for location in locations {
            self.tell_watchers(location, reason.clone());
        }
    }

    /// Tells our workers that the worker at `location` is no longer there.
    fn tell_watchers(&self, location: Incarnation, reason: Reason) {
        let Some(Target { reference, watchers }) =
            self.0.state().watches.lock().take_target(location)
        else {
            return;
        };
        let is_from_outage = reason == Reason::Unreachable;
        let reason = match reason {
            Reason::Died | Reason::NotFound | Reason::Unreachable => {
                self.relocate(&reference).map_or(reason, Reason::Moved)
            }
            // Only a broken peer says so.
            Reason::Moved(to) if to != reference || to.incarnation() == location => {
                Reason::NotFound
            }
            reason => reason,
        };
        for (watcher, via) in watchers {
            self.tell_watcher(Ending {
                worker: reference.clone(),
                reason: reason.clone(),
                via,
                to: watcher,
                is_from_outage,
            });
        }
    }

    fn tell_watcher(&self, ending: Ending) {
        let mut watches = self.0.state().watches.lock();
        let Some((inbox, watch)) = watches.get_mut(ending.to, &ending.worker, ending.via) else {
            return;
        };
        // A system sees to the moves of those that it sends to. Anyone else's watch just follows.
        let owner = inbox.reference();
        let hears_of_moves = owner.is_system() && ending.to == owner.incarnation().worker;
        if let (Reason::Moved(moved), false) = (&ending.reason, hears_of_moves) {
            watch.target = moved.clone();
            if watches.add_to_target(ending.to, moved, ending.via) {
                drop(watches);
                self.signal(moved, Signal::Watch);
            }
        } else {
            watch.ended = Some(ending.reason.clone());
            drop(watches);
            inbox.tell_in_turn(ending);
        }
    }
}

/// The side of the worker that is watched.
impl<I: Io> Control<'_, I> {
    /// Lets others watch a plain worker, until its [end is announced](Self::announce_end).
    pub(crate) fn add_living(&self, inbox: &Arc<I::Inbox>) {
        let number = inbox.reference().incarnation().worker;
        self.0.state().watches.lock().living.insert(number, Arc::downgrade(inbox));
    }

    /// The inboxes of our plain workers, and those for their replies.
    pub(crate) fn living(&self) -> Vec<Arc<I::Inbox>> {
        self.0.state().watches.lock().living.values().filter_map(Weak::upgrade).collect()
    }

    /// Where one of our workers went lately.
    pub(crate) fn moved_to(&self, worker: u64) -> Option<Reference> {
        match self.0.state().watches.lock().ended.get(&worker) {
            Some(Ended { reason: Reason::Moved(to), .. }) => Some(to.clone()),
            _ => None,
        }
    }

    /// The live processes that have asked about one of our workers. They are forgotten.
    pub(crate) fn take_askers(&self, worker: u64) -> Vec<ProcessId> {
        self.0.state().watches.lock().take_askers(worker)
    }

    /// Handles a signal from a process. `worker` is one of that process's for [`Signal::Down`], and else one of ours.
    pub(crate) fn take_signal(&self, from: ProcessId, worker: u64, signal: Signal) {
        match signal {
            Signal::Watch => self.take_watch(from, worker),
            Signal::Down(reason) => {
                self.tell_watchers(Incarnation { process: from, worker }, reason)
            }
            Signal::Link { from: other, is_on } => self.take_link(worker, other, is_on),
            Signal::Exit { from: other, reason } => self.take_exit(worker, other, reason),
            Signal::Missed { from, count, cause } => match self.place_of(worker) {
                Place::Here(inbox) => inbox.tell_of_misses(Error::Missed {
                    from,
                    count,
                    cause: cause.map(Into::into),
                    to: worker,
                }),
                Place::Moved(to) => self.signal(&to, Signal::Missed { from, count, cause }),
                Place::Nowhere => {}
            },
        }
    }

    fn take_watch(&self, asker: ProcessId, worker: u64) {
        // This outlives the lock, which the drop of a system takes.
        let guests = self.0.guests();
        // The lock is held, so that the worker's end comes wholly before or after the new watch.
        let mut watches = self.0.state().watches.lock();
        let plain = watches.living.get(&worker).and_then(Weak::upgrade);
        let resident =
            plain.map(|inbox| Resident { inbox, moved_to: None }).or_else(|| guests(worker));
        let ended = watches.ended.get(&worker).cloned();
        // The system that a worker has left has yet to learn who sends to it.
        if resident.as_ref().is_some_and(|resident| ended.is_none() || resident.moved_to.is_some())
        {
            watches.add_asker(worker, asker);
        }
        drop(watches);
        match ended {
            Some(Ended { reason, untold }) if !untold.contains(&asker) => {
                self.tell_end(asker, worker, &reason)
            }
            None if resident.is_none() => self.tell_end(asker, worker, &Reason::NotFound),
            _ => {}
        }
    }

    fn take_link(&self, worker: u64, other: Reference, is_on: bool) {
        if let Place::Here(inbox) = self.place_of(worker) {
            if is_on {
                self.watch(&inbox, worker, &other, Via::Link);
            }
            // The worker may have ended meanwhile, and would then leave this watch behind.
            if !is_on || self.0.state().watches.lock().ended.contains(&worker) {
                self.unwatch(worker, &other, Via::Link);
            }
        }
        // It may also have moved meanwhile, and taken its watches as they were.
        if let Place::Moved(to) = self.place_of(worker) {
            self.signal(&to, Signal::Link { from: other, is_on });
        }
    }

    fn take_exit(&self, worker: u64, other: Reference, reason: Reason) {
        match self.place_of(worker) {
            Place::Here(inbox) => {
                inbox.tell_at_once(Ending {
                    worker: other,
                    reason,
                    via: Via::Request,
                    to: worker,
                    is_from_outage: false,
                });
            }
            Place::Moved(to) => self.signal(&to, Signal::Exit { from: other, reason }),
            Place::Nowhere => {}
        }
    }

    fn place_of(&self, worker: u64) -> Place<I::Inbox> {
        let plain = self.0.state().watches.lock().living.get(&worker).and_then(Weak::upgrade);
        if let Some(inbox) = plain {
            return Place::Here(inbox);
        }
        let (inbox, moved_to) =
            self.0.guests()(worker).map(|guest| (guest.inbox, guest.moved_to)).unzip();
        match moved_to.flatten().or_else(|| self.moved_to(worker)) {
            Some(to) => Place::Moved(to),
            None => inbox.map_or(Place::Nowhere, Place::Here),
        }
    }

    /// Ends the watches by one of our workers, and tells the processes that watch it. Those in `later` are
    /// left for the caller to [tell](Self::tell_end).
    pub(crate) fn announce_end(&self, worker: u64, reason: &Reason, later: &[ProcessId]) {
        let mut watches = self.0.state().watches.lock();
        watches.living.remove(&worker);
        watches.ended.insert(worker, Ended { reason: reason.clone(), untold: later.to_vec() });
        watches.remove_all_of(worker);
        let askers = match reason {
            // The system that the worker has left takes the askers, to learn who still sends there.
            Reason::Moved(_) => watches.askers(worker),
            _ => watches.take_askers(worker),
        };
        drop(watches);
        for asker in askers.into_iter().filter(|asker| !later.contains(asker)) {
            self.tell_end(asker, worker, reason);
        }
    }

    /// Tells the watchers in one process that one of our workers has ended.
    pub(crate) fn tell_end(&self, process: ProcessId, worker: u64, reason: &Reason) {
        if let Some(ended) = self.0.state().watches.lock().ended.get_mut(&worker) {
            ended.untold.retain(|&untold| untold != process);
        }
        self.0.send_if_connected(process, worker, Signal::Down(reason.clone()));
    }
}

/// Where a worker is that has, or had, a number in this process.
enum Place<B> {
    Here(Arc<B>),
    Moved(Reference),
    Nowhere,
}
