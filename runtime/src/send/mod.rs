//! Sending. An [`Outbox`] has a link to each receiver, and a link has a ring for each priority.

#[cfg(feature = "tokio")]
mod asynchronous;
mod call;
#[cfg(feature = "relay")]
pub(crate) mod feed;
mod link;
mod links;
mod lossy;
mod outbox;
mod outcome;
mod parcel;
mod prepare;
mod ring;
mod sender;
mod signals;
mod slot;

pub use call::Caller;
#[cfg(feature = "actors")]
pub(crate) use call::REPLY_PATIENCE;
pub use outbox::Outbox;
pub(crate) use outbox::Publishing;
pub use outcome::{Progress, Sent};
#[cfg(feature = "tokio")]
pub(crate) use prepare::LONG_THROTTLING;
pub(crate) use sender::check_alignment;
pub use sender::{Batch, Sender, WhenFull};
pub use slot::{PlainSlot, Slot};
