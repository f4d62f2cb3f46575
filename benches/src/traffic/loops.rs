//! The timed loops for traffic, the same for every system.
//!
//! The follower notifies the lead when it is ready, so that the clock starts with both sides awake.
//! After one-way traffic it does so again, so that the time covers all that was still in a buffer.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hdrhistogram::Histogram;

use super::checker::Checker;
use super::contents::{Header, MAX_NUMBER, Sequences};
use super::script::{Script, Step};
use super::{Receivers, Senders};
use crate::os::clock;
use crate::protocol::{Request, Sample, Timetable};
use crate::side::{PassTimer, Side};
use crate::statistics::{buckets, new_histogram};

/// Serves the lead's requests. Returns only with an error.
pub fn lead(side: &mut Side, script: &Script, senders: impl Senders) -> Result<()> {
    let sequences = Sequences::new();
    if script.traffic.is_small() {
        let mut lead = Lead::<_, true> { senders, script, sequences };
        side.serve_requests(|request| lead.handle_request(request))
    } else {
        let mut lead = Lead::<_, false> { senders, script, sequences };
        side.serve_requests(|request| lead.handle_request(request))
    }
}

/// Serves the follower's requests. Returns only with an error.
pub fn follow(side: &mut Side, script: &Script, mut receivers: impl Receivers) -> Result<()> {
    let mut sequences = Sequences::new();
    // Kept between passes, so that only the warm-up pays for its page faults.
    let mut delays = new_histogram();
    side.serve_requests(|request| {
        if script.traffic.is_small() {
            let checker = Checker::<true>::new(script, &mut sequences);
            follow_pass(request, &mut receivers, checker, &mut delays)
        } else {
            let checker = Checker::<false>::new(script, &mut sequences);
            follow_pass(request, &mut receivers, checker, &mut delays)
        }
    })
}

struct Lead<'a, S, const IS_SMALL: bool> {
    senders: S,
    script: &'a Script,
    sequences: Sequences,
}

impl<S: Senders, const IS_SMALL: bool> Lead<'_, S, IS_SMALL> {
    fn handle_request(&mut self, request: Request) -> Result<Sample> {
        match request {
            Request::Stream(length) => self.time(length, Self::stream),
            Request::Ping(length) => self.time(length, Self::ping),
            Request::TimedPing(length) => {
                let mut latencies = new_histogram();
                let sample =
                    self.time(length, |lead, timer| lead.timed_ping(timer, &mut latencies))?;
                Ok(Sample { latencies: buckets(&latencies), ..sample })
            }
            Request::Pace(timetable) => {
                self.senders.wait_for_follower()?;
                self.pace(timetable)?;
                self.finish()?;
                Ok(Sample::default())
            }
            _ => bail!("{request:?} is not a request for senders"),
        }
    }

    /// Runs `pass`, which returns how many messages it sent, and gives their mean cost.
    fn time(
        &mut self,
        length: Duration,
        pass: impl FnOnce(&mut Self, &PassTimer) -> Result<u64>,
    ) -> Result<Sample> {
        self.senders.wait_for_follower()?;
        PassTimer::during(length, |timer| {
            let start = Instant::now();
            let count = pass(self, timer)? + self.finish()?;
            Ok(Sample::of(start.elapsed().as_nanos() as f64 / count as f64))
        })
    }

    #[inline(never)]
    fn stream(&mut self, timer: &PassTimer) -> Result<u64> {
        let script = self.script;
        let mut number = 0;
        while !timer.has_expired() {
            self.send(Header::new(script.step(number), number, false))?;
            number += 1;
        }
        Ok(number)
    }

    /// Sends each message when it is due. A late one goes at once, and does not postpone those
    /// after it.
    #[inline(never)]
    fn pace(&mut self, timetable: Timetable) -> Result<()> {
        ensure!(timetable.count <= MAX_NUMBER, "the pass is too long");
        let interval_ns = timetable.interval.as_nanos() as u64;
        let mut due_ns = timetable.start.as_nanos() as u64;
        let mut now_ns = 0;
        for number in 0..u64::from(timetable.count) {
            let header = Header::new(self.script.step(number), number, false);
            // A sender that is known to be behind does not read the clock.
            while now_ns < due_ns {
                now_ns = clock::now_ns();
            }
            self.send(header)?;
            due_ns += interval_ns;
        }
        Ok(())
    }

    /// Ends a pass with a last message from each sender to each destination, and returns how many
    /// that is. Because of these, even the shortest warm-up makes every link.
    #[inline(never)]
    fn finish(&mut self) -> Result<u64> {
        let traffic = self.script.traffic;
        for sender in 0..traffic.senders {
            for receiver in 0..traffic.destinations() {
                let header = Header::new(Step::new(sender, receiver, 0, 0), 0, true);
                match traffic.round_trip {
                    Some(_) => self.round_trip(header)?,
                    None => self.send(header)?,
                }
            }
        }
        if traffic.round_trip.is_none() {
            self.senders.wait_for_follower()?;
        }
        Ok((traffic.senders * traffic.destinations()) as u64)
    }

    #[inline(always)]
    fn send(&mut self, header: Header) -> Result<()> {
        let contents =
            self.sequences.next::<IS_SMALL>(header, header.step().receiver(), self.script);
        self.senders.send(contents)
    }

    #[inline(never)]
    fn ping(&mut self, timer: &PassTimer) -> Result<u64> {
        let mut number = 0;
        while !timer.has_expired() {
            self.round_trip(Header::new(self.script.step(number), number, false))?;
            number += 1;
        }
        Ok(number)
    }

    /// Each latency includes one read of the clock. Even the shortest pass times one round trip.
    #[inline(never)]
    fn timed_ping(&mut self, timer: &PassTimer, latencies: &mut Histogram<u64>) -> Result<u64> {
        let mut number = 0;
        while number == 0 || !timer.has_expired() {
            let header = Header::new(self.script.step(number), number, false);
            let start_ns = clock::now_ns();
            self.round_trip(header)?;
            latencies.saturating_record(clock::now_ns() - start_ns);
            number += 1;
        }
        Ok(number)
    }

    #[inline(always)]
    fn round_trip(&mut self, header: Header) -> Result<()> {
        let script = self.script;
        let contents = self.sequences.next::<IS_SMALL>(header, header.step().receiver(), script);
        let is_echo = self.senders.round_trip(contents, |reply| contents.matches(reply, script))?;
        ensure!(is_echo, "the reply to message {} is not its echo", header.number());
        Ok(())
    }
}

