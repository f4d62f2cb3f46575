//! Setting an actor up.

use std::fmt;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::addr::Destination;
use super::cell::{Cell, Core, Status, Task, wake_if};
use super::mail::mailbox::Mailbox;
use super::moves::Codec;
use super::report::Stopwatch;
use super::system_state::{Resident, SystemState};
use super::turn::{Body, State};
use super::{Actor, Addr, Context, Movable, Outcome, Payload};
use crate::types::reference::{Guest, Incarnation, Moves};
use crate::{Address, Error, Priority, Reference, Result, Via, numa};

pub(crate) const DEFAULT_THRESHOLD: u32 = 1024;
pub(crate) const DEFAULT_LIMIT: u32 = 65_536;

/// What an actor keeps when it moves.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Options {
    priority: Priority,
    messages_per_turn: u32,
    pause_timeout: Duration,
    threshold: u32,
    limit: u32,
    has_thread: bool,
}

/// Sets an actor up. It comes from [`System::actor`](super::System::actor) or [`Context::actor`].
#[must_use]
pub struct ActorBuilder<'a> {
    system: &'a Arc<SystemState>,
    spawner: Option<&'a Reference>,
    is_linked: bool,
    name: Option<String>,
    node: Option<u32>,
    cpu: Option<u32>,
    pub(crate) options: Options,
    /// How many messages it has handled elsewhere.
    pub(crate) handled: u64,
}

/// An actor that is one closure. See [`ActorBuilder::spawn_fn`].
pub struct Handler<M: Payload>(Box<Receive<M>>);

type Receive<M> = dyn FnMut(M, &mut Context<Handler<M>>) -> Outcome + Send;

impl<M: Payload> Handler<M> {
    /// An actor that calls `receive` for each message.
    pub fn new(receive: impl FnMut(M, &mut Context<Self>) -> Outcome + Send + 'static) -> Self {
        Self(Box::new(receive))
    }
}

impl<M: Payload> Actor for Handler<M> {
    type Message = M;

    #[inline]
    fn receive(&mut self, message: M, cx: &mut Context<Self>) -> Outcome {
        (self.0)(message, cx)
    }
}

impl<'a> ActorBuilder<'a> {
    pub(crate) fn new(system: &'a Arc<SystemState>, spawner: Option<&'a Reference>) -> Self {
        let options = Options {
            priority: Priority::Normal,
            messages_per_turn: 128,
            pause_timeout: Duration::from_secs(1),
            threshold: DEFAULT_THRESHOLD,
            limit: DEFAULT_LIMIT,
            has_thread: false,
        };
        Self {
            system,
            spawner,
            is_linked: false,
            name: None,
            node: None,
            cpu: None,
            options,
            handled: 0,
        }
    }

