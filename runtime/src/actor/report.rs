//! What a system and its actors add to their process's [report](crate::inspect).

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::Actor;
use super::cell::Cell;
use super::system_state::{Resident, SystemState};
use crate::inspect::GuestRows;
use crate::inspect::report::WorkerRow;
use crate::service::meter::add;
use crate::types::Cause;

/// So many unnamed actors of one system get a row of their own.
const MOST_UNNAMED: usize = 1000;

/// A sum of times, which one thread starts and stops and any reads. It is relaxed: only a report.
///
/// While it runs it holds the sum less the time of its start, which is negative.
#[derive(Debug, Default)]
pub(crate) struct Stopwatch(AtomicI64);

/// More than any sum, which is at most the time since the first call.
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

    fn read_ns(&self) -> u64 {
        let value = self.0.load(Relaxed);
        (if value < 0 { value + now_ns() } else { value }) as u64
    }
}

/// The messages that unnamed actors have handled and sent, and their busy and throttled times.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally([u64; 4]);

impl Tally {
    pub(crate) fn add(&mut self, other: Self) {
        for (sum, term) in self.0.iter_mut().zip(other.0) {
            add(sum, term);
        }
    }
}

impl<A: Actor> Cell<A> {
    /// What it adds to its system's row, even after its end, so that those counts never fall.
    pub(crate) fn tally(&self) -> Tally {
        let (core, count) = (&self.core, |count: &AtomicU64| count.load(Relaxed));
        match core.reference.address() {
            Some(_) => Tally::default(),
            None => Tally([
                count(&self.handled),
                count(&self.sent),
                core.busy.read_ns(),
                core.throttled.read_ns(),
            ]),
        }
    }

    pub(crate) fn row(&self) -> WorkerRow {
        let (core, mut row) = (&self.core, WorkerRow::new(self.core.reference.clone()));
        let stats = &mut row.stats;
        (stats.received, stats.sent) = (self.handled.load(Relaxed), self.sent.load(Relaxed));
        [stats.queued, stats.most_queued] = self.mailbox.depths().map(u64::from);
        (stats.busy_ns, stats.throttled_ns) = (core.busy.read_ns(), core.throttled.read_ns());
        // One that is paused runs no handler, so its lock is free.
        if core.throttled.0.load(Relaxed) < 0
            && let Some(body) = self.body.try_lock()
        {
            let pauses = body.state.rare.iter().flat_map(|rare| &rare.pauses);
            let receivers = pauses.filter(|(_, lapse)| lapse.is_some());
            row.waits.extend(receivers.map(|(&receiver, _)| (Cause::Room, Some(receiver))));
        }
        row
    }
}

impl GuestRows for SystemState {
    fn add_rows(&self, rows: &mut HashMap<u64, WorkerRow>, reached: &HashSet<u64>) {
        let Some(mut own) = rows.remove(&self.endpoint.number()) else { return };
        let registry = self.registry.lock();
        let (residents, mut tally) =
            (Vec::from_iter(registry.residents.values().cloned()), registry.ended);
        drop(registry);
        let (mut calls, mut unnamed) = (HashMap::<_, Vec<_>>::default(), 0);
        for (caller, callee) in self.calls.waits() {
            calls.entry(caller).or_default().push((Cause::Reply, Some(callee)));
        }
        own.waits.extend(calls.remove(&None).into_iter().flatten());
        add(
            &mut own.stats.dropped,
            self.undecodable.load(Relaxed) + self.undelivered.load(Relaxed),
        );
        for task in residents.into_iter().filter_map(Resident::into_task) {
            let (number, mut row) = (task.core().number(), task.row());
            row.waits.extend(calls.remove(&Some(number)).into_iter().flatten());
            tally.add(task.tally());
            let is_named = row.stats.reference.address().is_some();
            let is_of_note = row.stats.queued > 0
                || !row.waits.is_empty()
                || reached.contains(&number)
                || task.core().thread.is_some()
                || self.scheduler.is_running(number);
            unnamed += usize::from(is_of_note && !is_named);
            if is_named || is_of_note && unnamed <= MOST_UNNAMED {
                rows.insert(number, row);
            } else {
                add(&mut own.stats.queued, row.stats.queued);
            }
        }
        // A message for an actor counts there, and not again by the ring that it took.
        let [received, sent, busy_ns, throttled_ns] = tally.0;
        (own.stats.received, own.stats.sent, own.stats.busy_ns) = (received, sent, busy_ns);
        add(&mut own.stats.throttled_ns, throttled_ns);
        rows.insert(self.endpoint.number(), own);
    }
}
