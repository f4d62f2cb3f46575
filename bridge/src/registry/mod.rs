//! Keeps the names and postings in this host's rendezvous in step with those of other hosts, and so knows which
//! workers here other hosts may reach.

mod arrivals;
mod claims;
mod exported;
mod names;
mod postings;

use std::collections::BTreeSet;

use nearwire::Reference;
use nearwire::relay::{BoardKey, Change, LOCAL_DOMAIN, Location, NameKey, Posting, ProcessKey};
use nearwire_protocol::BridgeId;

use self::arrivals::{Admission, Arrival};
use self::names::Names;
use self::postings::{Postings, with_alarms_of};
use crate::common::Common;
use crate::encoding::decode;
use crate::hosts::Hosts;
use crate::local::LocalHost;
use crate::processes::Processes;

#[derive(Default)]
pub(crate) struct Registry {
    pub(crate) names: Names,
    postings: Postings,
    /// The actors that have moved here, and could not be given their entries yet.
    arrivals: Vec<Arrival>,
    /// The boards on which a process of another host has posted, and whose followers may not all know that yet.
    untold: BTreeSet<(ProcessKey, BoardKey)>,
}

impl Registry {
    /// Tells other hosts of all that has changed in the rendezvous.
    pub(crate) fn refresh(&mut self, local: &mut LocalHost, common: &mut Common) {
        let mut changes = local.directory.changes().unwrap_or_else(|error| {
            tracing::warn!("{error}");
            Default::default()
        });
        if changes.contains(&Change::All) {
            local.processes.restore_stand_ins();
            changes.extend(self.names.keys().map(Change::Name));
            changes.extend(self.postings.boards().map(Change::Board));
        }
        for arrival in std::mem::take(&mut self.arrivals) {
            changes.insert(Change::Name(NameKey::of(&arrival.actor)));
            self.admit(arrival, local, common);
        }
        changes.extend(self.names.take_unsettled().map(Change::Name));
        changes.extend(self.postings.take_unsettled().map(Change::Board));
        for change in changes {
            match change {
                Change::All => {}
                Change::Board(board) => self.postings.settle(board, local, common),
                Change::Name(key) => self.names.settle(key, local, common),
            }
        }
    }

    /// Tells a host that has just joined of all that is exported.
    pub(crate) fn send_all(&self, host: BridgeId, hosts: &mut Hosts) {
        self.names.send_all(host, hosts);
        self.postings.send_all(host, hosts);
    }

    /// Withdraws the names and postings of a process here that has died.
    pub(crate) fn withdraw(
        &mut self,
        process: ProcessKey,
        local: &mut LocalHost,
        common: &mut Common,
    ) {
        self.names.withdraw(process, local, common);
        self.postings.withdraw(process, &mut local.processes, common);
    }

    /// Whether another host may reach a worker here.
    pub(crate) fn may_reach(
        &mut self,
        worker: Location,
        local: &mut LocalHost,
        common: &mut Common,
    ) -> bool {
        if self.is_shown(worker, local) {
            return true;
        }
        // The worker may be so new that its name or subscription has not been read yet.
        local.directory.look_closely();
        self.refresh(local, common);
        self.is_shown(worker, local)
    }

    fn is_shown(&self, worker: Location, local: &LocalHost) -> bool {
        local.processes.is_local(worker.process)
            && (local.exports.admits(worker)
                || self.names.shows(worker)
                || self.postings.shows(worker))
    }

    /// Whether a worker that another host has named is here, and out of that host's reach.
    pub(crate) fn is_hidden(
        &mut self,
        worker: &Reference,
        local: &mut LocalHost,
        common: &mut Common,
    ) -> bool {
        local.processes.lives_here(Location::of(worker).process)
            && Location::with_inbox(worker)
                .into_iter()
                .any(|location| !self.may_reach(location, local, common))
    }

    /// Takes a host's word that one of its actors has moved, to this host or to another.
    pub(crate) fn take_switch(
        &mut self,
        host: BridgeId,
        moved: &Reference,
        local: &mut LocalHost,
        common: &mut Common,
    ) {
        let process = Location::of(moved).process;
        let new_host = local.processes.host_of(process);
        self.names.move_claim(moved, host, new_host, &mut common.alarms);
        if new_host.is_none() && local.processes.is_local(process) {
            let arrival = Arrival { actor: moved.clone(), old_host: host };
            let may_cross = local.exports.has(moved)
                || (moved.address().is_none() && moved.domain() != LOCAL_DOMAIN);
            if may_cross && self.may_reach(Location::of(moved), local, common) {
                self.admit(arrival, local, common);
            } else {
                arrival.report_loss("it is not exported", local, common);
            }
        }
        self.names.settle(NameKey::of(moved), local, common);
    }

    /// Gives an actor that has moved here its entry, or keeps the arrival for the next refresh.
    fn admit(&mut self, arrival: Arrival, local: &mut LocalHost, common: &mut Common) {
        if arrival.admit(&mut self.names, local, common) == Admission::Undecided {
            self.arrivals.push(arrival);
        }
    }

    /// Puts a posting from another host on its board here. One that is empty, or may not cross, withdraws the last.
    pub(crate) fn take_posting(
        &mut self,
        host: BridgeId,
        board: BoardKey,
        owner: Location,
        text: &[u8],
        local: &mut LocalHost,
        common: &mut Common,
    ) {
        let admitted = decode(text).and_then(|posting| self.admit_posting(posting, local, common));
        let Some(stand_in) = local.processes.stand_in(host, owner.process) else { return };
        if let Err(error) = stand_in.post(board, owner.worker, admitted) {
            tracing::warn!("a subscription or an alarm from another host is left out: {error}");
        } else if !stand_in.tell_of(board) {
            self.untold.insert((owner.process, board));
        }
    }

    /// Tells the followers that have come back after a deletion of the rendezvous.
    pub(crate) fn retry_telling(&mut self, processes: &Processes) {
        self.untold.retain(|&(process, board)| {
            processes.any_stand_in(process).is_some_and(|stand_in| !stand_in.tell_of(board))
        });
    }

    /// Whether all here who should know of the postings of a process of another host do so.
    pub(crate) fn has_told_of(&self, process: ProcessKey) -> bool {
        self.untold.range((process, [0; _])..=(process, [u8::MAX; _])).next().is_none()
    }

    /// As much of another host's posting as may appear here.
    fn admit_posting(
        &mut self,
        posting: Posting,
        local: &mut LocalHost,
        common: &mut Common,
    ) -> Option<Posting> {
        let (subscribers, admitted) = match &posting {
            Posting::Subscription { group, subscriber, .. } => {
                let is_exported = local.exports.has_group(&group.parse().ok()?);
                (vec![subscriber.clone()], is_exported.then_some(posting)?)
            }
            Posting::Patterns(patterns) => {
                (patterns.subscribers(), Posting::Patterns(local.exports.narrow(patterns)?))
            }
            _ => return with_alarms_of(posting, |origin| origin.domain() != LOCAL_DOMAIN),
        };
        // Otherwise another host could make a publisher here send to a hidden worker.
        let is_hidden = subscribers.iter().any(|worker| self.is_hidden(worker, local, common));
        (!is_hidden).then_some(admitted)
    }
}

/// Whether two references lead to one place. Equal references may be an actor before and after its move.
pub(crate) fn is_same_location(one: &Reference, other: &Reference) -> bool {
    Location::with_inbox(one) == Location::with_inbox(other)
}
