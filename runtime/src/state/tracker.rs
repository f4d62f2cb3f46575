//! A client's receiving side, with no ring and no clock: frames and the time go in, and frames and
//! events come out. Its driver numbers the brokers.
//!
//! It subscribes at every broker. A sync that its user sees uses one of them, and all else waits until
//! that has ended. A broker that joins while another is current is caught up with unseen.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::feed::{Feed, Stage};
use super::frame::{Batch, Control, Frame, Place, Topics};
use super::record::{Kind, Uuid};
use super::replica::{OUT_OF_TURN, Replica, Taken};
use super::requests::{Answer, Request, Requests};
use super::table::{Limits, Put};
use super::{Event, Update};

#[derive(Clone, Debug)]
pub(super) struct Options {
    pub(super) topics: Topics,
    pub(super) probe_interval: Duration,
    pub(super) timeout: Duration,
    pub(super) sync_retries: u32,
    pub(super) auto_sync: bool,
}

pub(super) struct Tracker {
    options: Options,
    /// For each broker, while there is one under that name.
    links: Vec<Option<Link>>,
    /// The last broker of each link, for what is still held from it.
    brokers: Vec<Uuid>,
    replica: Replica,
    sync: Option<Sync>,
    /// Counts the snapshots asked for.
    last_sync: u64,
    has_synced: bool,
    is_online: bool,
    /// Whether its user is so far behind that brokers must be made to wait, or to give up.
    pub(super) is_congested: bool,
    pub(super) requests: Requests,
    pub(super) events: Vec<Event>,
    pub(super) out: Vec<(usize, Frame)>,
}

struct Link {
    feed: Feed,
    last_probe: Instant,
    is_probing: bool,
    has_answered: bool,
    /// The number of the last snapshot that began on it.
    snapshot: u64,
    /// What waits for a sync to end.
    deferred: VecDeque<Deferred>,
    /// Whether its snapshots may lack deletions.
    has_forgotten: bool,
    /// Whether it has left a probe unanswered for too long.
    is_silent: bool,
}

enum Deferred {
    Records {
        batch: Batch,
        is_finished: bool,
    },
    /// Of the snapshot with this number, which the user does not see.
    End(u64),
}

/// A sync that the user sees.
struct Sync {
    is_whole: bool,
    retries_left: u32,
    /// The broker that was asked, if any could be.
    broker: Option<usize>,
    last_broker: usize,
    deadline: Instant,
    has_begun: bool,
    /// The table's, when it began. Entries with a later one have been reported.
    revision: u64,
}

#[inline(always)]
fn report(
    brokers: &[Uuid],
    events: &mut Vec<Event>,
    Taken { offer, is_in_turn, put, .. }: Taken<'_>,
) {
    let (record, is_event) = (offer.record, offer.record.kind() == Kind::Event);
    let update = |is_latest| Update { is_latest, ..Update::new(record, brokers[offer.source]) };
    match (is_in_turn, put) {
        (true, Put::Applied { .. }) => events.push(Event::Update(update(true))),
        (true, _) if is_event => events.push(Event::Update(update(false))),
        // An event that is out of turn may yet come in its turn.
        (false, Put::Applied { was_live, .. })
            if record.is_live() || was_live || is_event && offer.follows != OUT_OF_TURN =>
        {
            events.push(Event::CatchUp(update(true)))
        }
        _ => {}
    }
}

impl Tracker {
    pub(super) fn new(options: Options, brokers: usize) -> Self {
        Self {
            options,
            links: (0..brokers).map(|_| None).collect(),
            brokers: vec![Uuid::default(); brokers],
            replica: Replica::new(Limits { topics: usize::MAX, bytes: usize::MAX }),
            sync: None,
            last_sync: 0,
            has_synced: false,
            is_online: false,
            is_congested: false,
            requests: Requests::default(),
            events: vec![Event::Started],
            out: Vec::new(),
        }
    }

    pub(super) fn clock(&self) -> u64 {
        self.replica.clock
    }

    pub(super) fn is_silent(&self, broker: usize) -> bool {
        is_silent(&self.links, broker)
    }

    /// When it needs a tick at the latest, if nothing comes.
    pub(super) fn next_tick(&self, now: Instant) -> Instant {
        const SOON: Duration = Duration::from_millis(20);
        let due = |link: &Link| match (link.is_probing, link.is_silent) {
            (false, _) => Some(link.last_probe + self.options.probe_interval),
            (true, false) => Some(link.last_probe.max(link.feed.last_heard) + self.options.timeout),
            _ => None,
        };
        let is_busy = self.sync.is_some() || self.replica.is_holding() || !self.requests.is_empty();
        self.links
            .iter()
            .flatten()
            .filter_map(due)
            .fold(now + if is_busy { SOON } else { Duration::from_secs(3600) }, Instant::min)
    }

