//! The priorities of messages.

use crate::{Error, Result};

/// Which messages a receiver takes first. Order holds per sender, receiver and priority.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
#[repr(u8)]
pub enum Priority {
    /// 0, before all others.
    Urgent = 0,
    /// 1.
    High = 1,
    /// 2, the default.
    #[default]
    Normal = 2,
    /// 3, only when there is nothing else.
    Low = 3,
}

impl Priority {
    /// Every priority, from first to last.
    pub const ALL: [Self; 4] = [Self::Urgent, Self::High, Self::Normal, Self::Low];
}

/// The number of priorities.
pub(crate) const PRIORITIES: usize = Priority::ALL.len();

impl TryFrom<u8> for Priority {
    type Error = Error;

    fn try_from(priority: u8) -> Result<Self> {
        Self::ALL.get(usize::from(priority)).copied().ok_or(Error::InvalidPriority { priority })
    }
}
