//! What the actors of one system share, and how a message finds its way to one.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};

use super::Payload;
use super::addr::{Destination, SendError};
use super::cell::{SenderInfo, Sending, Task, Undelivered, wake_if};
use super::incoming::Incoming;
use super::mail::calls::Calls;
use super::mail::mailbox::Refusal;
use super::mail::payload::{AnyPayload, to_packet};
use super::mail::post::Post;
use super::moves::migration::Arrival;
use super::report::Tally;
use super::scheduling::scheduler::Scheduler;
use super::scheduling::timers::Timers;
use crate::control;
use crate::message::label::WANTS_CREDIT;
use crate::service::{Endpoint, Guests, Process, Trouble};
use crate::{Domain, Error, Reason, Reference, Result};

pub(crate) struct SystemState {
    pub(crate) domain: Domain,
    /// The endpoint of the plain worker whose inbox and outbox all its actors share.
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) scheduler: Scheduler,
    pub(crate) registry: Mutex<Registry>,
    /// Notified when the last actor has ended.
    pub(crate) emptied: Condvar,
    /// Whoever holds it reads the inbox and fires the timers. It is empty after a shutdown.
    pub(crate) incoming: Mutex<Option<Incoming>>,
    pub(crate) post: Mutex<Post>,
    pub(crate) calls: Calls,
    pub(crate) timers: Timers,
    /// How to revive each kind of actor that may move here.
    pub(crate) kinds: Mutex<HashMap<&'static str, Arrival>>,
    /// Relaxed, all three: they are only counts.
    pub(crate) broken_moves: AtomicU64,
    pub(crate) undecodable: AtomicU64,
    pub(crate) undelivered: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Registry {
    /// By number.
    pub(crate) residents: HashMap<u64, Resident>,
    /// How many actors have yet to end.
    pub(crate) alive: usize,
    /// Of the actors that have ended.
    pub(crate) ended: Tally,
    pub(crate) is_closed: bool,
}

#[derive(Clone)]
pub(crate) enum Resident {
    Here(Arc<dyn Task>),
    /// What still comes for it is passed on to there, until its senders have changed over.
    Moved(Reference),
}

impl Resident {
    #[inline]
    pub(crate) fn into_task(self) -> Option<Arc<dyn Task>> {
        if let Self::Here(task) = self { Some(task) } else { None }
    }
}

impl Guests for SystemState {
    fn find(&self, guest: u64, gets_ring: bool) -> Option<control::Resident<Endpoint>> {
        let moved_to = match self.registry.lock().residents.get(&guest)? {
            Resident::Here(task) => {
                task.core().has_rings.fetch_or(gets_ring, Relaxed);
                None
            }
            Resident::Moved(to) => Some(to.clone()),
        };
        Some(control::Resident { inbox: self.endpoint.clone(), moved_to })
    }
}

impl SystemState {
    #[inline]
    pub(crate) fn reference(&self) -> &Reference {
        &self.endpoint.reference
    }

    #[inline]
    pub(crate) fn process(&self) -> &Process {
        &self.domain.membership.process
    }

    /// Whether a worker is this system, or one of its actors when the reference was made.
    #[inline]
    pub(crate) fn is_own(&self, worker: &Reference) -> bool {
        let own = self.reference().incarnation();
        worker.incarnation().process == own.process && worker.inbox_number() == own.worker
    }

    #[inline]
    pub(crate) fn resident(&self, number: u64) -> Option<Resident> {
        self.registry.lock().residents.get(&number).cloned()
    }

    pub(crate) fn task(&self, number: u64) -> Option<Arc<dyn Task>> {
        self.resident(number)?.into_task()
    }

    /// The actor, if it is here.
    pub(crate) fn task_of(&self, worker: &Reference) -> Option<Arc<dyn Task>> {
        let current = self.is_own(worker).then(|| self.task(worker.incarnation().worker)).flatten();
        current.or_else(|| self.task_of(&self.process().control().relocate(worker)?))
    }

    /// Sends a message from one of the actors, or from the system itself.
    #[inline]
    pub(crate) fn send<M: Payload>(
        &self,
        to: &Destination,
        message: M,
        sending: &mut Sending<'_>,
    ) -> Result<(), SendError<M>> {
        let mut place = Some(message);
        let sent = match to {
            _ if self.endpoint.origin.is_inherited() => Err(Error::Forked),
            Destination::Cell(task)
                if std::ptr::eq(&*task.core().system, self)
                    && !task.core().reference.can_move() =>
            {
                self.send_here(task, &mut place, sending)
            }
            Destination::Reference(reference) => self.send_to(reference, &mut place, sending),
            _ => to.resolve(&self.domain).and_then(|reference| {
                let sent = self.send_to(&reference, &mut place, sending);
                if sent.as_ref().is_err_and(Error::is_gone) {
                    to.forget(&reference);
                }
                sent
            }),
        };
        sent.map_err(|error| SendError {
            message: place.expect("a failed send takes nothing"),
            error,
        })
    }

