//! What `nearwire-bridge` stands on. It is released with this crate, and is no part of the stable API.
//!
//! For each process of another host, the bridge runs a [`StandIn`] under that process's id. So its references, names
//! and postings work here as they are. A stand-in that hangs up is unreachable, unless it has said that its process has
//! died. The [`Intake`] has what they send to
//! any, a [`Feed`] brings them what one sends, and the [`Directory`] follows the rendezvous.

mod directory;
mod note;
mod stand_in;

use std::path::PathBuf;
use std::sync::Arc;

pub use directory::{Change, Directory, NameKey, Posted, name_key};
pub use stand_in::StandIn;

pub use note::{FeedKey, Note};

use self::note::ToBridge;
use crate::control::Record;
pub use crate::control::Signal;
use crate::hosts::{BRIDGE_NAME, host_board};
use crate::inspect::report::{LinkRow, Report};
use crate::recv::forwarding;
pub use crate::recv::forwarding::{Arrival, Closing, Leaving, Marks, Next};
pub use crate::send::feed::{Feed, Heading, Label};
pub use crate::service::Opening;
use crate::types::domain_name::{DOMAIN_BITS, LOCAL};
use crate::types::reference::{Incarnation, ProcessId};
pub use crate::types::reference::{ProcessKey, owner_of};
use crate::{Address, Alarm, Domain, Outbox, Reason, Reference, Result, Severity, Wait, alarm};

/// The rings of all stand-ins.
pub type Intake = forwarding::Intake<Note>;

/// The domain that never crosses.
pub const LOCAL_DOMAIN: &str = LOCAL;

/// Above every label's number on a ring.
pub const LABELS_PER_RING: usize = crate::message::label::MAX_LABELS;

/// The bridge's own place in the rendezvous.
#[derive(Debug)]
pub struct Relay {
    outbox: Outbox,
}

impl Relay {
    /// Fails with [`Error::NameTaken`](crate::Error::NameTaken) if the rendezvous has a bridge.
    pub fn open(rendezvous: Option<PathBuf>, host: &str) -> Result<(Self, Intake, Directory)> {
        let mut builder = Domain::builder().name(LOCAL);
        if let Some(path) = rendezvous {
            builder = builder.rendezvous(path);
        }
        let domain = builder.join()?;
        let (inbox, outbox) = domain.worker(BRIDGE_NAME).wait(Wait::Sleep).open()?.split();
        domain.membership.process.add_layer(Arc::new(ToBridge(inbox.endpoint().clone())));
        domain.membership.process.post_item(0, host_board(), vec![host.into()])?;
        Ok((Self { outbox }, Intake::new(inbox), Directory::new(domain)?))
    }

    /// Where it is.
    pub fn domain(&self) -> &Domain {
        self.outbox.domain()
    }

    /// Has a [`Note::Died`] come for a process. Returns false if it cannot take a connection, or is gone.
    pub fn follow(&self, process: ProcessKey) -> bool {
        matches!(
            self.domain().membership.process.route_to(ProcessId::from_bytes(process)),
            Ok(Some(_))
        )
    }

    /// Has a [`Note::Report`] come for a process. Returns false if it cannot take a connection, or is gone.
    pub fn inspect(&self, process: ProcessKey) -> bool {
        let Ok(Some(peer)) =
            self.domain().membership.process.route_to(ProcessId::from_bytes(process))
        else {
            return false;
        };
        peer.post(Record::Inspect, None);
        true
    }

    /// Answers a [`Note::Sync`].
    pub fn answer_sync(&self, process: ProcessKey, ticket: u64) {
        if let Ok(Some(peer)) =
            self.domain().membership.process.route_to(ProcessId::from_bytes(process))
        {
            peer.post(Record::Noted { ticket }, None);
        }
    }

    /// Raises an alarm in a domain, on this host alone.
    pub fn raise_alarm(
        &self,
        domain: &str,
        name: &str,
        severity: Severity,
        comment: &str,
    ) -> Result<()> {
        let own = self.outbox.reference();
        let origin =
            Reference::new(own.incarnation(), Address::new(BRIDGE_NAME, domain)?, own.ring(), None);
        alarm::raise(
            &self.domain().membership.process,
            Alarm::new(&origin, name, severity, comment)?,
        )
    }

    /// Lowers it in every domain.
    pub fn lower_alarm(&self, name: &str) -> Result<bool> {
        self.outbox.lower_alarm(name)
    }
}

/// The process that a worker is in.
#[inline]
pub fn process_of(worker: &Reference) -> ProcessKey {
    worker.incarnation().process.into_bytes()
}

/// A worker's number in its process, and that of the one whose inbox it uses.
pub fn numbers_of(worker: &Reference) -> [u64; 2] {
    [worker.incarnation().worker, worker.inbox_number()]
}

/// A process's report with only what other hosts may see, or nothing if it is malformed. A link needs its end
/// in this process to be exported; the other loses its name unless it is too.
pub fn show_report(
    bytes: &[u8],
    process: ProcessKey,
    has: impl Fn(&Reference) -> bool,
    has_group: impl Fn(&Address) -> bool,
) -> Option<Vec<u8>> {
    let mut report = Report::decode(bytes, ProcessId::from_bytes(process))?;
    report.workers.retain(|row| has(&row.stats.reference));
    for row in &mut report.workers {
        for wait in row.waits.iter_mut() {
            wait.1 = wait.1.filter(|it| domain_mark(it.worker) != 0);
        }
    }
    report.links.retain_mut(|LinkRow { stats, is_reading, .. }| {
        let (own, other) =
            if *is_reading { (&stats.to, &mut stats.from) } else { (&stats.from, &mut stats.to) };
        if !has(other) {
            *other = unnamed(other);
        }
        stats.group.take_if(|group| !has_group(group));
        has(own) && other.domain() != LOCAL
    });
    Some(if report.workers.is_empty() { Report::default() } else { report }.encode())
}

/// What a worker's number says of its domain.
pub fn domain_mark(number: u64) -> u64 {
    number & DOMAIN_BITS
}

/// What the numbers of a domain's workers say. It is zero only for [`LOCAL_DOMAIN`].
pub fn mark_of_domain(domain: &str) -> u64 {
    crate::types::domain_name::domain_bits(domain)
}

/// The same worker, without its name.
pub fn unnamed(worker: &Reference) -> Reference {
    Reference::new(
        worker.incarnation(),
        Address::unchecked("", worker.domain()),
        worker.ring(),
        worker.guest().copied(),
    )
}

/// Whether a ring from `sender` may carry what a worker has sent.
pub fn carries(sender: &Reference, process: ProcessKey, worker: u64) -> bool {
    sender.may_carry(Incarnation { process: ProcessId::from_bytes(process), worker })
}

/// A reason as text.
pub fn encode_reason(reason: &Reason) -> String {
    reason.encode()
}

/// Gives nothing if it is malformed.
pub fn decode_reason(text: &str) -> Option<Reason> {
    Reason::decode(text)
}
