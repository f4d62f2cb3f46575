//! Takes the state client's events to every `WaitForEvent` stream.
//!
//! An `Event` has no way to say that others are missing. So a stream that falls behind ends with RCPTeardown
//! and DATA_LOSS, whose text says what was lost. A value that cannot be passed on would end each later stream
//! too, so that is told as a SyncError, and the stream goes on.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use bytes::Bytes;
use nearwire::state::{self, Client, Kind, Update};
use parking_lot::Mutex;
use tokio::task::coop::consume_budget;
use tokio::time::sleep;
use tonic::codegen::BoxStream;
use tonic::{Response, Status};

use crate::backlog::{Backlogs, Next, Overflow, Writer};
use crate::context::{Context, EventLimit, value_of};
use crate::proto::worker_service::event::{Payload, Type};
use crate::proto::worker_service::{ConfigEvent, Event, SeqNum, Topic, TopicEvent, topic};
use crate::streaming::{self, encode};

/// Events are taken at the pace of the fastest stream, so that a snapshot or a burst may be larger than
/// a backlog. One that reads nothing for so long sets the pace no more.
const PATIENCE: Duration = Duration::from_secs(5);

/// How often it looks whether a stream has room again.
const NAP: Duration = Duration::from_millis(2);

pub(super) struct Events {
    context: Arc<Context>,
    client: Client,
    /// Events leave the client only under this lock, and so reach all streams in one order.
    audience: Mutex<Audience>,
}

struct Audience {
    backlogs: Arc<Backlogs>,
    streams: HashMap<u64, Stream>,
    last_stream: u64,
    /// While the client is started.
    started_as: Option<ConfigEvent>,
    is_syncing: bool,
}

struct Stream {
    writer: Writer,
    limit: EventLimit,
    /// The first topic that was left out during the current sync, without its value.
    left_out: Option<Payload>,
}

impl Events {
    pub(super) fn start(context: &Arc<Context>, client: &Client) -> Arc<Self> {
        let events = Arc::new(Self {
            context: context.clone(),
            client: client.clone(),
            audience: Mutex::new(Audience {
                backlogs: context.backlogs.clone(),
                streams: HashMap::new(),
                last_stream: 0,
                started_as: None,
                is_syncing: false,
            }),
        });
        let its = events.clone();
        context.tasks.spawn(async move {
            its.context.shutdown.run_until_cancelled(its.relay()).await;
            its.client.stop();
        });
        events
    }

    async fn relay(&self) {
        loop {
            let mut next = pin!(self.client.recv_async());
            poll_fn(|cx| {
                let mut audience = self.audience.lock();
                next.as_mut().poll(cx).map(|event| audience.take(&event))
            })
            .await;
            consume_budget().await;
            while self.audience.lock().is_busy() {
                sleep(NAP).await;
            }
        }
    }

    /// Started has been told when this returns. A second start does nothing.
    pub(super) fn start_client(&self, started_as: ConfigEvent) -> nearwire::Result<()> {
        let mut audience = self.audience.lock();
        if audience.started_as.is_none() {
            self.client.start()?;
            audience.started_as = Some(started_as);
            self.client.try_recv().inspect(|started| audience.take(started));
        }
        Ok(())
    }

    /// Tells all that the client had left, which is a few MiB at most.
    pub(super) fn stop_client(&self) {
        let mut audience = self.audience.lock();
        self.client.stop();
        while let Some(event) = self.client.try_recv() {
            audience.take(&event);
        }
        audience.started_as = None;
    }

    pub(super) fn listen(
        self: &Arc<Self>,
        lifetime: Duration,
        limit: EventLimit,
    ) -> Response<BoxStream<Event>> {
        let (writer, mut reader) = self.context.backlogs.open(Overflow::Cut);
        let (events, audience) = (self.clone(), &mut *self.audience.lock());
        let number = audience.last_stream + 1;
        audience.last_stream = number;
        audience.streams.insert(number, Stream { writer: writer.clone(), limit, left_out: None });
        tokio::spawn(async move {
            writer.finish(tokio::select! {
                () = sleep(lifetime) => Ok(()),
                () = writer.abandoned() => Ok(()),
                () = events.context.shutdown.cancelled() => {
                    Err(Status::cancelled("the gateway is shutting down"))
                }
            });
            events.audience.lock().streams.remove(&number);
        });
        streaming::respond(try_stream! {
            yield encode(&event(Type::RcpSetup, None));
            let outcome = loop {
                match reader.next().await {
                    Next::Events(events) => yield events,
                    Next::Missed(_) => unreachable!("nothing is overwritten"),
                    Next::End(outcome) => break outcome,
                }
            };
            yield encode(&event(Type::RcpTeardown, None));
            outcome?;
        })
    }
}

