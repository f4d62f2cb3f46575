//! Messages between Linux processes through shared memory, placed on the receiver's NUMA node.
//!
//! One process opens a [`Worker`] under a name and receives:
//!
//! ```no_run
//! let mut worker = nearwire::Worker::open("greeter")?;
//! let message = worker.recv()?;
//! println!("{}: {}", message.action(), message.text()?);
//! # Ok::<(), nearwire::Error>(())
//! ```
//!
//! Another sends to that name:
//!
//! ```no_run
//! let mut worker = nearwire::Worker::unnamed()?;
//! worker.send("greeter", "greet", b"hello")?;
//! # Ok::<(), nearwire::Error>(())
//! ```
//!
//! There is nothing to start and nothing to clean up. [`Domain`] chooses where workers meet and how
//! they are set up, [`Sender`] has the other ways to send, and [`Inbox`] those to receive. Large data
//! goes by handle, as a [`Blob`] from a [`Pool`] or another [`Backing`]. A [`Publisher`] sends to all
//! who [subscribe](Inbox::subscribe), and an [`Alarm`] says that something is wrong. [`Domain::inspect`]
//! shows who is slow.
//!
//! | Feature | Adds |
//! |---|---|
//! | `actors` (default) | the `actor` and `state` modules; it needs `serde` |
//! | `tokio` | async send and receive |
//! | `serde` | payloads of any type that serde knows |
//! | `hwloc` | cache domains and the node nearest a device, in [`numa`] |
//!
//! Later releases keep all that is shown here working. Hidden items serve nearwire's own crates, and may change.

#![forbid(unsafe_code)]
#![cfg_attr(not(feature = "relay"), allow(dead_code, reason = "the core has hooks for its layers"))]

mod action;
#[cfg(feature = "actors")]
pub mod actor;
mod address;
mod alarm;
mod alarms;
mod blob;
#[cfg(feature = "serde")]
mod cbor;
mod domain;
mod ending;
mod envelope;
mod error;
#[cfg(fuzzing)]
pub mod fuzzing;
mod group;
pub mod inspect;
mod label;
pub mod limits;
mod lossy;
pub mod numa;
mod packet;
mod payload_type;
mod plain;
mod process;
mod recv;
mod reference;
#[cfg(feature = "relay")]
#[doc(hidden)]
pub mod relay;
mod rendezvous;
mod send;
mod sparse_table;
#[cfg(feature = "actors")]
pub mod state;
mod stop;
mod text_key;
mod wait;
mod wakeup;
mod worker;

pub use action::Action;
pub use address::{Address, Target};
pub use alarm::{Alarm, Severity};
pub use alarms::{AlarmChange, AlarmWatch};
pub use blob::{Backing, Blob, BlobMut, BlobUsage, Custom, CustomParts, Pool, Release};
pub use domain::{Domain, DomainBuilder, Listing};
pub use ending::{Ending, Reason, Via};
pub use envelope::{Envelope, Priority};
pub use error::{Error, Result};
pub use group::{
    PlainPublication, Publication, Publisher, PublisherBatch, PublisherBuilder, Subscription,
};
pub use nearwire_numa::Placement;
pub use packet::Packet;
pub use payload_type::{PayloadType, Typed};
pub use recv::{Inbox, Message};
pub use reference::Reference;
pub use send::{Batch, Caller, Outbox, PlainSlot, Progress, Sender, Sent, Slot, WhenFull};
pub use stop::StopHandle;
pub use wait::Wait;
pub use worker::{Worker, WorkerBuilder};

/// The version of all that processes exchange. Only processes with the same one can talk.
pub const LAYOUT_VERSION: u32 = nearwire_shm::LAYOUT_VERSION;
