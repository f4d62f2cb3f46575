//! Shared state: the latest value of each topic, kept by a [`Broker`] for [`Client`]s that come and go.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use nearwire::actor::System;
//! use nearwire::state::{Broker, Client};
//!
//! let system = System::start()?;
//! system.actor().name("broker").spawn(Broker::new())?;
//!
//! // Here, or in any other process:
//! let client = Client::builder().all_topics().start()?;
//! client.set("arm/angle", b"90", Duration::from_secs(5))?;
//! while let Some(event) = client.recv_timeout(Duration::from_secs(1)) {
//!     if let Some(update) = event.update() {
//!         println!("{:?} = {:?}", update.topic(), update.payload());
//!     }
//! }
//! # Ok::<(), nearwire::Error>(())
//! ```

// `broker` and `client` are the two sides. Each has a state machine with no ring and no clock, the hub
// and the tracker, so that `simulation` can run them in memory. The other modules serve both sides.
// The sides exchange `frame`s, most of which carry `write`s. Each side has a `subscription` to some
// brokers, and a `replica` that merges what those deliver into one `table`. A `clock` orders the writes, and
// what has been `seen` keeps deleted values away once their tombstones are gone. A broker may keep its
// replica in a `store` on disk.
mod broker;
mod client;
mod clock;
mod event;
pub(crate) mod frame;
mod index;
mod replica;
mod seen;
#[cfg(test)]
mod simulation;
pub(crate) mod store;
mod stored_types;
mod subscription;
mod table;
mod unsaved;
mod write;

pub use broker::{Broker, BrokerMessage};
pub use client::{Client, ClientBuilder, Pending};
pub use event::{Event, Update};
pub use write::{Kind, Uuid, Value};
