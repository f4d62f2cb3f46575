//! The command line, and the cases and entries that it chooses.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::cases::{self, Case, Entry, Schedule};
use crate::os::cpus::{self};
use crate::os::disk;
use crate::python;
use crate::scenario::{Scenario, System, Variation};

/// The room that a case which syncs must have, beyond its large journals.
const SPARE_DISK_BYTES: u64 = 500_000_000;

/// Measures nearwire against its peers. Every figure is a cost, so lower is better.
#[derive(Debug, Parser)]
#[command(version, after_help = list_cases())]
pub struct Arguments {
    /// The cases to run [default: all but those from journal-restart on, which write 11 GB each]
    #[arg(value_name = "CASE", hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(cases::all().map(|case| case.name)))]
    cases: Vec<String>,
    /// Run fewer rounds: under 20 s a case
    #[arg(long)]
    quick: bool,
    /// Print an object a line
    #[arg(long)]
    pub json: bool,
    /// Run only this system, and its variants; repeatable
    #[arg(long = "system", value_name = "S")]
    #[arg(value_parser = PossibleValuesParser::new(entry_names()))]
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
    pub cpus: Option<[usize; 2]>,
    /// The interpreter of the Python cases, which leave out each package that it cannot import
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    pub python: PathBuf,
    /// Where the journal's cases and state-durable keep their files. It must be on a disk
    #[arg(long, value_name = "FOLDER", default_value = "/var/tmp")]
    pub disk: PathBuf,
    /// Draw the charts of rtt-spin, stream and stream-4k into this folder
    #[arg(long, value_name = "FOLDER")]
    pub charts: Option<PathBuf>,
    /// Run one side for the controller on stdin
    #[arg(long, hide = true, exclusive = true)]
    pub side: bool,
    /// Wait to be killed: with a worker in this rendezvous, or with none if it is empty
    #[arg(long, hide = true, exclusive = true)]
    pub victim: Option<String>,
}

/// A case with `--vary` applied, and those of its entries that are to run.
pub struct ChosenCase {
    pub case: Case,
    pub entries: Vec<&'static Entry>,
}

impl Arguments {
    /// The cases to run, in the order of their tables.
    pub fn choose_cases(&self) -> Result<Vec<ChosenCase>> {
        self.check_features()?;
        let mut chosen = Vec::new();
        for case in cases::all() {
            let is_default = self.cases.is_empty() && !case.scenario.is_large_journal();
            let is_wanted = is_default || self.names_case(case);
            let entries = self.choose_entries(case);
            if is_wanted && case.is_built() && !entries.is_empty() {
                chosen.push(ChosenCase { case: *case, entries });
            }
        }
        ensure!(!chosen.is_empty(), "no chosen system is in a chosen case: --help lists them");
        self.vary_traffic(&mut chosen)?;
        self.leave_out_missing_packages(&mut chosen)?;
        self.leave_out_missing_servers(&mut chosen)?;
        self.check_disk(&chosen)?;
        Ok(chosen)
    }

    /// The case's own schedule, unless `--rounds` or `--pass` overrides it.
    pub fn schedule(&self, case: &Case) -> Schedule {
        let measurement = case.measurement;
        let default =
            if self.quick { measurement.quick_schedule() } else { measurement.schedule() };
        Schedule {
            rounds: self.rounds.map_or(default.rounds, NonZeroUsize::get),
            pass: self.pass.unwrap_or(default.pass),
        }
    }

    /// Fails if a system or a case was asked for by name, and this build lacks its feature.
    fn check_features(&self) -> Result<()> {
        for entry in all_entries() {
            let name = entry.system.name();
            ensure!(
                entry.system.is_built() || !self.systems.iter().any(|chosen| chosen == name),
                "{name} is not in this build: add `--features {name}`"
            );
        }
        for case in cases::all() {
            ensure!(
                case.is_built() || !self.names_case(case),
                "{} is not in this build: add `--features zenoh`",
                case.name
            );
        }
        Ok(())
    }

