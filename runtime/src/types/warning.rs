//! Warnings. The logger is the user's code: it may block on a full pipe, or panic on a closed one.

use std::cell::Cell;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tracing::level_filters::LevelFilter;

use super::Callbacks;

/// While so many callbacks wait, further warnings are left out.
const MAX_WAITING: usize = 1024;

thread_local! {
    static IS_QUEUEING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` for a joined rendezvous, and has its warnings logged among the [`Callbacks`]. This is for the service
/// thread, and for whoever holds a lock that the service thread needs.
pub(crate) fn queueing_warnings<T>(work: impl FnOnce() -> T) -> T {
    let was_queueing = IS_QUEUEING.replace(true);
    let outcome = work();
    IS_QUEUEING.set(was_queueing);
    outcome
}

/// Logs from any thread.
pub(crate) fn warn(text: fmt::Arguments<'_>) {
    if !IS_QUEUEING.get() {
        let _ = catch_unwind(AssertUnwindSafe(|| tracing::warn!("{text}")));
    } else if LevelFilter::current() >= LevelFilter::WARN {
        let (callbacks, text) = (Callbacks::get(), text.to_string());
        if callbacks.waiting() < MAX_WAITING {
            callbacks.run(move || tracing::warn!("{text}"));
        }
    }
}
