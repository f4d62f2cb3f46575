//! `nearwire send` and `nearwire pub`

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use nearwire::limits::DEFAULT_RING_BYTES;
use nearwire::{
    Domain, DomainBuilder, Envelope, Error, PayloadType, Pool, Publisher, WhenFull, Worker,
};

use crate::blobs;
use crate::lines::Lines;
use crate::output::note;
use crate::stop::{self, Stoppable};
use crate::types::TypeFlags;

/// A wait for queues that lasts longer than this is explained, so that it does not look like a hang.
const LONGEST_SILENT_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The receiver: NAME, NAME@DOMAIN or a reference
    address: String,

    #[command(flatten)]
    input: Input,

    /// Wait so long for the name to appear, such as 500ms or 5s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Publish {
    /// The group: NAME or NAME@DOMAIN
    group: String,

    #[command(flatten)]
    input: Input,

    /// First wait until so many subscribe [default: 1 with --wait, or else 0]
    #[arg(long, value_name = "N")]
    subscribers: Option<usize>,

    /// Fail after waiting so long for them, such as 500ms or 5s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,

    /// Give each later subscriber the last N messages, for as long as the command runs
    #[arg(long, value_name = "N", default_value_t = 0)]
    history: usize,

    /// Give each later subscriber the newest message of each action, for as long as the command runs
    #[arg(long)]
    keep_latest: bool,

    /// As --lines, where each line is an action, a tab and a payload. Empty lines are skipped
    #[arg(long, conflicts_with = "action")]
    keyed: bool,
}

/// What to send, and as whom.
#[derive(Debug, clap::Args)]
pub(crate) struct Input {
    /// The payload [default: standard input]
    text: Option<OsString>,

    /// Send each line as a message, without its LF or CRLF, and the first without a byte-order mark
    #[arg(long)]
    lines: bool,

    /// Whether each line starts with its action.
    #[arg(skip)]
    is_keyed: bool,

    /// What the message is for
    #[arg(long, default_value = "", hide_default_value = true)]
    action: String,

    /// An integer to go with the message
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    flag: i64,

    /// From 0, which is received first, to 3
    #[arg(long, value_name = "P", default_value_t = 2, value_parser = clap::value_parser!(u8).range(0..=3))]
    priority: u8,

    /// Attach a copy of this file to each message, as a blob; repeatable
    #[arg(long, value_name = "FILE")]
    blob: Vec<PathBuf>,

    #[command(flatten)]
    declared: TypeFlags,

    /// The most memory for blobs and large payloads, such as 1GiB [default: half of what this process may use]
    #[arg(long = "blob-budget", value_name = "SIZE")]
    budget: Option<ByteSize>,

    /// Send as the worker of this name [default: an unnamed one]
    #[arg(long, value_name = "NAME")]
    from: Option<String>,
}

/// What the files that an [`Input`] names have given.
pub(crate) struct Files {
    blobs: Vec<File>,
    declared: Option<PayloadType>,
}

pub(crate) fn run(
    Arguments { address, input, wait }: Arguments,
    domain: DomainBuilder,
) -> Result<()> {
    let (mut worker, files) = input.open(domain)?;
    let receiver = worker.wait_for(&address, wait.unwrap_or_default())?;
    let (pool, domain) = (worker.pool(), worker.domain().clone());
    let mut sender = worker.to(&receiver)?;
    input.send_all(files, (pool, &domain), receiver.max_inline_bytes(), |envelope, payload| {
        sender.send(envelope, payload).map(drop)
    })
}

pub(crate) fn publish(
    Publish { group, input, subscribers, wait, history, keep_latest, keyed }: Publish,
    domain: DomainBuilder,
) -> Result<()> {
    let input = Input { lines: input.lines || keyed, is_keyed: keyed, ..input };
    let (worker, files) = input.open(domain)?;
    let builder = worker.publisher(&group).history(history);
    let mut publisher = if keep_latest { builder.keep_latest() } else { builder }.open()?;
    let count = subscribers.unwrap_or(wait.is_some().into());
    (publisher.wait_for_subscribers(count, wait.unwrap_or(Duration::MAX)))
        .with_context(|| format!("fewer than {count} subscribe to {group:?}"))?;
    input.send_all(
        files,
        (worker.pool(), worker.domain()),
        DEFAULT_RING_BYTES / 2,
        |envelope, payload| publisher.publish(envelope, payload).map(drop),
    )?;
    close(publisher)
}

/// Waits until a publisher's queues have finished. Fails if a message has not reached a subscriber that wanted it, for
/// which a warning has given the cause.
pub(crate) fn close(mut publisher: Publisher) -> Result<()> {
    wait_for_queues(&mut publisher).context("the queues have not finished")?;
    let set_aside = publisher.set_aside();
    ensure!(
        set_aside == 0,
        "messages were set aside ({set_aside}), as they ended the members of a queue"
    );
    let dropped = publisher.dropped();
    ensure!(
        dropped == 0,
        "subscribers missed messages ({dropped}), as their rings could not be made"
    );
    Ok(())
}

