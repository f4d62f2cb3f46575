//! Starting another program.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{getpid, getppid};

/// Has the kernel kill the command's process when the thread that starts it ends, however it does.
/// The process starts with no signal blocked, whatever that thread's mask.
pub fn tie_to_thread(command: &mut Command) {
    let parent = getpid();
    let tie = move || {
        SigSet::empty().thread_set_mask()?;
        set_pdeathsig(Signal::SIGKILL)?;
        // The parent may have died before that.
        if getppid() == parent { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::ESRCH)) }
    };
    // SAFETY: the closure makes only system calls, and does not allocate.
    unsafe { command.pre_exec(tie) };
}
