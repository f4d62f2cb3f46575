//! How a thread or an async task that is no actor waits for the answer to its call.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::calls::{Answer, Waiter, decode_answer};
use crate::actor::Payload;
use crate::actor::addr::Destination;
use crate::actor::system_state::SystemState;
use crate::{Reference, Result};

/// Carries one answer to a blocked thread or to a future.
#[derive(Default)]
pub(crate) struct Oneshot {
    state: Mutex<OneshotState>,
    filled: Condvar,
}

#[derive(Default)]
struct OneshotState {
    answer: Option<Answer>,
    waker: Option<Waker>,
}

impl Oneshot {
    pub(super) fn fill(&self, answer: Answer) {
        let mut state = self.state.lock();
        state.answer = Some(answer);
        let waker = state.waker.take();
        drop(state);
        self.filled.notify_one();
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

/// A call that has been sent: [`wait`](Self::wait) for its reply, or await it on any runtime.
///
/// # Cancelling
///
/// Dropping the call has the reply dropped too. The callee still gets the message.
#[must_use = "the reply is dropped with it"]
pub struct Call<R> {
    system: Arc<SystemState>,
    /// `None` if the call could not be sent, or has been waited for.
    number: Option<u64>,
    oneshot: Arc<Oneshot>,
    reply: PhantomData<fn() -> R>,
}

impl<R: Payload> Call<R> {
    pub(crate) fn start(
        system: &Arc<SystemState>,
        destination: &Destination,
        timeout: Duration,
        send: impl FnOnce(&Reference, u64) -> Result<()>,
    ) -> Self {
        let oneshot = Arc::<Oneshot>::default();
        let sent = system.call(destination, timeout, Waiter::Outside(oneshot.clone()), send);
        let number = match sent {
            Ok(number) => Some(number),
            Err(error) => {
                oneshot.state.lock().answer = Some(Err(error));
                None
            }
        };
        Self { system: system.clone(), number, oneshot, reply: PhantomData }
    }

    /// Blocks until the reply comes, the callee ends or the time is up.
    pub fn wait(mut self) -> Result<R> {
        let mut state = self.oneshot.state.lock();
        self.oneshot.filled.wait_while(&mut state, |state| state.answer.is_none());
        self.number = None;
        decode_answer(state.answer.take().expect("the wait ends with an answer"))
    }
}

impl<R: Payload> Future for Call<R> {
    type Output = Result<R>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<R>> {
        let mut state = self.oneshot.state.lock();
        match state.answer.take() {
            Some(answer) => {
                state.waker = None;
                Poll::Ready(decode_answer(answer))
            }
            None => {
                state.waker = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl<R> Drop for Call<R> {
    fn drop(&mut self) {
        if let Some(number) = self.number
            && !self.system.endpoint.origin.is_inherited()
        {
            self.system.abandon_call(number);
        }
    }
}

impl<R> fmt::Debug for Call<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("number", &self.number).finish_non_exhaustive()
    }
}
