//! The system's outbox. It never waits. A full ring [overflows](super::overflow), which credit bounds,
//! and a message for which there are no descriptors or no blob budget joins a backlog.

use std::collections::VecDeque;

use std::sync::{Arc, Weak};
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use super::overflow::Overflows;
use super::routes::Routes;
use crate::actor::scheduling::timers::{Reminder, after};
use crate::actor::system_state::SystemState;
use crate::message::label::{Role, Routing};
use crate::send::REPLY_PATIENCE;
use crate::service::Process;
use crate::types::reference::{Incarnation, ProcessId};
use crate::types::wait::{Backoff, Deadline};
use crate::{Address, Error, Outbox, Packet, Priority, Reason, Reference, Result, WhenFull};

pub(crate) struct Post {
    pub(crate) lines: Lines,
    pub(crate) routes: Routes,
    /// Where messages are encoded.
    pub(crate) scratch: Packet,
}

/// The links to other systems and to plain workers.
pub(crate) struct Lines {
    pub(crate) outbox: Outbox,
    /// By the link's receiver, or by an actor that can move while its route is not made. None is empty.
    backlogs: HashMap<Incarnation, (Reference, VecDeque<Queued>)>,
    overflows: Overflows,
    /// Whether a flush is due, and how long the wait for the next would be.
    backoff: Option<Backoff>,
    /// For each actor that can move: what it has sent, as far as that may not have been received.
    trails: HashMap<u64, Trail>,
}

#[derive(Default)]
struct Trail {
    /// Its last message on each ring.
    rings: HashMap<(Reference, Priority), u64>,
    /// The receivers that can move, for which a message may be passed on, or wait at a gate.
    movers: HashSet<Reference>,
}

/// So that a trail keeps few receivers that have ended, at a constant cost for each.
fn is_worth_pruning(entries: usize) -> bool {
    entries >= 64 && entries.is_power_of_two()
}

/// A message that is kept for later.
struct Kept {
    role: Role,
    from: Option<Reference>,
    to: u64,
    priority: Priority,
    tag: u64,
    group: Option<Address>,
    packet: Packet,
}

enum Queued {
    /// With when it was queued.
    Message(Kept, Instant),
    Farewell(#[expect(dead_code, reason = "its drop is what it does")] Arc<Farewell>),
}

/// Tells a process of an actor's end, once nothing from that actor is waiting to go there.
struct Farewell {
    process: Weak<Process>,
    to: ProcessId,
    actor: u64,
    reason: Reason,
}

impl Drop for Farewell {
    fn drop(&mut self) {
        if let Some(process) = self.process.upgrade() {
            process.control().tell_end(self.to, self.actor, &self.reason);
        }
    }
}

impl Kept {
    fn new(routing: &Routing<'_>, packet: &Packet) -> Self {
        let Routing { role, from, to, priority, tag, group } = *routing;
        Self {
            role,
            from: from.cloned(),
            to,
            priority,
            tag,
            group: group.cloned(),
            packet: packet.clone(),
        }
    }

    fn routing(&self) -> Routing<'_> {
        Routing {
            role: self.role,
            from: self.from.as_ref(),
            to: self.to,
            priority: self.priority,
            tag: self.tag,
            group: self.group.as_ref(),
        }
    }
}

/// The worker whose link carries what is for `to`.
pub(crate) fn link_to(to: &Reference) -> Reference {
    if to.guest().is_some() { to.reply_address() } else { to.clone() }
}

impl Lines {
    pub(crate) fn new(outbox: Outbox) -> Self {
        let (backlogs, overflows, backoff, trails) = Default::default();
        Self { outbox, backlogs, overflows, backoff, trails }
    }

    /// Whether all that was sent is in a ring, where it outlives this process.
    pub(crate) fn is_clear(&self) -> bool {
        self.backlogs.is_empty()
    }

    #[inline]
    pub(crate) fn backlog(&self, link: &Reference) -> usize {
        if self.backlogs.is_empty() {
            0
        } else {
            self.backlogs.get(&link.identity()).map_or(0, |(_, queue)| queue.len())
        }
    }

