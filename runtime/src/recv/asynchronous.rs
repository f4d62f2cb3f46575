//! Receiving on a tokio runtime.

use std::io;

use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::runtime::Handle;
use tokio::task::coop::consume_budget;

use super::descriptor::Descriptor;
use crate::{Error, Inbox, Message, Result};

impl Inbox {
    /// Waits for the next message without holding the thread. It never spins. The runtime needs
    /// its I/O driver. For a deadline, wrap it in `tokio::time::timeout`.
    ///
    /// # Cancelling
    ///
    /// Takes nothing: the message stays for the next receive.
    pub async fn recv_async(&mut self) -> Result<Message<'_>> {
        self.open_descriptor()?;
        loop {
            // Other tasks must run even if messages, or signals, never stop.
            consume_budget().await;
            if self.queue.check(true).and_then(|()| self.find_now())? {
                return Ok(self.found());
            }
            // Arming may have taken a stop's signal.
            self.queue.check(true)?;
            self.open_descriptor()?.signalled().await?;
        }
    }
}

impl Descriptor {
    /// Waits for a signal that has come since the last such wait.
    pub(crate) async fn signalled(&mut self) -> Result<()> {
        self.readable().await.map_err(|error| Error::system("waiting on the tokio runtime", error))
    }

    async fn readable(&mut self) -> io::Result<()> {
        let runtime = Handle::current().id();
        let socket = match self.registered.take() {
            Some((known, socket)) if known == runtime => socket,
            _ => UnixStream::from_std(self.socket.try_clone()?)?,
        };
        let (_, socket) = self.registered.insert((runtime, socket));
        socket.readable().await?;
        // Has tokio forget this signal. The caller looks for work afterwards.
        let _ =
            socket.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        Ok(())
    }
}
