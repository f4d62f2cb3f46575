//! All rings into an inbox, and the choice of the next message.
//!
//! Only *active* rings are polled. Each in its turn gives a short *run* of messages, so that several busy rings cost as
//! little for each message as one. Every few hundred messages, a *tidying* makes quiet the rings that have brought
//! nothing since the last tidying. The writer of a quiet ring rings the doorbell with its next record.
//!
//! A ring and its next rings, whose messages are numbered as one sequence, are a *flow*. It has the first ring's key.

use std::any::Any;
use std::collections::{BTreeSet, VecDeque};
use std::mem;

use foldhash::HashMap;
use nearwire_shm::doorbell::BITS;

use super::endings::Endings;
use super::mark::Mark;
use super::pace;
use super::ring::{Ring, STORE_DELAY, Setback};
use super::slots::Slots;
use super::turns::Turns;
use crate::service::{Event, Inlet, Opening, Trouble};
use crate::types::reference::{Incarnation, ProcessId};
use crate::{Error, Priority};

/// The longest run while other rings are active. A change of ring costs as much as a message or two.
const RUN_MESSAGES: u32 = 16;

/// The longest run of the only active ring. When the run ends, the reader checks how far ahead the writer is.
const SOLE_RUN_MESSAGES: u32 = 256;

/// The same, after the reader has caught up with a writer of postmarks. Such a writer is slower, and gains little while
/// the reader falls back. A longer run would use that up, and go on in step with the writer.
const CLOSE_RUN_MESSAGES: u32 = 32;

/// The fewest messages between tidyings. Going quiet and coming back costs about five line transfers,
/// and a poll of an idle ring about a nanosecond.
const MESSAGES_PER_TIDYING: usize = 256;

/// Up to this many rings stay active while nothing comes at all, so that the next message is found quickly.
const FEW_RINGS: usize = 8;

#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct Rings {
    /// How many more messages the current ring may give with no look at any other ring. Zero unless
    /// `has_only_messages`.
    run_left: u32,
    /// Whether the fast paths may be used: no ring is retired, and no notice or ending waits.
    has_only_messages: bool,
    /// Whether the inbox may promise writers to poll their rings. It may if it spins before it sleeps, and has no
    /// descriptor.
    pub(super) may_promise: bool,
    /// All rings. The *current* ring, whose message was found last, is at the front. A ring's doorbell bit is its slot
    /// number modulo the number of bits, so rings may share a bit.
    slots: Slots<Ring>,
    /// The slots of the active rings, by priority, and whose turn is next.
    turns: Turns,
    /// How many messages may come before the next tidying.
    until_tidying: usize,
    /// How many messages the runs have given since the reader last caught up with a ring's writer.
    burst: u64,
    slot_by_key: HashMap<u64, usize>,
    /// The rings that their writers have closed, and that have yet to be read to the end and removed. Each is given by
    /// its stream, its sender and its key, so that those of one group lie together, and among them those of one sender.
    retired: BTreeSet<(u64, Incarnation, u64)>,
    /// How many rings have a next ring.
    next_ring_count: usize,
    endings: Endings,
    /// The notices that the next receives fail with, oldest first.
    pub(super) notices: VecDeque<Error>,
    /// The openings and ends of flows that have yet to be reported. `None` except in a forwarding inbox.
    pub(super) flow_events: Option<VecDeque<FlowEvent>>,
    /// The key of each flow's present ring. A flow that is still in its first ring has no entry.
    key_by_flow: HashMap<u64, u64>,
    /// In a forwarding inbox: the last ring of each flow that has ended because its receiver moved, until the flow is
    /// closed. Its writer still follows what is finished.
    pub(super) diverted: HashMap<u64, Ring>,
}

/// What a forwarding inbox is told, in order with its messages.
#[derive(Debug)]
pub(crate) enum FlowEvent {
    Opened(Box<Opening>),
    Ended { ring: u64, missed: u64 },
    Note(Box<dyn Any + Send + Sync>),
}

/// How long an inbox may sleep after `go_quiet`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SleepLimit {
    /// The inbox must not sleep, because there is something to receive.
    DoNotSleep,
    /// Sleep for so long at most: a writer may not have seen in time that a promise to poll was taken back.
    For(std::time::Duration),
    UntilWoken,
}

