//! Subscriptions by pattern.

use std::fs;

use nearwire::Subscription;

use crate::*;

/// Opens a publisher, and gives how many its first message reaches.
fn publish_once(host: &Host, group: &str) -> usize {
    let mut publisher = host.domain().unnamed().open().unwrap().publisher(group).open().unwrap();
    publisher.publish("", b"").unwrap()
}

/// The patterns that a host's rendezvous has, with the bytes around them.
fn posted_patterns(host: &Host) -> String {
    let board = host.stage.rendezvous().join(format!("board.{}", "f".repeat(32)));
    let files = board.read_dir().into_iter().flatten().flatten();
    let bytes: Vec<u8> = files.flat_map(|file| fs::read(file.path())).flatten().collect();
    String::from_utf8_lossy(&bytes).into()
}

#[test]
fn a_pattern_covers_later_groups_of_another_host_but_none_in_its_domain_local() {
    let (a, b) = pair();
    let mut worker = b.open("viewer");
    worker.subscribe(Subscription::matching("camera/*@*")).unwrap();
    worker.subscribe("camera/left").unwrap();
    eventually("the pattern has crossed", || posted_patterns(&a).contains("camera"));
    for group in ["camera/left@net", "camera/right@plant"] {
        assert_eq!(publish_once(&a, group), 1);
        assert_eq!(worker.recv_timeout(LONG).unwrap().group().unwrap().as_str(), group);
    }
    assert_eq!(publish_once(&a, "camera/left@local"), 0);
    assert_eq!(publish_once(&a, "lidar"), 0);
    assert!(worker.unsubscribe_matching("camera/*@*").unwrap());
    eventually("the pattern has gone", || posted_patterns(&a).is_empty());
    assert_eq!(publish_once(&a, "camera/right"), 0);
}

#[test]
fn a_pattern_covers_only_the_groups_that_both_hosts_export() {
    let (a, b) = pair_with("--export */left --export lidar", "--export camera/*@net");
    let mut worker = b.domain_named("local").worker("hidden viewer").open().unwrap();
    worker.subscribe(Subscription::matching("secret/*@net")).unwrap();
    worker.subscribe(Subscription::matching("*@*").filter("^$")).unwrap();
    eventually("the pattern has crossed", || !posted_patterns(&a).is_empty());
    for group in ["camera/right", "lidar", "secret/left", "camera/left@plant"] {
        assert_eq!(publish_once(&a, group), 0, "{group}");
    }
    assert_eq!(publish_once(&a, "camera/left"), 1);
    assert_eq!(worker.recv_timeout(LONG).unwrap().group().unwrap().worker(), "camera/left");
    let posted = posted_patterns(&a);
    assert!(!posted.contains("secret") && !posted.contains("hidden"), "{posted:?}");
}
