//! `nearwire recv` and `nearwire sub`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use bytesize::ByteSize;
use nearwire::{
    Address, Blob, DomainBuilder, Error, Message, Placement, Subscription, Worker, WorkerBuilder,
    numa,
};
use serde::Serialize;

use crate::blobs::Shelf;
use crate::output::{Output, Payload, name_of, note};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The worker's name, which may end in @DOMAIN
    name: String,

    #[command(flatten)]
    options: Options,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Subscribe {
    /// The group: NAME or NAME@DOMAIN
    group: String,

    /// Take only the messages in whose action this regular expression finds a match
    #[arg(
        long,
        value_name = "REGEX",
        default_value = "",
        hide_default_value = true,
        allow_hyphen_values = true
    )]
    filter: String,

    /// Miss messages rather than hold a publisher up
    #[arg(long)]
    lossy: bool,

    /// With --lossy: how many of each publisher's latest messages wait [default: 1024]
    #[arg(long, value_name = "N", requires = "lossy")]
    depth: Option<usize>,

    #[command(flatten)]
    options: Options,
}

/// How to receive, and what to do with each message.
#[derive(Debug, clap::Args)]
struct Options {
    /// Exit after so many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// Fail after so long a silence, such as 500ms or 5s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,

    /// Have rings placed on this NUMA node [default: the one that the command runs on]
    #[arg(long, value_name = "N")]
    node: Option<u32>,

    /// Fail rather than use another node
    #[arg(long)]
    strict: bool,

    /// Have rings spread over all nodes
    #[arg(long, conflicts_with_all = ["node", "strict"])]
    interleave: bool,

    /// The size of each ring, such as 64KiB or 1GiB
    #[arg(long, value_name = "SIZE", default_value = "192KiB")]
    ring: ByteSize,

    /// Back rings with huge pages
    #[arg(long)]
    huge_pages: bool,

    /// Save each blob in this folder, as blob-000001 and so on
    #[arg(long, value_name = "DIR")]
    save_blobs: Option<PathBuf>,

    /// Print each message as a line of JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(Arguments { name, options }: Arguments, domain: DomainBuilder) -> Result<()> {
    let shelf = options.save_blobs.as_deref().map(Shelf::open).transpose()?;
    let (bare, domain) = crate::join_for(&name, domain)?;
    let worker = open(&options, domain.worker(bare))?;
    crate::say_ready(
        format_args!("{bare:?}, with rings {}", worker.reference().placement()),
        &domain,
    );
    print_all(&options, worker, shelf, &name)
}

pub(crate) fn subscribe(
    Subscribe { group, filter, lossy, depth, options }: Subscribe,
    domain: DomainBuilder,
) -> Result<()> {
    let shelf = options.save_blobs.as_deref().map(Shelf::open).transpose()?;
    let (bare, domain) = crate::join_for(&group, domain)?;
    let (worker, subscription) =
        (open(&options, domain.unnamed())?, Subscription::new(bare).filter(&filter));
    worker.subscribe(if lossy {
        subscription.lossy(depth.unwrap_or(1024))
    } else {
        subscription
    })?;
    crate::say_ready(format_args!("subscribed to {bare:?}"), &domain);
    print_all(&options, worker, shelf, &group)
}

fn print_all(
    arguments: &Options,
    mut worker: Worker,
    mut shelf: Option<Shelf>,
    name: &str,
) -> Result<()> {
    let mut output = Output::new();
    let mut left = arguments.count.unwrap_or(u64::MAX);
    // When the present silence began, once it has been noticed.
    let mut silent_since = None;
    while left > 0 {
        let received = match (silent_since, arguments.timeout) {
            (None, _) => worker.try_recv(),
            (Some(_), None) => worker.recv().map(Some),
            (Some(since), Some(timeout)) => {
                worker.recv_timeout(timeout.saturating_sub(Instant::now() - since)).map(Some)
            }
        };
        match received {
            Ok(Some(message)) => {
                if message.missed() > 0 && !arguments.json {
                    note(format_args!("missed {} messages", message.missed()));
                }
                let keep = |blob| JsonBlob::keep(blob, shelf.as_mut(), arguments.json);
                let blobs = message.blobs().iter().map(keep).collect::<Result<_>>()?;
                match arguments.json {
                    true => output.json(&Json::new(&message, blobs))?,
                    false => output.payload(message.payload())?,
                }
                (left, silent_since) = (left - 1, None);
            }
            Ok(None) => {
                output.flush()?;
                silent_since = Some(Instant::now());
            }
            Err(notice) if notice.is_notice() => tracing::warn!("{notice}"),
            Err(Error::TimedOut { .. }) => {
                let timeout = humantime::format_duration(arguments.timeout.unwrap_or_default());
                bail!("timed out: no message to {name:?} for {timeout}");
            }
            Err(error) => return Err(error.into()),
        }
    }
    output.flush()
}

fn open(arguments: &Options, worker: WorkerBuilder) -> Result<Worker> {
    let node = arguments.node.unwrap_or_else(numa::current_node);
    let placement = match (arguments.interleave, arguments.strict) {
        (true, _) => Placement::Interleaved,
        (_, true) => Placement::Strict(node),
        _ => Placement::Preferred(node),
    };
    Ok(worker
        .placement(placement)
        .ring_bytes(arguments.ring.as_u64().try_into()?)
        .huge_pages(arguments.huge_pages)
        .open()?)
}

#[derive(Serialize)]
struct Json<'a> {
    /// Text that `send` takes: an address, or the reference of an unnamed worker.
    from: String,
    action: &'a str,
    flag: i64,
    priority: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    missed: Option<u64>,
    #[serde(flatten)]
    payload: Payload,
    blobs: Vec<JsonBlob>,
}

#[derive(Serialize)]
struct JsonBlob {
    bytes: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
}

impl JsonBlob {
    /// Saves the blob if there is a shelf. One that cannot be read is reported, and has no path.
    fn keep(blob: &Blob, shelf: Option<&mut Shelf>, is_json: bool) -> Result<Self> {
        let saved = shelf.map(|shelf| shelf.save(blob)).transpose()?;
        let path = saved
            .and_then(|saved| saved.inspect_err(|error| tracing::warn!("not saved: {error}")).ok());
        if let (Some(path), false) = (&path, is_json) {
            note(format_args!("saved {} bytes as {path:?}", blob.len()));
        }
        Ok(Self { bytes: blob.len(), path: path.map(|path| path.display().to_string()) })
    }
}

impl<'a> Json<'a> {
    fn new(message: &'a Message<'_>, blobs: Vec<JsonBlob>) -> Self {
        Self {
            from: name_of(message.sender()),
            group: message.group().map(Address::as_str),
            missed: message.group().map(|_| message.missed()),
            action: message.action(),
            flag: message.flag(),
            priority: message.priority() as u8,
            payload: Payload::new(message.payload()),
            blobs,
        }
    }
}
