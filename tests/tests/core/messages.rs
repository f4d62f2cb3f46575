//! What a message carries, and in which order messages come.

use nearwire::limits::{MAX_ACTION_BYTES, MAX_RING_BYTES, MIN_RING_BYTES};
use nearwire::{Envelope, Error, Priority};
use nearwire_tests::{LONG, Stage, argument, assert_says, hear, open, say};

use crate::*;

#[test]
fn a_message_carries_its_sender_action_flag_priority_and_payload() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    stage
        .spawn(|| {
            let envelope = Envelope::new("grüß dich").flag(i64::MIN).priority(Priority::Low);
            assert_eq!(open("source").send("sink", envelope, b"\0\xff").unwrap().sequence(), 1);
        })
        .succeeds();
    let message = sink.recv().unwrap();
    assert_eq!(message.sender().address().unwrap().as_str(), "source@local");
    assert_eq!((message.action(), message.flag()), ("grüß dich", i64::MIN));
    assert_eq!((message.priority(), message.sequence()), (Priority::Low, 1));
    assert_eq!(message.payload(), b"\0\xff");
}

#[test]
fn payloads_of_every_size_up_to_and_past_the_rings_come_back_whole() {
    let stage = Stage::new();
    let _echo = stage.spawn_ready(echo);
    let mut worker = stage.open("worker");
    let limit = worker.reference().max_inline_bytes();
    let mut random = fastrand::Rng::with_seed(1);
    let mut bytes = vec![0; 3 * limit];
    for len in (0..300)
        .chain((300..limit).step_by(997))
        .chain(limit - 64..limit + 64)
        .chain([limit, 3 * limit])
    {
        random.fill(&mut bytes[..len]);
        assert_echoes(&mut worker, &bytes[..len]);
    }
}

#[test]
fn what_is_past_a_limit_is_refused_and_the_link_goes_on() {
    let stage = Stage::new();
    let _echo = stage.spawn_ready(echo);
    let mut worker = stage.open("worker");
    assert_echoes(&mut worker, b"before");

    let error = worker.to("echo").unwrap().reserve("", usize::MAX).unwrap_err();
    assert!(matches!(error, Error::TooLarge { .. }));
    let error = worker.send("echo", &"a".repeat(MAX_ACTION_BYTES + 1), b"").unwrap_err();
    assert_says(error, &["action", "255"]);
    assert_says(Priority::try_from(4).unwrap_err(), &["priority 4"]);

    assert_echoes(&mut worker, b"after");
}

#[test]
fn a_bad_ring_size_or_node_is_refused_and_leaves_the_name_free() {
    let stage = Stage::new();
    let domain = stage.domain();
    for bytes in [0, MIN_RING_BYTES - 1, MAX_RING_BYTES + 1, usize::MAX] {
        let error = domain.worker("sink").ring_bytes(bytes).open().unwrap_err();
        assert_says(error, &[&bytes.to_string(), "4096", "1073741824"]);
    }
    for node in [1000, u32::MAX] {
        let error = domain.worker("sink").node(node).open().unwrap_err();
        assert_says(error, &[&format!("node {node} does not exist")]);
    }
    let sink = domain.worker("sink").ring_bytes(5000).open().unwrap();
    assert_eq!(sink.reference().ring_bytes(), 8192);
}

#[test]
fn a_sender_may_use_more_actions_than_a_ring_knows_at_a_time() {
    fn action(number: usize) -> String {
        // Old ones recur among the new.
        let number = if number.is_multiple_of(3) { number % 7 } else { number };
        format!("{number:0width$}", width = number % (MAX_ACTION_BYTES + 1))
    }
    let stage = Stage::new();
    let mut sink = open_small(&stage.domain(), "sink");
    let source = stage.spawn(|| {
        let mut source = open("source");
        (0..5000).for_each(|number| _ = source.send("sink", &action(number), b"").unwrap());
    });
    (0..5000).for_each(|number| assert_eq!(sink.recv().unwrap().action(), action(number)));
    source.succeeds();
}

#[test]
fn a_reservation_may_be_shortened_or_dropped() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    stage
        .spawn(|| {
            let mut source = open("source");
            let mut sender = source.to("sink").unwrap();
            sender.reserve("never", 500).unwrap().fill(0xff);
            let mut slot = sender.reserve("short", 500).unwrap();
            slot[..2].copy_from_slice(b"hi");
            slot.truncate(2);
            assert_eq!(slot.commit().sequence(), 1);
        })
        .succeeds();
    let message = sink.recv().unwrap();
    assert_eq!((message.action(), message.payload()), ("short", &b"hi"[..]));
    drop(message);
    assert!(sink.try_recv().unwrap().is_none());
}

#[test]
fn batches_larger_than_the_ring_reach_a_sleeping_receiver_in_order() {
    let stage = Stage::new();
    let mut sink = stage.spawn_ready(|| {
        let mut sink = open_small(&Domain::join().unwrap(), "sink");
        say("ready");
        let mut flags = Vec::new();
        while flags.len() < 1001 {
            let count = sink.inbox().recv_batch(7, |message| flags.push(message.flag())).unwrap();
            assert!((1..=7).contains(&count));
        }
        assert!(flags.into_iter().eq(0..1001));
        assert_eq!(sink.inbox().try_recv_batch(7, |_| unreachable!()).unwrap(), 0);
        say("done");
    });
    let mut source = stage.open("source");
    let mut sender = source.to("sink").unwrap();
    for numbers in [0..1000, 1000..1001] {
        sink.wait_until_asleep();
        let mut batch = sender.batch();
        numbers.for_each(|flag| _ = batch.send(number(flag), b"").unwrap());
    }
    sink.expect("done");
    sink.succeeds();
}