impl Rings {
    /// The ring whose message was found last.
    #[inline(always)]
    pub(super) fn current(&mut self) -> &mut Ring {
        self.slots.front_mut().expect("a message was found")
    }

    /// The current ring, and how many more messages it may give in this run.
    #[inline(always)]
    pub(super) fn run(&mut self) -> (&mut Ring, &mut u32) {
        (self.slots.front_mut().expect("a message was found"), &mut self.run_left)
    }

    pub(super) fn by_key(&mut self, key: u64) -> Option<&mut Ring> {
        self.slots.get_mut(*self.slot_by_key.get(&key)?)
    }

    /// The key of the ring that a flow is read from.
    pub(super) fn key_of(&self, flow: u64) -> u64 {
        self.key_by_flow.get(&flow).copied().unwrap_or(flow)
    }

    pub(super) fn by_flow(&mut self, flow: u64) -> Option<&mut Ring> {
        self.by_key(self.key_of(flow))
    }

    /// Says whether the current ring has an inline message, and its run is not over.
    #[inline(always)]
    pub(super) fn continue_run(&mut self) -> bool {
        let has_message = self.run_left > 0
            && self.slots.front_mut().is_some_and(|ring| ring.find_message_at_once() == Some(true));
        self.run_left -= u32::from(has_message);
        has_message
    }

    /// Whether the only active ring was empty when it was last polled, and still is. The caller can then skip the work
    /// that follows a run.
    #[inline(always)]
    pub(super) fn is_still_idle(&self) -> bool {
        self.run_left == SOLE_RUN_MESSAGES && self.slots.front().is_some_and(|ring| !ring.poll())
    }

    /// Whether the only active ring has run out of records within its run.
    #[inline(always)]
    pub(super) fn has_run_dry(&self) -> bool {
        self.run_left > 0 && self.sole().is_some_and(|ring| !ring.reader.is_ready())
    }

    /// Ends the current run, because something has happened that only [`find_message`](Self::find_message) sees to.
    pub(super) fn interrupt(&mut self) {
        (self.run_left, self.has_only_messages) = (0, false);
    }

    /// Whether [`start_next_run`](Self::start_next_run) finds all that there is to receive.
    #[inline(always)]
    pub(super) fn has_only_messages(&self) -> bool {
        self.has_only_messages && self.until_tidying > 0
    }

    /// Ends a run, and falls back if the reader has caught up with a busy writer. Returns true if the only active ring
    /// was empty and the thread has fallen back.
    #[inline(always)]
    pub(super) fn end_run(&mut self) -> bool {
        let is_cut_short = mem::take(&mut self.run_left) > 0;
        let Some(ring) = self.slots.front_mut() else {
            return false;
        };
        let messages = ring.end_run(self.may_promise);
        if messages == 0 {
            return false;
        }
        self.burst += messages;
        self.until_tidying = self.until_tidying.saturating_sub(messages as usize);
        let is_sole = self.turns.count() == 1 && ring.is_active;
        let was_empty = is_cut_short && !ring.reader.is_ready();
        let has_caught_up = was_empty || is_sole && messages > 1 && ring.is_close_behind();
        ring.has_short_runs = has_caught_up && ring.was_last_postmarked();
        let trial = if ring.has_short_runs { pace::LONG_TRY } else { pace::SHORT_TRY };
        let ring = std::ptr::from_ref::<Ring>(ring).addr();
        has_caught_up
            && pace::fall_back_if_it_pays(ring, mem::take(&mut self.burst), trial)
            && was_empty
            && is_sole
    }

    /// The only active ring, if there is just one and it was the last to have a run.
    #[inline(always)]
    pub(super) fn sole(&self) -> Option<&Ring> {
        let ring = self.slots.front()?;
        (self.turns.count() == 1 && ring.is_active).then_some(ring)
    }

    /// Gives the [sole](Self::sole) ring another run.
    #[inline(always)]
    pub(super) fn start_sole_run(&mut self) -> &mut Ring {
        let (ring, run_left) = self.run();
        *run_left = if ring.has_short_runs { CLOSE_RUN_MESSAGES } else { SOLE_RUN_MESSAGES } - 1;
        ring
    }

