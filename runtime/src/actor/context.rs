//! What a handler can do: sending, calling, watching other workers and setting timers.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::addr::Destination;
use super::cell::{Cell, Header};
use super::delivery::{PausedSender, SenderInfo, Sending};
use super::mail::calls::{Waiter, decode_answer};
use super::runtime_state::{Continuation, PendingTimer, Repeat, RuntimeState, TIMEOUT};
use super::scheduling::timers::{Reminder, after};
use super::{Actor, ActorBuilder, Addr, Outcome, Payload, SendError, Timer};
use crate::alarm;
use crate::{Caller, Domain, Error, Priority, Reason, Reference, Result, Severity, Target, Via};

/// What a handler can do. Nothing here blocks.
pub struct Context<'a, A: Actor> {
    pub(crate) cell: &'a Arc<Cell<A>>,
    pub(crate) state: &'a mut RuntimeState<A>,
    /// Where the message being handled comes from.
    pub(crate) sender_info: SenderInfo,
}

impl<A: Actor> Context<'_, A> {
    /// This actor's incarnation.
    pub fn reference(&self) -> &Reference {
        &self.cell.header.reference
    }

    /// This actor's address.
    pub fn addr(&self) -> Addr<A::Message> {
        Addr::from_destination(Destination::Cell(self.cell.clone()))
    }

    /// The domain of this actor's system.
    pub fn domain(&self) -> &Domain {
        &self.cell.header.system.domain
    }

    /// The actor or plain worker that sent the message being handled, if one did.
    pub fn sender(&self) -> Option<&Reference> {
        self.sender_info.from.as_ref().filter(|from| !from.is_system())
    }

    /// As [`Message::sent_ns`](crate::Message::sent_ns), for the message being handled. There is a time only for an actor
    /// that [asks](ActorBuilder::send_times).
    pub fn sent_ns(&self) -> Option<u64> {
        self.sender_info.postmark.sent_ns().filter(|_| self.reference().ring().send_times)
    }

    /// Starts setting up another actor of this system.
    pub fn actor(&self) -> ActorBuilder<'_> {
        ActorBuilder::new(&self.cell.header.system, Some(self.reference()))
    }

    /// Sends a message. If that takes the receiver past its threshold, this actor is paused once the
    /// handler returns. At the receiver's hard limit the send fails, and gives the message back.
    #[inline]
    pub fn send<M: Payload>(&mut self, to: &Addr<M>, message: M) -> Result<(), SendError<M>> {
        self.send_tagged(&to.destination, message, Priority::Normal, 0)
    }

    /// As [`send`](Self::send), with a priority in the receiver's mailbox.
    pub fn send_with<M: Payload>(
        &mut self,
        to: &Addr<M>,
        message: M,
        priority: Priority,
    ) -> Result<(), SendError<M>> {
        self.send_tagged(&to.destination, message, priority, 0)
    }

    #[inline]
    fn send_tagged<M: Payload>(
        &mut self,
        to: &Destination,
        message: M,
        priority: Priority,
        tag: u64,
    ) -> Result<(), SendError<M>> {
        let sender_info =
            SenderInfo { from: Some(self.reference().clone()), tag, ..SenderInfo::default() };
        self.send_throttled(to, message, sender_info, priority, false)
    }

    /// Sends, and pauses this actor if the receiver is past its threshold. A caller that has checked
    /// the receiver's hard limit already sets `ignores_limit`.
    #[inline]
    pub(crate) fn send_throttled<M: Payload>(
        &mut self,
        to: &Destination,
        message: M,
        sender_info: SenderInfo,
        priority: Priority,
        ignores_limit: bool,
    ) -> Result<(), SendError<M>> {
        let Self { cell, state, .. } = self;
        let header = &cell.header;
        let system = &header.system;
        let is_local = matches!(to, Destination::Cell(task) if task.header().stays_in(system));
        state.has_used_outbox |= !is_local;

        let mut pause_deadline = None;
        let mut pause = |receiver| {
            let is_self = receiver == header.reference.identity();
            if is_self || state.extras().pauses.contains_key(&receiver) {
                return None;
            }
            pause_deadline = Some(after(header.pause_timeout));
            state.extras().pauses.insert(receiver, pause_deadline);
            Some(PausedSender::Actor(cell.weak_task()))
        };
        let mut sending = Sending { sender_info, priority, ignores_limit, pause: &mut pause };
        let sent = system.send(to, message, &mut sending);
        drop(sending);

        cell.sent.store(cell.sent.load(Relaxed) + u64::from(sent.is_ok()), Relaxed);
        if let Some(deadline) = pause_deadline {
            header.throttled.set_running(true);
            system.timers.set(system, deadline, Reminder::Recheck(header.number()));
        }
        sent
    }

    /// Sends with no pause and no limit, for an actor that bounds what it sends by itself.
    #[inline]
    pub(crate) fn send_freely<M: Payload>(
        &mut self,
        to: &Reference,
        message: M,
    ) -> Result<(), SendError<M>> {
        self.state.has_used_outbox = true;
        let sender_info =
            SenderInfo { from: Some(self.reference().clone()), ..SenderInfo::default() };
        let mut sending = Sending {
            sender_info,
            priority: Priority::Normal,
            ignores_limit: true,
            pause: &mut |_| None,
        };
        self.cell.header.system.send(&Destination::Reference(to.clone()), message, &mut sending)
    }

    /// Whether no further message waits for this actor.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.cell.mailbox.snapshot().queued == 0
    }

    /// As [`Outbox::raise_alarm`](crate::Outbox::raise_alarm).
    pub fn raise_alarm(&mut self, name: &str, severity: Severity, comment: &str) -> Result<()> {
        let alarm = crate::Alarm::new(self.reference(), name, severity, comment)?;
        alarm::raise(self.cell.header.system.process(), alarm)
    }

    /// As [`Outbox::lower_alarm`](crate::Outbox::lower_alarm).
    pub fn lower_alarm(&mut self, name: &str) -> Result<bool> {
        alarm::lower(self.cell.header.system.process(), self.cell.header.number(), name)
    }

    /// Makes a call without waiting for it. `then` gets the reply, or why there is none: the callee
    /// has ended, or the time is up. Other messages are handled meanwhile.
    ///
    /// If the call cannot be made, this fails and `then` never runs.
    pub fn call<M: Payload, R: Payload>(
        &mut self,
        to: &Addr<M>,
        message: M,
        timeout: Duration,
        then: impl FnOnce(&mut A, Result<R>, &mut Context<A>) -> Outcome + Send + 'static,
    ) -> Result<()> {
        let cell = self.cell;
        let waiter = Waiter::Actor(cell.weak_task());
        let send = |callee: &Reference, number| {
            if *callee == cell.header.reference {
                return Err(Error::OwnCall { worker: callee.clone() });
            }
            Ok(self.send_tagged(
                &to.destination.pinned(callee),
                message,
                Priority::Normal,
                number,
            )?)
        };
        let number = cell.header.system.call(&to.destination, timeout, waiter, send)?;
        let on_answer: Continuation<A> =
            Box::new(|actor, answer, cx| then(actor, decode_answer(answer), cx));
        self.state.extras().calls.insert(number, on_answer);
        Ok(())
    }

    /// Answers the message being handled, if it is a call. A call that is neither answered nor
    /// [deferred](Self::defer) is refused when the handler returns.
    pub fn reply<R: Payload>(&mut self, reply: R) {
        if let Some(caller) = self.defer() {
            self.reply_to(&caller, reply);
        }
    }

    /// Takes the duty to answer the message being handled, if it is a call.
    #[inline]
    pub fn defer(&mut self) -> Option<Caller> {
        let caller = self.sender_info.caller(&self.cell.header.system)?;
        self.sender_info.tag = 0;
        Some(caller)
    }

    /// Answers a call that was deferred. If the caller has given up, the reply is dropped.
    pub fn reply_to<R: Payload>(&mut self, caller: &Caller, reply: R) {
        self.state.has_used_outbox = true;
        self.cell.header.system.reply(self.reference(), caller, reply);
    }

    /// Has a deferred call fail with [`Error::Refused`] and this text.
    pub fn refuse(&mut self, caller: &Caller, problem: &str) {
        self.state.has_used_outbox = true;
        self.cell.header.system.refuse(self.reference(), caller, problem);
    }

    /// Ends this actor once the handler returns.
    pub fn stop(&mut self, reason: Reason) {
        // Only the commit of a move may say that the actor has moved.
        let reason = if let Reason::Moved(_) = reason { Reason::NotFound } else { reason };
        self.state.extras().exit.get_or_insert(reason);
    }

    /// Has [`Actor::notice`] run when `target` ends, after all that it sent here has been handled.
    /// Otherwise as [`Outbox::monitor`](crate::Outbox::monitor).
    pub fn monitor<'t>(&mut self, target: impl Into<Target<'t>>) -> Result<Reference> {
        let target = self.domain().resolve(target.into())?;
        self.domain().check_takes_requests(&target)?;
        let header = &self.cell.header;
        header.system.watch(header.number(), &target, Via::Monitor);
        Ok(target)
    }

    /// Ends a monitor. No notice comes of it afterwards.
    pub fn unmonitor(&mut self, target: &Reference) {
        let header = &self.cell.header;
        header.system.process().control().unwatch(header.number(), target, Via::Monitor);
    }

    /// Makes an exit link: if one of the two workers ends for any reason but [`Reason::Normal`], the
    /// other ends too for that reason, unless it [traps exits](Self::trap_exits).
    pub fn link<'t>(&mut self, target: impl Into<Target<'t>>) -> Result<Reference> {
        let target = self.domain().resolve(target.into())?;
        self.domain().check_takes_requests(&target)?;
        let Header { system, reference, .. } = &self.cell.header;
        system.process().control().link(&system.endpoint, reference, &target);
        Ok(target)
    }

    /// Ends an exit link, for both sides.
    pub fn unlink(&mut self, target: &Reference) {
        self.cell.header.system.process().control().unlink(self.reference(), target);
    }

    /// Asks a worker to exit. The request overtakes messages.
    pub fn exit<'t>(&mut self, target: impl Into<Target<'t>>, reason: Reason) -> Result<()> {
        let target = self.domain().find(target)?;
        self.domain().check_takes_requests(&target)?;
        self.cell.header.system.process().control().request_exit(self.reference(), &target, reason);
        Ok(())
    }

    /// Has the ends of linked workers, and exit requests other than [`Reason::Killed`], go to
    /// [`Actor::notice`].
    pub fn trap_exits(&mut self, traps_exits: bool) {
        self.state.traps_exits = traps_exits;
    }

    /// Has this actor receive a message after a delay.
    pub fn after(&mut self, delay: Duration, message: A::Message) -> Timer {
        self.start_timer(PendingTimer { due: after(delay), message: Some(message), repeat: None })
    }

    /// Has this actor receive a message at each period from now. Ticks never pile up.
    pub fn every(&mut self, period: Duration, message: A::Message) -> Timer
    where
        A::Message: Clone,
    {
        self.start_timer(PendingTimer {
            due: after(period),
            message: Some(message),
            repeat: Some(Repeat { period, copy: |message| Some(message.clone()) }),
        })
    }

    fn start_timer(&mut self, pending: PendingTimer<A::Message>) -> Timer {
        self.state.extras().last_timer += 1;
        let timer = Timer(self.state.extras().last_timer);
        self.arm_timer(timer, pending);
        timer
    }

    /// Calls a timer off. Its message is not received afterwards, even if it was due.
    pub fn cancel(&mut self, timer: Timer) {
        if let Some(extras) = &mut self.state.extras
            && let Some(pending) = extras.timers.remove(&timer)
        {
            let header = &self.cell.header;
            header.system.timers.cancel(pending.due, Reminder::Timer(header.number(), timer));
        }
    }

    /// Has [`Actor::timed_out`] run after a delay, or never, in place of any earlier timeout.
    pub fn set_timeout(&mut self, delay: Option<Duration>) {
        self.cancel(TIMEOUT);
        if let Some(delay) = delay {
            self.arm_timer(
                TIMEOUT,
                PendingTimer { due: after(delay), message: None, repeat: None },
            );
        }
    }
}

impl<A: Actor> fmt::Debug for Context<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(self.reference()).finish()
    }
}
