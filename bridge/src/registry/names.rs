//! Keeps each exported name's entry in the rendezvous of every host.
//!
//! To *settle* a name is to read its entry here, export the holder if that is a worker here, and give the entry to the
//! best claim from another host. If two hosts hold one name, the host whose own name sorts first wins everywhere.

use foldhash::{HashMap, HashSet};
use nearwire::relay::{LOCAL_DOMAIN, Location, NameKey, ProcessKey};
use nearwire::{Error, Reference, Severity};
use nearwire_protocol::{BridgeId, Item};

use super::claims::{Claim, Claims};
use super::exported::ExportedNames;
use super::is_same_location;
use crate::alarms::{Alarms, PASSING};
use crate::common::Common;
use crate::exports::Exports;
use crate::hosts::Hosts;
use crate::local::LocalHost;
use crate::processes::Processes;
use crate::violation::Violation;

#[derive(Default)]
pub(crate) struct Names {
    exported: ExportedNames,
    claims: Claims,
    /// The workers here that last held a name which is exported or claimed.
    own_holders: HashMap<NameKey, Reference>,
    /// The workers of other hosts that have been given an entry here.
    placed: HashMap<NameKey, Reference>,
    /// The entries of unnamed actors that have moved here. They are exported, so that the old hosts hear of their end.
    moved_in: HashSet<NameKey>,
    /// The names to settle again.
    unsettled: HashSet<NameKey>,
}

impl Names {
    /// Every name that is exported or claimed.
    pub(super) fn keys(&self) -> impl Iterator<Item = NameKey> {
        self.own_holders.keys().copied().chain(self.claims.keys())
    }

    /// Whether an exported name puts a worker within reach.
    pub(super) fn shows(&self, worker: Location) -> bool {
        self.exported.shows(worker)
    }

    pub(super) fn take_unsettled(&mut self) -> impl Iterator<Item = NameKey> {
        self.unsettled.drain()
    }

    /// Has a process's names settled again, because its stand-in has started late.
    pub(crate) fn unsettle(&mut self, process: ProcessKey) {
        self.unsettled.extend(self.claims.held_in(process));
    }

    pub(super) fn send_all(&self, host: BridgeId, hosts: &mut Hosts) {
        self.exported.send_all(host, hosts);
    }

    /// Withdraws the names of a process here that has been marked as dead.
    pub(super) fn withdraw(
        &mut self,
        process: ProcessKey,
        local: &mut LocalHost,
        common: &mut Common,
    ) {
        for key in self.exported.held_in(process) {
            self.settle(key, local, common);
        }
    }

    pub(super) fn settle(&mut self, key: NameKey, local: &mut LocalHost, common: &mut Common) {
        if let Err(error) = self.try_settle(key, local, common) {
            self.unsettled.insert(key);
            // A worker here may have just taken the name, which is no fault.
            if !matches!(error, Error::NameTaken { .. }) {
                tracing::warn!("a name cannot cross yet: {error}");
            }
        }
    }

    fn try_settle(
        &mut self,
        key: NameKey,
        local: &mut LocalHost,
        common: &mut Common,
    ) -> nearwire::Result<()> {
        let holder = local.directory.holder(key)?;
        if holder.is_none() && self.may_be_deleted(key, local) {
            self.unsettled.insert(key);
            return Ok(());
        }
        let holder =
            holder.as_ref().filter(|holder| !local.processes.is_dead(Location::of(holder).process));
        let holder_host =
            holder.and_then(|holder| local.processes.host_of(Location::of(holder).process));

        // A worker of another host that we did not give the entry to has it from an actor here, which has moved.
        if let (Some(moved), Some(host)) = (holder, holder_host)
            && self.placed.get(&key).is_none_or(|placed| !is_same_location(placed, moved))
        {
            self.announce_move(Claim { key, host, holder: moved.clone() }, local, common);
        }

        let own_holder = if holder_host.is_none() { holder } else { None };
        if own_holder.is_none() {
            self.moved_in.remove(&key);
        }
        match own_holder {
            Some(own) if local.exports.has(own) || self.moved_in.contains(&key) => {
                self.exported.export(key, own, &mut local.processes, common);
            }
            _ => self.exported.withdraw(key, &mut common.hosts),
        }

        let mut winner = self.best_claim(key, &local.processes, &common.hosts);
        match own_holder {
            Some(own) if winner.is_some() || self.exported.has(key) => {
                self.own_holders.insert(key, own.clone())
            }
            _ => self.own_holders.remove(&key),
        };
        if let (Some(own), Some(claim)) = (own_holder, &winner)
            && !contest(own, claim, &local.exports, common)
        {
            winner = None;
        }
        match winner {
            Some(claim) => self.place(claim, holder, &local.processes, &mut common.hosts)?,
            None => self.unplace(key, &local.processes),
        }
        Ok(())
    }

    /// Whether a name that the rendezvous does not show may have been deleted, so that its holder will put it back.
    fn may_be_deleted(&self, key: NameKey, local: &mut LocalHost) -> bool {
        let is_claimed = |placed: &&Reference| {
            self.claims.to_name(key).any(|(_, holder)| is_same_location(holder, placed))
        };
        let last = self.own_holders.get(&key).or(self.placed.get(&key).filter(is_claimed));
        last.is_some_and(|last| {
            !local.processes.is_dead(Location::of(last).process)
                && !local.directory.is_name_withdrawn(last)
        })
    }

    /// Of the claims whose process has a stand-in, the one from the host that ranks first.
    fn best_claim(&self, key: NameKey, processes: &Processes, hosts: &Hosts) -> Option<Claim> {
        let (host, holder) = self
            .claims
            .to_name(key)
            .filter(|&(host, holder)| processes.host_of(Location::of(holder).process) == Some(host))
            .min_by_key(|&(host, _)| hosts.rank(host))?;
        Some(Claim { key, host, holder: holder.clone() })
    }

