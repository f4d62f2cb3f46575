//! The new system's part after a [move](super): keeping each sender's order.
//!
//! After a move, a sender's older messages still come by way of the old system, while its newer ones come directly. So
//! a direct message waits at the actor's *gate* until the old system has passed on all that the same sender had sent to
//! the old place. The news of that sender's end waits too.
//!
//! An outage, seen by either system, ends the waiting early. A message that is passed on after that
//! may have been overtaken, and is then dropped.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use foldhash::HashSet;

use super::arriving::tell_to_decide;
use crate::actor::incoming::{Arrived, Incoming};
use crate::actor::mail::links::inbox_owner;
use crate::actor::registry::Presence;
use crate::actor::system_state::SystemState;
use crate::service::Event;
use crate::types::warn;
use crate::{Ending, Packet, Reference};

/// Holds back what comes directly for one moved actor. A sender here is a plain worker or a whole system, because all
/// actors of a system share its rings.
pub(crate) struct Gate {
    old_system: Reference,
    /// The senders whose older messages may still come by way of the old system, so that their direct ones must wait.
    /// `None` until the old system has sent the list, and until then every sender must wait.
    behind: Option<HashSet<Reference>>,
    /// The senders from which something has come directly, and been let through.
    ahead: HashSet<Reference>,
    /// The items that wait, in the order of their arrival.
    held: Vec<GateItem>,
}

pub(crate) enum GateItem {
    Message(Arrived, Packet),
    Ending(Box<Ending>),
}

impl GateItem {
    fn sender(&self) -> Option<Reference> {
        match self {
            Self::Message(arrived, _) => arrived.sender_info.from.as_ref().map(inbox_owner),
            Self::Ending(ending) => Some(inbox_owner(&ending.worker)),
        }
    }

    fn is_from(&self, senders: &HashSet<Reference>) -> bool {
        self.sender().is_some_and(|sender| senders.contains(&sender))
    }

    /// The key of the item's ring, if that ring leads from a plain worker to this actor alone. Such a ring is left
    /// unread while the item waits, so that its sender is held up and `held` does not grow.
    fn direct_ring(&self) -> Option<u64> {
        match self {
            Self::Message(arrived, _) => arrived.direct_ring,
            Self::Ending(_) => None,
        }
    }
}

impl Incoming {
    pub(super) fn add_gate(&mut self, system: &SystemState, copy: u64, old_system: Reference) {
        system.monitor(&old_system);
        let gate = Gate { old_system, behind: None, ahead: HashSet::default(), held: Vec::new() };
        self.gates.insert(copy, gate);
    }

    /// Admits a message that the old system has passed on. If later messages of its sender may have overtaken it, a
    /// call is refused instead, and any other message is dropped and counted.
    #[cold]
    pub(crate) fn handle_passed_on(
        &mut self,
        system: &Arc<SystemState>,
        arrived: Arrived,
        packet: Packet,
    ) {
        let actor = match system.presence(arrived.to) {
            Some(Presence::Here(task)) if self.is_late(&arrived) => task.header().reference.clone(),
            Some(Presence::Moved(to)) if self.is_late(&arrived) => to,
            _ => return self.admit(system, GateItem::Message(arrived, packet)),
        };
        let why = "was cut off from its old host as it moved";
        match arrived.sender_info.caller(system) {
            Some(caller) => system.refuse(system.reference(), &caller, &format!("it {why}")),
            None => system.count_dropped(&system.undelivered, &actor, why),
        }
    }

    /// Whether a passed-on message may have been overtaken: the gate has already let its sender's direct messages
    /// through, or the gate is gone.
    fn is_late(&self, arrived: &Arrived) -> bool {
        let Some(gate) = self.gates.get(&arrived.to) else {
            return true;
        };
        let from = arrived.sender_info.from.as_ref();
        from.is_some_and(|from| gate.ahead.contains(&inbox_owner(from)))
    }

    /// Admits an item that has come directly, or holds the item if its sender is behind.
    #[cold]
    pub(crate) fn pass_gate(&mut self, system: &Arc<SystemState>, actor: u64, item: GateItem) {
        let Some(gate) = self.gates.get_mut(&actor) else {
            return self.admit(system, item);
        };
        let must_wait = gate.behind.as_ref().is_none_or(|behind| item.is_from(behind));
        if !must_wait {
            gate.ahead.extend(item.sender());
            return self.admit(system, item);
        }
        if let Some(key) = item.direct_ring() {
            self.inbox.hold(key);
        }
        gate.held.push(item);
    }

    /// Records which senders are still behind, and admits the held items of all others. If no sender is behind, the
    /// gate is removed.
    pub(super) fn set_behind(
        &mut self,
        system: &Arc<SystemState>,
        actor: u64,
        senders: Vec<Reference>,
    ) {
        let Some(gate) = self.gates.get_mut(&actor) else {
            return;
        };
        let behind = gate.behind.insert(senders.into_iter().collect());
        let is_move_over = behind.is_empty();
        let released: Vec<_> = gate.held.extract_if(.., |item| !item.is_from(behind)).collect();
        gate.ahead.extend(released.iter().filter_map(GateItem::sender));
        for item in released {
            if let Some(key) = item.direct_ring() {
                // The ring is resumed before the delivery, which may have to hold the ring again.
                self.inbox.apply(Event::Resume { key });
            }
            self.admit(system, item);
        }
        if is_move_over {
            self.gates.remove(&actor);
            if let Some(task) = system.task(actor) {
                // Release: a sender in this process that sees the cleared flag queues its message after the items that
                // were just admitted.
                task.header().has_gate.store(false, Release);
            }
        }
    }

    /// Admits all that an actor's gate holds, and removes the gate.
    pub(super) fn remove_gate(&mut self, system: &Arc<SystemState>, actor: u64) {
        self.set_behind(system, actor, Vec::new());
    }

    /// Handles the end of a system that actors were moving here from. Each copy reads its entry in the rendezvous to
    /// decide whether to start, and its gate is removed.
    pub(crate) fn remove_gates_from(&mut self, system: &Arc<SystemState>, old_system: &Reference) {
        let gates = self.gates.iter().filter(|(_, gate)| gate.old_system == *old_system);
        let copies: Vec<u64> = gates.map(|(&copy, _)| copy).collect();
        for copy in copies {
            if let Some(task) = system.task(copy) {
                report_if_committed(system, &task.header().reference);
                tell_to_decide(&task);
            }
            self.remove_gate(system, copy);
        }
    }
}

/// Counts a move as broken if its old system ended after the commit, when messages may be lost.
fn report_if_committed(system: &SystemState, actor: &Reference) {
    if system.process().rendezvous.holds(&actor.entry_name(), actor.incarnation()) {
        system.count_dropped(&system.broken_moves, actor, "was moving when its old process ended");
        warn(format_args!(
            "messages to {} may be lost: its old process ended in the middle of its move",
            actor.display_name()
        ));
    }
}
