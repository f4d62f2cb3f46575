//! What the clones and slices of a blob share, and what happens when the last of them goes.

use std::cell::RefCell;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nearwire_shm::arena::Block;
use nearwire_shm::view;

use super::debts::Debt;
use super::region::Region;
use super::store::Store;
use crate::types::Callbacks;
use crate::{Error, Result};

/// Why no one holds a [watched blob](crate::Backing::watched_blob) any more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// Everyone handed it back or died. Its memory may be written again.
    Returned,
    /// Track of it was lost, as when a forwarder died. Someone may be reading it still.
    Tainted,
}

/// Where a blob goes back to.
pub(super) enum Source {
    Pool(Block, Arc<Store>),
    Lender(Debt),
    Backing(Option<(OnRelease, Arc<Callbacks>)>),
}

type OnRelease = Box<dyn FnOnce(Release) + Send + Sync>;

/// What the clones and slices of one blob share. Dropping it hands the blob back to its source.
pub(super) struct Held {
    /// There until the drop.
    region: Option<Arc<Region>>,
    pub(super) source: Source,
    is_tainted: AtomicBool,
    /// For a dma-buf: whether its device has been told that the processor is reading.
    is_reading_device: AtomicBool,
}

/// A counted reference to a [`Held`], whose allocation is used again for the thread's next one.
#[derive(Clone)]
pub(super) struct Hold(Option<Arc<Option<Held>>>);

const SPARES_KEPT: usize = 64;

thread_local! {
    /// Empty allocations of earlier holds.
    static SPARES: RefCell<Vec<Arc<Option<Held>>>> = const { RefCell::new(Vec::new()) };
}

impl Hold {
    #[inline]
    pub(super) fn new(region: Arc<Region>, source: Source) -> Self {
        let spare = SPARES.try_with(|spares| spares.borrow_mut().pop());
        let mut shared = spare.ok().flatten().unwrap_or_default();
        *Arc::get_mut(&mut shared).expect("a spare is not shared") = Some(Held {
            region: Some(region),
            source,
            is_tainted: AtomicBool::new(false),
            is_reading_device: AtomicBool::new(false),
        });
        Self(Some(shared))
    }

    #[inline]
    pub(super) fn is(&self, other: &Self) -> bool {
        std::ptr::eq::<Held>(&**self, &**other)
    }
}

impl Deref for Hold {
    type Target = Held;

    #[inline]
    fn deref(&self) -> &Held {
        self.0.as_deref().and_then(Option::as_ref).expect("it is there until the drop")
    }
}

impl Drop for Hold {
    #[inline]
    fn drop(&mut self) {
        // If two last clones go at once, neither is alone, and the `Arc` drops what they held.
        if let Some(mut shared) = self.0.take()
            && Arc::strong_count(&shared) == 1
            && let Some(held) = Arc::get_mut(&mut shared)
        {
            *held = None;
            let _ = SPARES.try_with(|spares| {
                let mut spares = spares.borrow_mut();
                if spares.len() < SPARES_KEPT {
                    spares.push(shared);
                }
            });
        }
    }
}

impl Held {
    #[inline]
    pub(super) fn region(&self) -> &Region {
        self.region.as_ref().expect("it is there until the drop")
    }

    /// Notes that someone whom we will never hear from may be reading the blob.
    pub(super) fn taint(&self) {
        // Relaxed: the flag is read after the last clone has gone, which the `Arc` orders.
        self.is_tainted.store(true, Relaxed);
    }

    /// Whether someone waits to hear that the blob is back.
    #[inline]
    pub(super) fn is_urgent(&self) -> bool {
        match &self.source {
            Source::Pool(..) => false,
            Source::Lender(debt) => debt.is_urgent,
            Source::Backing(on_release) => on_release.is_some(),
        }
    }

    /// Whether the blob is on loan from this very process.
    #[inline]
    pub(super) fn is_lent_by_self(&self) -> bool {
        matches!(&self.source, Source::Lender(debt) if debt.is_local())
    }

    /// Tells a dma-buf's device that the processor is about to read, unless it has been told.
    pub(super) fn start_reading_device(&self) -> Result<()> {
        use std::sync::atomic::Ordering::{Acquire, Release};
        // Acquire and Release: a thread that skips the call reads after another thread's.
        if let Some(fd) = self.region().descriptor()
            && !self.is_reading_device.load(Acquire)
        {
            view::start_reading(fd).map_err(Error::unreadable)?;
            self.is_reading_device.store(true, Release);
        }
        Ok(())
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        let source = std::mem::replace(&mut self.source, Source::Backing(None));
        let Some(region) = self.region.take().filter(|region| !region.origin.is_inherited()) else {
            // In the child of a fork, the blob is still the parent's.
            return std::mem::forget(source);
        };
        if *self.is_reading_device.get_mut()
            && let Some(fd) = region.descriptor()
        {
            // Nothing was written, so a failure loses nothing.
            let _ = view::end_reading(fd);
        }
        let release = if *self.is_tainted.get_mut() { Release::Tainted } else { Release::Returned };
        match source {
            Source::Pool(block, store) => store.give_back(block, region, release),
            Source::Lender(debt) => {
                drop(region);
                debt.hand_back(release);
            }
            Source::Backing(Some((on_release, callbacks))) => {
                drop(region);
                callbacks.run(move || on_release(release));
            }
            Source::Backing(None) => {}
        }
    }
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hold").field("region", &self.region().number).finish_non_exhaustive()
    }
}
