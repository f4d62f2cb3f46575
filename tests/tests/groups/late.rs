//! What is owed to a subscriber comes, however full its socket is.

use std::collections::HashSet;

use crate::*;

const PUBLISHERS: i64 = 500;

/// A role: has so many idle publishers that have each published their number, with a payload of the argument's size.
fn idle_publishers() {
    let (worker, payload) = (open("publisher"), vec![7; argument().parse().unwrap()]);
    let open = |number| {
        let mut publisher = worker.publisher(&format!("g{number}")).history(1).open().unwrap();
        publisher.publish(numbered(number), &payload).unwrap();
        publisher
    };
    let _publishers: Vec<_> = (0..PUBLISHERS).map(open).collect();
    park();
}

/// Publishes each number that it is sent to a group of that number, with a history.
struct Source;

impl Actor for Source {
    type Message = i64;

    fn receive(&mut self, number: i64, cx: &mut Context<Self>) -> Outcome {
        let group = format!("g{number}");
        cx.keep_history(&group, 1)?;
        cx.publish(&group, &number)?;
        cx.reply(());
        Ok(())
    }
}

fn idle_actor() {
    let system = System::builder().threads(1).start().unwrap();
    let source = system.spawn(Source).unwrap();
    (0..PUBLISHERS).for_each(|number| system.call(&source, number, LONG).unwrap());
    park();
}

/// A role: subscribes to all groups, and says "all" once each has brought a message. It is lossy if its argument is.
fn subscriber_of_all() {
    let mut worker = Worker::unnamed().unwrap();
    for number in 0..PUBLISHERS {
        let group = format!("g{number}");
        let subscription = Subscription::new(&group);
        let is_lossy = argument() == "lossy";
        worker.subscribe(if is_lossy { subscription.lossy(1) } else { subscription }).unwrap();
    }
    say("ready");
    let mut groups = HashSet::new();
    while groups.len() < PUBLISHERS as usize {
        let message = worker.recv_timeout(LONG).unwrap();
        assert!(message.missed() == 0 && groups.insert(message.group().unwrap().clone()));
    }
    say("all");
}

/// Has a subscriber come while the publishers are stopped, and be stopped itself while they fill its socket.
fn assert_all_come(stage: &Stage, publishers: &Child) {
    for kind in ["lossy", "lossless"] {
        publishers.stop();
        let mut subscriber = stage.spawn_with(kind, subscriber_of_all);
        subscriber.expect("ready");
        subscriber.stop();
        publishers.resume();
        eventually("a ring is made", || publishers.resources().segments > 60);
        publishers.wait_until_asleep();
        let descriptors = publishers.resources().descriptors;
        assert!(descriptors < 100, "{descriptors} descriptors wait for a stopped subscriber");
        subscriber.resume();
        subscriber.expect("all");
        subscriber.succeeds();
        eventually("the rings have gone", || {
            Resources::mappings(publishers.pid(), "nearwire-ring").is_empty()
        });
    }
}

#[test]
fn a_late_subscriber_gets_the_history_of_each_of_500_idle_publishers() {
    // The large payloads are together more than a lossy subscriber may pin.
    for payload_bytes in [8, 200_000] {
        let stage = Stage::new();
        let mut publishers = stage.spawn_with(payload_bytes, idle_publishers);
        publishers.expect("ready");
        assert_all_come(&stage, &publishers);
    }
}

#[test]
fn a_late_subscriber_gets_the_history_of_each_of_an_idle_actors_500_groups() {
    let stage = Stage::new();
    let publishers = stage.spawn_ready(idle_actor);
    for kind in ["lossy", "lossless"] {
        publishers.stop();
        let mut subscriber = stage.spawn_with(kind, subscriber_of_all);
        subscriber.expect("ready");
        publishers.resume();
        subscriber.expect("all");
    }
}

