//! What a system knows of each worker that it sends to: where the worker is, and how full.
//!
//! The system monitors each such worker, so a route ends with its worker, after all that the worker
//! had sent here.
//!
//! **Credit.** Every few messages to an actor, one asks for credit. The credit comes back once that
//! message and all before it have been handled. So the sender can count what is queued at the actor.
//!
//! **Moves.** A route changes over whenever it hears of a move. The new system's
//! [gate](crate::actor::moves::gate) keeps the order.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::links::{Links, Load, SendStatus, inbox_owner};
use crate::actor::delivery::{PausedSender, gone};
use crate::actor::spawn::DEFAULT_LIMIT;
use crate::actor::system_state::SystemState;
use crate::message::label::Routing;
use crate::types::reference::Incarnation;
use crate::{Error, Packet, Reason, Reference, Result};

/// How many ended workers are remembered, so that a send to one fails at once.
const ENDED_KEPT: usize = 1024;

#[derive(Default)]
pub(crate) struct Routes {
    /// By the worker's identity. `None` marks a worker that has ended. Those are not in a map of
    /// their own, because each local send to a movable actor would then search two maps.
    routes: HashMap<Incarnation, Option<Route>>,
    /// The workers that are marked as ended, oldest first.
    ended: VecDeque<Incarnation>,
}

pub(super) struct Route {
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
    /// Whether the worker's process was missing when the monitor began, perhaps for an outage.
    was_absent: bool,
}

/// How many messages one credit stands for.
fn credit_step(actor: &Reference) -> u32 {
    actor.guest().map_or(1, |guest| (guest.threshold / 4).max(1))
}

impl Routes {
    /// Whether there is a route to a worker, or one that has ended lately.
    pub(super) fn has(&self, worker: &Reference) -> bool {
        self.routes.contains_key(&worker.identity())
    }

    pub(super) fn is_open(&self, worker: &Reference) -> bool {
        matches!(self.routes.get(&worker.identity()), Some(Some(_)))
    }

    /// Whether the route to a worker leads to the very location that this reference names.
    pub(crate) fn leads_to(&mut self, location: &Reference) -> bool {
        let route = self.get(location);
        route.is_some_and(|route| route.location.incarnation() == location.incarnation())
    }

    pub(super) fn get(&mut self, worker: &Reference) -> Option<&mut Route> {
        self.routes.get_mut(&worker.identity())?.as_mut()
    }

    /// Finds or makes the route to a worker. Fails if the worker is known to have ended.
    #[inline]
    pub(super) fn open(&mut self, system: &SystemState, to: &Reference) -> Result<&mut Route> {
        let route = self.routes.entry(to.identity()).or_insert_with(|| {
            let is_connected = system.monitor(to);
            Some(Route {
                location: to.clone(),
                link: inbox_owner(to),
                outstanding: 0,
                since_credit_request: 0,
                paused: Vec::new(),
                is_announced: !to.can_move(),
                was_absent: !is_connected,
            })
        });
        route.as_mut().ok_or_else(|| gone(to))
    }

    /// Points the route to an actor at `moved`, if the route still leads to `old`.
    pub(crate) fn change_over(
        &mut self,
        system: &SystemState,
        old: Incarnation,
        moved: &Reference,
    ) {
        if let Some(route) = self.get(moved)
            && route.location.incarnation() == old
        {
            route.change_over(system, moved.clone());
        }
    }

    /// As `change_over`, for an actor that leaves this system, to which there may be no route yet.
    pub(crate) fn follow_own_actor(&mut self, system: &SystemState, moved: &Reference) {
        if let Ok(route) = self.open(system, moved) {
            route.change_over(system, moved.clone());
        }
    }

    /// Handles a monitor's news that an actor has left `old`, and monitors the new location.
    pub(crate) fn handle_move(&mut self, system: &SystemState, old: &Reference, moved: &Reference) {
        self.change_over(system, old.incarnation(), moved);
        let is_connected = system.monitor(moved);
        if let Some(route) = self.get(moved) {
            route.was_absent = !is_connected;
        }
    }

