//! Values and small tools that every layer uses. Nothing here knows of a process or a ring.

pub(crate) mod address;
mod callbacks;
mod caller;
mod cause;
#[cfg(feature = "serde")]
pub(crate) mod cbor;
pub(crate) mod domain_name;
pub(crate) mod ending;
pub(crate) mod error;
#[cfg(any(feature = "actors", feature = "journal"))]
pub(crate) mod folder;
pub(crate) mod journal_info;
pub(crate) mod pattern;
pub(crate) mod payload_type;
pub(crate) mod plain;
pub(crate) mod priority;
pub(crate) mod progress;
mod recent;
pub(crate) mod reference;
pub(crate) mod sparse_table;
pub(crate) mod text_key;
pub(crate) mod threads;
pub(crate) mod unnamed;
pub(crate) mod wait;
pub(crate) mod wakeup;
mod warning;

pub(crate) use callbacks::Callbacks;
pub use caller::Caller;
pub use cause::Cause;
pub(crate) use recent::Recent;
pub(crate) use warning::{queueing_warnings, warn};
