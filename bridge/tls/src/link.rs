//! One connection, after its handshake.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio_rustls::TlsStream;
use x509_parser::parse_x509_certificate;
use zenoh_link_commons::{LinkAuthId, LinkUnicast, LinkUnicastTrait, get_ip_interface_names};
use zenoh_protocol::core::{Locator, Priority};
use zenoh_protocol::transport::BatchSize;
use zenoh_result::ZResult;

use crate::TLS_LOCATOR_PREFIX;

/// How long closing waits for room in the socket, which a silent peer never makes.
const FAREWELL: Duration = Duration::from_secs(1);

/// More than a handshake takes, and the second for which rustls accepts a certificate past its end.
const CHECK_AGE: Duration = Duration::from_secs(30);

/// The two halves share a lock of their own, which each holds for one poll and never while it waits.
struct Link {
    reader: Mutex<ReadHalf<TlsStream<TcpStream>>>,
    writer: Mutex<WriteHalf<TlsStream<TcpStream>>>,
    address: SocketAddr,
    remote: SocketAddr,
    near: Locator,
    far: Locator,
    /// The common name of the peer's certificate, for Zenoh's access control.
    peer: LinkAuthId,
    /// When the first certificate of the peer's chain expires.
    expiry: SystemTime,
}

pub(crate) fn locator(address: SocketAddr) -> ZResult<Locator> {
    Locator::new(TLS_LOCATOR_PREFIX, address.to_string(), "")
}

pub(crate) fn open(stream: TlsStream<TcpStream>) -> ZResult<LinkUnicast> {
    let (socket, state) = stream.get_ref();
    socket.set_nodelay(true)?;
    let (address, remote) = (socket.local_addr()?, socket.peer_addr()?);
    let chain = state.peer_certificates().and_then(<[_]>::split_first);
    let (own, others) = chain.ok_or("the peer has no certificate")?;
    let own = parse_x509_certificate(own)?.1;
    // One that is unreadable or has long expired had no part in the handshake's check.
    let others = others.iter().filter_map(|bytes| Some(parse_x509_certificate(bytes).ok()?.1));
    let ends = others.map(|it| it.validity().not_after);
    let ends = ends.filter(|end| end.to_datetime() + CHECK_AGE > SystemTime::now());
    let expiry = ends.fold(own.validity().not_after, Ord::min).to_datetime().into();
    let name = own.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
    let peer = LinkAuthId::Tls(name.map(String::from));
    let (reader, writer) = tokio::io::split(stream);
    let (reader, writer) = (reader.into(), writer.into());
    let (near, far) = (locator(address)?, locator(remote)?);
    let link: Arc<dyn LinkUnicastTrait> =
        Arc::new(Link { reader, writer, address, remote, near, far, peer, expiry });
    Ok(link.into())
}

impl Link {
    /// Keep-alives are read and written every few seconds, so no timer is needed. An error closes the link.
    fn check_expiry(&self) -> ZResult<()> {
        if SystemTime::now() > self.expiry {
            let cause = format!("the certificate of {} has expired", self.remote.ip());
            tracing::warn!("{cause}");
            return Err(cause.into());
        }
        Ok(())
    }
}

#[async_trait]
impl LinkUnicastTrait for Link {
    async fn write(&self, bytes: &[u8], priority: Option<Priority>) -> ZResult<usize> {
        self.write_all(bytes, priority).await.map(|()| bytes.len())
    }

    async fn write_all(&self, bytes: &[u8], _: Option<Priority>) -> ZResult<()> {
        self.check_expiry()?;
        let mut writer = self.writer.lock().await;
        writer.write_all(bytes).await?;
        // What a full socket left in rustls would wait for the next write.
        Ok(writer.flush().await?)
    }

    async fn read(&self, room: &mut [u8], _: Option<Priority>) -> ZResult<usize> {
        let count = self.reader.lock().await.read(room).await?;
        self.check_expiry().map(|()| count)
    }

    async fn read_exact(&self, room: &mut [u8], _: Option<Priority>) -> ZResult<()> {
        self.reader.lock().await.read_exact(room).await?;
        self.check_expiry()
    }

    async fn close(&self) -> ZResult<()> {
        let farewell = async { self.writer.lock().await.shutdown().await };
        // If it fails, dropping the link still closes the socket.
        let _ = tokio::time::timeout(FAREWELL, farewell).await;
        Ok(())
    }

    fn get_mtu(&self) -> BatchSize {
        BatchSize::MAX
    }

    fn get_src(&self) -> &Locator {
        &self.near
    }

    fn get_dst(&self) -> &Locator {
        &self.far
    }

    fn is_reliable(&self) -> bool {
        true
    }

    fn is_streamed(&self) -> bool {
        true
    }

    fn get_interface_names(&self) -> Vec<String> {
        get_ip_interface_names(&self.address)
    }

    fn get_auth_id(&self) -> &LinkAuthId {
        &self.peer
    }
}