    /// Its name in the system's domain. An actor without one costs no entry in the rendezvous.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Its turn among the actors of the pool. Lower priorities get fewer turns, and never none.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.options.priority = priority;
        self
    }

    /// The node that it runs on. The default is that of the spawning actor, or else each in turn.
    pub fn node(self, node: u32) -> Self {
        Self { node: Some(node), ..self }
    }

    /// Gives it a thread of its own, on which it may block.
    pub fn thread(mut self) -> Self {
        self.options.has_thread = true;
        self
    }

    /// Gives it a thread of its own, pinned to a CPU.
    pub fn cpu(self, cpu: u32) -> Self {
        Self { cpu: Some(cpu), ..self }.thread()
    }

    /// How many queued messages pause its senders, and how many make a send fail. The defaults are
    /// 1,024 and 65,536. Each other system that sends to it counts its own messages.
    pub fn mailbox(mut self, threshold: u32, limit: u32) -> Self {
        (self.options.threshold, self.options.limit) = (threshold, limit);
        self
    }

    /// How long a receiver may pause it at most. The default is one second.
    pub fn pause_timeout(mut self, timeout: Duration) -> Self {
        self.options.pause_timeout = timeout;
        self
    }

    /// How many messages it handles before it gives way to other actors. The default is 128.
    pub fn messages_per_turn(mut self, messages: u32) -> Self {
        self.options.messages_per_turn = messages;
        self
    }

    /// Links it to the spawning actor before it starts, so that no end is missed.
    pub fn linked(self) -> Self {
        Self { is_linked: true, ..self }
    }

    /// Starts an actor. Others can reach it from the moment that this returns.
    pub fn spawn<A: Actor>(self, actor: A) -> Result<Addr<A::Message>> {
        self.start(actor, State::new(None), None)
            .map(|task| Addr::from_aim(Destination::Cell(task)))
    }

    /// Starts an actor that is one closure.
    pub fn spawn_fn<M: Payload>(
        self,
        receive: impl FnMut(M, &mut Context<Handler<M>>) -> Outcome + Send + 'static,
    ) -> Result<Addr<M>> {
        self.spawn(Handler::new(receive))
    }

    /// Starts an actor that can [move](super::System::move_to) to another process.
    pub fn spawn_movable<A: Movable>(self, actor: A) -> Result<Addr<A::Message>> {
        self.start(actor, State::new(Some(Codec::of())), None)
            .map(|task| Addr::from_aim(Destination::Cell(task)))
    }

    /// `arriving` is the actor's old reference, if it is moving here.
    pub(crate) fn start<A: Actor>(
        self,
        actor: A,
        state: State<A>,
        arriving: Option<&Reference>,
    ) -> Result<Arc<dyn Task>> {
        let (system, Options { priority, messages_per_turn, pause_timeout, has_thread, .. }) =
            (self.system, self.options);
        let process = system.domain.membership.process()?;
        let node = self.check()?;
        let reference =
            self.reference(system.domain.next_incarnation(), state.codec.is_some(), arriving)?;
        let core = Core {
            reference,
            system: system.clone(),
            priority,
            messages_per_turn,
            pause_timeout,
            thread: has_thread.then(OnceLock::new),
            parent: self
                .spawner
                .filter(|_| self.is_linked)
                .map(|parent| parent.incarnation().worker),
            node: AtomicU32::new(node),

            phase: AtomicU8::new(Status::Starting as u8),
            has_rings: false.into(),
            busy: Stopwatch::default(),
            throttled: Stopwatch::default(),
            has_gate: arriving.is_some().into(),
        };
        let body = Mutex::new(Body { actor: Some(Box::new(actor)), state });
        let task: Arc<dyn Task> = Arc::new(Cell {
            core,
            mailbox: Mailbox::new(),
            body,
            handled: AtomicU64::new(self.handled),
            sent: AtomicU64::new(0),
        });
        let (reference, number) = (&task.core().reference, task.core().number());
        let go = has_thread.then(|| self.start_thread(&task)).transpose()?;

        let mut registry = system.registry.lock();
        if registry.is_closed {
            return Err(Error::InvalidOption { problem: "the system is shutting down" });
        }
        registry.residents.insert(number, Resident::Here(task.clone()));
        registry.alive += 1;
        drop(registry);
        let named = match arriving {
            Some(_) => process.expect_name(reference),
            None if reference.address().is_some() => {
                process.claim_name(reference, &system.endpoint)
            }
            None => Ok(()),
        };
        if let Err(error) = named {
            let _gone = system.registry.lock().residents.remove(&number);
            system.count_end();
            return Err(error);
        }
        if let Some(parent) = self.spawner.filter(|_| self.is_linked) {
            process.control().watch(&system.endpoint, number, parent, Via::Link);
            process.control().watch(
                &system.endpoint,
                parent.incarnation().worker,
                reference,
                Via::Link,
            );
        }
        match go {
            Some(go) => drop(go.send(())),
            None => wake_if(true, &task),
        }
        Ok(task)
    }

    /// Gives the actor's node.
    fn check(&self) -> Result<u32> {
        let Options { threshold, limit, messages_per_turn, has_thread, .. } = self.options;
        let problem = if !(1..=limit).contains(&threshold) {
            "a mailbox's threshold must be from 1 to its limit"
        } else if messages_per_turn == 0 {
            "a turn must be at least one message"
        } else if self.is_linked && self.spawner.is_none() {
            "only an actor can spawn a linked one"
        } else if !has_thread && self.node.is_some_and(|node| !self.system.scheduler.has_node(node))
        {
            "the pool has no thread on that node"
        } else if let Some(cpu) = self.cpu {
            return Ok(numa::Topology::read()?.node_of_cpu(cpu).unwrap_or_default());
        } else {
            return Ok(self.node.unwrap_or_else(|| self.system.scheduler.default_node()));
        };
        Err(Error::InvalidOption { problem })
    }

    fn reference(
        &self,
        incarnation: Incarnation,
        can_move: bool,
        arriving: Option<&Reference>,
    ) -> Result<Reference> {
        let (system, Options { threshold, limit, .. }) = (self.system, self.options);
        let address = match (arriving, &self.name) {
            (Some(old), _) => {
                old.address().cloned().unwrap_or_else(|| Address::unchecked("", old.domain()))
            }
            (None, Some(name)) => Address::new(name, system.domain.name())?,
            (None, None) => Address::unchecked("", system.domain.name()),
        };
        let moves = can_move.then(|| Moves {
            origin: arriving.map_or(incarnation, Reference::identity),
            count: arriving.map_or(0, |old| old.moves().saturating_add(1)),
        });
        let guest = Guest { system: system.endpoint.number(), threshold, limit, moves };
        Ok(Reference::new(incarnation, address, system.reference().ring(), Some(guest)))
    }

    /// Starts and pins the actor's thread, which runs it once it is told to, and else ends.
    fn start_thread(&self, task: &Arc<dyn Task>) -> Result<mpsc::Sender<()>> {
        let ((go, told), (report, pinned)) = (mpsc::channel(), mpsc::channel());
        let (own, cpu, node) = (task.clone(), self.cpu, task.core().node());
        let thread = thread::Builder::new().name("nearwire-actor".into()).spawn(move || {
            let _ = report.send(cpu.map_or_else(|| numa::pin_to_node(node), numa::pin_to_cpu));
            if told.recv().is_err() {
                return;
            }
            while !own.core().is_in(Status::Exiting) {
                own.core().busy.set_running(true);
                if own.clone().take_turn().is_none() && !own.core().is_in(Status::Exiting) {
                    own.core().busy.set_running(false);
                    thread::park();
                }
            }
        });
        let thread = thread.map_err(|error| Error::system("starting an actor's thread", error))?;
        task.core()
            .thread
            .as_ref()
            .expect("it has a thread")
            .get_or_init(|| thread.thread().clone());
        pinned.recv().expect("the thread reports first")?;
        Ok(go)
    }
}

impl Core {
    pub(crate) fn options(&self) -> Options {
        let ((threshold, limit), &Self { priority, messages_per_turn, pause_timeout, .. }) =
            (self.limits(), self);
        Options {
            priority,
            messages_per_turn,
            pause_timeout,
            threshold,
            limit,
            has_thread: self.thread.is_some(),
        }
    }
}

impl fmt::Debug for ActorBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActorBuilder")
            .field("name", &self.name)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

impl<M: Payload> fmt::Debug for Handler<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Handler")
    }
}
