//! `nearwire replay`

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use mcap::records::{MessageHeader, Record};
use nearwire::{DomainBuilder, Envelope, Error, Publisher, Worker};
use serde_bytes::ByteBuf;

use super::format::{Content, Label, Wrapped};
use super::reader;
use super::records::Cut;
use super::schemas::Types;
use crate::output::note;
use crate::stop::{self, Stopped};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// An MCAP file, from `record` or another tool
    file: PathBuf,

    /// How many times as fast as it was recorded, or max for no pauses
    #[arg(long, value_name = "X", default_value = "1", value_parser = check_speed)]
    speed: f64,

    /// Publish as the worker of this name [default: an unnamed one]
    #[arg(long, value_name = "NAME")]
    from: Option<String>,

    /// The most memory for blobs and large payloads, such as 1GiB [default: half of what this process may use]
    #[arg(long = "blob-budget", value_name = "SIZE")]
    budget: Option<ByteSize>,
}

fn check_speed(text: &str) -> Result<f64> {
    let speed = if text == "max" { Some(f64::INFINITY) } else { text.parse().ok() };
    speed.filter(|&speed| speed > 0.0).context("give a number above 0, such as 0.5 or 10, or max")
}

pub(crate) fn run(arguments: Arguments, domain: DomainBuilder) -> Result<()> {
    let Arguments { file: path, speed, from, budget } = arguments;
    let file = File::open(&path).with_context(|| format!("cannot replay {path:?}"))?;
    nearwire_program::raise_descriptor_limit()?;
    let mut player = Player {
        worker: crate::send::open_sender(domain, from.as_deref(), budget)?,
        types: Types::default(),
        channels: HashMap::new(),
        publishers: HashMap::new(),
        pace: Pace { speed, start: None, latest: 0, late: 0 },
        played: 0,
        skipped: 0,
    };
    let end = reader::read(file, |record| player.take(record));
    let Player { publishers, played, skipped, pace: Pace { late, .. }, .. } = player;
    // What was replayed of a damaged file is seen through too.
    let closed: Vec<_> = publishers.into_values().flatten().map(crate::send::close).collect();
    match end {
        Err(error) if error.is::<Cut>() => {
            bail!("{path:?} is cut short: replayed {played} messages, up to the cut")
        }
        end => end.with_context(|| match played {
            0 => format!("cannot replay {path:?}"),
            _ => format!("cannot replay {path:?} beyond {played} messages"),
        })?,
    }
    if late > 0 {
        tracing::warn!(
            "{late} messages came after later ones, since the file is too far out of order"
        );
    }
    ensure!(skipped == 0, "{skipped} messages of {path:?} were left out, and {played} replayed");
    closed.into_iter().collect::<Result<()>>()?;
    note(format_args!("replayed {played} messages"));
    Ok(())
}

struct Player {
    worker: Worker,
    types: Types,
    /// The topic and content of each.
    channels: HashMap<u16, (String, Content)>,
    /// By topic. One that is no group's name has none.
    publishers: HashMap<String, Option<Publisher>>,
    pace: Pace,
    played: u64,
    skipped: u64,
}

impl Player {
    fn take(&mut self, record: Record<'_>) -> Result<()> {
        match record {
            Record::Schema { header, data } => self.types.add(header, &data),
            Record::Channel(channel) => {
                let can_be_type = self.types.described(channel.schema_id, false).is_ok();
                let content =
                    Content::of(&channel, self.types.name(channel.schema_id), can_be_type)?;
                if !self.publishers.contains_key(&channel.topic) {
                    self.publishers.insert(channel.topic.clone(), self.open(&channel.topic)?);
                }
                self.channels.insert(channel.id, (channel.topic, content));
            }
            Record::Message { header, data } => self.play(header, &data)?,
            _ => {}
        }
        Ok(())
    }

    fn open(&self, topic: &str) -> Result<Option<Publisher>> {
        match self.worker.publisher(topic).open() {
            Err(error @ (Error::InvalidName { .. } | Error::TooLarge { .. })) => {
                tracing::warn!("the topic {topic:?} is left out: {error}");
                Ok(None)
            }
            opened => Ok(Some(opened?)),
        }
    }

    fn play(&mut self, header: MessageHeader, data: &[u8]) -> Result<()> {
        let (topic, content) = (self.channels.get(&header.channel_id))
            .context("it is damaged: a message has no channel")?;
        let Some(Some(publisher)) = self.publishers.get_mut(topic) else {
            self.skipped += 1;
            return Ok(());
        };
        let wrapped: Wrapped<'_>;
        let (label, payload, blobs): (&Label, &[u8], &[ByteBuf]) = match content {
            Content::Plain(label) => (label, data, &[]),
            Content::Wrapped => {
                wrapped = ciborium::from_reader(data)
                    .ok()
                    .context("it is damaged: a message does not decode")?;
                (&wrapped.label, &wrapped.payload, &wrapped.blobs)
            }
        };
        let blobs = blobs.iter().map(|bytes| self.worker.pool().copy(bytes));
        let blobs = blobs.collect::<Result<Vec<_>, _>>()?;
        let payload_type = self.types.of(label)?;
        let envelope = Envelope::new(&label.action).flag(label.flag).blobs(&blobs);
        let envelope = payload_type.iter().fold(envelope, Envelope::payload_type);
        self.pace.wait_for(header.log_time)?;
        publisher.publish(envelope.priority(label.priority.try_into()?), payload)?;
        self.played += 1;
        Ok(())
    }
}

struct Pace {
    speed: f64,
    /// When the first message went, and its time in the file. All count from there, so no error adds up.
    start: Option<(Instant, u64)>,
    latest: u64,
    /// How many had an earlier time than one before them.
    late: u64,
}

impl Pace {
    fn wait_for(&mut self, time_ns: u64) -> Result<(), Stopped> {
        self.late += u64::from(time_ns < self.latest);
        self.latest = self.latest.max(time_ns);
        let (start, first_ns) = *self.start.get_or_insert_with(|| (Instant::now(), time_ns));
        let seconds = time_ns.saturating_sub(first_ns) as f64 / 1e9 / self.speed;
        let due = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        match due.checked_sub(start.elapsed()) {
            Some(pause) => stop::sleep(pause),
            None => stop::check(),
        }
    }
}
