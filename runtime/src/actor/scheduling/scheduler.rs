//! The pool: which thread runs which actor, and which thread waits on the system's inbox.
//!
//! Each thread has a queue for each actor priority. An actor that a handler wakes joins the queue of
//! the handler's thread, and a second thread is woken only if another actor is queued there already.
//! One idle thread, the *listener*, waits on the inbox and for the timers, and itself runs the actor
//! that a message wakes.
//!
//! Neither way needs a system call, but a long handler would hold both up. The
//! [watchdog](super::watchdog) makes up for that.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::idlers::Idlers;
use super::watchdog::Watchdog;
use crate::actor::cell::{Header, Task};
use crate::actor::system_state::SystemState;
use crate::numa;
use crate::types::priority::PRIORITIES;
use crate::types::warn;

/// A busy thread polls the inbox and the timers after this many turns.
const TURNS_PER_POLL: u32 = 64;

/// One turn in this many goes to the priorities in rotation, so that no priority starves.
const TURNS_PER_FAIR_TURN: u32 = 8;

/// The index of the most urgent queue.
const MOST_URGENT: usize = 0;

pub(crate) struct Scheduler {
    pub(super) threads: Vec<CachePadded<PoolThread>>,
    pub(super) idlers: Idlers<Idler>,
    /// Counts up, to spread work that comes from outside over the threads.
    rotation: AtomicUsize,
    pub(super) watchdog: Watchdog,
    pub(super) is_stopping: AtomicBool,
}

