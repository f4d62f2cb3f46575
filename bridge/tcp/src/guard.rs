//! The check that a connection must pass before Zenoh gets it.

use std::net::SocketAddr;
use std::sync::OnceLock;

use tokio::net::TcpStream;
use zenoh_result::ZResult;

/// An open connection, on which nothing has been read or written.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    /// Our end.
    pub local: SocketAddr,
    /// The other end.
    pub peer: SocketAddr,
    /// Whether we have made it, rather than accepted it.
    pub is_outgoing: bool,
}

type Check = fn(Connection) -> Result<(), String>;

static CHECK: OnceLock<Check> = OnceLock::new();

/// Has each later connection closed at once unless `check`, which may block, passes it.
///
/// This holds for all sessions of the process, and only the first call counts.
pub fn guard(check: Check) {
    CHECK.get_or_init(|| check);
}

pub(crate) async fn check(socket: &TcpStream, is_outgoing: bool) -> ZResult<()> {
    let Some(&check) = CHECK.get() else {
        return Ok(());
    };
    let connection =
        Connection { local: socket.local_addr()?, peer: socket.peer_addr()?, is_outgoing };
    Ok(tokio::task::spawn_blocking(move || check(connection)).await??)
}
