//! How a process makes its report.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::report::{LinkRow, Report, WorkerRow};
use super::{Cause, LinkStats, ProcessStats, WorkerStats};
use crate::Reference;
use crate::blob::Blobs;
use crate::service::Process;
use crate::service::meter::{End, Meter, Totals, add};
use crate::service::waits::Wait;
use crate::types::reference::owner_of;
use crate::types::wait::Deadline;

/// How long one report may spend on asking where rings are, while no socket is tended. Where `move_pages`
/// is refused, each ring takes a pass over all mappings.
const LOCATING: Duration = Duration::from_millis(250);

/// Runs guests, and so knows their counters.
pub(crate) trait GuestRows: Send + Sync {
    /// Adds its guests to the rows of a report, by number. `reached` are the workers to which rings lead.
    fn add_rows(&self, rows: &mut HashMap<u64, WorkerRow>, reached: &HashSet<u64>);
}

pub(super) fn make_report(process: &Process, guests: &[Arc<dyn GuestRows>]) -> Report {
    let blobs = process.layer::<Blobs>();
    process.meters.sample();
    blobs.loans.reap();
    let (endpoints, lent) = (process.control().living(), blobs.loans.bytes_by_ring());
    let look = || Vec::from_iter(endpoints.iter().map(|it| it.counters.lock().totals()));
    let (meters, counters) = process.meters.all(look);

    let mut rows = HashMap::default();
    for endpoint in endpoints.iter().filter(|endpoint| !endpoint.reference.takes_replies()) {
        rows.insert(endpoint.number(), WorkerRow::new(endpoint.reference.clone()));
    }
    let mut waits = HashMap::default();
    for (endpoint, totals) in endpoints.iter().zip(counters) {
        if let Some(row) = rows.get_mut(&owner_of(endpoint.number())) {
            totals.add_to(&mut row.stats);
            let (own, throttled_ns) = endpoint.waits.look();
            add(&mut row.stats.throttled_ns, throttled_ns);
            row.waits.extend(own.iter().map(|wait| (wait.cause, wait.worker)));
            waits.insert(endpoint.number(), own);
        }
    }
    let (mut links, locating) = (Vec::new(), Deadline::after(LOCATING));
    for meter in &meters {
        let Some(row) = rows.get_mut(&owner_of(meter.endpoint.number())) else { continue };
        let mut link = link_row(meter, row, waits.get(&meter.endpoint.number()));
        link.stats.nodes = meter.nodes(locating);
        if let End::Writing { ring, .. } = meter.end {
            link.stats.lent_bytes = lent.get(&ring).copied().unwrap_or(0);
        }
        links.push((link, &meter.end));
    }
    let reached = links.iter().filter_map(|(_, end)| end.leads_to()).collect();
    for guests in guests {
        guests.add_rows(&mut rows, &reached);
    }
    // A ring to a guest ends in its system's inbox.
    for (link, end) in &mut links {
        if let Some(guest) = end.leads_to().and_then(|to| rows.get(&to)) {
            link.stats.to = guest.stats.reference.clone();
        }
    }

    let [budget_bytes, pooled_bytes, used_bytes] = blobs.store.usage().map(|bytes| bytes as u64);
    let program = fs::read_to_string("/proc/self/comm").unwrap_or_default();
    let process = ProcessStats {
        program: program.trim_end_matches('\n').into(),
        budget_bytes,
        pooled_bytes,
        used_bytes,
        lent_bytes: lent.values().sum(),
        ..ProcessStats::default()
    };
    let links = links.into_iter().map(|(link, _)| link).collect();
    Report { process, workers: rows.into_values().collect(), links }
}

impl Totals {
    fn add_to(self, worker: &mut WorkerStats) {
        add(&mut worker.received, self.received);
        add(&mut worker.received_bytes, self.received_bytes);
        add(&mut worker.sent, self.sent);
        add(&mut worker.sent_bytes, self.sent_bytes);
        add(&mut worker.dropped, self.dropped);
        add(&mut worker.busy_ns, self.busy_ns);
        worker.most_queued = worker.most_queued.max(self.most_queued);
    }
}

impl End {
    fn leads_to(&self) -> Option<u64> {
        if let Self::Reading { to, .. } = self { Some(*to) } else { None }
    }
}

/// Adds the ring's counts to its worker too.
fn link_row(meter: &Meter, worker: &mut WorkerRow, waits: Option<&Vec<Wait>>) -> LinkRow {
    let (counts, own, mut totals) =
        (meter.counts(), worker.stats.reference.clone(), Totals::default());
    totals.add(&meter.end, &counts);
    totals.add_to(&mut worker.stats);
    let mut stats = match &meter.end {
        End::Reading { from, .. } => LinkStats::new(from.clone(), own),
        End::Writing { to, group, .. } => LinkStats {
            group: group.as_deref().cloned(),
            throttled_ns: throttled_ns(to, waits.filter(|_| counts.queued > 0)),
            ..LinkStats::new(own, to.clone())
        },
    };
    (stats.messages, stats.bytes) = (counts.messages, counts.bytes);
    (stats.queued, stats.most_queued) = (counts.queued, counts.most_queued);
    stats.dropped = counts.dropped.wrapping_add(counts.missed);
    add(&mut stats.throttled_ns, counts.throttled_ns);
    LinkRow { stats, is_reading: meter.end.leads_to().is_some(), stream: meter.stream }
}

/// Of the waits for one receiver that are going on.
fn throttled_ns(to: &Reference, waits: Option<&Vec<Wait>>) -> u64 {
    let is_its = |wait: &&Wait| (wait.cause, wait.worker) == (Cause::Room, Some(to.identity()));
    waits.into_iter().flatten().filter(is_its).map(|wait| wait.throttled_ns).sum()
}
