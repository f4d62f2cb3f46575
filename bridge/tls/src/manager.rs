//! Connecting and listening.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use rustls::pki_types::ServerName;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::{Accept, TlsAcceptor};
use zenoh_link_commons::tcp::TcpSocketConfig;
use zenoh_link_commons::{
    LinkManagerUnicastTrait, LinkUnicast, ListenersUnicastIP, NewLinkChannelSender,
};
use zenoh_protocol::core::{EndPoint, Locator};
use zenoh_result::ZResult;

use crate::{identity, link};

/// The wait after `accept` fails, as it does again at once while descriptors are short.
const RESPITE: Duration = Duration::from_millis(100);

/// How long an accepted connection has for its handshake.
const PATIENCE: Duration = Duration::from_secs(10);

/// How many descriptors those who have shown no certificate can hold on one listener.
const MOST_HANDSHAKES: usize = 256;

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

/// Handshakes run side by side. They end with this future.
async fn accept(listener: TcpListener, acceptor: TlsAcceptor, links: NewLinkChannelSender) {
    let (mut handshakes, mut by_age) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        let (socket, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(RESPITE).await;
                continue;
            }
        };
        while handshakes.try_join_next().is_some() {}
        by_age.retain(|handshake| !handshake.is_finished());
        if by_age.len() == MOST_HANDSHAKES {
            tracing::warn!("{MOST_HANDSHAKES} connections are shaking hands; closing the oldest");
            by_age.drain(..1).for_each(|oldest| oldest.abort());
        }
        let (handshake, links) = (acceptor.accept(socket), links.clone());
        by_age.push_back(handshakes.spawn(async move {
            match finish(handshake).await {
                // It fails only while the session closes.
                Ok(link) => _ = links.send_async(link).await,
                Err(error) => tracing::warn!("refused a connection from {}: {error}", peer.ip()),
            }
        }));
    }
}

async fn finish(handshake: Accept<TcpStream>) -> ZResult<LinkUnicast> {
    let stream = tokio::time::timeout(PATIENCE, handshake).await;
    link::open(stream.map_err(|_| "its handshake took too long")??.into())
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
        let plain = TcpSocketConfig::new(None, None, None, None, None);
        let (socket, address) = plain.new_listener(&resolve(&endpoint).await?)?;
        let (locator, stop) = (link::locator(address)?, self.listeners.token.child_token());
        let accepting = accept(socket, identity::acceptor()?, self.accepted.clone());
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
