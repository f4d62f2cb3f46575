//! Writing to the system's links, which lead to other systems and to plain workers.
//!
//! A write never waits. A full ring [overflows](super::overflow), as far as credit allows. A message
//! for which there are no descriptors or no blob budget joins a [backlog](super::backlog), and a
//! timer tries again. Here a link is named by its receiver.

use std::time::Instant;

use super::backlog::{Backlogs, Queued, QueuedMessage, Waiting};
use super::in_flight::{InFlight, is_outage};
use super::overflow::Overflows;
use super::payload::to_packet;
use super::system_message::SystemMessage;
use super::unconfirmed::{self, LinkFacts, Unconfirmed};
use crate::actor::scheduling::timers::{Reminder, after};
use crate::actor::system_state::SystemState;
use crate::message::label::{Role, Routing};
use crate::send::SendStatus;
use crate::types::wait::{Backoff, Deadline};
use crate::{
    Envelope, Error, Outbox, Packet, Priority, Progress, Reason, Reference, Result, WhenFull,
};

pub(crate) struct Links {
    pub(crate) outbox: Outbox,
    pub(super) backlogs: Backlogs,
    overflows: Overflows,
    /// Set while a flush is scheduled. Gives the delay of the flush after that one.
    flush_backoff: Option<Backoff>,
    pub(crate) in_flight: InFlight,
    unconfirmed: Unconfirmed,
}

/// How full a receiver is, in messages.
pub(super) struct Load {
    pub(super) queued: u32,
    /// With this many queued, senders are paused.
    pub(super) threshold: u32,
}

/// The worker whose inbox receives for `worker`: an actor's system, or else the worker itself.
pub(crate) fn inbox_owner(worker: &Reference) -> Reference {
    if worker.guest().is_some() { worker.reply_address() } else { worker.clone() }
}

/// Whether a send that failed with this error may work later.
fn is_temporary(error: &Error) -> bool {
    match error {
        Error::Full { .. } | Error::OutOfDescriptors { .. } => true,
        Error::OverBudget { need_bytes, budget_bytes, .. } => need_bytes <= budget_bytes,
        _ => false,
    }
}

/// How far a link's receiver has come, or had come when it ended.
fn progress(outbox: &mut Outbox, link: &Reference) -> Progress {
    outbox.to(link).map(|sender| sender.progress()).unwrap_or_default()
}

/// Takes in how far a link's receiver had come, if the error says that an outage has ended the link.
fn note_progress(in_flight: &mut InFlight, link: &Reference, error: &Error) {
    if let Error::Unreachable { progress: Some(progress), .. } = error {
        for priority in
            Priority::ALL.into_iter().filter(|&priority| progress.finished(priority) > 0)
        {
            in_flight.note_finished(&(link.clone(), priority), progress.finished(priority));
        }
    }
}

fn take_step(system: &SystemState, link: &Reference, step: unconfirmed::Step) {
    match step {
        unconfirmed::Step::Nothing => {}
        unconfirmed::Step::Monitor => {
            system.monitor(link);
        }
        unconfirmed::Step::CountLoss => {
            system.count_dropped(&system.undelivered, link, "had ended")
        }
    }
}

impl Links {
    pub(super) fn new(outbox: Outbox) -> Self {
        Self {
            outbox,
            backlogs: Backlogs::default(),
            overflows: Overflows::default(),
            flush_backoff: None,
            in_flight: InFlight::default(),
            unconfirmed: Unconfirmed::default(),
        }
    }

    /// Whether any message is not in a ring yet, and so would be lost with this process.
    pub(crate) fn has_backlog(&self) -> bool {
        !self.backlogs.is_empty()
    }

    /// The load of a plain worker, whose threshold is what its usual ring holds. Messages in the
    /// ring count only once the ring has overflowed.
    #[inline]
    pub(super) fn load(&mut self, worker: &Reference) -> Load {
        let (in_rings, threshold) = self.overflows.load(&mut self.outbox, worker).unwrap_or((0, 1));
        let queued = in_rings + self.backlogs.len_for(worker) as u64;
        let saturate = |count| u32::try_from(count).unwrap_or(u32::MAX);
        Load { queued: saturate(queued), threshold: saturate(threshold) }
    }

    /// Makes the ring to another system, unless there is one.
    pub(super) fn make_ring(&mut self, other_system: &Reference) -> Result<()> {
        let mut sender = self.outbox.to(other_system)?.when_full(WhenFull::Fail);
        sender
            .make_ring(Priority::Normal)
            .inspect_err(|error| note_progress(&mut self.in_flight, other_system, error))
    }

