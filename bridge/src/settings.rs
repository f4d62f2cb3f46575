//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Parser;
use nearwire_protocol::{BEACON_INTERVAL, MAX_HOST_BYTES};

use crate::exports::Export;
use crate::memory::Memory;

/// The program itself takes about as much.
const LEAST_MEMORY: ByteSize = ByteSize::mib(16);

/// Extends nearwire's addresses across hosts. With no endpoint, it opens no port.
#[derive(Debug, Parser)]
#[command(name = "nearwire-bridge", version)]
pub(crate) struct Settings {
    /// What other hosts call this one [default: the host name]
    #[arg(long, value_name = "NAME", value_parser = check_host)]
    host: Option<String>,

    /// Accept other bridges at tcp/HOST:PORT or tls/HOST:PORT; repeatable
    #[arg(long, value_name = "ENDPOINT")]
    pub(crate) listen: Vec<String>,

    /// Keep a connection to a bridge or a Zenoh router; repeatable, and each is a path of its own
    #[arg(long, value_name = "ENDPOINT")]
    pub(crate) connect: Vec<String>,

    /// The authority that has signed every host's certificate, as PEM
    #[arg(long, value_name = "FILE", requires_all = ["cert", "key"])]
    pub(crate) ca: Option<PathBuf>,

    /// This host's certificate
    #[arg(long, value_name = "FILE", requires = "ca")]
    pub(crate) cert: Option<PathBuf>,

    /// Its private key
    #[arg(long, value_name = "FILE", requires = "ca")]
    pub(crate) key: Option<PathBuf>,

    /// Allow tcp/ beyond loopback, so that anyone on the network can read and send
    #[arg(long)]
    pub(crate) insecure: bool,

    /// Let other users of this host be at the far end of tcp/, and so read and send
    #[arg(long)]
    pub(crate) any_user: bool,

    /// Let only these workers and groups be reached, as WORKER or WORKER@DOMAIN with * for any text;
    /// repeatable [default: all but the domain local]
    #[arg(long, value_name = "PATTERN")]
    pub(crate) export: Vec<Export>,

    /// How long a host may be silent before it is unreachable
    #[arg(long, value_name = "D", default_value = "10s", value_parser = check_patience)]
    pub(crate) unreachable_after: Duration,

    /// The memory for all that crosses [default: this machine's, or the lowest cgroup limit above the bridge]
    #[arg(long, value_name = "SIZE", value_parser = check_memory)]
    memory: Option<ByteSize>,

    /// The memory for the blobs from each process of another host [default and at most: a quarter of --memory]
    #[arg(long, value_name = "SIZE")]
    blob_budget: Option<ByteSize>,

    /// Further settings for Zenoh, as JSON5 or YAML
    #[arg(long, value_name = "FILE")]
    pub(crate) zenoh_config: Option<PathBuf>,

    /// The folder in which processes find each other [default: $NEARWIRE_DIR, or /dev/shm/nearwire-UID]
    #[arg(long, value_name = "FOLDER")]
    pub(crate) dir: Option<PathBuf>,
}

impl Settings {
    pub(crate) fn host(&self) -> Result<String> {
        let own = || {
            check_host(&nix::unistd::gethostname()?.to_string_lossy())
                .context("name this host with --host")
        };
        self.host.clone().map_or_else(own, Ok)
    }

    pub(crate) fn memory(&self) -> Memory {
        let bytes = |size: ByteSize| size.as_u64().try_into().unwrap_or(usize::MAX);
        let total_bytes = self.memory.map_or_else(nearwire::numa::usable_memory_bytes, bytes);
        Memory::new(total_bytes, self.blob_budget.map(bytes))
    }
}

fn check_memory(text: &str) -> Result<ByteSize> {
    let size: ByteSize = text.parse().map_err(anyhow::Error::msg)?;
    ensure!(size >= LEAST_MEMORY, "choose {LEAST_MEMORY} or more");
    Ok(size)
}

fn check_host(name: &str) -> Result<String> {
    ensure!(
        (1..=MAX_HOST_BYTES).contains(&name.len()),
        "a host's name has 1 to {MAX_HOST_BYTES} bytes"
    );
    Ok(name.into())
}

fn check_patience(text: &str) -> Result<Duration> {
    let (patience, range) =
        (humantime::parse_duration(text)?, 2 * BEACON_INTERVAL..=Duration::from_hours(24));
    ensure!(range.contains(&patience), "choose {:?} to 24h", range.start());
    Ok(patience)
}
