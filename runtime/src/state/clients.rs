//! A broker's subscribers: what each is owed, and how much it may have unacknowledged.
//!
//! A snapshot is of the moment that it was asked for, and is sent as fast as it is acknowledged. An
//! entry that changes before its turn is sent just before that, so nothing is copied.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use super::frame::{Batch, Control, Frame, Place, Topics};
use super::record::{Draft, Kind, Uuid, Value, Version, View};
use super::table::Table;

/// How much of a snapshot may be on its way.
const SNAPSHOT_WINDOW_BYTES: usize = 1 << 20;

/// A subscriber with more blobs than this unacknowledged, and of more bytes, has fallen behind.
const MOST_BLOBS: usize = 32;
const MOST_BLOB_BYTES: usize = 256 << 20;

/// Frames to send, each with its contact.
pub(super) type Out = Vec<(usize, Frame)>;

pub(super) struct Clients {
    /// By their contact's number.
    members: Vec<Option<Member>>,
    /// Those that are subscribed: to all topics, and by name.
    to_all: Vec<usize>,
    by_topic: HashMap<Box<[u8]>, Vec<usize>>,
    /// Those with a snapshot under way, and those with records to send.
    syncing: Vec<usize>,
    due: Vec<usize>,
    most_bytes: usize,
}

#[derive(Default)]
struct Member {
    /// Nothing while it is not subscribed.
    topics: Option<Option<HashSet<Box<[u8]>>>>,
    is_peer: bool,
    is_due: bool,
    batch: Batch,
    /// Updates that wait for the snapshot.
    waiting: VecDeque<Batch>,
    snapshot: Option<Snapshot>,
    /// For each frame that has been sent and not acknowledged, and in all.
    sent: VecDeque<Load>,
    sent_bytes: usize,
    /// Of those, and of all that is yet to be sent.
    load: Load,
}

struct Snapshot {
    number: u64,
    revision: u64,
    /// The first slot that is yet to be looked at.
    cursor: usize,
    /// For named topics: their slots, last first.
    slots: Option<Vec<usize>>,
    batch: Batch,
}

#[derive(Clone, Copy, Default)]
struct Load {
    bytes: usize,
    blobs: usize,
    blob_bytes: usize,
}

impl Load {
    fn of(batch: &Batch) -> Self {
        Self {
            bytes: batch.bytes.len(),
            blobs: batch.blobs.len(),
            blob_bytes: batch.blobs.iter().map(|blob| blob.len()).sum(),
        }
    }

    #[inline]
    fn push(&mut self, batch: &mut Batch, place: Place, record: View<'_>) {
        let before = batch.bytes.len();
        batch.push(place, record);
        self.bytes += batch.bytes.len() - before;
        self.blobs += usize::from(record.blob.is_some());
        self.blob_bytes += record.blob_bytes();
    }

    fn take_off(&mut self, other: Self) {
        (self.bytes, self.blobs, self.blob_bytes) = (
            self.bytes - other.bytes,
            self.blobs - other.blobs,
            self.blob_bytes - other.blob_bytes,
        );
    }
}

impl Member {
    fn send(&mut self, contact: usize, batch: Batch, out: &mut Out) {
        if !batch.bytes.is_empty() {
            self.sent.push_back(Load::of(&batch));
            self.sent_bytes += batch.bytes.len();
            out.push((contact, Frame::Records(batch)));
        }
    }

    /// Sends its updates, unless they must wait for a snapshot.
    fn flush(&mut self, contact: usize, out: &mut Out) {
        let next = Batch { bytes: Vec::with_capacity(self.batch.bytes.len()), blobs: Vec::new() };
        if self.snapshot.is_none() {
            let batch = std::mem::replace(&mut self.batch, next);
            self.send(contact, batch, out);
        } else if self.batch.is_full() {
            self.waiting.push_back(std::mem::replace(&mut self.batch, next));
        }
    }

    fn end_snapshot(&mut self, contact: usize, out: &mut Out) {
        if let Some(snapshot) = self.snapshot.take() {
            self.load.take_off(Load::of(&snapshot.batch));
        }
        while let Some(batch) = self.waiting.pop_front() {
            self.send(contact, batch, out);
        }
        self.flush(contact, out);
    }

