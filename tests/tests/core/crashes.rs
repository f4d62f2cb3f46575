//! Processes that are killed or stopped.

use std::time::{Duration, Instant};

use nearwire::{Priority, Wait};
use nearwire_tests::{Stage, Tracee, argument, assert_says, mark, start_tracing};
use nix::libc;

use crate::*;

#[test]
fn after_killing_everything_a_restart_works_and_no_shared_memory_was_left() {
    let stage = Stage::new();
    for _ in 0..3 {
        let echo = stage.spawn_ready(echo);
        let client = stage.spawn_ready(|| {
            let mut client = open("client");
            assert_echoes(&mut client, b"");
            park();
        });
        // Memory that has no name goes with its last user.
        for child in [&echo, &client] {
            let maps = std::fs::read_to_string(format!("/proc/{}/maps", child.pid())).unwrap();
            let shared: Vec<_> = maps.lines().filter(|line| line.contains(" rw-s ")).collect();
            assert!(!shared.is_empty() && shared.iter().all(|line| line.contains("/memfd:")));
        }
        drop((echo, client));
        // Two processes and their names, however many came before.
        assert_eq!(stage.entries().len(), 4);
    }
    drop(stage.domain());
    assert_eq!(stage.entries(), [""; 0]);
}

/// Joins, takes a name, links, sends, is answered and leaves.
fn whole_life() {
    start_tracing();
    let mut worker = Domain::join().unwrap().worker("victim").wait(Wait::Sleep).open().unwrap();
    assert_echoes(&mut worker, b"victim");
    drop(worker);
    mark();
}

/// Halts a process before each system call of its life in turn, and has `meddle` with it.
fn at_each_step(meddle: impl Fn(&Stage, nearwire_tests::Child, Tracee)) {
    let stage = Stage::new();
    let _echo = stage.spawn_ready(echo);
    for steps in 1.. {
        let victim = stage.spawn(whole_life);
        let mut tracee = Tracee::new(&victim);
        if tracee.by_ref().take(steps).count() < steps {
            assert!(steps > 50, "a life of only {steps} steps");
            break;
        }
        meddle(&stage, victim, tracee);
    }
    drop(stage.domain());
    assert_eq!(stage.entries().len(), 2, "{:?}", stage.entries());
}

#[test]
fn a_process_killed_at_any_step_holds_up_no_one_and_leaves_nothing() {
    at_each_step(|stage, victim, _| {
        victim.kill();
        assert_echoes(&mut stage.open("victim"), b"successor");
    });
}

#[test]
fn a_process_stopped_at_any_step_holds_up_no_one_and_then_goes_on() {
    at_each_step(|stage, victim, tracee| {
        victim.stop();
        let mut bystander = stage.open("bystander");
        assert_echoes(&mut bystander, b"bystander");
        let linked = bystander.to("victim").and_then(|mut sender| sender.prepare(Priority::Low));
        assert!(linked.as_ref().err().is_none_or(Error::is_gone), "{linked:?}");
        tracee.release();
        victim.resume();
        victim.succeeds();
    });
}

#[test]
fn messages_outlive_their_sender_however_it_ends() {
    for ending in ["drop", "exit", "kill"] {
        let stage = Stage::new();
        let mut sink = stage.spawn_ready(|| {
            let mut sink = open("sink");
            say("ready");
            hear();
            expect_numbers(&mut sink, 0..100);
        });
        // Not even its service thread sees the sender alive.
        sink.stop();
        let mut source = stage.spawn_with(ending, || {
            let mut source = open("source");
            send_numbers(&mut source, "sink", 0..100);
            match &*argument() {
                "drop" => drop(source),
                "exit" => std::process::exit(0),
                _ => park(),
            }
        });
        match ending {
            "kill" => drop((source.expect("ready"), source)),
            _ => source.succeeds(),
        }
        sink.resume();
        sink.tell("");
        sink.succeeds();
    }
}

#[test]
fn a_send_that_waits_for_room_fails_when_the_receiver_is_killed_and_says_how_far_it_came() {
    for spins in [false, true] {
        let stage = Stage::new();
        let mut sink = stage.spawn_ready(|| {
            let mut sink = open_small(&Domain::join().unwrap(), "sink");
            say("ready");
            expect_numbers(&mut sink, 0..10);
            let _in_hand = sink.recv().unwrap();
            park();
        });
        let mut source = stage.spawn_with(spins, || {
            let wait = if argument() == "true" { Wait::Spin } else { Wait::Sleep };
            let mut source = Domain::join().unwrap().unnamed().wait(wait).open().unwrap();
            send_numbers(&mut source, "sink", 0..11);
            hear();
            let sent = 11 + fill(source.to("sink").unwrap()) as u64;
            say("full");
            let error = source.send("sink", "", b"").unwrap_err();
            assert_says(&error, &["sink@local", "died", &format!("finished 10 of {sent}")]);
            let Error::Ended { died: true, progress, .. } = error else { panic!("{error}") };
            assert_eq!(progress.finished(Priority::Normal), 10);
        });
        sink.expect("ready");
        source.tell("");
        source.expect("full");
        sink.kill();
        source.succeeds();
    }
}

