//! What a system must offer to be measured.

use anyhow::{Result, bail};

use crate::payload::Stamp;

/// The most messages that a stream's receiver asks for at once.
pub const MAX_BATCH: usize = 256;

/// A lossless, ordered connection to the other side, for payloads of `BYTES`. Its waits need no
/// deadline: the controller ends a side that is late.
pub trait Connection<const BYTES: usize> {
    /// Sends the stamp's payload, and waits for room if it must.
    fn send(&mut self, stamp: Stamp) -> Result<()>;

    /// Waits for one message and shows it to `read`.
    fn recv(&mut self, read: impl FnMut(&[u8])) -> Result<()>;

    /// Waits for at least one message and shows each to `read`. A system overrides this if it has a
    /// faster way to take many.
    #[inline]
    fn recv_batch(&mut self, read: impl FnMut(&[u8])) -> Result<()> {
        self.recv(read)
    }

    /// Opens a further sender, sends one message from it, and keeps it open and idle.
    fn add_sender(&mut self, _stamp: Stamp) -> Result<()> {
        bail!("this system is set up for one sender")
    }
}
