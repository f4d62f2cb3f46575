//! `sub --queue`, and `pub` to a queue.

use std::collections::BTreeSet;

use nearwire::Subscription;

use crate::*;

#[test]
fn members_print_each_line_once_and_pub_waits_for_that() {
    let stage = Stage::new();
    let lines: String = (0..300).map(|number| format!("{number}\n")).collect();
    // Those that leave early have prefetched lines, which the last must print.
    let early = [["--count", "10"], ["--count", "20"]]
        .map(|count| start_ready(&stage, &[&["sub", "jobs", "--queue", "q"], &count[..]].concat()));
    let publishing = Running::start(&mut nearwire(&stage, &["pub", "jobs", "--lines"]));
    let publishing = thread::spawn(move || publishing.finish(lines.as_bytes()).status);
    let mut printed: String = early.map(|member| member.finish(b"").text()).concat();
    assert!(!publishing.is_finished());

    let last = ["sub", "jobs", "--queue", "q", "--prefetch", "3", "--count", "270"];
    printed += &start_ready(&stage, &last).finish(b"").text();
    assert_eq!(publishing.join().unwrap(), 0);
    let numbers: BTreeSet<u32> = printed.lines().map(|line| line.parse().unwrap()).collect();
    assert!(numbers.into_iter().eq(0..300));
}

#[test]
fn a_message_that_could_not_be_printed_goes_to_another_member() {
    let stage = Stage::new();
    let mut publisher = stage.open("boss").publisher("jobs").open().unwrap();
    for round in 0..3 {
        let member = start_unread(&stage, &["sub", "jobs", "--queue", "q"]);
        if round == 0 {
            publisher.publish("", b"work").unwrap();
        }
        member.finish(b"");
    }
    let heir = start_ready(&stage, &["sub", "jobs", "--queue", "q", "--count", "1", "--json"]);
    let [message] = &heir.finish(b"").objects()[..] else { panic!() };
    assert_eq!(json!([message["payload"], message["redelivered"]]), json!(["work", true]));
    publisher.close(LONG).unwrap();
}

#[test]
fn pub_fails_if_a_message_is_set_aside_or_it_is_stopped_before_the_finish() {
    let stage = Stage::new();
    let member = || {
        let worker = stage.domain().unnamed().open().unwrap();
        worker.subscribe(Subscription::new("jobs").queue("q")).unwrap();
        worker
    };
    let mut first = member();
    let publishing = Running::start(&mut nearwire(&stage, &["pub", "jobs", "poison"]));
    drop(first.recv_timeout(LONG).unwrap().hold());
    drop(first);
    for _ in 0..2 {
        drop(member().recv_timeout(LONG).unwrap().hold());
    }
    let outcome = publishing.finish(b"");
    assert_eq!(outcome.status, 1);
    assert_says(outcome.stderr, &["set aside message 1 "]);

    let mut idle = member();
    let publishing = Running::start(&mut nearwire(&stage, &["pub", "jobs", "work"]));
    drop(idle.recv_timeout(LONG).unwrap().hold());
    publishing.signal(Signal::SIGTERM);
    let outcome = publishing.finish(b"");
    assert_ne!(outcome.status, 0);
    assert_says(outcome.stderr, &["1 messages unfinished"]);
}

#[test]
fn pub_says_what_it_waits_for_once_that_takes_long() {
    let stage = Stage::new();
    let mut member = stage.open("member");
    member.subscribe(Subscription::new("jobs").queue("q")).unwrap();
    let mut publishing = Running::start(&mut nearwire(&stage, &["pub", "jobs", "work"]));
    let mut line = String::new();
    publishing.stderr.read_line(&mut line).unwrap();
    assert_says(line, &["waiting for the members of a queue", "(1)"]);
    drop(member.recv_timeout(LONG).unwrap());
    publishing.finish(b"").succeeded();
}

#[test]
fn flags_that_do_not_go_with_a_queue_are_refused() {
    let stage = Stage::new();
    for flags in [&["--prefetch", "1"][..], &["--queue", "q", "--lossy"]] {
        assert_eq!(run(&stage, &[&["sub", "jobs"], flags].concat(), b"").status, 2);
    }
    run(&stage, &["sub", "jobs", "--queue", "q", "--prefetch", "0"], b"").failed(&["prefetch"]);
}
