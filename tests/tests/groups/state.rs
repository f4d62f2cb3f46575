//! Brokers and their clients.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nearwire::state::{Broker, Client, ClientBuilder, Event, Kind, Update};

use crate::*;

mod clocks;
mod compare_and_set;
mod descriptor;
mod patterns;
mod store;
mod typed;

/// Its argument is its name, and then its peers.
fn start_broker(stage: &Stage, names: &str) -> Child {
    let mut broker = stage.spawn_with(names, || {
        let (system, names) = (System::builder().threads(1).start().unwrap(), argument());
        let broker = names.split(' ').skip(1).fold(Broker::new().backlog_bytes(0), Broker::peer);
        system
            .actor()
            .name(names.split(' ').next().unwrap())
            .spawn(broker.on_ready(|| say("ready")))
            .unwrap();
        system.wait();
    });
    broker.expect("ready");
    broker
}

fn client(stage: &Stage) -> ClientBuilder {
    Client::builder().domain(&stage.domain())
}

fn of_both(stage: &Stage) -> ClientBuilder {
    client(stage).broker("a").broker("b")
}

#[track_caller]
fn event(client: &Client) -> Event {
    client.recv_timeout(LONG).unwrap()
}

/// Asserts the next events. An update reads as its topic, its kind's sign and its value.
#[track_caller]
fn expect(client: &Client, expected: &str) {
    let text = |update: &Update| {
        let sign = match update.kind() {
            Kind::State => '=',
            Kind::Event => '!',
            _ => '-',
        };
        format!(
            "{}{sign}{}",
            String::from_utf8_lossy(update.topic()),
            String::from_utf8_lossy(update.payload())
        )
    };
    let found = expected.split(' ').map(|_| match event(client) {
        Event::Update(update) => text(&update),
        Event::SyncElement(update) => format!("[{}]", text(&update)),
        Event::SyncBegin { is_whole } => if is_whole { "Whole" } else { "Changes" }.into(),
        other => format!("{other:?}"),
    });
    assert_eq!(found.collect::<Vec<_>>().join(" "), expected);
}

fn number(update: &Update) -> u64 {
    u64::from_le_bytes(*update.payload().first_chunk().unwrap())
}

#[test]
fn state_is_kept_and_events_are_only_delivered() {
    let stage = Stage::new();
    let _broker = start_broker(&stage, "broker");
    let (writer, some) =
        (client(&stage).start().unwrap(), client(&stage).topic("a").topic("c").start().unwrap());
    expect(&some, "Started Online SyncRequest Whole SyncSuccess");
    for (kind, topic, value) in [
        (Kind::State, "a", "1"),
        (Kind::State, "b", "2"),
        (Kind::State, "c", "3"),
        (Kind::Event, "c", "4"),
        (Kind::State, "d", ""),
    ] {
        writer.dispatch(kind, topic, value).unwrap();
    }
    writer.delete("b", LONG).unwrap();
    expect(&some, "a=1 c=3 c!4");
    let all = client(&stage).all_topics().start().unwrap();
    expect(&all, "Started Online SyncRequest Whole [a=1] [d=] SyncSuccess");
    all.set("a", "5", LONG).unwrap();
    expect(&all, "a=5");
    expect(&some, "a=5");
    some.sync().unwrap();
    expect(&some, "SyncRequest Whole [a=5] SyncSuccess");
    let (a, d) = (writer.get("a", LONG).unwrap().unwrap(), all.get("d", LONG).unwrap().unwrap());
    assert_eq!(
        [(a.writer(), a.sequence()), (d.writer(), d.sequence())],
        [(all.uuid(), 1), (writer.uuid(), 5)]
    );
    assert_eq!((a.broker(), writer.sequence()), (d.broker(), 6));
    assert!(["b", "c", "never"].iter().all(|topic| writer.get(topic, LONG).unwrap().is_none()));

    assert_says(writer.set("", "", LONG).unwrap_err(), &["topic", "empty"]);
    assert_says(writer.dispatch(Kind::State, [0; 256], "").unwrap_err(), &["256", "255"]);
    assert_says(writer.set("big", &vec![0; (8 << 20) + 1], LONG).unwrap_err(), &["8388608"]);
    writer.set([0xff; 255], &vec![1; 8 << 20], LONG).unwrap();
    assert_eq!(event(&all).update().unwrap().payload().len(), 8 << 20);
}

