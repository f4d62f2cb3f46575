//! Subscribers that find the latest message of each action, and publishers that keep it for late ones.

use std::collections::BTreeMap;

use nearwire::limits::{MAX_LATEST_ACTIONS, MAX_LATEST_INLINE_BYTES};
use nearwire::{Action, PayloadType};

use crate::*;

const SYMBOLS: i64 = 500;

fn screen(stage: &Stage) -> Worker {
    subscriber(stage, Subscription::new("quotes").latest())
}

/// Short and long ones.
fn symbol(number: i64) -> String {
    let number = number % SYMBOLS;
    format!("{}{number}", "exchange/".repeat(number as usize % 4))
}

/// Sizes vary, and a few are too large for the table.
fn payload(number: i64) -> Vec<u8> {
    let bytes =
        if number % 1009 == 0 { 3 * MAX_LATEST_INLINE_BYTES } else { number as usize * 7 % 300 };
    vec![number as u8; bytes]
}

fn publish_quote(publisher: &mut Publisher, number: i64) {
    publisher.publish(Envelope::new(&symbol(number)).flag(number), &payload(number)).unwrap();
}

/// Receives a quote, which must be whole, and gives its number and how many it has replaced.
#[track_caller]
fn next_quote(worker: &mut Worker) -> Result<(i64, u64), Error> {
    let message = worker.recv_timeout(LONG)?;
    let number = message.flag();
    assert_eq!(
        (message.action(), message.published()),
        (&*symbol(number), Some(number as u64 + 1))
    );
    assert!(message.payload() == payload(number));
    Ok((number, message.missed()))
}

#[test]
fn a_lagging_subscriber_finds_the_newest_of_each_action_even_after_the_publisher_has_closed() {
    let stage = Stage::new();
    let (mut worker, mut publisher) = (screen(&stage), publisher(&stage, "quotes"));
    (0..20 * SYMBOLS).for_each(|number| publish_quote(&mut publisher, number));
    assert_eq!(next_quote(&mut worker).unwrap(), (19 * SYMBOLS, 19));
    // What was waiting already is replaced too, and keeps its turn.
    (20 * SYMBOLS..21 * SYMBOLS).for_each(|number| publish_quote(&mut publisher, number));
    drop(publisher);
    for number in 20 * SYMBOLS + 1..21 * SYMBOLS {
        assert_eq!(next_quote(&mut worker).unwrap(), (number, 20));
    }
    assert_eq!(next_quote(&mut worker).unwrap(), (20 * SYMBOLS, 0));
    assert!(worker.try_recv().unwrap().is_none());
}

#[test]
fn under_a_racing_publisher_each_message_is_received_whole_or_counted_and_the_last_ones_come() {
    const COUNT: i64 = 200 * SYMBOLS;
    let stage = Stage::new();
    let mut worker = screen(&stage);
    let _idle_at_the_end = stage.spawn(|| {
        let mut publisher = open("feed").publisher("quotes").open().unwrap();
        (0..COUNT).for_each(|number| publish_quote(&mut publisher, number));
        park()
    });
    let mut expected: Vec<_> = (0..SYMBOLS).collect();
    let mut accounted = 0;
    while accounted < COUNT {
        let (number, missed) = next_quote(&mut worker).unwrap();
        let expected = &mut expected[(number % SYMBOLS) as usize];
        assert_eq!(number, *expected + missed as i64 * SYMBOLS);
        *expected = number + SYMBOLS;
        accounted += 1 + missed as i64;
    }
    assert!(expected.iter().all(|&number| number >= COUNT));
}

#[test]
fn a_subscriber_that_has_lagged_far_behind_still_wakes_for_the_next_message() {
    let stage = Stage::new();
    let mut feed = start_publisher(&stage);
    let mut worker = subscriber(&stage, Subscription::new("news").latest());
    publish(&mut feed, 40_000);
    assert_eq!(flag(&mut worker), 39_999);
    for number in 40_000..40_003 {
        assert!(matches!(worker.recv_timeout(SHORT), Err(Error::TimedOut { .. })));
        feed.tell(1);
        assert_eq!(flag(&mut worker), number);
    }
}

