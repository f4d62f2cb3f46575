//! A worker: both halves under one name.

mod builder;

use std::ops::{Deref, DerefMut};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use builder::WorkerBuilder;

use crate::domain::WorkerState;
use crate::{
    Domain, Envelope, Inbox, Message, Outbox, Packet, Pool, Receipt, Reference, Result, Sender,
    Sent, StopHandle, Target,
};

/// One party to messages: an [`Inbox`] and an [`Outbox`] under one name. It has every method of its outbox.
///
/// A message borrows the inbox, so to send or reply while holding one, [`split`](Self::split) the worker, or borrow its
/// [`halves`](Self::halves):
///
/// ```no_run
/// let (mut inbox, mut outbox) = nearwire::Worker::open("echo")?.split();
/// loop {
///     let message = inbox.recv()?;
///     outbox.send(message.sender(), message.envelope(), message.payload())?;
/// }
/// # Ok::<(), nearwire::Error>(())
/// ```
///
/// Dropping it frees the name. What it sent is still delivered.
#[derive(Debug)]
pub struct Worker {
    name: NameFirst,
    pub(crate) inbox: Inbox,
    pub(crate) outbox: Outbox,
}

impl Worker {
    /// This incarnation.
    pub fn reference(&self) -> &Reference {
        self.inbox.reference()
    }

    /// The domain that it was opened in.
    pub fn domain(&self) -> &Domain {
        self.outbox.domain()
    }

    /// A handle that ends this worker's waits, in both halves.
    pub fn stop_handle(&self) -> StopHandle {
        self.inbox.stop_handle()
    }

    /// The receiving half, which has every way to receive.
    pub fn inbox(&mut self) -> &mut Inbox {
        &mut self.inbox
    }

    /// The sending half, which has every way to send.
    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    /// Both halves at once, to send while holding a message.
    pub fn halves(&mut self) -> (&mut Inbox, &mut Outbox) {
        (&mut self.inbox, &mut self.outbox)
    }

    /// Parts the halves, which may go to different threads. The name is held until both are
    /// dropped; senders are told that the worker has closed when the inbox is.
    pub fn split(mut self) -> (Inbox, Outbox) {
        self.name.0 = None;
        (self.inbox, self.outbox)
    }

    /// Short for [`Inbox::recv`]. The message borrows the whole worker, so this does not compile:
    ///
    /// ```compile_fail,E0499
    /// # let mut worker = nearwire::Worker::open("echo")?;
    /// let message = worker.recv()?;
    /// worker.send(message.sender(), "echo", message.payload())?;
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    ///
    /// Receive on one of its [`halves`](Self::halves), and send on the other:
    ///
    /// ```no_run
    /// # let mut worker = nearwire::Worker::open("echo")?;
    /// let (inbox, outbox) = worker.halves();
    /// let message = inbox.recv()?;
    /// outbox.send(message.sender(), "echo", message.payload())?;
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    #[inline(always)]
    pub fn recv(&mut self) -> Result<Message<'_>> {
        self.inbox.recv()
    }

    /// Short for [`Inbox::recv_timeout`].
    #[inline(always)]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Message<'_>> {
        self.inbox.recv_timeout(timeout)
    }

    /// Short for [`Inbox::recv_deadline`].
    #[inline(always)]
    pub fn recv_deadline(&mut self, deadline: Instant) -> Result<Message<'_>> {
        self.inbox.recv_deadline(deadline)
    }

    /// Short for [`Inbox::recv_async`].
    ///
    /// # Cancelling
    ///
    /// Takes nothing.
    #[cfg(feature = "tokio")]
    pub async fn recv_async(&mut self) -> Result<Message<'_>> {
        self.inbox.recv_async().await
    }

    /// Short for [`Inbox::recv_batch`].
    #[inline]
    pub fn recv_batch(&mut self, limit: usize, handle: impl FnMut(&Message<'_>)) -> Result<usize> {
        self.inbox.recv_batch(limit, handle)
    }

    /// Short for [`Inbox::finish`].
    pub fn finish(&mut self, receipt: &Receipt) -> Result<()> {
        self.inbox.finish(receipt)
    }

    /// Short for [`Inbox::descriptor`].
    pub fn descriptor(&mut self) -> Result<BorrowedFd<'_>> {
        self.inbox.descriptor()
    }

    /// Short for [`Inbox::try_recv`].
    #[inline(always)]
    pub fn try_recv(&mut self) -> Result<Option<Message<'_>>> {
        self.inbox.try_recv()
    }

    /// Short for [`Outbox::send`].
    #[inline(always)]
    pub fn send<'t, 'e>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
    ) -> Result<Sent> {
        self.outbox.send(target, envelope, payload)
    }

    /// Short for [`Outbox::to`].
    #[inline(always)]
    pub fn to<'t>(&mut self, target: impl Into<Target<'t>>) -> Result<Sender<'_>> {
        self.outbox.to(target)
    }

    /// Short for [`Outbox::call_in_place`].
    #[inline(always)]
    pub fn call_in_place<'t, 'e>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
        timeout: Duration,
    ) -> Result<Message<'_>> {
        self.outbox.call_in_place(target, envelope, payload, timeout)
    }

    /// Short for [`Outbox::call`].
    #[inline(always)]
    pub fn call<'t, 'e>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
        timeout: Duration,
    ) -> Result<Packet> {
        self.outbox.call(target, envelope, payload, timeout)
    }

    /// Short for [`Outbox::monitor`].
    pub fn monitor<'t>(&self, target: impl Into<Target<'t>>) -> Result<Reference> {
        self.outbox.monitor(target)
    }

    /// Short for [`Outbox::pool`].
    pub fn pool(&self) -> Pool {
        self.outbox.pool()
    }

    /// Short for [`Outbox::wait_for`].
    pub fn wait_for<'t>(
        &mut self,
        target: impl Into<Target<'t>>,
        timeout: Duration,
    ) -> Result<Reference> {
        self.outbox.wait_for(target, timeout)
    }
}

impl Deref for Worker {
    type Target = Outbox;

    #[inline(always)]
    fn deref(&self) -> &Outbox {
        &self.outbox
    }
}

impl DerefMut for Worker {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Outbox {
        &mut self.outbox
    }
}

/// Frees the name before the inbox closes, so that whoever hears of that can take the name.
#[derive(Debug)]
struct NameFirst(Option<Arc<WorkerState>>);

impl Drop for NameFirst {
    fn drop(&mut self) {
        if let Some(worker) = &self.0 {
            worker.release_name();
        }
    }
}
