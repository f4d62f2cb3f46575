//! Futures that an actor waits for without holding a thread.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::{Arc, Weak};
use std::task::{self, Poll, Wake, Waker};

use crate::Priority;
use crate::actor::cell::{Cell, Errand, Letter, NO_LIMITS, Task, wake_if};
use crate::actor::{Actor, Context, Outcome};

pub(crate) struct Awaited<A: Actor> {
    /// Gives what is to be done with the output.
    future: std::pin::Pin<Box<dyn Future<Output = Errand<A>> + Send>>,
    bell: Arc<Bell<A>>,
}

struct Bell<A: Actor> {
    actor: Weak<Cell<A>>,
    number: u64,
    /// Whether a letter for it is in the mailbox. AcqRel everywhere: a poll follows each wake-up that
    /// found it set.
    is_rung: AtomicBool,
}

impl<A: Actor> Wake for Bell<A> {
    fn wake(self: Arc<Self>) {
        if !self.is_rung.swap(true, AcqRel)
            && let Some(cell) = self.actor.upgrade()
        {
            let pushed = cell.mailbox.push(
                Letter::Poll(self.number),
                Priority::Normal as usize,
                NO_LIMITS,
                || None,
            );
            wake_if(matches!(pushed, Ok(true)), &(cell as Arc<dyn Task>));
        }
    }
}

impl<A: Actor> Context<'_, A> {
    /// Polls a future in turn with this actor's messages, and has `then` handle its output. It must
    /// need no particular runtime: those of the [state client](crate::state::Client), of an
    /// [`AlarmWatch`](crate::AlarmWatch) and of most channels do not. It is dropped with the actor,
    /// which cannot move before it is done.
    pub fn when_ready<T: Send + 'static>(
        &mut self,
        future: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut A, T, &mut Context<A>) -> Outcome + Send + 'static,
    ) {
        let future = Box::pin(async move {
            let output = future.await;
            Box::new(move |actor: &mut A, cx: &mut Context<A>| then(actor, output, cx)) as Errand<A>
        });
        let number = self.cell.core.system.process().next_number();
        let bell = Arc::new(Bell {
            actor: Arc::downgrade(self.cell),
            number,
            is_rung: AtomicBool::new(false),
        });
        self.state.rare().futures.insert(number, Awaited { future, bell: bell.clone() });
        bell.wake();
    }

    pub(crate) fn poll(&mut self, actor: &mut A, number: u64) -> Outcome {
        let futures = &mut self.state.rare().futures;
        let Some(Awaited { future, bell }) = futures.get_mut(&number) else {
            return Ok(());
        };
        bell.is_rung.swap(false, AcqRel);
        let Poll::Ready(then) =
            future.as_mut().poll(&mut task::Context::from_waker(&Waker::from(bell.clone())))
        else {
            return Ok(());
        };
        futures.remove(&number);
        then(actor, self)
    }
}
