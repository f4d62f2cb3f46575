//! Stepping a role's first thread from one system call to the next, and halting its other threads.

use nix::libc;
use nix::sys::ptrace;
use nix::sys::signal::{Signal, raise};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getppid};

use crate::Child;

/// In a role: halts until a [`Tracee`] steps it.
pub fn start_tracing() {
    ptrace::traceme().unwrap();
    raise(Signal::SIGSTOP).unwrap();
}

/// In a role: makes the system call at which a [`Tracee`] has no next step.
pub fn mark() {
    getppid();
}

/// Runs `work` while all of a child's threads but the first are halted, so that the runtime does no housekeeping.
pub fn with_background_halted<T>(child: &mut Child, work: impl FnOnce(&mut Child) -> T) -> T {
    let mut threads = Vec::new();
    for entry in std::fs::read_dir(format!("/proc/{}/task", child.pid())).unwrap() {
        let thread = Pid::from_raw(entry.unwrap().file_name().to_str().unwrap().parse().unwrap());
        if thread != child.pid() {
            ptrace::seize(thread, ptrace::Options::empty()).unwrap();
            ptrace::interrupt(thread).unwrap();
            waitpid(thread, Some(WaitPidFlag::__WALL)).unwrap();
            threads.push(thread);
        }
    }
    let outcome = work(child);
    for thread in threads {
        ptrace::detach(thread, None).unwrap();
    }
    outcome
}

/// A role that has called [`start_tracing`]. Each step gives the number of the system call that it
/// is about to make, and has halted before.
#[derive(Debug)]
pub struct Tracee(Pid);

impl Tracee {
    /// Waits for the role to halt.
    pub fn new(child: &Child) -> Self {
        let pid = child.pid();
        assert_eq!(waitpid(pid, None).unwrap(), WaitStatus::Stopped(pid, Signal::SIGSTOP));
        ptrace::setoptions(pid, ptrace::Options::PTRACE_O_TRACESYSGOOD).unwrap();
        Self(pid)
    }

    /// Lets the role run freely.
    pub fn release(self) {
        ptrace::detach(self.0, None).unwrap();
    }
}

impl Iterator for Tracee {
    type Item = libc::c_long;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            ptrace::syscall(self.0, None).unwrap();
            assert_eq!(waitpid(self.0, None).unwrap(), WaitStatus::PtraceSyscall(self.0));
            let call = ptrace::syscall_info(self.0).unwrap();
            if call.op == libc::PTRACE_SYSCALL_INFO_ENTRY {
                // SAFETY: `op` says which member of the union was written.
                let number = unsafe { call.u.entry.nr } as libc::c_long;
                return (number != libc::SYS_getppid).then_some(number);
            }
        }
    }
}
