//! Keeps each exported name's entry in the rendezvous of every host.
//!
//! If two hosts hold one name, the one whose own name sorts first wins on every host.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::ensure;
use foldhash::{HashMap, HashSet};
use nearwire::relay::{
    Change, LOCAL_DOMAIN, NameKey, ProcessKey, name_key, numbers_of, process_of,
};
use nearwire::{Reference, Severity};
use nearwire_protocol::{BridgeId, Item};

use crate::alarms::PASSING;
use crate::bridge::{Bridge, Violation};

/// The most names from one host.
const MAX_NAMES: usize = 1 << 20;

const ENDED_KEPT: usize = 4096;

#[derive(Default)]
pub(crate) struct Names {
    /// Held here, and told to others.
    exported: HashMap<NameKey, Reference>,
    /// The workers that those put within reach, each with the name that does.
    shown: BTreeSet<(ProcessKey, u64, NameKey)>,
    /// What other hosts hold.
    claims: HashMap<NameKey, BTreeMap<BridgeId, Reference>>,
    /// Claims known only from an actor's old host: that host, and the new. The move may yet fail.
    hearsay: HashMap<NameKey, (BridgeId, BridgeId)>,
    /// The claim that has the entry here.
    placed: HashMap<NameKey, Reference>,
    /// Those of unnamed actors that have moved here. Their old hosts must hear of their end.
    moved_in: HashSet<NameKey>,
    /// The workers that lately lost their names. A switch from their old host may come after that.
    ended: VecDeque<(ProcessKey, [u64; 2])>,
    /// To be tried again.
    unsettled: HashSet<NameKey>,
}

impl Names {
    fn note_ended(&mut self, holder: &Reference) {
        self.ended.push_back((process_of(holder), numbers_of(holder)));
        self.ended.drain(..self.ended.len().saturating_sub(ENDED_KEPT));
    }

    /// For when a host's claim is made or dropped.
    fn forget_hearsay(&mut self, host: BridgeId, key: NameKey) {
        if self.hearsay.get(&key).is_some_and(|&(_, new_host)| new_host == host) {
            self.hearsay.remove(&key);
        }
    }

    pub(crate) fn shows(&self, process: ProcessKey, number: u64) -> bool {
        self.shown
            .range((process, number, [0; 16])..=(process, number, [0xff; 16]))
            .next()
            .is_some()
    }

    pub(crate) fn has_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }
}

/// Equal references may be an actor before and after its move.
fn is_same(one: &Reference, other: &Reference) -> bool {
    (process_of(one), numbers_of(one)) == (process_of(other), numbers_of(other))
}

impl Bridge {
    /// Tells other hosts of all that has changed in the rendezvous.
    pub(crate) fn read_directory(&mut self) {
        let mut changes = self
            .directory
            .changes()
            .inspect_err(|error| tracing::warn!("{error}"))
            .unwrap_or_default();
        if changes.contains(&Change::All) {
            changes.extend(
                self.names
                    .exported
                    .keys()
                    .chain(self.names.claims.keys())
                    .copied()
                    .map(Change::Name),
            );
            changes.extend(self.postings.boards().map(Change::Board));
        }
        changes.extend(self.names.unsettled.drain().map(Change::Name));
        changes.extend(std::mem::take(&mut self.postings.unsettled).into_iter().map(Change::Board));
        for change in changes {
            match change {
                Change::All => {}
                Change::Board(board) => self.read_board(board),
                Change::Name(key) => self.settle(key),
            }
        }
    }

    fn settle(&mut self, key: NameKey) {
        if let Err(error) = self.try_settle(key) {
            self.names.unsettled.insert(key);
            // A worker here may have just taken it.
            if !matches!(error, nearwire::Error::NameTaken { .. }) {
                tracing::warn!("a name cannot cross yet: {error}");
            }
        }
    }

