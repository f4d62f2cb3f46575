//! Messages that a system has sent to a place where their actor may no longer be.
//!
//! While an outage or a deletion hides an actor's entry, an old reference can lead to a system that the actor left
//! long ago. If that system ends before it has read the message, no move is broken and the actor lives on. So only the
//! sender can count the loss.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use crate::{Reason, Reference};

/// The sequence number of the last such message on the link to each system.
#[derive(Default)]
pub(crate) struct Unconfirmed(HashMap<Reference, u64>);

/// What is known of a link when the news of its system's end comes.
pub(crate) struct LinkFacts {
    /// The sequence numbers of the messages that the system has not finished.
    pub(crate) unfinished: RangeInclusive<u64>,
    /// Whether the system is unreachable now.
    pub(crate) is_cut_off: bool,
}

/// What the sending system is to do.
pub(crate) enum Step {
    Nothing,
    Monitor,
    CountLoss,
}

impl Unconfirmed {
    pub(crate) fn note_message(&mut self, link: &Reference, sequence: u64) -> Step {
        let is_new = self.0.insert(link.clone(), sequence).is_none();
        if is_new { Step::Monitor } else { Step::Nothing }
    }

    /// Handles the news that a system has ended, or is unreachable.
    pub(crate) fn handle_system_end(
        &mut self,
        link: &Reference,
        reason: &Reason,
        facts: impl FnOnce() -> LinkFacts,
    ) -> Step {
        let Some(sequence) = self.0.remove(link) else {
            return Step::Nothing;
        };
        let LinkFacts { unfinished, is_cut_off } = facts();
        // The link itself counts what an outage leaves in doubt.
        if is_cut_off || !unfinished.contains(&sequence) {
            Step::Nothing
        } else if *reason == Reason::Unreachable {
            // The outage is over, and the message may have been sent since.
            self.note_message(link, sequence)
        } else {
            Step::CountLoss
        }
    }
}
