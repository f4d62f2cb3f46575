//! Patterns, conditions and stores of shared state.

use crate::*;

#[test]
fn state_is_listed_and_watched_by_pattern() {
    let stage = Stage::new();
    let broker = start_ready(&stage, &["broker"]);
    let set = |topic| run(&stage, &["state", "set", topic, "1"], b"").succeeded();
    for topic in ["arm/a", "leg/a", "leg/b"] {
        set(topic);
    }
    let listed = run(&stage, &["state", "list", "--match", "arm/*", "--match", "*b"], b"");
    assert_eq!(listed.text(), "arm/a\t1\nleg/b\t1\n");
    let watch = start_ready(&stage, &["state", "watch", "x", "--match", "arm/*", "--count", "3"]);
    for topic in ["leg/c", "x", "arm/c"] {
        set(topic);
    }
    assert_eq!(watch.finish(b"").text(), "arm/a\t1\nx\t1\narm/c\t1\n");
    broker.kill();
}

#[test]
fn state_is_set_on_a_condition() {
    let stage = Stage::new();
    let broker = start_ready(&stage, &["broker"]);
    let set = |arguments: &[&str]| run(&stage, &[&["state", "set", "n"], arguments].concat(), b"");
    set(&["0", "--if", ""]).failed(&["not set", "\"n\" is not \"\""]);
    set(&["-1", "--if-absent"]).succeeded();
    set(&["0", "--if-absent"]).failed(&["not set", "has a value"]);
    set(&["2", "--if", "-1"]).succeeded();
    set(&["0", "--if", "-1"]).failed(&["not set"]);
    assert_eq!(run(&stage, &["state", "get", "n"], b"").text(), "2\n");
    broker.kill();
}
