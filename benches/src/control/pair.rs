//! The processes of one entry, and the steps that they take together.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Controller;
use super::child::Child;
use super::scratch::Scratch;
use crate::cases::Entry;
use crate::payload::Size;
use crate::protocol::{Order, PATIENCE, Role, Sample, Setup};

/// A lead and a follower, linked both ways. Between steps they take no CPU from other pairs.
pub struct Pair<'a> {
    controller: &'a Controller,
    /// Indexed by [`Role`].
    children: Vec<Child>,
    /// Dropped after the children, who could otherwise still be making files.
    _scratch: Scratch,
}

impl<'a> Pair<'a> {
    pub fn launch(controller: &'a Controller, entry: &Entry, size: Size) -> Result<Self> {
        let scratch = Scratch::new()?;
        let (cpus, folder) = (controller.cpus.clone(), scratch.path().to_owned());
        let (&Entry { system, wait, .. }, inputs) = (entry, controller.inputs.path().to_owned());
        let setup = Setup { role: Role::Lead, system, wait, size, cpus, folder, inputs };
        let mut pair = Self { controller, children: Vec::new(), _scratch: scratch };
        let service = (entry.system.has_service()
            || matches!(size, Size::State | Size::Snapshot(_) | Size::Watched))
        .then_some(Role::Service);
        for role in [Role::Lead, Role::Follower].into_iter().chain(service) {
            pair.children.push(Child::spawn(&Setup { role, ..setup.clone() })?);
            pair.answers(&[role], Duration::ZERO)?;
        }
        pair.step(Order::Connect, Order::Connect, Duration::ZERO)?;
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
        self.step(Order::Open(count), Order::HearSenders(count), Duration::ZERO)
    }

    /// Gives each side its order, which should take `length`, and returns their samples.
    pub fn step(&mut self, lead: Order, follower: Order, length: Duration) -> Result<[Sample; 2]> {
        self.order(Role::Follower, follower)?;
        self.finish_step(lead, length)
    }

    /// The rest of a step whose follower has its order already.
    pub fn finish_step(&mut self, lead: Order, length: Duration) -> Result<[Sample; 2]> {
        self.signal_service(Signal::SIGCONT)?;
        self.order(Role::Lead, lead)?;
        let samples = self.answers(&[Role::Lead, Role::Follower], length)?;
        // A service polls, which would disturb the other systems' passes.
        self.signal_service(Signal::SIGSTOP)?;
        Ok(samples)
    }

    pub fn order(&mut self, role: Role, order: Order) -> Result<()> {
        self.children[role as usize].order(order)
    }

    fn signal_service(&self, signal: Signal) -> Result<()> {
        let Some(service) = self.children.get(Role::Service as usize) else { return Ok(()) };
        kill(service.pid(), signal).with_context(|| format!("sending {signal} to the service"))
    }

    /// Waits for an answer from each of `roles`. This bounds every wait of theirs, so that their
    /// loops need no deadline, and ends at once if any child fails.
    fn answers<const N: usize>(
        &mut self,
        roles: &[Role; N],
        length: Duration,
    ) -> Result<[Sample; N]> {
        let mut samples = [const { None }; N];
        while let Some(late) = samples.iter().position(Option::is_none) {
            let timeout = length.saturating_add(PATIENCE);
            let Some(index) = self.next_speaker(timeout)? else {
                bail!("the {} did not answer in {timeout:?}", roles[late].name());
            };
            let child = &mut self.children[index];
            let sample = child.answer()?;
            let slot = roles.iter().position(|&role| role == child.role);
            samples[slot.context("a child spoke out of turn")?] = Some(sample);
        }
        Ok(samples.map(|sample| sample.expect("the loop ends when all are there")))
    }

    fn next_speaker(&self, timeout: Duration) -> Result<Option<usize>> {
        let signals = self.controller.signals.as_fd();
        let fds = self.children.iter().map(AsFd::as_fd).chain([signals]);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        poll(&mut fds, PollTimeout::try_from(timeout)?).context("waiting for the children")?;
        let speaker = fds.iter().rposition(|fd| fd.any() == Some(true));
        ensure!(speaker != Some(self.children.len()), "interrupted by a signal");
        Ok(speaker)
    }
}
