//! One actor, as all threads see it.

use std::any::Any;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::thread::Thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::mail::calls::Answer;
use super::mail::control::Control;
use super::mail::mailbox::{Mailbox, Refusal};
use super::mail::payload::from_packet;
use super::report::{Stopwatch, Tally};
use super::system_state::SystemState;
use super::turn::Body;
use super::{Actor, Context, Outcome, Timer};
use crate::inspect::report::WorkerRow;
use crate::service::Event;
use crate::types::reference::Incarnation;
use crate::{Address, Ending, Packet, Priority, Reference};

/// What an actor is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// Its `init` has not returned yet.
    Starting,
    /// It is in a handler, or is queued for a thread.
    Running,
    /// It has nothing to do.
    Waiting,
    /// It takes no messages, because it has flooded another actor or is moving.
    Paused,
    /// It is ending, or is no longer here.
    Exiting,
}

/// A look at an actor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// What it is doing.
    pub status: Status,
    /// Its own priority, among the actors of its pool.
    pub priority: Priority,
    /// How many messages it has handled.
    pub handled: u64,
    /// How many wait for it.
    pub queued: usize,
    /// The node that it runs on.
    pub node: u32,
}

/// What does not depend on an actor's type. But for `has_gate`, its atomics are relaxed: they are
/// reports, or are ordered by the mailbox's lock or the registry's.
pub(crate) struct Core {
    pub(crate) reference: Reference,
    pub(crate) system: Arc<SystemState>,
    pub(crate) priority: Priority,
    pub(crate) messages_per_turn: u32,
    pub(crate) pause_timeout: Duration,
    /// Unless it runs on the pool.
    pub(crate) thread: Option<OnceLock<Thread>>,
    /// The number of the actor that spawned it linked.
    pub(crate) parent: Option<u64>,
    pub(crate) node: AtomicU32,

    /// [`Status::Starting`], [`Status::Running`] or [`Status::Exiting`].
    pub(crate) phase: AtomicU8,
    /// Whether a plain worker has ever opened a ring to it.
    pub(crate) has_rings: AtomicBool,
    /// Whether it has moved here, and its [gate](super::moves::gate) is still in use.
    pub(crate) has_gate: AtomicBool,
    /// Its time in turns, and paused.
    pub(crate) busy: Stopwatch,
    pub(crate) throttled: Stopwatch,
}

impl Core {
    #[inline]
    pub(crate) fn node(&self) -> u32 {
        self.node.load(Relaxed)
    }

    #[inline]
    pub(crate) fn number(&self) -> u64 {
        self.reference.incarnation().worker
    }

    #[inline]
    pub(crate) fn limits(&self) -> (u32, u32) {
        self.reference.guest().map_or((0, 0), |guest| (guest.threshold, guest.limit))
    }

    #[inline]
    pub(crate) fn has_gate(&self) -> bool {
        // Acquire: pairs with the opening of the gate, after all that it held was delivered.
        self.has_gate.load(Acquire)
    }

    pub(crate) fn is_in(&self, phase: Status) -> bool {
        self.phase.load(Relaxed) == phase as u8
    }
}

/// In this order, what the runner writes for each message lies apart from what senders read.
#[repr(C)]
pub(crate) struct Cell<A: Actor> {
    pub(crate) core: Core,
    pub(crate) mailbox: Mailbox<Letter<A>, Signal, Paused>,
    /// Only the mailbox's runner locks it.
    pub(crate) body: Mutex<Body<A>>,
    /// Relaxed everywhere: they are only reports.
    pub(crate) handled: AtomicU64,
    pub(crate) sent: AtomicU64,
}

/// What an actor takes in turn.
pub(crate) enum Letter<A: Actor> {
    Message(A::Message, SenderInfo),
    Timer(Timer),
    Errand(Errand<A>),
    /// The future with this number has been woken.
    Poll(u64),
}

pub(crate) type Errand<A> = Box<dyn FnOnce(&mut A, &mut Context<A>) -> Outcome + Send>;

/// Where a message comes from.
#[derive(Clone, Debug, Default)]
pub(crate) struct SenderInfo {
    /// Nothing for the system itself.
    pub(crate) from: Option<Reference>,
    /// As on a ring: a call's number or a count of misses, and whether credit is wanted.
    pub(crate) tag: u64,
    /// If it was published.
    pub(crate) group: Option<Arc<Address>>,
}

/// What an actor takes even while it is paused.
pub(crate) enum Signal {
    Ending(Box<Ending>),
    /// That receiver has room again.
    Resume(Incarnation),
    Nudge,
    Answer(u64, Box<Answer>),
    Control(Box<(Control, SenderInfo)>),
    Rehome(u32),
    /// Credit to give, for the messages before it.
    Owe(SenderInfo),
    /// The lossy ring with this key may bring its next message.
    Next(u64),
    /// A group for which it keeps a history has changed.
    Roster,
    /// An ending that has been trapped, and has since waited its turn.
    Trapped(Box<Ending>),
}

