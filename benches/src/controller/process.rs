//! A child process, which does not outlive its handle.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{self, Command};
use std::{env, io};

use anyhow::{Context, Result, anyhow};
use nix::unistd::Pid;

use crate::protocol::{ControlSocket, Request, Response, Role, Sample, Setup, TIMEOUT};

pub struct ChildProcess {
    pub role: Role,
    process: process::Child,
    socket: ControlSocket,
}

impl ChildProcess {
    /// Starts this program again. The child responds once the other side can connect to it.
    pub fn spawn(setup: &Setup) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair().context("making a control socket")?;
        ours.set_read_timeout(Some(TIMEOUT))?;
        let program = env::current_exe().context("finding this program")?;
        // Whatever a system prints must stay out of the results.
        let process = Command::new(&program)
            .arg("--side")
            .stdin(OwnedFd::from(theirs))
            .stdout(io::stderr())
            .spawn()
            .with_context(|| format!("starting {}", program.display()))?;
        let mut child = Self { role: setup.role, process, socket: ControlSocket::new(ours) };
        child.socket.send(setup).map_err(|error| child.explain_loss(error))?;
        Ok(child)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }

    pub fn send_request(&mut self, request: Request) -> Result<()> {
        self.socket.send(&request).map_err(|error| self.explain_loss(error))
    }

    pub fn read_response(&mut self) -> Result<Sample> {
        let response: Response = self.socket.recv().map_err(|error| self.explain_loss(error))?;
        response.map_err(|cause| anyhow!("the {} failed: {cause}", self.role.name()))
    }

    /// Adds the child's exit status to an error on its socket, since a crash is the usual cause.
    fn explain_loss(&mut self, error: anyhow::Error) -> anyhow::Error {
        let status = self
            .kill_and_wait()
            .map_or_else(|error| error.to_string(), |status| status.to_string());
        error.context(format!("lost the {} ({status})", self.role.name()))
    }

    fn kill_and_wait(&mut self) -> io::Result<process::ExitStatus> {
        self.process.kill()?;
        self.process.wait()
    }
}

impl AsFd for ChildProcess {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        if let Err(error) = self.kill_and_wait() {
            eprintln!("nearwire-bench: ending process {}: {error}", self.pid());
        }
    }
}
