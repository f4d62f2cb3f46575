//! The system's sending half: its [routes](super::routes) and [links](super::links) under one lock,
//! and the operations that take the lock.

use super::in_flight::{RingState, Rings, is_outage};
use super::links::{Links, inbox_owner};
use super::payload::{AnyPayload, to_packet};
use super::routes::{self, Routes};
use super::system_message::SystemMessage;
use crate::actor::delivery::{PausedSender, SenderInfo, Sending, WANTS_CREDIT};
use crate::actor::spawn::DEFAULT_LIMIT;
use crate::actor::system_state::SystemState;
use crate::message::label::{Role, Routing};
use crate::send::SendStatus;
use crate::types::reference::Incarnation;
use crate::{Error, Outbox, Packet, Priority, Reason, Reference, Result, Via};

pub(crate) struct Outgoing {
    pub(crate) links: Links,
    pub(crate) routes: Routes,
    /// The buffer in which each message is encoded.
    scratch: Packet,
}

impl Outgoing {
    pub(crate) fn new(outbox: Outbox) -> Self {
        Self { links: Links::new(outbox), routes: Routes::default(), scratch: Packet::default() }
    }
}

impl SystemState {
    /// Has the system itself monitor a worker. Returns whether the worker's process is connected.
    pub(crate) fn monitor(&self, worker: &Reference) -> bool {
        let is_connected = matches!(self.process().route(worker), Ok(Some(_)));
        self.watch(self.endpoint.number(), worker, Via::Monitor);
        is_connected
    }

    #[inline]
    pub(super) fn has_route(&self, worker: &Reference) -> bool {
        self.outgoing.lock().routes.has(worker)
    }

    /// Encodes a message and sends it by the receiver's route.
    #[inline]
    pub(super) fn send_routed(
        &self,
        to: &Reference,
        message: &dyn AnyPayload,
        sending: &mut Sending<'_>,
    ) -> Result<()> {
        let Outgoing { links, routes, scratch } = &mut *self.outgoing.lock();
        let route = routes.open(self, to)?;
        let (load, limit) = route.load_and_limit(|link| links.load(link));
        if load.queued >= limit && !sending.ignores_limit {
            return Err(Error::MailboxFull { to: to.clone(), limit });
        }
        let asks_for_credit = route.is_credit_request_due(to);
        sending.sender_info.add_time_for(to);
        let routing = Routing {
            from: sending.sender_info.from.as_ref(),
            priority: sending.priority,
            tag: sending.sender_info.tag | if asks_for_credit { WANTS_CREDIT } else { 0 },
            group: sending.sender_info.group.as_deref(),
            postmark: sending.sender_info.postmark.unless_empty(),
            ..Routing::default()
        };
        // An earlier encoder may have panicked halfway.
        scratch.clear();
        let sent = message.write(scratch).and_then(|()| route.send(self, links, &routing, scratch));
        scratch.clear();
        sent?;

        route.count_sent(asks_for_credit);
        if load.queued >= load.threshold
            && let Some(sender) = (sending.pause)(to.identity())
        {
            route.paused.push(sender);
        }
        if let Some(from) = &sending.sender_info.from
            && to.can_move()
            && from.can_move()
        {
            links.in_flight.note_movable_receiver(from, to, routes);
        }
        Ok(())
    }

    /// Fails as a message to a worker would now, if the worker is at its hard limit.
    pub(crate) fn check_room(&self, to: &Reference) -> Result<()> {
        let limit = to.guest().map_or(DEFAULT_LIMIT, |guest| guest.limit);
        let local_task = self.own_task(to);
        let Outgoing { links, routes, .. } = &mut *self.outgoing.lock();
        let queued = match (routes.get(to), local_task) {
            (Some(route), _) => route.load_and_limit(|link| links.load(link)).0.queued,
            (None, Some(task)) => task.info().queued as u32,
            (None, None) => 0,
        };
        if queued < limit { Ok(()) } else { Err(Error::MailboxFull { to: to.clone(), limit }) }
    }

    /// Sends a call to an actor's runtime, in order with this system's messages to the actor.
    pub(crate) fn send_system_call(
        &self,
        to: &Reference,
        message: &SystemMessage,
        tag: u64,
    ) -> Result<()> {
        let routing = Routing {
            role: Role::Control,
            from: Some(self.reference()),
            tag,
            ..Routing::default()
        };
        let Outgoing { links, routes, .. } = &mut *self.outgoing.lock();
        routes.open(self, to)?.send(self, links, &routing, &to_packet(message)?)
    }

    /// Sends to an actor or a system, outside of any route. A send to a receiver that is gone counts
    /// as done, because a monitor reports that end.
    pub(crate) fn send_system_message(
        &self,
        to: &Reference,
        message: &SystemMessage,
    ) -> SendStatus {
        match self.outgoing.lock().links.send_system_message(self, self.reference(), to, message) {
            Err(error) if !error.is_gone() => SendStatus::RetryLater,
            _ => SendStatus::Done,
        }
    }

