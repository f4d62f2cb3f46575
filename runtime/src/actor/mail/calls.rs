//! The [calls](crate::message::call) that a system's actors and threads have made, until each has its answer.

use std::any::{Any, type_name};
use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::call_handle::Oneshot;
use super::payload::{AnyPayload, from_packet, to_packet};
use crate::actor::Payload;
use crate::actor::addr::Destination;
use crate::actor::cell::Task;
use crate::actor::delivery::{ActorEvent, SenderInfo};
use crate::actor::scheduling::timers::{Reminder, after};
use crate::actor::system_state::SystemState;
use crate::message::label::{Role, Routing};
use crate::types::reference::Incarnation;
use crate::{Caller, Error, Packet, Reason, Reference, Result};

/// A reply of any type together with the callee, or why there is no reply.
pub(crate) type Answer = Result<(Box<dyn AnyPayload>, Reference)>;

/// Gives an answer's reply as an `R`. A reply of another type is converted through a packet.
pub(crate) fn decode_answer<R: Payload>(answer: Answer) -> Result<R> {
    let (reply, from) = answer?;
    let any: &dyn Any = &*reply;
    if any.is::<R>() {
        let any: Box<dyn Any> = reply;
        return Ok(*any.downcast().expect("the type was just checked"));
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
    pending: HashMap<u64, PendingCall>,
    /// The numbers of the pending calls, ordered by the callee's identity.
    by_callee: BTreeSet<(Incarnation, u64)>,
    last_number: u64,
}

struct PendingCall {
    /// The address that the caller used. If that is a name, the name must forget a callee that ends.
    destination: Destination,
    callee: Reference,
    deadline: Instant,
    waiter: Waiter,
}

pub(crate) enum Waiter {
    Actor(Weak<dyn Task>),
    /// A thread or an async task, which holds a [`Call`](crate::actor::Call).
    Outside(Arc<Oneshot>),
}

impl Calls {
    /// For each pending call: the number of the calling actor, if an actor made the call, and the
    /// callee's identity.
    pub(crate) fn waits(&self) -> Vec<(Option<u64>, Incarnation)> {
        let mut calls = Vec::new();
        for call in self.0.lock().pending.values() {
            let actor = match &call.waiter {
                Waiter::Actor(actor) => Some(actor.clone()),
                Waiter::Outside(_) => None,
            };
            calls.push((actor, call.callee.identity()));
        }
        // The upgrades come after the lock is released, because no actor may be dropped under it.
        let number = |actor: Weak<dyn Task>| Some(actor.upgrade()?.header().number());
        calls.into_iter().map(|(actor, callee)| (actor.and_then(number), callee)).collect()
    }
}

impl SenderInfo {
    /// Whom to answer, if the message is a call.
    #[inline]
    pub(crate) fn caller(&self, system: &SystemState) -> Option<Caller> {
        Caller::of(self.from.as_ref().unwrap_or(system.reference()), self.tag, self.group.is_some())
    }
}

impl SystemState {
    /// Registers a call, and then has `send` send it to the callee. Gives the call's number.
    pub(crate) fn call(
        &self,
        destination: &Destination,
        timeout: Duration,
        waiter: Waiter,
        send: impl FnOnce(&Reference, u64) -> Result<()>,
    ) -> Result<u64> {
        // This fails in a forked child.
        self.domain.membership.process()?;
        let callee = destination.resolve(&self.domain)?;
        let deadline = after(timeout);
        let mut state = self.calls.0.lock();
        state.last_number += 1;
        let number = state.last_number;
        state.by_callee.insert((callee.identity(), number));
        state.pending.insert(
            number,
            PendingCall {
                destination: destination.clone(),
                callee: callee.clone(),
                deadline,
                waiter,
            },
        );
        drop(state);
        self.timers.set(self, deadline, Reminder::Call(number));
        // After a shutdown no one would enforce the call's deadline.
        let sent =
            if self.scheduler.is_stopping() { Err(Error::Stopped) } else { send(&callee, number) };
        if let Err(error) = sent {
            self.abandon_call(number);
            if error.is_gone() {
                destination.forget(&callee);
            }
            return Err(error);
        }
        Ok(number)
    }

    fn take_call(&self, number: u64) -> Option<PendingCall> {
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

    /// Ends a call with what `answer` makes of the callee, unless the call has ended already.
    pub(crate) fn end_call(&self, number: u64, answer: impl FnOnce(Reference) -> Answer) {
        let Some(PendingCall { destination, callee, waiter, .. }) = self.take_call(number) else {
            return;
        };
        let answer = answer(callee);
        if let Err(Error::Unanswered { callee, .. }) = &answer {
            destination.forget(callee);
        }
        match waiter {
            Waiter::Actor(actor) => {
                if let Some(actor) = actor.upgrade() {
                    actor.notify(ActorEvent::Answer(number, Box::new(answer)));
                }
            }
            Waiter::Outside(oneshot) => oneshot.fill(answer),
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

    /// A reply that cannot be sent becomes a refusal. A reply to a caller that has ended is dropped.
    pub(crate) fn reply<R: Payload>(&self, callee: &Reference, caller: &Caller, reply: R) {
        if self.is_own(&caller.worker) {
            return self.end_call(caller.call, |called| Ok((Box::new(reply), called)));
        }
        let sent = to_packet(&reply)
            .and_then(|packet| self.send_answer(callee, caller, Role::Reply, &packet));
        if let Err(error) = sent
            && !error.is_gone()
        {
            self.refuse(callee, caller, &error.to_string());
        }
    }

    pub(crate) fn refuse(&self, callee: &Reference, caller: &Caller, problem: &str) {
        if self.is_own(&caller.worker) {
            return self
                .end_call(caller.call, |called| Err(Error::refused(&called, problem.as_bytes())));
        }
        let _ = self.send_answer(callee, caller, Role::Refusal, &Packet::new("", problem));
    }

    fn send_answer(
        &self,
        callee: &Reference,
        caller: &Caller,
        role: Role,
        packet: &Packet,
    ) -> Result<()> {
        let routing = Routing { from: Some(callee), ..caller.routing(role) };
        self.outgoing.lock().links.send(self, &caller.worker.reply_address(), &routing, packet)
    }
}
