//! Namespaces, real-time scheduling and the wall clock.

use std::fs;
use std::time::{Duration, Instant};

use nearwire::{Wait, WhenFull};
use nix::libc;
use nix::sched::{CloneFlags, sched_getaffinity, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::sys::time::TimeSpec;
use nix::time::{ClockId, clock_gettime, clock_settime};
use nix::unistd::{Pid, fork};

use crate::*;

/// In a role: goes on as PID 1 of a new namespace, which ends with the role's own process.
fn become_pid_1() {
    unshare(CloneFlags::CLONE_NEWPID).unwrap();
    // SAFETY: a role starts with one thread.
    if unsafe { fork() }.unwrap().is_parent() {
        loop {
            std::thread::park();
        }
    }
    set_pdeathsig(Signal::SIGKILL).unwrap();
    assert_eq!(std::process::id(), 1);
}

/// Sends until that fails, and asserts that it is for the receiver's death.
fn await_death(worker: &mut Worker, name: &str) {
    let mut sender = worker.to(name).unwrap().when_full(WhenFull::Timeout(LONG));
    let error = std::iter::repeat_with(|| sender.send("", b"")).find_map(Result::err).unwrap();
    assert!(matches!(error, Error::Ended { died: true, .. }), "{error}");
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn processes_that_are_each_pid_1_talk_and_die_separately() {
    let stage = stage();
    let mut observer = stage.open("observer");
    let [mut first, mut second] = ["first second", "second first"].map(|names| {
        stage.spawn_with(names, || {
            become_pid_1();
            let names = argument();
            let (own, other) = names.split_once(' ').unwrap();
            let mut worker = open(own);
            worker.wait_for(other, LONG).unwrap();
            worker.send(other, "", own.as_bytes()).unwrap();
            loop {
                say(worker.recv().unwrap().text().unwrap());
            }
        })
    });
    first.expect("second");
    second.expect("first");
    for name in ["first", "second"] {
        observer.to(name).unwrap().prepare(Default::default()).unwrap();
    }
    first.kill();
    await_death(&mut observer, "first");
    observer.send("second", "", b"alive").unwrap();
    second.expect("alive");
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_pinned_real_time_spinner_keeps_its_core_and_still_learns_of_links_and_deaths() {
    let stage = stage();
    let mut spinner = stage.spawn_ready(|| {
        numa::pin_to_cpu(1).unwrap();
        let parameters = libc::sched_param { sched_priority: 50 };
        // SAFETY: the parameters outlive the call.
        assert_eq!(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &parameters) }, 0);
        let mut worker = Domain::join().unwrap().worker("spinner").wait(Wait::Spin).open().unwrap();
        say("ready");
        drop(worker.recv().unwrap());
        worker.send("victim", "", b"").unwrap();
        say("linked");
        await_death(&mut worker, "victim");
        park();
    });
    let threads = fs::read_dir(format!("/proc/{}/task", spinner.pid())).unwrap();
    let ids = threads.map(|thread| thread.unwrap().file_name().to_str().unwrap().parse().unwrap());
    let ours: Vec<_> = ids.map(Pid::from_raw).filter(|&id| id != spinner.pid()).collect();
    assert_eq!(ours.len(), 1);
    // SAFETY: the call takes no pointer.
    assert_eq!(unsafe { libc::sched_getscheduler(ours[0].as_raw()) }, libc::SCHED_OTHER);
    assert_eq!(sched_getaffinity(ours[0]).unwrap().is_set(1), Ok(false));

    let victim = stage.spawn_ready(|| {
        let mut victim = open("victim");
        victim.send("spinner", "", b"").unwrap();
        park();
    });
    spinner.expect("linked");
    victim.kill();
    spinner.expect("ready");
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn deadlines_hold_when_the_wall_clock_jumps() {
    let stage = stage();
    let mut waiter = stage.spawn(|| {
        const TIMEOUT: Duration = Duration::from_secs(1);
        let (mut worker, _full) = (open("waiter"), open("full"));
        let mut sender = worker.to("full").unwrap().when_full(WhenFull::Fail);
        while sender.send("", b"").is_ok() {}
        loop {
            let (wait, start) = (hear(), Instant::now());
            say("waiting");
            let error = match &*wait {
                "recv" => worker.recv_timeout(TIMEOUT).map(drop),
                "send" => (worker.to("full").unwrap())
                    .when_full(WhenFull::Timeout(TIMEOUT))
                    .send("", b"")
                    .map(drop),
                _ => worker.wait_for("no one", TIMEOUT).map(drop),
            };
            assert!(matches!(error, Err(Error::TimedOut { .. } | Error::NotFound { .. })));
            say((TIMEOUT..LONG).contains(&start.elapsed()));
        }
    });
    for wait in ["recv", "send", "name"] {
        for jump_seconds in [86_400, -86_400] {
            waiter.tell(wait);
            waiter.expect("waiting");
            waiter.wait_until_asleep();
            let now = clock_gettime(ClockId::CLOCK_REALTIME).unwrap();
            clock_settime(ClockId::CLOCK_REALTIME, now + TimeSpec::new(jump_seconds, 0)).unwrap();
            waiter.expect("true");
        }
    }
}
