//! Messages that have left their ring, but that their receiver has yet to finish.

use std::collections::BTreeSet;
use std::sync::Weak;

use crate::service::Endpoint;

/// Stands for a message that is [held](crate::Message::hold), until it is shown to
/// [`Inbox::finish`](crate::Inbox::finish).
///
/// If it never is, the message stays unfinished for good, and so do its sender's later ones at that priority.
#[derive(Clone, Debug)]
#[must_use = "the message stays unfinished until this is given to `Inbox::finish`"]
pub struct Receipt {
    /// The endpoint of the inbox that holds the message. `None` if no sender is told what is finished.
    pub(super) inbox: Option<Weak<Endpoint>>,
    pub(super) flow: u64,
    pub(super) sequence: u64,
}

/// The sequence numbers of one flow's held messages.
pub(super) type Held = BTreeSet<u64>;
