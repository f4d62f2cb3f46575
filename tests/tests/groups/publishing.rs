//! Groups that lose nothing.

use nearwire::Priority;

use crate::*;

#[test]
fn what_is_published_the_instant_subscribe_returns_is_never_missed() {
    let stage = Stage::new();
    let _publisher = stage.spawn_ready(|| {
        let mut worker = open("publisher");
        let mut publisher = worker.publisher("news").open().unwrap();
        say("ready");
        loop {
            let flag = worker.recv().unwrap().flag();
            publisher.publish(numbered(flag), b"").unwrap();
            // With no subscriber, so that the next subscription is news again.
            worker.recv().unwrap();
            assert_eq!(publisher.publish("stale", b"").unwrap(), 0);
            worker.send("subscriber", numbered(-1), b"").unwrap();
        }
    });
    let mut worker = stage.domain().worker("subscriber").ring_bytes(4096).open().unwrap();
    for round in 0..10_000 {
        worker.subscribe("news").unwrap();
        worker.send("publisher", numbered(round), b"").unwrap();
        assert_eq!(flag(&mut worker), round);
        assert!(worker.unsubscribe("news").unwrap());
        worker.send("publisher", "", b"").unwrap();
        assert_eq!(flag(&mut worker), -1);
    }
}

#[test]
fn a_stopped_publisher_does_not_hold_a_subscription_up_and_sees_it_at_once() {
    let stage = Stage::new();
    let mut publisher = start_publisher(&stage);
    publisher.stop();
    publisher.tell(1);
    let mut worker = subscriber(&stage, Subscription::new("news").timeout(Duration::ZERO));
    publisher.resume();
    assert_eq!(flag(&mut worker), 0);
}

#[test]
fn each_subscriber_gets_all_from_each_publisher_whoever_starts_first_or_again() {
    let stage = Stage::new();
    let (mut early, mut own) = (subscriber(&stage, "news"), publisher(&stage, "news@local"));
    let mut other_domain = subscriber(&stage, "news@elsewhere");
    for _ in 0..3 {
        let mut publisher = start_publisher(&stage);
        let mut late = subscriber(&stage, "news");
        let monitored = early.monitor("publisher").unwrap();
        publish(&mut publisher, 1000);
        publisher.kill();
        for worker in [&mut early, &mut late] {
            for number in 0..1000 {
                let message = worker.recv_timeout(LONG).unwrap();
                let origin = (message.sender(), message.group().unwrap().as_str());
                assert_eq!(
                    (message.flag(), origin, message.missed()),
                    (number, (&monitored, "news@local"), 0)
                );
            }
        }
        assert!(matches!(early.recv_timeout(LONG), Err(Error::Ending(_))));
        assert_eq!(own.publish(numbered(-1).priority(Priority::Urgent), b"").unwrap(), 2);
        assert_eq!([flag(&mut early), flag(&mut late)], [-1; 2]);
    }
    assert!(other_domain.try_recv().unwrap().is_none());
}

#[test]
fn a_filter_picks_actions_and_a_bad_one_is_refused_with_its_cause() {
    let stage = Stage::new();
    let (mut publisher, mut all) = (publisher(&stage, "news"), subscriber(&stage, "news"));
    let mut some = subscriber(&stage, Subscription::new("news").filter("^b|z$"));
    let mut round = |some: &mut Worker, expected: &[&str]| {
        for action in ["bid", "ask", "", "quiz", "ask", "bid"] {
            assert_eq!(
                publisher.publish(action, b"").unwrap(),
                1 + usize::from(expected.contains(&action))
            );
            assert_eq!(all.recv().unwrap().action(), action);
        }
        expected.iter().for_each(|&action| assert_eq!(some.recv().unwrap().action(), action));
        assert!(some.try_recv().unwrap().is_none());
    };
    round(&mut some, &["bid", "quiz", "bid"]);
    for (filter, cause) in [
        ("(bid", "unclosed group"),
        (&"a".repeat(4097), "4096"),
        ("(\\pL{999}){999}", "size limit"),
    ] {
        assert_says(
            some.subscribe(Subscription::new("news").filter(filter)).unwrap_err(),
            &[cause],
        );
    }
    round(&mut some, &["bid", "quiz", "bid"]);
    some.subscribe(Subscription::new("news").filter("^$")).unwrap();
    round(&mut some, &[""]);
    assert_says(some.subscribe("").unwrap_err(), &["group name", "empty"]);
    assert_says(some.subscribe(Subscription::new("news").lossy(0)).unwrap_err(), &["depth"]);
    assert_says(some.subscribe(Subscription::new("news").lossy(65_537)).unwrap_err(), &["65536"]);
}

