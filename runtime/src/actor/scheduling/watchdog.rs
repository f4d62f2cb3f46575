//! The thread that keeps a long handler from holding up the rest of the pool.
//!
//! While any thread of the pool is busy, the watchdog checks each millisecond for actors that are
//! queued behind a long turn, and for an inbox that no thread reads. The watchdog also charges that
//! millisecond to the actors that are running, which spares each turn two readings of the clock.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::scheduler::Scheduler;
use crate::actor::system_state::SystemState;

const INTERVAL: Duration = Duration::from_millis(1);

/// No thread is on this node, so asking for it prefers none.
const ANY_NODE: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Watchdog {
    handle: OnceLock<Thread>,
    /// Set while the watchdog is parked, or may be about to park. Relaxed everywhere: fences order it.
    is_asleep: AtomicBool,
}

impl Watchdog {
    /// Wakes the watchdog if it sleeps. A thread calls this when it stops being idle.
    #[inline]
    pub(super) fn wake(&self) {
        // SeqCst: pairs with the fence in `run_watchdog`, so the watchdog sees that this thread is
        // no longer idle, or this thread sees that the watchdog is asleep.
        fence(SeqCst);
        if self.is_asleep.load(Relaxed) && self.is_asleep.swap(false, Relaxed) {
            self.unpark();
        }
    }

    pub(super) fn unpark(&self) {
        if let Some(handle) = self.handle.get() {
            handle.unpark();
        }
    }
}

impl Scheduler {
    /// The main loop of the watchdog's thread.
    pub(crate) fn run_watchdog(&self, system: &Arc<SystemState>) {
        self.watchdog.handle.get_or_init(thread::current);
        let mut turns_seen = vec![0; self.threads.len()];
        let mut charged_until = Instant::now();
        while !self.is_stopping() {
            let now = Instant::now();
            self.charge_running_actors(system, now - charged_until);
            charged_until = now;

            let has_any_turn_begun = self.relieve_stuck_threads(system, &mut turns_seen);
            if !self.has_listener() {
                if !has_any_turn_begun {
                    system.poll_incoming();
                }
                // Any thread that is idle takes the listener's place.
                self.wake_thread(system, ANY_NODE);
            }

            self.watchdog.is_asleep.store(!has_any_turn_begun, Relaxed);
            // SeqCst: pairs with the fences in `Watchdog::wake` and `Scheduler::stop`.
            fence(SeqCst);
            if !has_any_turn_begun && self.is_all_idle() && !self.is_stopping.load(Relaxed) {
                thread::park();
                charged_until = Instant::now();
            }
            self.watchdog.is_asleep.store(false, Relaxed);
            thread::sleep(INTERVAL);
        }
    }

    fn charge_running_actors(&self, system: &SystemState, time: Duration) {
        for thread in &self.threads {
            let actor = thread.running.load(Relaxed);
            if actor != 0
                && let Some(task) = system.task(actor)
            {
                task.header().busy.add(time);
            }
        }
    }

    /// Wakes a helper for each thread that has actors queued, but has begun no turn since the last
    /// check. Returns whether any thread has begun one.
    fn relieve_stuck_threads(&self, system: &SystemState, turns_seen: &mut [u32]) -> bool {
        let mut has_any_turn_begun = false;
        for (thread, seen) in self.threads.iter().zip(turns_seen) {
            let turns = thread.turns.load(Relaxed);
            if turns != *seen {
                *seen = turns;
                has_any_turn_begun = true;
            } else if thread.queued.load(Relaxed) > 0 {
                self.wake_thread(system, thread.node);
            }
        }
        has_any_turn_begun
    }

    /// Whether every thread is idle, and one of them listens.
    fn is_all_idle(&self) -> bool {
        self.idlers.count() == self.threads.len() && self.has_listener()
    }
}
