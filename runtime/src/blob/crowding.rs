//! What peers' regions cost this process, and when a received blob is better copied.
//!
//! However small a blob is, keeping it keeps its region: a descriptor, mappings and a whole segment. While the sender
//! shares the region, its other blobs use that too. Afterwards the region is an **orphan**, there for the kept blobs
//! alone. A receiver that keeps a blob of each of many short-lived senders would run out of all three. So once it has
//! many orphans, it copies the blobs of further regions into its own pool, where they share a few segments.

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use nearwire_shm::LINE_BYTES;
use nearwire_shm::fork::PerProcess;

use super::region::Region;
use super::store::{Requirements, Store};
use crate::limits::MAX_BLOB_ALIGN_BYTES;
use crate::{Blob, Placement, numa};

/// From so many orphans on, or so many bytes of them, small blobs are copied.
const SOME_ORPHANS: usize = 32;
const SOME_ORPHAN_BYTES: usize = 32 << 20;

/// Copying a blob of this size takes a few microseconds.
const SMALL_BLOB_BYTES: usize = 64 << 10;

/// From so many orphans on, blobs of any size are copied. This number does not rise with this process's limit on
/// descriptors, because whoever the blobs are forwarded to needs a descriptor for each region too.
const MANY_ORPHANS: usize = 256;

/// A file costs no memory until it is copied, so a blob of a file is never copied if it is larger than this.
const LARGEST_FILE_COPY_BYTES: usize = 1 << 20;

/// Relaxed everywhere: the counts publish nothing, and need not be exact at any moment.
#[derive(Debug, Default)]
struct Totals {
    /// The descriptors of all peers' regions.
    descriptors: AtomicUsize,
    orphans: AtomicUsize,
    /// The size of the orphans that are pools' segments.
    orphan_bytes: AtomicUsize,
}

static TOTALS: PerProcess<Totals> = PerProcess::new();

impl Totals {
    /// The size of the largest blob in memory that is to be copied now, if any is.
    fn most_bytes_to_copy(&self, max_descriptors: usize) -> Option<usize> {
        let orphans = self.orphans.load(Relaxed);
        if orphans >= MANY_ORPHANS.min(max_descriptors / 4) {
            Some(usize::MAX)
        } else if orphans >= SOME_ORPHANS || self.orphan_bytes.load(Relaxed) >= SOME_ORPHAN_BYTES {
            Some(SMALL_BLOB_BYTES)
        } else {
            None
        }
    }
}

/// One peer's region, as it counts in the totals.
#[derive(Debug)]
pub(super) struct Cost {
    totals: &'static Totals,
    descriptors: usize,
    pooled_bytes: usize,
    /// Relaxed everywhere: the flag is set through one reference to the region, and read after the last has gone.
    is_orphan: AtomicBool,
    /// This process's limit on descriptors when the region came.
    max_descriptors: usize,
    /// Whether peers' regions had taken half of `max_descriptors` when this region came.
    came_past_limit: bool,
    /// Where copies go. `Some` only if there were many orphans when the region came, so older links are never slowed.
    store: Option<Weak<Store>>,
}

impl Cost {
    pub(super) fn new(descriptors: usize, pooled_bytes: usize, store: &Arc<Store>) -> Self {
        let (totals, max_descriptors) = (TOTALS.get(), numa::max_descriptors());
        let taken = totals.descriptors.fetch_add(descriptors, Relaxed);
        Self {
            totals,
            descriptors,
            pooled_bytes,
            is_orphan: AtomicBool::new(false),
            max_descriptors,
            came_past_limit: descriptors > 0 && taken >= max_descriptors / 2,
            store: totals.most_bytes_to_copy(max_descriptors).map(|_| Arc::downgrade(store)),
        }
    }

    /// Whether the region's blobs should be offered to [`copy_if_crowded`].
    #[inline]
    pub(super) fn may_copy(&self) -> bool {
        self.store.is_some()
    }

    /// The most descriptors that kept blobs may have, if this region came past that limit and the limit is still
    /// passed.
    pub(super) fn passed_limit(&self) -> Option<usize> {
        let limit = self.max_descriptors / 2;
        (self.came_past_limit && self.totals.descriptors.load(Relaxed) > limit).then_some(limit)
    }
}

impl Drop for Cost {
    fn drop(&mut self) {
        self.totals.descriptors.fetch_sub(self.descriptors, Relaxed);
        if *self.is_orphan.get_mut() {
            self.totals.orphans.fetch_sub(1, Relaxed);
            self.totals.orphan_bytes.fetch_sub(self.pooled_bytes, Relaxed);
        }
    }
}

/// A region that a peer shares with us. Dropping this makes it an orphan, for as long as blobs keep it.
#[derive(Debug)]
pub(super) struct SharedRegion(pub(super) Arc<Region>);

impl Deref for SharedRegion {
    type Target = Arc<Region>;

    #[inline(always)]
    fn deref(&self) -> &Arc<Region> {
        &self.0
    }
}

impl Drop for SharedRegion {
    fn drop(&mut self) {
        if let Some(cost) = self.cost.as_ref().filter(|cost| cost.descriptors > 0) {
            cost.is_orphan.store(true, Relaxed);
            cost.totals.orphans.fetch_add(1, Relaxed);
            cost.totals.orphan_bytes.fetch_add(cost.pooled_bytes, Relaxed);
        }
    }
}

/// Replaces a blob that has just been received with a copy, if that is due and can be done without waiting.
#[cold]
pub(super) fn copy_if_crowded(blob: &mut Blob) {
    if let Some(copy) = copy(blob) {
        *blob = copy;
    }
}

fn copy(blob: &Blob) -> Option<Blob> {
    let region = blob.hold.region();
    let cost = region.cost.as_ref()?;
    let store = cost.store.as_ref()?.upgrade()?;
    // Only the user's code knows what a custom kind holds.
    if blob.kind().is_some() || blob.len() > cost.totals.most_bytes_to_copy(cost.max_descriptors)? {
        return None;
    }
    let can_copy = match region.view().ok()? {
        Some(view) => !view.is_device(),
        // A receiver may want the file itself, so it is copied only when keeping it is about to fail.
        None => cost.passed_limit().is_some() && blob.len() <= LARGEST_FILE_COPY_BYTES,
    };
    if !can_copy {
        return None;
    }
    // The sender's pool may have promised any alignment that the blob has.
    let align_bytes = 1 << (blob.offset() | MAX_BLOB_ALIGN_BYTES).trailing_zeros();
    let requirements = Requirements {
        placement: Placement::Preferred(numa::current_node()),
        huge_pages: false,
        align_bytes: LINE_BYTES.max(align_bytes),
    };
    let mut copy = store.cut_from_spare(requirements, blob.len())?;
    copy.copy_from_slice(blob.bytes().ok()?);
    Some(copy.freeze())
}
