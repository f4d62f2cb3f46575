//! Python's values as CBOR, in the shapes that serde gives Rust's.

use ciborium::Value;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple,
};

use crate::errors::failure;
use crate::package::Imported;
use crate::payload::Encoded;

/// Gives the plainer value that stands for a dataclass, an enum, a set and the like.
static SIMPLIFY: Imported = Imported::new("nearwire._cbor", "simplify");

/// It keeps a cycle from overflowing the stack, even a thread's small one.
const MAX_DEPTH: usize = 128;

/// Encodes a value as CBOR, to give as a payload. Rust's actors and `Message::decode` read that.
///
/// It takes None, bool, int, float, str, bytes, sequences, sets, mappings, dataclasses, enums and NumPy's values.
#[pyfunction]
pub(crate) fn cbor(value: &Bound<'_, PyAny>) -> PyResult<Encoded> {
    let (py, mut bytes) = (value.py(), Vec::new());
    ciborium::into_writer(&from_python(value, 0)?, &mut bytes).expect("a Vec takes any value");
    let payload = PyBytes::new(py, &bytes).unbind();
    Ok(Encoded { payload, declared: None, blobs: PyTuple::empty(py).unbind() })
}

fn from_python(value: &Bound<'_, PyAny>, depth: usize) -> PyResult<Value> {
    if depth > MAX_DEPTH {
        let problem = format!("cannot encode a value that is nested more than {MAX_DEPTH} deep");
        return Err(failure(value.py(), "too_large", &problem));
    }
    let inner = |value: Bound<'_, PyAny>| from_python(&value, depth + 1);
    Ok(if value.is_none() {
        Value::Null
    } else if let Ok(truth) = value.cast::<PyBool>() {
        Value::Bool(truth.is_true())
    } else if value.is_exact_instance_of::<PyInt>() {
        value
            .extract::<i128>()
            .map(Value::from)
            .or_else(|_| value.extract::<u128>().map(Value::from))?
    } else if value.is_exact_instance_of::<PyFloat>() {
        Value::Float(value.extract()?)
    } else if value.is_exact_instance_of::<PyString>() {
        Value::Text(value.extract()?)
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        Value::Bytes(bytes.as_bytes().into())
    } else if let Ok(bytes) = value.cast::<PyByteArray>() {
        Value::Bytes(bytes.to_vec())
    } else if value.is_exact_instance_of::<PyList>() || value.is_exact_instance_of::<PyTuple>() {
        Value::Array(value.try_iter()?.map(|item| inner(item?)).collect::<PyResult<_>>()?)
    } else if let Ok(dict) = value.cast_exact::<PyDict>() {
        // A copy, because simplifying runs code that may change the original.
        let pairs = dict.copy()?.into_iter().map(|(key, item)| Ok((inner(key)?, inner(item)?)));
        Value::Map(pairs.collect::<PyResult<_>>()?)
    } else {
        inner(SIMPLIFY.call(value.py(), (value,))?)?
    })
}

/// The value in a payload.
pub(crate) fn decode<'py>(py: Python<'py>, mut bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    let problem = match ciborium::de::from_reader_with_recursion_limit(&mut bytes, MAX_DEPTH + 1) {
        Ok(value) if bytes.is_empty() => return to_python(py, value, false),
        Ok(_) => format!("{} bytes are left over", bytes.len()),
        Err(ciborium::de::Error::RecursionLimitExceeded) => "it is nested too deeply".into(),
        Err(_) => "it is not whole and well formed".into(),
    };
    Err(failure(py, "decode", &format!("the payload is not CBOR: {problem}")))
}

/// A key of a `dict` must be hashable, so its arrays become tuples.
fn to_python(py: Python<'_>, value: Value, is_key: bool) -> PyResult<Bound<'_, PyAny>> {
    match value {
        Value::Null => Ok(py.None().into_bound(py)),
        Value::Bool(truth) => truth.into_bound_py_any(py),
        Value::Integer(number) => i128::from(number).into_bound_py_any(py),
        Value::Float(number) => number.into_bound_py_any(py),
        Value::Text(text) => text.into_bound_py_any(py),
        Value::Bytes(bytes) => Ok(PyBytes::new(py, &bytes).into_any()),
        Value::Array(items) => {
            let items = items.into_iter().map(|item| to_python(py, item, is_key));
            let list = PyList::new(py, items.collect::<PyResult<Vec<_>>>()?)?;
            Ok(if is_key { list.to_tuple().into_any() } else { list.into_any() })
        }
        Value::Map(pairs) => {
            let dict = PyDict::new(py);
            for (key, item) in pairs {
                dict.set_item(to_python(py, key, true)?, to_python(py, item, false)?)?;
            }
            Ok(dict.into_any())
        }
        // These two tags are for integers of over 64 bits, without and with a minus.
        Value::Tag(tag @ (2 | 3), digits) => {
            let digits = to_python(py, *digits, false)?;
            let number = py.get_type::<PyInt>().call_method1("from_bytes", (digits,))?;
            if tag == 2 { Ok(number) } else { number.bitnot() }
        }
        Value::Tag(_, inner) => to_python(py, *inner, is_key),
        _ => Err(PyTypeError::new_err("the payload has a kind of CBOR value that Python lacks")),
    }
}
