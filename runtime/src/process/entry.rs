//! Keeping this process and its names in the rendezvous, even if someone deletes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Event, Mailbox, Process, warn};

use crate::rendezvous::Registration;
use crate::{Error, Reference, Result};

/// What this process has put in the rendezvous.
#[derive(Debug, Default)]
pub(super) struct Entry {
    registration: Option<Registration>,
    /// By their worker's number.
    names: BTreeMap<u64, (Reference, Arc<Mailbox>)>,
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
            let (registration, listener) =
                self.rendezvous.register(self.id, self.crossing.from.as_deref())?;
            self.switchboard.add_listener(listener)?;
            entry.registration = Some(registration);
            entry.thorough_looks = LOOKS_AFTER_DAMAGE;
        }
        Ok(())
    }

    /// Gives a worker its name, if it has one. `mailbox` is told if it loses it.
    pub(crate) fn claim_name(&self, worker: &Reference, mailbox: &Arc<Mailbox>) -> Result<()> {
        let mut entry = self.entry.lock();
        self.keep_registered(&mut entry)?;
        if worker.address().is_some() {
            self.claim_label(&mut entry, worker, mailbox)
        } else {
            Ok(())
        }
    }

    fn claim_label(
        &self,
        entry: &mut Entry,
        worker: &Reference,
        mailbox: &Arc<Mailbox>,
    ) -> Result<()> {
        self.rendezvous.claim(&worker.label().0, worker)?;
        entry.names.insert(worker.incarnation().worker, (worker.clone(), mailbox.clone()));
        Ok(())
    }

    pub(crate) fn release_name(&self, worker: &Reference) {
        let mut entry = self.entry.lock();
        // The copy of an actor may have been given the entry, and not know it yet.
        if entry.names.remove(&worker.incarnation().worker).is_some() || worker.moves() > 0 {
            self.rendezvous.release(&worker.label().0, worker.incarnation());
        }
    }

    /// For a stand-in: gives one of its workers the entry, in place of a live holder if there is one.
    pub(crate) fn seize_name(
        &self,
        worker: &Reference,
        from: Option<&Reference>,
        mailbox: &Arc<Mailbox>,
    ) -> Result<()> {
        let mut entry = self.entry.lock();
        self.keep_registered(&mut entry)?;
        let Some(from) = from else {
            return self.claim_label(&mut entry, worker, mailbox);
        };
        self.rendezvous.expect(worker)?;
        if from.incarnation() != worker.incarnation() {
            self.rendezvous.switch(from, worker)?;
        }
        entry.names.insert(worker.incarnation().worker, (worker.clone(), mailbox.clone()));
        Ok(())
    }

    /// Readies this process to be given a worker's entry.
    pub(crate) fn expect_name(&self, worker: &Reference) -> Result<()> {
        self.rendezvous.expect(worker)
    }

    /// Commits a move. An unnamed worker first gets an entry under its identity, which is how its
    /// old references find it.
    pub(crate) fn give_name(
        &self,
        worker: &Reference,
        mailbox: &Arc<Mailbox>,
        moved: &Reference,
    ) -> Result<()> {
        let mut entry = self.entry.lock();
        if !entry.names.contains_key(&worker.incarnation().worker) {
            self.claim_label(&mut entry, worker, mailbox)?;
        }
        let process = moved.incarnation().process;
        // On another host, it is for the bridge to look for the copy.
        let has_copy = self.rendezvous.is_expected(moved) || self.rendezvous.is_remote(process);
        if !has_copy || !self.rendezvous.is_alive(process)? {
            return Err(Error::Gone { to: moved.clone() });
        }
        self.rendezvous.switch(worker, moved)?;
        entry.names.remove(&worker.incarnation().worker);
        Ok(())
    }

    /// Says whether a move to here was committed, and if so tends the entry from now on.
    pub(crate) fn take_name(&self, worker: &Reference, mailbox: &Arc<Mailbox>) -> bool {
        let (address, incarnation) = (worker.label().0, worker.incarnation());
        let is_ours = self.rendezvous.holds(&address, incarnation);
        match is_ours {
            true => drop(
                self.entry
                    .lock()
                    .names
                    .insert(incarnation.worker, (worker.clone(), mailbox.clone())),
            ),
            false => self.rendezvous.release(&address, incarnation),
        }
        is_ours
    }

    /// Takes a look whose cost does not grow with the names, and restores what is missing. Returns true
    /// if the rendezvous is now shared otherwise.
    pub(super) fn tend_entry(&self) -> bool {
        let mut entry = self.entry.lock();
        let looked = self
            .keep_registered(&mut entry)
            .and_then(|()| self.keep_shared(&entry))
            .and_then(|has_changed| self.keep_names(&mut entry).map(|()| has_changed));
        if let Err(error) = &looked
            && !entry.is_failing
        {
            warn(format_args!("newcomers cannot find this process: {error}"));
        }
        entry.is_failing = looked.is_err();
        looked.unwrap_or(false)
    }

    fn keep_shared(&self, entry: &Entry) -> Result<bool> {
        let has_changed = self.rendezvous.follow_sharing()?;
        if has_changed {
            self.rendezvous.share_process(self.id);
            for (worker, _) in entry.names.values() {
                self.rendezvous.share_name(&worker.label().0, worker.incarnation());
            }
        }
        Ok(has_changed)
    }

    fn keep_names(&self, entry: &mut Entry) -> Result<()> {
        let next = entry.names.range(entry.cursor..).next().or(entry.names.first_key_value());
        if let Some((&number, (worker, _))) = next {
            entry.cursor = number + 1;
            if !self.rendezvous.holds(&worker.label().0, worker.incarnation()) {
                entry.thorough_looks = LOOKS_AFTER_DAMAGE;
            }
        }
        if entry.thorough_looks > 0 {
            for (number, (worker, mailbox)) in entry.names.clone() {
                let address = worker.label().0;
                if !self.rendezvous.reclaim(&address, &worker)? {
                    entry.names.remove(&number);
                    mailbox.post(Event::Notice(Error::NameLost { address }));
                }
            }
            entry.thorough_looks -= 1;
        }
        Ok(())
    }
}
