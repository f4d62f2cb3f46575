//! A view as Prometheus text.

use anyhow::Result;
use nearwire::Alarm;
use nearwire::inspect::{LinkStats, ProcessState, ProcessStats, WorkerStats};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use super::view::{View, asked_node, node_list};
use crate::output::name_of;

/// A name, its help, and how to read it. One that ends in `_total` is a counter, and one that is in seconds
/// is read in nanoseconds.
type Family<T> = (&'static str, &'static str, fn(&T) -> u64);

const PROCESS_BLOBS: &[Family<ProcessStats>] = &[
    ("blob_budget_bytes", "The most memory that its blobs may take", |it| it.budget_bytes),
    ("blob_pooled_bytes", "The size of its pools", |it| it.pooled_bytes),
    ("blob_used_bytes", "The part of its pools that someone holds", |it| it.used_bytes),
    ("blob_lent_bytes", "The size of its loans", |it| it.lent_bytes),
];

/// What others can tell of a worker whose process does not answer.
const WORKER_QUEUES: &[Family<WorkerStats>] = &[
    ("queued_messages", "Messages that wait for it", |it| it.queued),
    ("most_queued_messages", "The most that were seen to", |it| it.most_queued),
    ("blob_held_bytes", "Blobs that it was lent and has not handed back", |it| it.held_bytes),
];

const WORKER_COUNTS: &[Family<WorkerStats>] = &[
    ("received_messages_total", "Messages that it has finished", |it| it.received),
    ("received_bytes_total", "Bytes that have come to it", |it| it.received_bytes),
    ("sent_messages_total", "Messages that it has sent", |it| it.sent),
    ("sent_bytes_total", "Bytes that it has sent", |it| it.sent_bytes),
    ("dropped_messages_total", "Messages that it has dropped or missed", |it| it.dropped),
    ("throttled_seconds_total", "Its time waiting to send", |it| it.throttled_ns),
    ("busy_seconds_total", "Its time handling messages", |it| it.busy_ns),
    ("blob_lent_bytes", "Blobs that it has lent and not got back", |it| it.lent_bytes),
];

const LINK_COUNTS: &[Family<LinkStats>] = &[
    ("messages_total", "Messages sent over it", |it| it.messages),
    ("bytes_total", "Bytes sent over it", |it| it.bytes),
    ("queued_messages", "Messages that are not finished", |it| it.queued),
    ("most_queued_messages", "The most that were seen to be", |it| it.most_queued),
    ("dropped_messages_total", "Messages that were dropped or missed", |it| it.dropped),
    ("throttled_seconds_total", "The sender's time waiting for room", |it| it.throttled_ns),
    ("blob_lent_bytes", "Blobs that were lent over it and are not back", |it| it.lent_bytes),
];

struct Page(Registry);

impl Page {
    /// Items with the same labels are summed.
    fn add<'a, T: 'a, const N: usize>(
        &self,
        (subject, keys): (&str, [&str; N]),
        families: &[Family<T>],
        items: impl Iterator<Item = ([String; N], &'a T)>,
    ) -> Result<()> {
        let items = Vec::from_iter(items);
        for (name, help, read) in families {
            let options = Opts::new(format!("nearwire_{subject}_{name}"), format!("{help}."));
            let unit = if name.contains("seconds") { 1e9 } else { 1.0 };
            let values = items.iter().map(|(labels, item)| (labels, read(item) as f64 / unit));
            if name.ends_with("_total") {
                let family = CounterVec::new(options, &keys)?;
                values.for_each(|(labels, value)| family.with_label_values(labels).inc_by(value));
                self.0.register(Box::new(family))?;
            } else {
                let family = GaugeVec::new(options, &keys)?;
                values.for_each(|(labels, value)| family.with_label_values(labels).add(value));
                self.0.register(Box::new(family))?;
            }
        }
        Ok(())
    }
}

fn number(number: Option<u32>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}

pub(super) fn render(view: &View, alarms: &[Alarm]) -> Result<String> {
    let page = Page(Registry::new());
    add_processes(&page, view)?;
    add_workers(&page, view)?;
    let links = view.snapshot.links.iter().map(|link| {
        let group = link.group.as_ref().map(ToString::to_string).unwrap_or_default();
        let host = |worker| view.worker(worker).map_or("", |it| view.host(view.process_of(it)));
        ([name_of(&link.from), name_of(&link.to), group, host(&link.to).into()], link)
    });
    page.add(("link", ["from", "to", "group", "host"]), LINK_COUNTS, links)?;
    let alarms = alarms
        .iter()
        .map(|it| ([it.name.clone(), name_of(&it.origin), it.severity.name().into()], it));
    let raised: Family<Alarm> = ("raised", "An alarm that stands", |_| 1);
    page.add(("alarm", ["name", "origin", "severity"]), &[raised], alarms)?;
    Ok(TextEncoder::new().encode_to_string(&page.0.gather())?)
}

fn add_processes(page: &Page, view: &View) -> Result<()> {
    let processes = || view.processes().map(|it| ([view.host(it).into(), number(it.pid)], it));
    let up: Family<ProcessStats> = ("up", "1 if it has answered, 0 if stopped or silent", |it| {
        (it.state == ProcessState::Running).into()
    });
    let subject = ("process", ["host", "pid"]);
    page.add(subject, &[up], processes())?;
    page.add(subject, PROCESS_BLOBS, processes().filter(|it| it.1.state == ProcessState::Running))
}

fn add_workers(page: &Page, view: &View) -> Result<()> {
    let labels = |it: &WorkerStats| [name_of(&it.reference), view.host(view.process_of(it)).into()];
    let workers = || view.snapshot.workers.iter().map(|worker| (labels(worker), worker));
    let subject = ("worker", ["worker", "host"]);
    page.add(subject, WORKER_QUEUES, workers())?;
    // A counter that fell to zero would look like a restart.
    let answering = workers().filter(|it| view.process_of(it.1).state == ProcessState::Running);
    page.add(subject, WORKER_COUNTS, answering)?;

    let facts = workers().map(|([name, host], worker)| {
        let (process, kind) = (view.process_of(worker), worker.kind.name().into());
        let (node, pages) = (number(asked_node(&worker.reference)), node_list(&worker.nodes));
        ([name, host, number(process.pid), process.program.clone(), kind, node, pages], worker)
    });
    let keys = ["worker", "host", "pid", "program", "kind", "node", "pages"];
    page.add(
        ("worker", keys),
        &[("info", "Where it runs, and where its rings are", |_| 1)],
        facts,
    )?;

    let waits = workers().flat_map(|([name, host], worker)| {
        worker.waits.iter().map(move |wait| {
            let other = wait.worker.as_ref().map(name_of).unwrap_or_default();
            ([name.clone(), host.clone(), wait.cause.name().into(), other], wait)
        })
    });
    let subject = ("worker", ["worker", "host", "cause", "on"]);
    page.add(subject, &[("waiting", "A wait that is going on", |_| 1)], waits)
}
