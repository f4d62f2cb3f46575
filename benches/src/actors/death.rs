//! The time from `kill -9` of a sleeping process to the wake-up of one that watches it.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nearwire::{Domain, Error, Wait};

use crate::cpus::confine;
use crate::protocol::{PATIENCE, Sample, Setup};
use crate::side::{buckets, histogram};

/// Enough for the victim's threads to fall asleep.
const SETTLING: Duration = Duration::from_millis(1);

/// Says that it is ready on standard output, and sleeps until it is killed or that input closes.
pub fn be_victim(rendezvous: &str) -> Result<()> {
    let open = || Domain::builder().rendezvous(rendezvous).join()?.worker("victim").open();
    let _worker = (!rendezvous.is_empty()).then(open).transpose()?;
    io::stdout().write_all(b"\n")?;
    Ok(io::stdin().read_exact(&mut [0])?)
}

/// Starts a victim on the follower's CPU, and gives its socket.
fn start_victim(setup: &Setup, rendezvous: &std::path::Path) -> Result<(Child, UnixStream)> {
    let (mut socket, other) = UnixStream::pair()?;
    confine(&[setup.cpus.follower])?;
    let mut command = Command::new(std::env::current_exe()?);
    let victim = command
        .arg("--victim")
        .arg(rendezvous)
        .stdin(OwnedFd::from(other.try_clone()?))
        .stdout(OwnedFd::from(other))
        .spawn()?;
    drop(command);
    confine(&[setup.cpus.lead])?;
    socket.read_exact(&mut [0])?;
    Ok((victim, socket))
}

fn time_kill(victim: &mut Child, hear: impl FnOnce() -> Result<()>) -> Result<Duration> {
    std::thread::sleep(SETTLING);
    let start = Instant::now();
    victim.kill()?;
    hear()?;
    let time = start.elapsed();
    victim.wait()?;
    Ok(time)
}

fn sample(length: Duration, mut kill: impl FnMut() -> Result<Duration>) -> Result<Sample> {
    let mut latencies = histogram();
    for _ in 0..=length.as_millis() / 2 {
        latencies.saturating_record(kill()?.as_nanos() as u64);
    }
    Ok(Sample {
        latencies: buckets(&latencies),
        ..Sample::of(latencies.value_at_quantile(0.99) as f64)
    })
}

pub fn of_socket(setup: &Setup, length: Duration) -> Result<Sample> {
    sample(length, || {
        let (mut victim, mut socket) = start_victim(setup, "".as_ref())?;
        time_kill(&mut victim, || Ok(socket.read_to_end(&mut Vec::new()).map(drop)?))
    })
}

pub fn of_worker(setup: &Setup, domain: &Domain, length: Duration) -> Result<Sample> {
    let mut monitor = domain.unnamed().wait(Wait::Sleep).open()?;
    sample(length, || {
        let (mut victim, _socket) = start_victim(setup, domain.rendezvous())?;
        monitor.monitor("victim")?;
        time_kill(&mut victim, || {
            ensure!(
                matches!(monitor.recv_timeout(PATIENCE), Err(Error::Ending(_))),
                "no notice came"
            );
            Ok(())
        })
    })
}
