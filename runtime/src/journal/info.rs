//! What a journal holds, as it says itself or as its files show.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::frame::{self, Answer, CONTROL, RESERVED, Request};
use super::store::{self, StoreError};
use crate::{Domain, Error, Result};

/// What a journal holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Info {
    /// The position of its oldest message.
    pub first: u64,
    /// The position that its next message will have.
    pub next: u64,
    /// The size of its files.
    pub bytes: u64,
    /// The position of each cursor: that of the first message which its reader has not finished.
    pub cursors: BTreeMap<String, u64>,
}

impl Info {
    pub(super) fn new<N: AsRef<str>>(
        first: u64,
        next: u64,
        bytes: u64,
        cursors: impl IntoIterator<Item = (N, u64)>,
    ) -> Self {
        let cursors = cursors.into_iter().filter(|(name, _)| !name.as_ref().starts_with(RESERVED));
        let cursors = cursors.map(|(name, position)| (name.as_ref().into(), position)).collect();
        Self { first, next, bytes, cursors }
    }
}

/// Asks a running journal what it holds.
pub fn info(domain: &Domain, journal: &str, timeout: Duration) -> Result<Info> {
    let (mut worker, request) = (domain.unnamed().open()?, frame::encode(&Request::Info));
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
    Ok(Info::new(checked.first, checked.next, checked.bytes, checked.cursors))
}

/// The error for a failure of the files in a folder.
pub(super) fn failure(folder: &Path, error: &StoreError) -> Error {
    Error::Journal { folder: folder.into(), problem: error.to_string().into() }
}
