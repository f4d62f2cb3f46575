//! SIGTERM and SIGINT. `namespaces` runs the same cases on the first process of a container.

use std::fs::{self, File};
use std::time::Duration;

use nearwire::{Error, Reason, Worker};
use nix::sys::termios::tcgetattr;

use crate::*;

/// How the commands of a case are run.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Ordinary,
    /// As PID 1, for which the kernel drops each signal that has only its default action.
    Container,
}

impl Place {
    fn command(self, stage: &Stage, line: &str) -> Command {
        let setup = match self {
            Self::Ordinary => "true",
            Self::Container => "set -- unshare --pid --kill-child \"$@\"",
        };
        nearwire_after(stage, setup, &Vec::from_iter(line.split(' ')))
    }

    fn start(self, stage: &Stage, line: &str) -> Running {
        Running::start(&mut self.command(stage, line))
    }

    fn pid(self, running: &Running) -> Pid {
        let pid = running.process.id();
        let Self::Container = self else { return Pid::from_raw(pid as i32) };
        let mut child = None;
        eventually("the container has started", || {
            let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
            child = children.trim().parse().ok();
            child.is_some()
        });
        Pid::from_raw(child.unwrap())
    }

    /// Signals a command, and waits for its end while its input stays open and its output unread.
    fn stop(self, mut running: Running, signal: Signal) -> Outcome {
        kill(self.pid(&running), signal).unwrap();
        eventually("it has ended", || running.process.try_wait().unwrap().is_some());
        running.finish(b"")
    }

    /// The status of a command whose work a signal has left undone.
    fn undone(self, signal: Signal) -> i32 {
        match self {
            Self::Ordinary => -(signal as i32),
            Self::Container => 128 + signal as i32,
        }
    }
}

fn monitor(stage: &Stage, name: &str) -> Worker {
    let mut watcher = stage.domain().unnamed().open().unwrap();
    let target = watcher.wait_for(name, LONG).unwrap();
    watcher.monitor(&target).unwrap();
    // A process answers a look after the monitor that came before it.
    watcher.domain().inspect(LONG).unwrap();
    watcher
}

#[track_caller]
fn assert_ended_in_order(mut watcher: Worker) {
    match watcher.recv_timeout(LONG).map(drop) {
        Err(Error::Ending(ending))
            if matches!(ending.reason, Reason::Normal | Reason::Shutdown) => {}
        other => panic!("{other:?}"),
    }
}

pub(crate) fn services_end_in_order(place: Place) {
    let stage = Stage::new();
    let broker = start_ready(&stage, &["broker"]);
    let named = ["recv me", "echo me", "broker me"];
    let unnamed = [
        "sub news",
        "state watch",
        "alarms --watch",
        "metrics --listen 127.0.0.1:0",
        "record /dev/null news",
    ];
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        for line in named.into_iter().chain(unnamed) {
            let mut running = place.start(&stage, line);
            running.ready();
            let watcher = named.contains(&line).then(|| monitor(&stage, "me"));
            let outcome = place.stop(running, signal);
            assert_eq!(outcome.status, 0, "{line}: {outcome:?}");
            watcher.into_iter().for_each(assert_ended_in_order);
        }
    }
    broker.kill();
}

