//! A mapped memfd whose size is sealed, so that no access inside it can fault.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use nearwire_numa::{Mapping, Pages, Placement, check_file_size};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::fstat;
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use nix::unistd::ftruncate;

use crate::atomic::AtomicU64;
use crate::descriptor::above_standard;
use crate::futex::Futex;
use crate::inheritance::{Access, Withheld, withhold};
use crate::{Corrupt, Error};

/// Shared memory that the kernel frees with its last user.
///
/// It cannot be cloned, so whatever takes one is the only one to lend its bytes.
#[derive(Debug)]
pub struct Segment {
    /// The mapping's address and size, copied here to spare each access an indirection.
    base: NonNull<u8>,
    size_bytes: usize,
    mapping: Arc<Withheld<Mapping>>,
    /// Where further pages go. Only the process that made the segment allocates any.
    placement: Option<Placement>,
}

/// A segment that this process cannot write.
#[derive(Debug)]
pub struct ReadOnly(pub(crate) Segment);

impl ReadOnly {
    /// As [`Segment::open_lazily`], for a segment from [`Segment::create_unwritable`].
    pub fn open(fd: BorrowedFd<'_>, size_bytes: usize) -> Result<Self, Error> {
        check_offer(fd, size_bytes)?;
        let mapping = Withheld::new(Access::Read, || Mapping::read_only(fd, size_bytes))?;
        Ok(Self(Segment::new(mapping, None)))
    }
}

/// What a segment that can grow starts with.
const FIRST_BYTES: usize = 4096;

// SAFETY: `base` points into `mapping`, which is `Send`.
unsafe impl Send for Segment {}
// SAFETY: safe methods hand out only atomics.
unsafe impl Sync for Segment {}

impl Segment {
    /// Allocates a zeroed segment. The descriptor is what a peer needs to [`open`](Self::open) it,
    /// and `label` is what `/proc/PID/maps` shows.
    pub fn create(
        label: &CStr,
        size_bytes: usize,
        placement: Placement,
        huge_pages: bool,
    ) -> Result<(Self, Arc<OwnedFd>), Error> {
        Self::create_with_seal(
            label,
            size_bytes,
            size_bytes,
            placement,
            huge_pages,
            SealFlag::empty(),
        )
    }

    /// As [`create`](Self::create), but allocates only the first page, unless it is to have huge ones.
    pub fn create_growing(
        label: &CStr,
        size_bytes: usize,
        placement: Placement,
        huge_pages: bool,
    ) -> Result<(Self, Arc<OwnedFd>), Error> {
        Self::create_with_seal(
            label,
            size_bytes,
            FIRST_BYTES,
            placement,
            huge_pages,
            SealFlag::empty(),
        )
    }

    /// As [`create`](Self::create), but leaves the last `tail_bytes` unallocated, unless it is to have huge pages.
    pub fn create_with_tail(
        label: &CStr,
        size_bytes: usize,
        tail_bytes: usize,
        placement: Placement,
        huge_pages: bool,
    ) -> Result<(Self, Arc<OwnedFd>), Error> {
        let (first_bytes, seal) = (size_bytes - tail_bytes, SealFlag::empty());
        Self::create_with_seal(label, size_bytes, first_bytes, placement, huge_pages, seal)
    }

    /// As [`create_growing`](Self::create_growing), and no peer can write it, whatever it does with the descriptor.
    pub fn create_unwritable(
        label: &CStr,
        size_bytes: usize,
        placement: Placement,
        huge_pages: bool,
    ) -> Result<(Self, Arc<OwnedFd>), Error> {
        let seal = SealFlag::F_SEAL_FUTURE_WRITE;
        Self::create_with_seal(label, size_bytes, FIRST_BYTES, placement, huge_pages, seal)
    }

    /// Allocates the `first_bytes`, and adds `seal` once the segment is mapped.
    pub(crate) fn create_with_seal(
        label: &CStr,
        size_bytes: usize,
        first_bytes: usize,
        placement: Placement,
        huge_pages: bool,
        seal: SealFlag,
    ) -> Result<(Self, Arc<OwnedFd>), Error> {
        check_file_size(size_bytes)
            .map_err(|source| Error::System { call: "ftruncate", source })?;
        let fd = memfd_create(label, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)
            .map_err(Error::system("memfd_create"))?;
        let fd = above_standard(fd).map_err(|source| Error::System { call: "fcntl", source })?;
        let fd = withhold(fd);
        ftruncate(&fd, size_bytes as libc::off_t).map_err(Error::system("ftruncate"))?;
        let mapping = Withheld::new(Access::Write, || Mapping::new(fd.as_fd(), size_bytes))?;
        mapping.set_used_bytes(if huge_pages { size_bytes } else { first_bytes });
        mapping.allocate(fd.as_fd(), placement, huge_pages)?;
        let seals = seal | SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
        fcntl(&fd, FcntlArg::F_ADD_SEALS(seals)).map_err(Error::system("fcntl"))?;
        Ok((Self::new(mapping, Some(placement)), fd))
    }