#[test]
fn a_late_actor_gets_the_history_of_each_of_500_idle_publishers() {
    struct Sink(mpsc::Sender<i64>);
    impl Actor for Sink {
        type Message = Packet;

        fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
            for number in 0..PUBLISHERS {
                cx.subscribe(Subscription::new(&format!("g{number}")).lossy(1))?;
            }
            Ok(self.0.send(-1)?)
        }

        fn receive(&mut self, packet: Packet, _: &mut Context<Self>) -> Outcome {
            Ok(self.0.send(packet.flag)?)
        }
    }
    let stage = Stage::new();
    let mut publishers = stage.spawn_with(8, idle_publishers);
    publishers.expect("ready");
    publishers.stop();
    let (system, (sender, flags)) = (system(&stage), mpsc::channel());
    system.spawn(Sink(sender)).unwrap();
    assert_eq!(next(&flags), -1);
    publishers.resume();
    let all: HashSet<_> = (0..PUBLISHERS).map(|_| next(&flags)).collect();
    assert_eq!(all, (0..PUBLISHERS).collect());
}

/// A role: a lossy subscriber of "news" that says how many messages it has received, once it has got or missed as many
/// as it hears.
fn counting_subscriber() {
    let mut worker = Worker::unnamed().unwrap();
    worker.subscribe(Subscription::new("news").lossy(1)).unwrap();
    say("ready");
    let (mut left, mut received) = (hear().parse::<u64>().unwrap(), 0);
    while left > 0 {
        match worker.recv_timeout(LONG) {
            Ok(message) => {
                assert_eq!(message.flag(), 2);
                (left, received) = (left - 1 - message.missed(), received + 1);
            }
            Err(Error::Missed { count, .. }) => left -= count,
            Err(error) => panic!("{error}"),
        }
    }
    say(received);
}

/// Has each of so many publishers publish three messages.
fn publish_thrice(worker: &Worker, count: u64, payload: &[u8]) -> Vec<Publisher> {
    let open = |_| {
        let mut publisher = worker.publisher("news").open().unwrap();
        (0..3).for_each(|number| _ = publisher.publish(numbered(number), payload).unwrap());
        publisher
    };
    (0..count).map(open).collect()
}

#[test]
fn a_stopped_lossy_subscriber_gets_the_latest_of_each_publisher_that_found_its_socket_full() {
    let stage = Stage::new();
    let mut subscriber = stage.spawn_ready(counting_subscriber);
    subscriber.stop();
    let _idle = publish_thrice(&stage.open("publisher"), 200, b"");
    subscriber.resume();
    subscriber.tell(600);
    subscriber.expect("200");
}

#[test]
fn what_cannot_be_kept_for_a_stopped_lossy_subscriber_is_counted() {
    let stage = Stage::new();
    let mut subscriber = stage.spawn_ready(counting_subscriber);
    subscriber.stop();
    let worker = stage.open("publisher");
    let _idle = publish_thrice(&worker, 100, &[7; 100_000]);
    drop(publish_thrice(&worker, 100, b""));
    subscriber.resume();
    subscriber.tell(600);
    assert!(subscriber.line().parse::<u64>().unwrap() < 100);
}

#[test]
fn a_publisher_that_drops_messages_does_not_drop_its_history() {
    let stage = Stage::new();
    let mut subscriber = stage.spawn_ready(|| {
        let mut worker = Worker::unnamed().unwrap();
        worker.subscribe("filling").unwrap();
        say("ready");
        hear();
        worker.subscribe("news").unwrap();
        say("ready");
        while flag(&mut worker) != 1 {}
    });
    let worker = stage.open("publisher");
    let open = |group| worker.publisher(group).when_full(WhenFull::Drop);
    let mut news = open("news").history(1).open().unwrap();
    news.publish(numbered(1), b"").unwrap();
    // A reservation keeps the service thread from sending the history before the socket is full.
    let reservation = news.reserve("", 0).unwrap();
    subscriber.tell("");
    subscriber.expect("ready");
    subscriber.stop();
    let mut fillers = Vec::new();
    while fillers.last_mut().is_none_or(|filler: &mut Publisher| filler.dropped() == 0) {
        fillers.push(open("filling").open().unwrap());
        fillers.last_mut().unwrap().publish("", b"").unwrap();
    }
    drop(reservation);
    assert_eq!((news.publish(numbered(2), b"").unwrap(), news.dropped()), (0, 1));
    subscriber.resume();
    subscriber.succeeds();
}
