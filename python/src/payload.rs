//! What Python may give as a payload, and what it gets.

use std::ptr;

use nearwire::PayloadType;
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBytes, PyMemoryView, PyString, PyTuple};

use crate::payload_type::Type;
use crate::python_code::interned;

/// An object that has been encoded for sending, by `nearwire.cbor` or `nearwire.pickled`. Give it as a payload.
#[pyclass(frozen, module = "nearwire")]
pub(crate) struct Encoded {
    /// The bytes of the payload.
    #[pyo3(get)]
    pub payload: Py<PyBytes>,
    pub declared: Option<PayloadType>,
    /// Buffers that travel as blobs.
    #[pyo3(get, name = "_blobs")]
    pub blobs: Py<PyTuple>,
}

#[pymethods]
impl Encoded {
    #[new]
    fn new(payload: Py<PyBytes>, r#type: &Type, blobs: Py<PyTuple>) -> Self {
        Self { payload, declared: Some(r#type.declared.clone()), blobs }
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let (size, blobs) = (self.payload.as_bytes(py).len(), self.blobs.bind(py).len());
        format!("<nearwire.Encoded in {size} bytes and {blobs} blobs>")
    }
}

/// The bytes of a Python object, which stay where they are for as long as this is held.
pub(crate) enum Bytes {
    Empty,
    Immutable(PyBackedBytes),
    Text(PyBackedStr),
    /// Always contiguous.
    Buffer(PyUntypedBuffer),
}

impl Bytes {
    /// Those of a `str`, as UTF-8, or of any buffer, in C order.
    #[inline]
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        match object.cast_exact::<PyBytes>() {
            Ok(bytes) => Ok(Self::Immutable(bytes.clone().into())),
            Err(_) => Self::of_other(object),
        }
    }

    fn of_other(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyString>() {
            return object.extract().map(Self::Text);
        }
        // SAFETY: the object is live.
        if unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } == 0 {
            return Err(PyTypeError::new_err(format!(
                "expected bytes, a str or another buffer, not {}: \
                 wrap an object in nearwire.cbor() or nearwire.pickled()",
                object.get_type().name()?
            )));
        }
        let buffer = PyUntypedBuffer::get(object).ok();
        if let Some(buffer) = buffer.filter(PyUntypedBuffer::is_c_contiguous) {
            refuse_objects(&buffer.format().to_string_lossy())?;
            return Ok(Self::Buffer(buffer));
        }
        // A buffer with gaps, or with no dimensions, which PyO3 does not take.
        let (py, view) = (object.py(), PyMemoryView::from(object)?);
        refuse_objects(view.getattr(interned!(py, "format"))?.extract()?)?;
        Ok(Self::Immutable(view.call_method0(interned!(py, "tobytes"))?.extract()?))
    }

    #[inline]
    pub fn get(&self) -> &[u8] {
        match self {
            Self::Immutable(bytes) => bytes,
            Self::Text(text) => text.as_bytes(),
            // SAFETY: the buffer is contiguous, and its exporter keeps it in place until it is released. Another thread
            // may write to it meanwhile, which changes only what is copied: no one relies on these bytes.
            Self::Buffer(buffer) if buffer.len_bytes() > 0 => unsafe {
                &*ptr::slice_from_raw_parts(buffer.buf_ptr().cast(), buffer.len_bytes())
            },
            Self::Buffer(_) | Self::Empty => &[],
        }
    }
}

/// Refuses a buffer of this `struct` format if it holds pointers to Python objects.
fn refuse_objects(format: &str) -> PyResult<()> {
    // The names of fields stand between colons.
    if format.split(':').step_by(2).any(|codes| codes.contains('O')) {
        return Err(PyTypeError::new_err(
            "an array of objects holds only their addresses: send it with nearwire.pickled()",
        ));
    }
    Ok(())
}

/// The type that a NumPy record declares, if its dtype came from a `Type`.
pub(crate) fn type_of_record(object: &Bound<'_, PyAny>) -> PyResult<Option<PayloadType>> {
    let py = object.py();
    let Some(dtype) = object.getattr_opt(interned!(py, "dtype"))? else {
        return Ok(None);
    };
    let metadata = dtype.getattr_opt(interned!(py, "metadata"))?;
    let Some(metadata) = metadata.filter(|metadata| !metadata.is_none()) else {
        return Ok(None);
    };
    let declared = metadata.call_method1(interned!(py, "get"), (interned!(py, "nearwire"),))?;
    let is_one_record = object.getattr(interned!(py, "ndim"))?.eq(0)?;
    Ok(declared
        .cast::<Type>()
        .ok()
        .filter(|_| is_one_record)
        .map(|declared| declared.get().declared.clone()))
}

/// A copy of bytes. Unlike `PyBytes::new`, it fails with `MemoryError` rather than panic.
#[inline]
pub(crate) fn copy_to_python(py: Python<'_>, bytes: &[u8]) -> PyResult<Py<PyBytes>> {
    // SAFETY: the call reads so many bytes, and gives a new `bytes` or null with an exception set.
    unsafe {
        let copy =
            ffi::PyBytes_FromStringAndSize(bytes.as_ptr().cast(), bytes.len() as ffi::Py_ssize_t);
        Ok(Bound::from_owned_ptr_or_err(py, copy)?.cast_into_unchecked().unbind())
    }
}
