//! A broker's state machine, with no ring and no clock: frames and the time go in, and frames come out.
//!
//! Two peers subscribe to each other, so each gets a write both from its writer and by way of the other.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::notifier::Notifier;
use super::rounds::Rounds;
use super::timekeeper::Timekeeper;
use super::{ClientId, NO_CLIENT, Outgoing};
use crate::state::clock::Clock;
use crate::state::frame::{Batch, Command, Frame, Purpose, Topics};
use crate::state::replica::{OUT_OF_TURN, Offer, Replica, Taken};
use crate::state::seen::SnapshotCheck;
use crate::state::subscription::{Stage, Subscription};
use crate::state::table::Limits;
use crate::state::write::{Uuid, Version, Write};

/// How long a peer may be silent before a broker that is starting serves without it.
const PEER_TIMEOUT: Duration = Duration::from_secs(3);

pub(in crate::state) struct Hub {
    pub(super) uuid: Uuid,
    pub(super) replica: Replica,
    /// This broker's subscription to each of its peers.
    pub(super) peers: BTreeMap<ClientId, Subscription>,
    /// There until the broker has caught up from its peers.
    startup: Option<Startup>,
    pub(super) notifier: Notifier,
    pub(super) time: Timekeeper,
    pub(super) rounds: Rounds,
    /// Why clients' writes are refused, while the store fails.
    pub(super) store_failure: Option<String>,
}

#[derive(Default)]
struct Startup {
    /// The peers to catch up from.
    awaited: Vec<ClientId>,
    /// The commands that cannot be answered yet, each with its sender.
    postponed: Vec<(ClientId, Frame)>,
}

impl Hub {
    /// The hub serves no client until [`begin`](Self::begin).
    pub(in crate::state) fn new(
        uuid: Uuid,
        limits: Limits,
        backlog_bytes: usize,
        clock: Clock,
        now: Instant,
    ) -> Self {
        let mut replica = Replica::new(limits);
        replica.table.spares_descriptors = true;
        Self {
            uuid,
            replica,
            peers: BTreeMap::new(),
            startup: Some(Startup::default()),
            notifier: Notifier::new(backlog_bytes),
            time: Timekeeper::new(clock, now),
            rounds: Rounds::default(),
            store_failure: None,
        }
    }

    /// Has the hub serve once it has caught up from the peers that are connected by now.
    pub(in crate::state) fn begin(&mut self, now: Instant) {
        let awaited = self.peers.keys().copied().collect();
        self.startup = Some(Startup { awaited, postponed: Vec::new() });
        self.tick(now);
    }

    pub(in crate::state) fn is_serving(&self) -> bool {
        self.startup.is_none()
    }

    /// Whether the hub needs a tick soon.
    pub(super) fn is_waiting(&self) -> bool {
        !self.is_serving()
            || self.replica.is_holding()
            || !self.notifier.outgoing.is_empty()
            || !self.rounds.is_empty()
    }

    #[cfg(test)]
    pub(in crate::state) fn table(&self) -> &crate::state::table::Table {
        &self.replica.table
    }

    #[cfg(test)]
    pub(in crate::state) fn keep_tombstones(&mut self, count: usize) {
        self.replica.table.tombstones_kept = count;
    }

    /// Whether a write may be so far ahead of the hub's clock that the hub needs a tick at once.
    #[inline]
    pub(super) fn is_clock_behind(&self, now: Instant) -> bool {
        self.time.is_far_behind(self.replica.clock, now)
    }

    /// Has the clock catch up with all that the hub has seen, and reads it. `now` must not be stale, or the clock would
    /// gain time.
    pub(super) fn update_clock(&mut self, now: Instant) -> u64 {
        let must_tell = self.time.advance_to(self.replica.clock, now);
        let clock = self.time.read(now);
        if must_tell {
            let Notifier { subscribers, outgoing, .. } = &mut self.notifier;
            subscribers.tell_all(&Command::Clock { clock }, outgoing);
        }
        clock
    }

    /// The frames that the caller must take and send.
    #[inline]
    pub(in crate::state) fn outgoing(&mut self) -> &mut Outgoing {
        self.notifier.flush_confirmations();
        &mut self.notifier.outgoing
    }

