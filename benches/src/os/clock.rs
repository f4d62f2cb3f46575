//! The clocks that mean the same in every process.

use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::ClockId;
use nix::unistd::Pid;

/// The monotonic clock. Unlike an `Instant`, a reading can be sent to another process.
#[inline]
pub fn now() -> Duration {
    ClockId::CLOCK_MONOTONIC.now().expect("Linux always has a monotonic clock").into()
}

/// As [`now`], in nanoseconds.
#[inline]
pub fn now_ns() -> u64 {
    let time = ClockId::CLOCK_MONOTONIC.now().expect("Linux always has a monotonic clock");
    time.tv_sec() as u64 * 1_000_000_000 + time.tv_nsec() as u64
}

/// The CPU time that all threads of a process have taken.
pub fn cpu_time(process: Pid) -> Result<Duration> {
    let time = ClockId::pid_cpu_clock_id(process).and_then(ClockId::now);
    Ok(time.with_context(|| format!("reading the CPU time of process {process}"))?.into())
}
