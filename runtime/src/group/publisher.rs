//! Publishing from a plain worker.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use nearwire_shm::biased::{Entered, Owner, Visit};

#[cfg(feature = "tokio")]
use super::PublishWait;
use super::fanout::Fanout;
use super::meter::Counters;
use super::roster::Roster;
use crate::send::{OutboxOptions, check_alignment};
use crate::service::Endpoint;
use crate::types::wait::{Backoff, Deadline, Look};
use crate::{
    Envelope, Error, Outbox, PayloadType, PlainPublication, Priority, Publication, Result, Typed,
    WhenFull, Worker,
};

/// Sends each message to all who subscribe to one group. It comes from [`Outbox::publisher`].
///
/// ```no_run
/// let mut quotes = nearwire::Worker::unnamed()?.publisher("quotes").open()?;
/// quotes.publish("AAPL", b"227.5")?;
/// # Ok::<(), nearwire::Error>(())
/// ```
///
/// Its messages come from its worker. That does not end before this is dropped, though dropping the
/// [`Worker`] frees its name. They have rings of their own, so they keep their order among themselves,
/// but not with the worker's other messages. If the group has [queues](crate::Subscription::queue),
/// [close](Self::close) the publisher rather than drop it.
pub struct Publisher {
    /// The service thread [tends](Fanout::tend) it while the publisher is idle.
    pub(super) fanout: Owner<Fanout, Counters>,
    when_full: WhenFull,
    pub(super) endpoint: Arc<Endpoint>,
    /// Where values are encoded.
    #[cfg(feature = "serde")]
    scratch: Vec<u8>,
}

/// Sets a [`Publisher`] up.
#[derive(Debug)]
#[must_use]
pub struct PublisherBuilder {
    outbox: Outbox,
    group: String,
    history: usize,
    keeps_latest: bool,
    when_full: WhenFull,
}

impl Outbox {
    /// Starts setting up a publisher to `group` or `group@domain`.
    pub fn publisher(&self, group: &str) -> PublisherBuilder {
        PublisherBuilder {
            outbox: self.sibling(OutboxOptions::default()),
            group: group.into(),
            history: 0,
            keeps_latest: false,
            when_full: WhenFull::default(),
        }
    }
}

impl Worker {
    /// Short for [`Outbox::publisher`].
    pub fn publisher(&self, group: &str) -> PublisherBuilder {
        self.outbox.publisher(group)
    }
}

impl PublisherBuilder {
    /// Keeps its last messages, with their blobs, and gives them to each later subscriber first.
    pub fn history(self, messages: usize) -> Self {
        Self { history: messages, ..self }
    }

    /// Keeps the latest message of each action, with its blobs, and gives those to each later subscriber first, as
    /// [history](crate::Message::is_history). Publishing more than
    /// [`MAX_LATEST_ACTIONS`](crate::limits::MAX_LATEST_ACTIONS) actions then fails.
    pub fn keep_latest(self) -> Self {
        Self { keeps_latest: true, ..self }
    }

    /// What happens when the ring to a subscriber that is not lossy is full, or a [queue](crate::Subscription::queue)
    /// has no member with room. The default is to wait.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    /// Opens it. No one need subscribe yet.
    pub fn open(self) -> Result<Publisher> {
        let Self { outbox, group, history, keeps_latest, when_full } = self;
        let mut roster = Roster::new(&outbox, super::address(&group, outbox.domain())?, None)?;
        roster.set_history_length(history)?;
        if keeps_latest {
            roster.keep_latest();
        }
        let mut fanout = Owner::with_unlocked(Fanout::new(roster, when_full), Counters::default());
        fanout.enter().refresh()?;
        let counters = fanout.share_unlocked();
        fanout.enter().roster.show_to_inspection(counters);
        let visitor = fanout.visitor();
        let tend = move || matches!(visitor.visit(Fanout::tend), Visit::Made(true) | Visit::Gone);
        fanout.enter().roster.set_callback(Arc::new(tend));
        Ok(Publisher {
            fanout,
            when_full,
            endpoint: outbox.endpoint().clone(),
            #[cfg(feature = "serde")]
            scratch: Vec::new(),
        })
    }
}

#[inline(always)]
pub(super) fn enter(fanout: &mut Owner<Fanout, Counters>) -> Result<Entered<'_, Fanout>> {
    enter_to_publish(fanout).map(|(fanout, _)| fanout)
}

#[inline(always)]
pub(super) fn enter_to_publish(
    fanout: &mut Owner<Fanout, Counters>,
) -> Result<(Entered<'_, Fanout>, &Counters)> {
    // Not `ok_or`: an error that is made for nothing would have to be dropped.
    match fanout.try_enter_with_unlocked() {
        Some(entered) => Ok(entered),
        None => Err(Error::Forked),
    }
}

