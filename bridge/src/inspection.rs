//! Carries a request for a process's report to its host, and the exported part of the report back.

use std::collections::{BTreeMap, BTreeSet};

use nearwire::relay::{ProcessKey, redact_report};
use nearwire_protocol::{BridgeId, Item};

use crate::exports::Exports;
use crate::hosts::{Hosts, MAX_TEXT_BYTES};
use crate::processes::Processes;

/// Who waits for each process's report. A process is not asked again before it has answered.
#[derive(Default)]
pub(crate) struct Inspections {
    /// For a process of another host, the processes here that wait.
    local_askers: BTreeMap<ProcessKey, BTreeSet<ProcessKey>>,
    /// For a process here, the hosts that wait.
    remote_askers: BTreeMap<ProcessKey, BTreeSet<BridgeId>>,
}

impl Inspections {
    /// Forgets a process that has died, or become unreachable.
    pub(crate) fn forget(&mut self, process: ProcessKey) {
        self.local_askers.remove(&process);
        self.remote_askers.remove(&process);
        for askers in self.local_askers.values_mut() {
            askers.remove(&process);
        }
    }

    pub(crate) fn send_request(
        &mut self,
        asker: ProcessKey,
        process: ProcessKey,
        processes: &Processes,
        hosts: &mut Hosts,
    ) {
        let Some(host) = processes.host_of(process) else { return };
        if !self.local_askers.contains_key(&process) {
            hosts.push(host, &Item::Inspect { process });
        }
        self.local_askers.entry(process).or_default().insert(asker);
    }

    pub(crate) fn take_request(
        &mut self,
        host: BridgeId,
        process: ProcessKey,
        processes: &Processes,
        hosts: &mut Hosts,
    ) {
        let was_asked = self.remote_askers.contains_key(&process);
        if processes.is_local(process) && (was_asked || processes.relay().inspect(process)) {
            self.remote_askers.entry(process).or_default().insert(host);
        } else {
            hosts.push(host, &Item::Inspected { process, report: &[] });
        }
    }

    /// A report that is too long goes as an empty one, and its process shows as silent.
    pub(crate) fn send_report(
        &mut self,
        process: ProcessKey,
        report: &[u8],
        exports: &Exports,
        hosts: &mut Hosts,
    ) {
        let Some(askers) = self.remote_askers.remove(&process) else { return };
        let shown = redact_report(
            process,
            report,
            MAX_TEXT_BYTES,
            |worker| exports.has(worker),
            |group| exports.has_group(group),
        )
        .unwrap_or_default();
        for host in askers {
            if hosts.is_joined(host) {
                let end = hosts.push_start_of(host, &shown);
                hosts.push(host, &Item::Inspected { process, report: end });
            }
        }
    }

    pub(crate) fn take_report(
        &mut self,
        host: BridgeId,
        process: ProcessKey,
        report: &[u8],
        processes: &Processes,
    ) {
        if let Some(stand_in) = processes.stand_in(host, process) {
            for asker in self.local_askers.remove(&process).unwrap_or_default() {
                stand_in.report(asker, report);
            }
        }
    }
}
