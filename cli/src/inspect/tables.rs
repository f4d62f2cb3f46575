//! What `top` shows of a view and the one before it.

use std::collections::HashMap;

use nearwire::inspect::{Cause, LinkStats, ProcessState, ProcessStats, WorkerStats};

use super::blame::{Culprit, culprits};
use super::groups;
use super::table::{Cell, Row, Table};
use super::view::{View, asked_node, node_list};
use crate::output::one_line;

pub(super) const WORKER_HEADINGS: &[&str] = &[
    "WORKER",
    "STATE",
    "BLOCKS",
    "QUEUED",
    "MOST",
    "IN/s",
    "OUT/s",
    "BUSY",
    "THROTTLED",
    "DROPPED",
    "BYTES/s",
    "HELD",
    "LENT",
    "NODE",
    "PAGES",
    "PID",
    "HOST",
];

const LINK_HEADINGS: &[&str] = &[
    "FROM",
    "TO",
    "GROUP",
    "QUEUED",
    "MOST",
    "MESSAGES/s",
    "BYTES/s",
    "THROTTLED",
    "DROPPED",
    "LENT",
    "PAGES",
];

/// The columns that links gain while delays are measured, and where among the others.
const DELAY_COLUMNS: [(&str, f64); 4] =
    [("P50", 50.0), ("P99", 99.0), ("P99.9", 99.9), ("LONGEST", 100.0)];
const FIRST_DELAY_COLUMN: usize = 3;

const PROCESS_HEADINGS: &[&str] =
    &["PROGRAM", "STATE", "USED", "POOLED", "BUDGET", "LENT", "PID", "HOST"];

/// Turns two counts into a rate.
#[derive(Clone, Copy)]
struct Period {
    seconds: f64,
}

impl Period {
    fn rate(self, now: u64, before: Option<u64>, cell: fn(u64) -> Cell) -> Cell {
        let rate = |before| (now.saturating_sub(before) as f64 / self.seconds).round() as u64;
        before.map_or(Cell::Unknown, |before| cell(rate(before)))
    }

    fn share(self, now_ns: u64, before_ns: Option<u64>) -> Cell {
        self.rate(now_ns, before_ns, |ns| Cell::Percent(ns.div_ceil(10_000_000).min(100)))
    }
}

/// The workers, the links, the processes and the groups; and a line for each wait.
pub(super) fn tabulate(
    view: &View,
    before: Option<&View>,
    has_delays: bool,
) -> ([Table; 4], Vec<String>) {
    let elapsed = before.map(|before| view.snapshot.time - before.snapshot.time);
    let period = Period { seconds: elapsed.unwrap_or_default().as_secs_f64() };
    let (blocks, waits) = follow_waits(view);

    let workers = view.snapshot.workers.iter().zip(blocks).map(|(worker, blocks)| {
        // What its peers say of a process that has not answered is no basis for a rate.
        let known = |view: &'_ View| {
            let stats = view.worker(&worker.reference)?;
            (view.process_of(stats).state == ProcessState::Running).then(|| stats.clone())
        };
        worker_row(view, worker, blocks, (before.and_then(known), period))
    });
    let key = |link: &LinkStats| (link.from.clone(), link.to.clone(), link.group.clone());
    let old_links = before.iter().flat_map(|before| &before.snapshot.links);
    let old_links: HashMap<_, _> = old_links.map(|link| (key(link), link)).collect();
    let links = view.snapshot.links.iter().map(|link| {
        let before = old_links.get(&key(link)).copied();
        let mut row = link_row(view, link, before, period);
        if has_delays {
            row.cells.splice(FIRST_DELAY_COLUMN..FIRST_DELAY_COLUMN, delay_cells(link, before));
        }
        row
    });
    let mut link_headings = LINK_HEADINGS.to_vec();
    if has_delays {
        let headings = DELAY_COLUMNS.map(|(heading, _)| heading);
        link_headings.splice(FIRST_DELAY_COLUMN..FIRST_DELAY_COLUMN, headings);
    }
    let processes = view.processes().map(|process| process_row(view, process));
    let mut tables = [
        Table { headings: WORKER_HEADINGS.into(), rows: workers.collect() },
        Table { headings: link_headings, rows: links.collect() },
        Table { headings: PROCESS_HEADINGS.into(), rows: processes.collect() },
        groups::table(view, view.snapshot.groups.iter()),
    ];
    // Among equals, the longest queue comes first.
    tables[0].sort(3, false);
    (tables, waits)
}

