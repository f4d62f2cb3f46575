//! Shared state: the parts under `nearwire.State` and `nearwire.Broker`.

mod broker;
mod client;
mod update;
mod value;

pub(crate) use broker::RunningBroker;
pub(crate) use client::StateClient;
pub(crate) use update::Update;
pub(crate) use value::StateValue;
