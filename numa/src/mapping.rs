//! A shared mapping of a memfd.

use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mprotect};

use crate::process_limits::MapCount;
use crate::{Error, Pages, Placement, Result, allocate, refused_mapping, sys};

/// What each mapping leaves of the limits on address space and on locked memory. The C library's heap grows by 128 KiB.
const HEAP_ROOM_BYTES: usize = 512 << 10;

/// The size of a transparent huge page: 2 MiB where base pages are 4 KiB.
pub fn huge_page_bytes() -> usize {
    // It replaces one page table, which is a page of eight-byte entries.
    let page_bytes = sys::page_bytes();
    page_bytes / 8 * page_bytes
}

/// A mapping of a memfd. It holds no descriptor, and unmaps when dropped.
///
/// No method reads or writes the memory; each asks the kernel, which answers a truncated file with
/// an error rather than `SIGBUS`. So all are safe on any file. Whoever dereferences
/// [`as_ptr`](Self::as_ptr) must first know that the file is long enough and cannot shrink
/// (`F_SEAL_SHRINK`).
#[derive(Debug)]
pub struct Mapping {
    /// The address range that is ours: the file, and any slack that aligns it.
    region: MmapRaw,
    /// Where the file starts in `region`; less than a huge page.
    start: usize,
    len: usize,
    /// How much of the file is in use, from its start. Only that part is allocated, prefaulted and located.
    ///
    /// Relaxed everywhere: any value up to `len` is sound, and it publishes nothing.
    used_bytes: AtomicUsize,
    pub(crate) miss: OnceLock<String>,
    _count: MapCount,
}

impl Mapping {
    /// Maps the first `len` bytes of `fd`, without binding or touching a page.
    ///
    /// A mapping that can hold a huge page is aligned to one.
    pub fn new(fd: BorrowedFd<'_>, len: usize) -> Result<Self> {
        Self::map(fd, len, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, MapFlags::MAP_SHARED)
    }

    /// As [`new`](Self::new), but the memory cannot be written through it. It always shows the file's present bytes.
    pub fn read_only(fd: BorrowedFd<'_>, len: usize) -> Result<Self> {
        // A private mapping goes stale once the kernel has copied a page of it, as pinning for RDMA makes it do. But
        // before Linux 6.7, F_SEAL_WRITE forbids a shared one. A file with that seal never changes, so a copy of it is
        // as good.
        let is_constant = fcntl(fd, FcntlArg::F_GET_SEALS)
            .is_ok_and(|seals| seals & SealFlag::F_SEAL_WRITE.bits() != 0);
        let sharing = if is_constant { MapFlags::MAP_PRIVATE } else { MapFlags::MAP_SHARED };
        Self::map(fd, len, ProtFlags::PROT_READ, sharing)
    }

    fn map(fd: BorrowedFd<'_>, len: usize, access: ProtFlags, sharing: MapFlags) -> Result<Self> {
        // Slack on either side of the file is a mapping of its own to the kernel.
        let count = MapCount::take(if len < huge_page_bytes() { 1 } else { 3 }, len)?;
        let (region, start) = Self::map_aligned(fd, len, access, sharing)
            .map_err(|cause| refused_mapping(len, cause))?;
        // A program aborts when its heap cannot grow, so a mapping that takes the last of a limit is given up.
        reserve(fd, region.len(), HEAP_ROOM_BYTES).map_err(|cause| refused_mapping(len, cause))?;
        Ok(Self {
            region,
            start,
            len,
            used_bytes: len.into(),
            miss: OnceLock::new(),
            _count: count,
        })
    }

    /// Gives the range that was reserved, and where the file starts in it.
    fn map_aligned(
        fd: BorrowedFd<'_>,
        len: usize,
        access: ProtFlags,
        sharing: MapFlags,
    ) -> io::Result<(MmapRaw, usize)> {
        let invalid = |why| io::Error::new(io::ErrorKind::InvalidInput, why);
        let length = NonZeroUsize::new(len).ok_or_else(|| invalid("the length is zero"))?;
        let page_bytes = sys::page_bytes();
        let align = if len < huge_page_bytes() { page_bytes } else { huge_page_bytes() };

        // The kernel aligns shared memory only where `shmem_enabled` is on, and memmap2 takes no
        // address. So reserve a longer range and lay the file over its aligned part.
        let reserved = (len.checked_add(align - page_bytes))
            .and_then(|sum| sum.checked_next_multiple_of(align))
            .ok_or_else(|| invalid("the length exceeds the address space"))?;
        let region = reserve(fd, reserved, reserved)?;
        let base = region.as_ptr().addr();
        let start = base.next_multiple_of(align) - base;

        // Under `mlockall`, mapping with access would allocate every page before there is a policy.
        // Granting access afterwards allocates none.
        let address = NonZeroUsize::new(base + start);
        let flags = sharing | MapFlags::MAP_FIXED;
        // SAFETY: the range lies within `region`, which nothing else uses and which unmaps it.
        unsafe {
            let file = mmap(address, length, ProtFlags::PROT_NONE, flags, fd, 0)?;
            mprotect(file, len, access)?;
        }
        Ok((region, start))
    }

