//! A child's life: it pins itself, lets its system make a [`Link`], and carries out orders on it.

mod alarm;
mod door;
mod link;
mod passes;

use std::io;
use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal};

pub use self::alarm::Alarm;
pub use self::door::Door;
pub use self::link::{BATCH, Link};
pub use self::passes::{buckets, histogram};
use crate::cpus::confine;
use crate::payload::{PAGE_BYTES, SMALL_BYTES, Size};
use crate::protocol::{Answer, Channel, Order, Role, Sample, Setup};

/// This process, as a system sees it.
pub struct Side {
    pub setup: Setup,
    channel: Channel,
}

/// Serves the controller on stdin until it kills this process.
pub fn main() -> Result<()> {
    // A controller that died before this is noticed by its closed socket.
    set_pdeathsig(Signal::SIGKILL).context("asking to die with the controller")?;
    SigSet::empty().thread_set_mask().context("unblocking signals")?;
    let mut channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into());
    let mut side = Side { setup: channel.recv()?, channel };
    side.run().or_else(|error| side.channel.send(&Answer::Err(format!("{error:#}"))))
}

impl Side {
    fn run(&mut self) -> Result<()> {
        self.pin()?;
        match self.setup.size {
            Size::Watched if self.setup.role == Role::Service => crate::commands::be_top(self),
            Size::Small | Size::Watched => self.setup.system.run::<SMALL_BYTES>(self),
            Size::Page => self.setup.system.run::<PAGE_BYTES>(self),
            Size::Blob(bytes) => self.setup.system.run_blobs(self, bytes),
            Size::Actors => crate::actors::run(self),
            Size::Published(_) | Size::State | Size::Snapshot(_) => crate::groups::run(self),
            #[cfg(feature = "zenoh")]
            Size::Across(work) => crate::across::run(self, work),
            #[cfg(not(feature = "zenoh"))]
            Size::Across(_) => anyhow::bail!("the bridge is not in this build"),
            Size::Job(task) => crate::jobs::run(self, task),
            Size::Chore(chore) => crate::commands::run(self, chore),
            Size::First(opening) => self.setup.system.run_door(self, opening),
            Size::Placed(site) => crate::systems::nearwire::run_placed(self, site),
            Size::Traffic(traffic) => crate::traffic::run(self, traffic),
            Size::Frame => self.setup.system.run_frames(self),
        }
    }

    /// Puts the calling thread on the CPU of its role. With none spare, a service goes anywhere.
    fn pin(&self) -> Result<()> {
        let cpus = &self.setup.cpus;
        match self.setup.role {
            Role::Lead => confine(&[cpus.lead]),
            Role::Follower => confine(&[cpus.follower]),
            Role::Service if cpus.spare.is_empty() => Ok(()),
            Role::Service => confine(&cpus.spare),
        }
    }

    /// Runs `start` so that the threads that it starts get the spare CPUs, if there are any.
    /// With none, they share this side's, which is faster than letting them roam.
    #[cfg(any(feature = "aeron", feature = "zenoh", feature = "zeromq"))]
    pub fn start_threads<T>(&self, start: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.setup.cpus.spare.is_empty() {
            confine(&self.setup.cpus.spare)?;
        }
        let started = start()?;
        self.pin()?;
        Ok(started)
    }

    /// Returns when the other side has come this far too, and any service is running. The lead
    /// gets here before the follower starts.
    pub fn meet(&mut self) -> Result<()> {
        self.report_ready()?;
        let order = self.channel.recv()?;
        ensure!(matches!(order, Order::Connect), "got {order:?} before connecting");
        Ok(())
    }

    /// Lets the controller go on.
    pub fn report_ready(&mut self) -> Result<()> {
        self.channel.send(&Answer::Ok(Sample::default()))
    }

    /// Carries out orders on a connected link. Returns only with an error.
    pub fn serve<const BYTES: usize>(&mut self, mut link: impl Link<BYTES>) -> Result<()> {
        self.obey(|order| passes::carry_out(order, &mut link))
    }

    /// As [`serve`](Self::serve), for links that are yet to be opened.
    pub fn serve_door(&mut self, mut door: impl Door) -> Result<()> {
        let mut senders = Vec::new();
        self.obey(|order| door::carry_out(order, &mut door, &mut senders))
    }

    /// Carries out orders. Returns only with an error.
    pub fn obey(&mut self, mut carry_out: impl FnMut(Order) -> Result<Sample>) -> Result<()> {
        self.report_ready()?;
        loop {
            let sample = carry_out(self.channel.recv()?)?;
            self.channel.send(&Answer::Ok(sample))?;
        }
    }
}
