//! The measured loops, the same for every system.

use std::hint::spin_loop;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hdrhistogram::Histogram;
use nix::unistd::Pid;

use super::Link;
use super::alarm::Alarm;
use crate::clock;
use crate::payload::Stamp;
use crate::protocol::{Order, Sample, Timetable};

/// A paced sender spins through the end of each pause, so that its own timer's lateness is not
/// charged to the system.
const PACED_SPIN: Duration = Duration::from_millis(1);

/// Carries out one order.
pub fn carry_out<const BYTES: usize>(order: Order, link: &mut impl Link<BYTES>) -> Result<Sample> {
    let nothing = |()| Sample::default();
    match order {
        Order::Connect => bail!("ordered to connect twice"),
        Order::Trial(..)
        | Order::Across(_)
        | Order::Generate(_)
        | Order::Job { .. }
        | Order::Rest => bail!("a link runs no trials"),
        Order::Ping(length) => lead(link, length, round_trip),
        Order::TimedPing(length) => timed_ping(link, length),
        Order::Echo => echo(link).and_then(|()| echo(link)).map(nothing),
        Order::Stream(length) => lead(link, length, stream),
        Order::Drain => echo(link).and_then(|()| drain(link)).map(nothing),
        Order::Pace(timetable) => pace(link, timetable).map(nothing),
        Order::TimePaced(timetable) => time_paced(link, timetable),
        Order::Open(count) => {
            (0..count).try_for_each(|_| link.add_sender(Stamp::ONLY)).map(nothing)
        }
        Order::HearSenders(count) => {
            (0..count).try_for_each(|_| recv(link, 0).map(drop)).map(nothing)
        }
    }
}

/// An empty histogram of nanoseconds, to three digits, that never grows during a pass.
pub fn histogram() -> Histogram<u64> {
    const HOUR_NS: u64 = 3_600_000_000_000;
    Histogram::new_with_max(HOUR_NS, 3).expect("the bounds are valid")
}

/// Repeats `step` for `length`, and gives its mean cost. A round trip comes first, so that the
/// clock starts with the follower awake: that is the first `echo` of its order.
#[inline(never)]
fn lead<const BYTES: usize, L: Link<BYTES>>(
    link: &mut L,
    length: Duration,
    mut step: impl FnMut(&mut L, Stamp) -> Result<()>,
) -> Result<Sample> {
    Alarm::during(length, |alarm| {
        round_trip(link, Stamp::ONLY)?;
        let start = Instant::now();
        let mut sequence = 0;
        loop {
            let is_last = alarm.has_rung();
            step(link, Stamp { sequence, is_last })?;
            sequence += 1;
            if is_last {
                return Ok(Sample::of(start.elapsed().as_nanos() as f64 / sequence as f64));
            }
        }
    })
}

#[inline(always)]
fn recv<const BYTES: usize>(link: &mut impl Link<BYTES>, sequence: u64) -> Result<Stamp> {
    let mut checked = None;
    link.recv(|payload| checked = Some(Stamp::check::<BYTES>(payload, sequence)))?;
    checked.expect("a receive shows one message")
}

#[inline(always)]
fn round_trip<const BYTES: usize>(link: &mut impl Link<BYTES>, stamp: Stamp) -> Result<()> {
    link.send(stamp)?;
    let reply = recv(link, stamp.sequence)?;
    ensure!(reply == stamp, "the reply to message {} is not its echo", stamp.sequence);
    Ok(())
}

/// Each latency includes one read of the clock.
fn timed_ping<const BYTES: usize>(link: &mut impl Link<BYTES>, length: Duration) -> Result<Sample> {
    let mut latencies = histogram();
    let sample = lead(link, length, |link, stamp| {
        let start = Instant::now();
        round_trip(link, stamp)?;
        latencies.saturating_record(start.elapsed().as_nanos() as u64);
        Ok(())
    })?;
    Ok(Sample { latencies: buckets(&latencies), ..sample })
}

#[inline(never)]
fn echo<const BYTES: usize>(link: &mut impl Link<BYTES>) -> Result<()> {
    let mut sequence = 0;
    loop {
        let stamp = recv(link, sequence)?;
        link.send(stamp)?;
        if stamp.is_last {
            return Ok(());
        }
        sequence += 1;
    }
}

/// Only the last message is answered, so the time covers all that was still in a buffer.
#[inline(always)]
fn stream<const BYTES: usize>(link: &mut impl Link<BYTES>, stamp: Stamp) -> Result<()> {
    link.send(stamp)?;
    if stamp.is_last {
        recv(link, stamp.sequence)?;
    }
    Ok(())
}

#[inline(never)]
fn drain<const BYTES: usize>(link: &mut impl Link<BYTES>) -> Result<()> {
    let mut sequence = 0;
    // The last message, or the first bad one.
    let mut end = None;
    loop {
        link.recv_batch(|payload| {
            match Stamp::check::<BYTES>(payload, sequence) {
                Ok(Stamp { is_last: false, .. }) => {}
                checked => _ = end.get_or_insert(checked),
            }
            sequence += 1;
        })?;
        if let Some(last) = end {
            return link.send(last?);
        }
    }
}

fn pace<const BYTES: usize>(link: &mut impl Link<BYTES>, timetable: Timetable) -> Result<()> {
    for sequence in 0..timetable.count {
        let due = timetable.due(sequence);
        thread::sleep(due.saturating_sub(clock::now() + PACED_SPIN));
        while clock::now() < due {
            spin_loop();
        }
        link.send(Stamp { sequence: sequence.into(), is_last: sequence + 1 == timetable.count })?;
    }
    Ok(())
}

fn time_paced<const BYTES: usize>(
    link: &mut impl Link<BYTES>,
    timetable: Timetable,
) -> Result<Sample> {
    // A histogram's page faults would be charged to the receiver, so it is filled afterwards.
    let mut arrivals = vec![Duration::MAX; timetable.count as usize];
    let (start, cpu_before) = (Instant::now(), clock::cpu_time(Pid::this())?);
    for (sequence, arrival) in (0..).zip(&mut arrivals) {
        recv(link, sequence)?;
        *arrival = clock::now();
    }
    let share = (clock::cpu_time(Pid::this())? - cpu_before).div_duration_f64(start.elapsed());
    let mut latencies = histogram();
    for (sequence, arrival) in (0..).zip(arrivals) {
        latencies.saturating_record((arrival - timetable.due(sequence)).as_nanos() as u64);
    }
    // One late wake-up among so few would swamp a mean.
    let cost = latencies.value_at_quantile(0.5) as f64;
    Ok(Sample {
        cost,
        latencies: buckets(&latencies),
        cpu_percent: Some(100.0 * share),
        digest: None,
    })
}

pub fn buckets(histogram: &Histogram<u64>) -> Vec<(u64, u64)> {
    let buckets = histogram.iter_recorded();
    buckets.map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value())).collect()
}
