//! How a process makes its report.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::groups::GroupRows;
use super::report::{LinkRow, Report, WorkerRow};
use super::{Cause, Delays, LinkStats, ProcessStats, WorkerStats};
use crate::Reference;
use crate::blob::Blobs;
use crate::group::meter::PublisherMeters;
use crate::service::meter::{Meter, Side, Totals, add};
use crate::service::waits::Wait;
use crate::service::{Endpoint, Process};
use crate::types::reference::owner_of;
use crate::types::unnamed::program_of;
use crate::types::wait::Deadline;

/// How long one report may spend on asking where rings are. Where `move_pages`
/// is refused, each ring takes a pass over all mappings.
const LONGEST_LOCATING: Duration = Duration::from_millis(250);

/// Runs guests, and so knows their counters.
pub(crate) trait GuestRows: Send + Sync {
    /// Adds its guests to the rows of a report, by number. `reached` are the workers to which rings lead.
    fn add_rows(&self, rows: &mut HashMap<u64, WorkerRow>, reached: &HashSet<u64>);
}

/// This process's workers, by number.
type Rows = HashMap<u64, WorkerRow>;

pub(super) fn make_report(process: &Process, guests: &Mutex<Vec<Weak<dyn GuestRows>>>) -> Report {
    let blobs = process.layer::<Blobs>();
    process.meters.sample(process);
    blobs.loans.reap();
    let endpoints = process.control().living();
    let lent_by_ring = blobs.loans.bytes_by_ring();
    let read_totals =
        || Vec::from_iter(endpoints.iter().map(|endpoint| endpoint.counters.lock().totals()));
    let (meters, totals) = process.meters.all(read_totals);

    let (mut rows, waits) = worker_rows(&endpoints, totals);
    let mut links = Vec::new();
    let locating_deadline = Deadline::after(LONGEST_LOCATING);
    for meter in &meters {
        let number = meter.endpoint.number();
        let Some(row) = rows.get_mut(&owner_of(number)) else { continue };
        let mut link = link_row(meter, row, waits.get(&number));
        link.stats.nodes = meter.nodes(locating_deadline);
        if let Side::Writing { ring, .. } = meter.end {
            link.stats.lent_bytes = lent_by_ring.get(&ring).copied().unwrap_or(0);
        }
        if let Some(histogram) = meter.delays.get().filter(|_| process.meters.measures_delays()) {
            link.stats.delays = Delays::read(histogram);
        }
        links.push((link, &meter.end));
    }
    // The lock keeps a system from ending meanwhile, which could leave this thread with the process's last handle.
    add_guests(&guests.lock(), &mut rows, &mut links);

    Report {
        process: process_stats(&blobs, lent_by_ring.values().sum()),
        workers: rows.into_values().collect(),
        links: links.into_iter().map(|(link, _)| link).collect(),
        groups: group_rows(process),
    }
}

fn group_rows(process: &Process) -> GroupRows {
    let publishers = process.layer::<PublisherMeters>().read();
    let mut rows = GroupRows { publishers, ..GroupRows::default() };
    for body in process.all_items() {
        rows.add_posting(&body);
    }
    rows
}

/// Makes a row for each worker, in which its inbox for replies counts too. Also gives each endpoint's waits,
/// by its number.
fn worker_rows(
    endpoints: &[Arc<Endpoint>],
    totals: Vec<Totals>,
) -> (Rows, HashMap<u64, Vec<Wait>>) {
    let mut rows = Rows::default();
    for endpoint in endpoints.iter().filter(|endpoint| !endpoint.reference.takes_replies()) {
        let mut row = WorkerRow::new(endpoint.reference.clone());
        row.stats.journal = endpoint.counters.lock().journal.clone();
        rows.insert(endpoint.number(), row);
    }
    let mut all_waits = HashMap::default();
    for (endpoint, totals) in endpoints.iter().zip(totals) {
        let Some(row) = rows.get_mut(&owner_of(endpoint.number())) else { continue };
        totals.add_to(&mut row.stats);
        let (waits, throttled_ns) = endpoint.waits.look();
        add(&mut row.stats.throttled_ns, throttled_ns);
        row.waits.extend(waits.iter().map(|wait| (wait.cause, wait.worker)));
        all_waits.insert(endpoint.number(), waits);
    }
    (rows, all_waits)
}

/// Adds the guests' rows. A ring to a guest ends in its system's inbox, and is shown as leading to the guest.
fn add_guests(systems: &[Weak<dyn GuestRows>], rows: &mut Rows, links: &mut [(LinkRow, &Side)]) {
    let reached = links.iter().filter_map(|(_, end)| end.leads_to()).collect();
    for system in systems.iter().filter_map(Weak::upgrade) {
        system.add_rows(rows, &reached);
    }
    for (link, end) in links {
        if let Some(guest) = end.leads_to().and_then(|to| rows.get(&to)) {
            link.stats.to = guest.stats.reference.clone();
        }
    }
}

fn process_stats(blobs: &Blobs, lent_bytes: u64) -> ProcessStats {
    let [budget_bytes, pooled_bytes, used_bytes] = blobs.store.usage().map(|bytes| bytes as u64);
    ProcessStats {
        program: program_of(None),
        budget_bytes,
        pooled_bytes,
        used_bytes,
        lent_bytes,
        ..ProcessStats::default()
    }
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

impl Side {
    /// For the reading end of a ring: the number of the worker that receives.
    fn leads_to(&self) -> Option<u64> {
        if let Self::Reading { to, .. } = self { Some(*to) } else { None }
    }
}

/// Makes the row for one end of a ring, and adds the ring's counts to the worker at that end.
fn link_row(meter: &Meter, worker: &mut WorkerRow, waits: Option<&Vec<Wait>>) -> LinkRow {
    let counts = meter.counts();
    let own = worker.stats.reference.clone();
    let mut totals = Totals::default();
    totals.add(&meter.end, &counts);
    totals.add_to(&mut worker.stats);
    let mut stats = match &meter.end {
        Side::Reading { from, .. } => LinkStats::new(from.clone(), own),
        Side::Writing { to, group, .. } => LinkStats {
            group: group.as_deref().cloned(),
            throttled_ns: throttled_ns(to, waits.filter(|_| counts.queued > 0)),
            ..LinkStats::new(own, to.clone())
        },
    };
    stats.messages = counts.messages;
    stats.bytes = counts.bytes;
    stats.queued = counts.queued;
    stats.most_queued = counts.most_queued;
    stats.dropped = counts.dropped.wrapping_add(counts.missed);
    add(&mut stats.throttled_ns, counts.throttled_ns);
    LinkRow { stats, is_reading: meter.end.leads_to().is_some(), stream: meter.stream }
}

/// How long the unfinished waits for room at one receiver have lasted.
fn throttled_ns(to: &Reference, waits: Option<&Vec<Wait>>) -> u64 {
    let is_for_receiver =
        |wait: &&Wait| wait.cause == Cause::Room && wait.worker == Some(to.identity());
    waits.into_iter().flatten().filter(is_for_receiver).map(|wait| wait.throttled_ns).sum()
}
