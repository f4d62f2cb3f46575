//! Actors as publishers and subscribers. A subscriber that is not lossy is sent to like any worker.

use std::sync::Arc;

use super::addr::Destination;
use super::delivery::{ActorEvent, SenderInfo};
use super::mail::payload::to_packet;
use super::{Actor, Context, Payload};
use crate::group::{self, Member, Roster};
use crate::message::label::{CALL_BITS, Routing};
use crate::send::OutboxOptions;
use crate::types::warn;
use crate::{Address, Error, Outbox, Packet, Priority, Result, Subscription};

impl<A: Actor> Context<'_, A> {
    /// As [`Inbox::subscribe`](crate::Inbox::subscribe). This blocks only for a publisher of another
    /// user or container, until that publisher has taken note.
    pub fn subscribe<'s>(&mut self, subscription: impl Into<Subscription<'s>>) -> Result<()> {
        subscription.into().start(self.domain(), self.reference())
    }

    /// As [`Inbox::unsubscribe`](crate::Inbox::unsubscribe).
    pub fn unsubscribe(&mut self, group: &str) -> Result<bool> {
        group::unsubscribe(self.domain(), self.reference(), group)
    }

    /// The group that the message being handled was published to, if it was.
    pub fn group(&self) -> Option<&Address> {
        self.sender_info.group.as_deref()
    }

    /// As [`Message::missed`](crate::Message::missed), for the message being handled.
    pub fn missed(&self) -> u64 {
        self.group().map_or(0, |_| self.sender_info.tag & CALL_BITS)
    }

    /// Sends a message to each subscriber that wants it, and gives how many that were. Only a
    /// [`Packet`] has an action for filters to match.
    ///
    /// Subscribers that are not lossy throttle this actor as any receiver does. If one is at its hard
    /// limit this fails, and no one gets the message.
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
        roster.choose(&packet.envelope(), None);
        for &index in &roster.chosen {
            let member = &roster.members[index];
            let is_lossy = member.depth.is_some();
            if !is_lossy {
                self.cell.header.system.check_room(&member.reference)?;
            }
        }
        let group = roster.group.clone();
        let tally = roster.fan_out(|member, outbox| {
            self.send_to_member(&group, member, outbox, packet, priority)?;
            Ok(true)
        });
        roster.remember(&packet.envelope().priority(priority), &packet.payload);
        tally.failure.map_or(Ok(tally.queued), Err)
    }

    /// How many subscribe to a group now.
    pub fn subscribers(&mut self, group: &str) -> Result<usize> {
        self.with_roster(group, |_, roster| Ok(roster.members.len()))
    }

    /// Keeps the last messages that this actor publishes to a group, and gives them to each later
    /// subscriber first. After a move the history starts empty.
    pub fn keep_history(&mut self, group: &str, messages: usize) -> Result<()> {
        self.with_roster(group, |cx, roster| {
            let actor = cx.cell.weak_task();
            roster.set_history_length(messages)?;
            roster.listener.set_callback(Some(Arc::new(move || {
                if let Some(actor) = actor.upgrade() {
                    actor.notify(ActorEvent::RosterChanged);
                }
                true
            })));
            Ok(())
        })
    }

    /// Sends each history that this actor keeps to the subscribers that have come since.
    pub(crate) fn send_histories(&mut self) {
        let rosters = self.state.extras().rosters.iter();
        let with_history = rosters.filter(|(_, roster)| roster.history_length() > 0);
        let groups: Vec<String> = with_history.map(|(group, _)| group.clone()).collect();
        for group in groups {
            if let Err(error) = self.with_roster(&group, |_, _| Ok(())) {
                warn(format_args!("a late subscriber is waiting for its history: {error}"));
            }
        }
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
    fn with_roster<T>(
        &mut self,
        group: &str,
        work: impl FnOnce(&mut Self, &mut Roster) -> Result<T>,
    ) -> Result<T> {
        let system = &self.cell.header.system;
        let domain = &system.domain;
        let short_name = group
            .strip_suffix(domain.name())
            .and_then(|rest| rest.strip_suffix('@'))
            .unwrap_or(group);
        // The roster leaves the table meanwhile, so that `work` can borrow both it and the context.
        let (name, mut roster) = match self.state.extras().rosters.remove_entry(short_name) {
            Some(known) => known,
            None => {
                let outbox = system.outgoing.lock().links.outbox.sibling(OutboxOptions::default());
                (short_name.to_owned(), Roster::new(&outbox, group::address(group, domain)?)?)
            }
        };
        // Only a lossy subscriber needs rings of its own.
        let outcome = roster.refresh(|depth| depth.is_some()).and_then(|_| {
            self.send_owed_history(&mut roster)?;
            work(self, &mut roster)
        });
        self.state.extras().rosters.insert(name, roster);
        outcome
    }

    fn send_owed_history(&mut self, roster: &mut Roster) -> Result<()> {
        if !roster.is_anyone_owed() {
            return Ok(());
        }
        let group = roster.group.clone();
        for index in 0..roster.members.len() {
            roster.send_owed(index, |member, outbox, past| {
                self.send_to_member(&group, member, outbox, &past.packet, past.priority)
            })?;
        }
        Ok(())
    }

    fn send_to_member(
        &mut self,
        group: &Arc<Address>,
        member: &Member,
        outbox: &mut Outbox,
        packet: &Packet,
        priority: Priority,
    ) -> Result<()> {
        let own = &self.cell.header.reference;
        let is_lossy = member.link.is_some();
        if is_lossy {
            let routing = Routing { from: Some(own), priority, ..Routing::default() };
            return member
                .sender(outbox)
                .overwrite(packet.envelope().priority(priority).routed(&routing), &packet.payload);
        }
        let sender_info =
            SenderInfo { from: Some(own.clone()), tag: 0, group: Some(group.clone()) };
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
