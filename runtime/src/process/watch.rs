//! Monitors, links and exit requests.
//!
//! A process asks another once about each worker that anyone here watches. The answer comes when
//! that worker ends, or else the hang-up does. Each watcher's inbox then holds the news back until it
//! has given all that the worker sent. A link is a watch from each side.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};

use super::crossing::{Note, Signal};
use super::{Event, Mailbox, Peer, Process, Record};
use crate::reference::{Incarnation, ProcessId};
use crate::{Ending, Error, Reason, Reference, Result, Via};

/// How many ends are remembered. A watch travels by the socket, so a message that ends its target
/// may overtake it, and the watcher must still learn the true reason.
const ENDS_KEPT: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Watches {
    /// Why our workers ended lately, each with the processes that may not be told yet.
    ended: HashMap<u64, (Reason, Vec<ProcessId>)>,
    /// Oldest first.
    ended_order: VecDeque<u64>,
    /// Who is watched, by where they are.
    targets: BTreeMap<Incarnation, Target>,
    /// Who watches, by their number.
    watchers: HashMap<u64, Watcher>,
    /// Which processes have asked about which of our workers.
    audience: BTreeSet<(u64, ProcessId)>,
    /// Our plain workers, until both their halves are gone.
    living: HashMap<u64, Weak<Mailbox>>,
    /// Records for processes that could not take a connection, with the worker that each is about.
    unsent: Vec<(Reference, Record)>,
}

#[derive(Debug)]
struct Target {
    reference: Reference,
    watchers: HashSet<(u64, Via)>,
}

#[derive(Debug)]
struct Watcher {
    mailbox: Weak<Mailbox>,
    /// By the target's identity. Each stays until its news is claimed, so that it can be called off.
    watches: HashMap<(Incarnation, Via), Watch>,
}

#[derive(Clone, Debug)]
pub(crate) struct Watch {
    pub(crate) target: Reference,
    pub(crate) via: Via,
    pub(crate) ended: Option<Reason>,
}

impl Watches {
    pub(super) fn add_living(&mut self, mailbox: &Arc<Mailbox>) {
        self.living.insert(mailbox.number(), Arc::downgrade(mailbox));
    }

    /// Returns true if no one here has watched that location yet.
    fn add(&mut self, watcher: u64, target: &Reference, via: Via) -> bool {
        let new = || Target { reference: target.clone(), watchers: HashSet::default() };
        let watchers = &mut self.targets.entry(target.incarnation()).or_insert_with(new).watchers;
        watchers.insert((watcher, via)) && watchers.len() == 1
    }

    fn remove(&mut self, watcher: u64, watch: &Watch) {
        let location = watch.target.incarnation();
        let is_last = self.targets.get_mut(&location).is_some_and(|target| {
            target.watchers.remove(&(watcher, watch.via)) && target.watchers.is_empty()
        });
        if is_last {
            self.targets.remove(&location);
        }
    }

    fn take(&mut self, watcher: u64, target: &Reference, via: Via) -> Option<Watch> {
        let watches = &mut self.watchers.get_mut(&watcher)?.watches;
        let watch = watches.remove(&(target.identity(), via));
        if watches.is_empty() {
            self.watchers.remove(&watcher);
        }
        watch
    }
}

fn audience_of(worker: u64) -> RangeInclusive<(u64, ProcessId)> {
    (worker, ProcessId::nil())..=(worker, ProcessId::max())
}

impl Process {
    /// Has `mailbox` told of the target's end, for the worker with the number `watcher`.
    pub(crate) fn watch(&self, mailbox: &Arc<Mailbox>, watcher: u64, target: &Reference, via: Via) {
        let mut watches = self.watches.lock();
        let new = || Watcher { mailbox: Arc::downgrade(mailbox), watches: HashMap::default() };
        let own = &mut watches.watchers.entry(watcher).or_insert_with(new).watches;
        // For a call, news of an outage that came before it is no answer.
        let is_stale = |watch: &Watch| {
            matches!(watch.ended, Some(Reason::Unreachable | Reason::NotFound))
                && mailbox.reference.takes_replies()
        };
        if own.get(&(target.identity(), via)).is_some_and(|watch| !is_stale(watch)) {
            return;
        }
        own.insert((target.identity(), via), Watch { target: target.clone(), via, ended: None });
        if watches.add(watcher, target, via) {
            drop(watches);
            self.ask_about(target);
        }
    }