#[test]
fn a_publisher_that_is_killed_while_it_writes_leaves_the_last_value_of_every_action() {
    const ACTIONS: i64 = 4;
    let stage = Stage::new();
    for _ in 0..5 {
        let mut worker = screen(&stage);
        let feed = stage.spawn_ready(|| {
            let feed = open("feed");
            let mut publisher = feed.publisher("quotes").open().unwrap();
            let payloads = [1, 2, 3].map(|byte| [byte; MAX_LATEST_INLINE_BYTES]);
            for number in 0.. {
                let envelope = Envelope::new(["a", "b", "c", "d"][(number % ACTIONS) as usize]);
                publisher.publish(envelope.flag(number), &payloads[number as usize % 3]).unwrap();
                if number == 100 {
                    say("ready");
                }
            }
        });
        worker.monitor("feed").unwrap();
        feed.kill();
        let mut numbers = [(); ACTIONS as usize].map(|()| {
            let message = worker.recv_timeout(LONG).unwrap();
            assert!(message.payload() == [1 + (message.flag() % 3) as u8; MAX_LATEST_INLINE_BYTES]);
            message.flag()
        });
        numbers.sort_unstable();
        assert_eq!(numbers, [0, 1, 2, 3].map(|step| numbers[0] + step));
        assert!(matches!(worker.recv_timeout(LONG), Err(Error::Ending(_))));
    }
}

#[test]
fn a_lagging_subscriber_never_gets_an_old_value_after_that_of_a_restarted_publisher() {
    let stage = Stage::new();
    let (mut worker, mut watcher) = (screen(&stage), stage.open("watcher"));
    let mut viewer = subscriber(&stage, Subscription::new("quotes").lossy(SYMBOLS as usize));
    for life in 0..3 {
        let mut feed = stage.spawn_with(life, || {
            let (feed, life) = (open("feed"), argument().parse().unwrap());
            let mut publisher = feed.publisher("quotes").open().unwrap();
            for number in 0..SYMBOLS {
                publisher.publish(Envelope::new(&symbol(number)).flag(life), b"").unwrap();
            }
            say("ready");
            park()
        });
        feed.expect("ready");
        watcher.monitor("feed").unwrap();
        feed.kill();
        assert!(matches!(watcher.recv_timeout(LONG), Err(Error::Ending(_))));
    }
    for subscriber in [&mut worker, &mut viewer] {
        let lives = Vec::from_iter((0..3 * SYMBOLS).map(|_| flag(subscriber)));
        assert!(lives.is_sorted(), "{lives:?}");
    }
}

#[test]
fn handles_patterns_filters_types_and_reservations_work_beside_other_subscribers() {
    let stage = Stage::new();
    let mut filtered = subscriber(&stage, Subscription::matching("q*").filter("^b$").latest());
    let (mut all, mut lossless) = (screen(&stage), subscriber(&stage, "quotes"));
    let mut publisher = publisher(&stage, "quotes");
    let types =
        [PayloadType::new("plain", 8, 8), PayloadType::with_schema("other", "ros", &[7; 20_000])]
            .map(Result::unwrap);
    let [a, b] = ["a", "b"].map(|text| Action::new(text).unwrap());
    for declared in [Some(&types[0]), Some(&types[1]), None, Some(&types[0])] {
        for action in [&a, &b, &a, &b] {
            let envelope = action.envelope();
            let envelope = declared.map_or(envelope, |declared| envelope.payload_type(declared));
            let mut place = publisher.reserve(envelope, 8).unwrap();
            place.fill(7);
            place.commit().unwrap();
            assert_eq!(lossless.recv_timeout(LONG).unwrap().action(), action.as_str());
        }
        for (worker, actions) in [(&mut all, &["a", "b"][..]), (&mut filtered, &["b"])] {
            for &action in actions {
                let message = worker.recv_timeout(LONG).unwrap();
                assert_eq!((message.action(), message.payload_type()), (action, declared));
                assert_eq!((message.payload(), message.missed()), (&[7; 8][..], 1));
            }
            assert!(worker.try_recv().unwrap().is_none());
        }
    }
}

