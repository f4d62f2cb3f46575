//! What a journal says of itself, to one who asks and in a look at the system.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a journal holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Info {
    /// The position of its oldest message.
    pub first: u64,
    /// The position that its next message will have.
    pub next: u64,
    /// The size of its files.
    pub bytes: u64,
    /// The position of each cursor: that of the first message which its reader has not finished.
    pub cursors: BTreeMap<String, u64>,
}

impl Info {
    /// Each cursor's name, and how many messages it is behind. Those that have been removed count too.
    pub fn lags(&self) -> impl Iterator<Item = (&str, u64)> {
        self.cursors.iter().map(|(name, at)| (name.as_str(), self.next.saturating_sub(*at)))
    }
}
