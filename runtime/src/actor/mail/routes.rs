//! What a system knows of each worker that it sends to: where the worker is, and how full.
//!
//! The system monitors each such worker, so a route ends with its worker, after all that the worker
//! had sent here.
//!
//! **Credit.** Every few messages to an actor, one asks for credit. The credit comes back once that
//! message and all before it have been handled. So the sender can count what is queued at the actor.
//!
//! **Moves.** A route changes over whenever it hears of a move. The new system's
//! [gate](crate::actor::moves::protocol::gates) keeps the order. If the route has sent to the old place, and the old
//! system ends before it has said that all is passed on, this system counts a loss.
//!
//! A route only decides. It reaches sockets, rings and the rendezvous through [`Io`].

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::links::{Load, inbox_owner};
use crate::actor::delivery::{PausedSender, gone};
use crate::actor::spawn::DEFAULT_LIMIT;
use crate::message::label::{CALL_BITS, Role, Routing};
use crate::send::SendStatus;
use crate::types::Recent;
use crate::types::reference::Incarnation;
use crate::{Ending, Error, Packet, Reason, Reference, Result};

/// How many ended workers are remembered, so that a send to one fails at once.
const ENDED_KEPT: usize = 1024;

/// All that routes need of their system.
pub(crate) trait Io {
    /// The system's links, which share a lock with the routes.
    type Links;

    /// Has the system monitor a worker. Returns whether the worker's process is connected.
    fn monitor(&self, worker: &Reference) -> bool;

    /// Where a worker is now, if it has moved from where the reference says.
    fn relocate(&self, worker: &Reference) -> Option<Reference>;

    /// Whether an actor's entry in the rendezvous names this very location.
    fn has_entry(&self, location: &Reference) -> bool;

    /// Has [`relocate`](Self::relocate) remember a place that an outage hides.
    fn note_last_place(&self, worker: &Reference);

    fn release(&self, sender: PausedSender, receiver: Incarnation);

    /// Makes a ring to an actor's system, and asks that system's process about the actor.
    fn show_route(&self, links: &mut Self::Links, actor: &Reference) -> Result<SendStatus>;

    /// Sends on a link, now or later, in order.
    fn write(
        &self,
        links: &mut Self::Links,
        link: &Reference,
        routing: &Routing<'_>,
        packet: &Packet,
    ) -> Result<()>;

    /// Keeps a message for an actor whose route cannot be announced just now. A timer then calls [`Routes::retry`].
    fn keep(
        &self,
        links: &mut Self::Links,
        actor: &Reference,
        routing: &Routing<'_>,
        packet: &Packet,
    );

    /// Sends the messages that were kept for an actor to this location. Returns whether any is [one-way](is_one_way).
    fn send_kept(&self, links: &mut Self::Links, location: &Reference) -> bool;

    /// Notes the last message that was sent on a link as [unconfirmed](super::unconfirmed).
    fn note_unconfirmed(&self, links: &mut Self::Links, link: &Reference);
}

/// Workers are given by identity.
#[derive(Default)]
pub(crate) struct Routes {
    routes: HashMap<Incarnation, Route>,
    /// The place at which each worker is said to have ended.
    ended: Recent<Incarnation, Reference, ENDED_KEPT>,
}

pub(crate) struct Route {
    /// Where the worker is now, as far as this system knows.
    location: Reference,
    /// The receiver of the link that leads to `location`.
    link: Reference,
    /// The messages for which no credit has come.
    outstanding: u32,
    /// The messages since the last one that asked for credit.
    since_credit_request: u32,
    pub(super) paused: Vec<PausedSender>,
    /// Whether the system at `location` is sure to find this route if the actor moves away.
    is_announced: bool,
    /// Whether the worker is known to have been at `location` since the route was announced.
    is_confirmed: bool,
    /// Whether the worker's process was missing when the monitor began, perhaps for an outage.
    was_absent: bool,
    /// Whether a [one-way](is_one_way) message has been sent to `location`.
    has_sent_one_way: bool,
    /// The systems that the actor has left, and that may have yet to pass on such a message.
    passing_on: Vec<Reference>,
}

/// How many messages one credit stands for.
fn credit_step(actor: &Reference) -> u32 {
    actor.guest().map_or(1, |guest| (guest.threshold / 4).max(1))
}

/// Whether a message is a program's, and no call. A caller learns of a loss by its deadline at the latest.
pub(crate) fn is_one_way(routing: &Routing<'_>) -> bool {
    routing.role == Role::Message && (routing.tag & CALL_BITS == 0 || routing.group.is_some())
}

