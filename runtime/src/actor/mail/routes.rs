//! What a system knows of each worker that it posts to: where it is, and how much it may be sent.
//!
//! The system monitors each, so a route ends with its worker, after all that came from there.
//!
//! **Credit.** Every few messages to an actor one asks for credit, which comes back once it and
//! all before it have been handled. So the sender counts what is queued there.
//!
//! **Moves.** A route changes over whenever it hears of one. The new system's [gate](crate::actor::moves::gate) keeps
//! the order.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::control::Control;
use super::payload::{AnyPayload, to_packet};
use super::post::{Lines, Post, link_to};
use crate::actor::cell::{Paused, Sending};
use crate::actor::spawn::DEFAULT_LIMIT;
use crate::actor::system_state::SystemState;
use crate::message::label::{Role, Routing, WANTS_CREDIT};
use crate::types::reference::Incarnation;
use crate::{Ending, Error, Packet, Reason, Reference, Result, Via};

/// How many ended workers are remembered, so that a send to one fails at once.
const ENDED_KEPT: usize = 1024;

#[derive(Default)]
pub(crate) struct Routes {
    /// By the worker's identity. Nothing stands for one that has ended.
    routes: HashMap<Incarnation, Option<Route>>,
    /// Oldest first.
    ended: VecDeque<Incarnation>,
}

struct Route {
    location: Reference,
    link: Reference,
    /// Messages for which no credit has come, and how many of them followed the last that asked.
    outstanding: u32,
    unasked: u32,
    paused: Vec<Paused>,
    /// Whether the system at `location` is sure to learn of this route if the actor leaves it.
    is_known: bool,
    /// Whether its process was missing when it was monitored. That may be an outage, for all we know.
    was_absent: bool,
}

/// How many messages one credit stands for.
fn credit_step(actor: &Reference) -> u32 {
    actor.guest().map_or(1, |guest| (guest.threshold / 4).max(1))
}

impl Routes {
    pub(crate) fn has(&self, worker: &Reference) -> bool {
        self.routes.contains_key(&worker.identity())
    }

    /// Whether the route to a worker leads to the very place that this reference names.
    pub(crate) fn leads_to(&mut self, place: &Reference) -> bool {
        self.get(place).is_some_and(|route| route.location.incarnation() == place.incarnation())
    }

    pub(crate) fn is_open(&self, worker: &Reference) -> bool {
        matches!(self.routes.get(&worker.identity()), Some(Some(_)))
    }

    #[inline]
    fn open(&mut self, system: &SystemState, to: &Reference) -> Result<&mut Route> {
        let route = self.routes.entry(to.identity()).or_insert_with(|| {
            Some(Route {
                was_absent: !system.monitor(to),
                location: to.clone(),
                link: link_to(to),
                outstanding: 0,
                unasked: 0,
                paused: Vec::new(),
                is_known: !to.can_move(),
            })
        });
        route.as_mut().ok_or_else(|| system.ended(to))
    }

    /// Has the route to an actor that has left `old` lead to where it went.
    pub(crate) fn change_over(
        &mut self,
        system: &SystemState,
        old: Incarnation,
        moved: &Reference,
    ) {
        if let Some(route) = self.get(moved).filter(|route| route.location.incarnation() == old) {
            route.change_over(system, moved.clone());
        }
    }

    /// As `change_over`, for one of our own actors, to which there may be no route yet.
    pub(crate) fn follow(&mut self, system: &SystemState, moved: &Reference) {
        if let Ok(route) = self.open(system, moved) {
            route.change_over(system, moved.clone());
        }
    }

    fn get(&mut self, worker: &Reference) -> Option<&mut Route> {
        self.routes.get_mut(&worker.identity())?.as_mut()
    }
}

