//! What a message says of itself: its publisher's count, whether it is history, and its send time.

use std::time::{SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use nearwire::limits::MIN_RING_BYTES;
use nearwire::{PayloadType, Priority};

use crate::*;

/// More than a tick of any kernel's clock.
const TICK_NS: u64 = 100_000_000;

fn now_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64
}

fn timed(stage: &Stage) -> Worker {
    stage.domain().unnamed().send_times(true).open().unwrap()
}

#[track_caller]
fn count(worker: &mut Worker) -> u64 {
    worker.recv_timeout(LONG).unwrap().published().unwrap()
}

/// A subscriber that checks each message against its flag, which is its true count.
struct Checker {
    worker: Worker,
    wants_times: bool,
    /// How many messages had been published when it subscribed.
    came_after: u64,
    received: u64,
}

impl Checker {
    fn new(stage: &Stage, random: &mut Rng, came_after: u64) -> Self {
        let wants_times = random.u8(..4) == 0;
        let worker = stage.domain().unnamed().send_times(wants_times).open().unwrap();
        let all = Subscription::new("news");
        let kinds =
            [all, all, all, all.filter("^rare"), all.lossy(2), all.filter("^rare").lossy(3)];
        worker.subscribe(random.choice(kinds).unwrap()).unwrap();
        Self { worker, wants_times, came_after, received: 0 }
    }

    /// `spans` has the times before and after each publication.
    fn drain(&mut self, spans: &[(u64, u64)]) {
        let check = |message: &nearwire::Message<'_>| {
            let (count, is_history) = (message.flag() as u64, message.is_history());
            assert_eq!(message.published(), Some(count));
            assert_eq!(is_history, count <= self.came_after, "message {count}");
            assert!(!message.is_redelivered());
            assert!(message.payload().iter().all(|&byte| byte == count as u8));
            assert_eq!(message.sent_ns().is_some(), self.wants_times, "message {count}");
            let (before, after) = spans[count as usize - 1];
            let earliest = if is_history { before - TICK_NS } else { before };
            assert!(message.sent_ns().is_none_or(|time| (earliest..=after).contains(&time)));
        };
        loop {
            match self.worker.inbox().try_recv_batch(5, check) {
                Ok(0) => return,
                Ok(count) => self.received += count as u64,
                Err(notice) => assert!(matches!(notice, Error::Missed { .. }), "{notice}"),
            }
        }
    }
}

/// Publishes the message with this count, in any of the ways that there are.
fn publish_somehow(publisher: &mut Publisher, worker: &Worker, random: &mut Rng, count: u64) {
    let action = match random.u8(..20) {
        0 => "rare, and too long for the head of a record",
        1 | 2 => "rare",
        _ => "n",
    };
    let payload_bytes = match random.u8(..100) {
        0 => 200_000,
        1..20 => random.usize(..200),
        _ => 32,
    };
    let (payload, blobs) = (vec![count as u8; payload_bytes], [worker.pool().copy(b"b").unwrap()]);
    let declared = PayloadType::new("Quote", 32, 1).unwrap();
    let envelope = Envelope::new(action).flag(count as i64);
    let envelope = match random.u8(..30) {
        0 => envelope.priority(Priority::Urgent),
        1 => envelope.blobs(&blobs),
        2 if payload_bytes == 32 => envelope.payload_type(&declared),
        _ => envelope,
    };
    if random.u8(..10) == 0 {
        drop(publisher.reserve(envelope, payload_bytes).unwrap());
    }
    match random.u8(..4) {
        0 => {
            let mut publication = publisher.reserve(envelope, payload_bytes).unwrap();
            publication.copy_from_slice(&payload);
            publication.commit().unwrap()
        }
        1 => publisher.batch().publish(envelope, &payload).unwrap(),
        _ => publisher.publish(envelope, &payload).unwrap(),
    };
}

#[test]
fn counts_history_and_times_are_right_for_any_mix_of_subscribers_and_messages() {
    let mut received = 0;
    for seed in 0..16 {
        let (stage, mut random) = (Stage::new(), Rng::with_seed(seed));
        let worker = stage.open("publisher");
        let history = if seed % 2 == 0 { 0 } else { 5 };
        let mut publisher = worker.publisher("news").history(history).open().unwrap();
        let (mut checkers, mut spans) = (Vec::<Checker>::new(), Vec::new());
        for count in 1..=500 {
            match random.u8(..60) {
                0 | 1 if checkers.len() <= seed as usize / 3 => {
                    checkers.push(Checker::new(&stage, &mut random, count - 1));
                }
                2 if !checkers.is_empty() => {
                    received += checkers.swap_remove(random.usize(..checkers.len())).received;
                }
                _ => {}
            }
            let before = now_ns();
            publish_somehow(&mut publisher, &worker, &mut random, count);
            spans.push((before, now_ns()));
            if count % 7 == 0 {
                checkers.iter_mut().for_each(|checker| checker.drain(&spans));
            }
        }
    }
    assert!(received > 2000, "{received}");
}

