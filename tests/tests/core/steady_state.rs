//! Once a link is made, a message costs no allocation, no system call and no lock.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fmt::Debug;
use std::time::Duration;

use nearwire::{Action, Envelope, Priority, Publisher, Subscription, Wait};
use nearwire_tests::{Child, Stage, Tracee, argument, mark, start_tracing};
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

/// Sends and receives the message with this number.
type Traffic = Box<dyn FnMut(usize)>;

/// After so many messages each kind of traffic repeats itself.
const PERIOD: usize = 1024;

/// A spinning worker whose rings soon have their full size.
fn small(name: &str) -> Worker {
    Domain::join().unwrap().worker(name).wait(Wait::Spin).ring_bytes(8192).open().unwrap()
}

/// Actions of 3 to 60 bytes.
struct Actions(Vec<Action>);

impl Actions {
    fn new() -> Self {
        let action = |number: usize| format!("{number:0width$}", width = 3 + number % 58);
        Self((0..256).map(|number| Action::new(&action(number)).unwrap()).collect())
    }

    /// Some are given as text, and some by handle.
    fn envelope(&self, number: usize) -> Envelope<'_> {
        let action = &self.0[number * 37 % self.0.len()];
        if number % 8 < 5 { Envelope::new(action.as_str()) } else { action.envelope() }
    }
}

fn payload(number: usize) -> &'static [u8] {
    &[7; 256][..number * 24 % 256]
}

fn between_several_senders_and_receivers() -> Traffic {
    let (names, actions) = (["first", "second"], Actions::new());
    let (mut senders, mut receivers) = (["one", "other"].map(small), names.map(small));
    Box::new(move |number| {
        let (sender, to) = (&mut senders[number % 2], number / 2 % 2);
        let (envelope, payload) = (actions.envelope(number), payload(number));
        match (number + number / 4) % 4 {
            0 => _ = sender.send(names[to], envelope, payload).unwrap(),
            1 => _ = sender.to(names[to]).unwrap().batch().send(envelope, payload).unwrap(),
            2 => _ = sender.send(receivers[to].reference(), envelope, payload).unwrap(),
            _ => {
                _ = sender.to(names[to]).unwrap().reserve(envelope, payload.len()).unwrap().commit()
            }
        }
        assert_eq!(receivers[to].recv().unwrap().payload().len(), payload.len());
    })
}

fn into_a_ring_that_refuses() -> Traffic {
    let (mut source, mut sink) = (small("source"), small("sink"));
    source.to("sink").unwrap().prepare(Priority::Normal).unwrap();
    Box::new(move |_| {
        let mut sender = source.to("sink").unwrap().when_full(WhenFull::Fail);
        if let Err(error) = sender.send("", &[7; 2000]) {
            assert!(matches!(error, Error::Full { .. }));
            assert!(sink.inbox().recv_batch(10, |_| {}).unwrap() > 1);
        }
    })
}

/// Every message is dropped, by a direct send or by a publisher. Some are too large for their rings.
fn into_rings_that_drop() -> Traffic {
    let (mut source, sinks) = (small("source"), ["sink", "sink too"].map(small));
    sinks.iter().for_each(|sink| sink.subscribe("news").unwrap());
    let mut publisher = source.publisher("news").when_full(WhenFull::Drop).open().unwrap();
    let mut is_full = false;
    Box::new(move |number| {
        let _never_receiving = &sinks;
        let payload = &[7; 20_000][..if is_full && number % 4 < 2 { 20_000 } else { 0 }];
        let is_dropped = if number % 2 == 0 {
            let mut sender = source.to("sink").unwrap().when_full(WhenFull::Drop);
            sender.send("", payload).unwrap().is_dropped()
        } else {
            publisher.publish("", payload).unwrap() == 0
        };
        assert!(is_dropped || !is_full);
        is_full = number >= PERIOD / 2;
    })
}

/// The subscriber misses every other message.
fn to_a_lossy_subscriber() -> Traffic {
    let mut sink = small("sink");
    sink.subscribe(Subscription::new("news").lossy(1)).unwrap();
    let mut publisher = small("source").publisher("news").open().unwrap();
    Box::new(move |number| {
        (0..2).for_each(|_| _ = publisher.publish("", payload(number)).unwrap());
        assert_eq!(sink.recv().unwrap().missed(), 1);
    })
}

