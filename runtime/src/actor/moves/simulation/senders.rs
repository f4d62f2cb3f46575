//! The sending half of a simulated system, and the outbox of a plain worker.

use std::rc::Rc;
use std::time::Instant;

use super::PROCESSES;
use super::actor::{Actor, Event};
use super::network::{Body, Connection, Message, Record, Ring, index_of};
use super::process::{Process, SYSTEM};
use crate::actor::delivery::{PausedSender, gone};
use crate::actor::mail::in_flight::{InFlight, RingState, Rings, is_outage};
use crate::actor::mail::routes::{self, Routes};
use crate::actor::mail::unconfirmed::{self, LinkFacts, Unconfirmed};
use crate::control::{End, Io, Signal};
use crate::message::label::{Role, Routing};
use crate::send::SendStatus;
use crate::types::reference::Incarnation;
use crate::{Error, Packet, Priority, Reason, Reference, Result};

#[derive(Clone, Copy)]
pub(super) enum Sender<'a> {
    Plain,
    /// A thread that sends through the system.
    System,
    Actor(&'a Reference),
}

#[derive(Default)]
pub(super) struct Outgoing {
    pub(super) links: Links,
    pub(super) routes: Routes,
    calls: Vec<Call>,
}

#[derive(Default)]
pub(super) struct Links {
    rings: SystemRings,
    pub(super) in_flight: InFlight,
    unconfirmed: Unconfirmed,
    /// The messages that wait for their actor's route to be announced.
    pub(super) kept: Vec<(Reference, Message)>,
}

/// The ring to each process's system.
#[derive(Default)]
struct SystemRings([Option<Rc<Ring>>; PROCESSES]);

/// A trace that has no answer yet.
pub(super) struct Call {
    pub(super) number: u64,
    pub(super) callee: Reference,
    pub(super) deadline: Instant,
    caller: Rc<Actor>,
}

pub(super) struct PlainLink {
    receiver: Reference,
    ring: Option<Rc<Ring>>,
}

impl SystemRings {
    fn open_ring(&self, to: &Reference) -> Option<&Rc<Ring>> {
        self.0[index_of(to)].as_ref().filter(|ring| ring.end.borrow().is_none())
    }
}

impl Rings for (&Process<'_>, &SystemRings) {
    fn state(&mut self, link: &Reference, _: Priority) -> RingState {
        let (process, rings) = *self;
        let last = rings.0[index_of(link)].as_ref();
        let (finished, sent) = last.map_or((0, 0), |ring| (ring.read.get(), ring.written.get()));
        match (process.connect(link), rings.open_ring(link)) {
            (Err(error), _) if is_outage(&error) => RingState::CutOff { finished },
            (Err(_), _) => RingState::Ended,
            (Ok(_), Some(_)) if sent > 0 => RingState::Open { finished, sent },
            (Ok(_), _) => RingState::Unused { finished },
        }
    }
}

/// What programs do.
impl Process<'_> {
    /// Replaces the reference that programs use with what the actor's name leads to now.
    pub(super) fn look_up(&self, actor: usize) {
        let known = &mut self.known.borrow_mut()[actor];
        if let Some(holder) = self.holder(&known.entry_name()) {
            self.print(format_args!("finds {holder}"));
            *known = holder;
        }
    }

    /// Sends the next number to an actor.
    pub(super) fn send(&self, sender: Sender<'_>, actor: usize) {
        let to = self.known.borrow()[actor].clone();
        let from = match sender {
            Sender::Plain => self.plain(),
            Sender::System => self.system(),
            Sender::Actor(actor) => actor,
        };
        let number = self.world.promises.borrow_mut().note_send(from, actor);
        self.print(format_args!("{from} sends {number} to {to}"));
        let sent = match sender {
            Sender::Plain => self.send_plainly(actor, to, number),
            Sender::System | Sender::Actor(_) => self.send_in_system(from, &to, number),
        };
        if let Err(error) = sent {
            self.print(format_args!("{error}"));
            self.world.promises.borrow_mut().note_failed_send(number);
        }
    }
}

/// The plain worker.
impl Process<'_> {
    fn send_plainly(&self, actor: usize, receiver: Reference, number: usize) -> Result<()> {
        let links = &mut *self.plain_links.borrow_mut();
        let link = links[actor].get_or_insert(PlainLink { receiver, ring: None });
        let ring = self.prepare_plain_ring(link)?;
        let body = Body::Number(number);
        self.write(
            &ring,
            Message { from: self.plain().clone(), to: ring.to, is_passed_on: false, body },
        );
        Ok(())
    }

    /// Follows the link's table of transitions, as far as an actor that is sent to by reference needs it.
    fn prepare_plain_ring(&self, link: &mut PlainLink) -> Result<Rc<Ring>> {
        if let Some(ring) = link.ring.take() {
            match ring.end.borrow().clone() {
                None => return Ok(link.ring.insert(ring.clone()).clone()),
                Some(End::Moved(to)) => link.receiver = to,
                Some(End::Unreachable) => self.control().note_last_place(&link.receiver),
                Some(_) => {}
            }
        }
        loop {
            let offered = self.offer_ring(self.plain(), &link.receiver);
            let Some(moved) = self.control().relocate(&link.receiver) else {
                return Ok(link.ring.insert(offered?).clone());
            };
            if let Ok(ring) = offered {
                self.post(&ring.connection, Record::RingRetired(ring.clone()));
            }
            link.receiver = moved;
        }
    }
}

