//! Takes what other hosts may not see out of references and reports.

use super::{LOCAL_DOMAIN, Location, ProcessKey};
use crate::inspect::report::{LinkRow, Report};
use crate::types::reference::ProcessId;
use crate::{Address, Reference};

/// The same worker, as if it had opened with no name.
pub fn without_name(worker: &Reference) -> Reference {
    let address = Address::unchecked("", worker.domain());
    Reference::new(worker.incarnation(), address, worker.ring(), worker.guest().copied())
}

/// Encodes what other hosts may see of a process's report, or gives nothing if the report is malformed.
///
/// A link stays if its end in that process is exported. Its other end loses its name unless that is exported too.
pub fn redact_report(
    process: ProcessKey,
    bytes: &[u8],
    is_exported: impl Fn(&Reference) -> bool,
    is_group_exported: impl Fn(&Address) -> bool,
) -> Option<Vec<u8>> {
    let mut report = Report::decode(bytes, ProcessId::from_bytes(process))?;
    report.workers.retain(|row| is_exported(&row.stats.reference));
    if report.workers.is_empty() {
        return Some(Report::default().encode());
    }
    for (_, awaited) in report.workers.iter_mut().flat_map(|row| &mut row.waits) {
        *awaited = awaited.filter(|&worker| Location::new(worker).domain_index().is_some());
    }
    report.links.retain_mut(|LinkRow { stats, is_reading, .. }| {
        let (own, other) =
            if *is_reading { (&stats.to, &mut stats.from) } else { (&stats.from, &mut stats.to) };
        if !is_exported(other) {
            *other = without_name(other);
        }
        stats.group = stats.group.take().filter(&is_group_exported);
        is_exported(own) && other.domain() != LOCAL_DOMAIN
    });
    Some(report.encode())
}
