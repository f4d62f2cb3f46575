//! What `nearwire-bridge` needs of the runtime. Other programs have no use for it.
//!
//! **This module is outside the promise of stability.** It is released in step with `nearwire-bridge`, and any release
//! may change it.
//!
//! For each process of another host, the bridge runs a [`StandIn`] under that process's id. So references, names and
//! postings are the same on every host, and the runtime holds no network code. Start with [`Relay::open`].
//!
//! | To | Use |
//! |---|---|
//! | take what processes here send to other hosts, and every other [`Event`] | [`Intake`] |
//! | deliver what a worker of another host sends here | [`Feed`] |
//! | hold the names, [`Posting`]s and blobs of that worker's process, and pass its [`Signal`]s on | [`StandIn`] |
//! | follow the names and boards here | [`Directory`] |
//! | ask about a process here, or answer it | [`Relay`] |
//!
//! A *flow* is all that one sender writes to one receiver in one ring, and in the next rings that take over from it.
//! On the sender's host the intake gives its [`Opening`] and then its messages. On the receiver's host a feed writes
//! them to a new ring.
//!
//! The bridge polls two descriptors, the intake's and the directory's. No call waits for another process: answers come
//! as events.

mod directory;
mod event;
mod layers;
mod location;
mod missing;
mod own_process;
mod patterns;
mod posting;
mod redaction;
mod stand_in;

pub use nearwire_shm::ring::Quota;

pub use self::directory::{Change, Directory, NameKey};
pub use self::event::Event;
pub use self::location::Location;
pub use self::own_process::{Relay, raise_alarm};
pub use self::patterns::Patterns;
pub use self::posting::{BoardKey, Posting};
pub use self::redaction::{redact_report, without_name};
pub use self::stand_in::StandIn;
pub use crate::control::{Signal, is_sound_depth};
pub use crate::group::QueueTerms;
pub use crate::recv::forwarding::{Closing, Intake, Leaving, Marks};
pub use crate::send::feed::{Feed, FlowTypes, Label};
pub use crate::service::Opening;
pub use crate::service::descriptions::Description;
pub use crate::types::reference::ProcessKey;

/// The domain that never crosses.
pub const LOCAL_DOMAIN: &str = crate::types::domain_name::LOCAL;
