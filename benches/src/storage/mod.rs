//! Messages and state on disk. The daemon is the server, the lead writes and the follower reads.
//!
//! Each system implements [`Writers`], and [`Log`] or [`Values`]. The passes are the same for all.

mod floor;
mod large;
mod messages;
#[cfg(feature = "nats")]
mod nats;
mod nearwire;
mod passes;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(feature = "nats", feature = "redis"))]
mod server;

use std::ops::ControlFlow;

use anyhow::{Result, bail};

use self::messages::Source;
use crate::scenario::System;
use crate::scenario::storage::{Storage, Task};
use crate::side::Side;

/// Runs one child until the controller kills this process.
pub fn run(side: &mut Side, storage: Storage) -> Result<()> {
    match (side.setup.system, storage.task) {
        (System::Nearwire, Task::Large(cost, _)) => large::run(side, storage, cost),
        (System::Nearwire, Task::SetState) => nearwire::run_state(side, storage),
        (System::Nearwire, _) => nearwire::run_journal(side, storage),
        (System::Floor, Task::Append) => floor::run(side, storage),
        #[cfg(feature = "redis")]
        (System::Redis, _) => redis::run(side, storage),
        #[cfg(feature = "nats")]
        (System::Nats, _) => nats::run(side, storage),
        (system, task) => bail!("{} has no {task:?}", system.name()),
    }
}

/// All the writers of a case, which one thread plays.
trait Writers {
    /// What it takes to wait for some writes.
    type Batch;

    /// Starts to write the source's next `count` messages.
    fn send(&mut self, source: &mut Source, count: usize) -> Result<Self::Batch>;

    /// Waits until a batch is on disk. Batches are waited for in the order in which they were sent.
    fn wait(&mut self, batch: Self::Batch) -> Result<()>;
}

/// Stored messages, in one order.
trait Log {
    /// Opens a reader at a position, counted from 0. Gives `take` each action and payload until
    /// that breaks, and waits for those which have yet to come.
    fn read(
        &mut self,
        position: u64,
        take: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()>;
}

/// The latest value of each topic.
trait Values {
    fn get(&mut self, topics: &[&str]) -> Result<Vec<Option<Vec<u8>>>>;
}
