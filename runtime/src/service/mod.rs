//! The input and output of the control plane: a process's sockets, its entries in the rendezvous, and the thread that
//! tends them. The decisions are in [`control`](crate::control).
//!
//! Rings are set up and taken down by [records](crate::control::record) on sockets. No message passes through here.
//! The layers above take part through the seams in [`layer`].
//!
//! No lock is held while a record is handled, because one to this process itself is handled at
//! once, on the sending thread.

mod adoption;
mod boards;
mod connection;
mod control_io;
mod delays;
pub(crate) mod descriptions;
mod dispatch;
mod endpoint;
pub(crate) mod histogram;
mod inlet;
pub(crate) mod latest;
mod layer;
pub(crate) mod lossy;
pub(crate) mod lossy_types;
mod membership;
pub(crate) mod meter;
mod names;
mod outlet;
mod peer;
mod poller;
mod process;
mod profile;
mod record_queue;
mod restraint;
mod shared_rings;
mod sockets;
mod stop;
mod thread;
mod unread_rings;
pub(crate) mod waits;
mod wire;

pub(crate) use boards::{Callback, Listener};
pub(crate) use endpoint::{Attention, Endpoint, Event};
pub use inlet::Opening;
#[cfg(feature = "actors")]
pub(crate) use inlet::Waker;
pub(crate) use inlet::{Inlet, QUEUE_STREAM};
pub(crate) use layer::{Guests, Layer, Parting, PeerData, Proxy, Trouble};
pub(crate) use membership::Membership;
pub(crate) use outlet::Outlet;
pub(crate) use peer::{Offer, Peer};
pub(crate) use process::Process;
pub(crate) use profile::Profile;
pub use stop::StopHandle;
