//! Plain TCP for Zenoh. The workspace patches this crate in for Zenoh's own, which has no way to turn a connection
//! away before it is read or written. See [`guard`].
//!
//! The wire is the same. The other public names are those that `zenoh-link` asks for.

#![forbid(unsafe_code)]

mod guard;
mod link;
mod manager;

use async_trait::async_trait;
use zenoh_config::Config;
use zenoh_link_commons::{
    ConfigurationInspector, LocatorInspector, TCP_SO_RCV_BUF, TCP_SO_SND_BUF,
};
use zenoh_protocol::core::Locator;
use zenoh_result::ZResult;

pub use crate::guard::{Connection, guard};
pub use crate::manager::LinkManagerUnicastTcp;

/// What an endpoint starts with.
pub const TCP_LOCATOR_PREFIX: &str = "tcp";

/// Tells Zenoh what kind of link this is.
#[derive(Clone, Debug, Default)]
pub struct TcpLocatorInspector;

#[async_trait]
impl LocatorInspector for TcpLocatorInspector {
    fn protocol(&self) -> &str {
        TCP_LOCATOR_PREFIX
    }

    async fn is_multicast(&self, _: &Locator) -> ZResult<bool> {
        Ok(false)
    }

    fn is_reliable(&self, _: &Locator) -> ZResult<bool> {
        Ok(true)
    }
}

/// Adds the sizes of a socket's buffers to each endpoint, if the session's settings have any.
#[derive(Debug, Default)]
pub struct TcpConfigurator;

impl ConfigurationInspector<Config> for TcpConfigurator {
    fn inspect_config(&self, config: &Config) -> ZResult<String> {
        let tcp = config.transport().link().tcp();
        let mut parameters = Vec::new();
        for (key, size) in [(TCP_SO_RCV_BUF, tcp.so_rcvbuf), (TCP_SO_SND_BUF, tcp.so_sndbuf)] {
            if let Some(size) = size {
                parameters.push(format!("{key}={size}"));
            }
        }
        Ok(parameters.join(";"))
    }
}
