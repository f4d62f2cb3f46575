//! A broker, with no ring and no clock: frames and the time go in, and frames come out.
//!
//! Its driver numbers the **contacts**, which are clients and peers. Two peers subscribe to each other,
//! so each takes writes directly and by way of the other.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::clients::{Clients, Out};
use super::feed::{Feed, Stage};
use super::frame::{Batch, Control, Frame, Place, Topics};
use super::record::{Kind, Uuid, Version};
use super::replica::{Offer, Replica, Taken};
use super::table::{Limits, Put, Table};

/// How long a peer may be silent before a broker that is starting serves without it.
const PEER_PATIENCE: Duration = Duration::from_secs(3);

/// Stands for a contact that has ended.
const NO_CONTACT: usize = usize::MAX;

pub(super) struct Hub {
    uuid: Uuid,
    replica: Replica,
    /// By their contact's number.
    feeds: BTreeMap<usize, Feed>,
    /// Until it has caught up: the peers that it waits for, and the requests that wait for that.
    starting: Option<(Vec<usize>, Out)>,
    speaker: Speaker,
}

/// What a write that has been taken is told to.
struct Speaker {
    clients: Clients,
    /// The contacts that wait for a confirmation, by writer and sequence number.
    unconfirmed: BTreeMap<(Uuid, u64), usize>,
    out: Out,
}

impl Speaker {
    #[inline]
    fn take(
        &mut self,
        table: &Table,
        Taken { offer: Offer { record, source, .. }, is_in_turn, is_after_gap, put }: Taken<'_>,
    ) {
        let (Self { clients, out, .. }, version) = (&mut *self, record.version());
        // A peer's snapshot may have brought a later write of the same writer. Subscribers can still
        // get this one through that peer.
        let is_overtaken = matches!(put, Put::Stale { slot } if is_in_turn && record.kind() != Kind::Event && table.entries[slot].record.view().version().writer == version.writer);
        if is_after_gap || is_overtaken {
            clients.mark(
                (version.writer, version.sequence - u64::from(!is_overtaken)),
                source,
                out,
            );
        }
        if let (Put::Applied { slot, revision: revision @ 1.., .. }, Some(old)) =
            (put, &table.replaced)
        {
            clients.preserve(slot, old.view(), revision);
        }
        match (is_in_turn, &put) {
            (true, Put::Applied { .. }) => clients.tell(Place::InTurn, record, source, out),
            (true, _) if record.kind() == Kind::Event => {
                clients.tell(Place::InTurn, record, source, out)
            }
            (false, Put::Applied { .. }) => {
                clients.tell(Place::Late, record.kept().view(), source, out)
            }
            _ => {}
        }
        let sequence = version.sequence;
        let confirmed = (!self.unconfirmed.is_empty())
            .then(|| self.unconfirmed.remove(&(version.writer, sequence)))
            .flatten();
        match (put, confirmed) {
            (Put::Full(limit, what), _) => {
                let problem = format!("the broker would pass its limit of {limit} {what}");
                self.out.push((
                    confirmed.unwrap_or(source),
                    Control::Refused { sequence, problem }.into(),
                ));
            }
            (put, Some(contact)) => {
                let winner = if let (Put::Stale { slot }, true) = (put, is_in_turn) {
                    Some(table.entries[slot].record.view().version())
                } else {
                    None
                };
                // Peers must have it in their rings before its writer relies on it.
                self.clients.flush(&mut self.out);
                let lost_to = winner
                    .filter(|winner| winner.writer != version.writer)
                    .map(|winner| winner.clock);
                self.out.push((contact, Control::Confirmed { sequence, lost_to }.into()));
            }
            _ => {}
        }
    }
}

impl Hub {
    /// It serves no client until [`begin`](Self::begin).
    pub(super) fn new(uuid: Uuid, limits: Limits, backlog_bytes: usize) -> Self {
        let speaker = Speaker {
            clients: Clients::new(backlog_bytes),
            unconfirmed: BTreeMap::new(),
            out: Vec::new(),
        };
        Self {
            uuid,
            replica: Replica::new(limits),
            feeds: BTreeMap::new(),
            starting: Some(Default::default()),
            speaker,
        }
    }