fn follow_pass<const IS_SMALL: bool>(
    request: Request,
    receivers: &mut impl Receivers,
    mut checker: Checker<'_, IS_SMALL>,
    delays: &mut Histogram<u64>,
) -> Result<Sample> {
    delays.reset();
    receivers.notify_lead()?;
    match request {
        Request::Drain => drain(receivers, &mut checker)?,
        Request::Echo => echo(receivers, &mut checker)?,
        Request::TimePaced(timetable) => time_paced(receivers, &mut checker, timetable, delays)?,
        _ => bail!("{request:?} is not a request for receivers"),
    }
    checker.finish()?;
    // After round trips the lead needs no notice, and one could overtake the last echo, which may
    // be from another receiver.
    if !matches!(request, Request::Echo) {
        receivers.notify_lead()?;
    }
    let median = delays.value_at_quantile(0.5);
    Ok(Sample { latencies: buckets(delays), ..Sample::of(median as f64) })
}

#[inline(never)]
fn drain<const IS_SMALL: bool>(
    receivers: &mut impl Receivers,
    checker: &mut Checker<'_, IS_SMALL>,
) -> Result<()> {
    while !checker.is_done() {
        receivers.receive(
            #[inline(always)]
            |receiver, received| {
                checker.check(receiver, received);
            },
        )?;
    }
    Ok(())
}

#[inline(never)]
fn echo<const IS_SMALL: bool>(
    receivers: &mut impl Receivers,
    checker: &mut Checker<'_, IS_SMALL>,
) -> Result<()> {
    while !checker.is_done() {
        receivers.echo(checker)?;
    }
    Ok(())
}

/// Records the time from when each message was due until it has been checked. A publication is
/// recorded once for each subscriber.
#[inline(never)]
fn time_paced<const IS_SMALL: bool>(
    receivers: &mut impl Receivers,
    checker: &mut Checker<'_, IS_SMALL>,
    timetable: Timetable,
    delays: &mut Histogram<u64>,
) -> Result<()> {
    let start_ns = timetable.start.as_nanos() as u64;
    let interval_ns = timetable.interval.as_nanos() as u64;
    while !checker.is_done() {
        receivers.receive(
            #[inline(always)]
            |receiver, received| {
                if let Some(contents) = checker.check(receiver, received)
                    && !contents.header.is_last()
                {
                    let due_ns = start_ns + interval_ns * u64::from(contents.header.number());
                    delays.saturating_record(clock::now_ns().saturating_sub(due_ns));
                }
            },
        )?;
    }
    Ok(())
}
