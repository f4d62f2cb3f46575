//! The old system's part after a [move](super): it passes on what still comes, has each sender
//! change over, and tells the new system which have yet to.
//!
//! A plain worker has changed over when its rings have ended, which its process sees to even if it
//! is idle. A system has when its marker comes, or the news of its end.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::actor::cell::SenderInfo;
use crate::actor::mail::control::Control;
use crate::actor::mail::post::link_to;
use crate::actor::scheduling::timers::{Reminder, after};
use crate::actor::system_state::{Resident, SystemState};
use crate::hosts::after_bridge;
use crate::message::label::{PASSED_ON, Role, Routing};
use crate::service::{Event, Process};
use crate::types::wait::{Backoff, Deadline};
use crate::{Inbox, Packet, Priority, Reference};

/// By the number that each actor had here.
#[derive(Default)]
pub(crate) struct Departures(HashMap<u64, Departure>);

struct Departure {
    behind: HashSet<Reference>,
    /// The systems among them whose marker has not come, each with whether it has been asked.
    unmarked: HashMap<Reference, bool>,
    /// How many the new system was last told of.
    told: Option<usize>,
    backoff: Backoff,
}

impl Departures {
    /// Takes the next step for an actor that has left. The first comes after the sockets were read.
    pub(crate) fn go_on(&mut self, system: &SystemState, inbox: &mut Inbox, actor: u64) {
        let Some(Resident::Moved(to)) = system.resident(actor) else {
            return;
        };
        let departure =
            self.0.entry(actor).or_insert_with(|| Departure::begin(system, inbox, actor));
        let mut with_ring = HashSet::default();
        for (inlet, _) in inbox.inlets().filter(|(inlet, _)| inlet.to == actor) {
            // Each time, since a writer that has gone on to its next ring takes no word of the ring before.
            inlet.divert(&to);
            with_ring.insert(&inlet.sender);
        }
        let Departure { behind, unmarked, told, backoff } = departure;
        for (other, is_asked) in unmarked.iter_mut().filter(|(_, is_asked)| !**is_asked) {
            system.monitor(other);
            *is_asked = system.control(other, &Control::Left { actor, to: to.clone() });
        }
        behind.retain(|sender| unmarked.contains_key(sender) || with_ring.contains(sender));
        if *told != Some(behind.len())
            && system.control(&to, &Control::Behind(behind.iter().cloned().collect()))
        {
            (*told, *backoff) = (Some(behind.len()), Backoff::new());
        }
        if *told != Some(0) {
            let interval = backoff.next(Deadline::NEVER).unwrap_or_default();
            return system.timers.set(system, after(interval), Reminder::Departure(actor));
        }
        self.0.remove(&actor);
        system.registry.lock().residents.remove(&actor);
        system.process().control().take_askers(actor);
        system.endpoint.post(Event::Evict { guest: actor });
    }

    pub(crate) fn note_marker(&mut self, actor: u64, other: &Reference) {
        self.0.get_mut(&actor).map(|departure| departure.unmarked.remove(other));
    }

    pub(crate) fn note_end(&mut self, other: &Reference) {
        for departure in self.0.values_mut() {
            let _ = departure.unmarked.remove(other);
        }
    }
}

impl Departure {
    fn begin(system: &SystemState, inbox: &mut Inbox, actor: u64) -> Self {
        // In this order, because a process that dies has its rings retired before it leaves this.
        let askers = system.process().control().take_askers(actor);
        let mut behind = HashSet::default();
        for (inlet, is_retired) in inbox.inlets() {
            let sender = &inlet.sender;
            let may_send = sender.is_system()
                && (is_retired || askers.contains(&sender.incarnation().process));
            if inlet.to == actor || may_send {
                behind.insert(sender.clone());
            }
        }
        let systems = behind.iter().filter(|sender| sender.is_system());
        Self {
            unmarked: systems.map(|other| (other.clone(), false)).collect(),
            behind,
            told: None,
            backoff: Backoff::new(),
        }
    }
}

impl SystemState {
    /// Starts a departure, once this process knows of every sender that has missed the commit.
    pub(crate) fn begin_departure(self: &Arc<Self>, actor: u64) {
        let system = Arc::downgrade(self);
        let begin = move |_: &Process| {
            if let Some(system) = system.upgrade() {
                system.timers.set(&system, std::time::Instant::now(), Reminder::Departure(actor))
            }
        };
        match self.domain.can_cross() {
            true => after_bridge(self.process(), |process| process.after_sockets(begin)),
            false => self.process().after_sockets(begin),
        }
    }

    /// Sends what came for an actor that has moved to where it went. Returns false if that is gone.
    pub(crate) fn pass_on(
        &self,
        moved: &Reference,
        role: Role,
        sender_info: &SenderInfo,
        priority: Priority,
        packet: &Packet,
    ) -> bool {
        let (from, to) = (sender_info.from.as_ref(), moved.incarnation().worker);
        let routing = Routing {
            role,
            from,
            to,
            priority,
            tag: sender_info.tag | PASSED_ON,
            group: sender_info.group.as_deref(),
        };
        self.post.lock().lines.transmit(self, &link_to(moved), &routing, packet).is_ok()
    }
}
