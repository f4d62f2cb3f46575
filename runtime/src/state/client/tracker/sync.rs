//! How a tracker fetches snapshots.
//!
//! A **visible** sync is one that the user sees, as events from `SyncRequest` on. It uses one broker at a
//! time, and updates are deferred until it has ended. When a broker joins while another is current, the
//! user has missed little or nothing, so that broker's snapshot is merged in the **background**.

use std::time::Instant;

use super::{BrokerState, Tracker};
use crate::state::frame::{Batch, Command, Purpose};
use crate::state::subscription::Stage;
use crate::state::table::Put;
use crate::state::{Event, Update};

pub(super) struct VisibleSync {
    /// Whether every value is reported, or only what has changed.
    is_whole: bool,
    retries_left: u32,
    /// The broker that has been asked, unless none could be.
    broker: Option<usize>,
    /// The next choice of a broker starts after this one.
    last_broker: usize,
    deadline: Instant,
    /// Whether [`Event::SyncBegin`] has been reported.
    has_begun: bool,
    /// The table's revision at `SyncBegin`. An entry with a later revision has been reported since.
    revision: u64,
}

impl Tracker {
    /// Has the whole state reported, unless that is under way.
    pub(in crate::state) fn sync(&mut self, now: Instant) {
        if self.sync.as_ref().is_some_and(|sync| sync.is_whole) {
            return;
        }
        // A whole sync covers what a partial one would have brought.
        self.end_sync(Event::SyncError);
        self.start_sync(true, 0, now);
    }

    /// Fetches the snapshot of a broker whose subscription has just opened.
    pub(super) fn catch_up_with(&mut self, number: usize, is_whole: bool, now: Instant) {
        let is_current =
            |broker: &BrokerState| broker.subscription.stage == Stage::Current && !broker.is_silent;
        if self.brokers.iter().flatten().any(is_current) {
            self.ask_for_snapshot(number);
        } else {
            self.start_sync(is_whole, number, now);
        }
    }

    fn start_sync(&mut self, is_whole: bool, first_broker: usize, now: Instant) {
        self.events.push(Event::SyncRequest);
        self.sync = Some(VisibleSync {
            is_whole,
            retries_left: self.options.sync_retries,
            broker: None,
            last_broker: first_broker + self.brokers.len() - 1,
            deadline: now + self.options.timeout,
            has_begun: false,
            revision: 0,
        });
        self.choose_sync_broker();
    }

    /// If the visible sync has no broker, asks the next one that delivers.
    pub(super) fn choose_sync_broker(&mut self) {
        let Some(sync) = self.sync.as_mut().filter(|sync| sync.broker.is_none()) else {
            return;
        };
        let count = self.brokers.len();
        let mut candidates = (1..=count).map(|step| (sync.last_broker + step) % count);
        sync.broker = candidates
            .find(|&number| self.brokers[number].as_ref().is_some_and(BrokerState::is_delivering));
        if let Some(number) = sync.broker {
            sync.last_broker = number;
            self.ask_for_snapshot(number);
        }
    }

    fn ask_for_snapshot(&mut self, number: usize) {
        self.last_snapshot += 1;
        let broker = self.brokers[number].as_mut().expect(CONNECTED);
        broker.subscription.stage = Stage::Syncing(self.last_snapshot);
        self.outgoing.push((number, Command::Sync { number: self.last_snapshot }.into()));
    }

    pub(super) fn check_sync_deadline(&mut self, now: Instant) {
        let Some(sync) = &mut self.sync else {
            return;
        };
        if self.is_congested {
            // The broker is waiting for this client, so the delay is not its fault.
            sync.deadline = now + self.options.timeout;
        } else if now >= sync.deadline {
            self.retry_sync(now);
        }
    }

    /// Moves the visible sync to the next broker, or fails it. If the old broker goes on with its
    /// snapshot, that is merged in the background.
    pub(super) fn retry_sync(&mut self, now: Instant) {
        match &mut self.sync {
            Some(sync) if sync.retries_left > 0 => {
                sync.retries_left -= 1;
                sync.broker = None;
                sync.deadline = now + self.options.timeout;
                self.events.push(Event::SyncRequest);
                self.choose_sync_broker();
            }
            _ => self.end_sync(Event::SyncError),
        }
    }

    /// Ends the visible sync with this event, if there is one under way.
    pub(super) fn end_sync(&mut self, event: Event) {
        if self.sync.take().is_some() {
            self.events.push(event);
        }
    }

    /// Takes in the end of a snapshot. Each value that its broker has deleted and forgotten is deleted here too, and
    /// reported by `event`.
    pub(super) fn finish_snapshot(
        &mut self,
        number: usize,
        snapshot: u64,
        forgotten_clock: u64,
        event: fn(Update) -> Event,
        now: Instant,
    ) {
        let subscription = &mut self.brokers[number].as_mut().expect(CONNECTED).subscription;
        // A later snapshot may have been asked for.
        if subscription.stage == Stage::Syncing(snapshot) {
            subscription.stage = Stage::Current;
        }
        let Some(check) = subscription.take_check(snapshot) else {
            return;
        };
        for tombstone in self.replica.finish_snapshot(check, forgotten_clock, now) {
            self.replica.put(tombstone.view());
            self.events.push(event(Update::new(tombstone.view(), self.broker_uuids[number])));
        }
    }

