//! The new system's part after a move: keeping each sender's order.
//!
//! After a move, a sender's older messages still come by way of the old system, while its newer ones come directly. So
//! a direct message waits at the actor's *gate* until the old system has passed on all that the same sender had sent to
//! the old place. The news of that sender's end waits too.
//!
//! An outage, seen by either system, ends the waiting early. A message that is passed on after that
//! may have been overtaken, and is then dropped.
//!
//! If the outage comes before the old system's word, the copy is *in doubt*. It may be all that is left of the actor,
//! so it stays. The original may be running on, so the copy does not start.

use std::collections::{BTreeMap, BTreeSet};

use crate::types::reference::Incarnation;
use crate::{Reason, Reference};

/// What may have to wait at a gate: a message, or the news of a worker's end.
pub(crate) trait Item {
    /// The worker that has sent the message, or has ended.
    fn worker(&self) -> &Reference;
}

/// `C` is the type of a connection.
pub(crate) struct Gates<T, C> {
    /// By the number of the copy that each gate is for.
    gates: BTreeMap<u64, Gate<T, C>>,
    /// The copies that are in doubt, by number. Their gates are gone.
    doubts: BTreeMap<u64, Source>,
}

/// The offer that a copy was made from.
#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) original: Reference,
    pub(crate) attempt: u64,
}

impl Source {
    pub(crate) fn system(&self) -> Reference {
        self.original.reply_address()
    }
}

/// A sender here is a plain worker or a whole system, because all actors of a system share its rings.
struct Gate<T, C> {
    source: Source,
    /// The connection to the old system when the copy was made, if there was one.
    connection: Option<C>,
    /// Whether the old system has said that it has committed the move.
    is_committed: bool,
    /// The senders whose older messages may still come by way of the old system, so that their direct ones must wait.
    /// `None` until the old system has sent the list, and until then every sender must wait.
    behind: Option<BTreeSet<Incarnation>>,
    /// The senders from which something has come directly, and been let through.
    ahead: BTreeSet<Incarnation>,
    /// The items that wait, in the order of their arrival.
    held: Vec<T>,
}

/// What the new system is to do. Copies are given by number.
pub(crate) enum Step<T> {
    /// Admit an item that has waited.
    Release(T),
    /// The gate is gone: senders in this system may deliver to the mailbox, and the actor may move again.
    Open(u64),
    /// Have the copy decide, with no word from its old system. A copy that then starts counts its move as broken.
    Decide(u64),
    /// The copy is in doubt. Repeat its acceptance now and then, for as long as [`Gates::doubt`] says so.
    Inquire(u64),
    /// Warn that messages to the actor may be lost.
    CountBroken(u64),
    /// Monitor an old system again.
    Monitor(Reference),
}

fn sender_of(worker: &Reference) -> Incarnation {
    Incarnation { worker: worker.inbox_number(), ..worker.incarnation() }
}

impl<T, C> Default for Gates<T, C> {
    fn default() -> Self {
        Self { gates: BTreeMap::new(), doubts: BTreeMap::new() }
    }
}

impl<T: Item, C> Gates<T, C> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.gates.is_empty()
    }

    pub(crate) fn doubt(&self, copy: u64) -> Option<&Source> {
        self.doubts.get(&copy)
    }

    pub(crate) fn doubt_count(&self) -> usize {
        self.doubts.len()
    }

    /// Has a copy that is in doubt decide by its entry after all.
    pub(crate) fn end_doubt(&mut self, copy: u64) -> Vec<Step<T>> {
        self.doubts.remove(&copy).map(|_| Step::Decide(copy)).into_iter().collect()
    }

    /// Adds the gate for a new copy. The caller must monitor the old system, and report its end.
    pub(crate) fn add(
        &mut self,
        copy: u64,
        original: Reference,
        attempt: u64,
        connection: Option<C>,
    ) {
        let gate = Gate {
            source: Source { original, attempt },
            connection,
            is_committed: false,
            behind: None,
            ahead: BTreeSet::new(),
            held: Vec::new(),
        };
        self.gates.insert(copy, gate);
    }

    /// Gives back an item that has come directly, unless the item must wait.
    pub(crate) fn pass(&mut self, actor: u64, item: T) -> Option<T> {
        let Some(gate) = self.gates.get_mut(&actor) else {
            return Some(item);
        };
        let sender = sender_of(item.worker());
        if gate.behind.as_ref().is_none_or(|behind| behind.contains(&sender)) {
            gate.held.push(item);
            return None;
        }
        gate.ahead.insert(sender);
        Some(item)
    }

    /// Whether a message that was passed on may have been overtaken: the gate has already let its sender's direct
    /// messages through, or the gate is gone.
    pub(crate) fn is_late(&self, actor: u64, from: &Reference) -> bool {
        self.gates.get(&actor).is_none_or(|gate| gate.ahead.contains(&sender_of(from)))
    }

    /// Handles the old system's word to a copy, before the copy itself does.
    pub(crate) fn handle_decide(&mut self, copy: u64, is_committed: bool) -> Vec<Step<T>> {
        if self.doubts.remove(&copy).is_some() && is_committed {
            return vec![Step::CountBroken(copy)];
        }
        if !is_committed {
            // Nothing will be passed on that the gate must wait for.
            return self.handle_behind(copy, &[]);
        }
        if let Some(gate) = self.gates.get_mut(&copy) {
            gate.is_committed = true;
        }
        Vec::new()
    }

    /// Handles the list of the senders that are still behind. An empty one removes the gate.
    pub(crate) fn handle_behind(&mut self, actor: u64, senders: &[Reference]) -> Vec<Step<T>> {
        let Some(gate) = self.gates.get_mut(&actor) else {
            return Vec::new();
        };
        let behind = gate.behind.insert(senders.iter().map(Reference::identity).collect());
        let mut steps = Vec::new();
        for item in gate.held.extract_if(.., |item| !behind.contains(&sender_of(item.worker()))) {
            gate.ahead.insert(sender_of(item.worker()));
            steps.push(Step::Release(item));
        }
        if senders.is_empty() {
            self.gates.remove(&actor);
            steps.push(Step::Open(actor));
        }
        steps
    }

    /// Handles the news that a system has ended, or is unreachable.
    pub(crate) fn handle_system_end(
        &mut self,
        system: &Reference,
        reason: &Reason,
        is_up: impl Fn(&C) -> bool,
    ) -> Vec<Step<T>> {
        let gates = self.gates.iter().filter(|(_, gate)| gate.source.system() == *system);
        let copies: Vec<u64> = gates.map(|(&copy, _)| copy).collect();
        let mut steps = Vec::new();
        if *reason != Reason::Unreachable {
            let unanswered = self.doubts.extract_if(.., |_, source| source.system() == *system);
            steps.extend(unanswered.map(|(copy, _)| Step::Decide(copy)));
        }
        for copy in copies {
            let Gate { source, connection, is_committed, .. } = &self.gates[&copy];
            // This news is of an outage before the offer. The original sees no hang-up and may commit, so the copy
            // must stay.
            if *reason == Reason::Unreachable && connection.as_ref().is_some_and(&is_up) {
                steps.push(Step::Monitor(system.clone()));
                continue;
            }
            if *is_committed {
                steps.push(Step::CountBroken(copy));
            } else if *reason == Reason::Unreachable {
                self.doubts.insert(copy, source.clone());
                steps.push(Step::Inquire(copy));
            } else {
                steps.push(Step::Decide(copy));
            }
            steps.extend(self.handle_behind(copy, &[]));
        }
        steps
    }
}
