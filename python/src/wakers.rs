//! Sleeping between steps until a `Waker` is woken: by parking a thread, or on an eventfd.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::thread;
use std::time::Duration;

use nearwire::binding::{Look, thread_waker};
use nearwire_shm::descriptor::open_eventfd;
use nix::poll::{PollFd, PollFlags, ppoll};
use pyo3::prelude::*;

use crate::arguments::Deadline;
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

/// An eventfd that is written when the steps that were taken with it may come further.
#[pyclass(frozen, module = "nearwire._native")]
pub(crate) struct DescriptorWaker {
    descriptor: Arc<OwnedFd>,
    pub waker: Waker,
}

#[pymethods]
impl DescriptorWaker {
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

/// A step that has the waker woken when the next may come further.
pub(crate) type WakingStep<'a, T> = &'a mut dyn FnMut(Python<'_>, &Waker) -> PyResult<Look<T>>;

/// Takes steps until one finds what it is for, and parks the thread between them.
pub(crate) fn run_parking<T>(py: Python<'_>, step: WakingStep<'_, T>) -> PyResult<T> {
    run(py, step, &thread_waker(), thread::park_timeout)
}

/// The same, but a step is also due whenever the descriptor is readable.
pub(crate) fn run_polling<T>(
    py: Python<'_>,
    descriptor: &OwnedFd,
    step: WakingStep<'_, T>,
) -> PyResult<T> {
    let DescriptorWaker { descriptor: woken, waker } = DescriptorWaker::new()?;
    run(py, step, &waker, |pause| {
        let mut polled = [descriptor, &*woken].map(|fd| PollFd::new(fd.as_fd(), PollFlags::POLLIN));
        // Each outcome of either call means "look again".
        let _ = ppoll(&mut polled, Some(pause.into()), None);
        if polled[1].any() == Some(true) {
            let _ = nix::unistd::read(&*woken, &mut [0; 8]);
        }
    })
}

fn run<T>(
    py: Python<'_>,
    step: WakingStep<'_, T>,
    waker: &Waker,
    sleep: impl Fn(Duration) + Sync,
) -> PyResult<T> {
    let mut slices = Slices::default();
    loop {
        // A signal handler's own wait may use up this thread's wake-up, so handlers run before the step.
        let slice = slices.next(py, Deadline::NEVER)?;
        match step(py, waker)? {
            Look::Found(found) => return Ok(found),
            Look::Later(interval) => py.detach(|| sleep(interval.min(slice))),
        }
    }
}
