//! Why a worker waits.

/// Why a worker waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Cause {
    /// A receiver's ring is full, or it has paused this actor.
    Room,
    /// It has made a call.
    Reply,
    /// Its process's blob budget is used up.
    Budget,
}

impl Cause {
    /// One word, such as `room`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Room => "room",
            Self::Reply => "reply",
            Self::Budget => "budget",
        }
    }
}
