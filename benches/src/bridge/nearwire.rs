//! nearwire, with a real bridge beside each side.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Result, bail, ensure};
use nearwire::Domain;
use nearwire::actor::System;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nix::unistd::Pid;

use super::{Network, failover};
use crate::os::clock;
use crate::payload::{FRAME_BYTES, SMALL_BYTES};
use crate::protocol::{Request, Role, Sample};
use crate::scenario::BridgeScenario;
use crate::side::Side;
use crate::systems::nearwire::{connect_in, serve_blobs};

/// How long the failover stream goes on after a path has gone silent.
const AFTER_SILENCE: Duration = Duration::from_secs(2);

/// A bridge process, which is killed when this is dropped.
struct Bridge {
    process: Child,
    log: BufReader<ChildStderr>,
}

impl Bridge {
    fn start(role: Role, rendezvous: &Path, endpoints: &[String]) -> Result<Self> {
        let flag = if role == Role::Lead { "--listen" } else { "--connect" };
        let mut command = Command::new(env::current_exe()?);
        command.args(["--bridge", "--host", role.name(), "--dir"]).arg(rendezvous);
        for endpoint in endpoints {
            command.args([flag, endpoint]);
        }
        let mut process = command.stderr(Stdio::piped()).spawn()?;
        let log = BufReader::new(process.stderr.take().expect("it is piped"));
        Ok(Self { process, log })
    }

    /// Reads the bridge's log until `word` appears in it.
    fn wait_for(&mut self, word: &str) -> Result<()> {
        let mut log = String::new();
        while !log.contains(word) {
            ensure!(self.log.read_line(&mut log)? > 0, "the bridge has ended: {log}");
        }
        Ok(())
    }

    fn cpu_time(&self) -> Result<Duration> {
        clock::cpu_time(Pid::from_raw(self.process.id().cast_signed()))
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn join(rendezvous: PathBuf) -> Result<Domain> {
    Ok(Domain::builder().rendezvous(rendezvous).name("bench").join()?)
}

pub fn run(side: &mut Side, scenario: BridgeScenario, network: Network) -> Result<()> {
    let role = side.setup.role;
    let Network { endpoints, proxies } = network;
    // A rendezvous of its own is what makes a side a host of its own.
    let rendezvous = side.setup.folder.join(role.name());
    if let (BridgeScenario::Names(count), Role::Follower) = (scenario, role) {
        side.wait_for_other_side()?;
        return side.serve_requests(|_| learn_names(&rendezvous, &endpoints, count));
    }
    let mut bridge = side.start_threads(|| Bridge::start(role, &rendezvous, &endpoints))?;
    bridge.wait_for("ready")?;
    let domain = match scenario {
        BridgeScenario::LocalRoundTrip => join(side.setup.folder.join(Role::Lead.name()))?,
        _ => join(rendezvous)?,
    };
    if let BridgeScenario::Names(count) = scenario {
        return hold_names(side, &domain, count);
    }
    connect_in(side, domain, |side, connection, pool| match scenario {
        BridgeScenario::Frames => {
            serve_blobs::<FRAME_BYTES>(side, connection, pool, Some(FRAME_BYTES))
        }
        BridgeScenario::Failover => failover::serve(side, connection, proxies, AFTER_SILENCE),
        BridgeScenario::Idle => side.serve_requests(|request| measure_idle(&bridge, request)),
        _ => side.serve::<SMALL_BYTES>(connection),
    })
}

/// The nanoseconds of CPU time that the bridge takes for each second of the pass.
fn measure_idle(bridge: &Bridge, request: Request) -> Result<Sample> {
    let Request::Bridge(length) = request else { bail!("an idle bridge takes no {request:?}") };
    let start = Instant::now();
    let before = bridge.cpu_time()?;
    thread::sleep(length);
    let used = bridge.cpu_time()? - before;
    Ok(Sample::of(used.as_nanos() as f64 / start.elapsed().as_secs_f64()))
}

/// Keeps so many named actors alive, for the other host to learn of.
fn hold_names(side: &mut Side, domain: &Domain, count: usize) -> Result<()> {
    let system = System::builder().domain(domain).threads(1).start()?;
    for number in 0..count {
        system.actor().name(format!("worker-{number}")).spawn_fn(|(): (), _| Ok(()))?;
    }
    side.wait_for_other_side()?;
    side.serve_requests(|_| Ok(Sample::default()))
}

/// Starts a new host, and times it from joining the other until its rendezvous has every name. The
/// figure is that time divided by `count`.
fn learn_names(rendezvous: &Path, endpoints: &[String], count: usize) -> Result<Sample> {
    let domain = join(rendezvous.into())?;
    let changes = Inotify::init(InitFlags::IN_CLOEXEC)?;
    changes.add_watch(rendezvous, AddWatchFlags::IN_MOVED_TO)?;
    let mut bridge = Bridge::start(Role::Follower, rendezvous, endpoints)?;
    bridge.wait_for("joined")?;
    // The bridge has a name itself.
    let (start, mut missing) = (Instant::now(), count + 1);
    while missing > 0 {
        thread::sleep(Duration::from_millis(1));
        let names = changes.read_events()?.into_iter().flat_map(|event| event.name);
        missing -= names.filter(|name| name.as_encoded_bytes().starts_with(b"name.")).count();
    }
    let cost = start.elapsed().as_nanos() as f64 / count as f64;
    ensure!(domain.workers()?.len() == count + 1, "some names have not come");
    drop((bridge, domain));
    fs::remove_dir_all(rendezvous)?;
    Ok(Sample::of(cost))
}