    /// Serves once it has caught up from the peers that it has been connected to.
    pub(super) fn begin(&mut self, now: Instant) {
        self.starting = Some((self.feeds.keys().copied().collect(), Vec::new()));
        self.tick(now);
    }

    pub(super) fn is_serving(&self) -> bool {
        self.starting.is_none()
    }

    /// Whether it needs a tick soon.
    pub(super) fn is_waiting(&self) -> bool {
        !self.is_serving() || self.replica.is_holding() || !self.speaker.out.is_empty()
    }

    #[cfg(test)]
    pub(super) fn table(&self) -> &Table {
        &self.replica.table
    }

    pub(super) fn out(&mut self) -> &mut Out {
        &mut self.speaker.out
    }

    /// Adds the updates that have been gathered to what is to be sent.
    #[inline]
    pub(super) fn flush(&mut self) {
        self.speaker.clients.flush(&mut self.speaker.out);
    }

    fn say(&mut self, contact: usize, control: Control) {
        self.speaker.out.push((contact, control.into()));
    }

    /// Subscribes to a peer, unless it does already.
    pub(super) fn connect(&mut self, contact: usize, now: Instant) {
        let feed = self.feeds.entry(contact).or_insert_with(|| Feed::new(now));
        if feed.stage == Stage::Closed {
            feed.stage = Stage::Greeting;
            let ack = feed.ack(true);
            let requests = [
                Control::Hello { topics: Topics::All, is_peer: true },
                Control::Sync { number: 0 },
            ];
            for control in ack.into_iter().chain(requests) {
                self.say(contact, control);
            }
        }
    }

    /// Forgets a contact, whose number may then be used again.
    pub(super) fn disconnect(&mut self, contact: usize, now: Instant) {
        self.feeds.remove(&contact);
        self.speaker.clients.remove(contact);
        self.speaker.unconfirmed.retain(|_, other| *other != contact);
        self.speaker.out.retain(|(other, _)| *other != contact);
        self.replica.rename_source(contact, NO_CONTACT);
        for (_, waiting) in self.starting.iter_mut() {
            waiting.retain(|(other, _)| *other != contact);
        }
        self.tick(now);
    }

    /// For a frame that could not be sent: has its contact start again.
    pub(super) fn note_loss(&mut self, contact: usize, was_records: bool) {
        let Speaker { clients, out, .. } = &mut self.speaker;
        clients.drop_behind(contact, out);
        clients.acknowledge(contact, was_records.into(), &self.replica.table, out);
    }

    pub(super) fn tick(&mut self, now: Instant) {
        self.replica.tick(now, &mut |table, taken| self.speaker.take(table, taken));
        let is_awaited = |contact: &usize| {
            self.feeds.get(contact).is_some_and(|feed| {
                feed.stage != Stage::Current && now - feed.last_heard < PEER_PATIENCE
            })
        };
        let waiting = match self.starting.take_if(|(peers, _)| !peers.iter().any(is_awaited)) {
            Some((_, waiting)) => waiting,
            None => self
                .starting
                .as_mut()
                .map(|(_, waiting)| std::mem::take(waiting))
                .unwrap_or_default(),
        };
        for (contact, frame) in waiting {
            self.handle(contact, frame, now);
        }
    }

    /// While it is starting: whether it cannot answer yet.
    fn must_wait(&self, contact: usize, control: &Control) -> bool {
        let is_loading = |(&other, feed): (&usize, &Feed)| {
            other != contact && matches!(feed.stage, Stage::Syncing(_))
        };
        match control {
            // Peers that start together must not wait for each other, but a snapshot that has begun
            // ends whatever we do.
            Control::Hello { is_peer: true, .. } => false,
            Control::Sync { .. } if self.feeds.iter().any(is_loading) => true,
            _ => !self.feeds.contains_key(&contact),
        }
    }

