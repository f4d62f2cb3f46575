//! The ways to wait without the GIL, all of which Ctrl-C ends.
//!
//! Python runs signal handlers only on its main thread, and only when asked. So a wait there is cut into slices.

use std::fmt::Display;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nearwire::Error;
use nearwire::binding::{Look, Wakeups};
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
