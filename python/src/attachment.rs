//! An item of `blobs=` or `arrays=`, on its way to being a blob.

use nearwire::ElementKind;
use nearwire::binding::Look;
use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;

use crate::blob::{Blob, Elements};
use crate::guarded::copy;
use crate::package::{FILL_ARRAY, NDARRAY, PREPARE_ARRAY};
use crate::payload::Bytes;
use crate::pool::{BudgetWait, ElementType, Pool};
use crate::python_code::interned;

pub(crate) enum Attachment {
    Shared(nearwire::Blob),
    CopyOfBuffer(Bytes),
    /// An array of plain numbers in C order, whose bytes are copied as they are.
    CopyOfNumbers {
        element_type: nearwire::ElementType,
        shape: Vec<usize>,
        bytes: Bytes,
    },
    /// Any other array, which NumPy copies.
    CopyOfArray {
        element_type: Py<ElementType>,
        shape: Vec<usize>,
        array: Py<PyAny>,
    },
}

/// The kind of number that a buffer's format stands for, in this machine's byte order.
fn kind_of_format(format: &[u8]) -> Option<ElementKind> {
    match format {
        b"?" => Some(ElementKind::Bool),
        b"B" | b"H" | b"I" | b"L" | b"Q" => Some(ElementKind::Unsigned),
        b"b" | b"h" | b"i" | b"l" | b"q" => Some(ElementKind::Signed),
        b"e" | b"f" | b"d" => Some(ElementKind::Float),
        _ => None,
    }
}

impl Attachment {
    pub fn of_blob(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        match object.cast::<Blob>().ok().and_then(|blob| blob.get().0.freeze()) {
            Some(blob) => Ok(Self::Shared(blob)),
            None => Bytes::of(object).map(Self::CopyOfBuffer),
        }
    }

    pub fn of_array(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = object.py();
        // An array with no base is not in shared memory. It is spared the package's code, which is slow after a large
        // copy has emptied the caches.
        if object.get_type().is(NDARRAY.get(py)?)
            && object.getattr(interned!(py, "base"))?.is_none()
            && let Some(numbers) = Self::of_numbers(object)
        {
            return Ok(numbers);
        }
        let prepared = PREPARE_ARRAY.call(py, (object,))?;
        if prepared.is_instance_of::<Blob>() {
            return Self::of_blob(&prepared);
        }
        let (array, element_type, shape) = prepared.extract()?;
        Ok(Self::CopyOfArray { element_type, shape, array })
    }

    fn of_numbers(array: &Bound<'_, PyAny>) -> Option<Self> {
        let buffer = PyUntypedBuffer::get(array).ok().filter(PyUntypedBuffer::is_c_contiguous)?;
        let kind = kind_of_format(buffer.format().to_bytes())?;
        let element_type = nearwire::ElementType::number(kind, buffer.item_size())?;
        Some(Self::CopyOfNumbers {
            element_type,
            shape: buffer.shape().into(),
            bytes: Bytes::Buffer(buffer),
        })
    }

    /// One step of giving it a blob.
    pub fn step(
        &self,
        py: Python<'_>,
        pool: &Pool,
        wait: &mut BudgetWait,
    ) -> PyResult<Look<nearwire::Blob>> {
        match self {
            Self::Shared(blob) => Ok(Look::Found(blob.clone())),
            Self::CopyOfBuffer(bytes) => {
                Ok(wait.allocate(py, pool, bytes.get().len())?.map(|mut blob| {
                    copy(py, bytes.get(), &mut blob);
                    blob.freeze()
                }))
            }
            Self::CopyOfNumbers { element_type, shape, bytes } => {
                Ok(wait.allocate_array(py, pool, element_type, shape)?.map(|mut array| {
                    copy(py, bytes.get(), array.bytes_mut());
                    array.freeze().into()
                }))
            }
            Self::CopyOfArray { element_type, shape, array } => {
                let elements = match wait.allocate_array(py, pool, &element_type.get().0, shape)? {
                    Look::Found(allocated) => Bound::new(py, Elements::writable(py, allocated)?)?,
                    Look::Later(interval) => return Ok(Look::Later(interval)),
                };
                FILL_ARRAY.call(py, (&elements, array))?;
                Ok(Look::Found(elements.get().memory.freeze().expect("filling keeps no buffer")))
            }
        }
    }
}
