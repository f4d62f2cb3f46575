//! Calls the other players. Each call must end in its own reply, or in the callee's end.

use super::{LONG, Player, unless_gone};
use crate::fact::{Fact, id};
use crate::pattern;

pub(super) fn run(mut player: Player) {
    let mut worker = player.domain.unnamed().open().unwrap();
    for number in 1.. {
        let slot = player.next_turn(20);
        let Some(callee) = unless_gone(player.domain.find(&format!("player-{slot}"))) else {
            continue;
        };
        let head = [player.life.into(), 0, 0, number, 0];
        let payload = pattern::make(pattern::length(&mut player.random), head);
        let (by, reply) = (player.life, unless_gone(worker.call(&callee, "echo", &payload, LONG)));
        assert!(reply.as_ref().is_none_or(|it| it.payload == payload), "wrong bytes in a reply");
        let callee = id(&callee);
        reply.map_or(Fact::Unanswered { by, callee }, |_| Fact::Answered { by, callee }).tell();
    }
}
