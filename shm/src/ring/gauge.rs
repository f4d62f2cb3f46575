use super::*;
use crate::atomic::Ordering::Relaxed;
use crate::{Error, Segment};

const DROPPED: usize = WRITTEN + 24;
const THROTTLED: usize = WRITTEN + 32;
const MOST_QUEUED: usize = WRITTEN + 40;
const MISSED: usize = READ + 16;
const COPIED: usize = READ + 24;

/// A ring's counters, for any thread of either end's process.
///
/// Every access is relaxed: they are only reports, and the ring never acts on one. For the same reason a
/// peer that scribbles on them makes only the report wrong.
#[derive(Debug)]
pub struct Gauge(pub(super) Segment);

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
    /// How long the writer has waited for room.
    pub throttled_ns: u64,
}

impl Gauge {
    /// Takes two lines away from the ends, once.
    pub fn read(&self) -> Reading {
        let load = |offset| self.0.word(offset).load(Relaxed);
        Reading {
            sent: load(SENT),
            bytes: load(BYTES),
            finished: load(FINISHED),
            most_queued: load(MOST_QUEUED),
            dropped: load(DROPPED),
            missed: load(MISSED),
            copied: load(COPIED),
            throttled_ns: load(THROTTLED),
        }
    }

    /// Raises the high mark.
    pub fn note_queued(&self, count: u64) {
        // The load spares the writer's line a store that changes nothing.
        if count > self.0.word(MOST_QUEUED).load(Relaxed) {
            self.0.word(MOST_QUEUED).fetch_max(count, Relaxed);
        }
    }

    /// Counts a message that was dropped.
    pub fn add_dropped(&self) {
        self.0.word(DROPPED).fetch_add(1, Relaxed);
    }

    /// Counts messages that were overwritten.
    pub fn add_missed(&self, count: u64) {
        self.0.word(MISSED).fetch_add(count, Relaxed);
    }

    /// Notes a message that can no longer be overwritten.
    pub fn note_copied(&self, sequence: u64) {
        self.0.word(COPIED).store(sequence, Relaxed);
    }

    /// Counts a wait for room.
    pub fn add_throttled(&self, nanoseconds: u64) {
        self.0.word(THROTTLED).fetch_add(nanoseconds, Relaxed);
    }

    /// Maps every page of a ring that was [opened lazily](Segment::open_lazily).
    pub fn populate(&self) -> Result<(), Error> {
        self.0.populate()
    }

    /// Asks the kernel on which nodes the ring's pages are.
    pub fn nodes(&self) -> Result<Vec<u32>, Error> {
        self.0.nodes()
    }
}

impl Writer {
    /// Its counters.
    pub fn gauge(&self) -> Gauge {
        Gauge(self.segment().share())
    }
}

impl Reader {
    /// Its counters.
    pub fn gauge(&self) -> Gauge {
        Gauge(self.segment().share())
    }
}
