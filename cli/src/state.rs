//! `nearwire state`

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use nearwire::limits::MAX_VALUE_BYTES;
use nearwire::state::{Client, ClientBuilder, Event, Kind, Update};
use nearwire::{Domain, DomainBuilder};
use serde::Serialize;

use crate::output::{Output, Payload, note};
use crate::stop::{self, Waiter};
use crate::types::{TypeFlags, TypeJson};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// A broker: NAME, NAME@DOMAIN or a reference; repeatable [default: broker]
    #[arg(long, global = true, value_name = "ADDRESS")]
    broker: Vec<String>,

    /// Fail after so long with no answer, such as 500ms or 5s [default: 10s; for watch, none]
    #[arg(long, global = true, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,

    /// Wait so long for each broker to appear, and go on with those that have
    #[arg(long, global = true, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Set a topic, and wait until every broker that answers has it
    Set {
        topic: OsString,
        /// The value [default: standard input]
        #[arg(allow_negative_numbers = true)]
        text: Option<OsString>,
        /// Fail, and change nothing, unless the value is OLD. Every broker must answer
        #[arg(long = "if", value_name = "OLD", allow_negative_numbers = true)]
        expected: Option<OsString>,
        /// Fail, and change nothing, if the topic has a value. Every broker must answer
        #[arg(long, conflicts_with = "expected")]
        if_absent: bool,
        #[command(flatten)]
        declared: TypeFlags,
    },
    /// Print a topic's value, or fail if it has none
    Get {
        topic: OsString,
        /// Print it as a line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a topic's value
    Delete { topic: OsString },
    /// Print each topic, a tab and its value
    List {
        /// Only the topics that match, where * is any text; repeatable
        #[arg(long = "match", value_name = "PATTERN")]
        patterns: Vec<String>,
        /// Print each as a line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the snapshot and then each update, as the topic, a tab and the value
    Watch {
        /// [default: all, unless there is a --match]
        topic: Vec<OsString>,
        /// The topics that match, where * is any text; repeatable
        #[arg(long = "match", value_name = "PATTERN")]
        patterns: Vec<String>,
        /// Exit after so many lines
        #[arg(long, value_name = "N")]
        count: Option<u64>,
        /// Print each as a line of JSON
        #[arg(long)]
        json: bool,
    },
}

impl Arguments {
    pub(crate) fn is_endless(&self) -> bool {
        matches!(self.command, Command::Watch { count: None, .. })
    }
}

pub(crate) fn run(
    Arguments { mut broker, timeout, wait, command }: Arguments,
    domain: DomainBuilder,
) -> Result<()> {
    let (domain, patience) = (domain.join()?, timeout.unwrap_or(Duration::from_secs(10)));
    broker.extend(broker.is_empty().then(|| "broker".into()));
    if let Some(wait) = wait {
        let mut worker = domain.unnamed().open()?;
        // If none comes, the client says so.
        broker.iter().for_each(|broker| _ = worker.wait_for(broker, wait));
    }
    // One broker that is stopped must not use all of the time up.
    let builder =
        Client::builder().domain(&domain).timeout((patience / 2).min(Duration::from_secs(3)));
    let builder = broker.into_iter().fold(builder, ClientBuilder::broker);
    match command {
        Command::Set { topic, text, expected, if_absent, declared } => {
            let declared = declared.read()?;
            let value = match text {
                Some(text) => text.as_bytes().into(),
                None => crate::blobs::read_within(io::stdin(), "limit", MAX_VALUE_BYTES)
                    .context("cannot set a topic to the input")?,
            };
            let value = declared.iter().fold((&value).into(), nearwire::state::Value::payload_type);
            let client = builder.start()?;
            if expected.is_none() && !if_absent {
                return client.set(topic.as_bytes(), value, patience).map_err(failed_write);
            }
            let old = expected.as_ref().map(|old| old.as_bytes());
            let outcome = client.compare_and_set(topic.as_bytes(), old, value, patience);
            match (outcome.map_err(failed_write)?, &expected) {
                (true, _) => Ok(()),
                (false, Some(old)) => bail!("not set: the value of {topic:?} is not {old:?}"),
                (false, None) => bail!("not set: the topic {topic:?} has a value"),
            }
        }
        Command::Delete { topic } => {
            builder.start()?.delete(topic.as_bytes(), patience).map_err(failed_write)
        }
        Command::Get { topic, json } => {
            let update = builder
                .start()?
                .get(topic.as_bytes(), patience)?
                .with_context(|| format!("the topic {topic:?} has no value"))?;
            let mut output = Output::new();
            if json { output.json(&Json::new(&update)?) } else { output.payload(value(&update)?) }?;
            output.flush()
        }
        Command::List { patterns, json } => {
            list(&subscribe(builder, &[], &patterns).start()?, patience, json)
        }
        Command::Watch { topic, patterns, count, json } => {
            let builder = subscribe(builder, &topic, &patterns);
            let (client, mut output) = (builder.start()?, Output::new());
            let watched = watch(&client, &domain, &mut output, (count, timeout), json);
            output.flush()?;
            if count.is_some() { watched } else { stop::accept(watched) }
        }
    }
}

/// With no topic and no pattern, subscribes to all topics.
fn subscribe(builder: ClientBuilder, topics: &[OsString], patterns: &[String]) -> ClientBuilder {
    if topics.is_empty() && patterns.is_empty() {
        return builder.all_topics();
    }
    let builder = topics.iter().map(|topic| topic.as_bytes()).fold(builder, ClientBuilder::topic);
    patterns.iter().map(String::as_str).fold(builder, ClientBuilder::matching)
}

fn list(client: &Client, patience: Duration, is_json: bool) -> Result<()> {
    let mut snapshot = BTreeMap::new();
    loop {
        match client.recv_timeout(patience).context("timed out: no broker answers")? {
            Event::SyncBegin { is_whole: true } => snapshot.clear(),
            Event::SyncElement(update) => _ = snapshot.insert(update.topic().to_vec(), update),
            Event::SyncSuccess => break,
            _ => {}
        }
    }
    let mut output = Output::new();
    for update in snapshot.values().filter(|update| update.kind() != Kind::Delete) {
        print(&mut output, update, is_json)??;
    }
    output.flush()
}

/// The outer error is the update's fault.
fn print(output: &mut Output, update: &Update, is_json: bool) -> nearwire::Result<Result<()>> {
    match (is_json, update.kind()) {
        (true, _) => Json::new(update).map(|json| output.json(&json)),
        (_, Kind::Delete) => Ok(output.payload(update.topic())),
        _ => value(update).map(|value| output.payload(&[update.topic(), value].join(&b'\t'))),
    }
}

fn watch(
    client: &Client,
    domain: &Domain,
    output: &mut Output,
    (count, timeout): (Option<u64>, Option<Duration>),
    is_json: bool,
) -> Result<()> {
    let (waiter, mut left) = (Waiter::new()?, count.unwrap_or(u64::MAX));
    let (mut is_ready, mut is_online) = (false, false);
    while left > 0 {
        stop::check()?;
        let event = match client.try_recv() {
            Some(event) => event,
            None => {
                output.flush()?;
                let timeout = timeout.unwrap_or(Duration::MAX);
                let event = match is_online || is_ready {
                    true => waiter.wait_timeout(client.recv_async(), timeout)?,
                    false => wait_for_broker(client, domain, &waiter, timeout)?,
                };
                let cause = if is_online { "no update came" } else { "no broker answers" };
                event.with_context(|| format!("timed out: {cause}"))?
            }
        };
        match &event {
            Event::SyncBegin { .. } if !std::mem::replace(&mut is_ready, true) => {
                crate::say_ready("watching", domain)
            }
            Event::Online | Event::Offline => {
                is_online = event == Event::Online;
                is_ready.then(|| {
                    note(if is_online { "online again" } else { "offline: no broker answers" })
                });
            }
            Event::FellBehind => {
                note("fell behind: updates were missed, and the latest values follow")
            }
            _ => {}
        }
        let Some(update) = event.update() else {
            continue;
        };
        match print(output, update, is_json) {
            Ok(written) => written.map(|()| left -= 1)?,
            Err(error) => tracing::warn!("not printed: {error}"),
        }
    }
    Ok(())
}

/// Gives the first event. Someone who waits for a broker that is not there is told so.
fn wait_for_broker(
    client: &Client,
    domain: &Domain,
    waiter: &Waiter,
    timeout: Duration,
) -> Result<Option<Event>> {
    let unremarked = timeout.min(Duration::from_secs(1));
    let event = waiter.wait_timeout(client.recv_async(), unremarked)?;
    if event.is_some() || unremarked == timeout {
        return Ok(event);
    }
    let (name, rendezvous) = (domain.name(), domain.rendezvous());
    note(format_args!("waiting for a broker, in the domain {name:?} at {rendezvous:?}"));
    Ok(waiter.wait_timeout(client.recv_async(), timeout - unremarked)?)
}

fn value(update: &Update) -> nearwire::Result<&[u8]> {
    update.blob().map_or(Ok(update.payload()), |blob| blob.bytes())
}

#[derive(Serialize)]
struct Json<'a> {
    topic: String,
    /// Only if the topic is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    topic_base64: Option<String>,
    #[serde(flatten)]
    payload: Value,
    #[serde(flatten)]
    declared: Option<TypeJson<'a>>,
    kind: &'static str,
    writer: String,
    sequence: u64,
    broker: String,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Value {
    Some(Payload),
    Deleted { payload: () },
}

impl<'a> Json<'a> {
    fn new(update: &'a Update) -> nearwire::Result<Self> {
        let (kind, payload) = match update.kind() {
            Kind::Delete => ("delete", Value::Deleted { payload: () }),
            kind => (
                if kind == Kind::Event { "event" } else { "state" },
                Value::Some(Payload::new(value(update)?)),
            ),
        };
        Ok(Self {
            topic: String::from_utf8_lossy(update.topic()).into(),
            topic_base64: str::from_utf8(update.topic())
                .is_err()
                .then(|| BASE64_STANDARD.encode(update.topic())),
            payload,
            declared: match update.payload_type() {
                Some(declared) => Some(TypeJson::new(declared, value(update)?)),
                None => None,
            },
            kind,
            writer: update.writer().to_string(),
            sequence: update.sequence(),
            broker: update.broker().to_string(),
        })
    }
}

/// Keeps a script's author from taking a broker's silence for a write that has changed nothing.
fn failed_write(error: nearwire::Error) -> anyhow::Error {
    match error {
        nearwire::Error::TimedOut { .. } => {
            anyhow::Error::new(error).context("the write may have been made")
        }
        error => error.into(),
    }
}
