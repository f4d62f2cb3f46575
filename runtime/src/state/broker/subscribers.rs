//! All of a broker's subscribers, and which of them gets each write.

use foldhash::HashMap;

use super::interest::Interest;
use super::subscriber::Subscriber;
use super::{ClientId, Outgoing};
use crate::state::frame::{Command, Purpose, Topics};
use crate::state::replica::Replica;
use crate::state::table::Table;
use crate::state::write::{Draft, Kind, Uuid, Value, Version, WriteView};

#[derive(Default)]
pub(super) struct Subscribers {
    by_id: Vec<Option<Subscriber>>,
    /// The subscribers to all topics.
    to_all: Vec<ClientId>,
    /// The subscribers to each named topic.
    by_topic: HashMap<Box<[u8]>, Vec<ClientId>>,
    /// The subscribers with a pattern. They are in neither of the above.
    with_patterns: Vec<ClientId>,
    /// The subscribers with a snapshot under way.
    syncing: Vec<ClientId>,
    /// The subscribers with updates to send at the next flush.
    due: Vec<ClientId>,
    /// A subscriber with a larger backlog has fallen behind.
    most_backlog_bytes: usize,
}

impl Subscribers {
    pub(super) fn new(most_backlog_bytes: usize) -> Self {
        Self { most_backlog_bytes, ..Self::default() }
    }

    fn get_mut(&mut self, id: ClientId) -> Option<&mut Subscriber> {
        self.by_id.get_mut(id)?.as_mut()
    }

    /// Subscribes a client, in place of any earlier subscription.
    pub(super) fn subscribe(&mut self, id: ClientId, topics: Topics, is_peer: bool) {
        self.unsubscribe(id);
        let interest = Interest::new(topics);
        match &interest {
            Interest::All => self.to_all.push(id),
            Interest::Named(topics) => {
                for topic in topics {
                    self.by_topic.entry(topic.clone()).or_default().push(id);
                }
            }
            Interest::Matching { .. } => self.with_patterns.push(id),
            Interest::Unsubscribed => {}
        }
        if self.by_id.len() <= id {
            self.by_id.resize_with(id + 1, || None);
        }
        let subscriber = self.by_id[id].get_or_insert_default();
        subscriber.interest = interest;
        subscriber.is_peer = is_peer;
    }

    /// Ends a subscription. The subscriber is kept, because it still owes acknowledgements.
    fn unsubscribe(&mut self, id: ClientId) {
        let Some(subscriber) = self.get_mut(id) else {
            return;
        };
        subscriber.drop_unsent();
        if let Interest::Named(topics) = std::mem::take(&mut subscriber.interest) {
            for topic in topics {
                let ids = self.by_topic.get_mut(&topic).expect("the topic has this subscriber");
                ids.retain(|&other| other != id);
                if ids.is_empty() {
                    self.by_topic.remove(&topic);
                }
            }
        }
        self.to_all.retain(|&other| other != id);
        self.with_patterns.retain(|&other| other != id);
        self.syncing.retain(|&other| other != id);
    }

    pub(super) fn remove(&mut self, id: ClientId) {
        self.unsubscribe(id);
        if let Some(subscriber) = self.by_id.get_mut(id) {
            *subscriber = None;
        }
    }

    /// Ends a subscription, and tells the subscriber that it fell behind.
    pub(super) fn give_up_on(&mut self, id: ClientId, outgoing: &mut Outgoing) {
        self.unsubscribe(id);
        outgoing.push((id, Command::FellBehind.into()));
    }

    pub(super) fn start_snapshot(
        &mut self,
        id: ClientId,
        number: u64,
        replica: &Replica,
        outgoing: &mut Outgoing,
    ) {
        let Some(subscriber) = self.get_mut(id) else {
            return;
        };
        if matches!(subscriber.interest, Interest::Unsubscribed) {
            return;
        }
        subscriber.start_snapshot(id, number, replica, outgoing);
        self.syncing.retain(|&other| other != id);
        self.syncing.push(id);
        self.acknowledge(id, 0, &replica.table, outgoing);
    }

