//! `nearwire._native`, the extension module under the Python package.

use pyo3::prelude::*;

/// The private part of nearwire. Use the package instead.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
