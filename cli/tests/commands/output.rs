//! Output that goes to a terminal, to a file, or nowhere.

use std::fs::{self, File};

use nearwire::{Severity, WhenFull};
use nix::pty::openpty;
use nix::sys::wait::{WaitPidFlag, waitpid};

use crate::*;

/// Starts a command that prints to a terminal, and suspends it once it is ready. Gives what the terminal shows.
fn suspended_on_terminal(stage: &Stage, arguments: &[&str]) -> (Running, BufReader<File>) {
    let terminal = openpty(None, None).unwrap();
    let mut viewer = Running::start(nearwire(stage, arguments).stdout(terminal.slave));
    viewer.ready();
    viewer.signal(Signal::SIGSTOP);
    waitpid(Pid::from_raw(viewer.process.id() as i32), Some(WaitPidFlag::WUNTRACED)).unwrap();
    (viewer, BufReader::new(File::from(terminal.master)))
}

#[test]
fn a_suspended_subscriber_on_a_terminal_holds_up_no_publisher_and_shows_its_loss() {
    let stage = Stage::new();
    let (viewer, screen) = suspended_on_terminal(&stage, &["sub", "news", "--count", "1024"]);
    let lines: String = (0..20_000).map(|number| format!("{number}\n")).collect();
    run(&stage, &["pub", "news", "--lines"], lines.as_bytes()).succeeded();
    viewer.signal(Signal::SIGCONT);
    let shown = screen.lines().take(1024).map(|line| line.unwrap().parse::<u32>().unwrap());
    assert!(shown.eq(20_000 - 1024..20_000));
    assert_says(viewer.finish(b"").stderr, &["missed 18976 messages"]);
}

#[test]
fn a_subscriber_on_a_terminal_is_lossless_if_it_says_so_or_saves_blobs() {
    let stage = Stage::new();
    for flags in [&["--lossless"][..], &["--save-blobs", stage.folder().to_str().unwrap()]] {
        let (viewer, _screen) = suspended_on_terminal(&stage, &[&["sub", "news"], flags].concat());
        let mut news =
            stage.open("desk").publisher("news").when_full(WhenFull::Fail).open().unwrap();
        let refusal = (0..20_000).find_map(|_| news.publish("", b"").err());
        assert!(matches!(refusal, Some(nearwire::Error::Full { .. })), "{refusal:?}");
        viewer.kill();
    }
}

#[test]
fn suspended_watches_hold_up_no_writer_of_state_or_alarms() {
    let stage = Stage::new();
    let broker = start_ready(&stage, &["broker", "--backlog", "1MiB"]);
    let viewers =
        [["state", "watch"], ["alarms", "--watch"]].map(|it| suspended_on_terminal(&stage, &it));
    let client = nearwire::state::Client::builder().domain(&stage.domain()).broker("broker");
    let (client, mut pump) = (client.start().unwrap(), stage.open("pump"));
    for number in 0..300 {
        client.set(b"topic", &[number as u8; 16 << 10], LONG).unwrap();
        pump.outbox().raise_alarm("hot", Severity::Error, &number.to_string()).unwrap();
    }
    assert_eq!(run(&stage, &["state", "get", "topic"], b"").succeeded()[0], 299_u32 as u8);
    viewers.into_iter().for_each(|(viewer, _screen)| viewer.kill());
    broker.kill();
}

#[test]
fn a_warning_has_no_colour_codes() {
    let stage = Stage::new();
    let mut writer = mcap::Writer::new(std::io::Cursor::new(Vec::new())).unwrap();
    writer.add_channel(0, "no@group@at all", "", &Default::default()).unwrap();
    writer.finish().unwrap();
    let outcome = run(&stage, &["replay", "/dev/stdin"], writer.into_inner().get_ref());
    assert!(outcome.stderr.contains("WARN") && !outcome.stderr.contains('\x1b'), "{outcome:?}");
}

#[test]
fn a_command_fails_if_its_output_cannot_be_written() {
    let stage = Stage::new();
    let others = [["echo", "echo"], ["broker", "broker"]].map(|it| start_ready(&stage, &it));
    run(&stage, &["state", "set", "speed", "1"], b"").succeeded();
    let mut pump = stage.open("pump");
    pump.outbox().raise_alarm("hot", Severity::Error, "").unwrap();
    let commands = "--help,--version,--completions bash,topology,doctor,ls,graph,metrics,alarms,alarms --watch,\
        call echo x,monitor nobody,state get speed,state list,state watch,shell me";
    for command in commands.split(',') {
        let arguments = Vec::from_iter(command.split(' '));
        let mut full = nearwire_after(&stage, "exec >/dev/full", &arguments);
        let outcome = Running::start(&mut full).finish(b"send me hello\nwait\n");
        assert_eq!(outcome.status, 1, "{command}: {outcome:?}");
        assert_says(outcome.stderr, &["standard output", "No space left"]);
    }
    let mut read_only = nearwire_after(&stage, "exec 1</dev/null", &["topology"]);
    Running::start(&mut read_only).finish(b"").failed(&["standard output"]);
    others.into_iter().for_each(Running::kill);
}

#[test]
fn pub_fails_if_it_has_left_a_subscriber_out() {
    let stage = Stage::new();
    let subscriber = stage.open("subscriber");
    subscriber.subscribe("news").unwrap();
    let mut limited = nearwire_after(&stage, "ulimit -f 100", &["pub", "news", "text"]);
    let outcome = Running::start(&mut limited).finish(b"");
    assert_eq!(outcome.status, 1);
    assert_says(&outcome.stderr, &["ulimit -f", "subscribers missed messages (1)"]);
}

#[test]
fn the_limit_on_a_files_size_is_an_error_that_names_it() {
    let stage = Stage::new();
    let (folder, output) = (stage.folder().join("blobs"), stage.folder().join("output"));
    let mut source = stage.open("source");
    let blobs = [source.pool().copy(&vec![1; 1 << 20]).unwrap()];
    let setup = format!("ulimit -f 1000; exec >{output:?}");
    for flags in [&["--save-blobs", folder.to_str().unwrap()][..], &[]] {
        let arguments = [&["recv", "sink"], flags].concat();
        let mut sink = Running::start(&mut nearwire_after(&stage, &setup, &arguments));
        sink.ready();
        let receiver = source.wait_for("sink", LONG).unwrap();
        source
            .send(&receiver, nearwire::Envelope::new("").blobs(&blobs), &vec![1; 1 << 20])
            .unwrap();
        sink.finish(b"").failed(&["512000 bytes", "ulimit -f"]);
    }
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
}
