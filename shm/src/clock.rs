//! The time of day, for a thread that is in the middle of writing to a ring.

/// Nanoseconds since 1970.
#[inline(always)]
pub fn now_ns() -> u64 {
    read(libc::CLOCK_REALTIME)
}

/// As [`now_ns`], at the kernel's last tick. That costs a fraction of an exact reading.
#[inline(always)]
pub fn last_tick_ns() -> u64 {
    read(libc::CLOCK_REALTIME_COARSE)
}

/// `nix::time::clock_gettime` copies the two fields with one wide load. A processor cannot serve that from two pending
/// stores, so the load waits for every earlier store, and those to a ring take a line's journey between cores.
#[inline(always)]
fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a `timespec`. The call cannot fail, since Linux has both clocks.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    // Neither clock can be set before 1970.
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
