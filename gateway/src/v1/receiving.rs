//! The task that takes an inbox to a stream, and ends the worker with that stream.

use std::future::pending;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use nearwire::{Error, Inbox, Message, Reason};
use tokio::time::{sleep, timeout};
use tonic::Status;
use tonic::codegen::BoxStream;

use super::handles::Handle;
use super::sending::Sending;
use super::unfinished::Unfinished;
use super::{Answer, messages};
use crate::backlog::{Overflow, Writer};
use crate::context::{Context, EventLimit};
use crate::proto::v1::Event;
use crate::proto::v1::reply_request::Answer::Refusal;
use crate::status;
use crate::types::Types;

/// How long the refusal of a call that cannot be passed on may wait for its worker's turn.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(1);

/// After a receive has failed for lack of descriptors.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(500);

pub(super) enum Role {
    /// Receives at its client's pace, so that senders meet back-pressure and nothing is dropped.
    Worker(Arc<Handle>),
    /// Receives whatever its client does: to hold a publisher up would delay every other subscriber. With a depth, only
    /// the newest so many messages wait for the client.
    Subscriber { sending: Sending, depth: Option<NonZeroU32> },
    /// Receives a message only once its client has taken the last. Until then newer ones replace those that wait in its
    /// publishers' tables, which holds no one up.
    LatestSubscriber(Sending),
    /// Ends after one ending.
    Monitor(Sending),
}

pub(super) fn receive(
    context: &Arc<Context>,
    mut inbox: Inbox,
    role: Role,
    ready: Event,
    limit: EventLimit,
) -> Answer<BoxStream<Event>> {
    let (writer, mut reader) = context.backlogs.open(match role {
        Role::Subscriber { .. } => Overflow::Overwrite,
        Role::Worker(_) | Role::LatestSubscriber(_) | Role::Monitor(_) => Overflow::Wait,
    });
    let depth = match role {
        Role::Subscriber { depth, .. } => depth,
        Role::Worker(_) | Role::LatestSubscriber(_) | Role::Monitor(_) => None,
    };
    let takes_latest = matches!(role, Role::LatestSubscriber(_));
    if depth.is_some() || takes_latest {
        reader.write_nothing_ahead();
    }
    let (shutdown, types) = (context.shutdown.clone(), context.types.clone());
    context.tasks.spawn(async move {
        let handle = match &role {
            Role::Worker(handle) => Some(&**handle),
            Role::Subscriber { .. } | Role::LatestSubscriber(_) | Role::Monitor(_) => None,
        };
        let ends_at_ending = matches!(role, Role::Monitor(_));
        let stream = Stream {
            writer: &writer,
            types: &types,
            limit,
            depth,
            takes_latest,
            handle,
            ends_at_ending,
        };
        let closing = handle.map(|handle| handle.closing.clone()).unwrap_or_default();
        let (outcome, reason) = tokio::select! {
            biased;
            () = shutdown.cancelled() => (Err(status::shutting_down()), Some(Reason::Shutdown)),
            () = closing.cancelled() => (Ok(()), Some(Reason::Normal)),
            () = writer.abandoned() => (Ok(()), Some(Reason::Died)),
            outcome = stream.pass_on(&mut inbox) => match outcome {
                Ok(outcome) => (outcome, None),
                Err(exit @ Error::Exited(_)) => (Err(status::of(exit)), None),
                Err(error) => {
                    let reason = Reason::Failed(error.to_string());
                    (Err::<(), Status>(status::of(error)), Some(reason))
                }
            },
        };
        match role {
            Role::Worker(handle) => handle.end(inbox, reason).await,
            Role::Subscriber { sending, .. }
            | Role::LatestSubscriber(sending)
            | Role::Monitor(sending) => drop((sending, inbox)),
        }
        writer.finish(outcome);
    });
    super::stream(reader, Some(ready), messages::missed)
}

/// What the client is told as its stream ends.
type End = Result<(), Status>;

