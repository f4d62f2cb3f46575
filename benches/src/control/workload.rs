//! The kinds of measurement, each as the steps of one pass.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::memory::footprint_bytes;
use super::pair::Pair;
use crate::actors::Trial;
use crate::clock;
use crate::protocol::{Order, Role, Sample, Timetable};

const PACED_INTERVAL: Duration = Duration::from_millis(10);

/// Enough for both sides to get an order and reach their waits.
const SETTLING: Duration = Duration::from_millis(20);

/// Enough to bring rounding to pages down to a kilobyte a link.
const LINKS_PER_PASS: usize = 8;

/// What a case measures.
#[derive(Clone, Copy, Debug)]
pub enum Workload {
    /// Nanoseconds per round trip.
    RoundTrip,
    /// Nanoseconds per message, until the receiver has checked the last.
    Stream,
    /// As `Stream`, with passes so long that each has a look by `top` in it.
    LongStream,
    /// As `Stream`, but per message that reaches one of so many subscribers.
    FanOut(usize),
    /// Nanoseconds from when a message was due until the receiver has checked it: the median of
    /// each pass.
    Paced,
    /// The same under load: at so many messages a second, from a sender that never sleeps.
    Delay { per_second: u32 },
    /// Nanoseconds from opening a sender until the receiver has checked its first message.
    FirstMessage,
    /// Bytes per link, in both processes together. Each round has a new pair.
    LinkMemory,
    /// Nanoseconds of CPU per second, in the busier process.
    Idle,
    /// What the trial says.
    Trial(Trial),
    /// What the side with the higher figure says. Each round has a new pair.
    Across,
    /// Nanoseconds for each item of a job or a chore, until both sides are done. Each round has a new pair.
    JobTime,
    /// The same for the bytes that both have taken at their peaks.
    JobMemory,
}

/// How often a case is measured, and for how long each time.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub rounds: usize,
    pub pass: Duration,
}

