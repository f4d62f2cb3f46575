//! Whom a reply goes to.

use crate::Reference;

/// Who waits for the answer to a call. It may be kept, or sent to whoever is to answer.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Caller {
    pub(crate) worker: Reference,
    pub(crate) call: u64,
}
