//! Each player keeps spawning an actor that counts. All send to those, and move them to each other.

use std::time::Duration;

use nearwire::actor::{Actor, Addr, Context, Movable, Outcome, System};
use nearwire::{Error, Reason, Reference};
use serde::{Deserialize, Serialize};

use super::{Player, SLOTS, unless_gone};
use crate::fact::{Fact, Stream, id};

/// They end by a timer, which moves with them, or they would gather in the survivors.
const LIFETIME: Duration = Duration::from_secs(2);

const MOVE_PATIENCE: Duration = Duration::from_millis(300);

#[derive(Default, Serialize, Deserialize)]
struct Tally(u64);

impl Actor for Tally {
    type Message = Option<(Stream, u64)>;

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        cx.after(LIFETIME, None);
        Ok(())
    }

    fn receive(&mut self, message: Self::Message, cx: &mut Context<Self>) -> Outcome {
        self.0 += 1;
        match message {
            Some((stream, number)) => Fact::Tallied { stream, number, count: self.0 }.tell(),
            None => cx.stop(Reason::Normal),
        }
        Ok(())
    }
}

impl Movable for Tally {
    const KIND: &str = "tally";
}

fn find(player: &Player, what: &str, slot: usize) -> Option<Reference> {
    unless_gone(player.domain.find(&format!("{what}-{slot}")))
}

pub(super) fn run(mut player: Player) -> ! {
    let system = System::builder().domain(&player.domain).threads(1).start().unwrap();
    system.register::<Tally>();
    let door = system.actor().name(format!("door-{}", player.slot)).spawn_fn(|(): (), _| Ok(()));
    let door = door.unwrap().reference().unwrap().clone();
    Fact::opened(player.life, &door).tell();
    let mover = system.clone();
    player.start(move |player| keep_moving(player, &mover, &door));

    let (mut links, mut epoch) = ([const { None }; SLOTS], 0);
    loop {
        let slot = player.next_turn(10);
        epoch += 1;
        let new = |to| (Stream { from: player.life, to: id(&to), priority: 0, epoch }, to);
        let found = || find(&player, "tally", slot).map(new).map(|(stream, to)| (to, stream, 0));
        let Some((to, stream, sent)) = links[slot].take().or_else(found) else { continue };
        let outcome = system.send(&Addr::from(to.clone()), Some((stream, sent + 1)));
        links[slot] = unless_gone(outcome.map_err(Error::from)).map(|()| (to, stream, sent + 1));
    }
}

fn keep_moving(mut player: Player, system: &System, own_door: &Reference) {
    loop {
        match system.actor().name(format!("tally-{}", player.slot)).spawn_movable(Tally(0)) {
            Err(Error::NameTaken { .. }) => {}
            tally => {
                let actor = id(tally.unwrap().reference().unwrap());
                Fact::Placed { actor, system: id(own_door) }.tell();
            }
        }
        let (from, to) = (player.next_turn(100), player.next_turn(1));
        if let Some((tally, door)) = find(&player, "tally", from).zip(find(&player, "door", to)) {
            Fact::Placed { actor: id(&tally), system: id(&door) }.tell();
            match system.move_to(&tally, &door, MOVE_PATIENCE) {
                Err(Error::Refused { .. } | Error::TimedOut { .. }) => {}
                moved => unless_gone(moved).into_iter().for_each(|()| Fact::Moved.tell()),
            }
        }
    }
}
