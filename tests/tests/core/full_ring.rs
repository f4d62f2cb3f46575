//! The answers to a full ring.

use std::time::{Duration, Instant};

use nearwire::Priority;
use nearwire_tests::{Stage, assert_says};

use crate::*;

#[test]
fn by_default_a_sender_waits_for_room() {
    let stage = Stage::new();
    let mut sink = open_small(&stage.domain(), "sink");
    let source = stage.spawn_ready(|| {
        let mut source = open("source");
        let fitted = fill(source.to("sink").unwrap());
        say("ready");
        send_numbers(&mut source, "sink", fitted..1000);
    });
    source.wait_until_asleep();
    expect_numbers(&mut sink, 0..1000);
    source.succeeds();
}

#[test]
fn a_waiting_sender_gets_the_room_of_a_single_message() {
    let stage = Stage::new();
    let mut sink = open_small(&stage.domain(), "sink");
    let source = stage.spawn_ready(|| {
        let mut source = open("source");
        fill(source.to("sink").unwrap());
        say("ready");
        source.send("sink", "", b"").unwrap();
    });
    source.wait_until_asleep();
    expect_numbers(&mut sink, 0..1);
    source.succeeds();
}

#[test]
fn a_send_that_fails_or_times_out_queues_nothing() {
    const TIMEOUT: Duration = Duration::from_millis(30);
    let stage = Stage::new();
    let mut sink = stage.spawn_ready(small_sink);
    let mut source = stage.open("source");
    let fitted = fill(source.to("sink").unwrap());
    assert!(fitted > 50);

    for by_deadline in [false, true] {
        let start = Instant::now();
        let when_full = match by_deadline {
            true => WhenFull::Deadline(start + TIMEOUT),
            false => WhenFull::Timeout(TIMEOUT),
        };
        let error = source.to("sink").unwrap().when_full(when_full).send("new", b"").unwrap_err();
        assert!(matches!(error, Error::TimedOut { .. }) && start.elapsed() >= TIMEOUT, "{error}");
        assert_says(error, &["room", "sink@local"]);
    }

    sink.tell(fitted + 1);
    send_numbers(&mut source, "sink", fitted..fitted + 1);
    finish_sink(sink);
}

#[test]
fn drops_are_counted() {
    let stage = Stage::new();
    let mut sink = stage.spawn_ready(small_sink);
    let mut source = stage.open("source");
    let mut sender = source.to("sink").unwrap().when_full(WhenFull::Drop);
    let sends = (0..1000).map(|flag| sender.send(number(flag), b"").unwrap());
    let queued = sends.filter(|sent| !sent.is_dropped()).count() as u64;
    assert!(matches!(sender.reserve("", 0), Err(Error::Full { .. })));
    assert_eq!(sender.dropped(), 1001 - queued);
    assert_eq!(sender.progress().sent(Priority::Normal), queued);
    sink.tell(queued);
    finish_sink(sink);
}

#[test]
fn a_full_ring_does_not_hold_up_another_priority() {
    let stage = Stage::new();
    let mut sink = open_small(&stage.domain(), "sink");
    let mut source = stage.open("source");
    fill(source.to("sink").unwrap());
    source.send("sink", number(-1).priority(Priority::Urgent), b"").unwrap();
    expect_numbers(&mut sink, -1..10);
}

#[test]
fn a_blocking_send_to_ones_own_full_ring_fails_at_once() {
    let stage = Stage::new();
    let mut worker = open_small(&stage.domain(), "worker");
    let fitted = fill(worker.to("worker").unwrap());
    let error = worker.send("worker", "", b"").unwrap_err();
    assert!(matches!(error, Error::OwnRingFull { .. }));
    assert_says(error, &["worker@local", "own full ring"]);
    expect_numbers(&mut worker, 0..fitted);
}
