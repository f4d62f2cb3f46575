//! What `nearwire-bridge` stands on. It is released with this crate, and is no part of the stable API.
//!
//! For each process of another host, the bridge runs a [`StandIn`] under that process's id. So references, names and
//! postings are the same on every host, and the runtime holds no network code. Start with [`Relay::open`].
//!
//! | To | Use | With |
//! |---|---|---|
//! | take what processes here send to other hosts | [`Intake`] | [`Next`], [`Note`], [`Leaving`] |
//! | act for a process of another host | [`StandIn`] | [`Signal`], [`Posted`] |
//! | deliver the messages of one of its rings | [`Feed`] | [`FeedKey`], [`Label`], [`Heading`] |
//! | follow the names and boards here | [`Directory`] | [`Change`], [`NameKey`], [`Posted`] |
//! | ask about a process here, or answer it | [`Relay`] | [`ProcessKey`], [`RawReport`] |
//! | tell where a worker is | [`Location`] | [`DomainMark`] |
//! | say what is wrong | [`AlarmSource`] | |
//!
//! The bridge polls two descriptors, the intake's and the directory's. Answers come as [`Note`]s from the intake, in
//! order with the messages.

mod alarms;
mod directory;
mod location;
mod note;
mod posting;
mod redaction;
mod signal;
mod stand_in;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::alarms::AlarmSource;
pub use self::directory::{Change, Directory, NameKey};
pub use self::location::{DomainMark, Location};
pub use self::note::{FeedKey, Note};
use self::note::{OwnLayer, ToBridge};
pub use self::posting::{BoardKey, Posted};
pub use self::redaction::{RawReport, without_name};
pub use self::stand_in::StandIn;
use crate::control::Record;
pub use crate::control::Signal;
use crate::hosts::{BRIDGE_NAME, host_board};
use crate::recv::forwarding;
pub use crate::recv::forwarding::{Arrival, Closing, Leaving, Marks, Next};
pub use crate::send::feed::{Feed, Heading, Label};
pub use crate::service::Opening;
use crate::service::{Peer, Process};
use crate::types::domain_name::LOCAL;
use crate::types::reference::ProcessId;
pub use crate::types::reference::ProcessKey;
use crate::{Domain, Result, Wait};

/// The rings to all stand-ins, as one inbox.
pub type Intake = forwarding::Intake<Note>;

/// The domain that never crosses.
pub const LOCAL_DOMAIN: &str = LOCAL;

/// Above every label's number on a ring.
pub const LABELS_PER_RING: usize = crate::message::label::MAX_LABELS;

/// What [`Relay::open`] gives, in parts that can have different owners.
#[derive(Debug)]
#[expect(missing_docs, reason = "each field's type says what it is for")]
pub struct Parts {
    pub relay: Relay,
    pub alarms: AlarmSource,
    pub intake: Intake,
    pub directory: Directory,
}

/// The bridge's own process, as it deals with the other processes here.
#[derive(Debug)]
pub struct Relay {
    domain: Domain,
    bridge: ToBridge,
}

impl Relay {
    /// Joins a rendezvous as its bridge. Fails with [`Error::NameTaken`](crate::Error::NameTaken) if it has one.
    pub fn open(rendezvous: Option<PathBuf>, host: &str) -> Result<Parts> {
        let mut builder = Domain::builder().name(LOCAL);
        if let Some(path) = rendezvous {
            builder = builder.rendezvous(path);
        }
        let domain = builder.join()?;
        let (inbox, outbox) = domain.worker(BRIDGE_NAME).wait(Wait::Sleep).open()?.split();
        let bridge = ToBridge(inbox.endpoint().clone());
        domain.membership.process.add_layer(Arc::new(OwnLayer(bridge.clone())));
        domain.membership.process.post_item(0, host_board(), vec![host.into()])?;
        Ok(Parts {
            relay: Self { domain: domain.clone(), bridge },
            alarms: AlarmSource(outbox),
            intake: Intake::new(inbox),
            directory: Directory::new(domain)?,
        })
    }

    fn own_process(&self) -> &Process {
        &self.domain.membership.process
    }

    /// Gives nothing if the process cannot take a connection, or is gone.
    fn connect(&self, process: ProcessKey) -> Option<Arc<Peer>> {
        self.own_process().route_to(ProcessId::from_bytes(process)).ok().flatten()
    }

    /// The folder of the rendezvous.
    pub fn rendezvous(&self) -> &Path {
        self.domain.rendezvous()
    }

    /// Whether the kernel says that a process lives.
    pub fn is_alive(&self, process: ProcessKey) -> bool {
        self.own_process().rendezvous.is_alive(ProcessId::from_bytes(process)).unwrap_or(true)
    }

    /// A process's PID, or zero.
    pub fn pid(&self, process: ProcessKey) -> u32 {
        self.own_process().rendezvous.whereabouts(ProcessId::from_bytes(process)).1.unwrap_or(0)
    }

    /// Asks for a [`Note::Died`] when a process dies. Returns false if it cannot take a connection, or is gone.
    pub fn follow(&self, process: ProcessKey) -> bool {
        self.connect(process).is_some()
    }

    /// Asks a process for a [`Note::Report`]. Returns false if it cannot take a connection, or is gone.
    pub fn inspect(&self, process: ProcessKey) -> bool {
        let Some(peer) = self.connect(process) else {
            return false;
        };
        peer.post(Record::Inspect, None);
        true
    }

    /// Answers a [`Note::Sync`].
    pub fn answer_sync(&self, process: ProcessKey, ticket: u64) {
        if let Some(peer) = self.connect(process) {
            peer.post(Record::Noted { ticket }, None);
        }
    }
}
