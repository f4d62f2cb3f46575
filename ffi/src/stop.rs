//! Stopping a handle that the woken thread may close at once.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use nearwire::StopHandle;

use crate::status::nw_status;

pub(crate) struct Stopper {
    handle: StopHandle,
    /// How many stops are under way.
    stopping: AtomicU32,
}

impl Stopper {
    pub(crate) fn new(handle: StopHandle) -> Self {
        Self { handle, stopping: AtomicU32::new(0) }
    }

    /// The body of every function that stops. It leaves the last error alone, as a signal handler must.
    pub(crate) fn stop(stopper: Option<&Self>) -> nw_status {
        stopper.map_or(nw_status::NW_INVALID, |stopper| {
            // Relaxed: the stop is a release, which publishes this to whoever it wakes.
            stopper.stopping.fetch_add(1, Relaxed);
            stopper.handle.stop();
            // Release: pairs with `take`.
            stopper.stopping.fetch_sub(1, Release);
            nw_status::NW_OK
        })
    }

    pub(crate) fn resume(&self) {
        self.handle.resume();
    }
}

/// Takes a handle back from C, once no stop is using it.
///
/// # Safety
///
/// `handle` is null, or a box that the caller gives up and that nothing but a stop is using.
pub(crate) unsafe fn take<T>(handle: *mut T, stopper: fn(&T) -> &Stopper) -> Option<Box<T>> {
    // SAFETY: the caller's promise. Acquire: pairs with `Stopper::stop`.
    while stopper(unsafe { handle.as_ref() }?).stopping.load(Acquire) > 0 {
        std::thread::yield_now();
    }
    // SAFETY: likewise, and the stops have ended.
    Some(unsafe { Box::from_raw(handle) })
}