/// Each message that the subscriber receives has replaced one.
fn to_a_subscriber_of_the_latest() -> Traffic {
    let (mut sink, actions) = (small("sink"), Actions::new());
    sink.subscribe(Subscription::new("news").latest()).unwrap();
    let mut publisher = small("source").publisher("news").open().unwrap();
    Box::new(move |number| {
        for _ in 0..2 {
            publisher.publish(actions.envelope(number), payload(number)).unwrap();
        }
        assert_eq!(sink.recv().unwrap().missed(), 1);
    })
}

fn to_slow_receivers() -> Traffic {
    let mut source = small("source");
    let mut publisher = source.publisher("news").open().unwrap();
    publisher.wait_for_subscribers(2, LONG).unwrap();
    // Each of the two kinds of ring gets many times what it holds.
    Box::new(move |number| match number / 128 % 2 {
        0 => _ = source.send("slow", "", &[7; 500]).unwrap(),
        _ => _ = publisher.publish("", &[7; 500]).unwrap(),
    })
}

fn slow_receivers() -> Traffic {
    let mut receivers = ["slow", "slow too"].map(small);
    receivers.iter().for_each(|receiver| receiver.subscribe("news").unwrap());
    Box::new(move |_| {
        std::thread::sleep(Duration::from_micros(1));
        receivers.iter_mut().for_each(|receiver| drop(receiver.try_recv().unwrap()));
    })
}

/// There is a subscriber for each filter.
fn to_a_group(filters: &[&str], history: usize) -> Traffic {
    let subscribe = |(number, &filter): (usize, &&str)| {
        let worker = small(&number.to_string());
        worker.subscribe(Subscription::new("news").filter(filter)).unwrap();
        worker
    };
    let mut subscribers: Vec<_> = filters.iter().enumerate().map(subscribe).collect();
    let mut publisher = small("publisher").publisher("news").history(history).open().unwrap();
    publisher.prepare(Priority::Normal).unwrap();
    let actions = Actions::new();
    Box::new(move |number| {
        let (envelope, payload) = (actions.envelope(number), payload(number));
        let in_place =
            |publisher: &mut Publisher| publisher.reserve(envelope, payload.len())?.commit();
        let reached = match number % 4 {
            0 => publisher.publish(envelope, payload),
            1 => in_place(&mut publisher),
            2 => publisher.batch().publish(envelope, payload),
            _ => in_place(&mut publisher.batch()),
        };
        let mut left = reached.unwrap();
        assert!(left > 0);
        while left > 0 {
            for subscriber in &mut subscribers {
                left -= usize::from(subscriber.try_recv().unwrap().is_some());
            }
        }
    })
}

fn to_a_queue() -> Traffic {
    let mut members = ["a", "b", "c"].map(small);
    for member in &members {
        member.subscribe(Subscription::new("jobs").queue("q").prefetch(1)).unwrap();
    }
    let mut publisher = small("publisher").publisher("jobs").open().unwrap();
    publisher.prepare(Priority::Normal).unwrap();
    Box::new(move |number| {
        for _ in &members {
            publisher.publish("job", payload(number)).unwrap();
        }
        for member in &mut members {
            member.recv().unwrap();
        }
    })
}

fn calls() -> Traffic {
    let (mut client, actions) = (small("client"), Actions::new());
    client.wait_for("server", LONG).unwrap();
    Box::new(move |number| {
        let reply = client.call_in_place("server", actions.envelope(number), payload(number), LONG);
        assert_eq!(reply.unwrap().payload().len(), payload(number).len());
    })
}

fn replies() -> Traffic {
    let (mut inbox, mut outbox) = small("server").split();
    Box::new(move |_| {
        let message = inbox.recv().unwrap();
        let caller = message.caller().unwrap();
        outbox.reply(&caller, message.action(), message.payload()).unwrap();
    })
}

