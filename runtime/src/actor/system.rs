//! [`System`]: starting a pool, and what code outside the actors can do with them.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use super::addr::Destination;
use super::cell::Task;
use super::delivery::{ActorEvent, PausedSender, SenderInfo, Sending, gone};
use super::mail::mailbox::Order;
use super::mail::system_message::SystemMessage;
use super::moves::arriving::make_copy;
use super::scheduling::scheduler::Scheduler;
use super::scheduling::timers::after;
use super::shutdown::RunningSystem;
use super::system_state::SystemState;
use super::{Actor, ActorBuilder, Addr, Call, Info, Movable, Payload, SendError};
use crate::inspect::Inspection;
use crate::limits::MAX_POOL_THREADS;
use crate::numa::{self, Topology};
use crate::service::Trouble;
use crate::service::waits::Blocked;
use crate::types::Cause;
use crate::types::reference::Incarnation;
use crate::{Domain, Error, Priority, Reason, Reference, Result, Target, Wait};

/// A pool of threads, and the actors that it runs. It is cheap to clone, and any thread may use it.
///
/// Dropping the last clone [shuts it down](Self::shutdown), so an actor must not hold one.
#[derive(Clone)]
pub struct System(Arc<RunningSystem>);

/// Sets a [`System`] up.
#[derive(Clone, Debug)]
#[must_use]
pub struct SystemBuilder {
    domain: Option<Domain>,
    threads: Option<usize>,
    wait: Wait,
    grace: Duration,
}

/// What a system has, and what it could not deliver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// The actors that have not ended.
    pub actors: usize,
    /// Messages, other than calls, that were not of their receiver's type.
    pub undecodable: u64,
    /// Messages, other than calls, whose receiver ended before it handled them, or that an outage cost. It also counts
    /// one each time that this system's messages may be lost with a process which their actor has left.
    pub undelivered: u64,
    /// Moves to here whose old process died or was cut off before it had passed all on,
    /// so that messages may be lost.
    pub broken_moves: u64,
}

/// How long a thread that is no actor is paused at most, for each message.
const THREAD_PAUSE: Duration = Duration::from_secs(1);

/// How much longer than a move's timeout its caller waits. The actor enforces the timeout itself, so
/// that a move which has been reported as failed never happens.
const MOVE_ANSWER_MARGIN: Duration = Duration::from_secs(5);

impl SystemBuilder {
    /// The domain of the system's actors. The default is [`Domain::join`].
    pub fn domain(self, domain: &Domain) -> Self {
        Self { domain: Some(domain.clone()), ..self }
    }

    /// The size of the pool. Threads go to the nodes in turn, and are pinned there. The default is one
    /// for each CPU in the main thread's affinity, but no more than the cgroup's CPU quota keeps busy.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// How the idle thread that listens for other processes waits. The others sleep.
    pub fn wait(self, wait: Wait) -> Self {
        Self { wait, ..self }
    }

    /// How long a shutdown waits before it kills actors, and again for messages to leave. The default
    /// is ten seconds.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Starts the threads.
    pub fn start(self) -> Result<System> {
        let nodes = nodes_of_threads(self.threads)?;
        let domain = self.domain.map_or_else(Domain::join, Ok)?;
        let mut worker = domain.unnamed().wait(self.wait);
        worker.is_system = true;
        let (inbox, outbox) = worker.open()?.split();
        let system = Arc::new(SystemState::new(domain, inbox, outbox, Scheduler::new(&nodes)));
        system.process().add_guests(Arc::<SystemState>::downgrade(&system));
        system.process().layer::<Inspection>().add_guests(Arc::<SystemState>::downgrade(&system));

        // If a thread cannot be started, dropping `running` stops those that have been.
        let running = RunningSystem { system, threads: Mutex::default(), grace: self.grace };
        for index in 0..nodes.len() {
            spawn_thread(&running, "nearwire-pool", move |system| {
                system.scheduler.run(system, index)
            })?;
        }
        spawn_thread(&running, "nearwire-watch", |system| system.scheduler.run_watchdog(system))?;
        Ok(System(Arc::new(running)))
    }
}

fn spawn_thread(
    running: &RunningSystem,
    name: &str,
    main: impl FnOnce(&Arc<SystemState>) + Send + 'static,
) -> Result<()> {
    let system = running.system.clone();
    let thread = numa::spawn_background(name, move || main(&system))
        .map_err(|error| Error::numa("starting actors", error))?;
    running.threads.lock().push(thread);
    Ok(())
}