impl Publisher {
    /// Sends a message to each subscriber that wants its action, and gives how many that were. A queue counts as one. Its
    /// blobs are lent to all, with no copy.
    ///
    /// It first waits until all have room, so one that fails for that has reached no one. But a payload
    /// that is too large for a ring is copied for each NUMA node, and the blob budget may run out halfway. A
    /// subscriber's end is no error.
    #[inline(always)]
    pub fn publish<'e>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
    ) -> Result<usize> {
        let envelope = envelope.into();
        let (mut fanout, counters) = enter_to_publish(&mut self.fanout)?;
        let count = match fanout.publish_quickly(&envelope, payload) {
            Some(count) => count,
            // A copy, or the original would be put on the stack before each message.
            None => fanout.publish(self.when_full, &Envelope { ..envelope }, payload)?,
        };
        counters.count(payload.len(), envelope.blobs);
        Ok(count)
    }

    /// Waits for room as [`publish`](Self::publish) does, and lends the place of a payload, to write and then
    /// [commit](Publication::commit).
    ///
    /// ```no_run
    /// # let mut quotes = nearwire::Worker::unnamed()?.publisher("quotes").open()?;
    /// let mut quote = quotes.reserve("AAPL", 64)?;
    /// quote[..5].copy_from_slice(b"227.5");
    /// quote.truncate(5);
    /// quote.commit()?;
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    #[inline(always)]
    pub fn reserve<'e>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        payload_bytes: usize,
    ) -> Result<Publication<'_>> {
        let (fanout, counters) = enter_to_publish(&mut self.fanout)?;
        Publication::new(
            fanout,
            counters,
            &self.when_full,
            self.endpoint.origin,
            envelope.into(),
            payload_bytes,
        )
    }

    /// Lends the place of a plain value, so that it is never on the stack.
    #[inline(always)]
    pub fn reserve_plain<'e, T: Pod>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
    ) -> Result<PlainPublication<'_, T>> {
        check_alignment::<T>()?;
        self.reserve(envelope, size_of::<T>()).map(PlainPublication::new)
    }

    /// As [`reserve_plain`](Self::reserve_plain), with the declared type.
    #[inline(always)]
    pub fn reserve_typed<'e, T: Typed>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
    ) -> Result<PlainPublication<'_, T>> {
        self.reserve_plain(envelope.into().payload_type(PayloadType::of::<T>()))
    }

    /// Starts a series of publications that call the subscribers' attention only once: when the batch is dropped, or a
    /// ring fills. Until then they may not see them, so keep a batch short-lived.
    #[inline]
    pub fn batch(&mut self) -> PublisherBatch<'_> {
        let was_batch = enter(&mut self.fanout)
            .is_ok_and(|mut fanout| std::mem::replace(&mut fanout.is_batch, true));
        PublisherBatch { publisher: self, was_batch }
    }

    /// Makes the rings to those who subscribe now, for a priority and at their full size. That spares the first
    /// message some work, and later ones the system calls by which a ring grows.
    pub fn prepare(&mut self, priority: Priority) -> Result<()> {
        enter(&mut self.fanout)?.prepare(self.when_full.for_one_message(), priority)
    }

    /// As [`publish`](Self::publish), without holding the thread while a ring is full.
    ///
    /// # Cancelling
    ///
    /// Publishes nothing.
    #[cfg(feature = "tokio")]
    pub async fn publish_async<'e>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
    ) -> Result<usize> {
        let (envelope, mut wait) = (envelope.into(), PublishWait::default());
        tokio::task::coop::consume_budget().await;
        loop {
            match self.publish_step(envelope, payload, self.when_full, &mut wait)? {
                Look::Found(count) => return Ok(count),
                Look::Later(interval) => self.sleep_until_woken(interval).await,
            }
        }
    }

    #[cfg(feature = "tokio")]
    async fn sleep_until_woken(&mut self, most: Duration) {
        // A wake-up since the last step has left a permit.
        let _ = tokio::time::timeout(most, self.endpoint.async_room.notified()).await;
    }

    /// Publishes a plain value, for [`Message::plain`](crate::Message::plain).
    #[inline(always)]
    pub fn publish_plain<'e, T: Pod>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        value: &T,
    ) -> Result<usize> {
        check_alignment::<T>()?;
        self.publish(envelope, bytemuck::bytes_of(value))
    }

    /// Publishes a value with its declared type, for [`Message::typed`](crate::Message::typed).
    #[inline(always)]
    pub fn publish_typed<'e, T: Typed>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        value: &T,
    ) -> Result<usize> {
        self.publish_plain(envelope.into().payload_type(PayloadType::of::<T>()), value)
    }

    /// Publishes a value as CBOR, for [`Message::decode`](crate::Message::decode) and for actors.
    #[cfg(feature = "serde")]
    pub fn publish_serde<'e, T: serde::Serialize + ?Sized>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        value: &T,
    ) -> Result<usize> {
        let mut bytes = std::mem::take(&mut self.scratch);
        crate::types::cbor::encode_payload(value, &mut bytes)?;
        let outcome = self.publish(envelope, &bytes);
        bytes.clear();
        bytes.shrink_to(crate::limits::DEFAULT_RING_BYTES);
        self.scratch = bytes;
        outcome
    }

    /// How many subscribe now. It makes a system call only after a change.
    pub fn subscribers(&mut self) -> Result<usize> {
        let mut fanout = enter(&mut self.fanout)?;
        fanout.refresh()?;
        Ok(fanout.roster.subscribers())
    }

    /// How many messages were dropped under [`WhenFull::Drop`], or because the ring to a lossless subscriber could not
    /// be made, counted for each subscriber.
    pub fn dropped(&mut self) -> u64 {
        enter(&mut self.fanout).map_or(0, |fanout| fanout.dropped)
    }

    /// Waits until at least so many subscribe, and gives how many do. After `timeout` it fails with
    /// [`Error::TimedOut`]. It looks at least every 25 ms.
    pub fn wait_for_subscribers(&mut self, count: usize, timeout: Duration) -> Result<usize> {
        let (endpoint, deadline, mut backoff) =
            (self.endpoint.clone(), Deadline::after(timeout), Backoff::new());
        loop {
            let ticket = endpoint.room.ticket();
            match self.look_for(count, backoff.next(deadline))? {
                Look::Found(found) => return Ok(found),
                Look::Later(interval) => endpoint.room.wait(ticket, Some(interval)),
            }
        }
    }

    /// As [`wait_for_subscribers`](Self::wait_for_subscribers), without holding the thread.
    ///
    /// # Cancelling
    ///
    /// Changes nothing.
    #[cfg(feature = "tokio")]
    pub async fn wait_for_subscribers_async(
        &mut self,
        count: usize,
        timeout: Duration,
    ) -> Result<usize> {
        let (deadline, mut backoff) = (Deadline::after(timeout), Backoff::new());
        loop {
            match self.look_for(count, backoff.next(deadline))? {
                Look::Found(found) => return Ok(found),
                Look::Later(interval) => tokio::time::sleep(interval).await,
            }
        }
    }

    /// Counts the subscribers. With no `interval`, this look is the last.
    fn look_for(&mut self, count: usize, interval: Option<Duration>) -> Result<Look<usize>> {
        match self.subscribers()? {
            found if found >= count => Ok(Look::Found(found)),
            _ if self.endpoint.is_stopped() => Err(Error::Stopped),
            _ => interval.map(Look::Later).ok_or_else(|| Error::TimedOut {
                awaited: "more subscribers to the publisher",
                worker: self.endpoint.reference.clone(),
            }),
        }
    }
}

