//! Extends nearwire's addresses across hosts.
//!
//! Each ring to another host is a *flow* of items in `nearwire-protocol`'s stream to that host. It leaves
//! by `outbound` and arrives by `inbound`, with its blobs as `bodies`. `names` and `processes` keep the
//! rendezvous of each host in step, as far as `exports` allows, and `ports` is Zenoh.

#![forbid(unsafe_code)]

mod alarms;
mod bodies;
mod bridge;
mod exports;
mod inbound;
mod inspection;
mod log;
mod names;
mod outbound;
mod ports;
mod postings;
mod processes;
mod settings;
mod signals;

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use nearwire_program::note;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use parking_lot::{Mutex, MutexGuard};

use crate::bridge::Bridge;
use crate::ports::Ports;
use crate::settings::Settings;

/// How long a bridge that is told to stop goes on with what is on its way.
const LAST_EFFORT: Duration = Duration::from_secs(2);

/// Runs a bridge with this command line, until SIGINT or SIGTERM. It is public for the benchmark.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    match run(&nearwire_program::parse(arguments)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            note(format_args!("nearwire-bridge: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(settings: &Settings) -> Result<()> {
    log::start();
    let (configs, host) = (ports::configure(settings)?, settings.host()?);
    // Before any thread starts.
    let stops = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    stops.thread_block()?;
    let stops = SignalFd::with_flags(&stops, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    // Each process of another host takes four.
    nearwire_program::raise_descriptor_limit()?;

    let port_ids: Vec<_> = configs.iter().map(|_| fastrand::u64(..)).collect();
    let mut bridge = Bridge::open(settings, &host, port_ids.clone())?;
    let (intake, directory) = (bridge.intake.descriptor()?, bridge.directory.descriptor()?);
    let rendezvous = bridge.relay.domain().rendezvous().to_owned();
    let shared = Arc::new(Mutex::new(bridge));
    let weak = Arc::downgrade(&shared);
    // Frames are handled on Zenoh's threads, which spares each message a wake-up.
    let take = move |port, bytes: &[u8]| {
        if let Some(bridge) = weak.upgrade() {
            bridge.lock().take_frame(port, bytes);
        }
    };
    let ports = Ports::open(configs, &port_ids, take)?;
    note(format_args!("ready: the bridge of the host {host:?} at {rendezvous:?}, {ports}"));
    shared.lock().ports = ports;

    let (mut has_changes, mut stopping) = (true, None);
    loop {
        let mut bridge = shared.lock();
        let wake_at = bridge.step(has_changes);
        if stopping.is_some_and(|deadline| bridge.is_drained() || Instant::now() >= deadline) {
            bridge.leave();
            let ports = std::mem::take(&mut bridge.ports);
            // Closing waits for callbacks, which wait for the lock.
            drop(bridge);
            drop(ports);
            return Ok(());
        }
        MutexGuard::unlock_fair(bridge);
        let mut watched = [intake.as_fd(), directory.as_fd(), stops.as_fd()]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let wait = stopping
            .map_or(Duration::MAX, |_| LAST_EFFORT / 100)
            .min(wake_at.saturating_duration_since(Instant::now()));
        // It fails only with EINTR, after the process was stopped.
        let _ = ppoll(&mut watched, Some(wait.into()), None);
        has_changes = watched[1].any() == Some(true);
        if watched[2].any() == Some(true) && stops.read_signal()?.is_some() {
            stopping.get_or_insert_with(|| Instant::now() + LAST_EFFORT);
        }
    }
}
