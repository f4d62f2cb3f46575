//! Histories in which plain writes overlap with compare-and-sets, and in which the frames of a round are lost.

use std::time::Instant;

use super::{BROKERS, Delivery, Node, STEP, World, seeds};
use crate::state::client::requests::{Answer, Request};
use crate::state::frame::{Batch, Command, Frame, Proposal, Purpose, Terms};
use crate::state::write::{Draft, Kind, Write};

const TOPIC: u8 = 0;
const OTHER_TOPIC: u8 = 1;

/// What one client does. Each writes a value of its own.
#[derive(Debug)]
struct Operation {
    value: u8,
    /// `None` for a plain write. Zero stands for no value.
    expected: Option<u8>,
    began: Option<Instant>,
    ended: Option<Instant>,
    is_written: bool,
}

fn value_at(world: &World, index: usize) -> u8 {
    let write = world.brokers[index].as_ref().unwrap().hub.table().get(&[TOPIC]);
    write.map_or(0, |write| write.payload()[0])
}

/// Sends a write as `set` does, and then another to some other topic. The last client lists all brokers, and the others one.
fn set(world: &mut World, index: usize, value: u8, clock_to_beat: u64) {
    let numbers: Vec<_> = if index < BROKERS { vec![index] } else { (0..BROKERS).collect() };
    for (topic, purpose) in [(TOPIC, Purpose::ToConfirm), (OTHER_TOPIC, Purpose::InTurn)] {
        let client = &mut world.clients[index];
        let seen = client.tracker.seen_clock().max(clock_to_beat);
        client.last = client.last.next(client.tracker.clock().0.read(world.now), seen);
        let write =
            Draft::new(Kind::State, &[topic], (&[value]).into()).unwrap().to_write(client.last);
        if purpose == Purpose::ToConfirm {
            let request = Request::Write(client.last.sequence);
            client.tracker.requests.add(request, numbers.clone(), world.now + 5000 * STEP);
        }
        let mut batch = Batch::default();
        batch.push(purpose, write.view());
        let frames = numbers.iter().map(|&number| (number, Frame::Writes(batch.clone())));
        client.tracker.outgoing.extend(frames);
    }
}

fn propose(world: &mut World, index: usize, number: usize, expected: u8, value: u8) {
    let tracker = &mut world.clients[index].tracker;
    let expected = (expected > 0).then(|| vec![expected].into());
    let brokers = vec![tracker.answering_uuid(number).unwrap()];
    let terms = Terms { request: value.into(), expected, brokers };
    let write = Write::unversioned(Kind::State, &[TOPIC], (&[value]).into()).unwrap();
    tracker.outgoing.push((number, Frame::Proposal(Box::new(Proposal { terms, write }))));
    tracker.requests.add(Request::Proposal(value.into()), vec![number], world.now + 5000 * STEP);
}

/// Has each client do its operation, from a random time on, and waits for all answers.
fn play(world: &mut World, operations: &mut [Operation]) {
    let deadline = world.now + 5000 * STEP;
    while operations.iter().any(|operation| operation.ended.is_none()) {
        assert!(world.now < deadline, "{operations:#?}");
        for (index, operation) in operations.iter_mut().enumerate() {
            if operation.began.is_none() && world.rng.u8(..8) == 0 {
                operation.began = Some(world.now);
                let number = world.rng.usize(..BROKERS);
                match operation.expected {
                    Some(expected) => propose(world, index, number, expected, operation.value),
                    None => set(world, index, operation.value, 0),
                }
            }
            if let Some((_, answer)) = world.clients[index].decisions.pop() {
                let Answer::Decided { is_written } = answer else { panic!("{answer:?}") };
                (operation.is_written, operation.ended) = (is_written, Some(world.now));
            }
            match world.clients[index].losses.pop() {
                Some(Some(clock)) => set(world, index, operation.value, clock),
                Some(None) => (operation.is_written, operation.ended) = (true, Some(world.now)),
                None => {}
            }
        }
        world.step();
    }
}

/// Whether some order of the operations gives their results, and leads from one value to the other. An operation that ended
/// before another began comes first. Two plain writes go by their clocks, so they are excused from that if clocks differ.
fn is_explained(operations: &[&Operation], value: u8, last_value: u8, clocks_agree: bool) -> bool {
    if operations.is_empty() {
        return value == last_value;
    }
    (0..operations.len()).any(|place| {
        let mut rest = operations.to_vec();
        let first = rest.remove(place);
        let must_precede = |other: &&Operation| {
            other.ended < first.began
                && (clocks_agree || other.expected.or(first.expected).is_some())
        };
        let would_write = first.expected.is_none_or(|expected| expected == value);
        let next_value = if would_write { first.value } else { value };
        !rest.iter().any(must_precede)
            && would_write == first.is_written
            && is_explained(&rest, next_value, last_value, clocks_agree)
    })
}