impl Route {
    #[inline]
    fn send(
        &mut self,
        system: &SystemState,
        lines: &mut Lines,
        routing: &Routing<'_>,
        packet: &Packet,
    ) -> Result<()> {
        loop {
            if !self.is_known && !self.make_known(system, lines)? {
                lines.defer(system, &self.location, routing, packet);
                return Ok(());
            }
            let to = self.location.guest().map_or(0, |_| self.location.incarnation().worker);
            match lines.transmit(system, &self.link, &Routing { to, ..*routing }, packet) {
                // Its old process is gone, and the monitor is about to say where it is now.
                Err(error)
                    if error.is_gone()
                        && let Some(moved) =
                            system.process().control().relocate(&self.location) =>
                {
                    self.change_over(system, moved)
                }
                sent => return sent,
            }
        }
    }

    /// Shows itself to the actor's system, and only then looks where the actor is. A system commits a
    /// move, and only then reads its sockets. So it finds the route, or the route finds the move.
    /// Returns false if the socket cannot take that just now.
    #[cold]
    fn make_known(&mut self, system: &SystemState, lines: &mut Lines) -> Result<bool> {
        loop {
            let shown = lines
                .link(&self.link)
                .and_then(|()| system.process().ask_about_now(&self.location));
            match (system.process().control().relocate(&self.location), shown) {
                (Some(moved), _) => self.change_over(system, moved),
                (_, Ok(false) | Err(Error::Full { .. } | Error::OutOfDescriptors { .. })) => {
                    return Ok(false);
                }
                (_, shown) => {
                    // If it has ended, what waits for it is counted there.
                    lines.route(&self.location);
                    self.is_known = shown?;
                    return Ok(true);
                }
            }
        }
    }

    fn change_over(&mut self, system: &SystemState, moved: Reference) {
        (self.link, self.location, self.is_known) = (link_to(&moved), moved, false);
        // Credit may be lost with the old system.
        self.outstanding = self.unasked;
        self.release(system);
    }

    fn release(&mut self, system: &SystemState) {
        for paused in self.paused.drain(..) {
            paused.release(system, self.location.identity());
        }
    }
}

impl Lines {
    /// Sends to an actor, or to a system, outside of any route.
    pub(crate) fn control(
        &mut self,
        system: &SystemState,
        to: &Reference,
        control: &Control,
    ) -> Result<()> {
        self.control_from(system, system.reference(), to, control)
    }

    /// A bridge lets answers reach the worker that it is from.
    pub(crate) fn control_from(
        &mut self,
        system: &SystemState,
        from: &Reference,
        to: &Reference,
        control: &Control,
    ) -> Result<()> {
        let routing = Routing {
            role: Role::Control,
            from: Some(from),
            to: to.incarnation().worker,
            ..Routing::default()
        };
        self.transmit(system, &link_to(to), &routing, &to_packet(control)?)
    }
}

impl SystemState {
    /// Returns false if there is no connection to the worker's process.
    pub(crate) fn monitor(&self, worker: &Reference) -> bool {
        let is_there = matches!(self.process().route(worker), Ok(Some(_)));
        self.process().control().watch(
            &self.endpoint,
            self.endpoint.number(),
            worker,
            Via::Monitor,
        );
        is_there
    }

    #[inline]
    pub(crate) fn post_message(
        &self,
        to: &Reference,
        message: &dyn AnyPayload,
        sending: &mut Sending<'_>,
    ) -> Result<()> {
        let Post { lines, routes, scratch } = &mut *self.post.lock();
        let route = routes.open(self, to)?;
        let (queued, threshold, limit) = match route.location.guest() {
            Some(guest) => (route.outstanding, guest.threshold, guest.limit),

            None => {
                let (queued, threshold) = lines.load(&route.link);
                (queued, threshold, DEFAULT_LIMIT.max(threshold))
            }
        };
        if queued >= limit && !sending.has_credit {
            return Err(Error::MailboxFull { to: to.clone(), limit });
        }
        let asks = route.location.guest().is_some() && route.unasked + 1 >= credit_step(to);
        let tag = sending.sender_info.tag | if asks { WANTS_CREDIT } else { 0 };
        let routing = Routing {
            from: sending.sender_info.from.as_ref(),
            priority: sending.priority,
            tag,
            group: sending.sender_info.group.as_deref(),
            ..Routing::default()
        };
        // An encoder may have panicked halfway.
        scratch.clear();
        let sent = message.write(scratch).and_then(|()| route.send(self, lines, &routing, scratch));
        scratch.clear();
        sent?;
        route.outstanding = route.outstanding.saturating_add(1);
        route.unasked = if asks { 0 } else { route.unasked.saturating_add(1) };
        if queued >= threshold {
            route.paused.extend((sending.pause)(to.identity()));
        }
        if let Some(from) =
            sending.sender_info.from.as_ref().filter(|from| to.can_move() && from.can_move())
        {
            lines.note_mover(from, to, routes);
        }
        Ok(())
    }

