//! fuurin's worker service, as one state client. `events` tells its streams what that reports.

mod configuration;
mod dispatch;
mod events;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use bytes::Bytes;
use nearwire::Error;
use nearwire::state::{self, Client};
use parking_lot::Mutex;
use tokio::task::block_in_place;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use self::configuration::Configuration;
use self::events::Events;
use crate::context::Context;
use crate::proto::worker_service::worker_service_server::WorkerService;
use crate::proto::worker_service::{
    ConfigEvent, Endpoints, Event, EventTimeout, SeqNum, Subscriptions, Topic, Uuid,
};
use crate::settings::Settings;
use crate::status;

type Answer<T> = Result<Response<T>, Status>;

pub(crate) struct Service {
    context: Arc<Context>,
    client: Client,
    /// Held through each control call, so that they take turns.
    configuration: Mutex<Configuration>,
    events: Arc<Events>,
}

impl Service {
    /// The worker is stopped at first.
    pub(crate) fn start(context: &Arc<Context>, settings: &Settings) -> anyhow::Result<Self> {
        let configuration = Configuration::new(context, settings.endpoint.clone());
        let client = configuration.builder().build().context("cannot use these brokers")?;
        let events = Events::start(context, &client);
        Ok(Self { context: context.clone(), client, configuration: configuration.into(), events })
    }

    /// Starting and stopping wait for a thread.
    fn control(&self, work: impl FnOnce(&mut Configuration) -> Result<(), Status>) -> Answer<()> {
        block_in_place(|| work(&mut self.configuration.lock())).map(Response::new)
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
        dispatch::dispatch(&self.client, request.into_inner()).await?;
        // Nothing is dropped from a Dispatch that succeeds, but clients read this count.
        let mut response = Response::new(());
        response.metadata_mut().insert("nearwire-dropped", 0.into());
        Ok(response)
    }

    async fn wait_for_event(&self, request: Request<EventTimeout>) -> Answer<BoxStream<Event>> {
        let limit = self.context.event_limit(&request)?;
        let millis = u64::try_from(request.into_inner().millis).ok().filter(|&millis| millis > 0);
        Ok(self.events.listen(millis.map_or(Duration::MAX, Duration::from_millis), limit))
    }
}