    fn try_settle(&mut self, key: NameKey) -> nearwire::Result<()> {
        let holder = self
            .directory
            .holder(key)?
            .filter(|holder| !self.processes.is_dead(process_of(holder)));
        let holder_host =
            holder.as_ref().and_then(|holder| self.processes.host_of(process_of(holder)));
        if let (Some(moved), Some(host)) = (&holder, holder_host)
            && self.names.placed.get(&key).is_none_or(|placed| !is_same(placed, moved))
        {
            self.tell_of_move(key, moved, host);
        }
        let local = holder.as_ref().filter(|_| holder_host.is_none());
        if local.is_none() {
            self.names.moved_in.remove(&key);
        }
        self.export(
            key,
            local.filter(|local| self.exports.has(local) || self.names.moved_in.contains(&key)),
        );

        let claims = self.names.claims.get(&key).into_iter().flatten();
        let claims = claims
            .filter(|(host, claim)| self.processes.stand_in(**host, process_of(claim)).is_some());
        let mut best = claims
            .min_by_key(|(host, _)| (&self.hosts[host].name, **host))
            .map(|(&host, claim)| (host, claim.clone()));
        if let (Some(local), Some((host, claim))) = (local, &best) {
            let (other, is_rival) =
                (self.hosts[host].name.clone(), self.exports.has(local) && claim != local);
            let is_lost = is_rival && (&other, *host) < (&self.name, self.id);
            if let (Some(address), true) = (local.address(), is_rival) {
                let (own, winner) =
                    (self.name.clone(), if is_lost { other.clone() } else { self.name.clone() });
                let comment = format_args!(
                    "the hosts {own:?} and {other:?} both held the name {address:?}, and {winner:?} keeps it"
                );
                self.alarm(
                    &format!("name_conflict.{address}"),
                    Severity::Error,
                    60 * PASSING,
                    comment,
                );
            }
            best.take_if(|_| !is_lost);
        }

        let is_placed =
            |claim: &Reference| holder.as_ref().is_some_and(|holder| is_same(holder, claim));
        if let Some((_, claim)) = best
            .as_ref()
            .filter(|(_, claim)| !is_placed(claim) || !self.names.placed.contains_key(&key))
        {
            self.processes
                .any_stand_in(process_of(claim))
                .expect("it was chosen for that")
                .hold_name(claim, holder.as_ref())?;
            self.export(key, None);
        }
        let old = match &best {
            Some((_, claim)) => {
                self.names.placed.insert(key, claim.clone()).filter(|old| !is_same(old, claim))
            }
            None => self.names.placed.remove(&key),
        };
        if let Some(old) = old
            && let Some(stand_in) = self.processes.any_stand_in(process_of(&old))
        {
            stand_in.release_name(&old);
        }
        Ok(())
    }

    /// An actor here has given its entry to a copy on that host.
    fn tell_of_move(&mut self, key: NameKey, moved: &Reference, host: BridgeId) {
        let switch = Item::Switch { holder: &moved.to_string() };
        if self.exports.has(moved) {
            self.broadcast(&switch)
        } else {
            self.mesh.push(host, &switch)
        }
        self.unexport(key);
        let old = self.names.placed.remove(&key);
        if let Some(old) = old
            && let Some(stand_in) = self.processes.any_stand_in(process_of(&old))
        {
            stand_in.release_name(&old);
        }
        self.add_claim(host, key, moved.clone());
    }

    fn unexport(&mut self, key: NameKey) -> Option<Reference> {
        let old = self.names.exported.remove(&key)?;
        for number in numbers_of(&old) {
            let _ = self.names.shown.remove(&(process_of(&old), number, key));
        }
        Some(old)
    }

    fn export(&mut self, key: NameKey, holder: Option<&Reference>) {
        match (self.names.exported.get(&key), holder) {
            (Some(old), Some(holder)) if is_same(old, holder) => {}
            (_, Some(holder)) => {
                self.unexport(key);
                self.announce(process_of(holder));
                self.alarms.note_domain(holder.domain());
                self.names
                    .shown
                    .extend(numbers_of(holder).map(|number| (process_of(holder), number, key)));
                self.names.exported.insert(key, holder.clone());
                self.broadcast(&Item::Name { holder: &holder.to_string() });
            }
            (_, None) => {
                if let Some(old) = self.unexport(key) {
                    self.broadcast(&Item::Unname { holder: &old.to_string() });
                }
            }
        }
    }

    pub(crate) fn tell_names(&mut self, host: BridgeId) {
        for holder in self.names.exported.values() {
            self.mesh.push(host, &Item::Name { holder: &holder.to_string() });
        }
    }

    pub(crate) fn end_names(&mut self, process: ProcessKey) {
        let shown = self.names.shown.range((process, 0, [0; 16])..=(process, u64::MAX, [0xff; 16]));
        for key in shown.map(|&(.., key)| key).collect::<BTreeSet<_>>() {
            self.settle(key);
        }
    }

    fn add_claim(&mut self, host: BridgeId, key: NameKey, holder: Reference) {
        self.alarms.note_domain(holder.domain());
        self.names.forget_hearsay(host, key);
        let is_new = self.names.claims.entry(key).or_default().insert(host, holder).is_none();
        self.host(host).name_count += usize::from(is_new);
    }

