//! Moves between several systems, driven from a seed through kills, stops, slow and lost messages, timeouts, outages
//! and a deleted entry in the rendezvous.
//!
//! The decisions are the production code's: [`protocol`](super::protocol), the routes, the record of what is in flight,
//! and the control plane's watches. This module stands in for the code that carries them out: [`network`] for the
//! kernel, the rendezvous and the bridge, [`process`] for a service thread, [`senders`] and [`system`] for a system's
//! two halves, and [`actor`] for an actor's turns. [`promises`] checks each thing as it happens. [`scripts`] has
//! histories that stage one race each, and [`world`] holds one history's processes and runs them.
//!
//! `NEARWIRE_SEED` replays one history and prints its steps, and `NEARWIRE_SEEDS` says how many to try.

mod actor;
mod network;
mod process;
mod promises;
mod scripts;
mod senders;
mod system;
mod world;

use std::time::Duration;

use self::senders::Sender;
use self::world::World;

/// Each has a system and a plain worker.
const PROCESSES: usize = 4;
/// Each can move, and sends to the other.
const ACTORS: usize = 2;
const STEPS: usize = 100;

/// Longer than a history takes, unless a step lets that much time pass.
const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    Stop,
    FullSocket,
    SlowRings,
    Timeout,
    Outage,
    Deletion,
}

/// Runs `history` for each seed, and names the seed of one that fails.
fn for_each_seed(usual_count: u64, mut history: impl FnMut(u64, bool)) {
    struct Seed(u64);

    impl Drop for Seed {
        fn drop(&mut self) {
            if std::thread::panicking() {
                println!("NEARWIRE_SEED={}", self.0);
            }
        }
    }

    let number = |name| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    let chosen = number("NEARWIRE_SEED");
    let count = number("NEARWIRE_SEEDS").unwrap_or(usual_count);
    for seed in chosen.map_or(0..count, |seed| seed..seed + 1) {
        let _seed = Seed(seed);
        history(seed, chosen.is_some());
    }
}

fn play(seed: u64, is_printed: bool) {
    use Fault::*;

    let world = World::new(seed, is_printed);
    // A history has only some kinds of fault, because each kind excuses something that the others do not.
    let mut faults = vec![Kill, Stop, FullSocket, SlowRings, Timeout, Outage, Deletion];
    faults.retain(|_| world.one_in(2));
    for actor in 0..ACTORS {
        world.spawn(actor, world.pick(PROCESSES));
    }
    for _ in 0..STEPS {
        match world.pick(100) {
            0..50 => world.step(),
            // Few histories would otherwise get past their first move.
            50..55 => world.run(),
            55..88 => act(&world),
            _ if faults.is_empty() => {}
            _ => disturb(&world, faults[world.pick(faults.len())]),
        }
    }
    world.settle();
    world.check_that_it_is_reached(world.pick(ACTORS), world.pick(PROCESSES));
    world.check_that_it_can_move(world.pick(ACTORS));
    world.check_at_rest();
}

/// Has a program do something.
fn act(world: &World) {
    let process = world.process(world.pick(PROCESSES));
    // Most steps are about the first actor, since faults hide in what one actor goes through.
    let actor = usize::from(world.one_in(4));
    match world.pick(20) {
        0..5 => world.request_move(world.pick(ACTORS), process.index),
        5..11 => world.send_between_actors(1 - actor, actor),
        _ if !process.is_running() => {}
        11..14 => process.send(Sender::System, actor),
        14..17 => process.send(Sender::Plain, actor),
        17 => process.look_up(actor),
        18 => process.watch_actor(actor),
        _ if world.one_in(2) => world.have_actor_watch(actor, process.system()),
        _ => world.have_actor_watch(actor, process.plain()),
    }
}

/// Starts or ends a fault.
fn disturb(world: &World, fault: Fault) {
    let process = world.process(world.pick(PROCESSES));
    match fault {
        Fault::Kill if world.one_in(3) => process.kill(),
        Fault::Kill => {}
        Fault::Stop => process.set_stopped(process.is_running()),
        Fault::FullSocket => process.set_socket_full(world.one_in(2)),
        Fault::SlowRings => process.set_slow_sender(Some(world.pick(PROCESSES))),
        Fault::Timeout => world.let_time_pass(TIMEOUT),
        Fault::Outage => {
            world.set_outage(world.one_in(2));
            if world.one_in(2) {
                world.set_outage(false);
            }
        }
        Fault::Deletion if world.one_in(2) => world.delete_entries(),
        Fault::Deletion => world.restore_entries(),
    }
}

#[test]
fn through_kills_stops_timeouts_and_outages_the_promises_of_a_move_hold() {
    for_each_seed(10_000, play);
}
