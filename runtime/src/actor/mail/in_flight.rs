//! What each movable actor has sent that may not have been received yet.
//!
//! An actor moves only once all of that has arrived. Otherwise what the actor sends from its new
//! place could overtake what it sent from here.
//!
//! An outage ends a ring, but the receiver may still have its messages to read. So the actor waits for the outage to
//! end, and then for the receiver to finish any message of the next ring, which is read after the old one. If there is
//! no such message, the system sends a **barrier**, which no program sees.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::routes::Routes;
use crate::{Error, Priority, Reason, Reference};

/// How long an unreachable receiver holds up an actor's moves. A host that has gone for good must not do so for ever.
pub(crate) const LONGEST_OUTAGE: Duration = Duration::from_secs(120);

/// A link's receiver, and a priority.
type Ring = (Reference, Priority);

/// The rings that a system writes.
pub(crate) trait Rings {
    fn state(&mut self, link: &Reference, priority: Priority) -> RingState;
}

/// The numbers count the messages of the latest ring. The ring that follows an outage counts from the start again.
pub(crate) enum RingState {
    /// The ring has had at least one message. Nothing can overtake those that are `finished`.
    Open { finished: u64, sent: u64 },
    /// The receiver is unreachable.
    CutOff { finished: u64 },
    /// The receiver is in reach, and has been sent nothing since its last ring ended.
    Unused { finished: u64 },
    /// The receiver has ended.
    Ended,
}

/// Whether an error says that a worker is unreachable, and so may be alive.
pub(crate) fn is_outage(error: &Error) -> bool {
    matches!(
        error,
        Error::Unreachable { .. } | Error::Unanswered { reason: Reason::Unreachable, .. }
    )
}

/// By the number of the sending actor.
#[derive(Default)]
pub(crate) struct InFlight(HashMap<u64, SentByActor>);

#[derive(Default)]
struct SentByActor {
    /// The sequence number of the actor's last message on each ring, by link and priority.
    last_on_ring: HashMap<Ring, u64>,
    /// For these receivers a ring's progress is not enough: a message that has left the ring may
    /// still be passed on, or wait at a gate.
    movable_receivers: HashSet<Reference>,
    /// When a move first found each receiver unreachable, since the actor last sent to that receiver.
    cut_off_since: HashMap<Reference, Instant>,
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
        ring: Ring,
        sequence: u64,
    ) {
        let sent = self.sent_by(actor);
        sent.cut_off_since.remove(&ring.0);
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
        let sent = self.sent_by(actor);
        sent.cut_off_since.remove(receiver);
        let receivers = &mut sent.movable_receivers;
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
        now: Instant,
    ) {
        let sent = self.sent_by(actor);
        if !error.is_gone() || (is_outage(error) && sent.waits_for_outage(receiver, now)) {
            sent.movable_receivers.insert(receiver.clone());
        }
    }

    pub(crate) fn take_movable_receivers(&mut self, actor: &Reference) -> HashSet<Reference> {
        match self.0.get_mut(&actor.incarnation().worker) {
            Some(sent) => std::mem::take(&mut sent.movable_receivers),
            None => HashSet::default(),
        }
    }

    /// Gives `None` if no ring holds an unfinished message from an actor, and otherwise the rings that need a barrier.
    pub(crate) fn check_rings(
        &mut self,
        rings: &mut impl Rings,
        actor: &Reference,
        now: Instant,
    ) -> Option<Vec<Ring>> {
        let sent = self.sent_by(actor);
        sent.forget_finished(rings);
        let mut unused = Vec::new();
        for ring in Vec::from_iter(sent.last_on_ring.keys().cloned()) {
            match rings.state(&ring.0, ring.1) {
                RingState::CutOff { .. } if !sent.waits_for_outage(&ring.0, now) => {
                    sent.last_on_ring.remove(&ring);
                }
                RingState::Unused { .. } => unused.push(ring),
                _ => {}
            }
        }
        (!sent.last_on_ring.is_empty()).then_some(unused)
    }

    /// Forgets the messages that a ring's reader had finished when the ring ended. The link itself is about to.
    pub(crate) fn note_finished(&mut self, ring: &Ring, finished: u64) {
        for sent in self.0.values_mut() {
            if sent.last_on_ring.get(ring).is_some_and(|&sequence| sequence <= finished) {
                sent.last_on_ring.remove(ring);
            }
        }
    }

    pub(crate) fn forget(&mut self, actor: &Reference) {
        self.0.remove(&actor.incarnation().worker);
    }
}

impl SentByActor {
    /// Forgets the rings whose reader has ended, or has finished the actor's last message or one of a later ring.
    fn forget_finished(&mut self, rings: &mut impl Rings) {
        self.last_on_ring.retain(|(link, priority), &mut sequence| {
            match rings.state(link, *priority) {
                RingState::Open { finished, sent } => finished < sequence.min(sent),
                RingState::CutOff { finished } | RingState::Unused { finished } => {
                    finished < sequence
                }
                RingState::Ended => false,
            }
        });
    }

    /// Whether a receiver that is unreachable still holds the move up.
    fn waits_for_outage(&mut self, receiver: &Reference, now: Instant) -> bool {
        now - *self.cut_off_since.entry(receiver.clone()).or_insert(now) < LONGEST_OUTAGE
    }
}
