//! The measured loops, the same for every system.
//!
//! The follower signals when it is ready, so that a clock starts with both sides awake. After
//! one-way traffic it signals again, so that the time covers all that was still in a buffer.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hdrhistogram::Histogram;

use super::checker::Checker;
use super::contents::{Head, MAX_NUMBER, Sequences};
use super::script::{Script, Step};
use super::{Receivers, Senders};
use crate::clock;
use crate::protocol::{Order, Sample, Timetable};
use crate::side::{Alarm, Side, buckets, histogram};

/// Carries out the lead's orders. Returns only with an error.
pub fn lead(side: &mut Side, script: &Script, senders: impl Senders) -> Result<()> {
    let sequences = Sequences::new();
    if script.traffic.is_small() {
        let mut lead = Lead::<_, true> { senders, script, sequences };
        side.obey(|order| lead.carry_out(order))
    } else {
        let mut lead = Lead::<_, false> { senders, script, sequences };
        side.obey(|order| lead.carry_out(order))
    }
}

/// Carries out the follower's orders. Returns only with an error.
pub fn follow(side: &mut Side, script: &Script, mut receivers: impl Receivers) -> Result<()> {
    let mut sequences = Sequences::new();
    // Kept between passes, so that only the warm-up pays for its page faults.
    let mut delays = histogram();
    side.obey(|order| {
        if script.traffic.is_small() {
            let checker = Checker::<true>::new(script, &mut sequences);
            follow_pass(order, &mut receivers, checker, &mut delays)
        } else {
            let checker = Checker::<false>::new(script, &mut sequences);
            follow_pass(order, &mut receivers, checker, &mut delays)
        }
    })
}

struct Lead<'a, S, const IS_SMALL: bool> {
    senders: S,
    script: &'a Script,
    sequences: Sequences,
}

impl<S: Senders, const IS_SMALL: bool> Lead<'_, S, IS_SMALL> {
    fn carry_out(&mut self, order: Order) -> Result<Sample> {
        match order {
            Order::Stream(length) => self.time(length, Self::stream),
            Order::Ping(length) => self.time(length, Self::ping),
            Order::TimedPing(length) => {
                let mut latencies = histogram();
                let sample =
                    self.time(length, |lead, alarm| lead.timed_ping(alarm, &mut latencies))?;
                Ok(Sample { latencies: buckets(&latencies), ..sample })
            }
            Order::Pace(timetable) => {
                self.senders.wait_for_signal()?;
                self.pace(timetable)?;
                self.finish()?;
                Ok(Sample::default())
            }
            _ => bail!("{order:?} is no order for senders"),
        }
    }

    /// Gives the mean cost of the messages of `pass`, which says how many it sent.
    fn time(
        &mut self,
        length: Duration,
        pass: impl FnOnce(&mut Self, &Alarm) -> Result<u64>,
    ) -> Result<Sample> {
        self.senders.wait_for_signal()?;
        Alarm::during(length, |alarm| {
            let start = Instant::now();
            let count = pass(self, alarm)? + self.finish()?;
            Ok(Sample::of(start.elapsed().as_nanos() as f64 / count as f64))
        })
    }

    #[inline(never)]
    fn stream(&mut self, alarm: &Alarm) -> Result<u64> {
        let script = self.script;
        let mut number = 0;
        while !alarm.has_rung() {
            self.send(Head::new(script.step(number), number, false))?;
            number += 1;
        }
        Ok(number)
    }

    /// A message that is late goes at once, and those after it are still due when they were.
    #[inline(never)]
    fn pace(&mut self, timetable: Timetable) -> Result<()> {
        ensure!(timetable.count <= MAX_NUMBER, "the pass is too long");
        let interval_ns = timetable.interval.as_nanos() as u64;
        let mut due_ns = timetable.start.as_nanos() as u64;
        let mut now_ns = 0;
        for number in 0..u64::from(timetable.count) {
            let head = Head::new(self.script.step(number), number, false);
            // A sender that is known to be behind does not read the clock.
            while now_ns < due_ns {
                now_ns = clock::now_ns();
            }
            self.send(head)?;
            due_ns += interval_ns;
        }
        Ok(())
    }

    /// Ends a pass with a last message for each sender and destination, and gives how many that is.
    /// So even the shortest warm-up makes every link.
    #[inline(never)]
    fn finish(&mut self) -> Result<u64> {
        let traffic = self.script.traffic;
        for sender in 0..traffic.senders {
            for receiver in 0..traffic.destinations() {
                let head = Head::new(Step::new(sender, receiver, 0, 0), 0, true);
                match traffic.round_trip {
                    Some(_) => self.round_trip(head)?,
                    None => self.send(head)?,
                }
            }
        }
        if traffic.round_trip.is_none() {
            self.senders.wait_for_signal()?;
        }
        Ok((traffic.senders * traffic.destinations()) as u64)
    }

    #[inline(always)]
    fn send(&mut self, head: Head) -> Result<()> {
        let contents = self.sequences.next::<IS_SMALL>(head, head.step().receiver(), self.script);
        self.senders.send(contents)
    }

    #[inline(never)]
    fn ping(&mut self, alarm: &Alarm) -> Result<u64> {
        let mut number = 0;
        while !alarm.has_rung() {
            self.round_trip(Head::new(self.script.step(number), number, false))?;
            number += 1;
        }
        Ok(number)
    }

    /// Each latency includes one read of the clock. Even the shortest pass times one round trip.
    #[inline(never)]
    fn timed_ping(&mut self, alarm: &Alarm, latencies: &mut Histogram<u64>) -> Result<u64> {
        let mut number = 0;
        while number == 0 || !alarm.has_rung() {
            let head = Head::new(self.script.step(number), number, false);
            let start_ns = clock::now_ns();
            self.round_trip(head)?;
            latencies.saturating_record(clock::now_ns() - start_ns);
            number += 1;
        }
        Ok(number)
    }

    #[inline(always)]
    fn round_trip(&mut self, head: Head) -> Result<()> {
        let script = self.script;
        let contents = self.sequences.next::<IS_SMALL>(head, head.step().receiver(), script);
        let is_echo = self.senders.round_trip(contents, |reply| contents.matches(reply, script))?;
        ensure!(is_echo, "the reply to message {} is not its echo", head.number());
        Ok(())
    }
}

fn follow_pass<const IS_SMALL: bool>(
    order: Order,
    receivers: &mut impl Receivers,
    mut checker: Checker<'_, IS_SMALL>,
    delays: &mut Histogram<u64>,
) -> Result<Sample> {
    delays.reset();
    receivers.signal()?;
    match order {
        Order::Drain => drain(receivers, &mut checker)?,
        Order::Echo => echo(receivers, &mut checker)?,
        Order::TimePaced(timetable) => time_paced(receivers, &mut checker, timetable, delays)?,
        _ => bail!("{order:?} is no order for receivers"),
    }
    checker.finish()?;
    // After round trips, a signal could overtake the last echo, which may be from another receiver.
    if !matches!(order, Order::Echo) {
        receivers.signal()?;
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
                    && !contents.head.is_last()
                {
                    let due_ns = start_ns + interval_ns * u64::from(contents.head.number());
                    delays.saturating_record(clock::now_ns().saturating_sub(due_ns));
                }
            },
        )?;
    }
    Ok(())
}