pub(crate) fn waits_end_in_order(place: Place) {
    let stage = Stage::new();
    let (_deaf, slow) = (stage.open("deaf"), stage.folder().join("slow.mcap"));
    let mut writer = mcap::Writer::new(File::create(&slow).unwrap()).unwrap();
    let channel_id = writer.add_channel(0, "news", "", &Default::default()).unwrap();
    for log_time in [0, Duration::from_hours(1).as_nanos() as u64] {
        let header =
            mcap::records::MessageHeader { channel_id, sequence: 0, log_time, publish_time: 0 };
        writer.write_to_known_channel(&header, b"").unwrap();
    }
    drop(writer);
    let many_lines = "\n".repeat(20_000);
    for (line, input) in [
        ("send deaf --from me", "half of a message"),
        ("send deaf --from me --lines", "half of a line"),
        ("send deaf --from me --lines", &many_lines),
        ("send nobody x --from me --wait 1h", ""),
        ("pub news x --from me --subscribers 1", ""),
        ("recv me --count 1", ""),
        ("replay /dev/stdin --from me", ""),
        (&format!("replay {} --from me", slow.display()), ""),
        ("shell me", ""),
        ("shell me", "sleep 1h\n"),
    ] {
        let mut running = place.start(&stage, line);
        running.process.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
        let watcher = monitor(&stage, "me");
        let outcome = place.stop(running, Signal::SIGTERM);
        assert_eq!(outcome.status, place.undone(Signal::SIGTERM), "{line}: {outcome:?}");
        assert_ended_in_order(watcher);
    }

    let pipe = stage.folder().join("pipe");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let record = format!("record {} news", pipe.display());
    for line in ["call deaf x --timeout 1h", "monitor deaf", "state set topic", &record, "demo"] {
        let running = place.start(&stage, line);
        let threads = format!("/proc/{}/task", place.pid(&running));
        eventually("it has a thread for signals", || fs::read_dir(&threads).unwrap().count() > 1);
        let outcome = place.stop(running, Signal::SIGINT);
        assert_eq!(outcome.status, place.undone(Signal::SIGINT), "{line}: {outcome:?}");
    }
}

pub(crate) fn a_full_pipe_is_given_up(place: Place) {
    let stage = Stage::new();
    let lines = ["recv me", "sub news", "record /dev/stdout news"];
    let mut all = lines.map(|line| place.start(&stage, line));
    all.iter_mut().for_each(|running| _ = running.ready());
    let (watcher, mut source, large) =
        (monitor(&stage, "me"), stage.open("source"), vec![0; 2 << 20]);
    source.send("me", "", &large).unwrap();
    source.publisher("news").open().unwrap().publish("", &large).unwrap();
    thread::scope(|scope| {
        for running in all {
            scope.spawn(move || place.stop(running, Signal::SIGTERM).failed(&["nothing reads"]));
        }
    });
    assert_ended_in_order(watcher);
}

pub(crate) fn the_terminal_is_given_back(place: Place) {
    let stage = Stage::new();
    for line in ["top", "shell"] {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let (before, mut command) =
            (tcgetattr(&terminal.slave).unwrap(), place.command(&stage, line));
        command.env("TERM", "xterm").env("XDG_STATE_HOME", stage.folder());
        command
            .stdin(terminal.slave.try_clone().unwrap())
            .stdout(terminal.slave.try_clone().unwrap());
        let mut running = Running::start(&mut command);
        eventually("it reads keys", || tcgetattr(&terminal.slave).unwrap() != before);
        kill(place.pid(&running), Signal::SIGTERM).unwrap();
        assert_eq!(running.process.wait().unwrap().code(), Some(0), "{line}");
        assert_eq!(tcgetattr(&terminal.slave).unwrap(), before, "{line}");
    }
}

#[test]
fn a_signal_ends_a_command_that_runs_until_then_with_success() {
    services_end_in_order(Place::Ordinary);
}

#[test]
fn a_signal_ends_each_wait_and_the_status_says_that_work_is_undone() {
    waits_end_in_order(Place::Ordinary);
}

#[test]
fn a_signal_ends_a_command_whose_output_is_not_read() {
    a_full_pipe_is_given_up(Place::Ordinary);
}

#[test]
fn a_signal_leaves_the_terminal_as_it_was() {
    the_terminal_is_given_back(Place::Ordinary);
}

#[test]
fn what_was_sent_before_a_signal_is_printed() {
    let stage = Stage::new();
    for (receiver, sender) in [("recv", "send"), ("sub", "pub")] {
        let running = start_ready(&stage, &[receiver, "news"]);
        running.signal(Signal::SIGSTOP);
        run(&stage, &[sender, "news", "--lines"], b"1\n2\n3\n").succeeded();
        running.signal(Signal::SIGTERM);
        running.signal(Signal::SIGCONT);
        assert_eq!(running.finish(b"").text(), "1\n2\n3\n");
    }
}
