//! The shared memory of nearwire: sealed [segments](Segment), the [ring] and the [doorbell];
//! for blobs the [arena], the [view] and the [ledger]; for groups the [shared](ring::shared) ring, the [lossy] ring, the
//! table of the [latest] and the [news].
//!
//! The other things that need `unsafe` are here too: the [socket] that carries segments, what happens to it at
//! a [fork], hints to the [cpu], a [biased] lock, a step before an [exec], and a few [system calls](sys). Each new
//! [descriptor] is kept clear of the standard streams.
//!
//! This crate serves the `nearwire` crate and promises no stable API of its own.

#[cfg(not(loom))]
pub mod arena;
pub mod biased;
pub mod clock;
#[cfg(not(loom))]
pub mod cpu;
pub mod descriptor;
pub mod doorbell;
mod error;
pub mod exec;
pub mod fork;
#[cfg(not(loom))]
pub mod inheritance;
pub mod latest;
pub mod ledger;
pub mod lossy;
#[cfg(not(loom))]
pub mod news;
#[cfg(not(loom))]
pub mod note;
mod preamble;
pub mod ring;
pub mod socket;
pub mod sys;
#[cfg(not(loom))]
pub mod view;

// Under `--cfg loom` the ring and the doorbell run unchanged on a modelled segment.
#[cfg_attr(loom, path = "model.rs")]
mod segment;

#[cfg(not(loom))]
mod futex;

pub use error::{Corrupt, Error};
#[cfg(not(loom))]
pub use futex::Futex;
pub use segment::{ReadOnly, Segment};

#[cfg(loom)]
use loom::sync::atomic;
#[cfg(not(loom))]
use std::sync::atomic;

/// The version of all that processes exchange: segments, socket records and rendezvous entries.
pub const LAYOUT_VERSION: u32 = 2;

/// The unit in which processors move memory between cores.
pub const LINE_BYTES: usize = 64;
