use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{self, ChildStdout, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{Resources, eventually};

/// A process that plays a role. Dropping it kills it.
#[derive(Debug)]
pub struct Child {
    process: process::Child,
    lines: BufReader<ChildStdout>,
}

impl Child {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(process.stdout.take().unwrap()), process }
    }

    /// Its process id.
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id() as i32)
    }

    /// Waits for what it [says](crate::say) next.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.lines.read_line(&mut line).unwrap();
        assert_eq!(line.pop(), Some('\n'), "the child has ended");
        line
    }

    /// Asserts what it says next.
    #[track_caller]
    pub fn expect(&mut self, line: &str) {
        assert_eq!(self.line(), line);
    }

    /// Gives it a line to [`hear`](crate::hear).
    pub fn tell(&mut self, line: impl ToString) {
        let line = line.to_string() + "\n";
        self.process.stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
    }

    /// Asserts that it ends without a panic.
    #[track_caller]
    pub fn succeeds(mut self) {
        let stdin = self.process.stdin.take();
        let status = self.process.wait().unwrap();
        drop(stdin);
        assert!(status.success(), "the child ended with {status}");
    }

    /// Sends SIGKILL, and waits until it is gone.
    pub fn kill(self) {}

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Sends SIGSTOP, and waits until every thread has stopped.
    pub fn stop(&self) {
        self.signal(Signal::SIGSTOP);
        eventually("the child stops", || self.thread_states().all(|state| "Tt".contains(state)));
    }

    /// Sends SIGCONT.
    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Waits until all threads sleep at the same time.
    pub fn wait_until_asleep(&self) {
        // Threads are looked at one by one, so one could wake another in between, and go back to sleep.
        eventually("the child sleeps", || {
            let switches = self.context_switches();
            self.thread_states().all(|state| state == 'S') && self.context_switches() == switches
        });
    }

    /// What it holds now.
    pub fn resources(&self) -> Resources {
        Resources::of(self.pid())
    }

    fn thread_states(&self) -> impl Iterator<Item = char> + use<> {
        self.thread_files("stat").filter_map(|stat| stat.rsplit_once(") ")?.1.chars().next())
    }

    /// The lines in which the kernel counts how often each thread has left its CPU.
    fn context_switches(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for status in self.thread_files("status") {
            lines.extend(status.lines().filter(|line| line.contains("ctxt")).map(str::to_owned));
        }
        lines
    }

    /// The text of this file in each thread's folder of `/proc`.
    fn thread_files(&self, name: &'static str) -> impl Iterator<Item = String> + use<> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        threads.filter_map(move |thread| fs::read_to_string(thread.ok()?.path().join(name)).ok())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // A tracer may have reaped it, and then its id is no longer ours to use.
        if let Ok(None) = self.process.try_wait() {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}
