//! The old system's part after a move: having each sender change over to the new place, and telling the new system
//! which senders have yet to.
//!
//! A plain worker has changed over when its rings to the actor have ended, which the worker's process
//! brings about even if the worker is idle. A system has changed over when its marker comes, or the
//! news of its end.
//!
//! The old system works in *rounds*, on a timer that backs off. A round asks the systems that have not been asked yet,
//! and reports the senders that are behind if their list has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::Reference;
use crate::types::reference::{Incarnation, ProcessId};
use crate::types::wait::{Backoff, Deadline};

/// By the number that each actor had in this system.
#[derive(Default)]
pub(crate) struct Departures(BTreeMap<u64, Departure>);

pub(crate) struct Departure {
    /// The plain workers and systems that may still send to the old place, by identity.
    behind: BTreeMap<Incarnation, Sender>,
    /// The size of `behind` when the new system was last told of it.
    reported_len: Option<usize>,
    backoff: Backoff,
}

struct Sender {
    reference: Reference,
    marker: Marker,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Marker {
    Unasked,
    Asked,
    /// The marker has come, the system has ended, or the sender is a plain worker.
    NotAwaited,
}

/// A ring of the system's inbox that may still bring a message.
pub(crate) struct Ring<'a> {
    pub(crate) sender: &'a Reference,
    /// The number of the actor that the ring leads to, or of the system.
    pub(crate) to: u64,
    /// Whether the writer has closed the ring.
    pub(crate) is_retired: bool,
}

/// What the old system is to send. After a send that has worked it calls [`Departure::note_sent`]. Any other comes up
/// again in the next round.
pub(crate) enum Step {
    /// Monitor this system, and ask it to change over and answer with a marker.
    Ask(Reference),
    /// Tell the new system that these senders are behind.
    Report(Vec<Reference>),
}

/// What follows a round.
pub(crate) enum Next {
    RoundAfter(Duration),
    /// No sender is behind, and the new system has been told so.
    Forget,
}

impl Departures {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get_or_begin(
        &mut self,
        actor: u64,
        begin: impl FnOnce() -> Departure,
    ) -> &mut Departure {
        self.0.entry(actor).or_insert_with(begin)
    }

    pub(crate) fn end_round(&mut self, actor: u64) -> Next {
        let departure = self.0.get_mut(&actor).expect("the round has begun");
        if departure.reported_len == Some(0) {
            self.0.remove(&actor);
            return Next::Forget;
        }
        Next::RoundAfter(departure.backoff.next(Deadline::NEVER).unwrap_or_default())
    }

    pub(crate) fn handle_marker(&mut self, actor: u64, system: &Reference) {
        if let Some(departure) = self.0.get_mut(&actor) {
            departure.set_marker(system, Marker::NotAwaited);
        }
    }

    /// Handles the news that a system has ended, or is unreachable.
    pub(crate) fn handle_system_end(&mut self, system: &Reference) {
        for departure in self.0.values_mut() {
            departure.set_marker(system, Marker::NotAwaited);
        }
    }
}

impl Departure {
    /// Finds the senders that may have missed the commit. `askers` are the processes that have asked about the actor.
    /// The caller must read those before the rings, because a process that dies has its rings retired before it is
    /// removed from the askers.
    pub(crate) fn new<'a>(
        actor: u64,
        askers: &[ProcessId],
        rings: impl Iterator<Item = Ring<'a>>,
    ) -> Self {
        let mut behind = BTreeMap::new();
        for Ring { sender, to, is_retired } in rings {
            let may_have_route = sender.is_system()
                && (is_retired || askers.contains(&sender.incarnation().process));
            if to == actor || may_have_route {
                let marker = if sender.is_system() { Marker::Unasked } else { Marker::NotAwaited };
                behind.insert(sender.identity(), Sender { reference: sender.clone(), marker });
            }
        }
        Self { behind, reported_len: None, backoff: Backoff::new() }
    }

    /// `writers` has the identity of each sender that still has a ring to the actor itself.
    pub(crate) fn begin_round(&mut self, writers: &BTreeSet<Incarnation>) -> Vec<Step> {
        self.behind.retain(|identity, sender| {
            sender.marker != Marker::NotAwaited || writers.contains(identity)
        });
        let unasked = self.behind.values().filter(|sender| sender.marker == Marker::Unasked);
        let mut steps: Vec<_> = unasked.map(|sender| Step::Ask(sender.reference.clone())).collect();
        if self.reported_len != Some(self.behind.len()) {
            let senders = self.behind.values().map(|sender| sender.reference.clone());
            steps.push(Step::Report(senders.collect()));
        }
        steps
    }

    pub(crate) fn note_sent(&mut self, step: &Step) {
        match step {
            Step::Ask(system) => self.set_marker(system, Marker::Asked),
            Step::Report(senders) => {
                self.reported_len = Some(senders.len());
                self.backoff = Backoff::new();
            }
        }
    }

    fn set_marker(&mut self, system: &Reference, marker: Marker) {
        if let Some(sender) = self.behind.get_mut(&system.identity()) {
            sender.marker = marker;
        }
    }
}
