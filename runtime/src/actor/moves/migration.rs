//! What an actor keeps for its own part in a [move](super), and which side each system message goes to.

use super::arriving::Arriving;
use super::leaving::Leaving;
use super::protocol::phase::Phase;
use crate::Via;
use crate::actor::delivery::{ActorEvent, SenderInfo};
use crate::actor::mail::mailbox::Order;
use crate::actor::mail::system_message::SystemMessage;
use crate::actor::{Actor, Context};

#[derive(Default)]
pub(crate) struct Migration {
    pub(crate) phase: Phase,
    pub(super) leaving: Leaving,
    pub(super) arriving: Arriving,
    /// The events that came while the actor's state may have been in two places.
    postponed: Vec<ActorEvent>,
}

impl<A: Actor> Context<'_, A> {
    pub(super) fn migration(&mut self) -> &mut Migration {
        &mut self.state.extras().migration
    }

    /// Whether this is a copy that has not been told to start.
    pub(crate) fn is_unstarted_copy(&self) -> bool {
        self.state.extras.as_ref().is_some_and(|extras| extras.migration.phase.is_unstarted_copy())
    }

    /// Whether the actor's state may exist in another system too, so that no handler may run.
    pub(crate) fn may_have_copy(&self) -> bool {
        self.state.extras.as_ref().is_some_and(|extras| extras.migration.phase.may_have_copy())
    }

    /// Keeps an event until the move has been committed or given up.
    pub(crate) fn postpone(&mut self, event: ActorEvent) {
        self.migration().postponed.push(event);
    }

    pub(crate) fn handle_system_message(
        &mut self,
        actor: &A,
        message: SystemMessage,
        sender_info: SenderInfo,
    ) {
        match message {
            SystemMessage::Move { destination, timeout } => {
                self.handle_request(actor, destination, timeout, sender_info)
            }
            SystemMessage::Accept { attempt, copy } => {
                self.handle_acceptance(actor, attempt, copy, &sender_info)
            }
            SystemMessage::Decide(changes) => self.start_or_discard_copy(changes),
            _ => {}
        }
    }

    /// Puts the postponed events back in the mailbox.
    pub(super) fn restore_postponed(&mut self) {
        for event in std::mem::take(&mut self.migration().postponed) {
            let order = match &event {
                ActorEvent::Trapped(_) => Order::AfterInputs,
                ActorEvent::Ending(ending) if ending.via == Via::Monitor => Order::AfterInputs,
                _ => Order::Overtaking,
            };
            // The mailbox is open, and is scheduled already because this is the actor's turn.
            let _ = self.cell.mailbox.push_event(event, order);
        }
    }

    /// Drops the migration of an actor that is ending, with the postponed events.
    pub(crate) fn abandon_migration(&mut self) {
        if let Some(extras) = &mut self.state.extras {
            extras.migration = Migration::default();
        }
    }
}
