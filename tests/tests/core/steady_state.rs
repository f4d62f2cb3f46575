//! Once a link is made, a message costs no allocation and no system call.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fmt::Debug;

use nearwire::{Priority, Wait};
use nearwire_tests::{Child, Stage, Tracee, mark, start_tracing};
use nix::sys::resource::{UsageWho, getrusage};

use crate::*;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it hands each call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const ACTIONS: [&str; 3] = ["bid", "ask", ""];

/// Sends to two receivers in every way, in bursts that wrap the ring, and takes the echoes.
fn exercise(worker: &mut Worker, bursts: usize) {
    for burst in 0..bursts {
        for (count, action) in ACTIONS.into_iter().cycle().take(300).enumerate() {
            worker.send("spinner", action, &[0; 300][..count]).unwrap();
            let mut sender = worker.to("spinner@local").unwrap();
            sender.reserve(action, burst).unwrap().commit();
            sender.batch().send_plain(action, &count).unwrap();
            worker.send("worker", action, b"").unwrap();
        }
        (0..300).for_each(|_| drop(worker.recv().unwrap()));
        let mut left = 900;
        while left > 0 {
            left -= worker
                .inbox()
                .recv_batch(left, |message| assert!(message.action().len() <= 3))
                .unwrap();
        }
        assert!(worker.try_recv().unwrap().is_none());
    }
}

fn spinning(name: &str) -> Worker {
    Domain::join().unwrap().worker(name).wait(Wait::Spin).open().unwrap()
}

/// A role: sends each message back.
fn spinner() {
    let (mut inbox, mut outbox) = spinning("spinner").split();
    say("ready");
    loop {
        let message = inbox.recv().unwrap();
        outbox.send(message.sender(), message.envelope(), message.payload()).unwrap();
    }
}

/// What messages cost shows in every round. The runtime's housekeeping disturbs only some.
const ROUNDS: usize = 8;

/// In a role: runs the rounds, each between two marks, and checks that one leaves `count` as it was.
fn assert_level<T: PartialEq + Debug>(count: impl Fn() -> T, mut round: impl FnMut()) {
    start_tracing();
    let counts = [(); ROUNDS].map(|()| {
        let before = count();
        mark();
        round();
        mark();
        (before, count())
    });
    assert!(counts.iter().any(|(before, after)| before == after), "{counts:?}");
}

/// In one of the role's rounds.
fn assert_no_system_call(worker: Child) {
    let mut tracee = Tracee::new(&worker);
    let calls = [(); ROUNDS].map(|()| {
        tracee.by_ref().for_each(drop);
        tracee.by_ref().collect::<Vec<_>>()
    });
    assert!(calls.iter().any(Vec::is_empty), "{calls:?}");
    tracee.release();
    worker.succeeds();
}

#[test]
fn a_message_costs_no_allocation_and_no_system_call() {
    let stage = Stage::new();
    let _spinner = stage.spawn_ready(spinner);
    let worker = stage.spawn(|| {
        let mut worker = spinning("worker");
        exercise(&mut worker, 2);
        assert!(ALLOCATIONS.get() > 0);
        assert_level(|| ALLOCATIONS.get(), || exercise(&mut worker, 25));
    });
    assert_no_system_call(worker);
}

/// Has "spinner" forward blobs of several sizes back, and a payload that is too large for its ring.
fn exercise_blobs(worker: &mut Worker, rounds: usize) {
    let pool = worker.pool();
    for size in [0, 4096, 1 << 20].into_iter().cycle().take(3 * rounds) {
        let mut blob = pool.allocate(size).unwrap();
        blob.fill(7);
        worker.send("spinner", number(0).blobs(&[blob.freeze()]), b"").unwrap();
        assert!(
            worker.recv().unwrap().blobs()[0]
                .bytes()
                .unwrap()
                .iter()
                .step_by(512)
                .all(|&byte| byte == 7)
        );
        worker.to("spinner").unwrap().reserve("", 200_000).unwrap().commit();
        assert_eq!(worker.recv().unwrap().payload().len(), 200_000);
    }
}

#[test]
fn a_blob_costs_no_allocation_no_system_call_and_no_page_fault() {
    let stage = Stage::new();
    let _spinner = stage.spawn_ready(spinner);
    let worker = stage.spawn(|| {
        let faults = || getrusage(UsageWho::RUSAGE_THREAD).unwrap().minor_page_faults();
        let mut worker = spinning("worker");
        exercise_blobs(&mut worker, 100);
        assert_level(|| (ALLOCATIONS.get(), faults()), || exercise_blobs(&mut worker, 100));
    });
    assert_no_system_call(worker);
}

#[test]
fn a_sleeping_receiver_costs_its_sender_one_system_call_for_a_whole_ring() {
    let stage = Stage::new();
    let echo = stage.spawn_ready(echo);
    let mut source = stage.spawn_ready(|| {
        let mut source = open("source");
        assert_echoes(&mut source, b"");
        source.to("echo").unwrap().prepare(Priority::Normal).unwrap();
        say("ready");
        hear();
        start_tracing();
        mark();
        send_numbers(&mut source, "echo", 0..1000);
        mark();
    });
    echo.wait_until_asleep();
    echo.stop();
    source.tell("");
    let mut tracee = Tracee::new(&source);
    tracee.by_ref().for_each(drop);
    assert_eq!(tracee.collect::<Vec<_>>(), [nix::libc::SYS_futex]);
}
