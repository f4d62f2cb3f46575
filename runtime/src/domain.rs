use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::unistd::gethostname;
use uuid::Uuid;

use crate::address::{Parsed, check_name};
use crate::process::Membership;
use crate::process::crossing::host_board;
use crate::rendezvous::Kind;
use crate::{Error, Reference, Result, Target, WorkerBuilder};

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
    name: Arc<str>,
    /// As [`domain_bits`].
    pub(crate) bits: u64,
}

/// The domain that never crosses a bridge.
pub(crate) const LOCAL: &str = "local";

/// The part of a worker's number that says which domain it is in, so that a bridge need not take
/// another host's word for that.
pub(crate) const DOMAIN_BITS: u64 = 0xffff << 47;

/// They are zero only for [`LOCAL`].
pub(crate) fn domain_bits(name: &str) -> u64 {
    let hash = || Uuid::new_v5(&Uuid::nil(), name.as_bytes()).as_u64_pair().0;
    if name == LOCAL { 0 } else { (hash() % 0xffff + 1) << DOMAIN_BITS.trailing_zeros() }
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
        Self { membership, name: name.into(), bits: domain_bits(name) }
    }

    pub(crate) fn can_cross(&self) -> bool {
        self.bits != 0
    }

    /// Joins the domain that the environment names. See [`DomainBuilder`].
    pub fn join() -> Result<Self> {
        Self::builder().join()
    }

    /// Starts choosing a domain.
    pub fn builder() -> DomainBuilder {
        DomainBuilder::default()
    }

    /// The domain's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The folder in which its processes find each other.
    pub fn rendezvous(&self) -> &Path {
        self.membership.process.rendezvous.path()
    }

    /// For bindings: fails with [`Error::Forked`] in the child of a `fork`, if the parent has joined it.
    #[doc(hidden)]
    pub fn check_process(&self) -> Result<()> {
        self.membership.process().map(drop)
    }

    /// Starts setting up a worker with a name.
    pub fn worker(&self, name: &str) -> WorkerBuilder {
        WorkerBuilder::new(self.clone(), Some(name))
    }

    /// Starts setting up a worker that only its reference reaches. It costs no entry in the
    /// rendezvous.
    pub fn unnamed(&self) -> WorkerBuilder {
        WorkerBuilder::new(self.clone(), None)
    }

    /// The incarnation that holds a name now. A reference is returned if its process lives.
    pub fn find<'t>(&self, target: impl Into<Target<'t>>) -> Result<Reference> {
        let process = self.membership.process()?;
        match target.into().parse(&self.name)? {
            Parsed::Name(address) => process.rendezvous.find(&address),
            Parsed::Reference(reference) => {
                let reference = process.relocate(&reference).unwrap_or(reference);
                process.check_lives(&reference).map(|()| reference)
            }
        }
    }

    /// What this host is called: by its bridge if it has one, and else by the kernel.
    pub fn host(&self) -> Result<String> {
        let posted = self.membership.process()?.rendezvous.postings(host_board(), Kind::Item)?;
        match posted.into_iter().find_map(|posting| posting.fields.into_iter().next()) {
            Some(name) => Ok(name),
            None => gethostname()
                .map(|name| name.to_string_lossy().into())
                .map_err(|errno| Error::system("reading the host name", errno)),
        }
    }

    /// The named workers of every domain in the rendezvous, by address. With a bridge, those that other
    /// hosts export are among them. It waits for no other process.
    pub fn workers(&self) -> Result<Vec<Listing>> {
        let rendezvous = &self.membership.process()?.rendezvous;
        let list = |reference: Reference| {
            let (host, pid) = rendezvous.whereabouts(reference.incarnation().process);
            Listing { reference, host, pid }
        };
        let mut all: Vec<_> = self.named_workers()?.into_iter().map(list).collect();
        all.sort_by_cached_key(|listing| listing.reference.label().0.as_str().to_owned());
        Ok(all)
    }

    pub(crate) fn named_workers(&self) -> Result<Vec<Reference>> {
        let rendezvous = &self.membership.process()?.rendezvous;
        let found = rendezvous
            .name_keys()?
            .into_iter()
            .filter_map(|key| rendezvous.find_by_key(key).ok()?);
        Ok(found.filter(|worker| worker.address().is_some()).collect())
    }

    /// As [`find`](Self::find), but a reference is returned even if it has ended.
    pub(crate) fn resolve(&self, target: Target<'_>) -> Result<Reference> {
        match target.parse(&self.name)? {
            Parsed::Name(address) => self.find(&address),
            Parsed::Reference(reference) => {
                Ok(self.membership.process()?.relocate(&reference).unwrap_or(reference))
            }
        }
    }
}

/// Chooses a domain and a rendezvous.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DomainBuilder {
    name: Option<String>,
    rendezvous: Option<PathBuf>,
}

impl DomainBuilder {
    /// The domain's name. The default is `NEARWIRE_DOMAIN`, or else `local`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The rendezvous, which is made if it is missing. The default is `NEARWIRE_DIR`, or else the
    /// user's private `/dev/shm/nearwire-UID`.
    pub fn rendezvous(self, folder: impl Into<PathBuf>) -> Self {
        Self { rendezvous: Some(folder.into()), ..self }
    }

    /// Joins, and clears away what dead processes left.
    pub fn join(self) -> Result<Domain> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let name = match self.name {
            Some(name) => name,
            None => variable("NEARWIRE_DOMAIN").unwrap_or(LOCAL.into()).into_string().map_err(
                |name| {
                    crate::address::invalid("domain name", &name.to_string_lossy(), "is not UTF-8")
                },
            )?,
        };
        check_name("domain name", &name)?;
        let folder = self.rendezvous.or_else(|| variable("NEARWIRE_DIR").map(PathBuf::from));
        let domain = Domain::new(Membership::join(folder)?, &name);
        if domain.can_cross() {
            domain.membership.process.show_to_bridge()?;
        }
        Ok(domain)
    }
}
