//! The cases of one action on one link: round trips, streams and blobs.
//!
//! A target is an upper bound on nearwire's cost. A ratio compares that cost with the cheapest of the named entries.
//! `Floor` is the least that the hardware and the kernel allow.

use super::{Case, Entry, Measurement, NEARWIRE_DEFAULT, Target, sleep, spin};
use crate::protocol::Wait;
use crate::scenario::Scenario;
use crate::scenario::System::{Aeron, Floor, Iceoryx2, Nearwire, NearwireC, Uds, Zeromq};

const C_KEEPS_UP: Target = Target::RatioOf("nearwire-c", 1.15, &["nearwire"]);

const HALF_OF_ICEORYX2: Target = Target::Ratio(0.5, &["iceoryx2"]);

/// Aeron's receivers only poll, and ZeroMQ's messages pass through a thread that always sleeps, so
/// each is missing from the round trips that wait the other way.
pub const CASES: &[Case] = &[
    Case {
        name: "rtt-spin",
        about: "round trip, both spinning",
        measurement: Measurement::RoundTrip,
        scenario: Scenario::Small,
        entries: &[
            Entry::new(Floor, Wait::SpinOnPause).named("floor-pause"),
            spin(Floor),
            spin(NearwireC),
            spin(Nearwire),
            spin(Aeron),
            spin(Iceoryx2),
            spin(Uds),
        ],
        targets: &[
            Target::Ratio(1.1, &["floor"]),
            Target::Ratio(1.1, &["floor-pause"]),
            Target::Ratio(1.05, &["aeron"]),
            Target::P99Ratio(1.05, "aeron"),
            C_KEEPS_UP,
        ],
    },
    Case {
        name: "rtt-default",
        about: "round trip with no option set",
        measurement: Measurement::RoundTrip,
        scenario: Scenario::Small,
        entries: &[
            spin(Nearwire).named("nearwire-spin"),
            NEARWIRE_DEFAULT,
            sleep(Zeromq),
            sleep(Uds),
        ],
        targets: &[Target::Ratio(1.3, &["nearwire-spin"])],
    },
    Case {
        name: "rtt-sleep",
        about: "round trip, both sleeping at once",
        measurement: Measurement::RoundTrip,
        scenario: Scenario::Small,
        entries: &[sleep(Floor), sleep(Nearwire), sleep(Iceoryx2), sleep(Zeromq), sleep(Uds)],
        targets: &[Target::Ratio(1.15, &["floor"])],
    },
    Case {
        name: "stream",
        about: "one way, lossless, one send per message",
        measurement: Measurement::Stream,
        scenario: Scenario::Small,
        entries: &[
            spin(Floor),
            NEARWIRE_DEFAULT.named("nearwire-default"),
            spin(NearwireC),
            spin(Nearwire),
            spin(Aeron),
            spin(Iceoryx2),
            sleep(Zeromq),
            sleep(Uds),
        ],
        targets: &[
            C_KEEPS_UP,
            Target::Ratio(0.8, &["aeron"]),
            Target::Ratio(1.0 / 8.0, &["iceoryx2"]),
            Target::Ratio(1.0 / 4.0, &["zeromq"]),
        ],
    },
    Case {
        name: "stream-4k",
        about: "the same with 4 KiB payloads",
        measurement: Measurement::Stream,
        scenario: Scenario::Page,
        entries: &[
            spin(Floor),
            NEARWIRE_DEFAULT.named("nearwire-default"),
            spin(Nearwire),
            spin(Aeron),
            spin(Iceoryx2),
            sleep(Zeromq),
            sleep(Uds),
        ],
        targets: &[Target::Ratio(1.0, &["aeron", "iceoryx2", "zeromq", "uds"])],
    },
    Case {
        name: "fan-in",
        about: "round trip, both spinning, with 1,000 idle senders linked",
        measurement: Measurement::RoundTrip,
        scenario: Scenario::Small,
        entries: &[
            spin(Nearwire).named("nearwire-unloaded"),
            Entry { idle_senders: 1000, ..spin(Nearwire) },
        ],
        targets: &[Target::Ratio(1.2, &["nearwire-unloaded"])],
    },
    Case {
        name: "paced",
        about: "100 messages a second: latency from the intended send time",
        measurement: Measurement::Paced,
        scenario: Scenario::Small,
        entries: &[sleep(Floor), NEARWIRE_DEFAULT, sleep(Iceoryx2), sleep(Zeromq), sleep(Uds)],
        targets: &[Target::ReceiverCpuPercent(1.0)],
    },
    Case {
        name: "blob-4k",
        about: "allocate a blob, write its first line, send, read it, release, reply",
        measurement: Measurement::RoundTrip,
        scenario: Scenario::Blob(4 << 10),
        entries: &[spin(NearwireC), spin(Nearwire), spin(Iceoryx2)],
        targets: &[HALF_OF_ICEORYX2, C_KEEPS_UP],
    },
    Case {
        name: "blob-8m",
        about: "the same with 8 MiB",
        measurement: Measurement::RoundTrip,
        scenario: Scenario::Blob(8 << 20),
        entries: &[spin(Nearwire), spin(Iceoryx2)],
        targets: &[HALF_OF_ICEORYX2],
    },
    Case {
        name: "blob-1g",
        about: "the same with 1 GiB",
        measurement: Measurement::RoundTrip,
        scenario: Scenario::Blob(1 << 30),
        entries: &[
            spin(Nearwire).named("nearwire-4k").with_scenario(Scenario::Blob(4 << 10)),
            spin(Nearwire),
            spin(Iceoryx2),
        ],
        targets: &[HALF_OF_ICEORYX2, Target::Ratio(1.2, &["nearwire-4k"])],
    },
    Case {
        name: "frames",
        about: "a stream of 8 MiB blobs, every byte written and read",
        measurement: Measurement::Stream,
        scenario: Scenario::Frames,
        entries: &[spin(Floor), NEARWIRE_DEFAULT],
        targets: &[Target::Ratio(1.15, &["floor"])],
    },
];
