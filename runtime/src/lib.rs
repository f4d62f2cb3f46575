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
//! A message is borrowed where it lies. To send or reply while holding one, [split](Worker::split) the worker:
//!
//! ```no_run
//! let (mut inbox, mut outbox) = nearwire::Worker::open("echo")?.split();
//! loop {
//!     let message = inbox.recv()?;
//!     match message.caller() {
//!         Some(caller) => outbox.reply(&caller, "echo", message.payload())?,
//!         None => println!("{}", message.text()?),
//!     }
//! }
//! # Ok::<(), nearwire::Error>(())
//! ```
//!
//! There is nothing to start and nothing to clean up. [`Domain`] chooses where workers meet and how
//! they are set up, [`Sender`] has the other ways to send, and [`Inbox`] those to receive. Large data
//! goes by handle, as a [`Blob`] from a [`Pool`] or another [`Backing`], and an [`Array`] is a blob with a shape.
//! A [`Publisher`] sends to all who [subscribe](Inbox::subscribe), and an [`Alarm`] says that something is wrong. [`Domain::inspect`]
//! shows who is slow. A struct that derives [`Typed`](trait@Typed) carries its fields, for receivers to check.
//!
//! | Feature | Adds |
//! |---|---|
//! | `actors` (default) | the `actor` and `state` modules; it needs `serde` |
//! | `journal` (default) | the `journal` module |
//! | `tokio` | async send and receive |
//! | `serde` | payloads of any type that serde knows |
//! | `relay` | the `relay` module, which is for `nearwire-bridge` and is not stable |
//! | `hwloc` | cache domains and the node nearest a device, in [`numa`] |
//!
//! Later releases keep all that is shown here working. Hidden items serve nearwire's own crates, and may change.

#![forbid(unsafe_code)]
#![cfg_attr(not(feature = "relay"), allow(dead_code, reason = "the core has seams for its layers"))]

// The layers, from the top down. Each imports only those below it: `docs/architecture.md` has the map.

#[doc(hidden)]
pub mod binding;
#[cfg(feature = "journal")]
pub mod journal;
#[cfg(feature = "relay")]
pub mod relay;
#[cfg(feature = "actors")]
pub mod state;

#[cfg(feature = "actors")]
pub mod actor;

mod join;

pub mod inspect;

mod group;

mod alarm;
#[cfg(feature = "actors")]
mod handover;
mod hosts;

mod worker;

mod send;

mod recv;

mod domain;
mod message;

mod blob;

mod service;

mod control;

mod rendezvous;

mod types;

pub mod limits;
pub mod numa;

#[cfg(fuzzing)]
pub mod fuzzing;

pub use alarm::{Alarm, AlarmChange, AlarmWatch, Severity};
pub use blob::{Array, ArrayMut, Element, ElementKind, ElementType};
pub use blob::{Backing, Blob, BlobMut, BlobUsage, Custom, CustomParts, Pool, Release};
#[doc(hidden)]
pub use bytemuck::Pod;
pub use domain::{Domain, Listing};
pub use group::{
    PlainPublication, Publication, Publisher, PublisherBatch, PublisherBuilder, Subscription,
};
pub use join::DomainBuilder;
pub use message::action::Action;
pub use message::envelope::Envelope;
pub use message::packet::Packet;
pub use nearwire_derive::Typed;
pub use nearwire_numa::Placement;
pub use recv::{Inbox, Message, Receipt};
pub use send::{Batch, Outbox, PlainSlot, Sender, Slot};
pub use service::StopHandle;
pub use types::Caller;
pub use types::address::{Address, Target};
pub use types::ending::{Ending, Reason, Via};
pub use types::error::{Error, Result};
pub use types::pattern::Pattern;
#[doc(hidden)]
pub use types::payload_type::FieldShape;
pub use types::payload_type::{Field, FieldKind, FieldType, PayloadType, Schema, Typed};
pub use types::priority::Priority;
pub use types::progress::{Progress, Sent};
pub use types::reference::Reference;
pub use types::wait::{Wait, WhenFull};
pub use worker::{Worker, WorkerBuilder};

/// The version of all that processes exchange. Only processes with the same one can talk.
pub const LAYOUT_VERSION: u32 = nearwire_shm::LAYOUT_VERSION;
