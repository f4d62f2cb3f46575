//! Groups, state and alarms.

use nearwire::actor::System;
use nearwire::state::{Broker, Client, Kind};
use nearwire::{AlarmChange, Severity, Subscription};
use std::task::{Context, Poll, Waker};

use crate::*;

fn subscriber<'s>(host: &Host, subscription: impl Into<Subscription<'s>>) -> Worker {
    let worker = host.domain().unnamed().open().unwrap();
    worker.subscribe(subscription).unwrap();
    worker
}

#[test]
fn a_subscription_is_in_force_on_other_hosts_when_it_returns() {
    let (a, b) = pair();
    let mut publisher = a.open("publisher").publisher("news").open().unwrap();
    for number in 0..50 {
        let mut subscriber = subscriber(&b, "news");
        publisher.publish(numbered(number), b"").unwrap();
        let message = subscriber.recv_timeout(LONG).unwrap();
        assert_eq!((message.flag(), message.group().unwrap().as_str()), (number, "news@net"));
    }
    eventually("they have left", || publisher.subscribers().unwrap() == 0);
}

#[test]
fn what_is_published_crosses_once_for_each_host_and_only_if_it_is_wanted() {
    const BYTES: usize = 1 << 20;
    let (a, b, wire) = Wire::pair("");
    let mut readers: Vec<_> = (0..6)
        .map(|_| {
            b.stage.spawn_ready(|| {
                let mut worker = domain().unnamed().open().unwrap();
                worker.subscribe(Subscription::new("frames").filter("^wanted")).unwrap();
                say("ready");
                for seed in 0.. {
                    let message = worker.recv().unwrap();
                    assert!(
                        message.blobs()[0].bytes().unwrap() == patterned(BYTES, seed)
                            && message.payload() == patterned(BYTES / 4, seed)
                    );
                    say("read");
                }
            })
        })
        .collect();
    let worker = a.open("camera");
    let mut publisher = worker.publisher("frames").open().unwrap();
    assert_eq!(publisher.wait_for_subscribers(6, LONG).unwrap(), 6);
    for seed in 0..10 {
        let blobs = [worker.pool().copy(&patterned(BYTES, seed)).unwrap()];
        assert_eq!(publisher.publish(Envelope::new("other").blobs(&blobs), b"").unwrap(), 0);
        assert_eq!(
            publisher
                .publish(Envelope::new("wanted").blobs(&blobs), &patterned(BYTES / 4, seed))
                .unwrap(),
            6
        );
        readers.iter_mut().for_each(|reader| reader.expect("read"));
    }
    // One copy is 12.5 MiB. A publisher that is held up between two subscribers costs another.
    assert!(wire.bytes() < 22 * BYTES, "{}", wire.bytes());
}

#[test]
fn a_frozen_lossy_subscriber_holds_no_one_up_and_learns_its_exact_loss() {
    const COUNT: i64 = 20_000;
    let (a, b) = pair();
    let mut frozen = subscriber(&b, Subscription::new("poses").lossy(2));
    let mut publisher = a.open("arm").publisher("poses").history(1).open().unwrap();
    (0..COUNT).for_each(|number| _ = publisher.publish(numbered(number), b"pose").unwrap());
    assert_eq!(flag(&mut subscriber(&b, "poses")), COUNT - 1);
    let mut last = -1;
    while last < COUNT - 1 {
        let message = frozen.recv_timeout(LONG).unwrap();
        assert_eq!(
            (message.flag(), message.action(), message.payload()),
            (last + 1 + message.missed() as i64, "n", &b"pose"[..])
        );
        last = message.flag();
    }
}

#[test]
fn a_subscriber_that_lags_is_told_of_an_outage_just_where_the_gap_is() {
    let (mut a, b) = pair();
    let mut lagging = [Subscription::new("news"), Subscription::new("news").lossy(8)]
        .map(|it| subscriber(&b, it));
    let mut publisher = a.open("desk").publisher("news").open().unwrap();
    let mut deliver = |number, queued| {
        eventually("both subscribe", || publisher.subscribers().unwrap() == 2);
        assert_eq!(publisher.publish(numbered(number), b"").unwrap(), 2);
        eventually("it has crossed", || {
            let workers = b.domain().inspect(SHORT).unwrap().workers;
            workers.iter().filter(|worker| worker.queued == queued).count() == 2
        });
    };
    deliver(1, 1);
    a.restart();
    b.says("unreachable");
    let _later = b.open("later");
    a.open_for("later");
    deliver(2, 2);
    for subscriber in &mut lagging {
        assert_eq!(flag(subscriber), 1);
        assert!(matches!(subscriber.recv_timeout(LONG), Err(Error::Unreachable { .. })));
        assert_eq!(flag(subscriber), 2);
    }
}

