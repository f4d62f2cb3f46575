//! The runtime's errors, as the exceptions of `nearwire._errors`.

use nearwire::{Ending, Error, Priority, Progress, Reason, Via};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::package::{MAKE_ERROR, PROGRESS};
use crate::payload_type::Type;
use crate::reference::Reference;

/// Turns an error of the runtime into an exception. That runs Python code, so no lock may be held.
pub(crate) trait OrRaise<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T> OrRaise<T> for nearwire::Result<T> {
    #[inline]
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| exception(py, &error))
    }
}

/// The exception for an error, with the error's facts as attributes.
#[cold]
pub(crate) fn exception(py: Python<'_>, error: &Error) -> PyErr {
    convert(py, error, false)
}

/// The same for an error of a receive, where some kinds are only notices.
#[cold]
pub(crate) fn exception_of_receive(py: Python<'_>, error: &Error) -> PyErr {
    convert(py, error, error.is_notice())
}

fn convert(py: Python<'_>, error: &Error, is_notice: bool) -> PyErr {
    let facts = Facts(PyDict::new(py));
    match facts.describe(error) {
        Ok(kind) => make(py, kind, &error.to_string(), facts.0, is_notice),
        Err(failure) => failure,
    }
}

/// An exception of one of the kinds in `nearwire._errors`, for a cause that the runtime does not know.
#[cold]
pub(crate) fn failure(py: Python<'_>, kind: &str, text: &str) -> PyErr {
    make(py, kind, text, PyDict::new(py), false)
}

/// The exception for a use of something that has been closed.
#[cold]
pub(crate) fn closed(py: Python<'_>, what: &str) -> PyErr {
    failure(py, "closed", &format!("the {what} has been closed"))
}

/// The exception for an argument that makes no sense.
#[cold]
pub(crate) fn invalid(py: Python<'_>, text: &str) -> PyErr {
    failure(py, "invalid_option", text)
}

fn make(
    py: Python<'_>,
    kind: &str,
    text: &str,
    facts: Bound<'_, PyDict>,
    is_notice: bool,
) -> PyErr {
    match MAKE_ERROR.call(py, (kind, text, facts, is_notice)) {
        Ok(exception) => PyErr::from_value(exception),
        Err(failure) => failure,
    }
}

struct Facts<'py>(Bound<'py, PyDict>);

impl<'py> Facts<'py> {
    fn set(&self, name: &str, value: impl IntoPyObject<'py>) -> PyResult<&Self> {
        self.0.set_item(name, value)?;
        Ok(self)
    }

    fn worker(&self, worker: &nearwire::Reference) -> PyResult<&Self> {
        self.set("worker", Reference(worker.clone()))
    }

    fn reason(&self, reason: &Reason) -> PyResult<&Self> {
        self.set("reason", reason.name())?.set("cause", reason.text())
    }

    fn ending(&self, ending: &Ending) -> PyResult<&Self> {
        let via = match ending.via {
            Via::Monitor => "monitor",
            Via::Link => "link",
            _ => "request",
        };
        self.worker(&ending.worker)?.reason(&ending.reason)?.set("via", via)
    }

    fn progress(&self, progress: Option<&Progress>) -> PyResult<&Self> {
        let (py, Some(progress)) = (self.0.py(), progress) else {
            return Ok(self);
        };
        let counts = |count: fn(&Progress, Priority) -> u64| {
            PyTuple::new(py, Priority::ALL.map(|priority| count(progress, priority)))
        };
        let all =
            (counts(Progress::sent)?, counts(Progress::released)?, counts(Progress::finished)?);
        self.set("progress", PROGRESS.call(py, all)?)
    }

