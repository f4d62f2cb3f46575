//! Threads that take neither their creator's signals, nor its policy, nor its core.
//!
//! The creator does the setting up while the new thread waits at a gate. The thread could not do it
//! itself: it inherits a real-time creator's one core and priority, and so might never run.

use std::os::unix::thread::JoinHandleExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread::{Builder, JoinHandle};
use std::{mem, panic, ptr};

use nix::errno::Errno;
use nix::sched::CpuSet;
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::affinity::{accepted, all_cpus, cpu_set, pinned_cpu};
use crate::given::given_among;
use crate::{Error, Result, text};

/// Starts a thread that keeps out of the application's way.
///
/// - It has all signals blocked from its first instruction.
/// - It runs under `SCHED_OTHER`, unless the caller is `SCHED_IDLE` and may not leave that policy.
/// - If the caller is pinned to one CPU, it runs on the others that the process was given, and on
///   isolated ones only if there is nothing else. Otherwise it inherits the caller's affinity.
///
/// All of this is in force before `work` starts and before this function returns, which it does
/// without waiting for the thread. On an error, `work` never runs.
///
/// # Panics
///
/// If `name` holds a zero byte.
pub fn spawn_background(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>> {
    let others: Option<Vec<u32>> =
        pinned_cpu()?.map(|own| all_cpus().filter(|&cpu| cpu != own).collect());
    let gate = spawn_gated(name, |admitted| {
        if admitted {
            work();
        }
    })?;
    if let Some(others) = others {
        // A process that was given one CPU has nowhere else to go.
        confine(gate.thread(), &others)?;
    }
    Ok(gate.open())
}

/// Runs `work` in a thread on some of `cpus`, or gives `None` if the process may use none of them.
/// The caller sleeps meanwhile, so its own core is free whatever its policy.
pub(crate) fn run_on<T: Send + 'static>(
    cpus: &[u32],
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<Option<T>> {
    let gate = spawn_gated("nearwire-place", |admitted| admitted.then(work))?;
    if !confine(gate.thread(), cpus)? {
        return Ok(None);
    }
    Ok(gate.open().join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
}

/// Holds a new thread back. Dropping it unopened turns the thread away and joins it, so that none is left behind.
struct Gate<T> {
    admitted: Arc<OnceLock<bool>>,
    /// There until the gate is opened.
    thread: Option<JoinHandle<T>>,
}

impl<T> Gate<T> {
    fn thread(&self) -> &JoinHandle<T> {
        self.thread.as_ref().expect("the gate is shut")
    }

    fn open(mut self) -> JoinHandle<T> {
        self.admitted.get_or_init(|| true);
        self.thread.take().expect("the gate is shut")
    }
}

impl<T> Drop for Gate<T> {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.admitted.get_or_init(|| false);
            let _ = thread.join();
        }
    }
}

/// Starts a `SCHED_OTHER` thread with its signals blocked. It waits at the gate, and then calls
/// `work` with whether it was admitted.
fn spawn_gated<T: Send + 'static>(
    name: &str,
    work: impl FnOnce(bool) -> T + Send + 'static,
) -> Result<Gate<T>> {
    let mut gate = Gate { admitted: Arc::default(), thread: None };
    let admitted = Arc::clone(&gate.admitted);
    let builder = Builder::new().name(name.to_owned());

    let mask_error = |errno| Error::system("mask signals", errno);
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).map_err(mask_error)?;
    let spawned = builder.spawn(move || work(*admitted.wait()));
    let restored = mask.thread_set_mask();

    gate.thread = Some(spawned.map_err(|cause| Error::system("start a thread", cause))?);
    restored.map_err(mask_error)?;
    reset_policy(gate.thread())?;
    Ok(gate)
}

fn reset_policy<T>(thread: &JoinHandle<T>) -> Result<()> {
    // SAFETY: the call takes no pointer. The C library's wrapper is a stub in musl.
    let inherited = unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0_usize) } as i32;
    if inherited == libc::SCHED_OTHER {
        return Ok(());
    }
    // SAFETY: the parameters are plain integers, and the handle keeps the thread's id valid.
    let status = unsafe {
        libc::pthread_setschedparam(thread.as_pthread_t() as _, libc::SCHED_OTHER, &mem::zeroed())
    };
    match pthread_result(status) {
        // Leaving SCHED_IDLE takes privilege, and a thread that stays there is in no one's way.
        Err(Errno::EPERM) if inherited & !libc::SCHED_RESET_ON_FORK == libc::SCHED_IDLE => Ok(()),
        answer => answer.map_err(|errno| Error::system("put a thread under SCHED_OTHER", errno)),
    }
}

/// Confines a thread to those of `cpus` that the process was given, without the isolated ones if any other is
/// allowed. Returns `false`, having changed nothing, if none is left.
fn confine<T>(thread: &JoinHandle<T>, cpus: &[u32]) -> Result<bool> {
    let set_affinity = |set: CpuSet| {
        let (id, set) = (thread.as_pthread_t() as _, ptr::from_ref(&set).cast());
        // SAFETY: `CpuSet` is a transparent `cpu_set_t`, and the handle keeps the thread's id valid.
        let status = unsafe { libc::pthread_setaffinity_np(id, size_of::<CpuSet>(), set) };
        accepted(pthread_result(status))
    };
    let path = Path::new("/sys/devices/system/cpu/isolated");
    let isolated = text::read(path, text::parse_list)?.unwrap_or_default();
    let cpus = given_among(cpus.iter().copied());
    let shared = cpus.iter().copied().filter(|cpu| !isolated.contains(cpu));
    Ok(set_affinity(cpu_set(shared)?)? || set_affinity(cpu_set(cpus.iter().copied())?)?)
}

fn pthread_result(status: i32) -> nix::Result<()> {
    match status {
        0 => Ok(()),
        errno => Err(Errno::from_raw(errno)),
    }
}
