//! Reads and writes that a stop can end, though they block on a pipe or a terminal.

use std::ffi::{c_int, c_void};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::errno::Errno;
use nix::libc::siginfo_t;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{self, Pid};
use vmm_sys_util::signal::register_signal_handler;

/// After a stop, a write fails once its reader has taken nothing for so long.
const WRITE_PATIENCE: Duration = Duration::from_secs(2);

/// Makes a blocked call return. A thread lets it in only for such a call, so it disturbs nothing else.
const INTERRUPT: Signal = Signal::SIGURG;

const INTERRUPT_INTERVAL: Duration = Duration::from_millis(20);

/// Whether a write has run out of patience, so that later ones wait no more. Relaxed: it guards no other data.
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

/// Call it before any thread starts.
pub(super) fn prepare() -> Result<()> {
    extern "C" fn do_nothing(_: c_int, _: *mut siginfo_t, _: *mut c_void) {}
    SigSet::from(INTERRUPT).thread_block()?;
    // Unlike the usual crates for signals, `vmm_sys_util` does not have the kernel restart the call.
    Ok(register_signal_handler(INTERRUPT as c_int, do_nothing)?)
}

/// Runs from the stop until the process ends, since a call may begin to block at any time.
pub(super) fn keep_interrupting() {
    while kill(Pid::this(), INTERRUPT).is_ok() {
        thread::sleep(INTERRUPT_INTERVAL);
    }
}

fn interruptibly(call: impl FnOnce() -> nix::Result<usize>) -> nix::Result<usize> {
    let interrupt = SigSet::from(INTERRUPT);
    interrupt.thread_unblock()?;
    let outcome = call();
    interrupt.thread_block()?;
    outcome
}

/// A descriptor with no buffer. After a stop its reads fail, and its writes go on while they make progress.
pub(crate) struct Stoppable<F>(pub(crate) F);

impl<F: AsFd> Read for Stoppable<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            super::check().map_err(io::Error::other)?;
            match interruptibly(|| unistd::read(&self.0, buffer)) {
                Err(Errno::EINTR) => {}
                outcome => return Ok(outcome?),
            }
        }
    }
}

impl<F: AsFd> Write for Stoppable<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut stuck_since = None;
        loop {
            match interruptibly(|| unistd::write(&self.0, bytes)) {
                Err(Errno::EINTR) if !super::is_signalled() => continue,
                Err(Errno::EINTR) => {}
                outcome => return Ok(outcome?),
            }
            let stuck_since = stuck_since.get_or_insert_with(Instant::now);
            if stuck_since.elapsed() > WRITE_PATIENCE || HAS_GIVEN_UP.load(Relaxed) {
                HAS_GIVEN_UP.store(true, Relaxed);
                return Err(io::Error::other("a signal came, and nothing reads the rest"));
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<F: Seek> Seek for Stoppable<F> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}
