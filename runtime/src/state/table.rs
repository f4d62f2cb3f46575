//! The latest write to each topic. A topic with no value keeps a tombstone, so that an earlier write
//! cannot bring it back.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use slab::Slab;

use super::index::Index;
use super::stored_types::StoredTypes;
use super::unsaved::Unsaved;
use super::write::{Write, WriteView};
use crate::Blob;
use crate::limits::MAX_STORED_BLOB_BYTES;

const TOMBSTONES_KEPT: usize = 1 << 18;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) topics: usize,
    pub(super) bytes: usize,
}

pub(super) struct Table {
    /// A topic keeps its slot, so a snapshot can walk the slots while the table changes.
    pub(super) entries: Slab<Entry>,
    index: Index,
    hasher: RandomState,
    /// The slots that have held a tombstone lately, oldest first.
    tombstones: VecDeque<u32>,
    /// Past this many tombstones, the oldest is forgotten.
    pub(super) tombstones_kept: usize,
    /// How much of `limits` is taken. Only topics that have a value count.
    used: Limits,
    limits: Limits,
    types: StoredTypes,
    /// Counts the changes.
    pub(super) revision: u64,
    /// The greatest clock of a tombstone that this table lacks because it, or a source of its, has forgotten that.
    pub(super) forgotten_clock: u64,
    /// Counts the writes that would have passed a limit.
    pub(super) refusals: u64,
    /// Whether to fill `replaced`, which a broker needs while it sends a snapshot.
    pub(super) keeps_replaced: bool,
    /// Whether a blob is refused if keeping it would leave this process short of descriptors, as a broker's table must.
    pub(super) spares_descriptors: bool,
    /// The old content of the entry that was overwritten last.
    pub(super) replaced: Option<Write>,
    /// There if the table is a broker's, and that has a store.
    pub(super) unsaved: Option<Box<Unsaved>>,
}

pub(super) struct Entry {
    pub(super) write: Write,
    /// The table's revision when this entry last changed.
    pub(super) revision: u64,
    is_in_tombstones: bool,
}