#[test]
fn a_gap_of_any_length_shows_and_a_restarted_publisher_counts_from_one() {
    let stage = Stage::new();
    let mut worker = subscriber(&stage, Subscription::new("news").filter("wanted"));
    const WANTED: [u64; 7] = [1, 2, 4, 4100, 8197, 8198, 20_000];
    for _ in 0..2 {
        let process = stage.spawn(|| {
            let mut publisher = open("publisher").publisher("news").open().unwrap();
            for count in 1..=20_000 {
                let action = if WANTED.contains(&count) { "wanted" } else { "other" };
                publisher.publish(action, b"").unwrap();
            }
        });
        assert_eq!(WANTED.map(|_| count(&mut worker)), WANTED);
        process.succeeds();
    }
}

#[test]
fn a_message_that_is_dropped_leaves_a_gap_and_one_that_fails_does_not() {
    for when_full in [WhenFull::Drop, WhenFull::Fail] {
        let stage = Stage::new();
        let mut worker = stage.domain().unnamed().ring_bytes(MIN_RING_BYTES).open().unwrap();
        worker.subscribe("news").unwrap();
        let source = stage.open("publisher");
        let mut publisher = source.publisher("news").when_full(when_full).open().unwrap();
        let queued =
            (0..200).filter(|_| matches!(publisher.publish("", b""), Ok(1))).count() as u64;
        assert!(queued < 200 && (1..=queued).all(|expected| count(&mut worker) == expected));
        publisher.publish("", b"").unwrap();
        assert_eq!(count(&mut worker), if when_full == WhenFull::Drop { 201 } else { queued + 1 });
    }
}

#[test]
fn a_count_takes_no_room_in_a_ring_even_after_a_gap() {
    let capacity = |filter| {
        let stage = Stage::new();
        let worker = stage.domain().unnamed().ring_bytes(MIN_RING_BYTES).open().unwrap();
        worker.subscribe(Subscription::new("news").filter(filter)).unwrap();
        let source = stage.open("publisher");
        let mut publisher = source.publisher("news").when_full(WhenFull::Fail).open().unwrap();
        let mut publish_two = || {
            let other = publisher.publish("other", &[0; 32])?;
            Ok::<_, Error>(other + publisher.publish("twelve bytes", &[0; 32])?)
        };
        std::iter::from_fn(|| publish_two().ok()).sum::<usize>()
    };
    // Records of two lines would be fewer than this.
    let least = MIN_RING_BYTES / 128 + 10;
    assert!(capacity("") > least && capacity("twelve") > least);
}

#[test]
fn a_worker_that_asks_has_the_time_of_each_direct_message_from_the_first() {
    let stage = Stage::new();
    let mut asker = stage.domain().worker("asker").send_times(true).open().unwrap();
    let (mut other, mut before) = (stage.open("other"), now_ns());
    let mut sender = stage.spawn(|| {
        let mut worker = open("sender");
        for name in ["asker", "other"] {
            let inline_bytes = worker.to(name).unwrap().receiver().max_inline_bytes();
            let blobs = [worker.pool().copy(b"blob").unwrap()];
            for bytes in [0, 32, 64, inline_bytes, inline_bytes + 1] {
                worker.send(name, "", &vec![7; bytes]).unwrap();
                worker.send(name, Envelope::new("b").blobs(&blobs), &vec![7; bytes]).unwrap();
            }
        }
        park();
    });
    for (worker, asks) in [(&mut asker, true), (&mut other, false)] {
        for _ in 0..10 {
            let message = worker.recv_timeout(LONG).unwrap();
            assert!(message.payload().iter().all(|&byte| byte == 7));
            assert_eq!((message.published(), message.sent_ns().is_some()), (None, asks));
            if let Some(sent_ns) = message.sent_ns() {
                assert!((before..=now_ns()).contains(&sent_ns));
                before = sent_ns;
            }
        }
    }
    sender.expect("ready");
}

