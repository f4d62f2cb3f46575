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

#[test]
fn a_slow_reader_on_another_host_finds_the_latest_of_each_action_and_first_what_was_kept() {
    const ACTIONS: i64 = 100;
    const ROUNDS: i64 = 30;
    let (a, b) = pair();
    let feed = a.open("feed");
    let mut publisher = feed.publisher("quotes").keep_latest().open().unwrap();
    let declared = nearwire::PayloadType::with_schema("Quote", "ros", b"float64 bid").unwrap();
    // The largest travel as blobs.
    let payload =
        |number: i64| patterned(if number % 50 == 7 { 40_000 } else { number as usize % 200 }, 1);
    let publish = |publisher: &mut nearwire::Publisher, number: i64| {
        let action = (number % ACTIONS).to_string();
        let envelope = nearwire::Envelope::new(&action).flag(number).payload_type(&declared);
        publisher.publish(envelope, &payload(number)).unwrap();
    };
    (0..2 * ACTIONS).for_each(|number| publish(&mut publisher, number));
    let mut screen = b.open("screen");
    screen.subscribe(Subscription::new("quotes").latest()).unwrap();
    for number in ACTIONS..2 * ACTIONS {
        let message = screen.recv_timeout(LONG).unwrap();
        assert_eq!((message.flag(), message.is_history()), (number, true));
    }

    (2 * ACTIONS..ROUNDS * ACTIONS).for_each(|number| publish(&mut publisher, number));
    drop(publisher);
    // The feed's end comes behind all that it has published, and another worker's inbox leaves that unread.
    let mut witness = b.open("witness");
    witness.wait_for("feed", LONG).unwrap();
    witness.monitor("feed").unwrap();
    drop(feed);
    ending(&mut witness);
    let (mut numbers, mut replaced) = (HashSet::new(), 0);
    for _ in 0..ACTIONS {
        let message = screen.recv_timeout(LONG).unwrap();
        let number = message.flag();
        assert_eq!((message.published(), message.is_history()), (Some(number as u64 + 1), false));
        assert!(message.payload() == payload(number) && message.payload_type() == Some(&declared));
        numbers.insert(number);
        replaced += message.missed() as i64;
    }
    assert_eq!(numbers, ((ROUNDS - 1) * ACTIONS..ROUNDS * ACTIONS).collect());
    assert_eq!(replaced, (ROUNDS - 3) * ACTIONS);
}
