//! The names that workers on other hosts hold. Several hosts may claim one name.

use std::collections::BTreeMap;

use foldhash::HashMap;
use nearwire::Reference;
use nearwire::relay::{Location, NameKey, ProcessKey};
use nearwire_protocol::BridgeId;

use crate::recent::Recent;

/// The most names from one host.
const MAX_NAMES: usize = 1 << 20;

/// How many workers that have lost their names are remembered at least.
const ENDED_KEPT: usize = 4096;

/// A host's word that one of its workers holds a name.
pub(super) struct Claim {
    pub(super) key: NameKey,
    pub(super) host: BridgeId,
    pub(super) holder: Reference,
}

#[derive(Default)]
pub(super) struct Claims {
    holders: HashMap<NameKey, BTreeMap<BridgeId, Reference>>,
    /// How many names each host claims, if any.
    counts: HashMap<BridgeId, usize>,
    /// The claims that only an actor's old host has told of, each with that host. Such a move may yet fail.
    unconfirmed: HashMap<(NameKey, BridgeId), BridgeId>,
    /// The workers that have lately lost their names. A switch from their old host may still come.
    ended: Recent<[Location; 2], ENDED_KEPT>,
}

impl Claims {
    pub(super) fn keys(&self) -> impl Iterator<Item = NameKey> {
        self.holders.keys().copied()
    }

    /// The hosts that claim a name, each with its worker.
    pub(super) fn to_name(&self, key: NameKey) -> impl Iterator<Item = (BridgeId, &Reference)> {
        self.holders.get(&key).into_iter().flatten().map(|(&host, holder)| (host, holder))
    }

    /// The names that are claimed for workers of one process.
    pub(super) fn held_in(&self, process: ProcessKey) -> impl Iterator<Item = NameKey> {
        let is_in_process = move |holder| Location::of(holder).process == process;
        self.holders
            .iter()
            .filter(move |(_, holders)| holders.values().any(is_in_process))
            .map(|(&key, _)| key)
    }

    /// The claims that rest on a host's word: its own, and then those for the unconfirmed moves away from it.
    pub(super) fn told_by(&self, host: BridgeId) -> Vec<Claim> {
        let own = self.keys().filter_map(|key| self.get(key, host));
        let moved = self
            .unconfirmed
            .iter()
            .filter(|&(_, &old_host)| old_host == host)
            .filter_map(|(&(key, new_host), _)| self.get(key, new_host));
        own.chain(moved).collect()
    }

    fn get(&self, key: NameKey, host: BridgeId) -> Option<Claim> {
        let holder = self.holders.get(&key)?.get(&host)?.clone();
        Some(Claim { key, host, holder })
    }

    pub(super) fn has_room(&self, host: BridgeId) -> bool {
        self.counts.get(&host).is_none_or(|&count| count < MAX_NAMES)
    }

    pub(super) fn add(&mut self, Claim { key, host, holder }: Claim) {
        self.unconfirmed.remove(&(key, host));
        if self.holders.entry(key).or_default().insert(host, holder).is_none() {
            *self.counts.entry(host).or_default() += 1;
        }
    }

    /// Has the new host's claim go with the old host, until the new host speaks for itself.
    pub(super) fn mark_unconfirmed(
        &mut self,
        key: NameKey,
        old_host: BridgeId,
        new_host: BridgeId,
    ) {
        self.unconfirmed.insert((key, new_host), old_host);
    }

    /// Removes a host's claim if it is for this worker, wherever the worker is now. Gives the holder as it was claimed.
    pub(super) fn remove(
        &mut self,
        key: NameKey,
        host: BridgeId,
        holder: &Reference,
    ) -> Option<Reference> {
        let holders = self.holders.get_mut(&key)?;
        if holders.get(&host) != Some(holder) {
            return None;
        }
        let old = holders.remove(&host);
        if holders.is_empty() {
            self.holders.remove(&key);
        }
        self.unconfirmed.remove(&(key, host));
        let count = self.counts.get_mut(&host).expect("every claim is counted");
        *count -= 1;
        if *count == 0 {
            self.counts.remove(&host);
        }
        old
    }

    pub(super) fn mark_ended(&mut self, holder: &Reference) {
        self.ended.insert(Location::with_inbox(holder));
    }

    /// Whether an actor's new host has spoken already, so that the old host's word of the move comes too late.
    pub(super) fn is_outdated(&self, key: NameKey, new_host: BridgeId, moved: &Reference) -> bool {
        self.ended.contains(&Location::with_inbox(moved))
            || self.holders.get(&key).is_some_and(|holders| holders.contains_key(&new_host))
    }
}

#[cfg(test)]
mod tests {
    use nearwire::LAYOUT_VERSION;

    use super::*;

    #[test]
    fn each_unconfirmed_claim_to_one_name_goes_with_the_host_that_told_of_it() {
        let holder: Reference =
            format!("a@b@v{LAYOUT_VERSION}-{:032x}.7-8192-i", 1).parse().unwrap();
        let (key, mut claims) = (NameKey::of(&holder), Claims::default());
        let moves = [(1, 2), (3, 4)];
        for (old_host, new_host) in moves {
            claims.add(Claim { key, host: new_host, holder: holder.clone() });
            claims.mark_unconfirmed(key, old_host, new_host);
        }
        for (old_host, new_host) in moves {
            let hosts: Vec<_> = claims.told_by(old_host).iter().map(|claim| claim.host).collect();
            assert_eq!(hosts, [new_host]);
        }
    }
}
