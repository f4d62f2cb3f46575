use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nearwire_shm::doorbell::Doorbell;

use super::descriptor::Descriptor;
use super::rings::Rings;
use crate::process::{Attention, Mailbox};
use crate::wait::{Deadline, Spinner};
use crate::worker::Stay;
use crate::{Error, Message, Reference, Result, StopHandle, Wait};

/// The receiving half of a [`Worker`](crate::Worker).
///
/// It takes messages by priority, and from the senders of one priority in turn. A receive can also
/// fail with a [notice](Error::is_notice), after which the next one goes on.
///
/// Dropping it tells its senders how far it came.
#[derive(Debug)]
pub struct Inbox {
    pub(super) queue: Queue,
    pub(super) descriptor: Option<Descriptor>,
    spinner: Spinner,
    stay: Arc<Stay>,
}

/// The rings, with all that brings news of them.
#[derive(Debug)]
pub(super) struct Queue {
    pub(super) rings: Rings,
    pub(super) doorbell: Doorbell,
    pub(super) mailbox: Arc<Mailbox>,
}

impl Queue {
    /// Fails with what a receive must return instead of a message.
    #[inline(always)]
    pub(super) fn check(&mut self, may_wait: bool) -> Result<()> {
        if self.is_interrupted(may_wait) { Err(self.interruption()) } else { Ok(()) }
    }

    #[inline(always)]
    fn is_interrupted(&self, may_wait: bool) -> bool {
        self.mailbox.origin.is_inherited()
            || !self.rings.notices.is_empty()
            || may_wait && self.mailbox.is_stopped()
    }

    #[cold]
    fn interruption(&mut self) -> Error {
        match self.mailbox.origin.is_inherited() {
            true => Error::Forked,
            false => self.rings.notices.pop_front().unwrap_or(Error::Stopped),
        }
    }

    /// The slot of the ring whose message is next.
    #[inline(always)]
    pub(super) fn poll(&mut self) -> Option<usize> {
        if self.mailbox.needs_attention() {
            self.attend();
        }
        if self.doorbell.is_rung() {
            self.answer();
        }
        self.rings.find_message()
    }

    #[inline(never)]
    fn answer(&mut self) {
        self.doorbell.take(|bit| self.rings.answer(bit));
    }

    #[cold]
    fn attend(&mut self) {
        let taken = self.mailbox.take_attention();
        if Attention::Events.is_in(taken) {
            self.mailbox.take_events().into_iter().for_each(|event| self.rings.apply(event));
        }
        if Attention::Audit.is_in(taken) {
            self.rings.audit();
        }
        if Attention::OutOfDescriptors.is_in(taken) {
            self.rings.notices.push_back(Error::OutOfDescriptors { doing: "accepting a link" });
        }
    }
}

impl Inbox {
    pub(crate) fn new(stay: Arc<Stay>, doorbell: Doorbell, wait: Wait) -> Self {
        stay.domain.membership.process.add_mailbox(stay.mailbox.clone());
        let queue = Queue { rings: Rings::default(), doorbell, mailbox: stay.mailbox.clone() };
        Self { queue, descriptor: None, spinner: Spinner::new(wait), stay }
    }

    /// This incarnation.
    pub fn reference(&self) -> &Reference {
        &self.queue.mailbox.reference
    }

    /// A handle that ends this worker's waits, in both halves.
    pub fn stop_handle(&self) -> StopHandle {
        StopHandle(self.queue.mailbox.clone())
    }

