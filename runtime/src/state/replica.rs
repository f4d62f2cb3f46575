//! A table that is fed from several sources, each with all or most of each writer's writes in order.
//!
//! A write is taken **in turn** if its number is past the last one taken from its writer; all others
//! are **late**, and count only if the table has nothing newer. So duplicates go, and values converge.
//!
//! A source that has just joined may be ahead of the others. Were its writes taken at once, those
//! between would come late. So a write is **held** while the one before it from that source is
//! missing: until another source brings that, or for half a second.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::record::{Record, Uuid, Version, View};
use super::table::{Limits, Put, Table};

const PATIENCE: Duration = Duration::from_millis(500);

/// Past this, writes are held no longer.
const MOST_HELD_BYTES: usize = 32 << 20;

/// The half that has been quiet longest is forgotten.
pub(super) const WRITERS_KEPT: usize = 1 << 16;

/// How long after its last write a writer is still named to new subscribers.
const RECENTLY: Duration = Duration::from_secs(60);

/// As a write's `follows`: it has no place in its source's order.
pub(super) const OUT_OF_TURN: u64 = u64::MAX;

pub(super) struct Replica {
    pub(super) table: Table,
    /// The greatest logical clock seen.
    pub(super) clock: u64,
    writers: HashMap<Uuid, Writer>,
    /// The writers with something held, and the size of all that.
    holding: HashSet<Uuid>,
    held_bytes: usize,
}

struct Writer {
    /// The number of the last write taken in turn.
    taken: u64,
    /// When that was, or when the first write was held since.
    since: Instant,
    /// By sequence number.
    held: BTreeMap<u64, Offer<Record>>,
}

#[derive(Clone, Copy)]
pub(super) struct Offer<R> {
    pub(super) record: R,
    /// The number of the write that must be taken first.
    pub(super) follows: u64,
    /// Whatever its owner calls its sources.
    pub(super) source: usize,
}

/// A write that has been put to the table.
pub(super) struct Taken<'a> {
    pub(super) offer: Offer<View<'a>>,
    pub(super) is_in_turn: bool,
    /// Whether writes just before it were given up on.
    pub(super) is_after_gap: bool,
    pub(super) put: Put,
}

