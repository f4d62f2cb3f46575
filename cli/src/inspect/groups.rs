//! `nearwire groups`, and the table of groups that `top` shows too.

use anyhow::Result;
use nearwire::inspect::{GroupStats, ProcessState, PublisherStats, SubscriberStats};
use nearwire::{DomainBuilder, Pattern, Reference};
use serde_json::{Value, json};

use super::table::{Cell, Row, Table};
use super::view::{self, Patience, View, process_label};
use crate::output::{Output, note, one_line};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// List only these groups. A * is any text, and with no @DOMAIN it is for every domain
    #[arg(default_value = "*", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pattern: String,

    /// Print each as a line of JSON, with its publishers and subscribers
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    patience: Patience,
}

pub(crate) fn run(arguments: Arguments, domain: DomainBuilder) -> Result<()> {
    let view = View::take(&view::join(domain)?, arguments.patience.timeout)?;
    for process in view.processes().filter(|process| process.state != ProcessState::Running) {
        let (label, state) = (process_label(process), process.state.name());
        note(format_args!("{label} is {state}, so what it publishes may be missing"));
    }
    let pattern = Pattern::new(&arguments.pattern);
    let groups = view.snapshot.groups.iter().filter(|group| group.matches(&pattern));
    let mut output = Output::new();
    if arguments.json {
        for group in groups {
            output.json(&group_json(&view, group))?;
        }
    } else {
        table(&view, groups).print(&mut output)?;
    }
    output.flush()
}

const HEADINGS: &[&str] = &[
    "GROUP",
    "PUBLISHERS",
    "SUBSCRIBERS",
    "MESSAGES/s",
    "BYTES/s",
    "SIZE",
    "MESSAGES",
    "TYPES",
    "QUEUES",
    "FROM",
    "TO",
];

pub(super) fn table<'a>(view: &View, groups: impl Iterator<Item = &'a GroupStats>) -> Table {
    let row = |group: &GroupStats| {
        let queues = group.queues().into_iter().map(|(name, members)| format!("{name}({members})"));
        let cells = vec![
            Cell::Text(one_line(group.group.as_str())),
            Cell::Count(group.publishers.len() as u64),
            Cell::Count(group.subscribers.len() as u64),
            Cell::Rate(group.rate),
            Cell::Bytes(group.bytes_rate.round() as u64),
            if group.messages > 0 { Cell::Bytes(group.message_bytes()) } else { Cell::Unknown },
            Cell::Count(group.messages),
            Cell::text(one_line(&group.types.join(","))),
            Cell::text(one_line(&Vec::from_iter(queues).join(","))),
            first_of(view, group.publishers.iter().map(|publisher| &publisher.worker)),
            first_of(view, group.subscribers.iter().map(|subscriber| &subscriber.worker)),
        ];
        Row { cells, is_troubled: false }
    };
    Table { headings: HEADINGS.into(), rows: groups.map(row).collect() }
}

/// Names the first worker, and says how many more there are.
fn first_of<'a>(view: &View, mut workers: impl ExactSizeIterator<Item = &'a Reference>) -> Cell {
    match (workers.next(), workers.len()) {
        (None, _) => Cell::Unknown,
        (Some(first), 0) => Cell::Text(view.label(first)),
        (Some(first), more) => Cell::Text(format!("{} +{more}", view.label(first))),
    }
}

fn group_json(view: &View, group: &GroupStats) -> Value {
    let publishers = group.publishers.iter().map(|publisher| publisher_json(view, publisher));
    let subscribers = group.subscribers.iter().map(|subscriber| subscriber_json(view, subscriber));
    json!({
        "group": group.group.as_str(),
        "publishers": group.publishers.len(),
        "subscribers": group.subscribers.len(),
        "types": group.types,
        "rate": group.rate,
        "bytes_rate": group.bytes_rate,
        "message_bytes": group.message_bytes(),
        "messages": group.messages,
        "bytes": group.bytes,
        "from": Vec::from_iter(publishers),
        "to": Vec::from_iter(subscribers),
    })
}

fn publisher_json(view: &View, publisher: &PublisherStats) -> Value {
    json!({
        "worker": view.name(&publisher.worker),
        "reference": publisher.worker.to_string(),
        "host": view.host_of(&publisher.worker),
        "types": publisher.types,
        "rate": publisher.rate,
        "bytes_rate": publisher.bytes_rate,
        "messages": publisher.messages,
        "bytes": publisher.bytes,
    })
}

fn subscriber_json(view: &View, subscriber: &SubscriberStats) -> Value {
    json!({
        "worker": view.name(&subscriber.worker),
        "reference": subscriber.worker.to_string(),
        "host": view.host_of(&subscriber.worker),
        "filter": subscriber.filter,
        "depth": subscriber.depth,
        "latest": subscriber.is_latest,
        "queue": subscriber.queue,
        "pattern": subscriber.pattern.as_ref().map(Pattern::as_str),
    })
}
