use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::addr::Destination;
use super::cell::{Cell, Paused, SenderInfo, Sending, Task};
use super::mail::calls::{self, Waiter};
use super::scheduling::timers::{Reminder, after};
use super::turn::{Pending, State, TIMEOUT};
use super::{Actor, ActorBuilder, Addr, Outcome, Payload, SendError, Timer};
use crate::alarm;
use crate::{Caller, Domain, Error, Priority, Reason, Reference, Result, Severity, Target, Via};

/// What a handler can do. Nothing here blocks.
pub struct Context<'a, A: Actor> {
    pub(crate) cell: &'a Arc<Cell<A>>,
    pub(crate) state: &'a mut State<A>,
    /// Of the message being handled.
    pub(crate) sender_info: SenderInfo,
}

impl<A: Actor> Context<'_, A> {
    /// This actor's incarnation.
    pub fn reference(&self) -> &Reference {
        &self.cell.core.reference
    }

    /// This actor's address.
    pub fn addr(&self) -> Addr<A::Message> {
        Addr::from_aim(Destination::Cell(self.cell.clone()))
    }

    /// The domain of its system.
    pub fn domain(&self) -> &Domain {
        &self.cell.core.system.domain
    }

    /// The actor or plain worker that sent the message being handled, if one did.
    pub fn sender(&self) -> Option<&Reference> {
        self.sender_info.from.as_ref().filter(|from| !from.is_system())
    }

    /// Starts setting up another actor of this system.
    pub fn actor(&self) -> ActorBuilder<'_> {
        ActorBuilder::new(&self.cell.core.system, Some(self.reference()))
    }

    /// Sends a message. If that takes the receiver past its threshold, this actor is paused once the
    /// handler returns. At the receiver's hard limit it fails, and gives the message back.
    #[inline]
    pub fn send<M: Payload>(&mut self, to: &Addr<M>, message: M) -> Result<(), SendError<M>> {
        self.send_tagged(&to.addressee, message, Priority::Normal, 0)
    }

    /// As [`send`](Self::send), with a priority in the receiver's mailbox.
    pub fn send_with<M: Payload>(
        &mut self,
        to: &Addr<M>,
        message: M,
        priority: Priority,
    ) -> Result<(), SendError<M>> {
        self.send_tagged(&to.addressee, message, priority, 0)
    }

    #[inline]
    fn send_tagged<M: Payload>(
        &mut self,
        to: &Destination,
        message: M,
        priority: Priority,
        tag: u64,
    ) -> Result<(), SendError<M>> {
        let sender_info = SenderInfo { from: Some(self.reference().clone()), tag, group: None };
        self.send_marked(to, message, (sender_info, priority), false)
    }

    /// `has_credit` says that the hard limit has been seen to.
    #[inline]
    pub(crate) fn send_marked<M: Payload>(
        &mut self,
        to: &Destination,
        message: M,
        (sender_info, priority): (SenderInfo, Priority),
        has_credit: bool,
    ) -> Result<(), SendError<M>> {
        let Self { cell, state, .. } = self;
        let core = &cell.core;
        state.has_posted |= !matches!(to, Destination::Cell(task) if Arc::ptr_eq(&task.core().system, &core.system) && !task.core().reference.can_move());
        let mut lapse = None;
        let mut pause = |receiver| {
            if receiver == core.reference.identity() || state.rare().pauses.contains_key(&receiver)
            {
                return None;
            }
            lapse = Some(after(core.pause_timeout));
            state.rare().pauses.insert(receiver, lapse);
            let task: Arc<dyn Task> = (*cell).clone();
            Some(Paused::Actor(Arc::downgrade(&task)))
        };

        let sent = core.system.send(
            to,
            message,
            &mut Sending { sender_info, priority, has_credit, pause: &mut pause },
        );
        cell.sent.store(cell.sent.load(Relaxed) + u64::from(sent.is_ok()), Relaxed);
        if let Some(lapse) = lapse {
            core.throttled.set_running(true);
            core.system.timers.set(&core.system, lapse, Reminder::Nudge(core.number()));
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
        self.state.has_posted = true;
        let sender_info =
            SenderInfo { from: Some(self.reference().clone()), ..SenderInfo::default() };
        let mut sending = Sending {
            sender_info,
            priority: Priority::Normal,
            has_credit: true,
            pause: &mut |_| None,
        };
        self.cell.core.system.send(&Destination::Reference(to.clone()), message, &mut sending)
    }

    /// Whether no further message waits for it.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.cell.mailbox.look().0 == 0
    }

    /// As [`Outbox::raise_alarm`](crate::Outbox::raise_alarm).
    pub fn raise_alarm(&mut self, name: &str, severity: Severity, comment: &str) -> Result<()> {
        alarm::raise(
            self.cell.core.system.process(),
            crate::Alarm::new(self.reference(), name, severity, comment)?,
        )
    }

    /// As [`Outbox::lower_alarm`](crate::Outbox::lower_alarm).
    pub fn lower_alarm(&mut self, name: &str) -> Result<bool> {
        alarm::lower(self.cell.core.system.process(), self.cell.core.number(), name)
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
        let task: Arc<dyn Task> = cell.clone();
        let number = cell.core.system.call(
            &to.addressee,
            timeout,
            Waiter::Actor(Arc::downgrade(&task)),
            |callee, number| {
                if *callee == cell.core.reference {
                    return Err(Error::OwnCall { worker: callee.clone() });
                }
                Ok(self.send_tagged(
                    &to.addressee.pinned(callee),
                    message,
                    Priority::Normal,
                    number,
                )?)
            },
        )?;
        self.state
            .rare()
            .calls
            .insert(number, Box::new(|actor, answer, cx| then(actor, calls::read(answer), cx)));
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
        let caller = self.sender_info.caller(&self.cell.core.system)?;
        self.sender_info.tag = 0;
        Some(caller)
    }

    /// Answers a call that was deferred. If the caller has given up, the reply is dropped.
    pub fn reply_to<R: Payload>(&mut self, caller: &Caller, reply: R) {
        self.state.has_posted = true;
        self.cell.core.system.reply(self.reference(), caller, reply);
    }

    /// Has a deferred call fail with [`Error::Refused`] and this text.
    pub fn refuse(&mut self, caller: &Caller, problem: &str) {
        self.state.has_posted = true;
        self.cell.core.system.refuse(self.reference(), caller, problem);
    }

    /// Ends this actor once the handler returns.
    pub fn stop(&mut self, reason: Reason) {
        // Only a commit may say that it has moved.
        let reason = if let Reason::Moved(_) = reason { Reason::NotFound } else { reason };
        self.state.rare().exit.get_or_insert(reason);
    }

    /// Has [`Actor::notice`] run when `target` ends, after all that it sent here has been handled.
    /// Otherwise as [`Outbox::monitor`](crate::Outbox::monitor).
    pub fn monitor<'t>(&mut self, target: impl Into<Target<'t>>) -> Result<Reference> {
        let (core, target) = (&self.cell.core, self.domain().resolve(target.into())?);
        core.system.process().control().watch(
            &core.system.endpoint,
            core.number(),
            &target,
            Via::Monitor,
        );
        Ok(target)
    }

    /// Ends a monitor. No notice comes of it afterwards.
    pub fn unmonitor(&mut self, target: &Reference) {
        self.cell.core.system.process().control().unwatch(
            self.cell.core.number(),
            target,
            Via::Monitor,
        );
    }

    /// Ties two workers' fates: if one ends for any reason but [`Reason::Normal`], the other ends too
    /// for that reason, unless it [traps exits](Self::trap_exits).
    pub fn link<'t>(&mut self, target: impl Into<Target<'t>>) -> Result<Reference> {
        let (system, target) = (&self.cell.core.system, self.domain().resolve(target.into())?);
        system.process().control().link(&system.endpoint, self.reference(), &target);
        Ok(target)
    }

    /// Ends a link, for both sides.
    pub fn unlink(&mut self, target: &Reference) {
        self.cell.core.system.process().control().unlink(self.reference(), target);
    }

    /// Asks a worker to exit. The request overtakes messages.
    pub fn exit<'t>(&mut self, target: impl Into<Target<'t>>, reason: Reason) -> Result<()> {
        let target = self.domain().find(target)?;
        self.cell.core.system.process().control().request_exit(self.reference(), &target, reason);
        Ok(())
    }

    /// Has the ends of linked workers, and exit requests other than [`Reason::Killed`], go to
    /// [`Actor::notice`].
    pub fn trap_exits(&mut self, traps_exits: bool) {
        self.state.traps_exits = traps_exits;
    }

    /// Has this actor receive a message after a delay.
    pub fn after(&mut self, delay: Duration, message: A::Message) -> Timer {
        self.start_timer(Pending { due: after(delay), message: Some(message), repeat: None })
    }

    /// Has this actor receive a message at each period from now. Ticks never pile up.
    pub fn every(&mut self, period: Duration, message: A::Message) -> Timer
    where
        A::Message: Clone,
    {
        self.start_timer(Pending {
            due: after(period),
            message: Some(message),
            repeat: Some((period, |message| Some(message.clone()))),
        })
    }

    fn start_timer(&mut self, pending: Pending<A::Message>) -> Timer {
        self.state.rare().last_timer += 1;
        let timer = Timer(self.state.rare().last_timer);
        self.arm(timer, pending);
        timer
    }

    /// Calls a timer off. Its message is not received afterwards, even if it was due.
    pub fn cancel(&mut self, timer: Timer) {
        if let Some(pending) = self.state.rare.as_mut().and_then(|rare| rare.timers.remove(&timer))
        {
            self.cell
                .core
                .system
                .timers
                .cancel(pending.due, Reminder::Timer(self.cell.core.number(), timer));
        }
    }

    /// Has [`Actor::timed_out`] run after a delay, or never, in place of any earlier timeout.
    pub fn set_timeout(&mut self, delay: Option<Duration>) {
        self.cancel(TIMEOUT);
        if let Some(delay) = delay {
            self.arm(TIMEOUT, Pending { due: after(delay), message: None, repeat: None });
        }
    }
}

impl<A: Actor> fmt::Debug for Context<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(self.reference()).finish()
    }
}