/// The system.
impl Process<'_> {
    /// As `mail::send` and `SystemState::send_routed`.
    fn send_in_system(&self, from: &Reference, to: &Reference, number: usize) -> Result<()> {
        let Outgoing { links, routes, .. } = &mut *self.outgoing.borrow_mut();
        if index_of(to) == self.index && !routes.has(to) {
            match self.actor(to.incarnation().worker) {
                Some(actor) if !actor.has_gate.get() => {
                    actor.deliver(from.clone(), number);
                    return Ok(());
                }
                None if self.control().relocate(to).is_none() => return Err(gone(to)),
                _ => {}
            }
        }
        let routing = Routing { from: Some(from), ..Routing::default() };
        let packet = Packet { flag: number as i64, ..Packet::default() };
        routes.open(self, to)?.send(self, links, &routing, &packet)?;
        if from.can_move() {
            links.in_flight.note_movable_receiver(from, to, routes);
        }
        Ok(())
    }

    pub(super) fn send_trace(
        &self,
        caller: &Rc<Actor>,
        callee: &Reference,
        deadline: Instant,
    ) -> Result<()> {
        let Outgoing { links, routes, calls } = &mut *self.outgoing.borrow_mut();
        let number = self.next_number();
        let routing = Routing {
            role: Role::Control,
            from: Some(self.system()),
            tag: number,
            ..Routing::default()
        };
        routes.open(self, callee)?.send(self, links, &routing, &Packet::default())?;
        calls.push(Call { number, callee: callee.clone(), deadline, caller: caller.clone() });
        Ok(())
    }

    /// Ends each call for which `outcome` gives one.
    pub(super) fn end_calls(&self, outcome: impl Fn(&Call) -> Option<Result<(), Error>>) {
        self.outgoing.borrow_mut().calls.retain(|call| {
            let Some(outcome) = outcome(call) else {
                return true;
            };
            call.caller.notify(Event::Answer(call.callee.clone(), outcome));
            false
        });
    }

    /// Sends to an actor or a system, outside of any route. A monitor reports a receiver that is gone.
    pub(super) fn tell(&self, from: &Reference, to: &Reference, body: Body) {
        let message =
            Message { from: from.clone(), to: to.incarnation().worker, is_passed_on: false, body };
        let _ = self.write_to_system(&mut self.outgoing.borrow_mut().links, to, message);
    }

    /// Sends a message on to the place that its receiver has moved to.
    pub(super) fn pass_on(&self, moved: &Reference, from: Reference, body: Body) {
        let message = Message { from, to: moved.incarnation().worker, is_passed_on: true, body };
        self.write_or_count(&mut self.outgoing.borrow_mut().links, moved, message);
    }

    pub(super) fn retry_kept_messages(&self) {
        let Outgoing { links, routes, .. } = &mut *self.outgoing.borrow_mut();
        if let Some((actor, _)) = links.kept.first() {
            let actor = actor.clone();
            routes.retry(self, links, &actor);
        }
    }

    /// As `Links::has_delivered`.
    pub(super) fn has_delivered(&self, actor: &Reference) -> bool {
        let links = &mut self.outgoing.borrow_mut().links;
        let now = self.world.now.get();
        let Some(mut unused) = links.in_flight.check_rings(&mut (self, &links.rings), actor, now)
        else {
            return !links.kept.iter().any(|(_, message)| message.from == *actor);
        };
        unused.sort_by_key(|(link, _)| index_of(link));
        for (link, _) in unused {
            let barrier = Message {
                from: self.system().clone(),
                to: SYSTEM,
                is_passed_on: false,
                body: Body::Barrier,
            };
            let _ = self.write_to_system(links, &link, barrier);
        }
        false
    }

    /// As `Links::handle_system_end`.
    pub(super) fn review_unconfirmed(&self, link: &Reference, reason: &Reason) {
        let links = &mut self.outgoing.borrow_mut().links;
        let ring = links.rings.0[index_of(link)].clone();
        let (read, written) =
            ring.as_ref().map_or((0, 0), |ring| (ring.read.get(), ring.written.get()));
        let facts = || LinkFacts {
            unfinished: read + 1..=written,
            is_cut_off: self.control().is_lost(link.incarnation().process)
                && !self.is_in_reach(link),
        };
        match links.unconfirmed.handle_system_end(link, reason, facts) {
            unconfirmed::Step::Nothing => {}
            unconfirmed::Step::Monitor => {
                routes::Io::monitor(self, link);
            }
            unconfirmed::Step::CountLoss => {
                self.print(format_args!("counts what {link} has left unread"));
                let ring = ring.expect("a message is unfinished");
                self.world.promises.borrow_mut().note_unread_counted(&ring);
            }
        }
    }

    fn write_or_count(&self, links: &mut Links, to: &Reference, message: Message) {
        let number = if let Body::Number(number) = message.body { Some(number) } else { None };
        if let (Err(_), Some(number)) = (self.write_to_system(links, to, message), number) {
            self.count_dropped(number);
        }
    }

    /// Writes to the ring of the system that `to` is, or is in.
    fn write_to_system(&self, links: &mut Links, to: &Reference, message: Message) -> Result<()> {
        let ring = self.make_ring(links, to)?;
        if matches!(message.body, Body::Number(_))
            && index_of(&message.from) == self.index
            && message.from.can_move()
        {
            let link = (self.world.process(index_of(to)).system().clone(), Priority::Normal);
            links.in_flight.note_message(
                &mut (self, &links.rings),
                &message.from,
                link,
                ring.written.get() + 1,
            );
        }
        self.write(&ring, message);
        Ok(())
    }

    fn make_ring(&self, links: &mut Links, to: &Reference) -> Result<Rc<Ring>> {
        if let Some(ring) = links.rings.open_ring(to) {
            return Ok(ring.clone());
        }
        let other = self.world.process(index_of(to));
        let ring = self.offer_ring(self.system(), other.system())?;
        Ok(links.rings.0[other.index].insert(ring).clone())
    }

    fn write(&self, ring: &Rc<Ring>, message: Message) {
        if let (Body::Number(number), false) = (&message.body, message.is_passed_on) {
            self.world.promises.borrow_mut().note_written(*number, ring);
        }
        self.world.network.borrow_mut().write(ring, message);
    }

    /// Ends the rings that this process writes by a connection that has hung up.
    pub(super) fn end_rings(&self, connection: &Rc<Connection>, end: &End) {
        let (outgoing, plain_links) = (self.outgoing.borrow(), self.plain_links.borrow());
        let plain_rings = plain_links.iter().flatten().map(|link| &link.ring);
        for ring in outgoing.links.rings.0.iter().chain(plain_rings).flatten() {
            if Rc::ptr_eq(&ring.connection, connection) {
                ring.end.borrow_mut().get_or_insert(end.clone());
            }
        }
    }
}

