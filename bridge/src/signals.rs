//! Links, monitors and exits; and syncs, by which a process waits until other hosts have its changes.
//!
//! The news of an end waits on each side for what its worker had sent to the watcher's process.

use std::collections::BTreeSet;

use foldhash::HashMap;
use nearwire::Reason;
use nearwire::relay::{self, Marks, ProcessKey, Signal};
use nearwire_protocol::{self as protocol, BridgeId, Item};

use crate::bridge::{Bridge, Violation, reference};
use crate::inbound::Backlog;

/// The most watches by other hosts, and the most news of ends from them that may wait.
const MAX_WATCHES: usize = 1 << 22;

/// A process, a process that watches, and the worker of the first that it watches.
type Watch = (ProcessKey, ProcessKey, u64);

#[derive(Default)]
pub(crate) struct Signals {
    /// Those of workers here, until they are answered.
    watches: BTreeSet<Watch>,
    leaving: Vec<(Watch, Reason, Marks)>,
    arriving: Vec<(Watch, Reason, Backlog)>,
    /// By our ticket: the process, its ticket, and the hosts that have yet to answer.
    syncs: HashMap<u64, (ProcessKey, u64, BTreeSet<BridgeId>)>,
    last_ticket: u64,
}

impl Signals {
    /// Whether news of one of its workers is still to be told.
    pub(crate) fn awaits(&self, process: ProcessKey) -> bool {
        self.watches.range((process, [0; 16], 0)..=(process, [0xff; 16], u64::MAX)).next().is_some()
            || self.leaving.iter().any(|(watch, ..)| watch.0 == process)
            || self.arriving.iter().any(|(watch, ..)| watch.0 == process)
    }

    pub(crate) fn drop_syncs(&mut self, process: ProcessKey) {
        self.syncs.retain(|_, sync| sync.0 != process);
    }

    /// For a process of another host.
    pub(crate) fn forget(&mut self, process: ProcessKey) {
        self.watches.retain(|watch| watch.1 != process);
        self.leaving.retain(|(watch, ..)| watch.1 != process);
        self.arriving.retain(|(watch, ..)| watch.0 != process);
    }
}

impl Bridge {
    pub(crate) fn send_signal(
        &mut self,
        from: ProcessKey,
        to: ProcessKey,
        worker: u64,
        signal: Signal,
    ) {
        let (text, reason);
        let signal = match signal {
            Signal::Watch => protocol::Signal::Watch,
            Signal::Down(reason) => {
                return self.signals.leaving.push((
                    (from, to, worker),
                    reason,
                    self.intake.marks(from, worker, to),
                ));
            }
            Signal::Link { from, is_on } => {
                text = self.introduce(from).to_string();
                protocol::Signal::Link { from: &text, is_on }
            }
            Signal::Exit { from, reason: why } => {
                (text, reason) = (self.introduce(from).to_string(), relay::encode_reason(&why));
                protocol::Signal::Exit { from: &text, reason: &reason }
            }
        };
        if let Some(host) = self.processes.host_of(to) {
            self.announce(from);
            self.mesh.push(host, &Item::Signal { from, to, worker, signal });
        }
    }

    /// A stand-in has read all that a process here had sent it.
    pub(crate) fn tell_of_death(&mut self, process: ProcessKey, watcher: ProcessKey) {
        self.end_local(process);
        let watches =
            self.signals.watches.range((process, watcher, 0)..=(process, watcher, u64::MAX));
        let told: BTreeSet<_> = self.signals.leaving.iter().map(|(watch, ..)| *watch).collect();
        for (.., worker) in
            watches.filter(|watch| !told.contains(watch)).copied().collect::<Vec<_>>()
        {
            self.send_signal(process, watcher, worker, Signal::Down(Reason::Died));
        }
    }

