//! The task that takes a stream of appends to a journal, and tells its client how far they are confirmed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use bytes::Bytes;
use nearwire::journal::{Appended, Writer};
use prost::Message as _;
use tokio::sync::watch;
use tonic::codegen::BoxStream;
use tonic::{Status, Streaming};

use crate::context::Context;
use crate::memory::{Budget, Charge};
use crate::proto::v1::{AppendEvent, AppendRequest};
use crate::streaming::{self, encode};
use crate::v1::Answer;
use crate::v1::handles::{Acting, Turn};
use crate::v1::sending::Sending;
use crate::{admission, status};

/// A stream's next request waits while so much is unconfirmed.
const MOST_BYTES_UNDER_WAY: usize = 4 << 20;

/// What an append takes besides its bytes: its places in the writer and here, and the allocator's share.
const OVERHEAD_BYTES: usize = 256;

pub(in crate::v1) async fn append(
    context: &Arc<Context>,
    mut acting: Acting<'_>,
    mut requests: Streaming<AppendRequest>,
) -> Answer<BoxStream<AppendEvent>> {
    let none = || Status::invalid_argument("the first request must name the journal");
    let first = requests.message().await?.ok_or_else(none)?;
    let (inbox, mut own) = Sending::open(context, "")?;
    own.unread = Some(inbox);
    let begin = |sending: &Sending| {
        let patience = super::patience(sending.outbox.domain(), &first.journal, first.wait)?;
        Ok((Writer::builder(&sending.outbox, &first.journal), patience))
    };
    let (mut builder, patience) = if first.handle.is_empty() {
        begin(&own)?
    } else {
        acting.run(&first.handle, |sending: Turn| async move { begin(&sending) }).await?
    };
    if !first.writer.is_empty() {
        builder = builder.name(&first.writer);
    }
    let mut writer = super::open(builder.prepare().map_err(status::of)?, patience).await?;
    let at_opening = writer.confirmed().map_err(status::of)?;

    // Only the latest number waits for the client, so one that reads nothing until it has sent all holds nothing up.
    let (confirmed, mut confirmations) = watch::channel(at_opening);
    // A part of the first request would keep the memory of all of it.
    let handle = Bytes::copy_from_slice(&first.handle);
    let mut appending = Appending {
        writer,
        own,
        opening: AppendRequest { message: None, handle, ..first.clone() },
        last_number: at_opening,
        under_way: VecDeque::new(),
        under_way_bytes: 0,
        budget: context.requests_budget.clone(),
        confirmed: confirmed.clone(),
    };
    let shutdown = context.shutdown.clone();
    let task = context.tasks.spawn(async move {
        tokio::select! {
            biased;
            () = shutdown.cancelled() => Err(status::shutting_down()),
            () = confirmed.closed() => Ok(()),
            outcome = appending.serve(first, requests) => outcome,
        }
    });
    Ok(streaming::respond(try_stream! {
        yield encode(&AppendEvent { confirmed: at_opening });
        while confirmations.changed().await.is_ok() {
            let confirmed = *confirmations.borrow_and_update();
            yield encode(&AppendEvent { confirmed });
        }
        task.await.map_err(|_| status::shutting_down())??;
    }))
}

struct Appending {
    writer: Writer,
    /// The worker that allocates the blobs. It is the sender too, unless the client gave a handle.
    own: Sending,
    /// The first request, without its message.
    opening: AppendRequest,
    last_number: u64,
    under_way: VecDeque<UnderWay>,
    under_way_bytes: usize,
    budget: Arc<Budget>,
    confirmed: watch::Sender<u64>,
}

struct UnderWay {
    appended: Appended,
    bytes: usize,
    _charge: Charge,
}

impl Appending {
    /// Returns once all that was appended is confirmed, also if a later request has failed.
    async fn serve(
        &mut self,
        first: AppendRequest,
        requests: Streaming<AppendRequest>,
    ) -> Result<(), Status> {
        let outcome = self.append_all(first, requests).await;
        while !self.under_way.is_empty() {
            self.confirm_oldest().await?;
        }
        outcome
    }

    async fn append_all(
        &mut self,
        first: AppendRequest,
        mut requests: Streaming<AppendRequest>,
    ) -> Result<(), Status> {
        if first.message.is_some() {
            self.append(first).await?;
        }
        loop {
            // A stream with nothing under way may always go on, so none waits for another's journal.
            let is_idle = self.under_way.is_empty();
            let has_room = self.under_way_bytes < MOST_BYTES_UNDER_WAY && self.budget.has_room(1);
            tokio::select! {
                biased;
                outcome = self.confirm_oldest(), if !is_idle => outcome?,
                request = requests.message(), if is_idle || has_room => {
                    match request.map_err(admission::refitted)? {
                        Some(request) => self.append(request).await?,
                        None => return Ok(()),
                    }
                }
            }
        }
    }

    async fn append(&mut self, request: AppendRequest) -> Result<(), Status> {
        self.check_same_opening(&request)?;
        let none = || Status::invalid_argument("only the first request may lack a message");
        let (message, next_number) = (request.message.ok_or_else(none)?, self.last_number + 1);
        if request.number > next_number {
            return Err(Status::failed_precondition(format!(
                "the append number {} would leave a hole: this writer's next is {next_number}",
                request.number
            )));
        }
        if (1..next_number).contains(&request.number) {
            return Ok(());
        }
        let declared = message.declared(&self.own.types)?;
        let (envelope, pool) = (message.envelope(declared.as_ref())?, self.own.outbox.pool());
        let blobs = message.share_blobs(&pool).await?;
        let appended = self.writer.append_async(envelope.blobs(&blobs), &message.payload).await;
        let (appended, bytes) =
            (appended.map_err(status::of)?, message.encoded_len() + OVERHEAD_BYTES);
        self.under_way.push_back(UnderWay { appended, bytes, _charge: self.budget.charge(bytes) });
        self.under_way_bytes += bytes;
        self.last_number = appended.number();
        Ok(())
    }

    fn check_same_opening(&self, request: &AppendRequest) -> Result<(), Status> {
        let is_same = |given: &[u8], first: &[u8]| given.is_empty() || given == first;
        if is_same(request.journal.as_bytes(), self.opening.journal.as_bytes())
            && is_same(request.writer.as_bytes(), self.opening.writer.as_bytes())
            && is_same(&request.handle, &self.opening.handle)
        {
            return Ok(());
        }
        Err(Status::invalid_argument(
            "a stream keeps the journal, the writer and the handle of its first request",
        ))
    }

    /// Waits for the oldest append, and tells the client of all that are confirmed by then. Cancelling it changes nothing.
    async fn confirm_oldest(&mut self) -> Result<(), Status> {
        let oldest = self.under_way.front().expect("the caller has looked").appended;
        self.writer.wait_async(oldest, Duration::MAX).await.map_err(status::of)?;
        let mut last = oldest;
        let outcome = loop {
            let done = self.under_way.pop_front().expect("it has just been confirmed");
            self.under_way_bytes -= done.bytes;
            let Some(next) = self.under_way.front() else { break Ok(()) };
            // A refusal is reported only once, so it must end the stream here, or a later append could overtake.
            match self.writer.is_confirmed(next.appended) {
                Ok(true) => last = next.appended,
                Ok(false) => break Ok(()),
                Err(error) => break Err(status::of(error)),
            }
        };
        self.confirmed.send_replace(last.number());
        outcome
    }
}
