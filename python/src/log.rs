//! The runtime's warnings, as records of the logger `nearwire`.
//!
//! A warning may come on any thread and under any lock, where Python code must not run. So it is queued, and a thread
//! that lives only for that logs it.

use std::collections::VecDeque;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use nearwire_shm::fork::PerProcess;
use pyo3::prelude::*;

use crate::package::LOG_WARNING;

/// While so many warnings wait for a handler that blocks, further ones are left out.
const MAX_WAITING: usize = 1024;

#[derive(Default)]
struct Queue {
    texts: VecDeque<String>,
    thread: Option<JoinHandle<()>>,
    is_thread_serving: bool,
    /// Set once the interpreter is about to end, after which no new thread may enter it.
    is_exiting: bool,
}

fn queue() -> MutexGuard<'static, Queue> {
    static QUEUE: PerProcess<Mutex<Queue>> = PerProcess::new();
    QUEUE.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes one whole warning with each write.
struct Writer;

impl io::Write for Writer {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let mut queue = queue();
        if queue.texts.len() < MAX_WAITING {
            queue.texts.push_back(String::from_utf8_lossy(text).trim().into());
        }
        if !queue.is_thread_serving && !queue.is_exiting {
            queue.thread = Some(thread::Builder::new().name("nearwire-log".into()).spawn(serve)?);
            queue.is_thread_serving = true;
        }
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn serve() {
    loop {
        let has_logged = Python::try_attach(flush_with_no_caller).is_some();
        let mut queue = queue();
        if queue.texts.is_empty() || !has_logged {
            queue.is_thread_serving = false;
            return;
        }
    }
}

/// Has the runtime's warnings come here. The extension has its own copy of `tracing`, so no one else's are taken.
pub(crate) fn start() {
    let subscriber = tracing_subscriber::fmt()
        .with_writer(|| Writer)
        .with_max_level(tracing::Level::WARN)
        .log_internal_errors(false)
        .with_ansi(false)
        .without_time()
        .with_level(false)
        .with_target(false);
    // It fails only if the module has been imported before.
    let _ = subscriber.try_init();
}

/// Logs the warnings that wait, on this thread.
pub(crate) fn flush(py: Python<'_>) -> PyResult<()> {
    loop {
        let Some(text) = queue().texts.pop_front() else { return Ok(()) };
        warn(py, &text)?;
    }
}

fn flush_with_no_caller(py: Python<'_>) {
    while let Err(error) = flush(py) {
        error.write_unraisable(py, None);
    }
}

/// Logs a warning at once. No lock may be held. The error may be that of a signal's handler, such as Ctrl-C's.
pub(crate) fn warn(py: Python<'_>, text: &str) -> PyResult<()> {
    LOG_WARNING.call(py, (text,)).map(drop)
}

/// For a destructor: logs the warnings that wait, if no thread will.
pub(crate) fn flush_if_exiting(py: Python<'_>) {
    let is_exiting = queue().is_exiting;
    if is_exiting {
        // A destructor may run while an exception is being raised.
        let raised = PyErr::take(py);
        flush_with_no_caller(py);
        if let Some(raised) = raised {
            raised.restore(py);
        }
    }
}

/// Ends the thread, before the interpreter ends.
pub(crate) fn stop(py: Python<'_>) -> PyResult<()> {
    let thread = {
        let mut queue = queue();
        queue.is_exiting = true;
        queue.thread.take()
    };
    if let Some(thread) = thread {
        let _ = py.detach(|| thread.join());
    }
    flush(py)
}
