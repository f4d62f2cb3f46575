//! `nearwire recv`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytesize::ByteSize;
use nearwire::{Blob, DomainBuilder, Error, Message, Placement, Worker, numa};
use serde::Serialize;

use crate::blobs::Shelf;
use crate::output::{Output, note};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The worker's name, which may end in @DOMAIN
    name: String,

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

pub(crate) fn run(arguments: Arguments, domain: DomainBuilder) -> Result<()> {
    let mut shelf = arguments.save_blobs.as_deref().map(Shelf::open).transpose()?;
    let mut worker = open(&arguments, domain)?;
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
                bail!("timed out: no message to {:?} for {timeout}", arguments.name);
            }
            Err(error) => return Err(error.into()),
        }
    }
    output.flush()
}

fn open(arguments: &Arguments, domain: DomainBuilder) -> Result<Worker> {
    let (name, domain) = crate::join_for(&arguments.name, domain)?;
    let node = arguments.node.unwrap_or_else(numa::current_node);
    let placement = match (arguments.interleave, arguments.strict) {
        (true, _) => Placement::Interleaved,
        (_, true) => Placement::Strict(node),
        _ => Placement::Preferred(node),
    };
    let worker = (domain.worker(name).placement(placement))
        .ring_bytes(arguments.ring.as_u64().try_into()?)
        .huge_pages(arguments.huge_pages)
        .open()?;
    crate::say_ready(format_args!("{name:?}, with rings {placement}"), &domain);
    Ok(worker)
}

#[derive(Serialize)]
struct Json<'a> {
    /// Text that `send` takes: an address, or the reference of an unnamed worker.
    from: String,
    action: &'a str,
    flag: i64,
    priority: u8,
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

#[derive(Serialize)]
enum Payload {
    #[serde(rename = "payload")]
    Text(String),
    #[serde(rename = "payload_base64")]
    Base64(String),
}

impl<'a> Json<'a> {
    fn new(message: &'a Message<'_>, blobs: Vec<JsonBlob>) -> Self {
        let sender = message.sender();
        let base64 = |_| Payload::Base64(BASE64_STANDARD.encode(message.payload()));
        Self {
            from: sender.address().map_or_else(|| sender.to_string(), ToString::to_string),
            action: message.action(),
            flag: message.flag(),
            priority: message.priority() as u8,
            payload: message.text().map_or_else(base64, Payload::Text),
            blobs,
        }
    }
}