    /// Gives credit from `actor` to a message's sender, if the message asked for credit.
    #[inline]
    pub(crate) fn give_credit(&self, actor: &Reference, sender_info: &SenderInfo) {
        if sender_info.tag & WANTS_CREDIT != 0
            && let Some(sender) = &sender_info.from
        {
            self.send_credit(actor, sender);
        }
    }

    #[cold]
    fn send_credit(&self, actor: &Reference, sender: &Reference) {
        let credit = SystemMessage::Credit { actor: actor.clone() };
        self.send_system_message(&inbox_owner(sender), &credit);
    }

    pub(crate) fn take_credit(&self, actor: &Reference) {
        if let Some(route) = self.outgoing.lock().routes.get(actor) {
            route.take_credit(self, actor);
        }
    }

    /// Counts what this system's messages may have lost by the end of another system, or by an outage.
    pub(crate) fn handle_system_end(&self, other: &Reference, reason: &Reason) {
        let Outgoing { links, routes, .. } = &mut *self.outgoing.lock();
        links.handle_system_end(self, other, reason);
        for actor in routes.handle_system_end(other) {
            self.count_dropped(&self.undelivered, &actor, "was moving when its old process ended");
        }
    }

    /// Tries the backlogs again, and resumes the senders of the links that have room.
    pub(crate) fn flush(&self) {
        let Outgoing { links, routes, .. } = &mut *self.outgoing.lock();
        for actor in links.backlogs.awaiting_route() {
            routes.retry(self, links, &actor);
        }
        for link in links.flush(self) {
            if let Some(route) = routes.get(&link) {
                route.release_senders(self);
            }
        }
    }
}

impl routes::Io for SystemState {
    type Links = Links;

    fn monitor(&self, worker: &Reference) -> bool {
        SystemState::monitor(self, worker)
    }

    fn relocate(&self, worker: &Reference) -> Option<Reference> {
        self.process().control().relocate(worker)
    }

    fn has_entry(&self, location: &Reference) -> bool {
        self.process().rendezvous.holds(&location.entry_name(), location.incarnation())
    }

    fn note_last_place(&self, worker: &Reference) {
        self.process().control().note_last_place(worker);
    }

    fn release(&self, sender: PausedSender, receiver: Incarnation) {
        sender.release(self, receiver);
    }

    fn show_route(&self, links: &mut Links, actor: &Reference) -> Result<SendStatus> {
        match links
            .make_ring(&inbox_owner(actor))
            .and_then(|()| self.process().ask_about_now(actor))
        {
            Ok(true) => Ok(SendStatus::Done),
            Ok(false) | Err(Error::Full { .. } | Error::OutOfDescriptors { .. }) => {
                Ok(SendStatus::RetryLater)
            }
            Err(error) => Err(error),
        }
    }

    #[inline]
    fn write(
        &self,
        links: &mut Links,
        link: &Reference,
        routing: &Routing<'_>,
        packet: &Packet,
    ) -> Result<()> {
        links.send(self, link, routing, packet)
    }

    fn keep(&self, links: &mut Links, actor: &Reference, routing: &Routing<'_>, packet: &Packet) {
        links.send_later(self, actor, routing, packet);
    }

    fn send_kept(&self, links: &mut Links, location: &Reference) -> bool {
        links.backlogs.readdress(location)
    }

    fn note_unconfirmed(&self, links: &mut Links, link: &Reference) {
        links.note_unconfirmed(self, link);
    }
}

impl Rings for Outbox {
    fn state(&mut self, link: &Reference, priority: Priority) -> RingState {
        let domain = self.domain();
        let is_cut_off = match domain.find(link) {
            Ok(_) => false,
            Err(error) if is_outage(&error) => true,
            Err(_) => return RingState::Ended,
        };
        let (rendezvous, process) =
            (&domain.membership.process.rendezvous, link.incarnation().process);
        // An outage removes the process from the rendezvous, and then nothing there says that it is remote.
        let is_near =
            !rendezvous.is_remote(process) && rendezvous.is_alive(process).unwrap_or(false);
        let Ok(mut sender) = self.to(link) else {
            return RingState::Ended;
        };
        let progress = sender.progress();
        let sent = progress.sent(priority);
        // Nothing can overtake a message that a plain worker has received, and it may hold that message for ever.
        // A system or a bridge releases a message before its receiver has it.
        let finished = if is_near && !link.is_system() {
            progress.released(priority)
        } else {
            progress.finished(priority)
        };
        if is_cut_off {
            RingState::CutOff { finished }
        } else if sent > 0 && sender.ring_bytes(priority).is_some() {
            RingState::Open { finished, sent }
        } else if sender.has_ended_for_good() {
            RingState::Ended
        } else {
            RingState::Unused { finished }
        }
    }
}
