//! The methods of a worker.

use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use nearwire::binding::{Look, SendWait, Subscriptions};
use nearwire::{Error, Subscription, WhenFull};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::arguments::{self, Deadline, amount, duration, with_timeout};
use crate::blob::pages_to_python;
use crate::calls::Call;
use crate::domain::Domain;
use crate::errors::{OrRaise, closed, exception, failure};
use crate::message::Message;
use crate::outgoing::{Arguments, Draft, Outgoing};
use crate::package::ENDS_ITERATION;
use crate::payload_type::Type;
use crate::reference::{Reference, Target, quoted_name};
use crate::steps::Steps;
use crate::waiting::{Pauses, run_aside, run_steps};
use crate::worker_state::WorkerState;
use crate::{log, receiving};

/// The part of `nearwire.Worker` that needs no event loop.
#[pyclass(frozen, subclass, module = "nearwire._native")]
pub(crate) struct Worker {
    /// The inside of the worker.
    #[pyo3(get)]
    _state: Py<WorkerState>,
}

/// One message on its way to a worker.
struct Sending {
    target: Target,
    draft: Draft,
    when_full: WhenFull,
    wait: SendWait,
}

impl Sending {
    #[inline]
    fn new(target: Target, draft: Draft, when_full: WhenFull) -> Self {
        Self { target, draft, when_full, wait: SendWait::default() }
    }

    /// The last step gives the message's sequence number, unless it was dropped.
    #[inline(always)]
    fn step(&mut self, py: Python<'_>, worker: &WorkerState) -> PyResult<Look<Option<u64>>> {
        let Self { target, draft, when_full, wait } = self;
        let look = worker.step(py, draft, *when_full, |outbox, envelope, payload| {
            outbox.to(target.get())?.when_full(*when_full).send_step(envelope, payload, wait)
        })?;
        Ok(look.map(|sent| (!sent.is_dropped()).then(|| sent.sequence())))
    }
}

impl Worker {
    #[inline]
    fn state(&self) -> &WorkerState {
        self._state.get()
    }

    /// Runs a change that may wait for publishers, or for a bridge.
    fn change_subscriptions<T: Send + 'static>(
        &self,
        py: Python<'_>,
        change: impl FnOnce(&Subscriptions) -> nearwire::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let subscriptions = self.state().outbox.with(py, |outbox| Ok(Subscriptions::of(outbox)))?;
        let state = self._state.clone_ref(py);
        let change = move || state.get().change_subscriptions(&subscriptions, change);
        let check_open = || if self.closed() { Err(closed(py, "worker")) } else { Ok(()) };
        let outcome = run_aside(py, change, check_open)?;
        outcome.ok_or_else(|| closed(py, "worker"))?.or_raise(py)
    }
}

#[pymethods]
impl Worker {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new(
        py: Python<'_>,
        domain: &Domain,
        name: Option<&str>,
        wait: &str,
        node: Option<i64>,
        placement: &str,
        ring_bytes: i64,
        huge_pages: bool,
        send_times: bool,
        raise_notices: bool,
    ) -> PyResult<Self> {
        let mut builder = name
            .map_or_else(|| domain.0.unnamed(), |name| domain.0.worker(name))
            .wait(arguments::wait(py, wait)?)
            .ring_bytes(amount(py, "ring_bytes", ring_bytes)?)
            .huge_pages(huge_pages)
            .send_times(send_times);
        if let Some(placement) = arguments::placement(py, node, placement)? {
            builder = builder.placement(placement);
        }
        let worker = py.detach(|| builder.open()).or_raise(py)?;
        log::flush(py)?;
        Ok(Self { _state: Py::new(py, WorkerState::new(worker, raise_notices))? })
    }

    /// This opening of the worker. Others can send to it, even if the worker has no name.
    #[getter]
    fn reference(&self) -> Reference {
        Reference(self.state().reference.clone())
    }

    /// The worker's name, or None.
    #[getter]
    fn name(&self) -> Option<&str> {
        self.state().reference.address().map(|address| address.worker())
    }

