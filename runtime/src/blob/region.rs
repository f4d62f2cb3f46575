//! What blobs are ranges of: a pool's segment or another backing, our own or a peer's.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use nearwire_shm::fork::Origin;
use nearwire_shm::view::View;
use parking_lot::Mutex;

use super::crowding::{Cost, SharedRegion};
use super::custom::{self, Custom, CustomParts};
use super::store::Store;
use crate::control::{BlobRecord, Outline};
use crate::service::Peer;
use crate::types::Callbacks;
use crate::{Error, Result};

/// Dropping a region tells each peer that it was shared with to forget it.
#[derive(Debug)]
pub(super) struct Region {
    /// What the region is called in handles and records from this process.
    pub(super) number: u64,
    pub(super) outline: Outline,
    descriptors: Vec<Arc<OwnedFd>>,
    pub(super) origin: Origin,
    /// The mapping, made by the first read. A file that could shrink or change gets none.
    view: OnceLock<Option<View>>,
    /// For a custom kind: what the registered code made of the region at the first read.
    opened: OnceLock<(Box<dyn Custom>, Arc<Callbacks>)>,
    /// There for a peer's region.
    pub(super) cost: Option<Cost>,
    /// By the peer's number: how many records have been sent to describe the region. The first record has
    /// the outline, and each further one a descriptor.
    records_sent: Mutex<HashMap<u64, (Weak<Peer>, usize)>>,
    /// The number of the peer that was last found to have all those records, which spares most sends the lock.
    last_shared_with: AtomicU64,
}

impl Region {
    pub(super) fn new(outline: Outline, descriptors: Vec<Arc<OwnedFd>>) -> Arc<Self> {
        Arc::new(Self::unshared(outline, descriptors))
    }

    /// A region that a peer has sent. `store` is where its blobs may be copied to.
    pub(super) fn of_peer(
        outline: Outline,
        descriptors: Vec<Arc<OwnedFd>>,
        store: &Arc<Store>,
    ) -> SharedRegion {
        let mut region = Self::unshared(outline, descriptors);
        let pooled_bytes = if region.is_pools() { region.outline.size_bytes } else { 0 };
        region.cost = Some(Cost::new(region.descriptors.len(), pooled_bytes, store));
        SharedRegion(Arc::new(region))
    }

    fn unshared(outline: Outline, descriptors: Vec<Arc<OwnedFd>>) -> Self {
        static NUMBERS: AtomicU64 = AtomicU64::new(1);
        Self {
            // Relaxed: the numbers need only differ.
            number: NUMBERS.fetch_add(1, Relaxed),
            outline,
            descriptors,
            origin: Origin::here(),
            view: OnceLock::new(),
            opened: OnceLock::new(),
            cost: None,
            records_sent: Mutex::default(),
            last_shared_with: AtomicU64::new(u64::MAX),
        }
    }

    pub(super) fn of_descriptor(fd: Arc<OwnedFd>, size_bytes: usize) -> Arc<Self> {
        Self::new(Outline { size_bytes, descriptors: 1, ..Outline::default() }, vec![fd])
    }

    pub(super) fn of_pool(fd: Arc<OwnedFd>, size_bytes: usize, budget_bytes: usize) -> Arc<Self> {
        let data = budget_bytes.to_ne_bytes().into();
        Self::new(Outline { size_bytes, descriptors: 1, data, ..Outline::default() }, vec![fd])
    }

    /// For a pool's segment: the budget of its owner when the segment was made.
    pub(super) fn budget_bytes(&self) -> Option<usize> {
        if self.is_custom() {
            return None;
        }
        let bytes = self.outline.data[..].try_into().ok()?;
        Some(usize::from_ne_bytes(bytes))
    }

    /// Whether the region is a pool's segment.
    fn is_pools(&self) -> bool {
        !self.is_custom() && !self.outline.data.is_empty()
    }

