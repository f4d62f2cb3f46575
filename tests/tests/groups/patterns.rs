//! Subscriptions by pattern.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nearwire::limits::MAX_PATTERNS;

use crate::*;

fn matching(stage: &Stage, pattern: &str) -> Worker {
    subscriber(stage, Subscription::matching(pattern))
}

#[track_caller]
fn group_and_flag(worker: &mut Worker) -> (String, i64) {
    let message = worker.recv_timeout(LONG).unwrap();
    (message.group().unwrap().to_string(), message.flag())
}

#[test]
fn a_pattern_covers_present_and_later_groups_and_no_others() {
    let stage = Stage::new();
    let mut early = publisher(&stage, "camera/early");
    assert_eq!(early.publish(numbered(0), b"").unwrap(), 0);
    let mut worker = matching(&stage, "camera/*");
    assert_eq!(early.publish(numbered(1), b"").unwrap(), 1);
    assert_eq!(group_and_flag(&mut worker), ("camera/early@local".into(), 1));

    let late = stage.spawn(|| {
        for (group, count) in [("lidar", 0), ("camera/x@other", 0), ("camera/late/raw", 1)] {
            let mut publisher = open("late").publisher(group).open().unwrap();
            assert_eq!(publisher.publish(numbered(2), b"").unwrap(), count);
        }
    });
    late.succeeds();
    assert_eq!(group_and_flag(&mut worker), ("camera/late/raw@local".into(), 2));

    assert!(!worker.unsubscribe("camera/*").unwrap());
    assert!(!worker.unsubscribe_matching("camera/**").unwrap());
    assert!(worker.unsubscribe_matching("camera/*@local").unwrap());
    assert_eq!(early.publish(numbered(3), b"").unwrap(), 0);
    drop((early, worker));
    eventually("nothing is left", || stage.entries().is_empty());
}

#[test]
fn a_star_is_text_in_a_name_and_in_the_own_domain_and_may_stand_for_domains() {
    let stage = Stage::new();
    let starred = Domain::builder().rendezvous(stage.rendezvous()).name("p*").join().unwrap();
    let in_own_domain = starred.unnamed().open().unwrap();
    in_own_domain.subscribe(Subscription::matching("b*")).unwrap();
    let _others = [subscriber(&stage, "a*"), matching(&stage, r"c\*"), matching(&stage, "d@p*")];
    for (group, count) in [
        ("a*", 1),
        ("a1", 0),
        ("b1@p*", 1),
        ("b1@plant", 0),
        ("c*", 1),
        ("c1", 0),
        ("d@plant", 1),
        ("d", 0),
    ] {
        assert_eq!(publisher(&stage, group).subscribers().unwrap(), count, "{group}");
    }
}

#[test]
fn a_stopped_publisher_has_the_pattern_before_its_next_message_whichever_page_has_its_word() {
    // More than one page of news has words for.
    const GROUPS: usize = 550;
    let stage = Stage::new();
    let mut source = stage.spawn_ready(|| {
        let worker = open("source");
        let open = |number| worker.publisher(&format!("g{number}")).open().unwrap();
        let mut publishers: Vec<_> = (0..GROUPS).map(open).collect();
        let mut publish =
            || publishers.iter_mut().map(|it| it.publish("", b"").unwrap()).sum::<usize>();
        assert_eq!(publish(), 0);
        say("ready");
        hear();
        say(publish());
    });
    source.stop();
    let _worker = matching(&stage, "g*00");
    source.tell("go");
    source.resume();
    source.expect("5");
}

#[test]
fn no_first_message_is_missed_when_a_publisher_opens_during_the_subscribing() {
    let stage = Stage::new();
    let mut source = stage.spawn_ready(|| {
        let worker = open("source");
        say("ready");
        loop {
            let mut publisher = worker.publisher(&hear()).open().unwrap();
            let flag = hear().parse().unwrap();
            publisher.publish(numbered(flag), b"").unwrap();
        }
    });
    let mut worker = stage.open("sink");
    for round in 0..200 {
        let pattern = format!("round/{round}/*");
        source.tell(format!("round/{round}/frames"));
        worker.subscribe(Subscription::matching(&pattern)).unwrap();
        source.tell(round);
        assert_eq!(flag(&mut worker), round);
        assert!(worker.unsubscribe_matching(&pattern).unwrap());
    }
}

#[test]
fn a_worker_that_goes_back_and_forth_between_a_name_and_a_pattern_gets_each_message_once() {
    let stage = Stage::new();
    let (mut worker, mut news) = (subscriber(&stage, "news"), publisher(&stage, "news"));
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // Relaxed: the flag guards no data.
            for number in (0..).take_while(|_| !is_done.load(Relaxed)) {
                assert_eq!(news.publish(numbered(number), b"").unwrap(), 1);
            }
            news.publish(numbered(-1), b"").unwrap();
        });
        let mut expected = 0..;
        for _ in 0..50 {
            worker.subscribe(Subscription::matching("n*")).unwrap();
            assert!(worker.unsubscribe("news").unwrap());
            worker.subscribe("news").unwrap();
            assert!(worker.unsubscribe_matching("n*").unwrap());
            for number in expected.by_ref().take(1000) {
                assert_eq!(flag(&mut worker), number);
            }
        }
        is_done.store(true, Relaxed);
        while let number @ 0.. = flag(&mut worker) {
            assert_eq!(Some(number), expected.next());
        }
    });
}