impl Workload {
    pub fn unit(self) -> &'static str {
        match self {
            Self::LinkMemory | Self::JobMemory | Self::Trial(Trial::Memory) => "bytes",
            _ => "ns",
        }
    }

    pub fn schedule(self, quick: bool) -> Schedule {
        let (quick_rounds, rounds, pass_ms) = match self {
            Self::RoundTrip => (20, 100, 20),
            // Long enough to fill the largest buffer of any system several times.
            Self::Stream => (20, 100, 50),
            Self::LongStream => (5, 40, 1000),
            Self::FanOut(_) => (10, 40, 50),
            Self::Paced => (5, 20, 500),
            // Many short passes, so that most of them miss the machine's hiccups.
            Self::Delay { .. } => (20, 60, 50),
            Self::FirstMessage => (20, 100, 0),
            Self::LinkMemory => (1, 5, 0),
            Self::Idle => (3, 9, 1000),
            Self::Trial(Trial::Memory) => (1, 1, 1000),
            Self::Trial(Trial::Death) => (3, 9, 500),
            Self::Trial(_) => (10, 40, 20),
            Self::Across => (1, 5, 2000),
            // The pass scales the input.
            Self::JobTime | Self::JobMemory if quick => (1, 1, 300),
            Self::JobTime => (1, 5, 1000),
            Self::JobMemory => (1, 1, 1000),
        };
        let rounds = if quick { quick_rounds } else { rounds };
        Schedule { rounds, pass: Duration::from_millis(pass_ms) }
    }

    pub(super) fn spoils_its_pair(self) -> bool {
        matches!(self, Self::LinkMemory | Self::Across | Self::JobTime | Self::JobMemory)
    }

    /// Takes a new pair through the costs that it pays only once.
    pub(super) fn warm_up(self, pair: &mut Pair, pass: Duration) -> Result<()> {
        match self {
            Self::RoundTrip | Self::Stream | Self::FanOut(_) => self.cost(pair, pass).map(drop),
            Self::LongStream => self.cost(pair, pass / 10).map(drop),
            Self::Across | Self::LinkMemory => Ok(()),
            Self::FirstMessage | Self::Delay { .. } => self.cost(pair, pass).map(drop),
            Self::JobTime | Self::JobMemory => {
                pair.step(Order::Generate(pass), Order::Generate(pass), pass).map(drop)
            }
            Self::Trial(_) => self.cost(pair, pass.min(SETTLING)).map(drop),
            _ => Self::RoundTrip.warm_up(pair, pass.min(SETTLING)),
        }
    }

    /// The pass that gives a round's figure.
    pub(super) fn cost(self, pair: &mut Pair, pass: Duration) -> Result<Sample> {
        match self {
            Self::RoundTrip => pair.step(Order::Ping(pass), Order::Echo, pass).map(of_lead),
            Self::Stream | Self::LongStream => {
                pair.step(Order::Stream(pass), Order::Drain, pass).map(of_lead)
            }
            Self::FanOut(count) => {
                Ok(Sample::of(Self::Stream.cost(pair, pass)?.cost / count as f64))
            }
            // The receiver waits one interval for each message, the first included.
            Self::Paced => paced(pair, pass, PACED_INTERVAL, PACED_INTERVAL),
            Self::Delay { per_second } => {
                paced(pair, pass, Duration::from_secs(1) / per_second, SETTLING)
            }
            Self::FirstMessage => {
                pair.open_senders(1).map(|[began, done]| Sample::of(done.cost - began.cost))
            }
            Self::LinkMemory => link_memory(pair),
            Self::Idle => idle(pair, pass),
            Self::Across => {
                let [lead, follower] = pair.step(Order::Across(pass), Order::Across(pass), pass)?;
                Ok(Sample::of(lead.cost.max(follower.cost)))
            }
            Self::JobTime | Self::JobMemory => {
                let wants_memory = matches!(self, Self::JobMemory);
                let order = Order::Job { pass, wants_memory };
                let [lead, follower] = pair.step(order, order, pass)?;
                let cost = if wants_memory {
                    lead.cost + follower.cost
                } else {
                    lead.cost.max(follower.cost)
                };
                let digest = lead.digest.zip(follower.digest).map(|(a, b)| a + b);
                Ok(Sample { digest, ..Sample::of(cost) })
            }
            Self::Trial(trial) => {
                pair.step(Order::Trial(trial, pass), Order::Rest, pass).map(of_lead)
            }
        }
    }

    /// A further pass for percentiles, where reading the clock would distort the figure.
    pub(super) fn latencies(self, pair: &mut Pair, pass: Duration) -> Result<Vec<(u64, u64)>> {
        Ok(match self {
            Self::RoundTrip => {
                of_lead(pair.step(Order::TimedPing(pass), Order::Echo, pass)?).latencies
            }
            _ => Vec::new(),
        })
    }
}

fn of_lead([lead, _]: [Sample; 2]) -> Sample {
    lead
}

/// The first message is due after `lead_time`.
fn paced(
    pair: &mut Pair,
    pass: Duration,
    interval: Duration,
    lead_time: Duration,
) -> Result<Sample> {
    let count = pass.as_nanos().div_ceil(interval.as_nanos()).max(1);
    let count = count.try_into().context("the pass is too long")?;
    let timetable = Timetable { start: clock::now() + lead_time, interval, count };
    let [_, follower] = pair.step(Order::Pace(timetable), Order::TimePaced(timetable), pass)?;
    Ok(follower)
}

fn link_memory(pair: &mut Pair) -> Result<Sample> {
    let before_bytes = footprint_bytes(&pair.pids())?;
    pair.open_senders(LINKS_PER_PASS)?;
    let after_bytes = footprint_bytes(&pair.pids())?;
    Ok(Sample::of((after_bytes as f64 - before_bytes as f64) / LINKS_PER_PASS as f64))
}

/// The follower waits for a message, and the lead holds its link, while both are watched.
fn idle(pair: &mut Pair, pass: Duration) -> Result<Sample> {
    pair.order(Role::Follower, Order::Echo)?;
    sleep(SETTLING);
    let start = Instant::now();
    let before = pair.pids().map(clock::cpu_time);
    sleep(pass);
    let mut busiest = Duration::ZERO;
    for (process, before) in pair.pids().into_iter().zip(before) {
        busiest = busiest.max(clock::cpu_time(process)? - before?);
    }
    let cost = busiest.as_nanos() as f64 / start.elapsed().as_secs_f64();
    pair.finish_step(Order::Ping(Duration::ZERO), Duration::ZERO)?;
    Ok(Sample::of(cost))
}
