//! A table that is fed from several sources, each with all or most of each writer's writes in order.
//! Each broker and each client has one.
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

use super::table::{Limits, Put, Table};
use super::write::{Uuid, Version, Write, WriteView};

/// How long a write is held for a missing one.
const LONGEST_HOLD: Duration = Duration::from_millis(500);

/// Once so much is held, writes are taken without waiting for the missing ones.
const MOST_HELD_BYTES: usize = 32 << 20;

/// At this many writers, the half that has been quiet longest is forgotten.
pub(super) const WRITERS_KEPT: usize = 1 << 16;

/// How long after its last write a writer is still named to new subscribers.
const RECENTLY: Duration = Duration::from_secs(60);

/// The [`Offer::follows`] of a write that has no place in its source's order, such as one that reached the source
/// late.
pub(super) const OUT_OF_TURN: u64 = u64::MAX;

pub(super) struct Replica {
    pub(super) table: Table,
    /// The greatest logical clock seen.
    pub(super) clock: u64,
    writers: HashMap<Uuid, Writer>,
    /// The writers that have a write held.
    holding: HashSet<Uuid>,
    /// The size of all held writes.
    held_bytes: usize,
}

struct Writer {
    /// The number of the last write taken in turn.
    taken: u64,
    /// When a write was last taken in turn or, if later, when holding began.
    since: Instant,
    /// By sequence number.
    held: BTreeMap<u64, Offer<Write>>,
}

/// A write as one source delivers it.
#[derive(Clone, Copy)]
pub(super) struct Offer<W> {
    pub(super) write: W,
    /// The number of the write that must be taken first.
    pub(super) follows: u64,
    /// Who delivered the write: a client's id in a broker, and a broker's number in a client.
    pub(super) source: usize,
}