    /// Whether the worker has been closed, or belongs to the parent of a fork.
    #[getter]
    fn closed(&self) -> bool {
        self.state().is_closed()
    }

    /// Sends a message to a name or a reference. Once this returns, the message outlives this process.
    ///
    /// `payload` is any buffer, a str, a record of a `Type`, or what `cbor` or `pickled` gives. `type` declares a
    /// type for plain bytes. `arrays` and `blobs` go with no copy if they are in shared memory, and are read-only from
    /// then on. Others are copied once. `priority` is 0 (first) to 3.
    ///
    /// If the receiver's ring is full, `when_full` chooses: "wait" for up to `timeout` seconds, "fail" with Full, or
    /// "drop" the message. Gives the message's sequence number, or None if it was dropped.
    #[pyo3(signature = (to, action, payload=None, *, arrays=None, blobs=None, flag=0, priority=2, r#type=None, when_full="wait", timeout=None))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn send(
        &self,
        py: Python<'_>,
        to: Target,
        action: PyBackedStr,
        payload: Option<&Bound<'_, PyAny>>,
        arrays: Option<&Bound<'_, PyAny>>,
        blobs: Option<&Bound<'_, PyAny>>,
        flag: i64,
        priority: i64,
        r#type: Option<&Type>,
        when_full: &str,
        timeout: Option<f64>,
    ) -> PyResult<Option<u64>> {
        let when_full = with_timeout(py, arguments::when_full(py, when_full)?, timeout)?;
        let arguments = Arguments {
            action: Some(action),
            payload,
            arrays,
            blobs,
            flag,
            priority,
            declared: r#type,
        };
        let mut sending = Sending::new(to, Draft::new(py, arguments)?, when_full);
        run_steps(py, self.state().wakeups(), |py| sending.step(py, self.state()))
    }

    /// Sends a message as `send` does, and gives its reply.
    ///
    /// It raises TimeoutError after `timeout` seconds, Unanswered at once if the callee ends, and Refused if it refuses.
    #[pyo3(signature = (to, action, payload=None, *, arrays=None, blobs=None, flag=0, priority=2, r#type=None, timeout=None))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn call(
        &self,
        py: Python<'_>,
        to: Target,
        action: PyBackedStr,
        payload: Option<&Bound<'_, PyAny>>,
        arrays: Option<&Bound<'_, PyAny>>,
        blobs: Option<&Bound<'_, PyAny>>,
        flag: i64,
        priority: i64,
        r#type: Option<&Type>,
        timeout: Option<f64>,
    ) -> PyResult<Py<Message>> {
        let deadline = Deadline::after(py, timeout)?;
        let arguments = Arguments {
            action: Some(action),
            payload,
            arrays,
            blobs,
            flag,
            priority,
            declared: r#type,
        };
        let steps =
            Call::steps(self._state.bind(py), (to, Draft::new(py, arguments)?), deadline, None)?;
        run_steps(py, self.state().wakeups(), steps)?.wait(py)
    }

    /// Waits for the next message, and raises TimeoutError after `timeout` seconds.
    ///
    /// It first finishes the message that this thread received last. It raises Ending when a monitored worker ends.
    #[pyo3(signature = (timeout=None))]
    fn recv(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<Message>> {
        receiving::recv(self._state.bind(py), timeout)
    }

    /// As `recv`, but gives None rather than wait.
    fn try_recv(&self, py: Python<'_>) -> PyResult<Option<Py<Message>>> {
        receiving::try_recv(self._state.bind(py))
    }

    fn __iter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().state().inbox.visit(this.py(), |_| ())?;
        Ok(this)
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Py<Message>>> {
        match receiving::recv(self._state.bind(py), None) {
            Ok(message) => Ok(Some(message)),
            Err(error) if ENDS_ITERATION.call(py, (error.value(py),))?.is_truthy()? => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A descriptor for `select` and the like, which is readable while there may be a message.
    ///
    /// When it is, call `try_recv` until that gives None. Never read or close it.
    fn fileno(&self, py: Python<'_>) -> PyResult<RawFd> {
        self.state()
            .inbox
            .visit(py, |open| open.inbox.descriptor().map(|fd| fd.as_raw_fd()))?
            .or_raise(py)
    }

    /// Has a receive raise Ending when another worker ends, after all that it sent here. Gives its reference.
    fn monitor(&self, py: Python<'_>, worker: Target) -> PyResult<Reference> {
        self.state().outbox.with(py, |outbox| outbox.monitor(worker.get())).map(Reference)
    }

    /// Ends a monitor.
    fn unmonitor(&self, py: Python<'_>, worker: &Reference) -> PyResult<()> {
        self.state().outbox.with(py, |outbox| outbox.unmonitor(&worker.0))
    }

    /// Ties this worker to another, and gives that one's reference.
    ///
    /// If either ends for any reason but "normal", the other's receive raises Exited, unless it traps exits.
    fn link(&self, py: Python<'_>, worker: Target) -> PyResult<Reference> {
        self.state().outbox.with(py, |outbox| outbox.link(worker.get())).map(Reference)
    }

    /// Ends a link, for both sides.
    fn unlink(&self, py: Python<'_>, worker: &Reference) -> PyResult<()> {
        self.state().outbox.with(py, |outbox| outbox.unlink(&worker.0))
    }

    /// Asks a worker to exit. The reason is "normal", "shutdown", "killed", or "failed" with a `cause`.
    #[pyo3(signature = (worker, reason="shutdown", cause=""))]
    fn exit(&self, py: Python<'_>, worker: Target, reason: &str, cause: &str) -> PyResult<()> {
        let reason = arguments::reason(py, reason, cause)?;
        self.state().outbox.with(py, |outbox| outbox.exit(worker.get(), reason))
    }

    /// Has the ends of linked workers, and exit requests other than "killed", raise Ending and not Exited.
    #[pyo3(signature = (traps=true))]
    fn trap_exits(&self, py: Python<'_>, traps: bool) -> PyResult<()> {
        self.state().outbox.with(py, |outbox| {
            outbox.trap_exits(traps);
            Ok(())
        })
    }

    /// Ends the worker's waits, from another thread or a signal handler. Nothing is lost.
    ///
    /// Until `resume`, a loop over the worker ends, and any other wait raises Stopped.
    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        self.state().stop(py)
    }

    /// Lets the worker wait again after `stop`.
    fn resume(&self, py: Python<'_>) -> PyResult<()> {
        self.state().inbox.visit(py, |open| open.stop.resume())
    }

    /// Asks the kernel on which NUMA nodes the ring to another worker lies. It makes the ring, at its full size.
    #[pyo3(signature = (to, priority=2))]
    fn pages<'py>(
        &self,
        py: Python<'py>,
        to: Target,
        priority: i64,
    ) -> PyResult<Bound<'py, PyAny>> {
        let priority = arguments::priority(py, priority)?;
        let pages = self
            .state()
            .outbox
            .with(py, |outbox| outbox.to(to.get())?.when_full(WhenFull::Fail).pages(priority))?;
        pages_to_python(py, &pages)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let closed = if self.closed() { ", closed" } else { "" };
        Ok(format!("<nearwire.Worker {}{closed}>", quoted_name(py, &self.state().reference)?))
    }

    /// The name and the rendezvous of the worker's domain.
    fn _locate(&self, py: Python<'_>) -> PyResult<(String, PathBuf)> {
        let domain = self.state().outbox.with(py, |outbox| Ok(outbox.domain().clone()))?;
        Ok((domain.name().into(), domain.rendezvous().into()))
    }

    /// The steps of `send`.
    fn _send_steps(
        &self,
        py: Python<'_>,
        to: Target,
        message: &mut Outgoing,
        when_full: &str,
        timeout: Option<f64>,
    ) -> PyResult<Steps> {
        let when_full = with_timeout(py, arguments::when_full(py, when_full)?, timeout)?;
        let (mut sending, state) =
            (Sending::new(to, message.take()?, when_full), self._state.clone_ref(py));
        Ok(Steps::of_worker(self.state().wakeups(), move |py| sending.step(py, state.get())))
    }

    /// The steps that send a call. Any thread may call `on_answer`, once.
    fn _call_steps(
        &self,
        py: Python<'_>,
        to: Target,
        message: &mut Outgoing,
        timeout: Option<f64>,
        on_answer: Py<PyAny>,
    ) -> PyResult<Steps> {
        let (state, deadline) = (self._state.bind(py), Deadline::after(py, timeout)?);
        let steps = Call::steps(state, (to, message.take()?), deadline, Some(on_answer))?;
        Ok(Steps::of_worker(self.state().wakeups(), steps))
    }

    /// The steps of `wait_for`.
    fn _wait_for_steps(
        &self,
        py: Python<'_>,
        worker: Target,
        timeout: Option<f64>,
    ) -> PyResult<Steps> {
        let state = self._state.clone_ref(py);
        let mut pauses = Pauses::until(Deadline::after(py, timeout)?, self.state().wakeups());
        Ok(Steps::of_worker(self.state().wakeups(), move |py| {
            let domain = state.get().outbox.with(py, |outbox| Ok(outbox.domain().clone()))?;
            match py.detach(|| domain.find(worker.get())) {
                Ok(found) => Ok(Look::Found(Reference(found))),
                Err(error @ (Error::NotFound { .. } | Error::Unreachable { .. })) => {
                    let timed_out =
                        || failure(py, "timed_out", &format!("timed out, because {error}"));
                    pauses.next(py)?.map(Look::Later).ok_or_else(timed_out)
                }
                Err(error) => Err(exception(py, &error)),
            }
        }))
    }

    /// Subscribes, with the arguments of `subscribe`.
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn _subscribe(
        &self,
        py: Python<'_>,
        group: String,
        is_pattern: bool,
        filter: String,
        lossy: Option<i64>,
        latest: bool,
        queue: Option<String>,
        prefetch: Option<i64>,
        timeout: f64,
    ) -> PyResult<()> {
        let depth = lossy.map(|depth| amount(py, "lossy", depth)).transpose()?;
        let prefetch = prefetch.map(|prefetch| amount(py, "prefetch", prefetch)).transpose()?;
        let timeout = duration(py, timeout)?;
        self.change_subscriptions(py, move |subscriptions| {
            let scope = if is_pattern { Subscription::matching } else { Subscription::new };
            let mut subscription = scope(&group).filter(&filter).timeout(timeout);
            if let Some(depth) = depth {
                subscription = subscription.lossy(depth);
            }
            if latest {
                subscription = subscription.latest();
            }
            if let Some(queue) = &queue {
                subscription = subscription.queue(queue);
            }
            if let Some(prefetch) = prefetch {
                subscription = subscription.prefetch(prefetch);
            }
            subscriptions.subscribe(subscription)
        })
    }

    /// Ends a subscription, and says whether there was one.
    fn _unsubscribe(&self, py: Python<'_>, group: String, is_pattern: bool) -> PyResult<bool> {
        let unsubscribe = if is_pattern {
            Subscriptions::unsubscribe_matching
        } else {
            Subscriptions::unsubscribe
        };
        self.change_subscriptions(py, move |subscriptions| unsubscribe(subscriptions, &group))
    }

    /// Closes the worker. With no reason, others hear the one that an exit has set, or else "normal".
    fn _close(&self, py: Python<'_>, reason: Option<&str>, cause: &str) -> PyResult<()> {
        let reason = reason.map(|reason| arguments::reason(py, reason, cause)).transpose()?;
        self.state().is_closed_by_program.store(true, Relaxed);
        self.state().close(py, reason);
        if let Some(calls) = self.state().calls().filter(|_| !self.state().is_inherited()) {
            calls.stop_all(py)?;
        }
        log::flush(py)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        Python::try_attach(|py| self.state().close_as_garbage(py));
    }
}
