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

use super::seen::{Runs, Seen, SnapshotCheck};
use super::table::{Limits, Put, Table};
use super::unsaved::Unsaved;
use super::write::{Kind, Uuid, Version, Write, WriteView};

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
    writers: Writers,
    /// The writers that have a write held.
    holding: HashSet<Uuid>,
    /// The size of all held writes.
    held_bytes: usize,
}

#[derive(Default)]
struct Writers {
    by_uuid: HashMap<Uuid, Writer>,
    /// As in [`Seen`].
    all_seen_up_to: u64,
}

struct Writer {
    seen: Runs,
    /// What a snapshot has covered, while some of that is held and so is not in the table.
    seen_once_released: Option<Runs>,
    /// The number of the last write taken in turn.
    taken: u64,
    /// The number of the last write that a compare-and-set has compared, here or at a peer.
    compared: u64,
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
    /// How far the write's clock may be behind. It is zero unless the write comes straight from its writer.
    pub(super) tolerance_ns: u64,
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
            writers: Writers::default(),
            holding: HashSet::default(),
            held_bytes: 0,
        }
    }

    /// The number of the last write taken from each writer that is active.
    pub(super) fn last_sequences(&self, now: Instant) -> Vec<(Uuid, u64)> {
        let recent = self
            .writers
            .by_uuid
            .iter()
            .filter(|(_, writer)| writer.taken > 0 && now - writer.since < RECENTLY);
        recent.map(|(&uuid, writer)| (uuid, writer.taken)).collect()
    }

    /// Stops waiting for a writer's writes up to `sequence`. Returns true if that skips any.
    pub(super) fn skip_to(&mut self, writer: Uuid, sequence: u64, now: Instant) -> bool {
        let writer = self.writers.find_or_add(writer, now);
        let before = writer.taken;
        writer.taken = before.max(sequence);
        sequence > before
    }

    /// Puts a write of a snapshot to the table at once.
    #[inline]
    pub(super) fn put(&mut self, write: WriteView<'_>) -> Put {
        self.clock = self.clock.max(write.version().clock);
        if write.has_value() && self.is_deleted(write.topic(), write.version()) {
            return Put::Deleted;
        }
        self.table.put(write)
    }

    /// Whether a write has its place among the others already, so that its clock must not be mended any more.
    pub(super) fn is_placed(&self, version: Version) -> bool {
        self.writers
            .by_uuid
            .get(&version.writer)
            .is_some_and(|writer| writer.taken.max(writer.compared) >= version.sequence)
    }

    /// Takes note of a write that a compare-and-set has replaced. If that write has yet to come, it must not win.
    pub(super) fn mark_compared(&mut self, version: Version, now: Instant) {
        let writer = self.writers.find_or_add(version.writer, now);
        writer.compared = writer.compared.max(version.sequence);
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
        let all_seen_up_to = self.writers.all_seen_up_to;
        let writer = self.writers.find_or_add(uuid, now);
        let is_early = may_hold && sequence > writer.taken && offer.follows > writer.taken;
        if writer.held.is_empty() && !is_early {
            return writer.take(&mut self.table, offer, all_seen_up_to, now, on_taken);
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
        let writer = self.writers.find_or_add(uuid, now);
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
            let Offer { write, follows, source, tolerance_ns } = offer;
            let owned = Offer { write: write.to_write(), follows, source, tolerance_ns };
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
        let all_seen_up_to = self.writers.all_seen_up_to;
        let writer = self.writers.find_or_add(uuid, now);
        while let Some(first) = writer.held.first_entry()
            && (*first.key() <= up_to.max(writer.taken) || first.get().follows <= writer.taken)
        {
            let Offer { write, follows, source, tolerance_ns } = first.remove();
            self.held_bytes -= write.view().size_bytes();
            writer.take(
                &mut self.table,
                Offer { write: write.view(), follows, source, tolerance_ns },
                all_seen_up_to,
                now,
                on_taken,
            );
        }
        if writer.held.is_empty() {
            self.holding.remove(&uuid);
            if let Some(runs) = writer.seen_once_released.take() {
                writer.seen.merge(&runs);
            }
        }
    }

    /// Changes the source of the held writes that came from `old`.
    pub(super) fn rename_source(&mut self, old: usize, new: usize) {
        for uuid in &self.holding {
            let Some(writer) = self.writers.by_uuid.get_mut(uuid) else { continue };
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
            let is_overdue = self
                .writers
                .by_uuid
                .get(&uuid)
                .is_none_or(|writer| now - writer.since >= LONGEST_HOLD);
            self.release(uuid, if is_overdue { u64::MAX } else { 0 }, now, on_taken);
        }
    }
}

/// Deletions whose tombstones are forgotten.
impl Replica {
    /// Whether this value of a topic is known to have been deleted, though no tombstone says so.
    #[inline]
    pub(super) fn is_deleted(&self, topic: &[u8], value: Version) -> bool {
        let is_seen = || {
            let writer = self.writers.by_uuid.get(&value.writer);
            value.clock <= self.writers.all_seen_up_to
                || writer.is_some_and(|writer| writer.seen.contains(value.sequence))
        };
        value.clock <= self.table.forgotten_clock && is_seen() && self.table.slot(topic).is_none()
    }

