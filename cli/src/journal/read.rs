//! `nearwire journal read`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use nearwire::journal::{Entry, Reader, Start};
use nearwire::{DomainBuilder, Error, Pool};
use serde::Serialize;

use super::ANSWER_TIMEOUT;
use crate::blobs::Shelf;
use crate::output::{Output, Payload, note};
use crate::recv::JsonBlob;
use crate::stop::{self, Stopped};
use crate::types::TypeJson;

/// The cursor passes a message only once that has left the buffer, which is emptied at least after so many.
const MESSAGES_PER_FLUSH: u64 = 4096;

#[derive(Debug, clap::Args)]
pub(super) struct Arguments {
    /// The journal: NAME or NAME@DOMAIN
    name: String,

    /// Where to begin: start, end, a position from 0, or a time in UTC such as 2027-01-02T09:30:00Z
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

    /// Wait so long for the journal to appear, such as 500ms or 5s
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
    match (text, text.parse(), humantime::parse_rfc3339_weak(text)) {
        ("start", ..) => Ok(Start::Beginning),
        ("end", ..) => Ok(Start::End),
        (_, Ok(position), _) => Ok(Start::Position(position)),
        (_, _, Ok(time)) => Ok(Start::Time(time)),
        _ => Err("give start, end, a position, or a time in UTC such as 2027-01-02T09:30:00Z"),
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
    let mut reader = builder.open(wait.max(ANSWER_TIMEOUT))?;
    stop::stop_on_signal(reader.stop_handle());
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
    let end = if arguments.follow { u64::MAX } else { reader.end_at_opening() };
    let outcome = printer.print_all(&mut reader, end, arguments.count.unwrap_or(u64::MAX));
    if outcome.is_ok() || stop::is_signalled() {
        printer.output.flush()?;
        reader.finish_before(printer.unprinted.unwrap_or(reader.position()))?;
    }
    if reader.position() == end {
        tell_of_last_gaps(&mut reader, wait.max(ANSWER_TIMEOUT))?;
    }
    // A signal has stopped the reader's waits, and the save needs one more.
    reader.stop_handle().resume();
    reader.save_cursor(wait.max(ANSWER_TIMEOUT)).context("the cursor may not have been saved")?;
    if arguments.follow && arguments.count.is_none() { stop::accept(outcome) } else { outcome }
}

/// Tells of the gaps that follow the last message.
fn tell_of_last_gaps(reader: &mut Reader, timeout: Duration) -> Result<()> {
    loop {
        match reader.recv_until_end(timeout) {
            Err(notice) if notice.is_notice() => note(notice),
            Ok(_) | Err(Error::Stopped) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

impl Printer {
    /// Prints up to the position `end`, and `count` messages at most.
    fn print_all(&mut self, reader: &mut Reader, end: u64, mut count: u64) -> Result<()> {
        // A receive waits only after one has found nothing, and the output has been flushed.
        let mut may_wait = false;
        while count > 0 && reader.position() < end {
            stop::check()?;
            let mut needs_flush = true;
            match if may_wait { reader.recv().map(Some) } else { reader.try_recv() } {
                Ok(Some(mut entry)) => {
                    entry.hold();
                    if let Err(error) = self.print(&entry) {
                        self.unprinted = Some(entry.position());
                        return Err(error);
                    }
                    count -= 1;
                    may_wait = false;
                    needs_flush = count.is_multiple_of(MESSAGES_PER_FLUSH);
                }
                Ok(None) => may_wait = true,
                Err(Error::Stopped) => return Err(Stopped.into()),
                Err(notice) if notice.is_notice() => {
                    self.output.flush()?;
                    note(notice);
                }
                Err(error) => return Err(error.into()),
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
