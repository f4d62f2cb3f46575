//! Actors as publishers and subscribers. A subscriber that is not lossy is sent to like any worker.

use std::sync::Arc;

use super::addr::Destination;
use super::cell::{SenderInfo, Signal, Task};
use super::mail::payload::to_packet;
use super::{Actor, Context, Payload};
use crate::group::{self, Member, Roster};
use crate::message::label::{CALL_BITS, Routing};
use crate::send::Publishing;
use crate::types::warn;
use crate::{Address, Error, Outbox, Packet, Priority, Result, Subscription};

impl<A: Actor> Context<'_, A> {
    /// As [`Inbox::subscribe`](crate::Inbox::subscribe). It blocks only for a publisher of another
    /// user or container, until that has taken note.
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
        self.with_roster(group, |cx, roster| {
            roster.choose(&packet.envelope(), None);
            let (system, group) = (&cx.cell.core.system, roster.group.clone());
            for member in roster.chosen.iter().map(|&at| &roster.members[at]) {
                if member.depth.is_none() {
                    system.check_room(&member.reference)?;
                }
            }
            let mut outcome = Ok(0);
            for turn in 0..roster.chosen.len() {
                let reached = roster.reach(roster.chosen[turn], |member, outbox| {
                    cx.send_to_member(&group, member, outbox, &packet, priority)
                });
                outcome = outcome
                    .and_then(|count| reached.map(|is_reached| count + usize::from(is_reached)));
            }
            roster.remember(&packet.envelope().priority(priority), &packet.payload);
            outcome
        })
    }

    /// How many subscribe to a group now.
    pub fn subscribers(&mut self, group: &str) -> Result<usize> {
        self.with_roster(group, |_, roster| Ok(roster.members.len()))
    }

    /// Keeps the last messages that this actor publishes to a group, and gives them to each later
    /// subscriber first. After a move it starts empty.
    pub fn keep_history(&mut self, group: &str, messages: usize) -> Result<()> {
        self.with_roster(group, |cx, roster| {
            let task: Arc<dyn Task> = cx.cell.clone();
            let actor = Arc::downgrade(&task);
            roster.set_history_length(messages)?;
            roster.listener.set_callback(Some(Arc::new(move || {
                actor.upgrade().map(|actor| actor.signal(Signal::Roster));
                true
            })));
            Ok(())
        })
    }

    pub(crate) fn serve_histories(&mut self) {
        let kept =
            self.state.rare().rosters.iter().filter(|(_, roster)| roster.history_length() > 0);
        for group in kept.map(|(group, _)| group.clone()).collect::<Vec<_>>() {
            if let Err(error) = self.subscribers(&group) {
                warn(format_args!("a late subscriber is waiting for its history: {error}"));
            }
        }
    }

    /// For an actor that moves: what it publishes from there must not overtake what is unread here.
    pub(crate) fn revoke_lossy(&mut self) {
        for Roster { members, outbox, .. } in self.state.rare().rosters.values_mut() {
            for member in members.iter().filter(|member| member.link.is_some()) {
                member.sender(outbox).revoke_all();
            }
        }
    }

    /// Runs `work` on a group's roster, which is up to date and owes no history.
    fn with_roster<T>(
        &mut self,
        group: &str,
        work: impl FnOnce(&mut Self, &mut Roster) -> Result<T>,
    ) -> Result<T> {
        let (system, domain) = (&self.cell.core.system, &self.cell.core.system.domain);
        let bare = group
            .strip_suffix(domain.name())
            .and_then(|rest| rest.strip_suffix('@'))
            .unwrap_or(group);
        let (name, mut roster) = match self.state.rare().rosters.remove_entry(bare) {
            Some(known) => known,
            None => {
                let outbox = system.post.lock().lines.outbox.twin(Publishing::default());
                (bare.to_owned(), Roster::new(&outbox, group::address(group, domain)?)?)
            }
        };
        // Only a lossy subscriber needs rings of its own.
        let outcome = roster.refresh(|depth| depth.is_some()).and_then(|_| {
            let (group, is_anyone_owed) = (roster.group.clone(), roster.is_anyone_owed());
            for at in (0..roster.members.len()).filter(|_| is_anyone_owed) {
                while let Some(kept) = roster.members[at].owed.front().cloned() {
                    roster.reach(at, |member, outbox| {
                        self.send_to_member(&group, member, outbox, &kept.packet, kept.priority)
                    })?;
                    roster.members[at].owed.pop_front();
                }
            }
            work(self, &mut roster)
        });
        self.state.rare().rosters.insert(name, roster);
        outcome
    }

    fn send_to_member(
        &mut self,
        group: &Arc<Address>,
        member: &Member,
        outbox: &mut Outbox,
        packet: &Packet,
        priority: Priority,
    ) -> Result<()> {
        let own = &self.cell.core.reference;
        if member.link.is_some() {
            let routing = Routing { from: Some(own), priority, ..Routing::default() };
            return member
                .sender(outbox)
                .overwrite(packet.envelope().priority(priority).routed(&routing), &packet.payload);
        }
        let sender_info =
            SenderInfo { from: Some(own.clone()), tag: 0, group: Some(group.clone()) };
        let sent = self.send_marked(
            &Destination::Reference(member.reference.clone()),
            packet.clone(),
            (sender_info, priority),
            true,
        );
        match sent.map_err(Error::from) {
            // It is counted, as it would be in another system.
            Err(Error::Refused { callee, .. }) => {
                let system = &self.cell.core.system;
                system.count_dropped(&system.undecodable, &callee, "takes another type");
                Ok(())
            }
            sent => sent,
        }
    }
}
