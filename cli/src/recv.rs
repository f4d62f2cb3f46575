//! `nearwire recv` and `nearwire sub`

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use nearwire::{
    Address, Blob, DomainBuilder, Error, Message, Placement, Worker, WorkerBuilder, numa,
};
use serde::Serialize;

use crate::blobs::Shelf;
use crate::output::{Output, Payload, name_of, note};
use crate::stop::{self, Stopped};
use crate::subscriptions::Subscriptions;
use crate::types::TypeJson;

/// How many of each publisher's latest messages wait for a lossy subscriber.
const DEFAULT_DEPTH: usize = 1024;

/// After a signal, what is queued is printed for so long at most, since senders may go on sending.
const LONGEST_DRAIN: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The worker's name, which may end in @DOMAIN
    name: String,

    #[command(flatten)]
    options: Options,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Subscribe {
    #[command(flatten)]
    subscriptions: Subscriptions,

    /// Take only the messages in whose action this regular expression finds a match
    #[arg(
        long,
        value_name = "REGEX",
        default_value = "",
        hide_default_value = true,
        allow_hyphen_values = true
    )]
    filter: String,

    /// Miss messages rather than hold a publisher up. That is the default on a terminal, unless blobs are saved
    #[arg(long)]
    lossy: bool,

    /// Hold publishers up rather than miss a message, also on a terminal
    #[arg(long, conflicts_with_all = ["lossy", "depth"])]
    lossless: bool,

    /// Be lossy, with so many of each publisher's latest messages waiting [default: 1024]
    #[arg(long, value_name = "N")]
    depth: Option<usize>,

    /// Hold no publisher up, and keep only the newest message of each action waiting
    #[arg(long, conflicts_with_all = ["lossy", "lossless", "depth", "queue"])]
    latest: bool,

    /// Share the messages with all who give this name, so that each goes to one. It is finished once it is printed
    #[arg(long, value_name = "NAME", conflicts_with_all = ["lossy", "depth"])]
    queue: Option<String>,

    /// How many unfinished messages to take from each publisher [default: 10 ms of work, from 8 to 1024]
    #[arg(long, value_name = "N", requires = "queue")]
    prefetch: Option<usize>,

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

    /// Print each message as a line of JSON, with its send time
    #[arg(long)]
    json: bool,

    /// Whether newer messages are meant to replace older ones, so that missing those is no news.
    #[arg(skip)]
    expects_misses: bool,
}

pub(crate) fn run(Arguments { name, options }: Arguments, domain: DomainBuilder) -> Result<()> {
    let shelf = options.save_blobs.as_deref().map(Shelf::open).transpose()?;
    let (bare, domain) = crate::join_for(&name, domain)?;
    let worker = open(&options, domain.worker(bare))?;
    crate::say_ready(
        format_args!("{bare:?}, with rings {}", worker.reference().placement()),
        &domain,
    );
    // Even with no subscription to end, this waits until `try_recv` finds all that was sent before.
    let stop_coming = |worker: &Worker| worker.unsubscribe(&name).map(drop);
    print_all(&options, worker, shelf, &format!("{name:?}"), stop_coming)
}

pub(crate) fn subscribe(
    Subscribe { subscriptions, filter, lossy, lossless, depth, latest, queue, prefetch, options }: Subscribe,
    domain: DomainBuilder,
) -> Result<()> {
    let shelf = options.save_blobs.as_deref().map(Shelf::open).transpose()?;
    let domain = match subscriptions.common_domain() {
        Some(name) => domain.name(name).join()?,
        None => domain.join()?,
    };
    let worker = open(&options, domain.unnamed())?;
    // A person who watches may scroll back or suspend the command, and must not hold up a publisher by that.
    let is_only_watched = io::stdout().is_terminal() && shelf.is_none() && queue.is_none();
    let is_lossy = lossy || depth.is_some() || (is_only_watched && !lossless && !latest);
    for subscription in subscriptions.iter() {
        let mut subscription = subscription.filter(&filter);
        if latest {
            subscription = subscription.latest();
        } else if is_lossy {
            subscription = subscription.lossy(depth.unwrap_or(DEFAULT_DEPTH));
        }
        if let Some(queue) = &queue {
            subscription = subscription.queue(queue);
        }
        if let Some(prefetch) = prefetch {
            subscription = subscription.prefetch(prefetch);
        }
        worker.subscribe(subscription)?;
    }
    let how = match (latest, is_lossy) {
        (true, _) => ", the latest of each action",
        (false, true) => ", lossy",
        (false, false) => "",
    };
    let hint = subscriptions.hint();
    let queue = queue.map(|queue| format!(", in the queue {queue:?}")).unwrap_or_default();
    crate::say_ready(format_args!("subscribed to {subscriptions}{hint}{how}{queue}"), &domain);
    let (name, options) =
        (subscriptions.to_string(), Options { expects_misses: latest, ..options });
    print_all(&options, worker, shelf, &name, |worker| subscriptions.end(worker))
}

