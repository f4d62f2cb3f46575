use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::address::{Parsed, check_name};
use crate::process::Membership;
use crate::{Reference, Result, Target, WorkerBuilder};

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
}

impl Domain {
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

    /// Fails with [`Error::Forked`](crate::Error::Forked) if this is the child of a `fork`, and it was
    /// joined by the parent.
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
            Parsed::Reference(reference) => match process.relocate(&reference) {
                Some(moved) => Ok(moved),
                None => process.check_lives(&reference).map(|()| reference),
            },
        }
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
            None => variable("NEARWIRE_DOMAIN").unwrap_or("local".into()).into_string().map_err(
                |name| {
                    crate::address::invalid("domain name", &name.to_string_lossy(), "is not UTF-8")
                },
            )?,
        };
        check_name("domain name", &name)?;
        let folder = self.rendezvous.or_else(|| variable("NEARWIRE_DIR").map(PathBuf::from));
        Ok(Domain { membership: Membership::join(folder)?, name: name.into() })
    }
}
