//! Actors in groups.

use nearwire::actor::Movable;
use serde::{Deserialize, Serialize};

use crate::*;

/// Publishes each range of numbers that it is sent to "news", with a history.
struct Source;

impl Actor for Source {
    type Message = std::ops::Range<u64>;

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        Ok(cx.keep_history("news", 3)?)
    }

    fn receive(&mut self, numbers: Self::Message, cx: &mut Context<Self>) -> Outcome {
        let published =
            numbers.map(|number| cx.publish("news", &number)).take_while(Result::is_ok).count();
        let subscribers = cx.subscribers("news")?;
        cx.reply((published, subscribers));
        Ok(())
    }
}

/// Counts what it gets, and checks that each number follows the last, but for those it missed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Sink {
    depth: Option<usize>,
    has_pattern: bool,
    next: u64,
    missed: u64,
}

impl Actor for Sink {
    type Message = u64;

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        let subscription =
            if self.has_pattern { Subscription::matching("n*") } else { Subscription::new("news") };
        cx.raise_alarm("sinking", nearwire::Severity::Info, "")?;
        Ok(cx.subscribe(self.depth.map_or(subscription, |depth| subscription.lossy(depth)))?)
    }

    fn receive(&mut self, number: u64, cx: &mut Context<Self>) -> Outcome {
        if cx.group().is_none() {
            std::thread::sleep(Duration::from_millis(number));
            cx.reply(*self);
        } else if number == self.next + cx.missed() {
            (self.next, self.missed) = (number + 1, self.missed + cx.missed());
        } else {
            return Err(format!("got {number} after {self:?}").into());
        }
        Ok(())
    }
}

impl Movable for Sink {
    const KIND: &'static str = "sink";
}

#[track_caller]
fn look(system: &System, sink: &Addr<u64>) -> Sink {
    system.call(sink, 0, LONG).unwrap()
}

#[test]
fn an_actor_publishes_to_actors_and_workers_near_and_far_lossy_or_not_and_late() {
    let stage = Stage::new();
    let _far = stage.spawn_ready(|| {
        let system = System::start().unwrap();
        system.actor().name("far").spawn(Sink::default()).unwrap();
        look(&system, &Addr::named("far"));
        park();
    });
    let system = system(&stage);
    let (source, near) = (system.spawn(Source).unwrap(), system.spawn(Sink::default()).unwrap());
    let lossy = system.actor().thread().spawn(Sink { depth: Some(1), ..Sink::default() }).unwrap();
    let (mut plain, mut latest) =
        (subscriber(&stage, "news"), subscriber(&stage, Subscription::new("news").lossy(1)));
    [&near, &lossy].into_iter().for_each(|sink| _ = look(&system, sink));
    system.send(&lossy, 500).unwrap();
    assert_eq!(system.call::<_, (u64, u64)>(&source, 0..1000, LONG).unwrap(), (1000, 5));

    for (worker, numbers) in [
        (&mut plain, 0..1000),
        (&mut latest, 999..1000),
        (&mut subscriber(&stage, "news"), 997..1000),
    ] {
        for number in numbers {
            let message = worker.recv_timeout(LONG).unwrap();
            assert_eq!(
                (message.decode::<u64>().unwrap(), Some(message.sender()), message.caller()),
                (number, source.reference(), None)
            );
            assert_eq!(message.group().unwrap().worker(), "news");
        }
    }
    for sink in [&near, &Addr::named("far"), &lossy] {
        eventually("it has the last", || look(&system, sink).next == 1000);
    }
    assert!(look(&system, &lossy).missed >= 990 && look(&system, &near).missed == 0);
}

#[test]
fn at_one_subscribers_hard_limit_no_one_gets_the_message() {
    let stage = Stage::new();
    let (system, mut plain) = (system(&stage), subscriber(&stage, "news"));
    let (source, slow) = (
        system.spawn(Source).unwrap(),
        system.actor().thread().mailbox(4, 10).spawn(Sink::default()).unwrap(),
    );
    look(&system, &slow);
    system.send(&slow, 1000).unwrap();
    eventually("it is busy", || slow.info().unwrap().queued == 0);
    assert_eq!(system.call::<_, (u64, u64)>(&source, 0..100, LONG).unwrap(), (10, 2));
    assert_eq!(std::iter::from_fn(|| plain.try_recv().unwrap().map(drop)).count(), 10);
}

#[test]
fn a_subscription_and_an_alarm_follow_their_actor_through_moves() {
    for (depth, has_pattern) in [(None, false), (Some(4), false), (None, true)] {
        let stage = Stage::new();
        let mut far = stage.spawn(|| {
            let system = System::start().unwrap();
            system.register::<Sink>();
            say(system.reference());
            park();
        });
        let (system, there, mut publisher) =
            (system(&stage), far.line(), publisher(&stage, "news"));
        system.register::<Sink>();
        let (sink, here) = (
            system.actor().spawn_movable(Sink { depth, has_pattern, ..Sink::default() }).unwrap(),
            system.reference().to_string(),
        );
        look(&system, &sink);
        let mut sent = 0;
        std::thread::scope(|scope| {
            let moves = scope.spawn(|| {
                [&there, &here]
                    .into_iter()
                    .cycle()
                    .take(21)
                    .for_each(|place| system.move_to(&sink, place, LONG).unwrap())
            });
            while !moves.is_finished() {
                assert_eq!(publisher.publish_serde("", &sent).unwrap(), 1);
                sent += 1;
                std::thread::sleep(Duration::from_micros(50));
            }
        });
        eventually("it has the last", || look(&system, &sink).next == sent);
        assert!(depth.is_some() || look(&system, &sink).missed == 0);
        let alarms = stage.domain().alarms().unwrap();
        assert_eq!(
            alarms
                .iter()
                .filter(|alarm| alarm.name == "sinking" && Some(&alarm.origin) == sink.reference())
                .count(),
            1
        );
        far.kill();
        eventually("it has gone", || publisher.subscribers().unwrap() == 0);
    }
}

#[test]
fn an_actor_subscribes_by_pattern_to_what_an_actor_publishes_and_stops() {
    struct Watcher(mpsc::Sender<(String, u64, bool)>);
    impl Actor for Watcher {
        type Message = u64;

        fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
            Ok(cx.subscribe(Subscription::matching("n*"))?)
        }

        fn receive(&mut self, number: u64, cx: &mut Context<Self>) -> Outcome {
            let group = cx.group().unwrap().to_string();
            Ok(self.0.send((group, number, cx.unsubscribe_matching("n*")?))?)
        }
    }
    let stage = Stage::new();
    let (system, (to_test, seen)) = (system(&stage), mpsc::channel());
    let source = system.spawn(Source).unwrap();
    let publish = |numbers| system.call::<_, (u64, u64)>(&source, numbers, LONG).unwrap();
    assert_eq!(publish(7..8), (1, 0));
    let _watcher = system.spawn(Watcher(to_test)).unwrap();
    assert_eq!(next(&seen), ("news@local".into(), 7, true));
    assert_eq!(publish(8..9), (1, 0));
}