    /// Sends now or later, in order.
    #[inline]
    pub(crate) fn send(
        &mut self,
        system: &SystemState,
        link: &Reference,
        routing: &Routing<'_>,
        packet: &Packet,
    ) -> Result<()> {
        if self.backlogs.len_for(link) == 0
            && self.try_send(system, link, routing, packet)? == SendStatus::Done
        {
            return Ok(());
        }
        self.send_later(system, link, routing, packet);
        Ok(())
    }

    #[cold]
    pub(super) fn send_later(
        &mut self,
        system: &SystemState,
        receiver: &Reference,
        routing: &Routing<'_>,
        packet: &Packet,
    ) {
        self.backlogs.push(receiver, Queued::Message(QueuedMessage::new(routing, packet)));
        self.schedule_flush(system, Backoff::new());
    }

    /// Sends to an actor or a system, outside of any route. A bridge lets answers reach `from`.
    pub(crate) fn send_system_message(
        &mut self,
        system: &SystemState,
        from: &Reference,
        to: &Reference,
        message: &SystemMessage,
    ) -> Result<()> {
        let routing = Routing {
            role: Role::Control,
            from: Some(from),
            to: to.incarnation().worker,
            ..Routing::default()
        };
        self.send(system, &inbox_owner(to), &routing, &to_packet(message)?)
    }

    /// Writes a message to its ring, if that can be done without waiting.
    #[inline]
    fn try_send(
        &mut self,
        system: &SystemState,
        link: &Reference,
        routing: &Routing<'_>,
        packet: &Packet,
    ) -> Result<SendStatus> {
        // One ring to a system carries all priorities.
        let priority = if link.guest().is_some() { Priority::Normal } else { routing.priority };
        let envelope = packet.envelope().priority(priority).routed(routing);
        let envelope = Envelope { postmark: routing.postmark, ..envelope };
        let mut sender = self.outbox.to(link)?.when_full(WhenFull::Fail);
        // A movable actor's message takes the longer way, which notes the message in `in_flight`.
        let movable_sender =
            routing.from.filter(|from| from.can_move() && routing.role != Role::Control);
        if movable_sender.is_none() && sender.send_at_once(&envelope, &packet.payload).is_some() {
            return Ok(SendStatus::Done);
        }

        let mut sent = sender.send(envelope, &packet.payload);
        if let Err(error @ Error::Unreachable { progress, .. }) = &sent {
            note_progress(&mut self.in_flight, link, error);
            // What an outage left in doubt may have been any actor's, and the outage may be over.
            if progress.as_ref().is_some_and(|progress| progress.unfinished() > 0) {
                system.count_dropped(&system.undelivered, link, "was unreachable");
            }
            sent = sender.send(envelope, &packet.payload);
        }

        // A plain caller reads replies only while it calls, so late replies may never be read.
        let will_be_read = routing.role == Role::Message || link.is_system();
        if will_be_read && matches!(sent, Err(Error::Full { .. })) {
            let has_grown = sender.lacks_room(envelope, packet.payload.len())
                && self.overflows.grow(&mut sender, priority);
            sent = sender.send(envelope, &packet.payload);
            if has_grown {
                self.schedule_flush(system, Backoff::new());
            }
        }

        match sent {
            Ok(sent) => {
                if let Some(actor) = movable_sender
                    && will_be_read
                    && system.is_own(actor)
                {
                    let ring = (link.clone(), priority);
                    self.in_flight.note_message(&mut self.outbox, actor, ring, sent.sequence());
                }
                Ok(SendStatus::Done)
            }
            Err(error) if is_temporary(&error) => Ok(SendStatus::RetryLater),
            Err(error) => Err(error),
        }
    }

    fn schedule_flush(&mut self, system: &SystemState, mut backoff: Backoff) {
        if self.flush_backoff.is_none() {
            let delay = backoff.next(Deadline::NEVER).unwrap_or_default();
            system.timers.set(system, after(delay), Reminder::Flush);
            self.flush_backoff = Some(backoff);
        }
    }

