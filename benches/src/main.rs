//! Measures nearwire against its peers.
//!
//! The controller starts this program again, twice for each system: a *lead*, which sends first,
//! and a *follower*. It then orders short passes from one pair at a time, round after round, so
//! that every system meets the same state of the machine.
//!
//! | To add | Edit |
//! |---|---|
//! | a case or a target | the table in [`cases`] |
//! | a mixture of actions, sizes and peers | the table in [`traffic::cases`] |
//! | a system | a file in [`systems`] that implements [`Link`](side::Link) |
//! | a kind of work | an [`Order`](protocol::Order), its loop in [`side`], and a [`Workload`](control::Workload) |

#[cfg(feature = "zenoh")]
mod across;
mod actors;
mod cases;
mod charts;
mod clock;
mod commands;
mod control;
mod cpus;
mod groups;
mod jobs;
mod payload;
mod protocol;
mod report;
mod side;
mod sites;
mod systems;
mod target;
mod traffic;

use std::io::{self, ErrorKind};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::cases::{Case, Entry};
use crate::control::Controller;
use crate::cpus::Cpus;
use crate::payload::Size;
use crate::systems::System;
use crate::traffic::Variation;

/// Measures nearwire against its peers. Every figure is a cost, so lower is better.
#[derive(Debug, Parser)]
#[command(version, after_help = cases::help())]
struct Arguments {
    /// The cases to run [default: all]
    #[arg(value_name = "CASE", hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(cases::all().map(|case| case.name)))]
    cases: Vec<String>,
    /// Run fewer rounds: under 20 s a case
    #[arg(long)]
    quick: bool,
    /// Print an object a line
    #[arg(long)]
    json: bool,
    /// Run only this system, and its variants; repeatable
    #[arg(long = "system", value_name = "S")]
    #[arg(value_parser = PossibleValuesParser::new(cases::entry_names()))]
    systems: Vec<String>,
    /// How many times each system is measured [default: by case]
    #[arg(long, value_name = "N")]
    rounds: Option<NonZeroUsize>,
    /// How long each measurement lasts, such as 20ms [default: by case]
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    pass: Option<Duration>,
    #[arg(long = "vary", value_name = "KEY=VALUE")]
    #[arg(help = format!("Change the traffic of the cases from `reserve` on; repeatable: {}", Variation::FORMS))]
    variations: Vec<Variation>,
    /// The CPUs of the two sides [default: the first two allowed]
    #[arg(long, value_name = "A,B", value_parser = cpus::parse_pair)]
    cpus: Option<[usize; 2]>,
    /// Draw the charts of rtt-spin, stream and stream-4k into this folder
    #[arg(long, value_name = "FOLDER")]
    charts: Option<PathBuf>,
    /// Play one side for the controller on stdin
    #[arg(long, hide = true, exclusive = true)]
    side: bool,
    /// Wait to be killed: with a worker in this rendezvous, or with none if it is empty
    #[arg(long, hide = true, exclusive = true)]
    victim: Option<String>,
}

impl Arguments {
    fn entries(&self, case: &Case) -> Vec<&'static Entry> {
        let is_chosen = |entry: &Entry| {
            self.systems.is_empty() || self.systems.iter().any(|name| entry.answers_to(name))
        };
        case.entries.iter().filter(|entry| entry.system.is_built() && is_chosen(entry)).collect()
    }
}

fn main() -> ExitCode {
    let program: Option<fn(_) -> _> = match std::env::args_os().nth(1) {
        #[cfg(feature = "zenoh")]
        Some(first) if first == "--bridge" => Some(nearwire_bridge::main),
        Some(first) if first == "--command" => Some(nearwire_cli::main),
        _ => None,
    };
    if let Some(program) = program {
        let _ = nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL);
        return program(std::env::args_os().skip(1));
    }
    let arguments = Arguments::parse();
    let outcome = match &arguments.victim {
        Some(rendezvous) => actors::be_victim(rendezvous),
        None if arguments.side => side::main(),
        None => run(&arguments),
    };
    match outcome {
        Err(error) if !is_closed_stdout(&error) => {
            eprintln!("nearwire-bench: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn run(arguments: &Arguments) -> Result<()> {
    for entry in cases::entries().filter(|entry| !entry.system.is_built()) {
        let name = entry.system.name();
        ensure!(
            !arguments.systems.iter().any(|chosen| chosen == name),
            "{name} is not in this build: add `--features {name}`"
        );
    }
    for case in cases::all().filter(|case| !case.is_built()) {
        ensure!(
            !arguments.cases.iter().any(|name| name == case.name),
            "{} is not in this build: add `--features zenoh`",
            case.name
        );
    }
    let mut chosen: Vec<_> = cases::all()
        .filter(|case| case.is_built())
        .filter(|case| {
            arguments.cases.is_empty() || arguments.cases.iter().any(|name| name == case.name)
        })
        .map(|case| (*case, arguments.entries(case)))
        .filter(|(_, entries)| !entries.is_empty())
        .collect();
    ensure!(!chosen.is_empty(), "no chosen system is in a chosen case: --help lists them");
    let mut has_traffic = false;
    for (case, _) in &mut chosen {
        if let Size::Traffic(traffic) = &mut case.size {
            let varied = traffic.varied(&arguments.variations);
            *traffic = varied.with_context(|| format!("varying {}", case.name))?;
            has_traffic = true;
        }
    }
    ensure!(has_traffic || arguments.variations.is_empty(), "no chosen case has traffic to vary");
    if cfg!(debug_assertions) {
        eprintln!("this is a debug build: use --release for figures that mean something");
    }

    if chosen.iter().flat_map(|(_, entries)| entries).any(|it| it.system == System::NearwireC) {
        systems::c::build()?;
    }
    let cpus = Cpus::choose(arguments.cpus)?;
    let controller = Controller::new(cpus.clone())?;
    if !arguments.json {
        report::print_heading()?;
    }
    for (case, mut entries) in chosen {
        entries.retain(|entry| {
            let Size::Placed(site) = entry.size.unwrap_or(case.size) else { return true };
            let say = |lack: &_| eprintln!("{} cannot run on {}: {lack}", case.name, entry.name);
            site.check(&cpus).inspect_err(say).is_ok()
        });
        let mut schedule = case.workload.schedule(arguments.quick);
        schedule.rounds = arguments.rounds.map_or(schedule.rounds, NonZeroUsize::get);
        schedule.pass = arguments.pass.unwrap_or(schedule.pass);
        let all = controller.measure(&case, &entries, schedule)?;
        for series in &all {
            report::print_row(&case, series, arguments.json)?;
        }
        for verdict in case.targets.iter().filter_map(|target| target.judge(&all)) {
            eprintln!("target {}: {verdict}", case.name);
        }
        if let Some(folder) = &arguments.charts {
            charts::draw(folder, case.name, &all)?;
        }
    }
    Ok(())
}

/// Only the errors of printing come with no context around them.
fn is_closed_stdout(error: &anyhow::Error) -> bool {
    let outermost = error.chain().next().and_then(|error| error.downcast_ref::<io::Error>());
    outermost.is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