#[test]
fn a_value_may_be_a_blob_that_outlives_its_writer_and_a_new_writer_is_no_duplicate() {
    let stage = Stage::new();
    let _broker = start_broker(&stage, "broker");
    let watcher = client(&stage).all_topics().auto_sync(false).start().unwrap();
    expect(&watcher, "Started Online");
    for round in 1..=3 {
        let writer = stage.spawn_with(round, || {
            let map =
                open("writer").pool().copy(&vec![argument().parse().unwrap(); 16 << 20]).unwrap();
            Client::builder().start().unwrap().dispatch(Kind::State, "map", &map).unwrap();
        });
        writer.succeeds();
        for update in [event(&watcher).update().cloned(), watcher.get("map", LONG).unwrap()]
            .map(Option::unwrap)
        {
            assert_eq!(
                (update.sequence(), update.blob().unwrap().bytes().unwrap()[15 << 20]),
                (1, round)
            );
        }
    }
}

#[test]
fn it_reports_each_step_and_catches_up_unaided() {
    let stage = Stage::new();
    let quick = client(&stage).all_topics().probe_interval(SHORT).timeout(10 * SHORT);
    let client = quick.clone().auto_sync(false).start().unwrap();
    assert_says(client.set("a", "1", LONG).unwrap_err(), &["no worker", "broker"]);
    client.sync().unwrap();
    expect(&client, "Started SyncRequest SyncRequest SyncError");
    client.sync().unwrap();
    client.stop();
    expect(&client, "SyncRequest SyncError Stopped");
    assert!(matches!(client.dispatch(Kind::State, "a", "1"), Err(Error::Stopped)));

    client.configure(quick).unwrap();
    client.start().and_then(|()| client.start()).unwrap();
    let broker = start_broker(&stage, "broker");
    expect(&client, "Started Online SyncRequest Whole SyncSuccess");
    ["a", "b", "c"].iter().for_each(|topic| client.set(topic, "1", LONG).unwrap());
    expect(&client, "a=1 b=1 c=1");
    broker.stop();
    // Until its ring is full, so that the probe must wait too.
    while client.try_dispatch(Kind::Delete, "none", "").is_ok() {}
    expect(&client, "Offline");
    assert_says(client.get("a", SHORT).unwrap_err(), &["timed out", "broker@local"]);
    broker.resume();
    while event(&client) != Event::Online {}

    // Another broker takes over what the first knew, and then its name.
    let _replica = start_broker(&stage, "replica broker");
    broker.kill();
    while event(&client) != Event::Offline {}
    let other = self::client(&stage).broker("replica").start().unwrap();
    other.set("a", "2", LONG).and_then(|()| other.delete("b", LONG)).unwrap();
    let _broker = start_broker(&stage, "broker replica");
    expect(&client, "Online SyncRequest Changes [a=2] [b-] SyncSuccess");
    client.stop();
    expect(&client, "Offline Stopped");
}

/// Has a writer go round so many topics with rising numbers, and runs `meddle` once it has set all.
fn while_writing(writer: &Client, topics: u64, meddle: impl FnOnce()) -> u64 {
    let write = |number: u64| {
        _ = writer
            .dispatch(Kind::State, (number % topics).to_string(), &number.to_le_bytes())
            .unwrap()
    };
    (0..topics).for_each(write);
    writer.get("0", LONG).unwrap();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| {
            let mut next = topics;
            while !is_done.load(Relaxed) {
                (next..next + 10).for_each(write);
                next += 10;
                std::thread::sleep(Duration::from_millis(1));
            }
            next
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(meddle));
        is_done.store(true, Relaxed);
        outcome.unwrap();
        writing.join().unwrap()
    })
}

