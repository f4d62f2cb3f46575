//! Messages that are held, and finished later.

use nearwire::actor::{Addr, System};
use nearwire::{Envelope, Priority, Receipt};
use nearwire_tests::{Stage, assert_says};

use crate::*;

fn finished(source: &mut Worker) -> u64 {
    source.to("sink").unwrap().progress().finished(Priority::Normal)
}

fn hold_next(sink: &mut Worker) -> Receipt {
    sink.recv_timeout(LONG).unwrap().hold()
}

#[test]
fn a_sender_learns_that_a_dead_receiver_had_not_finished_what_it_held() {
    let stage = Stage::new();
    let mut sink = stage.spawn_ready(|| {
        let mut sink = open("sink");
        say("ready");
        expect_numbers(&mut sink, 0..3);
        let _receipt = hold_next(&mut sink);
        expect_numbers(&mut sink, 4..10);
        park();
    });
    let mut source = stage.open("source");
    send_numbers(&mut source, "sink", 0..10);
    sink.expect("ready");
    sink.kill();
    match send_until_failure(&mut source, "sink") {
        Error::Ended { progress, .. } => assert_eq!(progress.finished(Priority::Normal), 3),
        error => panic!("{error}"),
    }
}

#[test]
fn the_count_goes_up_to_the_oldest_held_message_in_whatever_order_they_are_finished() {
    let stage = Stage::new();
    let (mut source, mut sink) = (stage.open("source"), stage.open("sink"));
    send_numbers(&mut source, "sink", 0..6);
    let [first, second] = [(); 2].map(|()| hold_next(&mut sink));
    expect_numbers(&mut sink, 2..3);
    let fourth = hold_next(&mut sink);
    assert_eq!(sink.inbox().recv_batch(2, |_| {}).unwrap(), 2);
    assert_eq!(finished(&mut source), 0);
    assert_eq!(source.to("sink").unwrap().progress().released(Priority::Normal), 6);
    for (receipt, count) in [(second, 0), (first, 3), (fourth, 6)] {
        sink.inbox().finish(&receipt).unwrap();
        assert_eq!(finished(&mut source), count);
    }
}

#[test]
fn held_messages_take_no_room_in_their_ring() {
    let stage = Stage::new();
    let (mut source, mut sink) = (stage.open("source"), open_small(&stage.domain(), "sink"));
    let mut receipts = Vec::new();
    for _ in 0..3 {
        let count = fill(source.to("sink").unwrap()) as usize;
        assert!(count > 0);
        let wanted = receipts.len() + count;
        receipts.push(hold_next(&mut sink));
        while receipts.len() < wanted {
            sink.inbox().drain(usize::MAX, |message, _| receipts.push(message.hold()));
        }
    }
    assert_eq!(finished(&mut source), 0);
    for (receipt, count) in receipts.into_iter().zip(1..) {
        sink.inbox().finish(&receipt).unwrap();
        assert_eq!(finished(&mut source), count);
    }
}

#[test]
fn a_message_stays_held_when_its_sender_goes_on_in_a_larger_ring() {
    let stage = Stage::new();
    let domain = stage.domain();
    let mut sink = open_small(&domain, "sink");
    // An actor system never waits, but follows a full ring with a larger one.
    let system = System::builder().domain(&domain).start().unwrap();
    let send = || system.send(&Addr::named("sink"), 0).unwrap();
    let receiver = sink.reference().clone();
    let unfinished = || {
        let links = domain.inspect(LONG).unwrap().links;
        links.iter().filter(|link| link.to == receiver).map(|link| link.queued).sum::<u64>()
    };
    send();
    let receipt = hold_next(&mut sink);
    let more_than_fit = sink.reference().ring_bytes() / 64 + 1;
    for _ in 0..more_than_fit {
        send();
    }
    for _ in 0..more_than_fit {
        sink.recv_timeout(LONG).unwrap();
    }
    assert!(unfinished() > 0);
    sink.inbox().finish(&receipt).unwrap();
    assert_eq!(unfinished(), 0);
}

