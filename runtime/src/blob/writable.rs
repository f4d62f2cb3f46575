//! A blob that is being written.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytemuck::Pod;
use nearwire_shm::arena::Block;

use super::frozen::is_not;
use super::hold::{Hold, Source};
use super::region::Region;
use super::store::Store;
use crate::service::Peer;
use crate::types::plain;
use crate::{Blob, Release, Result};

/// Memory from a [`Pool`](crate::Pool), to write in place and then [`freeze`](Self::freeze).
///
/// Until written, it holds zeros or leftovers of this process's earlier blobs. In the child of a
/// `fork`, an inherited one is zeros of the child's own, and cannot be sent.
pub struct BlobMut {
    /// There until it is frozen or dropped.
    memory: Option<Memory>,
    size_bytes: usize,
}

/// A block, with the segment that it lies in and the store that it goes back to.
struct Memory {
    block: Block,
    region: Arc<Region>,
    store: Arc<Store>,
}

const HAS_MEMORY: &str = "a blob has its memory until it is frozen or dropped";

impl BlobMut {
    #[inline]
    pub(super) fn new(
        block: Block,
        region: Arc<Region>,
        store: Arc<Store>,
        size_bytes: usize,
    ) -> Self {
        Self { memory: Some(Memory { block, region, store }), size_bytes }
    }

    /// Its bytes as plain data.
    #[inline]
    pub fn plain_mut<T: Pod>(&mut self) -> Result<&mut T> {
        self.memory.as_ref().expect(HAS_MEMORY).region.check_process()?;
        plain::one::<T>(self).map_err(is_not::<T>)?;
        Ok(bytemuck::from_bytes_mut(self))
    }

    /// Its bytes as any number of plain values.
    #[inline]
    pub fn plain_slice_mut<T: Pod>(&mut self) -> Result<&mut [T]> {
        self.memory.as_ref().expect(HAS_MEMORY).region.check_process()?;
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
        let Memory { block, region, store } = self.memory.take().expect(HAS_MEMORY);
        let range = block.offset()..block.offset() + self.size_bytes;
        Blob::new(Hold::new(region, Source::Pool(block, store)), range)
    }

    /// As [`Blob::share_with`].
    pub(crate) fn share_with(&self, peer: &Arc<Peer>) -> Result<bool> {
        self.memory.as_ref().expect(HAS_MEMORY).region.share_with(peer)
    }
}

impl Deref for BlobMut {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.memory.as_ref().expect(HAS_MEMORY).block.bytes()[..self.size_bytes]
    }
}

impl DerefMut for BlobMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory.as_mut().expect(HAS_MEMORY).block.bytes_mut()[..self.size_bytes]
    }
}

impl Drop for BlobMut {
    #[inline]
    fn drop(&mut self) {
        let Some(memory) = self.memory.take() else {
            return;
        };
        if memory.region.origin.is_inherited() {
            // In the child of a fork, the block is still the parent's.
            std::mem::forget(memory);
        } else {
            memory.store.give_back(memory.block, memory.region, Release::Returned);
        }
    }
}

impl fmt::Debug for BlobMut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlobMut").field("bytes", &self.size_bytes).finish_non_exhaustive()
    }
}