/// The node of each thread of a pool. The threads take the first allowed CPU of each node, then the
/// second of each, and so on, and start over once all CPUs are taken.
fn nodes_of_threads(threads: Option<usize>) -> Result<Vec<u32>> {
    let topology = Topology::read()?;
    // For each allowed CPU: its rank within its node, and that node.
    let mut cpus = Vec::new();
    for node in topology.nodes() {
        let allowed = node.cpus().iter().filter(|cpu| topology.allowed_cpus().contains(cpu));
        cpus.extend((0..allowed.count()).map(|rank| (rank, node.id())));
    }
    cpus.sort_unstable();
    let threads =
        threads.unwrap_or_else(|| cpus.len().min(numa::parallelism().unwrap_or(usize::MAX)));
    if !(1..=MAX_POOL_THREADS).contains(&threads) {
        return Err(Error::InvalidOption { problem: "a pool has from 1 to 4096 threads" });
    }
    Ok(cpus.into_iter().map(|(_, node)| node).cycle().take(threads).collect())
}

impl System {
    /// Starts a system with no option set.
    pub fn start() -> Result<Self> {
        Self::builder().start()
    }

    /// Starts setting a system up.
    pub fn builder() -> SystemBuilder {
        SystemBuilder {
            domain: None,
            threads: None,
            wait: Wait::default(),
            grace: Duration::from_secs(10),
        }
    }

    pub(crate) fn system(&self) -> &Arc<SystemState> {
        &self.0.system
    }

    /// The domain of this system's actors.
    pub fn domain(&self) -> &Domain {
        &self.system().domain
    }

    /// What stands for the system itself: as the sender of [`send`](Self::send), and as a
    /// destination for [`move_to`](Self::move_to).
    pub fn reference(&self) -> &Reference {
        self.system().reference()
    }

