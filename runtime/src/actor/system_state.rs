//! What the actors and threads of one system share. Each part's module adds the methods for that part.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};

use super::delivery::SenderInfo;
use super::incoming::Incoming;
use super::mail::calls::Calls;
use super::mail::outgoing::Outgoing;
use super::moves::arriving::MakeCopy;
use super::moves::holding::Leavers;
use super::queues::ClosingRosters;
use super::registry::Registry;
use super::scheduling::own_threads::OwnThreads;
use super::scheduling::scheduler::Scheduler;
use super::scheduling::timers::Timers;
use crate::service::{Endpoint, Event, Process, Trouble};
use crate::{Domain, Inbox, Outbox, Reference, Via};

pub(crate) struct SystemState {
    pub(crate) domain: Domain,
    /// The endpoint of the plain worker whose inbox and outbox all the system's actors share.
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) scheduler: Scheduler,
    pub(crate) own_threads: OwnThreads,
    pub(crate) registry: Mutex<Registry>,
    /// Notified when the last actor has ended.
    pub(crate) emptied: Condvar,
    /// The thread that holds this lock reads the inbox and fires the timers. `None` after a shutdown.
    pub(crate) incoming: Mutex<Option<Incoming>>,
    pub(crate) outgoing: Mutex<Outgoing>,
    pub(crate) calls: Calls,
    pub(crate) timers: Timers,
    /// The kinds of actor that may move here, each with how to make a copy.
    pub(crate) kinds: Mutex<HashMap<&'static str, MakeCopy>>,
    pub(crate) leavers: Leavers,
    pub(crate) closing_rosters: Mutex<ClosingRosters>,
    /// False after a shutdown. It is locked while work from [`unless_shut_down`](Self::unless_shut_down) holds the
    /// system.
    pub(crate) takes_work: Arc<Mutex<bool>>,
    /// The three counts of [`Counts`](super::Counts). Relaxed everywhere: they are only reports.
    pub(crate) broken_moves: AtomicU64,
    pub(crate) undecodable: AtomicU64,
    pub(crate) undelivered: AtomicU64,
}

impl SystemState {
    pub(crate) fn new(domain: Domain, inbox: Inbox, outbox: Outbox, scheduler: Scheduler) -> Self {
        Self {
            domain,
            endpoint: inbox.endpoint().clone(),
            scheduler,
            own_threads: OwnThreads::default(),
            registry: Mutex::default(),
            emptied: Condvar::new(),
            incoming: Mutex::new(Some(Incoming::new(inbox))),
            outgoing: Mutex::new(Outgoing::new(outbox)),
            calls: Calls::default(),
            timers: Timers::default(),
            kinds: Mutex::default(),
            leavers: Leavers::default(),
            closing_rosters: Mutex::default(),
            takes_work: Arc::new(Mutex::new(true)),
            broken_moves: AtomicU64::new(0),
            undecodable: AtomicU64::new(0),
            undelivered: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(crate) fn reference(&self) -> &Reference {
        &self.endpoint.reference
    }

    #[inline]
    pub(crate) fn process(&self) -> &Process {
        &self.domain.membership.process
    }

    /// Wraps work that the service thread does later. Neither the waiting work nor that thread ever has the process's
    /// last handle, which would keep the thread running after the user has dropped theirs.
    pub(crate) fn unless_shut_down<F: FnOnce(&Arc<Self>) + Send + 'static>(
        self: &Arc<Self>,
        work: F,
    ) -> impl FnOnce(&Process) + Send + use<F> {
        let (system, takes_work) = (Arc::downgrade(self), self.takes_work.clone());
        move |_| {
            let takes_work = takes_work.lock();
            if *takes_work && let Some(system) = system.upgrade() {
                work(&system);
            }
        }
    }

    /// Whether a worker is this system, or was one of its actors when the reference was made.
    #[inline]
    pub(crate) fn is_own(&self, worker: &Reference) -> bool {
        let own = self.reference().incarnation();
        worker.incarnation().process == own.process && worker.inbox_number() == own.worker
    }

    /// Has an actor, or the system itself, watch `target`. The ending comes to the system's inbox.
    pub(crate) fn watch(&self, watcher: u64, target: &Reference, via: Via) {
        self.process().control().watch(&self.endpoint, watcher, target, via);
    }

    /// Has the inbox read a ring again that it was told to hold.
    pub(crate) fn resume_ring(&self, key: u64) {
        self.endpoint.post(Event::Resume { key });
    }

    /// Has the inbox end the rings that lead from plain workers to an actor.
    pub(crate) fn evict_rings(&self, actor: u64) {
        self.endpoint.post(Event::Evict { guest: actor });
    }

    /// Reads the inbox and fires the timers that are due, unless another thread is doing so.
    pub(crate) fn poll_incoming(self: &Arc<Self>) {
        if let Some(mut guard) = self.incoming.try_lock()
            && let Some(incoming) = guard.as_mut()
        {
            incoming.drain(self);
        }
    }

    /// Refuses a call that `receiver` cannot take, or counts the message if it is no call.
    pub(crate) fn reject(&self, receiver: &Reference, sender_info: &SenderInfo, problem: &str) {
        match sender_info.caller(self) {
            Some(caller) => self.refuse(receiver, &caller, problem),
            None => self.count_dropped(&self.undecodable, receiver, "takes another type"),
        }
    }

    /// Counts a message whose receiver has ended. A call is not counted: the news of the
    /// receiver's end answers the caller.
    pub(crate) fn count_unhandled(&self, receiver: &Reference, sender_info: &SenderInfo) {
        if sender_info.caller(self).is_none() {
            self.count_dropped(&self.undelivered, receiver, "had ended");
        }
    }

    pub(crate) fn count_dropped(&self, count: &AtomicU64, receiver: &Reference, why: &str) {
        count.fetch_add(1, Relaxed);
        let comment = format_args!("dropped messages for {}, which {why}", receiver.display_name());
        self.process().report(self.reference(), Trouble::Dropped, comment);
    }
}