    /// Whether the visible sync has asked this broker.
    pub(super) fn is_syncing_from(&self, number: usize) -> bool {
        self.sync.as_ref().is_some_and(|sync| sync.broker == Some(number))
    }

    /// Whether this broker is in the middle of the snapshot that the visible sync asked for.
    pub(super) fn is_sending_visible_snapshot(&self, number: usize) -> bool {
        self.is_syncing_from(number)
            && self.brokers[number].as_ref().is_some_and(|broker| {
                broker.subscription.stage == Stage::Syncing(broker.last_begun_snapshot)
            })
    }

    /// Whether updates from this broker must wait for the visible sync to end. What the sync's own broker
    /// sent before it saw the request need not wait, since that is older than the snapshot.
    pub(super) fn must_defer(&self, number: usize) -> bool {
        let Some(sync) = &self.sync else {
            return false;
        };
        let has_deferred =
            self.brokers[number].as_ref().is_some_and(|broker| !broker.deferred.is_empty());
        sync.has_begun || sync.broker != Some(number) || has_deferred
    }

    /// Takes in the start of the visible snapshot. After a retry the user is not told again.
    pub(super) fn begin_visible_snapshot(&mut self, now: Instant) {
        let sync = self.sync.as_mut().expect(VISIBLE);
        sync.deadline = now + self.options.timeout;
        if !sync.has_begun {
            sync.has_begun = true;
            sync.revision = self.replica.table.revision;
            self.events.push(Event::SyncBegin { is_whole: sync.is_whole });
        }
    }

    /// Stores and reports one batch of the visible snapshot.
    pub(super) fn apply_elements(&mut self, number: usize, batch: &Batch, now: Instant) {
        let sync = self.sync.as_mut().expect(VISIBLE);
        sync.deadline = now + self.options.timeout;
        let uuid = self.broker_uuids[number];
        let elements = batch.writes().filter(|(purpose, _)| *purpose == Purpose::Element);
        let writes: Vec<_> = elements.map(|(_, write)| write).collect();
        self.replica.table.warm(&writes);
        let subscription = &mut self.brokers[number].as_mut().expect(CONNECTED).subscription;
        for write in writes {
            subscription.note_element(write);
            match self.replica.put(write) {
                Put::Applied { had_value, .. } if had_value || write.has_value() => {
                    self.events.push(Event::SyncElement(Update::new(write, uuid)));
                }
                // The table's own write is as new or newer, so a whole sync reports that one, once.
                Put::Stale { slot } if sync.is_whole => {
                    let table = &mut self.replica.table;
                    let entry = &mut table.entries[slot];
                    let is_reported = entry.revision > sync.revision;
                    table.revision += 1;
                    entry.revision = table.revision;
                    if !is_reported && entry.write.view().has_value() {
                        self.events.push(Event::SyncElement(Update::new(entry.write.view(), uuid)));
                    }
                }
                _ => {}
            }
        }
    }

    /// Takes in the end of the visible snapshot.
    pub(super) fn end_visible_snapshot(
        &mut self,
        number: usize,
        snapshot: u64,
        forgotten_clock: u64,
        now: Instant,
    ) {
        self.finish_snapshot(number, snapshot, forgotten_clock, Event::SyncElement, now);
        if let Some(VisibleSync { is_whole: true, revision, .. }) = self.sync {
            self.resolve_unreported(number, revision);
        }
        self.has_synced = true;
        self.end_sync(Event::SyncSuccess);
    }

    /// Deals with the values that a whole snapshot lacked. If another broker delivers, that one has brought
    /// them, so they are reported. Otherwise they are gone.
    fn resolve_unreported(&mut self, number: usize, sync_revision: u64) {
        let entries = self.replica.table.entries.iter();
        let unreported: Vec<_> = entries
            .filter(|(_, entry)| entry.revision <= sync_revision && entry.write.view().has_value())
            .map(|(slot, entry)| (slot, entry.write.clone()))
            .collect();
        let is_other_delivering = self.is_other_delivering(number);
        if !is_other_delivering && !unreported.is_empty() {
            self.replica.forget_what_was_seen();
        }
        for (slot, write) in unreported {
            if is_other_delivering {
                let update = Update::new(write.view(), self.broker_uuids[number]);
                self.events.push(Event::SyncElement(update));
            } else {
                self.replica.table.remove(slot);
            }
        }
    }
}

const CONNECTED: &str = "the broker is connected";
const VISIBLE: &str = "a visible sync is under way";
