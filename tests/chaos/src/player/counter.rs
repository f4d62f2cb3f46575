//! Counters in brokers that have stores. Every player raises one by compare-and-set.
//!
//! Each host has a lone broker, whose counter only its store can keep. A further counter lies in two peers.

use std::path::Path;
use std::time::Duration;

use nearwire::Error;
use nearwire::actor::System;
use nearwire::state::{Broker, Client};

use super::{HOSTS, Player};
use crate::fact::{Count, CounterFact, Fact, Life};
use crate::pattern;

const TOPIC: &str = "count";

const TIMEOUT: Duration = Duration::from_secs(15);

fn lone(host: usize) -> String {
    format!("lone-store-{host}")
}

fn paired(host: usize) -> String {
    format!("paired-store-{}", host % HOSTS)
}

pub(super) fn serve(player: &Player, folder: &Path) -> System {
    let system = System::builder().domain(&player.domain).threads(1).start().unwrap();
    let peer = paired(player.slot + 1);
    for (name, broker) in
        [(lone(player.slot), Broker::new()), (paired(player.slot), Broker::new().peer(peer))]
    {
        system.actor().name(&name).spawn(broker.store(folder.join(&name)).unwrap()).unwrap();
    }
    system
}

/// Gives nothing if a broker is dead, stopped or out of reach.
#[track_caller]
fn unless_away<T>(outcome: Result<T, Error>) -> Option<T> {
    match outcome {
        Err(
            error @ (Error::TimedOut { .. } | Error::Unanswered { .. } | Error::Refused { .. }),
        ) => {
            // If the counter then hangs, the log shows why.
            eprintln!("{error}");
            None
        }
        outcome => super::unless_gone(outcome),
    }
}

pub(super) fn run(mut player: Player) {
    let (counter, by) = (player.slot % (HOSTS + 1), player.life);
    let builder = Client::builder().domain(&player.domain);
    let builder = if counter < HOSTS {
        builder.broker(lone(counter))
    } else {
        builder.broker(paired(player.slot)).broker(paired(player.slot + 1))
    };
    let client = builder.start().unwrap();
    let tell = |fact| Fact::Counter { counter, by, fact }.tell();
    for attempt in 1.. {
        player.next_turn(100);
        while client.try_recv().is_some() {}
        tell(CounterFact::Asking);
        let Some(update) = unless_away(client.get(TOPIC, TIMEOUT)) else { continue };
        let expected = update.as_ref().map(|update| update.payload());
        let seen =
            expected.map(pattern::check).map_or(Count::ZERO, |[by, _, attempt, value, _]| Count {
                value,
                by: by as Life,
                attempt,
            });
        tell(CounterFact::Seen(seen));

        // The pause lets rivals come between.
        player.next_turn(10);
        let next = Count { value: seen.value + 1, by, attempt };
        let head = [by.into(), 0, attempt, next.value, 0];
        let value = pattern::make(pattern::length(&mut player.random), head);
        match unless_away(client.compare_and_set(TOPIC, expected, &value[..], TIMEOUT)) {
            Some(true) => tell(CounterFact::Won { from: seen, to: next }),
            Some(false) => tell(CounterFact::Lost(next)),
            None => {}
        }
    }
}
