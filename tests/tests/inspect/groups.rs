//! What `Domain::groups` says, and how unnamed workers are shown.

use nearwire::PayloadType;
use nearwire::inspect::GroupStats;
use nearwire_tests::assert_says;

use crate::*;

#[track_caller]
fn only_group(domain: &Domain) -> GroupStats {
    let [group] = domain.groups(LONG).unwrap().try_into().unwrap();
    group
}

#[test]
fn a_group_shows_while_it_has_a_publisher_or_a_subscriber() {
    let stage = Stage::new();
    let domain = stage.domain();
    assert!(domain.groups(LONG).unwrap().is_empty());
    let camera = stage.spawn_ready(|| {
        let mut frames = open("camera").publisher("frames").open().unwrap();
        // The second type comes when the publisher knows that there is no one to send to.
        for name in ["Raw", "Jpeg", "Raw"] {
            let declared = PayloadType::new(name, 100, 1).unwrap();
            frames.publish(Envelope::new("").payload_type(&declared), &[0; 100]).unwrap();
        }
        park()
    });
    let group = only_group(&domain);
    assert_eq!((group.group.as_str(), group.messages, group.bytes), ("frames@local", 3, 300));
    assert_eq!((name(&group.publishers[0].worker), group.subscribers.len()), ("camera", 0));
    assert_eq!((group.message_bytes(), group.types), (100, vec!["Jpeg".into(), "Raw".into()]));

    let viewer = stage.open("viewer");
    viewer.subscribe(Subscription::new("frames").filter("^key").lossy(2)).unwrap();
    camera.kill();
    let group = only_group(&domain);
    let [subscriber] = &group.subscribers[..] else { panic!("{group:?}") };
    assert_eq!((&subscriber.worker, group.publishers.len()), (viewer.reference(), 0));
    assert_eq!((subscriber.filter.as_deref(), subscriber.depth), (Some("^key"), Some(2)));

    viewer.unsubscribe("frames").unwrap();
    drop(viewer.publisher("frames").open().unwrap());
    assert!(domain.groups(LONG).unwrap().is_empty());
}

#[test]
fn each_message_counts_once_however_it_is_published_and_whoever_subscribes() {
    let stage = Stage::new();
    let source = stage.open("source");
    let mut news = source.publisher("news").history(2).open().unwrap();
    let mut quick = source.publisher("news").open().unwrap();
    let blobs = [source.pool().allocate(1000).unwrap().freeze()];
    let whole = Subscription::new("news");
    let mut subscribers = Vec::new();
    for (round, subscription) in (1..).zip([whole, whole, whole.lossy(1), whole.filter("x"), whole])
    {
        for publisher in [&mut news, &mut quick] {
            for _ in 0..3 {
                publisher.publish("", &[0; 10]).unwrap();
                publisher.batch().publish("an action that is long", &[0; 10]).unwrap();
                let mut publication = publisher.reserve("", 50).unwrap();
                publication.truncate(10);
                publication.commit().unwrap();
                drop(publisher.reserve("", 50).unwrap());
            }
            publisher.publish(Envelope::new("").blobs(&blobs), &[0; 10]).unwrap();
            publisher.reserve(Envelope::new("").blobs(&blobs), 10).unwrap().commit().unwrap();
            publisher.publish(&"x".repeat(1000), b"").unwrap_err();
        }
        let group = only_group(source.domain());
        assert_eq!((group.messages, group.bytes), (round * 2 * 11, round * 2 * 2110));
        assert_eq!((group.publishers.len(), group.subscribers.len()), (2, subscribers.len()));
        subscribers.push(source.domain().unnamed().open().unwrap());
        subscribers.last().unwrap().subscribe(subscription).unwrap();
    }
}

