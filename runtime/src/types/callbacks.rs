//! The threads that run users' code on the library's behalf.
//!
//! A blob can be let go of anywhere: on the service thread, or under any lock. Code that blocked there, or called the
//! library, would stop the whole process. So users' code is queued, and runs where it holds nothing up.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fmt, mem};

use nearwire_shm::fork::{Origin, PerProcess};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::threads::join;
use crate::numa;

/// How many callbacks may block at once before the later ones wait.
const MAX_THREADS: usize = 16;

/// A thread that has had nothing to run for so long ends.
const LINGER: Duration = Duration::from_secs(1);

/// How often the drop of `Callbacks` checks for a callback that blocks. No service thread is left to do that.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

type Job = Box<dyn FnOnce() + Send>;

static CURRENT: PerProcess<Mutex<Weak<Callbacks>>> = PerProcess::new();

/// A process's queue of callbacks. They begin in order, and run one at a time unless one blocks.
///
/// Dropping the queue waits for all callbacks and joins its threads. Each joined rendezvous keeps the queue until the
/// service thread has ended, so that thread never drops it.
pub(crate) struct Callbacks {
    shared: Arc<Shared>,
    origin: Origin,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_changed: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    /// The threads that have not been joined.
    threads: Vec<JoinHandle<()>>,
    /// How many of those are still taking jobs.
    serving: usize,
    /// Whether jobs were waiting at the last check, and none has begun since.
    is_stuck: bool,
    is_closed: bool,
}

impl Callbacks {
    /// The queue of this process.
    pub(crate) fn get() -> Arc<Self> {
        let mut current = CURRENT.get().lock();
        current.upgrade().unwrap_or_else(|| {
            let callbacks = Arc::new(Self { shared: Arc::default(), origin: Origin::here() });
            *current = Arc::downgrade(&callbacks);
            callbacks
        })
    }

    /// Queues a callback. Call this on any thread, and under any lock.
    pub(crate) fn run(&self, job: impl FnOnce() + Send + 'static) {
        let mut state = self.shared.state.lock();
        state.jobs.push_back(Box::new(job));
        if state.serving == 0 {
            self.add_thread(&mut state);
        }
        self.shared.has_changed.notify_one();
    }

    /// How many callbacks have yet to begin.
    pub(super) fn waiting(&self) -> usize {
        self.shared.state.lock().jobs.len()
    }

    /// Adds a thread if callbacks have waited since the last call: because one blocks, or no thread could be started.
    pub(crate) fn check(&self) {
        let mut state = self.shared.state.lock();
        let was_stuck = state.is_stuck;
        state.is_stuck = !state.jobs.is_empty();
        if was_stuck {
            self.add_thread(&mut state);
        }
    }

    /// Returns false if no thread can be added. The jobs then wait for the next check, or for the drop.
    fn add_thread(&self, state: &mut State) -> bool {
        if state.serving == MAX_THREADS {
            return false;
        }
        let shared = self.shared.clone();
        let Ok(thread) = numa::spawn_background("nearwire-calls", move || shared.serve()) else {
            return false;
        };
        state.threads.push(thread);
        state.serving += 1;
        true
    }
}

impl Shared {
    fn serve(&self) {
        let mut state = self.state.lock();
        // A thread's end runs the destructors of users' thread-local values, so this is the place to wait for it.
        let ended: Vec<_> = state.threads.extract_if(.., |thread| thread.is_finished()).collect();
        MutexGuard::unlocked(&mut state, || join_all(ended));
        loop {
            run_all(&mut state);
            if state.is_closed {
                break;
            }
            if self.has_changed.wait_for(&mut state, LINGER).timed_out() && state.jobs.is_empty() {
                break;
            }
        }
        state.serving -= 1;
        // The drop may be waiting for the queue to be empty.
        self.has_changed.notify_all();
    }
}

fn run_all(state: &mut MutexGuard<'_, State>) {
    while let Some(job) = state.jobs.pop_front() {
        state.is_stuck = false;
        // A panic has been reported by its hook.
        MutexGuard::unlocked(state, || drop(catch_unwind(AssertUnwindSafe(job))));
    }
}

fn join_all(threads: Vec<JoinHandle<()>>) {
    for thread in threads {
        join(thread);
    }
}

impl Drop for Callbacks {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            // The threads do not exist here, and the jobs are the parent's.
            return mem::forget(self.shared.clone());
        }
        let mut state = self.shared.state.lock();
        state.is_closed = true;
        self.shared.has_changed.notify_all();
        while !state.jobs.is_empty() {
            state.is_stuck = true;
            let has_jobs = |state: &mut State| !state.jobs.is_empty();
            self.shared.has_changed.wait_while_for(&mut state, has_jobs, CHECK_INTERVAL);
            if state.is_stuck && !self.add_thread(&mut state) {
                run_all(&mut state);
            }
        }
        let threads = mem::take(&mut state.threads);
        drop(state);
        join_all(threads);
    }
}

impl fmt::Debug for Callbacks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Callbacks").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn callbacks_that_wait_for_later_ones_do_not_hold_the_drop_up() {
        let callbacks = Callbacks { shared: Arc::default(), origin: Origin::here() };
        let (mut to_earlier, all_have_run) = mpsc::channel();
        for _ in 0..2 {
            let (to_this, from_later) = mpsc::channel();
            let to_earlier = mem::replace(&mut to_earlier, to_this);
            callbacks.run(move || {
                from_later.recv_timeout(Duration::from_secs(20)).unwrap();
                to_earlier.send(()).unwrap();
            });
        }
        callbacks.run(move || to_earlier.send(()).unwrap());
        drop(callbacks);
        assert_eq!(all_have_run.try_recv(), Ok(()));
    }
}