    /// Starts setting an actor up.
    pub fn actor(&self) -> ActorBuilder<'_> {
        ActorBuilder::new(self.system(), None)
    }

    /// Starts an unnamed actor on the pool.
    pub fn spawn<A: Actor>(&self, actor: A) -> Result<Addr<A::Message>> {
        self.actor().spawn(actor)
    }

    /// Sends a message. If that takes the receiver past its threshold, this waits for room, for a
    /// second at most. At the receiver's hard limit the send fails, and gives the message back.
    #[inline]
    pub fn send<M: Payload>(&self, to: &Addr<M>, message: M) -> Result<(), SendError<M>> {
        self.send_with(to, message, Priority::Normal)
    }

    /// As [`send`](Self::send), with a priority in the receiver's mailbox.
    #[inline]
    pub fn send_with<M: Payload>(
        &self,
        to: &Addr<M>,
        message: M,
        priority: Priority,
    ) -> Result<(), SendError<M>> {
        let mut paused_by = None;
        let mut pause = |receiver| {
            let (release, released) = mpsc::channel();
            paused_by = Some((receiver, released));
            Some(PausedSender::Thread(release))
        };
        let sender_info = SenderInfo::default();
        let mut sending =
            Sending { sender_info, priority, ignores_limit: false, pause: &mut pause };
        self.system().send(&to.destination, message, &mut sending)?;
        if let Some((receiver, released)) = paused_by {
            self.wait_for_room(to, receiver, &released);
        }
        Ok(())
    }

    /// Blocks a sending thread until the receiver drops the other end of `released`, or the pause times out.
    fn wait_for_room<M>(&self, to: &Addr<M>, receiver: Incarnation, released: &mpsc::Receiver<()>) {
        let system = self.system();
        let blocked = Blocked::new(&*system.endpoint, Cause::Room, Some(receiver), None);
        let outcome = released.recv_timeout(THREAD_PAUSE);
        drop(blocked);
        if outcome == Err(mpsc::RecvTimeoutError::Timeout) {
            let comment = format_args!("a thread has waited for over a second to send to {to:?}");
            system.process().report(self.reference(), Trouble::Throttled, comment);
        }
    }

    /// Sends a message and blocks until its reply comes. It fails at once if the callee ends first,
    /// and after `timeout` otherwise. In an actor, use [`Context::call`](super::Context::call).
    pub fn call<M: Payload, R: Payload>(
        &self,
        to: &Addr<M>,
        message: M,
        timeout: Duration,
    ) -> Result<R> {
        self.call_async(to, message, timeout).wait()
    }

    /// As [`call`](Self::call), but gives a future. The message is sent before this returns.
    pub fn call_async<M: Payload, R: Payload>(
        &self,
        to: &Addr<M>,
        message: M,
        timeout: Duration,
    ) -> Call<R> {
        Call::start(self.system(), &to.destination, timeout, |callee, tag| {
            let sender_info = SenderInfo { tag, ..SenderInfo::default() };
            let mut sending = Sending {
                sender_info,
                priority: Priority::Normal,
                ignores_limit: false,
                pause: &mut |_| None,
            };
            Ok(self.system().send(&to.destination.pinned(callee), message, &mut sending)?)
        })
    }

    /// Asks a worker to exit. The request overtakes messages.
    pub fn exit<'t>(&self, target: impl Into<Target<'t>>, reason: Reason) -> Result<()> {
        let target = self.domain().find(target)?;
        self.domain().check_takes_requests(&target)?;
        self.system().process().control().request_exit(self.reference(), &target, reason);
        Ok(())
    }

    pub(crate) fn task(&self, target: Target<'_>) -> Result<Arc<dyn Task>> {
        let actor = self.domain().find(target)?;
        self.system().task_of(&actor).ok_or(Error::Refused {
            callee: actor,
            problem: "it is not an actor of this system".into(),
        })
    }

    /// What one of this system's actors is doing.
    pub fn info<'t>(&self, actor: impl Into<Target<'t>>) -> Result<Info> {
        Ok(self.task(actor.into())?.info())
    }

    /// How many actors this system has, and how many messages it could not deliver.
    pub fn counts(&self) -> Counts {
        let system = self.system();
        let registry = system.registry.lock();
        Counts {
            actors: registry.alive.saturating_sub(registry.in_doubt),
            undecodable: system.undecodable.load(Relaxed),
            undelivered: system.undelivered.load(Relaxed),
            broken_moves: system.broken_moves.load(Relaxed),
        }
    }

    /// Lets actors of this type move here.
    pub fn register<A: Movable>(&self) {
        self.system().kinds.lock().insert(A::KIND, make_copy::<A>);
    }

    /// Has one of this system's actors run on another node from its next turn on. The state of a
    /// [`Movable`] one is then allocated anew there.
    pub fn move_to_node<'t>(&self, actor: impl Into<Target<'t>>, node: u32) -> Result<()> {
        let task = self.task(actor.into())?;
        if !self.system().scheduler.has_node(node) {
            return Err(Error::InvalidOption { problem: "the pool has no thread on that node" });
        }
        task.try_notify(ActorEvent::MoveToNode(node), Order::Overtaking)
            .map_err(|_| gone(&task.header().reference))
    }

    /// Moves a [`Movable`] actor, wherever it is, to the system that `destination` is or belongs to.
    /// That system must have [registered](Self::register) the actor's type.
    ///
    /// The actor keeps its name, references, links, monitors and timers, and senders go on meanwhile.
    /// The actor first waits for the senders to have followed its last move, for its own calls to end, and
    /// for what it sent to be received. If that takes longer than `timeout`, or the destination
    /// refuses or dies, the actor stays where it is.
    pub fn move_to<'a, 'd>(
        &self,
        actor: impl Into<Target<'a>>,
        destination: impl Into<Target<'d>>,
        timeout: Duration,
    ) -> Result<()> {
        let system = self.system();
        let actor = self.domain().find(actor)?;
        let destination = self.domain().find(destination)?;
        if !actor.can_move() {
            let problem = "it was not spawned as movable".into();
            return Err(Error::Refused { callee: actor, problem });
        }
        if destination.guest().is_none() {
            let problem = "it is neither a system nor an actor".into();
            return Err(Error::Refused { callee: destination, problem });
        }
        let request = || SystemMessage::Move { destination: destination.reply_address(), timeout };
        let send = |actor: &Reference, tag| {
            let event = ActorEvent::system(request(), SenderInfo { tag, ..SenderInfo::default() });
            if let Some(task) = system.task_of(actor)
                && task.try_notify(event, Order::Overtaking).is_ok()
            {
                return Ok(());
            }
            system.send_system_call(actor, &request(), tag)
        };
        let call_timeout = timeout.saturating_add(MOVE_ANSWER_MARGIN);
        let call = Call::start(system, &Destination::Reference(actor), call_timeout, send);
        call.wait()
    }

    /// As [`Outbox::wait_for`](crate::Outbox::wait_for): for a name that has yet to appear, or is being restarted.
    pub fn wait_for<'t>(
        &self,
        target: impl Into<Target<'t>>,
        timeout: Duration,
    ) -> Result<Reference> {
        self.domain().unnamed().open()?.wait_for(target, timeout)
    }

    /// Blocks until a worker has ended, and says why. A service waits so for its supervisor.
    pub fn wait_for_end<'t>(&self, target: impl Into<Target<'t>>) -> Result<Reason> {
        let mut watcher = self.domain().unnamed().open()?;
        watcher.monitor(target)?;
        loop {
            match watcher.recv() {
                Err(Error::Ending(ending)) => return Ok(ending.reason),
                Err(error) if !error.is_notice() => return Err(error),
                _ => {}
            }
        }
    }

    /// Blocks until all this system's actors have ended.
    pub fn wait(&self) {
        while !self.wait_timeout(Duration::MAX) {}
    }

    /// As [`wait`](Self::wait), but returns false after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.system().wait_until_empty(after(timeout))
    }

    /// Asks the actors to exit with [`Reason::Shutdown`], kills those that are left after the
    /// [grace](SystemBuilder::grace), and ends the threads. An actor that was spawned
    /// [linked](ActorBuilder::linked) is left to its parent at first, so supervisors keep their order.
    pub fn shutdown(&self) {
        self.0.shutdown();
    }
}

impl fmt::Debug for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("System").field(self.reference()).finish()
    }
}