    /// Starts a run for a sole ring that has no record yet, so that the next look at that ring is quick.
    #[inline(always)]
    pub(super) fn start_idle_run(&mut self) {
        self.run_left = SOLE_RUN_MESSAGES;
    }

    /// Whether any active ring has a record.
    fn has_record(&self) -> bool {
        let mut active = Priority::ALL.into_iter().flat_map(|priority| self.turns.slots(priority));
        active.any(|&slot| self.slots[slot].reader.is_ready())
    }

    /// Gives the turn to the next ring that has a record.
    #[inline(always)]
    pub(super) fn start_next_run(&mut self) -> Option<&mut Ring> {
        let slot = self.turns.next(|slot| self.slots[slot].poll())?;
        self.slots.bring_to_front(slot);
        let ring = self.slots.front_mut()?;
        // A ring of a higher priority must be looked at before each message.
        self.run_left = match self.turns.count() {
            1 => SOLE_RUN_MESSAGES - 1,
            _ if self.turns.is_first(ring.inlet.priority) => RUN_MESSAGES - 1,
            _ => 0,
        };
        Some(ring)
    }

    /// Counts a search that found nothing towards the next tidying, if many rings are active. Returns false if it is
    /// time for a tidying.
    #[inline(always)]
    pub(super) fn count_idle_polls(&mut self) -> bool {
        if self.turns.count() > FEW_RINGS {
            self.until_tidying = self.until_tidying.saturating_sub(RUN_MESSAGES as usize);
        }
        self.until_tidying > 0
    }

    /// Whether a notice waits to be received, or an ending waits to become a notice.
    pub(super) fn has_news(&self) -> bool {
        !self.notices.is_empty() || !self.endings.is_empty()
    }

    /// The slow path: sees to next rings, tidying and endings, and returns true if the current ring has a message.
    pub(super) fn find_message(&mut self) -> bool {
        self.interrupt();
        if self.next_ring_count > 0 || self.endings.has_outage {
            self.go_on_to_next_rings();
            // A notice about a ring's end or an outage must be received before the messages that were sent later.
            if !self.notices.is_empty() {
                return false;
            }
        }
        if self.until_tidying == 0 {
            self.tidy();
        }
        let found = self.search();
        if found.is_none() {
            if !self.retired.is_empty() {
                self.stop_polling_empty(|ring| ring.is_retired);
            }
            self.count_idle_polls();
            self.release_endings();
        }
        self.has_only_messages = self.retired.is_empty() && !self.has_news();
        // The ring that was found gets one message and no run, so that a ring which has just rung need not wait.
        if let Some(slot) = found {
            self.slots.bring_to_front(slot);
            self.until_tidying = self.until_tidying.saturating_sub(1);
        }
        found.is_some()
    }

    /// Turns into notices the endings whose workers' rings have been read. Returns true if there was any.
    #[inline(always)]
    pub(super) fn release_endings(&mut self) -> bool {
        !self.endings.is_empty() && self.endings.release(&mut self.slots, &mut self.notices)
    }

    /// Stops reading the ring with this key until an `Event::Resume`. The ring then fills, which holds its sender up.
    pub(super) fn suspend(&mut self, key: u64) {
        if let Some(&slot) = self.slot_by_key.get(&key) {
            self.stop_polling(slot);
            self.slots[slot].is_suspended = true;
            self.interrupt();
        }
    }

    /// The slot of the ring whose message is next.
    fn search(&mut self) -> Option<usize> {
        loop {
            let mut setback = None;
            let slot = self.turns.next(|slot| match self.slots[slot].find_message() {
                Ok(has_message) => has_message,
                Err(Setback::Skipped(notice)) => {
                    self.notices.push_back(notice);
                    false
                }
                Err(other) => {
                    setback = Some(other);
                    true
                }
            })?;
            match setback {
                Some(Setback::Delayed(notice)) => self.put_aside(slot, notice),
                Some(Setback::Broken(cause)) => self.break_off(slot, cause),
                _ => return Some(slot),
            }
        }
    }

