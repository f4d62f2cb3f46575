//! `nearwire record`

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nearwire::{DomainBuilder, Error, Worker};

use super::topics::Topics;
use super::writer::Writer;
use crate::output::note;
use crate::stop;
use crate::subscriptions::Subscriptions;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The MCAP file to make
    file: PathBuf,

    #[command(flatten)]
    subscriptions: Subscriptions,

    /// Take only the messages in whose action this regular expression finds a match
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    filter: Option<String>,

    /// Exit after so many messages [default: at Ctrl-C or SIGTERM]
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// Overwrite the file if it exists
    #[arg(long)]
    force: bool,
}

/// Rings of this size ride out a slow write, and carry most payloads with no blob.
const RING_BYTES: usize = 4 << 20;

/// A message that still waits gives its notice again within this time.
const DELAY_REPEATS: Duration = Duration::from_secs(1);

pub(crate) fn run(arguments: Arguments, domain: DomainBuilder) -> Result<()> {
    let Arguments { file, subscriptions, filter, count, force } = arguments;
    nearwire_program::raise_descriptor_limit()?;
    let domain = domain.join()?;
    let mut worker = domain.unnamed().ring_bytes(RING_BYTES).open()?;
    let topics = Topics::new(&subscriptions.groups, domain.name())?;
    for subscription in subscriptions.iter() {
        worker.subscribe(subscription.filter(filter.as_deref().unwrap_or_default()))?;
    }
    // A named pipe opens only once it has a reader. Until then a signal ends the command at once.
    let created = create(&file, force)?;
    stop::stop_on_signal(worker.stop_handle());
    let mut writer =
        Writer::new(created, topics).with_context(|| format!("cannot write {file:?}"))?;
    crate::say_ready(format_args!("recording to {file:?}{}", subscriptions.hint()), &domain);

    let mut recorded = 0;
    let copied =
        copy(&mut worker, &subscriptions, &mut writer, &mut recorded, count.unwrap_or(u64::MAX));
    let incomplete = writer.incomplete;
    (copied.and_then(|()| writer.finish())).with_context(|| {
        format!("the recording {file:?} is cut short, and replays up to the cut")
    })?;
    ensure!(
        incomplete == 0,
        "{file:?} has {recorded} messages, and {incomplete} gaps as told above"
    );
    note(format_args!("recorded {recorded} messages"));
    Ok(())
}

fn create(path: &Path, force: bool) -> Result<File> {
    // A pipe or a device holds nothing to lose.
    let is_stream = path.metadata().is_ok_and(|it| !it.is_file());
    let file = if force || is_stream { File::create(path) } else { File::create_new(path) };
    file.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => anyhow!("{path:?} exists: say --force to overwrite it"),
        _ => anyhow!("cannot write {path:?}: {error}"),
    })
}

fn copy(
    worker: &mut Worker,
    subscriptions: &Subscriptions,
    writer: &mut Writer,
    recorded: &mut u64,
    count: u64,
) -> Result<()> {
    let (stop, mut is_idle, mut is_draining) = (worker.stop_handle(), false, false);
    let mut delayed = None;
    while *recorded < count {
        if stop.is_stopped() && !std::mem::replace(&mut is_draining, true) {
            // What was published before is still to be received.
            subscriptions.end(worker)?;
            is_idle = false;
        }
        match if std::mem::take(&mut is_idle) { worker.recv().map(Some) } else { worker.try_recv() }
        {
            Ok(Some(message)) => {
                if let Some(group) = message.group() {
                    writer.write(group, &message)?;
                    *recorded += 1;
                }
            }
            Ok(None) if is_draining => {
                let is_waiting = delayed.is_some_and(|at: Instant| at.elapsed() < DELAY_REPEATS);
                writer.incomplete += u64::from(is_waiting);
                break;
            }
            Ok(None) => writer.flush().map(|()| is_idle = true)?,
            Err(Error::Stopped) => {}
            Err(Error::Exited { .. }) => stop.stop(),
            Err(notice) if notice.is_notice() => {
                tracing::warn!("{notice}");
                match notice {
                    Error::Delayed { .. } => delayed = Some(Instant::now()),
                    Error::Skipped { .. }
                    | Error::Missed { cause: Some(_), .. }
                    | Error::Broken { .. }
                    | Error::Unreachable { .. } => writer.incomplete += 1,
                    _ => {}
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
