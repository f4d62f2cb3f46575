//! A client's writes that wait for no answer, and how any write waits for room in a ring.

use std::future::poll_fn;
use std::task::Poll;
use std::thread;
use std::time::Duration;

use super::outboxes::WriteOutcome;
use super::shared::Sending;
use super::{Client, Pending};
use crate::state::frame::Purpose;
use crate::state::write::{Draft, Kind, Value, Write};
use crate::types::wait::Deadline;
use crate::{Error, Reference, Result};

/// How long a dispatch's first attempt waits for room, and how long the dispatch sleeps between later attempts.
/// An attempt holds the `sending` lock, which the client's thread needs in order to mark a broker as silent.
const ROOM_WAIT: Duration = Duration::from_millis(1);

enum Dispatched {
    /// The write was sent with this sequence number.
    Sent(u64),
    /// Nothing was sent, because the ring to this broker is full.
    RingFull(Reference),
    /// Nothing was sent, because the client has yet to learn the time from a broker.
    AwaitsClock,
}

/// How long an attempt at a write may be put off.
#[derive(Clone, Copy)]
enum Patience {
    /// The caller makes no other attempt.
    None,
    /// The caller tries again if need be, and this attempt may wait so long for room.
    Retries(Duration),
}

impl Client {
    /// Sends a write to every broker that is there, and gives its sequence number. Once this returns,
    /// the write outlives this process.
    ///
    /// The first write after a start waits for a broker's time, for a quarter of a second at most.
    /// It waits while the ring to a broker that answers is full. It fails if there is no broker, or if
    /// all are silent and stay full for one more [timeout](super::ClientBuilder::timeout).
    #[inline]
    pub fn dispatch<'v>(
        &self,
        kind: Kind,
        topic: impl AsRef<[u8]>,
        value: impl Into<Value<'v>>,
    ) -> Result<u64> {
        let draft = Draft::new(kind, topic.as_ref(), value.into())?;
        let mut longest_wait = ROOM_WAIT;
        let mut deadline = None;
        loop {
            match self.dispatch_once(draft, Patience::Retries(longest_wait))? {
                Dispatched::Sent(sequence) => return Ok(sequence),
                Dispatched::RingFull(broker) => self.check_room_deadline(&mut deadline, broker)?,
                Dispatched::AwaitsClock => {}
            }
            longest_wait = Duration::ZERO;
            thread::sleep(ROOM_WAIT);
        }
    }

    /// As [`dispatch`](Self::dispatch), but fails with [`Error::Full`] rather than wait.
    pub fn try_dispatch<'v>(
        &self,
        kind: Kind,
        topic: impl AsRef<[u8]>,
        value: impl Into<Value<'v>>,
    ) -> Result<u64> {
        let draft = Draft::new(kind, topic.as_ref(), value.into())?;
        match self.dispatch_once(draft, Patience::None)? {
            Dispatched::Sent(sequence) => Ok(sequence),
            Dispatched::RingFull(to) => Err(Error::Full { to, queue: None }),
            Dispatched::AwaitsClock => unreachable!("only a caller that retries is put off"),
        }
    }

    /// As [`dispatch`](Self::dispatch), without holding the thread.
    ///
    /// # Cancelling
    ///
    /// Writes nothing. The write is made only in the poll that returns.
    pub fn dispatch_async<'v>(
        &self,
        kind: Kind,
        topic: impl AsRef<[u8]>,
        value: impl Into<Value<'v>>,
    ) -> Pending<u64> {
        let client = self.clone();
        let write = Write::unversioned(kind, topic.as_ref(), value.into());
        Pending::new(async move {
            let write = write?;
            let mut deadline = None;
            let attempt = || match client
                .dispatch_once(write.view().draft(), Patience::Retries(Duration::ZERO))?
            {
                Dispatched::AwaitsClock => Ok(Poll::Pending),
                Dispatched::Sent(sequence) => Ok(Poll::Ready(sequence)),
                Dispatched::RingFull(broker) => {
                    client.check_room_deadline(&mut deadline, broker)?;
                    Ok(Poll::Pending)
                }
            };
            client.retry_until_room(attempt).await
        })
    }

    /// Makes one attempt at a write. If there is no broker, it looks for one and makes a second.
    #[inline]
    fn dispatch_once(&self, draft: Draft<'_>, patience: Patience) -> Result<Dispatched> {
        self.0.check_not_forked()?;
        for _ in 0..2 {
            let mut sending = self.0.shared.sending.lock();
            let Sending { last, outboxes } = &mut *sending;
            let outboxes = outboxes.as_mut().ok_or(Error::Stopped)?;
            let longest_wait = match patience {
                Patience::Retries(_) if outboxes.awaits_clock(None) => {
                    return Ok(Dispatched::AwaitsClock);
                }
                Patience::Retries(longest_wait) => longest_wait,
                Patience::None => Duration::ZERO,
            };
            match outboxes.write(last, draft, Purpose::InTurn, longest_wait, |_| ())? {
                WriteOutcome::Sent(sequence) => return Ok(Dispatched::Sent(sequence)),
                WriteOutcome::RingFull(broker) => return Ok(Dispatched::RingFull(broker)),
                WriteOutcome::AwaitsClock => return Ok(Dispatched::AwaitsClock),
                WriteOutcome::NoBroker => {}
            }
            drop(sending);
            self.session()?.find_brokers()?;
        }
        Err(self.no_broker_error())
    }

    /// The error for a write that found no live broker. It is `Gone` while the client still lists a broker that has
    /// ended, and otherwise `Stopped`.
    pub(super) fn no_broker_error(&self) -> Error {
        let sending = self.0.shared.sending.lock();
        match sending.outboxes.as_ref().and_then(|outboxes| outboxes.first_broker()) {
            Some(broker) => Error::Gone { to: broker.clone() },
            None => Error::Stopped,
        }
    }

    fn is_any_broker_answering(&self) -> bool {
        let mut sending = self.0.shared.sending.lock();
        sending
            .outboxes
            .as_mut()
            .is_some_and(|outboxes| outboxes.live().any(|(_, outbox)| !outbox.is_silent))
    }

    /// Fails once all brokers have been silent for the client's timeout, while a write waits for `broker`.
    #[cold]
    fn check_room_deadline(
        &self,
        deadline: &mut Option<Deadline>,
        broker: Reference,
    ) -> Result<()> {
        // A broker that answers reads its ring, and one that has stopped will be found silent.
        if self.is_any_broker_answering() {
            *deadline = None;
            return Ok(());
        }
        let from_now = || Deadline::after(self.0.lifecycle.lock().settings.options.timeout);
        if deadline.get_or_insert_with(from_now).has_passed() {
            return Err(no_room_error(broker));
        }
        Ok(())
    }

    /// Repeats an attempt to write, each time that its turn comes, until it is ready or fails.
    pub(super) async fn retry_until_room<T>(
        &self,
        mut attempt: impl FnMut() -> Result<Poll<T>>,
    ) -> Result<T> {
        let mut place = self.0.shared.room_queue.place();
        poll_fn(|cx| {
            if let Poll::Ready(outcome) = attempt()? {
                return Poll::Ready(Ok(outcome));
            }
            place.wait(cx.waker());
            self.session()?.schedule_room_wake();
            Poll::Pending
        })
        .await
    }
}

/// The error for a write whose time ran out while the ring to `broker` was full.
pub(super) fn no_room_error(broker: Reference) -> Error {
    Error::TimedOut { awaited: "room in the ring to", worker: broker }
}
