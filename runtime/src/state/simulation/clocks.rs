//! Histories in which the hosts' clocks are hours apart.

use super::{BROKERS, STEP, World, seeds};
use crate::state::write::Kind;

const TOPIC: u8 = 0;

#[test]
fn whatever_the_clocks_say_a_write_holds_against_those_that_have_arrived_before_it() {
    for seed in seeds(12) {
        let mut world = World::with_skews(seed, false, 10 * 3_600_000_000_000);
        world.longest_delay_ms = 5;
        world.run(500);
        for _ in 0..40 {
            if world.rng.u8(..4) == 0 {
                let index = world.rng.usize(..BROKERS);
                let node = world.brokers[index].take().unwrap().node;
                world.end(node);
                world.start_broker(index);
                world.run(300);
            }
            let writer = world.rng.usize(..world.clients.len());
            if world.rng.bool() {
                // A new client writes before any broker has answered it.
                world.end(world.clients[writer].node);
                world.clients[writer] = world.new_client(writer);
                world.connect_at_once(writer);
            }
            for _ in 0..=world.rng.u8(..3) {
                world.write_to(writer, TOPIC, Kind::State);
                world.now += STEP;
            }
            world.run(30);
            let last = world.written.last().unwrap().view().version();
            for broker in world.brokers.iter().flatten() {
                assert_eq!(World::state(broker)[&TOPIC], (last.writer, last.sequence));
            }
        }
        world.run(1000);
        world.check_agreement();
    }
}
