//! Keeping this process and its names in the rendezvous, even if someone deletes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Event, Mailbox, Process, warn};
use crate::rendezvous::Registration;
use crate::{Address, Error, Reference, Result};

/// What this process has put in the rendezvous.
#[derive(Debug, Default)]
pub(super) struct Entry {
    registration: Option<Registration>,
    /// By their worker's number.
    names: BTreeMap<u64, (Address, Arc<Mailbox>)>,
    /// The worker whose name is looked at next.
    cursor: u64,
    /// For how many more looks all names are checked, rather than one.
    thorough_looks: u8,
    /// Whether the last look failed, and said so.
    is_failing: bool,
}

/// A deletion that is still going on may take what the first look restored.
const LOOKS_AFTER_DAMAGE: u8 = 2;

impl Process {
    pub(super) fn register(&self) -> Result<()> {
        self.keep_registered(&mut self.entry.lock())
    }

    fn keep_registered(&self, entry: &mut Entry) -> Result<()> {
        if !entry.registration.as_ref().is_some_and(Registration::is_intact) {
            let (registration, listener) = self.rendezvous.register(self.id)?;
            self.switchboard.add_listener(listener)?;
            entry.registration = Some(registration);
            entry.thorough_looks = LOOKS_AFTER_DAMAGE;
        }
        Ok(())
    }

    /// Gives a worker its name, if it has one.
    pub(crate) fn claim_name(&self, mailbox: &Arc<Mailbox>) -> Result<()> {
        let worker = &mailbox.reference;
        let mut entry = self.entry.lock();
        self.keep_registered(&mut entry)?;
        if let Some(address) = worker.address() {
            self.rendezvous.claim(address, worker)?;
            entry.names.insert(worker.incarnation().worker, (address.clone(), mailbox.clone()));
        }
        Ok(())
    }

    pub(crate) fn release_name(&self, worker: &Reference) {
        let mut entry = self.entry.lock();
        if let Some((address, _)) = entry.names.remove(&worker.incarnation().worker) {
            self.rendezvous.release(&address, worker.incarnation());
        }
    }

    /// Takes a look whose cost does not grow with the names, and restores what is missing.
    pub(super) fn tend_entry(&self) {
        let mut entry = self.entry.lock();
        let looked = self
            .keep_registered(&mut entry)
            .and_then(|()| self.keep_shared(&entry))
            .and_then(|()| self.keep_names(&mut entry));
        if let Err(error) = &looked
            && !entry.is_failing
        {
            warn(format_args!("newcomers cannot find this process: {error}"));
        }
        entry.is_failing = looked.is_err();
    }

    fn keep_shared(&self, entry: &Entry) -> Result<()> {
        if self.rendezvous.follow_sharing()? {
            self.rendezvous.share_process(self.id);
            for (address, mailbox) in entry.names.values() {
                self.rendezvous.share_name(address, mailbox.reference.incarnation());
            }
        }
        Ok(())
    }

    fn keep_names(&self, entry: &mut Entry) -> Result<()> {
        let next = entry.names.range(entry.cursor..).next().or(entry.names.first_key_value());
        if let Some((&worker, (address, mailbox))) = next {
            entry.cursor = worker + 1;
            if !self.rendezvous.holds(address, mailbox.reference.incarnation()) {
                entry.thorough_looks = LOOKS_AFTER_DAMAGE;
            }
        }
        if entry.thorough_looks > 0 {
            for (worker, (address, mailbox)) in entry.names.clone() {
                if !self.rendezvous.reclaim(&address, &mailbox.reference)? {
                    entry.names.remove(&worker);
                    mailbox.post(Event::Notice(Error::NameLost { address }));
                }
            }
            entry.thorough_looks -= 1;
        }
        Ok(())
    }
}