    /// Maps a segment that a peer sent, after checking that the peer cannot make it fault.
    pub fn open(fd: BorrowedFd<'_>, size_bytes: usize) -> Result<Self, Error> {
        let segment = Self::open_lazily(fd, size_bytes)?;
        segment.populate().map(|()| segment)
    }

    /// As [`open`](Self::open), but the first access to a page takes a page fault.
    pub fn open_lazily(fd: BorrowedFd<'_>, size_bytes: usize) -> Result<Self, Error> {
        check_offer(fd, size_bytes)?;
        Ok(Self::new(Withheld::new(Access::Write, || Mapping::new(fd, size_bytes))?, None))
    }

    /// How much has been allocated, from its start.
    pub(crate) fn allocated_bytes(&self) -> usize {
        self.mapping.used_bytes().saturating_sub(self.start()).min(self.size_bytes)
    }

    /// Where it starts in its mapping. That is zero, unless it was [split off](Self::split_off).
    fn start(&self) -> usize {
        self.base.as_ptr().addr() - self.mapping.as_ptr().addr()
    }

    /// Readies the unallocated end of a segment from [`create_with_tail`](Self::create_with_tail) to hold a ring.
    pub fn allocate_first_page(&self) -> Result<(), Error> {
        self.allocate_up_to(FIRST_BYTES)
    }

    /// Allocates at least so much, from its start. Does nothing to a peer's segment.
    pub(crate) fn allocate_up_to(&self, bytes: usize) -> Result<(), Error> {
        match self.placement {
            Some(placement) => Ok(self.mapping.allocate_up_to(self.start() + bytes, placement)?),
            None => Ok(()),
        }
    }

    /// For a peer's segment: notes how much the peer has allocated, so that we prefault no more than that.
    pub(crate) fn note_allocated(&self, bytes: usize) {
        // The first part of a segment that was split says nothing of the second.
        if self.placement.is_none() && self.size_bytes == self.mapping.len() {
            self.mapping.set_used_bytes(bytes);
        }
    }

    /// The same for the second part of a segment that was split.
    pub(crate) fn note_part_allocated(&self, bytes: usize) {
        if self.placement.is_none() {
            self.mapping.set_used_bytes(self.start() + bytes);
        }
    }

    /// What is known to be allocated. For a segment that was split, that is both parts.
    pub(crate) fn used_bytes(&self) -> usize {
        self.mapping.used_bytes()
    }

    pub(crate) fn populate(&self) -> Result<(), Error> {
        Ok(self.mapping.populate()?)
    }

    fn new(mapping: Withheld<Mapping>, placement: Option<Placement>) -> Self {
        Self {
            base: NonNull::new(mapping.as_ptr()).expect("a mapping is never at address zero"),
            size_bytes: mapping.len(),
            mapping: Arc::new(mapping),
            placement,
        }
    }

    /// Another view of the mapping, which must keep off the bytes that this one lends.
    pub(crate) fn share(&self) -> Self {
        Self { mapping: self.mapping.clone(), ..*self }
    }

    /// Keeps the bytes before `at`, and gives the rest as a segment of its own.
    ///
    /// # Panics
    ///
    /// Unless `at` is a multiple of 4 KiB inside the segment.
    pub fn split_off(&mut self, at: usize) -> Self {
        assert!(at.is_multiple_of(4096) && at < self.size_bytes);
        // SAFETY: `at` lies inside the mapping.
        let base = unsafe { self.base.add(at) };
        let size_bytes = std::mem::replace(&mut self.size_bytes, at) - at;
        Self { base, size_bytes, ..self.share() }
    }

    /// Splits off the tail of a segment from [`create_with_tail`](Self::create_with_tail). In a peer's segment, the
    /// tail is not prefaulted from then on, since that would allocate it.
    pub fn split_off_tail(&mut self, tail_bytes: usize) -> Self {
        let tail = self.split_off(self.size_bytes - tail_bytes);
        if self.placement.is_none() {
            self.mapping.set_used_bytes(tail.start());
        }
        tail
    }

