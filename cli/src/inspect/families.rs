//! A view as Prometheus text.

use std::collections::BTreeMap;

use anyhow::Result;
use nearwire::Alarm;
use nearwire::inspect::{
    GroupStats, LinkStats, ProcessState, ProcessStats, PublisherStats, WorkerStats,
};
use nearwire::journal::Info;
use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use super::delays::DelayWindow;
use super::view::{View, asked_node, node_list};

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

const GROUP_MEMBERS: &[Family<GroupStats>] = &[
    ("publishers", "How many publish to it", |it| it.publishers.len() as u64),
    ("subscribers", "How many subscribe to it", |it| it.subscribers.len() as u64),
];

/// By publisher, because a group's sum would fall when one of them ends.
const GROUP_COUNTS: &[Family<PublisherStats>] = &[
    ("messages_total", "Messages published to it, each counted once", |it| it.messages),
    ("bytes_total", "Bytes published to it", |it| it.bytes),
];

const JOURNAL_POSITIONS: &[Family<Info>] = &[
    ("first_position", "The position of its oldest message", |it| it.first),
    ("next_position", "The position that its next message will have", |it| it.next),
    ("bytes", "The size of its files", |it| it.bytes),
];

/// The crate's own vectors take labels for the same if they are the same when run together.
struct Page(Vec<MetricFamily>);

impl Page {
    /// Items with the same labels are summed.
    fn add<'a, T: 'a, const N: usize>(
        &mut self,
        (subject, keys): (&str, [&str; N]),
        families: &[Family<T>],
        items: impl Iterator<Item = ([String; N], &'a T)>,
    ) {
        let mut series = BTreeMap::<_, Vec<_>>::new();
        items.for_each(|(labels, item)| series.entry(labels).or_default().push(item));
        for (name, help, read) in families.iter().filter(|_| !series.is_empty()) {
            let unit = if name.contains("seconds") { 1e9 } else { 1.0 };
            let kind =
                if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
            let metrics = series.iter().map(|(labels, items)| {
                let sum = items.iter().map(|item| read(item) as f64).sum::<f64>();
                metric(keys.into_iter().zip(labels), sum / unit)
            });
            let mut family = MetricFamily::default();
            family.set_name(format!("nearwire_{subject}_{name}"));
            family.set_help(format!("{help}."));
            family.set_field_type(kind);
            family.set_metric(metrics.collect());
            self.0.push(family);
        }
    }
}

pub(super) fn label_pairs<'a>(
    labels: impl Iterator<Item = (&'a str, &'a String)>,
) -> Vec<LabelPair> {
    let pairs = labels.map(|(key, text)| {
        let mut pair = LabelPair::default();
        pair.set_name(key.into());
        pair.set_value(text.clone());
        pair
    });
    pairs.collect()
}

/// It has the value as either kind, and its family says which counts.
fn metric<'a>(labels: impl Iterator<Item = (&'a str, &'a String)>, value: f64) -> Metric {
    let (mut metric, mut counter, mut gauge) =
        (Metric::from_label(label_pairs(labels)), Counter::default(), Gauge::default());
    counter.set_value(value);
    gauge.set_value(value);
    metric.set_counter(counter);
    metric.set_gauge(gauge);
    metric
}

fn number(number: Option<u32>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}

pub(super) const LINK_KEYS: [&str; 4] = ["from", "to", "group", "host"];

pub(super) fn link_labels(view: &View, link: &LinkStats) -> [String; 4] {
    let group = link.group.as_ref().map(ToString::to_string).unwrap_or_default();
    [view.name(&link.from), view.name(&link.to), group, view.host_of(&link.to).into()]
}

pub(super) fn render(view: &View, alarms: &[Alarm], delays: &mut DelayWindow) -> Result<String> {
    let mut page = Page(Vec::new());
    add_processes(&mut page, view);
    add_workers(&mut page, view);
    add_groups(&mut page, view);
    add_journals(&mut page, view);
    let links = view.snapshot.links.iter().map(|link| (link_labels(view, link), link));
    page.add(("link", LINK_KEYS), LINK_COUNTS, links);
    page.0.extend(delays.summarise(view));
    let alarms = alarms
        .iter()
        .map(|it| ([it.name.clone(), it.origin_name(), it.severity.name().into()], it));
    let raised: Family<Alarm> = ("raised", "An alarm that stands", |_| 1);
    page.add(("alarm", ["name", "origin", "severity"]), &[raised], alarms);
    Ok(TextEncoder::new().encode_to_string(&page.0)?)
}

