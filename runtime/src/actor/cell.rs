//! One actor, as all threads see it: a [`Cell`], or a [`Task`] where the actor's type is not known.

use std::any::Any;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::Thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::delivery::{ActorEvent, AnyMessage, Input, PausedSender, Sending, Undelivered};
use super::mail::mailbox::{Limits, Mailbox, Order, Refusal};
use super::mail::payload::from_packet;
use super::report::{Stopwatch, Tally};
use super::runtime_state::RuntimeState;
use super::system_state::SystemState;
use super::turn::TurnEnd;
use super::{Actor, Timer};
use crate::inspect::report::WorkerRow;
use crate::{Priority, Reference};

/// What an actor is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The actor's `init` has not returned yet.
    Starting,
    /// The actor is in a handler, or is queued for a thread.
    Running,
    /// The actor has nothing to do.
    Waiting,
    /// The actor takes no messages, because it has flooded another actor or is moving.
    Paused,
    /// The actor is ending, or is no longer here.
    Exiting,
}

/// An actor's state at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// What the actor is doing.
    pub status: Status,
    /// The actor's own priority, among the actors of its pool.
    pub priority: Priority,
    /// How many messages the actor has handled.
    pub handled: u64,
    /// How many messages wait in the mailbox.
    pub queued: usize,
    /// The node that the actor runs on.
    pub node: u32,
}

/// The part of a cell that does not depend on the actor's type. Except for `has_gate`, the atomics are
/// relaxed: they are reports, or are ordered by the mailbox's lock or the registry's.
pub(crate) struct Header {
    pub(crate) reference: Reference,
    pub(crate) system: Arc<SystemState>,
    pub(crate) priority: Priority,
    pub(crate) messages_per_turn: u32,
    pub(crate) pause_timeout: Duration,
    /// The actor's own thread. `None` for an actor that runs on the pool.
    pub(crate) thread: Option<OnceLock<Thread>>,
    /// The number of the actor that spawned this one with an exit link.
    pub(crate) parent: Option<u64>,
    pub(crate) node: AtomicU32,

    /// [`Status::Starting`], [`Status::Running`] or [`Status::Exiting`].
    pub(crate) phase: AtomicU8,
    /// Whether a plain worker has ever opened a ring to the actor.
    pub(crate) has_rings: AtomicBool,
    /// Whether the actor has moved here, and its [gate](super::moves::protocol::gates) is still in use.
    pub(crate) has_gate: AtomicBool,
    /// The time spent in turns.
    pub(crate) busy: Stopwatch,
    /// The time spent paused by receivers.
    pub(crate) throttled: Stopwatch,
}

impl Header {
    #[inline]
    pub(crate) fn node(&self) -> u32 {
        self.node.load(Relaxed)
    }

    #[inline]
    pub(crate) fn number(&self) -> u64 {
        self.reference.incarnation().worker
    }

    #[inline]
    pub(crate) fn limits(&self) -> Limits {
        match self.reference.guest() {
            Some(guest) => Limits { threshold: guest.threshold, limit: guest.limit },
            None => Limits { threshold: 0, limit: 0 },
        }
    }

    /// Whether the actor is in `system`, and can never move out.
    #[inline]
    pub(crate) fn stays_in(&self, system: &SystemState) -> bool {
        std::ptr::eq(&*self.system, system) && !self.reference.can_move()
    }

    #[inline]
    pub(crate) fn has_gate(&self) -> bool {
        // Acquire: pairs with the removal of the gate, after all that the gate held was delivered.
        self.has_gate.load(Acquire)
    }

    pub(crate) fn is_in(&self, phase: Status) -> bool {
        self.phase.load(Relaxed) == phase as u8
    }

    pub(crate) fn set_phase(&self, phase: Status) {
        self.phase.store(phase as u8, Relaxed);
    }
}

/// The fields keep this order, so that what a turn writes for each message lies apart from what
/// senders read.
#[repr(C)]
pub(crate) struct Cell<A: Actor> {
    pub(crate) header: Header,
    pub(crate) mailbox: Mailbox<Input<A>, ActorEvent, PausedSender>,
    /// Locked for each turn. A report may try the lock, but never waits.
    pub(crate) body: Mutex<Body<A>>,
    /// Counts of messages. Relaxed everywhere: they are only reports.
    pub(crate) handled: AtomicU64,
    pub(crate) sent: AtomicU64,
}

pub(crate) struct Body<A: Actor> {
    /// `None` once the actor has ended.
    pub(crate) actor: Option<Box<A>>,
    pub(crate) state: RuntimeState<A>,
}

/// The cell of an actor of any type.
///
/// Each method that adds to the mailbox returns whether the caller must [wake](wake_if) the actor.
pub(crate) trait Task: Any + Send + Sync {
    fn header(&self) -> &Header;

    fn info(&self) -> Info;

    fn row(&self) -> WorkerRow;

    fn tally(&self) -> Tally;

    /// Runs the actor for a turn. Gives the task back if it must be scheduled again.
    fn take_turn(self: Arc<Self>) -> Option<Arc<dyn Task>>;

