use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use super::addr::Destination;
use super::cell::{Paused, SenderInfo, Sending, Signal, Task};
use super::incoming::Incoming;
use super::mail::control::Control;
use super::mail::post::{Lines, Post};
use super::moves::migration::arrive;
use super::scheduling::scheduler::Scheduler;
use super::scheduling::timers::after;
use super::shutdown::Running;
use super::system_state::SystemState;
use super::{Actor, ActorBuilder, Addr, Call, Info, Movable, Payload, SendError};
use crate::inspect::Inspection;
use crate::limits::MAX_POOL_THREADS;
use crate::numa::{self, Topology};
use crate::service::Trouble;
use crate::service::waits::Blocked;
use crate::types::Cause;
use crate::{Domain, Error, Priority, Reason, Reference, Result, Target, Wait};

/// A pool of threads, and the actors that it runs. It is cheap to clone, and any thread may use it.
///
/// Dropping the last clone [shuts it down](Self::shutdown), so an actor must not hold one.
#[derive(Clone)]
pub struct System(Arc<Running>);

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
    /// Messages, other than calls, whose receiver ended before it handled them, or that an outage cost.
    pub undelivered: u64,
    /// Moves to here whose old process died or was cut off before it had passed all on,
    /// so that messages may be lost.
    pub broken_moves: u64,
}

/// How long a thread that is no actor is paused at most, for each message.
const THREAD_PAUSE: Duration = Duration::from_secs(1);

impl SystemBuilder {
    /// Where its actors' names are. The default is [`Domain::join`].
    pub fn domain(self, domain: &Domain) -> Self {
        Self { domain: Some(domain.clone()), ..self }
    }

    /// The size of the pool. Threads go to the nodes in turn, and are pinned there. The default is one
    /// for each CPU that the calling thread may use.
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
        let (routes, scratch) = Default::default();
        let (registry, emptied, calls, timers, kinds, broken_moves, undecodable, undelivered) =
            Default::default();
        let system = Arc::new(SystemState {
            domain,
            endpoint: inbox.endpoint().clone(),
            scheduler: Scheduler::new(&nodes),
            incoming: Mutex::new(Some(Incoming::new(inbox))),
            post: Mutex::new(Post { lines: Lines::new(outbox), routes, scratch }),
            registry,
            emptied,
            calls,
            timers,
            kinds,
            broken_moves,
            undecodable,
            undelivered,
        });
        system.process().add_guests(Arc::<SystemState>::downgrade(&system));
        system.process().layer::<Inspection>().add_guests(Arc::<SystemState>::downgrade(&system));

        // From here, dropping it stops the threads that have started.
        let running = Running { system, threads: Mutex::default(), grace: self.grace };
        for runner in (0..nodes.len()).map(Some).chain([None]) {
            let system = running.system.clone();
            let thread = match runner {
                Some(runner) => numa::spawn_background("nearwire-pool", move || {
                    system.scheduler.run(&system, runner)
                }),
                None => numa::spawn_background("nearwire-watch", move || {
                    system.scheduler.watch(&system)
                }),
            };
            running
                .threads
                .lock()
                .push(thread.map_err(|error| Error::numa("starting actors", error))?);
        }
        Ok(System(Arc::new(running)))
    }
}

