//! What the controller and its children say to each other, a line of JSON at a time.
//!
//! A child gets a [`Setup`] and then [`Order`]s, and answers each with one [`Answer`].

use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::actors::Trial;
use crate::cpus::Cpus;
use crate::payload::Size;
use crate::systems::System;

/// How long anything but the measured work may take.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The part that a child plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Role {
    Lead,
    Follower,
    /// A third process that the system needs.
    Service,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lead => "lead",
            Self::Follower => "follower",
            Self::Service => "service",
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
}

/// All that a child needs to make its end of the link.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Setup {
    pub role: Role,
    pub system: System,
    pub wait: Wait,
    pub size: Size,
    pub cpus: Cpus,
    /// An empty folder in memory, which the controller removes.
    pub folder: PathBuf,
    /// A folder on disk that lasts for the whole run.
    pub inputs: PathBuf,
}

/// One side's part in a step.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Order {
    /// The other side is ready to be connected to.
    Connect,
    /// Make round trips against an `Echo`, and read the clock only at the ends.
    Ping(Duration),
    /// The same, but time each one.
    TimedPing(Duration),
    Echo,
    /// Send to a `Drain` as fast as it takes them.
    Stream(Duration),
    Drain,
    /// Send to a `TimePaced` by the timetable.
    Pace(Timetable),
    TimePaced(Timetable),
    /// Open so many senders, and send one message from each to a `HearSenders`.
    Open(usize),
    HearSenders(usize),
    /// Run a trial alone, scaled to take about so long, while the other side has a `Rest`.
    Trial(Trial, Duration),
    Rest,
    /// Do your part of the [work across hosts](crate::payload::Across), for about so long.
    Across(Duration),
    /// Make the input of a job that is scaled to this pass.
    Generate(Duration),
    /// Be one rank of that job.
    Job {
        pass: Duration,
        wants_memory: bool,
    },
}

/// When paced messages are due, by [`clock::now`](crate::clock::now).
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

/// What a pass found. An order that measures nothing answers with the default.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Sample {
    /// In the unit of the workload.
    pub cost: f64,
    /// The buckets of a histogram: nanoseconds, and how many messages took so long.
    pub latencies: Vec<(u64, u64)>,
    pub cpu_percent: Option<f64>,
    /// Of results that every system must agree on.
    pub digest: Option<f64>,
}

impl Sample {
    pub fn of(cost: f64) -> Self {
        Self { cost, ..Self::default() }
    }
}

/// A sample, or why the child gave up.
pub type Answer = Result<Sample, String>;

/// One end of the socket between the controller and a child. The two speak by turns, so nothing is
/// ever left in the buffer, and the descriptor can be polled.
pub struct Channel(BufReader<UnixStream>);

impl Channel {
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

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}