/// Where an actor has gone on from the place at which it is said to have ended. An actor only seems to end, if a
/// process that it has left dies while its entry is out of sight.
#[cold]
fn later_place(system: &impl Io, actor: &Reference, ended_at: &Reference) -> Option<Reference> {
    if actor.moves() > ended_at.moves() { Some(actor.clone()) } else { system.relocate(ended_at) }
}

impl Routes {
    pub(crate) fn has(&self, worker: &Reference) -> bool {
        self.routes.contains_key(&worker.identity())
    }

    pub(super) fn get(&mut self, worker: &Reference) -> Option<&mut Route> {
        self.routes.get_mut(&worker.identity())
    }

    /// Finds or makes the route to a worker. Fails if the worker is known to have ended.
    #[inline]
    pub(crate) fn open(&mut self, system: &impl Io, to: &Reference) -> Result<&mut Route> {
        match self.routes.entry(to.identity()) {
            Entry::Occupied(route) => Ok(route.into_mut()),
            Entry::Vacant(vacant) => {
                let location = match self.ended.get(&to.identity()) {
                    Some(ended_at) => later_place(system, to, ended_at).ok_or_else(|| gone(to))?,
                    None => to.clone(),
                };
                Ok(vacant.insert(Route::new(system, location)))
            }
        }
    }

    /// Points the route to an actor at `moved`, unless the route leads there or to a later place already. After an
    /// outage the news may skip a place, so the route need not lead to the one that was just left.
    pub(crate) fn change_over(&mut self, system: &impl Io, moved: &Reference) {
        if let Some(route) = self.get(moved)
            && route.location.moves() < moved.moves()
        {
            route.change_over(system, moved.clone());
        }
    }

    /// As `change_over`, for an actor that leaves this system, to which there may be no route yet.
    pub(crate) fn follow_own_actor(&mut self, system: &impl Io, moved: &Reference) {
        if let Ok(route) = self.open(system, moved) {
            route.change_over(system, moved.clone());
        }
    }

    /// Handles an old system's word that it has passed on all that this system sent there for an actor.
    pub(crate) fn handle_passed_on(&mut self, actor: &Reference, old_system: &Reference) {
        if let Some(route) = self.get(actor) {
            route.passing_on.retain(|other| other != old_system);
        }
    }

    /// Handles the news that a system has ended, or is unreachable. Gives the actors for which it may not have passed
    /// on all that this system sent.
    pub(crate) fn handle_system_end(&mut self, old_system: &Reference) -> Vec<Reference> {
        let mut actors = Vec::new();
        for route in self.routes.values_mut() {
            if route.passing_on.contains(old_system) {
                route.passing_on.retain(|other| other != old_system);
                actors.push(route.location.clone());
            }
        }
        actors
    }

    /// Tries again to send the messages that were [kept](Io::keep) for an actor.
    pub(crate) fn retry<I: Io>(&mut self, system: &I, links: &mut I::Links, actor: &Reference) {
        if let Some(route) = self.get(actor) {
            // After an error the messages go to the link, which counts those that it cannot deliver.
            let _ = route.announce(system, links);
        } else if system.send_kept(links, actor) {
            system.note_unconfirmed(links, &inbox_owner(actor));
        }
    }

    /// Handles a monitor's news of a worker. Gives the reason for which the calls to that worker fail, if they do.
    pub(crate) fn handle_ending(&mut self, system: &impl Io, ending: &Ending) -> Option<Reason> {
        let Ending { worker, reason, is_from_outage, .. } = ending;
        let Reason::Moved(moved) = reason else {
            self.handle_end(system, worker, reason);
            return Some(reason.clone());
        };
        let old = worker.incarnation();
        let led_there = self.get(worker).is_some_and(|route| route.location.incarnation() == old);
        self.change_over(system, moved);
        let is_connected = system.monitor(moved);
        if let Some(route) = self.get(moved) {
            route.was_absent = !is_connected;
        }
        // After an outage the worker lives on, but the calls that went to its old place may never be passed on.
        (*is_from_outage && led_there).then_some(Reason::Unreachable)
    }

    /// Handles the news that a worker has ended, or cannot be reached.
    fn handle_end(&mut self, system: &impl Io, worker: &Reference, reason: &Reason) {
        let Some(mut route) = self.routes.remove(&worker.identity()) else {
            return;
        };
        route.release_senders(system);
        let may_be_outage =
            *reason == Reason::Unreachable || (*reason == Reason::NotFound && route.was_absent);
        // The route may have changed over before the monitor did.
        let has_moved_on = route.location.moves() > worker.moves();
        if may_be_outage || has_moved_on {
            // The worker is not marked as ended, so the next send tries again.
            system.note_last_place(&route.location);
        } else {
            self.ended.insert(worker.identity(), worker.clone());
        }
    }
}

