//! Syncs, by which a process waits until other hosts have its changes to the rendezvous.

use std::collections::BTreeSet;

use foldhash::HashMap;
use nearwire::relay::{ProcessKey, Relay};
use nearwire_protocol::{BridgeId, Item};

use crate::hosts::Hosts;
use crate::processes::Processes;

struct Waiter {
    process: ProcessKey,
    /// The process's own number for the sync.
    ticket: u64,
    /// The hosts that have yet to answer.
    hosts: BTreeSet<BridgeId>,
}

impl Waiter {
    /// Stops waiting for a host. If that was the last, answers the process and returns true.
    fn cross_off(&mut self, host: BridgeId, relay: &Relay) -> bool {
        self.hosts.remove(&host);
        if self.hosts.is_empty() {
            relay.answer_sync(self.process, self.ticket);
        }
        self.hosts.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct Syncs {
    /// By the ticket that the bridge has sent to other hosts.
    waiters: HashMap<u64, Waiter>,
    last_ticket: u64,
}

impl Syncs {
    /// Asks every host to answer once it has all that was sent to it so far.
    pub(crate) fn start(
        &mut self,
        process: ProcessKey,
        ticket: u64,
        relay: &Relay,
        hosts: &mut Hosts,
    ) {
        self.last_ticket += 1;
        hosts.broadcast(&Item::Sync { ticket: self.last_ticket, process });
        let hosts = BTreeSet::from_iter(hosts.ids());
        if hosts.is_empty() {
            relay.answer_sync(process, ticket);
        } else {
            self.waiters.insert(self.last_ticket, Waiter { process, ticket, hosts });
        }
    }

    /// Answers another host's sync, behind all that the processes here have sent to the one that waits.
    pub(crate) fn take_request(
        host: BridgeId,
        ticket: u64,
        process: ProcessKey,
        processes: &Processes,
        hosts: &mut Hosts,
    ) {
        match processes.stand_in(host, process) {
            Some(stand_in) => stand_in.catch_up(ticket),
            None => hosts.push(host, &Item::Synced { ticket }),
        }
    }

    pub(crate) fn take_answer(&mut self, host: BridgeId, ticket: u64, relay: &Relay) {
        if let Some(waiter) = self.waiters.get_mut(&ticket)
            && waiter.cross_off(host, relay)
        {
            self.waiters.remove(&ticket);
        }
    }

    /// Stops waiting for a host that is lost.
    pub(crate) fn drop_host(&mut self, host: BridgeId, relay: &Relay) {
        self.waiters.retain(|_, waiter| !waiter.cross_off(host, relay));
    }

    /// Forgets the syncs of a process here that has died.
    pub(crate) fn forget(&mut self, process: ProcessKey) {
        self.waiters.retain(|_, waiter| waiter.process != process);
    }
}
