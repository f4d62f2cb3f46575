//! `nearwire send`

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use nearwire::{DomainBuilder, Envelope, WhenFull};

use crate::blobs;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The receiver: NAME, NAME@DOMAIN or a reference
    address: String,

    /// The payload [default: standard input]
    text: Option<OsString>,

    /// Send each line as a message, without its newline
    #[arg(long)]
    lines: bool,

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

    /// The most memory for blobs and large payloads, such as 1GiB [default: half the machine's]
    #[arg(long, value_name = "SIZE")]
    budget: Option<ByteSize>,

    /// Send as the worker of this name [default: an unnamed one]
    #[arg(long, value_name = "NAME")]
    from: Option<String>,

    /// Wait so long for the name to appear, such as 500ms or 5s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
}

pub(crate) fn run(arguments: Arguments, domain: DomainBuilder) -> Result<()> {
    let cannot_send = |path| format!("cannot send {path:?}");
    let open = |path| File::open(path).with_context(|| cannot_send(path));
    let files: Vec<_> = arguments.blob.iter().map(open).collect::<Result<_>>()?;

    let domain = domain.join()?;
    if let Some(budget) = arguments.budget {
        domain.set_blob_budget(budget.as_u64().try_into()?)?;
    }
    let budget_bytes = domain.blob_usage()?.budget_bytes;
    let builder =
        arguments.from.as_ref().map_or_else(|| domain.unnamed(), |name| domain.worker(name));
    let mut worker = builder.open()?;
    let receiver = worker.wait_for(&arguments.address, arguments.wait.unwrap_or_default())?;

    // Nothing has been lent yet, so no wait could make room.
    let pool = worker.pool().when_full(WhenFull::Fail);
    let load =
        |(file, path)| blobs::load(file, &pool, budget_bytes).with_context(|| cannot_send(path));
    let blobs: Vec<_> = files.into_iter().zip(&arguments.blob).map(load).collect::<Result<_>>()?;
    let spare_bytes = budget_bytes - domain.blob_usage()?.pooled_bytes;
    let most_bytes = receiver.max_inline_bytes().max(spare_bytes);

    let priority = arguments.priority.try_into()?;
    let envelope =
        Envelope::new(&arguments.action).flag(arguments.flag).priority(priority).blobs(&blobs);
    let mut sender = worker.to(&receiver)?;
    let mut input: Box<dyn BufRead> = match &arguments.text {
        Some(text) => Box::new(text.as_bytes()),
        // Someone who sends a file by hand does not mean to type a payload too.
        None if !blobs.is_empty() && !arguments.lines && io::stdin().is_terminal() => {
            Box::new(io::empty())
        }
        None => Box::new(BufReader::with_capacity(1 << 16, io::stdin())),
    };
    if !arguments.lines {
        let payload = blobs::read_within(input, most_bytes).context("cannot send the input")?;
        sender.send(envelope, &payload)?;
        return Ok(());
    }
    let mut line = Vec::new();
    for number in 1_u64.. {
        line.clear();
        let read = (&mut input).take(most_bytes as u64 + 1).read_until(b'\n', &mut line);
        if read.context("cannot read standard input")? == 0 {
            break;
        }
        let payload = line.strip_suffix(b"\n").unwrap_or(&line);
        ensure!(
            payload.len() <= most_bytes,
            "line {number} is larger than the budget of {most_bytes} bytes"
        );
        sender.send(envelope, payload).with_context(|| format!("line {number}"))?;
    }
    Ok(())
}