    /// How its placement fell short when it was made, if it did.
    pub fn miss(&self) -> Option<&str> {
        self.mapping.miss()
    }

    /// Whether the two are views of one mapping.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.base == other.base
    }

    /// The segment's size.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Asks the kernel where the pages are.
    pub fn pages(&self) -> Result<Pages, Error> {
        // It tells only of those that this process has mapped in.
        self.populate()?;
        Ok(self.mapping.pages()?)
    }

    pub(crate) fn nodes(&self) -> Result<Vec<u32>, Error> {
        Ok(self.mapping.nodes()?)
    }

    /// The word at `offset`.
    #[inline]
    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset + 8 <= self.size_bytes);
        // SAFETY: just checked.
        unsafe { self.word_unchecked(offset) }
    }

    /// # Safety
    ///
    /// `offset` is a multiple of 8, and the word lies inside the segment.
    #[inline]
    pub(crate) unsafe fn word_unchecked(&self, offset: usize) -> &AtomicU64 {
        debug_assert!(offset.is_multiple_of(8) && offset + 8 <= self.size_bytes);
        // SAFETY: the base is aligned to 4 KiB, the caller vouches for the offset, and the mapping
        // outlives the borrow.
        unsafe { self.base.add(offset).cast().as_ref() }
    }

    /// Has this core start taking a line over from others. It is a hint, so any offset will do.
    #[inline(always)]
    pub(crate) fn prefetch_to_write(&self, offset: usize) {
        crate::cpu::prefetch_to_write(self.base.as_ptr().addr().wrapping_add(offset));
    }

    /// The same, to read the line.
    #[inline(always)]
    pub(crate) fn prefetch_to_read(&self, offset: usize) {
        crate::cpu::prefetch_to_read(self.base.as_ptr().addr().wrapping_add(offset));
    }

    /// Has the caches let go of the whole lines in a range, where that pays.
    ///
    /// # Panics
    ///
    /// If the range is not inside the segment.
    #[inline(never)]
    pub(crate) fn evict(&self, offset: usize, len: usize) {
        assert!(offset + len <= self.size_bytes);
        // SAFETY: the range is mapped.
        unsafe { crate::cpu::evict(self.base.as_ptr().wrapping_add(offset), len) }
    }

    /// The futex in the word at `offset`, which must be used as nothing else.
    pub(crate) fn futex(&self, offset: usize) -> &Futex {
        // SAFETY: a `Futex` is an atomic that is smaller and less aligned than the word.
        unsafe { &*self.word(offset).as_ptr().cast() }
    }

    /// # Safety
    ///
    /// The range lies inside the segment, and the protocol forbids writing to it during the borrow.
    #[inline]
    pub(crate) unsafe fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        debug_assert!(offset + len <= self.size_bytes);
        // SAFETY: the caller's promise; mapped memory is always initialised.
        unsafe { slice::from_raw_parts(self.base.add(offset).as_ptr(), len) }
    }

    /// # Safety
    ///
    /// The range lies inside the segment, and the protocol forbids any other access to it during
    /// the borrow.
    #[inline]
    pub(crate) unsafe fn bytes_mut(&mut self, offset: usize, len: usize) -> &mut [u8] {
        debug_assert!(offset + len <= self.size_bytes);
        // SAFETY: the caller's promise; mapped memory is always initialised.
        unsafe { slice::from_raw_parts_mut(self.base.add(offset).as_ptr(), len) }
    }
}

/// Checks that a peer cannot make its segment fault.
fn check_offer(fd: BorrowedFd<'_>, size_bytes: usize) -> Result<(), Error> {
    if !is_sealed(fd)? {
        return Err(Corrupt::Unsealed.into());
    }
    // The size is read after the seal, or it could shrink in between.
    let found = fstat(fd).map_err(Error::system("fstat"))?.st_size as u64;
    if found != size_bytes as u64 {
        return Err(Corrupt::Size { expected: size_bytes as u64, found }.into());
    }
    Ok(())
}

/// Whether the descriptor is a memfd that no one can make fault within its present size.
pub(crate) fn is_sealed(fd: BorrowedFd<'_>) -> Result<bool, Error> {
    let cannot_shrink = fcntl(fd, FcntlArg::F_GET_SEALS)
        .is_ok_and(|seals| seals & SealFlag::F_SEAL_SHRINK.bits() != 0);
    // A hole in a hugetlbfs memfd raises SIGBUS when the pool is empty, sealed or not.
    Ok(cannot_shrink
        && fstatfs(fd).map_err(Error::system("fstatfs"))?.filesystem_type() == TMPFS_MAGIC)
}
