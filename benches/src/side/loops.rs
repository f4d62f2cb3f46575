//! The timed loops for a [`Connection`], the same for every system.

use std::hint::spin_loop;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use nix::unistd::Pid;

use super::{Connection, PassTimer};
use crate::os::clock;
use crate::payload::Stamp;
use crate::protocol::{Request, Sample, Timetable};
use crate::statistics::{buckets, new_histogram};

/// A paced sender spins through the end of each pause, so that its own timer's lateness is not
/// charged to the system.
const PACED_SPIN: Duration = Duration::from_millis(1);

pub fn handle_request<const BYTES: usize>(
    request: Request,
    connection: &mut impl Connection<BYTES>,
) -> Result<Sample> {
    match request {
        Request::Ping(length) => return time_repeatedly(connection, length, round_trip),
        Request::TimedPing(length) => return timed_ping(connection, length),
        Request::Stream(length) => return time_repeatedly(connection, length, stream),
        Request::TimePaced(timetable) => return time_paced(connection, timetable),
        // In both of these, the first `echo` answers the round trip that opens `time_repeatedly`.
        Request::Echo => {
            echo(connection)?;
            echo(connection)?;
        }
        Request::Drain => {
            echo(connection)?;
            drain(connection)?;
        }
        Request::Pace(timetable) => pace(connection, timetable)?,
        Request::OpenSenders(count) => {
            for _ in 0..count {
                connection.add_sender(Stamp::ONLY)?;
            }
        }
        Request::ReceiveFromSenders(count) => {
            for _ in 0..count {
                recv(connection, 0)?;
            }
        }
        _ => bail!("{request:?} is not a request for a connection"),
    }
    Ok(Sample::default())
}

/// Repeats `operation` for `length`, and returns its mean cost. One untimed round trip comes first,
/// so that the clock starts with the follower awake.
#[inline(never)]
fn time_repeatedly<const BYTES: usize, L: Connection<BYTES>>(
    connection: &mut L,
    length: Duration,
    mut operation: impl FnMut(&mut L, Stamp) -> Result<()>,
) -> Result<Sample> {
    PassTimer::during(length, |timer| {
        round_trip(connection, Stamp::ONLY)?;
        let start = Instant::now();
        let mut sequence = 0;
        loop {
            let is_last = timer.has_expired();
            operation(connection, Stamp { sequence, is_last })?;
            sequence += 1;
            if is_last {
                return Ok(Sample::of(start.elapsed().as_nanos() as f64 / sequence as f64));
            }
        }
    })
}

#[inline(always)]
fn recv<const BYTES: usize>(
    connection: &mut impl Connection<BYTES>,
    sequence: u64,
) -> Result<Stamp> {
    let mut checked = None;
    connection.recv(|payload| checked = Some(Stamp::check::<BYTES>(payload, sequence)))?;
    checked.expect("a receive shows one message")
}

#[inline(always)]
fn round_trip<const BYTES: usize>(
    connection: &mut impl Connection<BYTES>,
    stamp: Stamp,
) -> Result<()> {
    connection.send(stamp)?;
    let reply = recv(connection, stamp.sequence)?;
    ensure!(reply == stamp, "the reply to message {} is not its echo", stamp.sequence);
    Ok(())
}

/// Each latency includes one read of the clock.
fn timed_ping<const BYTES: usize>(
    connection: &mut impl Connection<BYTES>,
    length: Duration,
) -> Result<Sample> {
    let mut latencies = new_histogram();
    let sample = time_repeatedly(connection, length, |connection, stamp| {
        let start = Instant::now();
        round_trip(connection, stamp)?;
        latencies.saturating_record(start.elapsed().as_nanos() as u64);
        Ok(())
    })?;
    Ok(Sample { latencies: buckets(&latencies), ..sample })
}

/// Sends each message back, up to one that is marked as the last.
#[inline(never)]
fn echo<const BYTES: usize>(connection: &mut impl Connection<BYTES>) -> Result<()> {
    let mut sequence = 0;
    loop {
        let stamp = recv(connection, sequence)?;
        connection.send(stamp)?;
        if stamp.is_last {
            return Ok(());
        }
        sequence += 1;
    }
}

/// Only the last message is answered, so the time covers all that was still in a buffer.
#[inline(always)]
fn stream<const BYTES: usize>(connection: &mut impl Connection<BYTES>, stamp: Stamp) -> Result<()> {
    connection.send(stamp)?;
    if stamp.is_last {
        recv(connection, stamp.sequence)?;
    }
    Ok(())
}

/// Checks each message of a stream, and sends only the last one back.
#[inline(never)]
fn drain<const BYTES: usize>(connection: &mut impl Connection<BYTES>) -> Result<()> {
    let mut sequence = 0;
    // The last message, or the first bad one.
    let mut end = None;
    loop {
        connection.recv_batch(|payload| {
            match Stamp::check::<BYTES>(payload, sequence) {
                Ok(Stamp { is_last: false, .. }) => {}
                checked => _ = end.get_or_insert(checked),
            }
            sequence += 1;
        })?;
        if let Some(last) = end {
            return connection.send(last?);
        }
    }
}

fn pace<const BYTES: usize>(
    connection: &mut impl Connection<BYTES>,
    timetable: Timetable,
) -> Result<()> {
    for sequence in 0..timetable.count {
        let due = timetable.due(sequence);
        thread::sleep(due.saturating_sub(clock::now() + PACED_SPIN));
        while clock::now() < due {
            spin_loop();
        }
        connection
            .send(Stamp { sequence: sequence.into(), is_last: sequence + 1 == timetable.count })?;
    }
    Ok(())
}

/// Times each message from when it was due, and measures this process's CPU time meanwhile.
fn time_paced<const BYTES: usize>(
    connection: &mut impl Connection<BYTES>,
    timetable: Timetable,
) -> Result<Sample> {
    // A histogram's page faults would be charged to the receiver, so it is filled afterwards.
    let mut arrivals = vec![Duration::MAX; timetable.count as usize];
    let (start, cpu_before) = (Instant::now(), clock::cpu_time(Pid::this())?);
    for (sequence, arrival) in (0..).zip(&mut arrivals) {
        recv(connection, sequence)?;
        *arrival = clock::now();
    }
    let share = (clock::cpu_time(Pid::this())? - cpu_before).div_duration_f64(start.elapsed());
    let mut latencies = new_histogram();
    for (sequence, arrival) in (0..).zip(arrivals) {
        latencies.saturating_record((arrival - timetable.due(sequence)).as_nanos() as u64);
    }
    // One late wake-up among so few would swamp a mean.
    let cost = latencies.value_at_quantile(0.5) as f64;
    Ok(Sample {
        cost,
        latencies: buckets(&latencies),
        cpu_percent: Some(100.0 * share),
        checksum: None,
    })
}
