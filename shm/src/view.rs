//! A read-only mapping of someone else's memory, made only if that cannot shrink, and safe code cannot write it.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::slice;

use memmap2::{MmapOptions, MmapRaw};
use nearwire_numa::{Mapping, Pages, refused_mapping};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::stat::fstat;
use nix::sys::statfs::fstatfs;

use crate::inheritance::{Access, Withheld};
use crate::segment::is_sealed;
use crate::{Corrupt, Error, cpu};

/// From `linux/magic.h`.
const DMA_BUF_MAGIC: u32 = 0x444d_4142;

/// From `linux/dma-buf.h`.
const SYNC_READ: u64 = 1;
const SYNC_END: u64 = 4;

mod ioctl {
    nix::ioctl_write_ptr!(dma_buf_sync, b'b', 0, u64);
}

/// The start of a sealed memfd or of a dma-buf.
#[derive(Debug)]
pub struct View(Memory);

#[derive(Debug)]
enum Memory {
    Sealed(Withheld<Mapping>),
    Device(Withheld<MmapRaw>),
}

/// Whether the descriptor is a dma-buf, whose size is fixed for life.
pub fn is_dma_buf(fd: BorrowedFd<'_>) -> bool {
    fstatfs(fd).is_ok_and(|system| system.filesystem_type().0 as u32 == DMA_BUF_MAGIC)
}

impl View {
    /// Maps `size_bytes`, which must not be zero. Gives nothing for a file that could shrink, or be written through a
    /// descriptor.
    pub fn open(fd: BorrowedFd<'_>, size_bytes: usize) -> Result<Option<Self>, Error> {
        if is_sealed(fd)? && refuses_writes(fd) {
            return Ok(Some(Self(Memory::Sealed(map_sealed(fd, size_bytes)?))));
        }
        if !is_dma_buf(fd) {
            return Ok(None);
        }
        check_size(fd, size_bytes)?;
        let mapping = Withheld::new(Access::Read, || {
            MmapOptions::new().len(size_bytes).map_raw_read_only(&fd)
        });
        Ok(Some(Self(Memory::Device(mapping.map_err(|cause| refused_mapping(size_bytes, cause))?))))
    }

    /// A range that the owner has lent.
    ///
    /// # Panics
    ///
    /// If it passes the end.
    #[inline]
    pub fn bytes(&self, range: std::ops::Range<usize>) -> &[u8] {
        let (base, size_bytes) = match &self.0 {
            Memory::Sealed(mapping) => (mapping.as_ptr().cast_const(), mapping.len()),
            Memory::Device(mapping) => (mapping.as_ptr(), mapping.len()),
        };
        assert!(range.start <= range.end && range.end <= size_bytes);
        // SAFETY: the range is mapped and cannot shrink. Only a device, or a mapping that its owner made with
        // `unsafe`, can write it. That neither does is the lender's promise, and whatever a broken one writes is still
        // bytes.
        unsafe { slice::from_raw_parts(base.add(range.start), range.len()) }
    }

    /// Has this core start fetching a line. It is a hint, so any offset will do.
    #[inline]
    pub fn prefetch(&self, offset: usize) {
        if let Memory::Sealed(mapping) = &self.0 {
            cpu::prefetch_to_read(mapping.as_ptr().addr().wrapping_add(offset));
        }
    }

    /// Whether reads must come between [`start_reading`] and [`end_reading`].
    #[inline]
    pub fn is_device(&self) -> bool {
        matches!(self.0, Memory::Device(_))
    }
}

/// Asks the kernel where the first `size_bytes` of a memfd are. Gives nothing unless it is sealed against shrinking.
pub fn pages(fd: BorrowedFd<'_>, size_bytes: usize) -> Result<Option<Pages>, Error> {
    if size_bytes == 0 || !is_sealed(fd)? {
        return Ok(None);
    }
    let mapping = map_sealed(fd, size_bytes)?;
    mapping.populate()?;
    Ok(Some(mapping.pages()?))
}

/// Whether a memfd refuses `write`, the punching of holes, and new mappings that could write.
fn refuses_writes(fd: BorrowedFd<'_>) -> bool {
    let either = SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_FUTURE_WRITE;
    fcntl(fd, FcntlArg::F_GET_SEALS).is_ok_and(|seals| seals & either.bits() != 0)
}

/// For a memfd that has been found sealed. The size is read only now, or it could shrink in between.
fn map_sealed(fd: BorrowedFd<'_>, size_bytes: usize) -> Result<Withheld<Mapping>, Error> {
    check_size(fd, size_bytes)?;
    Ok(Withheld::new(Access::Read, || Mapping::read_only(fd, size_bytes))?)
}

fn check_size(fd: BorrowedFd<'_>, size_bytes: usize) -> Result<(), Error> {
    let found = fstat(fd).map_err(Error::system("fstat"))?.st_size as u64;
    if found < size_bytes as u64 {
        return Err(Corrupt::Size { expected: size_bytes as u64, found }.into());
    }
    Ok(())
}

/// Waits for a device's writes to a dma-buf, and makes them visible to the processor.
pub fn start_reading(fd: BorrowedFd<'_>) -> Result<(), Error> {
    sync(fd, SYNC_READ)
}

/// Gives a dma-buf back to its device.
pub fn end_reading(fd: BorrowedFd<'_>) -> Result<(), Error> {
    sync(fd, SYNC_READ | SYNC_END)
}

fn sync(fd: BorrowedFd<'_>, flags: u64) -> Result<(), Error> {
    loop {
        // SAFETY: the request only reads the flags, which outlive the call.
        match unsafe { ioctl::dma_buf_sync(fd.as_raw_fd(), &flags) } {
            Err(Errno::EINTR | Errno::EAGAIN) => {}
            answer => return answer.map(drop).map_err(Error::system("DMA_BUF_IOCTL_SYNC")),
        }
    }
}