/// The first CPU of each node, then the second of each, and so on, as their nodes.
fn nodes_of_threads(threads: Option<usize>) -> Result<Vec<u32>> {
    let topology = Topology::read()?;
    let allowed = |node: &numa::Node| {
        node.cpus().iter().filter(|cpu| topology.allowed_cpus().contains(cpu)).count()
    };
    let mut places: Vec<_> = topology
        .nodes()
        .iter()
        .flat_map(|node| (0..allowed(node)).map(|rank| (rank, node.id())))
        .collect();
    places.sort_unstable();
    match threads.unwrap_or(places.len()) {
        threads @ 1..=MAX_POOL_THREADS => {
            Ok(places.into_iter().map(|(_, node)| node).cycle().take(threads).collect())
        }
        _ => Err(Error::InvalidOption { problem: "a pool has from 1 to 4096 threads" }),
    }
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

    /// The domain of its actors.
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

    /// Sends a message. If that takes the receiver past its threshold, this waits until it has room
    /// again, for a second at most. At its hard limit it fails, and gives the message back.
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
        let mut released = None;
        let mut pause = |receiver| {
            let (release, wait) = mpsc::channel();
            released = Some((wait, receiver));
            Some(Paused::Thread(release))
        };
        self.system().send(
            &to.addressee,
            message,
            &mut Sending {
                sender_info: SenderInfo::default(),
                priority,
                has_credit: false,
                pause: &mut pause,
            },
        )?;
        if released.is_some_and(|(released, receiver)| {
            let _blocked =
                Blocked::new(&*self.system().endpoint, Cause::Room, Some(receiver), None);
            released.recv_timeout(THREAD_PAUSE) == Err(mpsc::RecvTimeoutError::Timeout)
        }) {
            let comment = format_args!("a thread has waited for over a second to send to {to:?}");
            self.system().process().report(self.reference(), Trouble::Throttled, comment);
        }
        Ok(())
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
        Call::start(self.system(), &to.addressee, timeout, |callee, tag| {
            let sender_info = SenderInfo { from: None, tag, group: None };
            let mut sending = Sending {
                sender_info,
                priority: Priority::Normal,
                has_credit: false,
                pause: &mut |_| None,
            };
            Ok(self.system().send(&to.addressee.pinned(callee), message, &mut sending)?)
        })
    }

    /// Asks a worker to exit. The request overtakes messages.
    pub fn exit<'t>(&self, target: impl Into<Target<'t>>, reason: Reason) -> Result<()> {
        let target = self.domain().find(target)?;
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

    /// How many actors it has, and how many messages it could not deliver.
    pub fn counts(&self) -> Counts {
        let system = self.system();
        let actors = system.registry.lock().alive;
        Counts {
            actors,
            undecodable: system.undecodable.load(Relaxed),
            undelivered: system.undelivered.load(Relaxed),
            broken_moves: system.broken_moves.load(Relaxed),
        }
    }

    /// Lets actors of this type move here.
    pub fn register<A: Movable>(&self) {
        self.system().kinds.lock().insert(A::KIND, arrive::<A>);
    }

    /// Has one of this system's actors run on another node from its next turn on. The state of a
    /// [`Movable`] one is then allocated anew there.
    pub fn move_to_node<'t>(&self, actor: impl Into<Target<'t>>, node: u32) -> Result<()> {
        let task = self.task(actor.into())?;
        if !self.system().scheduler.has_node(node) {
            return Err(Error::InvalidOption { problem: "the pool has no thread on that node" });
        }
        task.signal(Signal::Rehome(node))
            .map_or(Ok(()), |_| Err(self.system().ended(&task.core().reference)))
    }

    /// Moves a [`Movable`] actor, wherever it is, to the system that `destination` is or belongs to.
    /// That must have [registered](Self::register) its type.
    ///
    /// The actor keeps its name, references, links, monitors and timers, and senders go on meanwhile.
    /// It first waits for the senders to have followed its last move, for its own calls to end, and
    /// for what it sent to be received. If that takes longer than `timeout`, or the destination
    /// refuses or dies, it stays where it is.
    pub fn move_to<'a, 'd>(
        &self,
        actor: impl Into<Target<'a>>,
        destination: impl Into<Target<'d>>,
        timeout: Duration,
    ) -> Result<()> {
        let (system, actor, destination) =
            (self.system(), self.domain().find(actor)?, self.domain().find(destination)?);
        for (worker, is_fit, problem) in [
            (&actor, actor.can_move(), "it was not spawned as movable"),
            (&destination, destination.guest().is_some(), "it is neither a system nor an actor"),
        ] {
            if !is_fit {
                return Err(Error::Refused { callee: worker.clone(), problem: problem.into() });
            }
        }
        let order = || Control::Move { destination: destination.reply_address(), timeout };
        // The actor keeps the deadline, so that a move which has been reported as failed never happens.
        let patience = timeout.saturating_add(Duration::from_secs(5));
        let call = Call::start(system, &Destination::Reference(actor), patience, |actor, tag| {
            let signal =
                Signal::Control(Box::new((order(), SenderInfo { from: None, tag, group: None })));
            match system.task_of(actor).is_some_and(|task| task.signal(signal).is_none()) {
                true => Ok(()),
                false => system.post_control(actor, &order(), tag),
            }
        });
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

    /// Blocks until all its actors have ended.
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
