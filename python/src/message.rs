//! A received message: a copy of all but its blobs, so that it may be kept.

use std::num::NonZeroU64;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock, PoisonError};

use nearwire::binding::{Look, SendWait};
use nearwire::{Address, Caller, PayloadType, Receipt, WhenFull};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBytes, PyString, PyTuple};

use crate::actions::Actions;
use crate::blob::{Blob, view_array};
use crate::errors::{OrRaise, failure};
use crate::finishing::finish;
use crate::outgoing::{Arguments, Draft};
use crate::package::{READ_RECORD, REPLY_ASYNC, UNPICKLE};
use crate::payload::copy_to_python;
use crate::payload_type::Type;
use crate::reference::{Reference, quoted_name};
use crate::steps::Steps;
use crate::waiting::run_steps;
use crate::worker_state::WorkerState;

/// A message that a worker has received, or the reply to a call. It stays valid for as long as it is held.
#[pyclass(frozen, module = "nearwire")]
pub(crate) struct Message {
    /// What the message is for, in the sender's words.
    #[pyo3(get)]
    action: Py<PyString>,
    /// The message's bytes.
    #[pyo3(get)]
    payload: Py<PyBytes>,
    /// The sender's integer.
    #[pyo3(get)]
    flag: i64,
    /// The priority that it was sent with: 0 is first, and 3 last.
    #[pyo3(get)]
    priority: u8,
    /// Its number among those that its sender has sent here at its priority, from 1.
    #[pyo3(get)]
    sequence: u64,
    /// Its number among all that its publisher has published to the group, from 1. None if it was sent directly.
    #[pyo3(get)]
    published: Option<NonZeroU64>,
    /// Whether it was published before the subscription began.
    #[pyo3(get)]
    is_history: bool,
    /// Whether another member of its queue was sent it before, and ended without having finished it.
    #[pyo3(get)]
    is_redelivered: bool,
    sender: nearwire::Reference,
    group: Option<Address>,
    /// Most messages have none, and are quicker to make and to drop for that.
    extras: Option<Box<Extras>>,
    /// The worker that received it, and its number there. A reply has none.
    receiver: Option<(Py<WorkerState>, u64)>,
    held: OnceLock<Box<Held>>,
    /// Whether `reply` or `refuse` has been called. Relaxed: the GIL orders it.
    is_answered: AtomicBool,
}

struct Extras {
    sent_ns: Option<u64>,
    missed: u64,
    caller: Option<Caller>,
    declared: Option<PayloadType>,
    blobs: Vec<nearwire::Blob>,
    /// The blobs as Python's objects, once those are asked for.
    as_blobs: OnceLock<Py<PyTuple>>,
    as_arrays: OnceLock<Py<PyTuple>>,
}

impl Extras {
    #[inline(always)]
    fn of(message: &nearwire::Message<'_>) -> Option<Box<Self>> {
        let (sent_ns, missed, caller) = (message.sent_ns(), message.missed(), message.caller());
        let (declared, blobs) = (message.payload_type(), message.blobs());
        let has_any = sent_ns.is_some()
            || missed > 0
            || caller.is_some()
            || declared.is_some()
            || !blobs.is_empty();
        has_any.then(|| {
            let (declared, blobs) = (declared.cloned(), blobs.to_vec());
            let (as_blobs, as_arrays) = Default::default();
            Box::new(Self { sent_ns, missed, caller, declared, blobs, as_blobs, as_arrays })
        })
    }
}

/// The receipt of a message that only `finish` finishes, until it has.
struct Held(Mutex<Option<Receipt>>);

impl Held {
    fn take(&self) -> Option<Receipt> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl Drop for Message {
    #[inline]
    fn drop(&mut self) {
        let is_lost = self.held.get().is_some_and(|held| held.take().is_some());
        if is_lost && self.receiver.as_ref().is_some_and(|(worker, _)| !worker.get().is_closed()) {
            tracing::warn!(
                "a held message was dropped with no call of finish(): \
                 it and its sender's later ones stay unfinished until the worker closes"
            );
        }
    }
}

/// Gives what is in the cell, or else makes that. The making may run Python code, and so is not under the cell's lock.
pub(crate) fn cached<'py>(
    py: Python<'py>,
    cell: &OnceLock<Py<PyTuple>>,
    make: impl FnOnce() -> PyResult<Bound<'py, PyTuple>>,
) -> PyResult<Bound<'py, PyTuple>> {
    if let Some(tuple) = cell.get() {
        return Ok(tuple.bind(py).clone());
    }
    let made = make()?;
    let _ = cell.set(made.clone().unbind());
    Ok(made)
}

