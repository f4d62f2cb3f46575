//! Passing on the messages and events that come for an actor after it has [moved](super) away.

use std::sync::Arc;

use crate::actor::cell::Task;
use crate::actor::delivery::{ActorEvent, PASSED_ON, SenderInfo};
use crate::actor::mail::links::inbox_owner;
use crate::actor::mail::mailbox::Order;
use crate::actor::mail::payload::to_packet;
use crate::actor::mail::system_message::{SystemMessage, WatchChanges};
use crate::actor::registry::Presence;
use crate::actor::system_state::SystemState;
use crate::control::Signal;
use crate::message::label::{Role, Routing};
use crate::{Error, Packet, Priority, Reference, Result, Via};

/// The routing that takes a message on to `moved`, in the name of the message's first sender.
pub(super) fn passed_on_routing<'a>(
    moved: &Reference,
    role: Role,
    sender_info: &'a SenderInfo,
    priority: Priority,
) -> Routing<'a> {
    Routing {
        role,
        from: sender_info.from.as_ref(),
        to: moved.incarnation().worker,
        priority,
        tag: sender_info.tag | PASSED_ON,
        group: sender_info.group.as_deref(),
        postmark: sender_info.postmark.unless_empty(),
    }
}

impl SystemState {
    /// For a thread that has found a mailbox closed. If the actor is moving, this waits until the
    /// mailbox has been passed on, because the actor holds the `outgoing` lock until then.
    pub(crate) fn wait_for_mailbox_transfer(&self) {
        drop(self.outgoing.lock());
    }

    /// Sends a message on to the place that its receiver has moved to.
    pub(crate) fn pass_on(
        &self,
        moved: &Reference,
        role: Role,
        sender_info: &SenderInfo,
        priority: Priority,
        packet: &Packet,
    ) -> Result<()> {
        let routing = passed_on_routing(moved, role, sender_info, priority);
        self.outgoing.lock().links.send(self, &inbox_owner(moved), &routing, packet)
    }

    /// Gives an event to the actor with this number, whose `task` is `None` if the actor is not here.
    pub(crate) fn notify_or_pass_on(
        &self,
        actor: u64,
        task: Option<Arc<dyn Task>>,
        event: ActorEvent,
        order: Order,
    ) {
        let notified = match task {
            Some(task) => task.try_notify(event, order),
            None => Err(event),
        };
        if let Err(event) = notified {
            self.wait_for_mailbox_transfer();
            self.pass_event_on(actor, event);
        }
    }

    /// Handles an event for an actor that has moved or ended. Most such events no longer matter.
    pub(crate) fn pass_event_on(&self, actor: u64, event: ActorEvent) {
        let moved_to = self.moved_to(actor);
        match event {
            ActorEvent::ResumeRing(key) => self.resume_ring(key),
            ActorEvent::Ending(ending) => {
                // This system's shutdown does not concern an actor that has left.
                let is_own_shutdown =
                    ending.worker == *self.reference() && self.registry.lock().is_closed;
                if !is_own_shutdown
                    && ending.via == Via::Request
                    && let Some(moved) = moved_to
                {
                    self.process().control().request_exit(&ending.worker, &moved, ending.reason);
                }
            }
            ActorEvent::Missed(notice) => {
                if let (Some(moved), Error::Missed { from, count, cause, .. }) = (moved_to, *notice)
                {
                    let signal = Signal::Missed { from, count, cause: cause.map(Into::into) };
                    self.process().control().signal(&moved, signal);
                }
            }
            ActorEvent::System(boxed) => {
                let (message, sender_info) = *boxed;
                self.pass_system_message_on(moved_to, &message, &sender_info);
            }
            _ => {}
        }
    }

    fn pass_system_message_on(
        &self,
        moved_to: Option<Reference>,
        message: &SystemMessage,
        sender_info: &SenderInfo,
    ) {
        match message {
            // An outage has kept the commit from the copy, along with any change in the actor's watches.
            SystemMessage::Accept { copy: Ok(copy), .. }
                if moved_to.as_ref().is_some_and(|to| to.incarnation() == copy.incarnation()) =>
            {
                self.send_system_message(
                    copy,
                    &SystemMessage::Decide(Some(WatchChanges::default())),
                );
            }
            SystemMessage::Accept { copy: Ok(copy), .. } => self.dismiss_copy(copy),
            SystemMessage::Move { .. } | SystemMessage::Trace => {
                if let Some(moved) = moved_to
                    && let Ok(packet) = to_packet(message)
                {
                    // Both are calls, so the caller learns of a loss by its deadline at the latest.
                    let _ =
                        self.pass_on(&moved, Role::Control, sender_info, Priority::Normal, &packet);
                }
            }
            _ => {}
        }
    }

    /// Tells a copy that no commit will come for it.
    pub(super) fn dismiss_copy(&self, copy: &Reference) {
        self.send_system_message(copy, &SystemMessage::Decide(None));
    }

    pub(super) fn moved_to(&self, actor: u64) -> Option<Reference> {
        let registry = self.registry.lock();
        match registry.actors.get(&actor) {
            Some(Presence::Moved(to)) => Some(to.clone()),
            _ => registry.moves.get(&actor).cloned(),
        }
    }
}
