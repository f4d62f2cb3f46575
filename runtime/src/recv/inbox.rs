use std::sync::Arc;
use std::time::{Duration, Instant};

use nearwire_shm::doorbell::Doorbell;

use super::descriptor::Descriptor;
use super::queue::{Queue, Sole};
use super::rings::Rings;
use crate::process::{Event, Inlet, Mailbox};
use crate::wait::{Deadline, PAUSES_PER_ROUND, Spin, Spinner, pause};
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

/// A receive that has found nothing yet.
struct Waiting {
    /// Turned into the deadline only when that is needed, which takes a look at the clock.
    timeout: Option<Duration>,
    deadline: Deadline,
    spin: Spin,
}

impl Inbox {
    pub(crate) fn new(stay: Arc<Stay>, doorbell: Doorbell, wait: Wait) -> Self {
        stay.domain.membership.process.add_mailbox(stay.mailbox.clone());
        let (mailbox, process) = (stay.mailbox.clone(), stay.domain.membership.process.clone());
        let queue = Queue {
            rings: Rings::default(),
            doorbell,
            mailbox,
            process,
            never_sleeps: wait == Wait::Spin,
        };
        Self { queue, descriptor: None, spinner: Spinner::new(wait), stay }
    }

    pub(crate) fn stay(&self) -> &Arc<Stay> {
        &self.stay
    }

    pub(crate) fn mailbox(&self) -> &Arc<Mailbox> {
        &self.queue.mailbox
    }

    /// Leaves the ring with this key alone until an [`Event::Resume`](crate::process::Event::Resume).
    pub(crate) fn hold(&mut self, key: u64) {
        self.queue.rings.hold(key);
    }

    /// Receives the plain messages that are next in the ring with this key, for as long as `take` does.
    #[inline]
    pub(crate) fn take_while(&mut self, key: u64, mut take: impl FnMut(&Message<'_>) -> bool) {
        let Some(ring) = self.queue.rings.by_key(key) else {
            return;
        };
        while ring.find_message_at_once() == Some(true) {
            let message = Message::new(ring);
            if !take(&message) {
                // It stays where it is.
                return std::mem::forget(message);
            }
        }
    }

    /// Takes an event at once, rather than through the mailbox.
    pub(crate) fn apply(&mut self, event: Event) {
        self.queue.rings.has_sole = false;
        self.queue.rings.apply(event);
    }

    /// The inlet of each ring that may still bring a message, with whether its writer has finished.
    pub(crate) fn inlets(&mut self) -> impl Iterator<Item = (&Inlet, bool)> {
        self.queue.attend();
        self.queue.rings.inlets()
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
    #[inline(always)]
    pub fn recv(&mut self) -> Result<Message<'_>> {
        self.recv_by(None, Deadline::NEVER)
    }

    /// As [`recv`](Self::recv), but fails with [`Error::TimedOut`] after `timeout`.
    #[inline(always)]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Message<'_>> {
        self.recv_by(Some(timeout), Deadline::NEVER)
    }

