//! The old system's part after a [move](super): having each sender change over to the new place,
//! and telling the new system which senders have yet to.
//!
//! A plain worker has changed over when its rings to the actor have ended, which the worker's process
//! brings about even if the worker is idle. A system has changed over when its marker comes, or the
//! news of its end.

use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use crate::actor::mail::links::SendStatus;
use crate::actor::mail::system_message::SystemMessage;
use crate::actor::registry::Presence;
use crate::actor::scheduling::timers::{Reminder, after};
use crate::actor::system_state::SystemState;
use crate::hosts::after_bridge;
use crate::service::Process;
use crate::types::wait::{Backoff, Deadline};
use crate::{Inbox, Reference};

/// By the number that each actor had in this system.
#[derive(Default)]
pub(crate) struct Departures(HashMap<u64, Departure>);

struct Departure {
    /// The plain workers and systems that may still send to the old place.
    behind: HashSet<Reference>,
    /// The systems in `behind` whose marker has not come, each with whether it has been asked for one.
    awaited_markers: HashMap<Reference, bool>,
    /// The size of `behind` when the new system was last told of it.
    reported_len: Option<usize>,
    backoff: Backoff,
}

impl SystemState {
    /// Starts a departure, once this process knows of every sender that has missed the commit.
    pub(crate) fn begin_departure(self: &Arc<Self>, actor: u64) {
        let system = Arc::downgrade(self);
        let begin = move |_: &Process| {
            if let Some(system) = system.upgrade() {
                system.timers.set(&system, Instant::now(), Reminder::Departure(actor));
            }
        };
        if self.domain.can_cross() {
            after_bridge(self.process(), |process| process.after_sockets(begin));
        } else {
            self.process().after_sockets(begin);
        }
    }
}

impl Departures {
    /// Takes the next step for an actor that has left, and forgets the actor once no sender is behind.
    pub(crate) fn advance(&mut self, system: &SystemState, inbox: &mut Inbox, actor: u64) {
        let Some(Presence::Moved(moved)) = system.presence(actor) else {
            return;
        };
        let departure = self.0.entry(actor).or_insert_with(|| Departure::new(system, inbox, actor));
        let senders_with_ring = divert_rings(inbox, actor, &moved);
        departure.ask_for_markers(system, actor, &moved);
        departure.behind.retain(|sender| {
            departure.awaited_markers.contains_key(sender) || senders_with_ring.contains(sender)
        });
        departure.report_behind(system, &moved);

        if departure.reported_len == Some(0) {
            self.0.remove(&actor);
            system.registry.lock().actors.remove(&actor);
            system.process().control().take_askers(actor);
            system.evict_rings(actor);
        } else {
            let delay = departure.backoff.next(Deadline::NEVER).unwrap_or_default();
            system.timers.set(system, after(delay), Reminder::Departure(actor));
        }
    }

    pub(super) fn note_marker(&mut self, actor: u64, other_system: &Reference) {
        if let Some(departure) = self.0.get_mut(&actor) {
            departure.awaited_markers.remove(other_system);
        }
    }

    pub(crate) fn note_system_end(&mut self, other_system: &Reference) {
        for departure in self.0.values_mut() {
            departure.awaited_markers.remove(other_system);
        }
    }
}

/// Tells the writer of each ring to an actor where the actor is now, and gives those writers. Each
/// step repeats this, because a writer that has gone on to its next ring ignores the ring before.
fn divert_rings<'a>(inbox: &'a mut Inbox, actor: u64, moved: &Reference) -> HashSet<&'a Reference> {
    let mut senders = HashSet::default();
    for (inlet, _) in inbox.inlets().filter(|(inlet, _)| inlet.to == actor) {
        inlet.divert(moved);
        senders.insert(&inlet.sender);
    }
    senders
}

impl Departure {
    /// Finds the senders that may have missed the commit.
    fn new(system: &SystemState, inbox: &mut Inbox, actor: u64) -> Self {
        // The askers are read before the rings, because a process that dies has its rings retired
        // before it is removed from the askers.
        let askers = system.process().control().take_askers(actor);
        let mut behind = HashSet::default();
        for (inlet, is_retired) in inbox.inlets() {
            let sender = &inlet.sender;
            let may_have_route = sender.is_system()
                && (is_retired || askers.contains(&sender.incarnation().process));
            if inlet.to == actor || may_have_route {
                behind.insert(sender.clone());
            }
        }
        let systems = behind.iter().filter(|sender| sender.is_system());
        Self {
            awaited_markers: systems.map(|other_system| (other_system.clone(), false)).collect(),
            behind,
            reported_len: None,
            backoff: Backoff::new(),
        }
    }

    fn ask_for_markers(&mut self, system: &SystemState, actor: u64, moved: &Reference) {
        for (other_system, is_asked) in &mut self.awaited_markers {
            if !*is_asked {
                system.monitor(other_system);
                let left = SystemMessage::Left { actor, to: moved.clone() };
                *is_asked = system.send_system_message(other_system, &left) == SendStatus::Done;
            }
        }
    }

    /// Tells the new system which senders are behind, if that has changed.
    fn report_behind(&mut self, system: &SystemState, moved: &Reference) {
        if self.reported_len == Some(self.behind.len()) {
            return;
        }
        let behind = SystemMessage::Behind(self.behind.iter().cloned().collect());
        if system.send_system_message(moved, &behind) == SendStatus::Done {
            self.reported_len = Some(self.behind.len());
            self.backoff = Backoff::new();
        }
    }
}