    /// Adds the updates that have been gathered to the outgoing frames.
    #[inline]
    pub(in crate::state) fn flush(&mut self) {
        self.notifier.subscribers.flush(&mut self.notifier.outgoing);
    }

    /// Subscribes to a peer and asks for its snapshot, unless the hub is subscribed already.
    pub(in crate::state) fn connect(&mut self, peer: ClientId, now: Instant) {
        let subscription = self.peers.entry(peer).or_insert_with(|| Subscription::new(now));
        if subscription.stage != Stage::Closed {
            return;
        }
        subscription.stage = Stage::Greeting;
        if let Some(ack) = subscription.take_ack() {
            self.notifier.send(peer, ack);
        }
        self.notifier.send(peer, Command::Hello { topics: Topics::All, is_peer: true });
        self.notifier.send(peer, Command::Sync { number: 0 });
    }

    /// Forgets a client, whose id may then be used again.
    pub(in crate::state) fn disconnect(&mut self, client: ClientId, now: Instant) {
        self.peers.remove(&client);
        self.notifier.forget(client);
        self.time.forget(client);
        self.replica.rename_source(client, NO_CLIENT);
        self.leave_rounds(client, now);
        if let Some(startup) = &mut self.startup {
            startup.postponed.retain(|(sender, _)| *sender != client);
        }
        self.tick(now);
    }

    /// Has a client subscribe again, because a frame to it could not be sent.
    pub(super) fn handle_failed_send(&mut self, client: ClientId, was_updates: bool) {
        let Notifier { subscribers, outgoing, .. } = &mut self.notifier;
        subscribers.give_up_on(client, outgoing);
        // The client will never acknowledge a frame that it did not get.
        subscribers.acknowledge(client, u64::from(was_updates), &self.replica.table, outgoing);
    }

    pub(in crate::state) fn tick(&mut self, now: Instant) {
        self.replica.tick(now, &mut |table, taken| self.notifier.notify(table, taken));
        self.update_clock(now);
        self.expire_rounds(now);
        self.advance_startup(now);
    }

    /// Starts serving if no peer is awaited any more, and tries the postponed commands again.
    fn advance_startup(&mut self, now: Instant) {
        let Some(startup) = &mut self.startup else {
            return;
        };
        let postponed = std::mem::take(&mut startup.postponed);
        let mut awaited = startup.awaited.iter().filter_map(|peer| self.peers.get(peer));
        if !awaited.any(|peer| peer.stage != Stage::Current && now - peer.last_heard < PEER_TIMEOUT)
        {
            self.startup = None;
        }
        for (client, frame) in postponed {
            self.handle(client, frame, now);
        }
    }

    /// Whether a hub that is starting cannot answer this frame yet.
    fn must_postpone(&self, client: ClientId, frame: &Frame) -> bool {
        let Frame::Command(command) = frame else {
            return matches!(frame, Frame::Proposal(_));
        };
        let is_other_snapshot = |(&peer, subscription): (&ClientId, &Subscription)| {
            peer != client && matches!(subscription.stage, Stage::Syncing(_))
        };
        // Peers that start together must not wait for each other. Waiting for a snapshot that has
        // begun is safe, because that ends whatever this hub does.
        match **command {
            Command::Hello { is_peer: true, .. } | Command::Tolerance { .. } => false,
            Command::Sync { .. } if self.peers.iter().any(is_other_snapshot) => true,
            _ => !self.peers.contains_key(&client),
        }
    }

    /// For a command, `now` must have been read after the command came.
    pub(in crate::state) fn handle(&mut self, client: ClientId, frame: Frame, now: Instant) {
        self.time.note_frame(now);
        let must_postpone = !self.is_serving() && self.must_postpone(client, &frame);
        if must_postpone && let Some(startup) = &mut self.startup {
            startup.postponed.push((client, frame));
            if self.peers.contains_key(&client) {
                // A peer that hears nothing would stop waiting for this broker.
                self.notifier.send(client, Command::Alive { clock: 0 });
            }
            return;
        }
        match frame {
            Frame::Writes(batch) if self.store_failure.is_some() => self.refuse_all(client, &batch),
            Frame::Writes(batch) => self.handle_writes(client, &batch, now),
            Frame::Updates(batch) => self.handle_peer_updates(client, &batch, now),
            Frame::Command(command) => {
                self.handle_command(client, *command, now);
                // The command may have begun or ended a snapshot.
                self.replica.table.keeps_replaced = self.notifier.subscribers.is_any_syncing();
                self.replica.table.replaced = None;
            }
            Frame::Proposal(proposal) => self.start_round(client, proposal, now),
            Frame::RoundWrite(sent) => self.take_round_write(client, &sent, now),
            Frame::Value { request, write: Some(write) } => {
                self.take_peer_value(client, request, *write)
            }
            Frame::Value { write: None, .. } => {}
        }
    }

