//! Reading a journal.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, SystemTime};

use nearwire::binding::Look;
use nearwire::journal::{Reader, Start};
use pyo3::prelude::*;

use super::entry::{Entry, Source};
use super::reading::{Next, Reading};
use super::shared::{self, Client, Shared};
use crate::arguments::{Deadline, no_such_choice};
use crate::domain::Domain;
use crate::errors::failure;
use crate::finishing::Owner;
use crate::package::ENDS_ITERATION;
use crate::steps::{Steps, WokenBy};
use crate::waiting::SLICE;

/// How soon a save first looks for its answer. The descriptor cannot tell of that, since unread entries keep it readable.
const FIRST_SAVE_PAUSE: Duration = Duration::from_micros(250);

/// The part of `nearwire.journal.Reader` that needs no event loop.
#[pyclass(frozen, subclass, module = "nearwire._native")]
pub(crate) struct JournalReader {
    source: Arc<Source>,
    /// The name of the journal.
    #[pyo3(get)]
    journal: String,
    /// The name of the reader's cursor, or None.
    #[pyo3(get)]
    cursor: Option<String>,
    /// The position that the journal's next entry was to have when the reader opened.
    #[pyo3(get)]
    end_at_opening: u64,
}

impl JournalReader {
    #[inline]
    fn shared(&self) -> &Shared<Reading> {
        &self.source.shared
    }

    #[inline]
    fn deliver(&self, py: Python<'_>, next: Next) -> PyResult<Entry> {
        match next {
            Next::Entry(copied) => Entry::new(py, *copied, &self.source),
            Next::End => Err(failure(
                py,
                "end_of_journal",
                "the reader has come to the end that its journal had when it opened",
            )),
        }
    }

    #[inline]
    fn recv_step(
        &self,
        py: Python<'_>,
        waker: &Waker,
        task: Option<&Owner>,
        deadline: Deadline,
    ) -> PyResult<Look<Entry>> {
        let look = |reading: &mut Reading, is_last| reading.look(task, is_last);
        match self.shared().step(py, waker, deadline, 0, look)? {
            Look::Found(next) => self.deliver(py, next).map(Look::Found),
            Look::Later(interval) => Ok(Look::Later(interval)),
        }
    }
}

#[pymethods]
impl JournalReader {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new(
        py: Python<'_>,
        domain: &Domain,
        journal: String,
        start: &str,
        at: u64,
        cursor: Option<String>,
        follow: bool,
        timeout: Option<f64>,
    ) -> PyResult<Self> {
        let start = match start {
            "beginning" => Start::Beginning,
            "end" => Start::End,
            "position" => Start::Position(at),
            "microseconds" => Start::Time(SystemTime::UNIX_EPOCH + Duration::from_micros(at)),
            _ => return Err(no_such_choice(py, "start", start, "'beginning' or 'end'")),
        };
        let deadline = Deadline::after(py, timeout)?;
        let mut builder = Reader::builder(&domain.0, &journal).start(start);
        if let Some(name) = &cursor {
            builder = builder.cursor(name);
        }
        let reader = shared::open(py, py.detach(|| builder.prepare()), deadline)?;
        let end_at_opening = reader.end_at_opening();
        let shared = Shared::new(py, Reading::new(reader, cursor.is_some(), follow))?;
        let source =
            Source { shared, domain: domain.0.name().into(), has_cursor: cursor.is_some() };
        Ok(Self { source: Arc::new(source), journal, cursor, end_at_opening })
    }

