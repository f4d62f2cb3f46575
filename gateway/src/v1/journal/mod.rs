//! Journals, which clients know only by name. `appending` and `reading` each serve one stream.

mod appending;
mod reading;

use std::time::Duration;

use nearwire::journal::{info, remove_cursor};
use nearwire::{Domain, StopHandle};
use tokio::task::{block_in_place, spawn_blocking};
use tonic::Status;

pub(super) use self::appending::append;
pub(super) use self::reading::Readers;
use crate::context::Context;
use crate::limits::JOURNAL_PATIENCE;
use crate::proto::v1 as wire;
use crate::status;

/// Ends a wait on another thread once its RPC has been dropped.
struct StopsWhenDropped(Option<StopHandle>);

impl Drop for StopsWhenDropped {
    fn drop(&mut self) {
        if let Some(stop) = &self.0 {
            stop.stop();
        }
    }
}

/// How long an opening may take. Unless it `waits`, a journal that is not there fails it at once.
fn patience(domain: &Domain, journal: &str, waits: bool) -> Result<Duration, Status> {
    if waits {
        return Ok(Duration::MAX);
    }
    domain.find(journal).map(|_| JOURNAL_PATIENCE).map_err(status::of)
}

/// Opens a writer or a reader that is prepared.
async fn open<T: Send + 'static>(
    (stop, open): (StopHandle, impl FnOnce(Duration) -> nearwire::Result<T> + Send + 'static),
    patience: Duration,
) -> Result<T, Status> {
    let mut guard = StopsWhenDropped(Some(stop));
    let opened = spawn_blocking(move || open(patience)).await;
    guard.0 = None;
    opened.map_err(|_| status::shutting_down())?.map_err(status::of)
}

/// Does what needs a worker for one call to a journal.
fn ask<T>(context: &Context, call: impl FnOnce() -> nearwire::Result<T>) -> Result<T, Status> {
    let _place = context.workers.take()?;
    block_in_place(call).map_err(status::of)
}

pub(super) fn get_info(context: &Context, journal: &str) -> Result<wire::JournalInfo, Status> {
    let info = ask(context, || info(&context.domain, journal, JOURNAL_PATIENCE))?;
    let cursors = info.cursors.into_iter().collect();
    Ok(wire::JournalInfo { first: info.first, next: info.next, bytes: info.bytes, cursors })
}

pub(super) fn forget_cursor(
    context: &Context,
    wire::RemoveCursorRequest { journal, cursor }: &wire::RemoveCursorRequest,
) -> Result<bool, Status> {
    ask(context, || remove_cursor(&context.domain, journal, cursor, JOURNAL_PATIENCE))
}
