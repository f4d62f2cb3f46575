//! What a subscription says of its queue.

use serde::{Deserialize, Serialize};

use crate::limits::MAX_PREFETCH;
use crate::types::address::check_name;
use crate::{Error, Result};

/// The part of a subscription's posting that makes its subscriber a member of a queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueTerms {
    pub(crate) name: String,
    /// `None` for the default, which follows the member's pace.
    pub(crate) prefetch: Option<usize>,
}

impl QueueTerms {
    /// The terms for what a subscriber has asked, if it has asked for a queue.
    pub(crate) fn asked(
        name: Option<&str>,
        prefetch: Option<usize>,
        may_skip_messages: bool,
    ) -> Result<Option<Self>> {
        let refuse = |problem| Err(Error::InvalidOption { problem });
        match name {
            None if prefetch.is_some() => refuse("only a member of a queue has a prefetch"),
            None => Ok(None),
            Some(_) if may_skip_messages => {
                refuse("a member of a queue cannot be lossy, or take only the latest messages")
            }
            Some(name) => {
                let terms = Self { name: name.into(), prefetch };
                terms.check().map(|()| Some(terms))
            }
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_name("queue name", &self.name)?;
        if self.prefetch == Some(0) {
            return Err(Error::InvalidOption { problem: "a prefetch is at least 1 message" });
        }
        Error::check_limit("messages of prefetch", self.prefetch.unwrap_or(0), MAX_PREFETCH)
    }
}
