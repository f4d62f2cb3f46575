//! What a host knows of each worker that it posts to: where it is, and how much it may be sent.
//!
//! The host monitors each, so a route ends with its worker, after all that came from there.
//!
//! **Credit.** Every few messages to an actor one asks for credit, which comes back once it and
//! all before it have been handled. So the sender counts what is queued there.
//!
//! **Moves.** A route changes over whenever it hears of one. The new host's [gate](super::gate) keeps
//! the order.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::cell::{Paused, Sending};
use super::host::Host;
use super::moving::Control;
use super::payload::{AnyPayload, to_packet};
use super::post::{Lines, Post, link_to};
use super::spawn::DEFAULT_LIMIT;
use crate::label::{Role, Routing, WANTS_CREDIT};
use crate::reference::Incarnation;
use crate::{Ending, Error, Packet, Reason, Reference, Result, Via};

/// How many ended workers are remembered, so that a send to one fails at once.
const ENDED_KEPT: usize = 1024;

#[derive(Default)]
pub(super) struct Routes {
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
    /// Whether the host at `location` is sure to learn of this route if the actor leaves it.
    is_known: bool,
    /// Whether its process was missing when it was monitored. That may be an outage, for all we know.
    was_absent: bool,
}

/// How many messages one credit stands for.
fn credit_step(actor: &Reference) -> u32 {
    actor.guest().map_or(1, |guest| (guest.threshold / 4).max(1))
}

impl Routes {
    pub(super) fn has(&self, worker: &Reference) -> bool {
        self.routes.contains_key(&worker.identity())
    }

    pub(super) fn is_open(&self, worker: &Reference) -> bool {
        matches!(self.routes.get(&worker.identity()), Some(Some(_)))
    }

    #[inline]
    fn open(&mut self, host: &Host, to: &Reference) -> Result<&mut Route> {
        let route = self.routes.entry(to.identity()).or_insert_with(|| {
            Some(Route {
                was_absent: !host.monitor(to),
                location: to.clone(),
                link: link_to(to),
                outstanding: 0,
                unasked: 0,
                paused: Vec::new(),
                is_known: !to.can_move(),
            })
        });
        route.as_mut().ok_or_else(|| host.ended(to))
    }

    /// Has the route to an actor that has left `old` lead to where it went.
    pub(super) fn change_over(&mut self, host: &Host, old: Incarnation, moved: &Reference) {
        if let Some(route) = self.get(moved).filter(|route| route.location.incarnation() == old) {
            route.change_over(host, moved.clone());
        }
    }