/// What concerns [queues](crate::Subscription::queue).
impl Publisher {
    /// How many messages its queues have yet to finish, counted for each queue.
    pub fn unfinished(&mut self) -> Result<usize> {
        enter(&mut self.fanout)?.unfinished()
    }

    /// How many messages it has set aside, because three members of a queue ended while they worked on each.
    pub fn set_aside(&mut self) -> u64 {
        let fanout = enter(&mut self.fanout).ok();
        fanout.and_then(|fanout| Some(fanout.roster.queues.as_ref()?.set_aside())).unwrap_or(0)
    }

    /// Waits until its queues have finished each message, unless that is [set aside](Self::set_aside). After `timeout`
    /// it fails with [`Error::TimedOut`].
    pub fn wait_for_queues(&mut self, timeout: Duration) -> Result<()> {
        enter(&mut self.fanout)?.wait_for_queues(timeout)
    }

    /// As [`wait_for_queues`](Self::wait_for_queues), without holding the thread.
    ///
    /// # Cancelling
    ///
    /// Changes nothing.
    #[cfg(feature = "tokio")]
    pub async fn wait_for_queues_async(&mut self, timeout: Duration) -> Result<()> {
        let mut wait = PublishWait::default();
        while let Look::Later(interval) = self.wait_for_queues_step(timeout, &mut wait)? {
            self.sleep_until_woken(interval).await;
        }
        Ok(())
    }

    /// [Waits for its queues](Self::wait_for_queues), and drops the publisher whatever comes of that.
    ///
    /// A publisher that goes with messages unfinished logs a warning and raises the alarm `nearwire.unfinished`. Members
    /// still get what is in their rings, but nothing is sent again.
    pub fn close(mut self, timeout: Duration) -> Result<()> {
        self.wait_for_queues(timeout)
    }
}

/// A [`Publisher`] that puts off waking its subscribers. See [`Publisher::batch`].
#[derive(Debug)]
pub struct PublisherBatch<'a> {
    publisher: &'a mut Publisher,
    /// Whether it is part of a longer batch.
    was_batch: bool,
}

impl Deref for PublisherBatch<'_> {
    type Target = Publisher;

    #[inline(always)]
    fn deref(&self) -> &Publisher {
        self.publisher
    }
}

impl DerefMut for PublisherBatch<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Publisher {
        self.publisher
    }
}

impl Drop for PublisherBatch<'_> {
    fn drop(&mut self) {
        if let Ok(mut fanout) = enter(&mut self.publisher.fanout) {
            fanout.is_batch = self.was_batch;
            fanout.announce();
        }
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").field("when_full", &self.when_full).finish_non_exhaustive()
    }
}
