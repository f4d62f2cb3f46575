//! Receiving.

#[cfg(feature = "tokio")]
mod asynchronous;
mod descriptor;
mod endings;
mod inbox;
mod message;
mod parcel;
mod queue;
mod ring;
mod rings;
mod slots;

pub use inbox::Inbox;
pub use message::Message;
