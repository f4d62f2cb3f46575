//! An alarm and its severity.

use std::fmt;
use std::time::SystemTime;

use crate::limits::{MAX_COMMENT_BYTES, MAX_NAME_BYTES};

use crate::types::address::invalid;
use crate::{Error, Reference, Result};

/// How bad an [`Alarm`] is.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
#[non_exhaustive]
pub enum Severity {
    /// Worth knowing.
    Info,
    /// Something is not as it should be.
    Warning,
    /// Something does not work.
    Error,
    /// Someone must act now.
    Critical,
}

impl Severity {
    /// One word, such as `warning`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Error => "error",
            Self::Critical => "critical",
        }
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A worker's word that something is wrong. It stands until that worker lowers it, or ends.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Alarm {
    /// Who raised it.
    pub origin: Reference,
    /// What tells it from the origin's others. The runtime's own start with `nearwire.`.
    pub name: String,
    /// How bad it is.
    pub severity: Severity,
    /// When it was raised or last changed, or else when it was lowered.
    pub time: SystemTime,
    /// What is wrong, for people.
    pub comment: String,
}

impl Alarm {
    pub(crate) fn new(
        origin: &Reference,
        name: &str,
        severity: Severity,
        comment: &str,
    ) -> Result<Self> {
        if name.is_empty() {
            return Err(invalid("alarm name", name, "is empty"));
        }
        Error::check_limit("bytes of an alarm's name", name.len(), MAX_NAME_BYTES)?;
        Error::check_limit("bytes of an alarm's comment", comment.len(), MAX_COMMENT_BYTES)?;
        Ok(Self {
            origin: origin.clone(),
            name: name.into(),
            severity,
            time: SystemTime::now(),
            comment: comment.into(),
        })
    }
}
