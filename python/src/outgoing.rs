//! A message on its way from Python: its arguments, checked, and the copies that its blobs need.

use std::collections::VecDeque;

use nearwire::binding::Look;
use nearwire::{Envelope, PayloadType, Priority};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBytes, PyList, PyString, PyTuple};

use crate::arguments;
use crate::blob::Blob;
use crate::guarded::copy;
use crate::package::{FILL_ARRAY, PREPARE_ARRAY};
use crate::payload::{Bytes, Encoded, type_of_record};
use crate::payload_type::Type;
use crate::pool::{BudgetWait, ElementType, Pool};

/// The arguments that every way to send has.
pub(crate) struct Arguments<'a, 'py> {
    pub action: Option<PyBackedStr>,
    pub payload: Option<&'a Bound<'py, PyAny>>,
    pub arrays: Option<&'a Bound<'py, PyAny>>,
    pub blobs: Option<&'a Bound<'py, PyAny>>,
    pub flag: i64,
    pub priority: i64,
    pub declared: Option<&'a Type>,
}

/// The arguments `arrays` and `blobs`.
type Lists<'a, 'py> = [Option<&'a Bound<'py, PyAny>>; 2];

/// A message that is ready to send once its blobs are [attached](Self::attach).
pub(crate) struct Draft {
    action: Option<PyBackedStr>,
    payload: Bytes,
    flag: i64,
    priority: Priority,
    declared: Option<PayloadType>,
    blobs: Vec<nearwire::Blob>,
    /// The blobs that are still to follow those in `blobs`.
    unattached: VecDeque<Attachment>,
}

enum Attachment {
    Shared(nearwire::Blob),
    CopyOfBuffer(Bytes),
    CopyOfArray { array: Py<PyAny>, element_type: Py<ElementType>, shape: Vec<usize> },
}

impl Attachment {
    fn of_blob(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        match object.cast::<Blob>().ok().and_then(|blob| blob.get().0.freeze()) {
            Some(blob) => Ok(Self::Shared(blob)),
            None => Bytes::of(object).map(Self::CopyOfBuffer),
        }
    }

    fn of_array(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let prepared = PREPARE_ARRAY.call(object.py(), (object,))?;
        if prepared.is_instance_of::<Blob>() {
            return Self::of_blob(&prepared);
        }
        let (array, element_type, shape) = prepared.extract()?;
        Ok(Self::CopyOfArray { array, element_type, shape })
    }

    /// One step of giving it a blob.
    fn step(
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
            Self::CopyOfArray { array, element_type, shape } => {
                let elements = match wait.allocate_array(py, pool, &element_type.get().0, shape)? {
                    Look::Found(elements) => Bound::new(py, elements)?,
                    Look::Later(interval) => return Ok(Look::Later(interval)),
                };
                FILL_ARRAY.call(py, (&elements, array))?;
                Ok(Look::Found(elements.get().memory.freeze().expect("filling keeps no buffer")))
            }
        }
    }
}

/// Refuses one array or buffer in place of a list of them, whose rows or bytes would be sent one by one.
fn check_is_list(argument: &str, items: &Bound<'_, PyAny>) -> PyResult<()> {
    if items.is_instance_of::<PyList>() || items.is_instance_of::<PyTuple>() {
        return Ok(());
    }
    let is_one = items.is_instance_of::<PyString>()
        || PyUntypedBuffer::get(items).is_ok()
        || items.hasattr("__array__")?
        || items.hasattr("__dlpack__")?;
    if is_one {
        return Err(PyTypeError::new_err(format!(
            "{argument} takes a list: write {argument}=[...]"
        )));
    }
    Ok(())
}

impl Draft {
    #[inline]
    pub fn new(py: Python<'_>, arguments: Arguments<'_, '_>) -> PyResult<Self> {
        let Arguments { action, payload, arrays, blobs, flag, priority, declared } = arguments;
        let mut draft = Self {
            action,
            payload: Bytes::Empty,
            flag,
            priority: arguments::priority(py, priority)?,
            declared: declared.map(|declared| declared.declared.clone()),
            blobs: Vec::new(),
            unattached: VecDeque::new(),
        };
        if let Some(payload) = payload {
            draft.set_payload(payload, [arrays, blobs])?;
        }
        if let Some(blobs) = blobs {
            draft.add("blobs", blobs, Attachment::of_blob)?;
        }
        if let Some(arrays) = arrays {
            draft.add("arrays", arrays, Attachment::of_array)?;
        }
        Ok(draft)
    }

