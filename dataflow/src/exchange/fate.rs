use std::sync::OnceLock;

use crate::{Error, Result};

/// Whether a rank's job has failed. The first cause stays.
#[derive(Debug, Default)]
pub(crate) struct Fate(OnceLock<Error>);

impl Fate {
    /// Gives the cause that counts.
    #[cold]
    pub(crate) fn fail(&self, error: Error) -> Error {
        self.0.get_or_init(|| error).clone()
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |error| Err(error.clone()))
    }
}
