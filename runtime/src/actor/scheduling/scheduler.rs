//! The pool: which thread runs which actor, and which waits on the system's inbox.
//!
//! Each thread has a queue for each actor priority. An actor that a handler wakes joins the queue of
//! that thread, and another thread is woken only if it must wait behind a further one. One idle
//! thread, the *listener*, waits on the inbox and for the timers, and runs what they bring itself.
//!
//! Neither costs a system call, but a long handler would hold both up. So while any thread is busy,
//! a *watchdog* looks each millisecond for work that is stuck, and for an inbox that no one reads. It also
//! charges that millisecond to the actors that run, which spares each turn two readings of the clock.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::idlers::Idlers;
use crate::actor::cell::{Core, Task};
use crate::actor::system_state::SystemState;
use crate::numa;
use crate::types::priority::PRIORITIES;

const WATCHDOG_TICK: Duration = Duration::from_millis(1);

/// A busy thread looks at the inbox and the timers after so many turns.
const TURNS_PER_LOOK: u32 = 64;

/// One turn in so many goes to the priorities in rotation, so that none starves.
const TURNS_PER_FAIR_TURN: u32 = 8;

pub(crate) struct Scheduler {
    runners: Vec<CachePadded<Runner>>,
    idlers: Idlers<Idler>,
    /// Spreads work that comes from outside.
    rotation: AtomicUsize,
    watchdog: OnceLock<Thread>,
    is_watchdog_asleep: AtomicBool,
    is_stopping: AtomicBool,
}

struct Runner {
    node: u32,
    queues: Mutex<[VecDeque<Arc<dyn Task>>; PRIORITIES]>,
    /// How many the queues hold. Relaxed everywhere: the fences in [`Idlers`] order it.
    queued: AtomicUsize,
    /// Relaxed everywhere: it only tells the watchdog whether the thread gets on.
    turns: AtomicU32,
    /// The number of the actor whose turn it is, or zero. Relaxed everywhere: it is only sampled, and keeps
    /// other nodes from taking work that this thread is about to.
    running: AtomicU64,
    thread: OnceLock<Thread>,
}

#[derive(Clone, Copy, PartialEq)]
struct Idler {
    runner: usize,
    is_listener: bool,
}

