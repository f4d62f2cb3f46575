//! Waiting for the runtime's futures: by parking a thread, or by an eventfd that an event loop watches.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use nearwire::binding::thread_waker;
use nearwire_shm::descriptor::open_eventfd;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::arguments::Deadline;
use crate::errors::failure;
use crate::waiting::Slices;

/// The runtime may keep a waker for long after its wait, so the waker does not keep the eventfd open.
struct WriteEventFd(Weak<OwnedFd>);

impl Wake for WriteEventFd {
    fn wake(self: Arc<Self>) {
        if let Some(descriptor) = self.0.upgrade() {
            // It fails only if the eventfd is readable already.
            let _ = nix::unistd::write(&*descriptor, &1_u64.to_ne_bytes());
        }
    }
}

/// An eventfd that is written when an operation that was polled with it may come further.
#[pyclass(frozen, module = "nearwire._native")]
pub(crate) struct LoopWaker {
    descriptor: Arc<OwnedFd>,
    waker: Waker,
}

#[pymethods]
impl LoopWaker {
    #[new]
    fn new() -> std::io::Result<Self> {
        let descriptor = Arc::new(open_eventfd()?);
        let waker = Arc::new(WriteEventFd(Arc::downgrade(&descriptor))).into();
        Ok(Self { descriptor, waker })
    }

    /// The eventfd, which is open for as long as this is held.
    fn fileno(&self) -> RawFd {
        self.descriptor.as_raw_fd()
    }
}

type Poller = Box<dyn FnMut(Python<'_>, &mut Context<'_>) -> PyResult<Poll<Py<PyAny>>> + Send>;

/// A future of the runtime, with a deadline. It starts at its first poll.
#[pyclass(frozen, generic, module = "nearwire._native")]
pub(crate) struct Operation {
    /// Gone during a poll, and after the last. The lock is taken only under the GIL.
    poller: Mutex<Option<Poller>>,
    deadline: Deadline,
    /// What an error says that it has waited for.
    awaited: &'static str,
}

impl Operation {
    pub fn new<T: for<'py> IntoPyObject<'py>>(
        awaited: &'static str,
        deadline: Deadline,
        mut poll: impl FnMut(Python<'_>, &mut Context<'_>) -> PyResult<Poll<T>> + Send + 'static,
    ) -> Self {
        let poller: Poller = Box::new(move |py, cx| match poll(py, cx)? {
            Poll::Ready(output) => output.into_py_any(py).map(Poll::Ready),
            Poll::Pending => Ok(Poll::Pending),
        });
        Self { poller: Mutex::new(Some(poller)), deadline, awaited }
    }

    fn replace(&self, poller: Option<Poller>) -> Option<Poller> {
        std::mem::replace(&mut self.poller.lock().expect("nothing panics under it"), poller)
    }

    fn take(&self) -> PyResult<Poller> {
        self.replace(None).ok_or_else(|| PyRuntimeError::new_err("this operation has ended"))
    }

    /// The time that is left. It fails if none is.
    fn remaining(&self, py: Python<'_>) -> PyResult<Duration> {
        match self.deadline.remaining() {
            Duration::ZERO => {
                Err(failure(py, "timed_out", &format!("timed out waiting for {}", self.awaited)))
            }
            remaining => Ok(remaining),
        }
    }
}

#[pymethods]
impl Operation {
    /// Polls once. Gives the seconds to wait at most before the next poll and None, or else 0 and the result.
    fn poll(
        &self,
        py: Python<'_>,
        waker: Option<&LoopWaker>,
    ) -> PyResult<(f64, Option<Py<PyAny>>)> {
        let mut poller = self.take()?;
        let waker = waker.map_or(Waker::noop(), |given| &given.waker);
        if let Poll::Ready(output) = poller(py, &mut Context::from_waker(waker))? {
            return Ok((0.0, Some(output)));
        }
        let remaining = self.remaining(py)?;
        self.replace(Some(poller));
        Ok((remaining.as_secs_f64(), None))
    }

    /// Blocks until the end, and gives the result.
    fn run(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let (mut poller, waker) = (self.take()?, thread_waker());
        let mut slices = Slices::default();
        loop {
            // A signal handler's own wait may use up this thread's wake-up, so handlers run before the poll.
            let slice = slices.next(py, self.deadline)?;
            if let Poll::Ready(output) = poller(py, &mut Context::from_waker(&waker))? {
                return Ok(output);
            }
            let pause = self.remaining(py)?.min(slice);
            py.detach(|| thread::park_timeout(pause));
        }
    }

    /// Cancels the future, unless it has ended.
    fn abandon(&self) {
        drop(self.replace(None));
    }
}
