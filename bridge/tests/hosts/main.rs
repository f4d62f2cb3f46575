//! Real bridges, each with a rendezvous of its own, on loopback or in network namespaces.

mod actors;
mod broken_moves;
mod closed;
mod dataflow;
mod deletion;
mod faults;
mod groups;
mod host;
mod inspection;
mod journal;
mod lossy;
mod memory;
mod messages;
mod namespaces;
mod patterns;
mod postmarks;
mod queues;
mod tls;
mod types;
mod wire;

use std::time::Duration;

use host::{Host, endpoint, pair, pair_with};
use nearwire::{Domain, Envelope, Error, Priority, Reason, WhenFull, Worker};
use nearwire_tests::{LONG, assert_says, eventually, hear, park, say};
use wire::Wire;

/// The domain that the tests use.
const NET: &str = "net";

const SHORT: Duration = Duration::from_millis(200);

/// For a role.
fn domain() -> Domain {
    Domain::builder().name(NET).join().unwrap()
}

fn open(name: &str) -> Worker {
    domain().worker(name).open().unwrap()
}

fn numbered(flag: i64) -> Envelope<'static> {
    Envelope::new("n").flag(flag)
}

#[track_caller]
fn flag(worker: &mut Worker) -> i64 {
    worker.recv_timeout(LONG).unwrap().flag()
}

#[track_caller]
fn ending(worker: &mut Worker) -> Reason {
    match worker.recv_timeout(LONG) {
        Err(Error::Ending(ending)) => ending.reason,
        other => panic!("{other:?} is no ending"),
    }
}

/// Bytes in which each word says where it is.
fn pattern(bytes: &mut [u8], seed: u64) {
    let (words, rest) = bytes.as_chunks_mut();
    (seed..).zip(words).for_each(|(value, word)| *word = u64::to_le_bytes(value));
    rest.fill(seed as u8);
}

fn patterned(size_bytes: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; size_bytes];
    pattern(&mut bytes, seed);
    bytes
}

/// A role that answers each call with its payload.
fn echo() {
    let (mut inbox, mut outbox) = open("echo").split();
    say("ready");
    loop {
        let message = inbox.recv().unwrap();
        if let Some(caller) = message.caller().filter(|_| message.action() != "ignore") {
            let _ = outbox.reply(&caller, message.envelope(), message.payload());
        }
    }
}

/// Streams numbers at about a thousand a second until `work` has returned, and checks that each comes
/// once and in order.
fn streaming(from: &Host, to: &Host, work: impl FnOnce()) {
    let (mut source, mut sink) = (from.open("paced source"), to.open("paced sink"));
    let receiver = source.wait_for("paced sink", LONG).unwrap();
    source.send(&receiver, numbered(0), b"").unwrap();
    assert_eq!(flag(&mut sink), 0);
    std::thread::scope(|scope| {
        let (going, stop) = std::sync::mpsc::channel::<()>();
        scope.spawn(move || {
            for number in 1.. {
                let goes_on = stop.recv_timeout(Duration::from_millis(1))
                    == Err(std::sync::mpsc::RecvTimeoutError::Timeout);
                source.send(&receiver, numbered(number), &[goes_on.into()]).unwrap();
                if !goes_on {
                    break;
                }
            }
        });
        let checker = scope.spawn(move || {
            for number in 1.. {
                let message = sink.recv_timeout(LONG).unwrap();
                assert_eq!(message.flag(), number);
                if message.payload() == [0] {
                    break;
                }
            }
        });
        work();
        drop(going);
        checker.join().unwrap()
    })
}
