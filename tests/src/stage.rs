use std::io::{Write, stderr};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use nearwire::{Domain, Worker};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::{Child, LONG, role};

/// One test's folder and rendezvous. Make it first, so that it is dropped last.
///
/// If it lives for minutes the test is taken to hang, and all tests are aborted.
#[derive(Debug)]
pub struct Stage {
    folder: TempDir,
    _watchdog: mpsc::Sender<()>,
}

impl Stage {
    /// A stage whose rendezvous does not exist yet.
    #[expect(clippy::new_without_default, reason = "it starts a thread")]
    pub fn new() -> Self {
        let (watchdog, dropped) = mpsc::channel();
        let test = thread::current().name().unwrap_or_default().to_owned();
        thread::spawn(move || {
            if dropped.recv_timeout(4 * LONG) == Err(RecvTimeoutError::Timeout) {
                let _ = writeln!(stderr(), "{test} hangs");
                process::abort();
            }
        });
        Self { folder: tempfile::tempdir().unwrap(), _watchdog: watchdog }
    }

    /// A folder for any other files. The rendezvous is in it.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The rendezvous.
    pub fn rendezvous(&self) -> PathBuf {
        self.folder().join("rendezvous")
    }

    /// The names of what processes have in the rendezvous, each for itself.
    pub fn entries(&self) -> Vec<String> {
        self.files().into_iter().filter(|name| name != "generation").collect()
    }

    /// The names of all that the rendezvous holds.
    pub fn files(&self) -> Vec<String> {
        let entries = self.rendezvous().read_dir().unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    /// The default domain, for the test's own process.
    pub fn domain(&self) -> Domain {
        Domain::builder().rendezvous(self.rendezvous()).name("local").join().unwrap()
    }

    /// Opens a worker with no option set, in the test's own process.
    pub fn open(&self, name: &str) -> Worker {
        self.domain().worker(name).open().unwrap()
    }

    /// Plays a role in a new process.
    pub fn spawn(&self, role: fn()) -> Child {
        self.spawn_with("", role)
    }

    /// Plays a role that has an [`argument`](crate::argument).
    pub fn spawn_with(&self, argument: impl ToString, role: fn()) -> Child {
        Child::spawn(self.prepare(role::command(role)).arg(argument.to_string()))
    }

    /// Plays a role, and waits until it says "ready".
    #[track_caller]
    pub fn spawn_ready(&self, role: fn()) -> Child {
        let mut child = self.spawn(role);
        child.expect("ready");
        child
    }

    /// Has a command use this rendezvous, and end with the test's thread.
    pub fn prepare(&self, mut command: Command) -> Command {
        command.env("NEARWIRE_DIR", self.rendezvous()).env_remove("NEARWIRE_DOMAIN");
        // SAFETY: the closure makes one system call, and does not allocate.
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
        command
    }
}