#[test]
fn a_late_subscriber_gets_the_history_from_an_idle_publisher_and_then_the_rest() {
    let stage = Stage::new();
    let mut publisher = stage.spawn_ready(|| {
        let mut publisher = open("publisher").publisher("news").history(20_000).open().unwrap();
        (0..30_000).for_each(|flag| _ = publisher.publish(numbered(flag), b"").unwrap());
        say("ready");
        hear();
        publisher.publish(numbered(30_000), b"").unwrap();
        park();
    });
    let (mut all, mut latest) =
        (subscriber(&stage, "news"), subscriber(&stage, Subscription::new("news").lossy(1)));
    assert!((10_000..30_000).all(|number| flag(&mut all) == number));
    while flag(&mut latest) < 29_999 {}
    publisher.tell("");
    assert_eq!([flag(&mut all), flag(&mut latest)], [30_000; 2]);
}

#[test]
fn a_blob_reaches_many_uncopied_and_a_subscribers_death_costs_the_others_nothing() {
    let stage = Stage::new();
    let worker = stage.open("camera");
    let (mut publisher, pool) = (worker.publisher("frames").open().unwrap(), worker.pool());
    assert_says(
        publisher.wait_for_subscribers(1, SHORT).unwrap_err(),
        &["timed out", "subscribers"],
    );
    let mut viewers: Vec<_> = (0..4)
        .map(|_| {
            stage.spawn(|| {
                let mut worker = Worker::unnamed().unwrap();
                worker.subscribe("frames").unwrap();
                let message = worker.recv().unwrap();
                say(message.blobs()[0].bytes().unwrap()[1 << 20]);
                drop(message);
                assert!((0..20_000).all(|number| flag(&mut worker) == number));
            })
        })
        .collect();
    assert_eq!(publisher.wait_for_subscribers(4, LONG).unwrap(), 4);
    let frame = pool.copy(&vec![7; 8 << 20]).unwrap();
    let before = worker.domain().blob_usage().unwrap().pooled_bytes;
    assert_eq!(publisher.publish(Envelope::new("").blobs(&[frame]), b"").unwrap(), 4);
    viewers.iter_mut().for_each(|viewer| viewer.expect("7"));
    assert_eq!(worker.domain().blob_usage().unwrap().pooled_bytes, before);

    let victim = viewers.pop().unwrap();
    victim.stop();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..20_000).for_each(|flag| _ = publisher.publish(numbered(flag), b"").unwrap())
        });
        std::thread::sleep(SHORT);
        victim.kill();
    });
    viewers.into_iter().for_each(Child::succeeds);
    eventually("all have gone", || publisher.subscribers().unwrap() == 0);
}

#[test]
fn a_publication_that_fails_or_is_cancelled_has_reached_no_one() {
    let stage = Stage::new();
    let (mut quick, mut slow, worker) =
        (subscriber(&stage, "news"), subscriber(&stage, "news"), stage.open("publisher"));
    let mut publisher = worker.publisher("news").when_full(WhenFull::Fail).open().unwrap();
    let sent = (0..)
        .find(|&number| publisher.publish(numbered(number), b"").map(|_| flag(&mut quick)).is_err())
        .unwrap();
    assert!(quick.try_recv().unwrap().is_none());
    assert!((0..sent).all(|number| flag(&mut slow) == number));

    let mut publisher = worker.publisher("news").open().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        assert_eq!(publisher.wait_for_subscribers_async(2, LONG).await.unwrap(), 2);
        let mut sent = 0;
        while tokio::time::timeout(SHORT, publisher.publish_async(numbered(sent), b""))
            .await
            .is_ok()
        {
            assert_eq!(flag(&mut quick), sent);
            sent += 1;
        }
        assert!(quick.try_recv().unwrap().is_none());
        let drain = async {
            for number in 0..=sent {
                assert_eq!(slow.inbox().recv_async().await.unwrap().flag(), number);
            }
        };
        assert_eq!(tokio::join!(publisher.publish_async(numbered(sent), b""), drain).0.unwrap(), 2);
    });

    let mut publisher = worker.publisher("news").when_full(WhenFull::Drop).open().unwrap();
    let reached: usize = (0..5000).map(|_| publisher.publish("", b"").unwrap()).sum();
    assert_eq!(reached as u64 + publisher.dropped(), 10_000);
    assert!(publisher.dropped() > 0);
}

