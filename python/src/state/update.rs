//! What a state client reports.

use nearwire::state::{Event, Kind};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};

use crate::blob::{Blob, view_array};
use crate::dataclasses::dataclass;
use crate::errors::{OrRaise, failure};
use crate::package::{READ_RECORD, UNPICKLE};
use crate::payload::copy_to_python;
use crate::payload_type::Type;

/// One write to a topic. It stays valid for as long as it is held.
#[pyclass(frozen, module = "nearwire")]
pub(crate) struct Update(pub nearwire::state::Update);

impl Update {
    fn bytes(&self, py: Python<'_>) -> PyResult<&[u8]> {
        self.0.blob().map_or(Ok(self.0.payload()), nearwire::Blob::bytes).or_raise(py)
    }
}

#[pymethods]
impl Update {
    /// The topic's name. Bytes that are not UTF-8 are escaped as in file names, so the name can be given back.
    #[getter]
    fn topic<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        let bytes = PyBytes::new(py, self.0.topic());
        PyString::from_encoded_object(&bytes, Some(c"utf-8"), Some(c"surrogateescape"))
    }

    /// What it does to the topic: "state" gives it a value, while "event" and "delete" leave it with none.
    #[getter]
    fn kind(&self) -> &'static str {
        match self.0.kind() {
            Kind::State => "state",
            Kind::Event => "event",
            _ => "delete",
        }
    }

    /// A copy of the value's bytes.
    #[getter]
    fn payload(&self, py: Python<'_>) -> PyResult<Py<PyBytes>> {
        copy_to_python(py, self.bytes(py)?)
    }

    /// The value as text. It raises UnicodeDecodeError if that is not UTF-8.
    #[getter]
    fn text<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        PyString::from_bytes(py, self.bytes(py)?)
    }

    /// The value with no copy, if it is a blob or an array. Otherwise None.
    #[getter]
    fn blob(&self) -> Option<Blob> {
        self.0.blob().cloned().map(Blob::of)
    }

    /// The value as a NumPy array, read-only and with no copy. It raises WrongType unless an array was written.
    #[getter]
    fn array<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        // A blob that cannot be read, as after a fork, may well be an array.
        self.bytes(py)?;
        match self.0.blob() {
            Some(blob) if blob.is_array() => view_array(py, blob),
            _ => Err(failure(py, "wrong_type", "the topic's value is not an array")),
        }
    }

    /// The type that the writer declared, or None.
    #[getter]
    fn r#type(&self) -> Option<Type> {
        self.0.payload_type().cloned().map(Type::of)
    }

    /// The value as a NumPy record, with the fields that the writer declared.
    #[getter]
    fn record<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        READ_RECORD.call(py, (self.r#type(), self.payload(py)?))
    }

    /// The value as a record of `type`. It raises WrongType unless the writer's type starts with the same fields.
    fn read<'py>(&self, py: Python<'py>, r#type: &Bound<'py, Type>) -> PyResult<Bound<'py, PyAny>> {
        let size_bytes = self.bytes(py)?.len();
        r#type.get().declared.check(self.0.payload_type(), size_bytes).or_raise(py)?;
        READ_RECORD.call(py, (r#type, self.payload(py)?))
    }

    /// Decodes a value of CBOR, as `nearwire.cbor` gives it.
    fn cbor<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::cbor::decode(py, self.bytes(py)?)
    }

    /// Unpickles what was written by `nearwire.pickled`. Its arrays are read-only.
    ///
    /// Unpickling runs any code that the writer chooses, so call this only if you trust all who can write the topic.
    fn unpickle<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        UNPICKLE.call(py, (self.r#type(), self.payload(py)?, PyTuple::empty(py)))
    }

    /// The UUID of the client that wrote it.
    #[getter]
    fn writer(&self) -> String {
        self.0.writer().to_string()
    }

    /// Its number among that client's writes to all topics, from 1.
    #[getter]
    fn sequence(&self) -> u64 {
        self.0.sequence()
    }

    /// Whether it is the topic's latest write so far. Only one of the kind "event" is reported if it is not.
    #[getter]
    fn is_latest(&self) -> bool {
        self.0.is_latest()
    }

    /// The UUID of the broker that it came through.
    #[getter]
    fn broker(&self) -> String {
        self.0.broker().to_string()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let size_bytes = self.0.blob().map_or(self.0.payload().len(), nearwire::Blob::len);
        let (topic, kind) = (self.topic(py)?.repr()?, self.kind());
        Ok(format!("<nearwire.Update of {topic}: {kind}, {size_bytes} bytes>"))
    }
}

/// A `nearwire.StateEvent`.
pub(super) fn event_to_python(py: Python<'_>, event: Event) -> PyResult<Py<PyAny>> {
    let plain = |kind: &str| dataclass!(py, "nearwire._state", "StateEvent"; kind = kind);
    let with_update = |kind: &str, update| dataclass!(py, "nearwire._state", "StateEvent"; kind = kind, update = Update(update));
    let converted = match event {
        Event::Update(update) => with_update("update", update),
        Event::CatchUp(update) => with_update("catch_up", update),
        Event::SyncElement(update) => with_update("sync_element", update),
        Event::Started => plain("started"),
        Event::Online => plain("online"),
        Event::Offline => plain("offline"),
        Event::FellBehind => plain("fell_behind"),
        Event::SyncRequest => plain("sync_request"),
        Event::SyncSuccess => plain("sync_success"),
        Event::SyncError => plain("sync_error"),
        Event::SyncBegin { is_whole } => dataclass!(py, "nearwire._state", "StateEvent";
            kind = "sync_begin",
            is_whole = is_whole,
        ),
        Event::Refused { sequence, problem } => dataclass!(py, "nearwire._state", "StateEvent";
            kind = "refused",
            sequence = sequence,
            cause = problem,
        ),
        // A client stops only once it is closed, and the package is released with the runtime.
        other => unreachable!("a state client has reported {other:?}"),
    };
    converted.map(Bound::unbind)
}
