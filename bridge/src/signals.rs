//! Monitors, exit links and exit requests.
//!
//! A `Down`, which tells of a worker's end, waits on each host for what that worker had sent to the watcher's process.

use std::collections::BTreeSet;

use nearwire::Reason;
use nearwire::relay::{Intake, Location, Marks, ProcessKey, Signal};
use nearwire_protocol::{BridgeId, Item};

use crate::common::Common;
use crate::encoding::{decode, encode};
use crate::hosts::Hosts;
use crate::inbound::{Backlog, Inflows};
use crate::local::LocalHost;
use crate::processes::Processes;
use crate::registry::Registry;
use crate::violation::Violation;

/// The most watches by other hosts, and the most `Down`s from them that may wait.
const MAX_WATCHES: usize = 1 << 22;

/// Between which processes a signal passes, and which worker it is about.
///
/// The worker is in `from` for a `Down`, and in `to` for every other signal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Header {
    pub(crate) from: ProcessKey,
    pub(crate) to: ProcessKey,
    pub(crate) worker: u64,
}

impl Header {
    /// The header of the `Down` that answers a watch with this header.
    fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }

    fn push(self, signal: Signal, host: BridgeId, hosts: &mut Hosts) {
        let Self { from, to, worker } = self;
        hosts.push(host, &Item::Signal { from, to, worker, signal: &encode(&signal) });
    }
}

/// A `Down` that waits for the messages that were sent before it.
struct HeldDown<Messages> {
    header: Header,
    reason: Reason,
    after: Messages,
}

#[derive(Default)]
pub(crate) struct Signals {
    /// The watches that other hosts have on workers here, each as the header of the `Down` that will answer it.
    watches: BTreeSet<Header>,
    outgoing: Vec<HeldDown<Marks>>,
    incoming: Vec<HeldDown<Backlog>>,
}

impl Signals {
    /// Whether the end of one of a process's workers is still to be told.
    pub(crate) fn awaits(&self, process: ProcessKey) -> bool {
        let first = Header { from: process, to: ProcessKey::default(), worker: 0 };
        self.watches.range(first..).next().is_some_and(|watch| watch.from == process)
            || self.outgoing.iter().any(|down| down.header.from == process)
            || self.incoming.iter().any(|down| down.header.from == process)
    }

    /// Forgets a process of another host.
    pub(crate) fn forget(&mut self, process: ProcessKey) {
        self.watches.retain(|watch| watch.to != process);
        self.outgoing.retain(|down| down.header.to != process);
        self.incoming.retain(|down| down.header.from != process);
    }

    /// Passes on a signal from a process here.
    pub(crate) fn send(
        &mut self,
        header: Header,
        mut signal: Signal,
        intake: &Intake,
        local: &mut LocalHost,
        common: &mut Common,
    ) {
        match &mut signal {
            Signal::Watch => {}
            Signal::Down(reason) => {
                self.hold_outgoing(header, std::mem::take(reason), intake);
                return;
            }
            Signal::Link { from, .. } | Signal::Exit { from, .. } | Signal::Missed { from, .. } => {
                *from = local.introduce(from.clone(), common);
            }
        }
        if let Some(host) = local.processes.host_of(header.to) {
            local.processes.announce(header.from, common);
            header.push(signal, host, &mut common.hosts);
        }
    }

    fn hold_outgoing(&mut self, header: Header, reason: Reason, intake: &Intake) {
        let after = intake.marks(header.from, header.worker, header.to);
        self.outgoing.push(HeldDown { header, reason, after });
    }

    /// Answers one watcher's watches on a dead process here. The watcher's stand-in has read all that the process sent.
    pub(crate) fn send_death(&mut self, process: ProcessKey, watcher: ProcessKey, intake: &Intake) {
        let header = |worker| Header { from: process, to: watcher, worker };
        let answered: BTreeSet<_> = self.outgoing.iter().map(|down| down.header).collect();
        let watches = self.watches.range(header(0)..=header(u64::MAX));
        let unanswered: Vec<_> =
            watches.filter(|watch| !answered.contains(watch)).copied().collect();
        for watch in unanswered {
            self.hold_outgoing(watch, Reason::Died, intake);
        }
    }