    /// Finishes this thread's last entry, and waits for the next, also while the journal is away.
    ///
    /// After `timeout` seconds it raises TimeoutError, or NotFound if the journal is away. It raises Removed or Gap where
    /// entries are missing, and the next receive goes on.
    #[pyo3(signature = (timeout=None))]
    fn recv(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Entry> {
        let deadline = Deadline::after(py, timeout)?;
        self.shared().with(py, |reading| reading.finish_earlier(None))?;
        self.shared().run(py, |py, waker| self.recv_step(py, waker, None, deadline))
    }

    /// As `recv`, but gives None rather than wait.
    fn try_recv(&self, py: Python<'_>) -> PyResult<Option<Entry>> {
        let next = self.shared().with(py, |reading| {
            reading.finish_earlier(None)?;
            reading.take(None, false)
        })?;
        next.map(|next| self.deliver(py, next)).transpose()
    }

    fn __iter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().shared().with(this.py(), |_| Ok(()))?;
        Ok(this)
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Entry>> {
        match self.recv(py, None) {
            Ok(entry) => Ok(Some(entry)),
            Err(error) if ENDS_ITERATION.call(py, (error.value(py),))?.is_truthy()? => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The position of the next entry.
    #[getter]
    fn position(&self, py: Python<'_>) -> PyResult<u64> {
        self.shared().with(py, |reading| Ok(reading.reader.position()))
    }

    /// A descriptor for `select` and the like, which is readable while there may be an entry.
    ///
    /// Before each wait, call `try_recv` until that gives None. Never read or close it.
    fn fileno(&self, py: Python<'_>) -> PyResult<RawFd> {
        self.shared().with(py, |reading| Ok(reading.descriptor()?.as_raw_fd()))
    }

    /// Ends a loop over the reader after the entry in hand, and has `recv` raise Stopped. Any thread may call it, and so
    /// may a signal handler.
    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        if self.closed(py) {
            return Ok(());
        }
        self.shared().with(py, |reading| {
            reading.stop();
            Ok(())
        })
    }

    /// Lets the reader wait again after `stop`.
    fn resume(&self, py: Python<'_>) -> PyResult<()> {
        self.shared().with(py, |reading| {
            reading.resume();
            Ok(())
        })
    }

    /// Whether it has been closed, or belongs to the parent of a fork.
    #[getter]
    fn closed(&self, py: Python<'_>) -> bool {
        self.shared().is_closed(py)
    }

    /// Finishes the task's last entry, and gives the steps of receiving the next.
    fn _recv_steps(
        this: &Bound<'_, Self>,
        task: Option<Py<Owner>>,
        timeout: Option<f64>,
    ) -> PyResult<Steps> {
        let (py, shared, reader) = (this.py(), this.get().shared(), this.clone().unbind());
        let deadline = Deadline::after(py, timeout)?;
        shared.with(py, |reading| reading.finish_earlier(task.as_ref().map(Py::get)))?;
        shared.steps(py, move |py, waker| {
            reader.get().recv_step(py, waker, task.as_ref().map(Py::get), deadline)
        })
    }

    /// The steps of `save_cursor`.
    fn _save_steps(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Steps> {
        let (source, deadline) = (self.source.clone(), Deadline::after(py, timeout)?);
        let wanted = self.shared().with(py, |reading| Ok(reading.reader.cursor_position()))?;
        let mut pause = FIRST_SAVE_PAUSE;
        Ok(Steps::new(WokenBy::Waker, move |py, waker| {
            let look = source.shared.step(py, waker, deadline, 0, |reading, is_last| {
                let is_saved = reading.reader.save_cursor_step(wanted, Duration::ZERO, is_last)?;
                Ok(is_saved.then_some(None::<()>))
            })?;
            let Look::Later(remaining) = look else { return Ok(look) };
            let interval = remaining.min(pause);
            pause = (pause + pause / 2).min(SLICE);
            Ok(Look::Later(interval))
        }))
    }

    /// Finishes what this thread and this task have received.
    fn _finish_own(&self, py: Python<'_>, task: Option<&Owner>) -> PyResult<()> {
        self.shared().with(py, |reading| reading.finish_own(task))
    }

    /// Closes the reader with no wait.
    fn _close(&self, py: Python<'_>) {
        self.shared().close(py);
    }
}

impl Drop for JournalReader {
    fn drop(&mut self) {
        Python::try_attach(|py| self.shared().close(py));
    }
}
