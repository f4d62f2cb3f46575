//! An actor's own part in a move, as the original or as the copy.
//!
//! ```text
//!                       the original                                 the copy
//!
//! Settled --> Deferred <--> Draining --> Offered --> Left        Unstarted --> Settled
//!    ^           |             |            |                        |
//!    +-----------+-------------+------------+  given up              +--> discarded
//! ```

use std::time::Instant;

use crate::Reference;

pub(crate) const NOT_EXPORTED: &str = "its name must be exported by the bridges of both hosts";
const NO_DESTINATION: &str = "the destination has ended, or is unreachable";

#[derive(Debug, Default)]
pub(crate) enum Phase {
    /// The actor is in no move.
    #[default]
    Settled,
    Leaving(Plan),
    /// The move is committed, and the original is about to end.
    Left,
    /// A copy that has yet to decide. `is_committed` is the old system's word, once that has come.
    Unstarted {
        is_committed: bool,
    },
}

#[derive(Debug)]
pub(crate) struct Plan {
    /// The system to move to.
    pub(crate) destination: Reference,
    pub(crate) deadline: Instant,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// The actor runs on for now, because its last move is not over or it waits for a future.
    Deferred,
    /// The actor takes no messages, and waits for its calls to end and for its messages to arrive.
    Draining,
    /// `attempt` tells the answer to this offer from a late answer to an earlier one.
    Offered { attempt: u64 },
}

/// A request to move.
pub(crate) struct Request {
    pub(crate) destination: Reference,
    pub(crate) deadline: Instant,
    pub(crate) is_movable: bool,
    /// Whether the destination is the system that the actor is in.
    pub(crate) is_there_already: bool,
}

/// What to do with a [`Request`].
pub(crate) enum Response {
    /// Keep the caller waiting, and [check](Phase::handle_check) until the move is over.
    Begin,
    /// Bring the request again once the copy has started.
    Postpone,
    Confirm,
    Refuse(&'static str),
}

/// What an actor that is leaving finds at each check.
pub(crate) struct Facts {
    /// Whether the gate of the actor's last move is still there.
    pub(crate) has_gate: bool,
    pub(crate) awaits_future: bool,
    pub(crate) is_destination_found: bool,
    /// Whether the destination is on another host, which the actor's domain does not reach.
    pub(crate) is_destination_barred: bool,
    /// Whether an offer was made, and the connection that carried it has hung up since.
    pub(crate) has_hung_up: bool,
}

/// The destination's answer to an offer.
pub(crate) struct Acceptance {
    pub(crate) attempt: u64,
    /// The copy that the destination has made, or why there is none.
    pub(crate) copy: Result<Reference, String>,
    /// Whether the copy's name came through the bridges.
    pub(crate) is_exported: bool,
    /// As in [`Facts`].
    pub(crate) has_hung_up: bool,
}

/// What the original is to do next.
#[derive(Debug)]
pub(crate) enum Step {
    Wait,
    /// Send the traces that are due, and then call [`Phase::handle_traces`].
    Trace,
    /// Send the offer, and then call [`Phase::handle_offer`]. With no connection just now, wait instead.
    Offer,
    /// Switch the actor's entry to this copy, and then call [`Phase::handle_commit`].
    Commit(Reference),
    /// Pass the mailbox on to this copy, tell the copy to decide, answer the caller, and end.
    HandOver(Reference),
    /// Tell this copy that no commit will come for it.
    Dismiss(Reference),
    /// Dismiss the copy if there is one, refuse the caller, and run on.
    GiveUp {
        problem: String,
        copy: Option<Reference>,
    },
}

/// What the copy is to do next.
#[derive(Debug)]
pub(crate) enum CopyStep {
    Ignore,
    /// See whether the actor's entry names the copy, and then call [`Phase::handle_entry`].
    ReadEntry,
    /// Make the entry anew, and then call [`Phase::handle_entry`] as if it had been there.
    ClaimEntry,
    /// The move `is_broken` if the old system's word has not come, and so the mailbox may not have either.
    Start {
        is_broken: bool,
    },
    Discard,
}

impl Phase {
    #[inline]
    pub(crate) fn takes_inputs(&self) -> bool {
        matches!(self, Self::Settled | Self::Leaving(Plan { stage: Stage::Deferred, .. }))
    }

    /// Whether the actor's state may exist in another system too, so that no handler may run.
    pub(crate) fn may_have_copy(&self) -> bool {
        match self {
            Self::Settled => false,
            Self::Leaving(plan) => matches!(plan.stage, Stage::Offered { .. }),
            Self::Left | Self::Unstarted { .. } => true,
        }
    }

    pub(crate) fn is_unstarted_copy(&self) -> bool {
        matches!(self, Self::Unstarted { .. })
    }

