//! `nearwire journal append`

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nearwire::DomainBuilder;
use nearwire::journal::Writer;
use nearwire::limits::DEFAULT_RING_BYTES;

use super::waiting::{self, LOOK_INTERVAL, while_there};
use crate::send::Input;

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
    let builder = Writer::builder(&worker, &name).append_timeout(LOOK_INTERVAL);
    let mut writer = waiting::open(builder.prepare()?, wait)?;
    let mut last_look = Instant::now();
    let appended = input.send_all(
        files,
        (worker.pool(), worker.domain()),
        DEFAULT_RING_BYTES / 2,
        |envelope, payload| {
            while_there(wait, || writer.append(envelope, payload).map(drop))?;
            // Without this look, slow input would pile up in memory for days after the journal's end.
            if last_look.elapsed() >= LOOK_INTERVAL {
                if worker.domain().find(&name).is_err() {
                    while_there(wait, || writer.flush(LOOK_INTERVAL))?;
                }
                last_look = Instant::now();
            }
            Ok(())
        },
    );
    // What came before a line that has failed is confirmed all the same, unless the wait for the journal is used up.
    let has_given_up = appended.as_ref().is_err_and(waiting::is_gone);
    let flushed =
        if has_given_up { Ok(()) } else { while_there(wait, || writer.flush(LOOK_INTERVAL)) };
    let confirmed =
        writer.confirmed().map_or("an unknown number".into(), |count| count.to_string());
    appended
        .and(flushed.map_err(Into::into))
        .with_context(|| format!("messages confirmed: {confirmed}"))
}
