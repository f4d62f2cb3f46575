//! Takes what other hosts may not see out of references and reports.

use super::{LOCAL_DOMAIN, Location, ProcessKey};
use crate::inspect::groups::GroupRows;
use crate::inspect::report::{LinkRow, Report};
use crate::types::reference::ProcessId;
use crate::{Address, Reference};

/// The same worker, as if it had opened with no name.
pub fn without_name(worker: &Reference) -> Reference {
    let address = Address::unchecked("", worker.domain());
    Reference::new(worker.incarnation(), address, worker.ring(), worker.guest().copied())
}

/// Encodes what other hosts may see of a process's report, or gives nothing if the report is malformed or too
/// long.
///
/// A link stays if its end in that process is exported. Its other end loses its name unless that is exported too.
/// The publishers and subscribers of an exported group stay, with their names if those are exported. If all that takes
/// more than `max_bytes`, the links or the groups are left out, or both.
pub fn redact_report(
    process: ProcessKey,
    bytes: &[u8],
    max_bytes: usize,
    is_exported: impl Fn(&Reference) -> bool,
    is_group_exported: impl Fn(&Address) -> bool,
) -> Option<Vec<u8>> {
    let mut report = Report::decode(bytes, ProcessId::from_bytes(process))?;
    report.workers.retain(|row| is_exported(&row.stats.reference));
    redact_groups(&mut report.groups, &is_exported, &is_group_exported);
    if report.workers.is_empty() && report.groups.is_empty() {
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
    encode_within(&report, max_bytes)
}

/// Encodes as much of a report as fits. The workers are never left out.
fn encode_within(report: &Report, max_bytes: usize) -> Option<Vec<u8>> {
    for (has_links, has_groups) in [(true, true), (false, true), (true, false), (false, false)] {
        let mut part = report.clone();
        if !has_links {
            part.links.clear();
        }
        if !has_groups {
            part.groups = GroupRows::default();
        }
        let bytes = part.encode();
        if bytes.len() <= max_bytes {
            return Some(bytes);
        }
    }
    None
}

fn redact_groups(
    rows: &mut GroupRows,
    is_exported: impl Fn(&Reference) -> bool,
    is_group_exported: impl Fn(&Address) -> bool,
) {
    let is_shown = |group: &Address, worker: &Reference| {
        is_group_exported(group) && worker.domain() != LOCAL_DOMAIN
    };
    rows.publishers.retain(|(group, stats)| is_shown(group, &stats.worker));
    rows.subscribers.retain(|(group, stats)| is_shown(group, &stats.worker));
    let publishers = rows.publishers.iter_mut().map(|(_, stats)| &mut stats.worker);
    let subscribers = rows.subscribers.iter_mut().map(|(_, stats)| &mut stats.worker);
    for worker in publishers.chain(subscribers).filter(|worker| !is_exported(worker)) {
        *worker = without_name(worker);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::LAYOUT_VERSION;
    use crate::inspect::report::WorkerRow;
    use crate::inspect::{LinkStats, PublisherStats};

    #[test]
    fn a_report_that_is_too_long_keeps_its_workers_and_whatever_else_fits() {
        let process = ProcessId::from_u128(1);
        let worker: Reference =
            format!("a@b@v{LAYOUT_VERSION}-{}.7-8192-i", process.simple()).parse().unwrap();
        let stats = LinkStats::new(worker.clone(), worker.clone());
        let link = LinkRow { stats, is_reading: true, stream: 0 };
        let publisher = (Address::unchecked("news", "b"), PublisherStats::new(worker.clone()));
        let rows_that_cross = |links, publishers| {
            let report = Report {
                workers: vec![WorkerRow::new(worker.clone())],
                links: vec![link.clone(); links],
                groups: GroupRows {
                    publishers: vec![publisher.clone(); publishers],
                    subscribers: Vec::new(),
                },
                ..Report::default()
            };
            let shown =
                redact_report(process.into_bytes(), &report.encode(), 1000, |_| true, |_| true);
            let shown = Report::decode(&shown.unwrap(), process).unwrap();
            [shown.workers.len(), shown.links.len(), shown.groups.publishers.len()]
        };
        assert_eq!(rows_that_cross(1, 1), [1, 1, 1]);
        assert_eq!(rows_that_cross(1000, 1), [1, 0, 1]);
        assert_eq!(rows_that_cross(1, 1000), [1, 1, 0]);
        assert_eq!(rows_that_cross(1000, 1000), [1, 0, 0]);
    }
}