/// How many each worker holds up, directly or not, and a line for each wait.
fn follow_waits(view: &View) -> (Vec<u64>, Vec<String>) {
    let workers = &view.snapshot.workers;
    let first = |worker: &WorkerStats| {
        worker.waits.iter().find_map(|wait| view.place_of(wait.worker.as_ref()?))
    };
    let culprits = culprits(&Vec::from_iter(workers.iter().map(first)));
    let label = |place: usize| view.label(&workers[place].reference);
    let (mut blocks, mut lines) = (vec![0; workers.len()], Vec::new());
    for worker in workers {
        let mut blamed = Vec::new();
        for wait in &worker.waits {
            let other = wait.worker.as_ref().map_or("someone".into(), |it| view.label(it));
            let what = match wait.cause {
                Cause::Room => format!("room at {other}"),
                Cause::Reply => format!("a reply from {other}"),
                _ => "its blobs to come back".into(),
            };
            let place = wait.worker.as_ref().and_then(|other| view.place_of(other));
            let (culprit, rest) = match place.map(|place| culprits[place]) {
                Some(Culprit::Circle(at)) => (Some(at), format!(", in a circle at {}", label(at))),
                Some(Culprit::Worker(at)) if Some(at) != place => {
                    (Some(at), format!(", held up by {}", label(at)))
                }
                _ => (place, String::new()),
            };
            blamed.extend(culprit);
            lines.push(format!("{} waits for {what}{rest}", view.label(&worker.reference)));
        }
        blamed.sort_unstable();
        blamed.dedup();
        blamed.into_iter().for_each(|culprit| blocks[culprit] += 1);
    }
    (blocks, lines)
}

fn worker_row(
    view: &View,
    worker: &WorkerStats,
    blocks: u64,
    (before, period): (Option<WorkerStats>, Period),
) -> Row {
    let process = view.process_of(worker);
    let is_running = process.state == ProcessState::Running;
    let before = before.as_ref().filter(|_| is_running);
    let bytes = |it: &WorkerStats| it.received_bytes.wrapping_add(it.sent_bytes);
    let cells = vec![
        Cell::Text(view.label(&worker.reference)),
        Cell::text(if worker.waits.is_empty() { process.state.name() } else { "waiting" }),
        Cell::Count(blocks),
        Cell::Count(worker.queued),
        Cell::Count(worker.most_queued),
        period.rate(worker.received, before.map(|it| it.received), Cell::Count),
        period.rate(worker.sent, before.map(|it| it.sent), Cell::Count),
        period.share(worker.busy_ns, before.map(|it| it.busy_ns)),
        period.share(worker.throttled_ns, before.map(|it| it.throttled_ns)),
        Cell::Count(worker.dropped),
        period.rate(bytes(worker), before.map(bytes), Cell::Bytes),
        Cell::Bytes(worker.held_bytes),
        Cell::Bytes(worker.lent_bytes),
        Cell::number(asked_node(&worker.reference)),
        Cell::text(node_list(&worker.nodes)),
        Cell::number(process.pid),
        Cell::text(one_line(view.host(process))),
    ];
    Row { cells, is_troubled: blocks > 0 || !is_running }
}

fn link_row(view: &View, link: &LinkStats, before: Option<&LinkStats>, period: Period) -> Row {
    let cells = vec![
        Cell::Text(view.label(&link.from)),
        Cell::Text(view.label(&link.to)),
        Cell::text(link.group.as_ref().map_or(String::new(), |group| one_line(group.as_str()))),
        Cell::Count(link.queued),
        Cell::Count(link.most_queued),
        period.rate(link.messages, before.map(|it| it.messages), Cell::Count),
        period.rate(link.bytes, before.map(|it| it.bytes), Cell::Bytes),
        period.share(link.throttled_ns, before.map(|it| it.throttled_ns)),
        Cell::Count(link.dropped),
        Cell::Bytes(link.lent_bytes),
        Cell::text(node_list(&link.nodes)),
    ];
    Row { cells, is_troubled: before.is_some_and(|before| link.dropped > before.dropped) }
}

/// The percentiles of the messages that were received since the look before.
fn delay_cells(link: &LinkStats, before: Option<&LinkStats>) -> [Cell; 4] {
    let recent =
        before.map_or_else(|| link.delays.clone(), |before| link.delays.since(&before.delays));
    DELAY_COLUMNS.map(|(_, percent)| recent.percentile(percent).map_or(Cell::Unknown, Cell::Time))
}

fn process_row(view: &View, process: &ProcessStats) -> Row {
    let is_running = process.state == ProcessState::Running;
    let bytes = |bytes| if is_running { Cell::Bytes(bytes) } else { Cell::Unknown };
    let cells = vec![
        Cell::text(one_line(&process.program)),
        Cell::text(process.state.name()),
        bytes(process.used_bytes),
        bytes(process.pooled_bytes),
        bytes(process.budget_bytes),
        bytes(process.lent_bytes),
        Cell::number(process.pid),
        Cell::text(one_line(view.host(process))),
    ];
    Row { cells, is_troubled: !is_running }
}
