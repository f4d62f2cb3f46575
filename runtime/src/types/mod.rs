//! Values and small tools that every layer uses. Nothing here knows of a process or a ring.

pub(crate) mod address;
mod caller;
mod cause;
#[cfg(feature = "serde")]
pub(crate) mod cbor;
pub(crate) mod domain_name;
pub(crate) mod ending;
pub(crate) mod error;
pub(crate) mod payload_type;
pub(crate) mod plain;
pub(crate) mod priority;
pub(crate) mod progress;
mod recent;
pub(crate) mod reference;
pub(crate) mod sparse_table;
pub(crate) mod text_key;
pub(crate) mod wait;
pub(crate) mod wakeup;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use caller::Caller;
pub use cause::Cause;
pub(crate) use recent::Recent;

/// Logs from any thread, even the service thread, which must outlive a logger that panics on a closed pipe.
pub(crate) fn warn(text: fmt::Arguments<'_>) {
    let _ = catch_unwind(AssertUnwindSafe(|| tracing::warn!("{text}")));
}
