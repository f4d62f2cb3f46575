//! What stands in for a segment under loom: its words are loom's atomics, and each access to its
//! bytes is checked for a race, line by line.

use std::cell::Cell;
use std::ops::Range;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use loom::sync::atomic::{AtomicU32, AtomicU64};
use loom::sync::{Condvar, Mutex};

use crate::{Error, LINE_BYTES};

/// A modelled segment. Clones share it.
#[derive(Clone, Debug)]
pub struct Segment(Arc<Memory>);

/// A modelled segment that must not be written.
#[derive(Debug)]
pub struct ReadOnly(pub Segment);

#[derive(Debug)]
struct Memory {
    allocated_bytes: Cell<usize>,
    words: Vec<AtomicU64>,
    bytes: Vec<Cell<u8>>,
    lines: Vec<UnsafeCell<()>>,
    futex: Futex,
}

// SAFETY: loom runs one thread at a time, and reports the accesses that would race.
unsafe impl Sync for Memory {}

impl Segment {
    /// A zeroed segment.
    pub fn model(size_bytes: usize) -> Self {
        Self::growing_model(size_bytes, size_bytes)
    }

    /// A zeroed segment, of which only the first bytes are allocated.
    pub fn growing_model(size_bytes: usize, first_bytes: usize) -> Self {
        Self(Arc::new(Memory {
            allocated_bytes: Cell::new(first_bytes),
            words: (0..size_bytes / 8).map(|_| AtomicU64::new(0)).collect(),
            bytes: vec![Cell::new(0); size_bytes],
            lines: (0..size_bytes / LINE_BYTES).map(|_| UnsafeCell::new(())).collect(),
            futex: Futex::default(),
        }))
    }

    pub(crate) fn share(&self) -> Self {
        self.clone()
    }

    /// The segment's size.
    pub fn size_bytes(&self) -> usize {
        self.0.bytes.len()
    }

    pub(crate) fn allocated_bytes(&self) -> usize {
        self.0.allocated_bytes.get()
    }

    pub(crate) fn allocate_up_to(&self, bytes: usize) -> Result<(), Error> {
        self.0.allocated_bytes.set(bytes.min(self.size_bytes()));
        Ok(())
    }

    pub(crate) fn note_part_allocated(&self, _bytes: usize) {}

    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        &self.0.words[offset / 8]
    }

    pub(crate) unsafe fn word_unchecked(&self, offset: usize) -> &AtomicU64 {
        self.word(offset)
    }

    pub(crate) fn prefetch_to_write(&self, _offset: usize) {}

    pub(crate) fn prefetch_to_read(&self, _offset: usize) {}

    pub(crate) fn evict(&self, _offset: usize, _len: usize) {}

    pub(crate) fn futex(&self, _offset: usize) -> &Futex {
        &self.0.futex
    }

    pub(crate) unsafe fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        self.0.lines[lines(offset, len)].iter().for_each(|line| line.with(|_| ()));
        // SAFETY: the range is checked by the slicing, and a race by loom.
        unsafe { slice::from_raw_parts(self.0.bytes[offset..][..len].as_ptr().cast(), len) }
    }

    pub(crate) unsafe fn bytes_mut(&mut self, offset: usize, len: usize) -> &mut [u8] {
        self.0.lines[lines(offset, len)].iter().for_each(|line| line.with_mut(|_| ()));
        // SAFETY: as in `bytes`, and cells may be written through a shared pointer.
        unsafe { slice::from_raw_parts_mut(self.0.bytes[offset..][..len].as_ptr() as *mut u8, len) }
    }
}

fn lines(offset: usize, len: usize) -> Range<usize> {
    offset / LINE_BYTES..(offset + len).div_ceil(LINE_BYTES)
}

/// A futex whose waits never time out, so that a lost wake-up shows as a deadlock.
#[derive(Debug, Default)]
pub(crate) struct Futex {
    count: AtomicU32,
    kernel: Mutex<()>,
    woken: Condvar,
}

impl Futex {
    pub(crate) fn ticket(&self) -> u32 {
        self.count.load(Acquire)
    }

    pub(crate) fn wait(&self, ticket: u32, _timeout: Option<Duration>) {
        let kernel = self.kernel.lock().unwrap();
        // Relaxed: the kernel compares under its own lock.
        if self.count.load(Relaxed) == ticket {
            drop(self.woken.wait(kernel));
        }
    }

    pub(crate) fn wake(&self) {
        self.count.fetch_add(1, Release);
        let _kernel = self.kernel.lock().unwrap();
        self.woken.notify_all();
    }
}
