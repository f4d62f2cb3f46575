//! Running Python code from here, in a program whose threads may meet the exit or a `fork`.
//!
//! Before Python 3.14, a daemon thread that wants the GIL while the interpreter ends is ended by `pthread_exit`. That
//! unwinds its stack, and would run this crate's destructors without the GIL. These calls stop the unwinding, and have
//! the thread sleep until the process ends, as later Pythons do.

use std::hint::black_box;
use std::{mem, thread};

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use pyo3::{BoundObject, ffi};

type Object = *mut ffi::PyObject;

/// Only an unwinding drops it.
struct SleepForEver;

impl Drop for SleepForEver {
    fn drop(&mut self) {
        loop {
            thread::park();
        }
    }
}

/// Calls a Python function with a tuple of arguments.
pub(crate) fn call<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Target = PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    type Declared = unsafe extern "C" fn(Object, Object) -> Object;
    type MayUnwind = unsafe extern "C-unwind" fn(Object, Object) -> Object;

    let py = function.py();
    let arguments = arguments.into_pyobject(py).map_err(Into::into)?.into_bound();
    // SAFETY: the two differ only in that one may unwind. `black_box` keeps the compiler from seeing PyO3's
    // declaration, which says that the function does not.
    let call =
        unsafe { mem::transmute::<Declared, MayUnwind>(black_box(ffi::PyObject_CallObject)) };
    let guard = SleepForEver;
    // SAFETY: both objects are live, and the second is a tuple.
    let result = unsafe { call(function.as_ptr(), arguments.as_ptr()) };
    mem::forget(guard);
    // SAFETY: the call gives a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(py, result) }
}

/// Imports a module.
pub(crate) fn import<'py>(py: Python<'py>, module: &str) -> PyResult<Bound<'py, PyAny>> {
    // With any names to take from it, `__import__` gives the module itself and not its package.
    let arguments = (PyString::new(py, module), py.None(), py.None(), ("__name__",));
    call(&py.import("builtins")?.getattr("__import__")?, arguments)
}

/// An interned string. PyO3's `intern!` lets go of the GIL halfway through its first use, so a child that was forked
/// just then would wait for the rest for ever.
macro_rules! interned {
    ($py:expr, $text:literal) => {{
        static TEXT: std::sync::OnceLock<pyo3::Py<pyo3::types::PyString>> =
            std::sync::OnceLock::new();
        TEXT.get_or_init(|| pyo3::types::PyString::intern($py, $text).unbind()).bind($py)
    }};
}
pub(crate) use interned;
