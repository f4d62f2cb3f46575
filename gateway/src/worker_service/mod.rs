//! fuurin's worker service, as one state client. `events` tells its streams what that reports.

mod configuration;
mod events;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Context as _;
use bytes::Bytes;
use nearwire::Error;
use nearwire::limits::{MAX_TOPIC_BYTES, MAX_VALUE_BYTES};
use nearwire::state::{self, Client, Kind};
use parking_lot::Mutex;
use tokio::task::block_in_place;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use self::configuration::Configuration;
use self::events::Events;
use crate::context::Context;
use crate::proto::worker_service::worker_service_server::WorkerService;
use crate::proto::worker_service::{
    ConfigEvent, Endpoints, Event, EventTimeout, SeqNum, Subscriptions, Topic, Uuid, topic,
};
use crate::settings::Settings;
use crate::{limits, status};

type Answer<T> = Result<Response<T>, Status>;

pub(crate) struct Service {
    client: Client,
    /// Held through each control call, so that they take turns.
    configuration: Mutex<Configuration>,
    events: Arc<Events>,
    /// The topics that were dispatched to no one.
    dropped: AtomicU64,
}

impl Service {
    /// The worker is stopped at first.
    pub(crate) fn start(context: &Arc<Context>, settings: &Settings) -> anyhow::Result<Self> {
        let configuration = Configuration::new(context, settings.endpoint.clone());
        let client = configuration.builder().build().context("cannot use these brokers")?;
        let events = Events::start(context, &client);
        Ok(Self { client, configuration: configuration.into(), events, dropped: 0.into() })
    }

    /// Starting and stopping wait for a thread.
    fn control(&self, work: impl FnOnce(&mut Configuration) -> Result<(), Status>) -> Answer<()> {
        block_in_place(|| work(&mut self.configuration.lock())).map(Response::new)
    }

    /// Gives the cause if the topic went to no one.
    async fn write(&self, Topic { name, data, r#type }: Topic) -> Result<Option<String>, Status> {
        let kind = match topic::Type::try_from(r#type) {
            Ok(topic::Type::State) => Kind::State,
            Ok(topic::Type::Event) => Kind::Event,
            Err(_) => {
                return Err(Status::invalid_argument(format!("there is no topic type {type}")));
            }
        };
        if !(1..=MAX_TOPIC_BYTES).contains(&name.len()) {
            let problem =
                format!("a topic's name has 1 to {MAX_TOPIC_BYTES} bytes, not {}", name.len());
            return Err(Status::invalid_argument(problem));
        }
        limits::check("bytes of value", data.len(), MAX_VALUE_BYTES)?;
        match self.client.dispatch_async(kind, &name, &data).await {
            Ok(_) => Ok(None),
            Err(Error::Stopped) => Ok(Some("the worker is stopped".into())),
            Err(error) if error.is_gone() || matches!(error, Error::TimedOut { .. }) => {
                Ok(Some(error.to_string()))
            }
            Err(error) => Err(status::of(error)),
        }
    }
}

/// What one Dispatch has dropped. It is logged however that ends, and meanwhile at each tenfold.
struct Dropped<'a> {
    count: u64,
    logged: u64,
    last_cause: String,
    /// Relaxed: it is only a count.
    total: &'a AtomicU64,
}

impl Dropped<'_> {
    fn add(&mut self, cause: String) {
        (self.count, self.last_cause) = (self.count + 1, cause);
        self.total.fetch_add(1, Ordering::Relaxed);
        if self.count >= self.logged * 10 {
            self.log();
        }
    }

    fn log(&mut self) {
        let Self { count, logged, last_cause, total } = self;
        if std::mem::replace(logged, *count) < *count {
            let total = total.load(Ordering::Relaxed);
            tracing::warn!(
                "dropped {count} topics of a Dispatch, and {total} in all: {last_cause}"
            );
        }
    }
}

impl Drop for Dropped<'_> {
    fn drop(&mut self) {
        self.log();
    }
}

impl From<state::Uuid> for Uuid {
    fn from(uuid: state::Uuid) -> Self {
        Self { data: Bytes::copy_from_slice(&uuid.0) }
    }
}

#[tonic::async_trait]
impl WorkerService for Service {
    type WaitForEventStream = BoxStream<Event>;

    async fn get_uuid(&self, _: Request<()>) -> Answer<Uuid> {
        Ok(Response::new(self.client.uuid().into()))
    }

    async fn get_seq_num(&self, _: Request<()>) -> Answer<SeqNum> {
        Ok(Response::new(SeqNum { value: self.client.sequence() }))
    }

    async fn set_endpoints(&self, request: Request<Endpoints>) -> Answer<()> {
        self.control(|configuration| {
            configuration.set_endpoints(request.into_inner(), &self.client)
        })
    }

    async fn set_subscriptions(&self, request: Request<Subscriptions>) -> Answer<()> {
        self.control(|configuration| {
            configuration.set_subscriptions(request.into_inner(), &self.client)
        })
    }

    async fn start(&self, _: Request<()>) -> Answer<()> {
        self.control(|configuration| {
            let started = self.events.start_client(ConfigEvent {
                uuid: Some(self.client.uuid().into()),
                seqn: Some(SeqNum { value: self.client.sequence() }),
                endpoints: Some(configuration.endpoints.clone()),
                subscriptions: Some(configuration.subscriptions.clone()),
            });
            started.map_err(status::of)
        })
    }

    async fn stop(&self, _: Request<()>) -> Answer<()> {
        self.control(|_| {
            self.events.stop_client();
            Ok(())
        })
    }

    async fn sync(&self, _: Request<()>) -> Answer<()> {
        self.control(|_| match self.client.sync() {
            Ok(()) | Err(Error::Stopped) => Ok(()),
            Err(error) => Err(status::of(error)),
        })
    }

    async fn dispatch(&self, request: Request<Streaming<Topic>>) -> Answer<()> {
        let (mut topics, mut done) = (request.into_inner(), 0);
        let mut dropped =
            Dropped { count: 0, logged: 0, last_cause: String::new(), total: &self.dropped };
        let all = async {
            while let Some(topic) = topics.message().await? {
                self.write(topic).await?.into_iter().for_each(|cause| dropped.add(cause));
                done += 1;
            }
            Ok(())
        };
        all.await.map_err(|failure| status::after(done, &failure))?;
        let mut response = Response::new(());
        response.metadata_mut().insert("nearwire-dropped", dropped.count.into());
        Ok(response)
    }

    async fn wait_for_event(&self, request: Request<EventTimeout>) -> Answer<BoxStream<Event>> {
        let millis = u64::try_from(request.into_inner().millis).ok().filter(|&millis| millis > 0);
        Ok(Response::new(self.events.listen(millis.map_or(Duration::MAX, Duration::from_millis))))
    }
}
