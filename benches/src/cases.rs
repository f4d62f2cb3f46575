//! The table of cases: what each does, who takes part, and what nearwire must reach.

use std::collections::BTreeSet;

use crate::actors::Trial;
use crate::commands::Chore;
use crate::control::Workload;
use crate::jobs::Program::{Pagerank, Wordcount};
use crate::jobs::{Program, Task};
use crate::payload::{Across, Opening, Size};
use crate::protocol::Wait;
use crate::sites::Site;
use crate::systems::System::{
    self, Aeron, Floor, Iceoryx2, Kameo, Nearwire, NearwireC, Ractor, Single, Timely, Uds, Zenoh,
    Zeromq,
};
use crate::target::Target;

/// One comparison.
#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub about: &'static str,
    pub workload: Workload,
    pub size: Size,
    /// Run in this order and its reverse by turns, so put the closest comparisons side by side.
    pub entries: &'static [Entry],
    pub targets: &'static [Target],
}

impl Case {
    /// Those across hosts need the feature `zenoh`.
    pub fn is_built(&self) -> bool {
        cfg!(feature = "zenoh") || !matches!(self.size, Size::Across(_))
    }
}

/// A system, as it is set up for a case.
pub struct Entry {
    /// The `system` of the output.
    pub name: &'static str,
    pub system: System,
    pub wait: Wait,
    /// Further senders that link to the follower, send once and fall silent.
    pub idle_senders: usize,
    /// In place of the case's.
    pub size: Option<Size>,
}

impl Entry {
    const fn new(system: System, wait: Wait) -> Self {
        Self { name: system.name(), system, wait, idle_senders: 0, size: None }
    }

    pub const fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Whether `--system name` chooses it.
    pub fn answers_to(&self, name: &str) -> bool {
        name == self.name || name == self.system.name()
    }
}

pub const fn spin(system: System) -> Entry {
    Entry::new(system, Wait::Spin)
}

const fn sleep(system: System) -> Entry {
    Entry::new(system, Wait::Sleep)
}

pub const NO_OPTION: Entry = Entry::new(Nearwire, Wait::Default);

const C_KEEPS_UP: Target = Target::RatioOf("nearwire-c", 1.15, &["nearwire"]);

const HALF_OF_ICEORYX2: Target = Target::Ratio(0.5, &["iceoryx2"]);

const fn job(
    name: &'static str,
    about: &'static str,
    program: Program,
    targets: &'static [Target],
) -> Case {
    let entries = &const { [NO_OPTION, sleep(Timely), sleep(Single)] };
    Case {
        name,
        about,
        workload: Workload::JobTime,
        size: Size::Job(Task(program, 1)),
        entries,
        targets,
    }
}

const fn tenfold(
    name: &'static str,
    about: &'static str,
    (program, workload): (Program, Workload),
) -> Case {
    const fn beside_usual(program: Program) -> [Entry; 2] {
        [
            Entry { size: Some(Size::Job(Task(program, 1))), ..NO_OPTION.named("nearwire-1x") },
            NO_OPTION,
        ]
    }
    let entries = match program {
        Wordcount => &const { beside_usual(Wordcount) },
        Pagerank => &const { beside_usual(Pagerank) },
    };
    let targets = &[Target::Ratio(1.0, &["nearwire-1x"])];
    Case { name, about, workload, size: Size::Job(Task(program, 10)), entries, targets }
}

const fn chore(name: &'static str, chore: Chore) -> Entry {
    Entry { size: Some(Size::Chore(chore)), ..NO_OPTION.named(name) }
}

const TWO_RECORDINGS: &[Entry] = &[chore("nearwire-1g", Chore::Record(1)), NO_OPTION];

const fn in_one_process(
    name: &'static str,
    about: &'static str,
    trial: Trial,
    targets: &'static [Target],
) -> Case {
    const ENTRIES: &[Entry] = &[sleep(Ractor), NO_OPTION, sleep(Kameo)];
    Case {
        name,
        about,
        workload: Workload::Trial(trial),
        size: Size::Actors,
        entries: ENTRIES,
        targets,
    }
}

const HALF_OF_EACH: &[Target] = &[Target::Ratio(0.5, &["ractor"]), Target::Ratio(0.5, &["kameo"])];

const OUR_STREAM: Entry =
    Entry { size: Some(Size::Small), ..spin(Nearwire).named("nearwire-stream") };

