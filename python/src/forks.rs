//! Giving the child of a `fork` its own copy of the shared memory that Python can see.
//!
//! The runtime replaces all shared memory with zeros in a child, because the parent goes on reusing it. An array cannot
//! refuse to be read, and `multiprocessing` passes arguments by inheritance, so those zeros would be silent wrong data.
//! So the parent copies each range that it has exposed to Python, and the child puts the copy in the range's place.
//!
//! Both happen inside the C library's `fork`. Python's own hooks would not do: other threads go on making and writing
//! arrays after the first, and the child has run finalizers and unmapped memory before the second. So those hooks only
//! say that a fork is Python's, and not one that a library makes to run another program.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::MmapMut;
use nearwire_shm::fork::{Origin, PerProcess};
use nix::errno::Errno;
use nix::sys::mman::{MRemapFlags, ProtFlags, mprotect, mremap};
use nix::unistd::{SysconfVar, sysconf};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use slab::Slab;

/// The ranges that this process has exposed to Python. The lock is taken only under the GIL.
type ExposedRanges = MutexGuard<'static, Slab<Entry>>;

// These have no destructors, so a thread can fork even while it exits.
thread_local! {
    /// Whether this thread is between Python's hooks before and after a fork.
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
    /// The lock that this thread holds across its fork.
    static HELD: Cell<Option<ManuallyDrop<ExposedRanges>>> = const { Cell::new(None) };
    /// Why this thread's last fork has left out a range.
    static FAILURE: Cell<Option<Errno>> = const { Cell::new(None) };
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

fn exposed_ranges() -> ExposedRanges {
    static RANGES: PerProcess<Mutex<Slab<Entry>>> = PerProcess::new();
    RANGES.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// Counts a range of memory as exposed to Python, until it is dropped.
pub(crate) struct ExposedRange {
    key: usize,
    origin: Origin,
}

impl ExposedRange {
    /// # Safety
    ///
    /// The range must stay mapped and readable until this is dropped, and its provenance must be exposed.
    pub unsafe fn new(addresses: Range<usize>, can_change: bool) -> Self {
        let key = exposed_ranges().insert(Entry { addresses, can_change, copy: None });
        Self { key, origin: Origin::here() }
    }
}

impl Drop for ExposedRange {
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            exposed_ranges().remove(self.key);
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
    fn save(&mut self) -> nix::Result<()> {
        let Range { start, end } = self.addresses;
        // SAFETY: `ExposedRange::new` was promised that the range is readable.
        let bytes =
            unsafe { std::slice::from_raw_parts(pointer(start).as_ptr().cast(), end - start) };
        self.copy = None;
        self.copy = Some(if bytes.len() < LEAST_MAPPED_BYTES {
            Saved::Small(bytes.to_vec())
        } else {
            let offset = start % page_bytes();
            let mut pages = MmapMut::map_anon(offset + bytes.len()).or(Err(Errno::ENOMEM))?;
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

/// Call this once.
pub(crate) fn install_handlers() {
    // A child runs the handlers in this order, so the runtime's zeros come before the copies. No handler may install
    // another, so the first use of the list is here too.
    drop(exposed_ranges());
    nearwire_shm::inheritance::install_fork_handlers();
    // SAFETY: the handlers do not unwind. They act only in Python's forks, whose children may allocate.
    let status =
        unsafe { nix::libc::pthread_atfork(Some(save_all), Some(in_parent), Some(restore_all)) };
    assert_eq!(status, 0, "out of memory");
}

extern "C" fn save_all() {
    if !IS_FORKING.get() {
        return;
    }
    let mut ranges = exposed_ranges();
    for (_, entry) in ranges.iter_mut() {
        let needs_copy = !entry.addresses.is_empty() && (entry.can_change || entry.copy.is_none());
        if needs_copy && let Err(failure) = entry.save() {
            FAILURE.set(Some(failure));
        }
    }
    HELD.set(Some(ManuallyDrop::new(ranges)));
}

/// Frees the copies that the next fork could not use.
extern "C" fn in_parent() {
    let Some(mut ranges) = HELD.take().map(ManuallyDrop::into_inner) else { return };
    for (_, entry) in ranges.iter_mut().filter(|(_, entry)| entry.can_change) {
        entry.copy = None;
    }
}

/// The copies are ordinary memory from then on, which a further fork passes on by itself.
extern "C" fn restore_all() {
    let Some(mut ranges) = HELD.take().map(ManuallyDrop::into_inner) else { return };
    for entry in ranges.drain() {
        if let Err(failure) = entry.restore() {
            FAILURE.set(Some(failure));
        }
    }
}

/// Has this thread's next fork give its child the shared memory that Python can see.
#[pyfunction]
pub(crate) fn before_fork() {
    IS_FORKING.set(true);
    FAILURE.set(None);
}

/// For the parent and the child. It raises if the child has not got all of that memory.
#[pyfunction]
pub(crate) fn after_fork() -> PyResult<()> {
    IS_FORKING.set(false);
    match FAILURE.take() {
        None => Ok(()),
        Some(failure) => Err(PyMemoryError::new_err(format!(
            "cannot copy an array or a blob for a forked child, which has zeros instead: {failure}"
        ))),
    }
}
