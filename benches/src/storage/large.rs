//! The costs that must not grow with a journal's size. The lead does all, and runs the journal as
//! a command, so that it can kill it and start it again.

use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs};

use anyhow::{Result, ensure};
use fastrand::Rng;
use nearwire::Domain;
use nearwire::journal::{self, Reader, Start};
use nix::unistd::Pid;

use super::Log;
use super::messages::{Checker, check_message};
use super::nearwire::{JOURNAL, JournalWriters};
use super::passes::Window;
use crate::os::cpus::pin_to;
use crate::os::memory::peak_resident_bytes_of;
use crate::protocol::{Request, Role, Sample, TIMEOUT};
use crate::scenario::storage::{LargeCost, Storage};
use crate::side::Side;
use crate::statistics::median;
use crate::systems::nearwire::join_domain;
use crate::traffic::script::Script;

/// The size at which the journal completes a segment, as `docs/journal-format.md` gives it.
const SEGMENT_BYTES: u64 = 64 << 20;

/// A restart reads the last segment. So that is filled alike in journals of any size: to a half,
/// and in so many steps that the last one overshoots by little.
const LAST_SEGMENT_BYTES: u64 = SEGMENT_BYTES / 2;
const STEPS_PER_LAST_SEGMENT: f64 = 32.0;

/// How many seeks a pass makes, for each second of its length.
const SEEKS_PER_SECOND: f64 = 100.0;

pub fn run(side: &mut Side, storage: Storage, cost: LargeCost) -> Result<()> {
    side.wait_for_other_side()?;
    if side.setup.role == Role::Follower {
        return side.serve_requests(|_| Ok(Sample::default()));
    }
    // The journal inherits this, and would otherwise share the lead's one CPU.
    let cpus = &side.setup.cpus;
    pin_to(&[&[cpus.lead, cpus.follower], &cpus.spare[..]].concat())?;
    let domain = join_domain(&side.setup)?;
    let folder = side.setup.data_folder()?.to_owned();
    let mut journal = LargeJournal {
        process: start_journal(&domain, &folder)?,
        domain,
        folder,
        script: Script::new(storage.traffic()),
        count: 0,
        times: Vec::new(),
        rng: Rng::with_seed(1),
    };
    side.serve_requests(|request| {
        match request {
            Request::GenerateInput(pass) => journal.fill(&storage, pass)?,
            Request::Storage(pass) => return journal.measure(cost, pass).map(Sample::of),
            _ => {}
        }
        Ok(Sample::default())
    })
}

struct LargeJournal {
    /// Dies with this process.
    process: Child,
    domain: Domain,
    folder: PathBuf,
    script: Script,
    /// How many messages the journal has.
    count: u64,
    /// Times at which nothing was under way, each with the position of the next message.
    times: Vec<(SystemTime, u64)>,
    rng: Rng,
}

impl LargeJournal {
    fn fill(&mut self, storage: &Storage, pass: Duration) -> Result<()> {
        let whole_segments = storage.large_bytes(pass).unwrap_or(0) / SEGMENT_BYTES;
        let last_bytes = LAST_SEGMENT_BYTES as f64 * pass.as_secs_f64().min(1.0);
        let mut window = Window::new(JournalWriters::open(&self.domain, storage.writers)?, storage);
        loop {
            self.times.push((SystemTime::now(), self.count));
            window.write_bytes(last_bytes / STEPS_PER_LAST_SEGMENT)?;
            self.count = window.source.count;
            let segments = list_segments(&self.folder)?;
            if let Some(last) = segments.last()
                && segments.len() as u64 > whole_segments
                && fs::metadata(last)?.len() as f64 >= last_bytes
            {
                return Ok(());
            }
        }
    }

    fn measure(&mut self, cost: LargeCost, pass: Duration) -> Result<f64> {
        match cost {
            LargeCost::Restart => self.time_restart(),
            LargeCost::SeekPosition | LargeCost::SeekTime => self.time_seeks(cost, pass),
            LargeCost::PeakMemory => {
                self.time_seeks(LargeCost::SeekPosition, pass)?;
                self.time_seeks(LargeCost::SeekTime, pass)?;
                self.read_all()?;
                let process = Pid::from_raw(self.process.id().cast_signed());
                Ok(peak_resident_bytes_of(process)? as f64)
            }
        }
    }

    fn read_all(&mut self) -> Result<()> {
        let mut checker = Checker::new(&self.script);
        self.domain.read(0, |action, payload| {
            // Each step of the filling ended as a pass does.
            let is_done = checker.check(action, payload)?.is_break() && checker.count == self.count;
            Ok(if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })
    }

    /// Kills the journal, and gives the nanoseconds until a new one says how much it holds.
    fn time_restart(&mut self) -> Result<f64> {
        self.process.kill()?;
        self.process.wait()?;
        let start = Instant::now();
        self.process = start_journal(&self.domain, &self.folder)?;
        let next = journal::info(&self.domain, JOURNAL, TIMEOUT)?.next;
        let elapsed = start.elapsed();
        ensure!(next == self.count, "{next} of {} messages are left", self.count);
        for position in [0, self.count - 1] {
            self.time_seek(Start::Position(position), position)?;
        }
        Ok(elapsed.as_nanos() as f64)
    }

    /// The median nanoseconds of seeks to random places.
    fn time_seeks(&mut self, cost: LargeCost, pass: Duration) -> Result<f64> {
        let count = (SEEKS_PER_SECOND * pass.as_secs_f64()).ceil().max(1.0) as usize;
        let mut costs = Vec::new();
        for _ in 0..count {
            let (start, position) = if cost == LargeCost::SeekTime {
                let (time, position) = self.times[self.rng.usize(..self.times.len())];
                (Start::Time(time), position)
            } else {
                let position = self.rng.u64(..self.count);
                (Start::Position(position), position)
            };
            costs.push(self.time_seek(start, position)?);
        }
        Ok(median(&costs))
    }

    /// The nanoseconds from opening a reader until it has its first message, which must be the one
    /// at `position`.
    fn time_seek(&self, start: Start, position: u64) -> Result<f64> {
        let began = Instant::now();
        let mut reader = Reader::builder(&self.domain, JOURNAL).start(start).open(TIMEOUT)?;
        let entry = reader.recv_timeout(TIMEOUT)?;
        let elapsed = began.elapsed();
        let (stamp, _) = check_message(&self.script, entry.action().as_bytes(), entry.payload())?;
        // Only one writer's messages are stored in the order of their numbers.
        let found =
            if self.script.traffic.senders == 1 { stamp.sequence } else { entry.position() };
        ensure!(found == position, "{start:?} gave message {found} instead of {position}");
        Ok(elapsed.as_nanos() as f64)
    }
}

/// Starts `nearwire journal serve`, and waits for its line that says that it is ready.
fn start_journal(domain: &Domain, folder: &Path) -> Result<Child> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["--command", "journal", "serve", JOURNAL]).arg(folder);
    command.arg("--dir").arg(domain.rendezvous());
    let mut process = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let mut line = String::new();
    BufReader::new(process.stderr.as_mut().expect("it is piped")).read_line(&mut line)?;
    ensure!(line.contains("ready"), "the journal did not start: {line}");
    Ok(process)
}

/// The journal's segments, oldest first.
fn list_segments(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut segments = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "segment") {
            segments.push(path);
        }
    }
    segments.sort();
    Ok(segments)
}