impl Message {
    /// It runs no Python code, so the inbox may be locked: the collector tracks none of the objects that it makes.
    #[inline(always)]
    pub fn copy(
        py: Python<'_>,
        message: &nearwire::Message<'_>,
        actions: &mut Actions,
        receiver: Option<(Py<WorkerState>, u64)>,
    ) -> PyResult<Py<Self>> {
        Py::new(
            py,
            Self {
                action: actions.get(py, message.action()),
                payload: copy_to_python(py, message.payload())?,
                flag: message.flag(),
                priority: message.priority() as u8,
                sequence: message.sequence(),
                published: message.published().and_then(NonZeroU64::new),
                is_history: message.is_history(),
                is_redelivered: message.is_redelivered(),
                sender: message.sender().clone(),
                group: message.group().cloned(),
                extras: Extras::of(message),
                receiver,
                held: OnceLock::new(),
                is_answered: AtomicBool::new(false),
            },
        )
    }

    fn caller(&self) -> Option<&Caller> {
        self.extras.as_ref()?.caller.as_ref()
    }

    fn declared(&self) -> Option<&PayloadType> {
        self.extras.as_ref()?.declared.as_ref()
    }

    /// The worker that answers this call, and whom it answers.
    fn call(&self, py: Python<'_>) -> PyResult<(&Py<WorkerState>, &Caller)> {
        match (&self.receiver, self.caller()) {
            (Some((worker, _)), Some(caller)) => Ok((worker, caller)),
            _ => Err(failure(
                py,
                "not_a_call",
                "this message is not a call: send to its sender instead",
            )),
        }
    }

    fn reply_steps(
        &self,
        py: Python<'_>,
        arguments: Arguments<'_, '_>,
    ) -> PyResult<impl FnMut(Python<'_>) -> PyResult<Look<()>> + use<>> {
        let (worker, caller) = self.call(py)?;
        let (worker, caller, mut draft) =
            (worker.clone_ref(py), caller.clone(), Draft::new(py, arguments)?);
        self.is_answered.store(true, Relaxed);
        let mut wait = SendWait::default();
        Ok(move |py: Python<'_>| {
            worker.get().step(py, &mut draft, WhenFull::Wait, |outbox, envelope, payload| {
                Ok(outbox.reply_step(&caller, envelope, payload, &mut wait)?.map(drop))
            })
        })
    }
}

#[pymethods]
impl Message {
    /// Who sent it. Send there to answer.
    #[getter]
    fn sender(&self) -> Reference {
        Reference(self.sender.clone())
    }

    /// The group that it was published to, or None. A group of another domain than the receiver's is "group@domain".
    #[getter]
    fn group(&self) -> Option<&str> {
        let (group, (worker, _)) = (self.group.as_ref()?, self.receiver.as_ref()?);
        let is_own_domain = group.domain() == worker.get().reference.domain();
        Some(if is_own_domain { group.worker() } else { group.as_str() })
    }

    /// When it was sent, in nanoseconds since 1970. None unless the worker was opened with `send_times=True`.
    #[getter]
    fn sent_ns(&self) -> Option<u64> {
        self.extras.as_ref()?.sent_ns
    }

    /// For a lossy subscription: how many messages were overwritten just before this one.
    #[getter]
    fn missed(&self) -> u64 {
        self.extras.as_ref().map_or(0, |extras| extras.missed)
    }

    /// Whether the sender waits for a `reply`.
    #[getter]
    fn is_call(&self) -> bool {
        self.caller().is_some()
    }

