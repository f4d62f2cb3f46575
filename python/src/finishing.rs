//! Which messages a receive finishes.
//!
//! A message stays unfinished until its **owner** receives again. That is the thread, or the task of an event loop, that
//! received it, so receivers which share a worker do not finish each other's work.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use nearwire::{Inbox, Message, Receipt};
use pyo3::prelude::*;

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
fn with_thread<T>(mut work: impl FnMut(&Owner) -> T) -> T {
    thread_local! {
        static THREAD: Owner = Owner::default();
    }
    THREAD.try_with(&mut work).unwrap_or_else(|_| work(&Owner::default()))
}

/// The messages that a later receive finishes.
#[derive(Default)]
pub(crate) struct Unfinished {
    entries: Vec<Entry>,
    /// How many messages there have been, which numbers them.
    count: u64,
}

struct Entry {
    number: u64,
    receipt: Receipt,
    is_from_queue: bool,
    thread: Life,
    task: Option<Life>,
}

/// What a receive does about an unfinished message.
enum Verdict {
    Keep,
    Finish,
    /// It is to go to another member of its queue, when this worker closes.
    LeaveUnfinished,
}

impl Entry {
    fn is_owned_by(&self, thread: &Owner, task: Option<&Owner>) -> bool {
        match (&self.task, task) {
            (None, _) => Arc::ptr_eq(&self.thread, &thread.0),
            (Some(own), Some(task)) => Arc::ptr_eq(own, &task.0),
            (Some(_), None) => false,
        }
    }

    fn verdict(&self, thread: &Owner, task: Option<&Owner>) -> Verdict {
        match self.task.as_ref().unwrap_or(&self.thread).load(Relaxed) {
            FAILED if self.is_from_queue => Verdict::LeaveUnfinished,
            FAILED | ENDED => Verdict::Finish,
            _ if self.is_owned_by(thread, task) => Verdict::Finish,
            // A receive that is not awaited cannot tell which task it is in.
            _ if task.is_none() && Arc::ptr_eq(&self.thread, &thread.0) => Verdict::Finish,
            _ => Verdict::Keep,
        }
    }
}

impl Unfinished {
    /// Holds a message that this thread or task has received, and gives its number.
    #[inline]
    pub fn add(&mut self, message: &mut Message<'_>, task: Option<&Owner>) -> u64 {
        self.count += 1;
        self.entries.push(Entry {
            number: self.count,
            receipt: message.hold(),
            is_from_queue: message.is_from_queue(),
            thread: with_thread(|thread| thread.0.clone()),
            task: task.map(|task| task.0.clone()),
        });
        self.count
    }

    /// For a receive: finishes the messages of this thread or task, and of those that have ended.
    #[inline]
    pub fn finish_earlier(&mut self, inbox: &mut Inbox, task: Option<&Owner>) {
        with_thread(|thread| {
            self.entries.retain(|entry| {
                match entry.verdict(thread, task) {
                    Verdict::Keep => return true,
                    Verdict::Finish => finish(inbox, &entry.receipt),
                    Verdict::LeaveUnfinished => warn_of_failed_owner(),
                }
                false
            });
        });
    }

    /// For the end of a `with` block: finishes only the messages of this thread and task.
    pub fn finish_own(&mut self, inbox: &mut Inbox, task: Option<&Owner>) {
        with_thread(|thread| {
            for entry in self.entries.extract_if(.., |entry| entry.is_owned_by(thread, task)) {
                finish(inbox, &entry.receipt);
            }
        });
    }

    /// Takes a message off the list, unless it has been finished.
    pub fn remove(&mut self, number: u64) -> Option<Receipt> {
        let at = self.entries.iter().position(|entry| entry.number == number)?;
        Some(self.entries.remove(at).receipt)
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
