//! Ordinary traffic: many actions, rings that grow, and replies that are read in place.

use std::collections::HashSet;

use nearwire::limits::{DEFAULT_RING_BYTES, MAX_ACTION_BYTES, MIN_RING_BYTES};
use nearwire::{Action, Envelope, PayloadType, Priority, Subscription};
use nearwire_tests::{Resources, Stage, argument};
use nix::libc;
use nix::unistd::Pid;

use crate::*;

/// Actions of every length, among them many that differ in one byte, at any place.
fn similar_actions() -> Vec<String> {
    let mut actions = Vec::new();
    for bytes in 0..=MAX_ACTION_BYTES {
        actions.extend(["x", "\0"].map(|letter| letter.repeat(bytes)));
        if bytes <= 72 || bytes == MAX_ACTION_BYTES {
            actions.extend((0..bytes).map(|at| "x".repeat(at) + "y" + &"x".repeat(bytes - at - 1)));
        }
    }
    actions
}

const RECEIVERS: [&str; 3] = ["first", "second", "a receiver whose name is too long for a key"];

/// For each message: its receiver, its action's place, whether that is given by handle, and its type's place.
fn script(actions: usize) -> impl Iterator<Item = (&'static str, usize, bool, usize)> {
    let mut random = fastrand::Rng::with_seed(1);
    let step = move |_| {
        let receiver = RECEIVERS[random.usize(..RECEIVERS.len())];
        (receiver, random.usize(..actions), random.bool(), random.usize(..4))
    };
    (0..40_000).map(step)
}

/// A place past these stands for no type.
fn types() -> [PayloadType; 2] {
    ["Price", "Volume"].map(|name| PayloadType::new(name, 8, 8).unwrap())
}

/// After a long action, a payload of this size has a label stand for that. A smaller one has it spelt out.
const LABELLED_BYTES: usize = 1032;

/// It is large for a third of those that have no type.
fn payload(action: usize, declared: usize) -> Vec<u8> {
    let is_large = declared >= types().len() && (action + declared).is_multiple_of(3);
    (action as u64).to_ne_bytes().repeat(if is_large { LABELLED_BYTES / 8 } else { 1 })
}

#[test]
fn thousands_of_similar_actions_arrive_right_as_text_or_handle_and_typed_or_not() {
    let stage = Stage::new();
    let mut receivers = RECEIVERS.map(|name| {
        stage.spawn_with(name, || {
            let (name, actions, types) = (argument(), similar_actions(), types());
            let mut worker = open(&name);
            say("ready");
            for (_, action, _, declared) in script(actions.len()).filter(|step| step.0 == name) {
                let message = worker.recv_timeout(LONG).unwrap();
                assert_eq!(message.action(), actions[action]);
                assert_eq!(message.payload_type(), types.get(declared));
                assert_eq!(message.payload(), payload(action, declared));
            }
        })
    });
    receivers.iter_mut().for_each(|receiver| receiver.expect("ready"));
    let (mut source, actions, types) = (stage.open("source"), similar_actions(), types());
    assert!(actions.iter().collect::<HashSet<_>>().len() > 3000);
    let handles: Vec<_> = actions.iter().map(|action| Action::new(action).unwrap()).collect();
    for (receiver, action, is_handle, declared) in script(actions.len()) {
        let mut envelope =
            if is_handle { handles[action].envelope() } else { Envelope::new(&actions[action]) };
        if let Some(declared) = types.get(declared) {
            envelope = envelope.payload_type(declared);
        }
        source.send(receiver, envelope, &payload(action, declared)).unwrap();
    }
    receivers.into_iter().for_each(nearwire_tests::Child::succeeds);
    Action::new(&"x".repeat(MAX_ACTION_BYTES + 1)).unwrap_err();
}

/// What this process has allocated and not freed.
fn heap_bytes() -> usize {
    // SAFETY: it takes no argument.
    let usage = unsafe { libc::mallinfo2() };
    usage.uordblks + usage.hblkhd
}

#[test]
fn an_endless_supply_of_new_actions_takes_bounded_memory_on_both_sides() {
    const MESSAGES: usize = 90_000;
    const REGULAR: &str = "the regular action";
    /// Short ones fill a table by their number, and long ones by their size: 10 MB in all.
    fn action(number: usize) -> String {
        let bytes = if number < 50_000 { 12 } else { 240 };
        "-".repeat(bytes) + &number.to_string()
    }
    fn assert_bounded(mut step: impl FnMut(usize)) {
        let before = heap_bytes();
        for number in 0..MESSAGES {
            step(number);
            if number % 1000 == 0 {
                let grown_bytes = heap_bytes().saturating_sub(before);
                assert!(grown_bytes < 8 << 20, "{grown_bytes} after {number}");
            }
        }
    }
    let stage = Stage::new();
    // Two subscribers share a ring, and each has one of its own from the worker.
    let sinks = ["first", "second"].map(|name| {
        let mut sink = stage.spawn_with(name, || {
            let mut sink = open(&argument());
            sink.subscribe("news").unwrap();
            say("ready");
            assert_bounded(|_| {
                let message = sink.recv_timeout(LONG).unwrap();
                match message.flag() {
                    -1 => assert_eq!(message.action(), REGULAR),
                    number => {
                        assert_eq!(message.action(), action(number as usize));
                        assert_eq!(message.group().is_some(), number % 2 == 0);
                    }
                }
            });
        });
        sink.expect("ready");
        sink
    });
    let source = stage.spawn(|| {
        let mut source = open("source");
        let mut publisher = source.publisher("news").open().unwrap();
        // A filter has the publisher keep a verdict on each action.
        let choosy = open("choosy");
        choosy.subscribe(Subscription::new("news").filter("^$")).unwrap();
        // A handle must outlast each table.
        let regular = Action::new(REGULAR).unwrap();
        assert_bounded(|number| {
            let text = action(number);
            let envelope = match number % 101 {
                0 => regular.envelope().flag(-1),
                _ => Envelope::new(&text).flag(number as i64),
            };
            // The label of those that are spelt out must outlast each table too.
            let payload = &[0; LABELLED_BYTES][..if number % 5 == 0 { 0 } else { LABELLED_BYTES }];
            if number % 2 == 0 {
                assert_eq!(publisher.publish(envelope, payload).unwrap(), 2);
            } else {
                source.send("first", envelope, payload).unwrap();
                source.send("second", envelope, payload).unwrap();
            }
        });
    });
    source.succeeds();
    sinks.into_iter().for_each(nearwire_tests::Child::succeeds);
}

