//! What the core knows of other hosts.
//!
//! For each process of another host, the bridge runs a **stand-in**: a [`Process`] with that one's id. So
//! its references, names and postings work here as they are. All stand-ins share the bridge's inbox, and
//! turn what they are asked into [`Note`]s for it. A stand-in that hangs up is unreachable, unless it has
//! said that its process has died.

#![allow(
    missing_docs,
    reason = "only the bridge sees these, and each type's text covers its parts"
)]

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Event, Mailbox, Peer, Process, Record};
use crate::domain::LOCAL;
use crate::reference::ProcessId;
use crate::rendezvous::Board;
use crate::{Address, Priority, Reason, Reference, Result};

/// The bridge's own worker, in [`LOCAL`]. So a rendezvous has one at most.
pub(crate) const BRIDGE_NAME: &str = "nearwire-bridge";

/// How many unreachable processes are remembered, and as many actors that had moved to one. A reference
/// to another is taken to have ended.
const LOST_KEPT: usize = 4096;

/// A process, as the bridge names it.
pub type ProcessKey = [u8; 16];

/// What the bridge calls a feed.
pub type FeedKey = (u64, u64);

/// News for the bridge, in order with the rings' messages.
#[derive(Debug)]
pub enum Note {
    /// A ring to another host is read from now on.
    Opened(Box<Opening>),
    /// It has been read to its end, or is broken. So many last messages of a lossy one were missed.
    Ended { ring: u64, missed: u64 },
    /// From a process here to one elsewhere.
    Signal { from: ProcessKey, to: ProcessKey, worker: u64, signal: Signal },
    /// A process here has died, as the bridge itself or else a stand-in has found.
    Died { process: ProcessKey, stand_in: Option<ProcessKey> },
    /// A feed has room, or has ended.
    Look(FeedKey),
    /// A feed's receiver has moved.
    Moved(FeedKey, Reference),
    /// A process here waits until other hosts have all its changes.
    Sync { process: ProcessKey, ticket: u64 },
    /// All that a stand-in had been sent when it was asked is ahead of this.
    CaughtUp(FeedKey),
    /// A process here asks for the report of one elsewhere.
    Inspect { asker: ProcessKey, process: ProcessKey },
    /// A process here has sent its report.
    Report { process: ProcessKey, bytes: Vec<u8> },
}

/// A ring to another host.
#[derive(Clone, Debug)]
pub struct Opening {
    pub ring: u64,
    pub sender: Reference,
    pub receiver: Reference,
    pub priority: Priority,
    pub stream: u32,
    /// Zero unless it is lossy.
    pub depth: u32,
    /// How many messages came before its first.
    pub sent_before: u64,
}

/// As the records of the same names.
#[derive(Debug)]
pub enum Signal {
    Watch,
    Down(Reason),
    Link { from: Reference, is_on: bool },
    Exit { from: Reference, reason: Reason },
}

type Then = Box<dyn FnOnce(&Process) + Send>;

#[derive(Default)]
pub(crate) struct Crossing {
    /// In the bridge and its stand-ins: its inbox.
    pub(crate) bridge: OnceLock<Arc<Mailbox>>,
    /// For a stand-in: the PID and the host.
    pub(crate) from: Option<String>,
    /// Set in a stand-in whose process has died.
    pub(crate) has_died: OnceLock<()>,
    /// Oldest first.
    lost: Mutex<VecDeque<ProcessId>>,
    /// Where actors were when they were cut off, and so lost their entries here. Oldest first.
    last_places: Mutex<VecDeque<Reference>>,
    /// By ticket, each with the bridge that is to answer.
    syncs: Mutex<HashMap<u64, (ProcessId, Then)>>,
}

impl Crossing {
    pub(crate) fn stand_in(bridge: Arc<Mailbox>, from: String) -> Self {
        Self { bridge: bridge.into(), from: Some(from), ..Self::default() }
    }
}

/// Where processes post that have joined a domain which can cross.
pub(crate) fn members_board() -> Board {
    Board::new("members", "")
}

/// Where a bridge posts what it calls this host.
pub(crate) fn host_board() -> Board {
    Board::new("host", "")
}

