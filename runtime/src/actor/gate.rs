//! The new host's part in a [move](super::moving): what comes directly for the actor waits until all
//! that its sender had sent to the old host has been passed on. So does the news of that sender's end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use foldhash::HashSet;

use super::cell::{Postmark, Signal};
use super::host::Host;
use super::incoming::{Arrived, Incoming};
use super::moving::Control;
use super::post::link_to;
use crate::process::{Event, warn};
use crate::{Ending, Packet, Reference};

pub(super) struct Gate {
    old_host: Reference,
    /// The plain workers and systems that must wait. Until the old host has said which, all must.
    behind: Option<HashSet<Reference>>,
    /// In the order in which they came.
    held: Vec<Held>,
}

pub(super) enum Held {
    Message(Arrived, Packet),
    Ending(Box<Ending>),
}

impl Held {
    fn is_from(&self, senders: &HashSet<Reference>) -> bool {
        let worker = match self {
            Self::Message(arrived, _) => arrived.postmark.from.as_ref(),
            Self::Ending(ending) => Some(&ending.worker),
        };
        worker.is_some_and(|worker| senders.contains(&link_to(worker)))
    }
}

impl Incoming {
    pub(super) fn open_gate(&mut self, host: &Host, copy: u64, old_host: Reference) {
        host.monitor(&old_host);
        self.gates.insert(copy, Gate { old_host, behind: None, held: Vec::new() });
    }

    /// Admits an item, or holds it if it must wait.
    #[cold]
    pub(super) fn pass_gate(&mut self, host: &Arc<Host>, actor: u64, item: Held) {
        let is_closed =
            |gate: &&mut Gate| gate.behind.as_ref().is_none_or(|behind| item.is_from(behind));
        let Some(gate) = self.gates.get_mut(&actor).filter(is_closed) else {
            return self.admit(host, item);
        };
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
