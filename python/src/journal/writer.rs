//! Appending to a journal.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use nearwire::binding::Look;
use nearwire::journal::{self, Writer};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use super::shared::{self, Client, Shared};
use crate::arguments::Deadline;
use crate::errors::invalid;
use crate::outgoing::{Arguments, Draft, Outgoing};
use crate::payload_type::Type;
use crate::pool::Pool;
use crate::steps::Steps;
use crate::worker_state::WorkerState;

/// Stands for an append that may still be under way. Give it to its writer's `wait` or `is_confirmed`.
#[pyclass(frozen, module = "nearwire.journal")]
pub(crate) struct Appended {
    appended: journal::Appended,
    writer_number: u64,
}

#[pymethods]
impl Appended {
    /// The message's number among those of its writer, from 1. A writer with a name goes on from its predecessor's.
    #[getter]
    fn number(&self) -> u64 {
        self.appended.number()
    }

    fn __repr__(&self) -> String {
        format!("<nearwire.journal.Appended number {}>", self.number())
    }
}

struct Writing {
    writer: Writer,
    /// Where the copies of arrays and buffers come from.
    pool: Pool,
    /// The last append, at which a flush that begins now ends.
    last: Option<journal::Appended>,
    /// The writer's count of settlements when changes were last looked for.
    settlements: Option<u64>,
}

impl Client for Writing {
    const WHAT: &str = "journal's writer";

    fn descriptor(&mut self) -> nearwire::Result<BorrowedFd<'_>> {
        self.writer.descriptor()
    }

    #[inline]
    fn take_change(&mut self) -> bool {
        let settlements = self.writer.settlements().ok();
        std::mem::replace(&mut self.settlements, settlements) != settlements
    }
}

/// The part of `nearwire.journal.Writer` that needs no event loop.
#[pyclass(frozen, subclass, module = "nearwire._native")]
pub(crate) struct JournalWriter {
    shared: Arc<Shared<Writing>>,
    /// The name of the journal.
    #[pyo3(get)]
    journal: String,
    /// Tells its appends from those of other writers.
    number: u64,
}

impl JournalWriter {
    #[inline]
    fn append_step(
        &self,
        py: Python<'_>,
        waker: &Waker,
        draft: &mut Draft,
        deadline: Deadline,
    ) -> PyResult<Look<Appended>> {
        let pool = || self.shared.with(py, |writing| Ok(writing.pool.clone()));
        if let Look::Later(interval) = draft.attach(py, deadline.when_full(), pool)? {
            // This clears the descriptor, and frees the blobs of what has been confirmed.
            self.confirmed(py)?;
            return Ok(Look::Later(interval));
        }
        let (envelope, payload) = (draft.envelope(), draft.payload());
        let look = self.shared.step(py, waker, deadline, payload.len(), |writing, is_last| {
            let appended = if is_last {
                Some(writing.writer.append(envelope, payload)?)
            } else {
                writing.writer.try_append(envelope, payload)?
            };
            writing.last = appended.or(writing.last);
            Ok(appended)
        })?;
        Ok(look.map(|appended| Appended { appended, writer_number: self.number }))
    }

    fn own(&self, py: Python<'_>, appended: &Appended) -> PyResult<journal::Appended> {
        if appended.writer_number != self.number {
            return Err(invalid(py, "that append is another writer's"));
        }
        Ok(appended.appended)
    }

    /// The steps of a wait for the journal's answer, whose result is None.
    fn answer_steps(
        &self,
        py: Python<'_>,
        timeout: Option<f64>,
        mut has_come: impl FnMut(&mut Writer, bool) -> nearwire::Result<bool> + Send + 'static,
    ) -> PyResult<Steps> {
        let (shared, deadline) = (self.shared.clone(), Deadline::after(py, timeout)?);
        self.shared.steps(py, move |py, waker| {
            shared.step(py, waker, deadline, 0, |writing, is_last| {
                Ok(has_come(&mut writing.writer, is_last)?.then_some(None::<()>))
            })
        })
    }
}