    pub(super) fn connect(&mut self, broker: usize, now: Instant) {
        let (feed, deferred) = (Feed::new(now), VecDeque::new());
        self.links[broker] = Some(Link {
            feed,
            last_probe: now,
            is_probing: true,
            has_answered: false,
            snapshot: 0,
            deferred,
            has_forgotten: false,
            is_silent: false,
        });
        // Otherwise its greeting is the first probe.
        self.out.extend(self.is_congested.then(|| (broker, Control::Probe.into())));
        self.settle(now);
    }

    pub(super) fn disconnect(&mut self, broker: usize, now: Instant) {
        if self.sync.as_ref().is_some_and(|sync| sync.broker == Some(broker)) {
            for link in self.links[broker].iter_mut() {
                link.is_silent = true;
            }
            self.retry_sync(now);
        }
        self.links[broker] = None;
        self.out.retain(|(other, _)| *other != broker);
        self.requests.note_end(broker);
        self.tick(now);
    }

    /// The last events.
    pub(super) fn stop(&mut self) {
        self.events.extend(self.sync.take().map(|_| Event::SyncError));
        self.events.extend(std::mem::take(&mut self.is_online).then_some(Event::Offline));
        self.events.push(Event::Stopped);
    }

    pub(super) fn tick(&mut self, now: Instant) {
        for (broker, link) in self
            .links
            .iter_mut()
            .enumerate()
            .filter_map(|(broker, link)| Some((broker, link.as_mut()?)))
        {
            if link.is_probing {
                link.is_silent |=
                    now - link.last_probe.max(link.feed.last_heard) >= self.options.timeout;
            } else if now - link.last_probe >= self.options.probe_interval {
                (link.is_probing, link.last_probe) = (true, now);
                self.out.push((broker, Control::Probe.into()));
            }
        }
        match &mut self.sync {
            Some(sync) if self.is_congested => sync.deadline = now + self.options.timeout,
            Some(sync) if now >= sync.deadline => self.retry_sync(now),
            Some(_) => {}
            None => self
                .replica
                .tick(now, &mut |_, taken| report(&self.brokers, &mut self.events, taken)),
        }
        self.requests.review(now, |broker| is_silent(&self.links, broker));
        self.settle(now);
    }

    /// Does whatever has become possible.
    fn settle(&mut self, now: Instant) {
        let is_online =
            self.links.iter().flatten().any(|link| link.has_answered && !link.is_silent);
        if std::mem::replace(&mut self.is_online, is_online) != is_online {
            self.events.push(if is_online { Event::Online } else { Event::Offline });
        }
        for broker in 0..self.links.len() {
            while let Some(deferred) = self.links[broker]
                .as_mut()
                .and_then(|link| link.deferred.pop_front_if(|_| self.sync.is_none()))
            {
                match deferred {
                    Deferred::Records { batch, is_finished } => {
                        self.take_records(broker, &batch, is_finished, now)
                    }
                    Deferred::End(number) => self.note_current(broker, number),
                }
            }
        }
        let wants_sync = self.options.auto_sync && self.options.topics != Topics::Named(Vec::new());
        for broker in 0..self.links.len() {
            let has_current = self
                .links
                .iter()
                .flatten()
                .any(|link| link.feed.stage == Stage::Current && !link.is_silent);
            let Some(link) = self.links[broker].as_mut().filter(|_| !self.is_congested) else {
                continue;
            };
            // What waits must not take up the room of the snapshot that it waits for.
            if self.sync.as_ref().is_some_and(|sync| sync.broker == Some(broker)) {
                for deferred in &mut link.deferred {
                    if let Deferred::Records { batch, is_finished: is_finished @ false } = deferred
                    {
                        link.feed.finish(batch);
                        *is_finished = true;
                    }
                }
            }
            let is_whole = !self.has_synced || link.has_forgotten;
            self.out.extend(
                link.feed.ack(link.feed.stage != Stage::Current).map(|ack| (broker, ack.into())),
            );
            match link.feed.stage {
                Stage::Closed if link.deferred.is_empty() => {
                    link.feed.stage = Stage::Greeting;
                    self.out.push((
                        broker,
                        Control::Hello { topics: self.options.topics.clone(), is_peer: false }
                            .into(),
                    ));
                }
                Stage::Open if !wants_sync => link.feed.stage = Stage::Current,
                Stage::Open if self.sync.is_some() || link.is_silent => {}
                Stage::Open if has_current => self.ask_for_snapshot(broker),
                Stage::Open => self.start_sync(is_whole, broker, now),
                _ => {}
            }
        }
        self.ask_a_broker();
    }

