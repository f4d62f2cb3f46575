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

// `hub` is a broker and `tracker` a client, each with no ring and no clock, so that `simulation` can
// run them. Both keep a `replica` of the `table`, which merges each `feed` that they subscribe to.
// `broker` runs a hub as an actor, and `connection` a tracker on a thread.
mod broker;
mod client;
mod clients;
mod connection;
mod event;
mod feed;
pub(crate) mod frame;
mod hub;
mod index;
mod outlets;
mod record;
mod replica;
mod requests;
#[cfg(test)]
mod simulation;
mod table;
mod tracker;

pub use broker::{Broker, BrokerMessage};
pub use client::{Client, ClientBuilder, Pending};
pub use event::{Event, Update};
pub use record::{Kind, Uuid, Value};
