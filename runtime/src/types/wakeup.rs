//! Waits that are written once, as futures that need no runtime, and block a thread when asked to.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;

use crate::types::wait::Deadline;

/// Whom to wake when something has changed.
#[derive(Debug, Default)]
pub struct Wakeup(Mutex<Vec<Waker>>);

impl Wakeup {
    /// Call it before looking at the thing.
    pub fn register(&self, waker: &Waker) {
        /// Past so many, most have been cancelled. The others register again when they are woken.
        const MOST: usize = 1024;
        let mut wakers = self.0.lock();
        if !wakers.iter().any(|other| other.will_wake(waker)) {
            let stale =
                if wakers.len() >= MOST { std::mem::take(&mut *wakers) } else { Vec::new() };
            wakers.push(waker.clone());
            drop(wakers);
            for waker in stale {
                waker.wake();
            }
        }
    }

    /// Wakes all that have registered since the last call.
    pub fn wake(&self) {
        let wakers = std::mem::take(&mut *self.0.lock());
        for waker in wakers {
            waker.wake();
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// A waker that unparks the calling thread.
pub fn thread_waker() -> Waker {
    thread_local! {
        static WAKER: Waker = Arc::new(Unpark(thread::current())).into();
    }
    WAKER.try_with(Waker::clone).unwrap_or_else(|_| Arc::new(Unpark(thread::current())).into())
}

/// Gives nothing after `timeout`.
pub(crate) fn block_on<F: Future>(future: F, timeout: Duration) -> Option<F::Output> {
    let waker = thread_waker();
    let (mut future, deadline) = (pin!(future), Deadline::after(timeout));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        match deadline.remaining() {
            Some(Duration::ZERO) => return None,
            Some(remaining) => thread::park_timeout(remaining),
            None => thread::park(),
        }
    }
}