#[test]
fn a_payload_that_is_written_in_place_has_the_time_of_its_commit() {
    let stage = Stage::new();
    let (mut receiver, mut worker) = (timed(&stage), stage.open("sender"));
    receiver.subscribe("news").unwrap();
    let mut publisher = worker.publisher("news").open().unwrap();
    for _ in 0..2 {
        let mut sender = worker.to(receiver.reference()).unwrap();
        let (slot, publication) =
            (sender.reserve("", 8).unwrap(), publisher.reserve("", 8).unwrap());
        let reserved_ns = now_ns();
        slot.commit();
        publication.commit().unwrap();
        for _ in 0..2 {
            assert!(receiver.recv_timeout(LONG).unwrap().sent_ns().unwrap() >= reserved_ns);
        }
    }
}

#[test]
fn measuring_reaches_a_shared_ring_and_shows_no_time_to_those_who_did_not_ask() {
    let stage = Stage::new();
    let (domain, mut publisher) = (stage.domain(), publisher(&stage, "news"));
    let (mut subscribers, mut published) = ([(); 2].map(|()| subscriber(&stage, "news")), 0);
    let mut are_all_measured = || {
        published += 1;
        publisher.publish("", b"").unwrap();
        for subscriber in &mut subscribers {
            let message = subscriber.recv_timeout(LONG).unwrap();
            assert_eq!((message.published(), message.sent_ns()), (Some(published), None));
        }
        let links = domain.inspect(LONG).unwrap().links;
        links.iter().filter(|link| link.delays.count() > 0).count() == 2
    };
    assert!(!are_all_measured());
    let _measurement = domain.measure_delays().unwrap();
    eventually("both links have delays", are_all_measured);
}

/// What an actor knows of a message: its count, whether it is history, and its send time.
type Seen = (Option<u64>, bool, Option<u64>);

fn spawn_watcher(system: &System, wants_times: bool) -> (Addr<Packet>, Receiver<Seen>) {
    let (seen, receiver) = mpsc::channel();
    let watch = move |packet: Packet, cx: &mut Context<_>| {
        if packet.action == "subscribe" {
            cx.subscribe("news")?;
        }
        Ok(seen.send((cx.published(), cx.is_history(), cx.sent_ns()))?)
    };
    (system.actor().send_times(wants_times).spawn_fn(watch).unwrap(), receiver)
}

#[test]
fn actors_count_what_they_publish_and_know_the_postmarks_of_what_they_get() {
    let stage = Stage::new();
    let (near, far, start_ns) = (system(&stage), system(&stage), now_ns());
    let publish = |_: u8, cx: &mut Context<_>| {
        cx.keep_history("news", 1)?;
        cx.publish("news", &Packet::default())?;
        cx.reply(());
        Ok(())
    };
    let source = near.actor().spawn_fn(publish).unwrap();
    let publish = || near.call::<_, ()>(&source, 0, LONG).unwrap();
    publish();
    publish();

    let mut watchers = Vec::new();
    for (system, wants_times) in [(&near, true), (&near, false), (&far, true), (&far, false)] {
        let (watcher, seen) = spawn_watcher(system, wants_times);
        near.send(&watcher, Packet::new("subscribe", "")).unwrap();
        let (published, is_history, sent_ns) = next(&seen);
        assert_eq!((published, is_history, sent_ns.is_some()), (None, false, wants_times));
        watchers.push((seen, wants_times));
    }
    let mut workers = [Subscription::new("news"), Subscription::new("news").lossy(4)].map(|how| {
        let worker = timed(&stage);
        worker.subscribe(how).unwrap();
        worker
    });
    let mut expect = |count, is_history, earliest_ns| {
        let is_timely = |time: u64| (earliest_ns..=now_ns()).contains(&time);
        for (seen, wants_times) in &watchers {
            let (published, was_kept, sent_ns) = next(seen);
            assert_eq!((published, was_kept), (Some(count), is_history));
            assert_eq!(sent_ns.map(is_timely), wants_times.then_some(true));
        }
        for worker in &mut workers {
            let message = worker.recv_timeout(LONG).unwrap();
            assert_eq!((message.published(), message.is_history()), (Some(count), is_history));
            assert!(is_timely(message.sent_ns().unwrap()));
        }
    };
    expect(2, true, start_ns - TICK_NS);
    let live_ns = now_ns();
    publish();
    expect(3, false, live_ns);

    let mut plain = publisher(&stage, "news");
    for count in 1..=2 {
        plain.publish("", b"").unwrap();
        expect(count, false, live_ns);
    }
}
