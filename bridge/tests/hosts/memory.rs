//! A bridge's total of memory, and how receivers share it.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use nearwire_tests::{Child, argument};

use crate::*;

const MIB: usize = 1 << 20;

/// A role: sends "stalled" as many messages as its argument says, each of the size after that, and ends.
fn flooder() {
    let argument = argument();
    let (count, size_bytes) = argument.split_once(' ').unwrap();
    let (mut source, payload) =
        (domain().unnamed().open().unwrap(), vec![7; size_bytes.parse().unwrap()]);
    source.wait_for("stalled", LONG).unwrap();
    for number in 0..count.parse().unwrap() {
        source.send("stalled", numbered(number), &payload).unwrap();
        if number == 0 {
            say("ready");
        }
    }
}

fn flood(from: &Host, processes: usize, count: usize, size_bytes: usize) -> Vec<Child> {
    let start = |_| {
        let mut flooder = from.stage.spawn_with(format!("{count} {size_bytes}"), flooder);
        flooder.expect("ready");
        flooder
    };
    (0..processes).map(start).collect()
}

/// Sends several times the smallest bridge's memory, in messages that wait for no others.
fn pass_by(from: &Host, to: &Host) {
    let (mut sink, payload) = (to.open("running"), vec![7; 2 * MIB]);
    let mut source = from.open_for("running");
    for number in 0..40 {
        source.send("running", numbered(number), &payload).unwrap();
        assert_eq!(flag(&mut sink), number);
    }
}

/// Receives so many messages from each of so many senders, in order.
fn drain(stalled: &mut Worker, processes: usize, count: usize) {
    let mut next = HashMap::new();
    for _ in 0..processes * count {
        let message = stalled.recv_timeout(LONG).unwrap();
        let next = next.entry(message.sender().to_string()).or_insert(0);
        assert_eq!(message.flag(), *next);
        *next += 1;
    }
}

/// The size of the pools that a bridge has made. One that only receives holds no others.
fn pooled_bytes(host: &Host) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", host.pid())).unwrap().flatten();
    let is_memfd = |path: &std::path::PathBuf| {
        path.read_link().is_ok_and(|target| target.to_string_lossy().starts_with("/memfd:"))
    };
    let files = descriptors.map(|entry| entry.path()).filter(is_memfd).flat_map(fs::metadata);
    let sizes: HashMap<_, _> = files.map(|file| (file.ino(), file.blocks() * 512)).collect();
    sizes.values().sum::<u64>() as usize
}

#[test]
fn many_processes_that_send_to_a_stalled_receiver_stay_within_the_total_and_stall_no_other() {
    let (a, b) = pair_with("", "--memory 32MiB");
    let mut stalled = b.open("stalled");
    let _flooders = flood(&a, 40, 3, MIB);
    pass_by(&a, &b);
    assert!(pooled_bytes(&b) < 32 * MIB, "{}", pooled_bytes(&b));
    drain(&mut stalled, 40, 3);
}

#[test]
fn what_has_waited_for_a_share_is_delivered_in_order_after_its_senders_have_ended() {
    let (a, b) = pair_with("", "--memory 16MiB");
    let mut stalled = b.open("stalled");
    for (count, size_bytes) in [(3, MIB), (2, 80_000), (100, 1000)] {
        flood(&a, 20, count, size_bytes).into_iter().for_each(Child::succeeds);
        drain(&mut stalled, 20, count);
    }
}

#[test]
fn messages_that_each_need_most_of_the_memory_take_turns() {
    let (a, b) = pair_with("", "--memory 16MiB");
    let mut sinks = ["0", "1", "2", "3", "4", "5"].map(|name| b.open(name));
    let send = || {
        let mut source = domain().unnamed().open().unwrap();
        let sink = source.wait_for(&*argument(), LONG).unwrap();
        let blobs =
            [MIB / 2, 2 * MIB, 100, MIB].map(|size| source.pool().copy(&vec![7; size]).unwrap());
        source.send(&sink, numbered(0).blobs(&blobs), b"").unwrap();
        source.send(&sink, numbered(1), &vec![7; 4 * MIB - 4096]).unwrap();
    };
    for name in 0..sinks.len() {
        a.stage.spawn_with(name, send).succeeds();
    }
    std::thread::scope(|scope| {
        for sink in &mut sinks {
            scope.spawn(move || assert_eq!([flag(sink), flag(sink)], [0, 1]));
        }
    });
}

#[test]
fn the_rings_of_many_links_that_have_been_busy_stay_within_the_total() {
    let (a, b) = pair_with("", "--memory 16MiB");
    let mut sink = b.open("sink");
    let mut sources: Vec<_> = (0..200).map(|_| a.open_for("sink")).collect();
    for source in &mut sources {
        for number in 0..70 {
            source.send("sink", numbered(number), &[7; 1000]).unwrap();
        }
    }
    drain(&mut sink, 200, 70);
    assert!(b.status("RssShmem") < 4 << 10, "{} KiB", b.status("RssShmem"));
}

#[test]
fn lossy_subscribers_that_do_not_read_keep_no_message_waiting() {
    let (a, b) = pair_with("", "--memory 16MiB");
    let (idle, mut sink) = (b.open("idle"), b.open("sink"));
    idle.subscribe(nearwire::Subscription::new("frames").lossy(100)).unwrap();
    let mut source = a.open_for("sink");
    let mut publisher = source.publisher("frames").open().unwrap();
    publisher.wait_for_subscribers(1, LONG).unwrap();
    for number in 0..3 {
        publisher.publish(numbered(number), &vec![7; MIB]).unwrap();
        source.send("sink", numbered(number), &vec![7; 4 * MIB - 4096]).unwrap();
        assert_eq!(flag(&mut sink), number);
    }
}
