//! `nearwire ls`

use anyhow::Result;
use nearwire::DomainBuilder;
use nearwire::inspect::{LinkStats, ProcessState, WorkerStats};
use serde_json::{Value, json};

use super::table::{Cell, Row, Table};
use super::view::{self, Patience, View, asked_node, node_list};
use crate::output::{Output, name_of, one_line};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// List unnamed workers too
    #[arg(long, short)]
    all: bool,

    /// List the links between workers instead
    #[arg(long, conflicts_with = "all")]
    links: bool,

    /// Print each as a line of JSON, with all its counters
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    patience: Patience,
}

pub(crate) fn run(arguments: Arguments, domain: DomainBuilder) -> Result<()> {
    let view = View::take(&view::join(domain)?, arguments.patience.timeout)?;
    let is_listed = |worker: &&WorkerStats| arguments.all || worker.reference.address().is_some();
    let (workers, links) = (view.snapshot.workers.iter().filter(is_listed), &view.snapshot.links);
    let mut output = Output::new();
    match (arguments.json, arguments.links) {
        (true, true) => links.iter().try_for_each(|link| output.json(&link_json(link))),
        (true, false) => {
            workers.into_iter().try_for_each(|worker| output.json(&worker_json(&view, worker)))
        }
        (false, true) => print(&mut output, LINK_HEADINGS, links.iter().map(link_cells)),
        (false, false) => {
            print(&mut output, WORKER_HEADINGS, workers.map(|worker| worker_cells(&view, worker)))
        }
    }?;
    output.flush()
}

fn print(
    output: &mut Output,
    headings: &'static [&'static str],
    rows: impl Iterator<Item = Vec<Cell>>,
) -> Result<()> {
    let rows = rows.map(|cells| Row { cells, is_troubled: false }).collect();
    Table { headings: headings.into(), rows }.print(output)
}

const WORKER_HEADINGS: &[&str] =
    &["ADDRESS", "HOST", "PID", "STATE", "NODE", "PAGES", "QUEUED", "RECEIVED", "SENT", "DROPPED"];

fn worker_cells(view: &View, worker: &WorkerStats) -> Vec<Cell> {
    let process = view.process_of(worker);
    let is_known = process.state == ProcessState::Running;
    let own = |count| if is_known { Cell::Count(count) } else { Cell::Unknown };
    vec![
        Cell::text(one_line(&name_of(&worker.reference))),
        Cell::text(one_line(view.host(process))),
        Cell::number(process.pid),
        Cell::text(process.state.name()),
        Cell::number(asked_node(&worker.reference)),
        Cell::text(node_list(&worker.nodes)),
        Cell::Count(worker.queued),
        own(worker.received),
        own(worker.sent),
        own(worker.dropped),
    ]
}

const LINK_HEADINGS: &[&str] =
    &["FROM", "TO", "GROUP", "PAGES", "QUEUED", "MESSAGES", "BYTES", "DROPPED"];

fn link_cells(link: &LinkStats) -> Vec<Cell> {
    let group = link.group.as_ref().map_or("", |group| group.as_str());
    let names = [&name_of(&link.from), &name_of(&link.to), group, &node_list(&link.nodes)];
    let counts = [link.queued, link.messages].map(Cell::Count);
    let cells = names.into_iter().map(|name| Cell::text(one_line(name))).chain(counts);
    cells.chain([Cell::Bytes(link.bytes), Cell::Count(link.dropped)]).collect()
}

fn worker_json(view: &View, worker: &WorkerStats) -> Value {
    let process = view.process_of(worker);
    let own = |count: u64| (process.state == ProcessState::Running).then_some(count);
    let waits = worker.waits.iter().map(
        |wait| json!({"cause": wait.cause.name(), "address": wait.worker.as_ref().map(name_of)}),
    );
    json!({
        "address": name_of(&worker.reference),
        "reference": worker.reference.to_string(),
        "kind": worker.kind.name(),
        "host": view.host(process),
        "pid": process.pid,
        "program": process.program,
        "state": process.state.name(),
        "node": asked_node(&worker.reference),
        "pages": worker.nodes,
        "queued": worker.queued,
        "most_queued": worker.most_queued,
        "received": own(worker.received),
        "received_bytes": own(worker.received_bytes),
        "sent": own(worker.sent),
        "sent_bytes": own(worker.sent_bytes),
        "dropped": own(worker.dropped),
        "throttled_ns": own(worker.throttled_ns),
        "busy_ns": own(worker.busy_ns),
        "held_bytes": worker.held_bytes,
        "lent_bytes": own(worker.lent_bytes),
        "waits": Vec::from_iter(waits),
    })
}

fn link_json(link: &LinkStats) -> Value {
    json!({
        "from": name_of(&link.from),
        "to": name_of(&link.to),
        "group": link.group.as_ref().map(|group| group.as_str()),
        "node": asked_node(&link.to),
        "pages": link.nodes,
        "messages": link.messages,
        "bytes": link.bytes,
        "queued": link.queued,
        "most_queued": link.most_queued,
        "dropped": link.dropped,
        "throttled_ns": link.throttled_ns,
        "lent_bytes": link.lent_bytes,
    })
}
