//! Joining a rendezvous: where the layers that every process has are put together.

use std::collections::HashMap;
use std::env;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use nearwire_shm::fork::PerProcess;
use parking_lot::Mutex;

use crate::alarm::Alarms;
use crate::blob::Blobs;
use crate::group::meter::PublisherMeters;
use crate::hosts::{self, Syncs};
use crate::inspect::{DelayRequests, Inspection};
use crate::rendezvous::Rendezvous;
use crate::service::{Layer, Membership, Profile};
use crate::types::address::{check_name, invalid};
use crate::types::domain_name::LOCAL;
use crate::{Domain, Result, Worker};

/// By the path of their rendezvous.
static MEMBERSHIPS: PerProcess<Mutex<HashMap<PathBuf, Weak<Membership>>>> = PerProcess::new();

/// Joins `folder`, or shares the membership that this process has there.
fn join(folder: Option<PathBuf>) -> Result<Arc<Membership>> {
    let path = Rendezvous::locate(folder)?;
    let mut memberships = MEMBERSHIPS.get().lock();
    memberships.retain(|_, membership| membership.strong_count() > 0);
    if let Some(membership) = memberships.get(&path).and_then(Weak::upgrade)
        && membership.process().is_ok()
    {
        return Ok(membership);
    }
    let rendezvous = Rendezvous::open(path.clone())?;
    rendezvous.sweep();
    let layers: Vec<Arc<dyn Layer>> = vec![
        Arc::new(Blobs::new()),
        Arc::new(Alarms::default()),
        Arc::new(Inspection::default()),
        Arc::new(DelayRequests::default()),
        Arc::new(Syncs::default()),
        Arc::new(PublisherMeters::default()),
    ];
    let membership = Membership::start(Profile::own(), rendezvous, layers)?;
    memberships.insert(path, Arc::downgrade(&membership));
    Ok(membership)
}

impl Worker {
    /// Opens `name` in the environment's domain, with no option set. See [`Domain::worker`].
    pub fn open(name: &str) -> Result<Self> {
        Domain::join()?.worker(name).open()
    }

    /// Opens a worker with no name in the environment's domain. See [`Domain::unnamed`].
    pub fn unnamed() -> Result<Self> {
        Domain::join()?.unnamed().open()
    }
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
            None => variable("NEARWIRE_DOMAIN")
                .unwrap_or(LOCAL.into())
                .into_string()
                .map_err(|name| invalid("domain name", &name.to_string_lossy(), "is not UTF-8"))?,
        };
        check_name("domain name", &name)?;
        let folder = self.rendezvous.or_else(|| variable("NEARWIRE_DIR").map(PathBuf::from));
        let domain = Domain::new(join(folder)?, &name);
        if domain.can_cross() {
            hosts::show_to_bridge(&domain.membership.process)?;
        }
        Ok(domain)
    }
}
