//! Lossy subscribers on another host: what they pin, and what they are told.

use std::collections::HashSet;

use nearwire::Subscription;
use nearwire_tests::argument;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::*;

const MIB: usize = 1 << 20;

/// A role: once it hears a line, receives until as many frames as its argument says have come or been missed.
fn viewer() {
    let mut worker = domain().unnamed().open().unwrap();
    worker.subscribe(Subscription::new("frames").lossy(1000)).unwrap();
    say("ready");
    hear();
    let mut left: u64 = argument().parse().unwrap();
    while left > 0 {
        left -= match worker.recv_timeout(LONG) {
            Ok(message) => 1 + message.missed(),
            Err(Error::Missed { count, .. }) => count,
            Err(error) => panic!("{error}"),
        };
    }
}

#[test]
fn stopped_subscribers_on_both_hosts_neither_hold_the_publisher_up_nor_starve_one_that_runs() {
    const FRAMES: i64 = 160;
    const LAST_FRAMES: i64 = 4;
    let (a, b) = pair_with("", "--blob-budget 64MiB");
    let mut running = b.domain().unnamed().open().unwrap();
    running.subscribe(Subscription::new("frames").lossy(1000)).unwrap();
    let camera = a.open("camera");
    camera.domain().set_blob_budget(64 * MIB).unwrap();
    let mut publisher = camera.publisher("frames").when_full(WhenFull::Fail).open().unwrap();
    let (payload, mut stopped) = (vec![7; MIB], Vec::new());
    for number in 0..FRAMES {
        if stopped.len() < 8 && number % 10 == 0 {
            let host = if stopped.len() % 3 == 0 { &b } else { &a };
            let mut viewer = host.stage.spawn_with(FRAMES + LAST_FRAMES - number, viewer);
            viewer.expect("ready");
            publisher.wait_for_subscribers(stopped.len() + 2, LONG).unwrap();
            viewer.stop();
            stopped.push(viewer);
        }
        publisher.publish(numbered(number), &payload).unwrap();
        assert_eq!(flag(&mut running), number);
    }
    // Several frames wait for a subscriber that is merely slow. They have crossed once the witness has them.
    let mut witness = b.open("witness");
    witness.subscribe("frames").unwrap();
    publisher.wait_for_subscribers(10, LONG).unwrap();
    for number in 0..LAST_FRAMES {
        publisher.publish(numbered(number), &payload).unwrap();
        assert_eq!(flag(&mut witness), number);
    }
    (0..LAST_FRAMES).for_each(|number| assert_eq!(flag(&mut running), number));
    for mut viewer in stopped {
        viewer.resume();
        viewer.tell("");
        viewer.succeeds();
    }
}

#[test]
fn a_late_subscriber_gets_the_history_of_each_idle_publisher_of_another_host() {
    const PUBLISHERS: i64 = 200;
    let (a, b) = pair();
    let source = a.open("source");
    let open = |number| {
        let mut publisher = source.publisher("news").history(1).open().unwrap();
        publisher.publish(numbered(number), b"").unwrap();
        publisher
    };
    let _idle: Vec<_> = (0..PUBLISHERS).map(open).collect();
    let mut late = b.open("late");
    late.subscribe(Subscription::new("news").lossy(1)).unwrap();
    let all: HashSet<_> = (0..PUBLISHERS).map(|_| flag(&mut late)).collect();
    assert_eq!(all, (0..PUBLISHERS).collect());
}

#[test]
fn a_subscriber_is_told_by_a_publisher_of_another_host_that_cannot_make_its_ring() {
    let (a, b) = pair();
    let mut worker = b.open("subscriber");
    worker.subscribe("news").unwrap();
    let mut source = a.stage.spawn(|| {
        let mut publisher = open("source").publisher("news").open().unwrap();
        publisher.wait_for_subscribers(1, LONG).unwrap();
        let (_, most) = getrlimit(Resource::RLIMIT_FSIZE).unwrap();
        setrlimit(Resource::RLIMIT_FSIZE, 4096, most).unwrap();
        assert_eq!(publisher.publish(numbered(0), b"").unwrap(), 0);
        hear();
        setrlimit(Resource::RLIMIT_FSIZE, most, most).unwrap();
        assert_eq!(publisher.publish(numbered(1), b"").unwrap(), 1);
        park()
    });
    let notice = worker.recv_timeout(LONG).unwrap_err();
    assert!(matches!(notice, Error::Missed { count: 1, .. }), "{notice}");
    assert_says(notice, &["source", "ulimit -f"]);
    source.tell("");
    assert_eq!(flag(&mut worker), 1);
}
