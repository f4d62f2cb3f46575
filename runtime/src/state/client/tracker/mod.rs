//! A client's state machine, with no ring and no clock: frames and the time go in, and frames and events
//! come out. A broker is known by its number: its position in the client's list of brokers.
//!
//! The tracker subscribes at every broker, and merges what they deliver. This file keeps those
//! subscriptions going, [`frames`] handles what brokers say, [`sync`] fetches snapshots, and [`timekeeping`] sets
//! the clock.

mod frames;
mod sync;
mod timekeeping;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use self::sync::VisibleSync;
use super::refusals::Refusals;
use super::requests::Requests;
use crate::state::Event;
use crate::state::clock::Clock;
use crate::state::frame::{Batch, Command, Frame, Topics};
use crate::state::replica::Replica;
use crate::state::subscription::{Stage, Subscription};
use crate::state::table::Limits;
use crate::state::write::Uuid;

/// The longest time between ticks: while a sync, a held write or a request is pending, and otherwise.
const BUSY_TICK: Duration = Duration::from_millis(20);
const IDLE_TICK: Duration = Duration::from_secs(3600);

/// The settings of a [`ClientBuilder`](super::ClientBuilder) that the tracker needs.
#[derive(Clone, Debug)]
pub(in crate::state) struct Options {
    pub(in crate::state) topics: Topics,
    pub(in crate::state) probe_interval: Duration,
    pub(in crate::state) timeout: Duration,
    pub(in crate::state) sync_retries: u32,
    pub(in crate::state) auto_sync: bool,
}

pub(in crate::state) struct Tracker {
    options: Options,
    /// By number. A broker that is missing has nothing here.
    brokers: Vec<Option<BrokerState>>,
    /// By number. A UUID outlasts its broker, because writes from that broker may still be held.
    broker_uuids: Vec<Uuid>,
    replica: Replica,
    clock: Clock,
    /// How far the clock may be behind the brokers'. `None` until one has answered.
    tolerance: Option<Duration>,
    sync: Option<VisibleSync>,
    /// The number of the last snapshot that was asked for, from any broker.
    last_snapshot: u64,
    /// Whether a visible sync has ever succeeded.
    has_synced: bool,
    is_online: bool,
    /// Whether the user is so far behind with events that brokers must be made to wait, or to give up.
    pub(super) is_congested: bool,
    pub(in crate::state) requests: Requests,
    pub(super) refusals: Refusals,
    /// The events that the caller must take and report.
    pub(in crate::state) events: Vec<Event>,
    /// The frames that the caller must take and send, each with its broker's number.
    pub(in crate::state) outgoing: Vec<(usize, Frame)>,
}

/// What the tracker knows of one connected broker.
struct BrokerState {
    subscription: Subscription,
    last_probe: Instant,
    /// Whether the last probe is unanswered.
    is_probing: bool,
    /// Whether the broker has ever answered a probe.
    has_answered: bool,
    /// Whether the broker has left a probe unanswered for too long.
    is_silent: bool,
    /// The number of the last snapshot that the broker began to send.
    last_begun_snapshot: u64,
    /// What the broker has sent that must wait for the visible sync to end.
    deferred: VecDeque<Deferred>,
    /// Whether the broker's snapshots may lack deletions.
    has_forgotten: bool,
}

enum Deferred {
    Updates {
        batch: Batch,
        /// Whether the batch has been counted towards an acknowledgement.
        is_counted: bool,
    },
    /// The end of a background snapshot, as in [`Command::SyncEnd`].
    SnapshotEnd { snapshot: u64, forgotten_clock: u64 },
}

impl BrokerState {
    fn new(now: Instant) -> Self {
        Self {
            subscription: Subscription::new(now),
            last_probe: now,
            is_probing: true,
            has_answered: false,
            is_silent: false,
            last_begun_snapshot: 0,
            deferred: VecDeque::new(),
            has_forgotten: false,
        }
    }

    /// Whether updates can be expected from this broker.
    fn is_delivering(&self) -> bool {
        self.subscription.is_open() && !self.is_silent
    }

