//! Setting an actor up and starting it.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::addr::Destination;
use super::cell::{Body, Cell, Header, Status, Task};
use super::mail::mailbox::{Limits, Mailbox};
use super::moves::Codec;
use super::report::Stopwatch;
use super::runtime_state::RuntimeState;
use super::system_state::SystemState;
use super::{Actor, Addr, Context, Movable, Outcome, Payload};
use crate::types::reference::{Guest, Incarnation, Moves, RingSpec};
use crate::{Address, Error, Priority, Reference, Result, Via, numa};

/// By default, this many queued messages pause an actor's senders.
pub(crate) const DEFAULT_THRESHOLD: u32 = 1024;
/// By default, this many queued messages make a send to the actor fail.
pub(crate) const DEFAULT_LIMIT: u32 = 65_536;

/// The settings that an actor keeps when it moves.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Options {
    priority: Priority,
    messages_per_turn: u32,
    pause_timeout: Duration,
    threshold: u32,
    limit: u32,
    has_thread: bool,
    send_times: bool,
}

/// Sets an actor up. A builder comes from [`System::actor`](super::System::actor) or [`Context::actor`].
#[must_use]
pub struct ActorBuilder<'a> {
    system: &'a Arc<SystemState>,
    spawner: Option<&'a Reference>,
    is_linked: bool,
    name: Option<String>,
    node: Option<u32>,
    cpu: Option<u32>,
    pub(crate) options: Options,
    /// How many messages the actor has handled in other systems.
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
            send_times: false,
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

    /// The actor's name in the system's domain. An actor without one costs no entry in the rendezvous.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The actor's priority within the pool. Lower priorities get fewer turns, and never none.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.options.priority = priority;
        self
    }

    /// The NUMA node that the actor runs on. The default is the spawning actor's node, or else each node in turn.
    pub fn node(self, node: u32) -> Self {
        Self { node: Some(node), ..self }
    }

    /// Gives the actor a thread of its own, on which it may block.
    pub fn thread(mut self) -> Self {
        self.options.has_thread = true;
        self
    }

    /// Gives the actor a thread of its own, pinned to a CPU.
    pub fn cpu(self, cpu: u32) -> Self {
        Self { cpu: Some(cpu), ..self }.thread()
    }

    /// How many queued messages pause the actor's senders, and how many make a send fail. The defaults are
    /// 1,024 and 65,536. Each other system that sends to the actor counts its own messages.
    pub fn mailbox(mut self, threshold: u32, limit: u32) -> Self {
        self.options.threshold = threshold;
        self.options.limit = limit;
        self
    }

    /// The longest time for which the actor is paused after sending to a mailbox that is past its threshold. The
    /// default is one second.
    pub fn pause_timeout(mut self, timeout: Duration) -> Self {
        self.options.pause_timeout = timeout;
        self
    }

    /// How many messages the actor handles before it gives way to other actors. The default is 128.
    pub fn messages_per_turn(mut self, messages: u32) -> Self {
        self.options.messages_per_turn = messages;
        self
    }

    /// Has each message to the actor bring its [send time](Context::sent_ns). That costs its sender one reading of the
    /// clock.
    pub fn send_times(mut self, send_times: bool) -> Self {
        self.options.send_times = send_times;
        self
    }

    /// Makes an exit link to the spawning actor before the new one starts, so that no end is missed.
    pub fn linked(self) -> Self {
        Self { is_linked: true, ..self }
    }

    /// Starts an actor. Others can reach it from the moment that this returns.
    pub fn spawn<A: Actor>(self, actor: A) -> Result<Addr<A::Message>> {
        let task = self.start(actor, RuntimeState::new(None), None)?;
        Ok(Addr::from_destination(Destination::Cell(task)))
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
        let task = self.start(actor, RuntimeState::new(Some(Codec::of())), None)?;
        Ok(Addr::from_destination(Destination::Cell(task)))
    }

    /// Makes an actor's cell, registers the actor and gives it a first turn. `moved_from` is the
    /// actor's old reference, if the actor is moving here.
    pub(crate) fn start<A: Actor>(
        self,
        mut actor: A,
        state: RuntimeState<A>,
        moved_from: Option<&Reference>,
    ) -> Result<Arc<dyn Task>> {
        let system = self.system;
        // This fails in a forked child.
        system.domain.membership.process()?;
        self.check_options()?;
        actor.before_spawn(&system.domain)?;
        let task: Arc<dyn Task> = Arc::new(Cell {
            header: self.make_header(state.codec.is_some(), moved_from)?,
            mailbox: Mailbox::new(),
            body: Mutex::new(Body { actor: Some(Box::new(actor)), state }),
            handled: AtomicU64::new(self.handled),
            sent: AtomicU64::new(0),
        });
        let header = task.header();
        let thread_starter =
            if self.options.has_thread { Some(self.spawn_thread(&task)?) } else { None };

        system.register(&task)?;
        if let Err(error) = self.claim_name(&header.reference, moved_from.is_some()) {
            let _removed = system.registry.lock().actors.remove(&header.number());
            system.count_end();
            return Err(error);
        }
        if let Some(parent) = self.parent() {
            system.watch(header.number(), parent, Via::Link);
            system.watch(parent.incarnation().worker, &header.reference, Via::Link);
        }
        if let Some(thread_starter) = thread_starter {
            let _ = thread_starter.send(());
        } else {
            task.wake();
        }
        Ok(task)
    }

    /// The spawning actor, if the new actor is to have an exit link to it.
    fn parent(&self) -> Option<&'a Reference> {
        if self.is_linked { self.spawner } else { None }
    }

    fn check_options(&self) -> Result<()> {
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
        } else {
            return Ok(());
        };
        Err(Error::InvalidOption { problem })
    }

    fn choose_node(&self) -> Result<u32> {
        match self.cpu {
            Some(cpu) => Ok(numa::Topology::read()?.node_of_cpu(cpu).unwrap_or_default()),
            None => Ok(self.node.unwrap_or_else(|| self.system.scheduler.default_node())),
        }
    }

    fn make_header(&self, can_move: bool, moved_from: Option<&Reference>) -> Result<Header> {
        let node = self.choose_node()?;
        let incarnation = self.system.domain.next_incarnation();
        Ok(Header {
            reference: self.make_reference(incarnation, can_move, moved_from)?,
            system: self.system.clone(),
            priority: self.options.priority,
            messages_per_turn: self.options.messages_per_turn,
            pause_timeout: self.options.pause_timeout,
            thread: self.options.has_thread.then(OnceLock::new),
            parent: self.parent().map(|parent| parent.incarnation().worker),
            node: AtomicU32::new(node),
            phase: AtomicU8::new(Status::Starting as u8),
            has_rings: AtomicBool::new(false),
            has_gate: AtomicBool::new(moved_from.is_some()),
            busy: Stopwatch::default(),
            throttled: Stopwatch::default(),
        })
    }

    fn make_reference(
        &self,
        incarnation: Incarnation,
        can_move: bool,
        moved_from: Option<&Reference>,
    ) -> Result<Reference> {
        let system = self.system;
        let address = match (moved_from, &self.name) {
            (Some(old), _) => {
                old.address().cloned().unwrap_or_else(|| Address::unchecked("", old.domain()))
            }
            (None, Some(name)) => Address::new(name, system.domain.name())?,
            (None, None) => Address::unchecked("", system.domain.name()),
        };
        let moves = can_move.then(|| match moved_from {
            Some(old) => Moves { origin: old.identity(), count: old.moves().saturating_add(1) },
            None => Moves { origin: incarnation, count: 0 },
        });
        let Options { threshold, limit, .. } = self.options;
        let guest = Guest { system: system.endpoint.number(), threshold, limit, moves };
        let ring = RingSpec { send_times: self.options.send_times, ..system.reference().ring() };
        Ok(Reference::new(incarnation, address, ring, Some(guest)))
    }

    /// Claims the name of a named actor. The copy of a moving actor claims nothing: it only prepares for the old system
    /// to hand the entry over, which commits the move.
    fn claim_name(&self, actor: &Reference, is_copy: bool) -> Result<()> {
        let process = self.system.process();
        if is_copy {
            process.prepare_for_entry(actor)
        } else if actor.address().is_some() {
            process.claim_name(actor, &self.system.endpoint)
        } else {
            Ok(())
        }
    }

    /// Spawns and pins the actor's own thread. The thread runs the actor once the returned sender
    /// sends, and ends if that sender is dropped instead.
    fn spawn_thread(&self, task: &Arc<dyn Task>) -> Result<mpsc::Sender<()>> {
        let (starter, started) = mpsc::channel();
        let (report_pinning, pinning) = mpsc::channel();
        let cpu = self.cpu;
        let node = task.header().node();
        let own_task = task.clone();
        let main = move || {
            let pinned = cpu.map_or_else(|| numa::pin_to_node(node), numa::pin_to_cpu);
            let _ = report_pinning.send(pinned);
            if started.recv().is_ok() {
                run_on_own_thread(&own_task);
            }
        };
        let spawned = self
            .system
            .own_threads
            .spawn("nearwire-actor", main)
            .map_err(|error| Error::system("starting an actor's thread", error))?;
        let handle = task.header().thread.as_ref().expect("the actor has a thread of its own");
        handle.get_or_init(|| spawned);
        pinning.recv().expect("the thread reports first")?;
        Ok(starter)
    }
}

/// Takes an actor's turns until the actor ends, and parks while the actor has nothing to do.
fn run_on_own_thread(task: &Arc<dyn Task>) {
    let header = task.header();
    while !header.is_in(Status::Exiting) {
        header.busy.set_running(true);
        let is_still_scheduled = task.clone().take_turn().is_some();
        if !is_still_scheduled && !header.is_in(Status::Exiting) {
            header.busy.set_running(false);
            thread::park();
        }
    }
}

impl Header {
    pub(crate) fn options(&self) -> Options {
        let Limits { threshold, limit } = self.limits();
        Options {
            priority: self.priority,
            messages_per_turn: self.messages_per_turn,
            pause_timeout: self.pause_timeout,
            threshold,
            limit,
            has_thread: self.thread.is_some(),
            send_times: self.reference.ring().send_times,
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
