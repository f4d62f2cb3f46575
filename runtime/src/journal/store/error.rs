//! How the journal's files can fail.

use std::io;
use std::path::PathBuf;

/// Why an operation on the journal's files failed.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// There is no room. All that was written before is kept, and a later try may succeed.
    #[error("the disk has no room: {0}")]
    Full(io::Error),
    /// A store that gives this is of no more use. Opening the folder again recovers from the files.
    #[error("the disk failed: {0}")]
    Failed(io::Error),
    /// Something that was synced is no longer as it was written.
    #[error("{file:?} is damaged at byte {offset}: {problem}")]
    Damaged { file: PathBuf, offset: u64, problem: String },
    /// Another store has the folder open.
    #[error("another journal is using the folder")]
    Locked,
    /// The folder or the request is not one that this release can serve.
    #[error("{0}")]
    Refused(String),
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        if is_full(&error) { Self::Full(error) } else { Self::Failed(error) }
    }
}

pub fn is_full(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

/// What is wrong with a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Damage(pub &'static str);