fn add_processes(page: &mut Page, view: &View) {
    let processes =
        || view.processes().map(|it| ([view.host(it).into(), number(it.pid), it.id.clone()], it));
    let up: Family<ProcessStats> = ("up", "1 if it has answered, 0 if stopped or silent", |it| {
        (it.state == ProcessState::Running).into()
    });
    let subject = ("process", ["host", "pid", "id"]);
    page.add(subject, &[up], processes());
    page.add(subject, PROCESS_BLOBS, processes().filter(|it| it.1.state == ProcessState::Running));
}

fn add_workers(page: &mut Page, view: &View) {
    let labels =
        |it: &WorkerStats| [view.name(&it.reference), view.host(view.process_of(it)).into()];
    let workers = || view.snapshot.workers.iter().map(|worker| (labels(worker), worker));
    let subject = ("worker", ["worker", "host"]);
    page.add(subject, WORKER_QUEUES, workers());
    // A counter that fell to zero would look like a restart.
    let answering = workers().filter(|it| view.process_of(it.1).state == ProcessState::Running);
    page.add(subject, WORKER_COUNTS, answering);

    let facts = workers().map(|([name, host], worker)| {
        let (process, kind) = (view.process_of(worker), worker.kind.name().into());
        let (node, pages) = (number(asked_node(&worker.reference)), node_list(&worker.nodes));
        ([name, host, number(process.pid), process.program.clone(), kind, node, pages], worker)
    });
    let keys = ["worker", "host", "pid", "program", "kind", "node", "pages"];
    page.add(("worker", keys), &[("info", "Where it runs, and where its rings are", |_| 1)], facts);

    let waits = workers().flat_map(|([name, host], worker)| {
        worker.waits.iter().map(move |wait| {
            let other = wait.worker.as_ref().map(|other| view.name(other)).unwrap_or_default();
            ([name.clone(), host.clone(), wait.cause.name().into(), other], wait)
        })
    });
    let subject = ("worker", ["worker", "host", "cause", "on"]);
    page.add(subject, &[("waiting", "A wait that is going on", |_| 1)], waits);
}

fn add_groups(page: &mut Page, view: &View) {
    let groups = || view.snapshot.groups.iter();
    page.add(("group", ["group"]), GROUP_MEMBERS, groups().map(|it| ([it.group.to_string()], it)));

    let (mut publishers, mut types, mut members) = (Vec::new(), Vec::new(), Vec::new());
    for group in groups() {
        for publisher in &group.publishers {
            // A counter that fell to zero would look like a restart.
            if let Some(process) = view.snapshot.process_of(&publisher.worker)
                && process.state == ProcessState::Running
            {
                let (name, host) = (view.name(&publisher.worker), view.host(process).into());
                publishers.push(([group.group.to_string(), name, host], publisher));
            }
        }
        for queue in group.subscribers.iter().filter_map(|subscriber| subscriber.queue.clone()) {
            members.push(([group.group.to_string(), queue], group));
        }
        for name in &group.types {
            types.push(([group.group.to_string(), name.clone()], group));
        }
    }
    page.add(("group", ["group", "publisher", "host"]), GROUP_COUNTS, publishers.into_iter());
    let declared: Family<GroupStats> = ("type_info", "A type that is published to it", |_| 1);
    page.add(("group", ["group", "type"]), &[declared], types.into_iter());
    let member: Family<GroupStats> = ("queue_members", "The members of one of its queues", |_| 1);
    page.add(("group", ["group", "queue"]), &[member], members.into_iter());
}

fn add_journals(page: &mut Page, view: &View) {
    let (mut journals, mut lags) = (Vec::new(), Vec::new());
    for worker in &view.snapshot.workers {
        let Some(info) = worker.journal.as_deref() else { continue };
        let (name, host) = (view.name(&worker.reference), view.host(view.process_of(worker)));
        for (cursor, lag) in info.lags() {
            lags.push(([name.clone(), host.into(), cursor.into()], lag));
        }
        journals.push(([name, host.into()], info));
    }
    page.add(("journal", ["journal", "host"]), JOURNAL_POSITIONS, journals.into_iter());
    let lag: Family<u64> = ("cursor_lag_messages", "How far a cursor is behind", |lag| *lag);
    let lags = lags.iter().map(|(labels, lag)| (labels.clone(), lag));
    page.add(("journal", ["journal", "host", "cursor"]), &[lag], lags);
}
