//! The time from `kill -9` of a sleeping process to the wake-up of one that watches it.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nearwire::{Domain, Error, Wait};

use crate::os::cpus::pin_to;
use crate::protocol::{Sample, Setup, TIMEOUT};
use crate::statistics::{buckets, new_histogram};

/// Enough for the victim's threads to fall asleep.
const SETTLING_TIME: Duration = Duration::from_millis(1);

/// The `main` of the process that is killed. It opens a worker unless `rendezvous` is empty, says
/// on standard output that it is ready, and sleeps until it is killed or its standard input closes.
pub fn run_victim(rendezvous: &str) -> Result<()> {
    let _worker = match rendezvous {
        "" => None,
        _ => Some(Domain::builder().rendezvous(rendezvous).join()?.worker("victim").open()?),
    };
    io::stdout().write_all(b"\n")?;
    Ok(io::stdin().read_exact(&mut [0])?)
}

/// Starts a victim on the follower's CPU and waits until it is ready. Returns it with a socket
/// whose other end only the victim holds.
fn start_victim(setup: &Setup, rendezvous: &std::path::Path) -> Result<(Child, UnixStream)> {
    let (mut socket, other) = UnixStream::pair()?;
    pin_to(&[setup.cpus.follower])?;
    let mut command = Command::new(std::env::current_exe()?);
    let victim = command
        .arg("--victim")
        .arg(rendezvous)
        .stdin(OwnedFd::from(other.try_clone()?))
        .stdout(OwnedFd::from(other))
        .spawn()?;
    // The command holds copies of the victim's end, which would keep the socket open after the
    // kill.
    drop(command);
    pin_to(&[setup.cpus.lead])?;
    socket.read_exact(&mut [0])?;
    Ok((victim, socket))
}

fn time_kill(victim: &mut Child, wait_for_notice: impl FnOnce() -> Result<()>) -> Result<Duration> {
    std::thread::sleep(SETTLING_TIME);
    let start = Instant::now();
    victim.kill()?;
    wait_for_notice()?;
    let time = start.elapsed();
    victim.wait()?;
    Ok(time)
}

/// Times a kill for every 2 ms of `length`. The figure is the 99th percentile.
fn sample_kills(length: Duration, mut kill: impl FnMut() -> Result<Duration>) -> Result<Sample> {
    let mut latencies = new_histogram();
    for _ in 0..=length.as_millis() / 2 {
        latencies.saturating_record(kill()?.as_nanos() as u64);
    }
    Ok(Sample {
        latencies: buckets(&latencies),
        ..Sample::of(latencies.value_at_quantile(0.99) as f64)
    })
}

/// The floor: the time until a bare socket to the victim reads as closed.
pub fn measure_socket(setup: &Setup, length: Duration) -> Result<Sample> {
    sample_kills(length, || {
        let (mut victim, mut socket) = start_victim(setup, "".as_ref())?;
        time_kill(&mut victim, || Ok(socket.read_to_end(&mut Vec::new()).map(drop)?))
    })
}

/// The time until a sleeping worker that monitors the victim's worker is told of its end.
pub fn measure_monitor(setup: &Setup, domain: &Domain, length: Duration) -> Result<Sample> {
    let mut monitor = domain.unnamed().wait(Wait::Sleep).open()?;
    sample_kills(length, || {
        let (mut victim, _socket) = start_victim(setup, domain.rendezvous())?;
        monitor.monitor("victim")?;
        time_kill(&mut victim, || {
            ensure!(
                matches!(monitor.recv_timeout(TIMEOUT), Err(Error::Ending(_))),
                "no notice came"
            );
            Ok(())
        })
    })
}