    /// How many messages wait for a plain worker, and how many pause its senders: its usual ring is
    /// its threshold. It counts only once that has been full.
    #[inline]
    pub(crate) fn load(&mut self, worker: &Reference) -> (u32, u32) {
        let (waiting, threshold) = self.overflows.load(&mut self.outbox, worker).unwrap_or((0, 1));
        let narrow = |count| u32::try_from(count).unwrap_or(u32::MAX);
        (narrow(waiting + self.backlog(worker) as u64), narrow(threshold))
    }

    /// Makes the ring to another system, unless it is there.
    pub(crate) fn link(&mut self, system: &Reference) -> Result<()> {
        let mut sender = self.outbox.to(system)?.when_full(WhenFull::Fail);
        sender.make_ring(Priority::Normal)
    }

    /// Notes that an actor which can move has sent to another.
    pub(crate) fn note_mover(&mut self, actor: &Reference, receiver: &Reference, routes: &Routes) {
        let movers = &mut self.trails.entry(actor.incarnation().worker).or_default().movers;
        if movers.insert(receiver.clone()) && is_worth_pruning(movers.len()) {
            movers.retain(|mover| routes.is_open(mover));
        }
    }

    pub(crate) fn take_movers(&mut self, actor: &Reference) -> HashSet<Reference> {
        let trail = self.trails.get_mut(&actor.incarnation().worker);
        trail.map(|trail| std::mem::take(&mut trail.movers)).unwrap_or_default()
    }

