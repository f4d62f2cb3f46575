//! The `nearwire` command, run as scripts and people run it.

mod blobs;
mod calls;
mod groups;
mod inspection;
mod journal;
mod messages;
mod namespaces;
mod output;
mod queues;
mod recording;
mod reports;
mod shell;
mod signals;
mod state;
mod types;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::thread;

use nearwire_tests::{LONG, Stage, assert_says, eventually};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

fn nearwire(stage: &Stage, arguments: &[&str]) -> Command {
    let mut command = stage.prepare(Command::new(env!("CARGO_BIN_EXE_nearwire")));
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The command, after a line of `sh` such as `ulimit -f 100`.
fn nearwire_after(stage: &Stage, setup: &str, arguments: &[&str]) -> Command {
    // Tests that run in a shell's background would otherwise pass on that SIGINT is ignored.
    let mut command = stage.prepare(Command::new("env"));
    command.args(["--default-signal", "sh"]);
    command.args(["-ec", &format!("{setup}; exec \"$@\""), "sh", env!("CARGO_BIN_EXE_nearwire")]);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// How a command ended.
#[derive(Debug)]
struct Outcome {
    /// The exit status, or the negated number of the signal that ended the command.
    status: i32,
    stdout: Vec<u8>,
    stderr: String,
}

impl Outcome {
    /// Asserts a quiet success, and gives the output.
    #[track_caller]
    fn succeeded(self) -> Vec<u8> {
        assert_eq!((self.status, &*self.stderr), (0, ""));
        self.stdout
    }

    #[track_caller]
    fn text(self) -> String {
        String::from_utf8(self.succeeded()).unwrap()
    }

    #[track_caller]
    fn objects(self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The messages that were printed as JSON, less the send time that each must have.
    #[track_caller]
    fn messages(self) -> Vec<Value> {
        let mut messages = self.objects();
        for message in &mut messages {
            let sent_ns = message.as_object_mut().unwrap().remove("sent_ns").unwrap();
            let sent =
                std::time::UNIX_EPOCH + std::time::Duration::from_nanos(sent_ns.as_u64().unwrap());
            assert!(sent.elapsed().unwrap() < 4 * LONG);
        }
        messages
    }

    /// Asserts a failure, with one line that holds each of the parts.
    #[track_caller]
    fn failed(&self, parts: &[&str]) {
        assert_eq!((self.status, self.stderr.lines().count()), (1, 1), "{self:?}");
        assert_says(&self.stderr, parts);
    }
}

/// A command that has been started.
struct Running {
    process: Child,
    stderr: BufReader<ChildStderr>,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let mut process = command.spawn().unwrap();
        Self { stderr: BufReader::new(process.stderr.take().unwrap()), process }
    }

    /// Waits for the line that says "ready", and gives it.
    #[track_caller]
    fn ready(&mut self) -> String {
        let mut line = String::new();
        self.stderr.read_line(&mut line).unwrap();
        assert_says(&line, &["ready"]);
        line
    }

    fn kill(mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id() as i32), signal).unwrap();
    }

    /// Gives it its input, and waits for its end.
    fn finish(mut self, input: &[u8]) -> Outcome {
        let mut stdin = self.process.stdin.take().unwrap();
        let output = thread::scope(|scope| {
            // It may refuse the input without reading all of it.
            scope.spawn(move || drop(stdin.write_all(input)));
            self.process.wait_with_output().unwrap()
        });
        let mut stderr = String::new();
        self.stderr.read_to_string(&mut stderr).unwrap();
        let status = output.status.code().unwrap_or_else(|| -output.status.signal().unwrap());
        Outcome { status, stdout: output.stdout, stderr }
    }
}

fn run(stage: &Stage, arguments: &[&str], input: &[u8]) -> Outcome {
    Running::start(&mut nearwire(stage, arguments)).finish(input)
}

#[track_caller]
fn start_ready(stage: &Stage, arguments: &[&str]) -> Running {
    let mut running = Running::start(&mut nearwire(stage, arguments));
    running.ready();
    running
}

/// As [`start_ready`], with an output that no one reads. Closing a pipe would not do, because a child that another test is
/// just starting may still have a copy of it.
#[track_caller]
fn start_unread(stage: &Stage, arguments: &[&str]) -> Running {
    let (output, _) = UnixStream::pair().unwrap();
    output.shutdown(Shutdown::Write).unwrap();
    let mut running = Running::start(nearwire(stage, arguments).stdout(OwnedFd::from(output)));
    running.ready();
    running
}
