//! Where the kernel says that rings lie.

use std::fs;
use std::sync::Mutex;

use nearwire::limits::DEFAULT_RING_BYTES;
use nearwire::{Priority, WhenFull, WorkerBuilder};
use nix::unistd::Pid;
use tracing_subscriber::filter::LevelFilter;

use crate::machine::{cpus_of, enter_cpuset, last_node, spread};
use crate::*;

const MIB: usize = 1 << 20;

/// A role: sends "sink" a message in a whole ring at each priority, from node 0.
fn source() {
    numa::pin_to_node(0).unwrap();
    let mut source = open("source");
    for priority in Priority::ALL {
        source.to("sink").unwrap().prepare(priority).unwrap();
        source.send("sink", nearwire::Envelope::new("").priority(priority), b"").unwrap();
    }
    park();
}

/// The bytes of rings on each node, from the kernel's table rather than through nearwire.
fn rings_of(pid: Pid) -> Vec<(u32, u64)> {
    segments_of(pid, "nearwire-ring")
}

/// As [`rings_of`], for the segments whose label starts so.
fn segments_of(pid: Pid, label: &str) -> Vec<(u32, u64)> {
    let table = fs::read_to_string(format!("/proc/{pid}/numa_maps")).unwrap();
    let words = table.lines().filter(|line| line.contains(label)).flat_map(str::split_whitespace);
    let mut bytes = std::collections::BTreeMap::new();
    for (node, pages) in words.filter_map(|word| word.strip_prefix('N')?.split_once('=')) {
        *bytes.entry(node.parse().unwrap()).or_default() += pages.parse::<u64>().unwrap() * 4096;
    }
    bytes.into_iter().collect()
}