    /// Has the whole state reported, unless that is under way.
    pub(super) fn sync(&mut self, now: Instant) {
        match &mut self.sync {
            None => self.start_sync(true, 0, now),
            Some(sync) if sync.is_whole => {}
            // A whole one covers what that would have brought.
            Some(_) => {
                self.end_sync(Event::SyncError);
                self.start_sync(true, 0, now);
            }
        }
    }

    fn start_sync(&mut self, is_whole: bool, first_broker: usize, now: Instant) {
        self.events.push(Event::SyncRequest);
        self.sync = Some(Sync {
            is_whole,
            retries_left: self.options.sync_retries,
            broker: None,
            last_broker: first_broker + self.links.len() - 1,
            deadline: now + self.options.timeout,
            has_begun: false,
            revision: 0,
        });
        self.ask_a_broker();
    }

    /// Has a sync that lacks a broker ask the next that answers.
    fn ask_a_broker(&mut self) {
        let Some(sync) = self.sync.as_mut().filter(|sync| sync.broker.is_none()) else {
            return;
        };
        let mut turns =
            (1..=self.links.len()).map(|turn| (sync.last_broker + turn) % self.links.len());
        sync.broker = turns.find(|&broker| {
            self.links[broker].as_ref().is_some_and(|link| link.feed.is_open() && !link.is_silent)
        });
        if let Some(broker) = sync.broker {
            sync.last_broker = broker;
            self.ask_for_snapshot(broker);
        }
    }

    fn ask_for_snapshot(&mut self, broker: usize) {
        self.last_sync += 1;
        self.links[broker].as_mut().expect("it is open").feed.stage =
            Stage::Syncing(self.last_sync);
        self.out.push((broker, Control::Sync { number: self.last_sync }.into()));
    }

    /// The snapshot that was asked for goes on unseen, if its broker does.
    fn retry_sync(&mut self, now: Instant) {
        match &mut self.sync {
            Some(sync) if sync.retries_left > 0 => {
                (sync.retries_left, sync.broker, sync.deadline) =
                    (sync.retries_left - 1, None, now + self.options.timeout);
                self.events.push(Event::SyncRequest);
                self.ask_a_broker();
            }
            _ => self.end_sync(Event::SyncError),
        }
    }

    fn end_sync(&mut self, event: Event) {
        self.events.extend(self.sync.take().map(|_| event));
    }

    fn note_current(&mut self, broker: usize, number: u64) {
        if let Some(link) =
            self.links[broker].as_mut().filter(|link| link.feed.stage == Stage::Syncing(number))
        {
            link.feed.stage = Stage::Current;
        }
    }

    /// Whether the snapshot that is coming on a link is the one that the user sees.
    fn is_seen(&self, broker: usize) -> bool {
        self.sync.as_ref().is_some_and(|sync| sync.broker == Some(broker))
            && self.links[broker]
                .as_ref()
                .is_some_and(|link| link.feed.stage == Stage::Syncing(link.snapshot))
    }

    pub(super) fn handle(&mut self, broker: usize, frame: Frame, now: Instant) {
        let is_seen = self.is_seen(broker);
        let Some(link) = &mut self.links[broker] else {
            return;
        };
        link.feed.last_heard = now;
        match frame {
            Frame::Records(batch) if is_seen => {
                link.feed.finish(&batch);
                self.take_elements(broker, &batch, now);
            }
            // What a broker sent before it saw the request comes before its snapshot.
            Frame::Records(batch)
                if self.sync.as_ref().is_some_and(|sync| {
                    sync.has_begun || sync.broker != Some(broker) || !link.deferred.is_empty()
                }) =>
            {
                link.deferred.push_back(Deferred::Records { batch, is_finished: false })
            }
            Frame::Records(batch) => self.take_records(broker, &batch, false, now),
            Frame::Value { request, record } => {
                let value = record.map(|record| Update::new(record.view(), link.feed.broker));
                self.answer(Request::Get(request), broker, Answer::Value(value));
            }
            Frame::Control(control) => self.take_control(broker, *control, now),
            Frame::Writes(_) => {}
        }
        self.settle(now);
    }

    fn answer(&mut self, request: Request, broker: usize, answer: Answer) -> bool {
        self.requests.answer(request, broker, answer, |broker| is_silent(&self.links, broker))
    }

    fn has_other_open(&self, broker: usize) -> bool {
        let is_open = |link: &Link| link.feed.is_open() && !link.is_silent;
        self.links
            .iter()
            .enumerate()
            .any(|(other, link)| other != broker && link.as_ref().is_some_and(is_open))
    }

    fn take_records(&mut self, broker: usize, batch: &Batch, is_finished: bool, now: Instant) {
        let may_hold = self.has_other_open(broker);
        let feed = &mut self.links[broker].as_mut().expect("it has brought them").feed;
        for offer in batch.records().filter_map(|(place, record)| feed.offer(place, record, broker))
        {
            self.replica.offer(offer, may_hold, now, &mut |_, taken| {
                report(&self.brokers, &mut self.events, taken)
            });
        }
        if !is_finished {
            feed.finish(batch);
        }
    }

