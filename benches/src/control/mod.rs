//! The controller: it starts the pairs, interleaves their passes, and sleeps while they run.

mod child;
mod memory;
mod pair;
mod scratch;
mod series;
mod workload;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use tempfile::TempDir;

pub use self::memory::footprint_bytes;
use self::pair::Pair;
pub use self::series::{Series, median};
pub use self::workload::{Schedule, Workload};
use crate::cases::{Case, Entry};
use crate::cpus::Cpus;

/// Pairs are kept between rounds, so that a round is over before the machine changes, but not for
/// long, so that no figure rests on where one launch's pages happened to fall.
const ROUNDS_PER_LAUNCH: usize = 10;

/// What all cases share.
pub struct Controller {
    cpus: Cpus,
    /// Signals that end the run arrive here, so that they end it by an error, which cleans up.
    signals: SignalFd,
    inputs: TempDir,
}

impl Controller {
    pub fn new(cpus: Cpus) -> Result<Self> {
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
        Ok(Self { cpus, signals, inputs })
    }

    /// Runs a case, and gives a series for each entry.
    pub fn measure(
        &self,
        case: &Case,
        entries: &[&Entry],
        schedule: Schedule,
    ) -> Result<Vec<Series>> {
        let workload = case.workload;
        let label = |index: usize| format!("{} on {}", case.name, entries[index].name);
        let mut all: Vec<_> =
            entries.iter().map(|entry| Series::new(entry.name, workload.unit())).collect();
        let mut turns: Vec<_> = (0..entries.len()).collect();
        let (mut pairs, mut agreed) = (Vec::new(), None);
        for round in 0..schedule.rounds {
            if round % ROUNDS_PER_LAUNCH == 0 || workload.spoils_its_pair() {
                pairs.clear();
                for (index, entry) in entries.iter().enumerate() {
                    let pair = self.launch(case, entry, schedule);
                    pairs.push(pair.with_context(|| label(index))?);
                }
            }
            for &index in &turns {
                let sample = workload.cost(&mut pairs[index], schedule.pass);
                let sample = sample.with_context(|| label(index))?;
                if let Some(digest) = sample.digest.filter(|_| entries[index].size.is_none()) {
                    let deviation = digest / *agreed.get_or_insert(digest) - 1.0;
                    ensure!(deviation.abs() < 1e-9, "{} has other results", label(index));
                }
                all[index].add(sample)?;
            }
            for &index in &turns {
                let latencies = workload.latencies(&mut pairs[index], schedule.pass);
                all[index].add_latencies(&latencies.with_context(|| label(index))?)?;
            }
            turns.reverse();
        }
        Ok(all)
    }

    fn launch(&self, case: &Case, entry: &Entry, schedule: Schedule) -> Result<Pair<'_>> {
        let mut pair = Pair::launch(self, entry, entry.size.unwrap_or(case.size))?;
        case.workload.warm_up(&mut pair, schedule.pass)?;
        Ok(pair)
    }
}
