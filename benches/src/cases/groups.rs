//! The cases of groups and shared state.

use super::{Case, Entry, Measurement, NEARWIRE_DEFAULT, Target, sleep, spin};
use crate::scenario::Scenario;
use crate::scenario::System::{Iceoryx2, Nearwire, Zeromq};

/// The case `stream`, as a baseline.
const PLAIN_STREAM: Entry = spin(Nearwire).named("nearwire-stream").with_scenario(Scenario::Small);

const fn fan_out(name: &'static str, about: &'static str, subscribers: usize) -> Case {
    const ENTRIES: &[Entry] = &[spin(Iceoryx2), spin(Nearwire), sleep(Zeromq)];
    Case {
        name,
        about,
        measurement: Measurement::FanOut(subscribers),
        scenario: Scenario::Group(subscribers),
        entries: ENTRIES,
        targets: &[Target::Ratio(1.0, &["iceoryx2"]), Target::Ratio(1.0, &["zeromq"])],
    }
}

pub const CASES: &[Case] = &[
    Case {
        name: "pubsub",
        about: "a stream from one publisher to one subscriber",
        measurement: Measurement::Stream,
        scenario: Scenario::Group(1),
        entries: &[PLAIN_STREAM, spin(Nearwire), spin(Iceoryx2), sleep(Zeromq)],
        targets: &[Target::Ratio(1.3, &["nearwire-stream"]), Target::Ratio(0.2, &["iceoryx2"])],
    },
    fan_out("fan-out-8", "the same to 8 subscribers, for each message delivered", 8),
    fan_out("fan-out-64", "the same to 64", 64),
    Case {
        name: "state-update",
        about: "a stream of writes to 1,000 topics, through a broker to a watcher",
        measurement: Measurement::Stream,
        scenario: Scenario::StateUpdates,
        entries: &[NEARWIRE_DEFAULT, sleep(Zeromq)],
        targets: &[Target::Ratio(0.5, &["zeromq"])],
    },
    Case {
        name: "state-sync",
        about: "a new client's snapshot of a million topics, for each topic",
        measurement: Measurement::Stream,
        scenario: Scenario::StateSnapshot(1_000_000),
        entries: &[
            PLAIN_STREAM,
            NEARWIRE_DEFAULT,
            NEARWIRE_DEFAULT.named("nearwire-100k").with_scenario(Scenario::StateSnapshot(100_000)),
        ],
        targets: &[
            Target::Ratio(1.5, &["nearwire-100k"]),
            Target::Ratio(10.0, &["nearwire-stream"]),
        ],
    },
];
