//! The calls that a system's actors and threads have made, until each has its answer.

use std::any::{Any, type_name};
use std::collections::BTreeSet;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{self, Poll, Waker};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};

use super::payload::{AnyPayload, from_packet, to_packet};
use crate::actor::Payload;
use crate::actor::addr::Destination;
use crate::actor::cell::{SenderInfo, Signal, Task};
use crate::actor::scheduling::timers::{Reminder, after};
use crate::actor::system_state::SystemState;
use crate::message::label::{CALL_BITS, Role, Routing};
use crate::types::reference::Incarnation;
use crate::{Caller, Error, Packet, Reason, Reference, Result};

/// A reply of any type with who was called, or why there is none.
pub(crate) type Answer = Result<(Box<dyn AnyPayload>, Reference)>;

pub(crate) fn read<R: Payload>(answer: Answer) -> Result<R> {
    let (reply, from) = answer?;
    let any: &dyn Any = &*reply;
    if any.is::<R>() {
        let any: Box<dyn Any> = reply;
        return Ok(*any.downcast().expect("it is of that type"));
    }
    let decoded = match any.downcast_ref() {
        Some(packet) => from_packet(packet),
        None => from_packet(&to_packet(&*reply)?),
    };
    decoded.map_err(|problem| Error::Decode {
        from,
        type_name: type_name::<R>(),
        problem: problem.into(),
    })
}

#[derive(Default)]
pub(crate) struct Calls(Mutex<State>);

#[derive(Default)]
struct State {
    pending: HashMap<u64, Pending>,
    by_callee: BTreeSet<(Incarnation, u64)>,
    last_number: u64,
}

struct Pending {
    addressee: Destination,
    callee: Reference,
    deadline: Instant,
    waiter: Waiter,
}

pub(crate) enum Waiter {
    Actor(Weak<dyn Task>),
    Outside(Arc<Slot>),
}

/// Where a thread or a task waits for an answer.
#[derive(Default)]
pub(crate) struct Slot {
    state: Mutex<(Option<Answer>, Option<Waker>)>,
    filled: Condvar,
}

impl Calls {
    /// For each call: the actor that has made it, unless a thread has, and the callee's identity.
    pub(crate) fn waits(&self) -> Vec<(Option<u64>, Incarnation)> {
        let look = |pending: &Pending| match &pending.waiter {
            Waiter::Actor(actor) => (Some(actor.clone()), pending.callee.identity()),
            Waiter::Outside(_) => (None, pending.callee.identity()),
        };
        // An actor must not be dropped under the lock.
        let all: Vec<_> = self.0.lock().pending.values().map(look).collect();
        let number = |actor: Weak<dyn Task>| Some(actor.upgrade()?.core().number());
        all.into_iter().map(|(actor, callee)| (actor.and_then(number), callee)).collect()
    }
}

impl SenderInfo {
    #[inline]
    pub(crate) fn caller(&self, system: &SystemState) -> Option<Caller> {
        let call = self.tag & CALL_BITS;
        (call != 0 && self.group.is_none()).then(|| Caller {
            worker: self.from.as_ref().unwrap_or(system.reference()).clone(),
            call,
        })
    }
}

impl SystemState {
    /// Notes a call, and then has `send` send it with its number.
    pub(crate) fn call(
        &self,
        addressee: &Destination,
        timeout: Duration,
        waiter: Waiter,
        send: impl FnOnce(&Reference, u64) -> Result<()>,
    ) -> Result<u64> {
        self.domain.membership.process()?;
        let (callee, deadline) = (addressee.resolve(&self.domain)?, after(timeout));
        let mut state = self.calls.0.lock();
        state.last_number += 1;
        let number = state.last_number;
        state.by_callee.insert((callee.identity(), number));
        state.pending.insert(
            number,
            Pending { addressee: addressee.clone(), callee: callee.clone(), deadline, waiter },
        );
        drop(state);
        self.timers.set(self, deadline, Reminder::Call(number));
        // After a shutdown no one would keep its deadline.
        let sent =
            if self.scheduler.is_stopping() { Err(Error::Stopped) } else { send(&callee, number) };
        sent.map(|()| number).inspect_err(|error| {
            self.take_call(number);
            if error.is_gone() {
                addressee.forget(&callee);
            }
        })
    }

    fn take_call(&self, number: u64) -> Option<Pending> {
        let mut state = self.calls.0.lock();
        let pending = state.pending.remove(&number)?;
        state.by_callee.remove(&(pending.callee.identity(), number));
        drop(state);
        self.timers.cancel(pending.deadline, Reminder::Call(number));
        Some(pending)
    }

    pub(crate) fn abandon_call(&self, number: u64) {
        self.take_call(number);
    }

