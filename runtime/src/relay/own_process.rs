//! The bridge's own process in the rendezvous.

use std::path::PathBuf;
use std::sync::Arc;

use super::event::ToBridge;
use super::layers::OwnLayer;
use super::{Directory, Event, Intake, LOCAL_DOMAIN, ProcessKey};
use crate::control::Record;
use crate::hosts::{BRIDGE_NAME, host_board};
use crate::inspect::measuring;
use crate::rendezvous::posting;
use crate::service::{Peer, Process};
use crate::types::reference::ProcessId;
use crate::{Address, Alarm, Domain, Outbox, Reference, Result, Severity, Wait, alarm};

/// The bridge's own process, as it deals with the other processes here.
#[derive(Debug)]
pub struct Relay {
    pub(super) domain: Domain,
    pub(super) bridge: ToBridge,
}

impl Relay {
    /// Joins a rendezvous as its bridge, which calls this host `host`. The outbox is that of the bridge's own worker.
    ///
    /// Fails with [`Error::NameTaken`](crate::Error::NameTaken) if the rendezvous has a bridge.
    pub fn open(
        rendezvous: Option<PathBuf>,
        host: &str,
    ) -> Result<(Self, Intake, Directory, Outbox)> {
        let mut builder = Domain::builder().name(LOCAL_DOMAIN);
        if let Some(path) = rendezvous {
            builder = builder.rendezvous(path);
        }
        let domain = builder.join()?;
        let (inbox, outbox) = domain.worker(BRIDGE_NAME).wait(Wait::Sleep).open()?.split();
        let relay = Self { domain: domain.clone(), bridge: ToBridge(inbox.endpoint().clone()) };
        relay.process().add_layer(Arc::new(OwnLayer(relay.bridge.clone())));
        relay.process().post_item(0, host_board(), posting::encode(&host))?;
        Ok((relay, Intake::new(inbox)?, Directory::new(domain)?, outbox))
    }

    /// Has the limits on what lossy subscribers pin, in all stand-ins together, be fractions of this budget.
    pub fn set_lossy_budget(&self, budget_bytes: usize) {
        self.domain.blobs.pins.fixed_budget_bytes.get_or_init(|| budget_bytes);
    }

    fn process(&self) -> &Process {
        &self.domain.membership.process
    }

    /// Whether the kernel says that a process lives. One whose lock cannot be looked at is taken to live.
    pub fn is_alive(&self, process: ProcessKey) -> bool {
        self.process().rendezvous.is_alive(ProcessId::from_bytes(process)).unwrap_or(true)
    }

    /// A process's PID, or zero.
    pub fn pid(&self, process: ProcessKey) -> u32 {
        self.process().rendezvous.whereabouts(ProcessId::from_bytes(process)).1.unwrap_or(0)
    }

    /// Asks for an [`Event::Died`] once a process is dead, which it may be already. Returns false if the process cannot
    /// take a connection just now, so that this must be asked again.
    pub fn follow(&self, process: ProcessKey) -> bool {
        // A connection's hang-up tells of the death. Until there is a connection, only the process's lock can.
        if connect(self.process(), process).is_some() {
            return true;
        }
        let is_dead = !self.is_alive(process);
        if is_dead {
            self.bridge.post(Event::Died { process, stand_in: None });
        }
        is_dead
    }

    /// Asks a process for an [`Event::Report`]. Returns false if it cannot take a connection, or is gone.
    pub fn inspect(&self, process: ProcessKey) -> bool {
        let Some(peer) = connect(self.process(), process) else {
            return false;
        };
        peer.post(Record::Inspect, None);
        true
    }

    /// Has a process measure the delays of what it receives, for the next few seconds.
    pub fn measure_delays(&self, process: ProcessKey) {
        if let Some(peer) = connect(self.process(), process) {
            measuring::request_of(&peer);
        }
    }

    /// Frees memory by taking back a message that a lossy subscriber has yet to read. Returns false if there is none.
    pub fn take_back_lossy(&self) -> bool {
        self.domain.blobs.pins.free_some()
    }

    /// Answers an [`Event::Sync`].
    pub fn answer_sync(&self, process: ProcessKey, ticket: u64) {
        if let Some(peer) = connect(self.process(), process) {
            peer.post(Record::Noted { ticket }, None);
        }
    }
}

/// As [`Outbox::raise_alarm`], in a domain that the bridge's worker is not in. [`Outbox::lower_alarm`] lowers the alarm
/// in every domain.
pub fn raise_alarm(
    outbox: &Outbox,
    domain: &str,
    name: &str,
    severity: Severity,
    comment: &str,
) -> Result<()> {
    let own = outbox.reference();
    let address = Address::new(BRIDGE_NAME, domain)?;
    let origin = Reference::new(own.incarnation(), address, own.ring(), None);
    alarm::raise(&outbox.domain().membership.process, Alarm::new(&origin, name, severity, comment)?)
}

/// Gives nothing if the other process cannot take a connection, or is gone.
pub(super) fn connect(own: &Process, other: ProcessKey) -> Option<Arc<Peer>> {
    own.route_to(ProcessId::from_bytes(other)).ok().flatten()
}
