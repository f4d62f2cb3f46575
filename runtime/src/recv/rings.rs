//! All rings into an inbox, and the choice of the next message.
//!
//! Only *active* rings are polled: by priority, and in turn within one. A ring that has brought
//! nothing for a while goes quiet, and its writer's next record rings the doorbell.

use std::collections::VecDeque;

use foldhash::HashMap;
use nearwire_shm::doorbell::BITS;

use super::endings::Endings;
use super::ring::{Ring, Trouble};
use super::slots::Slots;
use crate::Error;
use crate::envelope::PRIORITIES;
use crate::process::crossing::Note;
use crate::process::{self, Event, Inlet};

/// The fewest polls between tidyings. Going quiet and coming back costs about five line transfers,
/// and a poll of an idle ring about a nanosecond.
const POLLS_PER_TIDYING: usize = 256;

/// So many rings stay active while nothing comes at all, to be quick when something does.
const FEW_RINGS: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Rings {
    /// A ring's doorbell bit is its slot, modulo the bits.
    slots: Slots<Ring>,
    slot_by_key: HashMap<u64, usize>,
    levels: [Level; PRIORITIES],
    /// A bit for each level with active rings.
    busy_levels: u8,
    active_count: usize,
    retired_count: usize,
    /// How many rings have a sequel.
    sequel_count: usize,
    /// Whether the ring at the front is the only active one, and there is nothing else to see to.
    pub(super) has_sole: bool,
    polls_until_tidying: usize,
    endings: Endings,
    /// What the next receives return.
    pub(super) notices: VecDeque<Error>,
    /// Only a bridge has them.
    pub(super) notes: Option<VecDeque<Note>>,
    /// In a bridge: the key of the ring in which a flow goes on, unless that is its first.
    key_by_flow: HashMap<u64, u64>,
}

/// The active rings of one priority.
#[derive(Debug, Default)]
struct Level {
    slots: Vec<usize>,
    /// Where the next search starts. It may be past the end.
    cursor: usize,
}

impl Rings {
    #[inline(always)]
    pub(super) fn get(&mut self, slot: usize) -> &mut Ring {
        &mut self.slots[slot]
    }

    pub(super) fn by_key(&mut self, key: u64) -> Option<&mut Ring> {
        self.slots.get_mut(*self.slot_by_key.get(&key)?)
    }

    /// The key of the ring that a bridge's flow is read from.
    pub(super) fn key_of(&self, flow: u64) -> u64 {
        self.key_by_flow.get(&flow).copied().unwrap_or(flow)
    }

    pub(super) fn by_flow(&mut self, flow: u64) -> Option<&mut Ring> {
        self.by_key(self.key_of(flow))
    }

    /// The ring at the front, which is the sole active one if there is such a ring.
    #[inline(always)]
    pub(super) fn front(&mut self) -> Option<&mut Ring> {
        self.slots.front()
    }

    /// The slot of the ring whose message is next.
    #[inline(always)]
    pub(super) fn find_message(&mut self) -> Option<usize> {
        if self.sequel_count > 0 || self.endings.has_outage {
            self.go_on_to_sequels();
            // What a ring's end, or an outage, has to tell comes before what was sent after it.
            if !self.notices.is_empty() {
                self.has_sole = false;
                return None;
            }
        }
        let found = self.search();
        if found.is_none() {
            self.release_endings();
        }
        self.has_sole = self.active_count == 1
            && self.retired_count == 0
            && self.notices.is_empty()
            && self.endings.is_empty();
        if self.has_sole {
            let level = &self.levels[self.busy_levels.trailing_zeros() as usize];
            self.slots.bring_to_front(level.slots[0]);
        }
        found
    }

    /// Returns true if news of an end has become a notice.
    #[inline(always)]
    pub(super) fn release_endings(&mut self) -> bool {
        !self.endings.is_empty() && self.endings.release(&mut self.slots, &mut self.notices)
    }

    /// Leaves the ring with this key alone until it is resumed.
    pub(super) fn hold(&mut self, key: u64) {
        if let Some(&slot) = self.slot_by_key.get(&key) {
            self.stop_polling(slot);
            (self.slots[slot].is_held, self.has_sole) = (true, false);
        }
    }

