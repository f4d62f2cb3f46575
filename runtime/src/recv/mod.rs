//! Receiving.

#[cfg(feature = "tokio")]
mod asynchronous;
mod descriptor;
mod endings;
mod inbox;
mod lossy;
mod message;
mod parcel;
mod queue;
#[cfg(feature = "relay")]
pub(crate) mod relayed;
mod ring;
mod rings;
mod slots;

pub use inbox::Inbox;
pub use message::Message;
