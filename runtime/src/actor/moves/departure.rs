//! Carries out the old system's part after a move, which [`departures`](super::protocol::departures) decides.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::protocol::departures::{Departure, Next, Ring, Step};
use crate::actor::incoming::Incoming;
use crate::actor::mail::system_message::SystemMessage;
use crate::actor::registry::Presence;
use crate::actor::scheduling::timers::{Reminder, after};
use crate::actor::system_state::SystemState;
use crate::hosts::after_bridge;
use crate::send::SendStatus;
use crate::types::reference::Incarnation;
use crate::{Inbox, Reference};

impl SystemState {
    /// Starts a departure, once this process knows of every sender that has missed the commit.
    pub(crate) fn begin_departure(self: &Arc<Self>, actor: u64) {
        let begin = self.unless_shut_down(move |system| {
            system.timers.set(system, Instant::now(), Reminder::Departure(actor));
        });
        if self.domain.can_cross() {
            after_bridge(self.process(), |process| process.after_sockets(begin));
        } else {
            self.process().after_sockets(begin);
        }
    }
}

impl Incoming {
    /// Takes the next round for an actor that has left, and forgets the actor once no sender is behind.
    pub(crate) fn advance_departure(&mut self, system: &SystemState, actor: u64) {
        let Some(Presence::Moved(moved)) = system.presence(actor) else {
            return;
        };
        let departure = self.departures.get_or_begin(actor, || {
            let askers = system.process().control().take_askers(actor);
            let rings = self.inbox.inlets().map(|(inlet, is_retired)| Ring {
                sender: &inlet.sender,
                to: inlet.to,
                is_retired,
            });
            Departure::new(actor, &askers, rings)
        });
        for step in departure.begin_round(&divert_rings(&mut self.inbox, actor, &moved)) {
            if send(system, actor, &moved, &step) == SendStatus::Done {
                departure.note_sent(&step);
            }
        }
        match self.departures.end_round(actor) {
            Next::RoundAfter(delay) => {
                system.timers.set(system, after(delay), Reminder::Departure(actor))
            }
            Next::Forget => {
                system.registry.lock().actors.remove(&actor);
                system.process().control().take_askers(actor);
                system.evict_rings(actor);
            }
        }
    }
}

/// Tells the writer of each ring to an actor where the actor is now, and gives those writers. Each
/// round repeats this, because a writer that has gone on to its next ring ignores the ring before.
fn divert_rings(inbox: &mut Inbox, actor: u64, moved: &Reference) -> BTreeSet<Incarnation> {
    let mut writers = BTreeSet::new();
    for (inlet, _) in inbox.inlets().filter(|(inlet, _)| inlet.to == actor) {
        inlet.divert(moved);
        writers.insert(inlet.sender.identity());
    }
    writers
}

fn send(system: &SystemState, actor: u64, moved: &Reference, step: &Step) -> SendStatus {
    match step {
        Step::Ask(other_system) => {
            system.monitor(other_system);
            let left = SystemMessage::Left { actor, to: moved.clone() };
            system.send_system_message(other_system, &left)
        }
        Step::Report(senders) => {
            system.send_system_message(moved, &SystemMessage::Behind(senders.clone()))
        }
    }
}
