//! The things that can be put in an actor's mailbox, and the terms on which a message is delivered.

use std::any::Any;
use std::sync::{Arc, Weak, mpsc};

use super::cell::Task;
use super::mail::calls::Answer;
use super::mail::mailbox::Refusal;
use super::mail::system_message::SystemMessage;
use super::system_state::SystemState;
use super::{Actor, Context, Outcome, Timer};
use crate::message::label::CALL_BITS;
use crate::message::postmark::Postmark;
use crate::recv::Work;
use crate::types::reference::Incarnation;
use crate::{Address, Ending, Error, Packet, Priority, Reference};

/// What an actor takes by priority and then in order, unless the actor is paused.
pub(crate) enum Input<A: Actor> {
    Message(A::Message, SenderInfo),
    /// A message from a queue. If the actor ends or moves before it has handled this, the publisher sends it again.
    Work(Box<(A::Message, SenderInfo, Work)>),
    Timer(Timer),
    Callback(Callback<A>),
    /// The future with this number has been woken.
    Poll(u64),
}

/// A closure that runs as one of the actor's handlers.
pub(crate) type Callback<A> = Box<dyn FnOnce(&mut A, &mut Context<A>) -> Outcome + Send>;

/// What the runtime tells an actor. Even a paused actor takes these.
pub(crate) enum ActorEvent {
    /// A watched worker has ended, or a worker asks the actor to exit.
    Ending(Box<Ending>),
    /// This receiver, which had paused the actor, has room again.
    Resume(Incarnation),
    /// A pause may have timed out, or a move may be able to go on.
    Recheck,
    /// The actor's call with this number has ended.
    Answer(u64, Box<Answer>),
    /// A step of a move.
    System(Box<(SystemMessage, SenderInfo)>),
    MoveToNode(u32),
    /// The messages before this event have been handled, so this sender gets credit.
    GiveCredit(SenderInfo),
    /// The lossy ring with this key may bring its next message.
    ResumeRing(u64),
    /// The subscribers of a group that the actor publishes to have changed, or one of them is behind.
    TendRoster(Arc<super::groups::RosterCall>),
    /// The messages before this event have been handled, so this one, which the actor cannot decode, is finished.
    FinishWork(Work),
    /// An [`Error::Missed`] for the actor as a subscriber.
    Missed(Box<Error>),
    /// An exit link's ending that the actor has trapped, queued again behind earlier messages.
    Trapped(Box<Ending>),
}

impl ActorEvent {
    pub(crate) fn system(message: SystemMessage, sender_info: SenderInfo) -> Self {
        Self::System(Box::new((message, sender_info)))
    }
}

/// In a tag: the sender wants to hear when the message has been taken from the mailbox.
pub(crate) const WANTS_CREDIT: u64 = 1 << 63;

/// In a tag: the message comes by way of the system that its receiver has left.
pub(crate) const PASSED_ON: u64 = 1 << 62;

const _: () = assert!((WANTS_CREDIT | PASSED_ON) & CALL_BITS == 0);

/// Where a message comes from.
#[derive(Clone, Debug, Default)]
pub(crate) struct SenderInfo {
    /// `None` stands for the receiver's own system.
    pub(crate) from: Option<Reference>,
    /// As on a ring: a call's number, and flags such as [`WANTS_CREDIT`]. From a lossy ring, the number of messages
    /// that were missed before this one.
    pub(crate) tag: u64,
    /// The group that the message was published to, if any.
    pub(crate) group: Option<Arc<Address>>,
    pub(crate) postmark: Postmark,
}

impl SenderInfo {
    /// Adds the send time, if the receiver asks for that. The ring to a system cannot, because that ring is for all the
    /// system's actors.
    #[inline]
    pub(crate) fn add_time_for(&mut self, receiver: &Reference) {
        if receiver.ring().send_times {
            self.postmark = self.postmark.with_time().settled();
        }
    }
}

/// A sender that waits for a receiver to have room again.
pub(crate) enum PausedSender {
    Actor(Weak<dyn Task>),
    /// A thread that is no actor, which waits until this end of its channel is dropped.
    Thread(#[expect(dead_code, reason = "its drop is the wake-up")] mpsc::Sender<()>),
    /// A plain worker, whose ring with this key is not read meanwhile.
    Ring(u64),
}

impl PausedSender {
    pub(crate) fn release(self, system: &SystemState, receiver: Incarnation) {
        match self {
            Self::Actor(actor) => {
                if let Some(actor) = actor.upgrade() {
                    actor.notify(ActorEvent::Resume(receiver));
                }
            }
            Self::Thread(_) => {}
            Self::Ring(key) => system.resume_ring(key),
        }
    }
}

/// How a message is sent.
pub(crate) struct Sending<'a> {
    pub(crate) sender_info: SenderInfo,
    pub(crate) priority: Priority,
    /// Set where the receiver's hard limit has been checked already, or does not apply.
    pub(crate) ignores_limit: bool,
    /// Called with the receiver's identity if the receiver is past its threshold. Gives whom to pause.
    pub(crate) pause: &'a mut dyn FnMut(Incarnation) -> Option<PausedSender>,
}

/// A message for an actor whose type the sender does not know.
pub(crate) enum AnyMessage<'a> {
    /// An `Option` that holds the message. Delivery takes the message out, and a failure leaves it in.
    Value(&'a mut dyn Any),
    Encoded(&'a Packet),
    /// An encoded message from a queue.
    Work(&'a Packet, &'a Work),
}

pub(crate) enum Undelivered {
    Refused(Refusal),
    /// The message is not of the actor's type. The text says why a packet did not decode.
    WrongType(String),
}

/// The error for a send to a worker that has ended.
pub(crate) fn gone(worker: &Reference) -> Error {
    Error::Gone { to: worker.clone() }
}