#[test]
fn an_idle_publisher_frees_the_ring_of_a_subscriber_that_has_ended() {
    let stage = Stage::new();
    for way in ["publish", "reserve"] {
        let mut worker = subscriber(&stage, "news");
        let mut publisher = stage.spawn_with(way, || {
            let mut publisher = open("publisher").publisher("news").open().unwrap();
            for _ in 0..2 {
                match argument().as_str() {
                    "publish" => publisher.publish("", b"").unwrap(),
                    _ => publisher.reserve("", 0).unwrap().commit().unwrap(),
                };
            }
            park();
        });
        publisher.expect("ready");
        flag(&mut worker);
        let rings = || Resources::mappings(publisher.pid(), "nearwire-ring").len();
        assert_eq!(rings(), 1);
        drop(worker);
        eventually(way, || rings() == 0);
    }
}

#[test]
fn order_holds_when_a_worker_opens_its_publishers_again() {
    let stage = Stage::new();
    let (mut worker, source) = (subscriber(&stage, "one"), stage.open("source"));
    worker.subscribe("two").unwrap();
    for round in 0..4 {
        let mut publishers = ["one", "two"].map(|group| source.publisher(group).open().unwrap());
        for (publisher, count) in publishers.iter_mut().zip([500, 5]) {
            (0..count).for_each(|number| {
                _ = publisher.publish(numbered(round * count + number), b"").unwrap()
            });
        }
    }
    let mut expected = [0; 2];
    while expected != [2000, 20] {
        let message = worker.recv_timeout(LONG).unwrap();
        let next = &mut expected[usize::from(message.group().unwrap().worker() == "two")];
        assert_eq!(message.flag(), std::mem::replace(next, *next + 1));
    }
}

#[test]
fn subscriptions_outlast_a_deleted_or_damaged_rendezvous_and_leave_nothing_behind() {
    let stage = Stage::new();
    let (mut publisher, mut worker, mut flags) =
        (start_publisher(&stage), subscriber(&stage, "news"), 0..);
    let boards = || {
        stage
            .entries()
            .into_iter()
            .filter(|entry| entry.starts_with("board."))
            .map(|entry| stage.rendezvous().join(entry))
    };
    let mut goes_on = |worker: &mut Worker| {
        for number in flags.by_ref().take(30) {
            publish(&mut publisher, 1);
            assert_eq!(flag(worker), number);
            std::thread::sleep(SHORT);
        }
    };
    publish(&mut start_newcomer(&stage), 0);
    goes_on(&mut worker);
    boards()
        .flat_map(|board| [board.join("listening"), board])
        .flat_map(|folder| folder.read_dir().unwrap())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .for_each(|file| std::fs::write(file, "").unwrap());
    goes_on(&mut worker);
    std::fs::remove_dir_all(stage.rendezvous()).unwrap();
    goes_on(&mut worker);
    let mut newcomer = start_newcomer(&stage);
    publish(&mut newcomer, 1);
    assert_eq!(flag(&mut worker), -1);

    drop((worker, newcomer, publisher));
    drop(stage.domain());
    assert_eq!(stage.entries(), [""; 0]);
}

fn start_newcomer(stage: &Stage) -> Child {
    stage.spawn(|| {
        let mut publisher = Worker::unnamed().unwrap().publisher("news").open().unwrap();
        (0..hear().parse().unwrap())
            .for_each(|_: u32| _ = publisher.publish(numbered(-1), b"").unwrap());
        say("done");
        park();
    })
}
