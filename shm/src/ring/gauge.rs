use nearwire_numa::Pages;

use super::*;
use crate::atomic::Ordering::Relaxed;
use crate::{Error, preamble};

const DROPPED: usize = WRITTEN + 64;
const THROTTLED: usize = WRITTEN + 72;
const MOST_QUEUED: usize = WRITTEN + 80;
const ACTIONS: usize = WRITTEN + 96;
const MISSED: usize = READ + 24;
const COPIED: usize = READ + 32;

/// A ring's counters, for any thread of either end's process.
///
/// Every access is relaxed: they are only reports, and the ring never acts on one. For the same reason a
/// peer that scribbles on them makes only the report wrong.
#[derive(Debug)]
pub struct Gauge {
    own: Segment,
    /// The shared ring that goes with it.
    shared: Option<Segment>,
}

/// What a [`Gauge`] shows.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// The number of the last message that was committed.
    pub sent: u64,
    /// The size of all those messages.
    pub bytes: u64,
    /// The number of the last that the reader has finished.
    pub finished: u64,
    /// The most that were [noted](Gauge::note_queued) as waiting.
    pub most_queued: u64,
    /// How many the writer has dropped.
    pub dropped: u64,
    /// How many the reader has found overwritten.
    pub missed: u64,
    /// The number of the last that it has copied out of a lossy ring.
    pub copied: u64,
    /// How many actions the table behind the ring has, if there is one.
    pub actions: u64,
    /// How long the writer has waited for room.
    pub throttled_ns: u64,
}

impl Gauge {
    /// Takes two lines away from the ends, once.
    pub fn read(&self) -> Reading {
        let load = |offset| self.own.word(offset).load(Relaxed);
        // What the shared ring has counted since this reader joined.
        let count = |offset: usize| {
            let total = self.shared.as_ref().map_or(0, |shared| shared.word(offset).load(Relaxed));
            let [from, until] =
                [SHARED_FROM, SHARED_UNTIL].map(|start| load(start + offset - SENT));
            load(offset).wrapping_add(total.min(until).saturating_sub(from))
        };
        Reading {
            sent: count(SENT),
            bytes: count(BYTES),
            finished: load(FINISHED),
            most_queued: load(MOST_QUEUED),
            dropped: load(DROPPED),
            missed: load(MISSED),
            copied: load(COPIED),
            actions: load(ACTIONS),
            throttled_ns: load(THROTTLED),
        }
    }

    /// Raises the high mark.
    pub fn note_queued(&self, count: u64) {
        // The load spares the writer's line a store that changes nothing.
        if count > self.own.word(MOST_QUEUED).load(Relaxed) {
            self.own.word(MOST_QUEUED).fetch_max(count, Relaxed);
        }
    }

    /// For the writer: counts a message that was dropped.
    pub fn add_dropped(&self) {
        self.add(DROPPED, 1);
    }

    /// For the reader: counts messages that were overwritten.
    pub fn add_missed(&self, count: u64) {
        self.add(MISSED, count);
    }

    /// Adds to a count that only one end writes, which therefore needs no locked instruction.
    fn add(&self, offset: usize, count: u64) {
        let word = self.own.word(offset);
        // Relaxed, both: the count guards no data.
        word.store(word.load(Relaxed).wrapping_add(count), Relaxed);
    }

    /// Notes a message that can no longer be overwritten.
    pub fn note_copied(&self, sequence: u64) {
        self.own.word(COPIED).store(sequence, Relaxed);
    }

    /// For the writer: notes how many actions the table behind the ring has.
    pub fn note_actions(&self, count: u64) {
        self.own.word(ACTIONS).store(count, Relaxed);
    }

    /// Counts a wait for room.
    pub fn add_throttled(&self, nanoseconds: u64) {
        self.own.word(THROTTLED).fetch_add(nanoseconds, Relaxed);
    }

    /// Maps every page that a ring which was [opened lazily](Segment::open_lazily) has so far.
    pub fn populate(&self) -> Result<(), Error> {
        for segment in self.shared.iter().chain([&self.own]) {
            allocated(segment).populate()?;
        }
        Ok(())
    }

    /// Asks the kernel on which nodes the ring's pages are.
    pub fn nodes(&self) -> Result<Vec<u32>, Error> {
        allocated(self.shared.as_ref().unwrap_or(&self.own)).nodes()
    }
}

/// A ring's segment, having been told how much of it the writer has allocated.
fn allocated(segment: &Segment) -> &Segment {
    segment.note_allocated(segment.word(ALLOCATED).load(Relaxed) as usize);
    segment
}

impl Writer {
    /// Its counters, with those of the shared ring that its reader is to join.
    pub fn gauge(&self, shared: Option<&shared::Writer>) -> Gauge {
        Gauge { own: self.segment.share(), shared: shared.map(|shared| shared.segment().share()) }
    }
}

impl Reader {
    /// Its counters.
    pub fn gauge(&self) -> Gauge {
        let shared = self.shared.as_ref().map(|view| view.records.share());
        Gauge { own: self.own.share(), shared }
    }

    /// A view for another thread to notice that this ring is stuck.
    pub fn probe(&self) -> Probe {
        Probe { gauge: self.gauge(), stuck_at: None }
    }

    /// Asks the kernel where the pages are of the ring that the next record is in.
    pub fn pages(&self) -> Result<Pages, Error> {
        allocated(self.segment()).pages()
    }
}

/// Watches a ring's control words from outside. It writes nothing.
#[derive(Debug)]
pub struct Probe {
    gauge: Gauge,
    /// The read positions at the last look, if records were waiting then.
    stuck_at: Option<[u64; 2]>,
}

impl Probe {
    /// How much memory the ring takes, by its writer's word.
    pub fn allocated_bytes(&self) -> usize {
        allocated(&self.gauge.own).used_bytes()
    }

    /// Whether the ring is damaged, or a record has waited in it since the previous call.
    pub fn is_stuck(&mut self) -> bool {
        let Gauge { own, shared } = &self.gauge;
        // Relaxed: the answer only prompts the reader to look for itself.
        let load = |segment: &Segment, offset| segment.word(offset).load(Relaxed);
        let read = [load(own, READ), load(own, SHARED_READ)];
        let is_waiting = load(own, WRITTEN) != read[0]
            || shared
                .as_ref()
                .is_some_and(|shared| load(shared, WRITTEN).min(load(own, SHARED_END)) > read[1]);
        let before = std::mem::replace(&mut self.stuck_at, is_waiting.then_some(read));
        is_waiting && before == Some(read) || preamble::check(own, MAGIC).is_err()
    }
}
