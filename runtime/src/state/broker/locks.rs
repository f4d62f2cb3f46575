//! The locks by which [rounds](super::rounds) on one topic take turns. Plain writes ignore them.

use std::collections::{BTreeMap, VecDeque};

use super::ClientId;
use crate::state::write::Version;

/// A round's wish for a topic's lock.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    /// The peer that leads the round, or [`NO_CLIENT`](super::NO_CLIENT) for this broker.
    pub(super) leader: ClientId,
    pub(super) round: u64,
    /// The leader's version of the topic.
    pub(super) disputed: Option<Version>,
}

#[derive(Default)]
pub(super) struct Locks {
    /// No queue is empty, and the first claim of each holds the lock.
    queues: BTreeMap<Box<[u8]>, VecDeque<Claim>>,
    /// The claims that have got their locks, and whose leaders the caller must tell.
    pub(super) granted: VecDeque<(Box<[u8]>, Claim)>,
}

impl Locks {
    pub(super) fn claim(&mut self, topic: &[u8], claim: Claim) {
        let queue = self.queues.entry(topic.into()).or_default();
        queue.push_back(claim);
        if queue.len() == 1 {
            self.granted.push_back((topic.into(), claim));
        }
    }

    /// Drops a round's claim, if it has one, whether that holds the lock or waits.
    pub(super) fn release(&mut self, topic: &[u8], leader: ClientId, round: u64) {
        let is_it = |claim: &Claim| (claim.leader, claim.round) == (leader, round);
        let Some(queue) = self.queues.get_mut(topic) else { return };
        let Some(place) = queue.iter().position(is_it) else { return };
        queue.remove(place);
        self.granted.retain(|(_, claim)| !is_it(claim));
        match queue.front() {
            Some(&next) if place == 0 => self.granted.push_back((topic.into(), next)),
            Some(_) => {}
            None => _ = self.queues.remove(topic),
        }
    }

    /// Drops all claims of a leader that has gone.
    pub(super) fn release_all(&mut self, leader: ClientId) {
        let mut claims = Vec::new();
        for (topic, queue) in &self.queues {
            let own = queue.iter().filter(|claim| claim.leader == leader);
            claims.extend(own.map(|claim| (topic.clone(), claim.round)));
        }
        for (topic, round) in claims {
            self.release(&topic, leader, round);
        }
    }
}
