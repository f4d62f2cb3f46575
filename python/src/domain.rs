//! A space of names, in one rendezvous.

use std::path::{Path, PathBuf};

use pyo3::prelude::*;

use crate::alarms::alarm_to_python;
use crate::arguments::{amount, duration};
use crate::errors::OrRaise;
use crate::guarded::Guarded;
use crate::inspection::{
    DelayMeasurement, group_to_python, listing_to_python, snapshot_to_python, usage_to_python,
};
use crate::reference::{Reference, Target};
use crate::waiting::run_aside;

/// The part of `nearwire.Domain` that needs no event loop.
#[pyclass(frozen, subclass, module = "nearwire._native")]
pub(crate) struct Domain(pub nearwire::Domain);

impl Domain {
    /// Runs a call that may wait for other processes.
    pub fn ask<T: Send + 'static>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&nearwire::Domain) -> nearwire::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let domain = self.0.clone();
        run_aside(py, move || call(&domain), || Ok(()))?.or_raise(py)
    }
}

#[pymethods]
impl Domain {
    #[new]
    #[pyo3(signature = (name=None, *, rendezvous=None))]
    fn new(py: Python<'_>, name: Option<String>, rendezvous: Option<PathBuf>) -> PyResult<Self> {
        let mut builder = nearwire::Domain::builder();
        if let Some(name) = name {
            builder = builder.name(name);
        }
        if let Some(rendezvous) = rendezvous {
            builder = builder.rendezvous(rendezvous);
        }
        // The GIL stays, because another thread could otherwise change the environment while it is read.
        builder.join().map(Self).or_raise(py)
    }

    /// The domain's name.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The folder in which the domain's processes find each other.
    #[getter]
    fn rendezvous(&self) -> &Path {
        self.0.rendezvous()
    }

    /// The worker that holds a name now. It raises NotFound if none does.
    fn find(&self, py: Python<'_>, worker: Target) -> PyResult<Reference> {
        py.detach(|| self.0.find(worker.get())).map(Reference).or_raise(py)
    }

    /// What this host is called: by its bridge if it has one, and else by the kernel.
    #[getter]
    fn host(&self, py: Python<'_>) -> PyResult<String> {
        self.ask(py, nearwire::Domain::host)
    }

    /// The named workers of every domain in the rendezvous, by address, with those that other hosts export.
    fn workers<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let listings = self.ask(py, nearwire::Domain::workers)?;
        listings.iter().map(|listing| listing_to_python(py, listing)).collect()
    }

    /// The groups of every domain in the rendezvous, by address. It waits as `inspect` does.
    #[pyo3(signature = (timeout=1.0))]
    fn groups<'py>(&self, py: Python<'py>, timeout: f64) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let timeout = duration(py, timeout)?;
        let groups = self.ask(py, move |domain| domain.groups(timeout))?;
        groups.iter().map(|group| group_to_python(py, group)).collect()
    }

    /// Looks at every process, worker, link and group in the rendezvous, whatever its domain.
    ///
    /// A process that has not answered after `timeout` seconds shows as "silent". A stopped one is not waited for.
    #[pyo3(signature = (timeout=1.0))]
    fn inspect<'py>(&self, py: Python<'py>, timeout: f64) -> PyResult<Bound<'py, PyAny>> {
        let timeout = duration(py, timeout)?;
        snapshot_to_python(py, &self.ask(py, move |domain| domain.inspect(timeout))?)
    }

    /// Has every process in the rendezvous measure the delays of its links, for `inspect`. Use it in a `with` block.
    ///
    /// Meanwhile each message costs its sender and its receiver a reading of the clock.
    fn measure_delays(&self, py: Python<'_>) -> PyResult<DelayMeasurement> {
        let measurement = self.ask(py, nearwire::Domain::measure_delays)?;
        Ok(DelayMeasurement(Guarded::new("measurement", measurement)))
    }

    /// The alarms that stand in this domain, the worst first and then the oldest.
    fn alarms<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let alarms = self.ask(py, nearwire::Domain::alarms)?;
        alarms.iter().map(|alarm| alarm_to_python(py, alarm)).collect()
    }

    /// What this process's blobs take now.
    fn blob_usage<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        usage_to_python(py, &py.detach(|| self.0.blob_usage()).or_raise(py)?)
    }

    /// Bounds the memory of this process's pools, in all domains of the rendezvous. Blobs that exist stay.
    ///
    /// The default is half of `nearwire.numa.usable_memory_bytes()`.
    fn set_blob_budget(&self, py: Python<'_>, budget_bytes: i64) -> PyResult<()> {
        let budget_bytes = amount(py, "budget_bytes", budget_bytes)?;
        py.detach(|| self.0.set_blob_budget(budget_bytes)).or_raise(py)
    }
}