    pub(crate) fn plan(&self) -> Option<&Plan> {
        if let Self::Leaving(plan) = self { Some(plan) } else { None }
    }
}

/// The original's events.
impl Phase {
    pub(crate) fn handle_request(&mut self, request: Request) -> Response {
        let Request { destination, deadline, is_movable, is_there_already } = request;
        if self.is_unstarted_copy() {
            Response::Postpone
        } else if !matches!(self, Self::Settled) || !is_movable {
            Response::Refuse("it is moving already, or cannot move")
        } else if is_there_already {
            Response::Confirm
        } else {
            *self = Self::Leaving(Plan { destination, deadline, stage: Stage::Deferred });
            Response::Begin
        }
    }

    pub(crate) fn handle_check(&mut self, facts: &Facts, now: Instant) -> Step {
        let Self::Leaving(plan) = self else {
            return Step::Wait;
        };
        if !matches!(plan.stage, Stage::Offered { .. }) {
            let must_defer = facts.has_gate || facts.awaits_future;
            plan.stage = if must_defer { Stage::Deferred } else { Stage::Draining };
        }
        match plan.obstacle(facts, now) {
            // A copy that is still being made is dismissed when its acceptance comes.
            Some(problem) => self.give_up(problem, None),
            None if plan.stage == Stage::Draining => Step::Trace,
            None => Step::Wait,
        }
    }

    /// `has_calls` counts traces too, and those that could not be sent. `has_delivered` says whether the rings have
    /// delivered all that the actor sent.
    pub(crate) fn handle_traces(&self, has_calls: bool, has_delivered: bool) -> Step {
        if !has_calls && has_delivered { Step::Offer } else { Step::Wait }
    }

    /// `sent` has the number of the attempt, or why the offer could not be made.
    pub(crate) fn handle_offer(&mut self, sent: Result<u64, String>) -> Step {
        let Self::Leaving(plan) = self else {
            unreachable!("only an actor that is leaving makes an offer");
        };
        match sent {
            Ok(attempt) => {
                plan.stage = Stage::Offered { attempt };
                Step::Wait
            }
            Err(problem) => self.give_up(&problem, None),
        }
    }

    pub(crate) fn handle_acceptance(&mut self, acceptance: Acceptance) -> Step {
        let Acceptance { attempt, copy, is_exported, has_hung_up } = acceptance;
        if self.plan().is_none_or(|plan| plan.stage != Stage::Offered { attempt }) {
            // The attempt that this answers has been given up.
            return copy.map_or(Step::Wait, Step::Dismiss);
        }
        match copy {
            // The destination drops its copy when it loses the connection to this process.
            Ok(copy) if has_hung_up => self.give_up(NO_DESTINATION, Some(copy)),
            Ok(copy) if !is_exported => self.give_up(NOT_EXPORTED, Some(copy)),
            Ok(copy) => Step::Commit(copy),
            Err(problem) => self.give_up(&problem, None),
        }
    }

    pub(crate) fn handle_commit(&mut self, copy: Reference, switched: Result<(), String>) -> Step {
        match switched {
            Ok(()) => {
                *self = Self::Left;
                Step::HandOver(copy)
            }
            Err(problem) => self.give_up(&problem, Some(copy)),
        }
    }

    fn give_up(&mut self, problem: &str, copy: Option<Reference>) -> Step {
        *self = Self::Settled;
        Step::GiveUp { problem: problem.into(), copy }
    }
}

/// The copy's events.
impl Phase {
    /// `is_committed` is false if the old system has given up, and also if it has ended without a word.
    pub(crate) fn handle_decide(&mut self, is_committed: bool) -> CopyStep {
        if !self.is_unstarted_copy() {
            return CopyStep::Ignore;
        }
        *self = Self::Unstarted { is_committed };
        CopyStep::ReadEntry
    }

    pub(crate) fn handle_entry(&mut self, names_copy: bool) -> CopyStep {
        let is_committed = matches!(self, Self::Unstarted { is_committed: true });
        if names_copy {
            *self = Self::Settled;
            CopyStep::Start { is_broken: !is_committed }
        } else if is_committed {
            // The entry has been deleted since the commit. The original has ended, so the copy is all that is left.
            CopyStep::ClaimEntry
        } else {
            CopyStep::Discard
        }
    }
}

impl Plan {
    /// Why the move must be given up, if it must.
    fn obstacle(&self, facts: &Facts, now: Instant) -> Option<&'static str> {
        if now >= self.deadline {
            Some(self.reason_for_timeout(facts))
        } else if facts.has_hung_up || !facts.is_destination_found {
            // After a hang-up the offer, or its answer, may have been lost in an outage that is over by now.
            Some(NO_DESTINATION)
        } else if facts.is_destination_barred {
            Some("an actor in the domain local stays on its host")
        } else {
            None
        }
    }

    fn reason_for_timeout(&self, facts: &Facts) -> &'static str {
        match self.stage {
            Stage::Deferred if facts.awaits_future => {
                "a future that it waits for did not end in time"
            }
            Stage::Deferred => "a sender has not followed its last move in time: is it stopped?",
            Stage::Draining => {
                "its calls did not end, or its messages were not received, in time: is a receiver stopped or unreachable?"
            }
            Stage::Offered { .. } => "the destination did not answer in time",
        }
    }
}