#[test]
fn some_order_explains_what_plain_writes_and_compare_and_sets_at_one_moment_come_to() {
    let mut contested = 0;
    for seed in seeds(12) {
        let clocks_agree = seed % 2 == 0;
        let mut world =
            World::with_skews(seed, false, if clocks_agree { 0 } else { 3_600_000_000_000 });
        world.longest_delay_ms = 5;
        world.run(700);
        for values in (1..=240).collect::<Vec<u8>>().chunks(4) {
            // A slow link from each client lets a write that is older than a round come under the round's lock.
            for index in 0..world.clients.len() {
                let broker = world.brokers[world.rng.usize(..BROKERS)].as_ref().unwrap().node;
                let ends = (world.clients[index].node, broker);
                world.slow_links.insert(ends, STEP * world.rng.u32(..30));
            }
            let before = value_at(&world, 0);
            let mut operations = Vec::new();
            for &value in values {
                let expected = [before, before, values[world.rng.usize(..4)]][world.rng.usize(..3)];
                let expected = world.rng.bool().then_some(expected);
                operations.push(Operation {
                    value,
                    expected,
                    began: None,
                    ended: None,
                    is_written: false,
                });
            }
            play(&mut world, &mut operations);
            world.slow_links.clear();
            world.run(40);

            let after = value_at(&world, 0);
            assert!((1..BROKERS).all(|index| value_at(&world, index) == after));
            let all: Vec<_> = operations.iter().collect();
            assert!(
                is_explained(&all, before, after, clocks_agree),
                "{before} to {after}: {all:#?}"
            );
            let has_written =
                |is_plain| all.iter().any(|it| it.is_written && it.expected.is_none() == is_plain);
            contested += usize::from(has_written(true) && has_written(false));
        }
        world.run(1000);
        world.check_agreement();
    }
    assert!(contested > 0);
}

/// The frames that `is_lost` picks never arrive.
fn step_while_losing(world: &mut World, is_lost: impl Fn(&Frame) -> bool) {
    world.step();
    for wire in world.wires.values_mut() {
        wire.retain(|(_, delivery)| {
            let Delivery::Frame(packet) = delivery else { return true };
            !is_lost(
                &Frame::decode(&packet.action, packet.flag, &packet.payload, &[], None).unwrap(),
            )
        });
    }
}

/// Runs until the first client has a decision, which may be that its time is up.
fn decide_while_losing(world: &mut World, is_lost: impl Fn(&Frame) -> bool) -> Answer {
    loop {
        step_while_losing(world, &is_lost);
        if let Some((_, answer)) = world.clients[0].decisions.pop() {
            return answer;
        }
    }
}

#[test]
fn a_lock_whose_release_was_lost_is_freed_once_it_is_wanted() {
    let mut world = World::new(0, true);
    world.run(700);
    propose(&mut world, 0, 0, 0, 1);
    let is_unlock = |frame: &Frame| matches!(frame, Frame::Command(it) if matches!(**it, Command::Unlock { .. }));
    assert!(matches!(
        decide_while_losing(&mut world, is_unlock),
        Answer::Decided { is_written: true }
    ));
    world.run(1100);
    propose(&mut world, 0, 1, 1, 2);
    assert!(matches!(
        decide_while_losing(&mut world, |_| false),
        Answer::Decided { is_written: true }
    ));
}

#[test]
fn a_round_that_misses_a_peers_value_fails() {
    let mut world = World::new(0, true);
    world.run(700);
    set(&mut world, 1, 1, 0);
    world.run(20);
    // The leader is started anew, and then gets no write from its peers.
    let node = world.brokers[0].take().unwrap().node;
    world.end(node);
    world.start_broker(0);
    let has_write = |frame: &Frame| matches!(frame, Frame::Value { .. } | Frame::Updates(_));
    for _ in 0..300 {
        step_while_losing(&mut world, has_write);
    }
    assert_eq!((value_at(&world, 0), value_at(&world, 1)), (0, 1));
    propose(&mut world, 0, 0, 0, 2);
    let answer = decide_while_losing(&mut world, has_write);
    assert!(
        matches!(&answer, Answer::Refused { problem, .. } if problem.contains("send its value")),
        "{answer:?}"
    );
}

fn slow_down(world: &mut World, from: Node, broker: usize, steps: u32) {
    let to = world.brokers[broker].as_ref().unwrap().node;
    world.slow_links.insert((from, to), STEP * steps);
}

#[test]
fn a_write_that_was_compared_at_one_broker_does_not_win_by_its_tolerance_at_another() {
    // The write comes to the last broker before, under or after the round's lock.
    for delay in (0..240).step_by(20) {
        let mut world = World::new(0, true);
        world.run(700);
        let tolerance = Frame::from(Command::Tolerance { tolerance_ns: u64::MAX });
        world.clients[3].tracker.outgoing.push((2, tolerance));
        world.run(5);
        let (writer, leader) = (world.clients[3].node, world.brokers[0].as_ref().unwrap().node);
        slow_down(&mut world, writer, 2, delay);
        slow_down(&mut world, leader, 2, 60);
        let forwards_it = |frame: &Frame| matches!(frame, Frame::Updates(batch) if batch.writes().any(|(_, write)| write.payload() == [1]));
        set(&mut world, 3, 1, 0);
        for step in 0..300 {
            if step == 5 {
                propose(&mut world, 0, 0, 1, 2);
            }
            step_while_losing(&mut world, forwards_it);
        }
        assert!(matches!(
            world.clients[0].decisions[..],
            [(_, Answer::Decided { is_written: true })]
        ));
        assert_eq!(
            [0, 1, 2].map(|index| value_at(&world, index)),
            [2; BROKERS],
            "after {delay} ms"
        );
    }
}

#[test]
fn a_set_hears_that_it_lost_to_a_round_even_if_its_writers_next_write_overtakes_it() {
    let mut world = World::new(0, true);
    world.run(700);
    let writer = world.clients[3].node;
    for (broker, delay) in [(0, 200), (1, 60), (2, 200)] {
        slow_down(&mut world, writer, broker, delay);
    }
    set(&mut world, 3, 1, 0);
    world.run(5);
    propose(&mut world, 0, 0, 0, 2);
    world.run(300);
    assert_eq!(value_at(&world, 0), 2);
    assert!(matches!(world.clients[3].losses[..], [Some(_)]));
}
