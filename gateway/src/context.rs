//! What both services share.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use bytes::Bytes;
use nearwire::state::{Client, ClientBuilder, Update};
use nearwire::{Domain, Error};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Status;

use crate::settings::Settings;
use crate::{limits, status};

pub(crate) struct Context {
    pub(crate) domain: Domain,
    pub(crate) brokers: Vec<String>,
    pub(crate) backlog_bytes: usize,
    pub(crate) workers: Quota,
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
        domain.set_blob_budget(settings.blob_budget)?;
        let context = Self {
            domain,
            brokers: settings.broker.clone(),
            backlog_bytes: settings.backlog,
            workers: Quota::new(settings.max_workers, "workers"),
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

    /// Starts setting up a state client that subscribes to nothing.
    pub(crate) fn state_client(&self, brokers: &[String]) -> ClientBuilder {
        brokers.iter().fold(Client::builder().domain(&self.domain), ClientBuilder::broker)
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
