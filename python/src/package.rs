//! The functions of the Python package that the extension calls. Each is imported when it is first needed, so NumPy and
//! asyncio are too.

use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::python_code;

/// A function or a class of a Python module.
pub(crate) struct Imported {
    module: &'static str,
    name: &'static str,
    value: OnceLock<Py<PyAny>>,
}

impl Imported {
    pub const fn new(module: &'static str, name: &'static str) -> Self {
        Self { module, name, value: OnceLock::new() }
    }

    /// The function or the class itself.
    pub fn get<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyAny>> {
        // The import runs outside the cell's lock, because it may come back here.
        if self.value.get().is_none() {
            let imported = python_code::import(py, self.module)?.getattr(self.name)?;
            let _ = self.value.set(imported.unbind());
        }
        Ok(self.value.get().expect("it has just been set").bind(py))
    }

    /// Calls the function with a tuple of arguments.
    pub fn call<'py>(
        &self,
        py: Python<'py>,
        arguments: impl IntoPyObject<'py, Target = PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        python_code::call(self.get(py)?, arguments)
    }
}

/// Imports what any wait or error may need. Finalizers use workers while the interpreter ends, when imports fail.
pub(crate) fn import_before_exit(py: Python<'_>) -> PyResult<()> {
    let needed =
        [&MAKE_ERROR, &PROGRESS, &ENDS_ITERATION, &LOG_WARNING, &HANDLES_SIGNALS, &IS_FINALIZING];
    for imported in needed {
        imported.get(py)?;
    }
    Ok(())
}

/// Whether the interpreter is ending. No other thread gets the GIL from then on.
pub(crate) fn is_finalizing(py: Python<'_>) -> bool {
    IS_FINALIZING.call(py, ()).and_then(|answer| answer.is_truthy()).unwrap_or(true)
}

pub(crate) static MAKE_ERROR: Imported = Imported::new("nearwire._errors", "make_error");
pub(crate) static PROGRESS: Imported = Imported::new("nearwire._errors", "Progress");
pub(crate) static ENDS_ITERATION: Imported = Imported::new("nearwire._errors", "ends_iteration");
pub(crate) static PAGES: Imported = Imported::new("nearwire._pages", "Pages");
pub(crate) static LOG_WARNING: Imported = Imported::new("nearwire._process", "log_warning");
pub(crate) static HANDLES_SIGNALS: Imported = Imported::new("nearwire._process", "handles_signals");
static IS_FINALIZING: Imported = Imported::new("sys", "is_finalizing");
pub(crate) static UNPICKLE: Imported = Imported::new("nearwire._pickling", "unpickle");
pub(crate) static REPLY_ASYNC: Imported = Imported::new("nearwire._asyncio", "reply_async");

pub(crate) static NDARRAY: Imported = Imported::new("nearwire._numpy", "ndarray");
pub(crate) static VIEW_ARRAY: Imported = Imported::new("nearwire._arrays", "view");
pub(crate) static VIEW_COPY: Imported = Imported::new("nearwire._arrays", "view_copy");
pub(crate) static PREPARE_ARRAY: Imported = Imported::new("nearwire._arrays", "prepare");
pub(crate) static FILL_ARRAY: Imported = Imported::new("nearwire._arrays", "fill");
pub(crate) static BLOB_AS_ARRAY: Imported = Imported::new("nearwire._arrays", "of_bytes");

pub(crate) static DESCRIBE_DTYPE: Imported = Imported::new("nearwire._records", "describe");
pub(crate) static DTYPE_OF_TYPE: Imported = Imported::new("nearwire._records", "dtype_of");
pub(crate) static READ_RECORD: Imported = Imported::new("nearwire._records", "read");
pub(crate) static MAKE_RECORD: Imported = Imported::new("nearwire._records", "make");
