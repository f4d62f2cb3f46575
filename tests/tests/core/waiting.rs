//! Every wait ends: on data, at a deadline, or when it is stopped.

use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nearwire::{StopHandle, Wait};
use nearwire_tests::{Stage, argument, assert_says};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::*;

const WAITS: [Wait; 3] = [Wait::Spin, Wait::SpinThenSleep, Wait::Sleep];

/// The ways to wait for a message, by name.
const WAYS: [&str; 5] = ["default", "sleep", "descriptor", "level", "edge"];

/// Plays ping-pong with pauses of about the length of a spin.
fn rally(mut worker: Worker, way: &str, other: &str, serves: bool) {
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap();
    if let "descriptor" | "level" | "edge" = way {
        let edge = if way == "edge" { EpollFlags::EPOLLET } else { EpollFlags::empty() };
        let event = EpollEvent::new(EpollFlags::EPOLLIN | edge, 0);
        epoll.add(worker.inbox().descriptor().unwrap(), event).unwrap();
    }
    let next = |worker: &mut Worker| loop {
        if !matches!(way, "level" | "edge") {
            return worker.recv_timeout(LONG).unwrap().flag();
        }
        if let Some(message) = worker.try_recv().unwrap() {
            return message.flag();
        }
        assert_eq!(epoll.wait(&mut [EpollEvent::empty()], 60_000_u16), Ok(1));
    };
    let mut random = fastrand::Rng::with_seed(serves.into());
    let mut slow_waits = 0;
    worker.wait_for(other, LONG).unwrap();
    for flag in 0..3000 {
        if !serves {
            assert_eq!(next(&mut worker), flag);
        }
        let start = Instant::now();
        let pause = Duration::from_nanos(random.u64(..100_000) >> random.u32(..8));
        while start.elapsed() < pause {}
        worker.send(other, number(flag), b"").unwrap();
        if serves {
            assert_eq!(next(&mut worker), flag);
            slow_waits += u32::from(start.elapsed() >= SWEEP);
        }
    }
    assert_eq!(slow_waits, 0, "a receiver slept with a message queued");
}

#[test]
fn a_receiver_never_sleeps_with_a_message_queued() {
    fn player(domain: Domain, name: &str, way: &str) -> Worker {
        let wait = if way == "default" { Wait::default() } else { Wait::Sleep };
        domain.worker(name).wait(wait).open().unwrap()
    }
    for way in WAYS {
        let stage = Stage::new();
        let pong = stage.spawn_with(way, || {
            let way = argument();
            rally(player(Domain::join().unwrap(), "pong", &way), &way, "ping", false);
        });
        rally(player(stage.domain(), "ping", way), way, "pong", true);
        pong.succeeds();
    }
}

#[test]
fn the_descriptor_is_readable_until_a_receive_finds_nothing() {
    use nix::poll::{PollFd, PollFlags, poll};
    let stage = Stage::new();
    let [mut sink, mut source] = ["sink", "source"].map(|name| stage.open(name));
    let is_readable = |sink: &mut Worker| {
        let fd = PollFd::new(sink.inbox().descriptor().unwrap(), PollFlags::POLLIN);
        poll(&mut [fd], 0_u8) == Ok(1)
    };
    for _ in 0..3 {
        send_numbers(&mut source, "sink", 0..2);
        for flag in 0..2 {
            assert!(is_readable(&mut sink));
            assert_eq!(sink.try_recv().unwrap().unwrap().flag(), flag);
        }
        assert!(sink.try_recv().unwrap().is_none());
        assert!(!is_readable(&mut sink));
    }
}

#[test]
fn every_strategy_keeps_a_deadline_and_then_receives() {
    const TIMEOUT: Duration = Duration::from_millis(20);
    let stage = Stage::new();
    let _echo = stage.spawn_ready(echo);
    for wait in WAITS {
        let mut worker = stage.domain().worker("worker").wait(wait).open().unwrap();
        let start = Instant::now();
        assert_says(worker.recv_timeout(TIMEOUT).unwrap_err(), &["timed out", "worker@local"]);
        assert!(start.elapsed() >= TIMEOUT);
        assert!(matches!(worker.inbox().recv_deadline(start), Err(Error::TimedOut { .. })));
        worker.send("echo", "", b"late").unwrap();
        assert_eq!(worker.recv_timeout(Duration::MAX).unwrap().payload(), b"late");
    }
}

