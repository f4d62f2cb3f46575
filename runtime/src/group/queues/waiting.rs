//! A plain publisher's wait for its queues: for a member with room, or for all to be finished.

use super::Queues;
use crate::send::LONG_THROTTLING;
use crate::service::Trouble;
use crate::service::waits::Blocked;
use crate::types::Cause;
use crate::types::wait::{Backoff, Deadline, Spin};
use crate::{Error, Result, WhenFull};

/// What the two waits are for, as [`Error::TimedOut`] has it.
pub(crate) const AWAITED_MEMBER: &str = "a free member in each queue of";
pub(crate) const AWAITED_FINISH: &str = "the queues to finish the messages of";

/// A wait that is going on.
pub(super) struct Waiting {
    deadline: Deadline,
    awaited: &'static str,
    spin: Spin,
    backoff: Backoff,
    is_long: Deadline,
    _blocked: Blocked,
}

impl Queues {
    /// Begins the wait of a message that a queue has had no room for, or fails if the message must not wait.
    pub(super) fn start_waiting_for_room(&self, when_full: WhenFull) -> Result<Waiting> {
        let deadline = when_full.deadline().ok_or_else(|| self.full())?;
        let (queue, own) = (self.full_queue(), self.links.publisher());
        let mut members = queue.members.subscribers().map(|contact| &contact.reference).peekable();
        if members.peek().is_some() && members.all(|member| member == own) {
            return Err(Error::OwnRingFull { worker: own.clone() });
        }
        Ok(self.start_waiting(deadline, AWAITED_MEMBER, self.block()))
    }

    pub(super) fn start_waiting_for_finish(&self, deadline: Deadline) -> Waiting {
        let blocked = Blocked::new(self.links.outbox.endpoint().clone(), Cause::Room, None, None);
        self.start_waiting(deadline, AWAITED_FINISH, blocked)
    }

    fn start_waiting(
        &self,
        deadline: Deadline,
        awaited: &'static str,
        blocked: Blocked,
    ) -> Waiting {
        let (spin, backoff) = (Spin::default(), Backoff::new());
        let is_long = Deadline::after(LONG_THROTTLING);
        Waiting { deadline, awaited, spin, backoff, is_long, _blocked: blocked }
    }

    /// Shows the publisher as waiting for a member of the queue that is full.
    fn block(&self) -> Blocked {
        let member = self.full_queue().members.subscribers().next();
        let member = member.map(|contact| contact.reference.identity());
        Blocked::new(self.links.outbox.endpoint().clone(), Cause::Room, member, None)
    }

    /// Raises the alarm for a message that has waited for room since `is_long` was set.
    fn report_if_long(&self, is_long: Deadline) {
        if is_long.has_passed() {
            let (queue, group) = (&self.full_queue().name, &self.group);
            let comment = format_args!(
                "it has waited for over a second for a free member in the queue {queue:?} of {group}"
            );
            self.links.report(Trouble::Throttled, comment);
        }
    }

    /// For a caller that has found a queue full and waits by itself: has it woken when a member has finished more, and
    /// shows it as blocked.
    pub(crate) fn ask_for_room(&mut self, is_long: Deadline) -> Blocked {
        self.report_if_long(is_long);
        self.ask_for_wake_up();
        self.block()
    }

    /// Has a task that waits for the publisher's worker woken when a member has finished more.
    pub(crate) fn ask_for_wake_up(&mut self) {
        if self.ask_for_finish() {
            self.links.outbox.endpoint().wake_outbox();
        }
    }

    /// As [`pause`](Self::pause), for a message that a queue has had no room for.
    pub(super) fn pause_for_room(&mut self, waiting: &mut Waiting) -> Result<()> {
        self.report_if_long(waiting.is_long);
        self.pause(waiting)
    }

    /// Spins or sleeps until it is worth looking again. It fails if the wait is over.
    pub(super) fn pause(&mut self, waiting: &mut Waiting) -> Result<()> {
        if self.links.outbox.endpoint().is_stopped() {
            return Err(Error::Stopped);
        }
        if !waiting.deadline.has_passed() && self.links.outbox.spin_for_finish(&mut waiting.spin) {
            return Ok(());
        }
        let Some(interval) = waiting.backoff.next(waiting.deadline) else {
            let worker = self.links.publisher().clone();
            return Err(Error::TimedOut { awaited: waiting.awaited, worker });
        };
        let endpoint = self.links.outbox.endpoint().clone();
        let ticket = endpoint.room.ticket();
        if !self.ask_for_finish() {
            endpoint.room.wait(ticket, Some(interval));
        }
        Ok(())
    }
}