/// In a role: the memory that the kernel has given to the one ring that it writes.
fn ring_memory_bytes() -> usize {
    // The alignment of a large ring leaves smaller mappings on both sides.
    let mappings = Resources::mappings(Pid::this(), "nearwire-ring");
    let ring = mappings.iter().max_by_key(|range| range.end - range.start).unwrap();
    // SAFETY: it takes no pointer.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let bytes = (ring.end - ring.start) as usize;
    let mut pages = vec![0; bytes.div_ceil(page_bytes)];
    // SAFETY: the range is mapped, and there is a byte for each of its pages.
    assert_eq!(unsafe { libc::mincore(ring.start as *mut _, bytes, pages.as_mut_ptr()) }, 0);
    pages.iter().filter(|&&page| page & 1 != 0).count() * page_bytes
}

#[test]
fn a_ring_starts_with_one_page_and_grows_to_its_whole_size_when_it_fills() {
    let stage = Stage::new();
    for ring_bytes in [MIN_RING_BYTES, DEFAULT_RING_BYTES, 1 << 20] {
        let mut sink = stage.domain().worker("sink").ring_bytes(ring_bytes).open().unwrap();
        let mut source = stage.spawn_with(ring_bytes, || {
            let (mut source, ring_bytes) = (open("source"), argument().parse::<usize>().unwrap());
            send_numbers(&mut source, "sink", 0..10);
            hear();
            assert_eq!(ring_memory_bytes(), 4096);
            let count = fill(source.to("sink").unwrap());
            assert_eq!(ring_memory_bytes(), ring_bytes);
            say(count);
        });
        expect_numbers(&mut sink, 0..10);
        stage.domain().inspect(LONG).unwrap();
        source.tell("");
        let count = source.line().parse().unwrap();
        // Each takes a line, and the ring's control words and the first messages take some more.
        assert!(count as usize >= ring_bytes / 64 - 24, "{count} in {ring_bytes}");
        expect_numbers(&mut sink, 0..count);
        source.succeeds();
    }
}

#[test]
fn prepare_makes_a_ring_whole_before_or_after_its_first_message() {
    const RING_BYTES: usize = 4 << 20;
    let stage = Stage::new();
    let mut sink = stage.domain().worker("sink").ring_bytes(RING_BYTES).open().unwrap();
    for before in [0, 3] {
        let source = stage.spawn_with(before, || {
            let (mut source, before) = (open("source"), argument().parse().unwrap());
            send_numbers(&mut source, "sink", 0..before);
            source.to("sink").unwrap().prepare(Priority::Normal).unwrap();
            assert_eq!(ring_memory_bytes(), RING_BYTES);
            send_numbers(&mut source, "sink", before..5);
        });
        source.succeeds();
        expect_numbers(&mut sink, 0..5);
    }
}

#[test]
fn a_call_in_place_lends_its_own_reply_of_any_size_and_fails_as_a_call_does() {
    let stage = Stage::new();
    let _server = stage.spawn_ready(|| {
        let (mut inbox, mut outbox) = open("server").split();
        let mut unanswered = None;
        say("ready");
        loop {
            let message = inbox.recv().unwrap();
            let caller = message.caller().unwrap();
            if let Some(earlier) = unanswered.take() {
                outbox.reply(&earlier, "too late", b"").unwrap();
            }
            match message.action() {
                "later" => unanswered = Some(caller),
                "refuse" => outbox.refuse(&caller, "not today").unwrap(),
                "end" => std::process::exit(0),
                action => {
                    let envelope = Envelope::new(action).flag(message.flag());
                    outbox.reply(&caller, envelope, message.payload()).unwrap()
                }
            }
        }
    });
    let mut client = stage.open("client");
    let error = client.call_in_place("server", "later", b"", std::time::Duration::from_millis(1));
    assert!(matches!(error.unwrap_err(), Error::TimedOut { .. }));
    for (flag, bytes) in (0..).zip([0, 1, 100, 5000, DEFAULT_RING_BYTES].repeat(20)) {
        let (action, payload) = (format!("action {flag}"), vec![flag as u8; bytes]);
        let envelope = Envelope::new(&action).flag(flag);
        let reply = client.call_in_place("server", envelope, &payload, LONG).unwrap();
        assert!((reply.action(), reply.flag(), reply.payload()) == (&action, flag, &payload));
    }
    let error = client.call_in_place("server", "refuse", b"", LONG).unwrap_err();
    nearwire_tests::assert_says(error, &["not today"]);
    let error = client.call_in_place("server", "end", b"", LONG).unwrap_err();
    assert!(matches!(error, Error::Unanswered { .. }), "{error}");
}
