//! The receiving half of a worker: the ways to receive, and to wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nearwire_shm::Segment;
use nearwire_shm::doorbell::{self, Doorbell};

use super::descriptor::Descriptor;
use super::queue::{Queue, Turn};
use super::ring::Ring;
use super::rings::{Rings, SleepLimit};
use crate::domain::WorkerState;
use crate::service::{Endpoint, Event, Inlet, Trouble};
use crate::types::wait::{Deadline, PAUSES_PER_ROUND, Spin, Spinner};
use crate::{Domain, Error, Message, Receipt, Reference, Result, StopHandle, Wait};

/// The receiving half of a [`Worker`](crate::Worker).
///
/// It takes messages by priority, and from the senders of one priority in turn, up to 16 from each. A receive can also
/// fail with a [notice](Error::is_notice), after which the next one goes on.
///
/// Dropping it tells its senders how far it came.
#[derive(Debug)]
pub struct Inbox {
    pub(super) queue: Queue,
    pub(super) descriptor: Option<Descriptor>,
    spinner: Spinner,
    worker: Arc<WorkerState>,
}

impl Inbox {
    /// Opens the inbox of a new worker. Rings can reach it from now on.
    pub(crate) fn open(domain: Domain, reference: Reference, wait: Wait) -> Result<Self> {
        // Placing the doorbell also refuses, now, a placement that no ring could have.
        let (segment, fd) = Segment::create(
            c"nearwire-doorbell",
            doorbell::SEGMENT_BYTES,
            reference.placement(),
            false,
        )
        .map_err(|error| Error::segment("opening a worker", error))?;
        if let Some(miss) = segment.miss() {
            domain.membership.process.report(
                &reference,
                Trouble::Placement,
                format_args!("{miss}"),
            );
        }
        let doorbell = Doorbell::create(segment);
        let endpoint = Arc::new(Endpoint::new(reference, doorbell.button(), fd));
        Ok(Self::new(Arc::new(WorkerState { domain, endpoint }), doorbell, wait))
    }

    fn new(worker: Arc<WorkerState>, doorbell: Doorbell, wait: Wait) -> Self {
        worker.domain.membership.process.add_endpoint(worker.endpoint.clone());
        let (endpoint, process) =
            (worker.endpoint.clone(), worker.domain.membership.process.clone());
        let mut rings = Rings::default();
        rings.may_promise = wait != Wait::Sleep;
        let queue =
            Queue { origin: endpoint.origin, endpoint, doorbell, rings, process, ends_heard: 0 };
        Self { queue, descriptor: None, spinner: Spinner::new(wait), worker }
    }

    pub(crate) fn worker(&self) -> &Arc<WorkerState> {
        &self.worker
    }

    pub(crate) fn endpoint(&self) -> &Arc<Endpoint> {
        &self.queue.endpoint
    }

    /// Leaves the ring with this key alone until an [`Event::Resume`].
    pub(crate) fn suspend(&mut self, key: u64) {
        self.queue.rings.suspend(key);
    }

    /// Receives the inline messages that are next in the ring with this key, for as long as `take` does.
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

    /// Takes an event at once, rather than through the endpoint.
    pub(crate) fn apply(&mut self, event: Event) {
        self.queue.rings.apply(event);
    }

    /// The inlet of each ring that may still bring a message, with whether its writer has closed it.
    pub(crate) fn inlets(&mut self) -> impl Iterator<Item = (&Inlet, bool)> {
        self.queue.take_events();
        self.queue.rings.inlets()
    }

    /// How many ends of other workers it has heard of, unless news of one may be on its way.
    #[inline]
    pub(crate) fn ends_heard(&self) -> Option<u64> {
        let has_news = self.queue.endpoint.needs_attention() || self.queue.rings.has_news();
        (!has_news).then_some(self.queue.ends_heard)
    }

    /// This incarnation.
    pub fn reference(&self) -> &Reference {
        &self.queue.endpoint.reference
    }

    /// A handle that ends this worker's waits, in both halves.
    pub fn stop_handle(&self) -> StopHandle {
        StopHandle(self.queue.endpoint.clone())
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
        Ok(if self.find_now()? { Some(self.found()) } else { None })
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
        if !self.queue.continue_run() {
            self.wait(None, Deadline::NEVER)?;
        }
        Ok(self.hand_over(
            limit,
            #[inline(always)]
            |message, _| handle(message),
        ))
    }

