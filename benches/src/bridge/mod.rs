//! The scenarios between hosts. Each side stands for a host, and the two talk over TCP loopback. A
//! side's bridge, or its Zenoh threads, share its CPU unless there are spare ones.

mod failover;
mod nearwire;
mod proxies;
mod zenoh;

use std::fs;
use std::net::{SocketAddr, TcpListener};

use anyhow::{Result, bail};

use self::proxies::Proxies;
use crate::protocol::{Role, Setup};
use crate::scenario::{BridgeScenario, System};
use crate::side::Side;

/// How a side reaches the other.
struct Network {
    /// Where the lead listens, or where the follower connects.
    endpoints: Vec<String>,
    /// The two paths of the failover scenario. Only the lead has them.
    proxies: Option<Proxies>,
}

/// Runs one side until the controller kills this process.
pub fn run(side: &mut Side, scenario: BridgeScenario) -> Result<()> {
    let network = Network::set_up(&side.setup, scenario)?;
    match side.setup.system {
        System::Nearwire => nearwire::run(side, scenario, network),
        System::Zenoh => zenoh::run(side, scenario, network),
        other => bail!("{} does not support this scenario", other.name()),
    }
}

impl Network {
    /// The lead starts first. It picks a free port, and leaves the addresses for the follower in a
    /// file.
    fn set_up(setup: &Setup, scenario: BridgeScenario) -> Result<Self> {
        let file = setup.folder.join("addresses");
        let endpoint = |address: &SocketAddr| format!("tcp/{address}");
        if setup.role != Role::Lead {
            let addresses: Vec<SocketAddr> = serde_json::from_str(&fs::read_to_string(file)?)?;
            return Ok(Self { endpoints: addresses.iter().map(endpoint).collect(), proxies: None });
        }
        let own = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let proxies = match scenario {
            BridgeScenario::Failover => Some(Proxies::start(own)?),
            _ => None,
        };
        let for_follower = proxies.as_ref().map_or(vec![own], Proxies::addresses);
        fs::write(file, serde_json::to_string(&for_follower)?)?;
        Ok(Self { endpoints: vec![endpoint(&own)], proxies })
    }
}