#[test]
fn only_the_latest_blobs_are_kept_and_they_come_back_when_the_subscriber_closes() {
    const FRAME_BYTES: usize = 64 << 10;
    let stage = Stage::new();
    let (mut worker, camera) = (screen(&stage), stage.open("camera"));
    camera.domain().set_blob_budget(128 * FRAME_BYTES).unwrap();
    let (mut publisher, pool) =
        (camera.publisher("quotes").open().unwrap(), camera.pool().when_full(WhenFull::Fail));
    let mut publish = |number: i64| {
        let mut frame = pool.allocate(FRAME_BYTES).unwrap();
        frame[0] = number as u8;
        let action = (number % 8).to_string();
        publisher
            .publish(Envelope::new(&action).flag(number).blobs(&[frame.freeze()]), b"")
            .unwrap();
    };
    (0..800).for_each(&mut publish);
    for number in 792..799 {
        // The last of these replaces one that has its turn before an earlier message, which then stays unread.
        let number = if number == 798 { 806 } else { number };
        if number == 806 {
            publish(number);
        }
        let message = worker.recv_timeout(LONG).unwrap();
        assert_eq!(
            (message.flag(), message.blobs()[0].bytes().unwrap()[0]),
            (number, number as u8)
        );
    }
    drop(worker);
    eventually("no blob is lent", || camera.domain().blob_usage().unwrap().loans == 0);
}

#[test]
fn blobs_past_their_limit_are_lost_with_a_notice() {
    const FRAME_BYTES: usize = 64 << 10;
    const ACTIONS: u64 = 100;
    let stage = Stage::new();
    let (mut worker, camera) = (screen(&stage), stage.open("camera"));
    camera.domain().set_blob_budget(64 * FRAME_BYTES).unwrap();
    let mut publisher = camera.publisher("quotes").when_full(WhenFull::Fail).open().unwrap();
    for action in 0..ACTIONS {
        publisher.publish(&action.to_string(), &[1; FRAME_BYTES]).unwrap();
    }
    let (mut received, mut lost) = (0, 0);
    while received + lost < ACTIONS {
        match worker.recv_timeout(LONG) {
            Ok(_) => received += 1,
            Err(Error::Missed { count, cause: Some(_), .. }) => lost += count,
            Err(error) => panic!("{error}"),
        }
    }
    assert!((2..=8).contains(&received) && received + lost == ACTIONS, "{received} {lost}");
}

#[test]
fn an_action_past_the_limit_is_told_to_the_subscriber_raises_an_alarm_and_cannot_be_kept() {
    let stage = Stage::new();
    let (mut worker, feed) = (screen(&stage), stage.open("feed"));
    let mut publisher = feed.publisher("quotes").open().unwrap();
    let mut keeping = feed.publisher("kept").keep_latest().open().unwrap();
    for action in (0..MAX_LATEST_ACTIONS).map(|number| number.to_string()) {
        publisher.publish(&action, b"").unwrap();
        keeping.publish(&action, b"").unwrap();
    }
    assert_says(keeping.publish("one more", b"").unwrap_err(), &["65537", "actions", "65536"]);
    keeping.publish("0", b"again").unwrap();
    publisher.publish("one more", b"").unwrap();
    let (mut received, mut lost) = (0, 0);
    while received + lost <= MAX_LATEST_ACTIONS as u64 {
        match worker.recv_timeout(LONG) {
            Ok(_) => received += 1,
            Err(Error::Missed { count, cause: Some(cause), .. }) => {
                assert_says(cause, &["too many actions"]);
                lost += count;
            }
            Err(error) => panic!("{error}"),
        }
    }
    assert_eq!(lost, 1);
    publisher.publish("another", b"").unwrap();
    eventually("the alarm is raised", || {
        let alarms = feed.domain().alarms().unwrap();
        alarms.iter().any(|alarm| alarm.comment.contains("more than 65536 actions"))
    });
}

