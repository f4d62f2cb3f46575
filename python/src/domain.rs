//! A space of names, in one rendezvous.

use std::path::{Path, PathBuf};

use pyo3::prelude::*;

use crate::errors::OrRaise;
use crate::reference::{Reference, Target};

/// The part of `nearwire.Domain` that joins.
#[pyclass(frozen, subclass, module = "nearwire._native")]
pub(crate) struct Domain(pub nearwire::Domain);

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
}
