//! The least that the hardware and the kernel allow: bare cache lines, and a bare futex.
//!
//! Each direction is 64 KiB of slots, or four frames, used in turn. A slot starts on a line, with a word that holds
//! the number of its message, so a small message costs one line transfer. The writer owns a slot
//! until it stores that word, and the reader from then until it publishes a later count of messages
//! read. Numbers start at 1 and wrap. Nothing is framed, and no death is noticed.

use std::fs::File;
use std::hint::spin_loop;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering, fence};
use std::{ptr, slice};

use anyhow::{Context, Result};
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;

use super::LINE_BYTES;
use crate::payload::{FRAME_BYTES, FRAMES_IN_FLIGHT, Stamp};
use crate::protocol::Wait;
use crate::side::{Link, Side};

/// The word, padded so that the payload is aligned for vectors.
const HEADER_BYTES: usize = 32;

pub fn run<const BYTES: usize>(side: &mut Side) -> Result<()> {
    let (folder, role) = (&side.setup.folder, side.setup.role);
    let floor = Floor::<BYTES> {
        incoming: Lane::open(&folder.join(role.name()))?,
        outgoing: Lane::open(&folder.join(role.other().name()))?,
        known_read: 0,
        sleeps: side.setup.wait == Wait::Sleep,
        stalls: side.setup.wait == Wait::Spin && cfg!(target_arch = "x86_64"),
    };
    side.meet()?;
    side.serve(floor)
}

/// One end of one direction.
struct Lane<const BYTES: usize> {
    mapping: MmapRaw,
    /// Where the next slot starts. That slot always ends within the slots.
    offset: usize,
    /// The messages that have passed this end.
    count: u32,
}

impl<const BYTES: usize> Lane<BYTES> {
    const SLOT_BYTES: usize = (HEADER_BYTES + BYTES).next_multiple_of(LINE_BYTES);
    const SLOTS_BYTES: usize =
        if BYTES == FRAME_BYTES { FRAMES_IN_FLIGHT * Self::SLOT_BYTES } else { 64 << 10 };
    /// The count of messages read comes after the slots, in a line of its own.
    const FILE_BYTES: usize = Self::SLOTS_BYTES + LINE_BYTES;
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
    incoming: Lane<BYTES>,
    outgoing: Lane<BYTES>,
    /// The other side's count of messages read, which may be stale.
    known_read: u32,
    sleeps: bool,
    /// Whether it has a fence between polls, rather than `pause`. Which is faster depends on the processor.
    stalls: bool,
}

impl<const BYTES: usize> Link<BYTES> for Floor<BYTES> {
    #[inline(always)]
    fn send(&mut self, stamp: Stamp) -> Result<()> {
        let lane = &mut self.outgoing;
        while lane.count.wrapping_sub(self.known_read) == Lane::<BYTES>::SLOTS {
            spin_loop();
            // Acquire: the reader's loads from a slot come before our stores to it.
            self.known_read = lane.read_count().load(Ordering::Acquire);
        }
        // SAFETY: the payload lies in the mapping, and the reader has finished with this slot.
        stamp.write(unsafe { slice::from_raw_parts_mut(lane.payload(), BYTES) });
        // Release: the payload is visible to whoever sees the number.
        lane.slot_word().store(lane.count.wrapping_add(1), Ordering::Release);
        if self.sleeps {
            futex(lane.slot_word(), libc::FUTEX_WAKE, 1)?;
        }
        lane.advance();
        Ok(())
    }

    #[inline(always)]
    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        let lane = &mut self.incoming;
        loop {
            // Acquire: pairs with the writer's store of the number.
            let number = lane.slot_word().load(Ordering::Acquire);
            if number == lane.count.wrapping_add(1) {
                break;
            } else if self.sleeps {
                futex(lane.slot_word(), libc::FUTEX_WAIT, number)?;
            } else if self.stalls {
                // SeqCst orders nothing here: it is a shorter delay than `pause`.
                fence(Ordering::SeqCst);
            } else {
                spin_loop();
            }
        }
        // SAFETY: the payload lies in the mapping, and the writer keeps off until our next report.
        read(unsafe { slice::from_raw_parts(lane.payload(), BYTES) });
        lane.advance();
        if lane.count.is_multiple_of(Lane::<BYTES>::READS_PER_REPORT) {
            // Release: our loads from the slots are done before the writer reuses them.
            lane.read_count().store(lane.count, Ordering::Release);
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
