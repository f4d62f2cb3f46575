//! Mutual TLS 1.3 for Zenoh. The workspace patches this crate in for Zenoh's own, which
//!
//! - lets its reading and its writing thread use one rustls connection at once, so that traffic in both
//!   directions breaks connections and crashes the process;
//! - trusts every public authority beside the one that it is given, with no setting against that;
//! - takes no path that holds `#` or `;`.
//!
//! The wire is the same: Zenoh's stream inside TLS. Zenoh's TLS settings are not read; see [`identify`].
//! The other public names are those that `zenoh-link` asks for.

#![forbid(unsafe_code)]

mod identity;
mod link;
mod manager;

use async_trait::async_trait;
use zenoh_link_commons::{ConfigurationInspector, LocatorInspector};
use zenoh_protocol::core::Locator;
use zenoh_result::ZResult;

pub use crate::identity::identify;
pub use crate::manager::LinkManagerUnicastTls;

/// What an endpoint starts with.
pub const TLS_LOCATOR_PREFIX: &str = "tls";

/// Tells Zenoh what kind of link this is.
#[derive(Clone, Debug, Default)]
pub struct TlsLocatorInspector;

#[async_trait]
impl LocatorInspector for TlsLocatorInspector {
    fn protocol(&self) -> &str {
        TLS_LOCATOR_PREFIX
    }

    async fn is_multicast(&self, _: &Locator) -> ZResult<bool> {
        Ok(false)
    }

    fn is_reliable(&self, _: &Locator) -> ZResult<bool> {
        Ok(true)
    }
}

/// Adds no setting to an endpoint.
#[derive(Debug, Default)]
pub struct TlsConfigurator;

impl<C> ConfigurationInspector<C> for TlsConfigurator {
    fn inspect_config(&self, _: &C) -> ZResult<String> {
        Ok(String::new())
    }
}