    #[inline]
    fn handle_writes(&mut self, client: ClientId, batch: &Batch, now: Instant) {
        let may_hold = !self.peers.is_empty();
        let tolerance_ns = self.time.tolerance_ns(client);
        for (purpose, write) in batch.writes() {
            let version @ Version { writer, sequence, .. } = write.version();
            let redated;
            let write = if tolerance_ns.is_none() && self.needs_new_date(version) {
                redated =
                    write.with_clock(self.time.read(now).max(self.replica.clock).saturating_add(1));
                redated.view()
            } else {
                write
            };
            if purpose == Purpose::ToConfirm {
                self.notifier.unconfirmed.insert((writer, sequence), client);
            }
            // Under a lock, the write to win against may be that of a round which has compared this one at a peer.
            let locks = &mut self.notifier.locks;
            let is_locked = !locks.is_empty() && locks.get(write.topic()).is_some();
            let offer = Offer {
                write,
                follows: sequence.saturating_sub(1),
                source: client,
                tolerance_ns: if is_locked { 0 } else { tolerance_ns.unwrap_or(0) },
            };
            self.replica.offer(offer, may_hold, now, &mut |table, taken| {
                self.notifier.notify(table, taken)
            });
        }
    }

    #[cold]
    fn refuse_all(&mut self, client: ClientId, batch: &Batch) {
        let Some(problem) = &self.store_failure else { return };
        for (_, write) in batch.writes() {
            let sequence = write.version().sequence;
            self.notifier.send(client, Command::Refused { sequence, problem: problem.clone() });
        }
    }

    /// Refuses writes until `store_failure` is cleared. Values are still served, and peers' updates still taken.
    pub(super) fn handle_store_failure(&mut self, problem: String, now: Instant) {
        self.fail_all_rounds(&problem, now);
        for ((_, sequence), client) in std::mem::take(&mut self.notifier.unconfirmed) {
            self.notifier.send(client, Command::Refused { sequence, problem: problem.clone() });
        }
        self.store_failure = Some(problem);
    }

    /// Whether a write from a client that has yet to learn the time is to count as made now, because its clock is
    /// wrong.
    #[cold]
    fn needs_new_date(&self, version: Version) -> bool {
        self.time.is_too_early(version.clock) && !self.replica.is_placed(version)
    }

    fn handle_peer_updates(&mut self, peer: ClientId, batch: &Batch, now: Instant) {
        let may_hold = self.is_serving();
        let Some(subscription) = self.peers.get_mut(&peer) else {
            return;
        };
        for (purpose, write) in batch.writes() {
            let Some(offer) = subscription.offer(purpose, write, peer) else { continue };
            self.replica.offer(offer, may_hold, now, &mut |table, taken| {
                self.notifier.notify(table, taken)
            });
        }
        subscription.last_heard = now;
        subscription.count_for_ack(batch);
        if let Some(ack) = subscription.take_ack() {
            self.notifier.send(peer, ack);
        }
    }

    fn handle_command(&mut self, client: ClientId, command: Command, now: Instant) {
        if let Some(subscription) = self.peers.get_mut(&client) {
            subscription.last_heard = now;
        }
        let clock = self.update_clock(now);
        let Notifier { subscribers, outgoing, .. } = &mut self.notifier;
        let table = &self.replica.table;
        match command {
            Command::Hello { topics, is_peer } => self.welcome(client, topics, is_peer, now),
            Command::Probe => self.notifier.send(client, Command::Alive { clock }),
            Command::Tolerance { tolerance_ns } => self.time.set_tolerance(client, tolerance_ns),
            Command::Ack { frames } => subscribers.acknowledge(client, frames, table, outgoing),
            Command::Sync { number } => {
                subscribers.start_snapshot(client, number, &self.replica, outgoing)
            }
            Command::Get { request, topic, disputed } => {
                let write = self.latest(&topic, disputed).map(Box::new);
                self.notifier.outgoing.push((client, Frame::Value { request, write }));
            }
            answer => self.handle_peer_answer(client, answer, now),
        }
    }

