//! What a process is started with.
//!
//! An ordinary program uses `Profile::own`. The bridge makes another profile for each stand-in, with the id, the PID
//! and the host of the process that it stands for.

use std::time::Duration;

use uuid::Uuid;

use crate::types::reference::ProcessId;

/// How often the rendezvous is looked at. A user has too few inotify instances for one a process.
const TICK: Duration = Duration::from_millis(500);

/// How a [`Process`](super::Process) shows itself to others, and how often it wakes.
#[derive(Debug)]
pub(crate) struct Profile {
    pub(crate) id: ProcessId,
    /// The time between two ticks of the service thread.
    pub(crate) tick: Duration,
    /// The PID and the host that the rendezvous shows, if not this program's.
    pub(crate) whereabouts: Option<(u32, String)>,
    /// Set if a hang-up proves no death, since another start under the same id may follow. It is the time of this start
    /// on the monotonic clock, by which peers put the starts in order.
    pub(crate) started_ns: Option<u64>,
}

impl Profile {
    /// The profile of this program itself, under a new id.
    pub(crate) fn own() -> Self {
        Self { id: Uuid::new_v4(), tick: TICK, whereabouts: None, started_ns: None }
    }
}
