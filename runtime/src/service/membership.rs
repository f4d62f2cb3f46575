//! Joining a rendezvous, and leaving it with the last handle.

use std::sync::Arc;
use std::thread::JoinHandle;

use nearwire_shm::fork::Origin;

use super::{Layer, Process, Profile, thread};
use crate::rendezvous::Rendezvous;
use crate::types::queueing_warnings;
use crate::types::threads::join;
use crate::{Error, Result, numa};

/// Keeps a [`Process`] registered and served.
#[derive(Debug)]
pub(crate) struct Membership {
    pub(crate) process: Arc<Process>,
    service: Option<JoinHandle<()>>,
    origin: Origin,
}

impl Membership {
    /// Registers a process, and serves it.
    pub(crate) fn start(
        profile: Profile,
        rendezvous: Rendezvous,
        layers: Vec<Arc<dyn Layer>>,
    ) -> Result<Arc<Self>> {
        let process = Process::new(profile, rendezvous, layers)?;

        // From here, dropping it undoes whatever has been done.
        let mut membership =
            Self { process: process.clone(), service: None, origin: Origin::here() };
        process.register()?;
        let serve = move || queueing_warnings(|| thread::run(&process));
        let service = numa::spawn_background("nearwire", serve);
        membership.service = Some(service.map_err(|error| Error::numa("joining", error))?);

        Ok(Arc::new(membership))
    }

    /// The process, unless this is a forked child of it, or it has lost a descriptor.
    pub(crate) fn process(&self) -> Result<&Process> {
        if self.origin.is_inherited() {
            return Err(Error::Forked);
        }
        if self.process.has_lost_descriptor() {
            return Err(Error::DescriptorClosed);
        }
        Ok(&self.process)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let service = self.service.take();
        if self.origin.is_inherited() {
            // The thread does not exist here.
            return std::mem::forget(service);
        }
        let Some(service) = service else {
            return self.process.leave();
        };
        self.process.poller.stop();
        join(service);
    }
}