#[test]
fn a_stopped_subscriber_gets_the_latest_of_more_publishers_than_it_can_be_handed_rings_by() {
    const PUBLISHERS: i64 = 80;
    let stage = Stage::new();
    let viewer = stage.spawn_ready(|| {
        let mut worker = Worker::unnamed().unwrap();
        worker.subscribe(Subscription::new("quotes").latest()).unwrap();
        say("ready");
        let (mut latest, mut accounted) = (BTreeMap::new(), 0);
        while accounted < PUBLISHERS as u64 * 30 {
            let message = worker.recv_timeout(LONG).unwrap();
            latest.insert(message.action().to_owned(), message.flag());
            accounted += 1 + message.missed();
        }
        assert!(latest.len() == 3 * PUBLISHERS as usize && latest.values().all(|&flag| flag == 9));
    });
    viewer.stop();
    let feed = stage.open("feed");
    let open = |number| {
        let mut publisher = feed.publisher("quotes").open().unwrap();
        for flag in 0..10 {
            for (action, bytes) in [("a", 0), ("b", 100), ("c", 2 * MAX_LATEST_INLINE_BYTES)] {
                let action = format!("{action}{number}");
                publisher.publish(Envelope::new(&action).flag(flag), &vec![0; bytes]).unwrap();
            }
        }
        publisher
    };
    let _idle: Vec<_> = (0..PUBLISHERS).map(open).collect();
    viewer.resume();
    viewer.succeeds();
}

#[test]
fn an_idle_publisher_gives_late_subscribers_the_latest_of_each_action_as_history() {
    let stage = Stage::new();
    let feed = stage.open("feed");
    let mut publisher = feed.publisher("quotes").keep_latest().open().unwrap();
    (0..3 * SYMBOLS).for_each(|number| publish_quote(&mut publisher, number));
    let mut late = [screen(&stage), subscriber(&stage, "quotes")];
    for worker in &mut late {
        for number in 2 * SYMBOLS..3 * SYMBOLS {
            let message = worker.recv_timeout(LONG).unwrap();
            assert_eq!((message.flag(), message.is_history()), (number, true));
            assert_eq!(message.published(), Some(number as u64 + 1));
        }
    }
    publish_quote(&mut publisher, 3 * SYMBOLS);
    for worker in &mut late {
        let message = worker.recv_timeout(LONG).unwrap();
        assert_eq!((message.flag(), message.is_history()), (3 * SYMBOLS, false));
    }
}

#[test]
fn a_history_follows_the_latest_of_the_older_messages() {
    let stage = Stage::new();
    let mut publisher =
        stage.open("feed").publisher("quotes").keep_latest().history(3).open().unwrap();
    for (flag, action) in (0..).zip(["a", "b", "a", "c", "c", "b", "c"]) {
        publisher.publish(Envelope::new(action).flag(flag), b"").unwrap();
    }
    let mut late = subscriber(&stage, "quotes");
    assert_eq!([(); 4].map(|()| flag(&mut late)), [2, 4, 5, 6]);
    assert!(late.try_recv().unwrap().is_none());
}

#[test]
fn a_subscriber_that_asks_gets_send_times() {
    let stage = Stage::new();
    let mut worker = stage.domain().unnamed().send_times(true).open().unwrap();
    worker.subscribe(Subscription::new("quotes").latest()).unwrap();
    let mut publisher = publisher(&stage, "quotes");
    let now_ns = || std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    for _ in 0..3 {
        let before_ns = now_ns();
        publisher.publish("a", b"").unwrap();
        let span = before_ns..=now_ns();
        assert!(span.contains(&worker.recv_timeout(LONG).unwrap().sent_ns().unwrap()));
    }
}

#[test]
fn a_subscriber_is_listed_as_taking_the_latest_and_its_link_has_one_message_queued_for_each_action()
{
    let stage = Stage::new();
    let (worker, mut publisher) = (screen(&stage), publisher(&stage, "quotes"));
    (1..=2 * SYMBOLS).for_each(|number| publish_quote(&mut publisher, number));
    let subscribers = &worker.domain().groups(LONG).unwrap()[0].subscribers;
    assert_eq!((subscribers[0].is_latest, subscribers[0].depth), (true, None));
    let link = &worker.domain().inspect(LONG).unwrap().links[0];
    assert_eq!((link.messages, link.queued), (2 * SYMBOLS as u64, SYMBOLS as u64));
}