#[test]
fn a_message_in_hand_at_a_panic_is_not_counted_as_finished() {
    let stage = Stage::new();
    let [mut sink, mut source] = ["sink", "source"].map(|name| stage.open(name));
    send_numbers(&mut source, "sink", 0..3);
    let handler = std::thread::spawn(move || {
        sink.inbox().recv_batch(3, |message| assert_eq!(message.flag(), 0, "meant to fail"))
    });
    handler.join().unwrap_err();
    assert_says(source.send("sink", "", b"").unwrap_err(), &["has closed", "finished 1 of 3"]);
}

#[test]
fn a_receiver_stopped_for_seconds_is_not_dead_and_loses_nothing() {
    let stage = Stage::new();
    let mut sink = stage.spawn_ready(small_sink);
    sink.tell(1000);
    sink.stop();
    let mut source = stage.open("source");
    let fitted = fill(source.to("sink").unwrap());
    let mut sender =
        source.to("sink").unwrap().when_full(WhenFull::Timeout(Duration::from_secs(3)));
    assert!(matches!(sender.send("", b""), Err(Error::TimedOut { .. })));
    assert!(matches!(stage.domain().worker("sink").open(), Err(Error::NameTaken { .. })));
    sink.resume();
    send_numbers(&mut source, "sink", fitted..1000);
    finish_sink(sink);
}

#[test]
fn links_to_a_stopped_receiver_meet_back_pressure_and_lose_nothing() {
    const SENDERS: usize = 200;
    let stage = Stage::new();
    let sink = stage.spawn_ready(|| {
        let mut sink = open_small(&Domain::join().unwrap(), "sink");
        say("ready");
        let mut flags: Vec<_> = (0..SENDERS).map(|_| sink.recv().unwrap().flag()).collect();
        flags.sort_unstable();
        assert!(flags.into_iter().eq(0..SENDERS as i64));
    });
    sink.stop();
    let domain = stage.domain();
    let mut refusals = 0;
    for flag in 0..SENDERS as i64 {
        let mut source = domain.unnamed().open().unwrap();
        if let Err(error) =
            source.to("sink").unwrap().when_full(WhenFull::Fail).send(number(flag), b"")
        {
            assert!(matches!(error, Error::Full { .. }), "{error}");
            refusals += 1;
            sink.resume();
            source.send("sink", number(flag), b"").unwrap();
        }
    }
    assert!(refusals > 0);
    sink.succeeds();
}

#[test]
fn a_sender_killed_or_stopped_while_it_wakes_a_receiver_silences_no_other() {
    let stage = Stage::new();
    let echo = stage.spawn_ready(echo);
    let mut other = stage.open("other");
    assert_echoes(&mut other, b"");
    for is_killed in [true, false] {
        let mut victim = stage.spawn_ready(|| {
            let mut victim = Worker::unnamed().unwrap();
            assert_echoes(&mut victim, b"");
            say("ready");
            hear();
            start_tracing();
            victim.send("echo", "", b"").unwrap();
            mark();
        });
        // The receiver has sent its doorbell, and then the victim has mapped that.
        echo.wait_until_asleep();
        victim.wait_until_asleep();
        victim.tell("");
        // Its record and its bit are in place, and the wake-up is all that is missing.
        assert!(Tracee::new(&victim).any(|call| call == libc::SYS_futex));
        let _stopped = (!is_killed).then_some(victim);

        let start = Instant::now();
        assert_echoes(&mut other, b"");
        assert!(start.elapsed() < SWEEP, "only the sweep woke the receiver");
    }
}

#[test]
fn a_ring_that_follows_a_long_backlog_of_records_is_taken_for_no_other() {
    let stage = Stage::new();
    let mut sink = stage.spawn_ready(|| {
        let mut sink = open("sink");
        say("ready");
        loop {
            let message = sink.recv().unwrap();
            say(format!("{} {}", message.sender().address().unwrap().worker(), message.action()));
        }
    });
    let send = |name: &str| {
        let mut source = stage.open(name);
        source.send("sink", name, b"").unwrap();
        source
    };
    let _stay = stage.domain();
    let crowd: Vec<_> = (0..200).map(|number| (send(&number.to_string()), sink.line())).collect();
    sink.stop();
    drop(crowd);
    let _first = send("a");
    sink.resume();
    sink.expect("a a");
    for name in ["b", "c"] {
        let _later = send(name);
        sink.expect(&format!("{name} {name}"));
    }
}

#[test]
fn news_of_a_death_follows_the_rings_on_a_second_connection() {
    let stage = Stage::new();
    for _ in 0..20 {
        let mut caller = stage.spawn_ready(|| {
            let mut caller = open("caller");
            say("ready");
            hear();
            caller.send("callee", "", b"").unwrap();
            say("linked");
            assert!(send_until_failure(&mut caller, "callee").is_gone());
            assert_eq!(caller.try_recv().unwrap().unwrap().action(), "last words");
        });
        let mut callee = stage.spawn_ready(|| {
            let mut callee = open("callee");
            say("ready");
            // It now races its own thread, which would accept the caller and use that connection.
            hear();
            callee.send("caller", "last words", b"").unwrap();
            park();
        });
        callee.stop();
        caller.tell("");
        caller.expect("linked");
        caller.stop();
        callee.tell("");
        callee.resume();
        callee.expect("ready");
        callee.kill();
        caller.resume();
        caller.succeeds();
    }
}
