//! Connecting and listening.

use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use rustls::pki_types::ServerName;
use tls_listener::TlsListener;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use zenoh_link_commons::{
    LinkManagerUnicastTrait, LinkUnicast, ListenersUnicastIP, NewLinkChannelSender,
};
use zenoh_protocol::core::{EndPoint, Locator};
use zenoh_result::ZResult;

use crate::{identity, link};

/// The wait after `accept` fails, as it does again at once while descriptors are short.
const RESPITE: Duration = Duration::from_millis(100);

/// Makes the TLS links of one session.
#[derive(Debug)]
pub struct LinkManagerUnicastTls {
    accepted: NewLinkChannelSender,
    listeners: ListenersUnicastIP,
}

impl LinkManagerUnicastTls {
    /// `accepted` gets the links that others make.
    pub fn new(accepted: NewLinkChannelSender) -> Self {
        Self { accepted, listeners: ListenersUnicastIP::new() }
    }
}

async fn resolve(endpoint: &EndPoint) -> ZResult<SocketAddr> {
    let first = tokio::net::lookup_host(endpoint.address().as_str()).await?.next();
    Ok(first.ok_or("its host has no address")?)
}

/// Handshakes run side by side, each for 10 s at most.
async fn accept(mut listener: TlsListener<TcpListener, TlsAcceptor>, links: NewLinkChannelSender) {
    loop {
        let (link, peer) = match listener.accept().await {
            Ok((stream, peer)) => (link::open(stream.into()), peer),
            Err(error) => match error.peer_addr().copied() {
                Some(peer) => (Err(error.into()), peer),
                None => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(RESPITE).await;
                    continue;
                }
            },
        };
        match link {
            // It fails only while the session closes.
            Ok(link) => _ = links.send_async(link).await,
            Err(error) => tracing::warn!("refused a connection from {}: {error}", peer.ip()),
        }
    }
}

#[async_trait]
impl LinkManagerUnicastTrait for LinkManagerUnicastTls {
    /// Zenoh bounds how long it takes.
    async fn new_link(&self, endpoint: EndPoint) -> ZResult<LinkUnicast> {
        let address = endpoint.address().as_str();
        let (host, _) = address.rsplit_once(':').ok_or("it has no port")?;
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
        let connector = identity::connector()?;
        link::open(connector.connect(name, TcpStream::connect(address).await?).await?.into())
    }

    async fn new_listener(&self, endpoint: EndPoint) -> ZResult<Locator> {
        let socket = TcpListener::bind(resolve(&endpoint).await?).await?;
        let address = socket.local_addr()?;
        let (locator, stop) = (link::locator(address)?, self.listeners.token.child_token());
        let accepting =
            accept(TlsListener::new(identity::acceptor()?, socket), self.accepted.clone());
        let accepting = stop.clone().run_until_cancelled_owned(accepting);
        let task = async {
            accepting.await;
            Ok(())
        };
        self.listeners.add_listener(locator.clone().into(), address, task, stop).await?;
        Ok(locator)
    }

    async fn del_listener(&self, endpoint: &EndPoint) -> ZResult<()> {
        self.listeners.del_listener(resolve(endpoint).await?).await
    }

    async fn get_listeners(&self) -> Vec<EndPoint> {
        self.listeners.get_endpoints()
    }

    async fn get_locators(&self) -> Vec<Locator> {
        self.listeners.get_locators()
    }

    async fn get_locators_noloopback(&self) -> Vec<Locator> {
        self.listeners.get_locators_noloopback()
    }
}
