//! An inbox that Python's threads share.
//!
//! One thread at a time waits in the inbox, and holds its lock meanwhile. Other threads that want a message sleep until
//! that one leaves. A thread that needs the inbox only briefly **visits**: it interrupts the waiting thread, and no
//! thread begins to wait while a visitor is on its way.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use nearwire::binding::Wakeups;
use nearwire::{Error, Inbox, Message, StopHandle};
use nearwire_shm::Futex;
use nearwire_shm::fork::Origin;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;

use crate::errors::{closed, exception};
use crate::package::is_finalizing;

pub(crate) struct SharedInbox<T> {
    open: Mutex<Option<Open<T>>>,
    /// How many visitors wait for the lock. Relaxed: the GIL orders it.
    visitors: AtomicUsize,
    /// How many threads sleep on `changes`. Relaxed: the GIL orders it.
    sleepers: AtomicUsize,
    changes: Futex,
    pub wakeups: Wakeups,
    origin: Origin,
}

/// What lies under the lock.
pub(crate) struct Open<T> {
    pub inbox: Inbox,
    pub stop: StopHandle,
    pub kept: T,
}

/// What is kept with an inbox, under its lock.
pub(crate) trait Kept: Send {
    /// Runs before each look for a message.
    fn before_receive(&mut self, _inbox: &mut Inbox) {}
}

/// What came of one look for a message. An error is boxed, since it is large and rare.
pub(crate) enum Received<M> {
    Message(M),
    Nothing,
    Failure(Box<Error>),
}

impl<T: Kept> Open<T> {
    /// Looks for a message without waiting, and has `convert` copy it out.
    #[inline]
    pub fn poll<M>(&mut self, convert: impl FnOnce(Message<'_>, &mut T) -> M) -> Received<M> {
        self.kept.before_receive(&mut self.inbox);
        loop {
            return match self.inbox.try_recv() {
                Ok(Some(message)) => Received::Message(convert(message, &mut self.kept)),
                Ok(None) => Received::Nothing,
                // An interruption that came too late for the thread that it was for.
                Err(Error::Stopped) => continue,
                Err(error) => Received::Failure(error.into()),
            };
        }
    }
}

impl<T: Kept> SharedInbox<T> {
    pub fn new(inbox: Inbox, kept: T) -> Self {
        let (wakeups, stop) = (Wakeups::of(&inbox), inbox.stop_handle());
        Self {
            open: Mutex::new(Some(Open { inbox, stop, kept })),
            visitors: AtomicUsize::new(0),
            sleepers: AtomicUsize::new(0),
            changes: Futex::default(),
            wakeups,
            origin: Origin::here(),
        }
    }

    #[inline]
    pub fn check_process(&self, py: Python<'_>) -> PyResult<()> {
        if self.origin.is_inherited() { Err(exception(py, &Error::Forked)) } else { Ok(()) }
    }

    #[inline]
    fn try_lock(&self) -> Option<MutexGuard<'_, Option<Open<T>>>> {
        match self.open.try_lock() {
            Ok(open) => Some(open),
            Err(TryLockError::Poisoned(open)) => Some(open.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Runs `work`, which must not wait, on the inbox.
    #[inline]
    pub fn visit<R>(&self, py: Python<'_>, work: impl FnOnce(&mut Open<T>) -> R) -> PyResult<R> {
        self.check_process(py)?;
        let outcome = match self.try_lock().or_else(|| self.lock_as_visitor(py)) {
            Some(mut open) => open.as_mut().map(work),
            None => None,
        };
        self.wake_sleepers();
        outcome.ok_or_else(|| closed(py, "worker"))
    }

    /// Gives nothing while the interpreter ends. A daemon thread that has the lock then never gets the GIL again, and
    /// so never lets go.
    #[cold]
    fn lock_as_visitor(&self, py: Python<'_>) -> Option<MutexGuard<'_, Option<Open<T>>>> {
        if is_finalizing(py) {
            return None;
        }
        self.visitors.fetch_add(1, Relaxed);
        self.wakeups.interrupt_receive();
        let open = self.open.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner);
        self.visitors.fetch_sub(1, Relaxed);
        Some(open)
    }

    /// Waits for a message for `most`, and has `convert` copy it out. It may return early with nothing.
    #[inline]
    pub fn wait<M>(
        &self,
        py: Python<'_>,
        most: Duration,
        convert: impl FnOnce(Message<'_>, &mut T) -> M,
    ) -> PyResult<Received<M>> {
        self.check_process(py)?;
        let ticket = self.changes.ticket();
        let guard = if self.visitors.load(Relaxed) == 0 { self.try_lock() } else { None };
        let Some(mut guard) = guard else {
            return self.sleep(py, ticket, most).map(|()| Received::Nothing);
        };
        let received = guard.as_mut().map(|Open { inbox, stop, kept }| {
            kept.before_receive(inbox);
            match py.detach(move || inbox.recv_timeout(most)) {
                Ok(message) => Received::Message(convert(message, kept)),
                Err(Error::TimedOut { .. }) => Received::Nothing,
                Err(Error::Stopped) if !stop.is_stopped() => Received::Nothing,
                Err(error) => Received::Failure(error.into()),
            }
        });
        drop(guard);
        self.wake_sleepers();
        received.ok_or_else(|| closed(py, "worker"))
    }

    /// Waits for the thread that has the inbox to leave it. While the interpreter ends, that never does.
    #[cold]
    fn sleep(&self, py: Python<'_>, ticket: u32, most: Duration) -> PyResult<()> {
        // The count comes first, since asking Python may let other threads run.
        self.sleepers.fetch_add(1, Relaxed);
        let can_sleep = !is_finalizing(py);
        if can_sleep {
            py.detach(|| self.changes.wait(ticket, Some(most)));
        }
        self.sleepers.fetch_sub(1, Relaxed);
        if can_sleep { Ok(()) } else { Err(closed(py, "worker")) }
    }

    /// Has the threads that sleep look again.
    #[inline]
    pub fn wake_sleepers(&self) {
        if self.sleepers.load(Relaxed) > 0 {
            self.changes.wake();
        }
    }

    /// Takes the inbox out, unless it has been, or cannot be had. Its descriptor stays readable from then on, so that
    /// event loops notice.
    pub fn close(&self, py: Python<'_>) -> Option<Open<T>> {
        if self.origin.is_inherited() {
            return None;
        }
        let open = self.try_lock().or_else(|| self.lock_as_visitor(py))?.take();
        self.wakeups.interrupt_receive();
        self.wake_sleepers();
        open
    }
}

impl<T> Drop for SharedInbox<T> {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            // A thread of the parent may have been halfway through a change.
            std::mem::forget(std::mem::take(&mut self.open));
        }
    }
}
