//! The cases of what a link costs: to open, in memory, across NUMA nodes, and while idle.

use super::{Case, Measurement, NEARWIRE_DEFAULT, Target, sleep, spin};
use crate::scenario::System::{Aeron, Iceoryx2, Nearwire, Uds, Zeromq};
use crate::scenario::{NewSender, RingNode, Scenario};

pub const CASES: &[Case] = &[
    Case {
        name: "first-message",
        about: "from opening a sender until its first message is received",
        measurement: Measurement::FirstMessage,
        scenario: Scenario::NewSenders(NewSender::InOpenWorker),
        entries: &[
            spin(Aeron),
            spin(Nearwire),
            spin(Iceoryx2),
            spin(Nearwire)
                .named("nearwire-worker")
                .with_scenario(Scenario::NewSenders(NewSender::WithNewWorker)),
        ],
        targets: &[Target::Ratio(1.0, &["aeron"]), Target::Ratio(1.0, &["iceoryx2"])],
    },
    Case {
        name: "link-memory",
        about: "bytes that one link takes, with its sender: by default, and if 4 MiB are allowed",
        measurement: Measurement::LinkMemory,
        scenario: Scenario::NewSenders(NewSender::Resident),
        entries: &[
            NEARWIRE_DEFAULT
                .named("nearwire-4m")
                .with_scenario(Scenario::NewSenders(NewSender::LargeRing)),
            NEARWIRE_DEFAULT,
            spin(Aeron),
        ],
        targets: &[
            Target::AtMost(24.0 * 1024.0),
            Target::AtMostOf("nearwire-4m", 24.0 * 1024.0),
            Target::Ratio(0.01, &["aeron"]),
        ],
    },
    Case {
        name: "numa",
        about: "round trip between two nodes, with each ring at its receiver, its sender or a third",
        measurement: Measurement::RoundTrip,
        scenario: Scenario::Numa(RingNode::Receiver),
        entries: &[
            spin(Nearwire).named("nearwire-sender").with_scenario(Scenario::Numa(RingNode::Sender)),
            spin(Nearwire),
            spin(Nearwire).named("nearwire-third").with_scenario(Scenario::Numa(RingNode::Third)),
        ],
        targets: &[],
    },
    Case {
        name: "idle",
        about: "CPU time that a linked process takes for each second of waiting",
        measurement: Measurement::Idle,
        scenario: Scenario::Small,
        entries: &[NEARWIRE_DEFAULT, sleep(Iceoryx2), sleep(Zeromq), sleep(Uds)],
        // Under 0.05% of a core, `top` shows 0.0.
        targets: &[Target::AtMost(500_000.0)],
    },
];
