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
    /// The names that this process holds, by their worker's number. The endpoint is told if the name is lost.
    held: BTreeMap<u64, (Reference, Arc<Endpoint>)>,
    /// Each tick checks one name, in rotation. The next is that of the first worker with at least this number.
    cursor: u64,
    /// For how many more ticks all names are checked, rather than one.
    full_checks_left: u8,
    /// Whether the last check failed, so that its warning is not repeated.
    is_failing: bool,
}

/// For how many ticks all names are checked after damage is found. One is too few, because a deletion that is still
/// going on may remove what the first check restored.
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
            names.full_checks_left = LOOKS_AFTER_DAMAGE;
        }
        Ok(())
    }

    /// Claims a worker's name, if the worker has one. `endpoint` is told if the worker later loses the name.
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
        // The copy of a moving actor may have been given the entry before it is listed in `held`.
        if names.held.remove(&worker.incarnation().worker).is_some() || worker.moves() > 0 {
            self.rendezvous.release(&worker.entry_name(), worker.incarnation());
        }
    }

    /// For a stand-in: gives `worker` the entry for its name. `from` is the live holder to displace, if there is one.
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

    /// Writes the marker file that lets another process hand an entry over to `worker`.
    pub(crate) fn prepare_for_entry(&self, worker: &Reference) -> Result<()> {
        self.rendezvous.expect(worker)
    }

    /// Commits a move, by handing `worker`'s entry over to its copy `moved`. An unnamed worker first gets an entry
    /// under its identity, by which its old references find the copy.
    pub(crate) fn commit_move(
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
        // A copy on another host leaves no marker here, so the bridge must check that the copy exists.
        let has_copy = self.rendezvous.is_expected(moved) || self.rendezvous.is_remote(process);
        if !has_copy || !self.rendezvous.is_alive(process)? {
            return Err(Error::Gone { to: moved.clone() });
        }
        self.rendezvous.switch(worker, moved)?;
        names.held.remove(&worker.incarnation().worker);
        Ok(())
    }

    /// Returns true if a move to this process was committed, and then keeps the entry restored from now on. Otherwise
    /// removes the copy's marker.
    pub(crate) fn adopt_if_committed(&self, worker: &Reference, endpoint: &Arc<Endpoint>) -> bool {
        let (address, incarnation) = (worker.entry_name(), worker.incarnation());
        let is_ours = self.rendezvous.holds(&address, incarnation);
        if is_ours {
            self.names.lock().held.insert(incarnation.worker, (worker.clone(), endpoint.clone()));
        } else {
            self.rendezvous.release(&address, incarnation);
        }
        is_ours
    }

    /// Runs at each tick. Checks the registration and one name, so that the usual cost does not grow with the number of
    /// names, and restores what is missing. Returns true if the Unix group that shares the rendezvous has changed.
    pub(super) fn tend_names(&self) -> bool {
        let mut names = self.names.lock();
        let looked = self
            .keep_registered(&mut names)
            .and_then(|()| self.update_permissions(&names))
            .and_then(|has_changed| self.restore_names(&mut names).map(|()| has_changed));
        if let Err(error) = &looked
            && !names.is_failing
        {
            warn(format_args!("newcomers cannot find this process: {error}"));
        }
        names.is_failing = looked.is_err();
        looked.unwrap_or(false)
    }

    /// If the Unix group that shares the rendezvous has changed, updates the permissions of this process's files and
    /// returns true.
    fn update_permissions(&self, names: &Names) -> Result<bool> {
        let has_changed = self.rendezvous.follow_sharing()?;
        if has_changed {
            self.rendezvous.share_process(self.id);
            for (worker, _) in names.held.values() {
                self.rendezvous.share_name(&worker.entry_name(), worker.incarnation());
            }
        }
        Ok(has_changed)
    }

    /// Checks the next name. After damage, restores every name, and tells each worker whose name another has taken.
    fn restore_names(&self, names: &mut Names) -> Result<()> {
        let next = names.held.range(names.cursor..).next().or(names.held.first_key_value());
        if let Some((&number, (worker, _))) = next {
            names.cursor = number + 1;
            if !self.rendezvous.holds(&worker.entry_name(), worker.incarnation()) {
                names.full_checks_left = LOOKS_AFTER_DAMAGE;
            }
        }
        if names.full_checks_left > 0 {
            for (number, (worker, endpoint)) in names.held.clone() {
                let address = worker.entry_name();
                if !self.rendezvous.reclaim(&address, &worker)? {
                    names.held.remove(&number);
                    endpoint.post(Event::Notice(Error::NameLost { address }));
                }
            }
            names.full_checks_left -= 1;
        }
        Ok(())
    }
}
