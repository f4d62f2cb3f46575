//! The host's outbox. It never waits: what a ring cannot take joins a backlog, which credit bounds.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Instant;

use foldhash::HashMap;

use super::host::Host;
use super::routes::Routes;
use super::timers::{Alarm, after};
use crate::label::{Role, Routing};
use crate::process::Process;
use crate::reference::{Incarnation, ProcessId};
use crate::send::REPLY_PATIENCE;
use crate::wait::{Deadline, Naps};
use crate::{Error, Outbox, Packet, Priority, Reason, Reference, Result, WhenFull};

pub(super) struct Post {
    pub(super) lines: Lines,
    pub(super) routes: Routes,
    /// Where messages are encoded.
    pub(super) scratch: Packet,
}

/// The links to other hosts and to plain workers.
pub(super) struct Lines {
    outbox: Outbox,
    /// By the link's receiver. None is empty.
    backlogs: HashMap<Incarnation, (Reference, VecDeque<Queued>)>,
    /// Whether a flush is due, and how long the wait for the next would be.
    naps: Option<Naps>,
    /// For each actor that can move: its last message on each ring.
    trails: HashMap<u64, HashMap<(Reference, Priority), u64>>,
}

/// A message that is kept for later.
pub(super) struct Kept {
    role: Role,
    pub(super) from: Option<Reference>,
    pub(super) to: u64,
    priority: Priority,
    tag: u64,
    pub(super) packet: Packet,
}

enum Queued {
    /// With when it was queued.
    Message(Kept, Instant),
    Farewell(#[expect(dead_code, reason = "its drop is what it does")] Arc<Farewell>),
}

/// Tells a process of an actor's end, once nothing from that actor is waiting to go there.
pub(super) struct Farewell {
    process: Weak<Process>,
    to: ProcessId,
    actor: u64,
    reason: Reason,
}

impl Drop for Farewell {
    fn drop(&mut self) {
        self.process
            .upgrade()
            .inspect(|process| process.tell_end(self.to, self.actor, &self.reason));
    }
}

impl Kept {
    pub(super) fn new(routing: &Routing<'_>, packet: &Packet) -> Self {
        let Routing { role, from, to, priority, tag } = *routing;
        Self { role, from: from.cloned(), to, priority, tag, packet: packet.clone() }
    }

    pub(super) fn routing(&self) -> Routing<'_> {
        Routing {
            role: self.role,
            from: self.from.as_ref(),
            to: self.to,
            priority: self.priority,
            tag: self.tag,
        }
    }
}

/// The worker whose link carries what is for `to`.
pub(super) fn link_to(to: &Reference) -> Reference {
    if to.guest().is_some() { to.reply_address() } else { to.clone() }
}

impl Post {
    /// Whether all that was sent is in a ring, where it outlives this process.
    pub(super) fn is_clear(&self) -> bool {
        self.lines.backlogs.is_empty() && !self.routes.is_switching()
    }
}

impl Lines {
    pub(super) fn new(outbox: Outbox) -> Self {
        Self { outbox, backlogs: HashMap::default(), naps: None, trails: HashMap::default() }
    }

    #[inline]
    pub(super) fn backlog(&self, link: &Reference) -> usize {
        if self.backlogs.is_empty() {
            0
        } else {
            self.backlogs.get(&link.identity()).map_or(0, |(_, queue)| queue.len())
        }
    }

