//! A rendezvous with its bridge.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::{Child, Command, ExitStatus};

use nearwire_tests::Stage;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::*;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_nearwire-bridge");

pub struct Host {
    bridge: Option<Child>,
    /// What starts its bridge.
    words: Vec<String>,
    pub stage: Stage,
}

/// A free port of loopback, on an address that no other test has.
pub fn endpoint() -> String {
    // Found on another address, since a child that is just starting keeps the listener open.
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    format!("tcp/127.{}.{}.{}:{port}", fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255))
}

/// The hosts `a` and `b`, which are joined.
pub fn pair() -> (Host, Host) {
    pair_with("", "")
}

pub fn pair_with(flags_of_a: &str, flags_of_b: &str) -> (Host, Host) {
    let endpoint = endpoint();
    let a = Host::start(&format!("--host a --listen {endpoint} {flags_of_a}"));
    let b = Host::start(&format!("--host b --connect {endpoint} {flags_of_b}"));
    a.says("joined the host \"b\"");
    b.says("joined the host \"a\"");
    (a, b)
}

impl Host {
    pub fn start(flags: &str) -> Self {
        Self::start_under("", flags)
    }

    /// `runner` is a command that runs another.
    pub fn start_under(runner: &str, flags: &str) -> Self {
        let words = runner.split_whitespace().chain([PROGRAM]).chain(flags.split_whitespace());
        let mut host =
            Self { bridge: None, words: words.map(String::from).collect(), stage: Stage::new() };
        host.restart();
        host
    }

    /// Kills any bridge, and starts one.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = self.stage.prepare(Command::new(&self.words[0]));
        let log = File::create(self.stage.folder().join("log")).unwrap();
        self.bridge = Some(command.args(&self.words[1..]).stderr(log).spawn().unwrap());
        self.says("ready");
    }

    pub fn kill(&mut self) {
        if let Some(mut bridge) = self.bridge.take() {
            let ended = bridge.try_wait().unwrap();
            let _ = bridge.kill().and_then(|()| bridge.wait());
            let log = self.log();
            eprintln!("{:?}:\n{log}", self.words);
            assert!(
                std::thread::panicking()
                    || ended.is_none_or(|it| it.success()) && !log.contains("panicked")
            );
        }
    }

    /// Until its bridge has ended by itself.
    pub fn wait(&mut self) -> ExitStatus {
        self.bridge.as_mut().unwrap().wait().unwrap()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.bridge.as_ref().unwrap().id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// A figure of its bridge's status, such as `RssAnon` in KiB or `Threads`.
    pub fn status(&self, key: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status
            .split_once(&format!("{key}:"))
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    }

    /// The inodes of its bridge's sockets.
    pub fn sockets(&self) -> Vec<String> {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap();
        descriptors
            .flat_map(|fd| fd.unwrap().path().read_link())
            .filter_map(|link| Some(link.to_str()?.strip_prefix("socket:[")?.replace(']', "")))
            .collect()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.stage.folder().join("log")).unwrap()
    }

    #[track_caller]
    pub fn says(&self, text: &str) {
        eventually(&format!("the bridge says {text:?}"), || self.log().contains(text));
    }

    pub fn domain_named(&self, name: &str) -> Domain {
        Domain::builder().rendezvous(self.stage.rendezvous()).name(name).join().unwrap()
    }

    pub fn domain(&self) -> Domain {
        self.domain_named(NET)
    }

    pub fn open(&self, name: &str) -> Worker {
        self.domain().worker(name).open().unwrap()
    }

    /// An unnamed worker, once it sees that name.
    pub fn open_for(&self, name: &str) -> Worker {
        let mut worker = self.domain().unnamed().open().unwrap();
        worker.wait_for(name, LONG).unwrap();
        worker
    }

    /// Until a message waits in a ring here.
    pub fn wait_for_mail(&self) {
        eventually("a message waits", || {
            self.domain().inspect(SHORT).unwrap().links.iter().any(|link| link.queued > 0)
        });
    }

    #[track_caller]
    pub fn has_alarm(&self, name: &str) -> String {
        let find = || {
            self.domain_named("local")
                .alarms()
                .unwrap()
                .into_iter()
                .find(|alarm| alarm.name == name)
        };
        eventually(&format!("{name} is raised"), || find().is_some());
        find().unwrap().comment
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.kill();
    }
}
