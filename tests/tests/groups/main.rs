//! Groups, shared state, journals and alarms, across real processes.

mod actors;
mod alarms;
mod journal;
mod journal_files;
mod journal_loops;
mod late;
mod latest;
mod left_out;
mod lossy;
mod many;
mod patterns;
mod pinning;
mod postmarks;
mod publishing;
mod queues;
mod sharing;
mod state;

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use nearwire::actor::{Actor, Addr, Context, Outcome, System};
use nearwire::{Domain, Envelope, Error, Packet, Publisher, Subscription, WhenFull, Worker};
use nearwire_tests::{
    Child, LONG, Resources, Stage, argument, assert_says, eventually, hear, open, park, say,
};

const SHORT: Duration = Duration::from_millis(50);

fn system(stage: &Stage) -> System {
    System::builder().domain(&stage.domain()).threads(2).start().unwrap()
}

fn subscriber<'s>(stage: &Stage, subscription: impl Into<Subscription<'s>>) -> Worker {
    let worker = stage.domain().unnamed().open().unwrap();
    worker.subscribe(subscription).unwrap();
    worker
}

fn publisher(stage: &Stage, group: &str) -> Publisher {
    stage.domain().unnamed().open().unwrap().publisher(group).open().unwrap()
}

fn numbered(flag: i64) -> Envelope<'static> {
    Envelope::new("n").flag(flag)
}

#[track_caller]
fn flag(worker: &mut Worker) -> i64 {
    worker.recv_timeout(LONG).unwrap().flag()
}

#[track_caller]
fn next<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(LONG).unwrap()
}

/// A process that answers each number that it hears by publishing so many more to "news".
fn start_publisher(stage: &Stage) -> Child {
    stage.spawn_ready(|| {
        let worker = open("publisher");
        let (mut publisher, mut flags) = (worker.publisher("news").open().unwrap(), 0..);
        say("ready");
        loop {
            let count = hear().parse().unwrap();
            flags
                .by_ref()
                .take(count)
                .for_each(|flag| _ = publisher.publish(numbered(flag), b"").unwrap());
            say("done");
        }
    })
}

fn publish(publisher: &mut Child, count: usize) {
    publisher.tell(count);
    publisher.expect("done");
}
