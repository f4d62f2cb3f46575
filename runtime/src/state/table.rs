//! The latest write to each topic. A topic with no value keeps a tombstone, so that an earlier write
//! cannot bring it back.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use slab::Slab;

use super::index::Index;
use super::record::{Record, View};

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
    index: Index,
    hasher: RandomState,
    /// The slots that have held a tombstone lately, oldest first.
    tombstones: VecDeque<u32>,
    /// Of the topics that have a value.
    used: Limits,
    limits: Limits,
    /// Counts the changes.
    pub(super) revision: u64,
    /// Whether a tombstone has been forgotten.
    pub(super) has_forgotten: bool,
    /// Whether `replaced` is wanted: the record that the last write replaced.
    pub(super) keeps_replaced: bool,
    pub(super) replaced: Option<Record>,
}

pub(super) struct Entry {
    pub(super) record: Record,
    pub(super) revision: u64,
    is_in_tombstones: bool,
}

/// What became of a write.
#[derive(Clone, Copy)]
pub(super) enum Put {
    /// With whether the topic had a value, and the entry's revision before, or zero.
    Applied { slot: usize, was_live: bool, revision: u64 },
    /// It, or a later write, is there already.
    Stale { slot: usize },
    /// It would pass the limit of so many of these.
    Full(usize, &'static str),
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
            has_forgotten: false,
            keeps_replaced: false,
            replaced: None,
        }
    }

    /// Makes room for so many topics in all.
    pub(super) fn reserve(&mut self, topics: usize) {
        /// A peer's word is not taken for more.
        const MOST: usize = 1 << 22;
        let more = topics.min(MOST).saturating_sub(self.entries.len());
        self.entries.reserve(more);
        self.index.reserve(more);
    }

    #[inline]
    fn half_hash(&self, topic: &[u8]) -> u32 {
        (self.hasher.hash_one(topic) >> 32) as u32
    }

    #[inline]
    fn find(&self, half: u32, topic: &[u8]) -> Option<usize> {
        self.index.find(half, |slot| self.entries[slot].record.view().topic() == topic)
    }

    /// Brings the index's lines for these topics into the cache.
    pub(super) fn warm(&self, records: &[View<'_>]) {
        let hashes: Vec<_> = records.iter().map(|record| self.half_hash(record.topic())).collect();
        self.index.warm(&hashes);
    }

    pub(super) fn slot(&self, topic: &[u8]) -> Option<usize> {
        self.find(self.half_hash(topic), topic)
    }

    pub(super) fn get(&self, topic: &[u8]) -> Option<View<'_>> {
        self.slot(topic).map(|slot| self.entries[slot].record.view())
    }

    #[inline(always)]
    pub(super) fn put(&mut self, record: View<'_>) -> Put {
        let (half, mut used, mut was_live) = (self.half_hash(record.topic()), self.used, false);
        let slot = self.find(half, record.topic());
        if let Some(slot) = slot {
            let old = self.entries[slot].record.view();
            if old.version() >= record.version() {
                return Put::Stale { slot };
            } else if old.is_live() {
                (used.topics, used.bytes, was_live) =
                    (used.topics - 1, used.bytes - old.size_bytes(), true);
            }
        }
        if record.is_live() {
            (used.topics, used.bytes) =
                (used.topics + 1, used.bytes.saturating_add(record.size_bytes()));
            if used.topics > self.limits.topics {
                return Put::Full(self.limits.topics, "topics");
            } else if used.bytes > self.limits.bytes {
                return Put::Full(self.limits.bytes, "bytes");
            }
        }
        (self.used, self.revision) = (used, self.revision + 1);
        let (slot, revision) = match slot {
            Some(slot) => {
                let entry = &mut self.entries[slot];
                if self.keeps_replaced {
                    self.replaced = Some(entry.record.clone());
                }
                record.keep_in(&mut entry.record);
                (slot, std::mem::replace(&mut entry.revision, self.revision))
            }
            None => (self.insert(half, record), 0),
        };
        if !record.is_live() {
            self.note_tombstone(slot);
        }
        Put::Applied { slot, was_live, revision }
    }

    #[inline]
    fn insert(&mut self, half: u32, record: View<'_>) -> usize {
        let slot = self.entries.insert(Entry {
            record: record.kept(),
            revision: self.revision,
            is_in_tombstones: false,
        });
        self.index.insert(half, slot);
        slot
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
            if !entry.record.view().is_live() {
                self.has_forgotten = true;
                self.remove(oldest as usize);
            }
        }
    }

    /// Forgets a topic altogether.
    pub(super) fn remove(&mut self, slot: usize) {
        let Entry { record, is_in_tombstones, .. } = self.entries.remove(slot);
        let record = record.view();
        self.index.remove(self.half_hash(record.topic()), slot);
        if is_in_tombstones {
            self.tombstones.retain(|&other| other as usize != slot);
        }
        if record.is_live() {
            (self.used.topics, self.used.bytes) =
                (self.used.topics - 1, self.used.bytes - record.size_bytes());
        }
    }
}
