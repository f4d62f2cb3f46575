//! What blobs are ranges of: a pool's segment or another backing, our own or a peer's.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use nearwire_shm::fork::Origin;
use nearwire_shm::view::View;
use parking_lot::Mutex;

use super::custom::{self, Custom, CustomParts};
use crate::control::{BlobRecord, Outline};
use crate::service::Peer;
use crate::{Error, Result};

/// Dropping it has each process that knows it forget it.
#[derive(Debug)]
pub(super) struct Region {
    /// What it is called in handles and records from this process.
    pub(super) number: u64,
    pub(super) outline: Outline,
    descriptors: Vec<Arc<OwnedFd>>,
    pub(super) origin: Origin,
    /// Made by the first read. It holds nothing for a file that could shrink.
    view: OnceLock<Option<View>>,
    opened: OnceLock<Box<dyn Custom>>,
    /// By the peer's number: how many of the records that describe it have been sent.
    told: Mutex<HashMap<u64, (Weak<Peer>, usize)>>,
    /// The number of the peer that was last found to have all those records. It spares most sends the lock.
    last_told: AtomicU64,
}

impl Region {
    pub(super) fn new(outline: Outline, descriptors: Vec<Arc<OwnedFd>>) -> Arc<Self> {
        static NUMBERS: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self {
            // Relaxed: the numbers need only differ.
            number: NUMBERS.fetch_add(1, Relaxed),
            outline,
            descriptors,
            origin: Origin::here(),
            view: OnceLock::new(),
            opened: OnceLock::new(),
            told: Mutex::default(),
            last_told: AtomicU64::new(u64::MAX),
        })
    }

    pub(super) fn of_descriptor(fd: OwnedFd, size_bytes: usize) -> Arc<Self> {
        Self::new(Outline { size_bytes, descriptors: 1, ..Outline::default() }, vec![Arc::new(fd)])
    }

    pub(super) fn of_pool(fd: OwnedFd, size_bytes: usize, budget_bytes: usize) -> Arc<Self> {
        let data = budget_bytes.to_ne_bytes().into();
        Self::new(
            Outline { size_bytes, descriptors: 1, data, ..Outline::default() },
            vec![Arc::new(fd)],
        )
    }

    /// Gives nothing unless it is a pool's segment.
    pub(super) fn budget_bytes(&self) -> Option<usize> {
        let bytes = self.outline.data[..].try_into().ok().filter(|_| self.outline.kind.is_empty());
        bytes.map(usize::from_ne_bytes)
    }

    /// Gives nothing for a user's own kind.
    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.descriptors.first().filter(|_| self.outline.kind.is_empty()).map(|fd| fd.as_fd())
    }

    /// Gives nothing for what must not be mapped.
    #[inline]
    pub(super) fn view(&self) -> Result<Option<&View>, nearwire_shm::Error> {
        if let Some(view) = self.view.get() {
            return Ok(view.as_ref());
        }
        let view = match self.descriptor().filter(|_| self.outline.size_bytes > 0) {
            Some(fd) => View::open(fd, self.outline.size_bytes)?,
            None => None,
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

    /// What the code that is registered for its kind makes of it.
    pub(super) fn opened(&self) -> Result<&dyn Custom> {
        if let Some(opened) = self.opened.get() {
            return Ok(&**opened);
        }
        let Outline { size_bytes, ref kind, ref data, .. } = self.outline;
        if kind.is_empty() {
            return Err(Error::blob("it is not of a custom kind"));
        }
        let opened =
            custom::open(kind, &CustomParts { size_bytes, data, descriptors: &self.descriptors })?;
        Ok(&**self.opened.get_or_init(|| opened))
    }

    /// Sees to it that the peer can find the region before it reads any later message. Returns
    /// false if its socket cannot take that just now.
    #[inline]
    pub(super) fn share_with(&self, peer: &Arc<Peer>) -> Result<bool> {
        if self.origin.is_inherited() {
            return Err(Error::Forked);
        }
        // Acquire: the records were sent before the store, and so come before our message.
        if self.last_told.load(Acquire) == peer.number {
            return Ok(true);
        }
        // Held while sending, or another thread's message could overtake the records.
        let mut told = self.told.lock();
        if told.get(&peer.number).is_some_and(|&(_, sent)| sent > self.descriptors.len()) {
            // Release: pairs with the load above.
            self.last_told.store(peer.number, Release);
            return Ok(true);
        }
        std::hint::cold_path();
        told.retain(|_, (peer, _)| peer.strong_count() > 0);
        let (_, sent) = told.entry(peer.number).or_insert_with(|| (Arc::downgrade(peer), 0));
        let region = self.number;
        while *sent <= self.descriptors.len() {
            let is_sent = match sent.checked_sub(1) {
                None => peer.hand_over(
                    BlobRecord::Region { region, outline: self.outline.clone() }.into(),
                    None,
                )?,
                Some(at) => {
                    peer.hand_over(BlobRecord::Part { region }.into(), Some(&self.descriptors[at]))?
                }
            };
            if !is_sent {
                return Ok(false);
            }
            *sent += 1;
        }
        Ok(true)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            // One of the parent's threads may have been changing it.
            return std::mem::forget(std::mem::take(self.told.get_mut()));
        }
        for peer in self.told.get_mut().values().filter_map(|(peer, _)| peer.upgrade()) {
            peer.post(BlobRecord::Forget { region: self.number }.into(), None);
        }
    }
}
