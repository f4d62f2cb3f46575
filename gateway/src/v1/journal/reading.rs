//! The task that takes a journal's entries to a stream, at its client's pace.
//!
//! Nothing in gRPC tells a server what its client has read. So the reader holds all entries, and only `FinishEntries`
//! moves its cursor.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use nearwire::Error;
use nearwire::journal::{Entry, Reader, Start};
use parking_lot::Mutex;
use prost::Message as _;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use tonic::Status;
use tonic::codegen::BoxStream;
use uuid::Uuid;

use crate::backlog::{Overflow, Writer};
use crate::context::{Context, EventLimit};
use crate::limits::JOURNAL_PATIENCE;
use crate::proto::v1::journal_event::{self as event, Kind};
use crate::proto::v1::{
    FinishEntriesRequest, JournalEvent, ReadJournalRequest, read_journal_request,
};
use crate::status;
use crate::types::Types;
use crate::v1::{Answer, messages, stream};

/// How often a stream that has had its last entry looks for the journal's word that no gap follows.
const END_INTERVAL: Duration = Duration::from_millis(2);

/// The tasks of the streams that have a cursor, by their handles.
#[derive(Default)]
pub(in crate::v1) struct Readers(Mutex<HashMap<Uuid, mpsc::Sender<Finishing>>>);

struct Finishing {
    request: FinishEntriesRequest,
    answer: oneshot::Sender<Result<(), Status>>,
}