#[pymethods]
impl JournalWriter {
    #[new]
    fn new(
        py: Python<'_>,
        sender: &WorkerState,
        journal: String,
        name: Option<String>,
        timeout: Option<f64>,
    ) -> PyResult<Self> {
        /// Relaxed: it is a number alone.
        static WRITERS: AtomicU64 = AtomicU64::new(0);
        let (deadline, pool) = (Deadline::after(py, timeout)?, sender.pool(py)?);
        let mut builder = sender.outbox.with(py, |outbox| Ok(Writer::builder(outbox, &journal)))?;
        if let Some(name) = name {
            builder = builder.name(name);
        }
        // Only the last step of an append calls the runtime's `append`, for its error.
        let builder = builder.append_timeout(Duration::ZERO);
        let writer = shared::open(py, py.detach(|| builder.prepare()), deadline)?;
        let shared = Shared::new(py, Writing { writer, pool, last: None, settlements: None })?;
        Ok(Self { shared, journal, number: WRITERS.fetch_add(1, Relaxed) })
    }

    /// Appends a message, with the arguments of `Worker.send`. It does not wait for the confirmation.
    ///
    /// It waits only while 64 MiB are under way, or for the blob budget. If the journal has refused earlier appends, it
    /// raises NotAppended once, so that no message overtakes those. An append that raises has appended nothing.
    #[pyo3(signature = (action, payload=None, *, arrays=None, blobs=None, flag=0, r#type=None, timeout=None))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn append(
        &self,
        py: Python<'_>,
        action: PyBackedStr,
        payload: Option<&Bound<'_, PyAny>>,
        arrays: Option<&Bound<'_, PyAny>>,
        blobs: Option<&Bound<'_, PyAny>>,
        flag: i64,
        r#type: Option<&Type>,
        timeout: Option<f64>,
    ) -> PyResult<Appended> {
        let (action, deadline) = (Some(action), Deadline::after(py, timeout)?);
        let arguments =
            Arguments { action, payload, arrays, blobs, flag, priority: 2, declared: r#type };
        let mut draft = Draft::new(py, arguments)?;
        self.shared.run(py, |py, waker| self.append_step(py, waker, &mut draft, deadline))
    }

    /// Whether an append is on disk, and so all before it. It raises NotAppended if the journal has refused that one.
    fn is_confirmed(&self, py: Python<'_>, appended: &Appended) -> PyResult<bool> {
        let appended = self.own(py, appended)?;
        self.shared.with(py, |writing| writing.writer.is_confirmed(appended))
    }

    /// The number of the last append that is on disk, or 0. Right after opening, that is how far the last writer of
    /// this name had come.
    #[getter]
    fn confirmed(&self, py: Python<'_>) -> PyResult<u64> {
        self.shared.with(py, |writing| writing.writer.confirmed())
    }

    /// Whether it has been closed, or belongs to the parent of a fork.
    #[getter]
    fn closed(&self, py: Python<'_>) -> bool {
        self.shared.is_closed(py)
    }

    /// The steps of `append_async`.
    fn _append_steps(
        this: &Bound<'_, Self>,
        message: &mut Outgoing,
        timeout: Option<f64>,
    ) -> PyResult<Steps> {
        let (py, writer) = (this.py(), this.clone().unbind());
        let (mut draft, deadline) = (message.take()?, Deadline::after(py, timeout)?);
        let shared = &this.get().shared;
        shared.steps(py, move |py, waker| writer.get().append_step(py, waker, &mut draft, deadline))
    }

    /// The steps of `wait`.
    fn _wait_steps(
        &self,
        py: Python<'_>,
        appended: &Appended,
        timeout: Option<f64>,
    ) -> PyResult<Steps> {
        let appended = self.own(py, appended)?;
        self.answer_steps(py, timeout, move |writer, is_last| {
            if is_last {
                return writer.wait(appended, Duration::ZERO).map(|()| true);
            }
            writer.is_confirmed(appended)
        })
    }

    /// The steps of `flush`.
    fn _flush_steps(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Steps> {
        let last = self.shared.with(py, |writing| Ok(writing.last))?;
        let mut has_waited = false;
        self.answer_steps(py, timeout, move |writer, is_last| {
            let Some(last) = last else { return Ok(true) };
            // A flush tells of a refusal only once, but each that was waiting for the refused append must fail.
            let is_done =
                if has_waited { writer.is_confirmed(last)? } else { writer.flush_step(last)? };
            has_waited = true;
            if !is_done && is_last {
                return writer.flush(Duration::ZERO).map(|()| true);
            }
            Ok(is_done)
        })
    }

    /// Closes the writer with no wait.
    fn _close(&self, py: Python<'_>) {
        self.shared.close(py);
    }
}

impl Drop for JournalWriter {
    fn drop(&mut self) {
        Python::try_attach(|py| self.shared.close(py));
    }
}
