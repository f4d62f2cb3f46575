//! Tells other hosts of the subscriptions and alarms on the boards here. A group crosses only between hosts that
//! both export it.

use std::collections::{BTreeMap, BTreeSet};

use nearwire::Reference;
use nearwire::relay::{BoardKey, Location, Posting, ProcessKey};
use nearwire_protocol::{BridgeId, Item};

use crate::common::Common;
use crate::encoding::encode;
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
    exported: BTreeMap<PostingKey, Posting>,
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
        for (owner, posting) in postings {
            if processes.host_of(owner.process).is_some() || processes.is_dead(owner.process) {
                continue;
            }
            if let Posting::Member { domains } = &posting {
                exports.set_domains(owner.process, domains);
                processes.announce(owner.process, common);
            } else {
                gone.remove(&owner);
                self.export(
                    PostingKey { board, owner },
                    redact(posting, exports),
                    processes,
                    common,
                );
            }
        }
        for owner in gone {
            if directory.is_posting_withdrawn(board, owner) {
                self.export(PostingKey { board, owner }, None, processes, common);
            } else {
                self.unsettled.insert(board);
            }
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
        posting: Option<Posting>,
        processes: &mut Processes,
        common: &mut Common,
    ) {
        if self.exported.get(&key) == posting.as_ref() {
            return;
        }
        processes.announce(key.owner.process, common);
        let text = posting.as_ref().map(encode).unwrap_or_default();
        for host in common.hosts.ids() {
            send(key, &text, host, &mut common.hosts);
        }
        if let Some(old) = self.exported.remove(&key) {
            for worker in workers_shown_by(&old) {
                self.shown.remove(&(worker, key));
            }
        }
        if let Some(posting) = posting {
            self.shown.extend(workers_shown_by(&posting).map(|worker| (worker, key)));
            self.exported.insert(key, posting);
        }
    }

    pub(super) fn send_all(&self, host: BridgeId, hosts: &mut Hosts) {
        for (&key, posting) in &self.exported {
            let mut posting = posting.clone();
            if let Posting::Alarms { changes, .. } = &mut posting {
                // Watchers of alarms on that host would take past changes for new ones.
                changes.clear();
            }
            send(key, &encode(&posting), host, hosts);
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
fn redact(mut posting: Posting, exports: &Exports) -> Option<Posting> {
    if let Posting::Patterns(patterns) = &posting {
        let shown = patterns.with_subscriber(|subscriber| exports.show(subscriber));
        return exports.narrow(&shown).map(Posting::Patterns);
    }
    let Posting::Subscription { group, subscriber, .. } = &mut posting else {
        return with_alarms_of(posting, |origin| exports.has(origin));
    };
    *subscriber = exports.show(subscriber);
    exports.has_group(&group.parse().ok()?).then_some(posting)
}

/// The same list of alarms, with only those that have a chosen origin. Gives nothing if there never were any such, or
/// the posting is no list of alarms.
pub(super) fn with_alarms_of(
    mut posting: Posting,
    is_chosen: impl Fn(&Reference) -> bool,
) -> Option<Posting> {
    let Posting::Alarms { raised, changes, .. } = &mut posting else {
        return None;
    };
    raised.retain(|alarm| is_chosen(&alarm.origin));
    let chosen_changes = changes.iter().filter(|(_, alarm)| is_chosen(&alarm.origin)).count();
    // A watcher finds its place in the changes by counting, so a list with gaps would mislead it.
    if chosen_changes < changes.len() {
        changes.clear();
    }
    (!raised.is_empty() || chosen_changes > 0).then_some(posting)
}

fn workers_shown_by(posting: &Posting) -> impl Iterator<Item = Location> {
    let subscribers = match posting {
        Posting::Subscription { subscriber, .. } => vec![subscriber.clone()],
        Posting::Patterns(patterns) => patterns.subscribers(),
        _ => Vec::new(),
    };
    subscribers.into_iter().flat_map(|subscriber| Location::with_inbox(&subscriber))
}

fn send(key: PostingKey, text: &[u8], host: BridgeId, hosts: &mut Hosts) {
    let PostingKey { board, owner: Location { process, worker } } = key;
    let end = hosts.push_start_of(host, text);
    hosts.push(host, &Item::Posting { board, process, worker, text: end });
}
