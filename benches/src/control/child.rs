//! A child process, which does not outlive its handle.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{self, Command};
use std::{env, io};

use anyhow::{Context, Result, anyhow};
use nix::unistd::Pid;

use crate::protocol::{Answer, Channel, Order, PATIENCE, Role, Sample, Setup};

pub struct Child {
    pub role: Role,
    process: process::Child,
    channel: Channel,
}

impl Child {
    /// Starts this program again. It will answer once it can be connected to.
    pub fn spawn(setup: &Setup) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair().context("making a control socket")?;
        ours.set_read_timeout(Some(PATIENCE))?;
        let program = env::current_exe().context("finding this program")?;
        // Whatever a system prints must stay out of the results.
        let process = Command::new(&program)
            .arg("--side")
            .stdin(OwnedFd::from(theirs))
            .stdout(io::stderr())
            .spawn()
            .with_context(|| format!("starting {}", program.display()))?;
        let mut child = Self { role: setup.role, process, channel: Channel::new(ours) };
        child.channel.send(setup).map_err(|error| child.lost(error))?;
        Ok(child)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }

    pub fn order(&mut self, order: Order) -> Result<()> {
        self.channel.send(&order).map_err(|error| self.lost(error))
    }

    pub fn answer(&mut self) -> Result<Sample> {
        let answer: Answer = self.channel.recv().map_err(|error| self.lost(error))?;
        answer.map_err(|cause| anyhow!("the {} failed: {cause}", self.role.name()))
    }

    fn lost(&mut self, error: anyhow::Error) -> anyhow::Error {
        let status = self.end().map_or_else(|error| error.to_string(), |end| end.to_string());
        error.context(format!("lost the {} ({status})", self.role.name()))
    }

    fn end(&mut self) -> io::Result<process::ExitStatus> {
        self.process.kill()?;
        self.process.wait()
    }
}

impl AsFd for Child {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Err(error) = self.end() {
            eprintln!("nearwire-bench: ending process {}: {error}", self.pid());
        }
    }
}