    /// Sends now or later, in order.
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        system: &SystemState,
        link: &Reference,
        routing: &Routing<'_>,
        packet: &Packet,
    ) -> Result<()> {
        if self.backlog(link) == 0 && self.try_send(system, link, routing, packet)? {
            return Ok(());
        }
        self.defer(system, link, routing, packet);
        Ok(())
    }

    #[cold]
    pub(crate) fn defer(
        &mut self,
        system: &SystemState,
        link: &Reference,
        routing: &Routing<'_>,
        packet: &Packet,
    ) {
        self.queue(link).push_back(Queued::Message(Kept::new(routing, packet), Instant::now()));
        self.flush_later(system, Backoff::new());
    }

    fn queue(&mut self, link: &Reference) -> &mut VecDeque<Queued> {
        &mut self
            .backlogs
            .entry(link.identity())
            .or_insert_with(|| (link.clone(), VecDeque::new()))
            .1
    }

    /// The actors for which messages wait until their route is made.
    pub(crate) fn unrouted(&self) -> Vec<Reference> {
        self.backlogs
            .values()
            .map(|(link, _)| link)
            .filter(|link| link.can_move())
            .cloned()
            .collect()
    }

    /// Has those for one actor join the backlog of its system.
    pub(crate) fn route(&mut self, actor: &Reference) {
        for mut queued in
            self.backlogs.remove(&actor.identity()).into_iter().flat_map(|(_, queue)| queue)
        {
            if let Queued::Message(kept, _) = &mut queued {
                kept.to = actor.incarnation().worker;
            }
            self.queue(&link_to(actor)).push_back(queued);
        }
    }

    /// Returns false if it may work later.
    #[inline]
    fn try_send(
        &mut self,
        system: &SystemState,
        link: &Reference,
        routing: &Routing<'_>,
        packet: &Packet,
    ) -> Result<bool> {
        let priority = if link.guest().is_some() { Priority::Normal } else { routing.priority };
        let envelope = packet.envelope().priority(priority).routed(routing);
        let mut sender = self.outbox.to(link)?.when_full(WhenFull::Fail);
        // Only an actor that can move keeps a trail of what it has sent.
        if !routing.from.is_some_and(Reference::can_move)
            && sender.send_at_once(&envelope, &packet.payload).is_some()
        {
            return Ok(true);
        }
        let mut sent = sender.send(envelope, &packet.payload);
        if let Err(Error::Unreachable { progress, .. }) = &sent {
            // What an outage left in doubt may have been any actor's, and the outage may be over.
            if progress.as_ref().is_some_and(|progress| progress.unfinished() > 0) {
                system.count_dropped(&system.undelivered, link, "was unreachable");
            }
            sent = sender.send(envelope, &packet.payload);
        }
        // A plain caller reads replies only while it calls, so those that came late stay for long.
        let is_read = routing.role == Role::Message || link.is_system();
        if let Err(Error::Full { .. }) = sent
            && is_read
        {
            let has_grown = sender.lacks_room(envelope, packet.payload.len())
                && self.overflows.grow(&mut sender, priority);
            sent = sender.send(envelope, &packet.payload);
            if has_grown {
                self.flush_later(system, Backoff::new());
            }
        }
        match sent {
            Ok(sent) => {
                if let Some(from) =
                    routing.from.filter(|from| from.can_move() && is_read && system.is_own(from))
                {
                    let trail = self.trails.entry(from.incarnation().worker).or_default();
                    let is_new =
                        trail.rings.insert((link.clone(), priority), sent.sequence()).is_none();
                    if is_new && is_worth_pruning(trail.rings.len()) {
                        self.has_delivered(from);
                    }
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

    fn flush_later(&mut self, system: &SystemState, mut backoff: Backoff) {
        if self.backoff.is_none() {
            system.timers.set(
                system,
                after(backoff.next(Deadline::NEVER).unwrap_or_default()),
                Reminder::Flush,
            );
            self.backoff = Some(backoff);
        }
    }

    /// Sends what the rings take now. Gives the links whose senders may go on.
    pub(crate) fn flush(&mut self, system: &SystemState) -> Vec<Reference> {
        let (mut backoff, mut cleared) =
            (self.backoff.take().unwrap_or_else(Backoff::new), Vec::new());
        for (identity, (link, mut queue)) in std::mem::take(&mut self.backlogs) {
            while let Some(queued) = queue.front().filter(|_| !link.can_move()) {
                if let Queued::Message(kept, since) = queued {
                    let is_for_no_one = || {
                        kept.role != Role::Message
                            && link.guest().is_none()
                            && since.elapsed() > REPLY_PATIENCE
                    };
                    match self.try_send(system, &link, &kept.routing(), &kept.packet) {
                        Ok(true) => backoff = Backoff::new(),
                        // A plain caller that waits makes room at once.
                        Ok(false) if is_for_no_one() => {}
                        Ok(false) => break,
                        Err(_) => system.count_dropped(&system.undelivered, &link, "had ended"),
                    }
                }
                queue.pop_front();
            }
            match queue.is_empty() {
                true => cleared.push(link),
                false => drop(self.backlogs.insert(identity, (link, queue))),
            }
        }
        if self.overflows.review(&mut self.outbox, &mut cleared) {
            backoff = Backoff::new();
        }
        if !self.backlogs.is_empty() || !self.overflows.is_empty() {
            self.flush_later(system, backoff);
        }
        cleared.retain(|link| self.backlog(link) == 0);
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
    pub(crate) fn has_delivered(&mut self, actor: &Reference) -> bool {
        let Self { outbox, trails, .. } = self;
        let trail = &mut trails.entry(actor.incarnation().worker).or_default().rings;
        trail.retain(|(link, priority), &mut sequence| {
            outbox.domain().find(link).is_ok()
                && outbox.to(link).is_ok_and(|mut sender| {
                    sender.ring_bytes(*priority).is_some()
                        && sender.progress().finished(*priority) < sequence
                })
        });
        trail.is_empty() && self.backlogs_of(actor).next().is_none()
    }

    /// Tells an actor's watchers of its end, each after what the actor sent there.
    pub(crate) fn announce_end(
        &mut self,
        system: &SystemState,
        actor: &Reference,
        reason: &Reason,
    ) {
        let number = actor.incarnation().worker;
        self.trails.remove(&number);
        let mut farewells = HashMap::default();
        for (link, queue) in self.backlogs_of(actor) {
            let to = link.incarnation().process;
            let farewell = farewells.entry(to).or_insert_with(|| {
                let process = Arc::downgrade(&system.domain.membership.process);
                Arc::new(Farewell { process, to, actor: number, reason: reason.clone() })
            });
            queue.push_back(Queued::Farewell(farewell.clone()));
        }
        system.process().announce_end(number, reason, &Vec::from_iter(farewells.into_keys()));
    }
}
