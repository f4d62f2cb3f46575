//! Giving the child of a `fork` its own copy of the shared memory that Python can see.
//!
//! The runtime replaces all shared memory with zeros in a child, because the parent goes on reusing it. An array cannot
//! refuse to be read, and `multiprocessing` passes arguments by inheritance, so those zeros would be silent wrong data.
//! So the parent copies each range that it has shown to Python, and the child puts the copy in the range's place.
//!
//! All of this runs under the GIL, so no other thread holds the lock at a fork.

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::MmapMut;
use nearwire_shm::fork::Origin;
use nix::sys::mman::{MRemapFlags, ProtFlags, mprotect, mremap};
use nix::unistd::{SysconfVar, sysconf};
use pyo3::prelude::*;
use slab::Slab;

struct Shown {
    ranges: Slab<Entry>,
    /// How many threads are between the hooks before and after their forks.
    forks_under_way: usize,
}

struct Entry {
    addresses: Range<usize>,
    can_change: bool,
    /// The copy of a range that cannot change is kept, so that all children share its pages.
    copy: Option<Saved>,
}

enum Saved {
    Small(Vec<u8>),
    /// The bytes lie at the same offset within a page as those of the range.
    Pages(MmapMut),
}

/// Below this, a mapping for each copy would cost more than it saves.
const LEAST_MAPPED_BYTES: usize = 256 << 10;

fn shown() -> MutexGuard<'static, Shown> {
    static SHOWN: Mutex<Shown> = Mutex::new(Shown { ranges: Slab::new(), forks_under_way: 0 });
    SHOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lists a range of memory for as long as it lives.
pub(crate) struct Listed {
    key: usize,
    origin: Origin,
}

impl Listed {
    /// # Safety
    ///
    /// The range must stay mapped and readable until this is dropped, and its provenance must be exposed.
    pub unsafe fn new(addresses: Range<usize>, can_change: bool) -> Self {
        let key = shown().ranges.insert(Entry { addresses, can_change, copy: None });
        Self { key, origin: Origin::here() }
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            shown().ranges.remove(self.key);
        }
    }
}

fn page_bytes() -> usize {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("Linux has a page size") as usize
}

fn pointer(address: usize) -> NonNull<c_void> {
    NonNull::new(ptr::with_exposed_provenance_mut(address)).expect("no memory lies at zero")
}

impl Entry {
    fn save(&mut self) -> io::Result<()> {
        let Range { start, end } = self.addresses;
        // SAFETY: `Listed::new` was promised that the range is readable.
        let bytes =
            unsafe { std::slice::from_raw_parts(pointer(start).as_ptr().cast(), end - start) };
        self.copy = None;
        self.copy = Some(if bytes.len() < LEAST_MAPPED_BYTES {
            Saved::Small(bytes.to_vec())
        } else {
            let offset = start % page_bytes();
            let mut pages = MmapMut::map_anon(offset + bytes.len())?;
            pages[offset..].copy_from_slice(bytes);
            Saved::Pages(pages)
        });
        Ok(())
    }

    /// In the child: puts the copy in place of the zeros.
    fn restore(self) -> nix::Result<()> {
        let (Range { start, end }, page_bytes) = (self.addresses, page_bytes());
        let first_page = start - start % page_bytes;
        let write = |address: usize, bytes: &[u8]| {
            // SAFETY: the callers stay within the range, which is by then writable and the child's own.
            unsafe { ptr::copy(bytes.as_ptr(), pointer(address).as_ptr().cast(), bytes.len()) }
        };
        let Some(copy) = self.copy else { return Ok(()) };
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the range is mapped, and nothing in the child is shared, so more access harms no one.
        unsafe { mprotect(pointer(first_page), end - first_page, access)? };
        let pages = match copy {
            Saved::Small(bytes) => {
                write(start, &bytes);
                return Ok(());
            }
            Saved::Pages(pages) => pages,
        };
        // Other ranges may lie in the first and the last page, so only those between are replaced whole.
        let whole = start.next_multiple_of(page_bytes)..end - end % page_bytes;
        write(start, &pages[start - first_page..whole.start - first_page]);
        write(whole.end, &pages[whole.end - first_page..]);
        let source = pointer(pages[whole.start - first_page..].as_ptr().expose_provenance());
        // What is left of the copy has a hole, in which other mappings may come to lie, so it is never unmapped.
        std::mem::forget(pages);
        let flags = MRemapFlags::MREMAP_MAYMOVE | MRemapFlags::MREMAP_FIXED;
        // SAFETY: both places are whole pages that the child owns, and the destination gets the bytes that it had.
        unsafe { mremap(source, whole.len(), whole.len(), flags, Some(pointer(whole.start))) }
            .map(drop)
    }
}

/// Copies the shared memory that Python can see.
#[pyfunction]
pub(crate) fn before_fork() -> io::Result<()> {
    let mut shown = shown();
    shown.forks_under_way += 1;
    for (_, entry) in &mut shown.ranges {
        if !entry.addresses.is_empty() && (entry.can_change || entry.copy.is_none()) {
            entry.save()?;
        }
    }
    Ok(())
}

/// Frees the copies that the next fork could not use.
#[pyfunction]
pub(crate) fn after_fork_in_parent() {
    let mut shown = shown();
    shown.forks_under_way = shown.forks_under_way.saturating_sub(1);
    if shown.forks_under_way == 0 {
        for (_, entry) in shown.ranges.iter_mut().filter(|(_, entry)| entry.can_change) {
            entry.copy = None;
        }
    }
}

/// Puts the copies in place. They are ordinary memory from then on, which a further fork passes on by itself.
#[pyfunction]
pub(crate) fn after_fork_in_child() -> io::Result<()> {
    let mut shown = shown();
    shown.forks_under_way = 0;
    for (_, entry) in std::mem::take(&mut shown.ranges) {
        entry.restore()?;
    }
    Ok(())
}
