//! The state of an actor's own part in a [move](super), and which step each system message starts.
//!
//! The steps themselves are in [`leaving`](super::leaving) and [`arriving`](super::arriving).

use super::arriving::Arriving;
use super::leaving::Leaving;
use crate::Via;
use crate::actor::delivery::{ActorEvent, SenderInfo};
use crate::actor::mail::mailbox::Order;
use crate::actor::mail::system_message::SystemMessage;
use crate::actor::{Actor, Context};

/// A move that an actor is in.
pub(crate) struct Migration {
    pub(super) side: Side,
    /// The events that came while the actor's state may have been in two places.
    postponed: Vec<ActorEvent>,
}

pub(super) enum Side {
    /// The original, in the old system.
    Leaving(Leaving),
    /// The copy, in the new system.
    Arriving(Arriving),
}

impl Migration {
    pub(super) fn new(side: Side) -> Self {
        Self { side, postponed: Vec::new() }
    }

    /// Whether the move cannot begin yet, so that the actor goes on handling messages.
    pub(crate) fn is_deferred(&self) -> bool {
        matches!(&self.side, Side::Leaving(leaving) if leaving.is_deferred)
    }
}

impl<A: Actor> Context<'_, A> {
    pub(super) fn side(&self) -> Option<&Side> {
        Some(&self.state.extras.as_ref()?.migration.as_ref()?.side)
    }

    pub(super) fn side_mut(&mut self) -> Option<&mut Side> {
        Some(&mut self.state.extras.as_mut()?.migration.as_mut()?.side)
    }

    /// Whether this is a copy that has not been told to start.
    pub(crate) fn is_unstarted_copy(&self) -> bool {
        matches!(self.side(), Some(Side::Arriving(_)))
    }

    /// Whether the actor's state may exist in another system too, so that no handler may run.
    pub(crate) fn may_have_copy(&self) -> bool {
        match self.side() {
            Some(Side::Leaving(leaving)) => leaving.has_offered(),
            Some(Side::Arriving(_)) => true,
            None => false,
        }
    }

    /// Keeps an event until the move has been committed or given up.
    pub(crate) fn postpone(&mut self, event: ActorEvent) {
        self.state.extras().migration.as_mut().expect("the actor is moving").postponed.push(event);
    }

    pub(crate) fn handle_system_message(
        &mut self,
        actor: &A,
        message: SystemMessage,
        sender_info: SenderInfo,
    ) {
        match message {
            SystemMessage::Move { .. } if self.is_unstarted_copy() => {
                self.postpone(ActorEvent::system(message, sender_info))
            }
            SystemMessage::Move { destination, timeout } => {
                let caller = sender_info.caller(&self.cell.header.system);
                self.start_leaving(actor, destination, timeout, caller);
            }
            SystemMessage::Accept { attempt, copy } => {
                self.handle_acceptance(attempt, copy, &sender_info)
            }
            SystemMessage::Decide(changes) if self.is_unstarted_copy() => {
                self.start_or_discard_copy(changes.unwrap_or_default())
            }
            _ => {}
        }
    }

    /// Ends the migration, and puts the postponed events back in the mailbox.
    pub(super) fn end_migration(&mut self) -> Option<Side> {
        let Migration { side, postponed } = self.state.extras.as_mut()?.migration.take()?;
        for event in postponed {
            let order = match &event {
                ActorEvent::Trapped(_) => Order::AfterInputs,
                ActorEvent::Ending(ending) if ending.via == Via::Monitor => Order::AfterInputs,
                _ => Order::Overtaking,
            };
            // The mailbox is open, and is scheduled already because this is the actor's turn.
            let _ = self.cell.mailbox.push_event(event, order);
        }
        Some(side)
    }

    /// Drops the migration of an actor that is ending, with the postponed events.
    pub(crate) fn abandon_migration(&mut self) {
        if let Some(extras) = &mut self.state.extras {
            extras.migration = None;
        }
    }
}
