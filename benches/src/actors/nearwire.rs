//! nearwire's actors, with no option set but the number of threads.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use nearwire::actor::{self, Actor, Context, Local, Outcome, Plain, System};
use nearwire::{Domain, Reason, numa};

use super::play::{Ball, Player, Runtime, play};
use super::{THREADS, Trial, death};
use crate::cpus::confine;
use crate::payload::{SMALL_BYTES, Stamp};
use crate::protocol::{Order, PATIENCE, Role, Sample, Setup};
use crate::side::{Side, buckets, histogram};

pub fn run(side: &mut Side) -> Result<()> {
    let setup = side.setup.clone();
    let domain = Domain::builder().rendezvous(setup.folder.join("rendezvous")).join()?;
    let start = |threads| System::builder().domain(&domain).threads(threads).start();
    // Each kind of work starts its system at its first order.
    let mut system = None;
    side.obey(|order| match order {
        Order::Trial(Trial::Death, length) => death::of_worker(&setup, &domain, length),
        Order::Trial(trial, length) => {
            if system.is_none() {
                confine(&[setup.cpus.lead, setup.cpus.follower])?;
                system = Some(start(THREADS)?);
            }
            play(system.as_ref().expect("just started"), trial, length)
        }
        Order::Ping(_) | Order::TimedPing(_) | Order::Echo => {
            if system.is_none() {
                system = Some(start(1)?);
            }
            rally(system.as_ref().expect("just started"), &setup, order)
        }
        _ => Ok(Sample::default()),
    })
}

#[derive(Clone)]
pub struct Addr(actor::Addr<Local<Ball<Addr>>>);

impl Actor for Player<Addr> {
    type Message = Local<Ball<Addr>>;

    #[inline]
    fn receive(&mut self, Local(ball): Self::Message, cx: &mut Context<Self>) -> Outcome {
        if !self.handle(ball, |to, ball| cx.send(&to.0, Local(ball)).expect("its partner lives")) {
            cx.stop(Reason::Normal);
        }
        Ok(())
    }
}

impl Runtime for System {
    type Addr = Addr;

    fn spawn(&self, player: Player<Addr>) -> Result<Addr> {
        Ok(Addr(Self::spawn(self, player)?))
    }

    fn send(&self, to: &Addr, ball: Ball<Addr>) -> Result<()> {
        Ok(Self::send(self, &to.0, Local(ball)).map_err(nearwire::Error::from)?)
    }
}

type Bytes = Plain<[u8; SMALL_BYTES]>;

/// One side of the round trips between processes.
struct Rally {
    cpu: usize,
    partner: actor::Addr<Bytes>,
    sequence: u64,
    /// For the lead: how many to make, and the time of each if that is wanted.
    trips: Option<(u64, Option<hdrhistogram::Histogram<u64>>)>,
    started: Instant,
    last_sent: Instant,
    done: mpsc::Sender<Sample>,
}

impl Rally {
    fn serve(&mut self, cx: &mut Context<Self>) -> Outcome {
        let is_last = self.trips.as_ref().is_some_and(|(trips, _)| self.sequence == *trips);
        Ok(cx.send(&self.partner, Plain(Stamp { sequence: self.sequence, is_last }.to_bytes()))?)
    }
}

impl Actor for Rally {
    type Message = Bytes;

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        // The pool's only thread.
        numa::pin_to_cpu(self.cpu as u32)?;
        if self.trips.is_some() { self.serve(cx) } else { Ok(()) }
    }

    #[inline]
    fn receive(&mut self, Plain(bytes): Bytes, cx: &mut Context<Self>) -> Outcome {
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
                    self.serve(cx)?;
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

fn rally(system: &System, setup: &Setup, order: Order) -> Result<Sample> {
    let (role, (done, result)) = (setup.role, mpsc::channel());
    let count = |length: Duration| (length.as_micros() as u64).max(1);
    let trips = match order {
        Order::Ping(length) => Some((count(length), None)),
        Order::TimedPing(length) => Some((count(length), Some(histogram()))),
        _ => None,
    };
    if role == Role::Lead {
        system.domain().unnamed().open()?.wait_for(role.other().name(), PATIENCE)?;
    }
    let cpu = if role == Role::Lead { setup.cpus.lead } else { setup.cpus.follower };
    let (partner, now) = (actor::Addr::named(role.other().name()), Instant::now());
    system.actor().name(role.name()).spawn(Rally {
        cpu,
        partner,
        sequence: 0,
        trips,
        started: now,
        last_sent: now,
        done,
    })?;
    let sample = result.recv_timeout(PATIENCE)?;
    system.wait();
    Ok(sample)
}
