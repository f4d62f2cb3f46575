//! Receiving.

#[cfg(feature = "tokio")]
mod asynchronous;
mod descriptor;
mod inbox;
mod message;
mod ring;
mod rings;

pub use inbox::Inbox;
pub use message::Message;