thread_local! {
    /// On a pool's thread: the scheduler's address, and the thread's number in it.
    static CURRENT: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

impl Scheduler {
    /// With a thread for each entry of `nodes`.
    pub(crate) fn new(nodes: &[u32]) -> Self {
        let runner = |&node| {
            let (queues, queued, turns, running, thread) = Default::default();
            CachePadded::new(Runner { node, queues, queued, turns, running, thread })
        };
        let (rotation, watchdog, is_watchdog_asleep, is_stopping) = Default::default();
        Self {
            runners: nodes.iter().map(runner).collect(),
            idlers: Idlers::new(),
            rotation,
            watchdog,
            is_watchdog_asleep,
            is_stopping,
        }
    }

    #[inline]
    fn current(&self) -> Option<usize> {
        let (scheduler, runner) = CURRENT.get();
        (scheduler == std::ptr::from_ref(self).addr()).then_some(runner)
    }

    /// Whether the calling thread is one of those for an actor.
    #[inline]
    pub(crate) fn runs_here(&self, core: &Core) -> bool {
        core.thread.is_none()
            && self.current().is_some_and(|own| self.runners[own].node == core.node())
    }

    pub(crate) fn is_running(&self, actor: u64) -> bool {
        self.runners.iter().any(|runner| runner.running.load(Relaxed) == actor)
    }

    pub(crate) fn has_node(&self, node: u32) -> bool {
        self.runners.iter().any(|runner| runner.node == node)
    }

    /// That of the calling thread of the pool; from outside, each in turn.
    pub(crate) fn default_node(&self) -> u32 {
        self.runners[self.current().unwrap_or_else(|| self.next_in_rotation())].node
    }

    fn next_in_rotation(&self) -> usize {
        // Relaxed: any number will do.
        self.rotation.fetch_add(1, Relaxed) % self.runners.len()
    }

    #[inline]
    pub(crate) fn schedule(&self, system: &SystemState, task: Arc<dyn Task>) {
        let node = task.core().node();
        match self.current().filter(|&own| self.runners[own].node == node) {
            Some(own) => {
                if self.runners[own].push(task) == 1 {
                    return;
                }
            }
            None => {
                let (before, after) = self.runners.split_at(self.next_in_rotation());
                let runner = after.iter().chain(before).find(|runner| runner.node == node);
                runner.expect("a pooled actor's node has a thread").push(task);
            }
        }
        self.wake(system, node);
    }

    /// Wakes an idle thread: one of `node` if there is one, and the listener last.
    fn wake(&self, system: &SystemState, node: u32) {
        let score = |idler: &Idler| {
            2 * u8::from(self.runners[idler.runner].node == node) + u8::from(!idler.is_listener)
        };
        match self.idlers.pick(score) {
            Some(Idler { is_listener: true, .. }) => system.endpoint.interrupt(),
            Some(Idler { runner, .. }) => {
                self.runners[runner].thread.get().expect("it lay down").unpark()
            }
            None => {}
        }
    }

    /// The life of one of the pool's threads.
    pub(crate) fn run(&self, system: &Arc<SystemState>, own: usize) {
        let runner = &self.runners[own];
        CURRENT.set((std::ptr::from_ref(self).addr(), own));
        runner.thread.get_or_init(thread::current);
        if let Err(error) = numa::pin_to_node(runner.node) {
            crate::types::warn(format_args!("a thread for actors is not pinned: {error}"));
        }
        let mut turns = 0_u32;
        while !self.is_stopping() {
            let Some(task) =
                runner.pop(turns).or_else(|| self.steal(own)).or_else(|| self.idle(system, own))
            else {
                continue;
            };
            turns = turns.wrapping_add(1);
            runner.turns.store(turns, Relaxed);
            runner.running.store(task.core().number(), Relaxed);
            let again = task.take_turn();
            runner.running.store(0, Relaxed);
            if let Some(task) = again {
                self.schedule(system, task);
            }
            if turns.is_multiple_of(TURNS_PER_LOOK) {
                system.look();
            }
        }
    }

    /// The threads that `own` may take work from, nearest first. Another node's is left to that
    /// node's threads unless all of them are in a turn.
    fn victims(&self, own: usize) -> impl Iterator<Item = &Runner> {
        let (node, (before, after)) = (self.runners[own].node, self.runners.split_at(own));
        let busy =
            move || after.iter().chain(before).filter(|runner| runner.queued.load(Relaxed) > 0);
        let is_swamped = |node| {
            self.runners
                .iter()
                .filter(|runner| runner.node == node)
                .all(|runner| runner.running.load(Relaxed) != 0)
        };
        let far = busy().filter(move |runner| runner.node != node && is_swamped(runner.node));
        busy().filter(move |runner| runner.node == node).chain(far).map(|runner| &**runner)
    }

    fn steal(&self, own: usize) -> Option<Arc<dyn Task>> {
        self.victims(own).find_map(|victim| victim.pop(1))
    }

    /// Waits for work. It may give an actor to run.
    fn idle(&self, system: &Arc<SystemState>, own: usize) -> Option<Arc<dyn Task>> {
        let mut incoming = system.incoming.try_lock();
        let mut inbox = incoming.as_deref_mut().and_then(Option::as_mut);
        if inbox.as_mut().is_some_and(|inbox| inbox.drain(system)) {
            return None;
        }
        let idler = Idler { runner: own, is_listener: inbox.is_some() };
        self.idlers.lie_down(idler);
        let get_up = || {
            self.idlers.get_up(idler);
            self.rouse_watchdog();
        };
        // Relaxed: the fence in `lie_down` pairs with the one in `stop`.
        if self.victims(own).next().is_some() || self.is_stopping.load(Relaxed) {
            get_up();
            return None;
        }
        match &mut inbox {
            Some(inbox) => inbox.listen(system, get_up),
            None => {
                thread::park();
                get_up();
                None
            }
        }
    }

    #[inline]
    fn rouse_watchdog(&self) {
        // SeqCst: pairs with the fence in `watch`, so it sees us up or we see it asleep.
        fence(SeqCst);
        if self.is_watchdog_asleep.load(Relaxed) && self.is_watchdog_asleep.swap(false, Relaxed) {
            self.watchdog.get().expect("it fell asleep").unpark();
        }
    }

    /// The life of the watchdog.
    pub(crate) fn watch(&self, system: &Arc<SystemState>) {
        self.watchdog.get_or_init(thread::current);
        let mut seen = vec![0; self.runners.len()];
        let mut sampled = Instant::now();
        while !self.is_stopping() {
            let passed = std::mem::replace(&mut sampled, Instant::now()).elapsed();
            let running = self.runners.iter().map(|runner| runner.running.load(Relaxed));
            let running =
                running.filter(|&actor| actor != 0).filter_map(|actor| system.task(actor));
            for task in running {
                task.core().busy.add(passed);
            }
            let mut has_run = false;
            for (runner, seen) in self.runners.iter().zip(&mut seen) {
                let is_stuck = std::mem::replace(seen, runner.turns.load(Relaxed)) == *seen;
                has_run |= !is_stuck;
                if is_stuck && runner.queued.load(Relaxed) > 0 {
                    self.wake(system, runner.node);
                }
            }
            let has_listener = || self.idlers.any(|idler| idler.is_listener);
            if !has_listener() {
                if !has_run {
                    system.look();
                }
                // Any thread that is idle takes the listener's place.
                self.wake(system, u32::MAX);
            }
            // Relaxed, here and below: the fence orders it.
            self.is_watchdog_asleep.store(!has_run, Relaxed);
            // SeqCst: pairs with the fences in `rouse_watchdog` and `stop`.
            fence(SeqCst);
            if !has_run
                && self.idlers.count() == self.runners.len()
                && has_listener()
                && !self.is_stopping.load(Relaxed)
            {
                thread::park();
                sampled = Instant::now();
            }
            self.is_watchdog_asleep.store(false, Relaxed);
            thread::sleep(WATCHDOG_TICK);
        }
    }

    pub(crate) fn is_stopping(&self) -> bool {
        // Acquire: pairs with `stop`.
        self.is_stopping.load(Acquire)
    }

    /// Has every thread end after its present turn.
    pub(crate) fn stop(&self, system: &SystemState) {
        // Release: what was done before is seen by the threads as they end. SeqCst: a thread that
        // is not found below sees the flag before it sleeps.
        self.is_stopping.store(true, Release);
        fence(SeqCst);
        for thread in self
            .runners
            .iter()
            .map(|runner| &runner.thread)
            .chain([&self.watchdog])
            .filter_map(OnceLock::get)
        {
            thread.unpark();
        }
        system.endpoint.interrupt();
    }
}

impl Runner {
    /// Gives how many are queued now.
    #[inline]
    fn push(&self, task: Arc<dyn Task>) -> usize {
        let mut queues = self.queues.lock();
        queues[task.core().priority as usize].push_back(task);
        let queued = self.queued.load(Relaxed) + 1;
        self.queued.store(queued, Relaxed);
        queued
    }

    #[inline]
    fn pop(&self, turn: u32) -> Option<Arc<dyn Task>> {
        if self.queued.load(Relaxed) == 0 {
            return None;
        }
        let first = if turn.is_multiple_of(TURNS_PER_FAIR_TURN) {
            (turn / TURNS_PER_FAIR_TURN) as usize
        } else {
            0
        };
        let mut queues = self.queues.lock();
        let task =
            (first..first + PRIORITIES).find_map(|level| queues[level % PRIORITIES].pop_front())?;
        self.queued.store(self.queued.load(Relaxed) - 1, Relaxed);
        Some(task)
    }
}
