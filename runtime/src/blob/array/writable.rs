//! An array that is being written.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use nearwire_shm::LINE_BYTES;

use super::header::{Header, NewHeader};
use super::{Array, Element, ElementType};
use crate::blob::frozen::is_not;
use crate::limits::MAX_BLOB_ALIGN_BYTES;
use crate::types::plain;
use crate::{BlobMut, Pool, Result};

/// An array from a [`Pool`], to write in place and then [`freeze`](Self::freeze).
///
/// It is a slice of its elements in C order, or of their bytes if it comes from [`Pool::allocate_array`]. Until
/// written, those hold what a [`BlobMut`] does.
///
/// ```no_run
/// use nearwire::Envelope;
/// # let mut worker = nearwire::Worker::unnamed()?;
/// let mut frame = worker.pool().array::<u8>(&[1080, 1920, 3])?;
/// frame.fill(0x80);
/// worker.send("viewer", Envelope::new("frame").blobs(&[frame.freeze().into()]), b"")?;
/// # Ok::<(), nearwire::Error>(())
/// ```
pub struct ArrayMut<T = u8> {
    blob: BlobMut,
    header: Header,
    values: PhantomData<T>,
}

impl Pool {
    /// Allocates an array of `T` to write. It waits and fails as [`allocate`](Self::allocate) does.
    #[inline]
    pub fn array<T: Element>(&self, shape: &[usize]) -> Result<ArrayMut<T>> {
        let header = self.new_header(&ElementType::of::<T>(), shape)?;
        Ok(ArrayMut::new(self.allocate(header.blob_bytes())?, header))
    }

    /// As [`array`](Self::array), without holding the thread while the budget is used up.
    ///
    /// # Cancelling
    ///
    /// Allocates nothing.
    #[cfg(feature = "tokio")]
    pub async fn array_async<T: Element>(&self, shape: &[usize]) -> Result<ArrayMut<T>> {
        let header = self.new_header(&ElementType::of::<T>(), shape)?;
        Ok(ArrayMut::new(self.allocate_async(header.blob_bytes()).await?, header))
    }

    /// As [`array`](Self::array), for an element type that Rust lacks or that is known only at run time.
    pub fn allocate_array(&self, element_type: &ElementType, shape: &[usize]) -> Result<ArrayMut> {
        let header = self.new_header(element_type, shape)?;
        Ok(ArrayMut::new(self.allocate(header.blob_bytes())?, header))
    }

    /// A header after which the elements are aligned as the blob is.
    fn new_header(&self, element_type: &ElementType, shape: &[usize]) -> Result<NewHeader> {
        // The allocation refuses an alignment that is out of range.
        let align_bytes = self.align_bytes().clamp(LINE_BYTES, MAX_BLOB_ALIGN_BYTES);
        NewHeader::new(element_type, shape, align_bytes)
    }
}

impl<T> ArrayMut<T> {
    fn new(mut blob: BlobMut, new: NewHeader) -> Self {
        new.write(&mut blob);
        Self { blob, header: new.header, values: PhantomData }
    }

    /// The length of each dimension. The last one varies fastest.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    /// The type of the elements.
    #[inline]
    pub fn element_type(&self) -> &ElementType {
        &self.header.element_type
    }

    /// The bytes of the elements.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.blob[self.header.size_bytes..]
    }

    /// The [bytes](Self::bytes_mut) as plain values, whatever the element type is.
    #[inline]
    pub fn plain_slice_mut<U: Pod>(&mut self) -> Result<&mut [U]> {
        let bytes = self.bytes_mut();
        let is_empty = plain::many::<U>(bytes).map_err(is_not::<[U]>)?.is_empty();
        Ok(if is_empty { &mut [] } else { bytemuck::cast_slice_mut(bytes) })
    }

    /// Makes the array read-only, and so fit to send.
    #[inline]
    pub fn freeze(self) -> Array {
        Array { blob: self.blob.freeze(), header: self.header }
    }

    /// For the Python package: the whole blob, and the size of the header at its start.
    #[doc(hidden)]
    pub fn into_blob(self) -> (BlobMut, usize) {
        (self.blob, self.header.size_bytes)
    }
}

// The casts hold, because the elements start at a line and no `Element` needs more alignment than that.
impl<T: Element> Deref for ArrayMut<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.blob[self.header.size_bytes..])
    }
}

impl<T: Element> DerefMut for ArrayMut<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self.bytes_mut())
    }
}

impl<T> fmt::Debug for ArrayMut<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArrayMut")
            .field("shape", &self.shape())
            .field("element_type", self.element_type())
            .finish_non_exhaustive()
    }
}