    /// Ends a call with what `answer` makes of its callee, unless it has ended.
    pub(crate) fn end_call(&self, number: u64, answer: impl FnOnce(Reference) -> Answer) {
        let Some(Pending { addressee, callee, waiter, .. }) = self.take_call(number) else {
            return;
        };
        let answer = answer(callee);
        if let Err(Error::Unanswered { callee, .. }) = &answer {
            addressee.forget(callee);
        }
        match waiter {
            Waiter::Actor(actor) => drop(
                actor.upgrade().map(|actor| actor.signal(Signal::Answer(number, Box::new(answer)))),
            ),
            Waiter::Outside(slot) => {
                let (_, waker) = std::mem::replace(&mut *slot.state.lock(), (Some(answer), None));
                slot.filled.notify_one();
                if let Some(waker) = waker {
                    waker.wake();
                }
            }
        }
    }

    pub(crate) fn end_calls_to(&self, callee: &Reference, reason: &Reason) {
        let all = (callee.identity(), 0)..=(callee.identity(), u64::MAX);
        let numbers: Vec<_> =
            self.calls.0.lock().by_callee.range(all).map(|&(_, number)| number).collect();
        for number in numbers {
            self.end_call(number, |callee| {
                Err(Error::Unanswered { callee, reason: reason.clone() })
            });
        }
    }

    pub(crate) fn end_all_calls(&self) {
        let numbers: Vec<_> = self.calls.0.lock().pending.keys().copied().collect();
        for number in numbers {
            self.end_call(number, |_| Err(Error::Stopped));
        }
    }

    /// A reply that cannot be sent becomes a refusal. One to a caller that has ended is dropped.
    pub(crate) fn reply<R: Payload>(&self, by: &Reference, caller: &Caller, reply: R) {
        if self.is_own(&caller.worker) {
            return self.end_call(caller.call, |callee| Ok((Box::new(reply), callee)));
        }
        let sent =
            to_packet(&reply).and_then(|packet| self.post_answer(by, caller, Role::Reply, &packet));
        if let Some(error) = sent.err().filter(|error| !error.is_gone()) {
            self.refuse(by, caller, &error.to_string());
        }
    }

    pub(crate) fn refuse(&self, by: &Reference, caller: &Caller, problem: &str) {
        if self.is_own(&caller.worker) {
            return self
                .end_call(caller.call, |callee| Err(Error::refused(&callee, problem.as_bytes())));
        }
        let _ = self.post_answer(by, caller, Role::Refusal, &Packet::new("", problem));
    }

    fn post_answer(
        &self,
        by: &Reference,
        caller: &Caller,
        role: Role,
        packet: &Packet,
    ) -> Result<()> {
        let routing = Routing { role, from: Some(by), tag: caller.call, ..Routing::default() };
        self.post.lock().lines.transmit(self, &caller.worker.reply_address(), &routing, packet)
    }
}

/// A call that has been sent: [`wait`](Self::wait) for its reply, or await it on any runtime.
///
/// # Cancelling
///
/// Dropping it has the reply dropped too. The callee still gets the message.
#[must_use = "the reply is dropped with it"]
pub struct Call<R> {
    system: Arc<SystemState>,
    /// Nothing if it could not be sent.
    number: Option<u64>,
    slot: Arc<Slot>,
    reply: PhantomData<fn() -> R>,
}

impl<R: Payload> Call<R> {
    pub(crate) fn start(
        system: &Arc<SystemState>,
        addressee: &Destination,
        timeout: Duration,
        send: impl FnOnce(&Reference, u64) -> Result<()>,
    ) -> Self {
        let slot = Arc::<Slot>::default();
        let sent = system.call(addressee, timeout, Waiter::Outside(slot.clone()), send);
        let number = sent.map_err(|error| slot.state.lock().0 = Some(Err(error))).ok();
        Self { system: system.clone(), number, slot, reply: PhantomData }
    }

    /// Blocks until the reply comes, the callee ends or the time is up.
    pub fn wait(mut self) -> Result<R> {
        let mut state = self.slot.state.lock();
        self.slot.filled.wait_while(&mut state, |(answer, _)| answer.is_none());
        self.number = None;
        read(state.0.take().expect("it was waited for"))
    }
}

impl<R: Payload> Future for Call<R> {
    type Output = Result<R>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<R>> {
        let (answer, waker) = &mut *self.slot.state.lock();
        *waker = answer.is_none().then(|| cx.waker().clone());
        answer.take().map_or(Poll::Pending, |answer| Poll::Ready(read(answer)))
    }
}

impl<R> Drop for Call<R> {
    fn drop(&mut self) {
        if let Some(number) = self.number.filter(|_| !self.system.endpoint.origin.is_inherited()) {
            self.system.abandon_call(number);
        }
    }
}

impl<R> fmt::Debug for Call<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("number", &self.number).finish_non_exhaustive()
    }
}