    /// Checks a signal from another host.
    pub(crate) fn parse(&self, bytes: &[u8]) -> Result<Signal, Violation> {
        if self.watches.len().max(self.incoming.len()) >= MAX_WATCHES {
            return Err("it watches too many workers");
        }
        match decode(bytes) {
            // No process sends that exit request, and one that got it would refuse the stand-in's connection.
            None | Some(Signal::Exit { reason: Reason::Moved(_), .. }) => {
                Err("it sent a malformed signal")
            }
            Some(signal) => Ok(signal),
        }
    }

    /// Keeps a `Down` from another host until the messages before it are in their rings.
    pub(crate) fn hold_incoming(&mut self, header: Header, reason: Reason, inflows: &Inflows) {
        let ended = Location { process: header.from, worker: header.worker };
        self.incoming.push(HeldDown { header, reason, after: inflows.backlog(ended, header.to) });
    }

    /// Delivers any other signal from another host, if that host may reach the worker.
    pub(crate) fn deliver(
        &mut self,
        host: BridgeId,
        header: Header,
        signal: Signal,
        registry: &mut Registry,
        local: &mut LocalHost,
        common: &mut Common,
    ) {
        // An exit link has the worker here watch `from`, so that must not be a hidden worker.
        let is_forged = match &signal {
            Signal::Link { from, .. } => registry.is_hidden(from, local, common),
            _ => false,
        };
        let target = Location { process: header.to, worker: header.worker };
        let is_reachable = registry.may_reach(target, local, common) && !is_forged;
        let is_watch = signal == Signal::Watch;
        if is_reachable && let Some(stand_in) = local.processes.stand_in(host, header.from) {
            if is_watch {
                self.watches.insert(header.reversed());
            }
            stand_in.signal(header.to, header.worker, signal);
        } else if is_watch {
            let reason = if is_reachable { Reason::Unreachable } else { Reason::NotFound };
            header.reversed().push(Signal::Down(reason), host, &mut common.hosts);
        }
    }

    /// Sends the `Down`s whose workers' messages have all been passed on.
    pub(crate) fn release_outgoing(
        &mut self,
        intake: &mut Intake,
        registry: &mut Registry,
        local: &mut LocalHost,
        common: &mut Common,
    ) {
        let ready: Vec<_> =
            self.outgoing.extract_if(.., |down| intake.has_passed(&mut down.after)).collect();
        if !ready.is_empty() {
            // Whoever hears of an end may take the name, so the name's withdrawal must cross first.
            registry.refresh(local, common);
        }
        for HeldDown { header, reason, .. } in ready {
            self.watches.remove(&header);
            local.processes.request_dead_check();
            let reason = match reason {
                Reason::Moved(moved) => Reason::Moved(local.introduce(moved, common)),
                reason => reason,
            };
            if let Some(host) = local.processes.host_of(header.to) {
                header.push(Signal::Down(reason), host, &mut common.hosts);
            }
        }
    }

    /// Delivers the `Down`s whose workers' messages are all in their rings.
    pub(crate) fn release_incoming(&mut self, inflows: &Inflows, processes: &mut Processes) {
        let ready = self.incoming.extract_if(.., |down| inflows.has_delivered(&down.after));
        for HeldDown { header, reason, .. } in ready {
            processes.request_dead_check();
            if let Some(stand_in) = processes.any_stand_in(header.from) {
                stand_in.signal(header.to, header.worker, Signal::Down(reason));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use nearwire::{LAYOUT_VERSION, Reference};

    use super::*;

    #[test]
    fn a_move_is_a_reason_for_an_end_but_not_for_an_exit() {
        let worker: Reference =
            format!("a@b@v{LAYOUT_VERSION}-{:032x}.7-8192-i", 1).parse().unwrap();
        let parse = |signal| Signals::default().parse(&encode(&signal)).ok();
        let down = Signal::Down(Reason::Moved(worker.clone()));
        assert_eq!(parse(down.clone()), Some(down));
        assert_eq!(
            parse(Signal::Exit { from: worker.clone(), reason: Reason::Moved(worker) }),
            None
        );
    }
}
