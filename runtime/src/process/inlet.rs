//! A reader's way back to the process that writes its ring.

use std::sync::Arc;

use super::Peer;
use super::record::Record;
use crate::{Priority, Reference};

/// Goes with the reading end of a ring. Dropping it tells the writer that the ring is closed.
#[derive(Debug)]
pub(crate) struct Inlet {
    pub(super) peer: Arc<Peer>,
    /// The ring's number in the writer's process.
    pub(super) ring: u64,
    /// The ring's number in this process.
    pub(crate) key: u64,
    pub(crate) sender: Reference,
    pub(crate) priority: Priority,
}

impl Inlet {
    /// Wakes a writer that waits for room.
    pub(crate) fn offer_room(&self) {
        self.peer.post(Record::Room { ring: self.ring }, None);
    }

    /// Tells the writer, unless it has been told or is gone.
    pub(crate) fn close(&self, broken: Option<&str>) {
        if self.peer.take_source(self.ring).is_some() {
            let broken = broken.map(str::to_owned);
            self.peer.post(Record::Closed { ring: self.ring, broken }, None);
        }
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        if !self.peer.origin.is_inherited() {
            self.close(None);
        }
    }
}