#[test]
fn each_kind_of_subscriber_shows_as_such_and_hides_no_type_and_no_message() {
    let news = Subscription::new("news");
    for (subscription, terms) in [
        (news, (None, None, false)),
        (news.latest(), (None, None, true)),
        (news.queue("work").prefetch(100), (None, Some("work"), false)),
        (Subscription::matching("n*"), (Some("n*@local"), None, false)),
    ] {
        let stage = Stage::new();
        let sink = stage.open("sink");
        sink.subscribe(subscription).unwrap();
        let mut publisher = stage.open("source").publisher("news").open().unwrap();
        for name in ["A", "A", "A", "B", "B"] {
            let declared = PayloadType::new(name, 1, 1).unwrap();
            publisher.publish(Envelope::new("").payload_type(&declared), &[0]).unwrap();
        }
        let group = only_group(sink.domain());
        let [subscriber] = &group.subscribers[..] else { panic!("{group:?}") };
        let pattern = subscriber.pattern.as_ref().map(|pattern| pattern.as_str());
        assert_eq!((pattern, subscriber.queue.as_deref(), subscriber.is_latest), terms);
        assert_eq!(group.queues(), Vec::from_iter(terms.1.map(|queue| (queue, 1))));
        assert_eq!((group.messages, group.types), (5, vec!["A".into(), "B".into()]), "{terms:?}");
    }
}

#[test]
fn a_rate_is_of_the_recent_past() {
    let stage = Stage::new();
    let source = stage.open("source");
    let mut news = source.publisher("news").open().unwrap();
    eventually("it has a rate", || {
        news.publish("", &[0; 64]).unwrap();
        let group = only_group(source.domain());
        assert!((group.bytes_rate - 64.0 * group.rate).abs() < 1e-3, "{group:?}");
        group.rate > 0.0
    });
    eventually("it has none", || only_group(source.domain()).rate == 0.0);
}

#[test]
fn an_actor_shows_as_a_publisher_and_a_subscriber_until_it_ends() {
    let stage = Stage::new();
    let system = System::builder().domain(&stage.domain()).threads(1).start().unwrap();
    let handler = |is_last: bool, cx: &mut nearwire::actor::Context<_>| {
        if is_last {
            cx.stop(nearwire::Reason::Normal);
        } else {
            cx.publish("news", &7u32)?;
            cx.subscribe("news")?;
        }
        Ok(())
    };
    let actor = system.actor().name("desk").spawn_fn(handler).unwrap();
    system.send(&actor, false).unwrap();
    Look::until(system.domain(), "it subscribes", |look| {
        look.0.groups.iter().any(|group| group.subscribers.len() == 1 && group.messages == 1)
    });
    assert_eq!(name(&only_group(system.domain()).publishers[0].worker), "desk");
    system.send(&actor, true).unwrap();
    Look::until(system.domain(), "it has gone", |look| look.0.groups.is_empty());
}

#[test]
fn a_stopped_process_keeps_its_subscriptions_and_shows_as_a_publisher_to_those_it_has_reached() {
    let all = nearwire::Subscription::new("frames");
    for subscription in [all, all.lossy(1), all.latest(), all.queue("viewers")] {
        let stage = Stage::new();
        let viewer = stage.open("viewer");
        viewer.subscribe(subscription).unwrap();
        let camera = stage.spawn_ready(|| {
            let camera = open("camera");
            camera.subscribe(nearwire::Subscription::new("frames").filter("never")).unwrap();
            let mut frames = camera.publisher("frames").open().unwrap();
            frames.publish("", b"").unwrap();
            park()
        });
        camera.stop();
        let group = only_group(viewer.domain());
        assert_eq!((group.publishers.len(), group.subscribers.len()), (1, 2), "{group:?}");
        assert_eq!(name(&group.publishers[0].worker), "camera");
    }
}

#[test]
fn an_unnamed_worker_shows_as_its_program_and_pid_also_in_alarms() {
    let stage = Stage::new();
    let domain = stage.domain();
    let viewer = stage.spawn_ready(|| {
        let worker = nearwire::Worker::unnamed().unwrap();
        worker.subscribe("frames").unwrap();
        park()
    });
    let program = std::fs::read_to_string(format!("/proc/{}/comm", viewer.pid())).unwrap();
    let shown = format!("{}[{}]#1", program.trim_end(), viewer.pid());
    let Look(snapshot) = Look::at(&domain);
    assert_eq!(snapshot.display_name(&snapshot.groups[0].subscribers[0].worker), shown);

    let camera = domain.unnamed().open().unwrap();
    let mut frames = camera.publisher("frames").when_full(WhenFull::Drop).open().unwrap();
    while frames.publish("", &[0; 4000]).unwrap() == 1 {}
    eventually("it is raised", || !domain.alarms().unwrap().is_empty());
    let alarm = &domain.alarms().unwrap()[0];
    assert_says(&alarm.comment, &[&shown]);
    assert_eq!(alarm.origin_name(), Look::at(&domain).0.display_name(camera.reference()));
}
