//! Histories in which clients raise a counter by compare-and-set, while brokers restart, stop and are cut off.

use std::collections::BTreeSet;

use super::{BROKERS, STEP, World, seeds};
use crate::state::client::requests::{Answer, Request};
use crate::state::frame::{Frame, Proposal, Terms};
use crate::state::write::{Kind, Write};

const TOPIC: u8 = 0;

/// The counter as a broker has it. Zero stands for no value.
fn count_at(world: &World, index: usize) -> Option<u64> {
    let write = world.brokers[index].as_ref()?.hub.table().get(&[TOPIC]);
    Some(write.map_or(0, |write| u64::from_le_bytes(write.payload().try_into().unwrap())))
}

/// Has a client propose to raise the counter from `count`, at any one broker. Returns false if it lacks that broker.
fn propose(world: &mut World, index: usize, request: u64, count: u64) -> bool {
    let number = world.rng.usize(..BROKERS);
    let client = &mut world.clients[index];
    let Some(uuid) = client.tracker.answering_uuid(number) else { return false };
    let expected = (count > 0).then(|| count.to_le_bytes().to_vec().into());
    let terms = Terms { request, expected, brokers: vec![uuid] };
    let write = Write::unversioned(Kind::State, &[TOPIC], (&(count + 1).to_le_bytes()).into());
    let proposal = Box::new(Proposal { terms, write: write.unwrap() });
    client.tracker.outgoing.push((number, Frame::Proposal(proposal)));
    client.tracker.requests.add(Request::Proposal(request), vec![number], world.now + 500 * STEP);
    true
}

/// Perhaps starts or ends a fault. The last broker to have the greatest confirmed count is spared, since none has a store.
fn disturb(world: &mut World, greatest: u64) {
    let index = world.rng.usize(..BROKERS);
    let node = world.brokers[index].as_ref().map(|broker| broker.node);
    let is_spare =
        (0..BROKERS).any(|other| other != index && count_at(world, other) >= Some(greatest));
    let is_whole = world.beyond_outage.is_empty();
    match (world.rng.u32(..1000), node) {
        (0..=1, Some(node)) if is_spare && is_whole => {
            world.brokers[index] = None;
            world.end(node);
        }
        (2..=80, None) if is_whole => world.start_broker(index),
        (81, Some(node)) if is_whole && world.brokers.iter().all(Option::is_some) => {
            world.cut_off(&[node, world.clients[index].node]);
        }
        (82..=83, Some(node)) => _ = world.stopped.insert(node),
        (84..=93, _) => world.cut_off(&[]),
        (94..=113, _) => world.stopped.clear(),
        (114..=118, _) => world.longest_delay_ms = [0, 1, 3, 10][world.rng.usize(..4)],
        _ => {}
    }
}

#[test]
fn no_two_raises_from_one_count_succeed_and_none_that_succeeded_is_lost() {
    let mut successes = 0;
    for seed in seeds(8) {
        let mut world = World::with_skews(seed, false, 10 * 3_600_000_000_000);
        world.run(500);
        // The count that each request expects, and whether each client waits for an answer.
        let (mut counts, mut is_waiting) = (Vec::new(), [false; 4]);
        let mut raised_to = BTreeSet::new();
        for _ in 0..5000 {
            disturb(&mut world, raised_to.last().copied().unwrap_or(0));
            for (index, is_waiting) in is_waiting.iter_mut().enumerate() {
                for (request, answer) in world.clients[index].decisions.drain(..) {
                    *is_waiting = false;
                    if let Answer::Decided { is_written: true } = answer {
                        let count: u64 = counts[request as usize];
                        assert!(raised_to.insert(count + 1), "{count} was raised twice");
                    }
                }
                // What one broker says may be stale, or be nothing after a restart.
                let source = world.rng.usize(..BROKERS);
                if !*is_waiting && let Some(count) = count_at(&world, source) {
                    *is_waiting = propose(&mut world, index, counts.len() as u64, count);
                    counts.push(count);
                }
            }
            world.step();
        }
        world.cut_off(&[]);
        world.stopped.clear();
        for index in 0..BROKERS {
            if world.brokers[index].is_none() {
                world.start_broker(index);
            }
        }
        world.run(4000);
        world.check_agreement();
        assert!(count_at(&world, 0) >= raised_to.last().copied());
        assert!(!raised_to.is_empty());
        successes += raised_to.len();
    }
    println!("{successes} raises succeeded");
}