    /// Fails in the child of a fork, which does not have the region's memory.
    #[inline]
    pub(super) fn check_process(&self) -> Result<()> {
        if self.origin.is_inherited() { Err(Error::Forked) } else { Ok(()) }
    }

    /// Whether the region is of a user's own kind.
    #[inline]
    fn is_custom(&self) -> bool {
        !self.outline.kind.is_empty()
    }

    /// Gives nothing for a user's own kind.
    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        if self.is_custom() { None } else { self.descriptors.first().map(|fd| fd.as_fd()) }
    }

    /// Maps the region on first use. Gives nothing for a region that must not be mapped.
    #[inline]
    pub(super) fn view(&self) -> Result<Option<&View>, nearwire_shm::Error> {
        if let Some(view) = self.view.get() {
            return Ok(view.as_ref());
        }
        let view = match self.descriptor() {
            Some(fd) if self.outline.size_bytes > 0 => View::open(fd, self.outline.size_bytes)?,
            _ => None,
        };
        Ok(self.view.get_or_init(|| view).as_ref())
    }

    /// Starts fetching a line, if the region has been read before.
    #[inline]
    pub(super) fn prefetch(&self, offset: usize) {
        if let Some(Some(view)) = self.view.get() {
            view.prefetch(offset);
        }
    }

    /// What the code that is registered for a custom region's kind makes of the region.
    pub(super) fn opened(&self) -> Result<&dyn Custom> {
        self.check_process()?;
        if let Some((opened, _)) = self.opened.get() {
            return Ok(&**opened);
        }
        let Outline { size_bytes, ref kind, ref data, .. } = self.outline;
        if !self.is_custom() {
            return Err(Error::blob("it is not of a custom kind"));
        }
        let opened =
            custom::open(kind, &CustomParts { size_bytes, data, descriptors: &self.descriptors })?;
        Ok(&*self.opened.get_or_init(|| (opened, Callbacks::get())).0)
    }

    /// Sees to it that the peer can find the region before it reads any later message. Returns
    /// false if its socket cannot take that just now.
    #[inline]
    pub(super) fn share_with(&self, peer: &Arc<Peer>) -> Result<bool> {
        self.check_process()?;
        // Acquire: the records were sent before the store, and so come before our message.
        if self.last_shared_with.load(Acquire) == peer.number {
            return Ok(true);
        }
        // Held while sending, or another thread's message could overtake the records.
        let mut records_sent = self.records_sent.lock();
        if records_sent.get(&peer.number).is_some_and(|&(_, sent)| sent > self.descriptors.len()) {
            // Release: pairs with the load above.
            self.last_shared_with.store(peer.number, Release);
            return Ok(true);
        }
        std::hint::cold_path();
        records_sent.retain(|_, (peer, _)| peer.strong_count() > 0);
        let (_, sent) =
            records_sent.entry(peer.number).or_insert_with(|| (Arc::downgrade(peer), 0));
        while *sent <= self.descriptors.len() {
            if !self.send_record(peer, *sent)? {
                return Ok(false);
            }
            *sent += 1;
        }
        Ok(true)
    }

    /// Sends one of the records that describe the region. Returns false if the socket cannot take it just now.
    fn send_record(&self, peer: &Arc<Peer>, index: usize) -> Result<bool> {
        let region = self.number;
        if index == 0 {
            peer.hand_over(
                BlobRecord::Region { region, outline: self.outline.clone() }.into(),
                None,
            )
        } else {
            peer.hand_over(BlobRecord::Part { region }.into(), Some(&self.descriptors[index - 1]))
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            // At the fork, one of the parent's threads may have been changing the map.
            return std::mem::forget(std::mem::take(self.records_sent.get_mut()));
        }
        if let Some((opened, callbacks)) = self.opened.take() {
            callbacks.run(move || drop(opened));
        }
        for peer in self.records_sent.get_mut().values().filter_map(|(peer, _)| peer.upgrade()) {
            peer.post(BlobRecord::Forget { region: self.number }.into(), None);
        }
    }
}
