//! The journal: messages kept on disk in one order, and read from any position.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use nearwire::Worker;
//! use nearwire::journal::{Journal, Reader, Writer};
//!
//! const LONG: Duration = Duration::from_secs(5);
//! let journal = Journal::builder("orders", "/var/lib/orders").start()?;
//!
//! // Here, or in any other process:
//! let worker = Worker::unnamed()?;
//! let mut writer = Writer::builder(&worker, "orders").open(LONG)?;
//! let appended = writer.append("buy", b"100 AAPL")?;
//! writer.wait(appended, LONG)?;
//!
//! let mut reader = Reader::builder(worker.domain(), "orders").cursor("risk").open(LONG)?;
//! let entry = reader.recv()?;
//! println!("{}: {}", entry.position(), entry.action());
//! # Ok::<(), nearwire::Error>(())
//! ```

// The `server` keeps messages in the `store`. A `writer` and a `reader` each have a `connection` to it, by which they
// exchange `frame`s, and a `background` thread that keeps that going while their program does something else.
mod background;
mod connection;
mod delivery;
mod entry;
mod frame;
mod info;
mod reader;
mod server;
mod store;
mod writer;

pub use entry::Entry;
pub use info::{check, info, remove_cursor};
pub use reader::{Reader, ReaderBuilder, Start};
pub use server::{Journal, JournalBuilder};
#[cfg(fuzzing)]
pub use store::fuzzing::fuzz as fuzz_store;
pub use writer::{Appended, Writer, WriterBuilder};

pub use crate::types::journal_info::Info;
