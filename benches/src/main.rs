//! Measures nearwire against its peers.
//!
//! # How one case is run
//!
//! A *case* compares several *entries*, and an entry is one system with one way to wait. The case's
//! *scenario* says what the systems set up, and its *measurement* what is timed or counted.
//!
//! 1. This process, the *controller*, starts this program again with `--side`, twice for each
//!    entry. The two *sides* are a *lead*, which sends first, and a *follower*. Some entries need a
//!    third process, the *daemon*, such as a broker.
//! 2. Each child reads its set-up from a socket, pins itself to a CPU and connects to the other.
//! 3. The controller requests a short *pass* from one pair, and sleeps until both sides respond.
//! 4. A *round* is a pass of each entry in turn, so that all meet the same state of the machine.
//! 5. After the last round, the controller prints each entry's figures and judges the *targets*.
//!
//! # Modules
//!
//! A module imports only those that are listed after it.
//!
//! | Runs in | Module | Holds |
//! |---|---|---|
//! | the controller | [`arguments`] | the command line, and the cases that it chooses |
//! | | [`report`] | the table, the JSON and the charts |
//! | | [`controller`] | the child processes, the rounds, and the requests of each pass |
//! | | [`cases`] | the tables of cases, with their entries and targets |
//! | a child | [`child`] | its `main`, which picks the code for the scenario |
//! | | [`python`] | the plans for the scripts in `benches/python`, and whether those can run |
//! | | [`traffic`], [`groups`], [`storage`], [`actors`], [`jobs`], [`commands`], `bridge` | a family of scenarios each, for every system that takes part |
//! | | [`systems`] | each system's set-up, and plain messages through it |
//! | | [`side`] | the loop that serves requests, and the timed loops for plain messages |
//! | both | [`numa`], [`statistics`] | the choice of NUMA nodes; histograms and medians |
//! | | [`protocol`] | what the controller and its children say to each other |
//! | | [`scenario`] | the descriptions of scenarios and systems, as plain data |
//! | | [`payload`], [`os`] | what every message holds; clocks, CPUs, memory and the disk |
//!
//! | To add | Edit |
//! |---|---|
//! | a case or a target | its family's table in [`cases`] |
//! | a system | [`System`], and a file in [`systems`] that implements [`Connection`](side::Connection) |
//! | a kind of work | a [`Request`](protocol::Request), its loop in [`side`], and a [`Measurement`](cases::Measurement) |

mod actors;
mod arguments;
#[cfg(feature = "zenoh")]
mod bridge;
mod cases;
mod child;
mod commands;
mod controller;
mod groups;
mod jobs;
mod numa;
mod os;
mod payload;
mod protocol;
mod python;
mod report;
mod scenario;
mod side;
mod statistics;
mod storage;
mod systems;
mod traffic;

use std::env;
use std::io::{self, ErrorKind};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;

use crate::arguments::{Arguments, ChosenCase};
use crate::cases::Entry;
use crate::controller::Controller;
use crate::numa::NumaLayout;
use crate::os::cpus::Cpus;
use crate::report::Format;
use crate::scenario::{Scenario, System};

fn main() -> ExitCode {
    if let Some(status) = run_embedded_program() {
        return status;
    }
    let arguments = Arguments::parse();
    let result = if let Some(rendezvous) = &arguments.victim {
        actors::run_victim(rendezvous)
    } else if arguments.side {
        child::main()
    } else {
        run_cases(&arguments)
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_stdout(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("nearwire-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Runs the bridge or the `nearwire` command, if the first argument asks for one. They are linked
/// into this program so that the cases which start them need no other binary.
fn run_embedded_program() -> Option<ExitCode> {
    let program: fn(_) -> ExitCode = match env::args_os().nth(1)?.to_str()? {
        #[cfg(feature = "zenoh")]
        "--bridge" => nearwire_bridge::main,
        "--command" => nearwire_cli::main,
        _ => return None,
    };
    // The side that started this process ends by SIGKILL, and so cannot clean up.
    let _ = set_pdeathsig(Signal::SIGKILL);
    Some(program(env::args_os().skip(1)))
}

fn run_cases(arguments: &Arguments) -> Result<()> {
    let chosen = arguments.choose_cases()?;
    if cfg!(debug_assertions) {
        eprintln!("this is a debug build: use --release for figures that mean something");
    }
    let mut all_entries = chosen.iter().flat_map(|chosen| &chosen.entries);
    if all_entries.any(|entry| entry.system == System::NearwireC) {
        systems::c::build()?;
    }

    let cpus = Cpus::choose(arguments.cpus)?;
    let controller =
        Controller::new(cpus.clone(), arguments.python.clone(), arguments.disk.clone())?;
    let format = if arguments.json { Format::Json } else { Format::Table };
    report::print_heading(format)?;
    for ChosenCase { case, mut entries } in chosen {
        entries.retain(|entry| match check_entry(entry, case.scenario_of(entry), &cpus) {
            Ok(()) => true,
            Err(reason) => {
                eprintln!("{} cannot run on {}: {reason}", case.name, entry.name);
                false
            }
        });
        let results = controller.measure(&case, &entries, arguments.schedule(&case))?;
        for series in &results {
            report::print_row(&case, series, format)?;
        }
        for verdict in case.targets.iter().filter_map(|target| target.judge(&results)) {
            eprintln!("target {}: {verdict}", case.name);
        }
        if let Some(folder) = &arguments.charts {
            report::draw_chart(folder, case.name, &results)?;
        }
    }
    Ok(())
}

/// Fails with what this machine or the entry's system lacks for the scenario.
fn check_entry(entry: &Entry, scenario: Scenario, cpus: &Cpus) -> Result<()> {
    match (entry.system, scenario) {
        (_, Scenario::Numa(ring_node)) => NumaLayout::choose(cpus, ring_node).map(drop),
        (System::Python(_), Scenario::Traffic(traffic)) => {
            python::check_traffic(&traffic, entry.wait)
        }
        _ => Ok(()),
    }
}

/// Whether the reader of the output has gone, as `head` does. Only an error of printing is a bare
/// `io::Error`: a broken pipe to a child has context around it.
fn is_closed_stdout(error: &anyhow::Error) -> bool {
    let outermost = error.chain().next().and_then(|error| error.downcast_ref::<io::Error>());
    outermost.is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