    /// Adds a message. After a failure, `message` and `sending` are as they were.
    fn deliver(
        &self,
        message: AnyMessage<'_>,
        sending: &mut Sending<'_>,
    ) -> Result<bool, Undelivered>;

    /// Adds a timer that is due, unless the actor has ended.
    fn add_timer(&self, timer: Timer) -> bool;

    /// Adds an event, or gives the event back if the actor has ended.
    fn add_event(&self, event: ActorEvent, order: Order) -> Result<bool, ActorEvent>;
}

/// Wakes an actor if its mailbox has said that the caller must.
#[inline]
pub(crate) fn wake_if(must_wake: bool, task: &Arc<dyn Task>) {
    if must_wake {
        task.wake();
    }
}

impl dyn Task {
    /// Has the actor take a turn, on its own thread or on the pool.
    #[inline]
    pub(crate) fn wake(self: &Arc<Self>) {
        let Header { thread, system, .. } = self.header();
        match thread {
            Some(thread) => thread.wait().unpark(),
            None => system.scheduler.schedule(system, self.clone()),
        }
    }

    /// Gives the actor an event that overtakes messages, unless the actor has ended.
    pub(crate) fn notify(self: &Arc<Self>, event: ActorEvent) {
        let _ = self.try_notify(event, Order::Overtaking);
    }

    /// Gives the actor an event, or gives the event back if the actor has ended.
    pub(crate) fn try_notify(
        self: &Arc<Self>,
        event: ActorEvent,
        order: Order,
    ) -> Result<(), ActorEvent> {
        let must_wake = self.add_event(event, order)?;
        wake_if(must_wake, self);
        Ok(())
    }
}

impl<A: Actor> Cell<A> {
    pub(crate) fn weak_task(self: &Arc<Self>) -> Weak<dyn Task> {
        Arc::<Self>::downgrade(self)
    }

    /// Adds an input that is no message: such an input pauses no one, and always finds room.
    /// Returns whether the caller must wake the actor.
    pub(crate) fn add_without_limit(&self, input: Input<A>) -> Result<bool, Refusal> {
        let pushed = self.mailbox.push(input, Priority::Normal as usize, Limits::NONE, || None);
        pushed.map_err(|(_, refusal)| refusal)
    }
}

impl<A: Actor> Task for Cell<A> {
    #[inline]
    fn header(&self) -> &Header {
        &self.header
    }

    fn info(&self) -> Info {
        let mailbox = self.mailbox.snapshot();
        let status = if self.header.is_in(Status::Starting) {
            Status::Starting
        } else if self.header.is_in(Status::Exiting) {
            Status::Exiting
        } else if !mailbox.takes_inputs {
            Status::Paused
        } else if mailbox.is_scheduled {
            Status::Running
        } else {
            Status::Waiting
        };
        Info {
            status,
            priority: self.header.priority,
            handled: self.handled.load(Relaxed),
            queued: mailbox.queued as usize,
            node: self.header.node(),
        }
    }

    fn tally(&self) -> Tally {
        Cell::tally(self)
    }

    fn row(&self) -> WorkerRow {
        Cell::row(self)
    }

    fn take_turn(self: Arc<Self>) -> Option<Arc<dyn Task>> {
        match self.run() {
            TurnEnd::StillScheduled => Some(self),
            TurnEnd::Unscheduled => None,
        }
    }

    #[inline]
    fn deliver(
        &self,
        message: AnyMessage<'_>,
        sending: &mut Sending<'_>,
    ) -> Result<bool, Undelivered> {
        let mut decoded;
        let mut work = None;
        let source: &mut Option<A::Message> = match message {
            AnyMessage::Value(value) => {
                value.downcast_mut().ok_or(Undelivered::WrongType(String::new()))?
            }
            AnyMessage::Encoded(packet) => {
                decoded = Some(from_packet(packet).map_err(Undelivered::WrongType)?);
                &mut decoded
            }
            AnyMessage::Work(packet, from_queue) => {
                decoded = Some(from_packet(packet).map_err(Undelivered::WrongType)?);
                work = Some(from_queue.clone());
                &mut decoded
            }
        };
        let message = source.take().expect("the message is not delivered yet");
        let sender_info = std::mem::take(&mut sending.sender_info);
        let input = match work {
            None => Input::Message(message, sender_info),
            Some(work) => Input::Work(Box::new((message, sender_info, work))),
        };
        let mut limits = self.header.limits();
        if sending.ignores_limit {
            limits.limit = u32::MAX;
        }
        let pause = || (sending.pause)(self.header.reference.identity());
        match self.mailbox.push(input, sending.priority as usize, limits, pause) {
            Ok(must_wake) => Ok(must_wake),
            Err((input, refusal)) => {
                if let Input::Message(message, sender_info) = input {
                    *source = Some(message);
                    sending.sender_info = sender_info;
                }
                Err(Undelivered::Refused(refusal))
            }
        }
    }

    fn add_timer(&self, timer: Timer) -> bool {
        self.add_without_limit(Input::Timer(timer)).unwrap_or(false)
    }

    fn add_event(&self, event: ActorEvent, order: Order) -> Result<bool, ActorEvent> {
        self.mailbox.push_event(event, order)
    }
}
