//! Appending on a tokio runtime, which needs its I/O and time drivers. Nothing here spins.

use std::time::Duration;

use nearwire_shm::clock::now_ns;
use tokio::task::coop::consume_budget;

use super::appends::Appends;
use super::{Appended, CONFIRMATION, ROOM, Writer, check_limits};
use crate::journal::background::Client;
use crate::{Envelope, Error, Result};

impl Writer {
    /// As [`append`](Self::append), without holding the thread while too much is under way.
    ///
    /// # Cancelling
    ///
    /// Appends nothing. The message is taken only in the poll that returns.
    pub async fn append_async<'e>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
    ) -> Result<Appended> {
        let envelope = envelope.into();
        check_limits(&envelope, payload)?;
        self.wait_until_async(self.patience, ROOM, Appends::has_room).await?;
        self.appends.lock()?.add(&envelope, payload, now_ns())
    }

    /// As [`wait`](Self::wait), without holding the thread.
    ///
    /// # Cancelling
    ///
    /// Changes nothing: the append stays under way.
    pub async fn wait_async(&mut self, appended: Appended, timeout: Duration) -> Result<()> {
        let is_settled = |appends: &Appends| appends.is_settled(appended);
        self.wait_until_async(timeout, CONFIRMATION, is_settled).await?;
        self.appends.lock()?.check_not_refused(appended)
    }

    /// As [`flush`](Self::flush), without holding the thread. Once it has succeeded, a drop loses nothing.
    ///
    /// # Cancelling
    ///
    /// Changes nothing: the appends stay under way.
    pub async fn flush_async(&mut self, timeout: Duration) -> Result<()> {
        self.wait_until_async(timeout, CONFIRMATION, Appends::is_flushed).await?;
        self.appends.lock()?.report_refusal()
    }

    async fn wait_until_async(
        &mut self,
        timeout: Duration,
        awaited: &'static str,
        is_done: impl Fn(&Appends) -> bool + Copy,
    ) -> Result<()> {
        // Other tasks must run even if this one never has to wait.
        consume_budget().await;
        if self.appends.lock()?.look(is_done)? {
            return Ok(());
        }
        let waiting = async {
            // A new descriptor starts out signalled, so nothing since the look is missed.
            while !self.stop.is_stopped() {
                self.appends.descriptor()?.signalled().await?;
                consume_budget().await;
                if self.appends.lock()?.look(is_done)? {
                    return Ok(());
                }
            }
            Err(Error::Stopped)
        };
        match tokio::time::timeout(timeout, waiting).await {
            Ok(outcome) => outcome,
            Err(_) => Err(self.appends.lock()?.connection().timed_out(awaited)),
        }
    }
}