    /// Our plain workers, and the inboxes for their replies.
    pub(crate) fn living(&self) -> Vec<Arc<Mailbox>> {
        self.watches.lock().living.values().filter_map(Weak::upgrade).collect()
    }

    fn ask_about(&self, target: &Reference) {
        self.signal(target, Record::Watch { worker: target.incarnation().worker });
    }

    /// Returns the target, where it was last known to be, if it was watched.
    pub(crate) fn unwatch(&self, watcher: u64, target: &Reference, via: Via) -> Option<Reference> {
        // The other process is not told. It keeps one entry for us, until the worker ends.
        let mut watches = self.watches.lock();
        let watch = watches.take(watcher, target, via)?;
        watches.remove(watcher, &watch);
        Some(watch.target)
    }

    /// Says whether news is still wanted, and ends the watch that it came of.
    pub(crate) fn claim(&self, ending: &Ending) -> bool {
        let mut watches = self.watches.lock();
        let watch = watches
            .watchers
            .get(&ending.to)
            .and_then(|watcher| watcher.watches.get(&(ending.worker.identity(), ending.via)));
        ending.via == Via::Request
            || watch.is_some_and(|watch| watch.ended.is_some())
                && watches.take(ending.to, &ending.worker, ending.via).is_some()
    }

    pub(crate) fn watches_of(&self, watcher: u64) -> Vec<Watch> {
        let watches = self.watches.lock();
        watches
            .watchers
            .get(&watcher)
            .into_iter()
            .flat_map(|watcher| watcher.watches.values())
            .cloned()
            .collect()
    }

    pub(crate) fn link(&self, mailbox: &Arc<Mailbox>, own: &Reference, other: &Reference) {
        if own != other {
            self.watch(mailbox, own.incarnation().worker, other, Via::Link);
            // So that our end is told even if this process exits before the other has asked.
            self.watches
                .lock()
                .audience
                .insert((own.incarnation().worker, other.incarnation().process));
            let worker = other.incarnation().worker;
            self.signal(other, Record::Link { worker, from: own.clone(), is_on: true });
        }
    }

    pub(crate) fn unlink(&self, own: &Reference, other: &Reference) {
        let other = self
            .unwatch(own.incarnation().worker, other, Via::Link)
            .unwrap_or_else(|| other.clone());
        let worker = other.incarnation().worker;
        self.signal(&other, Record::Link { worker, from: own.clone(), is_on: false });
    }

    pub(crate) fn request_exit(&self, own: &Reference, other: &Reference, reason: Reason) {
        self.signal(
            other,
            Record::Exit { worker: other.incarnation().worker, from: own.clone(), reason },
        );
    }

    /// Sends a record to a worker's process, now or once that can take a connection.
    pub(crate) fn signal(&self, worker: &Reference, record: Record) {
        match self.route(worker) {
            Ok(Some(peer)) => {
                peer.post(record.clone(), None);
                // Its death may have been dealt with just before.
                if peer.has_died() {
                    self.signal_the_dead(worker, record);
                }
            }
            Err(Error::NotFound { .. } | Error::Unreachable { .. }) => {
                self.signal_the_dead(worker, record)
            }
            _ => self.watches.lock().unsent.push((worker.clone(), record)),
        }
    }

    fn signal_the_dead(&self, worker: &Reference, record: Record) {
        if let Record::Watch { .. } = record {
            // Its rings may lie in a connection that has yet to be accepted.
            let location = worker.incarnation();
            let reason =
                if self.is_lost(location.process) { Reason::Unreachable } else { Reason::NotFound };
            self.after_sockets(move |process| process.tell_watchers(location, reason));
        } else if let Some(moved) = self.relocate(worker) {
            self.signal(&moved, record.addressed_to(&moved));
        }
    }

    pub(super) fn retry_signals(&self) {
        let unsent = std::mem::take(&mut self.watches.lock().unsent);
        unsent.into_iter().for_each(|(worker, record)| self.signal(&worker, record));
    }

