//! Object lists and channels, over threads, processes or hosts.
//!
//! A [`Job`] is several ranks that run one program. Each holds its part of a [`List`] of keyed
//! objects, and sends to the objects of all through channels. What is sent before a
//! [`step`](Job::step) can be read after it, whole.
//!
//! ```
//! use nearwire_dataflow::{Launcher, Sum};
//!
//! # let folder = nearwire_tests::Stage::new();
//! # let launcher = |ranks| Launcher::new(ranks).domain(&folder.domain());
//! let rows = launcher(3).threads(|job| {
//!     let mut words = job.list::<str, u32>().creating(|_| 0);
//!     let counts = job.combined(&words, Sum);
//!     "to be or not to be".split(' ').for_each(|word| counts.send(word, 1));
//!     job.step()?;
//!
//!     let mut rows = Vec::new();
//!     words.execute(|word| rows.push((word.key().to_owned(), counts.get(&word))))?;
//!     job.gather(rows)
//! })?;
//! assert!(rows[0].contains(&("be".into(), Some(6))));
//! # Ok::<(), nearwire_dataflow::Error>(())
//! ```
//!
//! | Channel | Carries |
//! |---|---|
//! | [`Push`] | messages to a key; its object reads them all |
//! | [`Combined`] | messages to a key; its object reads one, made by a [`Combiner`] |
//! | [`Migrate`] | objects to a chosen rank |
//! | [`Broadcast`] | pairs to every rank |
//!
//! [`Lines`] and [`Edges`] split files among the ranks.

#![forbid(unsafe_code)]

mod channel;
mod combiner;
mod error;
mod exchange;
mod input;
mod job;
mod key;
mod launch;
mod list;
mod table;

pub use channel::{Broadcast, Channel, Combined, Migrate, Push};
pub use combiner::{Combiner, Max, Min, Sum};
pub use error::{Error, Result};
pub use input::{Edges, Lines};
pub use job::Job;
pub use key::{Data, Key};
pub use launch::{Launcher, MAX_RANKS};
pub use list::{List, Object};
