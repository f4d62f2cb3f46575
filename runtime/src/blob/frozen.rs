//! A blob that has been frozen or received.

use std::any::{Any, type_name};
use std::fmt;
use std::ops::{Bound, Range, RangeBounds};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;
use nearwire_shm::view;

use super::file_copy::FileCopy;
use super::hold::{Hold, Source};
use crate::service::Peer;
use crate::types::plain;
use crate::{Custom, Error, Result, numa};

/// Read-only memory that messages pass by handle.
///
/// Cloning, slicing and sending copy nothing. A blob may outlive its message, its worker and its
/// creator, and be used from any thread. Its owner reuses the memory once every holder has dropped
/// it or died.
///
/// ```no_run
/// # let (mut inbox, mut outbox) = nearwire::Worker::unnamed()?.split();
/// let message = inbox.recv()?;
/// let frame = message.blobs()[0].clone();
/// drop(message);
/// let brightest = frame.bytes()?.iter().max();
/// outbox.send("viewer", nearwire::Envelope::new("top").blobs(&[frame.slice(..1920)?]), b"")?;
/// # Ok::<(), nearwire::Error>(())
/// ```
///
/// In the child of a `fork`, reading or sending an inherited blob fails with [`Error::Forked`].
#[derive(Clone)]
pub struct Blob {
    pub(super) hold: Hold,
    /// Where the blob lies in its region.
    pub(super) range: Range<usize>,
    /// Made by the first read, if the region is a file that could shrink or change.
    copy: OnceLock<Arc<FileCopy>>,
}

impl Blob {
    #[inline]
    pub(super) fn new(hold: Hold, range: Range<usize>) -> Self {
        Self { hold, range, copy: OnceLock::new() }
    }

    /// Its size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// The budget that the blob counts against, if that is another process's.
    pub(crate) fn foreign_budget_bytes(&self) -> Option<usize> {
        match self.hold.source {
            Source::Lender(_) => self.hold.region().budget_bytes(),
            _ => None,
        }
    }

    /// Gives a limit on descriptors, if keeping this blob would pass it. A receiver that cannot drop blobs at will then
    /// refuses this one, so that it can still take connections.
    #[cfg(feature = "actors")]
    pub(crate) fn passed_descriptor_limit(&self) -> Option<usize> {
        self.hold.region().cost.as_ref()?.passed_limit()
    }

    /// Whether the blob is from a pool of this process.
    #[inline(always)]
    pub(crate) fn is_pooled(&self) -> bool {
        matches!(self.hold.source, Source::Pool(..))
    }

