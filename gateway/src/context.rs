//! What both services share.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use bytes::Bytes;
use nearwire::state::{Client, ClientBuilder, Update};
use nearwire::{Domain, Error};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::{Request, Response, Status};

use crate::backlog::Backlogs;
use crate::memory::{Budget, Shares};
use crate::settings::Settings;
use crate::types::Types;
use crate::{limits, requests, status};

/// The metadata in which a client says how large an event it takes.
const MAX_EVENT: &str = "nearwire-max-event-bytes";

pub(crate) struct Context {
    pub(crate) domain: Domain,
    pub(crate) brokers: Vec<String>,
    pub(crate) backlogs: Arc<Backlogs>,
    pub(crate) requests_budget: Arc<Budget>,
    pub(crate) kept_budget: Arc<Budget>,
    default_event_limit: EventLimit,
    pub(crate) workers: Quota,
    pub(crate) types: Arc<Types>,
    pub(crate) shutdown: CancellationToken,
    /// Those that must end their workers before the process exits.
    pub(crate) tasks: TaskTracker,
}

impl Context {
    pub(crate) fn join(settings: &Settings) -> Result<Arc<Self>> {
        let domain =
            settings.dir.iter().fold(Domain::builder(), |domain, dir| domain.rendezvous(dir));
        let domain =
            settings.domain.iter().fold(domain, |domain, name| domain.name(name)).join()?;
        let shares = Shares::of_this_process();
        let blobs_bytes = settings.blob_budget.unwrap_or(shares.blobs_bytes);
        domain.set_blob_budget(blobs_bytes)?;
        let context = Self {
            domain,
            brokers: settings.broker.clone(),
            backlogs: Backlogs::new(settings.backlog, &shares),
            requests_budget: Budget::new(shares.requests_bytes),
            // Blobs that are kept must leave room for those that replace them.
            kept_budget: Budget::new(shares.kept_bytes.min(blobs_bytes / 2)),
            default_event_limit: EventLimit(settings.max_event),
            workers: Quota::new(settings.max_workers, "workers"),
            types: Arc::default(),
            shutdown: CancellationToken::new(),
            tasks: TaskTracker::new(),
        };
        let mapped = settings.endpoint.iter().map(|(_, address)| address);
        for address in settings.broker.iter().chain(mapped) {
            context.check_address(address).context("cannot use a broker's address")?;
        }
        Ok(Arc::new(context))
    }

    /// Fails only if it is malformed: no one need hold it yet.
    pub(crate) fn check_address(&self, address: &str) -> Result<(), Error> {
        match self.domain.find(address) {
            Err(error @ Error::InvalidName { .. }) => Err(error),
            _ => Ok(()),
        }
    }

    /// The limit of the stream that this request opens.
    pub(crate) fn event_limit<T>(&self, request: &Request<T>) -> Result<EventLimit, Status> {
        let Some(text) = request.metadata().get(MAX_EVENT) else {
            return Ok(self.default_event_limit);
        };
        let least = limits::LEAST_MAX_EVENT_BYTES;
        match text.to_str().ok().and_then(|text| text.parse().ok()) {
            Some(bytes) if bytes >= least => Ok(EventLimit(bytes)),
            _ => Err(Status::invalid_argument(format!(
                "the metadata {MAX_EVENT} must be a number of at least {least}"
            ))),
        }
    }

    /// A response that may be large, with a charge for `admission` to keep until it is written.
    pub(crate) fn charged<T: prost::Message>(&self, message: T) -> Result<Response<T>, Status> {
        let (bytes, mut response) = (message.encoded_len(), Response::new(message));
        if bytes > requests::FREE_BYTES {
            let charge = self.requests_budget.charge_or_refuse(bytes)?;
            response.extensions_mut().insert(Arc::new(charge));
        }
        Ok(response)
    }

    /// Starts setting up a state client that subscribes to nothing.
    pub(crate) fn state_client(&self, brokers: &[String]) -> ClientBuilder {
        brokers.iter().fold(Client::builder().domain(&self.domain), ClientBuilder::broker)
    }
}

/// The size of the largest event that a stream's client takes. A larger one would make the client end the stream.
#[derive(Clone, Copy)]
pub(crate) struct EventLimit(usize);

impl EventLimit {
    pub(crate) fn check(self, event: &impl prost::Message) -> Result<(), Status> {
        let (bytes, Self(limit_bytes)) = (event.encoded_len(), self);
        if bytes <= limit_bytes {
            return Ok(());
        }
        Err(Status::resource_exhausted(format!(
            "its event has {bytes} bytes, and the gRPC client takes {limit_bytes}: raise the client's limit, and \
             give that in the metadata {MAX_EVENT} or as the gateway's --max-event"
        )))
    }
}

/// A copy of a topic's value, be that bytes or a blob.
pub(crate) fn value_of(update: &Update) -> Result<Bytes, Status> {
    let Some(blob) = update.blob() else {
        return Ok(Bytes::copy_from_slice(update.payload()));
    };
    limits::check("bytes of value", blob.len(), limits::MAX_MESSAGE_BYTES)?;
    blob.bytes().map(Bytes::copy_from_slice).map_err(status::of)
}

/// A number of things that are refused at once when all are taken.
pub(crate) struct Quota {
    free: Arc<Semaphore>,
    limit: u32,
    what: &'static str,
}

impl Quota {
    /// The flag for it is `--max-` and `what`.
    pub(crate) fn new(limit: u32, what: &'static str) -> Self {
        Self { free: Arc::new(Semaphore::new(limit as usize)), limit, what }
    }

    pub(crate) fn take(&self) -> Result<OwnedSemaphorePermit, Status> {
        let Self { free, limit, what } = self;
        free.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "the gateway is at its limit of {limit} {what}: end one, or raise --max-{what}"
            ))
        })
    }
}
