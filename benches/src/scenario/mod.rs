//! What the children of a case set up and send. This is plain data, which the tables of cases fill
//! in and the controller passes to each child.

pub mod storage;
mod system;
pub mod traffic;
mod variation;

use serde::{Deserialize, Serialize};

use self::storage::{Storage, Task};
pub use self::system::{PythonPackage, System};
pub use self::traffic::Traffic;
pub use self::variation::Variation;

/// What two sides set up, and what passes between them.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Scenario {
    /// Messages of 32 bytes.
    Small,
    /// Messages of 4 KiB.
    Page,
    /// Blobs of so many bytes, of which only the first cache line is written. Replies are small.
    Blob(usize),
    /// Blobs of 8 MiB, which are written and read whole.
    Frames,
    /// Small messages, while the daemon runs `nearwire top`.
    SmallWithTop,
    /// Senders that are opened during a pass, and send one small message each.
    NewSenders(NewSender),
    /// Small messages between two NUMA nodes.
    Numa(RingNode),
    /// A random mixture of actions, sizes, senders and receivers.
    Traffic(Traffic),
    /// NumPy arrays, of which only the first byte is written and read. Replies are small.
    Arrays(Arrays),
    /// Small messages that are published to so many subscribers in the follower.
    Group(usize),
    /// Small messages, for which nearwire is asked for one thing more.
    StreamWith(Route, Extra),
    /// Small messages that each go to one of so many members of a queue in the follower.
    Queue(usize),
    /// Small messages with many actions at random, which are published to one subscriber.
    Symbols(Symbols),
    /// Small values that are written to topics, and reach a watcher through a broker.
    StateUpdates,
    /// A broker with so many topics, of which new clients take a snapshot.
    StateSnapshot(usize),
    /// Messages or state that a server keeps on disk.
    Storage(Storage),
    /// Actors. Each request says what they are to do.
    Actors,
    /// A dataflow job, of which each side is one rank.
    Job(Job),
    /// A run of the `nearwire` command.
    Command(CliCommand),
    /// Two hosts, for which the two sides stand.
    Bridge(BridgeScenario),
}

impl Scenario {
    /// Whether a third process runs a server, a broker or `top` for this system.
    pub fn needs_daemon(self, system: System) -> bool {
        match self {
            // The lead runs a large journal itself.
            Self::Storage(_) => system != System::Floor && !self.is_large_journal(),
            Self::StateUpdates | Self::StateSnapshot(_) | Self::SmallWithTop => true,
            _ => system.needs_daemon(),
        }
    }

    pub fn is_large_journal(self) -> bool {
        matches!(self, Self::Storage(Storage { task: Task::Large(..), .. }))
    }
}

/// The arrays of bytes that a Python program sends.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Arrays {
    pub shape: [usize; 3],
    /// Whether the array is in ordinary memory, rather than taken from the system's pool.
    pub is_copied: bool,
    /// Whether the sender writes and the receiver reads every byte, rather than only the first.
    pub is_filled: bool,
}

/// How a stream gets to its receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Route {
    Direct,
    Group,
}

/// What a stream has beside its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Extra {
    Nothing,
    DescribedType,
    /// The receiver subscribes by a pattern.
    Pattern,
    SendTimes,
    /// The sender reads the clock for each message, and does nothing with the time.
    ClockReading,
}

/// The actions of a feed, and how much its subscriber wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Symbols {
    pub count: usize,
    /// Whether the subscriber wants only the latest message of each action.
    pub is_latest: bool,
}

/// What is counted as part of opening a sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum NewSender {
    /// Only a `Sender`, a publication or a publisher. Its worker, client or node is open already.
    InOpenWorker,
    /// The sender's worker too.
    WithNewWorker,
    /// The worker, and all the memory that the link would take after some use.
    Resident,
    /// As `Resident`, towards a receiver that allows rings as large as a recorder's.
    LargeRing,
}

/// The NUMA node on which each ring lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum RingNode {
    Receiver,
    Sender,
    /// A node on which neither side runs.
    Third,
}

/// A measurement of actors that the lead makes alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum ActorBenchmark {
    /// Nanoseconds per round trip between two actors.
    Ping,
    /// Nanoseconds per message from many actors to one.
    FanIn,
    /// Nanoseconds per actor that is spawned, handles one message and ends.
    Spawn,
    /// Bytes per idle actor.
    Memory,
    /// Nanoseconds from the kill of a process until its monitor wakes.
    Death,
}

/// A dataflow program with its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Job {
    pub program: Program,
    /// How many times the usual input the program gets.
    pub scale: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Program {
    Wordcount,
    Pagerank,
}

/// A subcommand of `nearwire`. The amounts are for a pass of one second, and scale with the pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum CliCommand {
    /// `ls` of so many workers, each with a link.
    List(usize),
    /// `record` of so many gigabytes, in messages of 4 KiB.
    Record(usize),
}

/// What two hosts do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum BridgeScenario {
    /// Round trips of small messages.
    RoundTrip,
    /// A stream of small messages.
    Stream,
    /// A stream of 8 MiB blobs.
    Frames,
    /// A slow stream over two network paths, of which the busier goes silent.
    Failover,
    /// One host has so many names, which the other learns when it joins.
    Names(usize),
    /// Nothing is sent, and the bridges' CPU time is measured.
    Idle,
    /// Round trips of small messages that stay on the lead's host.
    LocalRoundTrip,
}
