//! Sending a frame without waiting, as a journal and its clients all do.

use super::frame::{self, CONTROL};
use crate::{Envelope, Error, Outbox, Reference, WhenFull};

/// What came of a send that does not wait.
#[derive(Debug)]
pub(super) enum Delivery {
    Sent,
    /// It is worth trying again soon.
    Later,
    /// The receiver has ended, or the connection must be opened again.
    Lost,
    Impossible(Error),
}

impl Delivery {
    #[cold]
    fn of_failure(error: Error) -> Self {
        match error {
            Error::Full { .. } => Self::Later,
            Error::OverBudget { need_bytes, budget_bytes, .. } if need_bytes <= budget_bytes => {
                Self::Later
            }
            error if error.is_shortage() => Self::Later,
            // A broken link or an outage is reported once, and the next send makes a new link.
            Error::Broken { .. } => Self::Lost,
            error if error.is_gone() => Self::Lost,
            error => Self::Impossible(error),
        }
    }
}

#[inline]
pub(super) fn send(
    outbox: &mut Outbox,
    to: &Reference,
    envelope: Envelope<'_>,
    payload: &[u8],
) -> Delivery {
    match outbox.to(to).and_then(|sender| sender.when_full(WhenFull::Fail).send(envelope, payload))
    {
        Ok(_) => Delivery::Sent,
        Err(error) => Delivery::of_failure(error),
    }
}

/// Sends a journal's frame to a writer or a reader.
pub(super) fn send_to_client(
    outbox: &mut Outbox,
    to: &Reference,
    flag: i64,
    payload: &[u8],
) -> Delivery {
    match send(outbox, to, frame::envelope(flag), payload) {
        // The news may be of an outage that was over before the client asked for this answer.
        Delivery::Lost if flag == CONTROL => send(outbox, to, frame::envelope(flag), payload),
        delivery => delivery,
    }
}
