//! What a system and its actors add to their process's [report](crate::inspect).

use std::sync::LazyLock;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::Actor;
use super::cell::{Cell, Task};
use super::registry::Presence;
use super::system_state::SystemState;
use crate::inspect::GuestRows;
use crate::inspect::report::WorkerRow;
use crate::service::meter::add;
use crate::types::Cause;

/// At most this many unnamed actors of one system get a row of their own.
const MOST_UNNAMED: usize = 1000;

/// A sum of times, which one thread starts and stops and any thread reads. Relaxed everywhere: the sum
/// is only a report.
///
/// A running stopwatch holds the sum minus the [`now_ns`] of its start, which is negative.
#[derive(Debug, Default)]
pub(crate) struct Stopwatch(AtomicI64);

/// A clock with an offset that makes each reading larger than any sum.
fn now_ns() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as i64 + (1 << 62)
}

impl Stopwatch {
    pub(crate) fn set_running(&self, is_running: bool) {
        match (self.0.load(Relaxed), is_running) {
            (sum @ 0.., true) => self.0.store(sum - now_ns(), Relaxed),
            (started @ ..0, false) => self.0.store(started + now_ns(), Relaxed),
            _ => {}
        }
    }

    pub(crate) fn add(&self, time: Duration) {
        self.0.fetch_add(time.as_nanos() as i64, Relaxed);
    }

    fn is_running(&self) -> bool {
        self.0.load(Relaxed) < 0
    }

    fn read_ns(&self) -> u64 {
        let value = self.0.load(Relaxed);
        (if value < 0 { value + now_ns() } else { value }) as u64
    }
}

/// The counters of unnamed actors, summed for their system's row.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    handled: u64,
    sent: u64,
    busy_ns: u64,
    throttled_ns: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, other: Self) {
        add(&mut self.handled, other.handled);
        add(&mut self.sent, other.sent);
        add(&mut self.busy_ns, other.busy_ns);
        add(&mut self.throttled_ns, other.throttled_ns);
    }
}

impl<A: Actor> Cell<A> {
    /// What the actor adds to its system's row, even after its end, so that those counts never fall.
    pub(crate) fn tally(&self) -> Tally {
        if self.header.reference.address().is_some() {
            return Tally::default();
        }
        Tally {
            handled: self.handled.load(Relaxed),
            sent: self.sent.load(Relaxed),
            busy_ns: self.header.busy.read_ns(),
            throttled_ns: self.header.throttled.read_ns(),
        }
    }

    pub(crate) fn row(&self) -> WorkerRow {
        let header = &self.header;
        let mut row = WorkerRow::new(header.reference.clone());
        row.stats.received = self.handled.load(Relaxed);
        row.stats.sent = self.sent.load(Relaxed);
        let mailbox = self.mailbox.snapshot();
        row.stats.queued = mailbox.queued.into();
        row.stats.most_queued = mailbox.most_queued.into();
        row.stats.busy_ns = header.busy.read_ns();
        row.stats.throttled_ns = header.throttled.read_ns();
        // A paused actor runs no handler, so the lock of its body is free.
        if header.throttled.is_running()
            && let Some(body) = self.body.try_lock()
            && let Some(extras) = &body.state.extras
        {
            for (&receiver, deadline) in &extras.pauses {
                if deadline.is_some() {
                    row.waits.push((Cause::Room, Some(receiver)));
                }
            }
        }
        row
    }
}

impl GuestRows for SystemState {
    fn add_rows(&self, rows: &mut HashMap<u64, WorkerRow>, reached: &HashSet<u64>) {
        let Some(mut system_row) = rows.remove(&self.endpoint.number()) else { return };
        let registry = self.registry.lock();
        let actors: Vec<Presence> = registry.actors.values().cloned().collect();
        let mut tally = registry.ended;
        drop(registry);

        // By the calling actor's number, or `None` for the calls of threads.
        let mut calls = HashMap::<Option<u64>, Vec<_>>::default();
        for (caller, callee) in self.calls.waits() {
            calls.entry(caller).or_default().push((Cause::Reply, Some(callee)));
        }
        system_row.waits.extend(calls.remove(&None).unwrap_or_default());
        let dropped = self.undecodable.load(Relaxed) + self.undelivered.load(Relaxed);
        add(&mut system_row.stats.dropped, dropped);

        let mut unnamed_rows = 0;
        for task in actors.into_iter().filter_map(Presence::into_task) {
            let number = task.header().number();
            let mut row = task.row();
            row.waits.extend(calls.remove(&Some(number)).unwrap_or_default());
            tally.add(task.tally());
            if row.stats.reference.address().is_some() {
                rows.insert(number, row);
            } else if unnamed_rows < MOST_UNNAMED && self.is_of_interest(&*task, &row, reached) {
                unnamed_rows += 1;
                rows.insert(number, row);
            } else {
                add(&mut system_row.stats.queued, row.stats.queued);
            }
        }

        // A message for an actor is counted by the actor, and not again by the system's ring.
        system_row.stats.received = tally.handled;
        system_row.stats.sent = tally.sent;
        system_row.stats.busy_ns = tally.busy_ns;
        add(&mut system_row.stats.throttled_ns, tally.throttled_ns);
        rows.insert(self.endpoint.number(), system_row);
    }
}

impl SystemState {
    /// Whether an unnamed actor is worth a row of its own.
    fn is_of_interest(&self, task: &dyn Task, row: &WorkerRow, reached: &HashSet<u64>) -> bool {
        let header = task.header();
        row.stats.queued > 0
            || !row.waits.is_empty()
            || reached.contains(&header.number())
            || header.thread.is_some()
            || self.scheduler.is_running(header.number())
    }
}
