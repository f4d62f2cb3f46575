//! Answers to writers and readers, none of which may hold the journal up.

use foldhash::HashMap;

use crate::journal::delivery::{Delivery, send_to_client};
use crate::journal::frame::{self, Answer, CONTROL};
use crate::{Outbox, Reference};

/// Sends answers, and keeps the latest for each client whose ring is full. A later answer says all that an earlier did.
#[derive(Debug, Default)]
pub(super) struct Answers {
    unsent: HashMap<Reference, Answer>,
}

impl Answers {
    pub(super) fn send(&mut self, outbox: &mut Outbox, to: &Reference, answer: Answer) {
        if let Delivery::Later = send_to_client(outbox, to, CONTROL, &frame::encode(&answer)) {
            self.unsent.insert(to.clone(), answer);
        } else if !self.unsent.is_empty() {
            self.unsent.remove(to);
        }
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub(super) fn send_unsent(&mut self, outbox: &mut Outbox) {
        for (to, answer) in std::mem::take(&mut self.unsent) {
            self.send(outbox, &to, answer);
        }
    }
}
