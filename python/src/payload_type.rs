//! Declared types. `nearwire._records` converts between their fields and NumPy's dtypes.

use std::hash::{Hash, Hasher};

use nearwire::limits::MAX_FIELD_DEPTH;
use nearwire::{Field, FieldKind, PayloadType};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

use crate::errors::{OrRaise, invalid};
use crate::package::{DESCRIBE_DTYPE, DTYPE_OF_TYPE, MAKE_RECORD};
use crate::reference::quoted;

/// The declared type of a payload, which receivers in any language can check.
///
/// `Type(name, dtype)` declares a struct by a structured NumPy dtype. Calling the type makes a record of it, which
/// carries the type when it is sent as a payload.
#[pyclass(frozen, eq, hash, module = "nearwire")]
pub(crate) struct Type {
    pub declared: PayloadType,
    /// The dtype that declared it, if one did. That says more than the fields: which bytes are text, and which arrays
    /// have several dimensions.
    #[pyo3(get)]
    _given_dtype: Option<Py<PyAny>>,
}

impl Type {
    pub fn of(declared: PayloadType) -> Self {
        Self { declared, _given_dtype: None }
    }
}

impl PartialEq for Type {
    fn eq(&self, other: &Self) -> bool {
        self.declared == other.declared
    }
}

impl Hash for Type {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.declared.hash(state);
    }
}

/// NumPy's letter for each kind.
const KINDS: [(&str, FieldKind); 4] = [
    ("u", FieldKind::Unsigned),
    ("i", FieldKind::Signed),
    ("f", FieldKind::Float),
    ("V", FieldKind::Struct),
];

/// A field as Python has it: its name, offset, kind, size of an element, length if it is an array, and own fields.
type Described<'py> = (String, usize, String, usize, Option<usize>, Bound<'py, PyAny>);

fn fields_from_python(fields: &Bound<'_, PyAny>, depth: usize) -> PyResult<Vec<Field>> {
    let py = fields.py();
    let mut converted = Vec::new();
    for field in fields.try_iter()? {
        if depth > MAX_FIELD_DEPTH {
            return Err(invalid(
                py,
                &format!("structs are nested more than {MAX_FIELD_DEPTH} deep"),
            ));
        }
        let (name, offset, letter, size, length, inner): Described<'_> = field?.extract()?;
        let field = match KINDS.iter().find(|(known, _)| *known == letter) {
            Some((_, FieldKind::Struct)) | None => {
                Field::nested(&name, offset, size, fields_from_python(&inner, depth + 1)?)
            }
            Some(&(_, kind)) => Field::number(&name, offset, kind, size),
        };
        converted.push(match length {
            Some(length) => field.array(length),
            None => field,
        });
    }
    Ok(converted)
}

fn fields_to_python<'py>(py: Python<'py>, fields: &[Field]) -> PyResult<Bound<'py, PyList>> {
    let converted = PyList::empty(py);
    for field in fields {
        let letter = KINDS.iter().find(|(_, kind)| *kind == field.kind()).map(|(letter, _)| letter);
        let inner = fields_to_python(py, field.fields())?;
        let (offset, size) = (field.offset_bytes(), field.element_bytes());
        converted.append((field.name(), offset, letter, size, field.array_length(), inner))?;
    }
    Ok(converted)
}

#[pymethods]
impl Type {
    #[new]
    fn new(py: Python<'_>, name: &str, dtype: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (dtype, size, alignment, fields) = DESCRIBE_DTYPE.call(py, (dtype,))?.extract()?;
        Ok(Self {
            _given_dtype: Some(dtype),
            ..Self::_with_fields(py, name, size, alignment, fields)?
        })
    }

    /// Declares a struct by what `_fields` gives.
    #[staticmethod]
    fn _with_fields(
        py: Python<'_>,
        name: &str,
        size: usize,
        alignment: usize,
        fields: Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let fields = fields_from_python(&fields, 1)?;
        PayloadType::with_fields(name, size, alignment, fields).map(Self::of).or_raise(py)
    }

    /// Declares a type of another system, such as "protobuf" or "jsonschema". nearwire only carries its schema.
    #[staticmethod]
    #[pyo3(signature = (name, encoding, schema))]
    fn with_schema(py: Python<'_>, name: &str, encoding: &str, schema: &[u8]) -> PyResult<Self> {
        PayloadType::with_schema(name, encoding, schema).map(Self::of).or_raise(py)
    }

    /// What senders and receivers call the type.
    #[getter]
    fn name(&self) -> &str {
        self.declared.name()
    }

    /// The size of a struct in bytes, or None for a type with a schema.
    #[getter]
    fn size(&self) -> Option<usize> {
        self.declared.schema().is_none().then(|| self.declared.size_bytes())
    }

    /// The encoding of a type with a schema, or None.
    #[getter]
    fn encoding(&self) -> Option<&str> {
        self.declared.schema().map(|schema| schema.encoding())
    }

    /// The schema, or None for a struct.
    #[getter]
    fn schema(&self) -> Option<&[u8]> {
        self.declared.schema().map(|schema| schema.bytes())
    }

    /// The NumPy dtype of a struct. Each of its records carries this type when it is sent as a payload.
    #[getter]
    fn dtype<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        DTYPE_OF_TYPE.call(this.py(), (this,))
    }

    /// Each field's name, offset, kind, size of an element, length if it is an array, and own fields.
    fn _fields<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        fields_to_python(py, self.declared.fields())
    }

    /// Makes a record. The fields that are not given are zero.
    #[pyo3(signature = (*values, **fields))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        values: &Bound<'py, PyTuple>,
        fields: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        MAKE_RECORD.call(this.py(), (this, values, fields))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let name = quoted(py, self.declared.name())?;
        Ok(match self.declared.schema() {
            Some(schema) => format!("<nearwire.Type {name} in {}>", quoted(py, schema.encoding())?),
            None => format!("<nearwire.Type {name} of {} bytes>", self.declared.size_bytes()),
        })
    }

    /// A record's dtype holds its type, so pickling a record pickles this.
    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let (class, name) = (py.get_type::<Self>(), self.declared.name());
        if let Some(schema) = self.declared.schema() {
            let arguments = (name, schema.encoding(), schema.bytes());
            return (class.getattr("with_schema")?, arguments).into_pyobject(py);
        }
        let arguments =
            (name, self.declared.size_bytes(), self.declared.align_bytes(), self._fields(py)?);
        (class.getattr("_with_fields")?, arguments).into_pyobject(py)
    }
}
