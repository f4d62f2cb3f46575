//! Sending on a tokio runtime, which needs its time driver. Nothing here spins.

use std::time::Duration;

use tokio::task::coop::consume_budget;
use tokio::time::{sleep, timeout};

use crate::types::wait::{Backoff, Deadline, Look};
use crate::{Envelope, Outbox, Reference, Result, Sender, Sent, Slot, Target};

impl Sender<'_> {
    /// As [`send`](Self::send), without holding the thread while the ring is full.
    ///
    /// # Cancelling
    ///
    /// Sends nothing. The message is queued only in the poll that returns.
    pub async fn send_async<'e>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
    ) -> Result<Sent> {
        let envelope = envelope.into();
        // Other tasks must run even if the ring never fills.
        consume_budget().await;
        if let Some(sent) = self.send_at_once(&envelope, payload) {
            return Ok(sent);
        }
        if !self.prepare_async(envelope, payload.len()).await? {
            return Ok(Sent::DROPPED);
        }
        Ok(self.prepared_slot(envelope, payload.len()).fill(payload))
    }

    /// As [`reserve`](Self::reserve), without holding the thread while the ring is full.
    ///
    /// # Cancelling
    ///
    /// Reserves nothing.
    pub async fn reserve_async<'e>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        payload_bytes: usize,
    ) -> Result<Slot<'_>> {
        let envelope = envelope.into();
        consume_budget().await;
        if !self.prepare_async(envelope, payload_bytes).await? {
            return Err(self.full());
        }
        Ok(self.prepared_slot(envelope, payload_bytes))
    }

    /// As [`send_serde`](Self::send_serde), without holding the thread while the ring is full.
    ///
    /// # Cancelling
    ///
    /// Sends nothing.
    #[cfg(feature = "serde")]
    pub async fn send_serde_async<'e, T: serde::Serialize + ?Sized>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        value: &T,
    ) -> Result<Sent> {
        let bytes = self.encode(value)?;
        let sent = self.send_async(envelope, &bytes).await;
        self.recycle(bytes);
        sent
    }

    /// Returns false if the message is dropped instead.
    async fn prepare_async(&mut self, envelope: Envelope<'_>, bytes: usize) -> Result<bool> {
        let Some(obstacle) = self.try_prepare(envelope, bytes)? else {
            return Ok(true);
        };
        let Some(mut waiting) = self.start_waiting(envelope.priority, obstacle)? else {
            return Ok(false);
        };
        while let Some(interval) = self.next_interval(&mut waiting, envelope, bytes)? {
            // A wake-up since the last look has left a permit.
            let _ = timeout(interval, self.outbox.worker.endpoint.async_room.notified()).await;
        }
        Ok(true)
    }
}

impl Outbox {
    /// Short for [`to`](Self::to) and [`Sender::send_async`].
    ///
    /// # Cancelling
    ///
    /// Sends nothing.
    pub async fn send_async<'t, 'e>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
    ) -> Result<Sent> {
        self.to(target)?.send_async(envelope, payload).await
    }

    /// As [`wait_for`](Self::wait_for), without holding the thread.
    ///
    /// # Cancelling
    ///
    /// Changes nothing.
    pub async fn wait_for_async<'t>(
        &mut self,
        target: impl Into<Target<'t>>,
        timeout: Duration,
    ) -> Result<Reference> {
        let (target, deadline, mut backoff) =
            (target.into(), Deadline::after(timeout), Backoff::new());
        loop {
            match self.look_for(target, backoff.next(deadline))? {
                Look::Found(found) => return Ok(found),
                Look::Later(interval) => sleep(interval).await,
            }
        }
    }
}
