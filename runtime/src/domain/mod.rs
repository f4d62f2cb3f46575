//! The handles that both halves of a worker hold: its domain, and its own state.

mod worker_state;

use std::path::Path;
use std::sync::Arc;

pub(crate) use worker_state::WorkerState;

use crate::blob::Blobs;
use crate::rendezvous::Subject;
use crate::service::Membership;
use crate::types::address::Parsed;
use crate::types::domain_name::domain_bits;
use crate::types::reference::Incarnation;
use crate::{BlobUsage, Reference, Result, Target};

/// A space of names, in one rendezvous. It opens workers, and is cheap to clone.
///
/// A process stays in a rendezvous, with one sleeping thread, while it has a domain or a worker
/// there.
///
/// ```no_run
/// use nearwire::{Domain, Wait};
///
/// let domain = Domain::builder().name("plant").join()?;
/// let worker = domain.worker("arm").node(1).wait(Wait::Spin).open()?;
/// # Ok::<(), nearwire::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Domain {
    pub(crate) membership: Arc<Membership>,
    pub(crate) blobs: Arc<Blobs>,
    name: Arc<str>,
    /// As [`domain_bits`].
    bits: u64,
}

/// A named worker. See [`Domain::workers`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listing {
    /// Its incarnation.
    pub reference: Reference,
    /// Its host, unless that is this one.
    pub host: Option<String>,
    /// Its process's id there, unless that is in a PID namespace out of sight.
    pub pid: Option<u32>,
}

impl Domain {
    pub(crate) fn new(membership: Arc<Membership>, name: &str) -> Self {
        let blobs = membership.process.layer();
        Self { membership, blobs, name: name.into(), bits: domain_bits(name) }
    }

    pub(crate) fn next_incarnation(&self) -> Incarnation {
        let process = &self.membership.process;
        Incarnation { process: process.id, worker: process.next_number() | self.bits }
    }

    /// Whether its workers may be reached from other hosts.
    pub(crate) fn can_cross(&self) -> bool {
        self.bits != 0
    }

    /// The domain's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The folder in which its processes find each other.
    pub fn rendezvous(&self) -> &Path {
        self.membership.process.rendezvous.path()
    }

    /// Fails with [`Error::Forked`](crate::Error::Forked) in the child of a `fork`, if it was the parent that joined
    /// this domain.
    pub fn check_process(&self) -> Result<()> {
        self.membership.process().map(drop)
    }

    /// The incarnation that holds a name now. A reference is returned if its process lives.
    pub fn find<'t>(&self, target: impl Into<Target<'t>>) -> Result<Reference> {
        let process = self.membership.process()?;
        match target.into().parse(&self.name)? {
            Parsed::Name(address) => process.find_name(&address),
            Parsed::Reference(reference) => {
                let reference = process.control().relocate(&reference).unwrap_or(reference);
                process.check_lives(&reference).map(|()| reference)
            }
        }
    }

    /// The named workers of every domain in the rendezvous, by address. With a bridge, those that other
    /// hosts export are among them. It waits for no other process, unless the rendezvous has just been deleted.
    pub fn workers(&self) -> Result<Vec<Listing>> {
        let rendezvous = &self.membership.process()?.rendezvous;
        let list = |reference: Reference| {
            let (host, pid) = rendezvous.whereabouts(reference.incarnation().process);
            Listing { reference, host, pid }
        };
        let mut all: Vec<_> = self.named_workers()?.into_iter().map(list).collect();
        all.sort_by_cached_key(|listing| listing.reference.entry_name().as_str().to_owned());
        Ok(all)
    }

    pub(crate) fn named_workers(&self) -> Result<Vec<Reference>> {
        let process = self.membership.process()?;
        process.wait_for_return(Subject::Anything)?;
        let rendezvous = &process.rendezvous;
        let found = rendezvous
            .name_keys()?
            .into_iter()
            .filter_map(|key| rendezvous.find_by_key(key).ok()?);
        Ok(found.filter(|worker| worker.address().is_some()).collect())
    }

    /// Fails if no further monitor, exit link or exit request may wait for this worker's process.
    pub(crate) fn check_takes_requests(&self, worker: &Reference) -> Result<()> {
        self.membership.process()?.check_takes_requests(worker)
    }

    /// As [`find`](Self::find), but a reference is returned even if it has ended.
    pub(crate) fn resolve(&self, target: Target<'_>) -> Result<Reference> {
        match target.parse(&self.name)? {
            Parsed::Name(address) => self.find(&address),
            Parsed::Reference(reference) => {
                Ok(self.membership.process()?.control().relocate(&reference).unwrap_or(reference))
            }
        }
    }
}

impl Domain {
    /// Bounds the memory of this process's pools, in all domains of the rendezvous. The default is
    /// half of [what it may use](crate::numa::usable_memory_bytes).
    /// Blobs that exist stay, even if they pass a lowered budget.
    pub fn set_blob_budget(&self, budget_bytes: usize) -> Result<()> {
        self.check_process()?;
        self.blobs.store.set_budget(budget_bytes);
        Ok(())
    }

    /// What this process's blobs take now.
    pub fn blob_usage(&self) -> Result<BlobUsage> {
        self.check_process()?;
        let Blobs { store, loans, .. } = &*self.blobs;
        loans.reap();
        let [budget_bytes, pooled_bytes, used_bytes] = store.usage();
        Ok(BlobUsage { budget_bytes, pooled_bytes, used_bytes, loans: loans.count() })
    }
}
