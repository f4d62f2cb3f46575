//! Carries a look at a process to its host, and its report back, as far as that is exported.

use std::collections::{BTreeMap, BTreeSet};

use nearwire::relay::{self, ProcessKey};
use nearwire_protocol::{BridgeId, Item};

use crate::bridge::{Bridge, Violation};
use crate::postings::{MAX_TEXT_BYTES, push_start_of};

/// Who waits for each process's report. A process is not asked again before it has answered.
#[derive(Default)]
pub(crate) struct Inspections {
    /// Processes here, for one elsewhere.
    askers: BTreeMap<ProcessKey, BTreeSet<ProcessKey>>,
    /// Hosts, for one here.
    hosts: BTreeMap<ProcessKey, BTreeSet<BridgeId>>,
}

impl Inspections {
    /// For a process that has died, or become unreachable.
    pub(crate) fn forget(&mut self, process: ProcessKey) {
        self.askers.remove(&process);
        self.hosts.remove(&process);
        for askers in self.askers.values_mut() {
            let _ = askers.remove(&process);
        }
    }
}

impl Bridge {
    pub(crate) fn send_inspection(&mut self, asker: ProcessKey, process: ProcessKey) {
        let Some(host) = self.processes.host_of(process) else { return };
        if !self.inspections.askers.contains_key(&process) {
            self.mesh.push(host, &Item::Inspect { process });
        }
        self.inspections.askers.entry(process).or_default().insert(asker);
    }

    pub(crate) fn take_inspection(&mut self, host: BridgeId, process: ProcessKey) {
        let is_asked = self.inspections.hosts.contains_key(&process);
        if self.processes.is_local(process) && (is_asked || self.relay.inspect(process)) {
            self.inspections.hosts.entry(process).or_default().insert(host);
        } else {
            self.mesh.push(host, &Item::Inspected { process, report: &[] });
        }
    }

    /// One that is too long goes as an empty one, and its process shows as silent.
    pub(crate) fn send_report(&mut self, process: ProcessKey, bytes: &[u8]) {
        let Some(hosts) = self.inspections.hosts.remove(&process) else { return };
        let exports = &self.exports;
        let shown =
            relay::show_report(bytes, process, |it| exports.has(it), |it| exports.has_group(it));
        let shown = shown.filter(|bytes| bytes.len() <= MAX_TEXT_BYTES).unwrap_or_default();
        for host in hosts.into_iter().filter(|host| self.hosts.contains_key(host)) {
            let report = push_start_of(&mut self.mesh, host, &shown);
            self.mesh.push(host, &Item::Inspected { process, report });
        }
    }

    pub(crate) fn take_inspected(
        &mut self,
        host: BridgeId,
        process: ProcessKey,
        end: &[u8],
    ) -> Result<(), Violation> {
        self.take_text(host, end)?;
        let report = std::mem::take(&mut self.host(host).text);
        if self.processes.host_of(process) == Some(host) {
            let askers = self.inspections.askers.remove(&process).into_iter().flatten();
            if let Some(stand_in) = self.processes.stand_in(host, process) {
                for asker in askers {
                    stand_in.report(asker, &report);
                }
            }
        }
        Ok(())
    }
}
