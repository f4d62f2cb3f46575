//! The new host's part in a [move](super::moving): what comes directly for the actor waits until all
//! that its sender had sent to the old host has been passed on. So does the news of that sender's end.
//!
//! An outage ends the waiting early, on either host. What is passed on after that may have been overtaken,
//! and is then dropped.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use foldhash::HashSet;

use super::cell::{Postmark, Signal};
use super::host::{Host, Resident};
use super::incoming::{Arrived, Incoming};
use super::moving::Control;
use super::post::link_to;
use crate::process::{Event, warn};
use crate::{Ending, Packet, Reference};

pub(super) struct Gate {
    old_host: Reference,
    /// The plain workers and systems that must wait. Until the old host has said which, all must.
    behind: Option<HashSet<Reference>>,
    /// Those from which something has come directly, and been let through.
    ahead: HashSet<Reference>,
    /// In the order in which they came.
    held: Vec<Held>,
}

pub(super) enum Held {
    Message(Arrived, Packet),
    Ending(Box<Ending>),
}

impl Held {
    /// The plain worker or system that it is from.
    fn sender(&self) -> Option<Reference> {
        match self {
            Self::Message(arrived, _) => arrived.postmark.from.as_ref().map(link_to),
            Self::Ending(ending) => Some(link_to(&ending.worker)),
        }
    }

    fn is_from(&self, senders: &HashSet<Reference>) -> bool {
        self.sender().is_some_and(|sender| senders.contains(&sender))
    }
}

impl Incoming {
    pub(super) fn open_gate(&mut self, host: &Host, copy: u64, old_host: Reference) {
        host.monitor(&old_host);
        let (behind, ahead, held) = Default::default();
        self.gates.insert(copy, Gate { old_host, behind, ahead, held });
    }

    /// Admits a message that has come the old way, unless its sender's later ones may be in.
    #[cold]
    pub(super) fn take_passed_on(&mut self, host: &Arc<Host>, arrived: Arrived, packet: Packet) {
        let sender = arrived.postmark.from.as_ref().map(link_to);
        let is_in_time = |gate: &Gate| sender.is_none_or(|sender| !gate.ahead.contains(&sender));
        let actor = match host.resident(arrived.to) {
            Some(_) if self.gates.get(&arrived.to).is_some_and(is_in_time) => None,
            Some(Resident::Here(task)) => Some(task.core().reference.clone()),
            Some(Resident::Moved(to)) => Some(to),
            None => None,
        };
        let why = "was cut off from its old host as it moved";
        match (actor, arrived.postmark.caller(host)) {
            (None, _) => self.admit(host, Held::Message(arrived, packet)),
            (Some(actor), None) => host.count_dropped(&host.undelivered, &actor, why),
            (Some(_), Some(caller)) => host.refuse(host.reference(), &caller, &format!("it {why}")),
        }
    }

    /// Admits an item, or holds it if it must wait.
    #[cold]
    pub(super) fn pass_gate(&mut self, host: &Arc<Host>, actor: u64, item: Held) {
        let Some(gate) = self.gates.get_mut(&actor) else {
            return self.admit(host, item);
        };
        if gate.behind.as_ref().is_some_and(|behind| !item.is_from(behind)) {
            gate.ahead.extend(item.sender());
            return self.admit(host, item);
        }
        if let Held::Message(Arrived { own_ring: Some(key), .. }, _) = item {
            self.inbox.hold(key);
        }
        gate.held.push(item);
    }

    /// Lets all through that is not from these senders. With none, the gate goes.
    pub(super) fn set_behind(&mut self, host: &Arc<Host>, actor: u64, senders: Vec<Reference>) {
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
            self.admit(host, item);
        }
        if is_over {
            self.gates.remove(&actor);
            // Release: whoever sees this sends after what was just delivered.
            host.task(actor).inspect(|task| task.core().has_gate.store(false, Release));
        }
    }

    /// Has the copies that came from a host which has ended decide, and opens their gates.
    pub(super) fn outlive(&mut self, host: &Arc<Host>, ended: &Reference) {
        let gates = self.gates.iter().filter(|(_, gate)| gate.old_host == *ended);
        for copy in gates.map(|(&copy, _)| copy).collect::<Vec<_>>() {
            if let Some(task) = host.task(copy) {
                let actor = &task.core().reference;
                if host.process().rendezvous.holds(&actor.label().0, actor.incarnation()) {
                    host.count_dropped(
                        &host.broken_moves,
                        actor,
                        "was moving when its old process ended",
                    );
                    warn(format_args!(
                        "messages to {} may be lost: its old process ended in the middle of its move",
                        actor.label()
                    ));
                }
                task.signal(Signal::Control(Box::new((
                    Control::Decide(None),
                    Postmark::default(),
                ))));
            }
            self.set_behind(host, copy, Vec::new());
        }
    }
}
