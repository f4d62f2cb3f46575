//! The end of a system.

use std::collections::HashSet;
use std::sync::Arc;

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cell::{Signal, Task};
use super::scheduling::timers::after;
use super::system_state::{Resident, SystemState};
use crate::{Ending, Reason, Via};

/// How often a shutdown looks for orphans.
const LINGER: Duration = Duration::from_millis(100);

/// A system with its threads. Dropping it shuts them down.
pub(crate) struct Running {
    pub(crate) system: Arc<SystemState>,
    pub(crate) threads: Mutex<Vec<JoinHandle<()>>>,
    pub(crate) grace: Duration,
}

impl Running {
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
        let deadline = after(self.grace);
        // A child is its parent's to end, unless that has ended without doing so.
        let mut asked = HashSet::new();
        loop {
            self.ask_to_exit(Reason::Shutdown, |task| {
                task.core().parent.is_none_or(|parent| system.task(parent).is_none())
                    && asked.insert(task.core().number())
            });
            if system.wait_until_empty(deadline.min(after(LINGER))) || Instant::now() >= deadline {
                break;
            }
        }
        self.ask_to_exit(Reason::Killed, |_| true);
        let deadline = after(self.grace);
        let has_ended = system.wait_until_empty(deadline);
        while (system.is_forwarding() || !system.post.lock().lines.is_clear())
            && Instant::now() < deadline
        {
            thread::sleep(Duration::from_millis(1));
        }
        system.scheduler.stop(system);
        system.close();
        // A thread that is stuck in a handler is left behind.
        for thread in threads
            .drain(..)
            .filter(|thread| has_ended && thread.thread().id() != thread::current().id())
        {
            // A panic there has been reported by its hook.
            let _ = thread.join();
        }
    }

    fn ask_to_exit(&self, reason: Reason, mut is_chosen: impl FnMut(&dyn Task) -> bool) {
        let residents: Vec<_> = self.system.registry.lock().residents.values().cloned().collect();
        for resident in residents {
            if let Resident::Here(task) = resident
                && is_chosen(&*task)
            {
                let (worker, to) = (self.system.reference().clone(), task.core().number());
                task.signal(Signal::Ending(Box::new(Ending {
                    worker,
                    reason: reason.clone(),
                    via: Via::Request,
                    to,
                })));
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shutdown();
        if self.system.endpoint.origin.is_inherited() {
            // The threads do not exist here.
            std::mem::forget(std::mem::take(self.threads.get_mut()));
        }
    }
}
