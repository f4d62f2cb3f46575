//! Accepts connections, and closes those of users who may not act as the gateway's.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use async_stream::stream;
use nearwire_program::check_same_user;
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_stream::Stream;
use tonic::transport::server::TcpIncoming;

use crate::settings::Settings;

/// After a failure to accept, as for lack of descriptors. tonic would try again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// Whose connections the kernel is asked about.
#[derive(Clone, Copy)]
enum Checked {
    All,
    /// With `--insecure`: a connection over the network has no user to ask for.
    OverLoopback,
    /// With `--any-user`, and with TLS, which admits by certificate.
    None,
}

fn is_loopback(address: &SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

pub(crate) async fn listen(
    Settings { listen, ca, insecure, .. }: &Settings,
) -> Result<TcpListener> {
    let failure = || format!("cannot listen on {listen:?}");
    let addresses: Vec<SocketAddr> = lookup_host(listen).await.with_context(failure)?.collect();
    ensure!(
        addresses.iter().all(is_loopback) || ca.is_some() || *insecure,
        "{listen:?} is beyond loopback: give --ca, --cert and --key for mutual TLS, or --insecure"
    );
    TcpListener::bind(&addresses[..]).await.with_context(failure)
}

/// The connections that may be served.
pub(crate) fn admitted(
    listener: TcpListener,
    settings: &Settings,
) -> impl Stream<Item = io::Result<TcpStream>> + use<> {
    let checked = if settings.any_user || settings.ca.is_some() {
        Checked::None
    } else if settings.insecure {
        Checked::OverLoopback
    } else {
        Checked::All
    };
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let incoming = incoming.with_keepalive(Some(settings.keep_alive));
    stream! {
        for await accepted in incoming {
            match &accepted {
                Ok(connection) => {
                    if let Err(refusal) = check_user(connection, checked).await {
                        tracing::warn!("{refusal:#}. Other users need mutual TLS, or --any-user");
                        continue;
                    }
                }
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
            yield accepted;
        }
    }
}

async fn check_user(connection: &TcpStream, checked: Checked) -> Result<()> {
    let addresses = || {
        let both = connection.local_addr().and_then(|local| Ok((local, connection.peer_addr()?)));
        both.context("refused a client whose connection has ended")
    };
    if let Checked::None = checked {
        return Ok(());
    }
    let (local, peer) = addresses()?;
    if matches!(checked, Checked::OverLoopback) && !is_loopback(&local) && !is_loopback(&peer) {
        return Ok(());
    }
    let same_user = spawn_blocking(move || check_same_user(local, peer)).await?;
    same_user.with_context(|| format!("refused the client at {peer}"))?;
    // If this connection was reset meanwhile, the answer may be about a later one with the same addresses.
    addresses().map(drop)
}
