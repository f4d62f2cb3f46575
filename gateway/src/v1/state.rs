//! State, through the brokers of `--broker`.

use std::sync::Arc;

use bytes::Bytes;
use nearwire::limits::MAX_VALUE_BYTES;
use nearwire::state::{Client, ClientBuilder, Event, Kind, Update, Value};
use prost::Message;
use tokio::sync::OnceCell;
use tokio::task::coop::consume_budget;
use tonic::Status;

use crate::backlog::{Overflow, Reader};
use crate::context::{Context, EventLimit, value_of};
use crate::limits::{self, BROKER_PATIENCE};
use crate::proto::v1::state_event::Type;
use crate::proto::v1::{self as wire, StateEvent, update};
use crate::status;
use crate::types::Types;

pub(super) struct State {
    context: Arc<Context>,
    /// For all gets and writes. It probes its brokers, so it starts only when it is needed.
    shared: OnceCell<Client>,
}

impl State {
    pub(super) fn new(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), shared: OnceCell::new() }
    }

    fn builder(&self) -> ClientBuilder {
        self.context.state_client(&self.context.brokers)
    }

    async fn client(&self) -> Result<&Client, Status> {
        let client = self.shared.get_or_try_init(|| async { self.builder().start() });
        let client = client.await.map_err(status::of)?;
        // It has only news of its brokers, which no one wants.
        while client.try_recv().is_some() {}
        Ok(client)
    }

    pub(super) async fn get(&self, topic: &[u8]) -> Result<Option<wire::Update>, Status> {
        let found = self
            .client()
            .await?
            .get_async(topic, BROKER_PATIENCE)
            .await
            .map_err(status::of_state)?;
        found
            .map(|update| Ok(convert(&update, value_of(&update)?, &self.context.types)))
            .transpose()
    }

    pub(super) async fn set(&self, request: &wire::SetStateRequest) -> Result<(), Status> {
        let wire::SetStateRequest { topic, payload, r#type } = request;
        let declared = self.context.types.read_optional(r#type.as_ref())?;
        let value = declared.iter().fold(Value::from(payload), Value::payload_type);
        limits::check("bytes of value", payload.len(), MAX_VALUE_BYTES)?;
        self.client()
            .await?
            .set_async(topic, value, BROKER_PATIENCE)
            .await
            .map_err(status::of_state)
    }

    pub(super) async fn compare_and_set(
        &self,
        request: &wire::CompareAndSetStateRequest,
    ) -> Result<bool, Status> {
        let wire::CompareAndSetStateRequest { topic, expected, payload, r#type } = request;
        let declared = self.context.types.read_optional(r#type.as_ref())?;
        let value = declared.iter().fold(Value::from(payload), Value::payload_type);
        limits::check("bytes of value", payload.len(), MAX_VALUE_BYTES)?;
        self.client()
            .await?
            .compare_and_set_async(topic, expected.as_deref(), value, BROKER_PATIENCE)
            .await
            .map_err(status::of_state)
    }

    pub(super) async fn delete(&self, topic: &[u8]) -> Result<(), Status> {
        self.client().await?.delete_async(topic, BROKER_PATIENCE).await.map_err(status::of_state)
    }

    /// Each watch is a client of its own, read at its stream's pace. No broker waits for a slow one: it
    /// is told that it fell behind, and catches up.
    pub(super) fn watch(
        &self,
        request: &wire::WatchStateRequest,
        limit: EventLimit,
    ) -> Result<Reader, Status> {
        let place = self.context.workers.take()?;
        let wire::WatchStateRequest { topics, patterns } = request;
        let mut builder = topics.iter().fold(self.builder(), ClientBuilder::topic);
        builder = patterns.iter().map(String::as_str).fold(builder, ClientBuilder::matching);
        if topics.is_empty() && patterns.is_empty() {
            builder = builder.all_topics();
        }
        let (client, shutdown) =
            (builder.start().map_err(status::of)?, self.context.shutdown.clone());
        let types = self.context.types.clone();
        let (writer, reader) = self.context.backlogs.open(Overflow::Wait);
        self.context.tasks.spawn(async move {
            let pass_on = async {
                loop {
                    writer.room().await;
                    consume_budget().await;
                    let Some(told) = event(&client.recv_async().await, limit, &types) else {
                        continue;
                    };
                    writer.memory_for(told.encoded_len()).await;
                    writer.push(&told);
                }
            };
            tokio::select! {
                () = shutdown.cancelled() => writer.finish(Err(status::shutting_down())),
                () = writer.abandoned() => {}
                () = pass_on => {}
            }
            drop((client, place));
        });
        Ok(reader)
    }
}

fn convert(update: &Update, payload: Bytes, types: &Types) -> wire::Update {
    let kind = match update.kind() {
        Kind::State => update::Kind::State,
        Kind::Event => update::Kind::Event,
        Kind::Delete => update::Kind::Delete,
        _ => update::Kind::Unspecified,
    };
    wire::Update {
        topic: Bytes::copy_from_slice(update.topic()),
        kind: kind.into(),
        payload,
        writer: Bytes::copy_from_slice(&update.writer().0),
        sequence: update.sequence(),
        is_latest: update.is_latest(),
        r#type: update.payload_type().map(|declared| types.summary(declared)),
    }
}

fn event(event: &Event, limit: EventLimit, types: &Types) -> Option<StateEvent> {
    let mut told = StateEvent::default();
    told.set_type(match event {
        Event::Started => Type::Started,
        Event::Online => Type::Online,
        Event::Offline => Type::Offline,
        Event::SyncBegin { .. } => Type::SyncBegin,
        Event::SyncElement(_) => Type::SyncElement,
        Event::SyncSuccess => Type::SyncSuccess,
        Event::SyncError => Type::SyncError,
        Event::Update(_) | Event::CatchUp(_) => Type::Update,
        Event::FellBehind => Type::FellBehind,
        _ => return None,
    });
    told.is_whole = matches!(event, Event::SyncBegin { is_whole: true });
    if let Some(update) = event.update() {
        let fits = value_of(update).and_then(|payload| {
            told.update = Some(convert(update, payload, types));
            limit.check(&told)
        });
        if let Err(cause) = fits {
            told.set_type(Type::LeftOut);
            told.text = cause.message().into();
            told.update = Some(convert(update, Bytes::new(), types));
        }
    }
    Some(told)
}
