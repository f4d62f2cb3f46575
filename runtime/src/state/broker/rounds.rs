//! Compare-and-set, which all brokers decide together.
//!
//! The broker that a client asks **leads** a **round**:
//!
//! 1. It takes the topic's lock at each broker, itself included, in the order of their UUIDs, so that no two rounds
//!    wait for each other. With its lock, each peer gives its latest write.
//! 2. It compares the latest of those writes. If that is as expected, it makes the new write as its own, and sends that
//!    to each peer.
//! 3. Once each peer has confirmed, it gives the locks back and reports success.
//!
//! A round needs every broker, so it needs the lock of each other round's leader, which that leader keeps until its own
//! round has ended. Two rounds therefore never overlap, even if an outage makes a peer drop a lock. A write that has
//! succeeded is at every broker, so the next round finds it as long as any of them has kept its values.
//!
//! A plain write that a peer takes under the lock may miss the comparison, and must then come after the round's write.
//! Most do by their clocks, because the round's write bears the time at which the round began. The peer raises the clock
//! of any other before it confirms. This file has the leader's part, and [`grants`](super::grants) that of the peers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::locks::Claim;
use super::{ClientId, Hub, NO_CLIENT};
use crate::state::frame::{Command, Decision, Frame, Proposal, RoundTerms, RoundWrite};
use crate::state::replica::Offer;
use crate::state::table::Put;
use crate::state::write::{Uuid, Version, Write, WriteView};

/// How long a round waits for a lock, while no other round of this broker gets one.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);

/// How long any step of a round may take. A peer may have a slow disk to wait for.
const STEP_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Rounds {
    /// Why the hub's peers may not be all the brokers that there are.
    pub(super) peer_problem: Option<String>,
    /// The rounds that this broker leads, by number.
    open: BTreeMap<u64, Round>,
    last_number: u64,
    /// The sequence number of this broker's last write.
    last_sequence: u64,
    /// The round of each write that peers have yet to confirm, by sequence number.
    by_sequence: BTreeMap<u64, u64>,
    /// When a round last had all its locks.
    last_locked: Option<Instant>,
}

impl Rounds {
    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}

struct Round {
    client: ClientId,
    proposal: Box<Proposal>,
    /// All brokers, in the order of locking. This one has the id [`NO_CLIENT`].
    brokers: Vec<(Uuid, ClientId)>,
    /// How many of those have granted their locks.
    locked: usize,
    /// The latest write that a peer has given.
    latest: Option<Write>,
    /// The new write's clock is past this: the time at which the round began, and any broker's forgotten deletions.
    least_clock: u64,
    /// The version of the new write, once that has been made.
    written: Option<Version>,
    /// The peers that have yet to confirm the new write.
    unconfirmed: Vec<ClientId>,
    /// When the present step began.
    since: Instant,
}

impl Hub {
    /// Says why this broker cannot be sure that its peers are all the brokers, or that it can.
    pub(in crate::state) fn set_peer_problem(&mut self, problem: Option<String>) {
        self.rounds.peer_problem = problem;
    }

    /// This broker and its peers, in the order of locking. Fails if it cannot take part in a round.
    pub(super) fn all_brokers(&self) -> Result<Vec<(Uuid, ClientId)>, String> {
        if let Some(problem) = self.store_failure.as_ref().or(self.rounds.peer_problem.as_ref()) {
            return Err(problem.clone());
        }
        let mut brokers: Vec<_> = self.peers.iter().map(|(&id, peer)| (peer.broker, id)).collect();
        if brokers.iter().any(|&(uuid, _)| uuid == Uuid::default()) {
            return Err("compare-and-set needs every broker, and a peer has yet to answer".into());
        }
        brokers.push((self.uuid, NO_CLIENT));
        brokers.sort_unstable();
        Ok(brokers)
    }

    pub(super) fn start_round(&mut self, client: ClientId, proposal: Box<Proposal>, now: Instant) {
        let brokers = self.all_brokers().and_then(|brokers| {
            let is_known = |uuid| brokers.iter().any(|(known, _)| known == uuid);
            if !proposal.terms.brokers.iter().all(is_known) {
                return Err("compare-and-set needs the client's brokers to be peers".into());
            }
            Ok(brokers)
        });
        let brokers = match brokers {
            Ok(brokers) => brokers,
            Err(problem) => {
                let (request, decision) = (proposal.terms.request, Decision::not_written(&problem));
                return self.notifier.send(client, Command::Decided { request, decision });
            }
        };
        self.rounds.last_number += 1;
        let number = self.rounds.last_number;
        let round = Round {
            client,
            proposal,
            brokers,
            locked: 0,
            latest: None,
            least_clock: self.update_clock(now),
            written: None,
            unconfirmed: Vec::new(),
            since: now,
        };
        self.rounds.open.insert(number, round);
        self.ask_for_lock(number, now);
        self.grant_locks(now);
    }