    /// As `change_over`, for one of our own actors, to which there may be no route yet.
    pub(super) fn follow(&mut self, host: &Host, moved: &Reference) {
        if let Ok(route) = self.open(host, moved) {
            route.change_over(host, moved.clone());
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
        host: &Host,
        lines: &mut Lines,
        routing: &Routing<'_>,
        packet: &Packet,
    ) -> Result<()> {
        loop {
            if !self.is_known && !self.make_known(host, lines)? {
                lines.defer(host, &self.location, routing, packet);
                return Ok(());
            }
            let to = self.location.guest().map_or(0, |_| self.location.incarnation().worker);
            match lines.transmit(host, &self.link, &Routing { to, ..*routing }, packet) {
                // Its old process is gone, and the monitor is about to say where it is now.
                Err(error)
                    if error.is_gone()
                        && let Some(moved) = host.process().relocate(&self.location) =>
                {
                    self.change_over(host, moved)
                }
                sent => return sent,
            }
        }
    }

    /// Shows itself to the actor's host, and only then looks where the actor is. A host commits a
    /// move, and only then reads its sockets. So it finds the route, or the route finds the move.
    /// Returns false if the socket cannot take that just now.
    #[cold]
    fn make_known(&mut self, host: &Host, lines: &mut Lines) -> Result<bool> {
        loop {
            let shown =
                lines.link(&self.link).and_then(|()| host.process().join_audience(&self.location));
            match (host.process().relocate(&self.location), shown) {
                (Some(moved), _) => self.change_over(host, moved),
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

    fn change_over(&mut self, host: &Host, moved: Reference) {
        (self.link, self.location, self.is_known) = (link_to(&moved), moved, false);
        // Credit may be lost with the old host.
        self.outstanding = self.unasked;
        self.release(host);
    }

    fn release(&mut self, host: &Host) {
        self.paused.drain(..).for_each(|paused| paused.release(host, self.location.identity()));
    }
}

impl Lines {
    /// Sends to an actor, or to a host, outside of any route.
    pub(super) fn control(&mut self, host: &Host, to: &Reference, control: &Control) -> Result<()> {
        self.control_from(host, host.reference(), to, control)
    }

    /// A bridge lets answers reach the worker that it is from.
    pub(super) fn control_from(
        &mut self,
        host: &Host,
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
        self.transmit(host, &link_to(to), &routing, &to_packet(control)?)
    }
}

impl Host {
    /// Returns false if there is no connection to the worker's process.
    pub(super) fn monitor(&self, worker: &Reference) -> bool {
        let is_there = matches!(self.process().route(worker), Ok(Some(_)));
        self.process().watch(&self.mailbox, self.mailbox.number(), worker, Via::Monitor);
        is_there
    }

    #[inline]
    pub(super) fn post_message(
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
        let tag = sending.postmark.tag | if asks { WANTS_CREDIT } else { 0 };
        let routing = Routing {
            from: sending.postmark.from.as_ref(),
            priority: sending.priority,
            tag,
            group: sending.postmark.group.as_deref(),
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
            sending.postmark.from.as_ref().filter(|from| to.can_move() && from.can_move())
        {
            lines.note_mover(from, to, routes);
        }
        Ok(())
    }

    /// The error that a message to a worker would meet at its hard limit now, if any.
    pub(super) fn check_room(&self, to: &Reference) -> Result<()> {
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

    /// Sends to an actor in turn with this host's messages to it.
    pub(super) fn post_control(&self, to: &Reference, control: &Control, tag: u64) -> Result<()> {
        let routing = Routing {
            role: Role::Control,
            from: Some(self.reference()),
            tag,
            ..Routing::default()
        };
        let Post { lines, routes, .. } = &mut *self.post.lock();
        routes.open(self, to)?.send(self, lines, &routing, &to_packet(control)?)
    }

    /// Sends to an actor, or to a host, at once. Whoever is gone is heard of by a monitor.
    /// Returns false if it is worth another try.
    pub(super) fn control(&self, to: &Reference, control: &Control) -> bool {
        self.post.lock().lines.control(self, to, control).err().is_none_or(|error| error.is_gone())
    }

    /// `sender` is an actor or a host.
    #[cold]
    pub(super) fn send_credit(&self, by: &Reference, sender: &Reference) {
        self.control(&link_to(sender), &Control::Credit { actor: by.clone() });
    }

    pub(super) fn take_credit(&self, actor: &Reference) {
        if let Some(route) = self.post.lock().routes.get(actor) {
            route.outstanding = route.outstanding.saturating_sub(credit_step(actor));
            if route.outstanding <= route.location.guest().map_or(0, |guest| guest.threshold / 2) {
                route.release(self);
            }
        }
    }

    pub(super) fn flush(&self) {
        let Post { lines, routes, .. } = &mut *self.post.lock();
        for actor in lines.unrouted() {
            match routes.get(&actor) {
                Some(route) => drop(route.make_known(self, lines)),
                None => lines.route(&actor),
            }
        }
        for link in lines.flush(self) {
            routes.get(&link).into_iter().for_each(|route| route.release(self));
        }
    }

    /// Handles the news of a worker that this host monitors. Returns true if it has ended.
    pub(super) fn reroute(&self, Ending { worker, reason, .. }: &Ending) -> bool {
        let routes = &mut self.post.lock().routes;
        if let Reason::Moved(moved) = reason {
            routes.change_over(self, worker.incarnation(), moved);
            let was_absent = !self.monitor(moved);
            routes.get(moved).into_iter().for_each(|route| route.was_absent = was_absent);
            return false;
        }
        if let Some(mut route) = routes.routes.get_mut(&worker.identity()).and_then(Option::take) {
            route.release(self);
            if *reason == Reason::Unreachable || *reason == Reason::NotFound && route.was_absent {
                // The next send tries again.
                self.process().note_last_place(&route.location);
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
