//! How the journal's files can fail.

use std::io;
use std::path::PathBuf;

use nix::libc;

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
    /// A segment is gone that retention has not removed.
    #[error(
        "the file whose name ends with \"-{number}.segment\" is missing: put it back, or {remedy}"
    )]
    Missing { number: u64, remedy: &'static str },
    /// Another store has the folder open.
    #[error("another journal is using the folder")]
    Locked,
    /// The folder or the request is not one that this release can serve.
    #[error("{0}")]
    Refused(String),
}

impl StoreError {
    /// Whether the step has only lacked room or a descriptor, so that a later try may succeed.
    pub(super) fn may_pass(&self) -> bool {
        match self {
            Self::Full(_) => true,
            Self::Failed(error) => is_out_of_descriptors(error),
            _ => false,
        }
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            _ if is_full(&error) => Self::Full(error),
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                Self::Refused(error.to_string())
            }
            _ => Self::Failed(error),
        }
    }
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

pub fn is_full(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

/// What is wrong with a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Damage(pub &'static str);
