//! One connection.

use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::Mutex;
use zenoh_link_commons::{LinkAuthId, LinkUnicast, LinkUnicastTrait, get_ip_interface_names};
use zenoh_protocol::core::{Locator, Priority};
use zenoh_protocol::transport::BatchSize;
use zenoh_result::ZResult;

use crate::TCP_LOCATOR_PREFIX;

/// Zenoh has one task for each direction, so no one waits for these locks while traffic flows.
struct Link {
    reader: Mutex<OwnedReadHalf>,
    writer: Mutex<OwnedWriteHalf>,
    address: SocketAddr,
    near: Locator,
    far: Locator,
    batch_bytes: BatchSize,
}

pub(crate) fn locator(address: SocketAddr) -> ZResult<Locator> {
    Locator::new(TCP_LOCATOR_PREFIX, address.to_string(), "")
}

pub(crate) fn open(socket: TcpStream) -> ZResult<LinkUnicast> {
    socket.set_nodelay(true)?;
    let address = socket.local_addr()?;
    let (near, far) = (locator(address)?, locator(socket.peer_addr()?)?);
    let batch_bytes = batch_bytes(SockRef::from(&socket).mss()?, address);
    let (reader, writer) = socket.into_split();
    let (reader, writer) = (reader.into(), writer.into());
    let link: Arc<dyn LinkUnicastTrait> =
        Arc::new(Link { reader, writer, address, near, far, batch_bytes });
    Ok(link.into())
}

/// The size that Zenoh's own link chooses: as many half segments as fit the largest packet.
fn batch_bytes(segment_bytes: u32, address: SocketAddr) -> BatchSize {
    let header_bytes = if address.is_ipv4() { 40 } else { 60 };
    let most_bytes = BatchSize::MAX - header_bytes - 1;
    let half_bytes = (segment_bytes / 2).clamp(1, most_bytes.into()) as BatchSize;
    most_bytes / half_bytes * half_bytes
}

#[async_trait]
impl LinkUnicastTrait for Link {
    async fn write(&self, bytes: &[u8], _: Option<Priority>) -> ZResult<usize> {
        Ok(self.writer.lock().await.write(bytes).await?)
    }

    async fn write_all(&self, bytes: &[u8], _: Option<Priority>) -> ZResult<()> {
        Ok(self.writer.lock().await.write_all(bytes).await?)
    }

    async fn read(&self, room: &mut [u8], _: Option<Priority>) -> ZResult<usize> {
        Ok(self.reader.lock().await.read(room).await?)
    }

    async fn read_exact(&self, room: &mut [u8], _: Option<Priority>) -> ZResult<()> {
        self.reader.lock().await.read_exact(room).await?;
        Ok(())
    }

    async fn close(&self) -> ZResult<()> {
        // A write to a silent peer may never end. Dropping the link then still closes the socket.
        if let Ok(mut writer) = self.writer.try_lock() {
            writer.shutdown().await?;
        }
        Ok(())
    }

    fn get_mtu(&self) -> BatchSize {
        self.batch_bytes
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
        &LinkAuthId::Tcp
    }
}
