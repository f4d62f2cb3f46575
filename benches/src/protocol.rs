//! What the controller and its children say to each other, a line of JSON at a time.
//!
//! A child gets a [`Setup`] and then [`Request`]s, and answers each with one [`Response`]. The C
//! programs in `systems` search this JSON for names, as do the scripts in `benches/python`, so a name
//! that changes here must change there.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::os::cpus::Cpus;
use crate::scenario::{ActorBenchmark, Scenario, System};

/// How long anything but the measured work may take.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Which of the processes of an entry a child is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Role {
    /// The side that sends first. It is also started first.
    Lead,
    Follower,
    /// A third process, such as a broker or Aeron's driver. It gets no requests.
    Daemon,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lead => "lead",
            Self::Follower => "follower",
            Self::Daemon => "daemon",
        }
    }

    /// The side that this one talks to.
    pub fn other(self) -> Self {
        if self == Self::Lead { Self::Follower } else { Self::Lead }
    }
}

/// How a side waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Wait {
    Spin,
    /// With the processor's `pause` between polls, as a bare spin is usually written.
    SpinOnPause,
    /// As the system does with no option set.
    Default,
    Sleep,
    /// In Python's event loop.
    Asyncio,
}

/// All that a child needs to know in order to connect to the other side.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Setup {
    pub role: Role,
    pub system: System,
    pub wait: Wait,
    pub scenario: Scenario,
    pub cpus: Cpus,
    /// An empty folder in memory, which the children of one entry share. The controller removes it.
    pub folder: PathBuf,
    /// A folder on disk that lasts for the whole run.
    pub inputs: PathBuf,
    /// For a scenario that syncs: an empty folder on the chosen disk. The controller removes it.
    pub data: Option<PathBuf>,
    /// The interpreter for a system that is used from Python.
    pub python: PathBuf,
}

impl Setup {
    /// The folder in which nearwire's processes find each other.
    pub fn rendezvous(&self) -> PathBuf {
        self.folder.join("rendezvous")
    }

    pub fn data_folder(&self) -> Result<&Path> {
        self.data.as_deref().context("the scenario has no folder on disk")
    }
}

/// What the controller asks of one side. Where there is a duration, it is the length of the pass.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Request {
    /// Connect to the other side, which is now ready.
    Connect,
    /// Make round trips against an `Echo`, and read the clock only before and after them all.
    Ping(Duration),
    /// As `Ping`, but time each round trip.
    TimedPing(Duration),
    /// Send each message back, until the last.
    Echo,
    /// Send to a `Drain` as fast as it receives.
    Stream(Duration),
    /// Receive until the last message, and acknowledge that one.
    Drain,
    /// Send each message to a `TimePaced` when it is due.
    Pace(Timetable),
    /// Receive, and time each message from when it was due.
    TimePaced(Timetable),
    /// Open so many senders, and send one message from each to a `ReceiveFromSenders`.
    OpenSenders(usize),
    /// Receive one message from each of so many new senders.
    ReceiveFromSenders(usize),
    /// Run a benchmark of actors alone, while the other side has a `Rest`.
    Actors(ActorBenchmark, Duration),
    /// Respond at once.
    Rest,
    /// Do this side's part of the [`BridgeScenario`](crate::scenario::BridgeScenario).
    Bridge(Duration),
    /// Make the input of a job, a command or a reader, in an amount that is scaled to the pass.
    GenerateInput(Duration),
    /// Do this side's part of the job or the command, on that input.
    Job { pass: Duration, cost: JobCost },
    /// Do this side's part of the [`Task`](crate::scenario::storage::Task).
    Storage(Duration),
    /// Read back and check what the last `Storage` wrote.
    Verify,
}

/// Which cost of a job or a command a side responds with.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum JobCost {
    Time,
    PeakMemory,
}

/// When paced messages are due, by [`clock::now`](crate::os::clock::now).
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Timetable {
    pub start: Duration,
    pub interval: Duration,
    pub count: u32,
}

impl Timetable {
    pub fn due(self, sequence: u32) -> Duration {
        self.start + self.interval * sequence
    }
}

/// What one side found in one pass. A request that measures nothing gets the default.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Sample {
    /// The figure of the pass, in the unit of the case's measurement.
    pub cost: f64,
    /// The buckets of a histogram: nanoseconds, and how many messages took so long.
    pub latencies: Vec<(u64, u64)>,
    /// The share of a core that a paced receiver took.
    pub cpu_percent: Option<f64>,
    /// A sum over a job's results, on which all systems must agree.
    pub checksum: Option<f64>,
}

impl Sample {
    pub fn of(cost: f64) -> Self {
        Self { cost, ..Self::default() }
    }
}

/// A sample, or why the child failed.
pub type Response = Result<Sample, String>;

/// One end of the socket between the controller and a child. The two speak by turns, so nothing is
/// ever left in the buffer, and the descriptor can be polled.
pub struct ControlSocket(BufReader<UnixStream>);

impl ControlSocket {
    pub fn new(socket: UnixStream) -> Self {
        Self(BufReader::new(socket))
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        Ok(self.0.get_mut().write_all(line.as_bytes())?)
    }

    pub fn recv<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        ensure!(self.0.read_line(&mut line)? > 0, "the control socket was closed");
        Ok(serde_json::from_str(&line)?)
    }
}

impl AsFd for ControlSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}