    /// The type that the sender declared, or None.
    #[getter]
    fn r#type(&self) -> Option<Type> {
        self.declared().cloned().map(Type::of)
    }

    /// The payload as text. It raises UnicodeDecodeError if that is not UTF-8.
    #[getter]
    fn text<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        PyString::from_bytes(py, self.payload.as_bytes(py))
    }

    /// All its blobs, in the sender's order. Those of `arrays=` follow those of `blobs=`.
    #[getter]
    fn blobs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let Some(extras) = &self.extras else {
            return Ok(PyTuple::empty(py));
        };
        cached(py, &extras.as_blobs, || {
            PyTuple::new(py, extras.blobs.iter().cloned().map(Blob::of))
        })
    }

    /// Its NumPy arrays, read-only and with no copy. Each is valid for as long as it or any view of it is held.
    #[getter]
    fn arrays<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let Some(extras) = &self.extras else {
            return Ok(PyTuple::empty(py));
        };
        cached(py, &extras.as_arrays, || {
            let mut arrays = Vec::new();
            for blob in &extras.blobs {
                if blob.is_array() {
                    arrays.push(view_array(py, blob)?);
                } else {
                    // A blob that cannot be read, as after a fork, may well be an array.
                    blob.slice(..0).and_then(|none| none.bytes().map(drop)).or_raise(py)?;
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
        r#type.get().declared.check(self.declared(), size_bytes).or_raise(py)?;
        READ_RECORD.call(py, (r#type, &self.payload))
    }

    /// Decodes a payload of CBOR, as `nearwire.cbor` and Rust's actors send it.
    fn cbor<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::cbor::decode(py, self.payload.as_bytes(py))
    }

    /// Unpickles what was sent by `nearwire.pickled`. Its arrays are read-only.
    ///
    /// Unpickling runs any code that the sender chooses, so call this only on messages from senders that you trust.
    fn unpickle<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        UNPICKLE.call(py, (self.r#type(), &self.payload, self.blobs(py)?))
    }

    /// Answers a call, with the arguments of `Worker.send`. It raises Gone if the caller has ended.
    #[pyo3(signature = (payload=None, *, action=None, arrays=None, blobs=None, flag=0, r#type=None))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn reply(
        &self,
        py: Python<'_>,
        payload: Option<&Bound<'_, PyAny>>,
        action: Option<PyBackedStr>,
        arrays: Option<&Bound<'_, PyAny>>,
        blobs: Option<&Bound<'_, PyAny>>,
        flag: i64,
        r#type: Option<&Type>,
    ) -> PyResult<()> {
        let arguments =
            Arguments { action, payload, arrays, blobs, flag, priority: 2, declared: r#type };
        run_steps(py, self.call(py)?.0.get().wakeups(), self.reply_steps(py, arguments)?)
    }

    /// As `reply`, for a task to await. If it is cancelled, nothing has been sent.
    #[pyo3(signature = (payload=None, *, action=None, arrays=None, blobs=None, flag=0, r#type=None))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn reply_async<'py>(
        &self,
        py: Python<'py>,
        payload: Option<&Bound<'_, PyAny>>,
        action: Option<PyBackedStr>,
        arrays: Option<&Bound<'_, PyAny>>,
        blobs: Option<&Bound<'_, PyAny>>,
        flag: i64,
        r#type: Option<&Type>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let arguments =
            Arguments { action, payload, arrays, blobs, flag, priority: 2, declared: r#type };
        let (worker, _) = self.call(py)?;
        let steps = Steps::of_worker(worker.get().wakeups(), self.reply_steps(py, arguments)?);
        REPLY_ASYNC.call(py, (worker, steps))
    }

    /// Has the call raise Refused, with `cause` as its reason.
    fn refuse(&self, py: Python<'_>, cause: &str) -> PyResult<()> {
        let (worker, caller) = self.call(py)?;
        let (worker, mut wait) = (worker.get(), SendWait::default());
        self.is_answered.store(true, Relaxed);
        run_steps(py, worker.wakeups(), |py| {
            worker.outbox.with(py, |outbox| {
                Ok(outbox.refuse_step(caller, cause.as_bytes(), &mut wait)?.map(drop))
            })
        })
    }

    /// Keeps the message unfinished past the next receive, until `finish` is called. Use it to hand work to other
    /// threads or tasks.
    fn hold(&self, py: Python<'_>) -> PyResult<()> {
        let (Some((worker, number)), None) = (&self.receiver, self.held.get()) else {
            return Ok(());
        };
        let Some(receipt) = worker
            .get()
            .inbox
            .visit(py, |open| open.kept.unfinished.remove(&mut open.inbox, *number))?
        else {
            return Err(failure(
                py,
                "finished",
                "this message is finished: hold it before the next receive",
            ));
        };
        let _ = self.held.set(Box::new(Held(Mutex::new(Some(receipt)))));
        Ok(())
    }

    /// Counts the message as finished now, from any thread. A queue then never gives it to another member.
    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        let Some((worker, number)) = &self.receiver else {
            return Ok(());
        };
        worker.get().inbox.visit(py, |open| {
            let receipt = self.held.get().and_then(|held| held.take());
            if let Some(receipt) =
                receipt.or_else(|| open.kept.unfinished.remove(&mut open.inbox, *number))
            {
                finish(&mut open.inbox, &receipt);
            }
        })
    }

    /// Whether it is a call that its handler has neither answered nor held for later.
    #[getter]
    fn _needs_answer(&self) -> bool {
        self.caller().is_some() && !self.is_answered.load(Relaxed) && self.held.get().is_none()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let (action, sender) = (self.action.bind(py).repr()?, quoted_name(py, &self.sender)?);
        let mut text = format!("<nearwire.Message {action} from {sender}");
        if let Some(group) = self.group() {
            text += &format!(" in {}", crate::reference::quoted(py, group)?);
        }
        text += &format!(", {} bytes", self.payload.as_bytes(py).len());
        if let Some(extras) = self.extras.as_ref().filter(|extras| !extras.blobs.is_empty()) {
            text += &format!(", blobs: {}", extras.blobs.len());
        }
        Ok(text + ">")
    }
}
