//! The cases of the `nearwire` command.

use super::{Case, Entry, Measurement, NEARWIRE_DEFAULT, Target};
use crate::scenario::{CliCommand, Scenario};

const TWO_RECORDINGS: &[Entry] = &[
    NEARWIRE_DEFAULT.named("nearwire-1g").with_scenario(Scenario::Command(CliCommand::Record(1))),
    NEARWIRE_DEFAULT,
];

pub const CASES: &[Case] = &[
    Case {
        name: "stream-top",
        about: "the stream with no option set, while top runs",
        measurement: Measurement::LongStream,
        scenario: Scenario::SmallWithTop,
        entries: &[
            NEARWIRE_DEFAULT.named("nearwire-alone").with_scenario(Scenario::Small),
            NEARWIRE_DEFAULT,
        ],
        targets: &[Target::Ratio(1.05, &["nearwire-alone"])],
    },
    Case {
        name: "ls",
        about: "ls of 10,000 workers with a link each, for each",
        measurement: Measurement::JobTime,
        scenario: Scenario::Command(CliCommand::List(10_000)),
        entries: &[
            NEARWIRE_DEFAULT
                .named("nearwire-1k")
                .with_scenario(Scenario::Command(CliCommand::List(1000))),
            NEARWIRE_DEFAULT,
        ],
        targets: &[Target::Ratio(1.0, &["nearwire-1k"])],
    },
    Case {
        name: "record",
        about: "record 10 GB to the disk, for each message of 4 KiB",
        measurement: Measurement::JobTime,
        scenario: Scenario::Command(CliCommand::Record(10)),
        entries: TWO_RECORDINGS,
        targets: &[Target::Ratio(1.0, &["nearwire-1g"])],
    },
    Case {
        name: "record-peak",
        about: "the recorder's peak memory",
        measurement: Measurement::JobMemory,
        scenario: Scenario::Command(CliCommand::Record(10)),
        entries: TWO_RECORDINGS,
        targets: &[Target::Ratio(1.05, &["nearwire-1g"])],
    },
];