    /// Takes out the entries whose Python package does not import, with a note for each package.
    /// Fails instead if such a system was asked for by name.
    fn leave_out_missing_packages(&self, chosen: &mut [ChosenCase]) -> Result<()> {
        let mut packages = BTreeSet::new();
        for entry in chosen.iter().flat_map(|chosen| &chosen.entries) {
            if let System::Python(package) = entry.system {
                packages.insert(package);
            }
        }
        for package in packages {
            if let Err(reason) = python::check_import(&self.python, package) {
                self.leave_out(chosen, System::Python(package), &reason)?;
            }
        }
        Ok(())
    }

    fn names_case(&self, case: &Case) -> bool {
        self.cases.iter().any(|name| name == case.name)
    }

    fn choose_entries(&self, case: &Case) -> Vec<&'static Entry> {
        let is_wanted = |entry: &Entry| {
            self.systems.is_empty() || self.systems.iter().any(|name| entry.is_chosen_by(name))
        };
        case.entries.iter().filter(|entry| entry.system.is_built() && is_wanted(entry)).collect()
    }

    fn vary_traffic(&self, chosen: &mut [ChosenCase]) -> Result<()> {
        for variation in &self.variations {
            let applies = chosen.iter().any(|chosen| variation.applies_to(chosen.case.scenario));
            ensure!(applies, "no chosen case has traffic to vary by {variation:?}");
        }
        for ChosenCase { case, .. } in chosen {
            let context = || format!("varying {}", case.name);
            match &mut case.scenario {
                Scenario::Traffic(traffic) => {
                    *traffic = traffic.varied(&self.variations).with_context(context)?;
                }
                Scenario::Storage(storage) => {
                    *storage = storage.varied(&self.variations).with_context(context)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Takes out the entries whose server does not start, as for a missing package.
    fn leave_out_missing_servers(&self, chosen: &mut [ChosenCase]) -> Result<()> {
        let entries = chosen.iter().flat_map(|chosen| &chosen.entries);
        let servers: BTreeMap<_, _> =
            entries.filter_map(|entry| Some((entry.system.server()?, entry.system))).collect();
        for (program, system) in servers {
            let outcome = Command::new(program).arg("--version").output();
            if let Err(reason) = outcome.with_context(|| format!("starting {program}")) {
                self.leave_out(chosen, system, &reason)?;
            }
        }
        Ok(())
    }

    /// Takes out a system's entries with a note, or fails if systems were asked for by name.
    fn leave_out(&self, chosen: &mut [ChosenCase], system: System, reason: &Error) -> Result<()> {
        let name = system.name();
        ensure!(self.systems.is_empty(), "{name} cannot run: {reason:#}");
        eprintln!("{name} is left out: {reason:#}");
        for ChosenCase { entries, .. } in chosen {
            entries.retain(|entry| entry.system != system);
        }
        Ok(())
    }

    /// Fails unless `--disk` is fit for each chosen case that syncs. A case removes its files.
    fn check_disk(&self, chosen: &[ChosenCase]) -> Result<()> {
        for ChosenCase { case, entries } in chosen {
            if !matches!(case.scenario, Scenario::Storage(_)) {
                continue;
            }
            let large_bytes = entries.iter().filter_map(|entry| match case.scenario_of(entry) {
                Scenario::Storage(storage) => storage.large_bytes(self.schedule(case).pass),
                _ => None,
            });
            let needed_bytes = large_bytes.fold(SPARE_DISK_BYTES, u64::saturating_add);
            disk::check(&self.disk, needed_bytes).context(case.name)?;
        }
        Ok(())
    }
}

fn all_entries() -> impl Iterator<Item = &'static Entry> {
    cases::all().flat_map(|case| case.entries)
}

/// The values that `--system` accepts.
fn entry_names() -> BTreeSet<&'static str> {
    all_entries().map(|entry| entry.name).collect()
}

/// The list of cases at the end of `--help`.
fn list_cases() -> String {
    let mut text = String::from("Cases:\n");
    for case in cases::all() {
        let names: Vec<_> = case.entries.iter().map(|entry| entry.name).collect();
        text += &format!("  {:<19}{}\n", case.name, case.about);
        text += &format!("  {:<19}({})\n", "", names.join(", "));
    }
    text
}
