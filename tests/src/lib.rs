//! What tests across real processes need.
//!
//! A test makes a [`Stage`], which has a rendezvous of its own, and has closures play in other
//! processes:
//!
//! ```
//! use nearwire_tests::{Stage, open};
//!
//! let stage = Stage::new();
//! let mut sink = stage.open("sink");
//! stage.spawn(|| _ = open("source").send("sink", "", b"hello").unwrap()).succeeds();
//! assert_eq!(sink.recv().unwrap().payload(), b"hello");
//! ```
//!
//! Everything here panics rather than return an error.

mod child;
mod inspect;
#[cfg(target_arch = "x86_64")]
mod locked;
mod role;
mod stage;
mod trace;

use std::time::{Duration, Instant};

pub use child::Child;
pub use inspect::{Resources, scribble};
#[cfg(target_arch = "x86_64")]
pub use locked::{Locked, count_locked};
pub use role::{argument, hear, hoard, open, park, say};
pub use stage::Stage;
pub use trace::{Tracee, mark, start_tracing, with_background_halted};

/// A wait that only a fault uses up.
pub const LONG: Duration = Duration::from_secs(60);

/// Polls for something that gives no event.
#[track_caller]
pub fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < LONG, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Asserts that the text holds each of the parts.
#[track_caller]
pub fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}