    /// The error that a message to a worker would meet at its hard limit now, if any.
    pub(crate) fn check_room(&self, to: &Reference) -> Result<()> {
        let limit = to.guest().map_or(DEFAULT_LIMIT, |guest| guest.limit);
        let here = self.is_own(to).then(|| self.task(to.incarnation().worker)).flatten();
        let Post { lines, routes, .. } = &mut *self.post.lock();
        let queued = match (routes.get(to), here) {
            (Some(route), _) if to.guest().is_some() => route.outstanding,
            (Some(route), _) => lines.load(&route.link).0,
            (None, task) => task.map_or(0, |task| task.info().queued as u32),
        };
        if queued < limit { Ok(()) } else { Err(Error::MailboxFull { to: to.clone(), limit }) }
    }

    /// Sends to an actor in turn with this system's messages to it.
    pub(crate) fn post_control(&self, to: &Reference, control: &Control, tag: u64) -> Result<()> {
        let routing = Routing {
            role: Role::Control,
            from: Some(self.reference()),
            tag,
            ..Routing::default()
        };
        let Post { lines, routes, .. } = &mut *self.post.lock();
        routes.open(self, to)?.send(self, lines, &routing, &to_packet(control)?)
    }

    /// Sends to an actor, or to a system, at once. Whoever is gone is heard of by a monitor.
    /// Returns false if it is worth another try.
    pub(crate) fn control(&self, to: &Reference, control: &Control) -> bool {
        self.post.lock().lines.control(self, to, control).err().is_none_or(|error| error.is_gone())
    }

    /// `sender` is an actor or a system.
    #[cold]
    pub(crate) fn send_credit(&self, by: &Reference, sender: &Reference) {
        self.control(&link_to(sender), &Control::Credit { actor: by.clone() });
    }

    pub(crate) fn take_credit(&self, actor: &Reference) {
        if let Some(route) = self.post.lock().routes.get(actor) {
            route.outstanding = route.outstanding.saturating_sub(credit_step(actor));
            if route.outstanding <= route.location.guest().map_or(0, |guest| guest.threshold / 2) {
                route.release(self);
            }
        }
    }

    pub(crate) fn flush(&self) {
        let Post { lines, routes, .. } = &mut *self.post.lock();
        for actor in lines.unrouted() {
            match routes.get(&actor) {
                Some(route) => drop(route.make_known(self, lines)),
                None => lines.route(&actor),
            }
        }
        for link in lines.flush(self) {
            if let Some(route) = routes.get(&link) {
                route.release(self);
            }
        }
    }

    /// Handles the news of a worker that this system monitors. Returns true if it has ended.
    pub(crate) fn reroute(&self, Ending { worker, reason, .. }: &Ending) -> bool {
        let routes = &mut self.post.lock().routes;
        if let Reason::Moved(moved) = reason {
            routes.change_over(self, worker.incarnation(), moved);
            let was_absent = !self.monitor(moved);
            if let Some(route) = routes.get(moved) {
                route.was_absent = was_absent;
            }
            return false;
        }
        if let Some(mut route) = routes.routes.get_mut(&worker.identity()).and_then(Option::take) {
            route.release(self);
            if *reason == Reason::Unreachable || *reason == Reason::NotFound && route.was_absent {
                // The next send tries again.
                self.process().control().note_last_place(&route.location);
                routes.routes.remove(&worker.identity());
                return true;
            }
            routes.ended.push_back(worker.identity());
            if routes.ended.len() > ENDED_KEPT
                && let Some(oldest) = routes.ended.pop_front()
            {
                routes.routes.remove(&oldest);
            }
        }
        true
    }
}