    #[inline(always)]
    fn search(&mut self) -> Option<usize> {
        if self.polls_until_tidying == 0 {
            self.tidy();
        }
        let mut busy_levels = self.busy_levels;
        'levels: while busy_levels != 0 {
            let level = &mut self.levels[busy_levels.trailing_zeros() as usize % PRIORITIES];
            let mut at = level.cursor;
            for _ in 0..level.slots.len() {
                if at >= level.slots.len() {
                    at = 0;
                }
                let slot = level.slots[at];
                at += 1;
                match self.slots[slot].find_message() {
                    Ok(false) => {}
                    Ok(true) => {
                        level.cursor = at;
                        self.polls_until_tidying -= 1;
                        return Some(slot);
                    }
                    Err(trouble) => match *trouble {
                        Trouble::Skipped(notice) => self.notices.push_back(notice),
                        Trouble::Delayed(notice) => {
                            self.put_aside(slot, notice);
                            continue 'levels;
                        }
                        Trouble::Broken(cause) => {
                            self.break_off(slot, cause);
                            continue 'levels;
                        }
                    },
                }
            }
            busy_levels &= busy_levels - 1;
        }
        if self.retired_count > 0 {
            self.quieten(|ring| ring.is_retired);
        } else if self.active_count > FEW_RINGS {
            self.polls_until_tidying -= 1;
        }
        None
    }

    /// Lets each sequel take over as soon as it can, or lower priorities would overtake it.
    #[cold]
    fn go_on_to_sequels(&mut self) {
        while self.sequel_count > 0 {
            let before = self.sequel_count;
            self.quieten(|ring| ring.is_retired && ring.sequel.is_some());
            if self.sequel_count == before {
                break;
            }
        }
        if self.endings.has_outage {
            self.release_endings();
        }
    }

    #[cold]
    fn tidy(&mut self) {
        self.quieten(|ring| {
            std::mem::replace(&mut ring.released_before, ring.released) == ring.released
                || ring.is_retired
        });
        // Long enough for each active ring to have its turn.
        self.polls_until_tidying = POLLS_PER_TIDYING + 2 * self.active_count;
    }

    /// Has every ring go quiet. Returns false if there is something to receive instead.
    pub(super) fn go_quiet(&mut self) -> bool {
        self.quieten(|_| true);
        self.release_endings();
        self.has_sole = false;
        self.active_count == 0 && self.notices.is_empty()
    }

    /// Stops polling the chosen rings that are empty, and drops those that are retired too.
    #[cold]
    fn quieten(&mut self, mut is_chosen: impl FnMut(&mut Ring) -> bool) {
        for level in 0..PRIORITIES {
            for at in (0..self.levels[level].slots.len()).rev() {
                let slot = self.levels[level].slots[at];
                let ring = &mut self.slots[slot];
                if !is_chosen(ring) || ring.reader.is_ready() {
                    continue;
                }
                if ring.is_retired {
                    self.deactivate(level, at);
                    match self.slots[slot].reader.audit() {
                        Ok(()) => {
                            self.hand_flow_on(slot);
                            let mut ring = self.remove(slot);
                            ring.inlet.is_settled = true;
                            self.notices.extend(ring.last_misses());
                            let peer = ring.is_cut_off.then(|| ring.inlet.sender.clone());
                            self.notices.extend(
                                peer.map(|peer| Error::Unreachable { peer, progress: None }),
                            );
                        }
                        Err(corrupt) => self.break_off(slot, corrupt.to_string().into()),
                    }
                } else if ring.go_quiet((slot % BITS) as u16) {
                    self.deactivate(level, at);
                }
            }
        }
    }

    /// In a bridge: has the sequel of a ring that has been read go on in its flow. The other host so has
    /// one ring for both, and no moment with none, which a receiver that has moved would take for the end.
    fn hand_flow_on(&mut self, slot: usize) {
        let Ring { sequel: Some((_, key)), released, ref inlet, .. } = self.slots[slot] else {
            return;
        };
        let (flow, moved) = (inlet.flow, inlet.diverted_to.get().cloned());
        if let Some(Ring { inlet, .. }) = self.by_key(key)
            && inlet.opening.take_if(|it| released > 0 && it.sent_before == released).is_some()
        {
            inlet.flow = flow;
            moved.inspect(|to| inlet.divert(to));
            self.key_by_flow.insert(flow, key);
        }
    }

    /// Polls the rings that share a doorbell bit.
    pub(super) fn answer(&mut self, bit: u16) {
        for slot in (usize::from(bit)..self.slots.end()).step_by(BITS) {
            self.activate(slot);
        }
    }

    /// Finds the rings whose doorbell bit was lost, and those that were overwritten.
    pub(super) fn audit(&mut self) {
        for slot in 0..self.slots.end() {
            match self.slots.get_mut(slot).map(|ring| (ring.reader.audit(), ring.reader.is_ready()))
            {
                Some((Err(corrupt), _)) => self.break_off(slot, corrupt.to_string().into()),
                Some((Ok(()), true)) => self.activate(slot),
                _ => {}
            }
        }
    }

    pub(super) fn apply(&mut self, event: Event) {
        match event {
            Event::Ring(mut inlet, reader, taker) => {
                inlet.follows = inlet.follows.or_else(|| self.unread_before(&inlet));
                let (key, before) =
                    (inlet.key, inlet.follows.and_then(|key| self.slot_by_key.get(&key)).copied());
                let slot = self.slots.insert(Ring::new(inlet, reader, taker));
                self.slot_by_key.insert(key, slot);
                match before.filter(|&before| self.slots[before].sequel.is_none()) {
                    Some(before) => {
                        self.slots[before].sequel = Some((slot, key));
                        self.sequel_count += 1;
                    }
                    None => self.begin(slot),
                }
            }
            Event::Retired { key } => {
                if let Some(&slot) = self.slot_by_key.get(&key) {
                    self.slots[slot].is_retired = true;
                    self.retired_count += 1;
                    self.activate(slot);
                }
            }
            Event::CutOff { key } => {
                self.by_key(key).into_iter().for_each(|it| it.is_cut_off = true)
            }
            Event::Broken { key, cause } => {
                if let Some(&slot) = self.slot_by_key.get(&key) {
                    self.break_off(slot, cause);
                }
            }
            Event::Ending(ending, inbox) => {
                self.endings
                    .add(ending, inbox, &mut self.slots)
                    .into_iter()
                    .for_each(|slot| self.activate(slot));
            }
            Event::Resume { key } => {
                if let Some(&slot) = self.slot_by_key.get(&key) {
                    self.slots[slot].is_held = false;
                    self.activate(slot);
                }
            }
            Event::Evict { guest } => {
                for slot in 0..self.slots.end() {
                    if self.slots.get_mut(slot).is_some_and(|ring| ring.inlet.to == guest) {
                        self.remove(slot);
                    }
                }
            }
            Event::Note(note) => self.notes.get_or_insert_default().push_back(note),
            Event::Notice(notice) => self.notices.push_back(notice),
        }
    }

    /// The key of a ring that the same sender has finished, but that is still being read.
    fn unread_before(&self, new: &Inlet) -> Option<u64> {
        let is_before = |Ring { inlet, is_retired, sequel, .. }: &Ring| {
            *is_retired
                && sequel.is_none()
                && inlet.shares_process(new)
                && (&inlet.sender, inlet.stream, inlet.to, inlet.priority)
                    == (&new.sender, new.stream, new.to, new.priority)
        };
        let rings = (self.retired_count > 0).then_some(&self.slot_by_key)?;
        rings.iter().filter(|&(_, &slot)| is_before(&self.slots[slot])).map(|(&key, _)| key).max()
    }

    /// Starts reading a ring, which waits for no other.
    fn begin(&mut self, slot: usize) {
        let ring = &mut self.slots[slot];
        ring.inlet.follows = None;
        match (&mut self.notes, ring.inlet.opening.take()) {
            (Some(notes), Some(opening)) => notes.push_back(Note::Opened(opening)),
            // Only the true receiver finishes them.
            _ if ring.inlet.flow != ring.inlet.key => {}
            _ => ring.reader.finish(ring.released),
        }
        self.activate(slot);
    }

    /// The inlet of each ring that may still bring a message, with whether its writer has finished.
    pub(super) fn inlets(&self) -> impl Iterator<Item = (&Inlet, bool)> {
        let rings = self.slot_by_key.values().map(|&slot| &self.slots[slot]);
        rings
            .filter(|ring| !ring.is_retired || ring.reader.is_ready())
            .map(|ring| (&ring.inlet, ring.is_retired))
    }

    fn activate(&mut self, slot: usize) {
        let is_due =
            |ring: &&mut Ring| !ring.is_active && !ring.is_held && ring.inlet.follows.is_none();
        if let Some(ring) = self.slots.get_mut(slot).filter(is_due) {
            let level = ring.inlet.priority as usize;
            ring.is_active = true;
            ring.inlet.metered.meter.note_queued();
            // Its turn comes last, or a run of newcomers would starve the others.
            let Level { slots, cursor } = &mut self.levels[level];
            *cursor = slots.len().min(*cursor) + 1;
            slots.insert(*cursor - 1, slot);
            self.busy_levels |= 1 << level;
            self.active_count += 1;
        }
    }

    fn deactivate(&mut self, level: usize, at: usize) {
        // The others keep their order, and so their turns.
        let Level { slots, cursor } = &mut self.levels[level];
        self.slots[slots.remove(at)].is_active = false;
        *cursor -= usize::from(at < *cursor);
        self.busy_levels &= !(u8::from(slots.is_empty()) << level);
        self.active_count -= 1;
    }

    /// Stops polling a ring until the next audit.
    #[cold]
    fn put_aside(&mut self, slot: usize, notice: Error) {
        self.stop_polling(slot);
        self.slots[slot].inlet.call_back();
        self.notices.push_back(notice);
    }

    fn stop_polling(&mut self, slot: usize) {
        let Ring { is_active, ref inlet, .. } = self.slots[slot];
        let level = inlet.priority as usize;
        if is_active && let Some(at) = self.levels[level].slots.iter().position(|&s| s == slot) {
            self.deactivate(level, at);
        }
    }

    /// Takes a flow's ring out, and then each sequel that its writer has gone on in.
    pub(super) fn take_flow(&mut self, flow: u64) -> Vec<Ring> {
        self.has_sole = false;
        let (mut rings, mut key) = (Vec::new(), Some(self.key_of(flow)));
        while let Some(&slot) = key.and_then(|key| self.slot_by_key.get(&key)) {
            let goes_on =
                |ring: &mut Ring| ring.inlet.opening.take_if(|it| it.sent_before > 0).is_some();
            let sequel = self.slots[slot].sequel.map(|(_, key)| key);
            key = sequel.filter(|&key| self.by_key(key).is_some_and(goes_on));
            rings.push(self.remove(slot));
        }
        rings
    }

    /// The keys of the chosen rings that have something to read, each with how far that goes.
    pub(super) fn ends(&self, is_chosen: impl Fn(&Inlet) -> bool) -> Vec<(u64, u64)> {
        let rings = self.slot_by_key.values().map(|&slot| &self.slots[slot]);
        rings
            .filter(|ring| is_chosen(&ring.inlet) && ring.reader.is_ready())
            .map(|ring| (ring.inlet.key, ring.span().1))
            .collect()
    }

    fn remove(&mut self, slot: usize) -> Ring {
        self.stop_polling(slot);
        let ring = self.slots.remove(slot);
        self.slot_by_key.remove(&ring.inlet.key);
        let Inlet { key, flow, .. } = ring.inlet;
        if self.key_of(flow) == key
            && let Some(notes) = &mut self.notes
        {
            self.key_by_flow.remove(&flow);
            notes.push_back(Note::Ended { ring: flow, missed: ring.missed_at_end() });
        }
        self.retired_count -= usize::from(ring.is_retired);
        self.sequel_count -= usize::from(ring.sequel.is_some());
        if let Some((slot, _)) = ring.sequel.filter(|(_, key)| self.slot_by_key.contains_key(key)) {
            self.begin(slot);
        }
        ring
    }

    /// Closes a ring, and tells both sides why.
    #[cold]
    fn break_off(&mut self, slot: usize, cause: Box<str>) {
        let mut ring = self.remove(slot);
        ring.inlet.close(Some(&cause));
        let peer = ring.inlet.sender.clone();
        let notice = Error::Broken { peer, cause, progress: None };
        ring.inlet.report(process::Trouble::BrokenLink, format_args!("{notice}"));
        self.notices.push_back(notice);
    }
}
