//! `nearwire journal read`

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use nearwire::journal::{Entry, Reader, Start};
use nearwire::{DomainBuilder, Error, Pool};
use serde::Serialize;
use time::OffsetDateTime;
use time::format_description::well_known::{Iso8601, Rfc3339};

use super::waiting::{self, LOOK_INTERVAL, Patience, while_there};
use crate::blobs::Shelf;
use crate::output::{Output, Payload, note};
use crate::recv::JsonBlob;
use crate::stop::{self, Stopped};
use crate::types::TypeJson;

/// The cursor passes a message only once that has left the buffer, which is emptied at least after so many.
const MESSAGES_PER_FLUSH: u64 = 4096;

/// How long a journal may be away in the middle of a read, unless `--wait` or `--follow` says otherwise.
const DEFAULT_ABSENCE: Duration = Duration::from_secs(30);

/// How long the cursor may take to be saved after a signal.
const LAST_SAVE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, clap::Args)]
pub(super) struct Arguments {
    /// The journal: NAME or NAME@DOMAIN
    name: String,

    /// Where to begin: start, end, a position from 0, or a time with its zone, such as 2027-01-02T09:30:00Z
    #[arg(long, value_name = "WHERE", default_value = "start", value_parser = parse_start)]
    from: Start,

    /// Begin where the last reader of this name left off, if there was one, and keep the position under it
    #[arg(long, value_name = "NAME")]
    cursor: Option<String>,

    /// Go on with new messages, rather than exit at the present end
    #[arg(long)]
    follow: bool,

    /// Exit after so many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// Wait so long for the journal to appear, or to come back [default: 0s to appear, 30s to come back, or for ever with --follow]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,

    /// Save each blob in this folder, as blob-000001 and so on
    #[arg(long, value_name = "DIR")]
    save_blobs: Option<PathBuf>,

    /// Print each message as a line of JSON, with its position
    #[arg(long)]
    json: bool,
}

fn parse_start(text: &str) -> Result<Start, &'static str> {
    // RFC 3339 allows a space for the T, and ISO 8601 a comma, no seconds, and an offset with no colon.
    let time = OffsetDateTime::parse(text, &Rfc3339)
        .or_else(|_| OffsetDateTime::parse(text, &Iso8601::PARSING));
    match (text, text.parse(), time) {
        ("start", ..) => Ok(Start::Beginning),
        ("end", ..) => Ok(Start::End),
        (_, Ok(position), _) => Ok(Start::Position(position)),
        (_, _, Ok(time)) => Ok(Start::Time(time.into())),
        _ => Err("give start, end, a position, or a time with its zone, such as \
                  2027-01-02T09:30:00Z or 2027-01-02T10:30:00+01:00"),
    }
}

struct Printer {
    output: Output,
    shelf: Option<Shelf>,
    pool: Pool,
    is_json: bool,
    /// The position of a message whose printing has failed.
    unprinted: Option<u64>,
}

pub(super) fn run(arguments: Arguments, domain: DomainBuilder) -> Result<()> {
    let shelf = arguments.save_blobs.as_deref().map(Shelf::open).transpose()?;
    let mut worker = crate::send::open_sender(domain, None, None)?;
    let wait = arguments.wait.unwrap_or_default();
    worker.wait_for(&arguments.name, wait)?;
    let mut builder = Reader::builder(worker.domain(), &arguments.name).start(arguments.from);
    if let Some(cursor) = &arguments.cursor {
        builder = builder.cursor(cursor);
    }
    let mut reader = waiting::open(builder.prepare()?, wait)?;
    if arguments.follow {
        let (name, position) = (&arguments.name, reader.position());
        crate::say_ready(
            format_args!("reading {name:?} from position {position}"),
            worker.domain(),
        );
    }

    let mut printer = Printer {
        output: Output::new(),
        shelf,
        pool: worker.pool(),
        is_json: arguments.json,
        unprinted: None,
    };
    let end = (!arguments.follow).then(|| reader.end_at_opening());
    let absence = arguments.wait.unwrap_or(DEFAULT_ABSENCE);
    let outcome = printer.print_all(&mut reader, end, arguments.count.unwrap_or(u64::MAX), absence);
    if outcome.as_ref().is_err_and(waiting::is_gone) {
        let position = reader.position();
        return outcome.with_context(|| format!("the journal has gone at position {position}"));
    }
    if outcome.is_ok() || stop::is_signalled() {
        printer.output.flush()?;
        reader.finish_before(printer.unprinted.unwrap_or(reader.position()))?;
    }
    if Some(reader.position()) == end {
        tell_of_last_gaps(&mut reader, absence)?;
    }
    save_cursor(&mut reader, absence).context("the cursor may not have been saved")?;
    if arguments.follow && arguments.count.is_none() { stop::accept(outcome) } else { outcome }
}

