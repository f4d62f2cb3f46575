//! An alarm and its severity.

use std::fmt;
use std::time::SystemTime;

use crate::limits::{MAX_COMMENT_BYTES, MAX_NAME_BYTES};

use crate::types::address::invalid;
use crate::types::unnamed;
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
    /// The program and the pid of the origin's process. They go with the alarm, which may be read on another host, or
    /// after that process has ended.
    #[serde(default)]
    pub(crate) program: String,
    #[serde(default)]
    pub(crate) pid: Option<u32>,
}

impl Alarm {
    /// What to show people for the origin: its address, or else its program, its pid and its number in that process,
    /// as in `camera[4711]#1`. The text is not escaped.
    pub fn origin_name(&self) -> String {
        match self.origin.address() {
            Some(address) => address.to_string(),
            None => unnamed::display_name(self.origin.incarnation(), &self.program, self.pid),
        }
    }

    /// Says that the origin is in this process.
    pub(super) fn raised_here(self) -> Self {
        Self { program: unnamed::program_of(None), pid: Some(std::process::id()), ..self }
    }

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
            program: String::new(),
            pid: None,
        })
    }
}
