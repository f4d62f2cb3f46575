//! A look at a running system: every process, worker, link and group, with its counters.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! let snapshot = nearwire::Domain::join()?.inspect(Duration::from_secs(1))?;
//! for worker in snapshot.workers.iter().filter(|worker| worker.queued > 0) {
//!     println!("{:?} has {} waiting", worker.reference.address(), worker.queued);
//! }
//! # Ok::<(), nearwire::Error>(())
//! ```
//!
//! The counters are always on, and count from the start of their worker or link. Each process answers on
//! its service thread, so no worker takes part, and a busy or stuck one shows like any other.

// The service's meters keep the counters. `own_report` makes one process's `report` of them, and `exchange`
// carries reports between processes. `collect` asks for all reports, and `merge` makes one snapshot of them.
// `measuring` switches on the one thing that is not always counted: `delays`.

mod collect;
mod delays;
pub(crate) mod exchange;
mod group_encoding;
pub(crate) mod groups;
pub(crate) mod measuring;
mod merge;
mod own_report;
pub(crate) mod report;

use std::time::Instant;

use foldhash::HashMap;

pub use delays::Delays;
pub(crate) use exchange::Inspection;
pub use groups::{GroupStats, SubscriberStats};
pub use measuring::DelayMeasurement;
pub(crate) use measuring::DelayRequests;
#[cfg(feature = "actors")]
pub(crate) use own_report::GuestRows;

pub use crate::group::meter::PublisherStats;
pub use crate::types::Cause;
use crate::types::reference::ProcessId;
use crate::types::{journal_info, unnamed};
use crate::{Address, Reference};

/// All that was seen at one time. See [`Domain::inspect`](crate::Domain::inspect).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// When the processes were asked.
    pub time: Instant,
    /// By host, this one first, and then by pid.
    pub processes: Vec<ProcessStats>,
    /// By address, and then the unnamed. An unnamed actor on a pool is among them only while it runs, waits
    /// or has messages queued or a ring, and 1,000 of a system at most. All unnamed ones count as their system too.
    pub workers: Vec<WorkerStats>,
    /// Between actors of one system there are none, and those of two systems share their systems' link.
    pub links: Vec<LinkStats>,
    /// By address.
    pub groups: Vec<GroupStats>,
    /// Each process's place in `processes`.
    places: HashMap<ProcessId, usize>,
}

impl Snapshot {
    /// The process that a worker is in, unless that has ended or is out of sight.
    pub fn process_of(&self, worker: &Reference) -> Option<&ProcessStats> {
        self.processes.get(*self.places.get(&worker.incarnation().process)?)
    }

    /// What to show people for a worker: its address, or else its program, its pid and its number in that process,
    /// as in `camera[4711]#1`. The text is not escaped.
    pub fn display_name(&self, worker: &Reference) -> String {
        match (worker.address(), self.process_of(worker)) {
            (Some(address), _) => address.to_string(),
            (None, Some(process)) => {
                unnamed::display_name(worker.incarnation(), &process.program, process.pid)
            }
            (None, None) => unnamed::display_name(worker.incarnation(), "", None),
        }
    }
}

/// Whether a process has answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProcessState {
    /// The process has answered.
    #[default]
    Running,
    /// The kernel says that a signal or a debugger has stopped it.
    Stopped,
    /// The process has not answered in the time given. It may be frozen, or stopped on another host.
    Silent,
}

impl ProcessState {
    /// One word, such as `stopped`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::Silent => "silent",
        }
    }
}

/// A process. Unless it is running, its blobs are unknown, and of its workers only what their names and
/// their peers' links say.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProcessStats {
    /// What tells it from all others, on any host and in any PID namespace.
    pub id: String,
    /// Its host, unless that is this one.
    pub host: Option<String>,
    /// Its pid there, unless that is in a PID namespace out of sight.
    pub pid: Option<u32>,
    /// What the kernel calls its program, or nothing if that is unknown.
    pub program: String,
    /// Whether it has answered.
    pub state: ProcessState,
    /// Its blob budget.
    pub budget_bytes: u64,
    /// The size of its pools' segments.
    pub pooled_bytes: u64,
    /// The part of that in blobs which someone holds.
    pub used_bytes: u64,
    /// The size of all its loans. A blob counts once for each.
    pub lent_bytes: u64,
}

