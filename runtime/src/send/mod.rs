//! Sending. An [`Outbox`] has a link to each receiver, and a link has a ring for each priority.

#[cfg(feature = "tokio")]
mod asynchronous;
mod call;
#[cfg(feature = "relay")]
pub(crate) mod feed;
mod link;
mod links;
mod lossy;
mod open;
mod outbox;
mod outcome;
mod parcel;
mod prepare;
mod ring;
mod sender;
mod shared;
mod signals;
mod slot;
mod waiting;

pub use call::Caller;
#[cfg(feature = "actors")]
pub(crate) use call::REPLY_PATIENCE;
pub(crate) use links::LinkId;
pub use outbox::Outbox;
pub(crate) use outbox::Publishing;
pub use outcome::{Progress, Sent};
pub(crate) use ring::Ring;
pub(crate) use sender::check_alignment;
pub use sender::{Batch, Sender, WhenFull};
pub(crate) use shared::{Readiness, SharedRing};
pub use slot::{PlainSlot, Slot};
#[cfg(feature = "tokio")]
pub(crate) use waiting::LONG_THROTTLING;