/// What became of a write.
#[derive(Clone, Copy)]
pub(super) enum Put {
    /// The write is now the topic's latest. `old_revision` is zero if the topic is new. The write
    /// `is_repeat` if the table had it already, with an earlier clock.
    Applied { slot: usize, had_value: bool, old_revision: u64, is_repeat: bool },
    /// The table already has this write, or a later one.
    Stale { slot: usize },
    /// The topic has been deleted since this write, and its tombstone is forgotten.
    Deleted,
    /// The write would pass a limit.
    Full { limit: usize, unit: &'static str },
}

impl Put {
    /// What a writer is told of [`Put::Full`].
    pub(super) fn problem(limit: usize, unit: &str) -> String {
        format!("the broker would pass its limit of {limit} {unit}")
    }
}

impl Table {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            entries: Slab::new(),
            index: Index::default(),
            hasher: RandomState::default(),
            tombstones: VecDeque::new(),
            used: Limits { topics: 0, bytes: 0 },
            limits,
            types: StoredTypes::default(),
            revision: 0,
            tombstones_kept: TOMBSTONES_KEPT,
            forgotten_clock: 0,
            refusals: 0,
            keeps_replaced: false,
            spares_descriptors: false,
            replaced: None,
            unsaved: None,
        }
    }

    /// How much of the limit of bytes is taken.
    pub(super) fn used_bytes(&self) -> usize {
        self.used.bytes
    }

    /// Makes room for so many topics in all.
    pub(super) fn reserve(&mut self, topics: usize) {
        /// The count comes from another process, and is not trusted beyond this.
        const MOST: usize = 1 << 22;
        let more = topics.min(MOST).saturating_sub(self.entries.len());
        self.entries.reserve(more);
        self.index.reserve(more);
    }

    #[inline]
    fn hash(&self, topic: &[u8]) -> u32 {
        (self.hasher.hash_one(topic) >> 32) as u32
    }

    #[inline]
    fn find(&self, hash: u32, topic: &[u8]) -> Option<usize> {
        self.index.find(hash, |slot| self.entries[slot].write.view().topic() == topic)
    }

    /// Brings the index's lines for these topics into the cache.
    pub(super) fn warm(&self, writes: &[WriteView<'_>]) {
        let hashes: Vec<_> = writes.iter().map(|write| self.hash(write.topic())).collect();
        self.index.warm(&hashes);
    }

    pub(super) fn slot(&self, topic: &[u8]) -> Option<usize> {
        self.find(self.hash(topic), topic)
    }

    pub(super) fn get(&self, topic: &[u8]) -> Option<WriteView<'_>> {
        self.slot(topic).map(|slot| self.entries[slot].write.view())
    }

    /// Stores a write, unless it is stale or would pass a limit.
    #[inline(always)]
    pub(super) fn put(&mut self, write: WriteView<'_>) -> Put {
        let hash = self.hash(write.topic());
        let slot = self.find(hash, write.topic());
        let mut used = self.used;
        let (mut had_value, mut is_repeat) = (false, false);
        let mut old_type = None;
        if let Some(slot) = slot {
            let old = self.entries[slot].write.view();
            old_type = old.payload_type;
            let (stored, version) = (old.version(), write.version());
            if stored >= version || version.was_written_before(stored) {
                return Put::Stale { slot };
            }
            is_repeat = stored.sequence == version.sequence
                && stored.writer == version.writer
                && old.has_value() == write.has_value();
            if old.has_value() {
                had_value = true;
                used.topics -= 1;
                used.bytes -= old.size_bytes();
            }
        }
        let new_type = write.payload_type.filter(|_| write.has_value());
        let changes_type = new_type != old_type;
        if changes_type {
            used.bytes -= self.types.bytes_to_free(old_type);
            used.bytes += self.types.bytes_to_add(new_type);
        }
        if write.has_value() {
            used.topics += 1;
            used.bytes = used.bytes.saturating_add(write.size_bytes());
            if used.topics > self.limits.topics {
                return self.refuse(self.limits.topics, "topics");
            }
            if used.bytes > self.limits.bytes {
                return self.refuse(self.limits.bytes, "bytes");
            }
            if let Some(blob) = write.blob
                && let Some((limit, unit)) = self.limit_passed_by(blob)
            {
                return self.refuse(limit, unit);
            }
        }
        let kept_type;
        let mut write = write;
        if changes_type {
            self.types.remove(old_type);
            if let Some(declared) = new_type {
                kept_type = self.types.add(declared);
                write = write.with_type(&kept_type);
            }
        }
        self.used = used;
        self.revision += 1;
        let (slot, old_revision) = match slot {
            Some(slot) => (slot, self.overwrite(slot, write)),
            None => (self.insert(hash, write), 0),
        };
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.note_write(slot, old_revision == 0);
        }
        if !write.has_value() {
            self.track_tombstone(slot);
        }
        Put::Applied { slot, had_value, old_revision, is_repeat }
    }

    /// The limit, with its unit, that keeping this blob would pass.
    fn limit_passed_by(&self, blob: &Blob) -> Option<(usize, &'static str)> {
        if self.spares_descriptors
            && let Some(limit) = blob.passed_descriptor_limit()
        {
            return Some((limit, "descriptors for blobs, which is half of ulimit -n"));
        }
        match self.unsaved {
            Some(_) if blob.len() > MAX_STORED_BLOB_BYTES => {
                Some((MAX_STORED_BLOB_BYTES, "bytes for a blob in its store"))
            }
            // The broker has tried to read a file by now. Once this has succeeded, the store's own reading cannot fail.
            Some(_) if blob.is_unread_file() || blob.bytes().is_err() => {
                Some((0, "unreadable blobs in its store"))
            }
            _ => None,
        }
    }

    #[cold]
    fn refuse(&mut self, limit: usize, unit: &'static str) -> Put {
        self.refusals += 1;
        Put::Full { limit, unit }
    }

    /// Returns the entry's old revision.
    #[inline(always)]
    fn overwrite(&mut self, slot: usize, write: WriteView<'_>) -> u64 {
        let entry = &mut self.entries[slot];
        if self.keeps_replaced {
            self.replaced = Some(entry.write.clone());
        }
        write.store_in(&mut entry.write);
        std::mem::replace(&mut entry.revision, self.revision)
    }

    #[inline]
    fn insert(&mut self, hash: u32, write: WriteView<'_>) -> usize {
        let slot = self.entries.insert(Entry {
            write: write.to_stored(),
            revision: self.revision,
            is_in_tombstones: false,
        });
        self.index.insert(hash, slot);
        slot
    }

    /// Queues a slot that now holds a tombstone, and forgets the oldest tombstone if there are too many.
    fn track_tombstone(&mut self, slot: usize) {
        if !self.entries[slot].is_in_tombstones {
            self.entries[slot].is_in_tombstones = true;
            self.tombstones.push_back(slot as u32);
        }
        if self.tombstones.len() > self.tombstones_kept
            && let Some(oldest) = self.tombstones.pop_front()
        {
            let entry = &mut self.entries[oldest as usize];
            entry.is_in_tombstones = false;
            if !entry.write.view().has_value() {
                self.forgotten_clock = self.forgotten_clock.max(entry.write.view().version().clock);
                self.remove(oldest as usize);
            }
        }
    }

    /// Forgets a topic altogether.
    pub(super) fn remove(&mut self, slot: usize) {
        let Entry { write, is_in_tombstones, .. } = self.entries.remove(slot);
        let write = write.view();
        self.index.remove(self.hash(write.topic()), slot);
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.note_removal(slot, write.topic());
        }
        if is_in_tombstones {
            self.tombstones.retain(|&other| other as usize != slot);
        }
        if write.has_value() {
            self.used.topics -= 1;
            self.used.bytes -= write.size_bytes() + self.types.bytes_to_free(write.payload_type);
            self.types.remove(write.payload_type);
        }
    }
}
