//! Actors as publishers and subscribers. A subscriber that is not lossy is sent to like any worker.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;

use super::addr::Destination;
use super::delivery::{ActorEvent, SenderInfo};
use super::mail::payload::to_packet;
use super::queues::make_queues_ready;
use super::{Actor, Context, Payload};
use crate::group::{self, Member, NoRoom, Roster, Scope};
use crate::message::label::CALL_BITS;
use crate::message::postmark::Postmark;
use crate::send::OutboxOptions;
use crate::service::Callback;
use crate::{Address, Error, Packet, Priority, Result, Subscription};

/// Asks an actor to tend its roster for one group.
pub(crate) struct RosterCall {
    group: Arc<Address>,
    /// Whether the call is in the actor's mailbox, so that a busy actor has one at most.
    is_queued: AtomicBool,
}

impl<A: Actor> Context<'_, A> {
    /// As [`Inbox::subscribe`](crate::Inbox::subscribe). This blocks only for a publisher of another
    /// user or container, until that publisher has taken note.
    pub fn subscribe<'s>(&mut self, subscription: impl Into<Subscription<'s>>) -> Result<()> {
        subscription.into().start(self.domain(), self.reference())
    }

    /// As [`Inbox::unsubscribe`](crate::Inbox::unsubscribe).
    pub fn unsubscribe(&mut self, group: &str) -> Result<bool> {
        group::unsubscribe(self.domain(), self.reference(), &Scope::group(group, self.domain())?)
    }

    /// As [`Inbox::unsubscribe_matching`](crate::Inbox::unsubscribe_matching).
    pub fn unsubscribe_matching(&mut self, pattern: &str) -> Result<bool> {
        let scope = Scope::pattern(pattern, self.domain())?;
        group::unsubscribe(self.domain(), self.reference(), &scope)
    }

    /// The group that the message being handled was published to, if it was.
    pub fn group(&self) -> Option<&Address> {
        self.sender_info.group.as_deref()
    }

    /// As [`Message::missed`](crate::Message::missed), for the message being handled.
    pub fn missed(&self) -> u64 {
        self.group().map_or(0, |_| self.sender_info.tag & CALL_BITS)
    }

    /// As [`Message::published`](crate::Message::published), for the message being handled.
    pub fn published(&self) -> Option<u64> {
        self.sender_info.postmark.published()
    }

    /// As [`Message::is_history`](crate::Message::is_history), for the message being handled.
    pub fn is_history(&self) -> bool {
        self.sender_info.postmark.is_history()
    }

    /// As [`Message::is_redelivered`](crate::Message::is_redelivered), for the message being handled.
    pub fn is_redelivered(&self) -> bool {
        self.sender_info.postmark.is_redelivered()
    }

    /// Sends a message to each subscriber that wants it, and gives how many that were. Only a
    /// [`Packet`] has an action for filters to match.
    ///
    /// Subscribers that are not lossy throttle this actor as any receiver does. If one is at its hard
    /// limit this fails, and no one gets the message. A [queue](Subscription::queue) with no room does the same, as a
    /// mailbox with the default limits would.
    pub fn publish<M: Payload>(&mut self, group: &str, message: &M) -> Result<usize> {
        self.publish_with(group, message, Priority::Normal)
    }

    /// As [`publish`](Self::publish), with a priority.
    pub fn publish_with<M: Payload>(
        &mut self,
        group: &str,
        message: &M,
        priority: Priority,
    ) -> Result<usize> {
        let packet = to_packet(message)?;
        packet.envelope().check(packet.payload.len())?;
        self.with_roster(group, |cx, roster| cx.publish_to(roster, &packet, priority))
    }

    fn publish_to(
        &mut self,
        roster: &mut Roster,
        packet: &Packet,
        priority: Priority,
    ) -> Result<usize> {
        roster.check_room_in_history(&packet.envelope())?;
        roster.choose(&packet.envelope(), None);
        for &index in &roster.chosen {
            let member = &roster.members[index];
            let is_lossy = member.depth.is_some();
            if !is_lossy {
                self.cell.header.system.check_room(&member.reference)?;
            }
        }
        make_queues_ready(roster, &packet.envelope().priority(priority), packet.payload.len())?;
        let postmark = roster.count_message();
        let envelope = packet.envelope().priority(priority).postmarked(&postmark);
        let mut tally =
            roster.fan_out((priority, packet.payload.len()), |member, outbox, source| {
                match member.depth {
                    Some(_) => member.overwrite(outbox, source, envelope, &packet.payload)?,
                    None => {
                        self.send_to_member(&source.group, member, packet, priority, postmark)?
                    }
                }
                Ok(true)
            });
        if let Some(queues) = &mut roster.queues {
            tally.queued += queues.send(&envelope, &packet.payload, NoRoom::Keep, false).queued;
        }
        roster.remember(&envelope, &packet.payload);
        roster.types.note(&envelope);
        if let Some(counters) = &roster.actor_counters {
            counters.count(packet.payload.len(), &packet.blobs);
        }
        tally.failure.map_or(Ok(tally.queued), Err)
    }

    /// How many subscribe to a group now.
    pub fn subscribers(&mut self, group: &str) -> Result<usize> {
        self.with_roster(group, |_, roster| Ok(roster.subscribers()))
    }

    /// Keeps the last messages that this actor publishes to a group, and gives them to each later
    /// subscriber first. After a move the history starts empty.
    pub fn keep_history(&mut self, group: &str, messages: usize) -> Result<()> {
        self.with_roster(group, |cx, roster| {
            roster.set_history_length(messages)?;
            roster.set_callback(cx.roster_callback(roster));
            Ok(())
        })
    }

    /// As [`PublisherBuilder::keep_latest`](crate::PublisherBuilder::keep_latest), for what this actor publishes to a
    /// group from now on. After a move it starts with none.
    pub fn keep_latest(&mut self, group: &str) -> Result<()> {
        self.with_roster(group, |cx, roster| {
            roster.keep_latest();
            roster.set_callback(cx.roster_callback(roster));
            Ok(())
        })
    }

    /// What the service thread calls when a roster needs tending, which only the actor itself can do.
    fn roster_callback(&self, roster: &Roster) -> Callback {
        let (actor, group) = (self.cell.weak_task(), roster.source.group.clone());
        let call = Arc::new(RosterCall { group, is_queued: AtomicBool::new(false) });
        Arc::new(move || {
            // AcqRel: pairs with the swap in `tend_roster`, so that a call which is still queued sees this change too.
            if !call.is_queued.swap(true, AcqRel)
                && let Some(actor) = actor.upgrade()
            {
                actor.notify(ActorEvent::TendRoster(call.clone()));
            }
            true
        })
    }

    /// Frees the rings of those who have left a group, and helps the subscribers that are behind.
    pub(crate) fn tend_roster(&mut self, call: &RosterCall) {
        // AcqRel: pairs with the swap in `roster_callback`.
        call.is_queued.swap(false, AcqRel);
        let short_name = self.short_name(call.group.as_str());
        let Some((name, mut roster)) = self.state.extras().rosters.remove_entry(short_name) else {
            return;
        };
        if roster.refresh().is_err() {
            roster.listener.call_at_tick();
        }
        roster.catch_up(|member, _, past| {
            self.send_to_member(&call.group, member, &past.packet, past.priority, past.postmark)
        });
        self.follow_queues(&roster);
        self.state.extras().rosters.insert(name, roster);
    }

    /// A group's name without this actor's own domain, as the table of rosters has it.
    fn short_name<'g>(&self, group: &'g str) -> &'g str {
        let rest = group.strip_suffix(self.domain().name());
        rest.and_then(|rest| rest.strip_suffix('@')).unwrap_or(group)
    }

    /// Takes back what lossy subscribers have not read. An actor that moves does this, because what it
    /// publishes from its new place would overtake those messages.
    pub(crate) fn revoke_lossy(&mut self) {
        for Roster { members, outbox, .. } in self.state.extras().rosters.values_mut() {
            for member in members.iter().filter(|member| member.link.is_some()) {
                member.sender(outbox).revoke_all();
            }
        }
    }

    /// Brings a group's roster up to date, sends the history that is owed, and then runs `work`.
    pub(super) fn with_roster<T>(
        &mut self,
        group: &str,
        work: impl FnOnce(&mut Self, &mut Roster) -> Result<T>,
    ) -> Result<T> {
        let system = &self.cell.header.system;
        let domain = &system.domain;
        let short_name = self.short_name(group);
        // The roster leaves the table meanwhile, so that `work` can borrow both it and the context.
        let (name, mut roster) = match self.state.extras().rosters.remove_entry(short_name) {
            Some(known) => known,
            None => {
                let outbox = system.outgoing.lock().links.outbox.sibling(OutboxOptions::default());
                let own = Some(self.reference().clone());
                let roster = Roster::new(&outbox, group::address(group, domain)?, own)?;
                roster.set_callback(self.roster_callback(&roster));
                (short_name.to_owned(), roster)
            }
        };
        let outcome = roster.refresh_or_go_on().and_then(|_| {
            self.send_owed_history(&mut roster)?;
            work(self, &mut roster)
        });
        self.follow_queues(&roster);
        self.state.extras().rosters.insert(name, roster);
        outcome
    }

    fn send_owed_history(&mut self, roster: &mut Roster) -> Result<()> {
        if !roster.is_anyone_owed() {
            return Ok(());
        }
        let group = roster.source.group.clone();
        for index in 0..roster.members.len() {
            roster.send_owed(index, |member, _, past| {
                self.send_to_member(&group, member, &past.packet, past.priority, past.postmark)
            })?;
        }
        Ok(())
    }

    /// Sends to a member that is not lossy.
    fn send_to_member(
        &mut self,
        group: &Arc<Address>,
        member: &Member,
        packet: &Packet,
        priority: Priority,
        postmark: Postmark,
    ) -> Result<()> {
        let own = &self.cell.header.reference;
        let sender_info =
            SenderInfo { from: Some(own.clone()), tag: 0, group: Some(group.clone()), postmark };
        let to = Destination::Reference(member.reference.clone());
        let ignores_limit = true;
        let sent = self.send_throttled(&to, packet.clone(), sender_info, priority, ignores_limit);
        match sent.map_err(Error::from) {
            // A local subscriber takes another type. The message is counted, as
            // another system would count it.
            Err(Error::Refused { callee, .. }) => {
                let system = &self.cell.header.system;
                system.count_dropped(&system.undecodable, &callee, "takes another type");
                Ok(())
            }
            sent => sent,
        }
    }
}
