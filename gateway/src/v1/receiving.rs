//! The task that takes an inbox to a stream, and ends the worker with that stream.

use std::sync::Arc;
use std::time::Duration;

use nearwire::{Error, Inbox, Reason};
use tokio::time::{sleep, timeout};
use tonic::Status;
use tonic::codegen::BoxStream;

use super::handles::Handle;
use super::sending::Sending;
use super::{Answer, messages};
use crate::backlog::{self, Writer};
use crate::context::Context;
use crate::proto::v1::Event;
use crate::proto::v1::reply_request::Answer::Refusal;
use crate::status;

/// How long the refusal of a call that cannot be passed on may wait for its worker's turn.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(1);

/// After a receive has failed for lack of descriptors.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(500);

pub(super) enum Role {
    /// Receives at its client's pace, so that senders meet back-pressure and nothing is dropped.
    Worker(Arc<Handle>),
    /// Receives whatever its client does: to hold a publisher up would delay every other subscriber.
    Subscriber(Sending),
    /// Ends after one ending.
    Monitor(Sending),
}

pub(super) fn receive(
    context: &Arc<Context>,
    mut inbox: Inbox,
    role: Role,
    ready: Event,
) -> Answer<BoxStream<Event>> {
    let ((writer, reader), shutdown) =
        (backlog::open(context.backlog_bytes), context.shutdown.clone());
    context.tasks.spawn(async move {
        let mut role = role;
        let closing = match &role {
            Role::Worker(handle) => handle.closing.clone(),
            _ => Default::default(),
        };
        let (outcome, reason) = tokio::select! {
            biased;
            () = shutdown.cancelled() => (Err(status::shutting_down()), Some(Reason::Shutdown)),
            () = closing.cancelled() => (Ok(()), Some(Reason::Normal)),
            () = writer.abandoned() => (Ok(()), Some(Reason::Died)),
            outcome = pass_on(&mut inbox, &mut role, &writer) => match outcome {
                Ok(()) => (Ok(()), None),
                Err(exit @ Error::Exited(_)) => (Err(status::of(exit)), None),
                Err(error) => {
                    let reason = Reason::Failed(error.to_string());
                    (Err::<(), Status>(status::of(error)), Some(reason))
                }
            },
        };
        match role {
            Role::Worker(handle) => handle.end(inbox, reason).await,
            Role::Subscriber(sending) | Role::Monitor(sending) => drop((sending, inbox)),
        }
        writer.finish(outcome);
    });
    super::stream(reader, Some(ready), messages::missed)
}

async fn pass_on(inbox: &mut Inbox, role: &mut Role, writer: &Writer) -> nearwire::Result<()> {
    let is_paced = !matches!(role, Role::Subscriber(_));
    let tell = |event| if is_paced { writer.push(&event) } else { writer.overwrite(&event) };
    loop {
        if is_paced {
            writer.room().await;
        }
        let received = inbox.recv_async().await;
        match received
            .map(|message| messages::received(&message).map_err(|text| (text, message.caller())))
        {
            Ok(Ok(event)) => tell(event),
            Ok(Err((text, caller))) => {
                tell(messages::notice(text.clone(), 1));
                if let (Role::Worker(handle), Some(caller)) = (&*role, caller) {
                    let _ = timeout(REFUSAL_PATIENCE, handle.answer(caller, Refusal(text))).await;
                }
            }
            Err(Error::Ending(ending)) => {
                tell(messages::ending(&ending));
                if let Role::Monitor(_) = role {
                    return Ok(());
                }
            }
            Err(notice) if notice.is_notice() => {
                let missed = match notice {
                    Error::Missed { count, .. } => count,
                    Error::Skipped { .. } => 1,
                    _ => 0,
                };
                tell(messages::notice(notice.to_string(), missed));
                if let Error::OutOfDescriptors { .. } = notice {
                    sleep(SHORTAGE_PAUSE).await;
                }
            }
            Err(error) => return Err(error),
        }
    }
}
