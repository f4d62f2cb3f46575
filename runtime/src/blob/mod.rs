//! Blobs: memory that is passed by handle.
//!
//! A blob is a range of a [region], whose descriptor goes to each process once. There is no
//! shared reference count. The sender keeps a clone of the blob in its [loans], and the receiver's
//! last clone hands the loan back through a ledger, one of its [debts]. A forwarded blob is thus
//! handed back when its own loans are, and pooled memory goes back to the [store] in the end.
//!
//! Dropping a blob or a region may send records, so it is never done under one of this module's locks. The user's code
//! that it sets off runs among the process's [callbacks](crate::types::Callbacks).

mod account;
pub(crate) mod array;
pub(crate) mod attachments;
mod backing;
mod crowding;
mod custom;
mod debts;
mod file_copy;
mod frozen;
mod hold;
mod loans;
mod pins;
mod pool;
mod process;
mod region;
mod store;
mod writable;

pub use array::{Array, ArrayMut, Element, ElementKind, ElementType};
pub use backing::Backing;
pub use custom::{Custom, CustomParts};
pub(crate) use debts::{Debts, Unready};
pub use frozen::Blob;
pub use hold::Release;
pub(crate) use loans::Loans;
pub(crate) use pins::{Lent, Pin, PinnedMessage, Pinner, PinningRing, Pins, Urgency};
pub use pool::{BlobUsage, Pool};
pub(crate) use process::Blobs;
pub(crate) use store::{Requirements, Store};
pub use writable::BlobMut;