impl Route {
    #[cold]
    fn new(system: &impl Io, location: Reference) -> Self {
        let is_connected = system.monitor(&location);
        Self {
            link: inbox_owner(&location),
            outstanding: 0,
            since_credit_request: 0,
            paused: Vec::new(),
            is_announced: !location.can_move(),
            is_confirmed: !location.can_move(),
            was_absent: !is_connected,
            has_sent_one_way: false,
            passing_on: Vec::new(),
            location,
        }
    }

    /// How full the worker is, and its hard limit. A plain worker gives no credit, so the load of its link counts.
    #[inline]
    pub(super) fn load_and_limit(&self, load_of: impl FnOnce(&Reference) -> Load) -> (Load, u32) {
        match self.location.guest() {
            Some(guest) => {
                (Load { queued: self.outstanding, threshold: guest.threshold }, guest.limit)
            }
            None => {
                let load = load_of(&self.link);
                let limit = DEFAULT_LIMIT.max(load.threshold);
                (load, limit)
            }
        }
    }

    /// Whether the next message to `worker`, whose route this is, should ask for credit.
    #[inline]
    pub(super) fn is_credit_request_due(&self, worker: &Reference) -> bool {
        self.location.guest().is_some() && self.since_credit_request + 1 >= credit_step(worker)
    }

    #[inline]
    pub(super) fn count_sent(&mut self, asked_for_credit: bool) {
        self.outstanding = self.outstanding.saturating_add(1);
        self.since_credit_request =
            if asked_for_credit { 0 } else { self.since_credit_request.saturating_add(1) };
    }

    pub(super) fn take_credit(&mut self, system: &impl Io, actor: &Reference) {
        self.is_confirmed |= actor.incarnation() == self.location.incarnation();
        self.outstanding = self.outstanding.saturating_sub(credit_step(actor));
        if self.outstanding <= self.location.guest().map_or(0, |guest| guest.threshold / 2) {
            self.release_senders(system);
        }
    }

    #[inline]
    pub(crate) fn send<I: Io>(
        &mut self,
        system: &I,
        links: &mut I::Links,
        routing: &Routing<'_>,
        packet: &Packet,
    ) -> Result<()> {
        loop {
            if !self.is_announced && self.announce(system, links)? == SendStatus::RetryLater {
                system.keep(links, &self.location, routing, packet);
                return Ok(());
            }
            let to = self.location.guest().map_or(0, |_| self.location.incarnation().worker);
            let sent = system.write(links, &self.link, &Routing { to, ..*routing }, packet);
            if sent.is_ok() && is_one_way(routing) {
                self.note_one_way(system, links);
            }
            // The actor may have left a process that has ended since, with the monitor yet to say so.
            if sent.as_ref().is_err_and(Error::is_gone)
                && let Some(moved) = system.relocate(&self.location)
            {
                self.change_over(system, moved);
            } else {
                return sent;
            }
        }
    }

    /// Shows this route to the actor's system, and only then checks where the actor is. A system
    /// commits a move, and only then reads its sockets. So that system finds the route, or the route
    /// finds the move.
    #[cold]
    fn announce<I: Io>(&mut self, system: &I, links: &mut I::Links) -> Result<SendStatus> {
        loop {
            let shown = system.show_route(links, &self.location);
            if let Some(moved) = system.relocate(&self.location) {
                self.change_over(system, moved);
                continue;
            }
            if let Ok(SendStatus::RetryLater) = shown {
                return shown;
            }
            self.is_announced = shown.is_ok();
            self.is_confirmed = system.has_entry(&self.location);
            // Also after an error: the flush of the link's backlog counts what cannot be delivered.
            let has_sent_one_way = system.send_kept(links, &self.location);
            if has_sent_one_way {
                self.note_one_way(system, links);
            }
            return shown;
        }
    }

    #[inline]
    fn note_one_way<I: Io>(&mut self, system: &I, links: &mut I::Links) {
        self.has_sent_one_way = true;
        if !self.is_confirmed {
            system.note_unconfirmed(links, &self.link);
        }
    }

    fn change_over(&mut self, system: &impl Io, moved: Reference) {
        if std::mem::take(&mut self.has_sent_one_way) && !self.passing_on.contains(&self.link) {
            system.monitor(&self.link);
            self.passing_on.push(self.link.clone());
        }
        self.link = inbox_owner(&moved);
        self.location = moved;
        self.is_announced = false;
        // Credit that was asked for may be lost with the old system.
        self.outstanding = self.since_credit_request;
        self.release_senders(system);
    }

    pub(super) fn release_senders(&mut self, system: &impl Io) {
        for paused in self.paused.drain(..) {
            system.release(paused, self.location.identity());
        }
    }
}
