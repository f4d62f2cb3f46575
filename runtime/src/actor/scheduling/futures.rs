//! Futures that an actor waits for without holding a thread.

use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::{Arc, Weak};
use std::task::{self, Poll, Wake, Waker};

use crate::actor::cell::{Cell, Task, wake_if};
use crate::actor::delivery::{Callback, Input};
use crate::actor::{Actor, Context, Outcome};

pub(crate) struct Awaited<A: Actor> {
    /// The user's future, wrapped so that its output is a callback which handles the real output.
    future: Pin<Box<dyn Future<Output = Callback<A>> + Send>>,
    waker: Arc<FutureWaker<A>>,
}

/// Wakes a future by queueing a poll in its actor's mailbox.
struct FutureWaker<A: Actor> {
    actor: Weak<Cell<A>>,
    /// The future's key in the actor's table of futures.
    number: u64,
    /// Whether a poll is in the mailbox already, so that many wake-ups queue only one. AcqRel everywhere: a wake-up
    /// that finds this set relies on the queued poll, which must see what the waker wrote.
    is_poll_queued: AtomicBool,
}

impl<A: Actor> Wake for FutureWaker<A> {
    fn wake(self: Arc<Self>) {
        let was_queued = self.is_poll_queued.swap(true, AcqRel);
        if !was_queued && let Some(cell) = self.actor.upgrade() {
            let must_wake = cell.add_without_limit(Input::Poll(self.number)).unwrap_or(false);
            wake_if(must_wake, &(cell as Arc<dyn Task>));
        }
    }
}

impl<A: Actor> Context<'_, A> {
    /// Polls a future between this actor's messages, and has `then` handle its output. The future must not depend on a
    /// particular async runtime. Futures of the [state client](crate::state::Client), of an
    /// [`AlarmWatch`](crate::AlarmWatch) and of most channels are fine. The future is dropped with the actor, and the
    /// actor cannot move before the future is done.
    pub fn when_ready<T: Send + 'static>(
        &mut self,
        future: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut A, T, &mut Context<A>) -> Outcome + Send + 'static,
    ) {
        let future = Box::pin(async move {
            let output = future.await;
            Box::new(move |actor: &mut A, cx: &mut Context<A>| then(actor, output, cx))
                as Callback<A>
        });
        let number = self.cell.header.system.process().next_number();
        let waker = Arc::new(FutureWaker {
            actor: Arc::downgrade(self.cell),
            number,
            is_poll_queued: AtomicBool::new(false),
        });
        self.state.extras().futures.insert(number, Awaited { future, waker: waker.clone() });
        waker.wake();
    }

    /// Handles a queued poll. A future that is done already is ignored, because a waker can outlive its future.
    pub(crate) fn poll_future(&mut self, actor: &mut A, number: u64) -> Outcome {
        let futures = &mut self.state.extras().futures;
        let Some(Awaited { future, waker }) = futures.get_mut(&number) else {
            return Ok(());
        };
        waker.is_poll_queued.swap(false, AcqRel);
        let waker = Waker::from(waker.clone());
        match future.as_mut().poll(&mut task::Context::from_waker(&waker)) {
            Poll::Pending => Ok(()),
            Poll::Ready(callback) => {
                futures.remove(&number);
                callback(actor, self)
            }
        }
    }
}
