//! The processes of one entry, and the requests that they carry out together.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::Controller;
use super::process::ChildProcess;
use super::scratch::{ScratchFolder, private_folder};
use crate::cases::Entry;
use crate::protocol::{Request, Role, Sample, Setup, TIMEOUT};
use crate::scenario::Scenario;

/// A lead and a follower that are connected both ways, and perhaps a daemon. Between requests they
/// take no CPU from other pairs.
pub struct Pair<'a> {
    controller: &'a Controller,
    /// Indexed by [`Role`].
    children: Vec<ChildProcess>,
    /// Dropped after the children, who could otherwise still be making files.
    _scratch: ScratchFolder,
    data: Option<TempDir>,
}

impl<'a> Pair<'a> {
    /// Starts the children one after another, each when the one before is ready, and connects them.
    pub fn launch(controller: &'a Controller, entry: &Entry, scenario: Scenario) -> Result<Self> {
        let scratch = ScratchFolder::new()?;
        let folder = scratch.path().to_owned();
        let data = match scenario {
            Scenario::Storage(_) => Some(private_folder(&controller.disk)?),
            _ => None,
        };
        let mut pair = Self { controller, children: Vec::new(), _scratch: scratch, data };
        let mut roles = vec![Role::Lead, Role::Follower];
        if scenario.needs_daemon(entry.system) {
            roles.push(Role::Daemon);
        }
        for role in roles {
            let setup = Setup {
                role,
                system: entry.system,
                wait: entry.wait,
                scenario,
                cpus: controller.cpus.clone(),
                folder: folder.clone(),
                inputs: controller.inputs.path().to_owned(),
                data: pair.data.as_ref().map(|data| data.path().to_owned()),
                python: controller.python.clone(),
            };
            pair.children.push(ChildProcess::spawn(&setup)?);
            pair.wait_for_responses(&[role], Duration::ZERO)?;
        }
        pair.run_requests(Request::Connect, Request::Connect, Duration::ZERO)?;
        if entry.idle_senders > 0 {
            pair.open_senders(entry.idle_senders)?;
        }
        Ok(pair)
    }

    /// The lead and the follower.
    pub fn pids(&self) -> [Pid; 2] {
        [self.children[0].pid(), self.children[1].pid()]
    }

    pub fn open_senders(&mut self, count: usize) -> Result<[Sample; 2]> {
        self.run_requests(
            Request::OpenSenders(count),
            Request::ReceiveFromSenders(count),
            Duration::ZERO,
        )
    }

    /// Gives each side its request, which should take `length`. Returns the lead's sample and the
    /// follower's.
    pub fn run_requests(
        &mut self,
        lead: Request,
        follower: Request,
        length: Duration,
    ) -> Result<[Sample; 2]> {
        self.send_request(Role::Follower, follower)?;
        self.run_lead_request(lead, length)
    }

    /// As [`run_requests`](Self::run_requests), when the follower has its request already.
    pub fn run_lead_request(&mut self, lead: Request, length: Duration) -> Result<[Sample; 2]> {
        self.signal_daemon(Signal::SIGCONT)?;
        self.send_request(Role::Lead, lead)?;
        let samples = self.wait_for_responses(&[Role::Lead, Role::Follower], length)?;
        // A daemon polls, which would disturb the other systems' passes.
        self.signal_daemon(Signal::SIGSTOP)?;
        Ok(samples)
    }

    pub fn send_request(&mut self, role: Role, request: Request) -> Result<()> {
        self.children[role as usize].send_request(request)
    }

    fn signal_daemon(&self, signal: Signal) -> Result<()> {
        let Some(daemon) = self.children.get(Role::Daemon as usize) else { return Ok(()) };
        kill(daemon.pid(), signal).with_context(|| format!("sending {signal} to the daemon"))
    }

    /// Waits for a response from each of `roles`, and fails at once if any child does. The timeout
    /// here covers every wait in the children, so their loops need no deadline.
    fn wait_for_responses<const N: usize>(
        &mut self,
        roles: &[Role; N],
        length: Duration,
    ) -> Result<[Sample; N]> {
        let mut samples = [const { None }; N];
        while let Some(late) = samples.iter().position(Option::is_none) {
            let timeout = length.saturating_add(TIMEOUT);
            let Some(index) = self.next_readable(timeout)? else {
                bail!("the {} did not respond in {timeout:?}", roles[late].name());
            };
            let child = &mut self.children[index];
            let sample = child.read_response()?;
            let slot = roles.iter().position(|&role| role == child.role);
            samples[slot.context("a child responded with no request")?] = Some(sample);
        }
        Ok(samples.map(|sample| sample.expect("the loop ends when all are there")))
    }

    /// The index of a child that has responded or ended, or none after the timeout.
    fn next_readable(&self, timeout: Duration) -> Result<Option<usize>> {
        let signals = self.controller.signals.as_fd();
        let fds = self.children.iter().map(AsFd::as_fd).chain([signals]);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        poll(&mut fds, PollTimeout::try_from(timeout)?).context("waiting for the children")?;
        // The signals come last, so searching from the end lets them win over a response.
        let readable = fds.iter().rposition(|fd| fd.any() == Some(true));
        ensure!(readable != Some(self.children.len()), "interrupted by a signal");
        Ok(readable)
    }
}
