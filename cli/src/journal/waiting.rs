//! Waiting for a journal that may be slow, or away.

use std::time::{Duration, Instant};

use nearwire::{Error, Result, StopHandle};

use super::ANSWER_TIMEOUT;
use crate::stop;

/// How often a wait looks whether the journal is still there.
pub(super) const LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// Opens a writer or a reader that is prepared. A signal ends that wait, and all its later ones.
pub(super) fn open<T>(
    (stop_handle, open): (StopHandle, impl FnOnce(Duration) -> Result<T>),
    wait: Duration,
) -> Result<T> {
    stop::stop_on_signal(stop_handle);
    open(wait.max(ANSWER_TIMEOUT))
}

/// Lets one wait go on for as long as the journal is there, however slow, and for a time while it is away.
pub(super) struct Patience {
    longest_absence: Duration,
    away_since: Option<Instant>,
}

impl Patience {
    pub(super) fn new(longest_absence: Duration) -> Self {
        Self { longest_absence, away_since: None }
    }

    /// Takes the error of one attempt, and gives it back unless there is to be another attempt.
    pub(super) fn bear(&mut self, error: Error) -> Result<()> {
        if matches!(error, Error::TimedOut { .. }) {
            self.away_since = None;
            return Ok(());
        }
        if !error.is_gone() {
            return Err(error);
        }
        let away_since = self.away_since.get_or_insert_with(Instant::now);
        if away_since.elapsed() < self.longest_absence { Ok(()) } else { Err(error) }
    }
}

/// Repeats an attempt, with [`Patience`], until it succeeds.
pub(super) fn while_there(
    longest_absence: Duration,
    mut attempt: impl FnMut() -> Result<()>,
) -> Result<()> {
    let mut patience = Patience::new(longest_absence);
    while let Err(error) = attempt() {
        patience.bear(error)?;
    }
    Ok(())
}

/// Whether a command has failed because its journal is away.
pub(super) fn is_gone(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(Error::is_gone)
}
