//! What each movable actor has sent that may not have been received yet.
//!
//! An actor moves only once all of that has arrived. Otherwise what the actor sends from its new
//! place could overtake what it sent from here.

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};

use super::routes::Routes;
use crate::{Error, Priority, Reference};

/// The rings that a system writes.
pub(crate) trait Rings {
    /// The sequence numbers of the messages in a ring that may not have reached their receiver. Gives nothing unless
    /// the ring is open.
    fn unfinished(&mut self, link: &Reference, priority: Priority) -> Option<RangeInclusive<u64>>;
}

/// By the number of the sending actor.
#[derive(Default)]
pub(crate) struct InFlight(HashMap<u64, SentByActor>);

#[derive(Default)]
struct SentByActor {
    /// The sequence number of the actor's last message on each ring, by link and priority.
    last_on_ring: HashMap<(Reference, Priority), u64>,
    /// For these receivers a ring's progress is not enough: a message that has left the ring may
    /// still be passed on, or wait at a gate.
    movable_receivers: HashSet<Reference>,
}

/// Pruning each time that a table doubles keeps few stale entries, at a constant cost for each.
fn is_worth_pruning(entries: usize) -> bool {
    entries >= 64 && entries.is_power_of_two()
}

impl InFlight {
    fn sent_by(&mut self, actor: &Reference) -> &mut SentByActor {
        self.0.entry(actor.incarnation().worker).or_default()
    }

    #[inline]
    pub(crate) fn note_message(
        &mut self,
        rings: &mut impl Rings,
        actor: &Reference,
        ring: (Reference, Priority),
        sequence: u64,
    ) {
        let sent = self.sent_by(actor);
        let is_new_ring = sent.last_on_ring.insert(ring, sequence).is_none();
        if is_new_ring && is_worth_pruning(sent.last_on_ring.len()) {
            sent.forget_finished(rings);
        }
    }

    pub(crate) fn note_movable_receiver(
        &mut self,
        actor: &Reference,
        receiver: &Reference,
        routes: &Routes,
    ) {
        let receivers = &mut self.sent_by(actor).movable_receivers;
        if receivers.insert(receiver.clone()) && is_worth_pruning(receivers.len()) {
            receivers.retain(|receiver| routes.has(receiver));
        }
    }

    /// Has a receiver traced again, unless the receiver has ended. A trace can be lost with a system
    /// that the receiver has left.
    pub(crate) fn note_failed_trace(
        &mut self,
        actor: &Reference,
        receiver: &Reference,
        error: &Error,
        routes: &Routes,
    ) {
        if !error.is_gone() {
            self.note_movable_receiver(actor, receiver, routes);
        }
    }

    pub(crate) fn take_movable_receivers(&mut self, actor: &Reference) -> HashSet<Reference> {
        match self.0.get_mut(&actor.incarnation().worker) {
            Some(sent) => std::mem::take(&mut sent.movable_receivers),
            None => HashSet::default(),
        }
    }

    /// Whether no ring holds an unfinished message from an actor.
    pub(crate) fn are_rings_finished(&mut self, rings: &mut impl Rings, actor: &Reference) -> bool {
        let sent = self.sent_by(actor);
        sent.forget_finished(rings);
        sent.last_on_ring.is_empty()
    }

    pub(crate) fn forget(&mut self, actor: &Reference) {
        self.0.remove(&actor.incarnation().worker);
    }
}

impl SentByActor {
    /// Forgets the rings that have ended, or whose reader has finished the actor's last message.
    fn forget_finished(&mut self, rings: &mut impl Rings) {
        self.last_on_ring.retain(|(link, priority), &mut sequence| {
            // The ring that follows an outage counts from the start again. A number that this ring has not reached
            // belongs to a ring that has ended.
            rings.unfinished(link, *priority).is_some_and(|numbers| numbers.contains(&sequence))
        });
    }
}