    /// Sends as much of its snapshot as may be on its way. Returns true once all is sent.
    fn go_on(&mut self, contact: usize, table: &Table, out: &mut Out) -> bool {
        while let Some(snapshot) = self.snapshot.as_mut().filter(|_| {
            self.sent_bytes < SNAPSHOT_WINDOW_BYTES && self.load.blobs < MOST_BLOBS / 2
                || self.sent.is_empty()
        }) {
            let mut is_over = false;
            while !snapshot.batch.is_full() && !is_over {
                let slot = snapshot
                    .slots
                    .as_mut()
                    .map_or(snapshot.cursor, |slots| slots.pop().unwrap_or(usize::MAX));
                (is_over, snapshot.cursor) =
                    (slot >= table.entries.capacity(), slot.saturating_add(1));
                if let Some(entry) =
                    table.entries.get(slot).filter(|entry| entry.revision <= snapshot.revision)
                {
                    self.load.push(&mut snapshot.batch, Place::Element, entry.record.view());
                }
            }
            let next = Batch {
                bytes: Vec::with_capacity(if is_over { 0 } else { 32 << 10 }),
                blobs: Vec::new(),
            };
            let (number, batch) = (snapshot.number, std::mem::replace(&mut snapshot.batch, next));
            self.send(contact, batch, out);
            if is_over {
                out.push((contact, Control::SyncEnd { number }.into()));
                self.end_snapshot(contact, out);
            }
        }
        self.snapshot.is_none()
    }
}

impl Clients {
    pub(super) fn new(most_bytes: usize) -> Self {
        let (members, to_all, by_topic, syncing, due) = Default::default();
        Self { members, to_all, by_topic, syncing, due, most_bytes }
    }

    fn member(&mut self, contact: usize) -> Option<&mut Member> {
        self.members.get_mut(contact)?.as_mut()
    }

    pub(super) fn subscribe(&mut self, contact: usize, topics: Topics, is_peer: bool) {
        self.unsubscribe(contact);
        let named: Option<HashSet<Box<[u8]>>> = match topics {
            Topics::All => None,
            Topics::Named(topics) => Some(
                topics
                    .into_iter()
                    .take(crate::limits::MAX_NAMED_TOPICS)
                    .map(|topic| topic.into_vec().into())
                    .collect(),
            ),
        };
        match &named {
            None => self.to_all.push(contact),
            Some(topics) => {
                for topic in topics.iter() {
                    self.by_topic.entry(topic.clone()).or_default().push(contact);
                }
            }
        }
        self.members.resize_with(self.members.len().max(contact + 1), || None);
        let member = self.members[contact].get_or_insert_default();
        (member.topics, member.is_peer) = (Some(named), is_peer);
    }

    /// Drops all that it has not been sent. What it has been sent still counts.
    fn unsubscribe(&mut self, contact: usize) {
        let Some(member) = self.member(contact) else {
            return;
        };
        let unsent = member
            .waiting
            .drain(..)
            .chain([std::mem::take(&mut member.batch)])
            .chain(member.snapshot.take().map(|snapshot| snapshot.batch));
        for batch in unsent {
            member.load.take_off(Load::of(&batch));
        }
        for topic in member.topics.take().into_iter().flatten().flatten() {
            let contacts = self.by_topic.get_mut(&topic).expect("it was subscribed");
            contacts.retain(|&other| other != contact);
            if contacts.is_empty() {
                self.by_topic.remove(&topic);
            }
        }
        self.to_all.retain(|&other| other != contact);
        self.syncing.retain(|&other| other != contact);
    }

    pub(super) fn remove(&mut self, contact: usize) {
        self.unsubscribe(contact);
        self.members.get_mut(contact).map(Option::take);
    }

