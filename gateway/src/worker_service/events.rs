//! Takes the state client's events to every `WaitForEvent` stream.
//!
//! An `Event` has no way to say that others are missing. So a stream never has a gap: where one would
//! be, it ends with RCPTeardown and DATA_LOSS, whose text says what was lost.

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
use tonic::Status;
use tonic::codegen::BoxStream;

use crate::backlog::{self, Next, Writer};
use crate::context::{Context, value_of};
use crate::proto::worker_service::event::{Payload, Type};
use crate::proto::worker_service::{ConfigEvent, Event, SeqNum, Topic, TopicEvent, topic};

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

#[derive(Default)]
struct Audience {
    streams: HashMap<u64, Writer>,
    last_stream: u64,
    /// While the client is started.
    started_as: Option<ConfigEvent>,
    is_syncing: bool,
}

impl Events {
    pub(super) fn start(context: &Arc<Context>, client: &Client) -> Arc<Self> {
        let events = Arc::new(Self {
            context: context.clone(),
            client: client.clone(),
            audience: Mutex::default(),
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

    pub(super) fn listen(self: &Arc<Self>, lifetime: Duration) -> BoxStream<Event> {
        let (writer, mut reader) = backlog::open(self.context.backlog_bytes);
        let (events, audience) = (self.clone(), &mut *self.audience.lock());
        let number = audience.last_stream + 1;
        audience.last_stream = number;
        audience.streams.insert(number, writer.clone());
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
        Box::pin(try_stream! {
            yield event(Type::RcpSetup, None);
            let outcome = loop {
                match reader.next().await {
                    Next::Event(event) => yield event,
                    Next::Missed(_) => unreachable!("nothing is overwritten"),
                    Next::End(outcome) => break outcome,
                }
            };
            yield event(Type::RcpTeardown, None);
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
        let mut read = self.streams.values().filter(|stream| stream.is_read(PATIENCE)).peekable();
        read.peek().is_some() && !read.any(Writer::has_room)
    }

    fn take(&mut self, event: &state::Event) {
        use state::Event as Theirs;
        match event {
            Theirs::Started => self.tell_configuration(Type::Started),
            Theirs::Online => self.tell(Type::Online, None),
            Theirs::Offline => self.tell(Type::Offline, None),
            Theirs::Stopped => self.tell(Type::Stopped, None),
            Theirs::Update(update) | Theirs::CatchUp(update) => {
                self.tell_topic(Type::Delivery, update)
            }
            Theirs::SyncRequest => {
                if !std::mem::replace(&mut self.is_syncing, true) {
                    self.tell(Type::SyncDownloadOn, None);
                }
                self.tell_configuration(Type::SyncRequest);
            }
            Theirs::SyncBegin { .. } => self.tell(Type::SyncBegin, None),
            Theirs::SyncElement(update) if update.kind() == Kind::State => {
                self.tell_topic(Type::SyncElement, update);
            }
            Theirs::SyncSuccess => self.end_sync(Type::SyncSuccess),
            Theirs::SyncError => self.end_sync(Type::SyncError),
            Theirs::FellBehind => {
                self.lose("the worker fell too far behind its broker, and lost updates: open another stream, and sync");
            }
            Theirs::Refused { sequence, problem } => {
                tracing::warn!(
                    "a broker refused the dispatched topic number {sequence}: {problem:?}"
                );
            }
            _ => {}
        }
    }

    fn end_sync(&mut self, outcome: Type) {
        self.is_syncing = false;
        self.tell(outcome, None);
        self.tell(Type::SyncDownloadOff, None);
    }

    fn tell_configuration(&self, what: Type) {
        self.tell(what, self.started_as.clone().map(Payload::ConfigEvent));
    }

    fn tell_topic(&self, what: Type, update: &Update) {
        let name = Bytes::copy_from_slice(update.topic());
        let data = match value_of(update) {
            Ok(data) => data,
            Err(cause) => {
                return self.lose(&format!(
                    "lost the topic \"{}\": {}",
                    name.escape_ascii(),
                    cause.message()
                ));
            }
        };
        // A deletion does what an empty event does.
        let kind =
            if update.kind() == Kind::State { topic::Type::State } else { topic::Type::Event };
        let told = TopicEvent {
            seqn: Some(SeqNum { value: update.sequence() }),
            broker: Some(update.broker().into()),
            worker: Some(update.writer().into()),
            topic: Some(Topic { name, data, r#type: kind.into() }),
        };
        self.tell(what, Some(Payload::TopicEvent(told)));
    }

    fn tell(&self, what: Type, payload: Option<Payload>) {
        let encoded = backlog::encode(&event(what, payload));
        self.streams.values().for_each(|stream| stream.push_or_cut(&encoded));
    }

    fn lose(&self, loss: &str) {
        tracing::warn!("{loss}");
        self.streams.values().for_each(|stream| stream.finish(Err(Status::data_loss(loss))));
    }
}
