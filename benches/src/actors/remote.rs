//! Round trips between two of nearwire's actors, one in each side.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use nearwire::actor::{self, Actor, Context, Outcome, Plain, System};
use nearwire::{Reason, numa};

use crate::payload::{SMALL_BYTES, Stamp};
use crate::protocol::{Request, Role, Sample, Setup, TIMEOUT};
use crate::statistics::{buckets, new_histogram};

type Payload = Plain<[u8; SMALL_BYTES]>;

/// One side of the round trips between processes.
struct RoundTripActor {
    cpu: usize,
    partner: actor::Addr<Payload>,
    sequence: u64,
    /// How many round trips the lead makes, with a histogram if it times each. None in the
    /// follower.
    trips: Option<(u64, Option<Histogram<u64>>)>,
    started: Instant,
    last_sent: Instant,
    /// Takes the result to the thread that serves the controller.
    done: mpsc::Sender<Sample>,
}

impl RoundTripActor {
    fn send_next(&mut self, cx: &mut Context<Self>) -> Outcome {
        let is_last = self.trips.as_ref().is_some_and(|(trips, _)| self.sequence == *trips);
        Ok(cx.send(&self.partner, Plain(Stamp { sequence: self.sequence, is_last }.to_bytes()))?)
    }
}

impl Actor for RoundTripActor {
    type Message = Payload;

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        // This runs on the pool's only thread, and so pins the pool.
        numa::pin_to_cpu(self.cpu as u32)?;
        if self.trips.is_some() { self.send_next(cx) } else { Ok(()) }
    }

    #[inline]
    fn receive(&mut self, Plain(bytes): Payload, cx: &mut Context<Self>) -> Outcome {
        let stamp = Stamp::check::<SMALL_BYTES>(&bytes, self.sequence)?;
        if let (0, Some(partner)) = (self.sequence, cx.sender()) {
            // By reference from here on, as the plain workers send.
            self.partner = partner.clone().into();
        }
        self.sequence += 1;
        match &mut self.trips {
            None => cx.send(&self.partner, Plain(stamp.to_bytes()))?,
            Some((_, latencies)) => {
                // The first trip finds the follower, and wakes it.
                if stamp.sequence == 0 {
                    (self.started, self.last_sent) = (Instant::now(), Instant::now());
                } else if let Some(latencies) = latencies {
                    let now = Instant::now();
                    latencies.saturating_record(
                        (now - std::mem::replace(&mut self.last_sent, now)).as_nanos() as u64,
                    );
                }
                if !stamp.is_last {
                    self.send_next(cx)?;
                }
            }
        }
        if stamp.is_last {
            let cost = self.started.elapsed().as_nanos() as f64 / stamp.sequence as f64;
            let latencies =
                self.trips.iter().flat_map(|(_, latencies)| latencies).flat_map(buckets).collect();
            self.done.send(Sample { cost, latencies, ..Sample::default() })?;
            cx.stop(Reason::Normal);
        }
        Ok(())
    }
}

/// Spawns this side's actor, and waits until the round trips are over.
pub fn run_pass(system: &System, setup: &Setup, request: Request) -> Result<Sample> {
    let role = setup.role;
    // A round trip takes about a microsecond.
    let count = |length: Duration| (length.as_micros() as u64).max(1);
    let trips = match request {
        Request::Ping(length) => Some((count(length), None)),
        Request::TimedPing(length) => Some((count(length), Some(new_histogram()))),
        _ => None,
    };
    if role == Role::Lead {
        // The follower's actor is new in each pass too, and must be there for the first message.
        system.domain().unnamed().open()?.wait_for(role.other().name(), TIMEOUT)?;
    }
    let cpu = if role == Role::Lead { setup.cpus.lead } else { setup.cpus.follower };
    let partner = actor::Addr::named(role.other().name());
    let (done, result) = mpsc::channel();
    let now = Instant::now();
    system.actor().name(role.name()).spawn(RoundTripActor {
        cpu,
        partner,
        sequence: 0,
        trips,
        started: now,
        last_sent: now,
        done,
    })?;
    let sample = result.recv_timeout(TIMEOUT)?;
    system.wait();
    Ok(sample)
}
