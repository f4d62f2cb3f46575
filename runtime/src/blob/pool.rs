//! Allocating blobs, and waiting for the budget.

use std::sync::Arc;
use std::time::Duration;

use nearwire_shm::LINE_BYTES;

use super::{Blobs, Requirements};
use crate::limits::MAX_BLOB_ALIGN_BYTES;
use crate::service::waits::Blocked;
use crate::service::{Endpoint, Membership};
use crate::types::Cause;
use crate::types::wait::{Backoff, Deadline};
use crate::{Blob, BlobMut, Error, Placement, Result, WhenFull};

/// A way to allocate blobs. It comes from [`Outbox::pool`](crate::Outbox::pool), is cheap to clone, and
/// works from any thread.
///
/// All pools with one placement share their segments, and all share the process's
/// [budget](crate::Domain::set_blob_budget).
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
    membership: Arc<Membership>,
    blobs: Arc<Blobs>,
    /// The endpoint of the worker whose stop handle ends a wait.
    endpoint: Arc<Endpoint>,
    requirements: Requirements,
    when_full: WhenFull,
}

/// What a process's blobs take. See [`Domain::blob_usage`](crate::Domain::blob_usage).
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

/// One allocation's wait for the budget.
struct BudgetWait {
    deadline: Deadline,
    backoff: Backoff,
    /// Shows the wait to inspection, for as long as it lasts.
    _blocked: Blocked,
}

impl Pool {
    /// A pool with the placement of a worker.
    pub(crate) fn new(
        membership: Arc<Membership>,
        blobs: Arc<Blobs>,
        endpoint: Arc<Endpoint>,
    ) -> Self {
        let requirements = Requirements {
            placement: endpoint.reference.placement(),
            huge_pages: false,
            align_bytes: LINE_BYTES,
        };
        Self { membership, blobs, endpoint, requirements, when_full: WhenFull::default() }
    }

    /// Where the memory lies. The default is the worker's placement.
    pub fn placement(mut self, placement: Placement) -> Self {
        self.requirements.placement = placement;
        self
    }

    /// Short for a [`Placement::Preferred`].
    pub fn node(self, node: u32) -> Self {
        self.placement(Placement::Preferred(node))
    }

    /// Backs the memory with huge pages.
    pub fn huge_pages(mut self, huge_pages: bool) -> Self {
        self.requirements.huge_pages = huge_pages;
        self
    }

    /// Aligns each blob, in every process, to a power of two up to [`MAX_BLOB_ALIGN_BYTES`]. The
    /// default, and the least, is 64.
    pub fn align(mut self, align_bytes: usize) -> Self {
        self.requirements.align_bytes = align_bytes;
        self
    }

    /// What [`align`](Self::align) was given, which has not been checked.
    pub(super) fn align_bytes(&self) -> usize {
        self.requirements.align_bytes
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
            let ticket = self.endpoint.room.ticket();
            if let Some(blob) = self.try_allocate(size_bytes)? {
                return Ok(blob);
            }
            self.endpoint.room.wait(ticket, Some(self.next_interval(size_bytes, &mut waiting)?));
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
            let interval = self.next_interval(size_bytes, &mut waiting)?;
            let _ = tokio::time::timeout(interval, self.endpoint.async_room.notified()).await;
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
        let align_bytes = self.requirements.align_bytes;
        if !align_bytes.is_power_of_two() || align_bytes > MAX_BLOB_ALIGN_BYTES {
            return Err(Error::InvalidAlignment { align_bytes });
        }
        self.blobs.try_allocate(
            self.membership.process()?,
            self.requirements,
            size_bytes,
            &self.endpoint,
        )
    }

    /// How long to wait before the next attempt. The first call starts the wait. Fails if it must end.
    #[cold]
    fn next_interval(
        &self,
        size_bytes: usize,
        waiting: &mut Option<BudgetWait>,
    ) -> Result<Duration> {
        let over_budget = || self.blobs.store.over_budget(size_bytes);
        let wait = match waiting {
            Some(wait) => wait,
            None => waiting.insert(BudgetWait {
                deadline: self.when_full.deadline().ok_or_else(over_budget)?,
                backoff: Backoff::new(),
                _blocked: Blocked::new(self.endpoint.clone(), Cause::Budget, None, None),
            }),
        };
        if self.endpoint.is_stopped() {
            return Err(Error::Stopped);
        }
        wait.backoff.next(wait.deadline).ok_or_else(over_budget)
    }
}