    fn ask_for_lock(&mut self, number: u64, now: Instant) {
        let round = &self.rounds.open[&number];
        let topic = round.proposal.write.view().topic().to_vec();
        let value = self.replica.table.get(&topic).filter(|write| write.has_value());
        let disputed = value.map(WriteView::version);
        let (_, broker) = round.brokers[round.locked];
        if broker == NO_CLIENT {
            let claim =
                Claim { leader: NO_CLIENT, writer: self.uuid, round: number, disputed, since: now };
            self.claim_lock(&topic, claim);
        } else {
            let brokers = round.brokers.iter().map(|&(uuid, _)| uuid).collect();
            let topic = topic.into();
            self.notifier.send(broker, Command::Lock { round: number, topic, disputed, brokers });
        }
    }

    /// The round with this number, if it waits for this broker's lock.
    fn round_awaiting(&mut self, broker: ClientId, number: u64) -> Option<&mut Round> {
        let round = self.rounds.open.get_mut(&number)?;
        round.brokers.get(round.locked).is_some_and(|&(_, next)| next == broker).then_some(round)
    }

    /// Takes in the write that a peer gives with its lock.
    pub(super) fn take_peer_value(&mut self, peer: ClientId, number: u64, write: Write) {
        let version = |write: &Write| write.view().version();
        if let Some(round) = self.round_awaiting(peer, number)
            && round.latest.as_ref().map(version) < Some(version(&write))
        {
            round.latest = Some(write);
        }
    }

    /// Takes in a peer's [`Command::Locked`] for a round that is open.
    fn take_peer_lock(
        &mut self,
        peer: ClientId,
        number: u64,
        latest: Option<Version>,
        forgotten_clock: u64,
        now: Instant,
    ) {
        let Some(round) = self.round_awaiting(peer, number) else { return };
        if round.latest.as_ref().map(|write| write.view().version()) < latest {
            return self.fail_round(number, "a peer could not send its value");
        }
        round.least_clock = round.least_clock.max(forgotten_clock);
        self.take_lock(peer, number, now);
    }

    pub(super) fn take_lock(&mut self, broker: ClientId, number: u64, now: Instant) {
        let Some(round) = self.round_awaiting(broker, number) else { return };
        round.locked += 1;
        round.since = now;
        if round.locked < round.brokers.len() {
            return self.ask_for_lock(number, now);
        }
        self.rounds.last_locked = Some(now);
        let round = &self.rounds.open[&number];
        let latest = self.latest_of_all(round);
        // A peer's write that is known here to be deleted counts too, or a peer might take it for a new one.
        let of_peers = round.latest.as_ref().map(|write| write.view().version());
        let compared = latest.map(WriteView::version).max(of_peers);
        match is_as_expected(latest, &round.proposal) {
            Ok(true) => self.write_proposal(number, compared, now),
            Ok(false) => self.end_round(number, Decision::Differs),
            Err(error) => self.fail_round(number, &error.to_string()),
        }
    }

    /// The latest write to a round's topic at any broker, which may be a tombstone.
    fn latest_of_all<'a>(&'a self, round: &'a Round) -> Option<WriteView<'a>> {
        let topic = round.proposal.write.view().topic();
        let of_peers = round.latest.as_ref().map(Write::view);
        let of_peers = of_peers.filter(|write| !self.replica.is_deleted(topic, write.version()));
        let writes = of_peers.into_iter().chain(self.replica.table.get(topic));
        writes.max_by_key(|write| write.version())
    }

    fn write_proposal(&mut self, number: u64, compared: Option<Version>, now: Instant) {
        let round = self.rounds.open.get_mut(&number).expect("the round is open");
        let mut least_clock = round.least_clock.max(self.replica.table.forgotten_clock);
        if let Some(compared) = compared {
            least_clock = least_clock.max(compared.clock);
            self.replica.mark_compared(compared, now);
        }
        let clock = least_clock.saturating_add(1);
        self.rounds.last_sequence += 1;
        let sequence = self.rounds.last_sequence;
        let version = Version { clock, writer: self.uuid, sequence };
        let write = round.proposal.write.view().draft().to_write(version);

        let offer = Offer {
            write: write.view(),
            follows: sequence - 1,
            source: NO_CLIENT,
            tolerance_ns: 0,
        };
        let mut put = Put::Deleted;
        self.replica.offer(offer, false, now, &mut |table, taken| {
            put = taken.put;
            self.notifier.notify(table, taken);
        });
        match put {
            Put::Applied { .. } => {}
            Put::Full { limit, unit } => {
                return self.fail_round(number, &Put::problem(limit, unit));
            }
            Put::Stale { .. } | Put::Deleted => {
                return self.fail_round(number, "the topic's value has the latest possible clock");
            }
        }

        round.written = Some(version);
        round.unconfirmed = round.brokers.iter().map(|&(_, id)| id).collect();
        round.unconfirmed.retain(|&id| id != NO_CLIENT);
        if round.unconfirmed.is_empty() {
            return self.end_round(number, Decision::Written { clock });
        }
        self.rounds.by_sequence.insert(sequence, number);
        let sent = Box::new(RoundWrite { terms: RoundTerms { round: number, compared }, write });
        for &peer in &round.unconfirmed {
            self.notifier.outgoing.push((peer, Frame::RoundWrite(sent.clone())));
        }
    }

