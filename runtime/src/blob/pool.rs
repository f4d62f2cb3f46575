//! Allocating blobs, and waiting for the budget.

use std::sync::Arc;
use std::time::Duration;

use nearwire_shm::LINE_BYTES;

use super::store::Spec;
use crate::inspect::Cause;
use crate::inspect::waits::Blocked;
use crate::limits::MAX_BLOB_ALIGN_BYTES;
use crate::process::{Mailbox, Process, Trouble};
use crate::wait::{Deadline, Naps};
use crate::{Blob, BlobMut, Domain, Error, Outbox, Placement, Result, WhenFull};

/// A way to allocate blobs. It comes from [`Outbox::pool`], is cheap to clone, and works from any
/// thread.
///
/// All pools with one placement share their segments, and all share the process's
/// [budget](Domain::set_blob_budget).
///
/// ```no_run
/// use nearwire::Envelope;
/// # let mut worker = nearwire::Worker::unnamed()?;
/// let frames = worker.pool().node(1).huge_pages(true);
/// let mut frame = frames.allocate(8 << 20)?;
/// frame.fill(0x80);
/// worker.send("viewer", Envelope::new("frame").blobs(&[frame.freeze()]), b"")?;
/// # Ok::<(), nearwire::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Pool {
    domain: Domain,
    /// Of the worker whose stop handle ends a wait.
    mailbox: Arc<Mailbox>,
    spec: Spec,
    when_full: WhenFull,
}

/// What a process's blobs take. See [`Domain::blob_usage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlobUsage {
    /// The most that `pooled_bytes` may grow to.
    pub budget_bytes: usize,
    /// The size of its pools' segments.
    pub pooled_bytes: usize,
    /// The part of that in blobs which someone still holds.
    pub used_bytes: usize,
    /// How many loans are out, of its own blobs and of those that it forwarded.
    pub loans: usize,
}

impl Outbox {
    /// A pool with this worker's placement, whose waits its [stop handle](Self::stop_handle) ends.
    pub fn pool(&self) -> Pool {
        let placement = self.reference().placement();
        Pool {
            domain: self.domain().clone(),
            mailbox: self.mailbox().clone(),
            spec: Spec { placement, huge_pages: false, align_bytes: LINE_BYTES },
            when_full: WhenFull::default(),
        }
    }
}

impl Domain {
    /// Bounds the memory of this process's pools, in all domains of the rendezvous. The default is
    /// half of the machine's. Blobs that exist stay, even if they pass a lowered budget.
    pub fn set_blob_budget(&self, budget_bytes: usize) -> Result<()> {
        self.membership.process().map(|process| process.store.set_budget(budget_bytes))
    }

    /// What this process's blobs take now.
    pub fn blob_usage(&self) -> Result<BlobUsage> {
        let process = self.membership.process()?;
        process.loans.reap();
        let [budget_bytes, pooled_bytes, used_bytes] = process.store.usage();
        Ok(BlobUsage { budget_bytes, pooled_bytes, used_bytes, loans: process.loans.count() })
    }
}

impl Pool {
    /// Where the memory lies. The default is the worker's placement.
    pub fn placement(mut self, placement: Placement) -> Self {
        self.spec.placement = placement;
        self
    }

    /// Short for a [`Placement::Preferred`].
    pub fn node(self, node: u32) -> Self {
        self.placement(Placement::Preferred(node))
    }

    /// Backs the memory with huge pages.
    pub fn huge_pages(mut self, huge_pages: bool) -> Self {
        self.spec.huge_pages = huge_pages;
        self
    }

    /// Aligns each blob, in every process, to a power of two up to [`MAX_BLOB_ALIGN_BYTES`]. The
    /// default, and the least, is 64.
    pub fn align(mut self, align_bytes: usize) -> Self {
        self.spec.align_bytes = align_bytes;
        self
    }

