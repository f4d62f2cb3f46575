//! A wait as an object, which a thread can run or a task can await.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use nearwire::binding::{Look, Wakeups};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::arguments::Deadline;
use crate::errors::failure;
use crate::waiting::run_steps;
use crate::wakers::{DescriptorWaker, run_parking, run_polling};

type Step = Box<dyn FnMut(Python<'_>, &Waker) -> PyResult<Look<Py<PyAny>>> + Send>;

/// What ends the sleep between two steps early.
pub(crate) enum WokenBy {
    /// A worker's wake-ups, as for room, a reply or the blob budget.
    Worker(Wakeups),
    /// The waker that the last step was given.
    Waker,
    /// That waker, or a descriptor's being readable.
    WakerOrDescriptor(Arc<OwnedFd>),
}

/// Something to wait for, a step at a time. The package waits between the steps, on an event loop or by `run`.
#[pyclass(frozen, generic, module = "nearwire._native")]
pub(crate) struct Steps {
    /// Gone during a step, and after the last. The lock is taken only under the GIL.
    step: Mutex<Option<Step>>,
    woken_by: WokenBy,
}

impl Steps {
    pub fn new<T: for<'py> IntoPyObject<'py>>(
        woken_by: WokenBy,
        mut step: impl FnMut(Python<'_>, &Waker) -> PyResult<Look<T>> + Send + 'static,
    ) -> Self {
        let step: Step = Box::new(move |py, waker| match step(py, waker)? {
            Look::Found(found) => found.into_py_any(py).map(Look::Found),
            Look::Later(interval) => Ok(Look::Later(interval)),
        });
        Self { step: Mutex::new(Some(step)), woken_by }
    }

    /// The steps of one of a worker's own waits.
    pub fn of_worker<T: for<'py> IntoPyObject<'py>>(
        wakeups: &Wakeups,
        mut step: impl FnMut(Python<'_>) -> PyResult<Look<T>> + Send + 'static,
    ) -> Self {
        Self::new(WokenBy::Worker(wakeups.clone()), move |py, _| step(py))
    }

    /// The steps that poll one of the runtime's futures. At the deadline, an error says what was `awaited`.
    pub fn of_future<T: for<'py> IntoPyObject<'py>>(
        awaited: &'static str,
        deadline: Deadline,
        mut poll: impl FnMut(Python<'_>, &mut Context<'_>) -> PyResult<Poll<T>> + Send + 'static,
    ) -> Self {
        Self::new(WokenBy::Waker, move |py, waker| {
            if let Poll::Ready(output) = poll(py, &mut Context::from_waker(waker))? {
                return Ok(Look::Found(output));
            }
            match deadline.remaining() {
                Duration::ZERO => {
                    Err(failure(py, "timed_out", &format!("timed out waiting for {awaited}")))
                }
                remaining => Ok(Look::Later(remaining)),
            }
        })
    }

    fn replace(&self, step: Option<Step>) -> Option<Step> {
        std::mem::replace(&mut self.step.lock().expect("nothing panics under it"), step)
    }

    fn take(&self) -> PyResult<Step> {
        self.replace(None).ok_or_else(|| PyRuntimeError::new_err("these steps have been taken"))
    }
}

#[pymethods]
impl Steps {
    /// Takes one step. Gives the seconds to wait at most before the next and None, or else None and the result.
    #[pyo3(signature = (waker=None))]
    fn step(
        &self,
        py: Python<'_>,
        waker: Option<&DescriptorWaker>,
    ) -> PyResult<(Option<f64>, Option<Py<PyAny>>)> {
        let mut step = self.take()?;
        match step(py, waker.map_or(Waker::noop(), |given| &given.waker))? {
            Look::Found(found) => Ok((None, Some(found))),
            Look::Later(interval) => {
                self.replace(Some(step));
                Ok((Some(interval.as_secs_f64()), None))
            }
        }
    }

    /// A descriptor that is readable when a step is due, or None. It is open for as long as this is held.
    #[getter]
    fn descriptor(&self) -> Option<RawFd> {
        match &self.woken_by {
            WokenBy::WakerOrDescriptor(descriptor) => Some(descriptor.as_raw_fd()),
            WokenBy::Worker(_) | WokenBy::Waker => None,
        }
    }

    /// Takes all the steps, blocks between them, and gives the result.
    fn run(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let mut step = self.take()?;
        match &self.woken_by {
            WokenBy::Worker(wakeups) => run_steps(py, wakeups, |py| step(py, Waker::noop())),
            WokenBy::Waker => run_parking(py, &mut step),
            WokenBy::WakerOrDescriptor(descriptor) => run_polling(py, descriptor, &mut step),
        }
    }

    /// Takes no more steps, and lets go of all that they needed.
    fn abandon(&self) {
        drop(self.replace(None));
    }
}
