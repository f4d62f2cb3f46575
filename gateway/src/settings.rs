//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::{Parser, value_parser};

/// Serves nearwire's workers, groups, state and journals over gRPC.
#[derive(Debug, Parser)]
#[command(name = "nearwire-gateway", version)]
pub(crate) struct Settings {
    /// Where to accept clients. Beyond loopback, that takes mutual TLS or --insecure
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50051", value_parser = host_and_port)]
    pub(crate) listen: String,

    /// A broker that keeps the state; repeatable
    #[arg(long, value_name = "ADDRESS", default_value = "broker")]
    pub(crate) broker: Vec<String>,

    /// The broker that a URL given to SetEndpoints stands for; repeatable
    #[arg(long, value_name = "URL=ADDRESS", value_parser = url_and_address)]
    pub(crate) endpoint: Vec<(String, String)>,

    /// Demand TLS, and of each client a certificate from this authority, as PEM
    #[arg(long, value_name = "FILE", requires_all = ["cert", "key"])]
    pub(crate) ca: Option<PathBuf>,

    /// The gateway's own certificate
    #[arg(long, value_name = "FILE", requires = "ca")]
    pub(crate) cert: Option<PathBuf>,

    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "ca")]
    pub(crate) key: Option<PathBuf>,

    /// Listen beyond loopback with no TLS, so that anyone on the network can act as this user
    #[arg(long, conflicts_with = "ca")]
    pub(crate) insecure: bool,

    /// Let the other users of this host in with no TLS, so that they can act as this user
    #[arg(long, conflicts_with = "ca")]
    pub(crate) any_user: bool,

    /// How many RPCs may be under way, from all clients together
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub(crate) max_streams: u32,

    /// How many workers they may have open
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub(crate) max_workers: u32,

    /// How far a Subscribe or WaitForEvent stream may be behind before it loses events
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = size_bytes)]
    pub(crate) backlog: usize,

    /// The shared memory for the blobs and large payloads that clients send [default: 1GiB, or a quarter of the
    /// memory that the gateway may use if that is less]
    #[arg(long, value_name = "SIZE", value_parser = size_bytes)]
    pub(crate) blob_budget: Option<usize>,

    /// The largest event to stream to a client that does not say what it takes. gRPC's clients take 4MiB, unless
    /// they are set to take more
    #[arg(long, value_name = "SIZE", default_value = "4MiB", value_parser = size_bytes)]
    pub(crate) max_event: usize,

    /// Ping a client that is silent for so long, and give it as long again to answer
    #[arg(long, value_name = "D", default_value = "20s", value_parser = interval)]
    pub(crate) keep_alive: Duration,

    /// The rendezvous [default: $NEARWIRE_DIR, or /dev/shm/nearwire-UID]
    #[arg(long, value_name = "FOLDER")]
    pub(crate) dir: Option<PathBuf>,

    /// The domain of bare names [default: $NEARWIRE_DOMAIN, or local]
    #[arg(long, value_name = "NAME")]
    pub(crate) domain: Option<String>,
}

fn host_and_port(text: &str) -> Result<String> {
    let is_valid = |(host, port): (&str, &str)| !host.is_empty() && port.parse::<u16>().is_ok();
    ensure!(text.rsplit_once(':').is_some_and(is_valid), "write it like 127.0.0.1:50051");
    Ok(text.into())
}

fn url_and_address(text: &str) -> Result<(String, String)> {
    let (url, address) = text.split_once('=').context("write it like tcp://alpha:50101=broker")?;
    Ok((url.into(), address.into()))
}

fn size_bytes(text: &str) -> Result<usize> {
    let size: ByteSize = text.parse().map_err(anyhow::Error::msg)?;
    ensure!(size >= ByteSize::mib(2), "choose at least 2MiB");
    Ok(size.as_u64().try_into()?)
}

fn interval(text: &str) -> Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    ensure!((1..=86_400).contains(&interval.as_secs()), "choose 1s to 24h");
    Ok(interval)
}