#[test]
fn an_actor_that_moves_gets_each_action_in_order_and_its_last_value() {
    #[derive(Default, serde::Serialize, serde::Deserialize)]
    struct Screen([i64; 3]);
    impl Actor for Screen {
        type Message = i64;

        fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
            Ok(cx.subscribe(Subscription::new("quotes").latest())?)
        }

        fn receive(&mut self, number: i64, cx: &mut Context<Self>) -> Outcome {
            if cx.group().is_none() {
                cx.reply(self.0);
            } else if std::mem::replace(&mut self.0[number as usize % 3], number) >= number {
                return Err(format!("{number} came late").into());
            }
            Ok(())
        }
    }
    impl nearwire::actor::Movable for Screen {
        const KIND: &'static str = "screen";
    }
    let stage = Stage::new();
    let mut far = stage.spawn(|| {
        let system = System::start().unwrap();
        system.register::<Screen>();
        say(system.reference());
        park();
    });
    let (system, there, mut publisher) = (system(&stage), far.line(), publisher(&stage, "quotes"));
    system.register::<Screen>();
    let screen = system.actor().spawn_movable(Screen::default()).unwrap();
    let look = || -> [i64; 3] { system.call(&screen, 0, LONG).unwrap() };
    let (mut latest, mut numbers) = (look(), 1..);
    for place in [&there, &system.reference().to_string()].repeat(3) {
        std::thread::scope(|scope| {
            let moving = scope.spawn(|| system.move_to(&screen, place, LONG).unwrap());
            while !moving.is_finished() {
                let number: i64 = numbers.next().unwrap();
                publisher.publish_serde(["a", "b", "c"][number as usize % 3], &number).unwrap();
                latest[number as usize % 3] = number;
                std::thread::yield_now();
            }
        });
        eventually("it has the last of each action", || look() == latest);
    }
}

#[test]
fn latest_with_a_depth_is_refused() {
    let stage = Stage::new();
    let both = Subscription::new("quotes").lossy(1).latest();
    assert_says(stage.open("screen").subscribe(both).unwrap_err(), &["latest", "depth"]);
}

#[test]
fn an_actor_keeps_the_latest_for_a_late_actor_whose_slow_handler_gets_only_the_newest() {
    struct Feed;
    impl Actor for Feed {
        type Message = Packet;

        fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
            Ok(cx.keep_latest("quotes")?)
        }

        fn receive(&mut self, packet: Packet, cx: &mut Context<Self>) -> Outcome {
            cx.publish("quotes", &packet)?;
            Ok(())
        }
    }
    struct Screen(mpsc::Sender<(i64, bool)>, Receiver<()>);
    impl Actor for Screen {
        type Message = Packet;

        fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
            Ok(cx.subscribe(Subscription::new("quotes").latest())?)
        }

        fn receive(&mut self, packet: Packet, cx: &mut Context<Self>) -> Outcome {
            self.0.send((packet.flag, cx.is_history()))?;
            let _ = self.1.recv_timeout(LONG);
            Ok(())
        }
    }
    let stage = Stage::new();
    let (feeds, screens, mut witness) =
        (system(&stage), system(&stage), subscriber(&stage, "quotes"));
    let feed: Addr<Packet> = feeds.spawn(Feed).unwrap();
    let mut publish = |flags: std::ops::Range<i64>| {
        for number in flags {
            let mut packet = Packet::new(["a", "b"][number as usize % 2], "");
            packet.flag = number;
            feeds.send(&feed, packet).unwrap();
            assert_eq!(flag(&mut witness), number);
        }
    };
    publish(0..10);
    let ((seen, sees), (go_on, goes_on)) = (mpsc::channel(), mpsc::channel());
    let _screen = screens.spawn(Screen(seen, goes_on)).unwrap();
    assert_eq!(next(&sees), (8, true));
    // The witness's receipt of one more shows that the screen has been sent all before that.
    publish(10..21);
    drop(go_on);
    let mut latest = [0, 0];
    while latest != [20, 19] {
        let (flag, is_history) = next(&sees);
        assert!(flag >= 18 && !is_history, "{flag}");
        latest[flag as usize % 2] = flag;
    }
}
