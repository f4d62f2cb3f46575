//! Actors, calls, monitors and links, in one process and across real ones.

mod behaviours;
mod calls;
mod moves;
mod scheduling;
mod signals;
mod supervisors;
mod threads;
mod throttling;

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use nearwire::actor::{Actor, Addr, Context, Local, Outcome, Status, System};
use nearwire::{Ending, Error, Packet, Priority, Reason, Reference, Via, Worker};
use nearwire_tests::{
    Child, LONG, Stage, argument, assert_says, eventually, hear, open, park, say,
};
use serde::{Deserialize, Serialize};

const SHORT: Duration = Duration::from_millis(50);

fn system(stage: &Stage) -> System {
    System::builder().domain(&stage.domain()).threads(2).start().unwrap()
}

#[track_caller]
fn next<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(LONG).unwrap()
}

#[track_caller]
fn ending(worker: &mut Worker) -> Ending {
    match worker.recv_timeout(LONG) {
        Err(Error::Ending(ending)) => *ending,
        other => panic!("{other:?}"),
    }
}

/// An actor that runs whatever it is sent, and reports all else.
struct Probe(Sender<Report>);

#[derive(Debug, PartialEq)]
enum Report {
    Text(String),
    Notice(Reason, Via),
    Ended(Reason),
}

type Job = Local<Box<dyn FnOnce(&mut Probe, &mut Context<Probe>) -> Outcome + Send>>;

fn job(job: impl FnOnce(&mut Probe, &mut Context<Probe>) -> Outcome + Send + 'static) -> Job {
    Local(Box::new(job))
}

impl Probe {
    fn spawn(builder: nearwire::actor::ActorBuilder<'_>) -> (Addr<Job>, Receiver<Report>) {
        let (report, reports) = mpsc::channel();
        (builder.spawn(Self(report)).unwrap(), reports)
    }

    fn say(&self, text: impl ToString) -> Outcome {
        Ok(self.0.send(Report::Text(text.to_string()))?)
    }
}

fn text(text: &str) -> Report {
    Report::Text(text.into())
}

impl Actor for Probe {
    type Message = Job;

    fn receive(&mut self, Local(job): Job, cx: &mut Context<Self>) -> Outcome {
        job(self, cx)
    }

    fn notice(&mut self, ending: Ending, _: &mut Context<Self>) -> Outcome {
        Ok(self.0.send(Report::Notice(ending.reason, ending.via))?)
    }

    fn terminate(&mut self, reason: &Reason, _: &mut Context<Self>) {
        let _ = self.0.send(Report::Ended(reason.clone()));
    }
}

/// Has a probe run a job, and waits until it has.
#[track_caller]
fn run(
    system: &System,
    probe: &Addr<Job>,
    work: impl FnOnce(&mut Probe, &mut Context<Probe>) -> Outcome + Send + 'static,
) {
    system.call(probe, job(|probe, cx| work(probe, cx).map(|()| cx.reply(()))), LONG).unwrap()
}

/// Keeps a probe in a handler until what this gives is dropped.
fn block(system: &System, probe: &Addr<Job>) -> Sender<()> {
    let ((release, released), (enter, entered)) = (mpsc::channel(), mpsc::channel());
    system.send(probe, job(move |_, _| Ok(enter.send(()).map(|()| _ = released.recv())?))).unwrap();
    next(&entered);
    release
}

/// Ends an actor as a panic does, without the noise.
fn crash(text: &'static str) -> ! {
    std::panic::resume_unwind(Box::new(text))
}

/// What the actor "service" takes.
#[derive(Debug, Serialize, Deserialize)]
enum Order {
    Double(u64),
    /// Keep this call, and answer the one that was kept before with this number.
    Defer(u64),
    Ignore,
    /// Send so many numbers to that worker, the last ones at the lowest priority, and fail.
    LastWords(Addr<u64>, u64),
}

fn spawn_service(system: &System) -> Addr<Order> {
    let mut kept = None;
    let service = system.actor().name("service").spawn_fn(move |order, cx| {
        match order {
            Order::Double(number) => cx.reply(2 * number),
            Order::Defer(number) => {
                if let Some(earlier) = std::mem::replace(&mut kept, cx.defer()) {
                    cx.reply_to(&earlier, number);
                }
            }
            Order::Ignore => {}
            Order::LastWords(to, count) => {
                for number in 0..count {
                    cx.send_with(
                        &to,
                        number,
                        if number < count / 2 { Priority::Normal } else { Priority::Low },
                    )?;
                }
                return Err("said all".into());
            }
        }
        Ok(())
    });
    service.unwrap()
}

/// Runs a test with "service" in its own system, and then in another process.
fn here_and_there(test: impl Fn(&Stage, &System, Addr<Order>)) {
    let stage = Stage::new();
    let here = system(&stage);
    test(&stage, &here, spawn_service(&here));
    drop(here);
    let _there = start_service(&stage);
    test(&stage, &system(&stage), Addr::named("service"));
}

fn start_service(stage: &Stage) -> Child {
    stage.spawn_ready(|| {
        let system = System::start().unwrap();
        spawn_service(&system);
        park();
    })
}
