//! Extends nearwire's addresses across hosts.
//!
//! `bridge` hands each event to one of these parts. A part keeps its own state, and borrows the others that it needs.
//! Each row uses only rows below it.
//!
//! | Part | Job |
//! |---|---|
//! | `signals`, `syncs`, `inspection` | what processes ask of each other, beside messages |
//! | `outbound`, `inbound` | each ring to another host, as a *flow* of items in the stream to that host |
//! | `bodies`, `shares` | the blobs and large payloads of those flows, and how much may wait for each receiver |
//! | `registry` | keeping the names and postings of all hosts in step |
//! | `local`: `processes`, `exports` | this host's processes and stand-ins, and what other hosts may see of it |
//! | `common`: `hosts`, `alarms`, `schedule` | telling other hosts, raising alarms, and asking to be polled |
//! | `memory` | how the bridge's memory is divided |
//!
//! The streams are `nearwire-protocol`'s, and their frames cross by `ports`, which is Zenoh.

#![forbid(unsafe_code)]

mod alarms;
mod bodies;
mod bridge;
mod common;
mod encoding;
mod endpoints;
mod exports;
mod hosts;
mod inbound;
mod inspection;
mod local;
mod log;
mod memory;
mod outbound;
mod ports;
mod processes;
mod recent;
mod registry;
mod schedule;
mod settings;
mod shares;
mod signals;
mod syncs;
mod users;
mod violation;
mod zenoh_file;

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
    // The signals are blocked before any thread starts, so that every thread inherits that. It comes before all that
    // takes time, because the first process of a container loses a signal that it neither blocks nor handles.
    let stops = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    stops.thread_block()?;
    let stops = SignalFd::with_flags(&stops, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let endpoints = endpoints::configure(settings)?;
    let host = settings.host()?;
    if !settings.any_user {
        users::admit_only_own();
    }
    // Each process of another host takes four descriptors.
    nearwire_program::raise_descriptor_limit()?;

    let port_ids: Vec<_> = endpoints.iter().map(|_| fastrand::u64(..)).collect();
    let bridge = Bridge::open(settings, &host, port_ids.clone())?;
    let (intake, directory) = bridge.descriptors()?;
    let rendezvous = bridge.rendezvous().to_owned();
    let shared = Arc::new(Mutex::new(bridge));
    let weak = Arc::downgrade(&shared);
    // Frames are handled on Zenoh's threads, which spares each message a wake-up.
    let take = move |port, bytes: &[u8]| {
        if let Some(bridge) = weak.upgrade() {
            bridge.lock().take_frame(port, bytes);
        }
    };
    let ports = Ports::open(endpoints, &port_ids, take)?;
    note(format_args!("ready: the bridge of the host {host:?} at {rendezvous:?}, {ports}"));
    shared.lock().set_ports(ports);

    let mut has_changes = true;
    let mut stop_by = None;
    loop {
        let mut bridge = shared.lock();
        let wake_at = bridge.step(has_changes);
        if stop_by.is_some_and(|deadline| bridge.is_drained() || Instant::now() >= deadline) {
            let ports = bridge.leave();
            // Closing the ports waits for callbacks, which wait for the lock.
            drop(bridge);
            drop(ports);
            return Ok(());
        }
        MutexGuard::unlock_fair(bridge);
        let mut watched = [intake.as_fd(), directory.as_fd(), stops.as_fd()]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let mut wait = wake_at.saturating_duration_since(Instant::now());
        if stop_by.is_some() {
            wait = wait.min(LAST_EFFORT / 100);
        }
        // The poll fails only with EINTR, after the process was stopped.
        let _ = ppoll(&mut watched, Some(wait.into()), None);
        let [_, directory_is_ready, stops_are_ready] = watched.map(|fd| fd.any() == Some(true));
        has_changes = directory_is_ready;
        if stops_are_ready && stops.read_signal()?.is_some() {
            stop_by.get_or_insert_with(|| Instant::now() + LAST_EFFORT);
        }
    }
}