/// Where an inbox's messages go.
struct Stream<'a> {
    writer: &'a Writer,
    types: &'a Types,
    limit: EventLimit,
    depth: Option<NonZeroU32>,
    takes_latest: bool,
    /// Without one, the client has no way to finish a message or to answer a call.
    handle: Option<&'a Handle>,
    ends_at_ending: bool,
}

impl Stream<'_> {
    fn unfinished(&self) -> Option<&Unfinished> {
        self.handle.map(|handle| &handle.unfinished)
    }

    /// Gives how the stream ends, unless a receive fails.
    async fn pass_on(&self, inbox: &mut Inbox) -> nearwire::Result<End> {
        loop {
            if let Some(unfinished) = self.unfinished() {
                unfinished.hand_in(inbox);
            }
            let is_full = self.unfinished().is_some_and(Unfinished::is_full);
            let next = async {
                if self.takes_latest {
                    self.writer.emptied().await;
                } else {
                    self.writer.room().await;
                }
                inbox.recv_async().await
            };
            let received = tokio::select! {
                biased;
                () = self.finishing() => continue,
                received = next, if !is_full => received,
            };
            match received {
                Ok(message) => {
                    if let Err(cause) = self.pass_message(message).await {
                        return Ok(Err(cause));
                    }
                }
                Err(Error::Ending(ending)) => {
                    self.writer.push(&messages::ending(&ending));
                    if self.ends_at_ending {
                        return Ok(Ok(()));
                    }
                }
                Err(notice) if notice.is_notice() => self.pass_notice(notice).await,
                Err(error) => return Err(error),
            }
        }
    }

    /// Returns when the client may have finished messages.
    async fn finishing(&self) {
        match self.unfinished() {
            Some(unfinished) => unfinished.due().await,
            None => pending().await,
        }
    }

    /// Fails for a queue's message that the client cannot take, since only the member's end frees that for another.
    async fn pass_message(&self, mut message: Message<'_>) -> Result<(), Status> {
        // Wherever this receipt is dropped, the message stays unfinished for good. A publisher heeds that only in a queue.
        let receipt =
            (message.group().is_none() || message.is_from_queue()).then(|| message.hold());
        self.writer.memory_for(messages::size_bytes(&message)).await;
        let place = self.unfinished().map(Unfinished::next_place).unwrap_or_default();
        let event = messages::received(&message, place, self.types);
        let cause = match event.and_then(|event| self.limit.check(&event).map(|()| event)) {
            Ok(event) => {
                if let (Some(unfinished), Some(receipt)) = (self.unfinished(), receipt) {
                    unfinished.add(receipt);
                }
                match self.depth {
                    Some(depth) => self.writer.push_within(&event, depth),
                    None => self.writer.push(&event),
                }
                return Ok(());
            }
            Err(cause) if message.is_from_queue() => {
                // The client may first finish what it has, so that the end counts against this message alone.
                while self.unfinished().is_some_and(|unfinished| !unfinished.is_empty()) {
                    self.finishing().await;
                }
                return Err(cause);
            }
            Err(cause) => cause,
        };

        let (sender, caller) = (message.sender().to_string(), message.caller());
        drop(message);
        let text = format!("left out a message from {sender:?}: {}", cause.message());
        tracing::warn!("{text}");
        self.writer.push(&messages::notice(text.clone(), 1));
        if let (Some(handle), Some(caller)) = (self.handle, caller) {
            let _ = timeout(REFUSAL_PATIENCE, handle.answer(caller, Refusal(text))).await;
        }
        Ok(())
    }

    async fn pass_notice(&self, notice: Error) {
        let missed = match notice {
            Error::Missed { count, .. } => count,
            Error::Skipped { .. } => 1,
            _ => 0,
        };
        self.writer.push(&messages::notice(notice.to_string(), missed));
        if let Error::OutOfDescriptors { .. } = notice {
            sleep(SHORTAGE_PAUSE).await;
        }
    }
}