const fn fan_out(name: &'static str, about: &'static str, subscribers: usize) -> Case {
    const ENTRIES: &[Entry] = &[spin(Iceoryx2), spin(Nearwire), sleep(Zeromq)];
    Case {
        name,
        about,
        workload: Workload::FanOut(subscribers),
        size: Size::Published(subscribers),
        entries: ENTRIES,
        targets: &[Target::Ratio(1.0, &["iceoryx2"]), Target::Ratio(1.0, &["zeromq"])],
    }
}

const fn against_zenoh(
    name: &'static str,
    about: &'static str,
    (workload, work): (Workload, Across),
    targets: &'static [Target],
) -> Case {
    const ENTRIES: &[Entry] = &[sleep(Nearwire), sleep(Zenoh)];
    Case { name, about, workload, size: Size::Across(work), entries: ENTRIES, targets }
}

/// Aeron's receivers only poll, and ZeroMQ's messages pass through a thread that always sleeps, so
/// each is missing from the round trips that wait the other way.
const CASES: &[Case] = &[
    Case {
        name: "rtt-spin",
        about: "round trip, both spinning",
        workload: Workload::RoundTrip,
        size: Size::Small,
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
            Target::TailRatio(1.05, "aeron"),
            C_KEEPS_UP,
        ],
    },
    Case {
        name: "rtt-default",
        about: "round trip with no option set",
        workload: Workload::RoundTrip,
        size: Size::Small,
        entries: &[spin(Nearwire).named("nearwire-spin"), NO_OPTION, sleep(Zeromq), sleep(Uds)],
        targets: &[Target::Ratio(1.3, &["nearwire-spin"])],
    },
    Case {
        name: "rtt-sleep",
        about: "round trip, both sleeping at once",
        workload: Workload::RoundTrip,
        size: Size::Small,
        entries: &[sleep(Floor), sleep(Nearwire), sleep(Iceoryx2), sleep(Zeromq), sleep(Uds)],
        targets: &[Target::Ratio(1.15, &["floor"])],
    },
    Case {
        name: "stream",
        about: "one way, lossless, one send per message",
        workload: Workload::Stream,
        size: Size::Small,
        entries: &[
            spin(Floor),
            NO_OPTION.named("nearwire-default"),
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
        workload: Workload::Stream,
        size: Size::Page,
        entries: &[
            spin(Floor),
            NO_OPTION.named("nearwire-default"),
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
        workload: Workload::RoundTrip,
        size: Size::Small,
        entries: &[
            spin(Nearwire).named("nearwire-unloaded"),
            Entry { idle_senders: 1000, ..spin(Nearwire) },
        ],
        targets: &[Target::Ratio(1.2, &["nearwire-unloaded"])],
    },
    Case {
        name: "paced",
        about: "100 messages a second: latency from the intended send time",
        workload: Workload::Paced,
        size: Size::Small,
        entries: &[sleep(Floor), NO_OPTION, sleep(Iceoryx2), sleep(Zeromq), sleep(Uds)],
        targets: &[Target::ReceiverCpuPercent(1.0)],
    },
    Case {
        name: "blob-4k",
        about: "allocate a blob, write its first line, send, read it, release, reply",
        workload: Workload::RoundTrip,
        size: Size::Blob(4 << 10),
        entries: &[spin(NearwireC), spin(Nearwire), spin(Iceoryx2)],
        targets: &[HALF_OF_ICEORYX2, C_KEEPS_UP],
    },
    Case {
        name: "blob-8m",
        about: "the same with 8 MiB",
        workload: Workload::RoundTrip,
        size: Size::Blob(8 << 20),
        entries: &[spin(Nearwire), spin(Iceoryx2)],
        targets: &[HALF_OF_ICEORYX2],
    },
    Case {
        name: "blob-1g",
        about: "the same with 1 GiB",
        workload: Workload::RoundTrip,
        size: Size::Blob(1 << 30),
        entries: &[
            Entry { size: Some(Size::Blob(4 << 10)), ..spin(Nearwire).named("nearwire-4k") },
            spin(Nearwire),
            spin(Iceoryx2),
        ],
        targets: &[HALF_OF_ICEORYX2, Target::Ratio(1.2, &["nearwire-4k"])],
    },
    Case {
        name: "frames",
        about: "a stream of 8 MiB blobs, every byte written and read",
        workload: Workload::Stream,
        size: Size::Frame,
        entries: &[spin(Floor), NO_OPTION],
        targets: &[Target::Ratio(1.15, &["floor"])],
    },
    in_one_process("actor-ping", "round trip between two pooled actors", Trial::Ping, HALF_OF_EACH),
    in_one_process("actor-fan-in", "100 actors send to one", Trial::FanIn, HALF_OF_EACH),
    in_one_process("actor-spawn", "spawn, one message, end", Trial::Spawn, HALF_OF_EACH),
    in_one_process(
        "actor-memory",
        "bytes for each of a million idle actors",
        Trial::Memory,
        &[Target::AtMost(1024.0)],
    ),
    Case {
        name: "actor-remote",
        about: "round trip between actors in two processes",
        workload: Workload::RoundTrip,
        size: Size::Actors,
        entries: &[
            Entry { size: Some(Size::Small), ..NO_OPTION.named("nearwire-workers") },
            NO_OPTION,
        ],
        targets: &[Target::Ratio(2.0, &["nearwire-workers"])],
    },
    Case {
        name: "death-notice",
        about: "from kill -9 to a sleeping monitor's wake-up: the p99 of each pass",
        workload: Workload::Trial(Trial::Death),
        size: Size::Actors,
        entries: &[sleep(Floor), sleep(Nearwire)],
        targets: &[Target::Ratio(5.0, &["floor"])],
    },
    Case {
        name: "pubsub",
        about: "a stream from one publisher to one subscriber",
        workload: Workload::Stream,
        size: Size::Published(1),
        entries: &[OUR_STREAM, spin(Nearwire), spin(Iceoryx2), sleep(Zeromq)],
        targets: &[Target::Ratio(1.3, &["nearwire-stream"]), Target::Ratio(0.2, &["iceoryx2"])],
    },
    fan_out("fan-out-8", "the same to 8 subscribers, for each message delivered", 8),
    fan_out("fan-out-64", "the same to 64", 64),
    Case {
        name: "state-update",
        about: "a stream of writes to 1,000 topics, through a broker to a watcher",
        workload: Workload::Stream,
        size: Size::State,
        entries: &[NO_OPTION, sleep(Zeromq)],
        targets: &[Target::Ratio(0.5, &["zeromq"])],
    },
    Case {
        name: "state-sync",
        about: "a new client's snapshot of a million topics, for each topic",
        workload: Workload::Stream,
        size: Size::Snapshot(1_000_000),
        entries: &[
            OUR_STREAM,
            NO_OPTION,
            Entry { size: Some(Size::Snapshot(100_000)), ..NO_OPTION.named("nearwire-100k") },
        ],
        targets: &[
            Target::Ratio(1.5, &["nearwire-100k"]),
            Target::Ratio(10.0, &["nearwire-stream"]),
        ],
    },
    Case {
        name: "first-message",
        about: "from opening a sender until its first message is received",
        workload: Workload::FirstMessage,
        size: Size::First(Opening::Sender),
        entries: &[
            spin(Aeron),
            spin(Nearwire),
            spin(Iceoryx2),
            Entry {
                size: Some(Size::First(Opening::Worker)),
                ..spin(Nearwire).named("nearwire-worker")
            },
        ],
        targets: &[Target::Ratio(1.0, &["aeron"]), Target::Ratio(1.0, &["iceoryx2"])],
    },
    Case {
        name: "link-memory",
        about: "bytes that one link takes, with its sender: by default, and if 4 MiB are allowed",
        workload: Workload::LinkMemory,
        size: Size::First(Opening::Resident),
        entries: &[
            Entry { size: Some(Size::First(Opening::LargeRing)), ..NO_OPTION.named("nearwire-4m") },
            NO_OPTION,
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
        workload: Workload::RoundTrip,
        size: Size::Placed(Site::Receiver),
        entries: &[
            Entry {
                size: Some(Size::Placed(Site::Sender)),
                ..spin(Nearwire).named("nearwire-sender")
            },
            spin(Nearwire),
            Entry {
                size: Some(Size::Placed(Site::Third)),
                ..spin(Nearwire).named("nearwire-third")
            },
        ],
        targets: &[],
    },
    Case {
        name: "idle",
        about: "CPU time that a linked process takes for each second of waiting",
        workload: Workload::Idle,
        size: Size::Small,
        entries: &[NO_OPTION, sleep(Iceoryx2), sleep(Zeromq), sleep(Uds)],
        // Under 0.05% of a core, `top` shows 0.0.
        targets: &[Target::AtMost(500_000.0)],
    },
    job("wordcount", "20 million words, for each", Wordcount, &[Target::Ratio(0.667, &["timely"])]),
    job(
        "pagerank",
        "10 iterations on 5 million edges, for each",
        Pagerank,
        &[Target::Ratio(1.0, &["timely"])],
    ),
    tenfold("wordcount-10x", "ten times the words", (Wordcount, Workload::JobTime)),
    tenfold("pagerank-10x", "ten times the edges", (Pagerank, Workload::JobTime)),
    tenfold(
        "wordcount-peak",
        "peak memory with ten times the words",
        (Wordcount, Workload::JobMemory),
    ),
    tenfold(
        "pagerank-peak",
        "peak memory with ten times the edges",
        (Pagerank, Workload::JobMemory),
    ),
    Case {
        name: "stream-top",
        about: "the stream with no option set, while top runs",
        workload: Workload::LongStream,
        size: Size::Watched,
        entries: &[
            Entry { size: Some(Size::Small), ..NO_OPTION.named("nearwire-alone") },
            NO_OPTION,
        ],
        targets: &[Target::Ratio(1.05, &["nearwire-alone"])],
    },
    Case {
        name: "ls",
        about: "ls of 10,000 workers with a link each, for each",
        workload: Workload::JobTime,
        size: Size::Chore(Chore::List(10_000)),
        entries: &[chore("nearwire-1k", Chore::List(1000)), NO_OPTION],
        targets: &[Target::Ratio(1.0, &["nearwire-1k"])],
    },
    Case {
        name: "record",
        about: "record 10 GB to the disk, for each message of 4 KiB",
        workload: Workload::JobTime,
        size: Size::Chore(Chore::Record(10)),
        entries: TWO_RECORDINGS,
        targets: &[Target::Ratio(1.0, &["nearwire-1g"])],
    },
    Case {
        name: "record-peak",
        about: "the recorder's peak memory",
        workload: Workload::JobMemory,
        size: Size::Chore(Chore::Record(10)),
        entries: TWO_RECORDINGS,
        targets: &[Target::Ratio(1.05, &["nearwire-1g"])],
    },
    against_zenoh(
        "bridge-stream",
        "a stream between two hosts",
        (Workload::Stream, Across::Stream),
        &[Target::Ratio(1.5, &["zenoh"])],
    ),
    against_zenoh(
        "bridge-rtt",
        "round trip between two hosts",
        (Workload::RoundTrip, Across::RoundTrip),
        &[Target::Ratio(2.0, &["zenoh"])],
    ),
    against_zenoh(
        "bridge-blob",
        "frames between two hosts",
        (Workload::Stream, Across::Frames),
        &[Target::Ratio(1.3, &["zenoh"])],
    ),
    against_zenoh(
        "bridge-failover",
        "the longest pause when the busier of two paths goes silent",
        (Workload::Across, Across::Failover),
        &[Target::Ratio(0.05, &["zenoh"])],
    ),
    Case {
        name: "bridge-names",
        about: "a joining host learns 10,000 names, for each name",
        workload: Workload::Across,
        size: Size::Across(Across::Names(10_000)),
        entries: &[
            Entry {
                size: Some(Size::Across(Across::Names(1000))),
                ..NO_OPTION.named("nearwire-1k")
            },
            NO_OPTION,
        ],
        targets: &[Target::Ratio(1.5, &["nearwire-1k"])],
    },
    Case {
        name: "bridge-beside",
        about: "round trip on one host, both spinning, with its bridge joined to another",
        workload: Workload::RoundTrip,
        size: Size::Across(Across::Beside),
        entries: &[
            Entry { size: Some(Size::Small), ..spin(Nearwire).named("nearwire-alone") },
            spin(Nearwire),
        ],
        targets: &[Target::Ratio(1.05, &["nearwire-alone"])],
    },
    Case {
        name: "bridge-idle",
        about: "CPU time that a joined bridge takes for each idle second",
        workload: Workload::Across,
        size: Size::Across(Across::Idle),
        entries: &[NO_OPTION],
        targets: &[Target::AtMost(10_000_000.0)],
    },
];

/// Every case: those above, and those of [ordinary traffic](crate::traffic::cases).
pub fn all() -> impl Iterator<Item = &'static Case> {
    CASES.iter().chain(crate::traffic::cases::CASES)
}

/// The entries of every case.
pub fn entries() -> impl Iterator<Item = &'static Entry> {
    all().flat_map(|case| case.entries)
}

/// All that `--system` accepts.
pub fn entry_names() -> BTreeSet<&'static str> {
    entries().map(|entry| entry.name).collect()
}

/// The list of cases in `--help`.
pub fn help() -> String {
    let lines = all().map(|case| {
        let names: Vec<_> = case.entries.iter().map(|entry| entry.name).collect();
        format!("  {:<17}{}\n  {:<17}({})\n", case.name, case.about, "", names.join(", "))
    });
    format!("Cases:\n{}", lines.collect::<String>())
}
