//! What bridges say to each other, as state machines with no socket and no clock.
//!
//! A bridge has a **port** for each endpoint, on which it reaches some others. Its [`Mesh`] finds
//! **routes** to every bridge from their beacons, and keeps a **stream** of [`Item`]s to each, which
//! arrive once and in order for as long as the two are joined. A **flow** of items stands for one ring,
//! and has its own [`Credit`].

#![forbid(unsafe_code)]

mod credit;
mod frame;
mod item;
mod mesh;
mod routes;
mod stream;

pub use credit::{Credit, HELD_WINDOW_BYTES, WINDOW_BYTES, cost_bytes};
pub use frame::{BridgeId, Frame, MAX_FRAME_BYTES, MAX_HOST_BYTES, PortId, Refusal, VERSION};
pub use item::{End, Item, Items, MAX_INLINE_BYTES, PIECE_BYTES, Payload, ProcessId};
pub use mesh::{Event, MAX_HOSTS, Mesh, Transmit};
pub use routes::{BEACON_INTERVAL, Hop};
