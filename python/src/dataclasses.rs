//! The runtime's plain structs, as the package's dataclasses.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::package::Imported;
use crate::python_code::interned;

/// Makes an object of one of a module's dataclasses. The fields in braces are copied from the struct before them, and
/// those after the semicolon are given.
macro_rules! dataclass {
    ($py:expr, $module:literal, $class:literal; $($name:ident = $value:expr),* $(,)?) => {{
        static CLASS: $crate::package::Imported = $crate::package::Imported::new($module, $class);
        let fields = pyo3::types::PyDict::new($py);
        $(fields.set_item(stringify!($name), $value)?;)*
        $crate::dataclasses::instance(&CLASS, &fields)
    }};
    ($py:expr, $module:literal, $class:literal, $source:ident { $($copied:ident),* $(,)? }; $($given:tt)*) => {
        dataclass!($py, $module, $class; $($copied = &$source.$copied,)* $($given)*)
    };
}

pub(crate) use dataclass;

/// An object with these fields. Those that are left out must have a default.
///
/// The dataclass's `__init__` is not called. It is Python code, in which a signal's handler could run and raise, and an
/// event that has already been taken would then be lost.
pub(crate) fn instance<'py>(
    class: &Imported,
    fields: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = fields.py();
    let class = class.get(py)?;
    let object = class.call_method1(interned!(py, "__new__"), (class,))?;
    object.getattr(interned!(py, "__dict__"))?.cast::<PyDict>()?.update(fields.as_mapping())?;
    Ok(object)
}

/// A tuple with each item converted.
pub(crate) fn tuple_of<'py, T>(
    py: Python<'py>,
    items: impl IntoIterator<Item = T>,
    to_python: impl FnMut(T) -> PyResult<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyTuple>> {
    PyTuple::new(py, items.into_iter().map(to_python).collect::<PyResult<Vec<_>>>()?)
}