    /// Where a worker is now, if it has moved from where the reference says.
    pub(crate) fn relocate(&self, worker: &Reference) -> Option<Reference> {
        let entry = worker.can_move().then(|| self.rendezvous.find(&worker.label().0).ok())?;
        // Never an earlier place, whose host would pass messages on ahead of those that wait at the next.
        let is_later = |found: &Reference| found == worker && found.moves() > worker.moves();
        entry
            .into_iter()
            .chain(self.last_place(worker))
            .filter(is_later)
            .max_by_key(Reference::moves)
    }

    /// Where one of our workers went lately.
    pub(crate) fn moved_to(&self, worker: u64) -> Option<Reference> {
        match self.watches.lock().ended.get(&worker) {
            Some((Reason::Moved(to), _)) => Some(to.clone()),
            _ => None,
        }
    }

    /// Puts this process in a worker's audience by the time that the worker's process has read its
    /// sockets. Returns false if that cannot be done just now.
    pub(crate) fn join_audience(&self, worker: &Reference) -> Result<bool> {
        let record = Record::Watch { worker: worker.incarnation().worker };
        self.route(worker)?.map_or(Ok(false), |peer| peer.hand_over(record, None))
    }

    /// The live processes that have asked about one of our workers. They are forgotten.
    pub(crate) fn take_audience(&self, worker: u64) -> Vec<ProcessId> {
        let mut watches = self.watches.lock();
        watches.audience.extract_if(audience_of(worker), |_| true).map(|(_, id)| id).collect()
    }

    /// Handles a record about one of our workers.
    pub(super) fn take_signal(&self, peer: &Arc<Peer>, worker: u64, record: Record) {
        // Dropped after the lock, which the drop of a host takes.
        let hosts = self.hosts();
        // Held, so that the worker's end comes wholly before or after a new watch.
        let mut watches = self.watches.lock();
        let plain = watches.living.get(&worker).and_then(Weak::upgrade);
        let (mailbox, moved) = plain
            .map(|mailbox| (mailbox, None))
            .or_else(|| hosts.iter().find_map(|host| host.find(worker, false)))
            .unzip();
        let (moved, asker) = (moved.flatten(), peer.id.get().copied().unwrap_or(self.id));
        if let Record::Watch { .. } = record {
            let ended = watches.ended.get(&worker).cloned();
            // One that is moving has yet to learn who sends to it.
            if mailbox.is_some() && (ended.is_none() || moved.is_some()) {
                watches.audience.insert((worker, asker));
            }
            drop(watches);
            return match ended {
                Some((reason, untold)) if !untold.contains(&asker) => {
                    self.tell_end(asker, worker, &reason)
                }
                None if mailbox.is_none() => self.tell_end(asker, worker, &Reason::NotFound),
                _ => {}
            };
        }
        drop(watches);
        match (record, mailbox, moved.or_else(|| self.moved_to(worker))) {
            (record, _, Some(moved)) => self.signal(&moved, record.addressed_to(&moved)),
            (Record::Link { from, is_on, .. }, Some(mailbox), _) => {
                if is_on {
                    self.watch(&mailbox, worker, &from, Via::Link);
                }
                // It may have ended meanwhile, and would then leave this watch behind.
                if !is_on || self.watches.lock().ended.contains_key(&worker) {
                    self.unwatch(worker, &from, Via::Link);
                }
                // Or it has moved, and taken its watches as they were.
                let moved = self.find_guest(worker, false).and_then(|(_, moved)| moved);
                if let Some(moved) = moved.or_else(|| self.moved_to(worker)) {
                    self.signal(&moved, Record::Link { worker, from, is_on }.addressed_to(&moved));
                }
            }
            (Record::Exit { from, reason, .. }, Some(mailbox), _) => {
                let ending = Ending { worker: from, reason, via: Via::Request, to: worker };
                mailbox.post(Event::Notice(Error::Ending(Box::new(ending))));
            }
            _ => {}
        }
    }

