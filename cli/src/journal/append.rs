//! `nearwire journal append`

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nearwire::journal::Writer;
use nearwire::limits::DEFAULT_RING_BYTES;
use nearwire::{DomainBuilder, Error};

use super::ANSWER_TIMEOUT;
use crate::send::Input;
use crate::stop;

/// How often a wait looks whether the journal is still there.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, clap::Args)]
pub(super) struct Arguments {
    /// The journal: NAME or NAME@DOMAIN
    name: String,

    #[command(flatten)]
    input: Input,

    /// Wait so long for a journal that is not there, or is restarting, such as 500ms or 5s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
}

pub(super) fn run(Arguments { name, input, wait }: Arguments, domain: DomainBuilder) -> Result<()> {
    let (mut worker, files) = input.open(domain)?;
    let wait = wait.unwrap_or_default();
    worker.wait_for(&name, wait)?;
    let mut writer = Writer::builder(&worker, &name)
        .append_timeout(LOOK_INTERVAL)
        .open(wait.max(ANSWER_TIMEOUT))?;
    stop::stop_on_signal(writer.stop_handle());
    let appended = input.send_all(
        files,
        (worker.pool(), worker.domain()),
        DEFAULT_RING_BYTES / 2,
        |envelope, payload| while_there(wait, || writer.append(envelope, payload).map(drop)),
    );
    // What came before a line that has failed is confirmed all the same.
    let flushed = while_there(wait, || writer.flush(LOOK_INTERVAL));
    let confirmed =
        writer.confirmed().map_or("an unknown number".into(), |count| count.to_string());
    appended
        .and(flushed.map_err(Into::into))
        .with_context(|| format!("messages confirmed: {confirmed}"))
}

/// Repeats a wait for as long as the journal is there, however slow, and for `wait` while it is away.
fn while_there(
    wait: Duration,
    mut attempt: impl FnMut() -> nearwire::Result<()>,
) -> nearwire::Result<()> {
    let mut away_since = None;
    loop {
        match attempt() {
            Err(Error::TimedOut { .. }) => away_since = None,
            Err(error) if error.is_gone() => {
                let since = away_since.get_or_insert_with(Instant::now);
                if since.elapsed() >= wait {
                    return Err(error);
                }
            }
            outcome => return outcome,
        }
    }
}