    pub(super) fn handle(&mut self, contact: usize, frame: Frame, now: Instant) {
        let must_wait = !self.is_serving()
            && matches!(&frame, Frame::Control(control) if self.must_wait(contact, control));
        if let Some((_, waiting)) = self.starting.as_mut().filter(|_| must_wait) {
            waiting.push((contact, frame));
            // So that a peer goes on waiting.
            return self.speaker.out.extend(
                self.feeds.get(&contact).map(|_| (contact, Control::Alive { clock: 0 }.into())),
            );
        }
        match frame {
            Frame::Writes(batch) => {
                for (place, record) in batch.records() {
                    let Version { writer, sequence, .. } = record.version();
                    if place == Place::ToConfirm {
                        self.speaker.unconfirmed.insert((writer, sequence), contact);
                    }
                    let offer =
                        Offer { record, follows: sequence.saturating_sub(1), source: contact };
                    self.replica.offer(offer, !self.feeds.is_empty(), now, &mut |table, taken| {
                        self.speaker.take(table, taken)
                    });
                }
            }
            Frame::Records(batch) => self.take_records(contact, &batch, now),
            Frame::Control(control) => {
                self.take_control(contact, *control, now);
                let table = &mut self.replica.table;
                (table.keeps_replaced, table.replaced) = (self.speaker.clients.is_syncing(), None);
            }
            Frame::Value { .. } => {}
        }
    }

    fn take_records(&mut self, contact: usize, batch: &Batch, now: Instant) {
        let Some(feed) = self.feeds.get_mut(&contact) else {
            return;
        };
        for offer in
            batch.records().filter_map(|(place, record)| feed.offer(place, record, contact))
        {
            self.replica.offer(offer, self.starting.is_none(), now, &mut |table, taken| {
                self.speaker.take(table, taken)
            });
        }
        feed.last_heard = now;
        feed.finish(batch);
        self.speaker
            .out
            .extend(feed.ack(feed.stage != Stage::Current).map(|ack| (contact, ack.into())));
    }

    fn take_control(&mut self, contact: usize, control: Control, now: Instant) {
        let (Speaker { clients, out, .. }, table, clock) =
            (&mut self.speaker, &self.replica.table, self.replica.clock);
        let mut feed = self.feeds.get_mut(&contact);
        for feed in feed.iter_mut() {
            feed.last_heard = now;
        }
        match (control, feed) {
            (Control::Hello { topics, is_peer }, _) => {
                clients.subscribe(contact, topics, is_peer);
                self.say(
                    contact,
                    Control::Welcome {
                        broker: self.uuid,
                        clock,
                        marks: self.replica.marks(now),
                        has_forgotten: self.replica.table.has_forgotten,
                    },
                );
                if is_peer {
                    self.connect(contact, now);
                }
            }
            (Control::Probe, _) => self.say(contact, Control::Alive { clock }),
            (Control::Ack { frames }, _) => clients.acknowledge(contact, frames, table, out),
            (Control::Sync { number }, _) => clients.sync(contact, number, table, out),
            (Control::Get { request, topic }, _) => out.push((
                contact,
                Frame::Value {
                    request,
                    record: table.get(&topic).map(|record| record.to_record().into()),
                },
            )),
            (Control::Welcome { broker, marks, .. }, Some(feed)) => {
                feed.open(broker, &marks);
                for mark in marks.into_iter().filter(|_| self.starting.is_some()) {
                    if self.replica.skip_to(mark, now) {
                        self.speaker.clients.mark(mark, contact, &mut self.speaker.out);
                    }
                }
            }
            (Control::SyncBegin { number, topics }, Some(feed)) => {
                feed.stage = Stage::Syncing(number);
                self.replica.table.reserve(topics as usize);
            }
            (Control::SyncEnd { .. }, Some(feed)) => {
                feed.stage = Stage::Current;
                self.tick(now);
            }
            (Control::FellBehind, Some(feed)) => {
                feed.stage = Stage::Closed;
                self.connect(contact, now);
            }
            _ => {}
        }
    }
}
