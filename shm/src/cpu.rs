//! Hints to the processor. The address of a prefetch may be any number.

use std::hint::spin_loop;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, fence};

/// What has been measured to pay, on AMD's processors. Others do the usual.
#[derive(Clone, Copy)]
enum Habit {
    /// A line comes twice as fast from memory as from the cache of another L3 domain.
    Evicts = 1,
    /// Zen 5 polls best with a fence between, and Zen 2 and Zen 3 with `pause`.
    PausesByFence = 2,
    /// On Zen 5, polling the lines after a record's first holds its writer up by more than the reader gains.
    PollsOneLine = 4,
}

impl Habit {
    /// It takes no lock, which a `fork` could leave held.
    #[inline(always)]
    fn holds(self) -> bool {
        const UNKNOWN: u8 = u8::MAX;
        static HABITS: AtomicU8 = AtomicU8::new(UNKNOWN);
        // Relaxed, both: every thread stores the same.
        let mut habits = HABITS.load(Relaxed);
        if habits == UNKNOWN {
            habits = Self::of_this_processor();
            HABITS.store(habits, Relaxed);
        }
        habits & self as u8 != 0
    }

    #[cold]
    fn of_this_processor() -> u8 {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{__cpuid, __cpuid_count};
            let (vendor, signature) = (__cpuid(0), __cpuid(1).eax);
            let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
            if vendor.ebx.to_le_bytes() == *b"Auth" && family >= 0x17 {
                let has_clflushopt = __cpuid_count(7, 0).ebx & 1 << 23 != 0;
                return Self::Evicts as u8 * u8::from(has_clflushopt)
                    + (Self::PausesByFence as u8 + Self::PollsOneLine as u8)
                        * u8::from(family >= 0x1a);
            }
        }
        0
    }
}

/// Waits for 20 to 140 cycles between two polls. With no pause, polls take a line away while it is being written.
#[inline(always)]
pub fn pause() {
    // SeqCst orders nothing here: it is only a stall.
    if Habit::PausesByFence.holds() { fence(SeqCst) } else { spin_loop() }
}

/// Whether a reader that waits for a record should fetch that record's further lines too.
#[inline(always)]
pub fn polls_further_lines() -> bool {
    !Habit::PollsOneLine.holds()
}

macro_rules! prefetch {
    ($address:expr, $x86:literal, $arm:literal) => {
        // SAFETY: a prefetch never faults, and changes nothing that a program can see.
        unsafe {
            std::cfg_select! {
                target_arch = "x86_64" => {
                    std::arch::asm!($x86, in(reg) $address, options(nomem, nostack, preserves_flags));
                }
                target_arch = "aarch64" => {
                    std::arch::asm!($arm, in(reg) $address, options(nomem, nostack, preserves_flags));
                }
                _ => {}
            }
        }
    };
}

/// Fetches the line.
#[inline(always)]
pub fn prefetch_to_read(address: usize) {
    prefetch!(address, "prefetcht0 [{}]", "prfm pldl1keep, [{}]");
}

/// Takes the line over from other cores.
#[inline(always)]
pub fn prefetch_to_write(address: usize) {
    prefetch!(address, "prefetchw [{}]", "prfm pstl1keep, [{}]");
}

/// Sends lines back to memory, where that has their next writer get them sooner.
///
/// # Safety
///
/// The range is mapped.
pub(crate) unsafe fn evict(start: *const u8, len: usize) {
    for at in (0..if Habit::Evicts.holds() { len } else { 0 }).step_by(crate::LINE_BYTES) {
        let _line = start.wrapping_add(at);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the processor has the instruction, the line is mapped, and its contents stay the same.
        unsafe {
            std::arch::asm!("clflushopt [{}]", in(reg) _line, options(nostack, preserves_flags));
        }
    }
}