    /// Lets each next ring take over as soon as the ring before it is empty. Otherwise messages of lower priorities
    /// would overtake those in the next ring.
    #[cold]
    fn go_on_to_next_rings(&mut self) {
        while self.next_ring_count > 0 {
            let before = self.next_ring_count;
            self.stop_polling_empty(|ring| ring.is_retired && ring.next_ring.is_some());
            if self.next_ring_count == before {
                break;
            }
        }
        if self.endings.has_outage {
            self.release_endings();
        }
    }

    /// Stops polling the empty rings that have given no message since the last tidying, and drops the empty retired
    /// ones.
    #[cold]
    fn tidy(&mut self) {
        self.stop_polling_empty(|ring| {
            mem::replace(&mut ring.released_before, ring.released) == ring.released
                || ring.is_retired
        });
        // Long enough for each active ring to have its turn.
        self.until_tidying = MESSAGES_PER_TIDYING + 2 * RUN_MESSAGES as usize * self.turns.count();
    }

    /// Stops polling every ring that is empty.
    pub(super) fn go_quiet(&mut self) -> SleepLimit {
        self.stop_polling_empty(|_| true);
        self.release_endings();
        self.interrupt();
        if !self.notices.is_empty() || self.has_record() {
            SleepLimit::DoNotSleep
        } else if self.turns.count() > 0 {
            SleepLimit::For(STORE_DELAY)
        } else {
            SleepLimit::UntilWoken
        }
    }

