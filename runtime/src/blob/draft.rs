//! A blob that is being written.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytemuck::Pod;
use nearwire_shm::arena::Block;

use super::hold::{Hold, Source};
use super::region::Region;
use super::shared::is_not;
use super::store::Store;
use crate::service::Peer;
use crate::types::plain;
use crate::{Blob, Release, Result};

/// Memory from a [`Pool`](crate::Pool), to write in place and then [`freeze`](Self::freeze).
///
/// Until written, it holds zeros or leftovers of this process's earlier blobs. In the child of a
/// `fork`, an inherited one is still the parent's memory.
pub struct BlobMut {
    /// There until it is frozen or dropped.
    lease: Option<(Block, Arc<Region>, Arc<Store>)>,
    size_bytes: usize,
}

const LEASED: &str = "it is there until the end";

impl BlobMut {
    #[inline]
    pub(super) fn new(
        block: Block,
        region: Arc<Region>,
        store: Arc<Store>,
        size_bytes: usize,
    ) -> Self {
        Self { lease: Some((block, region, store)), size_bytes }
    }

    /// Its bytes as plain data.
    #[inline]
    pub fn plain_mut<T: Pod>(&mut self) -> Result<&mut T> {
        plain::one::<T>(self).map_err(is_not::<T>)?;
        Ok(bytemuck::from_bytes_mut(self))
    }

    /// Its bytes as any number of plain values.
    #[inline]
    pub fn plain_slice_mut<T: Pod>(&mut self) -> Result<&mut [T]> {
        let is_empty = plain::many::<T>(self).map_err(is_not::<[T]>)?.is_empty();
        Ok(if is_empty { &mut [] } else { bytemuck::cast_slice_mut(self) })
    }

    /// Shortens it. A greater length changes nothing.
    #[inline]
    pub fn truncate(&mut self, size_bytes: usize) {
        self.size_bytes = self.size_bytes.min(size_bytes);
    }

    /// Makes it read-only, and so fit to send.
    #[inline]
    pub fn freeze(mut self) -> Blob {
        let (block, region, store) = self.lease.take().expect(LEASED);
        let range = block.offset()..block.offset() + self.size_bytes;
        Blob::new(Hold::new(region, Source::Pool(block, store)), range)
    }

    /// As [`Blob::share_with`].
    pub(crate) fn share_with(&self, peer: &Arc<Peer>) -> Result<bool> {
        self.lease.as_ref().expect(LEASED).1.share_with(peer)
    }
}

impl Blob {
    /// Hands the peer what it needs to read the blob. Returns false if it cannot take that just now.
    #[inline]
    pub(crate) fn share_with(&self, peer: &Arc<Peer>) -> Result<bool> {
        self.hold.region().share_with(peer)
    }

    /// Whether it is from a pool of this process.
    #[inline(always)]
    pub(crate) fn is_pooled(&self) -> bool {
        matches!(self.hold.source, Source::Pool(..))
    }
}

impl Deref for BlobMut {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.lease.as_ref().expect(LEASED).0.bytes()[..self.size_bytes]
    }
}

impl DerefMut for BlobMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.lease.as_mut().expect(LEASED).0.bytes_mut()[..self.size_bytes]
    }
}

impl Drop for BlobMut {
    #[inline]
    fn drop(&mut self) {
        match self.lease.take() {
            Some(lease) if lease.1.origin.is_inherited() => std::mem::forget(lease),
            Some((block, region, store)) => store.give_back(block, region, Release::Returned),
            None => {}
        }
    }
}

impl fmt::Debug for BlobMut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlobMut").field("bytes", &self.size_bytes).finish_non_exhaustive()
    }
}
