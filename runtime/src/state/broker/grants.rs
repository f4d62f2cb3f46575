//! A broker's part in the [rounds](super::rounds) that any broker leads: it grants locks, and takes the rounds' writes.

use std::time::{Duration, Instant};

use super::locks::Claim;
use super::{ClientId, Hub, NO_CLIENT};
use crate::state::frame::{Command, Frame, RoundTerms, RoundWrite};
use crate::state::replica::{OUT_OF_TURN, Offer, Taken};
use crate::state::table::Put;
use crate::state::write::{Uuid, Version, Write};

/// If a lock is wanted and its holder's claim is this old, the holder is reminded of the lock. Its `Unlock` may have been
/// lost, as in an outage that only the holder has noticed.
const REMINDER_DELAY: Duration = Duration::from_secs(1);

impl Hub {
    /// Handles a peer's [`Command::Lock`].
    pub(super) fn handle_lock(
        &mut self,
        leader: ClientId,
        round: u64,
        topic: &[u8],
        disputed: Option<Version>,
        brokers: &[Uuid],
        now: Instant,
    ) {
        let problem = match self.all_brokers() {
            Ok(own) if own.iter().map(|(uuid, _)| uuid).eq(brokers) => {
                let writer = self.peers[&leader].broker;
                return self
                    .claim_lock(topic, Claim { leader, writer, round, disputed, since: now });
            }
            Ok(_) => "compare-and-set needs each broker to name all others as peers".into(),
            Err(problem) => problem,
        };
        self.notifier.send(leader, Command::NotLocked { round, problem });
    }

    pub(super) fn claim_lock(&mut self, topic: &[u8], claim: Claim) {
        let now = claim.since;
        self.notifier.locks.claim(topic, claim);
        let holder = self.notifier.locks.get(topic).expect("it was just claimed").holder();
        if holder.leader != NO_CLIENT && now - holder.since >= REMINDER_DELAY {
            holder.since = now;
            let holder = *holder;
            let latest = self.latest(topic, holder.disputed);
            self.say_locked(topic, holder, latest.map(|write| write.view().version()));
        }
    }

    /// Tells the leaders of the rounds whose turn has come.
    pub(super) fn grant_locks(&mut self, now: Instant) {
        while let Some((topic, claim)) = self.notifier.locks.granted.pop_front() {
            let Claim { leader, round, disputed, .. } = claim;
            if leader == NO_CLIENT {
                self.take_lock(NO_CLIENT, round, now);
                continue;
            }
            let write = self.latest(&topic, disputed).map(Box::new);
            let latest = write.as_ref().map(|write| write.view().version());
            self.notifier.outgoing.push((leader, Frame::Value { request: round, write }));
            self.say_locked(&topic, claim, latest);
        }
    }

    fn say_locked(&mut self, topic: &[u8], claim: Claim, latest: Option<Version>) {
        let (topic, forgotten_clock) = (topic.to_vec().into(), self.replica.table.forgotten_clock);
        let locked = Command::Locked { round: claim.round, topic, latest, forgotten_clock };
        self.notifier.send(claim.leader, locked);
    }

    /// Takes the write of a round that a peer leads, and confirms or refuses it.
    pub(super) fn take_round_write(&mut self, leader: ClientId, sent: &RoundWrite, now: Instant) {
        let write = sent.write.view();
        let Version { writer, sequence, .. } = write.version();
        if let Err(problem) = self.prepare_for_round_write(leader, sent, now) {
            return self.notifier.send(leader, Command::Refused { sequence, problem });
        }
        self.notifier.unconfirmed.insert((writer, sequence), leader);
        let follows = sequence.saturating_sub(1);
        let offer = Offer { write, follows, source: leader, tolerance_ns: 0 };
        // The write is not held, or further plain writes could come before it unnoticed.
        self.replica
            .offer(offer, false, now, &mut |table, taken| self.notifier.notify(table, taken));
    }

    /// Makes sure that a round's write replaces no write that the round has not compared.
    fn prepare_for_round_write(
        &mut self,
        leader: ClientId,
        sent: &RoundWrite,
        now: Instant,
    ) -> Result<(), String> {
        if let Some(problem) = &self.store_failure {
            return Err(problem.clone());
        }
        let RoundTerms { round, compared } = sent.terms;
        let write = sent.write.view();
        let lost_lock = "an outage has cost the round its lock";
        let lock = self.notifier.locks.get(write.topic()).ok_or(lost_lock)?;
        if (lock.holder().leader, lock.holder().round) != (leader, round) {
            return Err(lost_lock.into());
        }
        let written_meanwhile = lock.written_meanwhile.take();
        if let Some(compared) = compared {
            self.replica.mark_compared(compared, now);
        }
        match written_meanwhile {
            Some(plain) if lies_between(compared, plain.view().version(), write.version()) => {
                self.put_again(&plain.view().with_clock(write.version().clock.saturating_add(1)))
            }
            _ => Ok(()),
        }
    }

    /// Puts a write whose clock has been raised, and tells the subscribers.
    fn put_again(&mut self, write: &Write) -> Result<(), String> {
        let write = write.view();
        let put = self.replica.put(write);
        if let Put::Full { limit, unit } = put {
            return Err(Put::problem(limit, unit));
        }
        let offer = Offer { write, follows: OUT_OF_TURN, source: NO_CLIENT, tolerance_ns: 0 };
        let taken = Taken { offer, is_in_turn: false, is_after_gap: false, put };
        self.notifier.notify(&self.replica.table, taken);
        Ok(())
    }
}

/// Whether a plain write is later than the one that a round has compared, and would lose to the round's own.
fn lies_between(compared: Option<Version>, plain: Version, written: Version) -> bool {
    // One write may bear another clock at each broker.
    let is_covered = |compared: Version| {
        plain <= compared
            || (plain.writer == compared.writer && plain.sequence <= compared.sequence)
    };
    plain < written && !compared.is_some_and(is_covered)
}
