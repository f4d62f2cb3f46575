//! `nearwire echo` and `nearwire call`

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::Result;
use nearwire::{DomainBuilder, Error};

use crate::output::Output;
use crate::stop;

#[derive(Debug, clap::Args)]
pub(crate) struct Echo {
    /// The worker's name, which may end in @DOMAIN
    name: String,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Call {
    /// The callee: NAME, NAME@DOMAIN or a reference
    address: String,

    /// The payload
    text: OsString,

    /// What the call is for
    #[arg(long, default_value = "", hide_default_value = true)]
    action: String,

    /// Wait so long for the name to appear, such as 500ms or 5s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,

    /// Fail after so long with no reply
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, default_value = "30s")]
    timeout: Duration,
}

pub(crate) fn echo(arguments: Echo, domain: DomainBuilder) -> Result<()> {
    let (name, domain) = crate::join_for(&arguments.name, domain)?;
    stop::defer();
    let (mut inbox, mut outbox) = domain.worker(name).open()?.split();
    stop::stop_on_signal(inbox.stop_handle());
    crate::say_ready(format_args!("{name:?}"), &domain);
    loop {
        let answered = match inbox.recv() {
            Ok(message) => match message.caller() {
                Some(caller) => outbox.reply(&caller, message.envelope(), message.payload()),
                None => Ok(()),
            },
            Err(Error::Stopped) => return Ok(()),
            Err(notice) if notice.is_notice() => Err(notice),
            Err(error) => return Err(error.into()),
        };
        if let Some(error) = answered.err().filter(|error| !error.is_gone()) {
            tracing::warn!("{error}");
        }
    }
}

pub(crate) fn call(arguments: Call, domain: DomainBuilder) -> Result<()> {
    let mut worker = domain.join()?.unnamed().open()?;
    stop::stop_on_signal(worker.stop_handle());
    let callee = worker.wait_for(&arguments.address, arguments.wait.unwrap_or_default())?;
    let reply =
        worker.call(&callee, &arguments.action, arguments.text.as_bytes(), arguments.timeout)?;
    let mut output = Output::new();
    output.payload(&reply.payload)?;
    output.flush()
}
