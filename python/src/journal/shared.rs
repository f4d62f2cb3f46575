//! A journal's writer or reader, as Python's threads and tasks share it.
//!
//! All who wait sleep on the client's descriptor, with no lock held. But a look by one of them clears that descriptor
//! for all, so each also leaves a waker, which is woken by whoever finds a change.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use nearwire::StopHandle;
use nearwire::binding::{Look, Wakeup};
use pyo3::prelude::*;

use crate::arguments::Deadline;
use crate::errors::OrRaise;
use crate::guarded::Guarded;
use crate::log;
use crate::steps::{Steps, WokenBy};
use crate::waiting::run_aside;
use crate::wakers::run_polling;

/// A writer or a reader.
pub(super) trait Client: Send {
    /// What errors call it.
    const WHAT: &str;

    fn descriptor(&mut self) -> nearwire::Result<BorrowedFd<'_>>;

    /// Whether anything has happened since the last such call that those who sleep may have missed.
    fn take_change(&mut self) -> bool;
}

pub(super) struct Shared<C>(Guarded<Open<C>>);

struct Open<C> {
    client: C,
    /// A copy of the client's. Each wait holds it, so that a close cannot give its number to another file meanwhile.
    descriptor: Arc<OwnedFd>,
    sleepers: Wakeup,
}

/// Runs what a builder has prepared. Ctrl-C ends that, so that no writer takes its name after the program gave up.
pub(super) fn open<T: Send + 'static>(
    py: Python<'_>,
    prepared: nearwire::Result<(
        StopHandle,
        impl FnOnce(Duration) -> nearwire::Result<T> + Send + 'static,
    )>,
    deadline: Deadline,
) -> PyResult<T> {
    let (stop, open) = prepared.or_raise(py)?;
    let opened = run_aside(py, move || open(deadline.remaining()), || Ok(()));
    opened.inspect_err(|_| stop.stop())?.or_raise(py)
}

impl<C: Client> Shared<C> {
    pub fn new(py: Python<'_>, mut client: C) -> PyResult<Arc<Self>> {
        let descriptor = Arc::new(client.descriptor().or_raise(py)?.try_clone_to_owned()?);
        let open = Open { client, descriptor, sleepers: Wakeup::default() };
        Ok(Arc::new(Self(Guarded::new(C::WHAT, open))))
    }

    /// Runs `work`, which does not wait, on the client.
    #[inline]
    pub fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut C) -> nearwire::Result<R> + Send,
    ) -> PyResult<R> {
        self.0.with(py, |open| open.run(work))
    }

    /// One step of a wait. `look` copies so many bytes, and gives nothing if it is too early. It is told whether the
    /// deadline has passed, and then fails instead.
    #[inline]
    pub fn step<R: Send>(
        &self,
        py: Python<'_>,
        waker: &Waker,
        deadline: Deadline,
        copied_bytes: usize,
        look: impl FnOnce(&mut C, bool) -> nearwire::Result<Option<R>> + Send,
    ) -> PyResult<Look<R>> {
        self.0.with_copy_of(py, copied_bytes, |open| {
            let remaining = deadline.remaining();
            if let Some(found) = open.run(|client| look(client, remaining.is_zero()))? {
                return Ok(Look::Found(found));
            }
            open.sleepers.register(waker);
            Ok(Look::Later(remaining))
        })
    }

    fn descriptor(&self, py: Python<'_>) -> PyResult<Arc<OwnedFd>> {
        self.0.with(py, |open| Ok(open.descriptor.clone()))
    }

    /// Takes steps until one finds what it is for.
    #[inline]
    pub fn run<T>(
        &self,
        py: Python<'_>,
        mut step: impl FnMut(Python<'_>, &Waker) -> PyResult<Look<T>>,
    ) -> PyResult<T> {
        match step(py, Waker::noop())? {
            Look::Found(found) => Ok(found),
            Look::Later(_) => run_polling(py, &*self.descriptor(py)?, &mut step),
        }
    }

    /// The same steps, for the package to take.
    pub fn steps<T: for<'py> IntoPyObject<'py>>(
        &self,
        py: Python<'_>,
        step: impl FnMut(Python<'_>, &Waker) -> PyResult<Look<T>> + Send + 'static,
    ) -> PyResult<Steps> {
        Ok(Steps::new(WokenBy::WakerOrDescriptor(self.descriptor(py)?), step))
    }

    pub fn is_closed(&self, py: Python<'_>) -> bool {
        self.0.is_closed(py)
    }

    /// Drops the client, and ends all waits.
    pub fn close(&self, py: Python<'_>) {
        py.detach(|| {
            if let Some(open) = self.0.close() {
                open.sleepers.wake();
            }
        });
        log::flush_if_exiting(py);
    }
}

impl<C: Client> Open<C> {
    #[inline]
    fn run<R>(&mut self, work: impl FnOnce(&mut C) -> nearwire::Result<R>) -> nearwire::Result<R> {
        let outcome = work(&mut self.client);
        if self.client.take_change() || outcome.is_err() {
            self.sleepers.wake();
        }
        outcome
    }
}