    /// Hands the peer what it needs to read the blob. Returns false if its socket cannot take that just now.
    #[inline]
    pub(crate) fn share_with(&self, peer: &Arc<Peer>) -> Result<bool> {
        self.hold.region().share_with(peer)
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// Its bytes.
    ///
    /// Pooled memory, a dma-buf and a memfd that is [sealed](crate::Backing::descriptor) are read in place. Any other
    /// file could be truncated or written under a mapping, so the first call reads a private copy of the blob, and
    /// fails if the file has become too short. For a large one, read [slices](Self::slice) in turn.
    #[inline]
    pub fn bytes(&self) -> Result<&[u8]> {
        self.hold.region().check_process()?;
        if let Source::Pool(block, _) = &self.hold.source {
            return Ok(&block.bytes()[self.range.start - block.offset()..][..self.len()]);
        }
        match self.hold.region().view().map_err(Error::unreadable)? {
            Some(view) => {
                if view.is_device() {
                    self.hold.start_reading_device()?;
                }
                Ok(view.bytes(self.range.clone()))
            }
            None => self.unmapped_bytes(),
        }
    }

    /// Whether [`bytes`](Self::bytes) would wait for a file to be read.
    #[cfg(feature = "actors")]
    pub(crate) fn is_unread_file(&self) -> bool {
        let region = self.hold.region();
        !matches!(self.hold.source, Source::Pool(..))
            && self.copy.get().is_none()
            && region.descriptor().is_some()
            && matches!(region.view(), Ok(None))
    }

    /// The bytes of a custom backing, or of a file that must be copied.
    #[cold]
    fn unmapped_bytes(&self) -> Result<&[u8]> {
        let region = self.hold.region();
        let Some(fd) = region.descriptor() else {
            let bytes = region.opened()?.bytes().and_then(|bytes| bytes.get(self.range.clone()));
            let kind = &region.outline.kind;
            return bytes
                .ok_or_else(|| Error::blob(format!("its kind {kind:?} lends no such bytes")));
        };
        let copy = match self.copy.get() {
            Some(copy) => copy,
            None => {
                let copy = FileCopy::read(fd, self.range.clone())?;
                self.copy.get_or_init(|| Arc::new(copy))
            }
        };
        Ok(copy.bytes(&self.range))
    }

    /// Its [bytes](Self::bytes) as plain data.
    #[inline]
    pub fn plain<T: Pod>(&self) -> Result<&T> {
        plain::one(self.bytes()?).map_err(is_not::<T>)
    }

    /// Its [bytes](Self::bytes) as any number of plain values.
    #[inline]
    pub fn plain_slice<T: Pod>(&self) -> Result<&[T]> {
        plain::many(self.bytes()?).map_err(is_not::<[T]>)
    }

    /// A part of the blob. While the part lives, the whole is not reused.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        };
        if start > end || end > self.len() {
            let size = self.len();
            return Err(Error::blob(format!(
                "the range {start}..{end} is not within its {size} bytes"
            )));
        }
        Ok(Self { range: self.range.start + start..self.range.start + end, ..self.clone() })
    }

    /// Where it starts in its backing.
    pub fn offset(&self) -> usize {
        self.range.start
    }

    /// The descriptor of its backing, to import into a device or to map at your own risk. The blob
    /// starts at [`offset`](Self::offset) in it. A custom kind has none, nor has a blob that a forked child inherited.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        let region = self.hold.region();
        region.descriptor().filter(|_| !region.origin.is_inherited())
    }

    /// The kind of its backing, if that is [custom](crate::Backing::custom).
    pub fn kind(&self) -> Option<&str> {
        Some(&*self.hold.region().outline.kind).filter(|kind| !kind.is_empty())
    }

    /// What the code [registered](crate::Backing::register) for its kind made of its backing.
    pub fn custom<T: Custom>(&self) -> Result<&T> {
        let opened: &dyn Any = self.hold.region().opened()?;
        opened.downcast_ref().ok_or_else(|| is_not::<T>("its kind opens as another type".into()))
    }

    /// Asks the kernel on which nodes the pages of the blob's segment or memfd lie.
    pub fn pages(&self) -> Result<numa::Pages> {
        let region = self.hold.region();
        region.check_process()?;
        let pages = match (&self.hold.source, region.descriptor()) {
            (Source::Pool(block, _), _) => block.segment().pages().map(Some),
            (_, Some(fd)) => view::pages(fd, region.outline.size_bytes),
            (_, None) => Ok(None),
        };
        pages.map_err(Error::unreadable)?.ok_or_else(|| Error::blob("it is not in sealed memory"))
    }
}

/// The error for a blob that cannot be seen as a `T`.
pub(super) fn is_not<T: ?Sized>(problem: String) -> Error {
    Error::blob(format!("it is not {}: {problem}", type_name::<T>()))
}

/// Two blobs are equal if one is a clone of the other, or the same slice of one. Bytes are not read.
impl PartialEq for Blob {
    fn eq(&self, other: &Self) -> bool {
        self.hold.is(&other.hold) && self.range == other.range
    }
}

impl Eq for Blob {}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blob").field("bytes", &self.len()).finish_non_exhaustive()
    }
}
