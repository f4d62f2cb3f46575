//! `nearwire journal`

mod append;
mod read;
mod waiting;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use nearwire::DomainBuilder;
use nearwire::journal::{self, Info, Journal};

use crate::output::{Output, one_line};
use crate::stop;

/// How long a journal that is there may take to answer a first request.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Run a journal on a folder
    Serve(Serve),
    /// Append TEXT, or else standard input, and exit once it is on disk
    Append(append::Arguments),
    /// Print a journal's messages, by default from the start to the present end
    Read(read::Arguments),
    /// Show a running journal's positions, size and cursors
    Info {
        /// The journal: NAME or NAME@DOMAIN
        name: String,

        /// Print an object of JSON
        #[arg(long)]
        json: bool,
    },
    /// Have a running journal forget a cursor
    RemoveCursor {
        /// The journal: NAME or NAME@DOMAIN
        name: String,

        /// The cursor's name
        cursor: String,
    },
    /// Verify a journal's files, and exit 1 if they are damaged
    Check {
        /// The journal's folder. The journal may be running
        folder: PathBuf,

        /// Print an object of JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Debug, clap::Args)]
struct Serve {
    /// The journal's name, which may end in @DOMAIN
    name: String,

    /// Where its files are. It is made if it is missing
    folder: PathBuf,

    /// Take in all that is published to this group; repeatable
    #[arg(long)]
    group: Vec<String>,

    /// Take in every group that matches, also those that appear later; repeatable
    #[arg(long = "match", value_name = "PATTERN")]
    patterns: Vec<String>,

    /// Remove the oldest messages to keep about so much, such as 10GiB [default: keep all]
    #[arg(long, value_name = "SIZE")]
    max_bytes: Option<ByteSize>,

    /// Remove messages once they are so old, such as 7d [default: keep all]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_age: Option<Duration>,

    /// Confirm before syncing, and sync only so often. A power cut can then lose so much of what was confirmed
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    sync: Option<Duration>,
}

pub(crate) fn run(Arguments { command }: Arguments, domain: DomainBuilder) -> Result<()> {
    match command {
        Command::Serve(arguments) => serve(arguments, domain),
        Command::Append(arguments) => append::run(arguments, domain),
        Command::Read(arguments) => read::run(arguments, domain),
        Command::Info { name, json } => {
            print(&journal::info(&domain.join()?, &name, ANSWER_TIMEOUT)?, json)
        }
        Command::RemoveCursor { name, cursor } => {
            let was_there =
                journal::remove_cursor(&domain.join()?, &name, &cursor, ANSWER_TIMEOUT)?;
            ensure!(was_there, "the journal {name:?} has no cursor {cursor:?}");
            Ok(())
        }
        Command::Check { folder, json } => print(&journal::check(folder)?, json),
    }
}

fn serve(arguments: Serve, domain: DomainBuilder) -> Result<()> {
    let (name, domain) = crate::join_for(&arguments.name, domain)?;
    let mut builder = Journal::builder(name, &arguments.folder).domain(&domain);
    for group in arguments.group {
        builder = builder.group(group);
    }
    for pattern in arguments.patterns {
        builder = builder.matching(pattern);
    }
    if let Some(bytes) = arguments.max_bytes {
        builder = builder.max_bytes(bytes.as_u64());
    }
    if let Some(age) = arguments.max_age {
        builder = builder.max_age(age);
    }
    let mut risk = String::new();
    if let Some(interval) = arguments.sync {
        builder = builder.sync_interval(interval);
        risk = format!(
            " (a power cut can lose the last {} of confirmed messages)",
            humantime::format_duration(interval)
        );
    }
    stop::defer();
    let journal = builder.start()?;
    stop::stop_on_signal(journal.stop_handle());
    crate::say_ready(format_args!("the journal {name:?} on {:?}{risk}", arguments.folder), &domain);
    Ok(journal.wait()?)
}

fn print(info: &Info, is_json: bool) -> Result<()> {
    let mut output = Output::new();
    if is_json {
        output.json(info)?;
        return output.flush();
    }
    output.line(format_args!("first {}\nnext {}\nbytes {}", info.first, info.next, info.bytes))?;
    for ((name, lag), position) in info.lags().zip(info.cursors.values()) {
        output.line(format_args!("cursor {} at {position}, {lag} behind", one_line(name)))?;
    }
    Ok(())
}
