//! The decisions of a [move](super), as state machines with no socket, file, thread, lock or clock.
//!
//! Read the five steps in `moves/mod.rs` first.
//!
//! Each machine takes events, and gives the steps that its caller must carry out. The modules beside this one do that
//! for a real system, and `simulation` does it in memory. A sender's decisions are in
//! [`routes`](crate::actor::mail::routes) and [`in_flight`](crate::actor::mail::in_flight).

pub(crate) mod departures;
pub(crate) mod gates;
pub(crate) mod phase;
