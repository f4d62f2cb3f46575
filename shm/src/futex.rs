//! A counter that a thread can sleep on until any process advances it.

use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

/// A wake-up counter. Take a ticket, check for work, then wait with the ticket: a wake-up at any
/// point after the ticket ends the wait.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Futex(AtomicU32);

impl Futex {
    /// The count of wake-ups so far.
    pub fn ticket(&self) -> u32 {
        // Acquire: a ticket that includes a wake-up also sees the work that it was for.
        self.0.load(Acquire)
    }

    /// Sleeps until a wake-up after `ticket`, a signal, or `timeout` on the monotonic clock.
    pub fn wait(&self, ticket: u32, timeout: Option<Duration>) {
        let timeout = timeout.map(|timeout| libc::timespec {
            tv_sec: timeout.as_secs().try_into().unwrap_or(i64::MAX),
            tv_nsec: timeout.subsec_nanos().into(),
        });
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: both pointers are valid for the call. Each outcome means "look again".
        unsafe {
            libc::syscall(libc::SYS_futex, self.0.as_ptr(), libc::FUTEX_WAIT, ticket, timeout)
        };
    }

    /// Ends the current or next wait. Safe in a signal handler.
    pub fn wake(&self) {
        // Release: pairs with `ticket`.
        self.0.fetch_add(1, Release);
        // SAFETY: the pointer is valid for the call.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
    }
}