#[test]
fn held_messages_do_not_count_as_load_to_an_actor_that_sends() {
    const COUNT: usize = 2000;
    let stage = Stage::new();
    let mut sink = open_small(&stage.domain(), "sink");
    let system = System::builder().domain(&stage.domain()).start().unwrap();
    // Each message has the actor send a burst that overflows the ring, which pauses it until the sink has caught up.
    let flooder = system.actor().pause_timeout(2 * LONG).spawn_fn(|(): (), cx| {
        for number in 0..COUNT {
            cx.send(&Addr::named("sink"), number)?;
        }
        Ok(())
    });
    let flooder = flooder.unwrap();
    system.send(&flooder, ()).unwrap();
    nearwire_tests::eventually("the burst is sent", || flooder.info().unwrap().handled == 1);
    system.send(&flooder, ()).unwrap();
    let receipts: Vec<_> = (0..2 * COUNT).map(|_| hold_next(&mut sink)).collect();
    assert_eq!(receipts.len(), 2 * COUNT);
}

#[test]
fn a_message_that_a_drain_s_handler_replaces_is_released_once() {
    let stage = Stage::new();
    let (mut source, mut sink) = (stage.open("source"), stage.open("sink"));
    let other = Box::leak(Box::new(stage.open("other")));
    source.send("other", "", b"").unwrap();
    let mut spare = Some(other.recv().unwrap());
    send_numbers(&mut source, "sink", 0..3);
    expect_numbers(&mut sink, 0..1);
    assert_eq!(sink.inbox().drain(1, |message, _| *message = spare.take().unwrap()), 1);
    assert_eq!(finished(&mut source), 2);
    assert_eq!(sink.recv().unwrap().sequence(), 3);
}

#[test]
fn finishing_an_earlier_message_does_not_count_one_whose_handler_panicked() {
    let stage = Stage::new();
    let (mut source, mut sink) = (stage.open("source"), stage.open("sink"));
    send_numbers(&mut source, "sink", 0..2);
    let receipt = hold_next(&mut sink);
    let handle = std::panic::AssertUnwindSafe(|| {
        let _message = sink.recv_timeout(LONG).unwrap();
        std::panic::resume_unwind(Box::new(()));
    });
    assert!(std::panic::catch_unwind::<_, ()>(handle).is_err());
    sink.inbox().finish(&receipt).unwrap();
    assert_eq!(finished(&mut source), 1);
}

#[test]
fn a_receipt_is_refused_by_another_inbox_and_taken_after_its_sender_has_gone() {
    let stage = Stage::new();
    let (mut source, mut sink) = (stage.open("source"), stage.open("sink"));
    send_numbers(&mut source, "sink", 0..2);
    let [first, second] = [(); 2].map(|()| hold_next(&mut sink));
    let elsewhere = Stage::new();
    let mut namesakes = ["source", "sink"].map(|name| elsewhere.open(name));
    for other in namesakes.iter_mut().chain([&mut source]) {
        assert_says(other.inbox().finish(&first).unwrap_err(), &["does not hold", "receipt"]);
    }
    sink.inbox().finish(&first).unwrap();
    assert_eq!(finished(&mut source), 1);
    sink.monitor("source").unwrap();
    drop(source);
    assert!(matches!(sink.recv_timeout(LONG), Err(Error::Ending(_))));
    sink.inbox().finish(&second).unwrap();
}

#[test]
fn a_drain_calls_messages_alike_only_if_they_are() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    let mut sources = ["one", "other"].map(|name| stage.open(name));
    let blob = [sink.pool().copy(b"blob").unwrap()];
    for source in &mut sources {
        for flag in 0..40 {
            let blobs = if flag % 10 == 5 { &blob[..] } else { &[] };
            source.send("sink", Envelope::new("").blobs(blobs), b"").unwrap();
        }
    }
    let (mut count, mut alike) = (0, 0);
    while count < 80 {
        let mut last = None;
        count += sink.inbox().drain(80, |message, is_like_last| {
            let this = Some((message.sender().clone(), message.blobs().len()));
            if is_like_last {
                assert!(message.blobs().is_empty() && this == last);
                alike += 1;
            }
            last = this;
        });
    }
    assert!(alike > 0);
}
