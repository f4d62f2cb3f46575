//! Python's keyword arguments, as the runtime's options.

use std::time::{Duration, Instant};

use nearwire::{Placement, Priority, Reason, Wait, WhenFull, numa};
use pyo3::prelude::*;

use crate::errors::invalid;

/// Longer than anyone waits, and short enough to add to the clock.
pub(crate) const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 86_400);

/// A time in seconds. One below zero counts as zero, as what is left of a deadline may be.
pub(crate) fn duration(py: Python<'_>, seconds: f64) -> PyResult<Duration> {
    if seconds.is_nan() {
        return Err(invalid(py, "a time in seconds cannot be NaN"));
    }
    Ok(Duration::from_secs_f64(seconds.clamp(0.0, FOR_EVER.as_secs_f64())))
}

/// When a wait ends, if it does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub const NEVER: Self = Self(None);

    /// That of a `timeout` argument.
    #[inline]
    pub fn after(py: Python<'_>, timeout: Option<f64>) -> PyResult<Self> {
        match timeout {
            None => Ok(Self(None)),
            Some(seconds) => Ok(Self(Some(Instant::now() + duration(py, seconds)?))),
        }
    }

    /// That of what [`when_full`] gave. The choices that do not wait have passed theirs.
    pub fn of(when_full: WhenFull) -> Self {
        match when_full {
            WhenFull::Wait => Self(None),
            WhenFull::Deadline(instant) => Self(Some(instant)),
            _ => Self(Some(Instant::now())),
        }
    }

    #[inline]
    pub fn remaining(self) -> Duration {
        self.0.map_or(FOR_EVER, |instant| instant.saturating_duration_since(Instant::now()))
    }

    #[inline]
    pub fn when_full(self) -> WhenFull {
        self.0.map_or(WhenFull::Wait, WhenFull::Deadline)
    }
}

/// The choice of a `when_full` argument.
#[inline]
pub(crate) fn when_full(py: Python<'_>, choice: &str) -> PyResult<WhenFull> {
    match choice {
        "wait" => Ok(WhenFull::Wait),
        "fail" => Ok(WhenFull::Fail),
        "drop" => Ok(WhenFull::Drop),
        _ => Err(no_such_choice(py, "when_full", choice, "'wait', 'fail' or 'drop'")),
    }
}

/// Adds a `timeout` argument to the choice of `when_full`.
#[inline]
pub(crate) fn with_timeout(
    py: Python<'_>,
    choice: WhenFull,
    timeout: Option<f64>,
) -> PyResult<WhenFull> {
    match (choice, timeout) {
        (_, None) => Ok(choice),
        (WhenFull::Wait, _) => Ok(Deadline::after(py, timeout)?.when_full()),
        _ => Err(invalid(py, "a timeout goes only with when_full='wait'")),
    }
}

#[inline]
pub(crate) fn priority(py: Python<'_>, number: i64) -> PyResult<Priority> {
    match usize::try_from(number).ok().and_then(|number| Priority::ALL.get(number)) {
        Some(&priority) => Ok(priority),
        None => Err(invalid(py, &format!("there is no priority {number}: choose 0 (first) to 3"))),
    }
}

/// A count or a size. PyO3's own error for a negative one would not name the argument.
pub(crate) fn amount(py: Python<'_>, argument: &str, number: i64) -> PyResult<usize> {
    usize::try_from(number).map_err(|_| invalid(py, &format!("{argument} cannot be {number}")))
}

pub(crate) fn wait(py: Python<'_>, choice: &str) -> PyResult<Wait> {
    match choice {
        "spin_then_sleep" => Ok(Wait::SpinThenSleep),
        "spin" => Ok(Wait::Spin),
        "sleep" => Ok(Wait::Sleep),
        _ => Err(no_such_choice(py, "wait", choice, "'spin_then_sleep', 'spin' or 'sleep'")),
    }
}

/// What the arguments `node` and `placement` ask for, unless both have their defaults.
pub(crate) fn placement(
    py: Python<'_>,
    node: Option<i64>,
    choice: &str,
) -> PyResult<Option<Placement>> {
    let no_such_node = |node| invalid(py, &format!("there is no node {node}"));
    let node = node.map(|node| u32::try_from(node).map_err(|_| no_such_node(node))).transpose()?;
    match (choice, node) {
        ("preferred", _) => Ok(node.map(Placement::Preferred)),
        ("strict", _) => Ok(Some(Placement::Strict(node.unwrap_or_else(numa::current_node)))),
        ("interleaved", None) => Ok(Some(Placement::Interleaved)),
        ("interleaved", Some(_)) => Err(invalid(py, "interleaved memory has no one node")),
        _ => Err(no_such_choice(py, "placement", choice, "'preferred', 'strict' or 'interleaved'")),
    }
}

/// What the arguments `reason` and `cause` say.
pub(crate) fn reason(py: Python<'_>, choice: &str, cause: &str) -> PyResult<Reason> {
    match (choice, cause) {
        ("failed", _) => Ok(Reason::Failed(cause.into())),
        ("normal", "") => Ok(Reason::Normal),
        ("shutdown", "") => Ok(Reason::Shutdown),
        ("killed", "") => Ok(Reason::Killed),
        (_, "") => {
            Err(no_such_choice(py, "reason", choice, "'normal', 'shutdown', 'killed' or 'failed'"))
        }
        _ => Err(invalid(py, "a cause goes only with reason='failed'")),
    }
}

#[cold]
pub(crate) fn no_such_choice(py: Python<'_>, argument: &str, given: &str, choices: &str) -> PyErr {
    invalid(py, &format!("{argument} cannot be {given:?}: choose {choices}"))
}
