//! What the Python package needs beyond the stable API. The two are released together, and this may change.
//!
//! Python must look for Ctrl-C during a wait, lets several threads use one worker, and has an event loop of its own. So
//! it waits by itself, between **steps**. A step either does all of its work or none, and then gives a [`Look::Later`]
//! and has asked for a wake-up. Its caller may use the outbox for other messages meanwhile, and may give up at any
//! time. The steps are hidden methods of [`Sender`](crate::Sender), [`Outbox`](crate::Outbox) and [`Publisher`](crate::Publisher).

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nearwire_shm::descriptor::open_eventfd;

pub use crate::blob::array::describe_array;
pub use crate::group::{PublishWait, Subscriptions};
use crate::message::label::Role;
pub use crate::send::SendWait;
use crate::service::waits::Blocked;
use crate::service::{Endpoint, Event, Process};
use crate::types::Cause;
pub use crate::types::wait::Look;
pub use crate::types::wakeup::{Wakeup, thread_waker};
use crate::{Ending, Error, Inbox, Message, Reference, Result, StopHandle, Via};

/// Waits for, and ends the waits of, the steps and the receives of one inbox's worker. Any thread may use it, though not
/// in the child of a `fork`. It keeps nothing of the worker alive.
#[derive(Clone, Debug)]
pub struct Wakeups {
    endpoint: Weak<Endpoint>,
    process: Weak<Process>,
}

/// Shows a worker to inspection as waiting, until it is dropped.
#[derive(Debug)]
pub struct ShownWait {
    _blocked: Blocked,
}

impl Wakeups {
    /// The wake-ups of this inbox's worker.
    pub fn of(inbox: &Inbox) -> Self {
        Self {
            endpoint: Arc::downgrade(inbox.endpoint()),
            process: Arc::downgrade(&inbox.worker().domain.membership.process),
        }
    }

    /// Take one before a step, for the [`wait`](Self::wait) after it.
    pub fn ticket(&self) -> u32 {
        self.endpoint.upgrade().map_or(0, |endpoint| endpoint.room.ticket())
    }

    /// Sleeps until a step may come further than the one for which the ticket was taken, or for `most`.
    pub fn wait(&self, ticket: u32, most: Duration) {
        if let Some(endpoint) = self.endpoint.upgrade() {
            endpoint.room.wait(ticket, Some(most));
        }
    }

    /// An eventfd that is written whenever a [`wait`](Self::wait) would end. Read it before the next step.
    pub fn descriptor(&self) -> Result<OwnedFd> {
        let endpoint = self.endpoint.upgrade().ok_or(Error::Stopped)?;
        let failed = |error| Error::system("making a pollable descriptor", error);
        let shared = match endpoint.room_descriptor.get() {
            Some(shared) => shared,
            None => {
                let made = open_eventfd().map_err(failed)?;
                endpoint.room_descriptor.get_or_init(|| made)
            }
        };
        shared.as_fd().try_clone_to_owned().map_err(failed)
    }

    /// Has the current or the next receive fail once with [`Error::Stopped`], and the inbox's descriptor become readable.
    pub fn interrupt_receive(&self) {
        if let Some(endpoint) = self.endpoint.upgrade() {
            endpoint.post(Event::Notice(Error::Stopped));
        }
    }

    /// The worker's stop handle, unless nothing is left of the worker.
    pub fn stop_handle(&self) -> Option<StopHandle> {
        self.endpoint.upgrade().map(StopHandle)
    }

    /// For the inbox of replies: has a receive fail with [`Error::Ending`] when the callee ends.
    pub fn monitor_callee(&self, callee: &Reference) {
        if let (Some(endpoint), Some(process)) = (self.endpoint.upgrade(), self.process.upgrade()) {
            process.control().watch(&endpoint, endpoint.number(), callee, Via::Monitor);
        }
    }

    /// Shows the worker as waiting for a reply.
    pub fn show_wait_for_reply(&self, callee: &Reference) -> Option<ShownWait> {
        let endpoint = self.endpoint.upgrade()?;
        Some(ShownWait {
            _blocked: Blocked::new(endpoint, Cause::Reply, Some(callee.identity()), None),
        })
    }

    /// Shows the worker as waiting for the blob budget.
    pub fn show_wait_for_budget(&self) -> Option<ShownWait> {
        let endpoint = self.endpoint.upgrade()?;
        Some(ShownWait { _blocked: Blocked::new(endpoint, Cause::Budget, None, None) })
    }
}

/// For a message in the [inbox of replies](crate::Outbox::open_inbox_for_replies): the number of the call that it answers, and
/// the call's error if it is a refusal.
pub fn answered_call(message: &Message<'_>) -> (u64, Option<Error>) {
    let is_refusal = message.role() != Role::Reply;
    (message.tag(), is_refusal.then(|| Error::refused(message.sender(), message.payload())))
}

/// The error of a call whose callee has ended.
pub fn unanswered(ending: &Ending) -> Error {
    Error::Unanswered { callee: ending.worker.clone(), reason: ending.reason.clone() }
}

/// The error of a call whose reply has not come in time.
pub fn reply_timed_out(callee: &Reference) -> Error {
    crate::send::timed_out(callee)
}

/// The error of any other wait whose deadline has come.
pub fn timed_out(awaited: &'static str, worker: &Reference) -> Error {
    Error::TimedOut { awaited, worker: worker.clone() }
}

/// Lends the last message again, which its receiver has passed to `mem::forget` and so left in its ring. The inbox must
/// not have looked for another since.
#[inline(always)]
pub fn forgotten_message(inbox: &mut Inbox) -> Message<'_> {
    inbox.found()
}

/// Frees the name of a worker that was split, as dropping a whole one does first.
pub fn release_name(inbox: &Inbox) {
    inbox.worker().release_name();
}

/// The worker's name in errors: its address, or its number if it has none.
pub fn entry_name(worker: &Reference) -> String {
    worker.entry_name().as_str().into()
}