    pub(super) fn seen(&self) -> Seen {
        let writers =
            self.writers.by_uuid.iter().map(|(&uuid, writer)| (uuid, writer.seen.clone()));
        Seen { writers: writers.collect(), all_up_to: self.writers.all_seen_up_to }
    }

    /// Takes the held writes that are no later than a clock, so that the end of a snapshot finds those in the table.
    pub(super) fn release_up_to(
        &mut self,
        clock: u64,
        now: Instant,
        on_taken: &mut impl FnMut(&Table, Taken<'_>),
    ) {
        let mut holding: Vec<_> = self.holding.iter().copied().collect();
        holding.sort_unstable();
        for uuid in holding {
            let mut held = self.writers.find_or_add(uuid, now).held.iter();
            if let Some((&sequence, _)) =
                held.rfind(|(_, offer)| offer.write.view().version().clock <= clock)
            {
                self.release(uuid, sequence, now, on_taken);
            }
        }
    }

    /// Takes in the end of a snapshot. Gives a tombstone for each value here that the snapshot's broker has deleted and
    /// forgotten, which the caller must put.
    pub(super) fn finish_snapshot(
        &mut self,
        check: SnapshotCheck,
        forgotten_clock: u64,
        now: Instant,
    ) -> Vec<Write> {
        let mut tombstones = Vec::new();
        if forgotten_clock > 0 {
            for (_, entry) in &self.table.entries {
                let write = entry.write.view();
                let (topic, version) = (write.topic(), write.version());
                if write.has_value()
                    && version.clock <= forgotten_clock
                    && check.has_dropped(topic, version)
                {
                    tombstones.push(Write::tombstone_for(topic, version));
                }
            }
        }
        self.table.forgotten_clock = self.table.forgotten_clock.max(forgotten_clock);
        // A value that was refused is missing from the table too, and must not pass for deleted.
        if self.table.refusals == check.refusals {
            self.add_seen(&check, now);
        }
        tombstones
    }

    /// Counts as seen all that a snapshot's broker had seen.
    fn add_seen(&mut self, check: &SnapshotCheck, now: Instant) {
        if let Some(unsaved) = &mut self.table.unsaved {
            unsaved.writers.extend(check.writers.keys());
        }
        for (&uuid, runs) in &check.writers {
            let writer = self.writers.find_or_add(uuid, now);
            if writer.held.is_empty() {
                writer.seen.merge(runs);
            } else {
                writer.seen_once_released.get_or_insert_default().merge(runs);
            }
        }
        let holders = self.holding.iter().filter_map(|uuid| self.writers.by_uuid.get(uuid));
        let held = holders.flat_map(|writer| writer.held.values());
        let before_held = held.map(|offer| offer.write.view().version().clock.saturating_sub(1));
        let up_to = before_held.fold(check.all_up_to, u64::min);
        self.writers.all_seen_up_to = self.writers.all_seen_up_to.max(up_to);
    }

    /// For after the table has dropped values that were never deleted, so that those can come back.
    pub(super) fn forget_what_was_seen(&mut self) {
        self.writers.all_seen_up_to = 0;
        for writer in self.writers.by_uuid.values_mut() {
            writer.seen = Runs::default();
            writer.seen_once_released = None;
        }
    }
}

/// What a store must write in order to match a replica.
pub(super) struct Changes {
    /// To be removed before the writes are stored.
    pub(super) forgotten_topics: Vec<Box<[u8]>>,
    pub(super) writes: Vec<Write>,
    pub(super) writers: Vec<(Uuid, Runs)>,
    pub(super) clocks: Clocks,
    /// The size of all the replica's values, changed or not.
    pub(super) all_values_bytes: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Clocks {
    /// As [`Replica::clock`].
    pub(super) latest: u64,
    /// As [`Table::forgotten_clock`].
    pub(super) forgotten: u64,
    /// As [`Seen::all_up_to`].
    pub(super) all_seen_up_to: u64,
}

/// What a store keeps.
impl Replica {
    /// Takes what has changed since the last call. Gives nothing if no topic has.
    pub(super) fn take_changes(&mut self) -> Option<Changes> {
        let unsaved = self.table.unsaved.as_deref_mut().filter(|it| it.has_topics())?;
        let Unsaved { slots, forgotten_topics, writers } = std::mem::take(unsaved);
        let with_runs = |uuid| Some((uuid, self.writers.by_uuid.get(&uuid)?.seen.clone()));
        Some(Changes {
            forgotten_topics,
            writes: slots.into_keys().map(|slot| self.table.entries[slot].write.clone()).collect(),
            writers: writers.into_iter().filter_map(with_runs).collect(),
            clocks: Clocks {
                latest: self.clock,
                forgotten: self.table.forgotten_clock,
                all_seen_up_to: self.writers.all_seen_up_to,
            },
            all_values_bytes: self.table.used_bytes(),
        })
    }

