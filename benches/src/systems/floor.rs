//! The least that the hardware and the kernel allow: bare cache lines, and a bare futex.
//!
//! Each direction is a ring of slots: 64 KiB of them, or four frames. A slot starts on a cache
//! line, with a word that holds the number of its message, so a small message costs one line
//! transfer. The writer owns a slot until it stores that word. The reader owns it from then until
//! it publishes a later count of messages read. Numbers start at 1 and wrap. Nothing is framed, and
//! no death is noticed.

use std::fs::File;
use std::hint::spin_loop;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering, fence};
use std::{ptr, slice};

use anyhow::{Context, Result};
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;

use crate::payload::{CACHE_LINE_BYTES, FRAME_BYTES, FRAMES_IN_FLIGHT, Stamp};
use crate::protocol::Wait;
use crate::side::{Connection, Side};

/// The word with the message's number, padded so that the payload is aligned for vectors.
const HEADER_BYTES: usize = 32;

pub fn run<const BYTES: usize>(side: &mut Side) -> Result<()> {
    let (folder, role) = (&side.setup.folder, side.setup.role);
    let floor = Floor::<BYTES> {
        incoming: Ring::open(&folder.join(role.name()))?,
        outgoing: Ring::open(&folder.join(role.other().name()))?,
        known_read: 0,
        sleeps: side.setup.wait == Wait::Sleep,
        fences_between_polls: side.setup.wait == Wait::Spin && cfg!(target_arch = "x86_64"),
    };
    side.wait_for_other_side()?;
    side.serve(floor)
}

/// One end of one direction.
struct Ring<const BYTES: usize> {
    mapping: MmapRaw,
    /// Where the next slot starts. That slot always ends within the slots.
    offset: usize,
    /// The messages that have passed this end.
    count: u32,
}

impl<const BYTES: usize> Ring<BYTES> {
    const SLOT_BYTES: usize = (HEADER_BYTES + BYTES).next_multiple_of(CACHE_LINE_BYTES);
    const SLOTS_BYTES: usize =
        if BYTES == FRAME_BYTES { FRAMES_IN_FLIGHT * Self::SLOT_BYTES } else { 64 << 10 };
    /// The count of messages read comes after the slots, in a line of its own.
    const FILE_BYTES: usize = Self::SLOTS_BYTES + CACHE_LINE_BYTES;
    const SLOTS: u32 = (Self::SLOTS_BYTES / Self::SLOT_BYTES) as u32;
    /// How often the reader publishes its count.
    const READS_PER_REPORT: u32 = Self::SLOTS / 4;

    fn open(path: &Path) -> Result<Self> {
        const { assert!(Self::READS_PER_REPORT > 0) };
        let mapping = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(path)
            .and_then(|file| file.set_len(Self::FILE_BYTES as u64).map(|()| file))
            .and_then(|file| MmapOptions::new().len(Self::FILE_BYTES).populate().map_raw(&file))
            .with_context(|| format!("mapping {}", path.display()))?;
        Ok(Self { mapping, offset: 0, count: 0 })
    }

    fn slot_word(&self) -> &AtomicU32 {
        // SAFETY: a slot is aligned, lies in the mapping, and starts with a word used only so.
        unsafe { AtomicU32::from_ptr(self.mapping.as_mut_ptr().add(self.offset).cast()) }
    }

    fn read_count(&self) -> &AtomicU32 {
        // SAFETY: the last line of the mapping is aligned, and is used only so.
        unsafe { AtomicU32::from_ptr(self.mapping.as_mut_ptr().add(Self::SLOTS_BYTES).cast()) }
    }

    fn payload(&self) -> *mut u8 {
        self.mapping.as_mut_ptr().wrapping_add(self.offset + HEADER_BYTES)
    }

    fn advance(&mut self) {
        self.count = self.count.wrapping_add(1);
        self.offset += Self::SLOT_BYTES;
        if self.offset + Self::SLOT_BYTES > Self::SLOTS_BYTES {
            self.offset = 0;
        }
    }
}

struct Floor<const BYTES: usize> {
    incoming: Ring<BYTES>,
    outgoing: Ring<BYTES>,
    /// The other side's count of messages read, which may be stale.
    known_read: u32,
    /// Whether a receiver waits on a futex.
    sleeps: bool,
    /// Whether a spinning receiver has a fence between polls, rather than `pause`. Which is faster
    /// depends on the processor.
    fences_between_polls: bool,
}

impl<const BYTES: usize> Connection<BYTES> for Floor<BYTES> {
    #[inline(always)]
    fn send(&mut self, stamp: Stamp) -> Result<()> {
        let ring = &mut self.outgoing;
        while ring.count.wrapping_sub(self.known_read) == Ring::<BYTES>::SLOTS {
            spin_loop();
            // Acquire: the reader's loads from a slot come before our stores to it.
            self.known_read = ring.read_count().load(Ordering::Acquire);
        }
        // SAFETY: the payload lies in the mapping, and the reader has finished with this slot.
        stamp.write(unsafe { slice::from_raw_parts_mut(ring.payload(), BYTES) });
        // Release: the payload is visible to whoever sees the number.
        ring.slot_word().store(ring.count.wrapping_add(1), Ordering::Release);
        if self.sleeps {
            futex(ring.slot_word(), libc::FUTEX_WAKE, 1)?;
        }
        ring.advance();
        Ok(())
    }

    #[inline(always)]
    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        let ring = &mut self.incoming;
        loop {
            // Acquire: pairs with the writer's store of the number.
            let number = ring.slot_word().load(Ordering::Acquire);
            if number == ring.count.wrapping_add(1) {
                break;
            } else if self.sleeps {
                futex(ring.slot_word(), libc::FUTEX_WAIT, number)?;
            } else if self.fences_between_polls {
                // SeqCst orders nothing here: it is a shorter delay than `pause`.
                fence(Ordering::SeqCst);
            } else {
                spin_loop();
            }
        }
        // SAFETY: the payload lies in the mapping, and the writer keeps off until our next report.
        read(unsafe { slice::from_raw_parts(ring.payload(), BYTES) });
        ring.advance();
        if ring.count.is_multiple_of(Ring::<BYTES>::READS_PER_REPORT) {
            // Release: our loads from the slots are done before the writer reuses them.
            ring.read_count().store(ring.count, Ordering::Release);
        }
        Ok(())
    }
}

fn futex(word: &AtomicU32, operation: i32, value: u32) -> Result<()> {
    let no_timeout = ptr::null::<libc::timespec>();
    // SAFETY: the word outlives the call, and neither operation uses further arguments.
    let status =
        unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, no_timeout) };
    match Errno::result(status) {
        Ok(_) | Err(Errno::EAGAIN | Errno::EINTR) => Ok(()),
        Err(errno) => Err(errno).context("futex"),
    }
}