    fn take_confirmation(&mut self, peer: ClientId, number: u64) {
        let round = self.rounds.open.get_mut(&number).expect("a listed round is open");
        round.unconfirmed.retain(|&other| other != peer);
        if let (Some(Version { clock, .. }), []) = (round.written, &round.unconfirmed[..]) {
            self.end_round(number, Decision::Written { clock });
        }
    }

    /// Handles what a peer says about a round of its own, or about one of this broker's.
    pub(super) fn handle_round_command(&mut self, peer: ClientId, command: Command, now: Instant) {
        match command {
            Command::Lock { round, topic, disputed, brokers } => {
                self.handle_lock(peer, round, &topic, disputed, &brokers, now);
            }
            Command::Unlock { round, topic } => self.notifier.locks.release(&topic, peer, round),
            Command::Locked { round, topic, .. } if !self.rounds.open.contains_key(&round) => {
                self.notifier.send(peer, Command::Unlock { round, topic });
            }
            Command::Locked { round, latest, forgotten_clock, .. } => {
                self.take_peer_lock(peer, round, latest, forgotten_clock, now);
            }
            Command::NotLocked { round, problem } => {
                self.fail_round(round, &format!("a peer says: {problem}"));
            }
            Command::Confirmed(confirmation) => {
                let listed = self.rounds.by_sequence.range(confirmation.first..);
                let confirmed = listed.take_while(|&(&sequence, _)| sequence <= confirmation.last);
                for number in confirmed.map(|(_, &number)| number).collect::<Vec<_>>() {
                    self.take_confirmation(peer, number);
                }
            }
            Command::Refused { sequence, problem } => {
                if let Some(&round) = self.rounds.by_sequence.get(&sequence) {
                    self.fail_round(round, &format!("a peer says: {problem}"));
                }
            }
            _ => {}
        }
        self.grant_locks(now);
    }

    /// Ends the rounds that need a client which has gone, and frees its locks.
    pub(super) fn leave_rounds(&mut self, client: ClientId, now: Instant) {
        self.notifier.locks.release_all(client);
        let mut failed = Vec::new();
        for (&number, round) in &mut self.rounds.open {
            if round.client == client {
                round.client = NO_CLIENT;
            }
            let count = round.brokers.len();
            round.brokers.retain(|&(_, id)| id != client);
            if round.brokers.len() < count {
                failed.push(number);
            }
        }
        for number in failed {
            self.fail_round(number, "a peer has ended or is cut off");
        }
        self.grant_locks(now);
    }

    /// Ends the rounds that have waited too long.
    pub(super) fn expire_rounds(&mut self, now: Instant) {
        let last_locked = self.rounds.last_locked;
        let is_overdue = |round: &Round| {
            let last_progress = last_locked.map_or(round.since, |last| last.max(round.since));
            now - round.since >= STEP_TIMEOUT
                || (round.written.is_none() && now - last_progress >= LOCK_TIMEOUT)
        };
        let overdue = self.rounds.open.iter().filter(|(_, round)| is_overdue(round));
        for number in overdue.map(|(&number, _)| number).collect::<Vec<_>>() {
            self.fail_round(number, "compare-and-set needs every broker, and a peer is silent");
        }
        self.grant_locks(now);
    }

    pub(super) fn fail_all_rounds(&mut self, problem: &str, now: Instant) {
        while let Some((&number, _)) = self.rounds.open.last_key_value() {
            self.fail_round(number, problem);
        }
        self.grant_locks(now);
    }

    fn fail_round(&mut self, number: u64, problem: &str) {
        let Some(round) = self.rounds.open.get(&number) else { return };
        let decision = match round.written {
            Some(_) => Decision::perhaps_written(problem),
            None => Decision::not_written(problem),
        };
        self.end_round(number, decision);
    }

    /// Gives a round's locks back, and answers its client.
    fn end_round(&mut self, number: u64, decision: Decision) {
        let round = self.rounds.open.remove(&number).expect("the round is open");
        if let Some(version) = round.written {
            self.rounds.by_sequence.remove(&version.sequence);
        }
        let topic = round.proposal.write.view().topic();
        for &(_, broker) in round.brokers.iter().take(round.locked + 1) {
            if broker == NO_CLIENT {
                self.notifier.locks.release(topic, NO_CLIENT, number);
            } else {
                let topic = topic.to_vec().into();
                self.notifier.send(broker, Command::Unlock { round: number, topic });
            }
        }
        if round.client != NO_CLIENT {
            // Subscribers have the write in their rings before its client relies on it.
            self.flush();
            let request = round.proposal.terms.request;
            self.notifier.send(round.client, Command::Decided { request, decision });
        }
    }
}

fn is_as_expected(latest: Option<WriteView<'_>>, proposal: &Proposal) -> crate::Result<bool> {
    Ok(match (latest.filter(|write| write.has_value()), &proposal.terms.expected) {
        (None, None) => true,
        (Some(value), Some(expected)) => match value.blob {
            Some(blob) => blob.len() == expected.len() && blob.bytes()? == &expected[..],
            None => value.payload() == &expected[..],
        },
        _ => false,
    })
}
