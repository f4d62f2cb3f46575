//! Connecting and listening.

use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use tokio::net::{TcpListener, TcpStream};
use zenoh_link_commons::tcp::{TcpSocketConfig, get_tcp_addrs};
use zenoh_link_commons::{
    LinkManagerUnicastTrait, LinkUnicast, ListenersUnicastIP, NewLinkChannelSender, TCP_SO_RCV_BUF,
    TCP_SO_SND_BUF,
};
use zenoh_protocol::core::{EndPoint, Locator};
use zenoh_result::ZResult;

use crate::{guard, link};

/// The wait after `accept` fails, as it does again at once while descriptors are short.
const RESPITE: Duration = Duration::from_millis(100);

/// Makes the TCP links of one session.
#[derive(Debug)]
pub struct LinkManagerUnicastTcp {
    accepted: NewLinkChannelSender,
    listeners: ListenersUnicastIP,
}

impl LinkManagerUnicastTcp {
    /// `accepted` gets the links that others make.
    pub fn new(accepted: NewLinkChannelSender) -> Self {
        Self { accepted, listeners: ListenersUnicastIP::new() }
    }
}

fn socket_config(endpoint: &EndPoint) -> ZResult<TcpSocketConfig<'static>> {
    let size = |key| endpoint.config().get(key).map(str::parse).transpose();
    Ok(TcpSocketConfig::new(size(TCP_SO_SND_BUF)?, size(TCP_SO_RCV_BUF)?, None, None, None))
}

/// Listens at the first of the endpoint's addresses that allows it.
async fn listen(endpoint: &EndPoint) -> ZResult<(TcpListener, SocketAddr)> {
    let config = socket_config(endpoint)?;
    let mut outcome = Err("its host has no address".into());
    for address in get_tcp_addrs(endpoint.address()).await? {
        outcome = config.new_listener(&address);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

async fn accept(listener: TcpListener, links: NewLinkChannelSender) {
    loop {
        let (socket, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(RESPITE).await;
                continue;
            }
        };
        match open_checked(socket, false).await {
            // It fails only while the session closes.
            Ok(link) => _ = links.send_async(link).await,
            Err(error) => tracing::warn!("refused a connection from {}: {error}", peer.ip()),
        }
    }
}

async fn open_checked(socket: TcpStream, is_outgoing: bool) -> ZResult<LinkUnicast> {
    guard::check(&socket, is_outgoing).await?;
    link::open(socket)
}

#[async_trait]
impl LinkManagerUnicastTrait for LinkManagerUnicastTcp {
    /// Zenoh bounds how long it takes.
    async fn new_link(&self, endpoint: EndPoint) -> ZResult<LinkUnicast> {
        let addresses = get_tcp_addrs(endpoint.address()).await?;
        let (socket, ..) = socket_config(&endpoint)?.new_link_first_reachable(addresses).await?;
        open_checked(socket, true).await
    }

    async fn new_listener(&self, endpoint: EndPoint) -> ZResult<Locator> {
        let (socket, address) = listen(&endpoint).await?;
        let (locator, stop) = (link::locator(address)?, self.listeners.token.child_token());
        let accepting = accept(socket, self.accepted.clone());
        let accepting = stop.clone().run_until_cancelled_owned(accepting);
        let task = async {
            accepting.await;
            Ok(())
        };
        self.listeners.add_listener(locator.clone().into(), address, task, stop).await?;
        Ok(locator)
    }

    /// `endpoint` is one of [`get_listeners`](Self::get_listeners), and so has no name to resolve.
    async fn del_listener(&self, endpoint: &EndPoint) -> ZResult<()> {
        self.listeners.del_listener(endpoint.address().as_str().parse()?).await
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
