//! The life of a link, as its sender sees it.
//!
//! ```text
//!           a ring is made             a ring ends, or the receiver is missing
//! Opening ------------------> Open ---------------------------------------------> Ended
//!    ^                                                                              |
//!    +------------------ the receiver has moved, or was only cut off ---------------+
//! ```
//!
//! [`Control::next_step`] is the table of transitions. A broken ring is no end of its link: the sender drops that
//! ring, reports it, and makes another.

use super::{Control, Io};
use crate::{Error, Progress, Reference};

/// Why a ring will not be read any more.
#[derive(Clone, Debug)]
pub(crate) enum End {
    Closed,
    Died,
    Unreachable,
    /// The receiver's process was not found. One that this process has never met may be only out of reach.
    Absent,
    Broken(Box<str>),
    /// The receiver has this other layout version.
    Version(u32),
    /// What was written is passed on to there.
    Moved(Reference),
}

impl End {
    /// Whether the receiver may be alive all the same.
    pub(crate) fn is_cut_off(&self) -> bool {
        matches!(self, Self::Unreachable | Self::Absent)
    }

    /// What tells a sender of this end.
    pub(crate) fn to_error(&self, receiver: &Reference, progress: Progress) -> Error {
        let (to, progress) = (receiver.clone(), Box::new(progress));
        match *self {
            Self::Version(theirs) => {
                Error::Version { peer: to.entry_name().as_str().into(), theirs }
            }
            Self::Unreachable => Error::Unreachable { peer: to, progress: Some(progress) },
            Self::Died | Self::Absent => Error::Ended { to, died: true, progress },
            Self::Closed | Self::Broken(_) | Self::Moved(_) => {
                Error::Ended { to, died: false, progress }
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum LinkState {
    /// The link has no ring, so no message is in doubt.
    Opening,
    /// It has a ring for at least one priority.
    Open,
    /// Its rings are gone.
    Ended(End),
}

/// How the sender has chosen the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Naming {
    Reference,
    /// By a name, which still leads to this link.
    Name,
    /// By a name whose holder's end has been reported, so that the name is to be looked up again.
    FormerName,
}

/// What the table needs to know of a link.
#[derive(Debug)]
pub(crate) struct LinkFacts<'a> {
    pub(crate) state: LinkState,
    pub(crate) receiver: &'a Reference,
    pub(crate) naming: Naming,
    /// Whether the sender has dropped messages for this receiver.
    pub(crate) has_dropped: bool,
    /// Whether messages were sent that the receiver has not finished.
    pub(crate) has_doubt: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinkEvent {
    /// A send begins.
    Send,
    /// A new ring has been offered to the receiver's process, or must wait for room in the socket.
    Offered,
    /// No ring could be offered, because the receiver's process is not there.
    NotFound,
    /// The same, for a process that is known to be cut off.
    Unreachable,
}

/// What the sender is to do. To *report* is to fail with the link's [end](End::to_error).
#[derive(Debug)]
pub(crate) enum LinkStep {
    GoOn,
    /// Fail with the error that came with the event.
    Fail,
    /// Give up the rings. The next event is a `Send`.
    End(End),
    /// Look the name up again, and go on with the link to its holder.
    FollowName,
    /// Start opening anew, towards where the receiver is now.
    FollowMove {
        to: Reference,
        reports: bool,
    },
    /// Start opening anew, and have the next send by name look that name up again.
    Reopen {
        reports: bool,
    },
    /// Report, and stay ended. If a name has led here, the next send looks it up again.
    Report,
}

impl<I: Io> Control<'_, I> {
    pub(crate) fn next_step(&self, link: &LinkFacts<'_>, event: LinkEvent) -> LinkStep {
        use {LinkEvent as Event, LinkState as State};

        // Only after the offer: either the receiver's old system finds the ring, or we find the move.
        if event != Event::Send
            && let Some(moved) = self.relocate(link.receiver)
        {
            return LinkStep::End(End::Moved(moved));
        }
        match (&link.state, event) {
            (State::Ended(end), _) => self.after_end(link, end),
            (State::Opening | State::Open, Event::Send | Event::Offered) => LinkStep::GoOn,
            (State::Opening, Event::NotFound) => without_receiver(link),
            (State::Opening, Event::Unreachable) => self.out_of_reach(link),
            // The event's own error knows nothing of what the link's other rings leave in doubt.
            (State::Open, Event::NotFound) => LinkStep::End(End::Died),
            (State::Open, Event::Unreachable) => LinkStep::End(End::Unreachable),
        }
    }

    fn after_end(&self, link: &LinkFacts<'_>, end: &End) -> LinkStep {
        if end.is_cut_off() {
            self.note_last_place(link.receiver);
        }
        if let End::Moved(to) = end
            && to == link.receiver
        {
            return LinkStep::FollowMove { to: to.clone(), reports: false };
        }
        if let Some(to) = self.relocate(link.receiver) {
            // The receiver's old process has gone, which is news only if messages were left there.
            return LinkStep::FollowMove { to, reports: link.has_doubt };
        }
        if end.is_cut_off() {
            // An outage that is over, and left nothing in doubt, is no news.
            return LinkStep::Reopen {
                reports: link.has_doubt || !self.0.is_in_reach(link.receiver),
            };
        }
        if link.naming == Naming::FormerName { LinkStep::FollowName } else { LinkStep::Report }
    }

    /// A name goes on to another holder, if it has one by now.
    fn out_of_reach(&self, link: &LinkFacts<'_>) -> LinkStep {
        let name = link.receiver.address().filter(|_| link.naming != Naming::Reference);
        match name.and_then(|name| self.0.holder(name)) {
            Some(holder) if holder != *link.receiver => LinkStep::FollowName,
            _ => LinkStep::Fail,
        }
    }
}

/// For a link that has no ring. A sender that has dropped messages must hear of its receiver's end, once.
fn without_receiver(link: &LinkFacts<'_>) -> LinkStep {
    match (link.naming, link.has_dropped) {
        (Naming::Name, false) | (Naming::FormerName, _) => LinkStep::FollowName,
        (Naming::Name | Naming::Reference, true) => LinkStep::End(End::Absent),
        // The receiver may have moved to a process that an outage hides.
        (Naming::Reference, false) if link.receiver.can_move() => LinkStep::End(End::Absent),
        (Naming::Reference, false) => LinkStep::Fail,
    }
}
