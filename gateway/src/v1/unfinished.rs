//! The messages that were streamed to a worker's client, until the client shows that it has had them.
//!
//! Nothing in gRPC tells a server what its client has read: megabytes may wait in the client's own library. So
//! each message is [held](nearwire::Message::hold), and only a request that names one finishes any.

use std::collections::BTreeMap;

use nearwire::{Inbox, Receipt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic::Status;
use uuid::Uuid;

/// A client that calls `Finish` gets no more messages while so many are unfinished.
const MOST_UNFINISHED: usize = 65_536;

/// Any other client may never finish anything, so only its last messages can still be finished.
const MOST_REMEMBERED: usize = 4096;

const OWN_RECEIPT: &str = "the receipt is this inbox's, and the gateway never forks";

pub(super) struct Unfinished {
    /// Tells this worker's numbers from those of any other.
    id: u64,
    calls_finish: bool,
    receipts: Mutex<Receipts>,
    has_due: Notify,
}

#[derive(Default)]
struct Receipts {
    /// By the message's number in the stream.
    held: BTreeMap<u64, Receipt>,
    last_number: u64,
    /// The receipts that the worker's task, which has the inbox, has yet to hand in.
    due: Vec<Receipt>,
}

/// Which message a call is: the `id` of its worker's [`Unfinished`], and its number.
pub(super) type Place = (u64, u64);

impl Unfinished {
    pub(super) fn new(calls_finish: bool) -> Self {
        let (id, _) = Uuid::new_v4().as_u64_pair();
        Self { id, calls_finish, receipts: Mutex::default(), has_due: Notify::new() }
    }

    pub(super) fn is_full(&self) -> bool {
        self.receipts.lock().held.len() >= MOST_UNFINISHED
    }

    pub(super) fn is_empty(&self) -> bool {
        self.receipts.lock().held.is_empty()
    }

    /// The place that the next message will have.
    pub(super) fn next_place(&self) -> Place {
        (self.id, self.receipts.lock().last_number + 1)
    }

    /// Takes the receipt of the next message, before that is streamed.
    pub(super) fn add(&self, receipt: Receipt) {
        let Receipts { held, last_number, .. } = &mut *self.receipts.lock();
        *last_number += 1;
        held.insert(*last_number, receipt);
        if !self.calls_finish && held.len() > MOST_REMEMBERED {
            held.pop_first();
        }
    }

    /// For `Finish`.
    pub(super) fn finish(&self, number: u64) -> Result<(), Status> {
        if !self.calls_finish {
            return Err(Status::failed_precondition("open the worker with `calls_finish` set"));
        }
        let last_number = self.receipts.lock().last_number;
        if number > last_number {
            return Err(Status::invalid_argument(format!(
                "there is no message number {number}: this worker has had {last_number}"
            )));
        }
        self.finish_all_up_to(number);
        Ok(())
    }

    /// For `Reply`. A client that answers a call has read its stream that far, but one that calls `Finish`
    /// may still be at work on the earlier messages.
    pub(super) fn finish_call(&self, (id, number): Place) {
        if id != self.id {
            return;
        }
        if !self.calls_finish {
            return self.finish_all_up_to(number);
        }
        let Receipts { held, due, .. } = &mut *self.receipts.lock();
        due.extend(held.remove(&number));
        self.has_due.notify_one();
    }

    fn finish_all_up_to(&self, number: u64) {
        let Receipts { held, due, .. } = &mut *self.receipts.lock();
        due.extend(held.extract_if(..=number, |_, _| true).map(|(_, receipt)| receipt));
        self.has_due.notify_one();
    }

    /// Returns when there may be something to [hand in](Self::hand_in).
    pub(super) async fn due(&self) {
        self.has_due.notified().await;
    }

    /// Tells the publishers of a queue that the client has begun no more than its oldest `count` unfinished messages.
    pub(super) fn note_not_begun_after(&self, count: usize, inbox: &mut Inbox) {
        for receipt in self.receipts.lock().held.values().skip(count) {
            inbox.note_not_begun(receipt).expect(OWN_RECEIPT);
        }
    }

    /// Tells the senders what the client has finished.
    pub(super) fn hand_in(&self, inbox: &mut Inbox) {
        let due = std::mem::take(&mut self.receipts.lock().due);
        for receipt in due {
            inbox.finish(&receipt).expect(OWN_RECEIPT);
        }
    }
}
