//! One turn of an actor: taking from its mailbox, and running its handlers.

use std::any::Any;
use std::collections::hash_map::Entry;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::cell::{Body, Cell, Status};
use super::delivery::{Input, SenderInfo};
use super::mail::mailbox::Next;
use super::runtime_state::{PendingTimer, Repeat};
use super::scheduling::timers::{Reminder, after};
use super::{Actor, Context, Outcome, Timer};
use crate::Reason;

/// How a turn has left its actor.
pub(crate) enum TurnEnd {
    /// There may be more work, so the actor must get another turn.
    StillScheduled,
    /// The mailbox is idle, or the actor has ended.
    Unscheduled,
}

impl<A: Actor> Cell<A> {
    /// Takes a turn, and ends the actor if a handler asks for that, fails or panics.
    #[inline]
    pub(crate) fn run(self: &Arc<Self>) -> TurnEnd {
        let Body { actor: boxed_actor, state } = &mut *self.body.lock();
        if state.is_new_to_node {
            // A box that this thread allocates lies on this thread's node.
            *boxed_actor = boxed_actor.take().map(|old_box| Box::new(*old_box));
        }
        let Some(actor) = boxed_actor else {
            return TurnEnd::Unscheduled;
        };
        let mut cx = Context { cell: self, state, sender_info: SenderInfo::default() };
        let turn = catch_panic(|| {
            if cx.state.is_new_to_node {
                cx.start_on_node(actor)?;
            }
            cx.handle_mailbox(actor)
        });
        let reason = match turn {
            Ok(turn_end) => match cx.state.take_exit() {
                Some(reason) => reason,
                None => return turn_end,
            },
            Err(reason) => reason,
        };
        cx.end(boxed_actor.take().expect("the actor has just run"), reason);
        TurnEnd::Unscheduled
    }
}

/// Runs a handler, and turns its error or its panic into the reason for an end.
#[inline]
pub(crate) fn catch_panic<T>(handler: impl FnOnce() -> Outcome<T>) -> Result<T, Reason> {
    match catch_unwind(AssertUnwindSafe(handler)) {
        Ok(outcome) => outcome.map_err(|error| Reason::Failed(error.to_string())),
        Err(panic) => Err(Reason::Panicked(panic_text(&*panic))),
    }
}

fn panic_text(panic: &dyn Any) -> String {
    match panic.downcast_ref::<&str>() {
        Some(text) => (*text).to_owned(),
        None => panic.downcast_ref::<String>().cloned().unwrap_or_default(),
    }
}

impl<A: Actor> Context<'_, A> {
    /// Runs `init` for a new actor. A movable actor that has changed node is saved and loaded
    /// instead, so that this thread allocates all of its memory anew.
    #[cold]
    fn start_on_node(&mut self, actor: &mut A) -> Outcome {
        self.state.is_new_to_node = false;
        if self.state.needs_init {
            self.state.needs_init = false;
            actor.init(self)?;
        } else if let Some(codec) = self.state.codec {
            let saved = (codec.save)(actor)?;
            *actor = (codec.load)(&saved)?;
        }
        self.cell.header.set_phase(Status::Running);
        Ok(())
    }

    #[inline]
    fn handle_mailbox(&mut self, actor: &mut A) -> Outcome<TurnEnd> {
        let Cell { header, mailbox, .. } = &**self.cell;
        let mut released = Vec::new();
        for _ in 0..header.messages_per_turn {
            if self.state.is_new_to_node || self.state.is_exiting() {
                break;
            }
            let next =
                mailbox.pop(self.state.takes_inputs(), header.limits().threshold, &mut released);
            while let Some(sender) = released.pop() {
                sender.release(&header.system, header.reference.identity());
            }
            match next {
                None => return Ok(TurnEnd::Unscheduled),
                Some(Next::Input(Input::Message(message, sender_info))) => {
                    self.receive(actor, message, sender_info)?
                }
                Some(Next::Input(Input::Work(boxed))) => {
                    let (message, sender_info, work) = *boxed;
                    work.begin();
                    self.receive(actor, message, sender_info)?;
                    work.finish();
                }
                Some(Next::Input(Input::Timer(timer))) => self.fire_timer(actor, timer)?,
                Some(Next::Input(Input::Callback(callback))) => callback(actor, self)?,
                Some(Next::Input(Input::Poll(number))) => self.poll_future(actor, number)?,
                Some(Next::Event(event)) => self.handle_event(actor, event)?,
            }
        }
        Ok(TurnEnd::StillScheduled)
    }

    #[inline]
    fn receive(&mut self, actor: &mut A, message: A::Message, sender_info: SenderInfo) -> Outcome {
        self.sender_info = sender_info;
        actor.receive(message, self)?;
        self.cell.handled.store(self.cell.handled.load(Relaxed) + 1, Relaxed);
        // If the actor is about to end, the news of that end answers the caller.
        if let Some(caller) = self.defer()
            && !self.state.is_exiting()
        {
            self.refuse(&caller, "it handled the message without a reply");
        }
        self.sender_info = SenderInfo::default();
        Ok(())
    }

    fn fire_timer(&mut self, actor: &mut A, timer: Timer) -> Outcome {
        let now = Instant::now();
        let PendingTimer { due, message, repeat } = match self.state.extras().timers.entry(timer) {
            Entry::Occupied(pending) if pending.get().due <= now => pending.remove(),
            // The timer was cancelled, or set anew, while it waited in the mailbox.
            _ => return Ok(()),
        };
        let Some(message) = message else {
            return actor.timed_out(self);
        };
        if let Some(Repeat { period, copy }) = repeat {
            let due = match due.checked_add(period) {
                Some(next) if next > now => next,
                // Ticks that are overdue are left out.
                _ => after(period),
            };
            let next_message = copy(&message).ok_or("a timer's message cannot be copied")?;
            self.arm_timer(timer, PendingTimer { due, message: Some(next_message), repeat });
        }
        self.receive(actor, message, SenderInfo::default())
    }

    pub(crate) fn arm_timer(&mut self, timer: Timer, pending: PendingTimer<A::Message>) {
        let header = &self.cell.header;
        let due = pending.due;
        self.state.extras().timers.insert(timer, pending);
        header.system.timers.set(&header.system, due, Reminder::Timer(header.number(), timer));
    }
}