    /// Gives the entry here to a worker of another host, in place of the `current` holder.
    fn place(
        &mut self,
        Claim { key, holder, .. }: Claim,
        current: Option<&Reference>,
        processes: &Processes,
        hosts: &mut Hosts,
    ) -> nearwire::Result<()> {
        let has_entry = current.is_some_and(|current| is_same_location(current, &holder));
        if !has_entry || !self.placed.contains_key(&key) {
            let stand_in = processes.any_stand_in(Location::of(&holder).process);
            stand_in.expect("the best claim has a stand-in").hold_name(&holder, current)?;
            self.exported.withdraw(key, hosts);
        }
        if let Some(old) = self.placed.insert(key, holder.clone())
            && !is_same_location(&old, &holder)
        {
            release_entry(&old, processes);
        }
        Ok(())
    }

    /// Takes the entry here back from any worker of another host that was given it.
    fn unplace(&mut self, key: NameKey, processes: &Processes) {
        if let Some(old) = self.placed.remove(&key) {
            release_entry(&old, processes);
        }
    }

    /// Tells other hosts that an actor here has given its entry to its copy on the claim's host.
    fn announce_move(&mut self, claim: Claim, local: &LocalHost, common: &mut Common) {
        let switch = Item::Switch { holder: &claim.holder.to_string() };
        if local.exports.has(&claim.holder) {
            common.hosts.broadcast(&switch);
        } else {
            common.hosts.push(claim.host, &switch);
        }
        self.exported.forget(claim.key);
        self.unplace(claim.key, &local.processes);
        self.add_claim(claim, &mut common.alarms);
    }

    fn add_claim(&mut self, claim: Claim, alarms: &mut Alarms) {
        alarms.add_domain(claim.holder.domain());
        self.claims.add(claim);
    }

    pub(crate) fn take_name(
        &mut self,
        host: BridgeId,
        holder: Reference,
        local: &mut LocalHost,
        common: &mut Common,
    ) -> Result<(), Violation> {
        if holder.domain() == LOCAL_DOMAIN || !self.claims.has_room(host) {
            return Err("it exports the domain local, or more than 1048576 names");
        }
        let key = NameKey::of(&holder);
        self.add_claim(Claim { key, host, holder }, &mut common.alarms);
        self.settle(key, local, common);
        Ok(())
    }

    pub(crate) fn take_unname(
        &mut self,
        host: BridgeId,
        holder: &Reference,
        local: &mut LocalHost,
        common: &mut Common,
    ) {
        let key = NameKey::of(holder);
        self.claims.mark_ended(holder);
        if self.claims.remove(key, host, holder).is_some() {
            self.settle(key, local, common);
        }
    }

    /// Takes an actor's claim from its old host, and gives it to the new one, if that is another host too.
    pub(super) fn move_claim(
        &mut self,
        moved: &Reference,
        old_host: BridgeId,
        new_host: Option<BridgeId>,
        alarms: &mut Alarms,
    ) {
        let key = NameKey::of(moved);
        let old = self.claims.remove(key, old_host, moved);
        if let Some(old) = &old {
            self.claims.mark_ended(old);
        }
        let Some(new_host) = new_host else { return };
        // An unnamed actor has no entry before its first move.
        let may_be_first_move = moved.address().is_none() && self.claims.has_room(new_host);
        if (old.is_some() || may_be_first_move) && !self.claims.is_outdated(key, new_host, moved) {
            self.add_claim(Claim { key, host: new_host, holder: moved.clone() }, alarms);
            self.claims.mark_unconfirmed(key, old_host, new_host);
        }
    }

    /// Has the entry of an unnamed actor that has moved here exported.
    pub(super) fn add_moved_in(&mut self, key: NameKey) {
        self.moved_in.insert(key);
    }

    /// Drops the claims that rest on the word of a host that is lost.
    pub(crate) fn drop_host(&mut self, host: BridgeId, local: &mut LocalHost, common: &mut Common) {
        for claim in self.claims.told_by(host) {
            self.claims.remove(claim.key, claim.host, &claim.holder);
            self.settle(claim.key, local, common);
        }
        // Settling may have found that an actor has just moved to that host, and so made a new claim.
        for claim in self.claims.told_by(host) {
            self.claims.remove(claim.key, claim.host, &claim.holder);
            self.unsettled.insert(claim.key);
        }
    }
}

/// Decides between a worker here and another host's claim to its name, and raises an alarm if they conflict.
/// Returns true if the claim wins.
fn contest(own: &Reference, claim: &Claim, exports: &Exports, common: &mut Common) -> bool {
    if !exports.has(own) || claim.holder == *own {
        return false;
    }
    let claim_wins = common.hosts.ranks_before_us(claim.host);
    if let Some(address) = own.address() {
        let (this, other) = (common.hosts.own_name(), common.hosts.name(claim.host));
        let winner = if claim_wins { other } else { this };
        let comment = format!(
            "the hosts {this:?} and {other:?} both held the name {address:?}, and {winner:?} keeps it"
        );
        let name = format!("name_conflict.{address}");
        common.alarms.raise(&name, Severity::Error, 60 * PASSING, comment);
    }
    claim_wins
}

/// Frees the entry of a worker of another host, if the worker still has it.
fn release_entry(holder: &Reference, processes: &Processes) {
    if let Some(stand_in) = processes.any_stand_in(Location::of(holder).process) {
        stand_in.release_name(holder);
    }
}
