//! The requests that make up one pass of each [`Measurement`], and the figure that results.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::pair::Pair;
use crate::cases::Measurement;
use crate::os::clock;
use crate::os::memory::footprint_bytes;
use crate::protocol::{JobCost, Request, Role, Sample, Timetable};

const PACED_INTERVAL: Duration = Duration::from_millis(10);

/// Long enough for both sides to get a request and start waiting.
const SETTLING_TIME: Duration = Duration::from_millis(20);

/// Memory is counted in pages. With so many links, that rounding is under a kilobyte for each.
const LINKS_PER_PASS: usize = 8;

/// Long enough to fill a large journal on a slow disk.
const FILLING_TIME: Duration = Duration::from_secs(600);

/// Takes a new pair through the costs that it pays only once.
pub fn warm_up(measurement: Measurement, pair: &mut Pair, pass: Duration) -> Result<()> {
    let short_pass = pass.min(SETTLING_TIME);
    match measurement {
        Measurement::RoundTrip
        | Measurement::Stream
        | Measurement::FanOut(_)
        | Measurement::FirstMessage
        | Measurement::Delay { .. } => {
            measure(measurement, pair, pass)?;
        }
        Measurement::LongStream => {
            measure(measurement, pair, pass / 10)?;
        }
        Measurement::Actors(_) => {
            measure(measurement, pair, short_pass)?;
        }
        Measurement::Paced | Measurement::Idle => {
            measure(Measurement::RoundTrip, pair, short_pass)?;
        }
        Measurement::JobTime | Measurement::JobMemory => {
            let request = Request::GenerateInput(pass);
            pair.run_requests(request, request, pass)?;
        }
        Measurement::Storage | Measurement::LongStorage => {
            fill_storage(pair, pass)?;
            measure(measurement, pair, pass)?;
        }
        Measurement::LargeJournal(_) => fill_storage(pair, pass)?,
        Measurement::Bridge | Measurement::LinkMemory => {}
    }
    Ok(())
}

/// Runs the pass that gives a round's figure.
pub fn measure(measurement: Measurement, pair: &mut Pair, pass: Duration) -> Result<Sample> {
    match measurement {
        Measurement::RoundTrip => {
            let [lead, _] = pair.run_requests(Request::Ping(pass), Request::Echo, pass)?;
            Ok(lead)
        }
        Measurement::Stream | Measurement::LongStream => stream(pair, pass),
        Measurement::FanOut(subscribers) => {
            Ok(Sample::of(stream(pair, pass)?.cost / subscribers as f64))
        }
        // The receiver waits one interval for each message, the first included.
        Measurement::Paced => paced(pair, pass, PACED_INTERVAL, PACED_INTERVAL),
        Measurement::Delay { per_second } => {
            paced(pair, pass, Duration::from_secs(1) / per_second, SETTLING_TIME)
        }
        Measurement::FirstMessage => {
            // Each side responds with a reading of the clock that they share.
            let [began, received] = pair.open_senders(1)?;
            Ok(Sample::of(received.cost - began.cost))
        }
        Measurement::LinkMemory => link_memory(pair),
        Measurement::Idle => idle(pair, pass),
        Measurement::Actors(benchmark) => {
            let request = Request::Actors(benchmark, pass);
            let [lead, _] = pair.run_requests(request, Request::Rest, pass)?;
            Ok(lead)
        }
        Measurement::Bridge => {
            let request = Request::Bridge(pass);
            let [lead, follower] = pair.run_requests(request, request, pass)?;
            Ok(Sample::of(lead.cost.max(follower.cost)))
        }
        Measurement::JobTime => job(pair, pass, JobCost::Time),
        Measurement::JobMemory => job(pair, pass, JobCost::PeakMemory),
        Measurement::Storage | Measurement::LongStorage => storage(pair, pass, pass),
        // The pass sets only the size, and reading all of a journal takes as long as the disk does.
        Measurement::LargeJournal(_) => storage(pair, pass, FILLING_TIME),
    }
}

/// Runs a further pass that times each round trip, and returns the buckets of its histogram. It is
/// apart from [`measure`] because reading the clock so often would distort the round's figure.
pub fn time_round_trips(pair: &mut Pair, pass: Duration) -> Result<Vec<(u64, u64)>> {
    let [lead, _] = pair.run_requests(Request::TimedPing(pass), Request::Echo, pass)?;
    Ok(lead.latencies)
}

fn stream(pair: &mut Pair, pass: Duration) -> Result<Sample> {
    let [lead, _] = pair.run_requests(Request::Stream(pass), Request::Drain, pass)?;
    Ok(lead)
}

fn paced(
    pair: &mut Pair,
    pass: Duration,
    interval: Duration,
    first_due_in: Duration,
) -> Result<Sample> {
    let count = pass.as_nanos().div_ceil(interval.as_nanos()).max(1);
    let count = count.try_into().context("the pass is too long")?;
    let timetable = Timetable { start: clock::now() + first_due_in, interval, count };
    let [_, follower] =
        pair.run_requests(Request::Pace(timetable), Request::TimePaced(timetable), pass)?;
    Ok(follower)
}

fn job(pair: &mut Pair, pass: Duration, cost: JobCost) -> Result<Sample> {
    let request = Request::Job { pass, cost };
    let [lead, follower] = pair.run_requests(request, request, pass)?;
    let total = match cost {
        JobCost::Time => lead.cost.max(follower.cost),
        JobCost::PeakMemory => lead.cost + follower.cost,
    };
    let checksum = lead.checksum.zip(follower.checksum).map(|(lead, follower)| lead + follower);
    Ok(Sample { checksum, ..Sample::of(total) })
}

fn fill_storage(pair: &mut Pair, pass: Duration) -> Result<()> {
    let request = Request::GenerateInput(pass);
    pair.run_requests(request, request, FILLING_TIME).map(drop)
}

fn storage(pair: &mut Pair, pass: Duration, length: Duration) -> Result<Sample> {
    let request = Request::Storage(pass);
    let [lead, follower] = pair.run_requests(request, request, length)?;
    pair.run_requests(Request::Verify, Request::Verify, length)?;
    Ok(Sample::of(lead.cost.max(follower.cost)))
}

fn link_memory(pair: &mut Pair) -> Result<Sample> {
    let before_bytes = footprint_bytes(&pair.pids())?;
    pair.open_senders(LINKS_PER_PASS)?;
    let after_bytes = footprint_bytes(&pair.pids())?;
    Ok(Sample::of((after_bytes as f64 - before_bytes as f64) / LINKS_PER_PASS as f64))
}

/// Reads the CPU time of both sides while the follower waits for a message and the lead sends none.
fn idle(pair: &mut Pair, pass: Duration) -> Result<Sample> {
    pair.send_request(Role::Follower, Request::Echo)?;
    sleep(SETTLING_TIME);
    let start = Instant::now();
    let before = pair.pids().map(clock::cpu_time);
    sleep(pass);
    let mut busiest = Duration::ZERO;
    for (process, before) in pair.pids().into_iter().zip(before) {
        busiest = busiest.max(clock::cpu_time(process)? - before?);
    }
    let cost = busiest.as_nanos() as f64 / start.elapsed().as_secs_f64();
    // One round trip ends the follower's `Echo`.
    pair.run_lead_request(Request::Ping(Duration::ZERO), Duration::ZERO)?;
    Ok(Sample::of(cost))
}
