//! How a worker ended, as others hear of it.

use std::fmt;

use crate::Reference;

/// Why a worker ended, or is asked to.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Reason {
    /// It was done. This ends no one over a link.
    #[default]
    Normal,
    /// It was asked to end in good order.
    Shutdown,
    /// It was made to end. As a request, this cannot be trapped.
    Killed,
    /// It panicked, with this text if that is known.
    Panicked(String),
    /// It gave up, with this text. Others get about the first 1,000 bytes.
    Failed(String),
    /// Its process was killed, or exited without closing it.
    Died,
    /// It had ended already when it was first watched.
    NotFound,
    /// Its host cannot be reached, so it may be alive.
    Unreachable,
    /// It goes on elsewhere. The runtime follows it there, so no user sees this.
    #[doc(hidden)]
    Moved(Reference),
}

const MAX_TEXT_BYTES: usize = 1024;

impl Reason {
    /// One word, such as `normal` or `not_found`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::Shutdown => "shutdown",
            Self::Killed => "killed",
            Self::Panicked(_) => "panicked",
            Self::Failed(_) => "failed",
            Self::Died => "died",
            Self::NotFound => "not_found",
            Self::Unreachable => "unreachable",
            Self::Moved(_) => "moved",
        }
    }

    /// The text of a panic or a failure.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Panicked(text) | Self::Failed(text) => Some(text),
            _ => None,
        }
    }

    /// The same reason, with no more text than others are told.
    pub(crate) fn shortened(&self) -> Self {
        let shorten = |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        match self {
            Self::Panicked(text) => Self::Panicked(shorten(text)),
            Self::Failed(text) => Self::Failed(shorten(text)),
            other => other.clone(),
        }
    }
}

/// The name, and any text in quotes and escaped.
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.text().filter(|text| !text.is_empty()) {
            Some(text) => write!(f, "{}: {text:?}", self.name()),
            None => f.write_str(self.name()),
        }
    }
}

/// Why an [`Ending`] came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Via {
    /// The worker was monitored, and has ended.
    Monitor,
    /// The worker was linked, and has ended.
    Link,
    /// The worker asks the receiver to exit.
    Request,
}

/// News of a worker's end, or its request for ours.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ending {
    /// Who ended, or asks.
    pub worker: Reference,
    /// Why.
    pub reason: Reason,
    /// How the news came.
    pub via: Via,
    /// The number of the worker that it is for.
    pub(crate) to: u64,
    /// Whether an outage has brought it, even if the worker was then found to have moved.
    pub(crate) is_from_outage: bool,
}

/// What an ending does to the worker that it is for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    Notice,
    Exit,
}

impl Ending {
    pub(crate) fn effect(&self, traps_exits: bool) -> Effect {
        match (self.via, &self.reason) {
            (Via::Request, Reason::Killed) => Effect::Exit,
            (Via::Monitor, _) => Effect::Notice,
            _ if traps_exits => Effect::Notice,
            (Via::Link, Reason::Normal) => Effect::None,
            _ => Effect::Exit,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.via == Via::Request { "asks for an exit" } else { "has ended" };
        write!(f, "{} {what} ({})", self.worker.display_name(), self.reason)
    }
}
