//! Running a journal.
//!
//! One thread takes all messages, appends them, and syncs ([`appending`]). What arrives during one sync is covered by the
//! next, and after a large commit it is also written meanwhile. A second thread serves readers from the files ([`reading`]), so that no reader holds a writer up.

mod answers;
mod appending;
mod cursors;
mod intake;
mod reading;
mod writers;

use std::path::PathBuf;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use nearwire_shm::clock::now_ns;
use nearwire_shm::fork::Origin;

use self::appending::Appending;
use super::info::failure;
use super::store::{Retention, Store};
use crate::types::threads::join;
use crate::types::warn;
use crate::{Domain, Error, Reference, Result, StopHandle, Subscription, numa};

/// Each sender can put so much in its ring while the journal syncs. A ring grows to that only if it must.
const RING_BYTES: usize = 8 << 20;

/// A running journal: a named worker that keeps messages in a folder. Dropping it stops it in good order.
#[derive(Debug)]
pub struct Journal {
    reference: Reference,
    stop: StopHandle,
    thread: Option<(JoinHandle<()>, mpsc::Receiver<Result<()>>)>,
    origin: Origin,
}

/// Sets a [`Journal`] up.
#[derive(Clone, Debug)]
#[must_use]
pub struct JournalBuilder {
    name: String,
    folder: PathBuf,
    domain: Option<Domain>,
    groups: Vec<String>,
    patterns: Vec<String>,
    max_bytes: Option<u64>,
    max_age: Option<Duration>,
    sync_interval: Option<Duration>,
}

impl JournalBuilder {
    /// The domain to run in. The default is the environment's.
    pub fn domain(self, domain: &Domain) -> Self {
        Self { domain: Some(domain.clone()), ..self }
    }

    /// Takes in all that is published to a group.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.groups.push(group.into());
        self
    }

    /// Takes in all that is published to the groups that [match](Subscription::matching) a pattern.
    pub fn matching(mut self, pattern: impl Into<String>) -> Self {
        self.patterns.push(pattern.into());
        self
    }

    /// Removes the oldest messages, a file at a time, to keep about so many bytes. By default nothing is removed.
    pub fn max_bytes(self, bytes: u64) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }

    /// Removes messages, a file at a time, once they are so old. By default nothing is removed.
    pub fn max_age(self, age: Duration) -> Self {
        Self { max_age: Some(age), ..self }
    }

    /// Confirms a message once it is written, and syncs only so often. A power cut or a crash of the kernel can then
    /// lose what was confirmed and read in the last `interval`. The end of a process still loses nothing.
    pub fn sync_interval(self, interval: Duration) -> Self {
        Self { sync_interval: Some(interval), ..self }
    }

    /// Recovers the folder, which is made if it is missing, and starts serving. It fails if another journal has it.
    pub fn start(self) -> Result<Journal> {
        let domain = self.domain.clone().map_or_else(Domain::join, Ok)?;
        let retention = Retention { max_bytes: self.max_bytes, max_age: self.max_age };
        let store = Store::open(&self.folder, retention, now_ns())
            .map_err(|error| failure(&self.folder, &error))?;
        let takes_groups = !self.groups.is_empty() || !self.patterns.is_empty();
        let worker =
            domain.worker(&self.name).ring_bytes(RING_BYTES).send_times(takes_groups).open()?;
        for subscription in self.subscriptions() {
            worker.subscribe(subscription)?;
        }
        let (reference, stop) = (worker.reference().clone(), worker.stop_handle());
        let appending = Appending::new(worker, store, self)?;
        let (done, outcome) = mpsc::channel();
        let thread =
            numa::spawn_background("nearwire-journal", move || drop(done.send(appending.run())))?;
        Ok(Journal { reference, stop, thread: Some((thread, outcome)), origin: Origin::here() })
    }

    fn subscriptions(&self) -> impl Iterator<Item = Subscription<'_>> {
        let by_name = self.groups.iter().map(|group| Subscription::new(group));
        by_name.chain(self.patterns.iter().map(|pattern| Subscription::matching(pattern)))
    }
}

impl Journal {
    /// Starts setting up a journal with a name, on a folder.
    pub fn builder(name: impl Into<String>, folder: impl Into<PathBuf>) -> JournalBuilder {
        JournalBuilder {
            name: name.into(),
            folder: folder.into(),
            domain: None,
            groups: Vec::new(),
            patterns: Vec::new(),
            max_bytes: None,
            max_age: None,
            sync_interval: None,
        }
    }

    /// The journal's worker.
    pub fn reference(&self) -> &Reference {
        &self.reference
    }

    /// A handle that has the journal store what has come, and end.
    pub fn stop_handle(&self) -> StopHandle {
        self.stop.clone()
    }

    /// Waits until the journal ends: by a stop or an exit request, or with an error if its disk fails.
    pub fn wait(mut self) -> Result<()> {
        self.join()
    }

    /// Stops the journal, and waits for its end.
    pub fn close(self) -> Result<()> {
        self.stop.stop();
        self.wait()
    }

    fn join(&mut self) -> Result<()> {
        let Some((thread, outcome)) = self.thread.take() else {
            return Ok(());
        };
        if self.origin.is_inherited() {
            // The thread does not exist here.
            std::mem::forget((thread, outcome));
            return Err(Error::Forked);
        }
        join(thread);
        outcome
            .try_recv()
            .unwrap_or_else(|_| Err(Error::refused(&self.reference, b"the journal has panicked")))
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.stop.stop();
        match self.join() {
            Ok(()) | Err(Error::Forked) => {}
            Err(error) => warn(format_args!("{error}")),
        }
    }
}
