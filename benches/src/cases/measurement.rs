//! What a case measures, in which unit, and for how long.

use std::time::Duration;

use crate::scenario::ActorBenchmark;
use crate::scenario::storage::LargeCost;

/// The figure that each round of a case gives. The controller's `passes` has the requests for each.
#[derive(Clone, Copy, Debug)]
pub enum Measurement {
    /// Nanoseconds per round trip.
    RoundTrip,
    /// Nanoseconds per message, until the receiver has checked the last.
    Stream,
    /// As `Stream`, with passes so long that `top` refreshes during each.
    LongStream,
    /// As `Stream`, but per message that reaches one of so many subscribers.
    FanOut(usize),
    /// Nanoseconds from when a message was due until the receiver has checked it: the median of
    /// each pass.
    Paced,
    /// As `Paced`, but at so many messages a second, from a sender that never sleeps.
    Delay { per_second: u32 },
    /// Nanoseconds from opening a sender until the receiver has checked its first message.
    FirstMessage,
    /// Bytes per link, in both processes together.
    LinkMemory,
    /// Nanoseconds of CPU per second, in the busier process.
    Idle,
    /// The cost that the benchmark names.
    Actors(ActorBenchmark),
    /// The higher of the two sides' figures, for the scenarios between hosts that time themselves.
    Bridge,
    /// Nanoseconds for each item of a job or a command, until both sides are done.
    JobTime,
    /// Peak bytes: of both sides together for each item of a job, or of a command's process.
    JobMemory,
    /// Nanoseconds for each message or value that is stored or read, at the slower side.
    Storage,
    /// The same, in passes that are long enough to include the pauses in which a store tidies its files.
    LongStorage,
    /// Nanoseconds for a restart or a seek, or the journal's peak bytes.
    LargeJournal(LargeCost),
}

/// How often a case is measured, and for how long each time.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub rounds: usize,
    pub pass: Duration,
}

impl Measurement {
    pub fn unit(self) -> &'static str {
        match self {
            Self::LinkMemory | Self::JobMemory | Self::Actors(ActorBenchmark::Memory) => "bytes",
            Self::LargeJournal(LargeCost::PeakMemory) => "bytes",
            _ => "ns",
        }
    }

    /// The schedule of a full run.
    pub fn schedule(self) -> Schedule {
        let (rounds, pass_ms) = match self {
            Self::RoundTrip => (100, 20),
            // Long enough to fill the largest buffer of any system several times.
            Self::Stream => (100, 50),
            Self::LongStream => (40, 1000),
            Self::FanOut(_) => (40, 50),
            Self::Paced => (20, 500),
            // Many short passes, so that most of them miss the machine's hiccups.
            Self::Delay { .. } => (60, 50),
            Self::FirstMessage => (100, 0),
            Self::LinkMemory => (5, 0),
            Self::Idle => (9, 1000),
            Self::Actors(ActorBenchmark::Memory) => (1, 1000),
            Self::Actors(ActorBenchmark::Death) => (9, 500),
            Self::Actors(_) => (40, 20),
            Self::Bridge => (5, 2000),
            Self::JobTime => (5, 1000),
            Self::JobMemory | Self::LargeJournal(LargeCost::PeakMemory) => (1, 1000),
            Self::Storage => (20, 200),
            Self::LongStorage => (7, 2000),
            // No more rounds than one launch serves, since each launch fills a journal.
            Self::LargeJournal(_) => (10, 1000),
        };
        Schedule { rounds, pass: Duration::from_millis(pass_ms) }
    }

    /// The schedule with `--quick`.
    pub fn quick_schedule(self) -> Schedule {
        let rounds = match self {
            Self::RoundTrip | Self::Stream | Self::Delay { .. } | Self::FirstMessage => 20,
            Self::LongStream | Self::Paced => 5,
            Self::Idle | Self::Actors(ActorBenchmark::Death) => 3,
            Self::LinkMemory | Self::Actors(ActorBenchmark::Memory) | Self::Bridge => 1,
            Self::FanOut(_) | Self::Actors(_) => 10,
            Self::Storage => 3,
            Self::LongStorage => 1,
            Self::LargeJournal(_) => {
                return Schedule { pass: Duration::from_millis(300), ..self.schedule() };
            }
            // A job's input is scaled to the pass, so a shorter pass makes a smaller job.
            Self::JobTime | Self::JobMemory => {
                return Schedule { rounds: 1, pass: Duration::from_millis(300) };
            }
        };
        Schedule { rounds, ..self.schedule() }
    }

    /// Whether a pass leaves its processes unfit for another, as by raising their peak memory.
    pub fn needs_new_pair_each_round(self) -> bool {
        matches!(self, Self::LinkMemory | Self::Bridge | Self::JobTime | Self::JobMemory)
    }
}
