//! The new system's part in a [move](super): what comes directly for the actor waits until all
//! that its sender had sent to the old system has been passed on. So does the news of that sender's end.
//!
//! An outage ends the waiting early, on either system. What is passed on after that may have been overtaken,
//! and is then dropped.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use foldhash::HashSet;

use crate::actor::cell::{SenderInfo, Signal};
use crate::actor::incoming::{Arrived, Incoming};
use crate::actor::mail::control::Control;
use crate::actor::mail::post::link_to;
use crate::actor::system_state::{Resident, SystemState};
use crate::service::Event;
use crate::types::warn;
use crate::{Ending, Packet, Reference};

pub(crate) struct Gate {
    old_system: Reference,
    /// The plain workers and systems that must wait. Until the old system has said which, all must.
    behind: Option<HashSet<Reference>>,
    /// Those from which something has come directly, and been let through.
    ahead: HashSet<Reference>,
    /// In the order in which they came.
    held: Vec<Held>,
}

pub(crate) enum Held {
    Message(Arrived, Packet),
    Ending(Box<Ending>),
}

impl Held {
    /// The plain worker or system that it is from.
    fn sender(&self) -> Option<Reference> {
        match self {
            Self::Message(arrived, _) => arrived.sender_info.from.as_ref().map(link_to),
            Self::Ending(ending) => Some(link_to(&ending.worker)),
        }
    }

    fn is_from(&self, senders: &HashSet<Reference>) -> bool {
        self.sender().is_some_and(|sender| senders.contains(&sender))
    }
}

impl Incoming {
    pub(crate) fn open_gate(&mut self, system: &SystemState, copy: u64, old_system: Reference) {
        system.monitor(&old_system);
        let (behind, ahead, held) = Default::default();
        self.gates.insert(copy, Gate { old_system, behind, ahead, held });
    }

    /// Admits a message that has come the old way, unless its sender's later ones may be in.
    #[cold]
    pub(crate) fn take_passed_on(
        &mut self,
        system: &Arc<SystemState>,
        arrived: Arrived,
        packet: Packet,
    ) {
        let sender = arrived.sender_info.from.as_ref().map(link_to);
        let is_in_time = |gate: &Gate| sender.is_none_or(|sender| !gate.ahead.contains(&sender));
        let actor = match system.resident(arrived.to) {
            Some(_) if self.gates.get(&arrived.to).is_some_and(is_in_time) => None,
            Some(Resident::Here(task)) => Some(task.core().reference.clone()),
            Some(Resident::Moved(to)) => Some(to),
            None => None,
        };
        let why = "was cut off from its old host as it moved";
        match (actor, arrived.sender_info.caller(system)) {
            (None, _) => self.admit(system, Held::Message(arrived, packet)),
            (Some(actor), None) => system.count_dropped(&system.undelivered, &actor, why),
            (Some(_), Some(caller)) => {
                system.refuse(system.reference(), &caller, &format!("it {why}"))
            }
        }
    }

    /// Admits an item, or holds it if it must wait.
    #[cold]
    pub(crate) fn pass_gate(&mut self, system: &Arc<SystemState>, actor: u64, item: Held) {
        let Some(gate) = self.gates.get_mut(&actor) else {
            return self.admit(system, item);
        };
        if gate.behind.as_ref().is_some_and(|behind| !item.is_from(behind)) {
            gate.ahead.extend(item.sender());
            return self.admit(system, item);
        }
        if let Held::Message(Arrived { own_ring: Some(key), .. }, _) = item {
            self.inbox.hold(key);
        }
        gate.held.push(item);
    }

    /// Lets all through that is not from these senders. With none, the gate goes.
    pub(crate) fn set_behind(
        &mut self,
        system: &Arc<SystemState>,
        actor: u64,
        senders: Vec<Reference>,
    ) {
        let Some(gate) = self.gates.get_mut(&actor) else {
            return;
        };
        let behind = gate.behind.insert(senders.into_iter().collect());
        let is_over = behind.is_empty();
        let released: Vec<_> = gate.held.extract_if(.., |item| !item.is_from(behind)).collect();
        gate.ahead.extend(released.iter().filter_map(Held::sender));
        for item in released {
            if let Held::Message(Arrived { own_ring: Some(key), .. }, _) = item {
                // Now, so that the mailbox can have the ring held again.
                self.inbox.apply(Event::Resume { key });
            }
            self.admit(system, item);
        }
        if is_over {
            self.gates.remove(&actor);
            // Release: whoever sees this sends after what was just delivered.
            if let Some(task) = system.task(actor) {
                task.core().has_gate.store(false, Release);
            }
        }
    }

    /// Has the copies that came from a system which has ended decide, and opens their gates.
    pub(crate) fn outlive(&mut self, system: &Arc<SystemState>, ended: &Reference) {
        let gates = self.gates.iter().filter(|(_, gate)| gate.old_system == *ended);
        for copy in gates.map(|(&copy, _)| copy).collect::<Vec<_>>() {
            if let Some(task) = system.task(copy) {
                let actor = &task.core().reference;
                if system.process().rendezvous.holds(&actor.entry_name(), actor.incarnation()) {
                    system.count_dropped(
                        &system.broken_moves,
                        actor,
                        "was moving when its old process ended",
                    );
                    warn(format_args!(
                        "messages to {} may be lost: its old process ended in the middle of its move",
                        actor.display_name()
                    ));
                }
                task.signal(Signal::Control(Box::new((
                    Control::Decide(None),
                    SenderInfo::default(),
                ))));
            }
            self.set_behind(system, copy, Vec::new());
        }
    }
}
