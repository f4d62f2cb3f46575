//! Histories in which a broker and a client are away for more deletions than anyone remembers.

use std::collections::BTreeMap;

use super::{World, WriteId, seeds};
use crate::state::write::Kind;

/// The broker and the client with this index go away.
const AWAY: usize = 2;

/// The latest value of each topic.
type Values = BTreeMap<u8, WriteId>;

fn write(world: &mut World, values: &mut Values, writer: usize, topic: u8, kind: Kind) {
    world.write_to(writer, topic, kind);
    let version = world.written.last().unwrap().view().version();
    match kind {
        Kind::State => values.insert(topic, (version.writer, version.sequence)),
        _ => values.remove(&topic),
    };
    world.run(8);
}

/// Sets and deletes topics at random, and then makes those deletions be forgotten.
fn churn(world: &mut World, values: &mut Values, writers: &[usize], topics: std::ops::Range<u8>) {
    for round in 0..60 {
        let writer = writers[world.rng.usize(..writers.len())];
        let topic = if round < 40 { world.rng.u8(topics.clone()) } else { 100 + round };
        let kind = if round < 40 && world.rng.bool() { Kind::State } else { Kind::Delete };
        write(world, values, writer, topic, kind);
    }
}

fn play(seed: u64, is_cut_off: bool) {
    let mut world = World::new(seed, true);
    world.keep_tombstones(8);
    world.run(500);
    let mut values = Values::new();
    for topic in 0..40 {
        let writer = world.rng.usize(..world.clients.len());
        write(&mut world, &mut values, writer, topic, Kind::State);
    }

    let away = [world.brokers[AWAY].as_ref().unwrap().node, world.clients[AWAY].node];
    if is_cut_off {
        world.cut_off(&away);
        world.run(50);
        // What is written beyond the outage is older than the deletions here, and must not pass for deleted.
        churn(&mut world, &mut values, &[AWAY], 20..50);
    } else {
        world.stopped = away.into();
        // These fill the backlogs, so that the brokers give up on those that are stopped.
        for _ in 0..1600 {
            world.write_to(0, 99, Kind::State);
            world.step();
        }
        write(&mut world, &mut values, 0, 99, Kind::State);
    }
    churn(&mut world, &mut values, &[0, 1, 3], 0..20);
    // A broker that has started since has seen neither those values nor their deletions.
    for index in 0..world.rng.usize(..=AWAY) {
        let node = world.brokers[index].take().unwrap().node;
        world.end(node);
        world.start_broker(index);
        world.run(3500);
    }

    world.cut_off(&[]);
    world.stopped.clear();
    world.longest_delay_ms = world.rng.u64(..30);
    for _ in 0..3000 {
        world.step();
        for client in [0, 1, 3] {
            let mut known = world.clients[client].known.keys();
            let returned = known.find(|&topic| *topic < 20 && !values.contains_key(topic));
            assert_eq!(returned, None, "a deleted value has returned to client {client}");
        }
    }
    assert_eq!(world.check_agreement(), values);
}

#[test]
fn after_an_outage_no_deleted_value_returns_and_no_write_of_either_side_is_lost() {
    for seed in seeds(12) {
        play(seed, true);
    }
}

#[test]
fn after_a_stop_no_deleted_value_returns() {
    for seed in seeds(4) {
        play(seed, false);
    }
}
