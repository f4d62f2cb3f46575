//! The functions of the Python package that the extension calls. Each is imported when it is first needed, so NumPy and
//! asyncio are too.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// A function or a class of a Python module.
pub(crate) struct Imported {
    module: &'static str,
    name: &'static str,
    value: PyOnceLock<Py<PyAny>>,
}

impl Imported {
    pub const fn new(module: &'static str, name: &'static str) -> Self {
        Self { module, name, value: PyOnceLock::new() }
    }

    pub fn get<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyAny>> {
        // The import runs outside the cell's lock, because it may come back here.
        if self.value.get(py).is_none() {
            let imported = py.import(self.module)?.getattr(self.name)?;
            let _ = self.value.set(py, imported.unbind());
        }
        Ok(self.value.get(py).expect("it has just been set").bind(py))
    }
}

pub(crate) static MAKE_ERROR: Imported = Imported::new("nearwire._errors", "make_error");
pub(crate) static PROGRESS: Imported = Imported::new("nearwire._errors", "Progress");
pub(crate) static PAGES: Imported = Imported::new("nearwire._pages", "Pages");
pub(crate) static LOG_WARNING: Imported = Imported::new("nearwire._process", "log_warning");
pub(crate) static HANDLES_SIGNALS: Imported = Imported::new("nearwire._process", "handles_signals");
pub(crate) static IS_FINALIZING: Imported = Imported::new("sys", "is_finalizing");
pub(crate) static UNPICKLE: Imported = Imported::new("nearwire._pickling", "unpickle");
pub(crate) static RUN_ON_LOOP: Imported = Imported::new("nearwire._asyncio", "run");

pub(crate) static VIEW_ARRAY: Imported = Imported::new("nearwire._arrays", "view");
pub(crate) static PREPARE_ARRAY: Imported = Imported::new("nearwire._arrays", "prepare");
pub(crate) static FILL_ARRAY: Imported = Imported::new("nearwire._arrays", "fill");
pub(crate) static BLOB_AS_ARRAY: Imported = Imported::new("nearwire._arrays", "of_bytes");

pub(crate) static DESCRIBE_DTYPE: Imported = Imported::new("nearwire._records", "describe");
pub(crate) static DTYPE_OF_TYPE: Imported = Imported::new("nearwire._records", "dtype_of");
pub(crate) static READ_RECORD: Imported = Imported::new("nearwire._records", "read");
pub(crate) static MAKE_RECORD: Imported = Imported::new("nearwire._records", "make");
