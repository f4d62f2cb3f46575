//! What a worker shares with its messages, calls, publishers and event loops. They keep this alive, but not open.

use std::os::fd::{IntoRawFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use nearwire::binding::{Look, Subscriptions, Wakeups, release_name};
use nearwire::{Envelope, Outbox, Reason, Reference, WhenFull};
use nearwire_shm::fork::Origin;
use pyo3::prelude::*;

use crate::calls::Calls;
use crate::errors::OrRaise;
use crate::finishing::Owner;
use crate::guarded::Guarded;
use crate::message::Message;
use crate::outgoing::Draft;
use crate::pool::Pool;
use crate::receiving::Receiving;
use crate::shared_inbox::{Kept, SharedInbox};
use crate::{log, package, receiving};

/// The exception that has ended the program, if one has. Its lock is taken only under the GIL.
static UNCAUGHT: Mutex<Option<String>> = Mutex::new(None);

/// Prepares for the interpreter's end. The workers that are still open will have failed, if `uncaught` says why.
#[pyfunction]
pub(crate) fn note_exit(py: Python<'_>, uncaught: Option<String>) -> PyResult<()> {
    *UNCAUGHT.lock().expect("nothing panics under it") = uncaught;
    log::stop(py)?;
    package::import_before_exit(py)
}

/// The inside of a worker, as the package's code for event loops uses it.
#[pyclass(frozen, module = "nearwire._native")]
pub(crate) struct WorkerState {
    pub reference: Reference,
    pub inbox: SharedInbox<Receiving>,
    pub outbox: Guarded<Outbox>,
    /// The first call opens them.
    calls: OnceLock<Calls>,
    pub raises_notices: bool,
    /// Held during a change of subscriptions, by a thread that never has the GIL.
    subscribing: Mutex<()>,
    /// Relaxed: the GIL orders it, and for a change of subscriptions the runtime's lock on those.
    is_closed: AtomicBool,
    /// Whether the program has closed the worker, and not only dropped it. Its pools share this.
    pub is_closed_by_program: Arc<AtomicBool>,
    origin: Origin,
}

impl WorkerState {
    pub fn new(worker: nearwire::Worker, raises_notices: bool) -> Self {
        let (inbox, outbox) = worker.split();
        Self {
            reference: inbox.reference().clone(),
            inbox: SharedInbox::new(inbox, Receiving::default()),
            outbox: Guarded::new("worker", outbox),
            calls: OnceLock::new(),
            raises_notices,
            subscribing: Mutex::new(()),
            is_closed: AtomicBool::new(false),
            is_closed_by_program: Arc::default(),
            origin: Origin::here(),
        }
    }

    #[inline]
    pub fn wakeups(&self) -> &Wakeups {
        &self.inbox.wakeups
    }

    pub fn is_inherited(&self) -> bool {
        self.origin.is_inherited()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed) || self.is_inherited()
    }

    pub fn pool(&self, py: Python<'_>) -> PyResult<Pool> {
        let pool = self.outbox.with(py, |outbox| Ok(outbox.pool()))?;
        Ok(Pool::of(pool, self.wakeups(), self.is_closed_by_program.clone()))
    }

    pub fn calls(&self) -> Option<&Calls> {
        self.calls.get()
    }

    pub fn open_calls(&self, py: Python<'_>) -> PyResult<&Calls> {
        // The outbox's lock lets only one thread open them, and none after the worker's close.
        self.outbox.with(py, |outbox| match self.calls.get() {
            Some(calls) => Ok(calls),
            None => outbox
                .open_inbox_for_replies()
                .map(|inbox| self.calls.get_or_init(|| Calls::new(inbox))),
        })
    }

    /// One step of a message that leaves by the outbox: of making its copies, or else of `send`.
    #[inline(always)]
    pub fn step<T: Send>(
        &self,
        py: Python<'_>,
        draft: &mut Draft,
        when_full: WhenFull,
        send: impl FnOnce(&mut Outbox, Envelope<'_>, &[u8]) -> nearwire::Result<Look<T>> + Send,
    ) -> PyResult<Look<T>> {
        if let Look::Later(interval) = draft.attach(py, when_full, || self.pool(py))? {
            return Ok(Look::Later(interval));
        }
        let (envelope, payload) = (draft.envelope(), draft.payload());
        self.outbox.with_copy_of(py, payload.len(), |outbox| send(outbox, envelope, payload))
    }

    /// Runs a change, which may take seconds, with the inbox left free. Gives nothing if the worker closes meanwhile.
    pub fn change_subscriptions<T>(
        &self,
        subscriptions: &Subscriptions,
        change: impl FnOnce(&Subscriptions) -> T,
    ) -> Option<T> {
        let _turn = self.subscribing.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = change(subscriptions);
        if self.is_closed() {
            subscriptions.withdraw_all();
            return None;
        }
        Some(outcome)
    }

    /// Ends the worker's waits, now and until it resumes.
    pub fn stop(&self, py: Python<'_>) -> PyResult<()> {
        if self.is_inherited() {
            return Ok(());
        }
        if let Some(handle) = self.wakeups().stop_handle() {
            handle.stop();
        }
        self.calls().map_or(Ok(()), |calls| calls.stop_all(py))
    }

    /// Closes both halves. With no reason, others hear the one that an exit has set, or else that all went well.
    pub fn close(&self, py: Python<'_>, reason: Option<Reason>) {
        if self.is_inherited() || self.is_closed.swap(true, Relaxed) {
            return;
        }
        let inbox = self.inbox.close(py).map(|open| open.inbox);
        let outbox = py.detach(|| self.outbox.close());
        let replies = self.calls().and_then(|calls| calls.replies.close(py)).map(|open| open.inbox);
        py.detach(|| {
            if let (Some(outbox), Some(reason)) = (&outbox, reason) {
                outbox.set_reason(reason);
            }
            if let Some(inbox) = &inbox {
                release_name(inbox);
            }
            drop((replies, inbox, outbox));
        });
    }

    /// Closes a worker that Python has collected.
    pub fn close_as_garbage(&self, py: Python<'_>) {
        let uncaught = UNCAUGHT.lock().expect("nothing panics under it").clone();
        self.close(py, uncaught.map(Reason::Failed));
        log::flush_if_exiting(py);
    }
}

fn copy_descriptor<T: Kept>(py: Python<'_>, inbox: &SharedInbox<T>) -> PyResult<RawFd> {
    let copy = inbox.visit(py, |open| open.inbox.descriptor().map(|fd| fd.try_clone_to_owned()))?;
    Ok(copy.or_raise(py)??.into_raw_fd())
}

#[pymethods]
impl WorkerState {
    /// Finishes what the task, or with None this thread, has received so far.
    fn finish_earlier(&self, py: Python<'_>, task: Option<&Owner>) -> PyResult<()> {
        self.inbox.visit(py, |open| open.kept.unfinished.finish_earlier(&mut open.inbox, task))
    }

    /// Finishes only what this thread and this task have received.
    fn finish_own(&self, py: Python<'_>, task: Option<&Owner>) -> PyResult<()> {
        self.inbox.visit(py, |open| open.kept.unfinished.finish_own(&mut open.inbox, task))
    }

    /// Gives the task the next message, if one is there. Otherwise it clears the inbox's descriptor, and raises
    /// TimeoutError if this look is the last.
    fn poll(
        this: &Bound<'_, Self>,
        task: Option<&Owner>,
        is_last: bool,
    ) -> PyResult<Option<Py<Message>>> {
        match receiving::poll(this, task)? {
            None if is_last => Err(receiving::no_message(this)),
            found => Ok(found),
        }
    }

    /// Hands the replies that are there to their calls, and clears the descriptor for replies.
    fn file_replies(&self, py: Python<'_>) -> PyResult<()> {
        self.open_calls(py)?.file_all(py)
    }

    /// A new descriptor that is readable while there may be a message, and after the close.
    fn open_inbox_descriptor(&self, py: Python<'_>) -> PyResult<RawFd> {
        copy_descriptor(py, &self.inbox)
    }

    /// A new descriptor that is readable while there may be a reply, and after the close.
    fn open_reply_descriptor(&self, py: Python<'_>) -> PyResult<RawFd> {
        copy_descriptor(py, &self.open_calls(py)?.replies)
    }

    /// A new eventfd that is written when a step may come further.
    fn open_room_descriptor(&self, py: Python<'_>) -> PyResult<RawFd> {
        Ok(self.wakeups().descriptor().or_raise(py)?.into_raw_fd())
    }
}
