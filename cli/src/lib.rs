//! The `nearwire` command.

#![forbid(unsafe_code)]

mod alarms;
mod blobs;
mod broker;
mod calls;
mod demo;
mod doctor;
mod inspect;
mod journal;
mod lines;
mod monitor;
mod output;
mod recording;
mod recv;
mod send;
mod shell;
mod state;
mod stop;
mod subscriptions;
mod topology;
mod types;

use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use nearwire::{Domain, DomainBuilder};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::signal::{SigSet, Signal};

use crate::output::{StdoutClosed, note};
use crate::stop::Stoppable;

/// Messages between processes, through shared memory on the right NUMA node.
#[derive(Debug, Parser)]
#[command(name = "nearwire", version)]
struct Arguments {
    /// The folder in which processes find each other [default: $NEARWIRE_DIR, or /dev/shm/nearwire-UID]
    #[arg(long, global = true, value_name = "FOLDER")]
    dir: Option<PathBuf>,

    /// The domain of bare names [default: $NEARWIRE_DOMAIN, or local]
    #[arg(long, global = true, value_name = "NAME")]
    domain: Option<String>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run two processes, and show latency, rate and where their memory lies
    Demo(demo::Arguments),
    /// Show the NUMA nodes, and what this process may use of them
    Topology(topology::Arguments),
    /// Open a worker, and print each payload and a newline
    Recv(recv::Arguments),
    /// Send TEXT, or else standard input
    Send(send::Arguments),
    /// Open a worker, and answer each call with its payload
    Echo(calls::Echo),
    /// Make one call, and print the reply
    Call(calls::Call),
    /// Wait for a worker to end, and print why it did
    Monitor(monitor::Arguments),
    /// Publish TEXT, or else standard input, to a group
    Pub(send::Publish),
    /// Subscribe to a group, and print each payload and a newline
    Sub(recv::Subscribe),
    /// Keep the latest value of each topic
    Broker(broker::Arguments),
    /// Set, get, delete, list or watch the topics that brokers keep
    State(state::Arguments),
    /// Keep messages on disk in one order: serve, append to, read or check a journal
    Journal(journal::Arguments),
    /// List the named workers of every domain, and with a bridge of every host
    Ls(inspect::ls::Arguments),
    /// List the groups of every domain, with their publishers, subscribers, types and rates
    Groups(inspect::groups::Arguments),
    /// Show live who is busy, who waits for whom, and the alarms
    Top(inspect::top::Arguments),
    /// Print the workers, groups and links for Graphviz, by host, node and process
    Graph(inspect::Patience),
    /// Print or serve all counters for Prometheus
    Metrics(inspect::metrics::Arguments),
    /// Take commands as an actor, from the terminal or a script on standard input
    Shell(shell::Arguments),
    /// Write what is published to some groups into an MCAP file
    Record(recording::record::Arguments),
    /// Publish the messages of an MCAP file
    Replay(recording::replay::Arguments),
    /// List the alarms that stand, or follow them
    Alarms(alarms::Arguments),
    /// Check limits, permissions, NUMA and huge pages, and say what to do about each
    Doctor(doctor::Arguments),
}

impl Arguments {
    fn domain(&self) -> DomainBuilder {
        let mut builder = Domain::builder();
        if let Some(dir) = &self.dir {
            builder = builder.rendezvous(dir);
        }
        if let Some(domain) = &self.domain {
            builder = builder.name(domain);
        }
        builder
    }
}

/// Joins the domain of a name that may end in `@DOMAIN`, and gives the rest of it.
fn join_for(name: &str, domain: DomainBuilder) -> nearwire::Result<(&str, Domain)> {
    match name.split_once('@') {
        Some((name, other)) => Ok((name, domain.name(other).join()?)),
        None => Ok((name, domain.join()?)),
    }
}

/// Says that a command is in force, and where.
fn say_ready(what: impl Display, domain: &Domain) {
    note(format_args!(
        "ready: {what}, in the domain {:?} at {:?}",
        domain.name(),
        domain.rendezvous()
    ));
}

/// Runs the command with this command line. It is public for the benchmark.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let error = match run(arguments) {
        Err(error) if !error.is::<StdoutClosed>() => error,
        _ => return ExitCode::SUCCESS,
    };
    match file_size_limit_behind(&error) {
        Some(limit) => {
            note(format_args!("nearwire: {error:#}: the limit is {limit} bytes: raise ulimit -f"))
        }
        None => note(format_args!("nearwire: {error:#}")),
    }
    match stop::signal_behind(&error) {
        Some(signal) => stop::end_by(signal),
        None => ExitCode::FAILURE,
    }
}

/// The process's limit on the size of a file, if a write has failed by that.
fn file_size_limit_behind(error: &anyhow::Error) -> Option<u64> {
    let cause = error.root_cause().downcast_ref::<io::Error>()?;
    let (limit, _) = getrlimit(Resource::RLIMIT_FSIZE).ok()?;
    (cause.kind() == io::ErrorKind::FileTooLarge && limit != RLIM_INFINITY).then_some(limit)
}

fn run(arguments: impl IntoIterator<Item = OsString>) -> Result<()> {
    // A write past the limit on a file's size then fails, where it would have killed the process.
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    stop::catch()?;
    let arguments: Arguments = nearwire_program::parse(arguments);
    tracing_subscriber::fmt()
        .with_writer(|| Stoppable(io::stderr()))
        .with_ansi(false)
        .with_max_level(tracing::Level::WARN)
        .log_internal_errors(false)
        .without_time()
        .with_target(false)
        .init();
    let domain = arguments.domain();
    match arguments.command {
        Command::Demo(arguments) => demo::run(arguments, domain),
        Command::Topology(arguments) => topology::run(arguments),
        Command::Recv(arguments) => recv::run(arguments, domain),
        Command::Send(arguments) => send::run(arguments, domain),
        Command::Echo(arguments) => calls::echo(arguments, domain),
        Command::Call(arguments) => calls::call(arguments, domain),
        Command::Monitor(arguments) => monitor::run(arguments, domain),
        Command::Pub(arguments) => send::publish(arguments, domain),
        Command::Sub(arguments) => recv::subscribe(arguments, domain),
        Command::Broker(arguments) => broker::run(arguments, domain),
        Command::State(arguments) => state::run(arguments, domain),
        Command::Journal(arguments) => journal::run(arguments, domain),
        Command::Ls(arguments) => inspect::ls::run(arguments, domain),
        Command::Groups(arguments) => inspect::groups::run(arguments, domain),
        Command::Top(arguments) => inspect::top::run(arguments, domain),
        Command::Graph(arguments) => inspect::graph::run(arguments, domain),
        Command::Metrics(arguments) => inspect::metrics::run(arguments, domain),
        Command::Shell(arguments) => shell::run(arguments, domain),
        Command::Record(arguments) => recording::record::run(arguments, domain),
        Command::Replay(arguments) => recording::replay::run(arguments, domain),
        Command::Alarms(arguments) => alarms::run(arguments, domain),
        Command::Doctor(arguments) => doctor::run(arguments, domain),
    }
}
