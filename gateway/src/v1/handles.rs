//! The workers that clients have open, for other RPCs to act as.

use std::collections::HashMap;
use std::sync::Arc;

use nearwire::{Caller, Error, Inbox, Reason, StopHandle};
use parking_lot::Mutex;
use tokio::sync::{OwnedMappedMutexGuard, OwnedMutexGuard};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use uuid::Uuid;

use super::sending::Sending;
use super::unfinished::Unfinished;
use crate::context::Context;
use crate::proto::v1::reply_request::Answer;
use crate::status;

/// A token is random, since anyone can learn a worker's reference.
#[derive(Default)]
pub(super) struct Handles(Mutex<HashMap<Uuid, Arc<Handle>>>);

pub(super) struct Handle {
    token: Uuid,
    handles: Arc<Handles>,
    sending: Shared,
    stop: StopHandle,
    pub(super) unfinished: Unfinished,
    pub(super) closing: CancellationToken,
    ended: CancellationToken,
}

/// RPCs take turns at it. It is empty once the worker has ended.
type Shared = Arc<tokio::sync::Mutex<Option<Sending>>>;
pub(super) type Turn = OwnedMappedMutexGuard<Option<Sending>, Sending>;

async fn turn_at(sending: &Shared) -> Result<Turn, Status> {
    OwnedMutexGuard::try_map(sending.clone().lock_owned().await, Option::as_mut)
        .map_err(|_| unknown())
}

fn unknown() -> Status {
    Status::not_found("no worker has this handle: it comes from Open, and ends with that stream")
}

impl Handles {
    /// The caller must [end](Handle::end) it.
    pub(super) fn add(
        self: &Arc<Self>,
        sending: Sending,
        stop: StopHandle,
        unfinished: Unfinished,
    ) -> Arc<Handle> {
        let (token, sending) = (Uuid::new_v4(), Arc::new(Some(sending).into()));
        let (closing, ended) = Default::default();
        let handle = Arc::new(Handle {
            token,
            handles: self.clone(),
            sending,
            stop,
            unfinished,
            closing,
            ended,
        });
        self.0.lock().insert(token, handle.clone());
        handle
    }

    pub(super) fn find(&self, token: &[u8]) -> Result<Arc<Handle>, Status> {
        let token = Uuid::from_slice(token).map_err(|_| {
            Status::invalid_argument(format!(
                "a handle from Open has 16 bytes, not {}",
                token.len()
            ))
        })?;
        self.0.lock().get(&token).cloned().ok_or_else(unknown)
    }
}

impl Handle {
    pub(super) fn token(&self) -> &[u8] {
        self.token.as_bytes()
    }

    /// Asks the worker's task to end it, and waits for that.
    pub(super) async fn close(&self) {
        self.closing.cancel();
        self.ended.cancelled().await;
    }

    /// Ends the worker, and what is being done as it. With no reason, the runtime's own stands.
    pub(super) async fn end(&self, mut inbox: Inbox, reason: Option<Reason>) {
        self.handles.0.lock().remove(&self.token);
        // Nothing tells how far a client that has vanished had read, but it works in order. One that was in good health
        // has been ended by no message.
        let begun = match reason {
            Some(Reason::Normal | Reason::Shutdown) => 0,
            _ => 1,
        };
        self.unfinished.note_not_begun_after(begun, &mut inbox);
        // An answer waits on a thread, and all else in a future.
        self.stop.stop();
        self.closing.cancel();
        if let (Some(sending), Some(reason)) = (self.sending.lock().await.take(), reason) {
            sending.outbox.set_reason(reason);
        }
        self.unfinished.hand_in(&mut inbox);
        drop(inbox);
        self.ended.cancel();
    }

    pub(super) async fn answer(&self, caller: Caller, answer: Answer) -> Result<(), Status> {
        let mut sending = turn_at(&self.sending).await?;
        let blobs = match &answer {
            Answer::Reply(reply) => {
                let pool = reply.envelope(None).map(|_| sending.outbox.pool())?;
                reply.share_blobs(&pool).await?
            }
            Answer::Refusal(_) => Vec::new(),
        };
        // An answer has no async form, and may wait for room.
        let answered = spawn_blocking(move || {
            let answered = match &answer {
                Answer::Reply(reply) => {
                    let declared = reply.declared(&sending.types)?;
                    let envelope = reply.envelope(declared.as_ref())?.blobs(&blobs);
                    sending.outbox.reply(&caller, envelope, &reply.payload)
                }
                Answer::Refusal(problem) => sending.outbox.refuse(&caller, problem),
            };
            answered.map_err(status::of)
        });
        answered.await.map_err(|_| status::shutting_down())?
    }
}

/// Finds the worker that each request of one RPC acts as.
pub(super) struct Acting<'a> {
    context: &'a Context,
    handles: &'a Handles,
    /// For those with no handle. It is opened when first needed.
    own: Option<Shared>,
}

impl<'a> Acting<'a> {
    pub(super) fn new(context: &'a Context, handles: &'a Handles) -> Self {
        Self { context, handles, own: None }
    }

    /// Whether a request has come with no handle.
    pub(super) fn has_own(&self) -> bool {
        self.own.is_some()
    }

    /// Waits for the worker's turn, and does the work, unless the worker ends first.
    pub(super) async fn run<T, F>(
        &mut self,
        token: &[u8],
        work: impl FnOnce(Turn) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        if !token.is_empty() {
            let handle = self.handles.find(token)?;
            let work = async { work(turn_at(&handle.sending).await?).await };
            let done = handle.closing.run_until_cancelled(work).await;
            return done.unwrap_or_else(|| Err(status::of(Error::Stopped)));
        }
        let own = match &mut self.own {
            Some(own) => own,
            none => {
                let (inbox, mut sending) = Sending::open(self.context, "")?;
                sending.unread = Some(inbox);
                none.insert(Arc::new(Some(sending).into()))
            }
        };
        work(turn_at(own).await?).await
    }
}
