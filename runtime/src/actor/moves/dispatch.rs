//! Hands each [`SystemMessage`] from a system's inbox to the code that acts on it. Credit goes to the sending half.
//! Each other message is a step of a move, which the parent module describes.

use std::sync::Arc;

use crate::Reference;
use crate::actor::delivery::{ActorEvent, SenderInfo};
use crate::actor::incoming::Incoming;
use crate::actor::mail::links::inbox_owner;
use crate::actor::mail::mailbox::Order;
use crate::actor::mail::outgoing::Outgoing;
use crate::actor::mail::system_message::SystemMessage;
use crate::actor::registry::Presence;
use crate::actor::system_state::SystemState;

impl Incoming {
    /// `to` is the number of the actor that the message is for, or of the system.
    pub(crate) fn handle_system_message(
        &mut self,
        system: &Arc<SystemState>,
        to: u64,
        message: SystemMessage,
        sender_info: SenderInfo,
    ) {
        let other_system = inbox_owner(sender_info.from.as_ref().expect("a ring has a sender"));
        let task = system.presence(to).and_then(Presence::into_task);
        match message {
            SystemMessage::Credit { actor } => system.take_credit(&actor),
            SystemMessage::Offer(offer) => {
                self.handle_offer(system, other_system, offer, &sender_info)
            }
            SystemMessage::Left { actor, to: moved } => {
                change_over_and_mark(system, &other_system, actor, &moved)
            }
            SystemMessage::Marker { actor } => {
                if let Some(moved) = system.moved_to(actor) {
                    system.send_system_message(
                        &other_system,
                        &SystemMessage::PassedOn { actor: moved },
                    );
                }
                self.departures.handle_marker(actor, &other_system);
            }
            SystemMessage::PassedOn { actor } => {
                system.outgoing.lock().routes.handle_passed_on(&actor, &other_system)
            }
            SystemMessage::Behind(senders) => {
                let steps = self.gates.handle_behind(to, &senders);
                self.take_gate_steps(system, steps);
            }
            SystemMessage::Trace if let Some(task) = &task => {
                if let Some(caller) = sender_info.caller(system) {
                    system.reply(&task.header().reference, &caller, ());
                }
            }
            // These go to the actor as events, or on to its new system if the actor has moved. A `Trace` reaches this
            // arm only if its actor is not in this system.
            SystemMessage::Move { .. }
            | SystemMessage::Accept { .. }
            | SystemMessage::Decide(_)
            | SystemMessage::Trace => {
                if let SystemMessage::Decide(changes) = &message {
                    let steps = self.gates.handle_decide(to, changes.is_some());
                    self.take_gate_steps(system, steps);
                }
                let event = ActorEvent::system(message, sender_info);
                system.notify_or_pass_on(to, task, event, Order::Overtaking);
            }
        }
    }
}

/// Points this system's route to an actor at the actor's new place. Then sends the old system a marker, which says that
/// this system sends nothing more there for that actor.
fn change_over_and_mark(
    system: &SystemState,
    old_system: &Reference,
    actor: u64,
    moved: &Reference,
) {
    let Outgoing { links, routes, .. } = &mut *system.outgoing.lock();
    routes.change_over(system, moved);
    // A failure can be ignored: if the old system is gone, the new system learns so from its monitor, and stops
    // waiting.
    let marker = SystemMessage::Marker { actor };
    let _ = links.send_system_message(system, system.reference(), old_system, &marker);
}
