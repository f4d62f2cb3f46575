//! Many senders, and many requests, for a receiver that takes none.

use nearwire::limits::{MAX_LEFT_RING_BYTES, MAX_LEFT_RINGS, MAX_WAITING_REQUESTS};
use nearwire::{Priority, Reason};
use nearwire_tests::{Stage, argument, assert_says};
use nix::sys::resource::{Resource, setrlimit};

use crate::*;

/// A role: the worker "sink", which receives only once it is told how many messages there are. Its process also has a
/// worker that receives all the time.
fn late_sink() {
    setrlimit(Resource::RLIMIT_NOFILE, 1024, 1024).unwrap();
    let ring_bytes = argument().parse().unwrap();
    let mut sink = Domain::join().unwrap().worker("sink").ring_bytes(ring_bytes).open().unwrap();
    std::thread::spawn(echo);
    loop {
        let count = hear().parse().unwrap();
        let mut flags: Vec<_> =
            (0..count).map(|_| sink.recv_timeout(LONG).unwrap().flag()).collect();
        flags.sort_unstable();
        assert!(flags.into_iter().eq(0..count));
        say("done");
    }
}

/// Has short-lived workers send one number each, until "sink" takes no new link. Returns how many have sent.
fn send_until_held_back(stage: &Stage, prepares: bool, most: usize) -> usize {
    let domain = stage.domain();
    for count in 0..=most {
        let mut worker = domain.unnamed().open().unwrap();
        let mut sender = worker.to("sink").unwrap().when_full(WhenFull::Fail);
        let prepared = if prepares { sender.prepare(Priority::default()) } else { Ok(()) };
        match prepared.and_then(|()| sender.send(number(count as i64), b"8 bytes.")) {
            Ok(_) => drop(worker),
            Err(Error::Full { .. }) => return count,
            Err(error) => panic!("{error}"),
        }
        // A new link works only once the socket has been read up to its ring, and so past the end of that sender's.
        assert_echoes(&mut domain.unnamed().open().unwrap(), b"");
    }
    panic!("{most} senders have met no back-pressure");
}

#[test]
fn short_lived_senders_to_a_worker_that_does_not_receive_take_little_and_are_held_back() {
    let small = (192 << 10, false, MAX_LEFT_RINGS, 64 << 20);
    let prepared =
        (32 << 20, true, MAX_LEFT_RING_BYTES / (32 << 20), MAX_LEFT_RING_BYTES + (1 << 20));
    for (ring_bytes, prepares, limit, most_bytes) in [small, prepared] {
        let stage = Stage::new();
        let mut sink = stage.spawn_with(ring_bytes, late_sink);
        sink.expect("ready");
        assert_eq!(send_until_held_back(&stage, prepares, limit), limit);
        let status = std::fs::read_to_string(format!("/proc/{}/status", sink.pid())).unwrap();
        let shared = status.lines().find_map(|line| line.strip_prefix("RssShmem:")).unwrap();
        assert!(shared.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10 < most_bytes);
        assert_echoes(&mut stage.open("newcomer"), b"the process's other workers take new links");

        let waiting = stage.spawn_with(limit, || {
            open("waiting").send("sink", number(argument().parse().unwrap()), b"").unwrap();
        });
        sink.tell(limit + 1);
        sink.expect("done");
        waiting.succeeds();
    }
}

#[test]
fn a_thousand_processes_send_to_a_stopped_receiver_and_exit() {
    let stage = Stage::new();
    let mut sink = stage.spawn_with(4096, late_sink);
    sink.expect("ready");
    sink.stop();
    for flag in 0..1000 {
        let send = || {
            let mut worker = Worker::unnamed().unwrap();
            let mut sender = worker.to("sink").unwrap().when_full(WhenFull::Fail);
            sender.send(number(argument().parse().unwrap()), b"").unwrap();
        };
        stage.spawn_with(flag, send).succeeds();
    }
    sink.resume();
    sink.tell(1000);
    sink.expect("done");
}

#[test]
fn requests_for_a_stopped_process_are_merged_or_refused_and_none_is_lost() {
    let stage = Stage::new();
    let mut target = stage.spawn_ready(|| {
        let mut target = open("target");
        target.outbox().trap_exits(true);
        say("ready");
        for _ in 0..hear().parse().unwrap() {
            assert!(matches!(target.recv_timeout(LONG), Err(Error::Ending(_))));
        }
    });
    let (_inbox, worker) = stage.open("worker").split();
    let reference = worker.domain().find("target").unwrap();
    target.stop();
    for _ in 0..2 * MAX_WAITING_REQUESTS {
        worker.monitor(&reference).unwrap();
        worker.unmonitor(&reference).unwrap();
        worker.link(&reference).unwrap();
        worker.unlink(&reference).unwrap();
    }

    let mut count = 0;
    let mut refusal = None;
    nearwire_tests::eventually("a request is refused", || {
        for _ in 0..64 {
            refusal = worker.exit(&reference, Reason::Normal).err();
            count += usize::from(refusal.is_none());
        }
        refusal.is_some()
    });
    assert!(count >= MAX_WAITING_REQUESTS - 2);
    assert_says(refusal.unwrap(), &["target", "is stopped"]);

    target.resume();
    target.tell(count);
    target.succeeds();
}
