//! The table of a system's actors: finding one, and waiting for all to end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use foldhash::HashMap;

use super::cell::Task;
use super::report::Tally;
use super::system_state::SystemState;
use crate::service::{Endpoint, Guests};
use crate::types::Recent;
use crate::{Error, Reference, Result, control};

/// How many moves are remembered, for copies that ask about theirs after an outage.
const MOVES_KEPT: usize = 4096;

#[derive(Default)]
pub(crate) struct Registry {
    /// By number.
    pub(crate) actors: HashMap<u64, Presence>,
    /// How many actors have yet to end.
    pub(crate) alive: usize,
    /// How many of those are copies in doubt, which may never run.
    pub(crate) in_doubt: usize,
    /// Where the last actors to leave went, by the number that each had here.
    pub(crate) moves: Recent<u64, Reference, MOVES_KEPT>,
    /// The counters of the actors that have ended.
    pub(crate) ended: Tally,
    /// Set by a shutdown, after which no actor can be spawned.
    pub(crate) is_closed: bool,
}

#[derive(Clone)]
pub(crate) enum Presence {
    Here(Arc<dyn Task>),
    /// The actor has moved to this location, and not all of its senders have changed over.
    Moved(Reference),
}

impl Presence {
    #[inline]
    pub(crate) fn into_task(self) -> Option<Arc<dyn Task>> {
        if let Self::Here(task) = self { Some(task) } else { None }
    }
}

impl Guests for SystemState {
    fn find(&self, guest: u64, gets_ring: bool) -> Option<control::Resident<Endpoint>> {
        let moved_to = match self.registry.lock().actors.get(&guest)? {
            Presence::Here(task) => {
                task.header().has_rings.fetch_or(gets_ring, Relaxed);
                None
            }
            Presence::Moved(to) => Some(to.clone()),
        };
        Some(control::Resident { inbox: self.endpoint.clone(), moved_to })
    }
}

impl SystemState {
    #[inline]
    pub(crate) fn presence(&self, number: u64) -> Option<Presence> {
        self.registry.lock().actors.get(&number).cloned()
    }

    pub(crate) fn task(&self, number: u64) -> Option<Arc<dyn Task>> {
        self.presence(number)?.into_task()
    }

    /// The actor, if the reference names this system and the actor is still here.
    pub(crate) fn own_task(&self, actor: &Reference) -> Option<Arc<dyn Task>> {
        if self.is_own(actor) { self.task(actor.incarnation().worker) } else { None }
    }

    /// The actor, if it is here now, even if the reference was made before a move.
    pub(crate) fn task_of(&self, actor: &Reference) -> Option<Arc<dyn Task>> {
        if let Some(task) = self.own_task(actor) {
            return Some(task);
        }
        let moved = self.process().control().relocate(actor)?;
        self.task_of(&moved)
    }

    /// Whether this system passes messages on for any actor that has moved away.
    pub(crate) fn is_forwarding(&self) -> bool {
        self.registry.lock().actors.values().any(|actor| matches!(actor, Presence::Moved(_)))
    }

    pub(crate) fn register(&self, task: &Arc<dyn Task>) -> Result<()> {
        let mut registry = self.registry.lock();
        if registry.is_closed {
            return Err(Error::InvalidOption { problem: "the system is shutting down" });
        }
        registry.actors.insert(task.header().number(), Presence::Here(task.clone()));
        registry.alive += 1;
        Ok(())
    }

    /// Removes an actor, and gives it to the caller to drop outside the lock.
    pub(crate) fn unregister(&self, number: u64) -> Option<Arc<dyn Task>> {
        let mut registry = self.registry.lock();
        let task = registry.actors.remove(&number)?.into_task()?;
        registry.ended.add(task.tally());
        Some(task)
    }

    /// Counts one actor as ended, and after the last one wakes those who wait for that.
    pub(crate) fn count_end(&self) {
        let mut registry = self.registry.lock();
        registry.alive -= 1;
        if registry.alive == 0 {
            self.emptied.notify_all();
        }
    }

    /// Returns false if the deadline comes before all actors have ended.
    pub(crate) fn wait_until_empty(&self, deadline: Instant) -> bool {
        let mut registry = self.registry.lock();
        let wait =
            self.emptied.wait_while_until(&mut registry, |registry| registry.alive > 0, deadline);
        !wait.timed_out()
    }
}
