//! The latest write to each topic. A topic with no value keeps a tombstone, so that an earlier write
//! cannot bring it back.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use super::record::Record;

/// The oldest are forgotten first.
const TOMBSTONES_KEPT: usize = 1 << 18;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) topics: usize,
    pub(super) bytes: usize,
}

pub(super) struct Table {
    /// A topic keeps its slot, so a snapshot can walk them while they change.
    pub(super) entries: Slab<Entry>,
    /// Each slot with half of its topic's hash, so that growing reads no entry.
    index: HashTable<(u32, u32)>,
    hasher: RandomState,
    /// The slots that have held a tombstone lately, oldest first.
    tombstones: VecDeque<u32>,
    /// Of the topics that have a value.
    used: Limits,
    limits: Limits,
    /// Counts the changes.
    pub(super) revision: u64,
}

pub(super) struct Entry {
    pub(super) record: Record,
    pub(super) revision: u64,
    is_in_tombstones: bool,
}

/// What became of a write.
pub(super) enum Put {
    /// With the record that it replaced, and that one's revision.
    Applied { slot: usize, old: Option<(Record, u64)> },
    /// It, or a later write, is there already.
    Stale { slot: usize },
    /// It would pass this limit.
    Full(String),
}

#[inline]
fn spread(half: u32) -> u64 {
    u64::from(half).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Table {
    pub(super) fn new(limits: Limits) -> Self {
        let (entries, index, hasher, tombstones) = Default::default();
        Self {
            entries,
            index,
            hasher,
            tombstones,
            used: Limits { topics: 0, bytes: 0 },
            limits,
            revision: 0,
        }
    }

    /// Makes room for so many topics in all.
    pub(super) fn reserve(&mut self, topics: usize) {
        /// A peer's word is not taken for more.
        const MOST: usize = 1 << 22;
        let more = topics.min(MOST).saturating_sub(self.entries.len());
        self.entries.reserve(more);
        self.index.reserve(more, |&(half, _)| spread(half));
    }

    #[inline]
    fn half_hash(&self, topic: &[u8]) -> u32 {
        (self.hasher.hash_one(topic) >> 32) as u32
    }

    #[inline]
    fn find(&self, half: u32, topic: &[u8]) -> Option<usize> {
        let is_it = |&(other, slot): &(u32, u32)| {
            other == half && self.entries[slot as usize].record.topic() == topic
        };
        self.index.find(spread(half), is_it).map(|&(_, slot)| slot as usize)
    }

    pub(super) fn slot(&self, topic: &[u8]) -> Option<usize> {
        self.find(self.half_hash(topic), topic)
    }

    pub(super) fn get(&self, topic: &[u8]) -> Option<&Record> {
        self.slot(topic).map(|slot| &self.entries[slot].record)
    }

    #[inline]
    pub(super) fn put(&mut self, record: &Record) -> Put {
        let half = self.half_hash(record.topic());
        let slot = self.find(half, record.topic());
        let (mut used, old) = (self.used, slot.map(|slot| &self.entries[slot].record));
        if let Some(slot) =
            slot.filter(|_| old.is_some_and(|old| old.version() >= record.version()))
        {
            return Put::Stale { slot };
        }
        if let Some(old) = old.filter(|old| old.is_live()) {
            (used.topics, used.bytes) = (used.topics - 1, used.bytes - old.size_bytes());
        }
        if record.is_live() {
            (used.topics, used.bytes) =
                (used.topics + 1, used.bytes.saturating_add(record.size_bytes()));
            if used.topics > self.limits.topics {
                return Put::Full(format!(
                    "the broker is at its limit of {} topics",
                    self.limits.topics
                ));
            } else if used.bytes > self.limits.bytes {
                return Put::Full(format!(
                    "the broker would pass its limit of {} bytes",
                    self.limits.bytes
                ));
            }
        }
        (self.used, self.revision) = (used, self.revision + 1);
        let (kept, revision) = (record.kept(), self.revision);
        let (slot, old) = match slot {
            Some(slot) => {
                let entry = &mut self.entries[slot];
                (
                    slot,
                    Some((
                        std::mem::replace(&mut entry.record, kept),
                        std::mem::replace(&mut entry.revision, revision),
                    )),
                )
            }
            None => {
                let slot =
                    self.entries.insert(Entry { record: kept, revision, is_in_tombstones: false });
                self.index
                    .insert_unique(spread(half), (half, slot as u32), |&(half, _)| spread(half));
                (slot, None)
            }
        };
        if !record.is_live() {
            self.note_tombstone(slot);
        }
        Put::Applied { slot, old }
    }

    fn note_tombstone(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.entries[slot].is_in_tombstones, true) {
            self.tombstones.push_back(slot as u32);
        }
        if self.tombstones.len() > TOMBSTONES_KEPT
            && let Some(oldest) = self.tombstones.pop_front()
        {
            let entry = &mut self.entries[oldest as usize];
            entry.is_in_tombstones = false;
            if !entry.record.is_live() {
                self.remove(oldest as usize);
            }
        }
    }

    /// Forgets a topic altogether.
    pub(super) fn remove(&mut self, slot: usize) {
        let Entry { record, is_in_tombstones, .. } = self.entries.remove(slot);
        if let Ok(found) =
            self.index.find_entry(spread(self.half_hash(record.topic())), |&(_, other)| {
                other as usize == slot
            })
        {
            found.remove();
        }
        if is_in_tombstones {
            self.tombstones.retain(|&other| other as usize != slot);
        }
        if record.is_live() {
            (self.used.topics, self.used.bytes) =
                (self.used.topics - 1, self.used.bytes - record.size_bytes());
        }
    }
}
