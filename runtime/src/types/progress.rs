//! What a sender learns about its messages.

use std::fmt;

use crate::Priority;
use crate::types::priority::PRIORITIES;

/// What became of a send that did not fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sent(pub(crate) u64);

impl Sent {
    pub(crate) const DROPPED: Self = Self(0);

    /// The message's number among those to this receiver at its priority, from 1. It is 0 for a
    /// dropped message.
    #[inline]
    pub fn sequence(self) -> u64 {
        self.0
    }

    /// Whether it was dropped, as only [`WhenFull::Drop`](crate::WhenFull::Drop) allows.
    #[inline]
    pub fn is_dropped(self) -> bool {
        self == Self::DROPPED
    }
}

/// How far a receiver has come with one sender's messages.
///
/// At each priority, those up to [`finished`](Self::finished) were received and released, and are not held. Later
/// ones, up to [`sent`](Self::sent), may or may not have been handled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub(crate) sent: [u64; PRIORITIES],
    pub(crate) released: [u64; PRIORITIES],
    pub(crate) finished: [u64; PRIORITIES],
    /// The last message that a member of a queue has begun. Other receivers do not say.
    pub(crate) received: [u64; PRIORITIES],
}

impl Progress {
    /// The [sequence number](Sent::sequence) of the last message queued.
    pub fn sent(&self, priority: Priority) -> u64 {
        self.sent[priority as usize]
    }

    /// The sequence number of the last message that has left the ring, even if it is [held](crate::Message::hold). For
    /// a receiver on another host, that means only that the bridge has taken it.
    pub fn released(&self, priority: Priority) -> u64 {
        self.released[priority as usize]
    }

    /// The sequence number of the last message finished.
    pub fn finished(&self, priority: Priority) -> u64 {
        self.finished[priority as usize]
    }

    /// How many messages were queued and not finished, at all priorities.
    pub fn unfinished(&self) -> u64 {
        Priority::ALL.into_iter().map(|each| self.sent(each) - self.finished(each)).sum()
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sent: u64 = self.sent.iter().sum();
        write!(f, "it had finished {} of {sent} messages", sent - self.unfinished())
    }
}