/// Takes a snapshot of what `while_writing` writes, checks that it is of one moment, and gives the
/// number that comes next. `halfway` runs in the middle.
#[track_caller]
fn take_snapshot(watcher: &Client, topics: u64, mut halfway: impl FnMut()) -> u64 {
    while !matches!(event(watcher), Event::SyncBegin { is_whole: true }) {}
    let mut values = BTreeMap::new();
    loop {
        match event(watcher) {
            Event::SyncElement(update) => {
                let is_new = values
                    .insert(number(&update) % topics, number(&update))
                    .is_none_or(|old| old < number(&update));
                assert!(
                    is_new && update.topic() == (number(&update) % topics).to_string().as_bytes()
                );
                (values.len() == 1000).then(&mut halfway);
            }
            Event::SyncRequest => {}
            Event::SyncSuccess => break,
            other => panic!("{other:?}"),
        }
    }
    let (oldest, newest) = (values.values().min().unwrap(), values.values().max().unwrap());
    assert_eq!((values.len() as u64, newest - oldest + 1), (topics, topics));
    newest + 1
}

#[track_caller]
fn expect_updates(watcher: &Client, numbers: std::ops::Range<u64>) {
    for expected in numbers {
        let found = event(watcher);
        assert!(
            matches!(&found, Event::Update(update) if number(update) == expected),
            "{found:?} in place of {expected}"
        );
    }
}

#[test]
fn joining_mid_stream_gives_a_snapshot_larger_than_a_ring_and_then_each_update() {
    const TOPICS: u64 = 100_000;
    let stage = Stage::new();
    let _broker = start_broker(&stage, "broker");
    while_writing(&client(&stage).start().unwrap(), TOPICS, || {
        let watcher = client(&stage).all_topics().start().unwrap();
        for _ in 0..3 {
            let next = take_snapshot(&watcher, TOPICS, || std::thread::sleep(SHORT));
            expect_updates(&watcher, next..next + 2000);
            watcher.sync().unwrap();
        }
    });
}

#[test]
fn if_a_broker_dies_in_the_middle_of_a_sync_the_next_completes_it() {
    const TOPICS: u64 = 100_000;
    let stage = Stage::new();
    let (mut first, _second) = (Some(start_broker(&stage, "a")), start_broker(&stage, "b a"));
    while_writing(&of_both(&stage).start().unwrap(), TOPICS, || {
        let watcher = of_both(&stage).all_topics().auto_sync(false).start().unwrap();
        watcher.get("0", LONG).unwrap();
        watcher.sync().unwrap();
        let next = take_snapshot(&watcher, TOPICS, || drop(first.take()));
        expect_updates(&watcher, next..next + 2000);
    });
}

#[test]
fn killing_each_of_two_brokers_in_turn_loses_no_confirmed_value_and_no_update() {
    let stage = Stage::new();
    let mut brokers = vec![start_broker(&stage, "a b"), start_broker(&stage, "b a")];
    let (watcher, setter, is_done) = (
        of_both(&stage).topic("0").start().unwrap(),
        of_both(&stage).start().unwrap(),
        AtomicBool::new(false),
    );
    expect(&watcher, "Started Online SyncRequest Whole SyncSuccess");
    let (mut confirmed, mut written, mut seen) = (0_u64, 0, 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                if let Some(event) = watcher.recv_timeout(SHORT) {
                    assert!(
                        matches!(&event, Event::Update(update) if number(update) == seen),
                        "{event:?} in place of {seen}"
                    );
                    seen += 1;
                }
            }
        });
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                setter.set(format!("set {confirmed}"), &confirmed.to_le_bytes(), LONG).unwrap();
                confirmed += 1;
            }
        });
        written = while_writing(&of_both(&stage).start().unwrap(), 1, || {
            for names in ["a b", "b a"].into_iter().cycle().take(8) {
                brokers.remove(0).kill();
                brokers.push(start_broker(&stage, names));
                // Clients look for a missing broker four times a second at least.
                std::thread::sleep(10 * SHORT);
            }
        });
        is_done.store(true, Relaxed);
    });
    expect_updates(&watcher, seen..written);
    assert_eq!(watcher.recv_timeout(SHORT), None);
    for name in ["a", "b"] {
        let reader = client(&stage).broker(name).all_topics().start().unwrap();
        let events = std::iter::repeat_with(|| event(&reader))
            .take_while(|event| *event != Event::SyncSuccess);
        assert_eq!(events.filter(|event| event.update().is_some()).count() as u64, confirmed + 1);
    }
}