#[derive(Default)]
pub(super) struct PoolThread {
    pub(super) node: u32,
    queues: Mutex<[VecDeque<Arc<dyn Task>>; PRIORITIES]>,
    /// How many actors the queues hold. Relaxed everywhere: the fences in [`Idlers`] order it.
    pub(super) queued: AtomicUsize,
    /// How many turns the thread has begun. Relaxed everywhere: the watchdog only samples it.
    pub(super) turns: AtomicU32,
    /// The number of the actor that is having its turn, or zero. Relaxed everywhere: it is only
    /// sampled, for reports and to keep other nodes from taking work that this thread is about to.
    pub(super) running: AtomicU64,
    handle: OnceLock<Thread>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Idler {
    /// The thread's index in the pool.
    index: usize,
    is_listener: bool,
}

thread_local! {
    /// On a pool's thread: the address of the scheduler, and the thread's index in the pool.
    static CURRENT: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

impl Scheduler {
    /// A pool with a thread for each entry of `nodes`.
    pub(crate) fn new(nodes: &[u32]) -> Self {
        let thread_on = |&node| CachePadded::new(PoolThread { node, ..PoolThread::default() });
        Self {
            threads: nodes.iter().map(thread_on).collect(),
            idlers: Idlers::new(),
            rotation: AtomicUsize::new(0),
            watchdog: Watchdog::default(),
            is_stopping: AtomicBool::new(false),
        }
    }

    /// The index of the calling thread, if that thread belongs to this pool.
    #[inline]
    fn current(&self) -> Option<usize> {
        let (scheduler, index) = CURRENT.get();
        (scheduler == std::ptr::from_ref(self).addr()).then_some(index)
    }

    /// Whether an actor runs on the pool, and the calling thread is in the pool and on the actor's node.
    #[inline]
    pub(crate) fn runs_here(&self, actor: &Header) -> bool {
        actor.thread.is_none()
            && self.current().is_some_and(|index| self.threads[index].node == actor.node())
    }

    pub(crate) fn is_running(&self, actor: u64) -> bool {
        self.threads.iter().any(|thread| thread.running.load(Relaxed) == actor)
    }

    pub(crate) fn has_node(&self, node: u32) -> bool {
        self.threads.iter().any(|thread| thread.node == node)
    }

    pub(super) fn has_listener(&self) -> bool {
        self.idlers.any(|idler| idler.is_listener)
    }

    /// The node for a new actor: the calling thread's, or from outside the pool each thread's in turn.
    pub(crate) fn default_node(&self) -> u32 {
        self.threads[self.current().unwrap_or_else(|| self.next_in_rotation())].node
    }

    fn next_in_rotation(&self) -> usize {
        // Relaxed: any number will do.
        self.rotation.fetch_add(1, Relaxed) % self.threads.len()
    }

    /// All threads, beginning with the one at index `first`.
    #[inline]
    fn threads_from(&self, first: usize) -> impl Iterator<Item = &PoolThread> {
        let (before, after) = self.threads.split_at(first);
        after.iter().chain(before).map(|thread| &**thread)
    }

    /// Queues an actor for a turn on its node.
    #[inline]
    pub(crate) fn schedule(&self, system: &SystemState, task: Arc<dyn Task>) {
        let node = task.header().node();
        if let Some(index) = self.current()
            && self.threads[index].node == node
        {
            let queued = self.threads[index].push(task);
            if queued == 1 {
                // The calling thread runs the actor next.
                return;
            }
        } else {
            let thread =
                self.threads_from(self.next_in_rotation()).find(|thread| thread.node == node);
            thread.expect("a pooled actor's node has a thread").push(task);
        }
        self.wake_thread(system, node);
    }

    /// Wakes an idle thread. A thread on `node` is preferred, and then one that is not the listener.
    pub(super) fn wake_thread(&self, system: &SystemState, node: u32) {
        let score = |idler: &Idler| {
            2 * u8::from(self.threads[idler.index].node == node) + u8::from(!idler.is_listener)
        };
        let Some(idler) = self.idlers.pick(score) else {
            return;
        };
        if idler.is_listener {
            system.endpoint.interrupt();
        } else {
            self.threads[idler.index].handle.get().expect("an idle thread has started").unpark();
        }
    }

    /// The main loop of the pool's thread with this index.
    pub(crate) fn run(&self, system: &Arc<SystemState>, index: usize) {
        let own = &self.threads[index];
        CURRENT.set((std::ptr::from_ref(self).addr(), index));
        own.handle.get_or_init(thread::current);
        if let Err(error) = numa::pin_to_node(own.node) {
            warn(format_args!("a thread for actors is not pinned: {error}"));
        }
        let mut turns = 0_u32;
        while !self.is_stopping() {
            let next = own
                .pop(first_priority_for(turns))
                .or_else(|| self.steal(index))
                .or_else(|| self.wait_for_work(system, index));
            let Some(task) = next else {
                continue;
            };
            turns = turns.wrapping_add(1);
            own.turns.store(turns, Relaxed);
            own.running.store(task.header().number(), Relaxed);
            let still_scheduled = task.take_turn();
            own.running.store(0, Relaxed);
            if let Some(task) = still_scheduled {
                self.schedule(system, task);
            }
            if turns.is_multiple_of(TURNS_PER_POLL) {
                system.poll_incoming();
            }
        }
    }

    /// The threads with work that the thread at `thief` may take, those of its own node first. The
    /// work of another node is left to that node's threads, unless all of them are in a turn.
    fn victims(&self, thief: usize) -> impl Iterator<Item = &PoolThread> {
        let node = self.threads[thief].node;
        let with_work =
            || self.threads_from(thief).filter(|thread| thread.queued.load(Relaxed) > 0);
        let near = with_work().filter(move |thread| thread.node == node);
        let far =
            with_work().filter(move |thread| thread.node != node && self.is_node_busy(thread.node));
        near.chain(far)
    }

    fn is_node_busy(&self, node: u32) -> bool {
        let mut threads = self.threads.iter().filter(|thread| thread.node == node);
        threads.all(|thread| thread.running.load(Relaxed) != 0)
    }

    fn steal(&self, thief: usize) -> Option<Arc<dyn Task>> {
        self.victims(thief).find_map(|victim| victim.pop(MOST_URGENT))
    }

    /// Waits as the listener if no other thread reads the inbox, and else parks. The listener may be
    /// handed an actor to run.
    fn wait_for_work(&self, system: &Arc<SystemState>, index: usize) -> Option<Arc<dyn Task>> {
        let mut guard = system.incoming.try_lock();
        let mut incoming = guard.as_deref_mut().and_then(Option::as_mut);
        if let Some(incoming) = &mut incoming {
            let found_work = incoming.drain(system);
            if found_work {
                return None;
            }
        }
        let idler = Idler { index, is_listener: incoming.is_some() };
        self.idlers.add(idler);
        let leave_idlers = || {
            self.idlers.remove(idler);
            self.watchdog.wake();
        };
        // Relaxed: the fence in `Idlers::add` pairs with the one in `stop`.
        if self.victims(index).next().is_some() || self.is_stopping.load(Relaxed) {
            leave_idlers();
            return None;
        }
        if let Some(incoming) = incoming {
            return incoming.listen(system, leave_idlers);
        }
        thread::park();
        leave_idlers();
        None
    }

    pub(crate) fn is_stopping(&self) -> bool {
        // Acquire: pairs with `stop`.
        self.is_stopping.load(Acquire)
    }

    /// Has every thread end after its present turn.
    pub(crate) fn stop(&self, system: &SystemState) {
        // Release: the threads see what was done before as they end. SeqCst: a thread that is not
        // found below sees the flag before it sleeps.
        self.is_stopping.store(true, Release);
        fence(SeqCst);
        for handle in self.threads.iter().filter_map(|thread| thread.handle.get()) {
            handle.unpark();
        }
        self.watchdog.unpark();
        system.endpoint.interrupt();
    }
}

/// The queue in which a thread's turn with this number looks first.
#[inline]
fn first_priority_for(turn: u32) -> usize {
    if turn.is_multiple_of(TURNS_PER_FAIR_TURN) {
        (turn / TURNS_PER_FAIR_TURN) as usize % PRIORITIES
    } else {
        MOST_URGENT
    }
}

impl PoolThread {
    /// Queues an actor, and gives how many are queued now.
    #[inline]
    fn push(&self, task: Arc<dyn Task>) -> usize {
        let mut queues = self.queues.lock();
        queues[task.header().priority as usize].push_back(task);
        let queued = self.queued.load(Relaxed) + 1;
        self.queued.store(queued, Relaxed);
        queued
    }

    /// Takes an actor from the queue at index `first`, or else from the next queue that has one.
    #[inline]
    fn pop(&self, first: usize) -> Option<Arc<dyn Task>> {
        if self.queued.load(Relaxed) == 0 {
            return None;
        }
        let mut queues = self.queues.lock();
        let task =
            (first..first + PRIORITIES).find_map(|level| queues[level % PRIORITIES].pop_front())?;
        self.queued.store(self.queued.load(Relaxed) - 1, Relaxed);
        Some(task)
    }
}
