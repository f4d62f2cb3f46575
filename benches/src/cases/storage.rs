//! The cases of the journal, and of state on disk.

use super::{Case, Entry, Measurement, NEARWIRE_DEFAULT, Target, sleep};
use crate::scenario::Scenario;
use crate::scenario::System::{Floor, Nats, Redis};
use crate::scenario::storage::{LargeCost, Storage, Task};
use crate::scenario::traffic::{ByteRange, Traffic};

const APPENDS: Storage = Storage {
    task: Task::Append,
    writers: 1,
    depth: 1 << 15,
    actions: 1,
    action_bytes: Traffic::SIMPLEST.action_bytes,
    payload_bytes: ByteRange { min: 256, max: 256 },
};

/// Redis reads only some tens of kilobytes from each connection between two syncs. So it is faster
/// with many connections, though these do not keep one writer's order.
const REDIS_POOL: Entry =
    sleep(Redis).named("redis-pool").adjusted(|storage| storage.writers = storage.writers.max(32));

const PEERS: &[&str] = &["redis", "redis-pool", "nats"];

/// The most that something may cost if it is to have 0.7 of another's rate.
const SEVEN_TENTHS_OF_THE_RATE: f64 = 1.428;

const fn large(name: &'static str, about: &'static str, cost: LargeCost) -> Case {
    const ENTRIES: &[Entry] = &[
        NEARWIRE_DEFAULT.named("nearwire-1g").adjusted(|storage| {
            if let Task::Large(_, gigabytes) = &mut storage.task {
                *gigabytes = 1;
            }
        }),
        NEARWIRE_DEFAULT,
    ];
    Case {
        name,
        about,
        measurement: Measurement::LargeJournal(cost),
        scenario: Scenario::Storage(Storage { task: Task::Large(cost, 10), ..APPENDS }),
        entries: ENTRIES,
        targets: &[Target::Ratio(2.0, &["nearwire-1g"])],
    }
}

pub const CASES: &[Case] = &[
    Case {
        name: "journal-append",
        about: "appends of 256 bytes that are confirmed on disk, many under way",
        measurement: Measurement::Storage,
        scenario: Scenario::Storage(APPENDS),
        entries: &[
            sleep(Floor).named("floor-short").adjusted(|storage| storage.depth = 1 << 12),
            sleep(Floor).named("floor-long").adjusted(|storage| storage.depth = 1 << 18),
            sleep(Floor),
            NEARWIRE_DEFAULT,
            REDIS_POOL,
            sleep(Redis),
            sleep(Nats),
        ],
        targets: &[Target::Either(
            &Target::Ratio(0.1, PEERS),
            &Target::Ratio(SEVEN_TENTHS_OF_THE_RATE, &["floor", "floor-short", "floor-long"]),
        )],
    },
    Case {
        name: "journal-one",
        about: "the same, one at a time",
        measurement: Measurement::Storage,
        scenario: Scenario::Storage(Storage { depth: 1, ..APPENDS }),
        entries: &[sleep(Floor), NEARWIRE_DEFAULT, sleep(Redis), sleep(Nats)],
        targets: &[Target::Ratio(1.3, &["floor"]), Target::Ratio(1.0, &["redis", "nats"])],
    },
    Case {
        name: "journal-catch-up",
        about: "a new reader of messages that are in the page cache, for each",
        measurement: Measurement::Storage,
        scenario: Scenario::Storage(Storage { task: Task::CatchUp, ..APPENDS }),
        entries: &[sleep(Redis), NEARWIRE_DEFAULT, sleep(Nats)],
        targets: &[Target::Ratio(0.1, &["redis", "nats"])],
    },
    Case {
        name: "journal-busy",
        about: "journal-append, while a reader catches up from the start",
        measurement: Measurement::Storage,
        scenario: Scenario::Storage(Storage { task: Task::AppendDuringCatchUp, ..APPENDS }),
        entries: &[
            NEARWIRE_DEFAULT
                .named("nearwire-alone")
                .adjusted(|storage| storage.task = Task::Append),
            NEARWIRE_DEFAULT,
        ],
        targets: &[Target::Ratio(SEVEN_TENTHS_OF_THE_RATE, &["nearwire-alone"])],
    },
    Case {
        name: "journal-mixed",
        about: "4 writers, 1,000 actions, 16 to 4,096 bytes: until a live reader has each",
        measurement: Measurement::Storage,
        scenario: Scenario::Storage(Storage {
            task: Task::AppendAndFollow,
            writers: 4,
            depth: 1 << 13,
            actions: 1000,
            action_bytes: ByteRange { min: 3, max: 60 },
            payload_bytes: ByteRange { min: 16, max: 4096 },
        }),
        entries: &[NEARWIRE_DEFAULT, REDIS_POOL, sleep(Redis), sleep(Nats)],
        targets: &[Target::Ratio(1.0, PEERS)],
    },
    Case {
        name: "state-durable",
        about: "sets of 256 bytes to 65,536 topics, confirmed on disk, many under way",
        measurement: Measurement::LongStorage,
        scenario: Scenario::Storage(Storage {
            task: Task::SetState,
            depth: 1 << 13,
            actions: 1 << 16,
            action_bytes: ByteRange { min: 8, max: 32 },
            ..APPENDS
        }),
        entries: &[sleep(Redis), NEARWIRE_DEFAULT, REDIS_POOL],
        targets: &[Target::Ratio(1.0, &["redis"]), Target::Ratio(1.0, &["redis-pool"])],
    },
    large("journal-restart", "the start of a killed journal of 10 GB", LargeCost::Restart),
    large("journal-seek", "a new reader's first message, by position", LargeCost::SeekPosition),
    large("journal-seek-time", "the same by time", LargeCost::SeekTime),
    large("journal-peak", "that journal's peak memory", LargeCost::PeakMemory),
];
