//! What the processes tell the checker. Each fact is one write to one pipe, so all have one order.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;

use nearwire::Reference;
use serde::{Deserialize, Serialize};

/// One start of a process.
pub type Life = u32;

/// One incarnation of a worker.
pub type Id = u64;

pub fn id(worker: &impl Hash) -> Id {
    let mut hasher = DefaultHasher::new();
    worker.hash(&mut hasher);
    hasher.finish()
}

/// Messages that must come in order, numbered from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Stream {
    pub from: Life,
    pub to: Id,
    pub priority: u8,
    /// A sender begins a later one whenever it is told that a link has ended.
    pub epoch: u32,
}

/// What each player must be seen to do after a round of blows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Deed {
    Message,
    Call,
    Publication,
    LossyPublication,
    Write,
    Tally,
    Flush,
    CursorSave,
    /// It need not succeed, since a player across the bridge may always lose to a nearer one.
    CompareAndSet,
}

/// A message in a journal: whose writer has appended it, and its number there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Order {
    pub slot: usize,
    pub by: Life,
    pub number: u64,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum JournalFact {
    /// A writer has opened, and has learned how far its predecessor had come.
    Resumed {
        number: u64,
    },
    Confirmed {
        number: u64,
    },
    /// A reader has opened at its cursor.
    Opened {
        position: u64,
    },
    /// It is told before the message is finished.
    Read {
        position: u64,
        order: Order,
    },
    Removed {
        first: u64,
        next: u64,
    },
    Saved {
        position: u64,
    },
}

/// A counter's value, with the increment that has proposed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Count {
    pub value: u64,
    pub by: Life,
    pub attempt: u64,
}

impl Count {
    /// Stands for a counter that has no value yet.
    pub const ZERO: Self = Self { value: 0, by: 0, attempt: 0 };
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum CounterFact {
    /// It is told before the value is asked for.
    Asking,
    Seen(Count),
    Won {
        from: Count,
        to: Count,
    },
    /// The broker has said that the value was another, and that nothing was written.
    Lost(Count),
}

#[derive(Debug, Deserialize, Serialize)]
pub enum Fact {
    Starting {
        life: Life,
        host: usize,
    },
    /// It is told before the signal is sent.
    Killing(Life),
    /// A bridge is about to be killed, or stopped for long.
    Outage,
    /// No blow falls until all have caught up.
    Calm,
    Opened {
        life: Life,
        worker: Id,
    },
    Sent {
        stream: Stream,
        number: u64,
    },
    /// It is told before the message is released.
    Received {
        stream: Stream,
        number: u64,
    },
    /// The sender has been told that its link has ended, and that so many were finished.
    Cut {
        stream: Stream,
        finished: u64,
        has_died: bool,
    },
    /// A monitor has begun, or has ended with the news that the sender is unreachable.
    Watching {
        watcher: Id,
        sender: Life,
        is_on: bool,
    },
    /// A monitor says that a sender has died.
    Buried {
        watcher: Id,
        sender: Life,
    },
    Published {
        by: Life,
        number: u64,
    },
    /// `gap_is_told` if the subscriber has had the notice that the publisher is unreachable.
    Heard {
        by: Life,
        from: Life,
        number: u64,
        missed: Option<u64>,
        gap_is_told: bool,
    },
    Updated {
        by: Life,
        from: Life,
        sequence: u64,
    },
    Answered {
        by: Life,
        callee: Id,
    },
    Unanswered {
        by: Life,
        callee: Id,
    },
    /// An actor has been spawned in that system, or is about to be sent there.
    Placed {
        actor: Id,
        system: Id,
    },
    Moved,
    /// `count` is the actor's state: how many it has handled.
    Tallied {
        stream: Stream,
        number: u64,
        count: u64,
    },
    Forwarded,
    Journal {
        journal: usize,
        slot: usize,
        by: Life,
        fact: JournalFact,
    },
    Counter {
        counter: usize,
        by: Life,
        fact: CounterFact,
    },
    Broken(String),
}

impl Fact {
    pub fn opened(life: Life, worker: &Reference) -> Self {
        Self::Opened { life, worker: id(worker) }
    }

    pub fn write(&self, mut pipe: impl Write) {
        let line = serde_json::to_string(self).expect("it is plain data") + "\n";
        pipe.write_all(line.as_bytes()).expect("the checker outlives the players");
    }

    pub fn tell(self) {
        self.write(std::io::stdout());
    }
}