    /// As [`recv_batch`](Self::recv_batch), but returns 0 rather than wait.
    #[inline]
    pub fn try_recv_batch(
        &mut self,
        limit: usize,
        mut handle: impl FnMut(&Message<'_>),
    ) -> Result<usize> {
        Ok(if self.find_now()? && limit > 0 {
            self.hand_over(
                limit,
                #[inline(always)]
                |message, _| handle(message),
            )
        } else {
            0
        })
    }

    /// Hands the messages that are there to `handle`, up to `limit`, and returns how many there were. It neither waits
    /// nor fails: a notice is left for the next receive. Unlike in [`recv_batch`](Self::recv_batch), `handle` may
    /// [hold](Message::hold) a message.
    ///
    /// The second argument is a hint for code that converts each message, as a binding does. It is true only if the
    /// message has the same sender, group and priority as the one handed over just before, and neither of them has a
    /// caller, a declared type, blobs or misses.
    #[inline(always)]
    pub fn drain(&mut self, limit: usize, handle: impl FnMut(&mut Message<'_>, bool)) -> usize {
        if limit > 0 && self.find_more() { self.hand_over(limit, handle) } else { 0 }
    }

    /// Counts a [held](Message::hold) message as finished. Receipts may come in any order, and the sender's count goes
    /// up to the oldest message that is still held.
    ///
    /// Fails with [`Error::WrongInbox`] if the message came to another worker. Finishing a message again does nothing.
    pub fn finish(&mut self, receipt: &Receipt) -> Result<()> {
        if let Some(ring) = self.ring_of(receipt)?
            && ring.held.remove(receipt.sequence)
        {
            ring.show_counts();
        }
        Ok(())
    }

    /// For a member of a [queue](crate::Subscription::queue) that is about to end: says that no work has begun on a
    /// held message, nor on those that its publisher sent after it at that priority. The end then does not count
    /// against them. It fails as [`finish`](Self::finish) does.
    pub fn note_not_begun(&mut self, receipt: &Receipt) -> Result<()> {
        if let Some(ring) = self.ring_of(receipt)?.filter(|ring| ring.shows_received) {
            ring.reader.take_received_back(receipt.sequence - 1);
        }
        Ok(())
    }

    /// Gives nothing if the message's flow has ended, so that no sender is left to tell.
    fn ring_of(&mut self, receipt: &Receipt) -> Result<Option<&mut Ring>> {
        if self.queue.origin.is_inherited() {
            return Err(Error::Forked);
        }
        if receipt
            .inbox
            .as_ref()
            .is_some_and(|inbox| inbox.as_ptr() != Arc::as_ptr(self.endpoint()))
        {
            return Err(Error::WrongInbox { worker: self.reference().clone() });
        }
        Ok(self.queue.rings.by_flow(receipt.flow))
    }

    /// Hands over the message that was found and those behind it, up to `limit` in all, which is not zero.
    #[inline(always)]
    fn hand_over(&mut self, limit: usize, mut handle: impl FnMut(&mut Message<'_>, bool)) -> usize {
        let mut count = 0;
        loop {
            count += self.queue.hand_over_run(limit - count, &mut handle);
            // A thread with other inboxes gets to those sooner if what is due after the run waits for the next receive.
            let is_empty = self.queue.may_continue_run() && self.queue.rings.has_run_dry();
            if count == limit || is_empty || !self.find_more_slowly() {
                return count;
            }
        }
    }

    /// The message that was found last.
    #[inline(always)]
    pub(crate) fn found(&mut self) -> Message<'_> {
        Message::new(self.queue.rings.current())
    }

    /// Says whether a message is next, and leaves notices alone.
    #[inline(always)]
    fn find_more(&mut self) -> bool {
        self.queue.continue_run() || self.find_more_slowly()
    }

    #[inline(never)]
    fn find_more_slowly(&mut self) -> bool {
        match self.queue.next_turn(0) {
            Turn::Message => true,
            Turn::Empty => false,
            // The handler may have forked.
            Turn::NeedsSlowPath => !self.queue.origin.is_inherited() && self.queue.poll(),
        }
    }

    /// Says whether a message is next.
    #[inline(always)]
    pub(super) fn find_now(&mut self) -> Result<bool> {
        if self.queue.may_continue_run() {
            if self.queue.rings.continue_run() {
                return Ok(true);
            }
            // Answering the doorbell can clear a disturbance before the endpoint has been seen to.
            let has_no_events = self.descriptor.is_none() && self.queue.endpoint.has_no_events();
            if has_no_events && self.queue.rings.is_still_idle() {
                return Ok(false);
            }
        }
        match self.queue.next_turn(0) {
            Turn::Message => Ok(true),
            Turn::Empty if self.descriptor.is_none() => Ok(false),
            _ => self.find_thoroughly(),
        }
    }

    #[cold]
    fn find_thoroughly(&mut self) -> Result<bool> {
        self.queue.check(false)?;
        if self.queue.poll() {
            return Ok(true);
        }
        self.queue.check(false)?;
        if let Some(descriptor) = &self.descriptor {
            descriptor.arm(&mut self.queue);
        }
        Ok(false)
    }

    #[inline(always)]
    pub(crate) fn recv_by(
        &mut self,
        timeout: Option<Duration>,
        deadline: Deadline,
    ) -> Result<Message<'_>> {
        if !self.queue.continue_run() {
            self.wait(timeout, deadline)?;
        }
        Ok(self.found())
    }

    /// Says whether a message is next, or comes within a round of spinning. It sees to nothing else.
    #[inline(always)]
    pub(crate) fn find_soon(&mut self) -> bool {
        self.queue.continue_run() || self.spin_one_round()
    }

    #[inline(always)]
    fn spin_one_round(&mut self) -> bool {
        let pauses = if self.spinner.spins() { PAUSES_PER_ROUND } else { 0 };
        self.queue.next_turn(pauses) == Turn::Message
    }

    /// Waits until a message is next. The first round of spinning needs no look at the clock, and each instruction
    /// after its end adds to the latency.
    #[inline(always)]
    fn wait(&mut self, timeout: Option<Duration>, deadline: Deadline) -> Result<()> {
        if self.spin_one_round() { Ok(()) } else { self.wait_longer(timeout, deadline) }
    }

    #[cold]
    fn wait_longer(&mut self, mut timeout: Option<Duration>, mut deadline: Deadline) -> Result<()> {
        let mut spin = Spin::default();
        loop {
            self.queue.check(true)?;
            if self.queue.poll() {
                return Ok(());
            }
            self.queue.check(true)?;
            if let Some(timeout) = timeout.take() {
                deadline = Deadline::after(timeout);
            }
            if deadline.has_passed() {
                return Err(Error::TimedOut {
                    awaited: "a message to",
                    worker: self.reference().clone(),
                });
            }
            if !self.spinner.goes_on(&mut spin) {
                self.sleep(deadline.remaining());
            } else if self.queue.next_turn(PAUSES_PER_ROUND) == Turn::Message {
                return Ok(());
            }
        }
    }

    /// Sleeps unless there is work. May return early.
    fn sleep(&mut self, timeout: Option<Duration>) {
        if let Some(descriptor) = &self.descriptor {
            return descriptor.sleep(&mut self.queue, timeout);
        }
        let Queue { rings, doorbell, endpoint, .. } = &mut self.queue;
        let timeout = match rings.go_quiet() {
            SleepLimit::DoNotSleep => return,
            SleepLimit::For(most) => Some(timeout.map_or(most, |timeout| timeout.min(most))),
            SleepLimit::UntilWoken => timeout,
        };
        doorbell.sleep(timeout, || endpoint.needs_attention() || endpoint.is_stopped());
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        match self.worker.domain.membership.process() {
            Ok(process) => {
                process.withdraw_items_of(self.queue.endpoint.number());
                process.remove_endpoint(&self.queue.endpoint);
                drop(self.queue.endpoint.close());
            }
            // Dropping it could take it out of an epoll set that the parent shares.
            Err(_) => std::mem::forget(self.descriptor.take()),
        }
    }
}
