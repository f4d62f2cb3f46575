//! A journal on threads of this process, which never need the GIL, and the questions that any journal answers.

use std::path::PathBuf;

use nearwire::journal::{self, Info, Journal};
use pyo3::prelude::*;

use crate::arguments::{amount, duration};
use crate::dataclasses::dataclass;
use crate::domain::Domain;
use crate::errors::{OrRaise, invalid};
use crate::guarded::Guarded;
use crate::reference::Reference;
use crate::waiting::run_aside;

/// The inside of `nearwire.journal.Journal`.
#[pyclass(frozen, module = "nearwire._native")]
pub(crate) struct RunningJournal {
    journal: Guarded<Journal>,
    reference: nearwire::Reference,
}

/// Unlike a timeout, such a time cannot count as zero when it is below: an age of zero removes everything.
fn period(py: Python<'_>, argument: &str, seconds: f64) -> PyResult<std::time::Duration> {
    if seconds < 0.0 {
        return Err(invalid(py, &format!("{argument} cannot be {seconds}")));
    }
    duration(py, seconds)
}

#[pymethods]
impl RunningJournal {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new(
        py: Python<'_>,
        domain: &Domain,
        name: String,
        folder: PathBuf,
        groups: Vec<String>,
        patterns: Vec<String>,
        max_bytes: Option<i64>,
        max_age: Option<f64>,
        sync_interval: Option<f64>,
    ) -> PyResult<Self> {
        let mut builder = Journal::builder(name, folder).domain(&domain.0);
        for group in groups {
            builder = builder.group(group);
        }
        for pattern in patterns {
            builder = builder.matching(pattern);
        }
        if let Some(bytes) = max_bytes {
            builder = builder.max_bytes(amount(py, "max_bytes", bytes)? as u64);
        }
        if let Some(seconds) = max_age {
            builder = builder.max_age(period(py, "max_age", seconds)?);
        }
        if let Some(seconds) = sync_interval {
            builder = builder.sync_interval(period(py, "sync_interval", seconds)?);
        }
        let journal = run_aside(py, move || builder.start(), || Ok(()))?.or_raise(py)?;
        let reference = journal.reference().clone();
        Ok(Self { journal: Guarded::new("journal", journal), reference })
    }

    /// The journal's worker.
    #[getter]
    fn reference(&self) -> Reference {
        Reference(self.reference.clone())
    }

    /// Whether it has been closed, or belongs to the parent of a fork.
    #[getter]
    fn closed(&self, py: Python<'_>) -> bool {
        self.journal.is_closed(py)
    }

    /// Ends the journal, once it has stored what has come.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        match py.detach(|| self.journal.close()) {
            Some(journal) => run_aside(py, move || journal.close(), || Ok(()))?.or_raise(py),
            None => Ok(()),
        }
    }
}

impl Drop for RunningJournal {
    fn drop(&mut self) {
        Python::try_attach(|py| py.detach(|| drop(self.journal.close())));
    }
}

fn info_to_python<'py>(py: Python<'py>, info: &Info) -> PyResult<Bound<'py, PyAny>> {
    dataclass!(py, "nearwire.journal", "Info", info { first, next, bytes, cursors };)
}

/// Asks a running journal what it holds.
#[pyfunction]
pub(crate) fn journal_info<'py>(
    py: Python<'py>,
    domain: &Domain,
    journal: String,
    timeout: f64,
) -> PyResult<Bound<'py, PyAny>> {
    let timeout = duration(py, timeout)?;
    info_to_python(py, &domain.ask(py, move |domain| journal::info(domain, &journal, timeout))?)
}

/// Has a running journal forget a cursor, and says whether it had one.
#[pyfunction]
pub(crate) fn remove_cursor(
    py: Python<'_>,
    domain: &Domain,
    journal: String,
    cursor: String,
    timeout: f64,
) -> PyResult<bool> {
    let timeout = duration(py, timeout)?;
    domain.ask(py, move |domain| journal::remove_cursor(domain, &journal, &cursor, timeout))
}

/// Verifies every file of a journal.
#[pyfunction]
pub(crate) fn check_journal(py: Python<'_>, folder: PathBuf) -> PyResult<Bound<'_, PyAny>> {
    info_to_python(py, &run_aside(py, move || journal::check(folder), || Ok(()))?.or_raise(py)?)
}