    #[inline]
    fn send_to<M: Payload>(
        &self,
        to: &Reference,
        place: &mut Option<M>,
        sending: &mut Sending<'_>,
    ) -> Result<()> {
        if self.is_own(to) {
            // Messages that took the post to it, or are on their way from its old system, must not be
            // overtaken. One that has left has a route too, but for after an outage.
            let task = self.task(to.incarnation().worker);
            let takes_post = to.can_move()
                && (task.as_ref().is_some_and(|task| task.core().has_gate())
                    || self.post.lock().routes.has(to)
                    || task.is_none() && self.process().control().relocate(to).is_some());
            if !takes_post {
                return self.send_here(&task.ok_or_else(|| self.ended(to))?, place, sending);
            }
        }
        self.post_message(to, place.as_ref().expect("it holds the message"), sending)
    }

    #[inline]
    fn send_here<M: Payload>(
        &self,
        task: &Arc<dyn Task>,
        place: &mut Option<M>,
        sending: &mut Sending<'_>,
    ) -> Result<()> {
        match task.deliver(Ok(place), sending) {
            Ok(must_wake) => {
                wake_if(must_wake, task);
                Ok(())
            }
            Err(undelivered) => self.send_otherwise(
                task,
                undelivered,
                place.as_ref().expect("it is given back"),
                sending,
            ),
        }
    }

    #[cold]
    fn send_otherwise(
        &self,
        task: &Arc<dyn Task>,
        first: Undelivered,
        message: &dyn AnyPayload,
        sending: &mut Sending<'_>,
    ) -> Result<()> {
        let to = &task.core().reference;
        let outcome = match first {
            // It may still decode as the actor's type, as it would if it came from afar.
            Undelivered::Unfit(_) => task.deliver(Err(&to_packet(message)?), sending),
            refused => Err(refused),
        };
        match outcome {
            Ok(must_wake) => {
                wake_if(must_wake, task);
                Ok(())
            }
            Err(Undelivered::Unfit(problem)) => {
                Err(Error::Refused { callee: to.clone(), problem: problem.into() })
            }
            Err(Undelivered::Refused(Refusal::Full)) => {
                Err(Error::MailboxFull { to: to.clone(), limit: task.core().limits().1 })
            }
            // One that moves holds the post from closing its mailbox until all of it is passed on.
            Err(Undelivered::Refused(Refusal::Closed))
                if to.can_move() && self.post.lock().routes.has(to) =>
            {
                self.post_message(to, message, sending)
            }
            Err(Undelivered::Refused(Refusal::Closed)) => Err(self.ended(to)),
        }
    }

    pub(crate) fn ended(&self, worker: &Reference) -> Error {
        Error::Gone { to: worker.clone() }
    }

    /// Whether it passes messages on for any actor.
    pub(crate) fn is_forwarding(&self) -> bool {
        self.registry
            .lock()
            .residents
            .values()
            .any(|resident| matches!(resident, Resident::Moved(_)))
    }

    /// Sees to a message that will not be handled: its caller is told, or else it is counted.
    pub(crate) fn turn_down(
        &self,
        by: &Reference,
        sender_info: &SenderInfo,
        problem: Option<&str>,
    ) {
        match (sender_info.caller(self), problem) {
            (Some(caller), Some(problem)) => self.refuse(by, &caller, problem),
            // The news of the actor's end is the answer.
            (Some(_), None) => {}
            (None, Some(_)) => self.count_dropped(&self.undecodable, by, "takes another type"),
            (None, None) => self.count_dropped(&self.undelivered, by, "had ended"),
        }
    }

    pub(crate) fn count_dropped(&self, count: &AtomicU64, receiver: &Reference, why: &str) {
        count.fetch_add(1, Relaxed);
        let comment = format_args!("dropped messages for {}, which {why}", receiver.display_name());
        self.process().report(self.reference(), Trouble::Dropped, comment);
    }

    #[inline]
    pub(crate) fn give_credit(&self, by: &Reference, sender_info: &SenderInfo) {
        if let (true, Some(sender)) = (sender_info.tag & WANTS_CREDIT != 0, &sender_info.from) {
            self.send_credit(by, sender);
        }
    }

    /// Reads what has come and fires what is due, unless another thread is doing so.
    pub(crate) fn look(self: &Arc<Self>) {
        if let Some(Some(incoming)) = self.incoming.try_lock().as_deref_mut() {
            incoming.drain(self);
        }
    }

    /// Ends the system's worker, although addresses may keep the rest for long.
    pub(crate) fn close(&self) {
        let _gone =
            (self.incoming.lock().take(), std::mem::take(&mut self.registry.lock().residents));
        self.process().announce_end(self.endpoint.number(), &Reason::Shutdown, &[]);
        self.end_all_calls();
    }

    pub(crate) fn remove(&self, number: u64) -> Option<Arc<dyn Task>> {
        let mut registry = self.registry.lock();
        let task = registry.residents.remove(&number)?.into_task()?;
        registry.ended.add(task.tally());
        Some(task)
    }

    pub(crate) fn count_end(&self) {
        let mut registry = self.registry.lock();
        registry.alive -= 1;
        if registry.alive == 0 {
            self.emptied.notify_all();
        }
    }

    /// Returns false if the deadline comes before all actors have ended.
    pub(crate) fn wait_until_empty(&self, deadline: Instant) -> bool {
        let mut registry = self.registry.lock();
        !self
            .emptied
            .wait_while_until(&mut registry, |registry| registry.alive > 0, deadline)
            .timed_out()
    }
}