    #[inline]
    fn set_payload(&mut self, payload: &Bound<'_, PyAny>, lists: Lists<'_, '_>) -> PyResult<()> {
        if payload.is_exact_instance_of::<PyBytes>() {
            self.payload = Bytes::of(payload)?;
            return Ok(());
        }
        self.set_other_payload(payload, lists)
    }

    fn set_other_payload(
        &mut self,
        payload: &Bound<'_, PyAny>,
        lists: Lists<'_, '_>,
    ) -> PyResult<()> {
        let py = payload.py();
        let Ok(encoded) = payload.cast::<Encoded>().map(Bound::get) else {
            self.payload = Bytes::of(payload)?;
            if self.declared.is_none() && !matches!(self.payload, Bytes::Text(_)) {
                self.declared = type_of_record(payload)?;
            }
            return Ok(());
        };
        self.payload = Bytes::of(encoded.payload.bind(py))?;
        if encoded.declared.is_some() {
            let has_blobs =
                lists.into_iter().flatten().any(|list| list.is_empty().ok() != Some(true));
            if has_blobs || self.declared.is_some() {
                return Err(PyTypeError::new_err(
                    "a pickled payload has its own type and blobs: put the arrays in the object",
                ));
            }
            self.declared.clone_from(&encoded.declared);
        }
        self.add("blobs", encoded.blobs.bind(py), Attachment::of_blob)
    }

    fn add(
        &mut self,
        argument: &str,
        items: &Bound<'_, PyAny>,
        prepare: fn(&Bound<'_, PyAny>) -> PyResult<Attachment>,
    ) -> PyResult<()> {
        check_is_list(argument, items)?;
        for item in items.try_iter()? {
            match prepare(&item?)? {
                Attachment::Shared(blob) if self.unattached.is_empty() => self.blobs.push(blob),
                attachment => self.unattached.push_back(attachment),
            }
        }
        Ok(())
    }

    /// Whether some blobs have yet to be [attached](Self::attach).
    #[inline]
    pub fn needs_copies(&self) -> bool {
        !self.unattached.is_empty()
    }

    /// One step of copying the arrays and buffers that are not in shared memory.
    pub fn attach(
        &mut self,
        py: Python<'_>,
        pool: &Pool,
        wait: &mut BudgetWait,
    ) -> PyResult<Look<()>> {
        while let Some(attachment) = self.unattached.front() {
            match attachment.step(py, pool, wait)? {
                Look::Found(blob) => self.blobs.push(blob),
                Look::Later(interval) => return Ok(Look::Later(interval)),
            }
            self.unattached.pop_front();
        }
        Ok(Look::Found(()))
    }

    #[inline]
    pub fn envelope(&self) -> Envelope<'_> {
        let envelope = Envelope::new(self.action.as_deref().unwrap_or(""));
        let envelope = envelope.flag(self.flag).priority(self.priority).blobs(&self.blobs);
        match &self.declared {
            Some(declared) => envelope.payload_type(declared),
            None => envelope,
        }
    }

    #[inline]
    pub fn payload(&self) -> &[u8] {
        self.payload.get()
    }
}

/// The arguments of a message, for a method that gives steps. It serves one message.
#[pyclass(module = "nearwire._native")]
pub(crate) struct Outgoing(Option<Draft>);

impl Outgoing {
    pub fn take(&mut self) -> PyResult<Draft> {
        self.0.take().ok_or_else(|| PyTypeError::new_err("this message has been sent"))
    }
}

#[pymethods]
impl Outgoing {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new(
        py: Python<'_>,
        action: PyBackedStr,
        payload: Option<&Bound<'_, PyAny>>,
        arrays: Option<&Bound<'_, PyAny>>,
        blobs: Option<&Bound<'_, PyAny>>,
        flag: i64,
        priority: i64,
        r#type: Option<&Type>,
    ) -> PyResult<Self> {
        let action = Some(action);
        let arguments =
            Arguments { action, payload, arrays, blobs, flag, priority, declared: r#type };
        Ok(Self(Some(Draft::new(py, arguments)?)))
    }
}
