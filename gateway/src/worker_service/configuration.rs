//! What the worker will be at its next start.

use std::sync::Arc;

use nearwire::state::{Client, ClientBuilder};
use tonic::Status;

use crate::context::Context;
use crate::proto::worker_service::{Endpoints, Subscriptions};
use crate::{limits, status};

#[derive(Clone)]
pub(super) struct Configuration {
    context: Arc<Context>,
    /// From `--endpoint`: URLs, each with a broker's address.
    mapped: Vec<(String, String)>,
    /// Those that the endpoints stand for.
    brokers: Vec<String>,
    pub(super) endpoints: Endpoints,
    pub(super) subscriptions: Subscriptions,
}

impl Configuration {
    pub(super) fn new(context: &Arc<Context>, mapped: Vec<(String, String)>) -> Self {
        let endpoints = Endpoints {
            delivery: vec!["ipc:///tmp/worker_delivery".into()],
            dispatch: vec!["ipc:///tmp/worker_dispatch".into()],
            snapshot: vec!["ipc:///tmp/broker_snapshot".into()],
        };
        let subscriptions = Subscriptions { wildcard: true, name: Vec::new() };
        let mut new = Self {
            context: context.clone(),
            mapped,
            brokers: Vec::new(),
            endpoints,
            subscriptions,
        };
        new.brokers = new.brokers_of(&new.endpoints);
        new
    }

    pub(super) fn builder(&self) -> ClientBuilder {
        let builder = self.context.state_client(&self.brokers).auto_sync(false);
        match self.subscriptions.wildcard {
            true => builder.all_topics(),
            false => self.subscriptions.name.iter().fold(builder, ClientBuilder::topic),
        }
    }

    pub(super) fn set_endpoints(
        &mut self,
        endpoints: Endpoints,
        client: &Client,
    ) -> Result<(), Status> {
        for list in lists(&endpoints) {
            limits::check("endpoints in a list", list.len(), limits::MAX_ENDPOINTS)?;
        }
        let brokers = self.brokers_of(&endpoints);
        brokers
            .iter()
            .try_for_each(|broker| self.context.check_address(broker))
            .map_err(status::of)?;
        self.change(Self { endpoints, brokers, ..self.clone() }, client)
    }

    pub(super) fn set_subscriptions(
        &mut self,
        mut subscriptions: Subscriptions,
        client: &Client,
    ) -> Result<(), Status> {
        if subscriptions.wildcard {
            subscriptions.name = Vec::new();
        }
        self.change(Self { subscriptions, ..self.clone() }, client)
    }

    /// Nothing changes if the client refuses it.
    fn change(&mut self, changed: Self, client: &Client) -> Result<(), Status> {
        client.configure(changed.builder()).map(|()| *self = changed).map_err(status::of)
    }

    /// A broker has one address for all three jobs, so the lists are merged.
    fn brokers_of(&self, endpoints: &Endpoints) -> Vec<String> {
        let mut brokers = Vec::new();
        for endpoint in lists(endpoints).into_iter().flatten() {
            let mapped = self.mapped.iter().filter(|(url, _)| url == endpoint);
            let mapped: Vec<_> = mapped.map(|(_, address)| address.clone()).collect();
            brokers.extend(match endpoint.split_once("://") {
                _ if !mapped.is_empty() => mapped,
                Some(("ipc" | "tcp", _)) => self.context.brokers.clone(),
                _ => vec![endpoint.clone()],
            });
        }
        brokers.sort_unstable();
        brokers.dedup();
        if brokers.is_empty() { self.context.brokers.clone() } else { brokers }
    }
}

fn lists(Endpoints { delivery, dispatch, snapshot }: &Endpoints) -> [&[String]; 3] {
    [delivery, dispatch, snapshot]
}