    pub(crate) fn take_signal(
        &mut self,
        host: BridgeId,
        from: ProcessKey,
        to: ProcessKey,
        worker: u64,
        signal: protocol::Signal<'_>,
    ) -> Result<(), Violation> {
        let reason_of = |text| relay::decode_reason(text).ok_or("it sent a malformed reason");
        if self.signals.watches.len().max(self.signals.arriving.len()) >= MAX_WATCHES {
            return Err("it watches too many workers");
        }
        let signal = match signal {
            protocol::Signal::Watch => Signal::Watch,
            protocol::Signal::Link { from, is_on } => {
                Signal::Link { from: reference(from)?, is_on }
            }
            protocol::Signal::Exit { from, reason } => match reason_of(reason)? {
                Reason::Moved(_) => return Err("it sent a malformed reason"),
                reason => Signal::Exit { from: reference(from)?, reason },
            },
            protocol::Signal::Down { reason } => {
                if self.processes.host_of(from) == Some(host) && self.processes.is_local(to) {
                    self.announce_deliveries();
                    self.signals.arriving.push((
                        (from, to, worker),
                        reason_of(reason)?,
                        self.inflows.backlog(from, worker, to),
                    ));
                }
                return Ok(());
            }
        };
        // A link would have the worker here watch that one.
        let is_forged = matches!(&signal, Signal::Link { from, .. } if self.is_hidden(from));
        let is_reachable = self.may_reach(to, worker) && !is_forged;
        let stand_in = self.processes.stand_in(host, from);
        if let Signal::Watch = signal {
            match stand_in.filter(|_| is_reachable) {
                Some(_) => _ = self.signals.watches.insert((to, from, worker)),
                None => {
                    let reason = &relay::encode_reason(if is_reachable {
                        &Reason::Unreachable
                    } else {
                        &Reason::NotFound
                    });
                    self.mesh.push(
                        host,
                        &Item::Signal {
                            from: to,
                            to: from,
                            worker,
                            signal: protocol::Signal::Down { reason },
                        },
                    );
                }
            }
        }
        if let Some(stand_in) = stand_in.filter(|_| is_reachable) {
            stand_in.signal(to, worker, signal);
        }
        Ok(())
    }

    /// Passes on the news of ends that waits for nothing more.
    pub(crate) fn release_downs(&mut self) {
        let passed: Vec<_> = self
            .signals
            .leaving
            .extract_if(.., |(.., marks)| self.intake.has_passed(marks))
            .collect();
        if !passed.is_empty() {
            // Whoever hears of an end may take the name.
            self.read_directory();
        }
        for (watch @ (from, to, worker), reason, _) in passed {
            self.signals.watches.remove(&watch);
            self.processes.may_release = true;
            let reason = match reason {
                Reason::Moved(moved) => Reason::Moved(self.introduce(moved)),
                reason => reason,
            };
            let signal = protocol::Signal::Down { reason: &relay::encode_reason(&reason) };
            if let Some(host) = self.processes.host_of(to) {
                self.mesh.push(host, &Item::Signal { from, to, worker, signal });
            }
        }
        for ((from, to, worker), reason, _) in self
            .signals
            .arriving
            .extract_if(.., |(.., backlog)| self.inflows.has_delivered(backlog))
        {
            self.processes.may_release = true;
            if let Some(stand_in) = self.processes.any_stand_in(from) {
                stand_in.signal(to, worker, Signal::Down(reason));
            }
        }
    }

    pub(crate) fn start_sync(&mut self, process: ProcessKey, its_ticket: u64) {
        self.read_directory();
        self.signals.last_ticket += 1;
        let ticket = self.signals.last_ticket;
        self.broadcast(&Item::Sync { ticket, process });
        self.signals
            .syncs
            .insert(ticket, (process, its_ticket, self.hosts.keys().copied().collect()));
        self.end_sync(self.id, Some(ticket));
    }

    pub(crate) fn answer_sync(&mut self, host: BridgeId, ticket: u64, process: ProcessKey) {
        match self.processes.stand_in(host, process) {
            Some(stand_in) => stand_in.catch_up((host, ticket)),
            None => self.mesh.push(host, &Item::Synced { ticket }),
        }
    }

    /// A host has answered one, or will answer none.
    pub(crate) fn end_sync(&mut self, host: BridgeId, ticket: Option<u64>) {
        self.signals.syncs.retain(|&own, (process, its_ticket, hosts)| {
            if ticket.is_none_or(|ticket| ticket == own) {
                hosts.remove(&host);
            }
            if hosts.is_empty() {
                self.relay.answer_sync(*process, *its_ticket);
            }
            !hosts.is_empty()
        });
    }
}
