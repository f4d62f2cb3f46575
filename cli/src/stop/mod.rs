//! SIGINT and SIGTERM, which stop every command.
//!
//! Both are blocked, and a thread waits for them. A command that has something to finish says with [`on_signal`] how
//! to end its waits, and then returns as usual. Any other command ends at once.

mod stream;
mod waiter;

use std::fmt::{self, Display};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem, process, thread};

use anyhow::Result;
use nearwire::StopHandle;
use nix::sys::signal::{SigSet, Signal, raise};

pub(crate) use self::stream::Stoppable;
pub(crate) use self::waiter::Waiter;

/// Signals that come within this time count as one: `timeout` signals the command, and then its process group.
const REPEAT_INTERVAL: Duration = Duration::from_secs(1);

/// The first signal, and when it came. It is set under the lock of [`HOOKS`].
static CAUGHT: OnceLock<(Signal, Instant)> = OnceLock::new();

static HOOKS: Mutex<Hooks> = Mutex::new(Hooks { on_signal: Vec::new(), on_ctrl_c: None });

/// Ends a [`sleep`].
static SIGNALLED: Condvar = Condvar::new();

struct Hooks {
    on_signal: Vec<Box<dyn FnOnce() + Send>>,
    on_ctrl_c: Option<Box<dyn Fn() + Send>>,
}

fn lock_hooks() -> MutexGuard<'static, Hooks> {
    HOOKS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A signal has stopped the command before its work was done.
#[derive(Debug)]
pub(crate) struct Stopped;

impl Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("stopped by a signal")
    }
}

impl std::error::Error for Stopped {}

/// Takes over both signals. Call it before any thread starts.
pub(crate) fn catch() -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    signals.thread_block()?;
    stream::prepare()?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        while let Ok(signal) = signals.wait() {
            handle(signal);
        }
    })?;
    Ok(())
}

fn handle(signal: Signal) {
    let mut hooks = lock_hooks();
    if let (Signal::SIGINT, Some(on_ctrl_c)) = (signal, &hooks.on_ctrl_c) {
        return on_ctrl_c();
    }
    if let Some((_, first)) = CAUGHT.get() {
        if first.elapsed() > REPEAT_INTERVAL {
            end_by(signal);
        }
        return;
    }
    if hooks.on_signal.is_empty() {
        end_by(signal);
    }
    CAUGHT.get_or_init(|| (signal, Instant::now()));
    for hook in mem::take(&mut hooks.on_signal) {
        hook();
    }
    SIGNALLED.notify_all();
    if thread::Builder::new().spawn(stream::keep_interrupting).is_err() {
        end_by(signal);
    }
}

/// From now on a signal calls `hook`, which must not block, and the command is left to end by itself.
pub(crate) fn on_signal(hook: impl FnOnce() + Send + 'static) {
    let mut hooks = lock_hooks();
    if is_signalled() { hook() } else { hooks.on_signal.push(Box::new(hook)) }
}

/// From now on a signal leaves the command to end by itself. Call it before making what must be ended in order, since
/// the hook for that can only be given afterwards.
pub(crate) fn defer() {
    on_signal(|| {});
}

/// As [`on_signal`], with a hook that ends a worker's waits.
pub(crate) fn stop_on_signal(worker: StopHandle) {
    on_signal(move || worker.stop());
}

/// From now on SIGINT calls `hook`, which must not block, and stops nothing.
pub(crate) fn on_ctrl_c(hook: impl Fn() + Send + 'static) {
    lock_hooks().on_ctrl_c = Some(Box::new(hook));
}

pub(crate) fn is_signalled() -> bool {
    CAUGHT.get().is_some()
}

/// For a loop that may never have to wait.
pub(crate) fn check() -> Result<(), Stopped> {
    if is_signalled() { Err(Stopped) } else { Ok(()) }
}

/// Sleeps for so long, unless a signal comes.
pub(crate) fn sleep(duration: Duration) -> Result<(), Stopped> {
    drop(SIGNALLED.wait_timeout_while(lock_hooks(), duration, |_| !is_signalled()));
    check()
}

/// The signal, if it is all that caused this error.
pub(crate) fn signal_behind(error: &anyhow::Error) -> Option<Signal> {
    let cause = error.root_cause();
    let of_stream = cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    let is_stop = cause.is::<Stopped>()
        || of_stream.is_some_and(|cause| cause.is::<Stopped>())
        || matches!(cause.downcast_ref(), Some(nearwire::Error::Stopped));
    CAUGHT.get().filter(|_| is_stop).map(|&(signal, _)| signal)
}

/// For a command that runs until it is stopped, so that a signal is its success.
pub(crate) fn accept(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error) if signal_behind(&error).is_some() => Ok(()),
        outcome => outcome,
    }
}

/// Ends the process as the signal would have, so that a shell knows to end its script too.
pub(crate) fn end_by(signal: Signal) -> ! {
    let _ = SigSet::from(signal).thread_unblock().and_then(|()| raise(signal));
    // The kernel drops such a signal if this is the first process of a container.
    process::exit(128 + signal as i32)
}