    /// When the broker counts as silent, if the last probe stays unanswered and nothing else comes.
    fn probe_deadline(&self, timeout: Duration) -> Instant {
        self.last_probe.max(self.subscription.last_heard) + timeout
    }

    fn count_deferred_for_ack(&mut self) {
        for deferred in &mut self.deferred {
            if let Deferred::Updates { batch, is_counted } = deferred
                && !*is_counted
            {
                self.subscription.count_for_ack(batch);
                *is_counted = true;
            }
        }
    }
}

impl Tracker {
    pub(in crate::state) fn new(options: Options, broker_count: usize, clock: Clock) -> Self {
        Self {
            options,
            brokers: (0..broker_count).map(|_| None).collect(),
            broker_uuids: vec![Uuid::default(); broker_count],
            replica: Replica::new(Limits { topics: usize::MAX, bytes: usize::MAX }),
            clock,
            tolerance: None,
            sync: None,
            last_snapshot: 0,
            has_synced: false,
            is_online: false,
            is_congested: false,
            requests: Requests::default(),
            refusals: Refusals::default(),
            events: vec![Event::Started],
            outgoing: Vec::new(),
        }
    }

    /// The greatest logical clock seen.
    pub(in crate::state) fn seen_clock(&self) -> u64 {
        self.replica.clock
    }

    #[cfg(test)]
    pub(in crate::state) fn keep_tombstones(&mut self, count: usize) {
        self.replica.table.tombstones_kept = count;
    }

    pub(super) fn is_silent(&self, number: usize) -> bool {
        is_silent(&self.brokers, number)
    }

    /// The UUID of a broker, if that is connected and answers.
    pub(in crate::state) fn answering_uuid(&self, number: usize) -> Option<Uuid> {
        let broker = self.brokers[number].as_ref().filter(|broker| !broker.is_silent)?;
        Some(broker.subscription.broker).filter(|&uuid| uuid != Uuid::default())
    }

    pub(super) fn silent_count(&self) -> usize {
        (0..self.brokers.len()).filter(|&number| self.is_silent(number)).count()
    }

    /// Whether updates can be expected from any broker but this one.
    fn is_other_delivering(&self, number: usize) -> bool {
        self.brokers.iter().enumerate().any(|(other, broker)| {
            other != number && broker.as_ref().is_some_and(BrokerState::is_delivering)
        })
    }

    /// When the tracker needs a tick at the latest, if no frame comes.
    pub(super) fn next_tick(&self, now: Instant) -> Instant {
        let is_busy = self.sync.is_some() || self.replica.is_holding() || !self.requests.is_empty();
        let mut next = now + if is_busy { BUSY_TICK } else { IDLE_TICK };
        for broker in self.brokers.iter().flatten() {
            if !broker.is_probing {
                next = next.min(broker.last_probe + self.options.probe_interval);
            } else if !broker.is_silent {
                next = next.min(broker.probe_deadline(self.options.timeout));
            }
        }
        next
    }

    pub(in crate::state) fn connect(&mut self, number: usize, now: Instant) {
        self.brokers[number] = Some(BrokerState::new(now));
        self.send_tolerance(number);
        // `Hello` is usually the first probe, but a congested tracker does not subscribe.
        if self.is_congested {
            self.outgoing.push((number, Command::Probe.into()));
        }
        self.advance(now);
    }

    pub(in crate::state) fn disconnect(&mut self, number: usize, now: Instant) {
        if self.is_syncing_from(number) {
            // The retry must not choose this broker again.
            if let Some(broker) = &mut self.brokers[number] {
                broker.is_silent = true;
            }
            self.retry_sync(now);
        }
        self.brokers[number] = None;
        self.outgoing.retain(|(other, _)| *other != number);
        self.requests.mark_ended(number);
        self.tick(now);
    }

    /// Adds the client's last events.
    pub(super) fn stop(&mut self) {
        self.end_sync(Event::SyncError);
        self.set_online(false);
        self.events.push(Event::Stopped);
    }