impl Replica {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            table: Table::new(limits),
            clock: 0,
            writers: HashMap::default(),
            holding: HashSet::default(),
            held_bytes: 0,
        }
    }

    #[inline(always)]
    fn writer(writers: &mut HashMap<Uuid, Writer>, writer: Uuid, now: Instant) -> &mut Writer {
        if writers.len() >= WRITERS_KEPT && !writers.contains_key(&writer) {
            let mut times: Vec<_> = writers.values().map(|writer| writer.since).collect();
            let middle = *times.select_nth_unstable(WRITERS_KEPT / 2).1;
            writers.retain(|_, writer| writer.since > middle || !writer.held.is_empty());
        }
        writers.entry(writer).or_insert_with(|| Writer {
            taken: 0,
            since: now,
            held: BTreeMap::new(),
        })
    }

    /// The number of the last write taken from each writer that is active.
    pub(super) fn marks(&self, now: Instant) -> Vec<(Uuid, u64)> {
        let recent = self
            .writers
            .iter()
            .filter(|(_, writer)| writer.taken > 0 && now - writer.since < RECENTLY);
        recent.map(|(&uuid, writer)| (uuid, writer.taken)).collect()
    }

    /// Waits for none of a writer's writes up to this one. Returns true if any is skipped.
    pub(super) fn skip_to(&mut self, (writer, sequence): (Uuid, u64), now: Instant) -> bool {
        let writer = Self::writer(&mut self.writers, writer, now);
        let before = writer.taken;
        writer.taken = before.max(sequence);
        sequence > before
    }

    /// Puts a record of a snapshot to the table at once.
    #[inline]
    pub(super) fn put(&mut self, record: View<'_>) -> Put {
        self.clock = self.clock.max(record.version().clock);
        self.table.put(record)
    }

    /// `may_hold` says that another source may bring what is missing.
    #[inline(always)]
    pub(super) fn offer(
        &mut self,
        offer: Offer<View<'_>>,
        may_hold: bool,
        now: Instant,
        take: &mut impl FnMut(&Table, Taken<'_>),
    ) {
        let Version { clock, writer: uuid, sequence } = offer.record.version();
        self.clock = self.clock.max(clock);
        let writer = Self::writer(&mut self.writers, uuid, now);
        let is_early = may_hold && sequence > writer.taken && offer.follows > writer.taken;
        if writer.held.is_empty() && !is_early {
            return writer.take(&mut self.table, offer, now, take);
        }
        self.hold(offer, is_early, now, take);
    }

    /// Puts a write among those that are held, and takes what it can of them.
    #[cold]
    fn hold(
        &mut self,
        offer: Offer<View<'_>>,
        is_early: bool,
        now: Instant,
        take: &mut impl FnMut(&Table, Taken<'_>),
    ) {
        let Version { writer: uuid, sequence, .. } = offer.record.version();
        let writer = Self::writer(&mut self.writers, uuid, now);
        let is_known = || {
            self.table
                .get(offer.record.topic())
                .is_some_and(|known| known.version() >= offer.record.version())
        };
        if offer.follows == OUT_OF_TURN && is_known() {
            return;
        }
        if self.holding.insert(uuid) {
            writer.since = now;
        }
        if writer.held.get(&sequence).is_none_or(|held| offer.follows < held.follows) {
            self.held_bytes += offer.record.size_bytes();
            self.held_bytes -= writer
                .held
                .insert(
                    sequence,
                    Offer {
                        record: offer.record.to_record(),
                        follows: offer.follows,
                        source: offer.source,
                    },
                )
                .map_or(0, |old| old.record.view().size_bytes());
        }
        let forced = match (self.held_bytes > MOST_HELD_BYTES, is_early) {
            (true, _) => u64::MAX,
            (_, true) => 0,
            _ => sequence,
        };
        self.release(uuid, forced, now, take);
    }

    /// Takes a writer's held writes up to `forced`, and those that then miss nothing.
    fn release(
        &mut self,
        uuid: Uuid,
        forced: u64,
        now: Instant,
        take: &mut impl FnMut(&Table, Taken<'_>),
    ) {
        let writer = Self::writer(&mut self.writers, uuid, now);
        while let Some(first) = writer.held.first_entry()
            && (*first.key() <= forced.max(writer.taken) || first.get().follows <= writer.taken)
        {
            let Offer { record, follows, source } = first.remove();
            self.held_bytes -= record.view().size_bytes();
            writer.take(
                &mut self.table,
                Offer { record: record.view(), follows, source },
                now,
                take,
            );
        }
        if writer.held.is_empty() {
            self.holding.remove(&uuid);
        }
    }

    /// Has what is held from a source count as from another.
    pub(super) fn rename_source(&mut self, old: usize, new: usize) {
        for uuid in &self.holding {
            let held =
                self.writers.get_mut(uuid).into_iter().flat_map(|writer| writer.held.values_mut());
            for offer in held.filter(|offer| offer.source == old) {
                offer.source = new;
            }
        }
    }

    pub(super) fn is_holding(&self) -> bool {
        !self.holding.is_empty()
    }

    /// Gives up on what has been missing for too long.
    pub(super) fn tick(&mut self, now: Instant, take: &mut impl FnMut(&Table, Taken<'_>)) {
        let mut holding: Vec<_> = self.holding.iter().copied().collect();
        holding.sort_unstable();
        for uuid in holding {
            let is_overdue =
                self.writers.get(&uuid).is_none_or(|writer| now - writer.since >= PATIENCE);
            self.release(uuid, if is_overdue { u64::MAX } else { 0 }, now, take);
        }
    }
}

impl Writer {
    #[inline(always)]
    fn take(
        &mut self,
        table: &mut Table,
        offer: Offer<View<'_>>,
        now: Instant,
        take: &mut impl FnMut(&Table, Taken<'_>),
    ) {
        let sequence = offer.record.version().sequence;
        let is_in_turn = sequence > self.taken && offer.follows != OUT_OF_TURN;
        let is_after_gap = is_in_turn && offer.follows > self.taken;
        if is_in_turn {
            (self.taken, self.since) = (sequence, now);
        }
        let put = table.put(offer.record);
        take(table, Taken { offer, is_in_turn, is_after_gap, put });
    }
}
