//! Each host has a broker. Every player writes a topic through both, and watches all topics.

use nearwire::Error;
use nearwire::actor::System;
use nearwire::state::{Broker, Client, Event, Kind};

use super::{HOSTS, LONG, Player, unless_gone};
use crate::fact::{Fact, Life};
use crate::pattern;

fn broker(host: usize) -> String {
    format!("broker-{}", host % HOSTS)
}

pub(super) fn be_broker(player: &Player) {
    let system = System::builder().domain(&player.domain).threads(1).start().unwrap();
    let actor = Broker::new().peer(broker(player.slot + 1));
    system.actor().name(broker(player.slot)).spawn(actor).unwrap();
    system.wait();
    panic!("the broker has ended");
}

pub(super) fn run(mut player: Player) {
    let builder = (0..HOSTS).map(broker).fold(Client::builder(), |it, name| it.broker(name));
    let client = builder.domain(&player.domain).all_topics().start().unwrap();
    let watcher = client.clone();
    player.start(move |player| watch(&player, &watcher));
    let topic = format!("topic-{}", player.slot);
    for number in 1.. {
        player.next_turn(60);
        let head = [player.life.into(), player.slot as u64, 0, number, 0];
        let value = pattern::make(pattern::length(&mut player.random), head);
        match client.dispatch(Kind::State, &topic, &value[..]) {
            // Both brokers are stopped.
            Err(Error::TimedOut { .. }) => {}
            outcome => drop(unless_gone(outcome)),
        }
    }
}

fn watch(player: &Player, client: &Client) {
    loop {
        let event = client.recv_timeout(LONG).expect("hang: the state client is silent");
        let Some(update) = event.update() else { continue };
        let [from, slot, ..] = pattern::check(update.payload());
        assert_eq!(update.topic(), format!("topic-{slot}").as_bytes(), "wrong topic");
        if let Event::Update(_) = event {
            Fact::Updated { by: player.life, from: from as Life, sequence: update.sequence() }
                .tell();
        }
    }
}