    /// Handles a monitor's news that a worker has ended, or cannot be reached.
    pub(crate) fn handle_end(&mut self, system: &SystemState, worker: &Reference, reason: &Reason) {
        let identity = worker.identity();
        let Some(mut route) = self.routes.get_mut(&identity).and_then(Option::take) else {
            return;
        };
        route.release_senders(system);
        let may_be_outage =
            *reason == Reason::Unreachable || (*reason == Reason::NotFound && route.was_absent);
        if may_be_outage {
            // With no mark left behind, the next send tries again.
            system.process().control().note_last_place(&route.location);
            self.routes.remove(&identity);
            return;
        }
        self.ended.push_back(identity);
        if self.ended.len() > ENDED_KEPT
            && let Some(oldest) = self.ended.pop_front()
        {
            self.routes.remove(&oldest);
        }
    }
}

impl Route {
    /// How full the worker is, and its hard limit.
    #[inline]
    pub(super) fn load_and_limit(&self, links: &mut Links) -> (Load, u32) {
        match self.location.guest() {
            Some(guest) => {
                (Load { queued: self.outstanding, threshold: guest.threshold }, guest.limit)
            }
            None => {
                let load = links.load(&self.link);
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

    pub(super) fn take_credit(&mut self, system: &SystemState, actor: &Reference) {
        self.outstanding = self.outstanding.saturating_sub(credit_step(actor));
        if self.outstanding <= self.location.guest().map_or(0, |guest| guest.threshold / 2) {
            self.release_senders(system);
        }
    }

    #[inline]
    pub(super) fn send(
        &mut self,
        system: &SystemState,
        links: &mut Links,
        routing: &Routing<'_>,
        packet: &Packet,
    ) -> Result<()> {
        loop {
            if !self.is_announced && self.announce(system, links)? == SendStatus::RetryLater {
                links.send_later(system, &self.location, routing, packet);
                return Ok(());
            }
            let to = self.location.guest().map_or(0, |_| self.location.incarnation().worker);
            let sent = links.send(system, &self.link, &Routing { to, ..*routing }, packet);
            // The actor may have left a process that has ended since, with the monitor yet to say so.
            if sent.as_ref().is_err_and(Error::is_gone)
                && let Some(moved) = system.process().control().relocate(&self.location)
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
    pub(super) fn announce(
        &mut self,
        system: &SystemState,
        links: &mut Links,
    ) -> Result<SendStatus> {
        loop {
            let shown = self.show_to_system(system, links);
            if let Some(moved) = system.process().control().relocate(&self.location) {
                self.change_over(system, moved);
                continue;
            }
            if let Ok(SendStatus::RetryLater) = shown {
                return shown;
            }
            // Also after an error: the flush of the link's backlog counts what cannot be delivered.
            links.backlogs.readdress(&self.location);
            self.is_announced = shown.is_ok();
            return shown;
        }
    }

    /// Makes a ring to the actor's system, and asks that process about the actor.
    fn show_to_system(&self, system: &SystemState, links: &mut Links) -> Result<SendStatus> {
        let has_asked = links
            .make_ring(&self.link)
            .and_then(|()| system.process().ask_about_now(&self.location));
        match has_asked {
            Ok(true) => Ok(SendStatus::Done),
            Ok(false) | Err(Error::Full { .. } | Error::OutOfDescriptors { .. }) => {
                Ok(SendStatus::RetryLater)
            }
            Err(error) => Err(error),
        }
    }

    fn change_over(&mut self, system: &SystemState, moved: Reference) {
        self.link = inbox_owner(&moved);
        self.location = moved;
        self.is_announced = false;
        // Credit that was asked for may be lost with the old system.
        self.outstanding = self.since_credit_request;
        self.release_senders(system);
    }

    pub(super) fn release_senders(&mut self, system: &SystemState) {
        for paused in self.paused.drain(..) {
            paused.release(system, self.location.identity());
        }
    }
}
