//! The limits that have no flag. The manual lists them.

use std::time::Duration;

use tonic::Status;

/// The most payload and blobs in one message, and the largest value that is passed on, either way.
pub(crate) const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// The most blobs in one message, either way.
pub(crate) const MAX_BLOBS: usize = 4096;

/// The largest encoded request: a message, with room for its other fields.
pub(crate) const MAX_REQUEST_BYTES: usize = MAX_MESSAGE_BYTES + (64 << 10);

/// The least that a client may give as the largest event that it takes. Any notice fits into it.
pub(crate) const LEAST_MAX_EVENT_BYTES: usize = 64 << 10;

/// How far a client can send ahead on a stream that meets back-pressure.
pub(crate) const STREAM_WINDOW_BYTES: u32 = 256 << 10;

/// How long brokers may take to answer, unless the RPC's deadline is sooner.
pub(crate) const BROKER_PATIENCE: Duration = Duration::from_secs(10);

/// How long a journal that is there may take to open a stream, to save a cursor, or to say what it holds.
pub(crate) const JOURNAL_PATIENCE: Duration = Duration::from_secs(10);

/// The most groups that one worker publishes to.
pub(crate) const MAX_GROUPS: usize = 1024;

/// A described type is remembered at least until other types that take this much memory have been used.
pub(crate) const REMEMBERED_TYPE_BYTES: usize = 16 << 20;

/// The most entries in each list of endpoints.
pub(crate) const MAX_ENDPOINTS: usize = 256;

/// Refuses an amount that is past its limit.
pub(crate) fn check(what: &str, amount: usize, limit: usize) -> Result<(), Status> {
    let refusal =
        || Status::resource_exhausted(format!("{amount} {what} are past the limit of {limit}"));
    (amount <= limit).then_some(()).ok_or_else(refusal)
}
