//! `nearwire monitor`

use std::time::Duration;

use anyhow::Result;
use nearwire::{DomainBuilder, Error, Reason, Reference, Worker};
use serde::Serialize;

use crate::output::{Output, name_of};
use crate::stop;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The worker: NAME, NAME@DOMAIN or a reference
    address: String,

    /// Wait so long for the name to appear, such as 500ms or 5s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,

    /// Print the ending as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Json<'a> {
    address: &'a str,
    reason: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'a str>,
}

pub(crate) fn run(arguments: Arguments, domain: DomainBuilder) -> Result<()> {
    let mut worker = domain.join()?.unnamed().open()?;
    stop::stop_on_signal(worker.stop_handle());
    let (address, reason) =
        match worker.wait_for(&arguments.address, arguments.wait.unwrap_or_default()) {
            Ok(target) => (name_of(&target), watch(&mut worker, &target)?),
            Err(Error::NotFound { address, .. }) => (address.to_string(), Reason::NotFound),
            Err(error) => return Err(error.into()),
        };
    let mut output = Output::new();
    match arguments.json {
        true => {
            output.json(&Json { address: &address, reason: reason.name(), text: reason.text() })?
        }
        false => output.payload(format!("{address} {reason}").as_bytes())?,
    }
    output.flush()
}

fn watch(worker: &mut Worker, target: &Reference) -> Result<Reason> {
    worker.monitor(target)?;
    crate::say_ready(format_args!("monitoring {target:?}"), worker.domain());
    loop {
        match worker.recv() {
            Err(Error::Ending(ending)) => return Ok(ending.reason),
            Err(error) if !error.is_notice() => return Err(error.into()),
            _ => {}
        }
    }
}