impl Process {
    pub(crate) fn is_stand_in(&self) -> bool {
        self.crossing.from.is_some()
    }

    /// Does nothing outside of the bridge.
    pub(crate) fn note(&self, note: Note) {
        self.crossing.bridge.get().map(|bridge| bridge.post(Event::Note(note)));
    }

    /// Has a bridge tell other hosts of this process, so that its references work there.
    pub(crate) fn show_to_bridge(&self) -> Result<()> {
        match self.items_of(0).iter().any(|(board, _)| *board == members_board()) {
            true => Ok(()),
            false => self.post_item(0, members_board(), Vec::new()),
        }
    }

    /// Whether that process was unreachable when it was last heard of.
    pub(crate) fn is_lost(&self, id: ProcessId) -> bool {
        self.crossing.lost.lock().contains(&id)
    }

    /// Sees to a hang-up.
    pub(super) fn part_with(&self, id: ProcessId, is_lost: bool) {
        let mut lost = self.crossing.lost.lock();
        lost.retain(|&other| other != id);
        lost.extend(is_lost.then_some(id));
        let excess = lost.len().saturating_sub(LOST_KEPT);
        lost.drain(..excess);
    }

    /// For a sender that is about to forget an unreachable receiver.
    pub(crate) fn note_last_place(&self, worker: &Reference) {
        if worker.moves() > self.last_place(worker).map_or(0, |known| known.moves()) {
            let mut places = self.crossing.last_places.lock();
            places.retain(|known| known != worker || known.moves() > worker.moves());
            places.push_back(worker.clone());
            let excess = places.len().saturating_sub(LOST_KEPT);
            places.drain(..excess);
        }
    }

    pub(super) fn last_place(&self, worker: &Reference) -> Option<Reference> {
        self.crossing.last_places.lock().iter().find(|&known| known == worker).cloned()
    }

    /// Calls `then` once every host in reach has what this process has changed in the rendezvous, and all
    /// that they sent here before they had it is in our sockets. With no bridge, that is now.
    pub(crate) fn after_bridge(&self, then: impl FnOnce(&Self) + Send + 'static) {
        let bridge = self.rendezvous.find(&Address::unchecked(BRIDGE_NAME, LOCAL)).ok();
        let id = bridge.map(|bridge| bridge.incarnation().process);
        let Some((id, peer)) = id.and_then(|id| Some((id, self.route_to(id).ok()??))) else {
            return then(self);
        };
        let ticket = self.next_number();
        self.crossing.syncs.lock().insert(ticket, (id, Box::new(then)));
        peer.post(Record::Sync { ticket }, None);
        // Its death may have been dealt with just before.
        if peer.has_died() {
            self.end_syncs(|other, _| other == ticket);
        }
    }

    /// As [`after_bridge`](Self::after_bridge), but blocks for `patience` at most.
    pub(crate) fn wait_for_bridge(&self, patience: Duration) {
        let (done, wait) = mpsc::channel();
        self.after_bridge(move |_| _ = done.send(()));
        let _ = wait.recv_timeout(patience);
    }

    pub(super) fn end_syncs(&self, is_over: impl Fn(u64, ProcessId) -> bool) {
        let over: Vec<_> = self
            .crossing
            .syncs
            .lock()
            .extract_if(|&ticket, (bridge, _)| is_over(ticket, *bridge))
            .collect();
        over.into_iter().for_each(|(_, (_, then))| then(self));
    }

    /// For a stand-in: passes on a record about a worker.
    pub(super) fn relay_signal(&self, peer: &Peer, worker: u64, record: Record) {
        let signal = match record {
            Record::Link { from, is_on, .. } => Signal::Link { from, is_on },
            Record::Exit { from, reason, .. } => Signal::Exit { from, reason },
            _ => Signal::Watch,
        };
        if let Some(from) = peer.id.get() {
            self.note(Note::Signal {
                from: from.into_bytes(),
                to: self.id.into_bytes(),
                worker,
                signal,
            });
        }
    }
}

impl fmt::Debug for Crossing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Crossing").field("from", &self.from).finish_non_exhaustive()
    }
}
