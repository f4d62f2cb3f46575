//! The runtime's plain structs, as the package's dataclasses.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// Makes an object of one of a module's dataclasses. The fields in braces are copied from the struct before them, and
/// those after the semicolon are given.
macro_rules! dataclass {
    ($py:expr, $module:literal, $class:literal; $($name:ident = $value:expr),* $(,)?) => {{
        static CLASS: $crate::package::Imported = $crate::package::Imported::new($module, $class);
        let fields = pyo3::types::PyDict::new($py);
        $(fields.set_item(stringify!($name), $value)?;)*
        CLASS.call_by_name(&fields)
    }};
    ($py:expr, $module:literal, $class:literal, $source:ident { $($copied:ident),* $(,)? }; $($given:tt)*) => {
        dataclass!($py, $module, $class; $($copied = &$source.$copied,)* $($given)*)
    };
}

pub(crate) use dataclass;

/// A tuple with the description of each item.
pub(crate) fn tuple_of<'py, T>(
    py: Python<'py>,
    items: impl IntoIterator<Item = T>,
    describe: impl FnMut(T) -> PyResult<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyTuple>> {
    PyTuple::new(py, items.into_iter().map(describe).collect::<PyResult<Vec<_>>>()?)
}
