//! Which messages a receive finishes.
//!
//! A message stays unfinished until its **owner** receives again. That is the thread, or the task of an event loop, that
//! received it, so receivers which share a worker do not finish each other's work.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use nearwire::binding::forgotten_message;
use nearwire::{Inbox, Message, Receipt};
use pyo3::prelude::*;

use crate::shared_inbox::Kept;

/// How an owner is doing. Relaxed: it publishes nothing, and an end that is seen late only delays a finish.
type Life = Arc<AtomicU8>;

const RUNNING: u8 = 0;
const ENDED: u8 = 1;
const FAILED: u8 = 2;

/// A thread or an asyncio task that receives.
#[pyclass(frozen, module = "nearwire._native")]
#[derive(Default)]
pub(crate) struct Owner(Life);

#[pymethods]
impl Owner {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Says that an exception is ending the calling thread.
    #[staticmethod]
    fn fail_this_thread() {
        with_thread(|thread| thread.end(false));
    }

    /// Says that the task has ended: by returning, or else by an exception or a cancellation.
    fn end(&self, has_returned: bool) {
        let _ = self.0.compare_exchange(
            RUNNING,
            if has_returned { ENDED } else { FAILED },
            Relaxed,
            Relaxed,
        );
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.end(true);
    }
}

/// Runs `work` with this thread as an owner. A thread that is ending counts as ended.
#[inline]
pub(crate) fn with_thread<T>(mut work: impl FnMut(&Owner) -> T) -> T {
    thread_local! {
        static THREAD: Owner = Owner::default();
    }
    THREAD.try_with(&mut work).unwrap_or_else(|_| work(&Owner::default()))
}

/// The messages that a later receive finishes.
///
/// Most receivers have one message in hand, and finish it before they take the next. That one is left in its ring, as
/// Rust's are. It is held, which costs several times as much, only if the inbox is needed for another first.
#[derive(Default)]
pub(crate) struct Unfinished {
    held: Vec<Held>,
    /// How many messages there have been, which numbers them.
    count: u64,
    /// Whose the last message is, if it is still in its ring.
    last: Option<Owners>,
    /// Those of the message before, which spare the next its reference counts.
    spare: Option<Owners>,
}

/// A larger payload would keep too much of its ring from its sender.
const MOST_BYTES_LEFT_IN_RING: usize = 1024;

struct Held {
    number: u64,
    receipt: Receipt,
    is_from_queue: bool,
    owners: Owners,
}

/// The thread that has received a message, and the task if one has.
pub(crate) struct Owners {
    thread: Life,
    task: Option<Life>,
}

/// How the work on an unfinished message stands at a receive.
pub(crate) enum Work {
    GoesOn,
    Done,
    /// Its owner has raised an exception, or was cancelled.
    Failed,
}

impl Owners {
    /// The calling thread, and its task if that has received.
    #[inline]
    pub fn of_caller(task: Option<&Owner>) -> Self {
        with_thread(|thread| Self {
            thread: thread.0.clone(),
            task: task.map(|task| task.0.clone()),
        })
    }

    #[inline]
    fn are(&self, thread: &Owner, task: Option<&Owner>) -> bool {
        Arc::ptr_eq(&self.thread, &thread.0)
            && self.task.as_ref().map(Arc::as_ptr) == task.map(|task| Arc::as_ptr(&task.0))
    }

    /// A task also owns what its thread has received without awaiting it.
    #[inline]
    pub fn include(&self, thread: &Owner, task: Option<&Owner>) -> bool {
        self.are(thread, task) || self.are(thread, None)
    }

    pub fn have_returned(&self) -> bool {
        self.life() == ENDED
    }

    fn life(&self) -> u8 {
        self.task.as_ref().unwrap_or(&self.thread).load(Relaxed)
    }

    /// How their work stands when this thread or task receives.
    pub fn work(&self, thread: &Owner, task: Option<&Owner>) -> Work {
        match self.life() {
            FAILED => Work::Failed,
            ENDED => Work::Done,
            _ if self.include(thread, task) => Work::Done,
            // A receive that is not awaited cannot tell which task it is in.
            _ if task.is_none() && Arc::ptr_eq(&self.thread, &thread.0) => Work::Done,
            _ => Work::GoesOn,
        }
    }
}

impl Kept for Unfinished {
    #[inline]
    fn before_receive(&mut self, inbox: &mut Inbox) {
        if let Some(owners) = self.last.take() {
            self.hold(forgotten_message(inbox), owners);
        }
    }
}

impl Unfinished {
    /// The number that the next message will have.
    #[inline]
    pub fn next_number(&self) -> u64 {
        self.count + 1
    }

    /// Takes a message that this thread or task has received.
    #[inline]
    pub fn add(&mut self, message: Message<'_>, task: Option<&Owner>) {
        self.count += 1;
        let owners = with_thread(|thread| match self.spare.take() {
            Some(spare) if spare.are(thread, task) => spare,
            _ => Owners::of_caller(task),
        });
        if message.blobs().is_empty() && message.payload().len() <= MOST_BYTES_LEFT_IN_RING {
            self.last = Some(owners);
            std::mem::forget(message);
        } else {
            self.hold(message, owners);
        }
    }

    #[inline(never)]
    fn hold(&mut self, mut message: Message<'_>, owners: Owners) {
        let (receipt, is_from_queue) = (message.hold(), message.is_from_queue());
        self.held.push(Held { number: self.count, receipt, is_from_queue, owners });
    }

    /// For a receive: finishes the messages of this thread or task, and of those that have ended.
    #[inline]
    pub fn finish_earlier(&mut self, inbox: &mut Inbox, task: Option<&Owner>) {
        with_thread(|thread| {
            if self.last.as_ref().is_some_and(|owners| owners.include(thread, task)) {
                self.spare = self.last.take();
                forgotten_message(inbox).release();
            }
            if self.last.is_some() || !self.held.is_empty() {
                self.finish_held(inbox, thread, task);
            }
        });
    }

    #[inline(never)]
    fn finish_held(&mut self, inbox: &mut Inbox, thread: &Owner, task: Option<&Owner>) {
        self.before_receive(inbox);
        self.held.retain(|held| {
            match held.owners.work(thread, task) {
                Work::GoesOn => return true,
                // It is to go to another member of its queue, when this worker closes.
                Work::Failed if held.is_from_queue => warn_of_failed_owner(),
                Work::Done | Work::Failed => finish(inbox, &held.receipt),
            }
            false
        });
    }

    /// For the end of a `with` block: finishes only the messages of this thread and task.
    pub fn finish_own(&mut self, inbox: &mut Inbox, task: Option<&Owner>) {
        self.before_receive(inbox);
        with_thread(|thread| {
            for held in self.held.extract_if(.., |held| held.owners.include(thread, task)) {
                finish(inbox, &held.receipt);
            }
        });
    }

    /// Takes a message off the list, unless it has been finished.
    pub fn remove(&mut self, inbox: &mut Inbox, number: u64) -> Option<Receipt> {
        self.before_receive(inbox);
        let at = self.held.iter().position(|held| held.number == number)?;
        Some(self.held.remove(at).receipt)
    }
}

#[cold]
fn warn_of_failed_owner() {
    tracing::warn!(
        "a thread or a task failed, or was cancelled, while it worked on a queue's message: \
         close the worker, so that the message goes to another member"
    );
}

#[inline]
pub(crate) fn finish(inbox: &mut Inbox, receipt: &Receipt) {
    inbox.finish(receipt).expect("the inbox is the message's, and this process's");
}