    /// All the addresses that it takes: those of the file, and of any slack that aligns it.
    pub fn reserved_addresses(&self) -> Range<usize> {
        let start = self.region.as_ptr().addr();
        start..start + self.region.len()
    }

    /// The first byte, aligned to a page.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.region.as_mut_ptr().wrapping_add(self.start)
    }

    /// The length in bytes.
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "a mapping is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// How much of the file is in use, from its start. At first that is all of it.
    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }

    /// Has the other methods leave all but the first `bytes` alone, rounded up to whole pages.
    pub fn set_used_bytes(&self, bytes: usize) {
        let whole_pages = bytes.clamp(1, self.len).next_multiple_of(sys::page_bytes());
        self.used_bytes.store(whole_pages.min(self.len), Relaxed);
    }

    /// Fills this process's page tables, so that no later access faults. It changes neither the
    /// contents nor the placement; a page that nobody has allocated is allocated now.
    pub fn populate(&self) -> Result<()> {
        // Shared memory is mapped writable even by a read fault, and those map many pages each.
        (self.region.advise_range(Advice::PopulateRead, self.start, self.used_bytes()))
            .map_err(|cause| Error::system("prefault pages (needs Linux 5.14)", cause))
    }

    /// Allocates, places and prefaults every page in use. `fd` is the mapped memfd, sized but untouched.
    ///
    /// Placement on one node is then checked with the kernel. Where `mbind` is refused, the pages
    /// are allocated by a short-lived thread on that node; the caller's affinity never changes.
    /// Those pages have no policy, so `kernel.numa_balancing` may later move them to a node that
    /// uses them.
    ///
    /// With `huge_pages`, each whole [`huge_page_bytes`] becomes a huge page. If that cannot be
    /// done, [`Placement::Strict`] fails, and the others keep small pages and warn once.
    ///
    /// After an error the memfd may hold pages: close it.
    pub fn allocate(
        &self,
        fd: BorrowedFd<'_>,
        placement: Placement,
        huge_pages: bool,
    ) -> Result<()> {
        allocate::allocate(self, Some(fd), 0, placement, huge_pages)
    }

    /// As [`allocate`](Self::allocate) with small pages, for those from the part in use up to `bytes`. It needs no
    /// descriptor. After an error the part in use is what it was.
    pub fn allocate_up_to(&self, bytes: usize, placement: Placement) -> Result<()> {
        let before_bytes = self.used_bytes();
        if bytes <= before_bytes {
            return Ok(());
        }
        self.set_used_bytes(bytes);
        allocate::allocate(self, None, before_bytes, placement, false)
            .inspect_err(|_| self.set_used_bytes(before_bytes))
    }

    /// How [`allocate`](Self::allocate) fell short of a placement that was not strict, if it did.
    pub fn miss(&self) -> Option<&str> {
        self.miss.get().map(String::as_str)
    }

    /// The nodes of [`pages`](Self::pages), in one system call where that is allowed.
    pub fn nodes(&self) -> Result<Vec<u32>> {
        Ok(crate::pages::locate(self)?.into_keys().collect())
    }

    /// Where the kernel says the pages are. It sees only those in this process's page tables, so
    /// [`allocate`](Self::allocate) or [`populate`](Self::populate) first.
    ///
    /// This is for reports, not for a hot path: it may read `/proc/self/smaps`.
    pub fn pages(&self) -> Result<Pages> {
        Pages::read(self)
    }
}

/// Takes `len` addresses. They view a file from an `offset` beyond its end, which costs no memory even under
/// `mlockall`.
fn reserve(fd: BorrowedFd<'_>, offset: usize, len: usize) -> io::Result<MmapRaw> {
    // SAFETY: it becomes a raw mapping at once, so no slice of it is ever made.
    Ok(unsafe { MmapOptions::new().offset(offset as u64).len(len).map_copy_read_only(&fd) }?.into())
}
