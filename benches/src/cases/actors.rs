//! The cases of actors and monitors.

use super::{Case, Entry, Measurement, NEARWIRE_DEFAULT, Target, sleep};
use crate::scenario::System::{Floor, Kameo, Nearwire, Ractor};
use crate::scenario::{ActorBenchmark, Scenario};

const fn in_one_process(
    name: &'static str,
    about: &'static str,
    benchmark: ActorBenchmark,
    targets: &'static [Target],
) -> Case {
    const ENTRIES: &[Entry] = &[sleep(Ractor), NEARWIRE_DEFAULT, sleep(Kameo)];
    Case {
        name,
        about,
        measurement: Measurement::Actors(benchmark),
        scenario: Scenario::Actors,
        entries: ENTRIES,
        targets,
    }
}

const HALF_OF_EACH: &[Target] = &[Target::Ratio(0.5, &["ractor"]), Target::Ratio(0.5, &["kameo"])];

pub const CASES: &[Case] = &[
    in_one_process(
        "actor-ping",
        "round trip between two pooled actors",
        ActorBenchmark::Ping,
        HALF_OF_EACH,
    ),
    in_one_process("actor-fan-in", "100 actors send to one", ActorBenchmark::FanIn, HALF_OF_EACH),
    in_one_process("actor-spawn", "spawn, one message, end", ActorBenchmark::Spawn, HALF_OF_EACH),
    in_one_process(
        "actor-memory",
        "bytes for each of a million idle actors",
        ActorBenchmark::Memory,
        &[Target::AtMost(1024.0)],
    ),
    Case {
        name: "actor-remote",
        about: "round trip between actors in two processes",
        measurement: Measurement::RoundTrip,
        scenario: Scenario::Actors,
        entries: &[
            NEARWIRE_DEFAULT.named("nearwire-workers").with_scenario(Scenario::Small),
            NEARWIRE_DEFAULT,
        ],
        targets: &[Target::Ratio(2.0, &["nearwire-workers"])],
    },
    Case {
        name: "death-notice",
        about: "from kill -9 to a sleeping monitor's wake-up: the p99 of each pass",
        measurement: Measurement::Actors(ActorBenchmark::Death),
        scenario: Scenario::Actors,
        entries: &[sleep(Floor), sleep(Nearwire)],
        targets: &[Target::Ratio(5.0, &["floor"])],
    },
];
