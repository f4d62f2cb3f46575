//! Publishing from a plain worker.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use parking_lot::Mutex;

use super::fanout::Fanout;
use super::roster::{Member, Roster};
use crate::process::Mailbox;
use crate::send::{Publishing, check_alignment};
use crate::wait::{Deadline, Naps};
use crate::{Envelope, Error, Outbox, PayloadType, Result, Typed, WhenFull, Worker};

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
/// but not with the worker's other messages.
pub struct Publisher {
    fanout: Place,
    when_full: WhenFull,
    mailbox: Arc<Mailbox>,
}

#[expect(clippy::large_enum_variant, reason = "each pointer to follow adds to each message")]
enum Place {
    Own(Fanout),
    /// With a history, which the service thread gives to late subscribers while the publisher is idle.
    Shared(Arc<Mutex<Fanout>>),
}

/// Sets a [`Publisher`] up.
#[derive(Debug)]
#[must_use]
pub struct PublisherBuilder {
    outbox: Outbox,
    group: String,
    history: usize,
    when_full: WhenFull,
}

impl Outbox {
    /// Starts setting up a publisher to `group` or `group@domain`.
    pub fn publisher(&self, group: &str) -> PublisherBuilder {
        PublisherBuilder {
            outbox: self.twin(Publishing::default(), None),
            group: group.into(),
            history: 0,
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

    /// What happens when the ring to a subscriber that is not lossy is full. The default is to wait.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    /// Opens it. No one need subscribe yet.
    pub fn open(self) -> Result<Publisher> {
        let Self { outbox, group, history, when_full } = self;
        let mut roster = Roster::new(outbox.domain(), super::address(&group, outbox.domain())?)?;
        roster.set_history_length(history)?;
        let mailbox = outbox.mailbox().clone();
        let mut fanout = Fanout { roster, is_simple: false, outbox, dropped: 0 };
        fanout.refresh()?;
        if history == 0 {
            return Ok(Publisher { fanout: Place::Own(fanout), when_full, mailbox });
        }
        let shared = Arc::new(Mutex::new(fanout));
        let weak = Arc::downgrade(&shared);
        let serve = move || {
            weak.upgrade().is_none_or(|shared| {
                shared.try_lock().is_some_and(|mut fanout| fanout.serve_history())
            })
        };
        shared.lock().roster.listener.set_callback(Some(Arc::new(serve)));
        Ok(Publisher { fanout: Place::Shared(shared), when_full, mailbox })
    }
}

impl Publisher {
    fn with<T>(&mut self, work: impl FnOnce(&mut Fanout) -> Result<T>) -> Result<T> {
        match &mut self.fanout {
            // The parent's service thread may have held the lock.
            _ if self.mailbox.origin.is_inherited() => Err(Error::Forked),
            Place::Own(fanout) => work(fanout),
            Place::Shared(shared) => work(&mut shared.lock()),
        }
    }

    /// Sends a message to each subscriber that wants its action, and gives how many that were. Its
    /// blobs are lent to all, with no copy.
    ///
    /// It first waits until all have room, so one that fails for that has reached no one. But a payload
    /// that is too large for a ring is copied for each, and the blob budget may run out halfway. A
    /// subscriber's end is no error.
    #[inline(always)]
    pub fn publish<'e>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
    ) -> Result<usize> {
        let envelope = envelope.into();
        if let Place::Own(fanout) = &mut self.fanout
            && fanout.is_simple
            && !fanout.roster.listener.has_news()
            && let [Member { outbox: Some(outbox), .. }] = &mut fanout.roster.members[..]
            && outbox.sender().send_at_once(envelope, payload)
        {
            return Ok(1);
        }
        // In parts, or the envelope would be put on the stack before each message.
        self.publish_to_all(
            envelope.action,
            envelope.flag,
            envelope.priority,
            envelope.blobs,
            envelope.payload_type,
            payload,
        )
    }

    #[inline(never)]
    fn publish_to_all(
        &mut self,
        action: &str,
        flag: i64,
        priority: crate::Priority,
        blobs: &[crate::Blob],
        payload_type: Option<&PayloadType>,
        payload: &[u8],
    ) -> Result<usize> {
        let (envelope, when_full) = (
            Envelope { action, flag, priority, blobs, payload_type, routing: None },
            self.for_one_message(),
        );
        self.with(|fanout| {
            fanout.make_ready(when_full, envelope, payload.len())?;
            fanout.send(when_full, envelope, payload)
        })
    }

    /// A timeout is for all subscribers together.
    fn for_one_message(&self) -> WhenFull {
        match self.when_full {
            WhenFull::Timeout(timeout) => {
                Instant::now().checked_add(timeout).map_or(WhenFull::Wait, WhenFull::Deadline)
            }
            other => other,
        }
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
        let (envelope, when_full, mut naps) =
            (envelope.into(), self.for_one_message(), Naps::new());
        tokio::task::coop::consume_budget().await;
        let Some(deadline) = when_full.deadline() else {
            return self.publish(envelope, payload);
        };
        let (mailbox, is_long) =
            (self.mailbox.clone(), Deadline::after(crate::send::LONG_THROTTLING));
        loop {
            let mut _blocked = None;
            let attempt = self.with(|fanout| {
                match fanout.make_ready(WhenFull::Fail, envelope, payload.len()) {
                    Err(Error::Full { to }) => {
                        let member = fanout
                            .roster
                            .chosen()
                            .find(|member| member.reference == to && member.owed.is_empty());
                        member.into_iter().for_each(|member| {
                            member.sender(when_full).ask_for_room(envelope, payload.len(), is_long);
                            _blocked = Some(member.sender(when_full).block(envelope.priority));
                        });
                        Ok(Err(to))
                    }
                    Err(Error::OverBudget { need_bytes, budget_bytes, .. })
                        if need_bytes <= budget_bytes =>
                    {
                        Ok(Err(mailbox.reference.clone()))
                    }
                    ready => ready.and_then(|()| fanout.send(when_full, envelope, payload)).map(Ok),
                }
            });
            let worker = match attempt? {
                Ok(count) => return Ok(count),
                Err(_) if mailbox.is_stopped() => return Err(Error::Stopped),
                Err(slow) => slow,
            };
            let nap = naps
                .next(deadline)
                .ok_or(Error::TimedOut { awaited: "room in the ring to", worker })?;
            let _ = tokio::time::timeout(nap, mailbox.async_room.notified()).await;
        }
    }

    /// Publishes a plain value, for [`Message::plain`](crate::Message::plain).
    #[inline]
    pub fn publish_plain<'e, T: Pod>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        value: &T,
    ) -> Result<usize> {
        check_alignment::<T>()?;
        self.publish(envelope, bytemuck::bytes_of(value))
    }