fn handle(signal: Signal, handler: extern "C" fn(i32)) {
    let action = SigAction::new(SigHandler::Handler(handler), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handlers here are async-signal-safe.
    unsafe { sigaction(signal, &action) }.unwrap();
}

#[test]
fn signals_neither_shorten_nor_prolong_a_wait() {
    const TIMEOUT: Duration = Duration::from_millis(200);
    let stage = Stage::new();
    let _sink = stage.spawn_ready(small_sink);
    let mut waiter = stage.spawn_ready(|| {
        extern "C" fn ignore(_: i32) {}
        handle(Signal::SIGUSR1, ignore);
        let mut worker = open("waiter");
        fill(worker.to("sink").unwrap());
        say("ready");
        let waits: [fn(&mut Worker) -> Option<Error>; 4] = [
            |worker| worker.recv_timeout(TIMEOUT).err(),
            |worker| {
                worker.to("sink").unwrap().when_full(WhenFull::Timeout(TIMEOUT)).send("", b"").err()
            },
            |worker| worker.wait_for("no one", TIMEOUT).err(),
            |worker| {
                worker.inbox().descriptor().err().or_else(|| worker.recv_timeout(TIMEOUT).err())
            },
        ];
        for wait in waits {
            let start = Instant::now();
            let error = wait(&mut worker).unwrap();
            assert!(matches!(error, Error::TimedOut { .. } | Error::NotFound { .. }), "{error}");
            assert!(start.elapsed() >= TIMEOUT);
        }
        say("done");
        park();
    });
    // The signals go on until the waits end, so a wait that each starts afresh would hang.
    let pid = waiter.pid();
    thread::scope(|scope| {
        let done = scope.spawn(|| waiter.expect("done"));
        while !done.is_finished() {
            nix::sys::signal::kill(pid, Signal::SIGUSR1).unwrap();
            thread::sleep(Duration::from_millis(1));
        }
    });
}

#[test]
fn signal_dispositions_and_the_mask_are_untouched() {
    let stage = Stage::new();
    let _echo = stage.spawn_ready(echo);
    stage
        .spawn(|| {
            let signals = |key| {
                let status = fs::read_to_string("/proc/thread-self/status").unwrap();
                let bits = status.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim();
                // The C library takes signals 32 and 33 for itself when a thread starts.
                u64::from_str_radix(bits, 16).unwrap() & !(0b11 << 31)
            };
            let state = || ["SigBlk:", "SigIgn:", "SigCgt:"].map(signals);
            let before = state();
            let mut worker = open("worker");
            assert_echoes(&mut worker, b"");
            assert_eq!(state(), before);
        })
        .succeeds();
}

#[test]
fn ctrl_c_stops_a_receive_and_a_send_and_nothing_is_half_sent() {
    static STOP: OnceLock<StopHandle> = OnceLock::new();
    let stage = Stage::new();
    let mut sink = open_small(&stage.domain(), "sink");
    let mut waiter = stage.spawn(|| {
        extern "C" fn stop(_: i32) {
            STOP.get().unwrap().stop();
        }
        let mut worker = open("waiter");
        let handle_ = STOP.get_or_init(|| worker.stop_handle());
        handle(Signal::SIGINT, stop);
        say(fill(worker.to("sink").unwrap()));
        let waits: [fn(&mut Worker) -> Option<Error>; 4] = [
            |worker| worker.recv().err(),
            |worker| worker.send("sink", "never", b"").err(),
            |worker| worker.wait_for("no one", Duration::MAX).err(),
            |worker| worker.inbox().descriptor().err().or_else(|| worker.recv().err()),
        ];
        for wait in waits {
            say("waiting");
            assert!(matches!(wait(&mut worker), Some(Error::Stopped)));
            handle_.resume();
        }
    });
    let fitted = waiter.line().parse().unwrap();
    for _ in 0..4 {
        waiter.expect("waiting");
        waiter.wait_until_asleep();
        waiter.signal(Signal::SIGINT);
    }
    waiter.succeeds();
    expect_numbers(&mut sink, 0..fitted);
    assert!(sink.try_recv().unwrap().is_none());
}

#[test]
fn another_thread_stops_a_wait_whenever_it_asks_and_nothing_is_lost() {
    let stage = Stage::new();
    let _sink = stage.spawn_ready(small_sink);
    for wait in WAITS {
        let mut worker = stage.domain().worker("worker").wait(wait).open().unwrap();
        let stop = worker.stop_handle();
        fill(worker.to("sink").unwrap());
        for round in 0..100 {
            thread::scope(|scope| {
                scope.spawn(|| {
                    thread::sleep(Duration::from_micros(round * 2));
                    stop.stop();
                });
                let error = match round % 2 {
                    0 => worker.recv().unwrap_err(),
                    _ => worker.send("sink", "", b"").unwrap_err(),
                };
                assert!(matches!(error, Error::Stopped), "{error}");
            });
            worker.send("worker", "", b"kept").unwrap();
            assert!(stop.is_stopped() && matches!(worker.recv(), Err(Error::Stopped)));
            assert_eq!(worker.try_recv().unwrap().unwrap().payload(), b"kept");
            stop.resume();
        }
    }
}

#[test]
fn a_spinning_receiver_that_has_waived_the_fence_is_announced_to_again_once_it_stops_polling() {
    use nix::poll::{PollFd, PollFlags, poll};
    let stage = Stage::new();
    let mut sink = stage.domain().worker("sink").wait(Wait::Spin).open().unwrap();
    let mut source = stage.spawn(|| {
        let mut source = open("source");
        loop {
            (0..100).for_each(|flag| _ = source.send("sink", number(flag), b"").unwrap());
            say("sent");
            hear();
        }
    });
    source.expect("sent");
    expect_numbers(&mut sink, 0..100);
    assert!(matches!(sink.recv_timeout(Duration::from_millis(1)), Err(Error::TimedOut { .. })));
    let is_readable = |sink: &mut Worker| {
        let descriptor = sink.inbox().descriptor().unwrap();
        poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], 0_u8) == Ok(1)
    };
    for _ in 0..3 {
        nearwire_tests::eventually("it rests", || {
            sink.try_recv().unwrap().is_none() && !is_readable(&mut sink)
        });
        source.tell("");
        source.expect("sent");
        nearwire_tests::eventually("it is told", || is_readable(&mut sink));
        expect_numbers(&mut sink, 0..100);
    }
}