    /// Only if that host claims it for this worker, wherever that is.
    fn remove_claim(
        &mut self,
        host: BridgeId,
        key: NameKey,
        holder: &Reference,
    ) -> Option<Reference> {
        let claims =
            self.names.claims.get_mut(&key).filter(|claims| claims.get(&host) == Some(holder))?;
        let old = claims.remove(&host);
        if claims.is_empty() {
            self.names.claims.remove(&key);
        }
        self.names.forget_hearsay(host, key);
        self.host(host).name_count -= 1;
        old
    }

    pub(crate) fn take_name(&mut self, host: BridgeId, holder: Reference) -> Result<(), Violation> {
        if holder.domain() == LOCAL_DOMAIN || self.host(host).name_count >= MAX_NAMES {
            return Err("it exports the domain local, or more than 1048576 names");
        }
        let key = name_key(&holder);
        self.add_claim(host, key, holder);
        self.settle(key);
        Ok(())
    }

    pub(crate) fn take_unname(&mut self, host: BridgeId, holder: &Reference) {
        self.names.note_ended(holder);
        if self.remove_claim(host, name_key(holder), holder).is_some() {
            self.settle(name_key(holder));
        }
    }

    pub(crate) fn take_switch(&mut self, host: BridgeId, moved: Reference) {
        let (key, process) = (name_key(&moved), process_of(&moved));
        let old = self.remove_claim(host, key, &moved);
        if let Some(old) = &old {
            self.names.note_ended(old);
        }
        match self.processes.host_of(process) {
            Some(new_host) => {
                let is_outdated = self.names.ended.contains(&(process, numbers_of(&moved)))
                    || self
                        .names
                        .claims
                        .get(&key)
                        .is_some_and(|claims| claims.contains_key(&new_host));
                // An unnamed actor has no entry before its first move.
                let is_first =
                    moved.address().is_none() && self.hosts[&new_host].name_count < MAX_NAMES;
                if (old.is_some() || is_first) && !is_outdated {
                    self.add_claim(new_host, key, moved);
                    self.names.hearsay.insert(key, (host, new_host));
                }
            }
            None if self.processes.is_local(process) => {
                if let Err(cause) = self.take_actor(key, &moved) {
                    let unname = Item::Unname { holder: &moved.to_string() };
                    if self.exports.has(&moved) {
                        self.broadcast(&unname)
                    } else {
                        self.mesh.push(host, &unname)
                    }
                    self.alarm(
                        "dropped",
                        Severity::Error,
                        PASSING,
                        format_args!("the actor {moved:?} was lost as it moved here: {cause}"),
                    );
                }
            }
            None => {}
        }
        self.settle(key);
    }

    /// Gives the entry to the copy of an actor, which otherwise goes.
    fn take_actor(&mut self, key: NameKey, moved: &Reference) -> anyhow::Result<()> {
        let is_shown =
            self.exports.has(moved) || moved.address().is_none() && moved.domain() != LOCAL_DOMAIN;
        ensure!(
            is_shown && self.may_reach(process_of(moved), numbers_of(moved)[0]),
            "it is not exported"
        );
        let holder = self.directory.holder(key)?;
        ensure!(holder.as_ref().is_none_or(|holder| holder == moved), "its name is taken");
        self.directory.give_name(holder.as_ref(), moved)?;
        self.names.moved_in.extend(moved.address().is_none().then_some(key));
        Ok(())
    }

    /// For a process whose stand-in has come late.
    pub(crate) fn settle_names_of(&mut self, process: ProcessKey) {
        let is_its = |claims: &BTreeMap<_, Reference>| {
            claims.values().any(|claim| process_of(claim) == process)
        };
        self.names.unsettled.extend(
            self.names.claims.iter().filter(|(_, claims)| is_its(claims)).map(|(&key, _)| key),
        );
    }

    pub(crate) fn drop_names(&mut self, host: BridgeId) {
        let Names { claims, hearsay, .. } = &self.names;
        let told = hearsay.iter().filter(|(_, (old_host, _))| *old_host == host);
        let all = (claims.keys().map(|&key| (key, host)))
            .chain(told.map(|(&key, &(_, new_host))| (key, new_host)))
            .filter_map(|(key, host)| Some((key, host, claims.get(&key)?.get(&host)?.clone())));
        for (key, host, holder) in all.collect::<Vec<_>>() {
            self.remove_claim(host, key, &holder);
            self.settle(key);
        }
    }
}