/// A write that has been put to the table.
pub(super) struct Taken<'a> {
    pub(super) offer: Offer<WriteView<'a>>,
    pub(super) is_in_turn: bool,
    /// Whether the replica gave up waiting for writes just before this one.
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

    /// Finds or adds a writer.
    #[inline(always)]
    fn writer(writers: &mut HashMap<Uuid, Writer>, writer: Uuid, now: Instant) -> &mut Writer {
        if writers.len() >= WRITERS_KEPT && !writers.contains_key(&writer) {
            forget_quiet_half(writers);
        }
        writers.entry(writer).or_insert_with(|| Writer {
            taken: 0,
            since: now,
            held: BTreeMap::new(),
        })
    }

    /// The number of the last write taken from each writer that is active.
    pub(super) fn last_sequences(&self, now: Instant) -> Vec<(Uuid, u64)> {
        let recent = self
            .writers
            .iter()
            .filter(|(_, writer)| writer.taken > 0 && now - writer.since < RECENTLY);
        recent.map(|(&uuid, writer)| (uuid, writer.taken)).collect()
    }

    /// Stops waiting for a writer's writes up to `sequence`. Returns true if that skips any.
    pub(super) fn skip_to(&mut self, writer: Uuid, sequence: u64, now: Instant) -> bool {
        let writer = Self::writer(&mut self.writers, writer, now);
        let before = writer.taken;
        writer.taken = before.max(sequence);
        sequence > before
    }

    /// Puts a write of a snapshot to the table at once.
    #[inline]
    pub(super) fn put(&mut self, write: WriteView<'_>) -> Put {
        self.clock = self.clock.max(write.version().clock);
        self.table.put(write)
    }

    /// Takes a write or holds it, and calls `on_taken` for each write that is taken as a result.
    /// `may_hold` says that another source may bring a missing write.
    #[inline(always)]
    pub(super) fn offer(
        &mut self,
        offer: Offer<WriteView<'_>>,
        may_hold: bool,
        now: Instant,
        on_taken: &mut impl FnMut(&Table, Taken<'_>),
    ) {
        let Version { clock, writer: uuid, sequence } = offer.write.version();
        self.clock = self.clock.max(clock);
        let writer = Self::writer(&mut self.writers, uuid, now);
        let is_early = may_hold && sequence > writer.taken && offer.follows > writer.taken;
        if writer.held.is_empty() && !is_early {
            return writer.take(&mut self.table, offer, now, on_taken);
        }
        self.hold(offer, is_early, now, on_taken);
    }

    /// Puts a write among those that are held, and takes the held writes that need wait no longer.
    #[cold]
    fn hold(
        &mut self,
        offer: Offer<WriteView<'_>>,
        is_early: bool,
        now: Instant,
        on_taken: &mut impl FnMut(&Table, Taken<'_>),
    ) {
        let Version { writer: uuid, sequence, .. } = offer.write.version();
        let writer = Self::writer(&mut self.writers, uuid, now);
        let is_known = || {
            self.table
                .get(offer.write.topic())
                .is_some_and(|known| known.version() >= offer.write.version())
        };
        if offer.follows == OUT_OF_TURN && is_known() {
            return;
        }
        if self.holding.insert(uuid) {
            writer.since = now;
        }
        if writer.held.get(&sequence).is_none_or(|held| offer.follows < held.follows) {
            self.held_bytes += offer.write.size_bytes();
            let Offer { write, follows, source } = offer;
            let owned = Offer { write: write.to_write(), follows, source };
            if let Some(replaced) = writer.held.insert(sequence, owned) {
                self.held_bytes -= replaced.write.view().size_bytes();
            }
        }
        let up_to = if self.held_bytes > MOST_HELD_BYTES {
            u64::MAX
        } else if is_early {
            0
        } else {
            sequence
        };
        self.release(uuid, up_to, now, on_taken);
    }

    /// Takes a writer's held writes whose numbers are at most `up_to`, and then those that follow with no gap.
    fn release(
        &mut self,
        uuid: Uuid,
        up_to: u64,
        now: Instant,
        on_taken: &mut impl FnMut(&Table, Taken<'_>),
    ) {
        let writer = Self::writer(&mut self.writers, uuid, now);
        while let Some(first) = writer.held.first_entry()
            && (*first.key() <= up_to.max(writer.taken) || first.get().follows <= writer.taken)
        {
            let Offer { write, follows, source } = first.remove();
            self.held_bytes -= write.view().size_bytes();
            writer.take(
                &mut self.table,
                Offer { write: write.view(), follows, source },
                now,
                on_taken,
            );
        }
        if writer.held.is_empty() {
            self.holding.remove(&uuid);
        }
    }

    /// Changes the source of the held writes that came from `old`.
    pub(super) fn rename_source(&mut self, old: usize, new: usize) {
        for uuid in &self.holding {
            let Some(writer) = self.writers.get_mut(uuid) else { continue };
            for offer in writer.held.values_mut().filter(|offer| offer.source == old) {
                offer.source = new;
            }
        }
    }

    pub(super) fn is_holding(&self) -> bool {
        !self.holding.is_empty()
    }

    /// Gives up on what has been missing for too long.
    pub(super) fn tick(&mut self, now: Instant, on_taken: &mut impl FnMut(&Table, Taken<'_>)) {
        let mut holding: Vec<_> = self.holding.iter().copied().collect();
        holding.sort_unstable();
        for uuid in holding {
            let is_overdue =
                self.writers.get(&uuid).is_none_or(|writer| now - writer.since >= LONGEST_HOLD);
            self.release(uuid, if is_overdue { u64::MAX } else { 0 }, now, on_taken);
        }
    }
}

fn forget_quiet_half(writers: &mut HashMap<Uuid, Writer>) {
    let mut times: Vec<_> = writers.values().map(|writer| writer.since).collect();
    let (_, &mut median, _) = times.select_nth_unstable(WRITERS_KEPT / 2);
    writers.retain(|_, writer| writer.since > median || !writer.held.is_empty());
}

impl Writer {
    /// Puts one of this writer's writes to the table, and reports the result to `on_taken`.
    #[inline(always)]
    fn take(
        &mut self,
        table: &mut Table,
        offer: Offer<WriteView<'_>>,
        now: Instant,
        on_taken: &mut impl FnMut(&Table, Taken<'_>),
    ) {
        let sequence = offer.write.version().sequence;
        let is_in_turn = sequence > self.taken && offer.follows != OUT_OF_TURN;
        let is_after_gap = is_in_turn && offer.follows > self.taken;
        if is_in_turn {
            self.taken = sequence;
            self.since = now;
        }
        let put = table.put(offer.write);
        on_taken(table, Taken { offer, is_in_turn, is_after_gap, put });
    }
}
