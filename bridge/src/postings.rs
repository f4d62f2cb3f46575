//! Keeps subscriptions and alarms on the boards of every host. A group crosses only between hosts that
//! both export it.

use std::collections::{BTreeMap, BTreeSet};

use nearwire::relay::{LOCAL_DOMAIN, Posted, ProcessKey, numbers_of, process_of};
use nearwire_protocol::{BridgeId, Item, MAX_INLINE_BYTES, Mesh};

use crate::bridge::{Bridge, Violation};

/// As in the rendezvous.
pub(crate) const MAX_TEXT_BYTES: usize = 4 << 20;

type Board = [u8; 16];
type Owner = (ProcessKey, u64);

#[derive(Default)]
pub(crate) struct Postings {
    /// As they were told to others.
    exported: BTreeMap<(Board, Owner), Posted>,
    /// The workers that those put within reach, each with the posting that does.
    shown: BTreeSet<(Owner, Board, Owner)>,
    /// To be read again.
    pub(crate) unsettled: BTreeSet<Board>,
}

const FIRST: Owner = ([0; 16], 0);
const LAST: Owner = ([0xff; 16], u64::MAX);

impl Postings {
    pub(crate) fn boards(&self) -> impl Iterator<Item = Board> {
        self.exported.keys().map(|key| key.0)
    }

    pub(crate) fn shows(&self, process: ProcessKey, number: u64) -> bool {
        let worker = (process, number);
        self.shown.range((worker, [0; 16], FIRST)..=(worker, [0xff; 16], LAST)).next().is_some()
    }
}

fn subscribers(posted: &Posted) -> impl Iterator<Item = Owner> {
    let subscriber = posted.subscription().map(|(_, subscriber)| subscriber);
    subscriber.into_iter().flat_map(|it| numbers_of(&it).map(|number| (process_of(&it), number)))
}

/// Gives the end, for the item that says what it all is.
pub(crate) fn push_start_of<'a>(mesh: &mut Mesh, host: BridgeId, text: &'a [u8]) -> &'a [u8] {
    let mut parts = text.chunks(MAX_INLINE_BYTES);
    let end = parts.next_back().unwrap_or_default();
    for bytes in parts {
        mesh.push(host, &Item::More { bytes });
    }
    end
}

fn send(mesh: &mut Mesh, host: BridgeId, (board, (process, worker)): (Board, Owner), text: &str) {
    let text = push_start_of(mesh, host, text.as_bytes());
    mesh.push(host, &Item::Posting { board, process, worker, text });
}

impl Bridge {
    pub(crate) fn read_board(&mut self, board: Board) {
        let all = match self.directory.postings(board) {
            Ok(all) => all,
            Err(error) => {
                self.postings.unsettled.insert(board);
                return tracing::warn!("subscriptions or alarms cannot cross yet: {error}");
            }
        };
        let mut gone: BTreeSet<_> = self
            .postings
            .exported
            .range((board, FIRST)..=(board, LAST))
            .map(|(key, _)| key.1)
            .collect();
        for posted in all {
            let owner = posted.owner();
            if self.processes.host_of(owner.0).is_some() || self.processes.is_dead(owner.0) {
                continue;
            }
            let shown = match posted.subscription() {
                _ if posted.is_membership() => {
                    self.announce(owner.0);
                    None
                }
                Some((group, subscriber)) => self
                    .exports
                    .has_group(&group)
                    .then(|| posted.with_subscriber(&self.exports.show(&subscriber))),
                None => posted.alarms(|origin| self.exports.has(origin), true),
            };
            if let Some(posted) = shown {
                gone.remove(&owner);
                self.export_posting((board, owner), Some(posted));
            }
        }
        // A process whose folder was deleted with the rendezvous will post again. A dead one is buried.
        if gone.extract_if(.., |owner| !self.directory.is_alive(owner.0)).count() > 0 {
            self.postings.unsettled.insert(board);
        }
        for owner in gone {
            self.export_posting((board, owner), None);
        }
    }

    fn export_posting(&mut self, key @ (board, owner): (Board, Owner), posted: Option<Posted>) {
        if self.postings.exported.get(&key) == posted.as_ref() {
            return;
        }
        self.announce(owner.0);
        let text = posted.as_ref().map(Posted::text).unwrap_or_default();
        for &host in self.hosts.keys() {
            send(&mut self.mesh, host, key, &text);
        }
        let Postings { exported, shown, .. } = &mut self.postings;
        for worker in exported.remove(&key).iter().flat_map(subscribers) {
            let _ = shown.remove(&(worker, board, owner));
        }
        shown.extend(posted.iter().flat_map(subscribers).map(|worker| (worker, board, owner)));
        exported.extend(posted.map(|posted| (key, posted)));
    }

    pub(crate) fn tell_postings(&mut self, host: BridgeId) {
        for (&key, posted) in &self.postings.exported {
            // Watchers there would take past changes for new ones.
            send(
                &mut self.mesh,
                host,
                key,
                &posted.alarms(|_| true, false).as_ref().unwrap_or(posted).text(),
            );
        }
    }

    pub(crate) fn end_postings(&mut self, process: ProcessKey) {
        let keys = self.postings.exported.keys().filter(|(_, owner)| owner.0 == process);
        for key in keys.copied().collect::<Vec<_>>() {
            self.export_posting(key, None);
        }
    }

    pub(crate) fn take_text(&mut self, host: BridgeId, bytes: &[u8]) -> Result<(), Violation> {
        let text = &mut self.host(host).text;
        text.extend_from_slice(bytes);
        (text.len() <= MAX_TEXT_BYTES).then_some(()).ok_or("it sent too long a posting")
    }

    pub(crate) fn take_posting(
        &mut self,
        host: BridgeId,
        board: Board,
        (process, worker): Owner,
        end: &[u8],
    ) -> Result<(), Violation> {
        self.take_text(host, end)?;
        let text = std::mem::take(&mut self.host(host).text);
        let posted = Posted::parse(board, process, worker, &text).and_then(|posted| {
            match posted.subscription() {
                // Or a publisher here could be made to send to it.
                Some((_, subscriber)) if self.is_hidden(&subscriber) => None,
                Some((group, _)) => self.exports.has_group(&group).then_some(posted),
                None => posted.alarms(|origin| origin.domain() != LOCAL_DOMAIN, true),
            }
        });
        let Some(stand_in) = self.processes.stand_in(host, process) else {
            return Ok(());
        };
        match posted.map(|posted| stand_in.post(&posted)) {
            Some(Ok(())) => {}
            Some(Err(error)) => {
                tracing::warn!("a subscription or an alarm from another host is left out: {error}")
            }
            None => stand_in.withdraw(board, worker),
        }
        Ok(())
    }
}
