//! The timed loops of the lead and the follower, and the checks after them.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::unistd::syncfs;

use super::messages::{Checker, Source, check_message};
use super::{Log, Values, Writers};
use crate::protocol::{Request, Sample};
use crate::scenario::storage::{Storage, Task};
use crate::side::{PassTimer, Side};
use crate::traffic::script::{STEPS, Script};

/// The payloads that a reader has to catch up on, for each second of a pass.
const BACKLOG_BYTES_PER_SECOND: f64 = 1e9;

/// A batch is large enough to spare a client system calls, and small enough that its server has
/// work while the next is made.
const MAX_BATCH_PER_WRITER: usize = 256;
const MIN_BATCHES_UNDER_WAY: usize = 4;

const TOPICS_PER_GET: usize = 256;

/// Keeps a case's depth of writes under way.
pub struct Window<W> {
    writers: W,
    pub source: Source,
    batch_size: usize,
    max_batches: usize,
}

impl<W: Writers> Window<W> {
    pub fn new(writers: W, storage: &Storage) -> Self {
        let batch_size = (storage.depth / MIN_BATCHES_UNDER_WAY)
            .clamp(1, MAX_BATCH_PER_WRITER * storage.writers);
        let max_batches = storage.depth / batch_size;
        Self { writers, source: Source::new(storage), batch_size, max_batches }
    }

    /// Writes messages whose payloads take about so many bytes.
    pub fn write_bytes(&mut self, bytes: f64) -> Result<()> {
        let count = (bytes / self.source.script.mean_payload_bytes()) as u64;
        let end = self.source.count + count;
        self.write_until(|count| count >= end)
    }

    /// Writes for so long, and gives the nanoseconds for each message until all are confirmed.
    fn time_writes(&mut self, pass: Duration) -> Result<Sample> {
        PassTimer::during(pass, |timer| {
            let (start, first) = (Instant::now(), self.source.count);
            self.write_until(|_| timer.has_expired())?;
            Ok(per_message(start, self.source.count - first))
        })
    }

    /// Writes until `is_done` says so of the source's count. Once all that is confirmed, it writes
    /// the last message of the pass, which is thus the last in the log whichever writer has it.
    fn write_until(&mut self, is_done: impl Fn(u64) -> bool) -> Result<()> {
        let mut under_way = VecDeque::new();
        self.source.is_last = false;
        loop {
            under_way.push_back(self.writers.send(&mut self.source, self.batch_size)?);
            if is_done(self.source.count) {
                break;
            }
            if under_way.len() == self.max_batches {
                self.writers.wait(under_way.pop_front().expect("one was pushed"))?;
            }
        }
        for batch in under_way {
            self.writers.wait(batch)?;
        }
        self.source.is_last = true;
        let last = self.writers.send(&mut self.source, 1)?;
        self.writers.wait(last)
    }
}

/// The lead of a log. Returns only with an error.
pub fn serve_appends(side: &mut Side, storage: Storage, writers: impl Writers) -> Result<()> {
    let mut window = Window::new(writers, &storage);
    let folder = File::open(side.setup.data_folder()?)?;
    side.serve_requests(|request| match (request, storage.task) {
        (Request::GenerateInput(pass), Task::CatchUp | Task::AppendDuringCatchUp) => {
            window.write_bytes(BACKLOG_BYTES_PER_SECOND * pass.as_secs_f64())?;
            // A peer stores a backlog without syncs, and that must not be written during a pass.
            syncfs(&folder)?;
            Ok(Sample::default())
        }
        (Request::Storage(pass), task) if task != Task::CatchUp => window.time_writes(pass),
        _ => Ok(Sample::default()),
    })
}

/// The follower of a log. Returns only with an error.
pub fn serve_reads(side: &mut Side, storage: Storage, mut log: impl Log) -> Result<()> {
    let script = Script::new(storage.traffic());
    let mut checker = Checker::new(&script);
    side.serve_requests(|request| match (request, storage.task) {
        (Request::Storage(_), Task::CatchUp) => read_pass(&mut log, &mut Checker::new(&script)),
        (Request::Storage(pass), Task::AppendDuringCatchUp) => {
            // Longer than the pass, since the writer then still waits for its confirmations.
            reread_backlog(&mut log, &script, pass + pass / 4)?;
            Ok(Sample::default())
        }
        (Request::Storage(_), Task::AppendAndFollow)
        | (Request::GenerateInput(_), Task::AppendDuringCatchUp)
        | (Request::Verify, Task::Append | Task::AppendDuringCatchUp) => {
            read_pass(&mut log, &mut checker)
        }
        _ => Ok(Sample::default()),
    })
}

/// Reads and checks the messages of the next pass, and gives the nanoseconds for each.
fn read_pass(log: &mut impl Log, checker: &mut Checker) -> Result<Sample> {
    let (start, first) = (Instant::now(), checker.count);
    log.read(first, |action, payload| checker.check(action, payload))?;
    Ok(per_message(start, checker.count - first))
}

fn reread_backlog(log: &mut impl Log, script: &Script, length: Duration) -> Result<()> {
    PassTimer::during(length, |timer| {
        while !timer.has_expired() {
            let mut checker = Checker::new(script);
            log.read(0, |action, payload| {
                let flow = checker.check(action, payload)?;
                Ok(if timer.has_expired() { ControlFlow::Break(()) } else { flow })
            })?;
        }
        Ok(())
    })
}

/// The lead of state, whose follower has nothing to do. Returns only with an error.
pub fn serve_sets(side: &mut Side, storage: Storage, writers: impl Writers + Values) -> Result<()> {
    let mut window = Window::new(writers, &storage);
    side.serve_requests(|request| match request {
        Request::Storage(pass) => window.time_writes(pass),
        Request::Verify => {
            check_values(&mut window.writers, &window.source, storage.depth)?;
            Ok(Sample::default())
        }
        _ => Ok(Sample::default()),
    })
}

/// Checks that each topic has its latest write, or one that was under way together with that.
fn check_values(values: &mut impl Values, source: &Source, depth: usize) -> Result<()> {
    let script = &source.script;
    let mut latest_numbers = HashMap::new();
    // A script has every topic in it.
    for number in source.count.saturating_sub(STEPS as u64)..source.count {
        latest_numbers.insert(script.actions[script.step(number).action()].as_str(), number);
    }
    let topics: Vec<_> = latest_numbers.keys().copied().collect();
    for topics in topics.chunks(TOPICS_PER_GET) {
        for (topic, value) in topics.iter().zip(values.get(topics)?) {
            let value = value.with_context(|| format!("{topic} has no value"))?;
            let found = check_message(script, topic.as_bytes(), &value)?.0.sequence;
            let latest = latest_numbers[topic];
            ensure!(found + depth as u64 > latest, "{topic} has write {found} and not {latest}");
        }
    }
    Ok(())
}

fn per_message(start: Instant, count: u64) -> Sample {
    Sample::of(start.elapsed().as_nanos() as f64 / count as f64)
}
