//! Keeping this process and its names in the rendezvous, even if someone deletes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::{Endpoint, Event, Process};
use crate::rendezvous::{NameOrItem, Registration, Subject};
use crate::types::domain_name::LOCAL;
use crate::types::warn;
use crate::{Address, Error, Reference, Result};

/// What this process has put in the rendezvous.
#[derive(Debug, Default)]
pub(crate) struct Names {
    registration: Option<Registration>,
    /// The names that this process holds, by their worker's number. The endpoint is told if the name is lost.
    held: BTreeMap<u64, (Reference, Arc<Endpoint>)>,
    /// The workers that another process may give an entry to at any moment, by their number. Each has a marker.
    expected: BTreeMap<u64, Reference>,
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

impl Names {
    /// Keeps a worker's entry in the rendezvous from now on. `endpoint` is told if the worker loses the entry.
    pub(crate) fn keep(&mut self, worker: &Reference, endpoint: &Arc<Endpoint>) {
        self.expected.remove(&worker.incarnation().worker);
        self.held.insert(worker.incarnation().worker, (worker.clone(), endpoint.clone()));
    }

    pub(crate) fn keeps(&self, worker: &Reference) -> bool {
        self.held.contains_key(&worker.incarnation().worker)
    }

    /// Has [`Process::release_name`] free an entry that the worker may be given before it is [kept](Self::keep).
    pub(crate) fn expect(&mut self, worker: &Reference) {
        self.expected.insert(worker.incarnation().worker, worker.clone());
    }

    /// Leaves a worker's entry alone from now on. Returns false if it was neither kept nor expected.
    pub(crate) fn forget(&mut self, worker: &Reference) -> bool {
        let number = worker.incarnation().worker;
        let was_expected = self.expected.remove(&number).is_some();
        self.held.remove(&number).is_some() || was_expected
    }
}

impl Process {
    /// No tick restores an entry while this is held, so the caller can change entries in several steps.
    pub(crate) fn lock_names(&self) -> MutexGuard<'_, Names> {
        self.names.lock()
    }

    /// Puts this process in the rendezvous, unless it is there. After a deletion, puts all its entries back.
    pub(crate) fn register(&self) -> Result<()> {
        self.keep_registered(&mut self.names.lock())
    }

    fn keep_registered(&self, names: &mut Names) -> Result<()> {
        if self.rendezvous.is_in_present_generation() {
            return self.keep_folder(names);
        }
        // A deletion that is still going on can make the first attempt fail.
        self.join_generation(names).or_else(|_| self.join_generation(names))
    }

    fn join_generation(&self, names: &mut Names) -> Result<()> {
        let locks = self.rendezvous.enter_generation(self.id)?;
        self.keep_folder(names)?;
        self.reclaim_names(names)?;
        // No posting may be made between these two steps, or its lock would be dropped with the old ones.
        self.restore_postings(|boards| {
            let own = names.held.values().map(|(own, _)| own).chain(names.expected.values());
            let own_names: Vec<_> = own.map(Reference::entry_name).collect();
            self.rendezvous.settle_in(locks, own_names.iter().map(Subject::Name).chain(boards));
        })
    }

    fn keep_folder(&self, names: &mut Names) -> Result<()> {
        if !names.registration.as_ref().is_some_and(Registration::is_intact) {
            let whereabouts = self.profile.whereabouts.as_ref();
            let (registration, listener) = self.rendezvous.register(self.id, whereabouts)?;
            self.poller.add_listener(listener)?;
            names.registration = Some(registration);
            names.full_checks_left = LOOKS_AFTER_DAMAGE;
        }
        Ok(())
    }

    /// Claims a worker's name, if the worker has one. `endpoint` is told if the worker later loses the name.
    pub(crate) fn claim_name(&self, worker: &Reference, endpoint: &Arc<Endpoint>) -> Result<()> {
        let Some(address) = worker.address() else {
            return self.register();
        };
        let mut names = loop {
            if !self.wait_for_return(Subject::Name(address))? {
                return Err(self.rendezvous.name_taken(address));
            }
            let mut names = self.names.lock();
            self.keep_registered(&mut names)?;
            // The rendezvous may have been deleted since the wait.
            if !self.rendezvous.is_awaited(Subject::Name(address)) {
                break names;
            }
        };
        self.rendezvous.claim(address, worker)?;
        names.keep(worker, endpoint);
        Ok(())
    }

    /// The live holder of a name. After a deletion of the rendezvous, waits for the holder to come back.
    pub(crate) fn find_name(&self, address: &Address) -> Result<Reference> {
        match self.rendezvous.find(address) {
            Err(Error::NotFound { .. }) => {}
            found => return found,
        }
        self.wait_for_return(Subject::Name(address))?;
        self.rendezvous.find(address)
    }

    /// After a deletion of the rendezvous: puts this process's entries back, and waits until others have done so with
    /// theirs for `subject`. Returns false if one has not in time.
    pub(crate) fn wait_for_return(&self, subject: Subject<'_>) -> Result<bool> {
        if !self.rendezvous.is_in_present_generation() {
            self.register()?;
        }
        Ok(self.rendezvous.wait_for_return(subject))
    }

    pub(crate) fn release_name(&self, worker: &Reference) {
        let mut names = self.names.lock();
        if names.forget(worker) {
            self.rendezvous.release(&worker.entry_name(), worker.incarnation());
            if worker.domain() != LOCAL {
                self.rendezvous.note_withdrawal(NameOrItem::name_of(worker));
            }
        }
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

    /// Checks the next name. After damage, restores every name.
    fn restore_names(&self, names: &mut Names) -> Result<()> {
        let next = names.held.range(names.cursor..).next().or(names.held.first_key_value());
        if let Some((&number, (worker, _))) = next {
            names.cursor = number + 1;
            if !self.rendezvous.holds(&worker.entry_name(), worker.incarnation()) {
                names.full_checks_left = LOOKS_AFTER_DAMAGE;
            }
        }
        if names.full_checks_left > 0 {
            self.reclaim_names(names)?;
            names.full_checks_left -= 1;
        }
        Ok(())
    }

    /// Restores every name and marker, and tells each worker whose name another has taken.
    fn reclaim_names(&self, names: &mut Names) -> Result<()> {
        for worker in names.expected.values() {
            self.rendezvous.expect(worker)?;
        }
        for (number, (worker, endpoint)) in names.held.clone() {
            let address = worker.entry_name();
            if !self.rendezvous.reclaim(&address, &worker)? {
                names.held.remove(&number);
                endpoint.post(Event::Notice(Error::NameLost { address }));
            }
        }
        Ok(())
    }
}
