//! An array that has been frozen or received.

use std::fmt;

use bytemuck::Pod;
use smallvec::SmallVec;

use super::header::{Header, MAGIC, Preamble, USUAL_HEADER_BYTES};
use super::literal::Problem;
use super::{Element, ElementType};
use crate::blob::frozen::is_not;
use crate::types::plain;
use crate::{Blob, Error, Result};

/// A [`Blob`] that says its own shape and element type, as NumPy's arrays do. It comes from [`Blob::array`] or
/// [`ArrayMut::freeze`](crate::ArrayMut::freeze), and is sent as its [blob](Self::blob).
///
/// ```no_run
/// # let mut worker = nearwire::Worker::unnamed()?;
/// let depths = worker.recv()?.blobs()[0].array()?;
/// let nearest = depths.values::<f32>()?.iter().copied().reduce(f32::min);
/// println!("{nearest:?} among {:?}", depths.shape());
/// # Ok::<(), nearwire::Error>(())
/// ```
#[derive(Clone)]
pub struct Array {
    pub(super) blob: Blob,
    pub(super) header: Header,
}

impl Blob {
    /// Whether the blob starts as an [array](Self::array) does. Only its first bytes are read.
    pub fn is_array(&self) -> bool {
        self.len() >= MAGIC.len() && self.copy_start(MAGIC.len()).is_ok_and(|it| *it == *MAGIC)
    }

    /// The blob as an array. It must come from [`Pool::array`](crate::Pool::array) or its like in another language, or
    /// hold a `.npy` file. Only the header is read.
    pub fn array(&self) -> Result<Array> {
        // The blob's owner could rewrite the header, so only copies are parsed, and no part of it twice.
        let mut start = self.copy_start(self.len().min(USUAL_HEADER_BYTES))?;
        let preamble = Preamble::parse(&start, self.len()).map_err(refuse)?;
        if preamble.header_bytes > start.len() {
            start = self.copy_start(preamble.header_bytes)?;
        }
        let header = Header::parse(preamble, &start, self.len()).map_err(refuse)?;
        Ok(Array { blob: self.clone(), header })
    }

    /// Reads through a slice, because reading the blob of a file copies all of that blob.
    fn copy_start(&self, size_bytes: usize) -> Result<SmallVec<[u8; USUAL_HEADER_BYTES]>> {
        Ok(SmallVec::from_slice(self.slice(..size_bytes)?.bytes()?))
    }
}

fn refuse(problem: Problem) -> Error {
    Error::blob(format!("it is not an array that can be read: {problem}"))
}

/// For a copy of a blob's bytes: the element type, the shape and the header's size, if it starts as an array does.
pub fn describe_array(bytes: &[u8]) -> Result<Option<(ElementType, Vec<usize>, usize)>> {
    if !bytes.starts_with(MAGIC) {
        return Ok(None);
    }
    let preamble = Preamble::parse(bytes, bytes.len()).map_err(refuse)?;
    let header = Header::parse(preamble, bytes, bytes.len()).map_err(refuse)?;
    Ok(Some((header.element_type, header.shape.to_vec(), header.size_bytes)))
}

impl Array {
    /// The length of each dimension. The last one varies fastest. With no dimensions there is one element.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    /// The type of the elements.
    #[inline]
    pub fn element_type(&self) -> &ElementType {
        &self.header.element_type
    }

    /// The elements. It fails with [`Error::WrongElementType`] unless they are `T`s in this host's byte order.
    #[inline]
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        ElementType::of::<T>().check(self.element_type())?;
        self.plain_slice()
    }

    /// The [bytes](Self::bytes) as plain values, whatever the element type is. This reads the types that Rust lacks,
    /// such as [`ElementType::FLOAT16`].
    #[inline]
    pub fn plain_slice<T: Pod>(&self) -> Result<&[T]> {
        plain::many(self.bytes()?).map_err(is_not::<[T]>)
    }

    /// The bytes of the elements, which are read as [`Blob::bytes`] says.
    #[inline]
    pub fn bytes(&self) -> Result<&[u8]> {
        Ok(&self.blob.bytes()?[self.header.size_bytes..][..self.header.data_bytes])
    }

    /// Where the elements start in the blob.
    #[inline]
    pub fn header_bytes(&self) -> usize {
        self.header.size_bytes
    }

    /// The header and the elements, which are a `.npy` file. Send this.
    #[inline]
    pub fn blob(&self) -> &Blob {
        &self.blob
    }
}

impl From<Array> for Blob {
    #[inline]
    fn from(array: Array) -> Self {
        array.blob
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Array")
            .field("shape", &self.shape())
            .field("element_type", self.element_type())
            .finish_non_exhaustive()
    }
}
