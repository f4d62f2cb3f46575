//! A read-only mapping of someone else's memory, made only if that cannot shrink.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::slice;

use memmap2::{MmapOptions, MmapRaw};
use nearwire_numa::{Mapping, Pages};
use nix::errno::Errno;
use nix::sys::stat::fstat;
use nix::sys::statfs::fstatfs;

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
    Sealed(Mapping),
    Device(MmapRaw),
}

/// Whether the descriptor is a dma-buf, whose size is fixed for life.
pub fn is_dma_buf(fd: BorrowedFd<'_>) -> bool {
    fstatfs(fd).is_ok_and(|system| system.filesystem_type().0 as u32 == DMA_BUF_MAGIC)
}

impl View {
    /// Maps `size_bytes`, which must not be zero. Gives nothing for a file that could shrink.
    pub fn open(fd: BorrowedFd<'_>, size_bytes: usize) -> Result<Option<Self>, Error> {
        let is_sealed = is_sealed(fd)?;
        if !is_sealed && !is_dma_buf(fd) {
            return Ok(None);
        }
        // The size is read after the seal, or it could shrink in between.
        let found = fstat(fd).map_err(Error::system("fstat"))?.st_size as u64;
        if found < size_bytes as u64 {
            return Err(Corrupt::Size { expected: size_bytes as u64, found }.into());
        }
        Ok(Some(Self(match is_sealed {
            true => Memory::Sealed(Mapping::read_only(fd, size_bytes)?),
            false => Memory::Device(
                (MmapOptions::new().len(size_bytes).map_raw_read_only(&fd))
                    .map_err(|source| Error::System { call: "mmap", source })?,
            ),
        })))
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
        // SAFETY: the range is mapped and cannot shrink. That no one writes it is its lender's
        // promise, and whatever a broken one writes is still bytes.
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

    /// Asks the kernel where the pages are. Gives nothing for a device's memory.
    pub fn pages(&self) -> Result<Option<Pages>, Error> {
        let Memory::Sealed(mapping) = &self.0 else {
            return Ok(None);
        };
        mapping.populate()?;
        Ok(Some(mapping.pages()?))
    }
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