    /// Drops forgotten writers from what is unsaved, or they would pile up while the store fails.
    pub(super) fn trim_unsaved(&mut self) {
        if let Some(unsaved) = &mut self.table.unsaved
            && unsaved.writers.len() > 2 * WRITERS_KEPT
        {
            unsaved.writers.retain(|uuid| self.writers.by_uuid.contains_key(uuid));
        }
    }

    /// Takes in what a store has kept beside the writes. Changes are noted from here on.
    pub(super) fn restore_seen(&mut self, clocks: Clocks, writers: Vec<(Uuid, Runs)>) {
        let now = Instant::now();
        self.clock = self.clock.max(clocks.latest);
        self.table.forgotten_clock = self.table.forgotten_clock.max(clocks.forgotten);
        self.writers.all_seen_up_to = clocks.all_seen_up_to;
        for (uuid, runs) in writers {
            self.writers.find_or_add(uuid, now).seen = runs;
        }
        self.table.unsaved = Some(Box::default());
    }
}

impl Writers {
    #[inline(always)]
    fn find_or_add(&mut self, writer: Uuid, now: Instant) -> &mut Writer {
        if self.by_uuid.len() >= WRITERS_KEPT && !self.by_uuid.contains_key(&writer) {
            self.forget_quiet_half();
        }
        self.by_uuid.entry(writer).or_insert_with(|| Writer {
            seen: Runs::default(),
            seen_once_released: None,
            taken: 0,
            compared: 0,
            since: now,
            held: BTreeMap::new(),
        })
    }

    /// Quiet goes by the clock of the last write, since a snapshot brings all its writers at one time.
    fn forget_quiet_half(&mut self) {
        let mut clocks: Vec<_> = self.by_uuid.values().map(|writer| writer.seen.clock).collect();
        let (_, &mut median, _) = clocks.select_nth_unstable(WRITERS_KEPT / 2);
        self.by_uuid.retain(|_, writer| writer.seen.clock > median || !writer.held.is_empty());
        self.all_seen_up_to = self.all_seen_up_to.max(median);
    }
}

impl Writer {
    /// Puts one of this writer's writes to the table, and reports the result to `on_taken`.
    #[inline(always)]
    fn take(
        &mut self,
        table: &mut Table,
        offer: Offer<WriteView<'_>>,
        all_seen_up_to: u64,
        now: Instant,
        on_taken: &mut impl FnMut(&Table, Taken<'_>),
    ) {
        let version = offer.write.version();
        let is_in_turn = version.sequence > self.taken && offer.follows != OUT_OF_TURN;
        let is_after_gap = is_in_turn && offer.follows > self.taken;
        // The writes that the source has left out since its last one had lost there, and so count as seen.
        let seen_after = match offer.follows {
            1.. if is_in_turn => offer.follows.max(self.taken),
            _ => version.sequence.saturating_sub(1),
        };
        if is_in_turn {
            self.taken = version.sequence;
            self.since = now;
        }

        // Even a write that loses has been seen.
        if let Some(unsaved) = &mut table.unsaved {
            unsaved.note_writer(version.writer);
        }

        let is_deleted = version.clock <= table.forgotten_clock
            && offer.write.has_value()
            && (version.clock <= all_seen_up_to || self.seen.contains(version.sequence))
            && table.slot(offer.write.topic()).is_none();
        let put = if is_deleted { Put::Deleted } else { table.put(offer.write) };
        if let Put::Stale { slot } = put
            && version.sequence > self.compared
            && let Some(clock) = clock_to_win(table.entries[slot].write.view(), &offer, is_in_turn)
        {
            let raised = offer.write.with_clock(clock);
            let offer = Offer { write: raised.view(), ..offer };
            let put = table.put(offer.write);
            return self.report(
                table,
                seen_after,
                Taken { offer, is_in_turn, is_after_gap, put },
                on_taken,
            );
        }
        self.report(table, seen_after, Taken { offer, is_in_turn, is_after_gap, put }, on_taken);
    }

    #[inline(always)]
    fn report(
        &mut self,
        table: &Table,
        seen_after: u64,
        taken: Taken<'_>,
        on_taken: &mut impl FnMut(&Table, Taken<'_>),
    ) {
        if !matches!(taken.put, Put::Full { .. }) {
            self.seen.add(seen_after, taken.offer.write.version());
        }
        on_taken(table, taken);
    }
}

/// The clock that a stale write must be given, if it is to win all the same. A write wins against its writer's earlier
/// one, whose clock a broker has raised, and against a write that is within its tolerance.
#[inline(always)]
fn clock_to_win(
    stored: WriteView<'_>,
    offer: &Offer<WriteView<'_>>,
    is_in_turn: bool,
) -> Option<u64> {
    let (winner, version) = (stored.version(), offer.write.version());
    if winner.writer == version.writer {
        return (winner.sequence < version.sequence).then_some(winner.clock);
    }
    // An event is delivered even if it loses, so it needs to win only if there is a value for it to remove.
    let needs_to_win = offer.write.kind() != Kind::Event || stored.has_value();
    let is_tolerated = winner.clock < version.clock.saturating_add(offer.tolerance_ns);
    (is_in_turn && needs_to_win && is_tolerated).then(|| winner.clock + 1)
}
