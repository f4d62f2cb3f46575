//! The ways to wait without the GIL, all of which Ctrl-C ends.
//!
//! Python runs signal handlers only on its main thread, and only when asked. So a wait there is cut into slices.

use std::fmt::Display;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use nearwire::Error;
use nearwire::binding::{Look, Wakeups};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::arguments::Deadline;
use crate::errors::exception;
use crate::package::HANDLES_SIGNALS;

/// The longest that a signal waits for its handler.
pub(crate) const SLICE: Duration = Duration::from_millis(20);

/// Cuts one wait into slices, unless its thread runs no signal handlers and so can sleep through.
#[derive(Default)]
pub(crate) struct Slices {
    count: u32,
    sleeps_through: bool,
}

impl Slices {
    /// Runs the handlers of signals that have come during the last slice, and gives the length of the next.
    #[inline]
    pub fn next(&mut self, py: Python<'_>, deadline: Deadline) -> PyResult<Duration> {
        if self.count > 0 {
            py.check_signals()?;
        }
        self.count = self.count.saturating_add(1);
        // Asking takes Python code, which a short wait is spared.
        if self.count == 3 {
            self.sleeps_through = !HANDLES_SIGNALS.call(py, ())?.is_truthy()?;
        }
        let remaining = deadline.remaining();
        Ok(if self.sleeps_through { remaining } else { remaining.min(SLICE) })
    }
}

/// Takes [steps](nearwire::binding) until one finds what it is for.
#[inline(always)]
pub(crate) fn run_steps<T>(
    py: Python<'_>,
    wakeups: &Wakeups,
    mut step: impl FnMut(Python<'_>) -> PyResult<Look<T>>,
) -> PyResult<T> {
    match step(py)? {
        Look::Found(found) => Ok(found),
        Look::Later(_) => run_further_steps(py, wakeups, &mut step),
    }
}

#[cold]
fn run_further_steps<T>(
    py: Python<'_>,
    wakeups: &Wakeups,
    step: &mut dyn FnMut(Python<'_>) -> PyResult<Look<T>>,
) -> PyResult<T> {
    loop {
        let ticket = wakeups.ticket();
        match step(py)? {
            Look::Found(found) => return Ok(found),
            Look::Later(interval) => py.detach(|| wakeups.wait(ticket, interval.min(SLICE))),
        }
        py.check_signals()?;
    }
}

/// Fails if the worker's waits are to end.
pub(crate) fn check_not_stopped(py: Python<'_>, wakeups: &Wakeups) -> PyResult<()> {
    if wakeups.stop_handle().is_none_or(|handle| handle.is_stopped()) {
        return Err(exception(py, &Error::Stopped));
    }
    Ok(())
}

/// The pauses between looks at something that gives no wake-up.
pub(crate) struct Pauses {
    deadline: Deadline,
    wakeups: Wakeups,
    next: Duration,
}

impl Pauses {
    pub fn until(deadline: Deadline, wakeups: &Wakeups) -> Self {
        Self { deadline, wakeups: wakeups.clone(), next: Duration::from_micros(500) }
    }

    /// Gives nothing once the deadline has passed, and fails if the worker is stopped.
    pub fn next(&mut self, py: Python<'_>) -> PyResult<Option<Duration>> {
        check_not_stopped(py, &self.wakeups)?;
        let pause = self.next.min(self.deadline.remaining());
        self.next = (2 * self.next).min(SLICE);
        Ok((!pause.is_zero()).then_some(pause))
    }
}

/// Logs once that a wait, which may have no end, has become long.
pub(crate) struct LongWait(Option<Instant>);

impl LongWait {
    pub fn start() -> Self {
        Self(Some(Instant::now() + Duration::from_secs(2)))
    }

    pub fn warn_if_due(&mut self, what: impl Display) {
        if self.0.take_if(|due| Instant::now() >= *due).is_some() {
            tracing::warn!("still waiting, because {what}");
        }
    }
}

/// Runs a call of the runtime that may block for seconds and has no steps. Ctrl-C, or a failure of `check`, leaves it
/// to end on its own thread.
pub(crate) fn run_aside<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> T + Send + 'static,
    check: impl Fn() -> PyResult<()>,
) -> PyResult<T> {
    let (done, mut outcome) = mpsc::channel();
    let thread = thread::Builder::new().name("nearwire-aside".into());
    let thread = thread.spawn(move || drop(done.send(work())))?;
    loop {
        let borrowed = &mut outcome;
        match py.detach(move || borrowed.recv_timeout(SLICE)) {
            Err(mpsc::RecvTimeoutError::Timeout) => py.check_signals().and_then(|()| check())?,
            received => {
                if let Err(panic) = py.detach(|| thread.join()) {
                    std::panic::resume_unwind(panic);
                }
                return Ok(received.expect("a thread that does not panic sends its outcome"));
            }
        }
    }
}

type Step = Box<dyn FnMut(Python<'_>) -> PyResult<Look<Py<PyAny>>> + Send>;

/// Something to wait for, a step at a time. The package waits between the steps, on an event loop or by `run`.
#[pyclass(frozen, generic, module = "nearwire._native")]
pub(crate) struct Steps {
    /// Gone during a step, and after the last.
    step: Mutex<Option<Step>>,
    wakeups: Wakeups,
}

impl Steps {
    pub fn new<T: for<'py> IntoPyObject<'py>>(
        wakeups: &Wakeups,
        mut step: impl FnMut(Python<'_>) -> PyResult<Look<T>> + Send + 'static,
    ) -> Self {
        let step: Step = Box::new(move |py| match step(py)? {
            Look::Found(found) => found.into_py_any(py).map(Look::Found),
            Look::Later(interval) => Ok(Look::Later(interval)),
        });
        Self { step: Mutex::new(Some(step)), wakeups: wakeups.clone() }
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
    fn step(&self, py: Python<'_>) -> PyResult<(Option<f64>, Option<Py<PyAny>>)> {
        let mut step = self.take()?;
        match step(py)? {
            Look::Found(found) => Ok((None, Some(found))),
            Look::Later(interval) => {
                self.replace(Some(step));
                Ok((Some(interval.as_secs_f64()), None))
            }
        }
    }

    /// Takes all the steps, blocks between them, and gives the result.
    fn run(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        run_steps(py, &self.wakeups, self.take()?)
    }

    /// Takes no more steps, and lets go of all that they needed.
    fn abandon(&self) {
        drop(self.replace(None));
    }
}