impl From<Kind> for JournalEvent {
    fn from(kind: Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

fn start_of(request: &ReadJournalRequest) -> Start {
    match request.start {
        None | Some(read_journal_request::Start::FromEnd(false)) => Start::Beginning,
        Some(read_journal_request::Start::FromEnd(true)) => Start::End,
        Some(read_journal_request::Start::Position(position)) => Start::Position(position),
        Some(read_journal_request::Start::TimeNs(time_ns)) => {
            Start::Time(SystemTime::UNIX_EPOCH + Duration::from_nanos(time_ns))
        }
    }
}

impl Readers {
    pub(in crate::v1) async fn read(
        self: &Arc<Self>,
        context: &Context,
        request: ReadJournalRequest,
        limit: EventLimit,
    ) -> Answer<BoxStream<JournalEvent>> {
        let (place, has_cursor) = (context.workers.take()?, !request.cursor.is_empty());
        let patience = super::patience(&context.domain, &request.journal, request.wait)?;
        let mut builder =
            Reader::builder(&context.domain, &request.journal).start(start_of(&request));
        if has_cursor {
            builder = builder.cursor(request.cursor);
        }
        let mut reader = super::open(builder.prepare().map_err(status::of)?, patience).await?;
        reader.hold();

        let (token, (finisher, finishings)) = (Uuid::new_v4(), mpsc::channel(1));
        let (position, end) = (reader.position(), reader.end_at_opening());
        let mut ready = event::Ready { position, end, handle: Bytes::new() };
        if has_cursor {
            ready.handle = Bytes::copy_from_slice(token.as_bytes());
            self.0.lock().insert(token, finisher);
        }
        let (backlog, events) = context.backlogs.open(Overflow::Wait);
        let mut reading = Reading {
            reader,
            backlog: backlog.clone(),
            types: context.types.clone(),
            limit,
            follows: request.follow,
            has_cursor,
            has_caught_up: false,
            waiting: None,
            entries_end: position,
            finished_end: position,
        };
        let (readers, shutdown) = (self.clone(), context.shutdown.clone());
        context.tasks.spawn(async move {
            let outcome = tokio::select! {
                biased;
                () = shutdown.cancelled() => Err(status::shutting_down()),
                () = backlog.abandoned() => Ok(()),
                outcome = reading.serve(finishings) => outcome,
            };
            readers.0.lock().remove(&token);
            drop((reading, place));
            backlog.finish(outcome);
        });
        stream(events, Some(Kind::Ready(ready).into()), |_| unreachable!("nothing is overwritten"))
    }

    pub(in crate::v1) async fn finish(&self, request: FinishEntriesRequest) -> Result<(), Status> {
        let unknown = || {
            Status::not_found(
                "no reader has this handle: it comes from a ReadJournal with a cursor, and ends with that stream",
            )
        };
        let token = Uuid::from_slice(&request.handle).map_err(|_| unknown())?;
        let finisher = self.0.lock().get(&token).cloned().ok_or_else(unknown)?;
        let (answer, answered) = oneshot::channel();
        finisher.send(Finishing { request, answer }).await.map_err(|_| unknown())?;
        answered.await.map_err(|_| unknown())?
    }
}

struct Reading {
    reader: Reader,
    backlog: Writer,
    types: Arc<Types>,
    limit: EventLimit,
    follows: bool,
    has_cursor: bool,
    has_caught_up: bool,
    /// The next event, while there is no memory for it in the backlog.
    waiting: Option<JournalEvent>,
    /// The position after the last entry that was read, even if that was left out.
    entries_end: u64,
    /// The position after the last that the client has finished.
    finished_end: u64,
}

impl Reading {
    async fn serve(&mut self, mut finishings: mpsc::Receiver<Finishing>) -> Result<(), Status> {
        loop {
            let has_more = self.follows || !self.has_caught_up || self.waiting.is_some();
            if !has_more && (!self.has_cursor || self.finished_end >= self.entries_end) {
                return self.save_cursor().await;
            }
            tokio::select! {
                biased;
                Some(Finishing { request, answer }) = finishings.recv() => {
                    // The client may have given up on the answer.
                    let _ = answer.send(self.finish(&request).await);
                }
                outcome = self.pass_on_next(), if has_more => outcome?,
            }
        }
    }

    /// Cancelling it loses nothing.
    async fn pass_on_next(&mut self) -> Result<(), Status> {
        if self.waiting.is_none() {
            self.backlog.room().await;
            self.waiting = Some(self.receive().await?);
        }
        if let Some(event) = &self.waiting {
            self.backlog.memory_for(event.encoded_len()).await;
            self.backlog.push(event);
        }
        self.waiting = None;
        Ok(())
    }

    async fn receive(&mut self) -> Result<JournalEvent, Status> {
        if !self.has_caught_up && self.reader.position() >= self.reader.end_at_opening() {
            return self.catch_up().await;
        }
        match self.reader.recv_async().await {
            Ok(entry) => {
                let position = entry.position();
                self.entries_end = position + 1;
                Ok(copy(&entry, &self.types, self.limit).unwrap_or_else(|cause| {
                    Kind::LeftOut(event::LeftOut { position, text: cause.message().into() }).into()
                }))
            }
            Err(error) => notice(error),
        }
    }

    /// Gives the gaps that follow the last entry, one a call, and then `caught_up`.
    async fn catch_up(&mut self) -> Result<JournalEvent, Status> {
        loop {
            match self.reader.recv_until_end(Duration::ZERO) {
                Ok(_) => break,
                Err(Error::TimedOut { .. }) => {}
                Err(error) if error.is_gone() => {}
                Err(error) => return notice(error),
            }
            sleep(END_INTERVAL).await;
        }
        self.has_caught_up = true;
        Ok(Kind::CaughtUp(event::CaughtUp {}).into())
    }

    async fn finish(&mut self, request: &FinishEntriesRequest) -> Result<(), Status> {
        let (position, next) = (request.position, self.reader.position());
        if position >= next {
            return Err(Status::invalid_argument(format!(
                "this stream has not had the position {position}: its next is {next}"
            )));
        }
        self.reader.finish_before(position + 1).map_err(status::of)?;
        self.finished_end = self.finished_end.max(position + 1);
        if request.save {
            self.save_cursor().await?;
        }
        Ok(())
    }

    async fn save_cursor(&mut self) -> Result<(), Status> {
        self.reader.save_cursor_async(JOURNAL_PATIENCE).await.map_err(|error| {
            // NOT_FOUND would seem to be about the handle.
            if error.is_gone() {
                return Status::unavailable(format!("the cursor is not saved yet: {error}"));
            }
            status::of(error)
        })
    }
}

/// The event for a reader's notice. Any other error ends the stream.
fn notice(error: Error) -> Result<JournalEvent, Status> {
    match error {
        Error::Removed { first, next, .. } => {
            Ok(Kind::Removed(event::Removed { first, next }).into())
        }
        Error::Gap { group, count, from_ns, to_ns, .. } => {
            Ok(Kind::Gap(event::Gap { group: group.into(), count, from_ns, to_ns }).into())
        }
        error => Err(status::of(error)),
    }
}

/// Fails if the client cannot take the entry.
fn copy(entry: &Entry<'_>, types: &Types, limit: EventLimit) -> Result<JournalEvent, Status> {
    let event = Kind::Entry(messages::entry(entry, types)?).into();
    limit.check(&event).map(|()| event)
}
