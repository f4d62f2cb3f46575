//! Messages that wait in private memory, because no ring can take them yet.

use std::sync::{Arc, Weak};
use std::time::Instant;

use foldhash::HashMap;

use super::links::inbox_owner;
use super::routes::is_one_way;
use crate::message::call::REPLY_PATIENCE;
use crate::message::label::{Role, Routing};
use crate::message::postmark::Postmark;
use crate::send::Backlog;
use crate::service::Process;
use crate::types::reference::{Incarnation, ProcessId};
use crate::{Address, Packet, Priority, Reason, Reference};

/// By the identity of [`Waiting::receiver`]. No backlog here is empty.
#[derive(Default)]
pub(super) struct Backlogs(HashMap<Incarnation, Waiting>);

/// A backlog, with whom it is for.
pub(super) struct Waiting {
    /// A link's receiver, or a movable actor whose route is not announced yet.
    pub(super) receiver: Reference,
    pub(super) queue: Backlog<Queued>,
}

pub(super) enum Queued {
    Message(QueuedMessage),
    Ending(#[expect(dead_code, reason = "its drop is what it does")] Arc<DeferredEnding>),
}

/// A packet, with an owned copy of its [`Routing`].
pub(super) struct QueuedMessage {
    role: Role,
    from: Option<Reference>,
    to: u64,
    priority: Priority,
    tag: u64,
    group: Option<Address>,
    postmark: Option<Postmark>,
    pub(super) packet: Packet,
    queued_at: Instant,
}

/// Tells a process of an actor's end when dropped. Each backlog to that process with a message from
/// the actor holds a share, so the ending follows all of those messages.
pub(super) struct DeferredEnding {
    process: Weak<Process>,
    to: ProcessId,
    actor: u64,
    reason: Reason,
}

impl Drop for DeferredEnding {
    fn drop(&mut self) {
        if let Some(process) = self.process.upgrade() {
            process.control().tell_end(self.to, self.actor, &self.reason);
        }
    }
}

impl QueuedMessage {
    pub(super) fn new(routing: &Routing<'_>, packet: &Packet) -> Self {
        Self {
            role: routing.role,
            from: routing.from.cloned(),
            to: routing.to,
            priority: routing.priority,
            tag: routing.tag,
            group: routing.group.cloned(),
            postmark: routing.postmark.copied(),
            packet: packet.clone(),
            queued_at: Instant::now(),
        }
    }

    pub(super) fn routing(&self) -> Routing<'_> {
        Routing {
            role: self.role,
            from: self.from.as_ref(),
            to: self.to,
            priority: self.priority,
            tag: self.tag,
            group: self.group.as_ref(),
            postmark: self.postmark.as_ref(),
        }
    }

    /// Whether this is an answer that a plain caller no longer waits for. A caller that did wait
    /// would have made room in its ring at once.
    pub(super) fn is_abandoned_answer(&self, receiver: &Reference) -> bool {
        self.role != Role::Message
            && receiver.guest().is_none()
            && self.queued_at.elapsed() > REPLY_PATIENCE
    }
}

impl Waiting {
    fn has_message_from(&self, actor: &Reference) -> bool {
        self.queue.iter().any(|queued| match queued {
            Queued::Message(message) => message.from.as_ref() == Some(actor),
            Queued::Ending(_) => false,
        })
    }
}

impl Backlogs {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How much waits for one receiver.
    #[inline]
    pub(super) fn len_for(&self, receiver: &Reference) -> usize {
        if self.is_empty() {
            return 0;
        }
        self.0.get(&receiver.identity()).map_or(0, |backlog| backlog.queue.len())
    }

    pub(super) fn push(&mut self, receiver: &Reference, queued: Queued) {
        let new_backlog = || Waiting { receiver: receiver.clone(), queue: Backlog::default() };
        self.0.entry(receiver.identity()).or_insert_with(new_backlog).queue.push(queued);
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Waiting> + use<> {
        std::mem::take(&mut self.0).into_values()
    }

    pub(super) fn put_back(&mut self, backlog: Waiting) {
        self.0.insert(backlog.receiver.identity(), backlog);
    }

    /// The movable actors for which messages wait until the route is announced.
    pub(super) fn awaiting_route(&self) -> Vec<Reference> {
        let receivers = self.0.values().map(|backlog| &backlog.receiver);
        receivers.filter(|receiver| receiver.can_move()).cloned().collect()
    }

    /// Moves what waits for an actor's route to the backlog of the system that `location` is in. Returns whether any
    /// message of those is [one-way](is_one_way).
    pub(super) fn readdress(&mut self, location: &Reference) -> bool {
        let Some(backlog) = self.0.remove(&location.identity()) else {
            return false;
        };
        let mut has_one_way = false;
        for mut queued in backlog.queue {
            if let Queued::Message(message) = &mut queued {
                message.to = location.incarnation().worker;
                has_one_way |= is_one_way(&message.routing());
            }
            self.push(&inbox_owner(location), queued);
        }
        has_one_way
    }

    pub(super) fn has_message_from(&self, actor: &Reference) -> bool {
        self.0.values().any(|backlog| backlog.has_message_from(actor))
    }

    /// Queues the news of an actor's end behind that actor's messages. Gives the processes that
    /// will be told in this way.
    pub(super) fn defer_ending(
        &mut self,
        own_process: &Arc<Process>,
        actor: &Reference,
        reason: &Reason,
    ) -> Vec<ProcessId> {
        let mut endings = HashMap::default();
        for backlog in self.0.values_mut().filter(|backlog| backlog.has_message_from(actor)) {
            let to = backlog.receiver.incarnation().process;
            let ending = endings.entry(to).or_insert_with(|| {
                Arc::new(DeferredEnding {
                    process: Arc::downgrade(own_process),
                    to,
                    actor: actor.incarnation().worker,
                    reason: reason.clone(),
                })
            });
            backlog.queue.push(Queued::Ending(ending.clone()));
        }
        endings.into_keys().collect()
    }
}
