//! Workers and messages, across real processes.

mod asynchronous;
mod broken_peer;
mod crashes;
mod crowds;
mod daemons;
mod described;
mod fork;
mod full_ring;
mod holding;
mod impostor;
mod messages;
mod names;
mod rendezvous;
mod resources;
mod runs;
mod shortcuts;
mod steady_state;
mod traffic;
mod typed;
mod waiting;

use nearwire::{Domain, Error, Sender, WhenFull, Worker};
use nearwire_tests::{LONG, hear, open, park, say};

/// A lost wake-up is made good by the sweep, but never sooner than this.
const SWEEP: std::time::Duration = std::time::Duration::from_secs(1);

/// A role: the worker "echo", which sends each message back.
fn echo() {
    let (mut inbox, mut outbox) = open("echo").split();
    say("ready");
    loop {
        let message = inbox.recv().unwrap();
        if let Err(error) = outbox.send(message.sender(), message.envelope(), message.payload()) {
            assert!(error.is_gone(), "{error}");
        }
    }
}

/// A role: the worker "sink", with the smallest ring. Once told how many, it checks that messages
/// come with the flags 0, 1, 2 and so on, and that no more do.
fn small_sink() {
    let mut sink = open_small(&Domain::join().unwrap(), "sink");
    say("ready");
    expect_numbers(&mut sink, 0..hear().parse().unwrap());
    say("done");
    hear();
    assert!(sink.try_recv().unwrap().is_none());
}

/// Waits until [`small_sink`] has had its messages, and lets it end.
fn finish_sink(mut sink: nearwire_tests::Child) {
    sink.expect("done");
    sink.tell("");
    sink.succeeds();
}

fn open_small(domain: &Domain, name: &str) -> Worker {
    domain.worker(name).ring_bytes(nearwire::limits::MIN_RING_BYTES).open().unwrap()
}

fn number(flag: i64) -> nearwire::Envelope<'static> {
    nearwire::Envelope::new("").flag(flag)
}

fn send_numbers(worker: &mut Worker, to: &str, numbers: std::ops::Range<i64>) {
    numbers.for_each(|flag| assert!(!worker.send(to, number(flag), b"").unwrap().is_dropped()));
}

#[track_caller]
fn expect_numbers(worker: &mut Worker, numbers: std::ops::Range<i64>) {
    for flag in numbers {
        assert_eq!(worker.recv_timeout(LONG).unwrap().flag(), flag);
    }
}

/// Sends numbers from 0 until the ring is full, and says how many fitted.
fn fill(sender: Sender<'_>) -> i64 {
    let mut sender = sender.when_full(WhenFull::Fail);
    (0..)
        .find(|&flag| match sender.send(number(flag), b"") {
            Ok(_) => false,
            Err(Error::Full { .. }) => true,
            Err(error) => panic!("{error}"),
        })
        .unwrap()
}

/// Sends until that fails, which it must once the receiver's end is known.
fn send_until_failure<'t>(worker: &mut Worker, to: impl Into<nearwire::Target<'t>>) -> Error {
    let mut sender = worker.to(to).unwrap().when_full(WhenFull::Timeout(LONG));
    std::iter::repeat_with(|| sender.send("", b"")).find_map(Result::err).unwrap()
}

#[track_caller]
fn assert_echoes(worker: &mut Worker, payload: &[u8]) {
    worker.send("echo", "", payload).unwrap();
    assert_eq!(worker.recv_timeout(LONG).unwrap().payload(), payload);
}
