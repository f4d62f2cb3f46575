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
