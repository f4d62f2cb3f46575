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
fn a_write_that_gets_no_answer_may_have_been_made() {
    let stage = Stage::new();
    let broker = start_ready(&stage, &["broker"]);
    broker.signal(Signal::SIGSTOP);
    for write in [&["set", "n", "1"][..], &["set", "n", "1", "--if-absent"], &["delete", "n"]] {
        run(&stage, &[&["state"], write, &["--timeout", "100ms"]].concat(), b"")
            .failed(&["may have been made", "timed out"]);
    }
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

#[test]
fn a_broker_says_where_its_state_is_and_a_store_outlasts_it() {
    let stage = Stage::new();
    let mut broker = Running::start(&mut nearwire(&stage, &["broker", "other"]));
    assert_says(broker.ready(), &["state in memory"]);
    broker.kill();

    let folder = stage.folder().join("store");
    let stored = ["broker", "--store", folder.to_str().unwrap()];
    let mut broker = Running::start(&mut nearwire(&stage, &stored));
    assert_says(broker.ready(), &["state stored in", stored[2]]);
    run(&stage, &[&stored[..], &["second"]].concat(), b"").failed(&["another broker"]);
    for topic in ["a", "b"] {
        run(&stage, &["state", "set", topic, "1"], b"").succeeded();
    }
    broker.kill();
    run(&stage, &[&stored[..], &["--max-topics", "1"]].concat(), b"").failed(&["1 topics"]);
    let broker = start_ready(&stage, &stored);
    assert_eq!(run(&stage, &["state", "list"], b"").text(), "a\t1\nb\t1\n");
    broker.kill();
}

#[test]
fn a_store_that_cannot_grow_refuses_with_the_cause_until_it_can_and_loses_nothing() {
    let stage = Stage::new();
    let folder = stage.folder().join("store");
    let stored = ["broker", "--store", folder.to_str().unwrap()];
    let mut broker =
        Running::start(&mut nearwire_after(&stage, "trap '' XFSZ; ulimit -S -f 32768", &stored));
    broker.ready();
    let value = vec![b'x'; 3 << 20];
    let set = |number: usize| run(&stage, &["state", "set", &number.to_string()], &value);
    let get = |number: usize| run(&stage, &["state", "get", &number.to_string()], b"").succeeded();
    let mut outcomes = (0..20).map(|number| (number, set(number)));
    let (confirmed, refusal) = outcomes.find(|(_, outcome)| outcome.status != 0).unwrap();
    refusal.failed(&["store has failed", "File too large"]);
    run(&stage, &["state", "delete", "0"], b"").failed(&["File too large"]);
    run(&stage, &["state", "set", "new", "1", "--if-absent"], b"").failed(&["File too large"]);
    assert_says(run(&stage, &["alarms"], b"").text(), &["nearwire.broker_store"]);
    assert!(get(0).starts_with(&value));

    let pid = broker.process.id().to_string();
    assert!(
        Command::new("prlimit")
            .args(["--fsize=unlimited:", "--pid", &pid])
            .status()
            .unwrap()
            .success()
    );
    eventually("writes are taken", || set(confirmed + 1).status == 0);
    assert!(!run(&stage, &["alarms"], b"").text().contains("nearwire.broker_store"));
    broker.kill();

    let broker = start_ready(&stage, &stored);
    assert!((0..=confirmed + 1).all(|number| get(number).starts_with(&value)));
    broker.kill();
}