fn wait_for_queues(publisher: &mut Publisher) -> nearwire::Result<()> {
    match publisher.wait_for_queues(LONGEST_SILENT_WAIT) {
        Err(Error::TimedOut { .. }) => {}
        outcome => return outcome,
    }
    let unfinished = publisher.unfinished()?;
    note(format_args!("waiting for the members of a queue to finish messages ({unfinished})"));
    publisher.wait_for_queues(Duration::MAX)
}

/// Opens the worker that `--from` and `--blob-budget` ask for. A signal ends its waits.
pub(crate) fn open_sender(
    domain: DomainBuilder,
    name: Option<&str>,
    budget: Option<ByteSize>,
) -> Result<Worker> {
    let domain = domain.join()?;
    if let Some(budget) = budget {
        domain.set_blob_budget(budget.as_u64().try_into()?)?;
    }
    stop::defer();
    let worker = name.map_or_else(|| domain.unnamed(), |name| domain.worker(name)).open()?;
    stop::stop_on_signal(worker.stop_handle());
    Ok(worker)
}

/// Splits a line at its first tab, into an action and a payload.
fn split_keyed(line: &[u8]) -> Result<(&str, &[u8])> {
    let tab = line.iter().position(|&byte| byte == b'\t');
    let tab = tab.context("there is no tab between an action and a payload")?;
    let action = str::from_utf8(&line[..tab]).ok().context("the action is not UTF-8")?;
    Ok((action, &line[tab + 1..]))
}

fn cannot_send(path: &PathBuf) -> String {
    format!("cannot send {path:?}")
}

impl Input {
    /// Opens the files first, so that a wrong name fails before any wait.
    pub(crate) fn open(&self, domain: DomainBuilder) -> Result<(Worker, Files)> {
        let open = |path| File::open(path).with_context(|| cannot_send(path));
        let blobs = self.blob.iter().map(open).collect::<Result<_>>()?;
        let files = Files { blobs, declared: self.declared.read()? };
        Ok((open_sender(domain, self.from.as_deref(), self.budget)?, files))
    }

    /// A payload of up to `inline_bytes` takes none of the budget.
    pub(crate) fn send_all(
        &self,
        files: Files,
        (pool, domain): (Pool, &Domain),
        inline_bytes: usize,
        mut send: impl FnMut(Envelope<'_>, &[u8]) -> nearwire::Result<()>,
    ) -> Result<()> {
        // Nothing has been lent yet, so no wait could make room.
        let (pool, budget_bytes) =
            (pool.when_full(WhenFull::Fail), domain.blob_usage()?.budget_bytes);
        let load = |(file, path)| {
            blobs::load(file, &pool, budget_bytes).with_context(|| cannot_send(path))
        };
        let blobs: Vec<_> =
            files.blobs.into_iter().zip(&self.blob).map(load).collect::<Result<_>>()?;
        let most_bytes = inline_bytes.max(budget_bytes - domain.blob_usage()?.pooled_bytes);

        let priority = self.priority.try_into()?;
        let mut send = |action: &str, payload: &[u8]| {
            let envelope = Envelope::new(action).flag(self.flag).priority(priority).blobs(&blobs);
            send(files.declared.iter().fold(envelope, Envelope::payload_type), payload)
        };
        let input: Box<dyn Read> = match &self.text {
            Some(text) => Box::new(text.as_bytes()),
            // Someone who sends a file by hand does not mean to type a payload too.
            None if !blobs.is_empty() && !self.lines && io::stdin().is_terminal() => {
                Box::new(io::empty())
            }
            None => Box::new(Stoppable(io::stdin())),
        };
        if !self.lines {
            let payload =
                blobs::read_within(input, "budget", most_bytes).context("cannot send the input")?;
            send(&self.action, &payload)?;
            return Ok(());
        }
        let mut lines = Lines::new(input).context("cannot read standard input")?;
        for number in 1_u64.. {
            let Some(line) = lines.next(most_bytes).context("cannot read standard input")? else {
                break;
            };
            ensure!(
                line.len() <= most_bytes,
                "line {number} is larger than the budget of {most_bytes} bytes"
            );
            // An empty line has neither an action nor a payload, and editors often leave one at the end.
            if self.is_keyed && line.is_empty() {
                continue;
            }
            let place = || format!("line {number}");
            let (action, payload) = if self.is_keyed {
                split_keyed(line).with_context(place)?
            } else {
                (self.action.as_str(), line)
            };
            send(action, payload).with_context(place)?;
        }
        Ok(())
    }
}
