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

use super::Paths;
use crate::clock;
use crate::payload::{Across, FRAME_BYTES, SMALL_BYTES};
use crate::protocol::{Order, Role, Sample};
use crate::side::Side;
use crate::systems::nearwire::{connect_in, serve_blobs};

struct Bridge {
    process: Child,
    log: BufReader<ChildStderr>,
}

impl Bridge {
    fn start(role: Role, rendezvous: &Path, endpoints: &[String]) -> Result<Self> {
        let (mut command, flag) = (
            Command::new(env::current_exe()?),
            if role == Role::Lead { "--listen" } else { "--connect" },
        );
        command.args(["--bridge", "--host", role.name(), "--dir"]).arg(rendezvous);
        let mut process = command
            .args(endpoints.iter().flat_map(|endpoint| [flag, endpoint]))
            .stderr(Stdio::piped())
            .spawn()?;
        Ok(Self { log: BufReader::new(process.stderr.take().expect("it is piped")), process })
    }

    fn wait_for(&mut self, word: &str) -> Result<()> {
        let mut said = String::new();
        while !said.contains(word) {
            ensure!(self.log.read_line(&mut said)? > 0, "the bridge has ended: {said}");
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

pub fn run(
    side: &mut Side,
    work: Across,
    endpoints: &[String],
    paths: Option<Paths>,
) -> Result<()> {
    let (role, own) = (side.setup.role, side.setup.folder.join(side.setup.role.name()));
    if let (Across::Names(count), Role::Follower) = (work, role) {
        side.meet()?;
        return side.obey(|_| learn_names(&own, endpoints, count));
    }
    let mut bridge = side.start_threads(|| Bridge::start(role, &own, endpoints))?;
    bridge.wait_for("ready")?;
    let domain =
        join(if work == Across::Beside { own.with_file_name(Role::Lead.name()) } else { own })?;
    if let Across::Names(count) = work {
        let system = System::builder().domain(&domain).threads(1).start()?;
        for number in 0..count {
            system.actor().name(format!("worker-{number}")).spawn_fn(|(): (), _| Ok(()))?;
        }
        side.meet()?;
        return side.obey(|_| Ok(Sample::default()));
    }
    connect_in(side, domain, |side, link, pool| match work {
        Across::Frames => serve_blobs::<FRAME_BYTES>(side, link, pool, Some(FRAME_BYTES)),
        Across::Failover => super::fail_over(side, link, paths, Duration::from_secs(2)),
        Across::Idle => side.obey(|order| {
            let Order::Across(length) = order else { bail!("an idle bridge takes no {order:?}") };
            let (start, before) = (Instant::now(), bridge.cpu_time()?);
            thread::sleep(length);
            Ok(Sample::of(
                (bridge.cpu_time()? - before).as_nanos() as f64 / start.elapsed().as_secs_f64(),
            ))
        }),
        _ => side.serve::<SMALL_BYTES>(link),
    })
}

/// Starts a host, and gives the time from its joining until it has the last name, for each name.
fn learn_names(rendezvous: &Path, endpoints: &[String], count: usize) -> Result<Sample> {
    let (domain, changes) = (join(rendezvous.into())?, Inotify::init(InitFlags::IN_CLOEXEC)?);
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
