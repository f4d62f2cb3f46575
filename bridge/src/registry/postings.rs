//! Tells other hosts of the subscriptions and alarms on the boards here. A group crosses only between hosts that
//! both export it.

use std::collections::{BTreeMap, BTreeSet};

use nearwire::relay::{BoardKey, Location, Posted, ProcessKey};
use nearwire_protocol::{BridgeId, Item};

use crate::common::Common;
use crate::exports::Exports;
use crate::hosts::Hosts;
use crate::local::LocalHost;
use crate::processes::Processes;

/// Identifies a posting. The default sorts first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct PostingKey {
    board: BoardKey,
    owner: Location,
}

#[derive(Default)]
pub(super) struct Postings {
    /// The postings here, as other hosts have been told of them.
    exported: BTreeMap<PostingKey, Posted>,
    /// The subscribers that those postings put within reach, each with the posting that does so.
    shown: BTreeSet<(Location, PostingKey)>,
    /// The boards to read again.
    unsettled: BTreeSet<BoardKey>,
}

impl Postings {
    /// The boards that have exported postings.
    pub(super) fn boards(&self) -> impl Iterator<Item = BoardKey> {
        self.exported.keys().map(|key| key.board)
    }

    /// Whether an exported subscription puts a worker within reach.
    pub(super) fn shows(&self, worker: Location) -> bool {
        let next = self.shown.range((worker, PostingKey::default())..).next();
        next.is_some_and(|&(shown, _)| shown == worker)
    }

    pub(super) fn has_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }

    pub(super) fn take_unsettled(&mut self) -> impl Iterator<Item = BoardKey> {
        std::mem::take(&mut self.unsettled).into_iter()
    }

    /// Reads a board, and tells other hosts what has changed on it.
    pub(super) fn settle(&mut self, board: BoardKey, local: &mut LocalHost, common: &mut Common) {
        let LocalHost { processes, directory, exports } = local;
        let postings = match directory.postings(board) {
            Ok(postings) => postings,
            Err(error) => {
                self.unsettled.insert(board);
                tracing::warn!("subscriptions or alarms cannot cross yet: {error}");
                return;
            }
        };
        let mut gone = self.owners_on(board);
        for posted in postings {
            let owner = posted.owner();
            if processes.host_of(owner.process).is_some() || processes.is_dead(owner.process) {
                continue;
            }
            if posted.is_membership() {
                processes.announce(owner.process, common);
            } else if let Some(shown) = redact(posted, exports) {
                gone.remove(&owner);
                self.export(PostingKey { board, owner }, Some(shown), processes, common);
            }
        }
        // A process that does not show as alive keeps its postings for now. If its folder was deleted with the
        // rendezvous, it will post again. If it has died, `withdraw` will be called.
        let (withdrawn, in_doubt): (Vec<_>, Vec<_>) =
            gone.into_iter().partition(|owner| processes.relay().is_alive(owner.process));
        if !in_doubt.is_empty() {
            self.unsettled.insert(board);
        }
        for owner in withdrawn {
            self.export(PostingKey { board, owner }, None, processes, common);
        }
    }

    fn owners_on(&self, board: BoardKey) -> BTreeSet<Location> {
        self.exported
            .range(PostingKey { board, owner: Location::default() }..)
            .take_while(|(key, _)| key.board == board)
            .map(|(key, _)| key.owner)
            .collect()
    }

    /// Tells other hosts of a posting, or with `None` of its withdrawal, unless they know.
    fn export(
        &mut self,
        key: PostingKey,
        posted: Option<Posted>,
        processes: &mut Processes,
        common: &mut Common,
    ) {
        if self.exported.get(&key) == posted.as_ref() {
            return;
        }
        processes.announce(key.owner.process, common);
        let text = posted.as_ref().map(Posted::text).unwrap_or_default();
        for host in common.hosts.ids() {
            send(key, &text, host, &mut common.hosts);
        }
        if let Some(old) = self.exported.remove(&key) {
            for worker in workers_shown_by(&old) {
                self.shown.remove(&(worker, key));
            }
        }
        if let Some(posted) = posted {
            self.shown.extend(workers_shown_by(&posted).map(|worker| (worker, key)));
            self.exported.insert(key, posted);
        }
    }

    pub(super) fn send_all(&self, host: BridgeId, hosts: &mut Hosts) {
        for (&key, posted) in &self.exported {
            // Watchers of alarms on that host would take past changes for new ones.
            let without_history = posted.alarms(|_| true, false);
            send(key, &without_history.as_ref().unwrap_or(posted).text(), host, hosts);
        }
    }

    /// Withdraws the postings of a process here that has died.
    pub(super) fn withdraw(
        &mut self,
        process: ProcessKey,
        processes: &mut Processes,
        common: &mut Common,
    ) {
        let keys: Vec<_> =
            self.exported.keys().filter(|key| key.owner.process == process).copied().collect();
        for key in keys {
            self.export(key, None, processes, common);
        }
    }
}

/// As much of a posting here as other hosts may see.
fn redact(posted: Posted, exports: &Exports) -> Option<Posted> {
    match posted.subscription() {
        Some((group, subscriber)) => {
            exports.has_group(&group).then(|| posted.with_subscriber(&exports.show(&subscriber)))
        }
        None => posted.alarms(|origin| exports.has(origin), true),
    }
}

fn workers_shown_by(posted: &Posted) -> impl Iterator<Item = Location> {
    posted.subscription().into_iter().flat_map(|(_, subscriber)| Location::with_inbox(&subscriber))
}

fn send(key: PostingKey, text: &str, host: BridgeId, hosts: &mut Hosts) {
    let PostingKey { board, owner: Location { process, worker } } = key;
    let end = hosts.push_start_of(host, text.as_bytes());
    hosts.push(host, &Item::Posting { board, process, worker, text: end });
}
