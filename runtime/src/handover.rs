//! Handing an actor's entry in the rendezvous over to its copy, which commits a move.

use std::sync::Arc;

use crate::service::{Endpoint, Process};
use crate::{Error, Reference, Result};

impl Process {
    /// Lets another process hand an entry over to `copy`.
    pub(crate) fn prepare_for_entry(&self, copy: &Reference) -> Result<()> {
        self.rendezvous.expect(copy)?;
        self.lock_names().expect(copy);
        Ok(())
    }

    /// Hands an actor's entry over to its copy. An unnamed actor first gets an entry under its identity, by which its
    /// old references find the copy.
    pub(crate) fn commit_move(
        &self,
        actor: &Reference,
        endpoint: &Arc<Endpoint>,
        copy: &Reference,
    ) -> Result<()> {
        let mut names = self.lock_names();
        if !names.keeps(actor) {
            self.rendezvous.claim(&actor.entry_name(), actor)?;
            names.keep(actor, endpoint);
        }
        let process = copy.incarnation().process;
        // A copy on another host leaves no marker here, so the bridge must check that the copy exists.
        let has_copy = self.rendezvous.is_expected(copy) || self.rendezvous.is_remote(process);
        if !has_copy || !self.rendezvous.is_alive(process)? {
            return Err(Error::Gone { to: copy.clone() });
        }
        self.rendezvous.switch(actor, copy)?;
        names.forget(actor);
        Ok(())
    }

    /// Makes the entry of a copy whose move was committed, but whose entry has been deleted or has never come. If that
    /// fails, the next ticks try again as they do for any entry that is missing.
    pub(crate) fn claim_entry(&self, copy: &Reference, endpoint: &Arc<Endpoint>) {
        let registered = self.register();
        let mut names = self.lock_names();
        let _ = registered.and_then(|()| match self.rendezvous.find(&copy.entry_name()) {
            // A bridge still shows the actor's old place.
            Ok(holder) if holder == *copy && holder.moves() < copy.moves() => {
                self.rendezvous.expect(copy)?;
                self.rendezvous.switch(&holder, copy)
            }
            _ => self.rendezvous.claim(&copy.entry_name(), copy),
        });
        names.keep(copy, endpoint);
    }

    /// Returns true if a move to this process was committed, and then keeps the entry from now on. Otherwise removes
    /// the copy's marker.
    pub(crate) fn adopt_if_committed(&self, copy: &Reference, endpoint: &Arc<Endpoint>) -> bool {
        let (address, incarnation) = (copy.entry_name(), copy.incarnation());
        let is_ours = self.rendezvous.holds(&address, incarnation);
        if is_ours {
            self.lock_names().keep(copy, endpoint);
        } else {
            self.rendezvous.release(&address, incarnation);
        }
        is_ours
    }
}
