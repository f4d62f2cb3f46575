//! A client's operations that wait for the brokers' answers: `set`, `delete`, `compare_and_set` and `get`.

use std::task::Poll;
use std::time::{Duration, Instant};

use serde_bytes::ByteBuf;

use super::dispatch::no_room_error;
use super::outboxes::WriteOutcome;
use super::requests::Answer;
use super::{Client, Pending};
use crate::limits::MAX_VALUE_BYTES;
use crate::state::Update;
use crate::state::write::{Kind, Value, Write, check_topic};
use crate::types::wait::after;
use crate::types::wakeup::block_on;
use crate::{Error, Result};

/// How often a confirmed write is made again because a value with a later clock was there first.
const REWRITES: usize = 64;

impl Client {
    /// Writes a topic's state, and waits until each broker that answers, and at least one, has it. A broker with a
    /// [store](crate::state::Broker::store) answers once the value is on disk.
    pub fn set<'v>(
        &self,
        topic: impl AsRef<[u8]>,
        value: impl Into<Value<'v>>,
        timeout: Duration,
    ) -> Result<()> {
        wait(self.set_async(topic, value, timeout))
    }

    /// As [`set`](Self::set), without holding the thread.
    ///
    /// # Cancelling
    ///
    /// The write may have been made.
    pub fn set_async<'v>(
        &self,
        topic: impl AsRef<[u8]>,
        value: impl Into<Value<'v>>,
        timeout: Duration,
    ) -> Pending<()> {
        let write = Write::unversioned(Kind::State, topic.as_ref(), value.into());
        Pending::new(self.clone().write_until_confirmed(write, timeout))
    }

    /// Deletes a topic's value, and waits as [`set`](Self::set) does. It need not have one.
    pub fn delete(&self, topic: impl AsRef<[u8]>, timeout: Duration) -> Result<()> {
        wait(self.delete_async(topic, timeout))
    }

    /// As [`delete`](Self::delete), without holding the thread.
    ///
    /// # Cancelling
    ///
    /// The write may have been made.
    pub fn delete_async(&self, topic: impl AsRef<[u8]>, timeout: Duration) -> Pending<()> {
        let write = Write::unversioned(Kind::Delete, topic.as_ref(), Value::default());
        Pending::new(self.clone().write_until_confirmed(write, timeout))
    }

    /// Writes a topic's state if its value is the `expected` bytes or, for `None`, if it has no value. Returns true once
    /// every broker has the write, and false if the value was another and nothing was written.
    ///
    /// All brokers decide together, so two calls that conflict never both succeed. It fails unless all of the client's
    /// brokers and all their peers answer, and each names all the others as [peers](crate::state::Broker::peer). After
    /// [`Error::TimedOut`] or [`Error::Unanswered`] the write may have been made, and [`Error::Refused`] says whether.
    ///
    /// The write's [writer](Update::writer) is the broker that was asked.
    pub fn compare_and_set<'v>(
        &self,
        topic: impl AsRef<[u8]>,
        expected: Option<&[u8]>,
        value: impl Into<Value<'v>>,
        timeout: Duration,
    ) -> Result<bool> {
        wait(self.compare_and_set_async(topic, expected, value, timeout))
    }

    /// As [`compare_and_set`](Self::compare_and_set), without holding the thread.
    ///
    /// # Cancelling
    ///
    /// The write may have been made.
    pub fn compare_and_set_async<'v>(
        &self,
        topic: impl AsRef<[u8]>,
        expected: Option<&[u8]>,
        value: impl Into<Value<'v>>,
        timeout: Duration,
    ) -> Pending<bool> {
        let client = self.clone();
        let write = Write::unversioned(Kind::State, topic.as_ref(), value.into());
        let expected_bytes = expected.map_or(0, <[u8]>::len);
        let expected = Error::check_limit("bytes of value", expected_bytes, MAX_VALUE_BYTES)
            .map(|()| expected.map(ByteBuf::from));
        Pending::new(async move {
            let session = client.session()?;
            let (write, expected, deadline) = (write?, expected?, after(timeout));
            let propose = || session.propose(&write, &expected, deadline);
            match client.retry_until_room(propose).await?.await? {
                Answer::Decided { is_written } => Ok(is_written),
                failure => Err(session.error_for(failure)),
            }
        })
    }

    /// Asks each broker that answers for a topic's value, and gives the latest. It need not subscribe.
    pub fn get(&self, topic: impl AsRef<[u8]>, timeout: Duration) -> Result<Option<Update>> {
        wait(self.get_async(topic, timeout))
    }

    /// As [`get`](Self::get), without holding the thread.
    ///
    /// # Cancelling
    ///
    /// Changes nothing.
    pub fn get_async(&self, topic: impl AsRef<[u8]>, timeout: Duration) -> Pending<Option<Update>> {
        let client = self.clone();
        let topic = check_topic(topic.as_ref()).map(|()| ByteBuf::from(topic.as_ref()));
        Pending::new(async move {
            let session = client.session()?;
            let (topic, deadline) = (topic?, after(timeout));
            let mut answer = session.get(topic.clone(), None, deadline)?.await?;
            if let Answer::Disputed(update) = &answer
                && update.write.view().has_value()
            {
                answer = session.get(topic, Some(update.write.view().version()), deadline)?.await?;
            }
            let latest = match answer {
                Answer::Value(latest) => latest,
                Answer::Disputed(latest) => Some(latest),
                failure => return Err(session.error_for(failure)),
            };
            Ok(latest.filter(|update| update.write.view().has_value()))
        })
    }

    /// Sends a write and waits for its confirmation. If the write loses to a value that was there before,
    /// whose writer's clock is ahead, it is sent again with a later clock.
    async fn write_until_confirmed(self, write: Result<Write>, timeout: Duration) -> Result<()> {
        let session = self.session()?;
        let write = write?;
        let deadline = after(timeout);
        let mut clock_to_beat = 0;
        for _ in 0..=REWRITES {
            let attempt =
                || match session.write_confirmed(write.view().draft(), clock_to_beat, deadline)? {
                    WriteOutcome::Sent(sent) => Ok(Poll::Ready(sent)),
                    WriteOutcome::AwaitsClock => Ok(Poll::Pending),
                    WriteOutcome::RingFull(_) if Instant::now() < deadline => Ok(Poll::Pending),
                    WriteOutcome::RingFull(broker) => Err(no_room_error(broker)),
                    WriteOutcome::NoBroker => Err(self.no_broker_error()),
                };
            let (sequence, mut answer) = self.retry_until_room(attempt).await?;
            // The future is only borrowed, since dropping it may clear what `is_last_write` reads.
            match (&mut answer).await? {
                // Writing again must not undo a later write of this client.
                Answer::Confirmed { lost_to: Some(clock) }
                    if session.is_last_write(write.view().topic(), sequence) =>
                {
                    clock_to_beat = clock;
                }
                Answer::Confirmed { .. } => return Ok(()),
                failure => return Err(session.error_for(failure)),
            }
        }
        Err(session.keeps_losing_error())
    }
}

/// Blocks on a future that keeps its own deadline.
fn wait<T>(future: impl Future<Output = T>) -> T {
    block_on(future, Duration::MAX).expect("there is no timeout")
}
