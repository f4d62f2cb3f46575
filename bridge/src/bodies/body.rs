//! A body from another host, as the messages that name it hold it.

use std::sync::{Arc, OnceLock};

use nearwire::relay::StandIn;
use nearwire::{Blob, Error};

/// Why a message is not delivered.
pub(crate) enum Unready {
    /// A body, or memory for it, is still awaited.
    NotYet,
    /// A body will never come, for this cause.
    Never(String),
    Failed(Error),
}

impl From<Error> for Unready {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) struct Body {
    size_bytes: usize,
    /// The bytes of a body that came whole.
    small: Option<Vec<u8>>,
    /// Set once a large body has come or failed, and once a small one is first needed as a blob.
    blob: OnceLock<Result<Blob, String>>,
}

impl Body {
    pub(crate) fn small(bytes: &[u8]) -> Arc<Self> {
        Arc::new(Self { size_bytes: bytes.len(), small: Some(bytes.into()), blob: OnceLock::new() })
    }

    /// A large body that has yet to come.
    pub(super) fn offered(size_bytes: usize) -> Arc<Self> {
        Arc::new(Self { size_bytes, small: None, blob: OnceLock::new() })
    }

    pub(crate) fn failed(cause: String) -> Arc<Self> {
        Arc::new(Self { size_bytes: 0, small: None, blob: Err(cause).into() })
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// The size of a small body, and zero for a large one.
    pub(crate) fn small_bytes(&self) -> usize {
        self.small.as_ref().map_or(0, Vec::len)
    }

    /// Whether the body has neither come nor failed.
    pub(super) fn is_awaited(&self) -> bool {
        self.small.is_none() && self.blob.get().is_none()
    }

    /// Gives the body its blob, or the cause for which it will have none. Only the first call counts.
    pub(super) fn resolve(&self, outcome: Result<Blob, String>) {
        self.blob.get_or_init(|| outcome);
    }

    fn resolved(&self) -> Result<&Blob, Unready> {
        match self.blob.get() {
            Some(Ok(blob)) => Ok(blob),
            Some(Err(cause)) => Err(Unready::Never(cause.clone())),
            None => Err(Unready::NotYet),
        }
    }

    pub(crate) fn bytes(&self) -> Result<&[u8], Unready> {
        match &self.small {
            Some(bytes) => Ok(bytes),
            None => Ok(self.resolved()?.bytes()?),
        }
    }

    pub(crate) fn blob(&self, stand_in: &StandIn) -> Result<Blob, Unready> {
        if let (Some(bytes), None) = (&self.small, self.blob.get()) {
            // The message is being delivered, so its blob may pass the budget.
            let mut memory = stand_in.allocate(bytes.len())?.ok_or(Unready::NotYet)?;
            memory.copy_from_slice(bytes);
            self.resolve(Ok(memory.freeze()));
        }
        self.resolved().cloned()
    }
}