    /// Sends now or later, in order.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        host: &Host,
        link: &Reference,
        routing: &Routing<'_>,
        packet: &Packet,
    ) -> Result<()> {
        if self.backlog(link) == 0 && self.try_send(host, link, routing, packet)? {
            return Ok(());
        }
        let new = || (link.clone(), VecDeque::new());
        let (_, queue) = self.backlogs.entry(link.identity()).or_insert_with(new);
        queue.push_back(Queued::Message(Kept::new(routing, packet), Instant::now()));
        if self.naps.is_none() {
            self.flush_later(host, Naps::new());
        }
        Ok(())
    }

    /// Returns false if it may work later.
    #[inline]
    fn try_send(
        &mut self,
        host: &Host,
        link: &Reference,
        routing: &Routing<'_>,
        packet: &Packet,
    ) -> Result<bool> {
        let priority = if link.guest().is_some() { Priority::Normal } else { routing.priority };
        let envelope = packet.envelope().priority(priority).routed(routing);
        match self.outbox.to(link)?.when_full(WhenFull::Fail).send(envelope, &packet.payload) {
            Ok(sent) => {
                if let Some(from) = routing.from.filter(|from| from.can_move() && host.is_own(from))
                {
                    let trail = self.trails.entry(from.incarnation().worker).or_default();
                    trail.insert((link.clone(), priority), sent.sequence());
                }
                Ok(true)
            }
            Err(Error::Full { .. } | Error::OutOfDescriptors { .. }) => Ok(false),
            Err(Error::OverBudget { need_bytes, budget_bytes, .. })
                if need_bytes <= budget_bytes =>
            {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    fn flush_later(&mut self, host: &Host, mut naps: Naps) {
        host.timers.set(host, after(naps.next(Deadline::NEVER).unwrap_or_default()), Alarm::Flush);
        self.naps = Some(naps);
    }

    /// Sends what the rings take now. Gives the links whose backlog is gone.
    pub(super) fn flush(&mut self, host: &Host) -> Vec<Reference> {
        let (mut naps, mut cleared) = (self.naps.take().unwrap_or_else(Naps::new), Vec::new());
        for (identity, (link, mut queue)) in std::mem::take(&mut self.backlogs) {
            while let Some(queued) = queue.front() {
                if let Queued::Message(kept, since) = queued {
                    let is_for_no_one = || {
                        kept.role != Role::Message
                            && link.guest().is_none()
                            && since.elapsed() > REPLY_PATIENCE
                    };
                    match self.try_send(host, &link, &kept.routing(), &kept.packet) {
                        Ok(true) => naps = Naps::new(),
                        // A plain caller that waits makes room at once.
                        Ok(false) if is_for_no_one() => {}
                        Ok(false) => break,
                        Err(_) => drop(host.undelivered.fetch_add(1, Relaxed)),
                    }
                }
                queue.pop_front();
            }
            match queue.is_empty() {
                true => cleared.push(link),
                false => drop(self.backlogs.insert(identity, (link, queue))),
            }
        }
        if !self.backlogs.is_empty() {
            self.flush_later(host, naps);
        }
        cleared
    }

    /// The backlogs that hold something from an actor.
    fn backlogs_of(
        &mut self,
        actor: &Reference,
    ) -> impl Iterator<Item = &mut (Reference, VecDeque<Queued>)> {
        let is_its = move |queued: &Queued| matches!(queued, Queued::Message(kept, _) if kept.from.as_ref() == Some(actor));
        self.backlogs.values_mut().filter(move |(_, queue)| queue.iter().any(is_its))
    }

    /// Whether all that an actor which can move has sent has been received.
    pub(super) fn has_delivered(&mut self, actor: &Reference) -> bool {
        let Self { outbox, trails, .. } = self;
        let trail = trails.entry(actor.incarnation().worker).or_default();
        trail.retain(|(link, priority), &mut sequence| {
            outbox.domain().find(link).is_ok()
                && outbox.to(link).is_ok_and(|mut sender| {
                    sender.link(*priority).is_ok()
                        && sender.progress().finished(*priority) < sequence
                })
        });
        trail.is_empty() && self.backlogs_of(actor).next().is_none()
    }
}

impl Post {
    /// Tells an actor's watchers of its end, each after what the actor sent there.
    pub(super) fn announce_end(&mut self, host: &Host, actor: &Reference, reason: &Reason) {
        let number = actor.incarnation().worker;
        self.lines.trails.remove(&number);
        let mut backlogs: Vec<_> = self.lines.backlogs_of(actor).collect();
        let mut switches: Vec<_> = self.routes.switches_holding(actor).collect();
        let links =
            backlogs.iter().map(|(link, _)| link).chain(switches.iter().map(|(link, _)| *link));
        let later: Vec<_> = links.map(|link| link.incarnation().process).collect();
        host.process().announce_end(number, reason, &later);
        for to in later.into_iter().collect::<BTreeSet<_>>() {
            let process = Arc::downgrade(&host.domain.membership.process);
            let farewell =
                Arc::new(Farewell { process, to, actor: number, reason: reason.clone() });
            let mut inboxes = Vec::new();
            for (link, queue) in
                backlogs.iter_mut().filter(|(link, _)| link.incarnation().process == to)
            {
                queue.push_back(Queued::Farewell(farewell.clone()));
                inboxes.push(link.incarnation().worker);
            }
            for (link, farewells) in
                switches.iter_mut().filter(|(link, _)| link.incarnation().process == to)
            {
                farewells.push(farewell.clone());
                inboxes.push(link.incarnation().worker);
            }
            // One slow worker must not keep the news from the others in its process.
            if let [slow] = inboxes[..] {
                host.process().tell_end_but(to, number, reason, Some(slow));
            }
        }
    }
}
