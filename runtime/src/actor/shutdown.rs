//! The end of a system: its actors first, then what they have sent, then its threads.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cell::Task;
use super::delivery::ActorEvent;
use super::registry::Presence;
use super::scheduling::timers::after;
use super::system_state::SystemState;
use crate::inspect::Inspection;
use crate::types::threads::join;
use crate::{Ending, Reason, Via};

/// How often a shutdown checks for actors whose parent has ended without ending them.
const ORPHAN_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// A system with its threads. Dropping this shuts the system down.
pub(crate) struct RunningSystem {
    pub(crate) system: Arc<SystemState>,
    /// Empty after a shutdown.
    pub(crate) threads: Mutex<Vec<JoinHandle<()>>>,
    pub(crate) grace: Duration,
}

impl RunningSystem {
    pub(crate) fn shutdown(&self) {
        let system = &self.system;
        if system.endpoint.origin.is_inherited() {
            return;
        }
        let mut threads = self.threads.lock();
        if threads.is_empty() {
            return;
        }
        system.registry.lock().is_closed = true;
        self.ask_actors_to_exit(after(self.grace));

        for task in self.tasks() {
            self.request_exit(&task, Reason::Killed);
        }
        let deadline = after(self.grace);
        let have_all_ended = system.wait_until_empty(deadline);
        self.wait_for_messages_to_leave(deadline);
        system.scheduler.stop(system);
        self.close_worker();

        for thread in threads.drain(..).chain(system.own_threads.take_all()) {
            // If an actor is stuck in a handler, the threads are left behind.
            if have_all_ended {
                join(thread);
            }
        }
    }

    /// Asks each actor once, until all have ended or the deadline has come. A child is left to its
    /// parent for as long as the parent is here.
    fn ask_actors_to_exit(&self, deadline: Instant) {
        let mut asked = HashSet::new();
        loop {
            for task in self.tasks() {
                let header = task.header();
                let has_parent =
                    header.parent.is_some_and(|parent| self.system.task(parent).is_some());
                if !has_parent && asked.insert(header.number()) {
                    self.request_exit(&task, Reason::Shutdown);
                }
            }
            let next_check = deadline.min(after(ORPHAN_CHECK_INTERVAL));
            if self.system.wait_until_empty(next_check) || Instant::now() >= deadline {
                return;
            }
        }
    }

    fn tasks(&self) -> Vec<Arc<dyn Task>> {
        let registry = self.system.registry.lock();
        registry.actors.values().cloned().filter_map(Presence::into_task).collect()
    }

    fn request_exit(&self, task: &Arc<dyn Task>, reason: Reason) {
        let request = Ending {
            is_from_outage: false,
            worker: self.system.reference().clone(),
            reason,
            via: Via::Request,
            to: task.header().number(),
        };
        task.notify(ActorEvent::Ending(Box::new(request)));
    }

    /// Waits until no more is to be passed on for an actor that has moved, every message is in a ring, and the queues
    /// have finished theirs.
    fn wait_for_messages_to_leave(&self, deadline: Instant) {
        let system = &self.system;
        while (system.is_forwarding()
            || system.outgoing.lock().links.has_backlog()
            || !system.closing_rosters.lock().is_empty())
            && Instant::now() < deadline
        {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Ends the system's worker now, because an `Addr` may keep the rest of the state alive for long.
    fn close_worker(&self) {
        let system = &self.system;
        drop(std::mem::take(&mut *system.closing_rosters.lock()));
        // Both are dropped last, and outside their locks.
        let _inbox_and_actors =
            (system.incoming.lock().take(), std::mem::take(&mut system.registry.lock().actors));
        system.process().announce_end(system.endpoint.number(), &Reason::Shutdown, &[]);
        system.end_all_calls();
        *system.takes_work.lock() = false;
        system.process().layer::<Inspection>().remove_guests(&**system);
        system.process().remove_guests(&**system);
    }
}

impl Drop for RunningSystem {
    fn drop(&mut self) {
        self.shutdown();
        if self.system.endpoint.origin.is_inherited() {
            // The threads do not exist in a forked child.
            std::mem::forget(std::mem::take(self.threads.get_mut()));
        }
    }
}