    /// Ends the watches by one of our workers, and tells those of it. The processes in `later` are
    /// left for the caller to [tell](Self::tell_end).
    pub(crate) fn announce_end(&self, worker: u64, reason: &Reason, later: &[ProcessId]) {
        self.withdraw_items_of(worker);
        // If that fails, it is posted at the next tick.
        let _ = self.lower_alarms(worker, None);
        let mut watches = self.watches.lock();
        watches.living.remove(&worker);
        if watches.ended.insert(worker, (reason.clone(), later.to_vec())).is_none() {
            watches.ended_order.push_back(worker);
        }
        if watches.ended_order.len() > ENDS_KEPT
            && let Some(oldest) = watches.ended_order.pop_front()
        {
            watches.ended.remove(&oldest);
        }
        for watch in watches
            .watchers
            .remove(&worker)
            .into_iter()
            .flat_map(|watcher| watcher.watches.into_values())
        {
            watches.remove(worker, &watch);
        }
        let audience: Vec<_> = match reason {
            // Its host will take them.
            Reason::Moved(_) => {
                watches.audience.range(audience_of(worker)).map(|&(_, id)| id).collect()
            }
            _ => watches
                .audience
                .extract_if(audience_of(worker), |_| true)
                .map(|(_, id)| id)
                .collect(),
        };
        drop(watches);
        audience
            .into_iter()
            .filter(|id| !later.contains(id))
            .for_each(|id| self.tell_end(id, worker, reason));
    }

    /// Tells the watchers in a process. It goes on the connection that our rings were offered on, and
    /// so behind them.
    pub(crate) fn tell_end(&self, process: ProcessId, worker: u64, reason: &Reason) {
        if let Some((_, untold)) = self.watches.lock().ended.get_mut(&worker) {
            untold.retain(|&id| id != process);
        }
        let route = self.routes.lock().get(&process).cloned();
        route.inspect(|peer| peer.post(Record::Down { worker, reason: reason.clone() }, None));
    }

    pub(super) fn bury_watched(&self, process: ProcessId, reason: Reason) {
        let mut watches = self.watches.lock();
        watches.audience.retain(|&(_, id)| id != process);
        let all = Incarnation { process, worker: 0 }..=Incarnation { process, worker: u64::MAX };
        let dead: Vec<_> = watches.targets.range(all).map(|(&location, _)| location).collect();
        drop(watches);
        dead.into_iter().for_each(|location| self.tell_watchers(location, reason.clone()));
    }

    pub(super) fn tell_watchers(&self, location: Incarnation, mut reason: Reason) {
        if self.is_stand_in() {
            let (from, to) = (location.process.into_bytes(), self.id.into_bytes());
            return self.note(Note::Signal {
                from,
                to,
                worker: location.worker,
                signal: Signal::Down(reason),
            });
        }
        let Some(Target { reference, watchers }) = self.watches.lock().targets.remove(&location)
        else {
            return;
        };
        if matches!(reason, Reason::Died | Reason::NotFound | Reason::Unreachable) {
            reason = self.relocate(&reference).map_or(reason, Reason::Moved);
        }
        if matches!(&reason, Reason::Moved(to) if *to != reference || to.incarnation() == location)
        {
            reason = Reason::NotFound;
        }
        for (to, via) in watchers {
            let mut watches = self.watches.lock();
            let Some((mailbox, watch)) = watches.watchers.get_mut(&to).and_then(|watcher| {
                Some((
                    watcher.mailbox.upgrade()?,
                    watcher.watches.get_mut(&(reference.identity(), via))?,
                ))
            }) else {
                continue;
            };
            // A host sees to the moves of those it sends to. Anyone else's watch just follows.
            let is_host = mailbox.reference.guest().is_some() && to == mailbox.number();
            if let (Reason::Moved(moved), false) = (&reason, is_host) {
                watch.target = moved.clone();
                if watches.add(to, moved, via) {
                    drop(watches);
                    self.ask_about(moved);
                }
            } else {
                watch.ended = Some(reason.clone());
                drop(watches);
                let ending = Ending { worker: reference.clone(), reason: reason.clone(), via, to };
                mailbox.post(Event::Ending(Box::new(ending), mailbox.number()));
            }
        }
    }
}
