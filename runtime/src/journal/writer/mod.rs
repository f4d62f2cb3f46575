//! Appending to a journal.

mod appends;
#[cfg(feature = "tokio")]
mod asynchronous;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nearwire_shm::clock::now_ns;

use self::appends::Appends;
use super::background::WithThread;
use super::connection::Connection;
use super::frame::check_own_name;
use crate::limits::{DEFAULT_RING_BYTES, MAX_JOURNAL_MESSAGE_BYTES};
use crate::types::wait::Deadline;
use crate::types::warn;
use crate::{
    Blob, Domain, Envelope, Error, Outbox, PayloadType, Reference, Result, StopHandle, Typed,
};

// What a wait that has timed out was for.
const ROOM: &str = "room in the journal";
const CONFIRMATION: &str = "a confirmation from";

/// Appends messages to a journal: each once and in order, through any restart of the journal.
///
/// It keeps each message until the journal has **confirmed** it, which means that it is on disk. Many may be under way.
/// [Close](Self::close) it rather than drop it, to wait for them all.
#[derive(Debug)]
pub struct Writer {
    appends: WithThread<Appends>,
    stop: StopHandle,
    patience: Duration,
}

/// Sets a [`Writer`] up.
#[derive(Debug)]
#[must_use]
pub struct WriterBuilder {
    domain: Domain,
    sender: Reference,
    journal: String,
    name: Option<String>,
    patience: Duration,
}

/// Stands for an append that may still be under way. See [`Writer::wait`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    number: u64,
    /// How many refusals its writer had had, since numbers are used again after each.
    refusals: usize,
}

impl Appended {
    /// The message's number among those of its writer, from 1. A writer with a name goes on from its predecessor's.
    pub fn number(self) -> u64 {
        self.number
    }

    /// For the C library, whose callers keep it as two integers.
    #[doc(hidden)]
    pub fn into_parts(self) -> (u64, usize) {
        (self.number, self.refusals)
    }

    /// Undoes [`into_parts`](Self::into_parts).
    #[doc(hidden)]
    pub fn from_parts(number: u64, refusals: usize) -> Self {
        Self { number, refusals }
    }
}

impl WriterBuilder {
    /// Gives the writer a lasting name. [`Writer::confirmed`] then tells how far the last writer of that name had come.
    /// If that one is still open, it fails from now on.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// How long an append waits while too much is under way, before it fails. By default it waits for ever.
    pub fn append_timeout(self, timeout: Duration) -> Self {
        Self { patience: timeout, ..self }
    }

    /// Opens the writer. It waits for `timeout` for a journal that is not there.
    pub fn open(self, timeout: Duration) -> Result<Writer> {
        let (_, open) = self.prepare()?;
        open(timeout)
    }

    /// Gives the rest of [`open`](Self::open), with a handle that ends its wait.
    #[doc(hidden)]
    pub fn prepare(self) -> Result<(StopHandle, impl FnOnce(Duration) -> Result<Writer> + Send)> {
        if let Some(name) = &self.name {
            check_own_name("name of a writer", name)?;
        }
        let connection = Connection::new(&self.domain, &self.journal, DEFAULT_RING_BYTES)?;
        let stop = connection.worker.stop_handle();
        let mut appends = Appends::new(connection, &self.sender, self.name);
        Ok((stop.clone(), move |timeout| {
            appends.wait_until(Deadline::after(timeout), "the journal", Appends::is_open)?;
            Ok(Writer { appends: WithThread::start(appends)?, stop, patience: self.patience })
        }))
    }
}

impl Writer {
    /// Starts setting up a writer to the journal of that name, whose messages come from `worker`.
    pub fn builder(worker: &Outbox, journal: &str) -> WriterBuilder {
        WriterBuilder {
            domain: worker.domain().clone(),
            sender: worker.reference().clone(),
            journal: journal.into(),
            name: None,
            patience: Duration::MAX,
        }
    }

