//! Reading on a tokio runtime. Nothing here spins.

use std::time::Duration;

use tokio::task::coop::consume_budget;
use tokio::time::sleep;

use super::Reader;
use crate::journal::Entry;
use crate::types::wait::Deadline;
use crate::{Error, Result};

/// How often a save looks for its answer. The descriptor cannot tell of that, since unread messages keep it readable.
const SAVE_INTERVAL: Duration = Duration::from_millis(1);

impl Reader {
    /// As [`recv`](Self::recv), without holding the thread. The runtime needs its I/O driver. For a deadline, wrap it in
    /// `tokio::time::timeout`.
    ///
    /// # Cancelling
    ///
    /// Takes nothing: the message stays for the next receive. But a task that is cancelled while it has an entry drops
    /// that, which finishes it. [Hold](Entry::hold) an entry whose work has an `await`.
    pub async fn recv_async(&mut self) -> Result<Entry<'_>> {
        loop {
            // Other tasks must run even while this one catches up.
            consume_budget().await;
            if !self.stop.is_stopped() && self.find(None)? {
                return Ok(self.lend());
            }
            // Finding nothing clears the descriptor, which may take a stop's signal.
            if self.stop.is_stopped() {
                return Err(Error::Stopped);
            }
            self.chunks.descriptor()?.signalled().await?;
        }
    }

    /// As [`save_cursor`](Self::save_cursor), without holding the thread. The runtime needs its time driver.
    ///
    /// # Cancelling
    ///
    /// Changes nothing: the cursor still gets to the disk.
    pub async fn save_cursor_async(&mut self, timeout: Duration) -> Result<()> {
        let wanted = self.cursor_position();
        let deadline = Deadline::after(timeout);
        while !self.save_cursor_step(wanted, Duration::ZERO, deadline.has_passed())? {
            if self.stop.is_stopped() {
                return Err(Error::Stopped);
            }
            sleep(SAVE_INTERVAL).await;
        }
        Ok(())
    }
}