/// What kind of worker it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// One with an inbox of its own.
    Plain,
    /// An actor.
    Actor,
    /// The worker whose links a system's actors share.
    System,
}

impl Kind {
    /// One word, such as `actor`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Actor => "actor",
            Self::System => "system",
        }
    }

    fn of(worker: &Reference) -> Self {
        match worker.guest() {
            None => Self::Plain,
            Some(_) if worker.is_system() => Self::System,
            Some(_) => Self::Actor,
        }
    }
}

/// A worker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkerStats {
    /// Its incarnation, which also says where it has asked for its rings to be.
    pub reference: Reference,
    /// Its process's place in [`Snapshot::processes`].
    pub process: usize,
    /// What kind it is.
    pub kind: Kind,
    /// The nodes on which the kernel has found pages of the rings to it, in the last ten seconds.
    pub nodes: Vec<u32>,
    /// How many messages it has finished.
    pub received: u64,
    /// The size of all that have come to it, with their blobs. An actor's bytes are its system's.
    pub received_bytes: u64,
    /// How many it has sent. One that is published counts for each subscriber.
    pub sent: u64,
    /// Their size, with their blobs.
    pub sent_bytes: u64,
    /// How many wait for it, with those that a plain worker is handling or [holds](crate::Message::hold).
    pub queued: u64,
    /// The greatest value of `queued` that was seen.
    pub most_queued: u64,
    /// How many it has dropped at a full ring, or missed as a lossy subscriber; for a system, how many
    /// could not be delivered.
    pub dropped: u64,
    /// How long it has waited for room or for its blob budget, or been paused.
    pub throttled_ns: u64,
    /// Its time in handlers. For an actor on a pool it is sampled each millisecond. For a plain worker it is
    /// the time with a message unfinished, sampled each second and at each look.
    pub busy_ns: u64,
    /// The blobs that it has been lent over its open links, and not handed back.
    pub held_bytes: u64,
    /// The blobs that it has lent over its open links, and not got back.
    pub lent_bytes: u64,
    /// What it is waiting for.
    pub waits: Vec<Waiting>,
    /// What it holds, if it is a journal.
    pub journal: Option<Box<journal_info::Info>>,
}

impl WorkerStats {
    pub(crate) fn new(reference: Reference) -> Self {
        Self {
            kind: Kind::of(&reference),
            reference,
            process: 0,
            nodes: Vec::new(),
            received: 0,
            received_bytes: 0,
            sent: 0,
            sent_bytes: 0,
            queued: 0,
            most_queued: 0,
            dropped: 0,
            throttled_ns: 0,
            busy_ns: 0,
            held_bytes: 0,
            lent_bytes: 0,
            waits: Vec::new(),
            journal: None,
        }
    }
}

/// One wait of a worker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waiting {
    /// Why.
    pub cause: Cause,
    /// For whom, if for anyone who can be seen.
    pub worker: Option<Reference>,
}

/// All rings from one worker to another, or all on which it publishes to that one in one group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LinkStats {
    /// The sender, which may have ended.
    pub from: Reference,
    /// The receiver.
    pub to: Reference,
    /// The group, if the sender has said.
    pub group: Option<Address>,
    /// The nodes on which the kernel has found its pages.
    pub nodes: Vec<u32>,
    /// How many messages were sent.
    pub messages: u64,
    /// Their size, with their blobs.
    pub bytes: u64,
    /// How many are not finished.
    pub queued: u64,
    /// The greatest value of `queued` that was seen. The queue is measured when the sender runs out of
    /// known room, when the receiver wakes, each second, and at each look.
    pub most_queued: u64,
    /// How many were dropped or missed.
    pub dropped: u64,
    /// How long the sender has waited for room.
    pub throttled_ns: u64,
    /// The blobs that were lent over it, and are not back.
    pub lent_bytes: u64,
    /// Its delays since the measuring of them began, while that goes on.
    pub delays: Delays,
}

impl LinkStats {
    pub(crate) fn new(from: Reference, to: Reference) -> Self {
        Self {
            from,
            to,
            group: None,
            nodes: Vec::new(),
            messages: 0,
            bytes: 0,
            queued: 0,
            most_queued: 0,
            dropped: 0,
            throttled_ns: 0,
            lent_bytes: 0,
            delays: Delays::default(),
        }
    }
}