    pub(in crate::state) fn tick(&mut self, now: Instant) {
        self.probe_brokers(now);
        if self.sync.is_some() {
            self.check_sync_deadline(now);
        } else {
            self.replica.tick(now, &mut |_, taken| {
                frames::report(&self.broker_uuids, &mut self.events, taken)
            });
        }
        self.requests.finish_due(now, |number| is_silent(&self.brokers, number));
        self.advance(now);
    }

    /// Sends the probes that are due, and marks the brokers whose answers are overdue as silent.
    fn probe_brokers(&mut self, now: Instant) {
        for (number, broker) in self.brokers.iter_mut().enumerate() {
            let Some(broker) = broker else { continue };
            if broker.is_probing {
                broker.is_silent |= now >= broker.probe_deadline(self.options.timeout);
            } else if now - broker.last_probe >= self.options.probe_interval {
                broker.is_probing = true;
                broker.last_probe = now;
                self.outgoing.push((number, Command::Probe.into()));
            }
        }
    }

    /// Does whatever has become possible after a frame, a tick or a new broker.
    fn advance(&mut self, now: Instant) {
        let is_answering = |broker: &BrokerState| broker.has_answered && !broker.is_silent;
        self.set_online(self.brokers.iter().flatten().any(is_answering));
        if self.sync.is_none() {
            for number in 0..self.brokers.len() {
                self.apply_deferred(number, now);
            }
        }
        if !self.is_congested {
            for number in 0..self.brokers.len() {
                self.acknowledge(number);
                self.advance_subscription(number, now);
            }
        }
        self.choose_sync_broker();
    }

    fn set_online(&mut self, is_online: bool) {
        if self.is_online != is_online {
            self.is_online = is_online;
            self.events.push(if is_online { Event::Online } else { Event::Offline });
        }
    }

    fn apply_deferred(&mut self, number: usize, now: Instant) {
        while let Some(broker) = &mut self.brokers[number]
            && let Some(deferred) = broker.deferred.pop_front()
        {
            match deferred {
                Deferred::Updates { batch, is_counted } => {
                    if !is_counted {
                        broker.subscription.count_for_ack(&batch);
                    }
                    self.apply_updates(number, &batch, now);
                }
                Deferred::SnapshotEnd { snapshot, forgotten_clock } => {
                    self.replica.release_up_to(forgotten_clock, now, &mut |_, taken| {
                        frames::report(&self.broker_uuids, &mut self.events, taken)
                    });
                    self.finish_snapshot(number, snapshot, forgotten_clock, Event::CatchUp, now);
                }
            }
        }
    }

    /// Sends a broker the acknowledgement that is due, if any.
    fn acknowledge(&mut self, number: usize) {
        let is_sync_broker = self.is_syncing_from(number);
        let Some(broker) = &mut self.brokers[number] else {
            return;
        };
        // Deferred updates must not fill the window of the very snapshot that they wait for.
        if is_sync_broker {
            broker.count_deferred_for_ack();
        }
        if let Some(ack) = broker.subscription.take_ack() {
            self.outgoing.push((number, ack.into()));
        }
    }

    /// Takes a subscription's next step towards [`Stage::Current`], if one is possible.
    fn advance_subscription(&mut self, number: usize, now: Instant) {
        let Some(broker) = &mut self.brokers[number] else {
            return;
        };
        match broker.subscription.stage {
            Stage::Closed if broker.deferred.is_empty() => {
                broker.subscription.stage = Stage::Greeting;
                let hello = Command::Hello { topics: self.options.topics.clone(), is_peer: false };
                self.outgoing.push((number, hello.into()));
            }
            Stage::Open => {
                let has_topics = self.options.topics != Topics::NONE;
                if !self.options.auto_sync || !has_topics {
                    broker.subscription.stage = Stage::Current;
                } else if self.sync.is_none() && !broker.is_silent {
                    let is_whole = !self.has_synced || broker.has_forgotten;
                    self.catch_up_with(number, is_whole, now);
                }
            }
            _ => {}
        }
    }
}

/// A missing broker counts as silent.
fn is_silent(brokers: &[Option<BrokerState>], number: usize) -> bool {
    brokers[number].as_ref().is_none_or(|broker| broker.is_silent)
}