#[test]
fn queued_messages_come_by_priority_and_then_in_order() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    let mut source = stage.spawn(|| {
        let mut source = open("source");
        for priority in Priority::ALL {
            source.send("sink", number(0).priority(priority), b"").unwrap();
        }
        hear();
        for (flag, &priority) in (0..40).zip(Priority::ALL.iter().rev().cycle()) {
            source.send("sink", number(flag).priority(priority), b"").unwrap();
        }
    });
    // Once these are in, so is every ring.
    (0..4).for_each(|_| drop(sink.recv().unwrap()));
    source.tell("");
    source.succeeds();
    let mut next = || sink.recv().map(|message| (message.priority(), message.flag())).unwrap();
    assert!((0..40).map(|_| next()).is_sorted());
}

#[test]
fn each_of_several_senders_keeps_its_order() {
    const EACH: i64 = 50_000;
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    let source = || send_numbers(&mut open(&argument()), "sink", 0..EACH);
    let sources: Vec<_> = (0..4).map(|name| stage.spawn_with(name, source)).collect();
    let mut next = [0; 4];
    while next != [EACH; 4] {
        let message = sink.recv().unwrap();
        let from: usize = message.sender().address().unwrap().worker().parse().unwrap();
        assert_eq!(message.flag(), next[from]);
        next[from] += 1;
    }
    sources.into_iter().for_each(|source| source.succeeds());
}

#[test]
fn a_flood_does_not_starve_a_quiet_sender() {
    let stage = Stage::new();
    let [mut sink, mut flood, mut quiet] = ["sink", "flood", "quiet"].map(|name| stage.open(name));
    for _ in 0..5 {
        // Long enough for the other ring to go quiet.
        send_numbers(&mut flood, "sink", 0..2000);
        expect_numbers(&mut sink, 0..1000);
        quiet.send("sink", "quiet", b"").unwrap();
        let place = (0..).position(|_| sink.recv().unwrap().action() == "quiet").unwrap();
        assert!(place <= 1, "{place} messages came first");
        expect_numbers(&mut sink, 1000 + place as i64..2000);
    }
}

#[test]
fn more_rings_than_doorbell_bits_are_all_heard() {
    const SENDERS: usize = 1050;
    let stage = Stage::new();
    stage
        .spawn(|| {
            use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
            let hard = getrlimit(RLIMIT_NOFILE).unwrap().1;
            setrlimit(RLIMIT_NOFILE, hard, hard).unwrap();
            let domain = Domain::join().unwrap();
            let mut sink = open_small(&domain, "sink");
            let to = sink.reference().clone();
            let mut senders: Vec<_> =
                (0..SENDERS).map(|_| domain.unnamed().open().unwrap()).collect();
            for _ in 0..2 {
                for (flag, sender) in (0..).zip(&mut senders) {
                    for priority in Priority::ALL {
                        sender.send(&to, number(flag).priority(priority), b"").unwrap();
                        assert_eq!(sink.try_recv().unwrap().unwrap().flag(), flag);
                    }
                }
                // A wait makes every ring go quiet.
                sink.recv_timeout(std::time::Duration::from_millis(50)).unwrap_err();
            }
        })
        .succeeds();
}

#[test]
fn two_workers_of_one_process_talk_across_threads() {
    let stage = Stage::new();
    let mut sink = open_small(&stage.domain(), "sink");
    let mut source = stage.open("source");
    std::thread::scope(|scope| {
        scope.spawn(|| send_numbers(&mut source, "sink", 0..10_000));
        expect_numbers(&mut sink, 0..10_000);
    });
    drop(sink);
    let error = source.send("sink", "", b"").unwrap_err();
    assert_says(error, &["sink@local", "has closed", "10000 of 10000"]);
}

#[test]
fn a_link_made_ahead_of_time_lies_on_the_receivers_node_and_carries_no_message() {
    let stage = Stage::new();
    let mut sink = stage.spawn_ready(small_sink);
    let mut source = stage.open("source");
    let receiver = source.wait_for("sink", LONG).unwrap();
    let pages = source.to(&receiver).unwrap().pages(Priority::High).unwrap();
    assert_eq!(receiver.placement(), nearwire::Placement::Preferred(pages.only_node().unwrap()));
    sink.tell(0);
    finish_sink(sink);
}

#[test]
fn processes_that_link_to_each_other_at_once_lose_nothing() {
    fn both_ways() {
        let own = argument();
        let other = if own == "a" { "b" } else { "a" };
        let mut worker = open(&own);
        say("ready");
        hear();
        send_numbers(&mut worker, other, 0..100);
        expect_numbers(&mut worker, 0..100);
    }
    let stage = Stage::new();
    for _ in 0..30 {
        let mut pair = ["a", "b"].map(|name| stage.spawn_with(name, both_ways));
        pair.iter_mut().for_each(|child| child.expect("ready"));
        pair.iter_mut().for_each(|child| child.tell(""));
        pair.into_iter().for_each(|child| child.succeeds());
    }
}
