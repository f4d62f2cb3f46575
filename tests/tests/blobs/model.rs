//! Real processes make, lend, forward, drop, close and die at random. No blob that one can still
//! read may change, and in the end every loan and every block is back.

use std::collections::BTreeSet;

use crate::*;

const PROCESSES: usize = 4;

/// A process, with what it should have.
struct Player {
    puppet: Puppet,
    held: BTreeSet<i64>,
    queued: Vec<i64>,
}

impl Player {
    fn start(stage: &Stage, name: usize) -> Self {
        Self {
            puppet: Puppet::start(stage, &name.to_string()),
            held: BTreeSet::new(),
            queued: Vec::new(),
        }
    }

    fn receive(&mut self) {
        let number = self.puppet.ask("recv").parse().unwrap();
        self.queued.remove(self.queued.iter().position(|&queued| queued == number).unwrap());
        self.held.insert(number);
    }

    fn drop_blob(&mut self, number: i64) {
        self.held.remove(&number);
        self.puppet.does(format!("drop {number}"));
    }
}

fn play(seed: u64) {
    let (stage, mut random) = (Stage::new(), fastrand::Rng::with_seed(seed));
    let mut players: Vec<_> = (0..PROCESSES).map(|name| Player::start(&stage, name)).collect();
    for step in 1..1500 {
        let (at, to) = (random.usize(..PROCESSES), random.usize(..PROCESSES));
        let player = &mut players[at];
        match (random.u32(..100), random.choice(player.held.iter().copied())) {
            (0..20, _) => {
                // Few sizes, so that blocks are reused at the first chance.
                player
                    .puppet
                    .does(format!("make {step} {}", [64, 4096, 70_000][random.usize(..3)]));
                player.held.insert(step);
            }
            (20..45, Some(number)) => {
                player.puppet.does(format!("send {number} {to}"));
                players[to].queued.push(number);
            }
            (45..70, _) if !player.queued.is_empty() => player.receive(),
            (45..97, Some(number)) => player.drop_blob(number),
            (97, _) => {
                player.puppet.does("reopen");
                player.queued.clear();
            }
            (98.., _) => {
                players.remove(at);
                players.insert(at, Player::start(&stage, at));
            }
            _ => {}
        }
        for player in &mut players {
            assert_eq!(player.puppet.ask("check"), "done", "seed {seed}, step {step}");
        }
    }
    for player in &mut players {
        while !player.queued.is_empty() {
            player.receive();
        }
        player.puppet.does("check");
        player.held.clone().into_iter().for_each(|number| player.drop_blob(number));
    }
    eventually(&format!("all is back, with seed {seed}"), || {
        players
            .iter_mut()
            .filter_map(|player| (player.puppet.ask("usage") != "0 0").then_some(()))
            .count()
            == 0
    });
    eventually("all memory is freed", || {
        players.iter_mut().for_each(|player| player.puppet.does("look"));
        players.iter().all(|player| segments(&player.puppet.0) == 0)
    });
}

#[test]
fn readable_memory_is_never_reused_and_all_else_comes_back() {
    std::thread::scope(|scope| (1..=8).for_each(|seed| drop(scope.spawn(move || play(seed)))));
}