    /// Publishes a value with its declared type, for [`Message::typed`](crate::Message::typed).
    #[inline]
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
        let mut bytes = Vec::new();
        crate::cbor::encode_payload(value, &mut bytes)?;
        self.publish(envelope, &bytes)
    }

    /// How many subscribe now. It makes a system call only after a change.
    pub fn subscribers(&mut self) -> Result<usize> {
        self.with(|fanout| fanout.refresh().map(|()| fanout.roster.members.len()))
    }

    /// How many messages were dropped under [`WhenFull::Drop`], counted for each subscriber.
    pub fn dropped(&mut self) -> u64 {
        self.with(|fanout| Ok(fanout.dropped)).unwrap_or_default()
    }

    /// Waits until at least so many subscribe, and gives how many do. After `timeout` it fails with
    /// [`Error::TimedOut`]. It looks at least every 25 ms.
    pub fn wait_for_subscribers(&mut self, count: usize, timeout: Duration) -> Result<usize> {
        let (mailbox, deadline, mut naps) =
            (self.mailbox.clone(), Deadline::after(timeout), Naps::new());
        loop {
            let ticket = mailbox.room.ticket();
            match self.look_for(count, naps.next(deadline))? {
                Ok(found) => return Ok(found),
                Err(nap) => mailbox.room.wait(ticket, Some(nap)),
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
        let (deadline, mut naps) = (Deadline::after(timeout), Naps::new());
        loop {
            match self.look_for(count, naps.next(deadline))? {
                Ok(found) => return Ok(found),
                Err(nap) => tokio::time::sleep(nap).await,
            }
        }
    }

    /// The subscribers, or else the nap to take before looking again.
    fn look_for(&mut self, count: usize, nap: Option<Duration>) -> Result<Result<usize, Duration>> {
        match self.subscribers()? {
            found if found >= count => Ok(Ok(found)),
            _ => self.with(|Fanout { outbox, .. }| match nap {
                _ if outbox.mailbox().is_stopped() => Err(Error::Stopped),
                Some(nap) => Ok(Err(nap)),
                None => Err(Error::TimedOut {
                    awaited: "more subscribers to the publisher",
                    worker: outbox.reference().clone(),
                }),
            }),
        }
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").field("when_full", &self.when_full).finish_non_exhaustive()
    }
}
