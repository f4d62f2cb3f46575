//! Receiving.

#[cfg(feature = "tokio")]
mod asynchronous;
mod descriptor;
mod endings;
mod inbox;
mod lossy;
mod message;
mod pace;
mod parcel;
mod queue;
#[cfg(feature = "relay")]
pub(crate) mod relayed;
mod ring;
mod rings;
mod slots;
mod turns;

pub use inbox::Inbox;
pub use message::Message;
