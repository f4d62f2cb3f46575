//! Starting a peer's server, and waiting for it.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::protocol::TIMEOUT;
use crate::side::Side;

/// Turns the daemon into its system's server. That keeps the process id and the signal at the
/// controller's death, so it is stopped and ended as any daemon is. Returns only with an error.
pub fn become_server(side: &mut Side, add_arguments: impl FnOnce(&mut Command)) -> Result<()> {
    let program = side.setup.system.server().context("the system has no server")?;
    let mut command = Command::new(program);
    add_arguments(&mut command);
    side.report_ready()?;
    Err(command.exec()).with_context(|| format!("starting {program}"))
}

/// Tries to connect until the server listens.
pub fn connect<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    // Sooner than the controller gives up, so that the cause is told.
    let deadline = Instant::now() + TIMEOUT / 2;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(10)),
            result => return result.context("connecting to the server"),
        }
    }
}
