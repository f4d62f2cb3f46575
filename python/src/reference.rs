//! References, and the other way to say whom a message is for.

use nearwire::binding::entry_name;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyString, PyType};

use crate::errors::OrRaise;

/// One opening of a worker, named or not.
///
/// A name leads to whoever holds it now, and a reference stays with its worker. It can be compared, hashed and
/// pickled, and `Reference(str(reference))` gives it back.
#[pyclass(frozen, eq, hash, module = "nearwire")]
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reference(pub nearwire::Reference);

#[pymethods]
impl Reference {
    #[new]
    fn new(py: Python<'_>, text: &str) -> PyResult<Self> {
        text.parse().map(Self).or_raise(py)
    }

    /// The name under which the worker opened, or None.
    #[getter]
    fn name(&self) -> Option<&str> {
        self.0.address().map(|address| address.worker())
    }

    /// The name of the worker's domain.
    #[getter]
    fn domain(&self) -> &str {
        self.0.domain()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("<nearwire.Reference {}>", quoted_name(py, &self.0)?))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (String,)) {
        (py.get_type::<Self>(), (self.0.to_string(),))
    }
}

/// A worker's address for a `repr`, with its number in place of a name that it lacks.
pub(crate) fn quoted_name(py: Python<'_>, worker: &nearwire::Reference) -> PyResult<String> {
    quoted(py, &entry_name(worker))
}

/// Text as Python's `repr` shows it.
pub(crate) fn quoted(py: Python<'_>, text: &str) -> PyResult<String> {
    Ok(PyString::new(py, text).repr()?.to_string())
}

/// An argument that is a name or a reference.
pub(crate) enum Target {
    Name(PyBackedStr),
    Reference(Py<Reference>),
}

impl Target {
    #[inline]
    pub fn get(&self) -> nearwire::Target<'_> {
        match self {
            Self::Name(name) => name.as_str().into(),
            Self::Reference(reference) => (&reference.get().0).into(),
        }
    }
}

impl FromPyObject<'_, '_> for Target {
    type Error = PyErr;

    #[inline]
    fn extract(target: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(reference) = target.cast_exact::<Reference>() {
            return Ok(Self::Reference(reference.to_owned().unbind()));
        }
        if target.is_instance_of::<PyString>() {
            return target.extract().map(Self::Name);
        }
        let found = target.get_type().name()?;
        Err(PyTypeError::new_err(format!("a worker is given by a str or a Reference, not {found}")))
    }
}
