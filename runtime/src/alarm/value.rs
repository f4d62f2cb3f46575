//! An alarm, and how a process posts its own.

use std::fmt;
use std::time::{Duration, SystemTime};

use crate::limits::{MAX_COMMENT_BYTES, MAX_NAME_BYTES};
use crate::rendezvous::Board;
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

const FIELDS: usize = 5;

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

    fn to_fields(&self) -> [String; FIELDS] {
        let nanoseconds =
            self.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        [
            self.origin.to_string(),
            self.name.clone(),
            self.severity.to_string(),
            nanoseconds.to_string(),
            self.comment.clone(),
        ]
    }

    fn from_fields([origin, name, severity, time, comment]: &[String; FIELDS]) -> Option<Self> {
        let mut severities =
            [Severity::Info, Severity::Warning, Severity::Error, Severity::Critical].into_iter();
        Some(Self {
            origin: origin.parse().ok()?,
            name: name.clone(),
            severity: severities.find(|each| each.name() == severity)?,
            time: SystemTime::UNIX_EPOCH + Duration::from_nanos(time.parse().ok()?),
            comment: comment.clone(),
        })
    }
}

pub(crate) fn board(domain: &str) -> Board {
    Board::new("alarms", domain)
}

/// One process's item on that board.
#[derive(Debug, Default)]
pub(crate) struct AlarmPosting {
    pub(crate) raised: Vec<Alarm>,
    /// The last few, oldest first, each with whether it was a raising.
    pub(crate) changes: Vec<(bool, Alarm)>,
    /// How many there have ever been.
    pub(crate) change_count: u64,
}

impl AlarmPosting {
    /// The count, a `+` or `-` for each change, and then the changes and those that are raised.
    pub(crate) fn to_fields(&self) -> Vec<String> {
        let signs = self.changes.iter().map(|&(is_raised, _)| if is_raised { '+' } else { '-' });
        let alarms = self.changes.iter().map(|(_, alarm)| alarm).chain(&self.raised);
        [self.change_count.to_string(), signs.collect()]
            .into_iter()
            .chain(alarms.flat_map(Alarm::to_fields))
            .collect()
    }

    pub(crate) fn from_fields(fields: &[String]) -> Option<Self> {
        let ([change_count, signs], alarms) = fields.split_first_chunk()?;
        let mut alarms = alarms.as_chunks().0.iter().map(Alarm::from_fields);
        let changes = signs
            .chars()
            .map(|sign| Some((sign == '+', alarms.next()??)))
            .collect::<Option<_>>()?;
        Some(Self {
            changes,
            raised: alarms.collect::<Option<_>>()?,
            change_count: change_count.parse().ok()?,
        })
    }
}
