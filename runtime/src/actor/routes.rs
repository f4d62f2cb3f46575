//! What a host knows of each worker that it posts to: where it is, and how much it may be sent.
//!
//! The host monitors each, so a route ends with its worker, after all that came from there.
//!
//! **Credit.** Every few messages to an actor one asks for credit, which comes back once it and
//! all before it have been handled. So the sender counts what is queued there.
//!
//! **Moves.** When its actor has moved, a route holds new messages and sends a marker the old way.
//! The new host answers it once all before it has been passed on, and then the route goes there.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;

use super::cell::{Paused, Sending};
use super::host::Host;
use super::moving::Control;
use super::payload::{AnyPayload, to_packet};
use super::post::{Farewell, Kept, Lines, Post, link_to};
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
    /// While it has moved and the marker is on its way.
    switch: Option<Box<Switch>>,
}

struct Switch {
    old_host: Reference,
    held: Vec<Kept>,
    /// Dropped once those have been sent.
    farewells: Vec<Arc<Farewell>>,
}

/// How many messages one credit stands for.
fn credit_step(actor: &Reference) -> u32 {
    actor.guest().map_or(1, |guest| (guest.threshold / 4).max(1))
}

impl Routes {
    pub(super) fn has(&self, worker: &Reference) -> bool {
        self.routes.contains_key(&worker.identity())
    }

    pub(super) fn is_switching(&self) -> bool {
        self.routes.values().flatten().any(|route| route.switch.is_some())
    }

    /// The new links of the routes on which a message from the actor waits for a move, each with the
    /// news of ends that must follow.
    pub(super) fn switches_holding(
        &mut self,
        actor: &Reference,
    ) -> impl Iterator<Item = (&Reference, &mut Vec<Arc<Farewell>>)> {
        self.routes.values_mut().flatten().filter_map(move |route| {
            let switch = route.switch.as_mut()?;
            let is_holding = switch.held.iter().any(|kept| kept.from.as_ref() == Some(actor));
            is_holding.then_some((&route.link, &mut switch.farewells))
        })
    }

    #[inline]
    fn open(&mut self, host: &Host, to: &Reference) -> Result<&mut Route> {
        let route = self.routes.entry(to.identity()).or_insert_with(|| {
            let moved = host.process().relocate(to);
            let to = moved.as_ref().unwrap_or(to);
            host.monitor(to);
            Some(Route {
                location: to.clone(),
                link: link_to(to),
                outstanding: 0,
                unasked: 0,
                paused: Vec::new(),
                switch: None,
            })
        });
        route.as_mut().ok_or_else(|| host.ended(to))
    }

    /// Opens a route to an actor that has just left, unless there is one from before it came.
    pub(super) fn follow(&mut self, host: &Host, moved: &Reference) {
        let _ = self.open(host, moved);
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
        let to = self.location.guest().map_or(0, |_| self.location.incarnation().worker);
        let routing = Routing { to, ..*routing };
        match &mut self.switch {
            Some(switch) => {
                switch.held.push(Kept::new(&routing, packet));
                Ok(())
            }
            None => match lines.transmit(host, &self.link, &routing, packet) {
                // Its old process is gone, and the monitor is about to say where it is now.
                Err(error)
                    if error.is_gone()
                        && let Some(moved) = host.process().relocate(&self.location) =>
                {
                    self.start_switch(host, lines, moved);
                    self.send(host, lines, &routing, packet)
                }
                sent => sent,
            },
        }
    }

    fn start_switch(&mut self, host: &Host, lines: &mut Lines, moved: Reference) {
        host.process().unwatch(host.mailbox.number(), &self.location, Via::Monitor);
        let marker = Control::Marker { actor: moved.clone() };
        // If the old host is gone, its monitor says so.
        let _ = lines.control(host, &self.location, &marker);
        let old_host = std::mem::replace(&mut self.link, link_to(&moved));
        host.monitor(&old_host);
        (self.location, self.switch) =
            (moved, Some(Box::new(Switch { old_host, held: Vec::new(), farewells: Vec::new() })));
        // The monitor of the new location waits for the switch, so that one move is handled at a time.
        host.monitor(&self.link);
    }

    fn release(&mut self, host: &Host) {
        self.paused.drain(..).for_each(|paused| paused.release(host, self.location.identity()));
    }
}

impl Lines {
    /// Sends to an actor, or to a host, outside of any route.
    pub(super) fn control(&mut self, host: &Host, to: &Reference, control: &Control) -> Result<()> {
        let routing = Routing {
            role: Role::Control,
            from: Some(host.reference()),
            to: to.incarnation().worker,
            ..Routing::default()
        };
        self.transmit(host, &link_to(to), &routing, &to_packet(control)?)
    }
}

impl Host {
    pub(super) fn monitor(&self, worker: &Reference) {
        self.process().watch(&self.mailbox, self.mailbox.number(), worker, Via::Monitor);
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
            // A plain worker's ring is its threshold.
            None => (lines.backlog(&route.link) as u32, 1, DEFAULT_LIMIT),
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
        Ok(())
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
    pub(super) fn control(&self, to: &Reference, control: &Control) {
        let _ = self.post.lock().lines.control(self, to, control);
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
        for link in lines.flush(self) {
            routes.get(&link).into_iter().for_each(|route| route.release(self));
        }
    }

    /// The new host of an actor has had all that went the old way.
    pub(super) fn finish_switch(&self, actor: &Reference) {
        let Post { lines, routes, .. } = &mut *self.post.lock();
        let Some(route) =
            routes.get(actor).filter(|route| route.location.incarnation() == actor.incarnation())
        else {
            return;
        };
        let Some(switch) = route.switch.take() else {
            return;
        };
        self.monitor(&route.location);
        // Credit may have been lost with the old host.
        route.outstanding = route.outstanding.min(switch.held.len() as u32);
        for kept in switch.held {
            if route.send(self, lines, &kept.routing(), &kept.packet).is_err() {
                self.undelivered.fetch_add(1, Relaxed);
            }
        }
        route.release(self);
    }

    /// Handles the news of a worker that this host monitors. Returns true if it has ended.
    pub(super) fn reroute(&self, Ending { worker, reason, .. }: &Ending) -> bool {
        let mut post = self.post.lock();
        let Post { lines, routes, .. } = &mut *post;
        if let Reason::Moved(moved) = reason {
            if let Some(route) = routes.get(worker).filter(|route| route.switch.is_none()) {
                route.start_switch(self, lines, moved.clone());
            }
            return false;
        }
        let mut stranded = Vec::new();
        if worker.is_host() {
            for Route { switch, link, location, .. } in routes.routes.values().flatten() {
                if switch.is_some() && link == worker {
                    stranded.push(location.clone());
                } else if switch.as_ref().is_some_and(|switch| switch.old_host == *worker) {
                    let awaited =
                        Control::Await { actor: location.clone(), old_host: worker.clone() };
                    let _ = lines.control(self, link, &awaited);
                }
            }
        }
        if let Some(mut route) = routes.routes.get_mut(&worker.identity()).and_then(Option::take) {
            route.release(self);
            routes.ended.push_back(worker.identity());
            if routes.ended.len() > ENDED_KEPT
                && let Some(oldest) = routes.ended.pop_front()
            {
                routes.routes.remove(&oldest);
            }
        }
        drop(post);
        // No answer will come from their new host, so they go on to find out what became of them.
        stranded.iter().for_each(|actor| self.finish_switch(actor));
        true
    }
}
