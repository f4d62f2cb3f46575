//! Counts, history and send times between hosts.

use std::time::{SystemTime, UNIX_EPOCH};

use nearwire::Subscription;
use nix::sys::signal::Signal;

use crate::*;

fn now_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64
}

#[test]
fn counts_and_history_cross_to_each_kind_of_subscriber() {
    let (a, b) = pair();
    let worker = a.open("publisher");
    let mut publisher = worker.publisher("news").history(2).open().unwrap();
    let blobs = [worker.pool().copy(b"blob").unwrap()];
    let mut publish = |count: i64| {
        let envelope = Envelope::new(if count % 3 == 0 { "third" } else { "other" }).flag(count);
        let envelope = if count % 5 == 0 { envelope.blobs(&blobs) } else { envelope };
        publisher.publish(envelope, &vec![0; if count % 7 == 0 { 200_000 } else { 32 }]).unwrap();
    };
    (1..=3).for_each(&mut publish);
    let all = Subscription::new("news");
    let mut subscribers =
        [(all, 1), (all.filter("third"), 3), (all.lossy(64), 1)].map(|(how, step)| {
            let mut subscriber = b.domain().unnamed().open().unwrap();
            subscriber.subscribe(how).unwrap();
            // The history shows that the publisher knows of the subscriber.
            for count in (2..=3).filter(|count| count % step == 0) {
                let message = subscriber.recv_timeout(LONG).unwrap();
                assert_eq!((message.published(), message.is_history()), (Some(count), true));
            }
            (subscriber, step)
        });
    (4..=30).for_each(&mut publish);
    for (subscriber, step) in &mut subscribers {
        for count in (4..=30).filter(|count| count % *step == 0) {
            let message = subscriber.recv_timeout(LONG).unwrap();
            assert_eq!((message.published(), message.flag()), (Some(count), count as i64));
            assert_eq!((message.is_history(), message.sent_ns()), (false, None));
        }
    }
}

#[test]
fn a_send_time_is_the_senders_and_not_the_bridges() {
    let (a, b) = pair();
    let mut sink = b.domain().worker("sink").send_times(true).open().unwrap();
    sink.subscribe("news").unwrap();
    let mut source = a.open_for("sink");
    let mut publisher = source.publisher("news").open().unwrap();
    publisher.wait_for_subscribers(1, LONG).unwrap();
    b.signal(Signal::SIGSTOP);
    let before_ns = now_ns();
    source.send("sink", "", b"").unwrap();
    publisher.publish("", b"").unwrap();
    let after_ns = now_ns();
    b.signal(Signal::SIGCONT);
    for _ in 0..2 {
        let sent_ns = sink.recv_timeout(LONG).unwrap().sent_ns().unwrap();
        assert!((before_ns..=after_ns).contains(&sent_ns));
    }
}
