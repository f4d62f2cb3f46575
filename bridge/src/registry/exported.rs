//! The names that workers here hold, as other hosts have been told of them.

use std::collections::BTreeSet;

use foldhash::HashMap;
use nearwire::Reference;
use nearwire::relay::{Location, NameKey, ProcessKey};
use nearwire_protocol::{BridgeId, Item};

use super::is_same_location;
use crate::common::Common;
use crate::hosts::Hosts;
use crate::processes::Processes;

#[derive(Default)]
pub(super) struct ExportedNames {
    holders: HashMap<NameKey, Reference>,
    /// The workers that these names put within reach, each with the name that does so.
    shown: BTreeSet<(Location, NameKey)>,
}

impl ExportedNames {
    pub(super) fn has(&self, key: NameKey) -> bool {
        self.holders.contains_key(&key)
    }

    pub(super) fn shows(&self, worker: Location) -> bool {
        let next = self.shown.range((worker, NameKey::default())..).next();
        next.is_some_and(|&(shown, _)| shown == worker)
    }

    pub(super) fn held_in(&self, process: ProcessKey) -> BTreeSet<NameKey> {
        self.shown
            .range((Location { process, worker: 0 }, NameKey::default())..)
            .take_while(|(worker, _)| worker.process == process)
            .map(|&(_, key)| key)
            .collect()
    }

    pub(super) fn send_all(&self, host: BridgeId, hosts: &mut Hosts) {
        for holder in self.holders.values() {
            hosts.push(host, &Item::Name { holder: &holder.to_string() });
        }
    }

    /// Tells other hosts that a worker here holds a name, unless they know that.
    pub(super) fn export(
        &mut self,
        key: NameKey,
        holder: &Reference,
        processes: &mut Processes,
        common: &mut Common,
    ) {
        if self.holders.get(&key).is_some_and(|old| is_same_location(old, holder)) {
            return;
        }
        self.forget(key);
        processes.announce(Location::of(holder).process, common);
        common.alarms.add_domain(holder.domain());
        self.shown.extend(Location::with_inbox(holder).map(|worker| (worker, key)));
        self.holders.insert(key, holder.clone());
        common.hosts.broadcast(&Item::Name { holder: &holder.to_string() });
    }

    /// Tells other hosts that no worker here holds a name any longer, if one did.
    pub(super) fn withdraw(&mut self, key: NameKey, hosts: &mut Hosts) {
        if let Some(old) = self.forget(key) {
            hosts.broadcast(&Item::Unname { holder: &old.to_string() });
        }
    }

    /// Removes a name without telling other hosts, and gives its holder.
    pub(super) fn forget(&mut self, key: NameKey) -> Option<Reference> {
        let old = self.holders.remove(&key)?;
        for worker in Location::with_inbox(&old) {
            self.shown.remove(&(worker, key));
        }
        Some(old)
    }
}