    /// Stops polling the chosen rings that are empty, and drops those that are retired too.
    #[cold]
    fn stop_polling_empty(&mut self, mut is_chosen: impl FnMut(&mut Ring) -> bool) {
        for level in Priority::ALL {
            for at in (0..self.turns.slots(level).len()).rev() {
                let slot = self.turns.slots(level)[at];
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
                            if self.flow_events.is_some() && ring.inlet.diverted_to.get().is_some()
                            {
                                self.diverted.insert(ring.inlet.flow, ring);
                            }
                        }
                        Err(corrupt) => self.break_off(slot, corrupt.to_string().into()),
                    }
                } else if ring.go_quiet((slot % BITS) as u16) {
                    self.deactivate(level, at);
                }
            }
        }
    }

    /// Lets the flow of a ring that has been read to its end go on in the next ring, if that counts on from this one.
    ///
    /// So held messages stay unfinished there. And the final receiver of a forwarded flow keeps one ring for both: if
    /// it has moved, it would take a moment with no ring to mean that the sender has changed over.
    fn hand_flow_on(&mut self, slot: usize) {
        let Ring { next_ring: Some((_, key)), released, ref inlet, ref mut held, .. } =
            self.slots[slot]
        else {
            return;
        };
        let (flow, moved, held) = (inlet.flow, inlet.diverted_to.get().cloned(), mem::take(held));
        let Some(next) = self.by_key(key).filter(|next| released > 0 && next.released == released)
        else {
            return;
        };
        let is_forwarded = next.inlet.opening.take().is_some();
        if !is_forwarded {
            next.held = held;
            next.show_counts();
        }
        next.inlet.flow = flow;
        if is_forwarded && let Some(to) = moved {
            next.inlet.divert(&to);
        }
        self.key_by_flow.insert(flow, key);
    }

    /// Polls the rings that share a doorbell bit.
    pub(super) fn activate_by_bit(&mut self, bit: u16) {
        for slot in (usize::from(bit)..self.slots.end()).step_by(BITS) {
            self.activate(slot);
        }
    }

    /// Finds the rings whose doorbell bit was lost, and those that were overwritten.
    pub(super) fn audit(&mut self) {
        for slot in 0..self.slots.end() {
            if let Some(ring) = self.slots.get_mut(slot)
                && let Some(notice) = ring.overdue_misses(self.flow_events.is_some())
            {
                self.notices.push_back(notice);
            }
            match self.slots.get_mut(slot).map(|ring| (ring.reader.audit(), ring.reader.is_ready()))
            {
                Some((Err(corrupt), _)) => self.break_off(slot, corrupt.to_string().into()),
                Some((Ok(()), true)) => self.activate(slot),
                _ => {}
            }
        }
    }

    pub(super) fn apply(&mut self, event: Event) {
        self.interrupt();
        match event {
            Event::Ring(mut inlet, reader, lossy) => {
                inlet.follows = inlet.follows.or_else(|| self.unread_before(&inlet));
                if lossy.is_some() && self.flow_events.is_none() {
                    inlet.follows = inlet.follows.or_else(|| self.unread_of_former(&inlet));
                }
                let (key, before) =
                    (inlet.key, inlet.follows.and_then(|key| self.slot_by_key.get(&key)).copied());
                let slot = self.slots.insert(Ring::new(*inlet, *reader, lossy));
                self.slot_by_key.insert(key, slot);
                match before.filter(|&before| self.slots[before].next_ring.is_none()) {
                    Some(before) => {
                        self.slots[before].next_ring = Some((slot, key));
                        self.next_ring_count += 1;
                    }
                    None => self.begin(slot),
                }
            }
            Event::Retired { key } => {
                if let Some(&slot) = self.slot_by_key.get(&key) {
                    self.slots[slot].is_retired = true;
                    let inlet = &self.slots[slot].inlet;
                    self.retired.insert((inlet.stream, inlet.sender.identity(), key));
                    self.activate(slot);
                }
            }
            Event::CutOff { key } => {
                if let Some(ring) = self.by_key(key) {
                    ring.is_cut_off = true;
                }
            }
            Event::Broken { key, cause } => {
                if let Some(&slot) = self.slot_by_key.get(&key) {
                    self.break_off(slot, cause);
                }
            }
            Event::Ending(ending, inbox) => {
                for slot in self.endings.add(ending, inbox, &mut self.slots) {
                    self.activate(slot);
                }
            }
            Event::Resume { key } => {
                if let Some(&slot) = self.slot_by_key.get(&key) {
                    self.slots[slot].is_suspended = false;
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
            Event::Note(note) => {
                self.flow_events.get_or_insert_default().push_back(FlowEvent::Note(note))
            }
            Event::Notice(notice) => self.notices.push_back(notice),
        }
    }

    /// The key of an earlier ring of the same stream, which its sender has closed but which is still being read. The
    /// new ring must wait for that one, to keep the sender's order.
    fn unread_before(&self, new: &Inlet) -> Option<u64> {
        let is_before = |Ring { inlet, next_ring, .. }: &Ring| {
            next_ring.is_none()
                && inlet.shares_process(new)
                && (&inlet.sender, inlet.to, inlet.priority) == (&new.sender, new.to, new.priority)
        };
        let (sender, stream) = (new.sender.identity(), new.stream);
        let of_stream = self.retired.range((stream, sender, 0)..=(stream, sender, u64::MAX));
        let mut keys = of_stream.rev().map(|&(.., key)| key);
        keys.find(|key| is_before(&self.slots[self.slot_by_key[key]]))
    }

    /// The key of a lossy ring from a former publisher of the same group, which is still being read. A new lossy ring
    /// waits for that one, or a subscriber that lags would get an old value after the restarted publisher's new one.
    fn unread_of_former(&self, new: &Inlet) -> Option<u64> {
        let is_before = |ring: &Ring| {
            ring.next_ring.is_none()
                && ring.lossy.is_some()
                && (ring.inlet.to, ring.inlet.priority) == (new.to, new.priority)
        };
        let first = (new.stream, Incarnation { process: ProcessId::nil(), worker: 0 }, 0);
        let of_group =
            self.retired.range(first..).take_while(|&&(stream, ..)| stream == new.stream);
        let keys = of_group.map(|&(.., key)| key);
        keys.filter(|key| is_before(&self.slots[self.slot_by_key[key]])).max()
    }

    /// Starts reading a ring that has no earlier ring left to wait for.
    fn begin(&mut self, slot: usize) {
        let ring = &mut self.slots[slot];
        ring.inlet.follows = None;
        match (&mut self.flow_events, ring.inlet.opening.take()) {
            (Some(flow_events), Some(opening)) => flow_events.push_back(FlowEvent::Opened(opening)),
            // The ring continues a flow, whose earlier messages may be unfinished.
            _ if ring.inlet.flow != ring.inlet.key => {}
            _ => ring.reader.finish(ring.released),
        }
        self.activate(slot);
    }

    /// The inlet of each ring that may still bring a message, with whether its writer has closed it.
    pub(super) fn inlets(&self) -> impl Iterator<Item = (&Inlet, bool)> {
        let rings = self.slot_by_key.values().map(|&slot| &self.slots[slot]);
        rings
            .filter(|ring| !ring.is_retired || ring.reader.is_ready())
            .map(|ring| (&ring.inlet, ring.is_retired))
    }

    fn activate(&mut self, slot: usize) {
        let is_due = |ring: &&mut Ring| {
            !ring.is_active && !ring.is_suspended && ring.inlet.follows.is_none()
        };
        if let Some(ring) = self.slots.get_mut(slot).filter(is_due) {
            ring.is_active = true;
            ring.inlet.metered.meter.note_queued();
            self.turns.add(ring.inlet.priority, slot);
        }
    }

    fn deactivate(&mut self, level: Priority, at: usize) {
        self.slots[self.turns.slots(level)[at]].is_active = false;
        self.turns.remove(level, at);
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
        let level = inlet.priority;
        if is_active && let Some(at) = self.turns.slots(level).iter().position(|&s| s == slot) {
            self.deactivate(level, at);
        }
    }

    /// Takes a flow's rings out.
    pub(super) fn take_flow(&mut self, flow: u64) -> Vec<Ring> {
        self.take_from(self.key_of(flow))
    }

    /// Takes out the ring with this key, and then each next ring that counts on from it.
    fn take_from(&mut self, key: u64) -> Vec<Ring> {
        self.interrupt();
        let (mut rings, mut key) = (Vec::new(), Some(key));
        while let Some(&slot) = key.and_then(|key| self.slot_by_key.get(&key)) {
            let flow = self.slots[slot].inlet.flow;
            key = None;
            if let Some((_, next_key)) = self.slots[slot].next_ring
                && let Some(next) = self.by_key(next_key).filter(|next| next.released > 0)
            {
                // As a part of the flow, the next ring will not say that all before it is finished.
                (next.inlet.flow, next.inlet.opening) = (flow, None);
                key = Some(next_key);
            }
            rings.push(self.remove(slot));
        }
        rings
    }

    /// Marks the present end of each chosen ring that has something to read.
    pub(super) fn marks(&self, is_chosen: impl Fn(&Inlet) -> bool) -> Vec<Mark> {
        let rings = self.slot_by_key.values().map(|&slot| &self.slots[slot]);
        rings.filter(|ring| is_chosen(&ring.inlet)).filter_map(Mark::at_end_of).collect()
    }

    pub(super) fn has_passed(&self, mark: Mark) -> bool {
        mark.is_passed(self.slot_by_key.get(&mark.key).map(|&slot| &self.slots[slot]))
    }

    fn remove(&mut self, slot: usize) -> Ring {
        self.stop_polling(slot);
        let ring = self.slots.remove(slot);
        self.slot_by_key.remove(&ring.inlet.key);
        let Inlet { key, flow, .. } = ring.inlet;
        if self.key_of(flow) == key {
            self.key_by_flow.remove(&flow);
            if let Some(flow_events) = &mut self.flow_events {
                flow_events
                    .push_back(FlowEvent::Ended { ring: flow, missed: ring.missed_at_end() });
            }
        }
        self.retired.remove(&(ring.inlet.stream, ring.inlet.sender.identity(), key));
        self.next_ring_count -= usize::from(ring.next_ring.is_some());
        if let Some((slot, _)) =
            ring.next_ring.filter(|(_, key)| self.slot_by_key.contains_key(key))
        {
            self.begin(slot);
        }
        ring
    }

    /// Closes a ring with the next rings that count on from it, and tells both sides why.
    #[cold]
    fn break_off(&mut self, slot: usize, cause: Box<str>) {
        let mut rings = self.take_from(self.slots[slot].inlet.key);
        for ring in &mut rings {
            ring.inlet.close(Some(&cause));
        }
        let ring = &rings[0];
        let peer = ring.inlet.sender.clone();
        let notice = Error::Broken { peer, cause, progress: None };
        ring.inlet.report(Trouble::BrokenLink, format_args!("{notice}"));
        self.notices.push_back(notice);
    }
}