    /// Notes the facts of an error, and gives its kind.
    fn describe(&self, error: &Error) -> PyResult<&'static str> {
        let (kind, _) = match error {
            Error::InvalidName { .. } => ("invalid_name", self),
            Error::InvalidRingSize { .. }
            | Error::InvalidPriority { .. }
            | Error::InvalidAlignment { .. }
            | Error::InvalidFilter { .. }
            | Error::InvalidOption { .. } => ("invalid_option", self),
            Error::TooLarge { amount, limit, .. } => {
                ("too_large", self.set("amount", amount)?.set("limit", limit)?)
            }
            Error::OverBudget { need_bytes, budget_bytes, .. } => {
                ("over_budget", self.set("amount", need_bytes)?.set("limit", budget_bytes)?)
            }
            Error::Blob { .. } => ("blob", self),
            Error::Decode { from, .. } => ("decode", self.worker(from)?),
            Error::WrongType { wanted, .. } => {
                ("wrong_type", self.set("wanted", Type::of(wanted.clone()))?)
            }
            Error::Skipped { from, sequence, cause, .. } => {
                ("skipped", self.worker(from)?.set("sequence", sequence)?.set("cause", &**cause)?)
            }
            Error::Missed { from, count, cause, .. } => {
                ("missed", self.worker(from)?.set("count", count)?.set("cause", cause.as_deref())?)
            }
            Error::Delayed { from, cause, .. } => {
                ("delayed", self.worker(from)?.set("cause", cause.to_string())?)
            }
            Error::NameTaken { address, .. } => {
                ("name_taken", self.set("address", address.as_str())?)
            }
            Error::NameLost { address, .. } => {
                ("name_lost", self.set("address", address.as_str())?)
            }
            Error::NotFound { address, .. } => {
                ("not_found", self.set("address", address.as_str())?)
            }
            Error::Rendezvous { .. } => ("rendezvous", self),
            Error::Store { .. } => ("store", self),
            Error::Version { .. } => ("version", self),
            Error::Ended { to, died, progress, .. } => {
                ("ended", self.worker(to)?.set("died", died)?.progress(Some(progress))?)
            }
            Error::Gone { to, .. } => ("gone", self.worker(to)?),
            Error::Unreachable { peer, progress, .. } => {
                ("unreachable", self.worker(peer)?.progress(progress.as_deref())?)
            }
            Error::Broken { peer, cause, progress, .. } => (
                "broken",
                self.worker(peer)?.set("cause", &**cause)?.progress(progress.as_deref())?,
            ),
            Error::Full { to, queue, .. } => {
                ("full", self.worker(to)?.set("queue", queue.as_deref())?)
            }
            Error::MailboxFull { to, limit, .. } => {
                ("mailbox_full", self.worker(to)?.set("limit", limit)?)
            }
            Error::NotReading { to, .. } => ("not_reading", self.worker(to)?),
            Error::OwnRingFull { worker, .. } => ("own_ring_full", self.worker(worker)?),
            Error::OwnCall { worker, .. } => ("own_call", self.worker(worker)?),
            Error::Ending(ending) => ("ending", self.ending(ending)?),
            Error::Exited(ending) => ("exited", self.ending(ending)?),
            Error::Unanswered { callee, reason, .. } => {
                ("unanswered", self.worker(callee)?.reason(reason)?)
            }
            Error::Refused { callee, problem, .. } => {
                ("refused", self.worker(callee)?.set("cause", &**problem)?)
            }
            Error::Journal { folder, problem, .. } => {
                ("journal", self.set("folder", folder.as_os_str())?.set("cause", &**problem)?)
            }
            Error::NotAppended { first, problem, .. } => {
                ("not_appended", self.set("first", first)?.set("cause", &**problem)?)
            }
            Error::Removed { first, next, .. } => (
                "removed",
                self.set("first", first)?.set("next", next)?.set("count", next - first)?,
            ),
            Error::Gap { group, count, from_ns, to_ns, .. } => {
                self.set("group", &**group)?.set("count", count)?;
                ("gap", self.set("from_ns", from_ns)?.set("to_ns", to_ns)?)
            }
            Error::TimedOut { worker, .. } => ("timed_out", self.worker(worker)?),
            Error::Stopped => ("stopped", self),
            Error::Forked => ("forked", self),
            Error::DescriptorClosed => ("descriptor_closed", self),
            Error::OutOfDescriptors { .. } => {
                ("out_of_descriptors", self.set("errno", nix::libc::EMFILE)?)
            }
            Error::Placement(cause) => ("placement", self.set("errno", cause.os_error())?),
            Error::Backing { cause, .. } => ("backing", self.set("errno", cause.raw_os_error())?),
            Error::System { cause, .. } => ("system", self.set("errno", cause.raw_os_error())?),
            _ => ("other", self),
        };
        Ok(kind)
    }
}
