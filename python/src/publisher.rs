//! Publishing to a group.

use nearwire::WhenFull;
use nearwire::binding::{Look, PublishWait, timed_out};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::arguments::{self, Deadline, amount, with_timeout};
use crate::errors::{OrRaise, exception};
use crate::guarded::Guarded;
use crate::log;
use crate::outgoing::{Arguments, Draft, Outgoing};
use crate::payload_type::Type;
use crate::pool::Pool;
use crate::steps::Steps;
use crate::waiting::{LongWait, Pauses, run_steps};
use crate::worker_state::WorkerState;

/// The part of `nearwire.Publisher` that is on the path of a message.
#[pyclass(frozen, subclass, module = "nearwire._native")]
pub(crate) struct Publisher {
    /// With it comes the pool for copies, since a publisher may outlast its worker's outbox.
    open: Guarded<(nearwire::Publisher, Pool)>,
    when_full: WhenFull,
    /// The inside of the worker that it publishes as.
    #[pyo3(get)]
    _state: Py<WorkerState>,
    /// The group that it publishes to.
    #[pyo3(get)]
    group: String,
}

/// One message on its way to a group.
struct Publishing {
    draft: Draft,
    when_full: WhenFull,
    wait: PublishWait,
}

impl Publishing {
    #[inline]
    fn new(draft: Draft, when_full: WhenFull) -> Self {
        Self { draft, when_full, wait: PublishWait::default() }
    }

    #[inline(always)]
    fn step(&mut self, py: Python<'_>, publisher: &Publisher) -> PyResult<Look<usize>> {
        let pool = || publisher.open.with(py, |(_, pool)| Ok(pool.clone()));
        if let Look::Later(interval) = self.draft.attach(py, self.when_full, pool)? {
            return Ok(Look::Later(interval));
        }
        let (envelope, payload) = (self.draft.envelope(), self.draft.payload());
        publisher.open.with_copy_of(py, payload.len(), |(publisher, _)| {
            publisher.publish_step(envelope, payload, self.when_full, &mut self.wait)
        })
    }
}

#[pymethods]
impl Publisher {
    #[new]
    fn new(
        py: Python<'_>,
        worker: Py<WorkerState>,
        group: String,
        history: i64,
        keep_latest: bool,
        when_full: &str,
    ) -> PyResult<Self> {
        let (when_full, pool) = (arguments::when_full(py, when_full)?, worker.get().pool(py)?);
        let builder = worker.get().outbox.with(py, |outbox| Ok(outbox.publisher(&group)))?;
        let builder = builder.history(amount(py, "history", history)?).when_full(when_full);
        let builder = if keep_latest { builder.keep_latest() } else { builder };
        let publisher = py.detach(|| builder.open()).or_raise(py)?;
        Ok(Self {
            open: Guarded::new("publisher", (publisher, pool)),
            when_full,
            _state: worker,
            group,
        })
    }

    /// Sends a message to each subscriber that wants it, and gives how many that were. A queue counts as one.
    ///
    /// The arguments are those of `Worker.send`. A message that raises TimeoutError or Full has reached no one.
    #[pyo3(signature = (action, payload=None, *, arrays=None, blobs=None, flag=0, priority=2, r#type=None, timeout=None))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn publish(
        &self,
        py: Python<'_>,
        action: PyBackedStr,
        payload: Option<&Bound<'_, PyAny>>,
        arrays: Option<&Bound<'_, PyAny>>,
        blobs: Option<&Bound<'_, PyAny>>,
        flag: i64,
        priority: i64,
        r#type: Option<&Type>,
        timeout: Option<f64>,
    ) -> PyResult<usize> {
        let (action, when_full) = (Some(action), with_timeout(py, self.when_full, timeout)?);
        let arguments =
            Arguments { action, payload, arrays, blobs, flag, priority, declared: r#type };
        let mut publishing = Publishing::new(Draft::new(py, arguments)?, when_full);
        run_steps(py, self._state.get().wakeups(), |py| publishing.step(py, self))
    }

    /// How many subscribe now.
    #[getter]
    fn subscribers(&self, py: Python<'_>) -> PyResult<usize> {
        self.open.with(py, |(publisher, _)| publisher.subscribers())
    }

    /// How many messages were dropped, counted for each subscriber.
    #[getter]
    fn dropped(&self, py: Python<'_>) -> PyResult<u64> {
        self.open.with(py, |(publisher, _)| Ok(publisher.dropped()))
    }

    /// How many messages the group's queues have yet to finish.
    #[getter]
    fn unfinished(&self, py: Python<'_>) -> PyResult<usize> {
        self.open.with(py, |(publisher, _)| publisher.unfinished())
    }

    /// How many messages go to no further member of a queue, because each has ended three.
    #[getter]
    fn set_aside(&self, py: Python<'_>) -> PyResult<u64> {
        self.open.with(py, |(publisher, _)| Ok(publisher.set_aside()))
    }

    /// Whether the publisher has been closed.
    #[getter]
    fn closed(&self, py: Python<'_>) -> bool {
        self.open.is_closed(py)
    }

    /// The steps of `publish`.
    fn _publish_steps(
        this: Py<Self>,
        py: Python<'_>,
        message: &mut Outgoing,
        timeout: Option<f64>,
    ) -> PyResult<Steps> {
        let when_full = with_timeout(py, this.get().when_full, timeout)?;
        let mut publishing = Publishing::new(message.take()?, when_full);
        let wakeups = this.get()._state.get().wakeups().clone();
        Ok(Steps::of_worker(&wakeups, move |py| publishing.step(py, this.get())))
    }

    /// The steps of `wait_for_subscribers`.
    fn _subscriber_steps(
        this: Py<Self>,
        py: Python<'_>,
        count: i64,
        timeout: Option<f64>,
    ) -> PyResult<Steps> {
        let (count, wakeups) =
            (amount(py, "count", count)?, this.get()._state.get().wakeups().clone());
        let mut pauses = Pauses::until(Deadline::after(py, timeout)?, &wakeups);
        Ok(Steps::of_worker(&wakeups, move |py| {
            let subscribers = this.get().subscribers(py)?;
            if subscribers >= count {
                return Ok(Look::Found(subscribers));
            }
            let worker = &this.get()._state.get().reference;
            let too_few = || exception(py, &timed_out("more subscribers to the publisher", worker));
            pauses.next(py)?.map(Look::Later).ok_or_else(too_few)
        }))
    }

    /// The steps of `wait_for_queues`.
    fn _queue_steps(this: Py<Self>, py: Python<'_>, timeout: Option<f64>) -> PyResult<Steps> {
        let (deadline, mut wait) = (Deadline::after(py, timeout)?, PublishWait::default());
        let wakeups = this.get()._state.get().wakeups().clone();
        let mut long = LongWait::start();
        Ok(Steps::of_worker(&wakeups, move |py| {
            let Self { open, group, .. } = this.get();
            long.warn_if_due(format_args!(
                "the queues of {group:?} have not finished all its messages"
            ));
            open.with(py, |(publisher, _)| {
                publisher.wait_for_queues_step(deadline.remaining(), &mut wait)
            })
        }))
    }

    /// Closes the publisher without waiting for its queues.
    fn _close(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| drop(self.open.close()));
        log::flush(py)
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        drop(self.open.close());
        Python::try_attach(log::flush_if_exiting);
    }
}
