//! A value that Python's threads use in turn, and that any of them may close.

use std::sync::{Mutex, PoisonError};

use nearwire::Error;
use nearwire_shm::fork::Origin;
use pyo3::prelude::*;

use crate::errors::{OrRaise, closed, exception};

/// Copying so much takes longer than letting go of the GIL does.
const LONG_COPY_BYTES: usize = 64 << 10;

/// One of the runtime's objects, behind a lock. Nothing waits for a peer under that lock, and no thread holds it while
/// it takes the GIL.
pub(crate) struct Guarded<T> {
    value: Mutex<Option<T>>,
    origin: Origin,
    /// What an error calls it.
    what: &'static str,
}

impl<T: Send> Guarded<T> {
    pub fn new(what: &'static str, value: T) -> Self {
        Self { value: Mutex::new(Some(value)), origin: Origin::here(), what }
    }

    /// Runs `work`, which is quick, on the value.
    #[inline]
    pub fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> nearwire::Result<R> + Send,
    ) -> PyResult<R> {
        self.with_copy_of(py, 0, work)
    }

    /// Runs `work`, which may be slow, on the value.
    pub fn with_no_gil<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> nearwire::Result<R> + Send,
    ) -> PyResult<R> {
        self.with_copy_of(py, LONG_COPY_BYTES, work)
    }

    /// Runs `work`, which copies so many bytes, on the value.
    #[inline(always)]
    pub fn with_copy_of<R: Send>(
        &self,
        py: Python<'_>,
        copied_bytes: usize,
        work: impl FnOnce(&mut T) -> nearwire::Result<R> + Send,
    ) -> PyResult<R> {
        if self.origin.is_inherited() {
            return Err(exception(py, &Error::Forked));
        }
        let outcome = if copied_bytes < LONG_COPY_BYTES
            && let Ok(mut value) = self.value.try_lock()
        {
            value.as_mut().map(work)
        } else {
            py.detach(|| {
                self.value.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(work)
            })
        };
        outcome.ok_or_else(|| closed(py, self.what))?.or_raise(py)
    }

    /// Takes the value out, unless it has been, or is the parent's. Call this without the GIL.
    pub fn close(&self) -> Option<T> {
        if self.origin.is_inherited() {
            return None;
        }
        self.value.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub fn is_closed(&self, py: Python<'_>) -> bool {
        self.origin.is_inherited()
            || py.detach(|| self.value.lock().unwrap_or_else(PoisonError::into_inner).is_none())
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            // A thread of the parent may have been halfway through a change.
            std::mem::forget(std::mem::take(&mut self.value));
        }
    }
}

/// Copies bytes, and lets other threads run meanwhile if they are many.
pub(crate) fn copy(py: Python<'_>, from: &[u8], to: &mut [u8]) {
    if from.len() < LONG_COPY_BYTES {
        to.copy_from_slice(from);
    } else {
        py.detach(|| to.copy_from_slice(from));
    }
}