    /// Takes a subscriber's acknowledgement, and sends more of its snapshot if there is room now.
    pub(super) fn acknowledge(
        &mut self,
        id: ClientId,
        frames: u64,
        table: &Table,
        outgoing: &mut Outgoing,
    ) {
        let Some(subscriber) = self.get_mut(id) else {
            return;
        };
        subscriber.acknowledge(frames);
        subscriber.continue_snapshot(id, table, outgoing);
        if !subscriber.is_syncing() {
            self.syncing.retain(|&other| other != id);
        }
    }

    pub(super) fn is_any_syncing(&self) -> bool {
        !self.syncing.is_empty()
    }

    /// Gives the old write of an entry that has just changed to the snapshots that have yet to reach it.
    #[inline]
    pub(super) fn preserve_for_snapshots(
        &mut self,
        slot: usize,
        old: WriteView<'_>,
        old_revision: u64,
    ) {
        for &id in &self.syncing {
            if let Some(subscriber) = &mut self.by_id[id] {
                subscriber.preserve_for_snapshot(slot, old, old_revision);
            }
        }
    }

    /// Tells subscribers that a writer's writes up to `sequence` may have been left out.
    #[cold]
    pub(super) fn publish_gap(
        &mut self,
        writer: Uuid,
        sequence: u64,
        source: ClientId,
        outgoing: &mut Outgoing,
    ) {
        let empty = Draft { kind: Kind::Delete, topic: &[], value: Value::default() };
        let gap = empty.to_write(Version { clock: 0, writer, sequence });
        self.publish(Purpose::Gap, gap.view(), source, outgoing);
    }

    /// Adds a write to the batch of each subscriber to its topic, or a gap to that of each subscriber to
    /// any topic. A peer does not get back what came from it.
    #[inline]
    pub(super) fn publish(
        &mut self,
        purpose: Purpose,
        write: WriteView<'_>,
        source: ClientId,
        outgoing: &mut Outgoing,
    ) {
        let listed;
        let (to_all, by_name) = if purpose == Purpose::Gap {
            listed = self.to_any_topic();
            (&listed, None)
        } else if !self.with_patterns.is_empty() {
            listed = self.to_all_or_matching(write.topic());
            (&listed, self.by_topic.get(write.topic()))
        } else if self.by_topic.is_empty() {
            (&self.to_all, None)
        } else {
            (&self.to_all, self.by_topic.get(write.topic()))
        };
        let mut fallen_behind = Vec::new();
        for &id in to_all.iter().chain(by_name.into_iter().flatten()) {
            let subscriber = self.by_id[id].as_mut().expect("a listed subscriber exists");
            if subscriber.has_fallen_behind(self.most_backlog_bytes) {
                fallen_behind.push(id);
                continue;
            }
            if subscriber.is_peer && id == source {
                continue;
            }
            subscriber.add_update(purpose, write);
            if subscriber.has_full_batch() {
                subscriber.flush(id, outgoing);
            } else if !subscriber.is_due {
                subscriber.is_due = true;
                self.due.push(id);
            }
        }
        for id in fallen_behind {
            self.give_up_on(id, outgoing);
        }
    }

    /// Sends a command to every subscriber, even one with no topic.
    pub(super) fn tell_all(&self, command: &Command, outgoing: &mut Outgoing) {
        for id in (0..self.by_id.len()).filter(|&id| self.by_id[id].is_some()) {
            outgoing.push((id, command.clone().into()));
        }
    }

    /// The subscribers to all topics, and those with a pattern that want this topic.
    #[inline(never)]
    fn to_all_or_matching(&self, topic: &[u8]) -> Vec<ClientId> {
        let wants_it = |&id: &ClientId| {
            self.by_id[id].as_ref().is_some_and(|subscriber| subscriber.interest.includes(topic))
        };
        let matching = self.with_patterns.iter().copied().filter(wants_it);
        self.to_all.iter().copied().chain(matching).collect()
    }

    /// The subscribers that want at least one topic.
    fn to_any_topic(&self) -> Vec<ClientId> {
        let wants_any = |subscriber: &Subscriber| !subscriber.interest.is_empty();
        (0..self.by_id.len()).filter(|&id| self.by_id[id].as_ref().is_some_and(wants_any)).collect()
    }

    /// Sends the updates that have been gathered.
    #[inline]
    pub(super) fn flush(&mut self, outgoing: &mut Outgoing) {
        for id in self.due.drain(..) {
            if let Some(subscriber) = &mut self.by_id[id] {
                subscriber.is_due = false;
                subscriber.flush(id, outgoing);
            }
        }
    }
}
