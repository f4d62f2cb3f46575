//! The old host's part after a [move](super::moving): it passes on what still comes, has each sender
//! change over, and tells the new host which have yet to.
//!
//! A plain worker has changed over when its rings have ended, which its process sees to even if it
//! is idle. A system has when its marker comes, or the news of its end.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::cell::Postmark;
use super::host::{Host, Resident};
use super::moving::Control;
use super::post::link_to;
use super::timers::{Alarm, after};
use crate::label::{PASSED_ON, Role, Routing};
use crate::process::{Event, Process};
use crate::wait::{Deadline, Naps};
use crate::{Inbox, Packet, Priority, Reference};

/// By the number that each actor had here.
#[derive(Default)]
pub(super) struct Departures(HashMap<u64, Departure>);

struct Departure {
    behind: HashSet<Reference>,
    /// The systems among them whose marker has not come, each with whether it has been asked.
    unmarked: HashMap<Reference, bool>,
    /// How many the new host was last told of.
    told: Option<usize>,
    naps: Naps,
}

impl Departures {
    /// Takes the next step for an actor that has left. The first comes after the sockets were read.
    pub(super) fn go_on(&mut self, host: &Host, inbox: &mut Inbox, actor: u64) {
        let Some(Resident::Moved(to)) = host.resident(actor) else {
            return;
        };
        let departure = self.0.entry(actor).or_insert_with(|| Departure::begin(host, inbox, actor));
        // Each time, since a writer that has gone on to a sequel takes no word of the ring before.
        let with_ring: HashSet<_> = inbox
            .inlets()
            .filter(|(inlet, _)| inlet.to == actor)
            .inspect(|(inlet, _)| inlet.divert(&to))
            .map(|(inlet, _)| &inlet.sender)
            .collect();
        let Departure { behind, unmarked, told, naps } = departure;
        for (system, is_asked) in unmarked.iter_mut().filter(|(_, is_asked)| !**is_asked) {
            host.monitor(system);
            *is_asked = host.control(system, &Control::Left { actor, to: to.clone() });
        }
        behind.retain(|sender| unmarked.contains_key(sender) || with_ring.contains(sender));
        if *told != Some(behind.len())
            && host.control(&to, &Control::Behind(behind.iter().cloned().collect()))
        {
            (*told, *naps) = (Some(behind.len()), Naps::new());
        }
        if *told != Some(0) {
            let nap = naps.next(Deadline::NEVER).unwrap_or_default();
            return host.timers.set(host, after(nap), Alarm::Departure(actor));
        }
        self.0.remove(&actor);
        host.registry.lock().residents.remove(&actor);
        host.process().take_audience(actor);
        host.mailbox.post(Event::Evict { guest: actor });
    }

    pub(super) fn note_marker(&mut self, actor: u64, system: &Reference) {
        self.0.get_mut(&actor).map(|departure| departure.unmarked.remove(system));
    }

    pub(super) fn note_end(&mut self, system: &Reference) {
        self.0.values_mut().for_each(|departure| _ = departure.unmarked.remove(system));
    }
}

impl Departure {
    fn begin(host: &Host, inbox: &mut Inbox, actor: u64) -> Self {
        // In this order, because a process that dies has its rings retired before it leaves this.
        let audience = host.process().take_audience(actor);
        let mut behind = HashSet::default();
        for (inlet, is_retired) in inbox.inlets() {
            let sender = &inlet.sender;
            let may_send = sender.is_host()
                && (is_retired || audience.contains(&sender.incarnation().process));
            if inlet.to == actor || may_send {
                behind.insert(sender.clone());
            }
        }
        let systems = behind.iter().filter(|sender| sender.is_host());
        Self {
            unmarked: systems.map(|system| (system.clone(), false)).collect(),
            behind,
            told: None,
            naps: Naps::new(),
        }
    }
}

impl Host {
    /// Starts a departure, once this process knows of every sender that has missed the commit.
    pub(super) fn begin_departure(self: &Arc<Self>, actor: u64) {
        let host = Arc::downgrade(self);
        let begin = move |_: &Process| {
            host.upgrade().inspect(|host| {
                host.timers.set(host, std::time::Instant::now(), Alarm::Departure(actor))
            });
        };
        match self.domain.can_cross() {
            true => self.process().after_bridge(|process| process.after_sockets(begin)),
            false => self.process().after_sockets(begin),
        }
    }

    /// Sends what came for an actor that has moved to where it went. Returns false if that is gone.
    pub(super) fn pass_on(
        &self,
        moved: &Reference,
        role: Role,
        postmark: &Postmark,
        priority: Priority,
        packet: &Packet,
    ) -> bool {
        let (from, to) = (postmark.from.as_ref(), moved.incarnation().worker);
        let routing = Routing {
            role,
            from,
            to,
            priority,
            tag: postmark.tag | PASSED_ON,
            group: postmark.group.as_deref(),
        };
        self.post.lock().lines.transmit(self, &link_to(moved), &routing, packet).is_ok()
    }
}
