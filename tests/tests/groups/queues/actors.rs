//! Actors as the members and the publishers of queues.

use std::collections::HashSet;
use std::ops::Range;

use nearwire::actor::Movable;
use serde::{Deserialize, Serialize};

use super::*;

/// Passes each number on to the worker "log" with its mark, and fails at 13.
#[derive(Serialize, Deserialize)]
struct Member;

impl Actor for Member {
    type Message = u64;

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        Ok(cx.subscribe(in_queue(4))?)
    }

    fn receive(&mut self, number: u64, cx: &mut Context<Self>) -> Outcome {
        if number == 13 {
            return Err("unlucky".into());
        }
        Ok(cx.send(&Addr::named("log"), (number, cx.is_redelivered()))?)
    }
}

impl Movable for Member {
    const KIND: &'static str = "member";
}

/// Publishes each range of numbers that it is sent, and ends after an empty one.
struct Source;

impl Actor for Source {
    type Message = Range<u64>;

    fn receive(&mut self, numbers: Range<u64>, cx: &mut Context<Self>) -> Outcome {
        if numbers.is_empty() {
            cx.stop(nearwire::Reason::Normal);
        }
        for number in numbers {
            assert_eq!(cx.publish("jobs", &number)?, 1);
        }
        let unfinished = cx.unfinished("jobs")?;
        cx.reply(unfinished);
        Ok(())
    }
}

#[track_caller]
fn logged(log: &mut Worker) -> (u64, bool) {
    log.recv_timeout(LONG).unwrap().decode().unwrap()
}

#[test]
fn an_actor_finishes_a_message_by_handling_it_and_is_blamed_only_for_that_one() {
    let stage = Stage::new();
    let (system, mut log) = (system(&stage), stage.open("log"));
    let mut publisher = publisher(&stage, "jobs");
    for round in 0..3 {
        let member = system.spawn(Member).unwrap();
        log.outbox().monitor(&member).unwrap();
        if round == 0 {
            publisher.wait_for_subscribers(1, LONG).unwrap();
            publisher.publish_serde("", &12).unwrap();
            assert_eq!(logged(&mut log), (12, false));
            publisher.publish_serde("", &13).unwrap();
        }
        assert!(matches!(log.recv_timeout(LONG), Err(Error::Ending(_))));
    }
    assert_says(alarm(&stage, "nearwire.set_aside"), &["message 2 "]);
    system.spawn(Member).unwrap();
    publisher.publish_serde("", "no number").unwrap();
    for number in 14..40 {
        publisher.publish_serde("", &number).unwrap();
    }
    assert!((14..40).all(|number| logged(&mut log).0 == number));
    publisher.close(LONG).unwrap();
}

#[test]
fn a_member_that_moves_loses_nothing() {
    let stage = Stage::new();
    let (systems, mut log) = ([system(&stage), system(&stage)], stage.open("log"));
    systems.iter().for_each(|system| system.register::<Member>());
    let member = systems[0].actor().spawn_movable(Member).unwrap();
    let mut publisher = publisher(&stage, "jobs");
    publisher.wait_for_subscribers(1, LONG).unwrap();
    let publishing = std::thread::spawn(move || {
        for number in 100..1100 {
            publisher.publish_serde("", &number).unwrap();
        }
        publisher.close(LONG).unwrap();
    });
    let (mut seen, mut unmarked) = (HashSet::new(), HashSet::new());
    let (ask_for_move, moves) = mpsc::channel();
    std::thread::scope(|scope| {
        // A move waits until the log has received what the member has sent.
        scope.spawn(|| {
            for ((), to) in moves.into_iter().zip(systems.iter().cycle().skip(1)) {
                systems[0].move_to(&member, to.reference(), LONG).unwrap();
            }
        });
        while seen.len() < 1000 {
            let (number, is_redelivered) = logged(&mut log);
            assert!(is_redelivered || unmarked.insert(number), "{number} came twice with no mark");
            if seen.insert(number) && seen.len() % 200 == 1 {
                ask_for_move.send(()).unwrap();
            }
        }
        drop(ask_for_move);
        publishing.join().unwrap();
        // A move that is still going on may wait for the log to receive a redelivery.
        drop(log);
    });
}

#[test]
fn an_actors_messages_wait_for_members_and_are_seen_through_after_its_end() {
    let stage = Stage::new();
    let system = system(&stage);
    let first = subscriber(&stage, in_queue(2));
    let source = system.spawn(Source).unwrap();
    assert_eq!(system.call::<_, usize>(&source, 0..10, LONG).unwrap(), 10);
    drop(first);
    let mut second = subscriber(&stage, in_queue(2));
    let mut numbers = Vec::new();
    let mut take = |count| {
        for _ in 0..count {
            let message = second.recv_timeout(LONG).unwrap();
            assert_eq!(Some(message.sender()), source.reference());
            numbers.push((message.decode::<u64>().unwrap(), message.is_redelivered()));
        }
    };
    take(4);
    system.call::<_, usize>(&source, 0..0, LONG).unwrap();
    take(6);
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq((0..10).map(|number| (number, number < 2))));
}

#[test]
fn a_full_queue_pauses_the_actor_that_publishes() {
    let stage = Stage::new();
    let system = system(&stage);
    let mut member = subscriber(&stage, in_queue(50));
    let source = system.spawn(Source).unwrap();
    assert_eq!(system.call::<_, usize>(&source, 0..1200, LONG).unwrap(), 1200);
    let paused = system.call::<_, usize>(&source, 1200..1201, SHORT);
    assert!(matches!(paused, Err(Error::TimedOut { .. })));
    for number in 0..1201 {
        assert_eq!(member.recv_timeout(LONG).unwrap().decode::<u64>().unwrap(), number);
    }
}
