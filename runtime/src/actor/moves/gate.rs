//! Carries out the new system's part after a move, which [`gates`](super::protocol::gates) decides.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use super::arriving::tell_to_decide;
use super::protocol::gates::{Item, Step};
use crate::actor::incoming::{Arrived, Incoming};
use crate::actor::mail::system_message::SystemMessage;
use crate::actor::registry::Presence;
use crate::actor::scheduling::timers::{Reminder, after};
use crate::actor::system_state::SystemState;
use crate::service::Event;
use crate::types::warn;
use crate::{Ending, Packet, Reference};

/// How often the system of a copy that is in doubt tries to reach the old system.
const INQUIRY_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) enum GateItem {
    Message(Arrived, Packet),
    Ending(Box<Ending>),
}

impl Item for GateItem {
    fn worker(&self) -> &Reference {
        match self {
            Self::Message(arrived, _) => arrived.sender(),
            Self::Ending(ending) => &ending.worker,
        }
    }
}

impl GateItem {
    /// The key of the item's ring, if that ring leads from a plain worker to this actor alone. Such a ring is left
    /// unread while the item waits, so that its sender is held up and the gate holds no more from it.
    fn direct_ring(&self) -> Option<u64> {
        match self {
            Self::Message(arrived, _) => arrived.direct_ring,
            Self::Ending(_) => None,
        }
    }
}

impl Incoming {
    /// Admits a message that the old system has passed on. If later messages of its sender may have overtaken it, a
    /// call is refused instead, and any other message is dropped and counted.
    #[cold]
    pub(crate) fn handle_passed_on(
        &mut self,
        system: &Arc<SystemState>,
        arrived: Arrived,
        packet: Packet,
    ) {
        let is_late = self.gates.is_late(arrived.to, arrived.sender());
        let actor = match system.presence(arrived.to) {
            Some(Presence::Here(task)) if is_late => task.header().reference.clone(),
            Some(Presence::Moved(to)) if is_late => to,
            _ => return self.admit(system, GateItem::Message(arrived, packet)),
        };
        let why = "was cut off from its old host as it moved";
        match arrived.sender_info.caller(system) {
            Some(caller) => system.refuse(system.reference(), &caller, &format!("it {why}")),
            None => system.count_dropped(&system.undelivered, &actor, why),
        }
    }

    /// Admits an item that has come directly, or holds the item if its sender is behind.
    #[cold]
    pub(crate) fn pass_gate(&mut self, system: &Arc<SystemState>, actor: u64, item: GateItem) {
        let direct_ring = item.direct_ring();
        if let Some(item) = self.gates.pass(actor, item) {
            self.admit(system, item);
        } else if let Some(key) = direct_ring {
            self.inbox.suspend(key);
        }
    }

    /// Asks the old system about a copy that is in doubt, unless the copy's entry shows the commit.
    pub(crate) fn inquire(&mut self, system: &Arc<SystemState>, number: u64) {
        let (Some(source), Some(task)) = (self.gates.doubt(number), system.task(number)) else {
            return;
        };
        let copy = &task.header().reference;
        let has_entry = system.process().rendezvous.holds(&copy.entry_name(), copy.incarnation());
        if has_entry || system.registry.lock().is_closed {
            let steps = self.gates.end_doubt(number);
            return self.take_gate_steps(system, steps);
        }
        if system.monitor(&source.system()) {
            let accept = SystemMessage::Accept { attempt: source.attempt, copy: Ok(copy.clone()) };
            let _ = system.outgoing.lock().links.send_system_message(
                system,
                copy,
                &source.original,
                &accept,
            );
        }
        system.timers.set(system, after(INQUIRY_INTERVAL), Reminder::Inquire(number));
    }

    pub(crate) fn take_gate_steps(
        &mut self,
        system: &Arc<SystemState>,
        steps: Vec<Step<GateItem>>,
    ) {
        system.registry.lock().in_doubt = self.gates.doubt_count();
        for step in steps {
            match step {
                Step::Release(item) => {
                    if let Some(key) = item.direct_ring() {
                        // The ring is resumed before the delivery, which may have to hold the ring again.
                        self.inbox.apply(Event::Resume { key });
                    }
                    self.admit(system, item);
                }
                Step::Open(actor) => {
                    if let Some(task) = system.task(actor) {
                        // Release: a sender in this process that sees the cleared flag queues its message after the
                        // items that were just admitted.
                        task.header().has_gate.store(false, Release);
                    }
                }
                Step::Decide(copy) => {
                    if let Some(task) = system.task(copy) {
                        tell_to_decide(&task);
                    }
                }
                Step::Inquire(copy) => {
                    system.timers.set(system, Instant::now(), Reminder::Inquire(copy))
                }
                Step::Monitor(old_system) => {
                    system.monitor(&old_system);
                }
                Step::CountBroken(actor) => {
                    if let Some(task) = system.task(actor) {
                        count_broken_move(system, &task.header().reference);
                    }
                }
            }
        }
    }
}

pub(super) fn count_broken_move(system: &SystemState, actor: &Reference) {
    system.count_dropped(&system.broken_moves, actor, "was moving when its old process ended");
    warn(format_args!(
        "messages to {} may be lost: its old process ended in the middle of its move",
        actor.display_name()
    ));
}