    /// Appends a message, and does not wait for its confirmation. Its priority means nothing here.
    ///
    /// It waits only while 64 MiB are under way. If the journal has refused earlier appends, this one fails once with
    /// [`Error::NotAppended`], so that no message overtakes those. An append that fails has appended nothing.
    #[inline]
    pub fn append<'e>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
    ) -> Result<Appended> {
        let envelope = envelope.into();
        check_limits(&envelope, payload)?;
        let mut appends = self.appends.lock()?;
        if !appends.has_room() {
            let deadline = Deadline::after(self.patience);
            appends.wait_until(deadline, ROOM, Appends::has_room)?;
        }
        appends.add(&envelope, payload, now_ns())
    }

    /// As [`append`](Self::append), but gives `None` rather than wait for room. Nothing is appended then.
    #[inline]
    pub fn try_append<'e>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
    ) -> Result<Option<Appended>> {
        let envelope = envelope.into();
        check_limits(&envelope, payload)?;
        let mut appends = self.appends.lock()?;
        if !appends.look(Appends::has_room)? {
            return Ok(None);
        }
        appends.add(&envelope, payload, now_ns()).map(Some)
    }

    /// Appends a value with its declared type, for [`Entry::typed`](super::Entry::typed).
    pub fn append_typed<'e, T: Typed>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        value: &T,
    ) -> Result<Appended> {
        self.append(envelope.into().payload_type(PayloadType::of::<T>()), bytemuck::bytes_of(value))
    }

    /// Waits until an append is confirmed, and so all before it.
    ///
    /// It fails with [`Error::NotAppended`] if the journal has refused that append. After `timeout` it fails with
    /// [`Error::TimedOut`], or with [`Error::NotFound`] if the journal is away. The append is then still under way.
    pub fn wait(&mut self, appended: Appended, timeout: Duration) -> Result<()> {
        let mut appends = self.appends.lock()?;
        let is_settled = |appends: &Appends| appends.is_settled(appended);
        appends.wait_until(Deadline::after(timeout), CONFIRMATION, is_settled)?;
        appends.check_not_refused(appended)
    }

    /// Whether an append is confirmed, and so all before it. It does not wait, and fails with [`Error::NotAppended`]
    /// if the journal has refused that append.
    pub fn is_confirmed(&mut self, appended: Appended) -> Result<bool> {
        let mut appends = self.appends.lock()?;
        if !appends.look(|appends| appends.is_settled(appended))? {
            return Ok(false);
        }
        appends.check_not_refused(appended).map(|()| true)
    }

    /// Waits until all appends are confirmed. It fails as [`wait`](Self::wait) does.
    pub fn flush(&mut self, timeout: Duration) -> Result<()> {
        let mut appends = self.appends.lock()?;
        appends.wait_until(Deadline::after(timeout), CONFIRMATION, Appends::is_flushed)?;
        appends.report_refusal()
    }

    /// A [step](crate::binding) of a flush that ends at `last`, so that others may go on appending. Says whether it is done.
    #[doc(hidden)]
    pub fn flush_step(&mut self, last: Appended) -> Result<bool> {
        let mut appends = self.appends.lock()?;
        if !appends.look(|appends| appends.is_settled(last))? {
            return Ok(false);
        }
        appends.report_refusal().map(|()| true)
    }

    /// A count that grows whenever appends are confirmed or refused. Those who share a writer wake each other by it,
    /// since one's look clears the descriptor for all.
    #[doc(hidden)]
    pub fn settlements(&self) -> Result<u64> {
        Ok(self.appends.lock()?.settlements())
    }

    /// The [number](Appended::number) of the last append that is confirmed, or 0. Right after opening, that is how far
    /// the last writer of this name had come.
    pub fn confirmed(&mut self) -> Result<u64> {
        let mut appends = self.appends.lock()?;
        appends.look(|_| false)?;
        Ok(appends.confirmed())
    }

    /// A descriptor that is readable whenever a confirmation, a refusal or room may have come, for an event loop.
    ///
    /// It stays so until [`confirmed`](Self::confirmed) is called, [`is_confirmed`](Self::is_confirmed) gives false or
    /// [`try_append`](Self::try_append) gives `None`. So when it is readable, call `confirmed`, and then see to all
    /// that waits. This serves level- and edge-triggered polling alike. Never read or close it.
    pub fn descriptor(&mut self) -> Result<BorrowedFd<'_>> {
        Ok(self.appends.descriptor()?.socket.as_fd())
    }

    /// A handle that ends the writer's waits.
    pub fn stop_handle(&self) -> StopHandle {
        self.stop.clone()
    }

    /// [Flushes](Self::flush), and drops the writer whatever comes of that.
    pub fn close(mut self, timeout: Duration) -> Result<()> {
        self.flush(timeout)
    }
}

#[inline]
fn check_limits(envelope: &Envelope<'_>, payload: &[u8]) -> Result<()> {
    envelope.check(payload.len())?;
    let bytes = payload.len() + envelope.blobs.iter().map(Blob::len).sum::<usize>();
    Error::check_limit("bytes of a message for a journal", bytes, MAX_JOURNAL_MESSAGE_BYTES)
}

impl Drop for Writer {
    fn drop(&mut self) {
        let Ok(mut appends) = self.appends.lock() else { return };
        // A failure leaves appends under way, which the warning tells of.
        let _ = appends.advance(Duration::ZERO);
        let count = appends.under_way();
        let refusal = appends.report_refusal();
        drop(appends);
        if let Err(refusal) = refusal {
            warn(format_args!("{refusal}"));
        }
        if count > 0 {
            warn(format_args!(
                "a journal's writer has gone with appends unconfirmed ({count}), which may be lost"
            ));
        }
    }
}
