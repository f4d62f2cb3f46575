//! Answers to writers and readers, none of which may hold the journal up.

use foldhash::HashMap;

use crate::journal::frame::{self, Answer, CONTROL};
use crate::{Error, Outbox, Reference, WhenFull};

/// What came of a send that does not wait.
#[derive(Debug)]
pub(super) enum Delivery {
    Sent,
    /// It is worth trying again soon.
    Later,
    /// The receiver has ended, or will open its connection again.
    Lost,
    Impossible(Error),
}

pub(super) fn send(outbox: &mut Outbox, to: &Reference, flag: i64, payload: &[u8]) -> Delivery {
    let sender = outbox.to(to);
    match sender
        .and_then(|sender| sender.when_full(WhenFull::Fail).send(frame::envelope(flag), payload))
    {
        Ok(_) => Delivery::Sent,
        Err(Error::Full { .. }) => Delivery::Later,
        Err(Error::OverBudget { need_bytes, budget_bytes, .. }) if need_bytes <= budget_bytes => {
            Delivery::Later
        }
        Err(error) if error.is_shortage() => Delivery::Later,
        // Each of these is reported once, and the next send makes a new link.
        Err(Error::Broken { .. } | Error::Unreachable { .. }) => Delivery::Lost,
        Err(error) if error.is_gone() => Delivery::Lost,
        Err(error) => Delivery::Impossible(error),
    }
}

/// Sends answers, and keeps the latest for each client whose ring is full. A later answer says all that an earlier did.
#[derive(Debug, Default)]
pub(super) struct Answers {
    unsent: HashMap<Reference, Answer>,
}

impl Answers {
    pub(super) fn send(&mut self, outbox: &mut Outbox, to: &Reference, answer: Answer) {
        let payload = frame::encode(&answer);
        let delivery = match send(outbox, to, CONTROL, &payload) {
            // The news may be of an outage that was over before the client asked.
            Delivery::Lost => send(outbox, to, CONTROL, &payload),
            delivery => delivery,
        };
        if let Delivery::Later = delivery {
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