#[test]
fn peers_converge_both_ways_and_a_stopped_one_holds_no_write_up_for_long() {
    let stage = Stage::new();
    let (a, _b) = (start_broker(&stage, "a"), start_broker(&stage, "b a"));
    let [on_a, on_b] = ["a", "b"].map(|name| client(&stage).broker(name).start().unwrap());
    let value = |client: &Client, topic: &str| {
        client.get(topic, LONG).unwrap().map(|update| update.payload().to_vec())
    };
    for round in 0..200 {
        for (client, value) in [(&on_a, "a"), (&on_b, "b")] {
            client.dispatch(Kind::State, (round % 7).to_string(), value).unwrap();
        }
    }
    eventually("they agree", || {
        (0..7).map(|topic| topic.to_string()).all(|topic| {
            value(&on_a, &topic).is_some() && value(&on_a, &topic) == value(&on_b, &topic)
        })
    });

    a.stop();
    let both = of_both(&stage).timeout(4 * SHORT).start().unwrap();
    (0..100_000_u64).for_each(|number| {
        _ = both.dispatch(Kind::State, (number % 1000).to_string(), &number.to_le_bytes()).unwrap()
    });
    both.set("last", "yes", LONG).unwrap();
    a.resume();
    eventually("it has caught up", || {
        value(&on_a, "last").is_some() && value(&on_a, "999") == value(&on_b, "999")
    });
}

#[test]
fn a_stopped_subscriber_neither_stalls_nor_swells_the_broker_and_syncs_again() {
    let stage = Stage::new();
    let broker = start_broker(&stage, "broker");
    let mut watcher = stage.spawn_ready(|| {
        let watcher = Client::builder().all_topics().start().unwrap();
        expect(&watcher, "Started Online SyncRequest Whole SyncSuccess");
        say("ready");
        while event(&watcher) != Event::FellBehind {}
        expect(&watcher, "SyncRequest Changes [big=last] SyncSuccess");
        say("current");
        expect(&watcher, "big=more");
    });
    watcher.stop();
    let writer = client(&stage).start().unwrap();
    (0..20_000).for_each(|_| _ = writer.dispatch(Kind::State, "big", &[0; 10_000]).unwrap());
    writer.set("big", "last", LONG).unwrap();
    assert!(Resources::of(broker.pid()).segment_bytes < 16 << 20);
    watcher.resume();
    watcher.expect("current");
    writer.set("big", "more", LONG).unwrap();
    watcher.succeeds();
}

#[test]
fn writes_past_a_brokers_limits_are_refused_with_the_cause() {
    let stage = Stage::new();
    let system = system(&stage);
    system.actor().name("broker").spawn(Broker::new().max_topics(2).max_bytes(1000)).unwrap();
    let client = client(&stage).start().unwrap();
    ["a", "b"].iter().for_each(|topic| client.set(topic, "", LONG).unwrap());
    assert_says(client.set("c", "", LONG).unwrap_err(), &["limit of 2 topics"]);
    assert_eq!(client.dispatch(Kind::State, "a", &[0; 1000]).unwrap(), 4);
    expect(&client, "Started Online");
    assert!(
        matches!(event(&client), Event::Refused { sequence: 4, problem } if problem.contains("1000 bytes"))
    );
    assert_eq!(stage.domain().alarms().unwrap()[0].name, "nearwire.broker_full");
    client.delete("a", LONG).and_then(|()| client.set("c", "", LONG)).unwrap();

    let mut stranger = stage.open("stranger");
    assert_says(stranger.call("broker", "get", b"a", LONG).unwrap_err(), &["state client"]);
    for length in 0..200 {
        let noise: Vec<_> = (0..length)
            .map(|at| [length as u8 - 5 * u8::from(length >= 5), 0, 0, 0, 0, 9, 2][at % 7])
            .collect();
        for action in ["nearwire.state.2", "nearwire.join.state.2"] {
            stranger
                .send("broker", Envelope::new(action).flag(length as i64 % 3 - 1), &noise)
                .unwrap();
        }
    }
    assert!(client.get("c", LONG).unwrap().is_some());
}

