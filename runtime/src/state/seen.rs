//! Which writes a replica has seen, which stands in for the tombstones that its table has forgotten.
//!
//! A replica that has seen a write has that write or a later one for its topic. So if it has nothing for the topic,
//! the topic was deleted. A write that it has not seen is news, however old: it may have been made beyond an outage.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::write::{Uuid, Version};

/// Past this many runs for one writer, the shortest is forgotten.
const RUNS_KEPT: usize = 16;

/// The writes of one writer that have been seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Runs {
    /// A pair `(start, end)` covers the sequence numbers in `start + 1..=end`. The pairs are in order, and do not
    /// touch.
    runs: Vec<(u64, u64)>,
    /// The greatest clock among those writes.
    pub(super) clock: u64,
}

impl Runs {
    pub(super) fn new(clock: u64, pairs: Vec<(u64, u64)>) -> Self {
        let mut runs = Self { runs: Vec::new(), clock };
        for pair in pairs {
            runs.insert(pair);
        }
        runs
    }

    pub(super) fn pairs(&self) -> &[(u64, u64)] {
        &self.runs
    }

    /// Adds a write, and those before it whose numbers are past `after`.
    #[inline(always)]
    pub(super) fn add(&mut self, after: u64, version: Version) {
        self.clock = self.clock.max(version.clock);
        match self.runs.last_mut() {
            Some((start, end)) if (*start..=*end).contains(&after) => {
                *end = version.sequence.max(*end);
            }
            _ => self.insert((after, version.sequence)),
        }
    }

    #[cold]
    fn insert(&mut self, (mut start, mut end): (u64, u64)) {
        self.runs.retain(|&(other_start, other_end)| {
            let is_apart = other_end < start || end < other_start;
            if !is_apart {
                (start, end) = (start.min(other_start), end.max(other_end));
            }
            is_apart
        });
        let place = self.runs.partition_point(|&run| run < (start, end));
        self.runs.insert(place, (start, end));
        if self.runs.len() > RUNS_KEPT {
            let length = |&place: &usize| self.runs[place].1.saturating_sub(self.runs[place].0);
            let shortest = (0..self.runs.len()).min_by_key(length).expect("there are runs");
            self.runs.remove(shortest);
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.clock = self.clock.max(other.clock);
        for &run in &other.runs {
            self.insert(run);
        }
    }

    pub(super) fn contains(&self, sequence: u64) -> bool {
        self.runs.iter().any(|&(start, end)| start < sequence && sequence <= end)
    }
}

/// All that a broker had seen when it began a snapshot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Seen {
    pub(super) writers: Vec<(Uuid, Runs)>,
    /// Each write up to this clock counts as seen, because writers that had come so far have been forgotten.
    pub(super) all_up_to: u64,
}

/// What a subscriber gathers during a snapshot, to find the values that the broker has deleted and forgotten.
pub(super) struct SnapshotCheck {
    pub(super) number: u64,
    pub(super) writers: HashMap<Uuid, Runs>,
    pub(super) all_up_to: u64,
    /// How many writes the subscriber's table had refused when the snapshot began.
    pub(super) refusals: u64,
    /// The hashes of the snapshot's topics. `None` if the subscriber has no value that could be missing from them.
    listed: Option<HashSet<u64>>,
    hasher: RandomState,
}

impl SnapshotCheck {
    pub(super) fn new(number: u64, seen: Seen, refusals: u64, may_have_values: bool) -> Self {
        Self {
            number,
            writers: seen.writers.into_iter().collect(),
            all_up_to: seen.all_up_to,
            refusals,
            listed: may_have_values.then(HashSet::default),
            hasher: RandomState::default(),
        }
    }

    #[inline]
    pub(super) fn note_element(&mut self, topic: &[u8]) {
        if let Some(listed) = &mut self.listed {
            listed.insert(self.hasher.hash_one(topic));
        }
    }

    /// Whether the broker had seen a write, and yet its snapshot had nothing for the write's topic.
    pub(super) fn has_dropped(&self, topic: &[u8], version: Version) -> bool {
        let is_seen = version.clock <= self.all_up_to
            || self
                .writers
                .get(&version.writer)
                .is_some_and(|runs| runs.contains(version.sequence));
        let is_missing = |listed: &HashSet<u64>| !listed.contains(&self.hasher.hash_one(topic));
        is_seen && self.listed.as_ref().is_some_and(is_missing)
    }
}
