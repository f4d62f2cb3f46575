//! A message on its way from Python: its arguments, checked, and the copies that its blobs need.

use std::collections::VecDeque;

use nearwire::binding::Look;
use nearwire::{Envelope, PayloadType, Priority, WhenFull};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyByteArray, PyBytes, PyList, PyMapping, PyMemoryView, PyString, PyTuple};

use crate::arguments;
use crate::attachment::Attachment;
use crate::payload::{Bytes, Encoded, type_of_record};
use crate::payload_type::Type;
use crate::pool::{BudgetWait, Pool};
use crate::python_code;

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

/// A message that is ready to send once its blobs are [attached](Self::attach).
pub(crate) struct Draft {
    action: Option<PyBackedStr>,
    payload: Bytes,
    flag: i64,
    priority: Priority,
    /// Most messages have none, and are quicker to make and to drop for that.
    extras: Option<Box<Extras>>,
}

#[derive(Default)]
struct Extras {
    declared: Option<PayloadType>,
    blobs: Vec<nearwire::Blob>,
    /// The blobs that are still to follow those in `blobs`.
    unattached: VecDeque<Attachment>,
    budget: Option<BudgetWait>,
}

/// Any iterable as a list or a tuple. It refuses one array, buffer or dictionary, whose rows, bytes or keys would be
/// sent one by one.
fn as_list<'py>(argument: &str, items: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    if items.is_instance_of::<PyList>() || items.is_instance_of::<PyTuple>() {
        return Ok(items.clone());
    }
    let is_one = items.is_instance_of::<PyString>()
        || items.cast::<PyMapping>().is_ok()
        || PyUntypedBuffer::get(items).is_ok()
        || items.hasattr("__array__")?
        || items.hasattr("__dlpack__")?;
    if is_one {
        return Err(PyTypeError::new_err(format!(
            "{argument} takes a list: write {argument}=[...]"
        )));
    }
    // A generator runs Python code.
    python_code::call(items.py().get_type::<PyTuple>().as_any(), (items,))
}

impl Extras {
    /// Takes all but the action, the flag and the priority, and gives the payload's bytes.
    fn fill(&mut self, arguments: &Arguments<'_, '_>) -> PyResult<Bytes> {
        self.declared = arguments.declared.map(|declared| declared.declared.clone());
        let payload = match arguments.payload {
            None => Bytes::Empty,
            Some(payload) => match payload.cast_exact::<Encoded>() {
                Ok(encoded) => self.take_encoded(encoded, arguments)?,
                Err(_) => self.take_buffer(payload)?,
            },
        };
        if let Some(blobs) = arguments.blobs {
            self.add("blobs", blobs, Attachment::of_blob)?;
        }
        if let Some(arrays) = arguments.arrays {
            self.add("arrays", arrays, Attachment::of_array)?;
        }
        Ok(payload)
    }

    fn take_buffer(&mut self, payload: &Bound<'_, PyAny>) -> PyResult<Bytes> {
        let is_bare = payload.is_instance_of::<PyBytes>()
            || payload.is_instance_of::<PyString>()
            || payload.is_instance_of::<PyByteArray>()
            || payload.is_instance_of::<PyMemoryView>();
        let bytes = Bytes::of(payload)?;
        if self.declared.is_none() && !is_bare {
            self.declared = type_of_record(payload)?;
        }
        Ok(bytes)
    }

    fn take_encoded(
        &mut self,
        encoded: &Bound<'_, Encoded>,
        arguments: &Arguments<'_, '_>,
    ) -> PyResult<Bytes> {
        let (py, encoded) = (encoded.py(), encoded.get());
        if encoded.declared.is_some() {
            let mut lists = [arguments.arrays, arguments.blobs].into_iter().flatten();
            if self.declared.is_some() || lists.any(|list| list.is_empty().ok() != Some(true)) {
                return Err(PyTypeError::new_err(
                    "a pickled payload has its own type and blobs: put the arrays in the object",
                ));
            }
            self.declared.clone_from(&encoded.declared);
        }
        self.add("blobs", encoded.blobs.bind(py), Attachment::of_blob)?;
        Bytes::of(encoded.payload.bind(py))
    }

    fn add(
        &mut self,
        argument: &str,
        items: &Bound<'_, PyAny>,
        prepare: fn(&Bound<'_, PyAny>) -> PyResult<Attachment>,
    ) -> PyResult<()> {
        for item in as_list(argument, items)?.try_iter()? {
            match prepare(&item?)? {
                Attachment::Shared(blob) if self.unattached.is_empty() => self.blobs.push(blob),
                attachment => self.unattached.push_back(attachment),
            }
        }
        Ok(())
    }

    fn attach(&mut self, py: Python<'_>, when_full: WhenFull, pool: &Pool) -> PyResult<Look<()>> {
        let wait = self.budget.get_or_insert_with(|| BudgetWait::new(when_full));
        while let Some(attachment) = self.unattached.front() {
            match attachment.step(py, pool, wait)? {
                Look::Found(blob) => self.blobs.push(blob),
                Look::Later(interval) => return Ok(Look::Later(interval)),
            }
            self.unattached.pop_front();
        }
        // The wait for the budget is over, and must no longer show.
        self.budget = None;
        Ok(Look::Found(()))
    }
}

impl Draft {
    #[inline(always)]
    pub fn new(py: Python<'_>, arguments: Arguments<'_, '_>) -> PyResult<Self> {
        let priority = arguments::priority(py, arguments.priority)?;
        let has_extras =
            arguments.arrays.or(arguments.blobs).is_some() || arguments.declared.is_some();
        let (payload, extras) = match arguments.payload.map(Bound::cast_exact::<PyBytes>) {
            None if !has_extras => (Bytes::Empty, None),
            Some(Ok(bytes)) if !has_extras => (Bytes::Immutable(bytes.clone().into()), None),
            _ => {
                let mut extras = Box::<Extras>::default();
                (extras.fill(&arguments)?, Some(extras))
            }
        };
        Ok(Self { action: arguments.action, payload, flag: arguments.flag, priority, extras })
    }

    /// One step of copying the arrays and buffers that are not in shared memory. `pool` is asked only if there are any.
    #[inline(always)]
    pub fn attach(
        &mut self,
        py: Python<'_>,
        when_full: WhenFull,
        pool: impl FnOnce() -> PyResult<Pool>,
    ) -> PyResult<Look<()>> {
        match &mut self.extras {
            Some(extras) if !extras.unattached.is_empty() => extras.attach(py, when_full, &pool()?),
            _ => Ok(Look::Found(())),
        }
    }

    pub fn needs_copies(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| !extras.unattached.is_empty())
    }

    pub fn blobs_and_type(&self) -> (&[nearwire::Blob], Option<&PayloadType>) {
        self.extras.as_ref().map_or((&[], None), |extras| (&extras.blobs, extras.declared.as_ref()))
    }

    #[inline(always)]
    pub fn envelope(&self) -> Envelope<'_> {
        let envelope = Envelope::new(self.action.as_deref().unwrap_or(""));
        let envelope = envelope.flag(self.flag).priority(self.priority);
        match self.extras.as_deref() {
            None => envelope,
            Some(Extras { declared: None, blobs, .. }) => envelope.blobs(blobs),
            Some(Extras { declared: Some(declared), blobs, .. }) => {
                envelope.blobs(blobs).payload_type(declared)
            }
        }
    }

    #[inline(always)]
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