    /// Sends what the rings take now. Gives the links whose paused senders may go on.
    pub(super) fn flush(&mut self, system: &SystemState) -> Vec<Reference> {
        let mut backoff = self.flush_backoff.take().unwrap_or_else(Backoff::new);
        let mut relieved = Vec::new();
        let mut has_sent = false;
        for mut backlog in self.backlogs.take_all() {
            // The backlog of a movable actor waits for the actor's route.
            if !backlog.receiver.can_move() {
                has_sent |= self.flush_backlog(system, &mut backlog);
            }
            if backlog.queue.is_empty() {
                relieved.push(backlog.receiver);
            } else {
                self.backlogs.put_back(backlog);
            }
        }
        let is_draining = self.overflows.review(&mut self.outbox, &mut relieved);
        if has_sent || is_draining {
            backoff = Backoff::new();
        }
        if !self.backlogs.is_empty() || !self.overflows.is_empty() {
            self.schedule_flush(system, backoff);
        }
        relieved.retain(|link| self.backlogs.len_for(link) == 0);
        relieved
    }

    /// Sends from the front of a backlog until a message must wait. Returns whether any was sent.
    fn flush_backlog(&mut self, system: &SystemState, backlog: &mut Waiting) -> bool {
        let link = &backlog.receiver;
        let mut has_sent = false;
        // No error comes out, because a message that fails is dropped and counted.
        let _ = backlog.queue.flush(|queued| {
            let Queued::Message(message) = queued else {
                return Ok(SendStatus::Done);
            };
            match self.try_send(system, link, &message.routing(), &message.packet) {
                Ok(SendStatus::Done) => has_sent = true,
                Ok(SendStatus::RetryLater) if message.is_abandoned_answer(link) => {}
                Ok(SendStatus::RetryLater) => return Ok(SendStatus::RetryLater),
                Err(_) => system.count_dropped(&system.undelivered, link, "had ended"),
            }
            Ok(SendStatus::Done)
        });
        has_sent
    }

    /// Notes the last message that was sent to another system as [`unconfirmed`].
    #[cold]
    pub(super) fn note_unconfirmed(&mut self, system: &SystemState, link: &Reference) {
        let written = progress(&mut self.outbox, link).sent(Priority::Normal);
        let sequence = written + self.backlogs.len_for(link) as u64;
        take_step(system, link, self.unconfirmed.note_message(link, sequence));
    }

    /// Handles the news that another system has ended, or is unreachable.
    pub(super) fn handle_system_end(
        &mut self,
        system: &SystemState,
        link: &Reference,
        reason: &Reason,
    ) {
        let step = self.unconfirmed.handle_system_end(link, reason, || {
            let progress = progress(&mut self.outbox, link);
            LinkFacts {
                unfinished: progress.finished(Priority::Normal) + 1
                    ..=progress.sent(Priority::Normal),
                is_cut_off: matches!(
                    system.process().check_lives(link),
                    Err(Error::Unreachable { .. })
                ),
            }
        });
        take_step(system, link, step);
    }

    /// Whether all that a movable actor has sent has been received.
    pub(crate) fn has_delivered(&mut self, system: &SystemState, actor: &Reference) -> bool {
        let Some(unused) = self.in_flight.check_rings(&mut self.outbox, actor, Instant::now())
        else {
            return !self.backlogs.has_message_from(actor);
        };
        for (link, priority) in unused {
            // After any other failure the next check tries again.
            let sent = self.send_barrier(system, &link, priority);
            if sent.is_err_and(|error| error.is_gone() && !is_outage(&error)) {
                self.in_flight.note_finished(&(link, priority), u64::MAX);
            }
        }
        false
    }

    fn send_barrier(
        &mut self,
        system: &SystemState,
        link: &Reference,
        priority: Priority,
    ) -> Result<SendStatus> {
        let routing = Routing { role: Role::Control, priority, ..Routing::default() };
        // An inbox knows a barrier as a control message with a blob. So messages with no blob need no check.
        let blob = self.outbox.pool().when_full(WhenFull::Fail).copy(&[0])?;
        let packet = Packet { blobs: vec![blob], ..Packet::default() };
        self.try_send(system, link, &routing, &packet)
    }

    /// Tells an actor's watchers of its end, each after what the actor sent to the watcher's process.
    pub(crate) fn announce_end(
        &mut self,
        system: &SystemState,
        actor: &Reference,
        reason: &Reason,
    ) {
        self.in_flight.forget(actor);
        let process = &system.domain.membership.process;
        let told_later = self.backlogs.defer_ending(process, actor, reason);
        process.announce_end(actor.incarnation().worker, reason, &told_later);
    }
}
