//! What an actor does with each [`ActorEvent`] that it takes from its mailbox.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::delivery::ActorEvent;
use super::mail::mailbox::Order;
use super::scheduling::timers::Reminder;
use super::{Actor, Context, Outcome};
use crate::service::Trouble;
use crate::types::ending::Effect;
use crate::types::reference::Incarnation;
use crate::{Ending, Reason, Via, numa};

impl<A: Actor> Context<'_, A> {
    #[cold]
    pub(crate) fn handle_event(&mut self, actor: &mut A, event: ActorEvent) -> Outcome {
        let header = &self.cell.header;
        match event {
            ActorEvent::Ending(_)
            | ActorEvent::Trapped(_)
            | ActorEvent::Missed(_)
            | ActorEvent::TendRoster(_)
                if self.may_have_copy() =>
            {
                self.postpone(event)
            }
            ActorEvent::Ending(ending) => self.handle_ending(actor, ending)?,
            ActorEvent::Trapped(mut ending) => {
                self.restore_reason(&mut ending);
                self.apply_ending(actor, *ending)?;
            }
            ActorEvent::Resume(receiver) => self.end_pause(receiver),
            ActorEvent::Recheck => {
                self.time_out_pauses();
                self.continue_leaving(actor);
            }
            ActorEvent::Answer(number, answer) => {
                if let Some(continuation) = self.state.extras().calls.remove(&number) {
                    continuation(actor, *answer, self)?;
                }
            }
            ActorEvent::System(boxed) => {
                let (message, sender_info) = *boxed;
                self.handle_system_message(actor, message, sender_info);
            }
            ActorEvent::MoveToNode(node) => self.change_node(node)?,
            ActorEvent::ResumeRing(key) => header.system.resume_ring(key),
            ActorEvent::FinishWork(work) => work.finish(),
            ActorEvent::TendRoster(call) => self.tend_roster(&call),
            ActorEvent::Missed(notice) => actor.missed(*notice, self)?,
            ActorEvent::GiveCredit(sender_info) => {
                header.system.give_credit(&header.reference, &sender_info)
            }
        }
        Ok(())
    }

    fn handle_ending(&mut self, actor: &mut A, mut ending: Box<Ending>) -> Outcome {
        self.restore_reason(&mut ending);
        if ending.via == Via::Link && ending.effect(self.state.traps_exits) == Effect::Notice {
            // A trapped ending is a notice like a monitor's, and must follow the dead worker's messages.
            let _ = self.cell.mailbox.push_event(ActorEvent::Trapped(ending), Order::AfterInputs);
            return Ok(());
        }
        self.apply_ending(actor, *ending)
    }

    /// A worker that ended during this actor's move is merely not found from here. The old system
    /// has passed on the true reason.
    fn restore_reason(&mut self, ending: &mut Ending) {
        if ending.reason == Reason::NotFound
            && let Some(reason) =
                self.state.extras().ended_during_move.get(&ending.worker.identity())
        {
            ending.reason = reason.clone();
        }
    }

    fn apply_ending(&mut self, actor: &mut A, ending: Ending) -> Outcome {
        // The claim fails if the watch was cancelled while the ending waited.
        if !self.cell.header.system.process().control().claim(&ending) {
            return Ok(());
        }
        match ending.effect(self.state.traps_exits) {
            Effect::None => {}
            Effect::Notice => actor.notice(ending, self)?,
            Effect::Exit => self.stop(ending.reason),
        }
        Ok(())
    }

    pub(super) fn end_pause(&mut self, receiver: Incarnation) {
        let header = &self.cell.header;
        let extras = self.state.extras();
        if let Some(Some(deadline)) = extras.pauses.remove(&receiver) {
            header.system.timers.cancel(deadline, Reminder::Recheck(header.number()));
        }
        header.throttled.set_running(extras.is_paused());
    }

    fn time_out_pauses(&mut self) {
        let header = &self.cell.header;
        let now = Instant::now();
        let extras = self.state.extras();
        let mut has_timed_out = false;
        for deadline in extras.pauses.values_mut() {
            if deadline.is_some_and(|deadline| deadline <= now) {
                *deadline = None;
                has_timed_out = true;
            }
        }
        if has_timed_out {
            let comment = format_args!("a receiver has paused it for its whole pause timeout");
            header.system.process().report(&header.reference, Trouble::Throttled, comment);
        }
        header.throttled.set_running(extras.is_paused());
    }

    fn change_node(&mut self, node: u32) -> Outcome {
        let header = &self.cell.header;
        if header.thread.is_some() {
            numa::pin_to_node(node)?;
        }
        header.node.store(node, Relaxed);
        self.state.is_new_to_node = true;
        Ok(())
    }
}