/// Each then finds the connections from before and after waiting side by side.
#[test]
fn subscribers_that_are_stopped_through_an_outage_get_what_came_before_it_first() {
    let (a, mut b) = pair();
    let mut stopped = [(); 12].map(|()| {
        b.stage.spawn_ready(|| {
            let mut worker = domain().unnamed().open().unwrap();
            worker.subscribe("news").unwrap();
            say("ready");
            loop {
                match worker.recv() {
                    Err(Error::Unreachable { .. }) => say("gap"),
                    message => say(message.unwrap().flag()),
                }
            }
        })
    });
    stopped.iter().for_each(|subscriber| subscriber.stop());
    let mut publisher = a.open("desk").publisher("news").open().unwrap();
    let mut deliver = |number, b: &Host| {
        let _later = b.open(&format!("later-{number}"));
        a.open_for(&format!("later-{number}"));
        eventually("all subscribe", || publisher.subscribers().unwrap() == 12);
        assert_eq!(publisher.publish(numbered(number), b"").unwrap(), 12);
        eventually("it has crossed", || {
            let links = b.domain().inspect(SHORT).unwrap().links;
            links.iter().filter(|link| link.queued == 1).count() == 12
        });
    };
    deliver(1, &b);
    b.restart();
    a.says("unreachable");
    deliver(2, &b);
    for subscriber in &mut stopped {
        subscriber.resume();
        assert_eq!([(); 3].map(|()| subscriber.line()), ["1", "gap", "2"]);
    }
}

#[test]
fn a_subscriber_that_is_back_before_its_subscription_is_not_left_out_a_second_time() {
    use nearwire::relay::{Posting, Relay, StandIn};
    let [near, far] = [(); 2].map(|()| nearwire_tests::Stage::new());
    let _subscriber = far.spawn_ready(|| {
        let worker = open("reader");
        worker.subscribe("news").unwrap();
        park()
    });
    let [near_bridge, far_bridge] =
        [&near, &far].map(|stage| Relay::open(Some(stage.rendezvous()), "host").unwrap());
    let ((relay, ..), (_, _, directory, _)) = (&near_bridge, &far_bridge);
    let keys = far.entries().into_iter();
    let mut boards =
        keys.filter_map(|it| u128::from_str_radix(it.strip_prefix("board.")?, 16).ok());
    let subscription_on = |board: u128| {
        let (owner, posting) = directory.postings(board.to_be_bytes()).unwrap().pop()?;
        matches!(posting, Posting::Subscription { .. }).then_some((board, owner, posting))
    };
    let (board, owner, posting) = boards.find_map(subscription_on).unwrap();
    let stand_in = || StandIn::start(relay, owner.process, 1, 1, "far");
    let first = stand_in().unwrap();
    first.post(board.to_be_bytes(), owner.worker, Some(posting)).unwrap();

    let mut publisher = near.spawn(|| {
        let mut publisher = open("desk").publisher("news").open().unwrap();
        loop {
            say(publisher.publish("", b"").unwrap());
            hear();
        }
    });
    publisher.expect("1");
    drop(first);
    let (_second, lost) = (stand_in().unwrap(), std::time::Instant::now());
    publisher.wait_until_asleep();
    eventually("it is left out in the end", || {
        publisher.tell("");
        publisher.line() == "0"
    });
    assert!(lost.elapsed() > Duration::from_secs(1));
}

#[test]
fn a_request_fails_when_the_only_broker_that_it_waits_for_is_cut_off() {
    let (a, mut b) = pair();
    let broker = b.stage.spawn_ready(|| {
        let system = System::builder().domain(&domain()).threads(1).start().unwrap();
        system.actor().name("broker").spawn(Broker::new()).unwrap();
        say("ready");
        park();
    });
    a.open_for("broker");
    let client = Client::builder().domain(&a.domain()).broker("broker").start().unwrap();
    client.set("topic", b"1", LONG).unwrap();
    broker.stop();
    let mut request = std::pin::pin!(client.get_async("topic", LONG));
    let mut poll = || request.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    assert!(poll().is_pending());
    b.restart();
    let mut answer = Poll::Pending;
    eventually("the request has ended", || {
        answer = poll();
        answer.is_ready()
    });
    let Poll::Ready(answer) = answer else { unreachable!() };
    assert_says(answer.unwrap_err(), &["broker", "cut off"]);
}