/// Has `role` send to a sink, and gives where one ring lies, having checked that all four do.
fn place(stage: &Stage, sink: WorkerBuilder, role: fn()) -> numa::Pages {
    let mut sink = sink.open().unwrap();
    let source = stage.spawn_ready(role);
    let pages = sink.recv_timeout(LONG).unwrap().pages().unwrap();
    let all_four: Vec<_> = pages.nodes().map(|(node, bytes)| (node, 4 * bytes)).collect();
    assert_eq!(rings_of(source.pid()), all_four);
    pages
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_ring_made_on_node_0_lies_on_its_receivers_node() {
    let stage = stage();
    for node in 0..=last_node() {
        numa::pin_to_cpu(cpus_of(node)[0]).unwrap();
        let pages = place(&stage, stage.domain().worker("sink"), source);
        assert_eq!(Vec::from_iter(pages.nodes()), [(node, DEFAULT_RING_BYTES as u64)]);
    }
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_receiver_may_choose_a_node_interleaving_or_huge_pages() {
    let (stage, last) = (stage(), last_node());
    numa::pin_to_node(0).unwrap();
    let sink = || stage.domain().worker("sink").ring_bytes(2 * MIB);
    assert_eq!(place(&stage, sink().node(last), source).only_node(), Some(last));

    let pages = place(&stage, sink().placement(Placement::Interleaved), source);
    assert_eq!(Vec::from_iter(pages.nodes()), spread(2 * MIB as u64, 0..=last));

    let pages = place(&stage, sink().placement(Placement::Strict(last)).huge_pages(true), source);
    assert_eq!((pages.only_node(), pages.huge_bytes()), (Some(last), 2 * MIB as u64));
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_sender_that_is_refused_mbind_still_places_the_ring() {
    let (stage, last) = (stage(), last_node());
    let sink = stage.domain().worker("sink").placement(Placement::Strict(last));
    let pages = place(&stage, sink, || {
        seccomp::refuse_numa_calls();
        source();
    });
    assert_eq!(pages.only_node(), Some(last));
}

/// In a role: goes to node 0, where the NUMA system calls are refused if its argument says so.
fn settle_on_node_0() {
    numa::pin_to_node(0).unwrap();
    if argument() == "refused" {
        // With no policy on them, the guest's kernel would move the pages to their writer within seconds.
        fs::write("/proc/sys/kernel/numa_balancing", "0").unwrap();
        seccomp::refuse_numa_calls();
    }
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_ring_that_grows_stays_on_its_receivers_node_even_if_mbind_is_refused() {
    let (stage, last) = (stage(), last_node());
    for mbind in ["allowed", "refused"] {
        let mut sink = stage.domain().worker("sink").node(last).ring_bytes(MIB).open().unwrap();
        let mut source = stage.spawn_with(mbind, || {
            settle_on_node_0();
            let mut source = open("source");
            source.send("sink", "", b"").unwrap();
            say("sent");
            hear();
            let mut sender = source.to("sink").unwrap().when_full(WhenFull::Fail);
            while sender.send("", &[7; 4000]).is_ok() {}
            park();
        });
        source.expect("sent");
        assert_eq!(rings_of(source.pid()), [(last, 4096)], "{mbind}");
        source.tell("");
        source.expect("ready");
        assert_eq!(rings_of(source.pid()), [(last, MIB as u64)], "{mbind}");
        let pages = sink.recv_timeout(LONG).unwrap().pages().unwrap();
        assert_eq!(Vec::from_iter(pages.nodes()), [(last, MIB as u64)], "{mbind}");
    }
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn each_node_with_subscribers_has_one_shared_ring_that_grows_there() {
    for mbind in ["allowed", "refused"] {
        let (stage, nodes) = (stage(), 0..=last_node());
        let subscribe = |node| {
            let worker = stage.domain().unnamed().node(node).open().unwrap();
            worker.subscribe("news").unwrap();
            (node, worker)
        };
        let mut subscribers: Vec<_> = nodes.clone().chain(nodes.clone()).map(subscribe).collect();
        let mut publisher = stage.spawn_with(mbind, || {
            settle_on_node_0();
            let publisher = open("publisher").publisher("news").when_full(WhenFull::Fail);
            let mut publisher = publisher.open().unwrap();
            while publisher.publish("", &[7; 4000]).is_ok() {}
            park();
        });
        publisher.expect("ready");
        let whole_ring_on = |node| (node, DEFAULT_RING_BYTES as u64);
        let shared = segments_of(publisher.pid(), "nearwire-ring-shared");
        assert_eq!(shared, Vec::from_iter(nodes.map(whole_ring_on)), "{mbind}");
        for (node, subscriber) in &mut subscribers {
            let pages = subscriber.recv_timeout(LONG).unwrap().pages().unwrap();
            assert_eq!(Vec::from_iter(pages.nodes()), [whole_ring_on(*node)], "{mbind}");
        }
    }
}

/// In a role: what `work` logs.
fn warnings_of(work: impl FnOnce()) -> Vec<String> {
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_max_level(LevelFilter::WARN);
    logger.with_writer(Mutex::new(log.reopen().unwrap())).init();
    work();
    fs::read_to_string(log.path()).unwrap().lines().map(str::to_owned).collect()
}

/// In a role: checks both answers to a node that has no memory for us, for the given cause.
fn substitutes(node: u32, nearest: u32, cause: &str) {
    let domain = Domain::join().unwrap();
    let warnings = warnings_of(|| {
        for _ in 0..2 {
            let mut sink = domain.worker("sink").node(node).open().unwrap();
            domain.unnamed().open().unwrap().send("sink", "", b"").unwrap();
            assert_eq!(sink.recv().unwrap().pages().unwrap().only_node(), Some(nearest));
            let is_raised = |alarm: &nearwire::Alarm| {
                alarm.name == "nearwire.placement" && alarm.origin == *sink.reference()
            };
            eventually("it raises an alarm", || domain.alarms().unwrap().iter().any(is_raised));
        }
    });
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    assert_says(&warnings[0], &[&format!("node {nearest} instead of node {node}"), cause]);
    let error = domain.worker("sink").placement(Placement::Strict(node)).open().unwrap_err();
    assert_says(error, &[&format!("node {node}"), cause]);
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_memoryless_node_gives_way_to_the_nearest_with_one_warning_unless_strict() {
    stage().spawn(|| substitutes(2, 1, "no memory")).succeeds();
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_forbidden_node_gives_way_to_the_nearest_with_one_warning_unless_strict() {
    let stage = stage();
    let confined = stage.spawn(|| {
        let last = last_node();
        enter_cpuset(0..=1, 0..=last - 1);
        substitutes(last, last - 1, "cpuset");
    });
    confined.succeeds();
}

#[test]
#[ignore = "needs the NUMA guest: .ci/numa-tests"]
fn a_sender_that_may_not_use_a_strict_receivers_node_is_told_why() {
    let stage = stage();
    let strict = Placement::Strict(last_node());
    let mut sink = stage.domain().worker("sink").placement(strict).open().unwrap();
    let confined = stage.spawn(|| {
        enter_cpuset(0..=1, 0..=0);
        let error = open("source").send("sink", "", b"").unwrap_err();
        assert!(matches!(error, Error::Placement(_)), "{error}");
        assert_says(error, &["cpuset"]);
    });
    confined.succeeds();
    assert!(sink.try_recv().unwrap().is_none());
}
