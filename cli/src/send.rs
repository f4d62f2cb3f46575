//! `nearwire send`

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nearwire::{DomainBuilder, Envelope, Sender};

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

    /// Send as the worker of this name [default: an unnamed one]
    #[arg(long, value_name = "NAME")]
    from: Option<String>,

    /// Wait so long for the name to appear, such as 500ms or 5s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
}

pub(crate) fn run(arguments: Arguments, domain: DomainBuilder) -> Result<()> {
    let domain = domain.join()?;
    let builder =
        arguments.from.as_ref().map_or_else(|| domain.unnamed(), |name| domain.worker(name));
    let mut worker = builder.open()?;
    let receiver = worker.wait_for(&arguments.address, arguments.wait.unwrap_or_default())?;
    let priority = arguments.priority.try_into()?;
    let envelope = Envelope::new(&arguments.action).flag(arguments.flag).priority(priority);
    let sender = worker.to(&receiver)?;
    match (&arguments.text, arguments.lines) {
        (Some(text), true) => send_lines(sender, envelope, text.as_bytes()),
        (Some(text), false) => send_whole(sender, envelope, text.as_bytes()),
        (None, true) => {
            send_lines(sender, envelope, BufReader::with_capacity(1 << 16, io::stdin()))
        }
        (None, false) => send_whole(sender, envelope, io::stdin()),
    }
}

fn send_whole(mut sender: Sender<'_>, envelope: Envelope<'_>, input: impl Read) -> Result<()> {
    let mut payload = Vec::new();
    let most_bytes = sender.receiver().max_payload_bytes() as u64 + 1;
    input.take(most_bytes).read_to_end(&mut payload).context(CANNOT_READ)?;
    send(&mut sender, envelope, &payload)
}

fn send_lines(
    mut sender: Sender<'_>,
    envelope: Envelope<'_>,
    mut input: impl BufRead,
) -> Result<()> {
    let mut line = Vec::new();
    let most_bytes = sender.receiver().max_payload_bytes() as u64 + 1;
    for number in 1_u64.. {
        line.clear();
        if (&mut input).take(most_bytes).read_until(b'\n', &mut line).context(CANNOT_READ)? == 0 {
            break;
        }
        let payload = line.strip_suffix(b"\n").unwrap_or(&line);
        send(&mut sender, envelope, payload).with_context(|| format!("line {number}"))?;
    }
    Ok(())
}

const CANNOT_READ: &str = "cannot read standard input";

/// Reading stops one byte past the limit, so the size of a payload that is too large is unknown.
fn send(sender: &mut Sender<'_>, envelope: Envelope<'_>, payload: &[u8]) -> Result<()> {
    let limit_bytes = sender.receiver().max_payload_bytes();
    ensure!(
        payload.len() <= limit_bytes,
        "the payload is too large: the receiver's limit is {limit_bytes} bytes; \
         give it a larger ring (recv --ring)"
    );
    sender.send(envelope, payload)?;
    Ok(())
}