#[test]
fn brokers_on_two_hosts_serve_one_state_and_catch_up_after_an_outage() {
    let (a, b, wire) = Wire::pair("--unreachable-after 3s");
    let systems =
        [&a, &b].map(|host| System::builder().domain(&host.domain()).threads(1).start().unwrap());
    systems[0].actor().name("one").spawn(Broker::new().peer("two")).unwrap();
    systems[1].actor().name("two").spawn(Broker::new().peer("one")).unwrap();
    let client = |host: &Host, broker| {
        Client::builder().domain(&host.domain()).broker(broker).all_topics().start().unwrap()
    };
    // The writer's broker is on its own host, the first reader's is not, and the second's is the replica.
    let (writer, readers) = (client(&a, "one"), [client(&b, "one"), client(&b, "two")]);
    let all_get = |topic: &str| {
        for reader in &readers {
            let mut events = std::iter::repeat_with(|| reader.recv_timeout(LONG).unwrap());
            events.find(|event| {
                event.update().is_some_and(|update| update.topic() == topic.as_bytes())
            });
        }
    };
    writer.set("map", &a.open("pool").pool().copy(&patterned(1 << 20, 1)).unwrap(), LONG).unwrap();
    all_get("map");
    assert!(
        readers[1].get("map", LONG).unwrap().unwrap().blob().unwrap().bytes().unwrap()
            == patterned(1 << 20, 1)
    );
    wire.reset(true);
    a.says("unreachable");
    writer.dispatch(Kind::State, "meanwhile", b"1").unwrap();
    wire.reset(false);
    all_get("meanwhile");
}

#[test]
fn brokers_on_two_hosts_decide_together_and_neither_does_during_an_outage() {
    let (a, b, wire) = Wire::pair("--unreachable-after 3s");
    let _systems = [(&a, "one", "two"), (&b, "two", "one")].map(|(host, name, peer)| {
        let system = System::builder().domain(&host.domain()).threads(1).start().unwrap();
        let broker = Broker::new().peer(peer).store(host.stage.folder().join("store")).unwrap();
        system.actor().name(name).spawn(broker).unwrap();
        system
    });
    let [one, two] = [(&a, "one"), (&b, "two")].map(|(host, broker)| {
        Client::builder().domain(&host.domain()).broker(broker).start().unwrap()
    });
    b.open_for("one");
    let watcher = Client::builder().domain(&b.domain()).broker("one").matching("own*");
    let watcher = watcher.start().unwrap();
    let claim = |client: &Client, topic| client.compare_and_set(topic, None, "me", LONG);
    eventually("the peers have met", || claim(&one, "met").is_ok());
    assert!(claim(&one, "owner").unwrap());
    assert!(!claim(&two, "owner").unwrap());
    let mut events = std::iter::repeat_with(|| watcher.recv_timeout(LONG).unwrap());
    assert_eq!(events.find_map(|event| event.update().cloned()).unwrap().topic(), b"owner");

    wire.reset(true);
    for client in [&one, &two] {
        assert_says(claim(client, "later").unwrap_err(), &["nothing was written"]);
    }
    wire.reset(false);
    eventually("the peers have met again", || claim(&two, "met").is_ok());
    assert!(claim(&two, "later").unwrap());
    assert!(!claim(&one, "later").unwrap());
}

#[test]
fn alarms_cross_and_end_with_their_origin() {
    let (a, b) = pair();
    let mut watch = a.domain().watch_alarms().unwrap();
    let oven = b.stage.spawn_ready(|| {
        let (oven, private) = (open("oven"), Worker::open("private").unwrap());
        private.raise_alarm("secret", Severity::Error, "").unwrap();
        oven.raise_alarm("hot", Severity::Critical, "450 °C").unwrap();
        say("ready");
        park();
    });
    let Some(AlarmChange::Raised(alarm)) = watch.recv_timeout(LONG).unwrap() else {
        panic!("nothing was raised")
    };
    assert_eq!((alarm.origin.address().unwrap().as_str(), &*alarm.comment), ("oven@net", "450 °C"));
    assert_eq!(
        (a.domain().alarms().unwrap().len(), a.domain_named("local").alarms().unwrap().len()),
        (1, 0)
    );
    oven.kill();
    assert!(
        matches!(watch.recv_timeout(LONG).unwrap(), Some(AlarmChange::Lowered(alarm)) if alarm.name == "hot")
    );
}
