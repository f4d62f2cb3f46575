//! Joining a rendezvous, and leaving it with the last handle.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use nearwire_shm::fork::{Origin, PerProcess};
use parking_lot::Mutex;

use uuid::Uuid;

use super::Process;
use super::crossing::Crossing;
use super::service::{self, Switchboard};
use crate::reference::ProcessId;
use crate::rendezvous::Rendezvous;
use crate::{Error, Result, numa};

static JOINED: PerProcess<Mutex<HashMap<PathBuf, Weak<Membership>>>> = PerProcess::new();

/// Keeps a [`Process`] registered and served.
#[derive(Debug)]
pub(crate) struct Membership {
    pub(crate) process: Arc<Process>,
    service: Option<JoinHandle<()>>,
    origin: Origin,
}

impl Membership {
    /// Joins `folder`, or shares the membership that this process has there.
    pub(crate) fn join(folder: Option<PathBuf>) -> Result<Arc<Self>> {
        let path = Rendezvous::locate(folder)?;
        let mut joined = JOINED.get().lock();
        joined.retain(|_, membership| membership.strong_count() > 0);
        if let Some(membership) = joined.get(&path).and_then(Weak::upgrade) {
            return Ok(membership);
        }
        let rendezvous = Rendezvous::open(path.clone())?;
        rendezvous.sweep();
        let membership = Self::start(Uuid::new_v4(), Crossing::default(), rendezvous)?;
        joined.insert(path, Arc::downgrade(&membership));
        Ok(membership)
    }

    /// Registers a process under this id, and serves it.
    pub(crate) fn start(
        id: ProcessId,
        crossing: Crossing,
        rendezvous: Rendezvous,
    ) -> Result<Arc<Self>> {
        let process = Process::new(id, crossing, rendezvous, Switchboard::new()?);

        // From here, dropping it undoes whatever has been done.
        let mut membership =
            Self { process: process.clone(), service: None, origin: Origin::here() };
        process.register()?;
        let service = numa::spawn_background("nearwire", move || service::run(&process));
        membership.service = Some(service.map_err(|error| Error::numa("joining", error))?);

        Ok(Arc::new(membership))
    }

    /// The process, unless this is a forked child of it.
    pub(crate) fn process(&self) -> Result<&Process> {
        if self.origin.is_inherited() { Err(Error::Forked) } else { Ok(&self.process) }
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
        self.process.switchboard.stop();
        // A blob's callback may have held the last handle.
        if service.thread().id() != std::thread::current().id() {
            // A panic there has been reported by its hook.
            let _ = service.join();
        }
    }
}