#[test]
fn overlapping_filters_add_up_and_the_closest_subscription_gives_the_other_options() {
    let stage = Stage::new();
    let (mut worker, mut camera) = (stage.open("sink"), publisher(&stage, "camera/left"));
    let mut received = |worker: &mut Worker| {
        for action in ["frame", "error", "both: frame error", "status"] {
            camera.publish(action, b"").unwrap();
        }
        // Even with no subscription to end, this waits until `try_recv` finds all.
        worker.unsubscribe("none").unwrap();
        let next = || Some(worker.try_recv().unwrap()?.action()[..4].to_owned());
        Vec::from_iter(std::iter::from_fn(next)).join(" ")
    };
    worker.subscribe(Subscription::matching("camera/*").filter("frame")).unwrap();
    worker.subscribe(Subscription::matching("*").filter("error")).unwrap();
    assert_eq!(received(&mut worker), "fram erro both");
    worker.subscribe(Subscription::matching("*")).unwrap();
    assert_eq!(received(&mut worker), "fram erro both stat");
    worker.subscribe(Subscription::matching("camera/l*").lossy(2)).unwrap();
    assert_eq!(received(&mut worker), "both stat");
    worker.subscribe(Subscription::new("camera/left").filter("error").lossy(1)).unwrap();
    assert_eq!(received(&mut worker), "both");
    assert!(worker.unsubscribe("camera/left").unwrap());
    assert!(worker.unsubscribe_matching("camera/l*").unwrap());
    assert_eq!(received(&mut worker), "fram erro both stat");
}

#[test]
fn an_idle_publisher_gives_a_pattern_its_history_once_and_frees_the_ring_of_one_that_is_killed() {
    let stage = Stage::new();
    let mut news = stage.open("source").publisher("news").history(2).open().unwrap();
    for number in 0..5 {
        news.publish(numbered(number), b"").unwrap();
    }
    let mut late = stage.spawn(|| {
        let mut worker = open("late");
        worker.subscribe(Subscription::matching("*")).unwrap();
        assert_eq!([flag(&mut worker), flag(&mut worker)], [3, 4]);
        worker.subscribe("news").unwrap();
        say("has the history");
        say(flag(&mut worker));
        park();
    });
    late.expect("has the history");
    news.publish(numbered(5), b"").unwrap();
    late.expect("5");
    late.kill();
    eventually("it has gone", || news.subscribers().unwrap() == 0);
}

#[test]
fn a_pattern_takes_the_latest_of_each_action_in_each_group() {
    let stage = Stage::new();
    let mut worker = subscriber(&stage, Subscription::matching("quotes/*").latest());
    let mut markets = ["quotes/a", "quotes/b"].map(|group| publisher(&stage, group));
    for (market, first) in markets.iter_mut().zip([0, 100]) {
        for number in first..first + 100 {
            let action = ["even", "odd"][number as usize % 2];
            market.publish(Envelope::new(action).flag(number), b"").unwrap();
        }
    }
    let mut flags = [(); 4].map(|()| flag(&mut worker));
    flags.sort_unstable();
    assert_eq!(flags, [98, 99, 198, 199]);
}

#[test]
fn a_listing_counts_a_pattern_among_the_subscribers_of_each_group_that_it_covers() {
    let stage = Stage::new();
    let _publishers = ["camera/left", "camera/right", "lidar"].map(|it| publisher(&stage, it));
    let worker = subscriber(&stage, Subscription::matching("camera/*").lossy(3));
    worker.subscribe("camera/left").unwrap();
    let groups = stage.domain().groups(LONG).unwrap();
    let depths = groups.iter().map(|it| Vec::from_iter(it.subscribers.iter().map(|it| it.depth)));
    assert_eq!(Vec::from_iter(depths), [vec![None], vec![Some(3)], vec![]]);
}

#[test]
fn a_pattern_outlasts_a_deleted_rendezvous() {
    let stage = Stage::new();
    let (mut source, mut worker) = (start_publisher(&stage), matching(&stage, "n*"));
    // A process may put its entries back while the folder is still being deleted.
    let _ = std::fs::remove_dir_all(stage.rendezvous());
    publish(&mut source, 1);
    assert_eq!(flag(&mut worker), 0);
    let newcomer = stage.spawn(|| {
        let mut publisher = open("newcomer").publisher("notes").open().unwrap();
        publisher.publish(numbered(7), b"").unwrap();
    });
    newcomer.succeeds();
    assert_eq!(flag(&mut worker), 7);
}

#[test]
fn bad_patterns_and_too_many_are_refused_and_leave_the_others_in_force() {
    let stage = Stage::new();
    let worker = stage.open("sink");
    let subscribe = |pattern: &str| worker.subscribe(Subscription::matching(pattern));
    for (pattern, problem) in
        [("", "empty"), ("*@", "empty"), ("a@b@*", "'@'"), (&"*".repeat(256), "too long")]
    {
        assert_says(subscribe(pattern).unwrap_err(), &["pattern", problem]);
    }
    for number in 0..MAX_PATTERNS {
        subscribe(&format!("{number}/*")).unwrap();
    }
    assert_says(subscribe("more/*").unwrap_err(), &["patterns", "1024"]);
    subscribe("0/*").unwrap();
    for (group, count) in [("0/a", 1), ("1023/a", 1), ("more/a", 0)] {
        assert_eq!(publisher(&stage, group).subscribers().unwrap(), count, "{group}");
    }
}
