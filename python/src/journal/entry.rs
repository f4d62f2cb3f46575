//! A message of a journal: a copy of all of it, so that it may be kept.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use nearwire::binding::describe_array;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};

use super::reading::{Copied, Facts, Reading};
use super::shared::Shared;
use crate::errors::{OrRaise, failure};
use crate::message::cached;
use crate::package::{READ_RECORD, UNPICKLE, VIEW_COPY};
use crate::payload::copy_to_python;
use crate::payload_type::Type;
use crate::reference::{Reference, quoted};

/// What a reader shares with its entries. They keep this alive, but not open.
pub(super) struct Source {
    pub shared: Arc<Shared<Reading>>,
    pub domain: String,
    pub has_cursor: bool,
}

/// A message that a reader has received from a journal. It stays valid for as long as it is held.
#[pyclass(frozen, module = "nearwire.journal")]
pub(crate) struct Entry {
    facts: Facts,
    /// The message's bytes.
    #[pyo3(get)]
    payload: Py<PyBytes>,
    blobs: Vec<Py<PyBytes>>,
    arrays: OnceLock<Py<PyTuple>>,
    source: Arc<Source>,
    /// Whether it is between `hold` and `finish`. Relaxed: the GIL orders it.
    is_held: AtomicBool,
}

impl Entry {
    #[inline]
    pub(super) fn new(py: Python<'_>, copied: Copied, source: &Arc<Source>) -> PyResult<Self> {
        let Copied { facts, payload, blobs } = copied;
        let blobs =
            blobs.into_iter().map(|blob| copy_to_python(py, &blob)).collect::<PyResult<_>>();
        let contents = blobs.and_then(|blobs| Ok((copy_to_python(py, &payload)?, blobs)));
        if contents.is_err() {
            // The program gets a MemoryError in its place, so the cursor must not pass it.
            source.shared.with(py, |reading| Ok(reading.hold(facts.position)))?;
        }
        let (payload, blobs) = contents?;
        Ok(Self {
            facts,
            payload,
            blobs,
            arrays: OnceLock::new(),
            source: source.clone(),
            is_held: AtomicBool::new(false),
        })
    }
}

#[pymethods]
impl Entry {
    /// Its place in the journal, from 0.
    #[getter]
    fn position(&self) -> u64 {
        self.facts.position
    }

    /// What the message is for, in the sender's words.
    #[getter]
    fn action(&self) -> &str {
        &self.facts.action
    }

    /// The sender's integer.
    #[getter]
    fn flag(&self) -> i64 {
        self.facts.flag
    }

    /// Its number among those of its writer or its publisher, from 1. None if it was sent to the journal's name.
    #[getter]
    fn number(&self) -> Option<u64> {
        self.facts.number
    }

    /// When it was appended or published, in nanoseconds since 1970 by its sender's clock.
    #[getter]
    fn sent_ns(&self) -> u64 {
        self.facts.sent_ns
    }

    /// When the journal wrote it, by the journal's clock. That never goes back from one entry to the next.
    #[getter]
    fn written_ns(&self) -> u64 {
        self.facts.written_ns
    }

    /// The worker that sent it. None if that ran a release with another layout.
    #[getter]
    fn sender(&self) -> Option<Reference> {
        self.facts.sender.clone().map(Reference)
    }

    /// The sender's address, as "name@domain", or its printed reference if it had no name.
    #[getter]
    fn sender_name(&self) -> &str {
        &self.facts.sender_name
    }

    /// The group that it was published to, or None. A group of another domain than the reader's is "group@domain".
    #[getter]
    fn group(&self) -> Option<&str> {
        let address = self.facts.group.as_deref()?;
        let own = address.rsplit_once('@').filter(|(_, domain)| *domain == self.source.domain);
        Some(own.map_or(address, |(group, _)| group))
    }

    /// The type that the sender declared, or None.
    #[getter]
    fn r#type(&self) -> Option<Type> {
        self.facts.declared.clone().map(Type::of)
    }

    /// The payload as text. It raises UnicodeDecodeError if that is not UTF-8.
    #[getter]
    fn text<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        PyString::from_bytes(py, self.payload.as_bytes(py))
    }

    /// The bytes of all its blobs, in the sender's order. Those of `arrays=` follow those of `blobs=`.
    #[getter]
    fn blobs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.blobs)
    }

    /// Its NumPy arrays, which are read-only.
    #[getter]
    fn arrays<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        cached(py, &self.arrays, || {
            let mut arrays = Vec::new();
            for blob in &self.blobs {
                if let Some((element_type, shape, header_bytes)) =
                    describe_array(blob.as_bytes(py)).or_raise(py)?
                {
                    arrays.push(
                        VIEW_COPY.call(py, (blob, element_type.numpy(), shape, header_bytes))?,
                    );
                }
            }
            PyTuple::new(py, arrays)
        })
    }

    /// The payload as a NumPy record, with the fields that the sender declared.
    #[getter]
    fn record<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        READ_RECORD.call(py, (self.r#type(), &self.payload))
    }

    /// The payload as a record of `type`. It raises WrongType unless the sender's type starts with the same fields.
    fn read<'py>(&self, py: Python<'py>, r#type: &Bound<'py, Type>) -> PyResult<Bound<'py, PyAny>> {
        let size_bytes = self.payload.as_bytes(py).len();
        r#type.get().declared.check(self.facts.declared.as_ref(), size_bytes).or_raise(py)?;
        READ_RECORD.call(py, (r#type, &self.payload))
    }

    /// Decodes a payload of CBOR, as `nearwire.cbor` and Rust's actors send it.
    fn cbor<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::cbor::decode(py, self.payload.as_bytes(py))
    }

    /// Unpickles what was appended by `nearwire.pickled`. Its arrays are read-only.
    ///
    /// Unpickling runs any code that the sender chooses, so call this only if you trust all who can write to the journal.
    fn unpickle<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        UNPICKLE.call(py, (self.r#type(), &self.payload, self.blobs(py)?))
    }

    /// Keeps the entry unfinished past the next receive, until `finish` is called. Use it to hand work to other threads
    /// or tasks.
    fn hold(&self, py: Python<'_>) -> PyResult<()> {
        if !self.source.shared.with(py, |reading| Ok(reading.hold(self.facts.position)))? {
            let problem = "this entry is finished: hold it before the next receive";
            return Err(failure(py, "finished", problem));
        }
        self.is_held.store(true, Relaxed);
        Ok(())
    }

    /// Counts the entry as finished now, from any thread. The cursor passes it once all before it are finished too.
    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        self.is_held.store(false, Relaxed);
        self.source.shared.with(py, |reading| reading.finish(self.facts.position))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let Facts { position, action, sender_name, .. } = &self.facts;
        let (action, sender) = (quoted(py, action)?, quoted(py, sender_name)?);
        let size = self.payload.as_bytes(py).len();
        Ok(format!("<nearwire.journal.Entry {position}: {action} from {sender}, {size} bytes>"))
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        let is_lost = *self.is_held.get_mut() && self.source.has_cursor;
        if is_lost && Python::try_attach(|py| self.source.shared.is_closed(py)) == Some(false) {
            tracing::warn!(
                "a held entry was dropped with no call of finish(): its cursor stays at position {}",
                self.facts.position
            );
        }
    }
}