fn save_cursor(reader: &mut Reader, absence: Duration) -> nearwire::Result<()> {
    if !stop::is_signalled() {
        return while_there(absence, || reader.save_cursor(LOOK_INTERVAL));
    }
    // The signal has stopped the reader's waits, and the save needs one more.
    reader.stop_handle().resume();
    reader.save_cursor(LAST_SAVE_TIMEOUT)
}

/// Tells of the gaps that follow the last message.
fn tell_of_last_gaps(reader: &mut Reader, absence: Duration) -> Result<()> {
    let mut patience = Patience::new(absence);
    let position = reader.position();
    loop {
        match reader.recv_until_end(LOOK_INTERVAL) {
            Ok(_) | Err(Error::Stopped) => return Ok(()),
            Err(notice) if notice.is_notice() => tell_of(&notice, position),
            Err(error) => patience.bear(error)?,
        }
    }
}

/// Prints a notice that has come before the message at `position`.
fn tell_of(notice: &Error, position: u64) {
    let Error::Gap { from_ns, to_ns, .. } = *notice else {
        return note(notice);
    };
    let time =
        |ns| humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_nanos(ns));
    // A journal with no message before the gap does not know when that began.
    let since = if from_ns == 0 { "up".into() } else { time(from_ns).to_string() };
    note(format_args!("{notice}, before position {position} ({since} to {})", time(to_ns)));
}

impl Printer {
    /// Prints `count` messages at most. Given an `end`, it stops there, and fails if the journal is away for `absence`.
    fn print_all(
        &mut self,
        reader: &mut Reader,
        end: Option<u64>,
        mut count: u64,
        absence: Duration,
    ) -> Result<()> {
        let timeout = if end.is_some() { LOOK_INTERVAL } else { Duration::MAX };
        let mut patience = Patience::new(absence);
        // A receive waits only after one has found nothing, and the output has been flushed.
        let mut may_wait = false;
        while count > 0 && end.is_none_or(|end| reader.position() < end) {
            stop::check()?;
            let mut needs_flush = true;
            let position = reader.position();
            match if may_wait { reader.recv_timeout(timeout).map(Some) } else { reader.try_recv() }
            {
                Ok(Some(mut entry)) => {
                    entry.hold();
                    if let Err(error) = self.print(&entry) {
                        self.unprinted = Some(entry.position());
                        return Err(error);
                    }
                    count -= 1;
                    may_wait = false;
                    patience = Patience::new(absence);
                    needs_flush = count.is_multiple_of(MESSAGES_PER_FLUSH);
                }
                Ok(None) => may_wait = true,
                Err(Error::Stopped) => return Err(Stopped.into()),
                Err(notice) if notice.is_notice() => {
                    self.output.flush()?;
                    tell_of(&notice, position);
                }
                Err(error) => patience.bear(error)?,
            }
            if needs_flush {
                self.output.flush()?;
                reader.finish_held()?;
            }
        }
        Ok(())
    }

    fn print(&mut self, entry: &Entry<'_>) -> Result<()> {
        let mut blobs = Vec::new();
        for bytes in entry.blobs() {
            blobs.push(JsonBlob::keep(&self.pool.copy(bytes)?, self.shelf.as_mut(), self.is_json)?);
        }
        if !self.is_json {
            return self.output.payload(entry.payload());
        }
        self.output.json(&Json {
            position: entry.position(),
            from: entry.sender_name(),
            action: entry.action(),
            flag: entry.flag(),
            group: entry.group(),
            published: entry.group().and(entry.number()),
            sent_ns: entry.sent_ns(),
            written_ns: entry.written_ns(),
            payload: Payload::new(entry.payload()),
            declared: entry.payload_type().map(|declared| TypeJson::new(declared, entry.payload())),
            blobs,
        })
    }
}

#[derive(Serialize)]
struct Json<'a> {
    position: u64,
    from: &'a str,
    action: &'a str,
    flag: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    published: Option<u64>,
    sent_ns: u64,
    written_ns: u64,
    #[serde(flatten)]
    payload: Payload,
    #[serde(flatten)]
    declared: Option<TypeJson<'a>>,
    blobs: Vec<JsonBlob>,
}
