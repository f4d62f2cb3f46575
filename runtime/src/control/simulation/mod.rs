//! The control plane of several processes, driven from a seed through kills, stops, slow sockets, full queues, moves,
//! outages and a deleted rendezvous.
//!
//! The decisions are the production code's. This module plays the rest: [`network`] for the kernel, the
//! rendezvous and the bridge, [`process`] for the service thread, and [`link`] for an outbox. [`promises`] checks each
//! thing that a worker is told, as it is told. An actor's move is one step here: its protocol is not simulated.
//!
//! `NEARWIRE_SEED` replays one history and prints its steps, and `NEARWIRE_SEEDS` says how many to try.

mod link;
mod network;
mod process;
mod promises;

use std::rc::Rc;

use fastrand::Rng;

use self::network::Network;
use self::process::Process;
use crate::{Reference, Via};

/// The first two are on one host, and the others on another.
const PROCESSES: usize = 4;
const STEPS: usize = 150;

struct History {
    random: Rng,
    network: Rc<Network>,
    /// A process that is killed gives its place to a new one.
    processes: Vec<Process>,
    /// Every reference that was ever made, so that stale ones are used too.
    references: Vec<Reference>,
    /// The two processes that most steps are about, since faults hide in what one pair goes through.
    pair: [usize; 2],
    is_printed: bool,
}

impl History {
    fn new(seed: u64, is_printed: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let network = Rc::new(Network::default());
        let pair = [0, random.usize(1..PROCESSES)];
        let mut history = Self {
            random,
            network,
            processes: Vec::new(),
            references: Vec::new(),
            pair,
            is_printed,
        };
        for place in 0..PROCESSES {
            let process = history.start(place);
            history.processes.push(process);
        }
        history
    }

    fn start(&mut self, place: usize) -> Process {
        let process = Process::start(self.network.clone(), place / 2, self.random.fork());
        self.references.push(process.open_worker(&format!("worker-{place}")));
        if self.random.bool() {
            self.references.push(process.spawn_actor());
        }
        process
    }

    fn print(&self, place: usize, step: std::fmt::Arguments<'_>) {
        if self.is_printed {
            println!("process {}: {step}", self.processes[place].id.as_u128());
        }
    }

    fn pick_place(&mut self) -> usize {
        if self.random.u8(..4) > 0 {
            self.pair[self.random.usize(..2)]
        } else {
            self.random.usize(..PROCESSES)
        }
    }

    /// Mostly a worker that is open now.
    fn pick_target(&mut self) -> Reference {
        if self.random.u8(..3) > 0 {
            let place = self.pick_place();
            return self.processes[place].worker();
        }
        self.references[self.random.usize(..self.references.len())].clone()
    }

    fn step(&mut self) {
        let place = self.pick_place();
        match self.random.u8(..100) {
            0..38 if self.processes[place].is_running() => {
                self.print(place, format_args!("serves"));
                self.processes[place].serve();
            }
            38..82 if self.processes[place].is_running() => self.act(place),
            82.. => self.disturb(place),
            _ => {}
        }
    }

    /// Has a running process's worker do something.
    fn act(&mut self, place: usize) {
        let (target, choice) = (self.pick_target(), self.random.u8(..20));
        let (by_name, priority, drops) =
            (self.random.bool(), self.random.usize(..2), self.random.bool());
        let process = &self.processes[place];
        match choice {
            0..11 => {
                self.print(
                    place,
                    format_args!(
                        "sends to {target}, by name: {by_name}, at {priority}, drops: {drops}"
                    ),
                );
                process.send(&target, by_name, priority, drops);
            }
            11..16 => {
                let via = if choice < 13 { Via::Monitor } else { Via::Link };
                self.print(place, format_args!("watches {target} by a {via:?}"));
                process.watch(&target, via);
            }
            16..18 => {
                self.print(place, format_args!("finishes its messages"));
                process.finish_messages();
            }
            18 => {
                self.print(place, format_args!("closes its worker and opens another"));
                process.close_worker();
                self.references.push(process.open_worker(&format!("worker-{place}")));
            }
            _ => {
                let to = self.random.usize(..PROCESSES);
                if let Some(moved) = process.move_actor(&self.processes[to]) {
                    self.print(place, format_args!("moves its actor to {moved}"));
                    self.references.push(moved);
                }
            }
        }
    }

    /// Starts or ends a fault.
    fn disturb(&mut self, place: usize) {
        match self.random.u8(..18) {
            0 => {
                self.print(place, format_args!("is killed"));
                self.processes[place].kill();
                self.processes[place] = self.start(place);
            }
            1..5 => {
                let is_stopped = self.random.u8(..5) < 2;
                self.print(place, format_args!("is stopped: {is_stopped}"));
                self.processes[place].set_stopped(is_stopped);
            }
            5..8 => {
                let is_short = self.random.u8(..3) == 0;
                self.print(place, format_args!("is short of descriptors: {is_short}"));
                self.processes[place].set_short_of_descriptors(is_short);
            }
            8..11 => {
                self.print(place, format_args!("an outage comes and goes"));
                self.network.set_outage(true);
                self.network.set_outage(false);
            }
            11..15 => {
                let is_out = self.random.u8(..4) == 0;
                self.print(place, format_args!("outage: {is_out}"));
                self.network.set_outage(is_out);
            }
            _ => {
                let is_deleted = self.random.u8(..4) == 0;
                self.print(place, format_args!("the rendezvous is deleted: {is_deleted}"));
                self.network.set_deleted(is_deleted);
            }
        }
    }

    /// Ends all faults, and serves until nothing is left to do.
    fn settle(&self) {
        self.network.set_outage(false);
        self.network.set_deleted(false);
        for process in &self.processes {
            process.set_stopped(false);
            process.set_short_of_descriptors(false);
        }
        for _ in 0..1000 {
            if self.processes.iter().all(Process::is_idle) {
                return;
            }
            for process in self.processes.iter().filter(|process| !process.is_idle()) {
                process.serve();
            }
        }
        panic!("the processes never come to rest");
    }

    fn play(mut self) {
        for _ in 0..STEPS {
            self.step();
        }
        self.settle();
        self.check_that_links_recover();
        self.check_that_ends_are_told();
    }

    /// Once the faults are over, a sender has at most stale news to hear before it reaches a live worker, and
    /// it hears of the end of any other.
    fn check_that_links_recover(&self) {
        for process in &self.processes {
            for target in process.receivers() {
                let attempt = || {
                    let is_sent = process.send(&target, false, 0, false);
                    self.settle();
                    is_sent
                };
                if self.network.promises.borrow().lives(&target) {
                    let [.., is_reached] = [attempt(), attempt(), attempt()];
                    assert!(is_reached, "{target} lives, and cannot be reached");
                } else {
                    // Each place that an actor has left takes a message, and points to the next.
                    assert!(
                        (0..STEPS).any(|_| !attempt()),
                        "{target} has ended, and its sender is not told"
                    );
                }
            }
        }
    }

    /// Closes the workers one by one. Each time, all who watch an ended worker must have been told.
    fn check_that_ends_are_told(&self) {
        for process in &self.processes {
            self.settle();
            self.network.promises.borrow().check_no_watch_is_left_waiting();
            process.close_worker();
        }
    }
}

#[test]
fn through_kills_stops_moves_and_outages_the_promises_hold() {
    /// Names the seed of a history that fails.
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
    for seed in chosen.map_or(0..number("NEARWIRE_SEEDS").unwrap_or(5000), |seed| seed..seed + 1) {
        let _seed = Seed(seed);
        History::new(seed, chosen.is_some()).play();
    }
}
