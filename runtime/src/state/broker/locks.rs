//! The locks by which [rounds](super::rounds) on one topic take turns. A plain write does not wait for a lock, but the lock
//! remembers it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use super::ClientId;
use crate::state::write::{Uuid, Version, Write, WriteView};

/// A round's wish for a topic's lock.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    /// The peer that leads the round, or [`NO_CLIENT`](super::NO_CLIENT) for this broker.
    pub(super) leader: ClientId,
    /// The leader's UUID, which the round's write bears.
    pub(super) writer: Uuid,
    pub(super) round: u64,
    /// The leader's version of the topic.
    pub(super) disputed: Option<Version>,
    /// When the claim came or, if later, when its leader was last reminded of it.
    pub(super) since: Instant,
}

#[derive(Default)]
pub(super) struct Lock {
    /// There is at least one, and the first holds the lock.
    claims: VecDeque<Claim>,
    /// The topic's latest plain write since the holder got the lock. The holder may not know of that write.
    pub(super) written_meanwhile: Option<Write>,
}

impl Lock {
    pub(super) fn holder(&mut self) -> &mut Claim {
        self.claims.front_mut().expect("a lock has a claim")
    }
}

#[derive(Default)]
pub(super) struct Locks {
    by_topic: BTreeMap<Box<[u8]>, Lock>,
    /// The claims that have got their locks, and whose leaders the caller must tell.
    pub(super) granted: VecDeque<(Box<[u8]>, Claim)>,
}

impl Locks {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_topic.is_empty()
    }

    pub(super) fn get(&mut self, topic: &[u8]) -> Option<&mut Lock> {
        self.by_topic.get_mut(topic)
    }

    pub(super) fn claim(&mut self, topic: &[u8], claim: Claim) {
        let lock = self.by_topic.entry(topic.into()).or_default();
        lock.claims.push_back(claim);
        if lock.claims.len() == 1 {
            self.granted.push_back((topic.into(), claim));
        }
    }

    /// Takes note of a write that has become its topic's latest.
    #[cold]
    pub(super) fn note_write(&mut self, write: WriteView<'_>) {
        if let Some(lock) = self.get(write.topic())
            && lock.holder().writer != write.version().writer
        {
            lock.written_meanwhile = Some(write.to_stored());
        }
    }

    /// Drops a round's claim, if it has one, whether that holds the lock or waits.
    pub(super) fn release(&mut self, topic: &[u8], leader: ClientId, round: u64) {
        let is_it = |claim: &Claim| (claim.leader, claim.round) == (leader, round);
        let Some(lock) = self.by_topic.get_mut(topic) else { return };
        let Some(place) = lock.claims.iter().position(is_it) else { return };
        lock.claims.remove(place);
        self.granted.retain(|(_, claim)| !is_it(claim));
        match lock.claims.front() {
            Some(&next) if place == 0 => {
                lock.written_meanwhile = None;
                self.granted.push_back((topic.into(), next));
            }
            Some(_) => {}
            None => _ = self.by_topic.remove(topic),
        }
    }

    /// Drops all claims of a leader that has gone.
    pub(super) fn release_all(&mut self, leader: ClientId) {
        let mut claims = Vec::new();
        for (topic, lock) in &self.by_topic {
            let own = lock.claims.iter().filter(|claim| claim.leader == leader);
            claims.extend(own.map(|claim| (topic.clone(), claim.round)));
        }
        for (topic, round) in claims {
            self.release(&topic, leader, round);
        }
    }
}