/// A sender that waits for a receiver to have room again.
pub(crate) enum Paused {
    Actor(Weak<dyn Task>),
    /// The thread waits until this is dropped.
    Thread(#[expect(dead_code, reason = "its drop is the wake-up")] mpsc::Sender<()>),
    /// A plain worker's ring, by its key.
    Ring(u64),
}

impl Paused {
    pub(crate) fn release(self, system: &SystemState, receiver: Incarnation) {
        match self {
            Self::Actor(actor) => {
                drop(actor.upgrade().map(|actor| actor.signal(Signal::Resume(receiver))))
            }
            Self::Thread(_) => {}
            Self::Ring(key) => drop(system.endpoint.post(Event::Resume { key })),
        }
    }
}

/// How a message is sent.
pub(crate) struct Sending<'a> {
    pub(crate) sender_info: SenderInfo,
    pub(crate) priority: Priority,
    /// Whether the hard limit has been seen to elsewhere.
    pub(crate) has_credit: bool,
    /// Gives whom to pause, if the receiver with this identity is past its threshold.
    pub(crate) pause: &'a mut dyn FnMut(Incarnation) -> Option<Paused>,
}

pub(crate) enum Undelivered {
    Refused(Refusal),
    /// It is not of the actor's type, for this cause.
    Unfit(String),
}

/// An actor of any type.
pub(crate) trait Task: Any + Send + Sync {
    fn core(&self) -> &Core;

    fn info(&self) -> Info;

    fn row(&self) -> WorkerRow;

    fn tally(&self) -> Tally;

    /// Runs it for a while. Gives it back if it must be scheduled again.
    fn take_turn(self: Arc<Self>) -> Option<Arc<dyn Task>>;

    /// Takes the message out of an `Option` of the actor's type, or else decodes the packet. Says
    /// whether the caller must [wake](wake_if) the actor.
    fn deliver(
        &self,
        message: Result<&mut dyn Any, &Packet>,
        sending: &mut Sending<'_>,
    ) -> Result<bool, Undelivered>;

    /// As `deliver`. It is dropped if the actor has ended.
    fn add_timer(&self, timer: Timer) -> bool;

    /// As `deliver`. It is given back if the actor has ended.
    fn add_signal(&self, signal: Signal, is_notice: bool) -> Result<bool, Signal>;
}

/// Schedules an actor if its mailbox has said that it must be.
#[inline]
pub(crate) fn wake_if(must_wake: bool, task: &Arc<dyn Task>) {
    let core = task.core();
    match &core.thread {
        _ if !must_wake => {}
        Some(thread) => thread.wait().unpark(),
        None => core.system.scheduler.schedule(&core.system, task.clone()),
    }
}

impl dyn Task {
    /// Returns the signal if the actor has ended.
    pub(crate) fn signal(self: &Arc<Self>, signal: Signal) -> Option<Signal> {
        self.signal_in_turn(signal, false)
    }

    pub(crate) fn signal_in_turn(
        self: &Arc<Self>,
        signal: Signal,
        is_notice: bool,
    ) -> Option<Signal> {
        self.add_signal(signal, is_notice).map(|must_wake| wake_if(must_wake, self)).err()
    }
}

/// For letters that are not messages: they pause no one, and there is always room.
pub(crate) const NO_LIMITS: (u32, u32) = (u32::MAX, u32::MAX);

impl<A: Actor> Task for Cell<A> {
    #[inline]
    fn core(&self) -> &Core {
        &self.core
    }

    fn info(&self) -> Info {
        let (core, (queued, is_scheduled, takes_letters)) = (&self.core, self.mailbox.look());
        let status = match [Status::Starting, Status::Exiting]
            .into_iter()
            .find(|&phase| core.is_in(phase))
        {
            Some(phase) => phase,
            None if !takes_letters => Status::Paused,
            None if is_scheduled => Status::Running,
            None => Status::Waiting,
        };
        Info {
            status,
            priority: core.priority,
            handled: self.handled.load(Relaxed),
            queued: queued as usize,
            node: core.node(),
        }
    }

    fn tally(&self) -> Tally {
        Cell::tally(self)
    }

    fn row(&self) -> WorkerRow {
        Cell::row(self)
    }

    fn take_turn(self: Arc<Self>) -> Option<Arc<dyn Task>> {
        if self.run() { Some(self) } else { None }
    }

    #[inline]
    fn deliver(
        &self,
        message: Result<&mut dyn Any, &Packet>,
        sending: &mut Sending<'_>,
    ) -> Result<bool, Undelivered> {
        let mut decoded;
        let place = match message {
            Ok(place) => place
                .downcast_mut::<Option<A::Message>>()
                .ok_or(Undelivered::Unfit(String::new()))?,
            Err(packet) => {
                decoded = Some(from_packet(packet).map_err(Undelivered::Unfit)?);
                &mut decoded
            }
        };
        let letter = Letter::Message(
            place.take().expect("it holds the message"),
            std::mem::take(&mut sending.sender_info),
        );
        let (threshold, limit) = self.core.limits();
        let limits = (threshold, if sending.has_credit { u32::MAX } else { limit });
        let pause = || (sending.pause)(self.core.reference.identity());
        match self.mailbox.push(letter, sending.priority as usize, limits, pause) {
            Ok(must_schedule) => Ok(must_schedule),
            Err((letter, refusal)) => {
                if let Letter::Message(message, sender_info) = letter {
                    (*place, sending.sender_info) = (Some(message), sender_info);
                }
                Err(Undelivered::Refused(refusal))
            }
        }
    }

    fn add_timer(&self, timer: Timer) -> bool {
        matches!(
            self.mailbox.push(Letter::Timer(timer), Priority::Normal as usize, NO_LIMITS, || None),
            Ok(true)
        )
    }

    fn add_signal(&self, signal: Signal, is_notice: bool) -> Result<bool, Signal> {
        self.mailbox.signal(signal, is_notice)
    }
}
