//! Makes one snapshot of all processes' reports, by joining the two ends of each link.

use std::collections::BTreeMap;
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use super::groups::GroupRows;
use super::report::{LinkRow, Report, WorkerRow};
use super::{Kind, LinkStats, ProcessState, ProcessStats, Snapshot, Waiting, WorkerStats};
use crate::Reference;
use crate::service::meter::add;
use crate::types::reference::{Incarnation, ProcessId, owner_of};

/// The workers, by identity.
type Rows = BTreeMap<Incarnation, WorkerRow>;

/// The worker with this identity or, if that is an inbox for replies, the worker that owns the inbox.
fn owner(identity: Incarnation) -> Incarnation {
    Incarnation { worker: owner_of(identity.worker), ..identity }
}

/// The snapshot lists the processes in the order of `reports`.
pub(super) fn merge(time: Instant, reports: Vec<(ProcessId, Report)>) -> Snapshot {
    let mut processes = Vec::new();
    let mut rows = Rows::new();
    let mut ring_ends = Vec::new();
    let mut group_rows = GroupRows::default();
    let mut places = HashMap::default();
    // The index in `processes` of each process that has not answered.
    let mut unanswered = HashMap::default();
    for (index, (id, report)) in reports.into_iter().enumerate() {
        for mut row in report.workers {
            row.stats.process = index;
            rows.insert(row.stats.reference.identity(), row);
        }
        if report.process.state != ProcessState::Running {
            unanswered.insert(id, index);
        }
        ring_ends.extend(report.links);
        group_rows.append(report.groups);
        places.insert(id, index);
        processes.push(ProcessStats { id: id.simple().to_string(), ..report.process });
    }
    group_rows.add_unanswered_publishers(&ring_ends, |process| unanswered.contains_key(&process));
    let mut links = join_ends(ring_ends);
    for link in &mut links {
        resolve_end(&mut link.from, &mut rows, &unanswered);
        resolve_end(&mut link.to, &mut rows, &unanswered);
        add_to_workers(link, &mut rows);
    }
    let workers = finish_workers(rows, &links);
    Snapshot { time, processes, workers, links, groups: group_rows.into_groups(), places }
}

/// Replaces one end of a link with the reference in that worker's row. An unnamed worker of a process that
/// has not answered is known only from its links, so its row is made here.
fn resolve_end(end: &mut Reference, rows: &mut Rows, unanswered: &HashMap<ProcessId, usize>) {
    if let Some(&process) = unanswered.get(&end.incarnation().process)
        && !end.takes_replies()
    {
        rows.entry(end.identity()).or_insert_with(|| WorkerRow {
            stats: WorkerStats { process, ..WorkerStats::new(end.clone()) },
            waits: Vec::new(),
        });
    }
    if let Some(row) = rows.get(&owner(end.identity())) {
        *end = row.stats.reference.clone();
    }
}

/// Adds a link's queue, loans and nodes to the workers at its ends.
fn add_to_workers(link: &LinkStats, rows: &mut Rows) {
    if let Some(WorkerRow { stats: sender, .. }) = rows.get_mut(&link.from.identity()) {
        add(&mut sender.lent_bytes, link.lent_bytes);
    }
    if let Some(WorkerRow { stats: receiver, .. }) = rows.get_mut(&link.to.identity()) {
        add(&mut receiver.queued, link.queued);
        add(&mut receiver.held_bytes, link.lent_bytes);
        add_nodes(&mut receiver.nodes, &link.nodes);
        receiver.most_queued = receiver.most_queued.max(link.most_queued).max(receiver.queued);
    }
}

/// One link, as its writer and its reader have reported it.
struct BothEnds {
    writer: LinkStats,
    reader: LinkStats,
}

impl BothEnds {
    /// Takes the greater of each pair of counters, since one end may have reported later than the other.
    fn join(self) -> LinkStats {
        let Self { mut writer, mut reader } = self;
        for (written, read) in writer.counters().into_iter().zip(reader.counters()) {
            *written = (*written).max(*read);
        }
        // Across hosts each end has a ring of its own.
        let nodes = if reader.nodes.is_empty() { writer.nodes } else { reader.nodes };
        LinkStats { nodes, delays: reader.delays, ..writer }
    }
}

/// Sums the rings of each link as each end has reported them, and joins the two sums.
fn join_ends(ring_ends: Vec<LinkRow>) -> Vec<LinkStats> {
    let mut links = BTreeMap::new();
    for LinkRow { stats, is_reading, stream } in ring_ends {
        let key = (stats.from.identity(), owner(stats.to.identity()), stream);
        let empty = || LinkStats::new(stats.from.clone(), stats.to.clone());
        let both =
            links.entry(key).or_insert_with(|| BothEnds { writer: empty(), reader: empty() });
        add_ring(if is_reading { &mut both.reader } else { &mut both.writer }, stats);
    }
    links.into_values().map(BothEnds::join).collect()
}

fn add_ring(link: &mut LinkStats, mut ring: LinkStats) {
    // Of the counters, this one alone is not a sum.
    let most_queued = link.most_queued.max(ring.most_queued);
    for (sum, term) in link.counters().into_iter().zip(ring.counters()) {
        add(sum, *term);
    }
    link.most_queued = most_queued.max(link.queued);
    link.delays.add(&ring.delays);
    link.group = ring.group;
    add_nodes(&mut link.nodes, &ring.nodes);
}

/// Adds to a list of nodes, and keeps the list sorted and free of duplicates.
fn add_nodes(nodes: &mut Vec<u32>, more: &[u32]) {
    nodes.extend(more);
    nodes.sort_unstable();
    nodes.dedup();
}

/// Gives each wait the reference of the worker that is waited for, and sorts the workers.
fn finish_workers(rows: Rows, links: &[LinkStats]) -> Vec<WorkerStats> {
    let ends = links.iter().flat_map(|link| [&link.from, &link.to]);
    let known = ends.chain(rows.values().map(|row| &row.stats.reference));
    let known: HashMap<_, _> = known.map(|worker| (worker.identity(), worker.clone())).collect();
    let finish = |WorkerRow { mut stats, waits }| {
        let mut seen = HashSet::default();
        for (cause, identity) in waits {
            if !seen.insert((cause as u8, identity)) {
                continue;
            }
            let worker = identity.and_then(|identity| known.get(&owner(identity))).cloned();
            stats.waits.push(Waiting { cause, worker });
        }
        stats
    };
    let mut workers: Vec<_> = rows.into_values().map(finish).collect();
    workers.sort_by_cached_key(|worker| {
        let address = worker.reference.address().map(|address| address.as_str().to_owned());
        (address.is_none(), address, worker.process, worker.kind != Kind::System)
    });
    workers
}
