//! The parameters of the cases that keep messages or state on disk.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::traffic::{ByteRange, Traffic};

const MAX_PAYLOAD_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 1 << 20;

/// What is stored, and what is done with it. Each message chooses its writer, action and size at
/// random.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Storage {
    pub task: Task,
    pub writers: usize,
    /// How many writes may be unconfirmed, for all writers together.
    pub depth: usize,
    /// For state, each action is a topic.
    pub actions: usize,
    pub action_bytes: ByteRange,
    pub payload_bytes: ByteRange,
}

/// What a pass does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Task {
    Append,
    /// The lead appends, and the follower reads each message as soon as it can.
    AppendAndFollow,
    /// The lead appends, while the follower reads old messages from the start, again and again.
    AppendDuringCatchUp,
    /// The follower reads old messages from the start.
    CatchUp,
    SetState,
    /// Finds a cost of a journal that has so many gigabytes, if the pass is one second.
    Large(LargeCost, u32),
}

/// A cost that must not grow with the size of a journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum LargeCost {
    Restart,
    SeekPosition,
    SeekTime,
    PeakMemory,
}

impl Storage {
    /// The traffic whose script makes the choices.
    pub fn traffic(&self) -> Traffic {
        Traffic {
            senders: self.writers,
            actions: self.actions,
            action_bytes: self.action_bytes,
            payload_bytes: self.payload_bytes,
            ..Traffic::SIMPLEST
        }
    }

    /// The size of the journal of a [`Task::Large`], which scales with the pass.
    pub fn large_bytes(&self, pass: Duration) -> Option<u64> {
        let Task::Large(_, gigabytes) = self.task else { return None };
        Some((f64::from(gigabytes) * 1e9 * pass.as_secs_f64()) as u64)
    }

    /// Fails with the reason why this cannot be run.
    pub(super) fn check(&self) -> Result<()> {
        ensure!((1..=MAX_DEPTH).contains(&self.depth), "depth must be from 1 to {MAX_DEPTH}");
        self.traffic().check(MAX_PAYLOAD_BYTES)
    }
}