    /// A topic's latest write, as [`Command::Get`] asks for it.
    pub(super) fn latest(&self, topic: &[u8], disputed: Option<Version>) -> Option<Write> {
        match disputed.filter(|&value| self.replica.is_deleted(topic, value)) {
            Some(value) => Some(Write::tombstone_for(topic, value)),
            None => self.replica.table.get(topic).map(|write| write.to_write()),
        }
    }

    fn welcome(&mut self, client: ClientId, topics: Topics, is_peer: bool, now: Instant) {
        self.notifier.subscribers.subscribe(client, topics, is_peer);
        let welcome = Command::Welcome {
            broker: self.uuid,
            clock: self.time.read(now),
            last_sequences: self.replica.last_sequences(now),
            has_forgotten: self.replica.table.forgotten_clock > 0,
        };
        self.notifier.send(client, welcome);
        if is_peer {
            self.connect(client, now);
        }
    }

    /// Handles what a peer says about this broker's subscription to it, or about a round.
    fn handle_peer_answer(&mut self, peer: ClientId, answer: Command, now: Instant) {
        let Some(subscription) = self.peers.get_mut(&peer) else {
            return;
        };
        match answer {
            Command::Welcome { broker, clock, last_sequences, .. } => {
                subscription.open(broker, &last_sequences);
                self.follow_clock(clock, now);
                if !self.is_serving() {
                    self.skip_earlier_writes(peer, &last_sequences, now);
                }
            }
            Command::Clock { clock } => self.follow_clock(clock, now),
            Command::SyncBegin { number, topics, seen } => {
                // Even an empty table may get old values during the snapshot, from writes that have waited in a ring.
                subscription.check =
                    Some(SnapshotCheck::new(number, seen, self.replica.table.refusals, true));
                subscription.stage = Stage::Syncing(number);
                self.replica.table.reserve(topics as usize);
            }
            Command::SyncEnd { number, forgotten_clock } => {
                subscription.stage = Stage::Current;
                if let Some(check) = subscription.take_check(number) {
                    self.finish_snapshot(peer, check, forgotten_clock, now);
                }
                self.tick(now);
            }
            Command::FellBehind => {
                subscription.stage = Stage::Closed;
                self.connect(peer, now);
            }
            other => self.handle_round_command(peer, other, now),
        }
    }

    fn follow_clock(&mut self, clock: u64, now: Instant) {
        self.replica.clock = self.replica.clock.max(clock);
        self.update_clock(now);
    }

    /// Deletes the values that a peer has deleted and forgotten, and tells the subscribers.
    fn finish_snapshot(
        &mut self,
        peer: ClientId,
        check: SnapshotCheck,
        forgotten_clock: u64,
        now: Instant,
    ) {
        self.replica.release_up_to(forgotten_clock, now, &mut |table, taken| {
            self.notifier.notify(table, taken)
        });
        for tombstone in self.replica.finish_snapshot(check, forgotten_clock, now) {
            let write = tombstone.view();
            let offer = Offer { write, follows: OUT_OF_TURN, source: peer, tolerance_ns: 0 };
            let put = self.replica.put(write);
            let taken = Taken { offer, is_in_turn: false, is_after_gap: false, put };
            self.notifier.notify(&self.replica.table, taken);
        }
    }

    /// Stops waiting for the writes that a peer took before this broker started. Its snapshot covers them.
    fn skip_earlier_writes(
        &mut self,
        peer: ClientId,
        last_sequences: &[(Uuid, u64)],
        now: Instant,
    ) {
        let Notifier { subscribers, outgoing, .. } = &mut self.notifier;
        for &(writer, sequence) in last_sequences {
            let has_skipped = self.replica.skip_to(writer, sequence, now);
            if has_skipped {
                subscribers.publish_gap(writer, sequence, peer, outgoing);
            }
        }
    }
}