    /// Waits for the next message, and lends it where it lies.
    #[inline]
    pub fn recv(&mut self) -> Result<Message<'_>> {
        self.recv_by(|| Deadline::NEVER)
    }

    /// As [`recv`](Self::recv), but fails with [`Error::TimedOut`] after `timeout`.
    #[inline]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Message<'_>> {
        self.recv_by(|| Deadline::after(timeout))
    }

    /// As [`recv`](Self::recv), but fails with [`Error::TimedOut`] at `deadline`.
    #[inline]
    pub fn recv_deadline(&mut self, deadline: Instant) -> Result<Message<'_>> {
        self.recv_by(|| Deadline::at(deadline))
    }

    /// The next message, if one is there.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Message<'_>>> {
        Ok(self.find_now()?.map(|slot| self.message(slot)))
    }

    /// Waits for a message, then hands it and those behind it to `handle`, up to `limit` in all.
    /// Returns how many there were.
    #[inline]
    pub fn recv_batch(&mut self, limit: usize, handle: impl FnMut(&Message<'_>)) -> Result<usize> {
        let first = self.find_by(|| Deadline::NEVER)?;
        Ok(self.drain(first, limit, handle))
    }

    /// As [`recv_batch`](Self::recv_batch), but returns 0 rather than wait.
    #[inline]
    pub fn try_recv_batch(
        &mut self,
        limit: usize,
        handle: impl FnMut(&Message<'_>),
    ) -> Result<usize> {
        Ok(self.find_now()?.map_or(0, |first| self.drain(first, limit, handle)))
    }

    #[inline(always)]
    fn drain(&mut self, first: usize, limit: usize, mut handle: impl FnMut(&Message<'_>)) -> usize {
        let (mut next, mut count) = (Some(first).filter(|_| limit > 0), 0);
        while let Some(slot) = next {
            handle(&self.message(slot));
            count += 1;
            let may_go_on = count < limit && !self.queue.mailbox.origin.is_inherited();
            next = if may_go_on { self.queue.poll() } else { None };
        }
        count
    }

    #[inline(always)]
    pub(super) fn message(&mut self, slot: usize) -> Message<'_> {
        Message::new(self.queue.rings.get(slot))
    }

    #[inline(always)]
    fn recv_by(&mut self, deadline: impl FnOnce() -> Deadline) -> Result<Message<'_>> {
        let slot = self.find_by(deadline)?;
        Ok(self.message(slot))
    }

    #[inline(always)]
    pub(super) fn find_now(&mut self) -> Result<Option<usize>> {
        self.queue.check(false)?;
        let found = self.queue.poll();
        if found.is_none() {
            self.queue.check(false)?;
            if let Some(descriptor) = &self.descriptor {
                descriptor.arm(&mut self.queue);
            }
        }
        Ok(found)
    }

    #[inline(always)]
    fn find_by(&mut self, deadline: impl FnOnce() -> Deadline) -> Result<usize> {
        self.queue.check(true)?;
        match self.queue.poll() {
            Some(slot) => Ok(slot),
            None => self.wait(deadline()),
        }
    }

    fn wait(&mut self, deadline: Deadline) -> Result<usize> {
        let queue = &mut self.queue;
        let spun = self.spinner.spin(deadline, || match queue.poll() {
            None if !queue.is_interrupted(true) => ControlFlow::Continue(()),
            found => ControlFlow::Break(found),
        });
        let mut found = spun.flatten();
        loop {
            if let Some(slot) = found {
                return Ok(slot);
            }
            self.queue.check(true)?;
            if deadline.has_passed() {
                let worker = self.reference().clone();
                return Err(Error::TimedOut { awaited: "a message to", worker });
            }
            self.sleep(deadline.remaining());
            found = self.queue.poll();
        }
    }

    /// Sleeps unless there is work. May return early.
    fn sleep(&mut self, timeout: Option<Duration>) {
        if let Some(descriptor) = &self.descriptor {
            return descriptor.sleep(&mut self.queue, timeout);
        }
        let Queue { rings, doorbell, mailbox } = &mut self.queue;
        if rings.go_quiet() {
            doorbell.sleep(timeout, || mailbox.needs_attention() || mailbox.is_stopped());
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        match self.stay.domain.membership.process() {
            Ok(process) => {
                process.remove_mailbox(&self.queue.mailbox);
                drop(self.queue.mailbox.close());
            }
            // Dropping it could take it out of an epoll set that the parent shares.
            Err(_) => std::mem::forget(self.descriptor.take()),
        }
    }
}
