//! An OS process as an actor, which ends when it does.

use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use nearwire_shm::exec::tie_to_thread;
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use crate::actor::delivery::{SenderInfo, Sending};
use crate::actor::{Actor, Context, Local, Outcome};
use crate::{Priority, Reason, numa};

/// This actor needs a thread of its own: the actor blocks while the process shuts down, and the
/// process is killed when that thread ends.
pub(crate) struct ChildProcess {
    command: Command,
    /// How long the process has between SIGTERM and SIGKILL.
    grace: Duration,
    /// The process, with a channel that closes when the process has exited.
    running: Option<(Child, Receiver<()>)>,
}

impl ChildProcess {
    pub(crate) fn new(command: Command, grace: Duration) -> Self {
        Self { command, grace, running: None }
    }
}

/// Blocks until a child process has exited. Only the actor reaps the process, so that no other process
/// can have the same id when the actor sends a signal.
fn wait_without_reaping(pid: Pid) {
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
    while waitid(Id::Pid(pid), flags) == Err(Errno::EINTR) {}
}

impl Actor for ChildProcess {
    /// The only message says that the process has exited.
    type Message = Local<()>;

    fn init(&mut self, cx: &mut Context<Self>) -> Outcome {
        // The process inherits the affinity of this thread, which is pinned to a node.
        numa::unpin()?;
        tie_to_thread(&mut self.command);
        let program = self.command.get_program().to_owned();
        let child =
            self.command.spawn().map_err(|error| format!("cannot start {program:?}: {error}"))?;
        let pid = Pid::from_raw(child.id() as i32);
        let (exited, has_exited) = mpsc::channel();
        self.running = Some((child, has_exited));
        let system = cx.cell.header.system.clone();
        let own = cx.addr();
        cx.cell.header.system.own_threads.spawn("nearwire-child", move || {
            wait_without_reaping(pid);
            drop(exited);
            let mut sending = Sending {
                sender_info: SenderInfo::default(),
                priority: Priority::Normal,
                ignores_limit: true,
                pause: &mut |_| None,
            };
            // The actor may be ending already.
            let _ = system.send(&own.destination, Local(()), &mut sending);
        })?;
        Ok(())
    }

    fn receive(&mut self, _: Local<()>, cx: &mut Context<Self>) -> Outcome {
        let (mut child, _) = self.running.take().ok_or("it was not started")?;
        let status = child.wait()?;
        cx.stop(match status.code() {
            Some(0) => Reason::Normal,
            Some(code) => Reason::Failed(format!("its process exited with status {code}")),
            None => Reason::Died,
        });
        Ok(())
    }

    fn terminate(&mut self, reason: &Reason, _: &mut Context<Self>) {
        // The process is not reaped yet, so none of these calls can fail in a way that matters.
        if let Some((mut child, has_exited)) = self.running.take() {
            if *reason != Reason::Killed {
                let _ = kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM);
                let _ = has_exited.recv_timeout(self.grace);
            }
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
