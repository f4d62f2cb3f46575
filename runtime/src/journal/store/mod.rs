//! The journal's files. Nothing here knows of a worker or a ring. `docs/journal-format.md` describes the bytes.
//!
//! One thread owns the [`Store`]: it buffers changes, writes them, and syncs. Other threads read through [`Files`],
//! whose [`Scan`] gives stored frames as they are. A [`Decoder`], perhaps in another process, verifies those frames
//! and takes them apart.
//!
//! Three rules keep what is confirmed through a power cut:
//!
//! - A segment gets its name only when its checkpoint and all of the segment before are synced. So only the last
//!   segment can have a torn tail.
//! - Whatever is cut off a segment is gone from the disk before anything is written in its place.
//! - A failed sync ends the store. Recovery writes again all that is not known to be synced, because the kernel may
//!   still show pages that it will never write.

mod appending;
mod buffer;
mod check;
mod decoder;
mod disk;
mod entry;
mod error;
mod files;
mod folder;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod last_segment;
mod replay;
mod retention;
mod scan;
mod segment;
#[cfg(any(test, fuzzing))]
mod simulated_disk;
mod state;
#[cfg(test)]
mod tests;

pub(super) use appending::Store;
pub(super) use check::check;
pub(super) use decoder::{Decoder, Next, Stored};
pub(super) use entry::{Gap, NewMessage, Source};
pub(super) use error::StoreError;
pub(super) use files::Files;
pub(super) use retention::Retention;
pub(super) use scan::Scan;
