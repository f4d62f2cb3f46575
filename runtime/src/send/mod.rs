//! Sending. An [`Outbox`] has a link to each receiver, and a link has a ring for each priority.
//!
//! Most messages are one *inline* record, with their payload in the ring and no blobs, and are written at once by
//! [`sender`]. Any other, and one that finds its ring missing or full, is [prepared](prepare) first.

#[cfg(feature = "tokio")]
mod asynchronous;
mod attachments;
mod backlog;
mod call;
mod counting;
#[cfg(feature = "relay")]
pub(crate) mod feed;
mod former;
mod latest;
mod lending;
mod link;
mod links;
mod lossy;
mod open;
mod outbox;
mod prepare;
mod ring;
mod sender;
mod shared;
mod shortcuts;
mod signals;
mod slot;
mod steps;
mod waiting;
mod work;

pub(crate) use backlog::{Backlog, SendStatus};
pub(crate) use call::timed_out;
pub(crate) use links::LinkId;
pub(crate) use open::try_making_ring;
pub use outbox::Outbox;
pub(crate) use outbox::OutboxOptions;
pub(crate) use ring::Ring;
pub(crate) use sender::check_alignment;
pub use sender::{Batch, Sender};
pub(crate) use shared::{Readiness, SharedRing};
pub use slot::{PlainSlot, Slot};
pub use steps::SendWait;
pub(crate) use waiting::LONG_THROTTLING;
