//! Syncs, by which a process waits until other hosts have its changes to the rendezvous.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nearwire::relay::{ProcessKey, Relay};
use nearwire_protocol::{BridgeId, Item};

use crate::common::Common;
use crate::hosts::Hosts;
use crate::processes::Processes;
use crate::registry::Registry;

/// How long an answer waits for publishers to come back after a deletion of the rendezvous. One that runs takes less.
const PATIENCE: Duration = Duration::from_secs(2);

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

/// A sync by a process of another host.
struct Request {
    host: BridgeId,
    ticket: u64,
    process: ProcessKey,
    answer_by: Instant,
}

#[derive(Default)]
pub(crate) struct Syncs {
    requests: Vec<Request>,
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

    /// Takes another host's sync, to [answer](Self::answer_requests).
    pub(crate) fn take_request(&mut self, host: BridgeId, ticket: u64, process: ProcessKey) {
        self.requests.push(Request { host, ticket, process, answer_by: Instant::now() + PATIENCE });
    }

    /// Answers each sync whose process's postings are in force, behind all that the processes here have sent to it.
    pub(crate) fn answer_requests(
        &mut self,
        registry: &Registry,
        processes: &Processes,
        common: &mut Common,
    ) {
        let is_due = |request: &mut Request| {
            registry.has_told_of(request.process) || Instant::now() >= request.answer_by
        };
        for Request { host, ticket, process, .. } in self.requests.extract_if(.., is_due) {
            match processes.stand_in(host, process) {
                Some(stand_in) => stand_in.catch_up(ticket),
                None => common.hosts.push(host, &Item::Synced { ticket }),
            }
        }
        if !self.requests.is_empty() {
            common.schedule.poll_soon();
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
        self.requests.retain(|request| request.host != host);
        self.waiters.retain(|_, waiter| !waiter.cross_off(host, relay));
    }

    /// Forgets the syncs of a process here that has died.
    pub(crate) fn forget(&mut self, process: ProcessKey) {
        self.waiters.retain(|_, waiter| waiter.process != process);
    }
}
