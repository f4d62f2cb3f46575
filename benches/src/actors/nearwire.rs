//! nearwire's actors, with no option set but the number of threads.

use anyhow::Result;
use nearwire::actor::{self, Actor, Context, Local, Outcome, System};
use nearwire::{Domain, Reason};

use super::benchmarks::{self, BenchActor, BenchMessage, Runtime};
use super::{THREADS, death, remote};
use crate::os::cpus::pin_to;
use crate::protocol::{Request, Sample};
use crate::scenario::ActorBenchmark;
use crate::side::Side;
use crate::systems::nearwire::join_domain;

pub fn run(side: &mut Side) -> Result<()> {
    let setup = side.setup.clone();
    let domain = join_domain(&setup)?;
    // Only the first request tells how many threads the system needs, so it is started then.
    let mut system = None;
    side.serve_requests(|request| match request {
        Request::Actors(ActorBenchmark::Death, length) => {
            death::measure_monitor(&setup, &domain, length)
        }
        Request::Actors(benchmark, length) => {
            if system.is_none() {
                pin_to(&[setup.cpus.lead, setup.cpus.follower])?;
                system = Some(start_system(&domain, THREADS)?);
            }
            benchmarks::run(system.as_ref().expect("just started"), benchmark, length)
        }
        Request::Ping(_) | Request::TimedPing(_) | Request::Echo => {
            if system.is_none() {
                system = Some(start_system(&domain, 1)?);
            }
            remote::run_pass(system.as_ref().expect("just started"), &setup, request)
        }
        _ => Ok(Sample::default()),
    })
}

fn start_system(domain: &Domain, threads: usize) -> Result<System> {
    Ok(System::builder().domain(domain).threads(threads).start()?)
}

#[derive(Clone)]
pub struct Addr(actor::Addr<Local<BenchMessage<Addr>>>);

impl Actor for BenchActor<Addr> {
    type Message = Local<BenchMessage<Addr>>;

    #[inline]
    fn receive(&mut self, Local(message): Self::Message, cx: &mut Context<Self>) -> Outcome {
        if !self.handle(message, |to, message| {
            cx.send(&to.0, Local(message)).expect("its partner lives")
        }) {
            cx.stop(Reason::Normal);
        }
        Ok(())
    }
}

impl Runtime for System {
    type Addr = Addr;

    fn spawn(&self, actor: BenchActor<Addr>) -> Result<Addr> {
        Ok(Addr(Self::spawn(self, actor)?))
    }

    fn send(&self, to: &Addr, message: BenchMessage<Addr>) -> Result<()> {
        Ok(Self::send(self, &to.0, Local(message)).map_err(nearwire::Error::from)?)
    }
}
