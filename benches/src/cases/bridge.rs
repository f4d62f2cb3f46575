//! The cases between two hosts.

use super::{Case, Entry, Measurement, NEARWIRE_DEFAULT, Target, sleep, spin};
use crate::scenario::System::{Nearwire, Zenoh};
use crate::scenario::{BridgeScenario, Scenario};

const fn against_zenoh(
    name: &'static str,
    about: &'static str,
    measurement: Measurement,
    scenario: BridgeScenario,
    targets: &'static [Target],
) -> Case {
    const ENTRIES: &[Entry] = &[sleep(Nearwire), sleep(Zenoh)];
    Case {
        name,
        about,
        measurement,
        scenario: Scenario::Bridge(scenario),
        entries: ENTRIES,
        targets,
    }
}

pub const CASES: &[Case] = &[
    against_zenoh(
        "bridge-stream",
        "a stream between two hosts",
        Measurement::Stream,
        BridgeScenario::Stream,
        &[Target::Ratio(1.5, &["zenoh"])],
    ),
    against_zenoh(
        "bridge-rtt",
        "round trip between two hosts",
        Measurement::RoundTrip,
        BridgeScenario::RoundTrip,
        &[Target::Ratio(2.0, &["zenoh"])],
    ),
    against_zenoh(
        "bridge-blob",
        "frames between two hosts",
        Measurement::Stream,
        BridgeScenario::Frames,
        &[Target::Ratio(1.3, &["zenoh"])],
    ),
    against_zenoh(
        "bridge-failover",
        "the longest pause when the busier of two paths goes silent",
        Measurement::Bridge,
        BridgeScenario::Failover,
        &[Target::Ratio(0.05, &["zenoh"])],
    ),
    Case {
        name: "bridge-names",
        about: "a joining host learns 10,000 names, for each name",
        measurement: Measurement::Bridge,
        scenario: Scenario::Bridge(BridgeScenario::Names(10_000)),
        entries: &[
            NEARWIRE_DEFAULT
                .named("nearwire-1k")
                .with_scenario(Scenario::Bridge(BridgeScenario::Names(1000))),
            NEARWIRE_DEFAULT,
        ],
        targets: &[Target::Ratio(1.5, &["nearwire-1k"])],
    },
    Case {
        name: "bridge-beside",
        about: "round trip on one host, both spinning, with its bridge joined to another",
        measurement: Measurement::RoundTrip,
        scenario: Scenario::Bridge(BridgeScenario::LocalRoundTrip),
        entries: &[
            spin(Nearwire).named("nearwire-alone").with_scenario(Scenario::Small),
            spin(Nearwire),
        ],
        targets: &[Target::Ratio(1.05, &["nearwire-alone"])],
    },
    Case {
        name: "bridge-idle",
        about: "CPU time that a joined bridge takes for each idle second",
        measurement: Measurement::Bridge,
        scenario: Scenario::Bridge(BridgeScenario::Idle),
        entries: &[NEARWIRE_DEFAULT],
        targets: &[Target::AtMost(10_000_000.0)],
    },
];
