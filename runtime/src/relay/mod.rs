//! What `nearwire-bridge` stands on. It is released with this crate, and is no part of the stable API.
//!
//! A [`StandIn`] is a process of another host, to the processes here. The [`Intake`] has what they send to
//! any, a [`Feed`] brings them what one sends, and the [`Directory`] follows the rendezvous.

mod directory;
mod stand_in;

use std::path::PathBuf;

pub use directory::{Change, Directory, NameKey, Posted, name_key};
pub use stand_in::StandIn;

use crate::domain::{DOMAIN_BITS, LOCAL};
use crate::inspect::report::{LinkRow, Report};
use crate::process::Record;
use crate::process::crossing::{BRIDGE_NAME, host_board};
pub use crate::process::crossing::{FeedKey, Note, Opening, ProcessKey, Signal};
pub use crate::recv::relayed::{Arrival, Closing, Intake, Leaving, Marks, Next};
use crate::reference::ProcessId;
pub use crate::reference::owner_of;
pub use crate::send::feed::{Feed, Heading, Label};
use crate::{Address, Alarm, Domain, Outbox, Reason, Reference, Result, Severity, Wait};

/// The domain that never crosses.
pub const LOCAL_DOMAIN: &str = LOCAL;

/// Above every label's number on a ring.
pub const LABELS_PER_RING: usize = crate::label::MAX_LABELS;

/// The bridge's own place in the rendezvous.
#[derive(Debug)]
pub struct Relay {
    outbox: Outbox,
}

impl Relay {
    /// Fails with [`Error::NameTaken`](crate::Error::NameTaken) if the rendezvous has a bridge.
    pub fn open(rendezvous: Option<PathBuf>, host: &str) -> Result<(Self, Intake, Directory)> {
        let domain = rendezvous
            .into_iter()
            .fold(Domain::builder().name(LOCAL), |it, path| it.rendezvous(path))
            .join()?;
        let (inbox, outbox) = domain.worker(BRIDGE_NAME).wait(Wait::Sleep).open()?.split();
        domain.membership.process.crossing.bridge.get_or_init(|| inbox.mailbox().clone());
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
        let peer = self.domain().membership.process.route_to(ProcessId::from_bytes(process));
        peer.ok().flatten().inspect(|peer| peer.post(Record::Inspect, None)).is_some()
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
        self.domain().membership.process.raise_alarm(Alarm::new(&origin, name, severity, comment)?)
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
    [worker.incarnation().worker, worker.host_number()]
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
        row.waits
            .iter_mut()
            .for_each(|wait| wait.1 = wait.1.filter(|it| domain_mark(it.worker) != 0));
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
    crate::domain::domain_bits(domain)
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
    process_of(sender) == process && (sender.incarnation().worker == worker || sender.is_host())
}

/// A reason as text.
pub fn encode_reason(reason: &Reason) -> String {
    reason.encode()
}

/// Gives nothing if it is malformed.
pub fn decode_reason(text: &str) -> Option<Reason> {
    Reason::decode(text)
}