    pub(super) fn sync(&mut self, contact: usize, number: u64, table: &Table, out: &mut Out) {
        let Some(member) = self.member(contact).filter(|member| member.topics.is_some()) else {
            return;
        };
        member.end_snapshot(contact, out);
        let slots = member.topics.iter().flatten().next().map(|topics| {
            let mut slots: Vec<_> = topics.iter().filter_map(|topic| table.slot(topic)).collect();
            slots.sort_unstable_by(|one, other| other.cmp(one));
            slots
        });
        let topics = slots.as_ref().map_or(table.entries.len(), Vec::len) as u64;
        out.push((contact, Control::SyncBegin { number, topics }.into()));
        member.snapshot = Some(Snapshot {
            number,
            revision: table.revision,
            cursor: 0,
            slots,
            batch: Batch::default(),
        });
        self.syncing.retain(|&other| other != contact);
        self.syncing.push(contact);
        self.acknowledge(contact, 0, table, out);
    }

    pub(super) fn acknowledge(
        &mut self,
        contact: usize,
        frames: u64,
        table: &Table,
        out: &mut Out,
    ) {
        if let Some(member) = self.member(contact) {
            for load in member.sent.drain(..member.sent.len().min(frames as usize)) {
                member.load.take_off(load);
                member.sent_bytes -= load.bytes;
            }
            if member.go_on(contact, table, out) {
                self.syncing.retain(|&other| other != contact);
            }
        }
    }

    pub(super) fn is_syncing(&self) -> bool {
        !self.syncing.is_empty()
    }

    /// Keeps what an entry was, for the snapshots that have yet to reach it.
    #[inline]
    pub(super) fn preserve(&mut self, slot: usize, old: View<'_>, revision: u64) {
        for &contact in &self.syncing {
            if let Some(Member { snapshot: Some(snapshot), topics: Some(topics), load, .. }) =
                &mut self.members[contact]
                && slot >= snapshot.cursor
                && revision <= snapshot.revision
                && topics.as_ref().is_none_or(|topics| topics.contains(old.topic()))
            {
                load.push(&mut snapshot.batch, Place::Element, old);
            }
        }
    }

    /// Says that a writer's writes up to this one may have been left out.
    #[cold]
    pub(super) fn mark(&mut self, (writer, sequence): (Uuid, u64), source: usize, out: &mut Out) {
        let mark = Draft { kind: Kind::Delete, topic: &[], value: Value::default() };
        self.tell(
            Place::Mark,
            mark.to_record(Version { clock: 0, writer, sequence }).view(),
            source,
            out,
        );
    }

    /// Adds a record for all who want it, but for a peer that it came from. A mark is for all.
    #[inline]
    pub(super) fn tell(&mut self, place: Place, record: View<'_>, source: usize, out: &mut Out) {
        let everyone: Vec<_>;
        let (to_all, by_name) = match place {
            Place::Mark => {
                let wants_any = |member: &Member| {
                    member.topics.as_ref().is_some_and(|topics| {
                        topics.as_ref().is_none_or(|topics| !topics.is_empty())
                    })
                };
                everyone = (0..self.members.len())
                    .filter(|&contact| self.members[contact].as_ref().is_some_and(wants_any))
                    .collect();
                (&everyone, None)
            }
            _ if self.by_topic.is_empty() => (&self.to_all, None),
            _ => (&self.to_all, self.by_topic.get(record.topic())),
        };
        let mut behind = Vec::new();
        for &contact in to_all.iter().chain(by_name.into_iter().flatten()) {
            let member = self.members[contact].as_mut().expect("it is subscribed");
            let Load { bytes, blobs, blob_bytes } = member.load;
            if bytes > self.most_bytes || blobs > MOST_BLOBS && blob_bytes > MOST_BLOB_BYTES {
                behind.push(contact);
            } else if !(member.is_peer && contact == source) {
                member.load.push(&mut member.batch, place, record);
                if member.batch.is_full() {
                    member.flush(contact, out);
                } else if !std::mem::replace(&mut member.is_due, true) {
                    self.due.push(contact);
                }
            }
        }
        for contact in behind {
            self.drop_behind(contact, out);
        }
    }

    pub(super) fn drop_behind(&mut self, contact: usize, out: &mut Out) {
        self.unsubscribe(contact);
        out.push((contact, Control::FellBehind.into()));
    }

    /// Sends all that has been added.
    #[inline]
    pub(super) fn flush(&mut self, out: &mut Out) {
        for contact in self.due.drain(..) {
            if let Some(member) = &mut self.members[contact] {
                member.is_due = false;
                member.flush(contact, out);
            }
        }
    }
}