    /// As [`recv`](Self::recv), but fails with [`Error::TimedOut`] at `deadline`.
    #[inline(always)]
    pub fn recv_deadline(&mut self, deadline: Instant) -> Result<Message<'_>> {
        self.recv_by(None, Deadline::at(deadline))
    }

    /// The next message, if one is there.
    #[inline(always)]
    pub fn try_recv(&mut self) -> Result<Option<Message<'_>>> {
        match self.queue.poll_sole(0) {
            Sole::Message => Ok(Some(self.front_message())),
            Sole::Empty if self.descriptor.is_none() => Ok(None),
            _ => Ok(self.find_now()?.map(|slot| self.message(slot))),
        }
    }

    /// Waits for a message, then hands it and those behind it to `handle`, up to `limit` in all.
    /// Returns how many there were.
    #[inline]
    pub fn recv_batch(
        &mut self,
        limit: usize,
        mut handle: impl FnMut(&Message<'_>),
    ) -> Result<usize> {
        if limit == 0 {
            return Ok(0);
        }
        handle(&self.recv()?);
        Ok(1 + self.drain(limit - 1, |message| handle(&message)))
    }

    /// As [`recv_batch`](Self::recv_batch), but returns 0 rather than wait.
    #[inline]
    pub fn try_recv_batch(
        &mut self,
        limit: usize,
        mut handle: impl FnMut(&Message<'_>),
    ) -> Result<usize> {
        let is_ready = self.find_now()?.is_some();
        Ok(if is_ready { self.drain(limit, |message| handle(&message)) } else { 0 })
    }

    /// For bindings: hands over the messages that are there, and leaves notices to the next receive.
    #[doc(hidden)]
    #[inline(always)]
    pub fn drain(&mut self, limit: usize, mut handle: impl FnMut(Message<'_>)) -> usize {
        for count in 0..limit {
            let message = match self.queue.poll_sole(0) {
                Sole::Message => self.front_message(),
                // The handler may have forked.
                Sole::Unusual
                    if !self.queue.mailbox.origin.is_inherited()
                        && let Some(slot) = self.queue.poll() =>
                {
                    self.message(slot)
                }
                _ => return count,
            };
            handle(message);
        }
        limit
    }

    #[inline(always)]
    fn front_message(&mut self) -> Message<'_> {
        Message::new(self.queue.rings.front().expect("it was just polled"))
    }

    #[inline(always)]
    pub(super) fn message(&mut self, slot: usize) -> Message<'_> {
        Message::new(self.queue.rings.get(slot))
    }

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

    /// The spin on a sole ring is inlined: each instruction after its end adds to the latency.
    #[inline(always)]
    fn recv_by(&mut self, timeout: Option<Duration>, deadline: Deadline) -> Result<Message<'_>> {
        let mut waiting = Waiting { timeout, deadline, spin: Spin::default() };
        let pauses = if self.spinner.spins() { PAUSES_PER_ROUND } else { 0 };
        loop {
            if let Sole::Message = self.queue.poll_sole(pauses) {
                return Ok(self.front_message());
            }
            std::hint::cold_path();
            if let Some(slot) = self.wait(&mut waiting)? {
                return Ok(self.message(slot));
            }
        }
    }

    /// Waits for a message. Gives nothing when it is time for a round of spinning on a sole ring.
    fn wait(&mut self, waiting: &mut Waiting) -> Result<Option<usize>> {
        let mut pauses = 0;
        loop {
            self.queue.check(true)?;
            if let Some(slot) = self.queue.poll() {
                return Ok(Some(slot));
            }
            if pauses > 0 {
                pauses -= 1;
                pause(1);
                continue;
            }
            if let Some(timeout) = waiting.timeout.take() {
                waiting.deadline = Deadline::after(timeout);
            }
            if waiting.deadline.has_passed() {
                self.queue.check(true)?;
                let worker = self.reference().clone();
                return Err(Error::TimedOut { awaited: "a message to", worker });
            }
            match (self.spinner.goes_on(&mut waiting.spin), self.queue.rings.has_sole) {
                (true, true) => return Ok(None),
                (true, false) => pauses = PAUSES_PER_ROUND,
                (false, _) => self.sleep(waiting.deadline.remaining()),
            }
        }
    }

    /// Sleeps unless there is work. May return early.
    fn sleep(&mut self, timeout: Option<Duration>) {
        if let Some(descriptor) = &self.descriptor {
            return descriptor.sleep(&mut self.queue, timeout);
        }
        let Queue { rings, doorbell, mailbox, .. } = &mut self.queue;
        if rings.go_quiet() {
            doorbell.sleep(timeout, || mailbox.needs_attention() || mailbox.is_stopped());
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        match self.stay.domain.membership.process() {
            Ok(process) => {
                process.withdraw_items_of(self.queue.mailbox.number());
                process.remove_mailbox(&self.queue.mailbox);
                drop(self.queue.mailbox.close());
            }
            // Dropping it could take it out of an epoll set that the parent shares.
            Err(_) => std::mem::forget(self.descriptor.take()),
        }
    }
}