    /// Chooses what happens when the budget is used up. The default is to wait for blobs to come
    /// back. Each other choice fails with [`Error::OverBudget`], at its deadline if it has one.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    /// Allocates a blob to write. One that is larger than the whole budget is refused at once.
    #[inline]
    pub fn allocate(&self, size_bytes: usize) -> Result<BlobMut> {
        let mut waiting = None;
        loop {
            let ticket = self.mailbox.room.ticket();
            if let Some(blob) = self.try_allocate(size_bytes)? {
                return Ok(blob);
            }
            self.mailbox.room.wait(ticket, Some(self.next_nap(size_bytes, &mut waiting)?));
        }
    }

    /// As [`allocate`](Self::allocate), without holding the thread while the budget is used up.
    ///
    /// # Cancelling
    ///
    /// Allocates nothing.
    #[cfg(feature = "tokio")]
    pub async fn allocate_async(&self, size_bytes: usize) -> Result<BlobMut> {
        let mut waiting = None;
        loop {
            if let Some(blob) = self.try_allocate(size_bytes)? {
                return Ok(blob);
            }
            let nap = self.next_nap(size_bytes, &mut waiting)?;
            let _ = tokio::time::timeout(nap, self.mailbox.async_room.notified()).await;
        }
    }

    /// Allocates a blob, and copies bytes into it.
    pub fn copy(&self, bytes: &[u8]) -> Result<Blob> {
        let mut blob = self.allocate(bytes.len())?;
        blob.copy_from_slice(bytes);
        Ok(blob.freeze())
    }

    #[inline]
    fn try_allocate(&self, size_bytes: usize) -> Result<Option<BlobMut>> {
        let align_bytes = self.spec.align_bytes;
        if !align_bytes.is_power_of_two() || align_bytes > MAX_BLOB_ALIGN_BYTES {
            return Err(Error::InvalidAlignment { align_bytes });
        }
        self.domain.membership.process()?.try_allocate(self.spec, size_bytes, &self.mailbox)
    }

    #[cold]
    fn next_nap(
        &self,
        size_bytes: usize,
        waiting: &mut Option<(Deadline, Naps, Blocked)>,
    ) -> Result<Duration> {
        let over_budget = || self.domain.membership.process.store.over_budget(size_bytes);
        let (deadline, naps, _) = match waiting {
            Some(waiting) => waiting,
            None => {
                let deadline = self.when_full.deadline().ok_or_else(over_budget)?;
                waiting.insert((
                    deadline,
                    Naps::new(),
                    Blocked::new(self.mailbox.clone(), Cause::Budget, None, None),
                ))
            }
        };
        if self.mailbox.is_stopped() {
            return Err(Error::Stopped);
        }
        naps.next(*deadline).ok_or_else(over_budget)
    }
}

impl Process {
    /// Readies the block for the next blob like these, which have just been sent. Their receiver is at work
    /// meanwhile, so the time is often free, while the next allocation's is not.
    #[inline]
    pub(crate) fn stock_up_after(&self, blobs: &[Blob]) {
        if !self.store.has_recent() {
            self.loans.reap();
        }
        if let [blob] = blobs {
            self.store.stock_up(blob);
        }
    }

    /// Gives nothing if the budget is used up for now, having asked borrowers to wake `waiter`.
    #[inline]
    pub(crate) fn try_allocate(
        &self,
        spec: Spec,
        size_bytes: usize,
        waiter: &Arc<Mailbox>,
    ) -> Result<Option<BlobMut>> {
        let recent = self.store.look_ahead().then(|| self.store.take_recent(spec, size_bytes));
        let recent = recent.flatten().or_else(|| {
            self.loans.reap();
            self.store.take_recent(spec, size_bytes)
        });
        if recent.is_some() {
            return Ok(recent);
        }
        let report =
            |miss: &str| self.report(&waiter.reference, Trouble::Placement, format_args!("{miss}"));
        let blob = self.store.cut(spec, size_bytes, waiter, report)?;
        if blob.is_none() {
            self.loans.recall();
        }
        Ok(blob)
    }
}