    fn take_elements(&mut self, broker: usize, batch: &Batch, now: Instant) {
        let (sync, broker) = (self.sync.as_mut().expect("it is seen"), self.brokers[broker]);
        sync.deadline = now + self.options.timeout;
        let records: Vec<_> = batch
            .records()
            .filter(|(place, _)| *place == Place::Element)
            .map(|(_, record)| record)
            .collect();
        self.replica.table.warm(&records);
        for record in records {
            match self.replica.put(record) {
                Put::Applied { was_live, .. } if was_live || record.is_live() => {
                    self.events.push(Event::SyncElement(Update::new(record, broker)))
                }
                // Ours is as new, or newer.
                Put::Stale { slot } if sync.is_whole => {
                    let table = &mut self.replica.table;
                    let entry = &mut table.entries[slot];
                    table.revision += 1;
                    if std::mem::replace(&mut entry.revision, table.revision) <= sync.revision
                        && entry.record.view().is_live()
                    {
                        self.events
                            .push(Event::SyncElement(Update::new(entry.record.view(), broker)));
                    }
                }
                _ => {}
            }
        }
    }

    /// Sees to the values that the broker lacks: another has brought them, or else they are gone.
    fn complete_snapshot(&mut self, broker: usize) {
        let Some(&Sync { is_whole: true, revision, .. }) = self.sync.as_ref() else {
            return;
        };
        let entries = self
            .replica
            .table
            .entries
            .iter()
            .filter(|(_, entry)| entry.revision <= revision && entry.record.view().is_live());
        let lacking: Vec<_> = entries.map(|(slot, entry)| (slot, entry.record.clone())).collect();
        for (slot, record) in lacking {
            match self.has_other_open(broker) {
                true => self
                    .events
                    .push(Event::SyncElement(Update::new(record.view(), self.brokers[broker]))),
                false => self.replica.table.remove(slot),
            }
        }
    }

    fn take_control(&mut self, broker: usize, control: Control, now: Instant) {
        let (was_seen, has_other_open) = (self.is_seen(broker), self.has_other_open(broker));
        let link = self.links[broker].as_mut().expect("it has brought it");
        if let Control::Welcome { clock, .. } | Control::Alive { clock } = control {
            (link.is_probing, link.has_answered, link.is_silent) = (false, true, false);
            self.replica.clock = self.replica.clock.max(clock);
        }
        match control {
            Control::Welcome { broker: uuid, marks, has_forgotten, .. } => {
                link.has_forgotten = has_forgotten;
                link.feed.open(uuid, &marks);
                self.brokers[broker] = uuid;
                // Otherwise that one will bring all up to these.
                for mark in marks.into_iter().filter(|_| !has_other_open) {
                    let _ = self.replica.skip_to(mark, now);
                }
            }
            Control::FellBehind => {
                link.feed.stage = Stage::Closed;
                self.events.extend((!has_other_open).then_some(Event::FellBehind));
                if self.sync.as_ref().is_some_and(|sync| sync.broker == Some(broker)) {
                    self.retry_sync(now);
                }
            }
            Control::SyncBegin { number, topics } => {
                link.snapshot = number;
                self.replica.table.reserve(topics as usize);
                if self.is_seen(broker)
                    && let Some(sync) = &mut self.sync
                {
                    sync.deadline = now + self.options.timeout;
                    if !std::mem::replace(&mut sync.has_begun, true) {
                        sync.revision = self.replica.table.revision;
                        self.events.push(Event::SyncBegin { is_whole: sync.is_whole });
                    }
                }
            }
            Control::SyncEnd { number } if was_seen => {
                self.note_current(broker, number);
                self.complete_snapshot(broker);
                self.has_synced = true;
                self.end_sync(Event::SyncSuccess);
            }
            Control::SyncEnd { number } => link.deferred.push_back(Deferred::End(number)),
            Control::Confirmed { sequence, lost_to } => {
                _ = self.answer(Request::Write(sequence), broker, Answer::Confirmed(lost_to))
            }
            Control::Refused { sequence, problem } => {
                let is_awaited = self.answer(
                    Request::Write(sequence),
                    broker,
                    Answer::Refused(broker, problem.clone()),
                );
                self.events.extend(
                    (!is_awaited && !self.is_congested)
                        .then_some(Event::Refused { sequence, problem }),
                );
            }
            _ => {}
        }
    }
}

fn is_silent(links: &[Option<Link>], broker: usize) -> bool {
    links[broker].as_ref().is_none_or(|link| link.is_silent)
}
