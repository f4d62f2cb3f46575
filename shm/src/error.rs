use std::io;

/// Why a segment could not be made or opened.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A system call failed in this process.
    #[error("{call}: {source}")]
    System {
        /// The call's name.
        call: &'static str,
        /// What the kernel said.
        source: io::Error,
    },
    /// Mapping or placing the pages failed.
    #[error(transparent)]
    Placement(#[from] nearwire_numa::Error),
    /// A record is larger than its ring can ever hold.
    #[error("a record of {0} bytes needs a larger ring")]
    TooLarge(usize),
    /// The peer is at fault.
    #[error(transparent)]
    Corrupt(#[from] Corrupt),
}

impl Error {
    #[cfg(not(loom))]
    pub(crate) fn system(call: &'static str) -> impl FnOnce(nix::Error) -> Self {
        move |errno| Self::System { call, source: errno.into() }
    }
}

/// What was wrong with memory that a peer can write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Corrupt {
    /// The peer could take pages away, and so raise SIGBUS here.
    #[error("its segment is not a memfd sealed against shrinking")]
    Unsealed,
    /// The segment has another size than agreed.
    #[error("its segment has {found} bytes instead of {expected}")]
    Size {
        /// The agreed size.
        expected: u64,
        /// The real size.
        found: u64,
    },
    /// The segment does not start with the mark of its kind.
    #[error("the start of its segment was overwritten")]
    Preamble,
    /// The segment was laid out by another release.
    #[error("it has layout version {0} and this process has version {ours}", ours = crate::LAYOUT_VERSION)]
    Version(u64),
    /// The ring holds no valid record where the writer has put one.
    #[error("its ring holds no valid record at byte {0}")]
    Record(u64),
    /// The reader's position is outside what was written.
    #[error("its ring has the impossible read position {0}")]
    Position(u64),
    /// A table of the latest messages has an impossible offset or count, or an action that is no text.
    #[error("its table of the latest messages is malformed")]
    Table,
}