/// In a role: the traffic that its argument names, once that is warm.
fn warm_traffic() -> impl FnMut(usize) {
    let mut traffic = match argument().as_str() {
        "mixed" => between_several_senders_and_receivers(),
        "full ring" => into_a_ring_that_refuses(),
        "drops" => into_rings_that_drop(),
        "misses" => to_a_lossy_subscriber(),
        "latest" => to_a_subscriber_of_the_latest(),
        "waits for room" => to_slow_receivers(),
        "slow receivers" => slow_receivers(),
        "one subscriber" => to_a_group(&[""], 0),
        "several subscribers" => to_a_group(&["", "", ""], 0),
        "filters" => to_a_group(&["", "", "[0-4]$"], 0),
        "history" => to_a_group(&["", ""], 4),
        "queue" => to_a_queue(),
        "calls" => calls(),
        "replies" => replies(),
        other => panic!("{other} is no traffic"),
    };
    let mut numbers = 0..;
    let mut run = move |count| numbers.by_ref().take(count).for_each(&mut traffic);
    run(PERIOD);
    run
}

/// The process at the other end of some traffic. It may end in a panic when the first does.
fn start_other_end(stage: &Stage, traffic: &str) -> Option<Child> {
    let other = match traffic {
        "calls" => "replies",
        "replies" => "calls",
        "waits for room" => "slow receivers",
        _ => return None,
    };
    Some(stage.spawn_with(other, || {
        std::panic::set_hook(Box::new(|_| {}));
        warm_traffic()(usize::MAX)
    }))
}

const TRAFFIC: [&str; 13] = [
    "mixed",
    "full ring",
    "drops",
    "misses",
    "latest",
    "waits for room",
    "one subscriber",
    "several subscribers",
    "filters",
    "history",
    "queue",
    "calls",
    "replies",
];

#[test]
fn warm_mixed_traffic_costs_no_allocation_and_no_system_call() {
    for traffic in TRAFFIC {
        println!("{traffic}");
        let stage = Stage::new();
        let _other_end = start_other_end(&stage, traffic);
        let worker = stage.spawn_with(traffic, || {
            let mut run = warm_traffic();
            assert_level(|| ALLOCATIONS.get(), || run(PERIOD / 2));
        });
        assert_no_system_call(worker);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_count_of_locked_instructions_finds_locks_and_no_fence() {
    let stage = Stage::new();
    let role = stage.spawn(|| {
        let (mutex, table) = (std::sync::Mutex::new(()), std::sync::RwLock::new(()));
        let locked = nearwire_tests::count_locked(|| {
            drop((mutex.lock(), table.read()));
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        });
        assert_eq!((locked.compare_exchanges, locked.others), (2, 2));
    });
    role.succeeds();
}

/// A role: says "none" if a round of its traffic has no locked instruction but those that are known to be no lock.
/// Otherwise it says the counts.
#[cfg(target_arch = "x86_64")]
fn look_for_locks() {
    /// Counting is slow, so a round has only one message of each kind.
    const MESSAGES: usize = 4;
    let (traffic, mut run) = (argument(), warm_traffic());
    // For each message. A lock would be one more compare-exchange.
    let (compare_exchanges, others) = match traffic.as_str() {
        // It takes a place in which to show its wait.
        "calls" => (1, 0),
        // It checks that no one else has the oldest message, to reuse its memory.
        "history" => (1, 0),
        // The reader of a lossy ring marks its message as taken.
        "misses" => (1, 0),
        // A caller, and an error, count a reference to the peer.
        "replies" | "full ring" => (0, 2),
        _ => (0, 0),
    };
    say("warm");
    hear();
    let mut counts = Vec::new();
    for _ in 0..ROUNDS {
        let locked = nearwire_tests::count_locked(|| run(MESSAGES));
        if locked.compare_exchanges <= compare_exchanges * MESSAGES
            && locked.others <= others * MESSAGES
        {
            say("none");
            park();
        }
        counts.push(locked);
    }
    say(format!("{counts:?}"));
    park();
}

#[test]
#[cfg(target_arch = "x86_64")]
fn warm_mixed_traffic_takes_no_lock() {
    // A sender whose instructions are counted is too slow to wait for any receiver.
    for traffic in TRAFFIC.into_iter().filter(|&traffic| traffic != "waits for room") {
        let stage = Stage::new();
        let _other_end = start_other_end(&stage, traffic);
        let mut role = stage.spawn_with(traffic, look_for_locks);
        role.expect("warm");
        // Counting is so slow that the service thread would take the rings for stuck, and have them audited.
        let locks = nearwire_tests::with_background_halted(&mut role, |role| {
            role.tell("");
            role.line()
        });
        assert_eq!(locks, "none", "{traffic}");
    }
}