#[test]
fn actors_and_tasks_use_a_client_without_holding_a_thread() {
    /// Sets "double" to twice each value of "single".
    struct Doubler(Client);
    impl Doubler {
        fn follow(&self, cx: &mut Context<Self>) {
            cx.when_ready(self.0.recv_async(), |doubler, event, cx| {
                match event.update().filter(|update| update.kind() == Kind::State).map(number) {
                    Some(value) => cx.when_ready(
                        doubler.0.set_async("double", &(2 * value).to_le_bytes(), LONG),
                        |doubler, set, cx| Ok(set.map(|()| doubler.follow(cx))?),
                    ),
                    None => doubler.follow(cx),
                }
                Ok(())
            });
        }
    }
    impl Actor for Doubler {
        type Message = Packet;
        fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
            self.follow(cx);
            Ok(())
        }
        fn receive(&mut self, _: Packet, _: &mut Context<Self>) -> Outcome {
            Ok(())
        }
    }
    let stage = Stage::new();
    let (broker, system) = (
        start_broker(&stage, "broker"),
        System::builder().domain(&stage.domain()).threads(1).start().unwrap(),
    );
    system.spawn(Doubler(client(&stage).topic("single").start().unwrap())).unwrap();
    let client = client(&stage).topic("double").start().unwrap();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        client.set_async("single", &21_u64.to_le_bytes(), LONG).await.unwrap();
        while client.recv_async().await.update().map(number) != Some(42) {}
        broker.stop();
        let flood = async {
            for _ in 0..10_000 {
                client.dispatch_async(Kind::Event, "noise", "").await.unwrap();
            }
        };
        tokio::join!(flood, async {
            tokio::time::sleep(SHORT).await;
            broker.resume();
        });
        client.delete_async("single", LONG).await.unwrap();
        assert_eq!(client.get_async("single", LONG).await.unwrap(), None);
    });
}

#[test]
fn values_do_not_return_from_a_peer_or_a_client_that_was_stopped_for_more_deletions_than_are_kept()
{
    let stage = Stage::new();
    let (_a, b) = (start_broker(&stage, "a"), start_broker(&stage, "b a"));
    let [on_a, on_b] = ["a", "b"].map(|name| client(&stage).broker(name).start().unwrap());
    let both = of_both(&stage).start().unwrap();
    both.set("deleted", "1", LONG).and_then(|()| both.set("kept", "1", LONG)).unwrap();
    let watcher = stage.spawn_ready(|| {
        let watcher = Client::builder().broker("a").broker("b").all_topics().start().unwrap();
        while event(&watcher) != Event::SyncSuccess {}
        say("ready");
        let is_deletion =
            |update: &Update| update.topic() == b"deleted" && update.kind() == Kind::Delete;
        while !event(&watcher).update().is_some_and(is_deletion) {}
    });
    b.stop();
    watcher.stop();
    // The broker that runs has never seen this, so it is no deleted value, however old.
    on_b.dispatch(Kind::State, "only at b", "1").unwrap();
    // This passes the backlogs, so that those who are stopped never get the deletion itself.
    (0..400).for_each(|_| _ = on_a.dispatch(Kind::State, "big", &[0; 10_000]).unwrap());
    on_a.delete("deleted", LONG).unwrap();
    for number in 0..1_u32 << 18 {
        on_a.dispatch(Kind::Delete, number.to_le_bytes(), "").unwrap();
    }
    on_a.delete("big", LONG).unwrap();

    b.resume();
    watcher.resume();
    let has = |client: &Client, topic| client.get(topic, LONG).unwrap().is_some();
    eventually("the peer has caught up", || {
        assert!(!has(&both, "deleted"));
        !has(&on_b, "deleted") && has(&on_a, "only at b")
    });
    assert!(has(&on_b, "kept") && has(&on_b, "only at b") && !has(&on_a, "deleted"));
    watcher.succeeds();
}