/// `name` says what the messages are sent to. After a signal, `stop_coming` ends any subscriptions.
fn print_all(
    arguments: &Options,
    mut worker: Worker,
    mut shelf: Option<Shelf>,
    name: &str,
    stop_coming: impl Fn(&Worker) -> nearwire::Result<()>,
) -> Result<()> {
    let mut output = Output::new();
    let mut left = arguments.count.unwrap_or(u64::MAX);
    // When the present silence began, once it has been noticed.
    let mut silent_since = None;
    let mut draining_since: Option<Instant> = None;
    let mut unprinted = None;
    while left > 0 {
        if draining_since.is_some_and(|since| since.elapsed() > LONGEST_DRAIN) {
            break;
        }
        if stop::is_signalled() && draining_since.is_none() {
            stop_coming(&worker)?;
            (draining_since, silent_since) = (Some(Instant::now()), None);
        }
        let received = match (silent_since, arguments.timeout) {
            (None, _) => worker.try_recv(),
            (Some(_), None) => worker.recv().map(Some),
            (Some(since), Some(timeout)) => {
                worker.recv_timeout(timeout.saturating_sub(Instant::now() - since)).map(Some)
            }
        };
        match received {
            Ok(Some(mut message)) => {
                match print(&message, arguments, &mut output, &mut shelf) {
                    Err(error) if message.is_from_queue() => {
                        unprinted = Some((message.hold(), error));
                        break;
                    }
                    printed => printed?,
                }
                (left, silent_since) = (left - 1, None);
            }
            Ok(None) if draining_since.is_some() => break,
            Err(Error::Stopped) => {}
            Ok(None) => {
                output.flush()?;
                silent_since = Some(Instant::now());
            }
            Err(notice) if notice.is_notice() => tracing::warn!("{notice}"),
            Err(Error::TimedOut { .. }) => {
                let timeout = humantime::format_duration(arguments.timeout.unwrap_or_default());
                bail!("timed out: no message to {name} for {timeout}");
            }
            Err(error) => return Err(error.into()),
        }
    }
    if let Some((receipt, error)) = unprinted {
        // Another member of the queue is to print the message, which is not at fault.
        worker.inbox().note_not_begun(&receipt)?;
        return Err(error);
    }
    output.flush()?;
    match arguments.count {
        Some(count) if left > 0 => {
            Err(Stopped).with_context(|| format!("{} of {count} messages have come", count - left))
        }
        _ => Ok(()),
    }
}

/// A queue's message is finished once it is dropped, and so must not stay in the buffer.
fn print(
    message: &Message<'_>,
    arguments: &Options,
    output: &mut Output,
    shelf: &mut Option<Shelf>,
) -> Result<()> {
    if message.missed() > 0 && !arguments.json && !arguments.expects_misses {
        output.flush()?;
        note(format_args!("missed {} messages", message.missed()));
    }
    let keep = |blob| JsonBlob::keep(blob, shelf.as_mut(), arguments.json);
    let blobs = message.blobs().iter().map(keep).collect::<Result<_>>()?;
    match arguments.json {
        true => output.json(&Json::new(message, blobs))?,
        false => output.payload(message.payload())?,
    }
    if message.is_from_queue() { output.flush() } else { Ok(()) }
}

fn open(arguments: &Options, worker: WorkerBuilder) -> Result<Worker> {
    let node = arguments.node.unwrap_or_else(numa::current_node);
    let placement = match (arguments.interleave, arguments.strict) {
        (true, _) => Placement::Interleaved,
        (_, true) => Placement::Strict(node),
        _ => Placement::Preferred(node),
    };
    stop::defer();
    let worker = worker
        .placement(placement)
        .ring_bytes(arguments.ring.as_u64().try_into()?)
        .huge_pages(arguments.huge_pages)
        .send_times(arguments.json)
        .open()?;
    stop::stop_on_signal(worker.stop_handle());
    Ok(worker)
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
    #[serde(skip_serializing_if = "Option::is_none")]
    published: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    history: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    redelivered: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sent_ns: Option<u64>,
    #[serde(flatten)]
    payload: Payload,
    #[serde(flatten)]
    declared: Option<TypeJson<'a>>,
    blobs: Vec<JsonBlob>,
}

#[derive(Serialize)]
pub(crate) struct JsonBlob {
    bytes: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    #[serde(flatten)]
    array: Option<JsonArray>,
}

#[derive(Serialize)]
struct JsonArray {
    shape: Vec<usize>,
    dtype: String,
}

impl JsonArray {
    /// Gives nothing for a blob that is no array. One that only starts like an array is reported.
    fn of(blob: &Blob) -> Option<Self> {
        if !blob.is_array() {
            return None;
        }
        let array = blob.array().inspect_err(|error| tracing::warn!("{error}")).ok()?;
        Some(Self { shape: array.shape().into(), dtype: array.element_type().to_string() })
    }
}

impl JsonBlob {
    /// Saves the blob if there is a shelf. One that cannot be read is reported, and has no path.
    pub(crate) fn keep(blob: &Blob, shelf: Option<&mut Shelf>, is_json: bool) -> Result<Self> {
        let saved = shelf.map(|shelf| shelf.save(blob)).transpose()?;
        let path = saved
            .and_then(|saved| saved.inspect_err(|error| tracing::warn!("not saved: {error}")).ok());
        let array = JsonArray::of(blob);
        if let (Some(JsonArray { shape, dtype }), false) = (&array, is_json) {
            note(format_args!("array of shape {shape:?} and dtype {dtype}"));
        }
        if let (Some(path), false) = (&path, is_json) {
            note(format_args!("saved {} bytes as {path:?}", blob.len()));
        }
        Ok(Self { bytes: blob.len(), path: path.map(|path| path.display().to_string()), array })
    }
}

impl<'a> Json<'a> {
    fn new(message: &'a Message<'_>, blobs: Vec<JsonBlob>) -> Self {
        Self {
            from: name_of(message.sender()),
            group: message.group().map(Address::as_str),
            missed: message.group().map(|_| message.missed()),
            published: message.published(),
            history: message.group().map(|_| message.is_history()),
            redelivered: message.group().map(|_| message.is_redelivered()),
            sent_ns: message.sent_ns(),
            action: message.action(),
            flag: message.flag(),
            priority: message.priority() as u8,
            payload: Payload::new(message.payload()),
            declared: message.payload_type().map(|it| TypeJson::new(it, message.payload())),
            blobs,
        }
    }
}
