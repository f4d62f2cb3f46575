//! The controller: it starts the pairs, interleaves their passes, and sleeps while they run.

mod pair;
mod passes;
mod process;
mod scratch;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use tempfile::TempDir;

use self::pair::Pair;
use crate::cases::{Case, Entry, Measurement, Schedule};
use crate::os::cpus::Cpus;
use crate::statistics::Series;

/// How many rounds a pair of processes serves. Keeping pairs makes a round short, so that the
/// machine changes little during it. Replacing them keeps a figure from resting on where one
/// launch's pages happened to fall.
const ROUNDS_PER_LAUNCH: usize = 10;

/// Systems add up their results in different orders, so their checksums are rounded differently.
const CHECKSUM_TOLERANCE: f64 = 1e-9;

/// What all cases share.
pub struct Controller {
    cpus: Cpus,
    /// Signals that end the run arrive here and become errors, so that children and files are
    /// cleaned up.
    signals: SignalFd,
    /// The folder for jobs' inputs and for recordings.
    inputs: TempDir,
    /// The interpreter for the systems that are used from Python.
    python: PathBuf,
    /// Where the scenarios that sync get their folders.
    disk: PathBuf,
}

impl Controller {
    pub fn new(cpus: Cpus, python: PathBuf, disk: PathBuf) -> Result<Self> {
        // Children inherit the limit, and each idle sender takes a descriptor.
        getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
            .context("raising the limit on descriptors")?;
        let mask = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
        let signals = mask
            .thread_block()
            .and_then(|()| SignalFd::with_flags(&mask, SfdFlags::SFD_CLOEXEC))
            .context("catching signals")?;
        let inputs =
            TempDir::with_prefix("nearwire-bench-").context("making a folder for inputs")?;
        Ok(Self { cpus, signals, inputs, python, disk })
    }

    /// Runs all rounds of a case, and returns a series for each entry.
    pub fn measure(
        &self,
        case: &Case,
        entries: &[&Entry],
        schedule: Schedule,
    ) -> Result<Vec<Series>> {
        let measurement = case.measurement;
        let label = |index: usize| format!("{} on {}", case.name, entries[index].name);
        let mut results: Vec<_> =
            entries.iter().map(|entry| Series::new(entry.name, measurement.unit())).collect();
        let mut order: Vec<_> = (0..entries.len()).collect();
        let mut pairs = Vec::new();
        let mut first_checksum = None;
        for round in 0..schedule.rounds {
            if round % ROUNDS_PER_LAUNCH == 0 || measurement.needs_new_pair_each_round() {
                pairs.clear();
                for (index, entry) in entries.iter().enumerate() {
                    let pair = self.launch(case, entry, schedule);
                    pairs.push(pair.with_context(|| label(index))?);
                }
            }
            for &index in &order {
                let sample = passes::measure(measurement, &mut pairs[index], schedule.pass)
                    .with_context(|| label(index))?;
                // An entry with a scenario of its own has another input, and so other results.
                if let Some(checksum) = sample.checksum
                    && entries[index].scenario.is_none()
                {
                    let expected = *first_checksum.get_or_insert(checksum);
                    let deviation = (checksum / expected - 1.0).abs();
                    ensure!(deviation < CHECKSUM_TOLERANCE, "{} has other results", label(index));
                }
                results[index].add(sample)?;
            }
            if matches!(measurement, Measurement::RoundTrip) {
                for &index in &order {
                    let latencies = passes::time_round_trips(&mut pairs[index], schedule.pass)
                        .with_context(|| label(index))?;
                    results[index].add_latencies(&latencies)?;
                }
            }
            // So that no entry gains by always coming before another.
            order.reverse();
        }
        Ok(results)
    }

    fn launch(&self, case: &Case, entry: &Entry, schedule: Schedule) -> Result<Pair<'_>> {
        let mut pair = Pair::launch(self, entry, case.scenario_of(entry))?;
        passes::warm_up(case.measurement, &mut pair, schedule.pass)?;
        Ok(pair)
    }
}