fn event(what: Type, payload: Option<Payload>) -> Event {
    Event { r#type: what.into(), payload }
}

impl Audience {
    /// Whether some streams are being read, and none of them has room.
    fn is_busy(&self) -> bool {
        let writers = self.streams.values().map(|stream| &stream.writer);
        let mut read = writers.filter(|writer| writer.is_read(PATIENCE)).peekable();
        read.peek().is_some() && !read.any(Writer::has_room)
    }

    fn take(&mut self, event: &state::Event) {
        use state::Event as Theirs;
        match event {
            Theirs::Started => self.tell_configuration(Type::Started),
            Theirs::Online => self.tell(Type::Online),
            Theirs::Offline => self.tell(Type::Offline),
            Theirs::Stopped => self.tell(Type::Stopped),
            Theirs::Update(update) | Theirs::CatchUp(update) => {
                self.tell_topic(Type::Delivery, update)
            }
            Theirs::SyncRequest => {
                if !std::mem::replace(&mut self.is_syncing, true) {
                    self.tell(Type::SyncDownloadOn);
                }
                self.tell_configuration(Type::SyncRequest);
            }
            Theirs::SyncBegin { .. } => self.tell(Type::SyncBegin),
            Theirs::SyncElement(update) if update.kind() == Kind::State => {
                self.tell_topic(Type::SyncElement, update);
            }
            Theirs::SyncSuccess => self.end_sync(Type::SyncSuccess),
            Theirs::SyncError => self.end_sync(Type::SyncError),
            Theirs::FellBehind => {
                self.lose("the worker fell too far behind its broker, and lost updates: open another stream, and sync");
            }
            _ => {}
        }
    }

    fn end_sync(&mut self, outcome: Type) {
        self.is_syncing = false;
        for stream in self.streams.values_mut() {
            let left_out = stream.left_out.take();
            let outcome = if left_out.is_some() { Type::SyncError } else { outcome };
            stream.writer.push(&event(outcome, left_out));
        }
        self.tell(Type::SyncDownloadOff);
    }

    fn tell_configuration(&self, what: Type) {
        let whole = event(what, self.started_as.clone().map(Payload::ConfigEvent));
        let encoded = self.backlogs.encode_lossy(&whole);
        for Stream { writer, limit, .. } in self.streams.values() {
            match limit.check(&whole) {
                Ok(()) => writer.push_encoded(encoded.clone()),
                Err(cause) => {
                    tracing::warn!("left out the worker's configuration: {}", cause.message());
                    writer.push(&event(what, None));
                }
            }
        }
    }

    fn tell_topic(&mut self, what: Type, update: &Update) {
        let whole = value_of(update).map(|data| event(what, Some(topic_event(update, data))));
        let mut encoded = None;
        for stream in self.streams.values_mut() {
            let fitting = whole.as_ref().map_err(Status::clone).and_then(|whole| {
                stream.limit.check(whole)?;
                Ok(encoded.get_or_insert_with(|| self.backlogs.encode_lossy(whole)).clone())
            });
            match fitting {
                Ok(encoded) => stream.writer.push_encoded(encoded),
                Err(cause) => stream.leave_out(update, &cause, self.is_syncing),
            }
        }
    }

    fn tell(&self, what: Type) {
        for stream in self.streams.values() {
            stream.writer.push(&event(what, None));
        }
    }

    fn lose(&self, loss: &str) {
        tracing::warn!("{loss}");
        for stream in self.streams.values() {
            stream.writer.finish(Err(Status::data_loss(loss)));
        }
    }
}

impl Stream {
    /// A client takes SyncError for the end of a sync, so during one it is told only at the end.
    fn leave_out(&mut self, update: &Update, cause: &Status, is_syncing: bool) {
        let name = update.topic().escape_ascii();
        tracing::warn!("left out the topic \"{name}\": {}", cause.message());
        let without_value = topic_event(update, Bytes::new());
        if is_syncing {
            self.left_out.get_or_insert(without_value);
        } else {
            self.writer.push(&event(Type::SyncError, Some(without_value)));
        }
    }
}

fn topic_event(update: &Update, data: Bytes) -> Payload {
    // A deletion does what an empty event does.
    let kind = if update.kind() == Kind::State { topic::Type::State } else { topic::Type::Event };
    let name = Bytes::copy_from_slice(update.topic());
    Payload::TopicEvent(TopicEvent {
        seqn: Some(SeqNum { value: update.sequence() }),
        broker: Some(update.broker().into()),
        worker: Some(update.writer().into()),
        topic: Some(Topic { name, data, r#type: kind.into() }),
    })
}
