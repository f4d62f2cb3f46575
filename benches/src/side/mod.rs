//! A child process, as the code of a scenario sees it.
//!
//! That code makes what the other side will connect to, calls [`Side::wait_for_other_side`],
//! connects, and then serves the controller's requests. If it offers a [`Connection`] or a
//! [`SenderFactory`], this module supplies the timed loops.

mod connection;
mod loops;
mod new_senders;
mod timer;

use std::io;
use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal};

pub use self::connection::{Connection, MAX_BATCH};
pub use self::new_senders::SenderFactory;
pub use self::timer::PassTimer;
use crate::os::cpus::pin_to;
use crate::protocol::{ControlSocket, Request, Response, Role, Sample, Setup};

/// This process's set-up, and its socket to the controller.
pub struct Side {
    pub setup: Setup,
    socket: ControlSocket,
}

impl Side {
    /// Reads the set-up from the controller, whose socket is this process's stdin.
    pub fn from_stdin() -> Result<Self> {
        // A controller that died before this call is noticed by its closed socket.
        set_pdeathsig(Signal::SIGKILL).context("asking to die with the controller")?;
        // The controller blocks some signals, and its children inherit that mask.
        SigSet::empty().thread_set_mask().context("unblocking signals")?;
        let mut socket = ControlSocket::new(io::stdin().as_fd().try_clone_to_owned()?.into());
        let setup = socket.recv()?;
        Ok(Self { setup, socket })
    }

    /// Puts the calling thread on the CPU of its role. With no CPU spare, a daemon may run
    /// anywhere.
    pub fn pin(&self) -> Result<()> {
        let cpus = &self.setup.cpus;
        match self.setup.role {
            Role::Lead => pin_to(&[cpus.lead]),
            Role::Follower => pin_to(&[cpus.follower]),
            Role::Daemon if cpus.spare.is_empty() => Ok(()),
            Role::Daemon => pin_to(&cpus.spare),
        }
    }

    /// Runs `start` so that the threads which it starts get the spare CPUs. If there are none,
    /// those threads share this side's CPU, which is faster than leaving them unpinned.
    #[cfg(any(feature = "aeron", feature = "zenoh", feature = "zeromq"))]
    pub fn start_threads<T>(&self, start: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.setup.cpus.spare.is_empty() {
            pin_to(&self.setup.cpus.spare)?;
        }
        let started = start()?;
        self.pin()?;
        Ok(started)
    }

    /// Returns when the other side has called this too, and any daemon is running. The follower is
    /// started only after the lead has called it.
    pub fn wait_for_other_side(&mut self) -> Result<()> {
        self.report_ready()?;
        let request = self.socket.recv()?;
        ensure!(matches!(request, Request::Connect), "got {request:?} before connecting");
        Ok(())
    }

    /// Tells the controller that this process has finished a stage of its set-up.
    pub fn report_ready(&mut self) -> Result<()> {
        self.socket.send(&Response::Ok(Sample::default()))
    }

    pub fn report_failure(&mut self, error: &anyhow::Error) -> Result<()> {
        self.socket.send(&Response::Err(format!("{error:#}")))
    }

    /// Serves requests with the timed loops for a connection. Returns only with an error.
    pub fn serve<const BYTES: usize>(
        &mut self,
        mut connection: impl Connection<BYTES>,
    ) -> Result<()> {
        self.serve_requests(|request| loops::handle_request(request, &mut connection))
    }

    /// Serves requests to open senders and to receive from them. Returns only with an error.
    pub fn serve_new_senders(&mut self, mut factory: impl SenderFactory) -> Result<()> {
        let mut senders = Vec::new();
        self.serve_requests(|request| {
            new_senders::handle_request(request, &mut factory, &mut senders)
        })
    }

    /// Responds to each request with what `handle_request` gives. Returns only with an error.
    pub fn serve_requests(
        &mut self,
        mut handle_request: impl FnMut(Request) -> Result<Sample>,
    ) -> Result<()> {
        self.report_ready()?;
        loop {
            let sample = handle_request(self.socket.recv()?)?;
            self.socket.send(&Response::Ok(sample))?;
        }
    }
}
