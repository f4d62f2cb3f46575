//! Subscribing to topics by pattern.

use super::*;

#[test]
fn a_pattern_chooses_the_snapshot_the_updates_and_what_is_caught_up() {
    let stage = Stage::new();
    let broker = start_broker(&stage, "broker");
    let writer = client(&stage).start().unwrap();
    for topic in ["arm/a", "leg/a", "x", "old/arm/a", "arm/b"] {
        writer.set(topic, "1", LONG).unwrap();
    }
    let chosen = client(&stage).matching("arm/*").matching("*/b").topic("x").topic("arm/b");
    let watcher = chosen.start().unwrap();
    expect(&watcher, "Started Online SyncRequest Whole [arm/a=1] [x=1] [arm/b=1] SyncSuccess");
    for topic in [&b"leg/a"[..], b"arm/b", b"leg/b", b"arm/\xff", b"x"] {
        writer.set(topic, "2", LONG).unwrap();
    }
    expect(&watcher, "arm/b=2 leg/b=2 arm/\u{fffd}=2 x=2");

    let _replica = start_broker(&stage, "replica broker");
    broker.kill();
    expect(&watcher, "Offline");
    let other = client(&stage).broker("replica").start().unwrap();
    other.delete("arm/a", LONG).unwrap();
    other.set("leg/a", "3", LONG).unwrap();
    other.set("arm/c", "3", LONG).unwrap();
    let _broker = start_broker(&stage, "broker replica");
    expect(&watcher, "Online SyncRequest Changes [arm/a-] [arm/c=3] SyncSuccess");
}

#[test]
fn patterns_past_the_limits_are_refused() {
    let stage = Stage::new();
    let long = client(&stage).matching(&*"a".repeat(1025));
    assert_says(long.build().unwrap_err(), &["1025 bytes of pattern", "1024"]);
    let many = ["a*"; 1025].into_iter().fold(client(&stage), ClientBuilder::matching);
    assert_says(many.build().unwrap_err(), &["1025 patterns", "1024"]);
}
