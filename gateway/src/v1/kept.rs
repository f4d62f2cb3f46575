//! What a client's publisher keeps for late subscribers counts against the gateway's memory.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use tonic::Status;

use crate::memory::{Budget, Charge};
use crate::proto::v1::Message;

/// What a kept message takes besides its bytes: its places in the publisher's tables and in ours.
const OVERHEAD_BYTES: usize = 1024;

/// The charge for the latest message of each action.
pub(super) struct Kept {
    budget: Arc<Budget>,
    charges: HashMap<String, (usize, Charge)>,
}

impl Kept {
    pub(super) fn new(budget: &Arc<Budget>) -> Self {
        Self { budget: budget.clone(), charges: HashMap::new() }
    }

    /// Refuses a message if there is no memory to keep it in the place of its action's last.
    pub(super) fn check_room(&self, message: &Message) -> Result<(), Status> {
        let freed_bytes = self.charges.get(&message.action).map_or(0, |&(bytes, _)| bytes);
        match size_bytes(message).saturating_sub(freed_bytes) {
            more_bytes @ 1.. if !self.budget.has_room(more_bytes) => {
                Err(Status::resource_exhausted(
                    "the latest messages that are kept take all the memory that the gateway has \
                     for them: keep fewer or smaller ones, or give it more memory",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Counts a message that has been published, in the place of its action's last.
    pub(super) fn replace(&mut self, message: &Message) {
        let bytes = size_bytes(message);
        self.charges.insert(message.action.clone(), (bytes, self.budget.charge(bytes)));
    }
}

fn size_bytes(message: &Message) -> usize {
    let blob_bytes: usize = message.blobs.iter().map(Bytes::len).sum();
    OVERHEAD_BYTES + message.payload.len() + blob_bytes
}