fn message_from(routing: &Routing<'_>, packet: &Packet) -> Message {
    let body = match routing.role {
        Role::Control => Body::Trace { call: routing.tag },
        _ => Body::Number(packet.flag as usize),
    };
    let from = routing.from.expect("each message names its sender").clone();
    Message { from, to: routing.to, is_passed_on: false, body }
}

impl routes::Io for Process<'_> {
    type Links = Links;

    fn monitor(&self, worker: &Reference) -> bool {
        let is_connected = self.connect(worker).is_ok();
        self.watch(self.system().incarnation().worker, worker);
        is_connected
    }

    fn relocate(&self, worker: &Reference) -> Option<Reference> {
        self.control().relocate(worker)
    }

    fn has_entry(&self, location: &Reference) -> bool {
        let holder = self.holder(&location.entry_name());
        holder.is_some_and(|holder| holder.incarnation() == location.incarnation())
    }

    fn note_last_place(&self, worker: &Reference) {
        self.control().note_last_place(worker);
    }

    fn release(&self, _: PausedSender, _: Incarnation) {
        unreachable!("no sender is paused");
    }

    fn show_route(&self, links: &mut Links, actor: &Reference) -> Result<SendStatus> {
        self.let_others_run_sometimes();
        self.make_ring(links, actor)?;
        if self.is_socket_full.get() {
            return Ok(SendStatus::RetryLater);
        }
        let ask = Record::Signal(actor.incarnation().worker, Signal::Watch);
        self.post(&*self.connect(actor)?, ask);
        Ok(SendStatus::Done)
    }

    fn write(
        &self,
        links: &mut Links,
        link: &Reference,
        routing: &Routing<'_>,
        packet: &Packet,
    ) -> Result<()> {
        let location = Incarnation { worker: routing.to, ..link.incarnation() };
        self.world.promises.borrow_mut().note_routed(self.index, location);
        self.write_to_system(links, link, message_from(routing, packet))
    }

    fn keep(&self, links: &mut Links, actor: &Reference, routing: &Routing<'_>, packet: &Packet) {
        let message = message_from(routing, packet);
        if let Body::Number(number) = message.body {
            self.world.promises.borrow_mut().note_kept(number);
        }
        links.kept.push((actor.clone(), message));
    }

    fn send_kept(&self, links: &mut Links, location: &Reference) -> bool {
        let kept: Vec<_> = links.kept.extract_if(.., |(actor, _)| actor == location).collect();
        let has_one_way = kept.iter().any(|(_, message)| matches!(message.body, Body::Number(_)));
        for (_, message) in kept {
            self.write_or_count(
                links,
                location,
                Message { to: location.incarnation().worker, ..message },
            );
        }
        has_one_way
    }

    fn note_unconfirmed(&self, links: &mut Links, link: &Reference) {
        let written = links.rings.0[index_of(link)].as_ref().map_or(0, |ring| ring.written.get());
        if let unconfirmed::Step::Monitor = links.unconfirmed.note_message(link, written) {
            self.monitor(link);
        }
    }
}
