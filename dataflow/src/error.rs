use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use nearwire::Reason;

/// What every fallible call returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call or a job failed. The text is one line, and escapes whatever came from outside.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text shows what its fields are")]
pub enum Error {
    /// Another rank has ended the job. It is the one that began it, not one that gave up in turn.
    #[error("rank {rank} {}", Fall(.reason))]
    #[non_exhaustive]
    Rank { rank: usize, reason: Reason },
    /// Some ranks did not come in time.
    #[error(
        "the job {job:?} lacks the ranks {ranks:?} after {waited:?}: start them in the domain \
         {domain:?}, which on several hosts must be one that the bridges export"
    )]
    #[non_exhaustive]
    Absent { job: String, domain: String, ranks: Vec<usize>, waited: Duration },
    /// Two ranks do not run the same program, or not in the same order.
    #[error("rank {rank} is out of step: {problem}")]
    #[non_exhaustive]
    Disagreement { rank: usize, problem: String },
    /// Two objects of a list have one key.
    #[error("a list has two objects with the key {key}: tell it how with `merging`")]
    #[non_exhaustive]
    DuplicateKey { key: String },
    /// A message found no object.
    #[error(
        "a message to the key {key} found no object: globalise the list, or make it `creating` \
         or `dropping`"
    )]
    #[non_exhaustive]
    MissingKey { key: String },
    /// No channel has that name.
    #[error("there is no channel {name:?}")]
    #[non_exhaustive]
    NoChannel { name: String },
    /// A channel has that name already.
    #[error("there is a channel {name:?} already: drop it first")]
    #[non_exhaustive]
    ChannelExists { name: String },
    /// The channel of that name has another type.
    #[error("the channel {name:?} is a {found}, not a {wanted}")]
    #[non_exhaustive]
    ChannelType { name: String, found: &'static str, wanted: &'static str },
    /// A file cannot be read as asked. Lines count from 1.
    #[error("{path:?}{}: {problem}", .line.map(|line| format!(", line {line}")).unwrap_or_default())]
    #[non_exhaustive]
    Input { path: PathBuf, line: Option<u64>, problem: String },
    /// A value did not survive being written and read again.
    #[error("cannot pass a {type_name} between ranks: {problem}")]
    #[non_exhaustive]
    Encoding { type_name: &'static str, problem: String },
    /// Something cannot be done as asked.
    #[error("{problem}")]
    #[non_exhaustive]
    Invalid { problem: String },
    /// The runtime failed.
    #[error(transparent)]
    Runtime(Arc<nearwire::Error>),
    /// The program's own error.
    #[error(transparent)]
    Other(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Wraps an error or a text of the program's own.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into().into())
    }

    pub(crate) fn invalid(problem: impl Into<String>) -> Self {
        Self::Invalid { problem: problem.into() }
    }

    pub(crate) fn encoding<T: ?Sized>(problem: impl ToString) -> Self {
        Self::Encoding { type_name: std::any::type_name::<T>(), problem: problem.to_string() }
    }

    /// What the others hear when rank `own` ends with this. It passes the blame on, since the news
    /// may overtake that of the first to fall.
    pub(crate) fn to_reason(&self, own: usize) -> Reason {
        Reason::Failed(match self {
            Self::Rank { rank, reason } => {
                format!("{rank} {} {}", reason.name(), reason.text().unwrap_or_default())
            }
            _ => format!("{own} failed {self}"),
        })
    }

    /// The inverse of [`to_reason`](Self::to_reason), for the news that `rank` has ended.
    pub(crate) fn from_reason(rank: usize, reason: Reason) -> Self {
        let passed_on = || {
            let (rank, rest) = reason.text()?.split_once(' ')?;
            let (name, text) = rest.split_once(' ')?;
            let reasons = [
                Reason::Failed(text.into()),
                Reason::Panicked(text.into()),
                Reason::Died,
                Reason::Unreachable,
            ];
            let reason = reasons.into_iter().find(|reason| reason.name() == name);
            Some(Self::Rank { rank: rank.parse().ok()?, reason: reason.unwrap_or_default() })
        };
        passed_on().unwrap_or(Self::Rank { rank, reason })
    }
}

impl From<nearwire::Error> for Error {
    fn from(error: nearwire::Error) -> Self {
        Self::Runtime(Arc::new(error))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::other(error)
    }
}

struct Fall<'a>(&'a Reason);

impl fmt::Display for Fall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Reason::Failed(_) => "failed: ",
            Reason::Panicked(_) => "panicked: ",
            Reason::Died => "died",
            Reason::Unreachable => "is unreachable",
            _ => "left before the job was done",
        })?;
        self.0.text().unwrap_or_default().chars().try_for_each(|character| {
            match character.is_control() {
                true => write!(f, "{}", character.escape_debug()),
                false => write!(f, "{character}"),
            }
        })
    }
}
