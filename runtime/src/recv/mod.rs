//! Receiving. An [`Inbox`] has a ring from each sender at each priority, and takes their messages in turn.

#[cfg(feature = "tokio")]
mod asynchronous;
mod attachments;
mod descriptor;
mod endings;
#[cfg(feature = "relay")]
pub(crate) mod forwarding;
mod held;
mod inbox;
mod latest;
mod lossy;
mod mark;
mod message;
mod pace;
mod postmarks;
mod queue;
mod ring;
mod rings;
mod slots;
mod turns;
#[cfg(feature = "actors")]
mod work;

#[cfg(feature = "journal")]
pub(crate) use descriptor::Descriptor;
pub use held::Receipt;
pub use inbox::Inbox;
pub use message::Message;
#[cfg(feature = "actors")]
pub(crate) use work::Work;
