//! Keeping this process and its names in the rendezvous, even if someone deletes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Endpoint, Event, Process};
use crate::rendezvous::Registration;
use crate::types::warn;
use crate::{Error, Reference, Result};

/// What this process has put in the rendezvous.
#[derive(Debug, Default)]
pub(super) struct Names {
    registration: Option<Registration>,
    /// By their worker's number.
    held: BTreeMap<u64, (Reference, Arc<Endpoint>)>,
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
        self.keep_registered(&mut self.names.lock())
    }

    fn keep_registered(&self, names: &mut Names) -> Result<()> {
        if !names.registration.as_ref().is_some_and(Registration::is_intact) {
            let origin = self.stands_in.as_ref().map(|stands_in| &*stands_in.origin);
            let (registration, listener) = self.rendezvous.register(self.id, origin)?;
            self.poller.add_listener(listener)?;
            names.registration = Some(registration);
            names.thorough_looks = LOOKS_AFTER_DAMAGE;
        }
        Ok(())
    }

    /// Gives a worker its name, if it has one. `endpoint` is told if it loses it.
    pub(crate) fn claim_name(&self, worker: &Reference, endpoint: &Arc<Endpoint>) -> Result<()> {
        let mut names = self.names.lock();
        self.keep_registered(&mut names)?;
        if worker.address().is_some() {
            self.claim_entry(&mut names, worker, endpoint)
        } else {
            Ok(())
        }
    }

    fn claim_entry(
        &self,
        names: &mut Names,
        worker: &Reference,
        endpoint: &Arc<Endpoint>,
    ) -> Result<()> {
        self.rendezvous.claim(&worker.entry_name(), worker)?;
        names.held.insert(worker.incarnation().worker, (worker.clone(), endpoint.clone()));
        Ok(())
    }

    pub(crate) fn release_name(&self, worker: &Reference) {
        let mut names = self.names.lock();
        // The copy of an actor may have been given the entry, and not know it yet.
        if names.held.remove(&worker.incarnation().worker).is_some() || worker.moves() > 0 {
            self.rendezvous.release(&worker.entry_name(), worker.incarnation());
        }
    }

    /// For a stand-in: gives one of its workers the entry, in place of a live holder if there is one.
    pub(crate) fn seize_name(
        &self,
        worker: &Reference,
        from: Option<&Reference>,
        endpoint: &Arc<Endpoint>,
    ) -> Result<()> {
        let mut names = self.names.lock();
        self.keep_registered(&mut names)?;
        let Some(from) = from else {
            return self.claim_entry(&mut names, worker, endpoint);
        };
        self.rendezvous.expect(worker)?;
        if from.incarnation() != worker.incarnation() {
            self.rendezvous.switch(from, worker)?;
        }
        names.held.insert(worker.incarnation().worker, (worker.clone(), endpoint.clone()));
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
        endpoint: &Arc<Endpoint>,
        moved: &Reference,
    ) -> Result<()> {
        let mut names = self.names.lock();
        if !names.held.contains_key(&worker.incarnation().worker) {
            self.claim_entry(&mut names, worker, endpoint)?;
        }
        let process = moved.incarnation().process;
        // On another host, it is for the bridge to look for the copy.
        let has_copy = self.rendezvous.is_expected(moved) || self.rendezvous.is_remote(process);
        if !has_copy || !self.rendezvous.is_alive(process)? {
            return Err(Error::Gone { to: moved.clone() });
        }
        self.rendezvous.switch(worker, moved)?;
        names.held.remove(&worker.incarnation().worker);
        Ok(())
    }

    /// Says whether a move to here was committed, and if so tends the entry from now on.
    pub(crate) fn take_name(&self, worker: &Reference, endpoint: &Arc<Endpoint>) -> bool {
        let (address, incarnation) = (worker.entry_name(), worker.incarnation());
        let is_ours = self.rendezvous.holds(&address, incarnation);
        if is_ours {
            self.names.lock().held.insert(incarnation.worker, (worker.clone(), endpoint.clone()));
        } else {
            self.rendezvous.release(&address, incarnation);
        }
        is_ours
    }

    /// Takes a look whose cost does not grow with the names, and restores what is missing. Returns true
    /// if the rendezvous is now shared otherwise.
    pub(super) fn tend_names(&self) -> bool {
        let mut names = self.names.lock();
        let looked = self
            .keep_registered(&mut names)
            .and_then(|()| self.keep_shared(&names))
            .and_then(|has_changed| self.keep_names(&mut names).map(|()| has_changed));
        if let Err(error) = &looked
            && !names.is_failing
        {
            warn(format_args!("newcomers cannot find this process: {error}"));
        }
        names.is_failing = looked.is_err();
        looked.unwrap_or(false)
    }

    fn keep_shared(&self, names: &Names) -> Result<bool> {
        let has_changed = self.rendezvous.follow_sharing()?;
        if has_changed {
            self.rendezvous.share_process(self.id);
            for (worker, _) in names.held.values() {
                self.rendezvous.share_name(&worker.entry_name(), worker.incarnation());
            }
        }
        Ok(has_changed)
    }

    fn keep_names(&self, names: &mut Names) -> Result<()> {
        let next = names.held.range(names.cursor..).next().or(names.held.first_key_value());
        if let Some((&number, (worker, _))) = next {
            names.cursor = number + 1;
            if !self.rendezvous.holds(&worker.entry_name(), worker.incarnation()) {
                names.thorough_looks = LOOKS_AFTER_DAMAGE;
            }
        }
        if names.thorough_looks > 0 {
            for (number, (worker, endpoint)) in names.held.clone() {
                let address = worker.entry_name();
                if !self.rendezvous.reclaim(&address, &worker)? {
                    names.held.remove(&number);
                    endpoint.post(Event::Notice(Error::NameLost { address }));
                }
            }
            names.thorough_looks -= 1;
        }
        Ok(())
    }
}
