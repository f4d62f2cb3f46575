//! The processes of a run, and the blows that they take.

use std::fmt;
use std::fs::File;
use std::io::PipeWriter;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::ValueEnum;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::fact::{Fact, Life};
use crate::level::HEAP_FILE;
use crate::player::{Fault, HOSTS, SLOTS};

pub const UNREACHABLE_AFTER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Bridge,
    Broker,
    /// It runs a journal, and brokers that have stores.
    Keeper,
    /// A player that is never killed, so that what it leaks adds up.
    Survivor,
    Player,
}

#[derive(Debug)]
pub struct Member {
    pub part: Part,
    /// A player's name has it. Its host is this, modulo the hosts.
    pub slot: usize,
    life: Life,
    process: Option<Child>,
    stopped_until: Option<Instant>,
}

impl Member {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.as_ref().expect("it has started").id().cast_signed())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.process.iter_mut().for_each(|it| _ = it.kill().and_then(|()| it.wait()));
    }
}

pub struct Cast {
    pub members: Vec<Member>,
    folder: PathBuf,
    pipe: PipeWriter,
    endpoint: String,
    seed: u64,
    rest: u32,
    plant: Option<Fault>,
    lives: Life,
    pub kills: u32,
    bridge_kills: u32,
    keeper_kills: u32,
    stops: u32,
    pub calms: u32,
}

impl Cast {
    pub fn start(
        folder: &Path,
        pipe: PipeWriter,
        seed: u64,
        rest: u32,
        plant: Option<Fault>,
    ) -> Result<Self> {
        // An address of its own, so that no one takes the port while the bridge is dead.
        let address = format!("127.{}.{}.1:0", fastrand::u8(1..), fastrand::u8(..));
        let endpoint = format!("tcp/{}", TcpListener::bind(address)?.local_addr()?);
        let parts = [Part::Bridge, Part::Broker, Part::Survivor, Part::Keeper].into_iter();
        let members = (parts.flat_map(|part| (0..HOSTS).map(move |slot| (part, slot))))
            .chain((HOSTS..SLOTS).map(|slot| (Part::Player, slot)))
            .map(|(part, slot)| Member { part, slot, life: 0, process: None, stopped_until: None });
        let (members, folder) = (members.collect(), folder.into());
        let (lives, kills, bridge_kills, keeper_kills, stops, calms) = Default::default();
        let mut cast = Self {
            members,
            folder,
            pipe,
            endpoint,
            seed,
            rest,
            plant,
            lives,
            kills,
            bridge_kills,
            keeper_kills,
            stops,
            calms,
        };
        (0..cast.members.len()).try_for_each(|place| cast.launch(place))?;
        Ok(cast)
    }

    pub fn rendezvous(&self, host: usize) -> PathBuf {
        self.folder.join(format!("host-{host}"))
    }

    pub fn heap_file(&self, Member { part, slot, .. }: &Member) -> PathBuf {
        self.folder.join(format!("{part:?}-{slot}.heap"))
    }

    fn launch(&mut self, place: usize) -> Result<()> {
        self.lives += 1;
        let (Member { part, slot, .. }, life) = (&self.members[place], self.lives);
        let (host, mut command) = (slot % HOSTS, Command::new("/proc/self/exe"));
        if *part == Part::Bridge {
            let how = if host == 0 { "--listen" } else { "--connect" };
            command.args(["bridge", "--host", &format!("host-{host}"), how, &self.endpoint]);
            command.arg(format!("--unreachable-after={UNREACHABLE_AFTER:?}"));
        } else {
            command.arg("player").args(
                [*slot as u64, life.into(), self.seed, self.rest.into()].map(|it| it.to_string()),
            );
        }
        if *part == Part::Broker {
            command.arg("--broker");
        } else if *part == Part::Keeper {
            command.arg("--keep").arg(&self.folder);
        } else if *part != Part::Bridge {
            Fact::Starting { life, host }.write(&self.pipe);
            let plant = self.plant.filter(|_| *slot == 0).and_then(|it| it.to_possible_value());
            command.args(plant.map(|fault| format!("--plant={}", fault.get_name())));
        }
        let log = self.folder.join(format!("{part:?}-{slot}.log"));
        command.env("NEARWIRE_DIR", self.rendezvous(host)).env("NEARWIRE_DOMAIN", "chaos");
        command.env(HEAP_FILE, self.heap_file(&self.members[place]));
        command.stdout(self.pipe.try_clone()?);
        command.stderr(File::options().create(true).append(true).open(log)?);
        let member = &mut self.members[place];
        (member.life, member.process, member.stopped_until) = (life, Some(command.spawn()?), None);
        Ok(())
    }

    pub fn choose(&self, part: Part, random: &mut fastrand::Rng) -> usize {
        let places = (0..self.members.len()).filter(|&place| self.members[place].part == part);
        random.choice(Vec::from_iter(places)).expect("each part is played")
    }

    pub fn check_all_live(&mut self) -> Result<()> {
        for Member { part, slot, process, .. } in &mut self.members {
            if let Some(status) = process.as_mut().expect("it has started").try_wait()? {
                bail!("crash: {part:?} {slot} has ended by itself, with {status}");
            }
        }
        Ok(())
    }

    fn kill(&mut self, place: usize) -> Result<()> {
        let member = &mut self.members[place];
        let fact =
            if member.part == Part::Bridge { Fact::Outage } else { Fact::Killing(member.life) };
        fact.write(&self.pipe);
        let process = member.process.as_mut().expect("it has started");
        Ok(process.kill().and_then(|()| process.wait()).map(drop)?)
    }

    pub fn kill_and_restart(&mut self, place: usize) -> Result<()> {
        self.check_all_live()?;
        self.kills += 1;
        self.bridge_kills += u32::from(self.members[place].part == Part::Bridge);
        self.keeper_kills += u32::from(self.members[place].part == Part::Keeper);
        self.kill(place).and_then(|()| self.launch(place))
    }

    pub fn stop(&mut self, place: usize, length: Duration) -> Result<()> {
        let member = &mut self.members[place];
        if member.stopped_until.is_none() {
            if length >= UNREACHABLE_AFTER {
                Fact::Outage.write(&self.pipe);
            }
            kill(member.pid(), Signal::SIGSTOP)?;
            (member.stopped_until, self.stops) = (Some(Instant::now() + length), self.stops + 1);
        }
        Ok(())
    }

    pub fn resume_due(&mut self, now: Instant) -> Result<()> {
        for member in &mut self.members {
            if member.stopped_until.take_if(|until| *until <= now).is_some() {
                kill(member.pid(), Signal::SIGCONT)?;
            }
        }
        Ok(())
    }

    /// Does something while only bridges, brokers, keepers and survivors run.
    pub fn without_players<T>(&mut self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let places = 0..self.members.len();
        let places =
            Vec::from_iter(places.filter(|&place| self.members[place].part == Part::Player));
        places.iter().try_for_each(|&place| self.kill(place))?;
        let outcome = work(self)?;
        places.into_iter().try_for_each(|place| self.launch(place)).map(|()| outcome)
    }

    pub fn begin_calm(&mut self) -> Result<()> {
        self.resume_due(Instant::now() + Duration::from_secs(3600))?;
        self.calms += 1;
        Fact::Calm.write(&self.pipe);
        Ok(())
    }
}

impl fmt::Display for Cast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kills, bridge_kills, keeper_kills, stops, .. } = self;
        write!(
            f,
            "{kills} kills ({bridge_kills} of bridges, {keeper_kills} of keepers), {stops} stops"
        )
    }
}
