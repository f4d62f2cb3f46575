//! What a journal holds, as it says itself or as its files show.

use std::path::Path;
use std::time::Duration;

use super::Info;
use super::frame::{self, Answer, CONTROL, RESERVED, Request, check_own_name};
use super::store::{self, StoreError};
use crate::{Domain, Error, Result};

/// Leaves out the cursors that the journal keeps for its own use.
pub(super) fn make_info<N: AsRef<str>>(
    first: u64,
    next: u64,
    bytes: u64,
    cursors: impl IntoIterator<Item = (N, u64)>,
) -> Info {
    let cursors = cursors.into_iter().filter(|(name, _)| !name.as_ref().starts_with(RESERVED));
    let cursors = cursors.map(|(name, position)| (name.as_ref().into(), position)).collect();
    Info { first, next, bytes, cursors }
}

/// Asks a running journal what it holds.
pub fn info(domain: &Domain, journal: &str, timeout: Duration) -> Result<Info> {
    ask(domain, journal, &Request::Info, timeout)
}

/// Has a running journal forget a cursor, and waits until that is on disk. Returns false if it had no such cursor.
///
/// A reader that is open with that cursor makes it again when it next finishes a message, or when the journal restarts.
pub fn remove_cursor(
    domain: &Domain,
    journal: &str,
    cursor: &str,
    timeout: Duration,
) -> Result<bool> {
    check_own_name("name of a cursor", cursor)?;
    if !info(domain, journal, timeout)?.cursors.contains_key(cursor) {
        return Ok(false);
    }
    ask(domain, journal, &Request::RemoveCursor { name: cursor.into() }, timeout)?;
    Ok(true)
}

fn ask(domain: &Domain, journal: &str, request: &Request, timeout: Duration) -> Result<Info> {
    let mut worker = domain.unnamed().open()?;
    let request = frame::encode(request);
    let reply = worker.call_in_place(journal, frame::envelope(CONTROL), &request, timeout)?;
    match frame::decode(reply.payload()) {
        Some(Answer::Info(info)) if reply.action() == frame::ACTION => Ok(info),
        _ => Err(Error::refused(reply.sender(), b"it is not a journal")),
    }
}

/// Verifies every file of a journal, and changes none. The journal may be running. It fails with [`Error::Journal`] at
/// the first damage.
pub fn check(folder: impl AsRef<Path>) -> Result<Info> {
    let folder = folder.as_ref();
    let checked = store::check(folder).map_err(|error| failure(folder, &error))?;
    Ok(make_info(checked.first, checked.next, checked.bytes, checked.cursors))
}

/// The error for a failure of the files in a folder.
pub(super) fn failure(folder: &Path, error: &StoreError) -> Error {
    Error::Journal { folder: folder.into(), problem: error.to_string().into() }
}
