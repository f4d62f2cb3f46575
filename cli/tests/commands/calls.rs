//! `echo`, `call` and `monitor`.

use crate::*;

#[test]
fn echo_answers_calls_and_its_monitor_says_that_it_died() {
    let stage = Stage::new();
    let caller = Running::start(&mut nearwire(&stage, &["call", "echo", "early", "--wait", "60s"]));
    let mut echo = start_ready(&stage, &["echo", "echo"]);
    assert_eq!(caller.finish(b"").text(), "early\n");
    run(&stage, &["send", "echo", "no call"], b"").succeeded();
    assert_eq!(run(&stage, &["call", "echo", "again"], b"").text(), "again\n");
    let monitor = start_ready(&stage, &["monitor", "echo", "--json"]);
    echo.process.kill().unwrap();
    echo.process.wait().unwrap();
    assert_eq!(monitor.finish(b"").objects(), [json!({"address": "echo@local", "reason": "died"})]);
    assert_eq!(run(&stage, &["monitor", "echo"], b"").text(), "echo@local not_found\n");
}

#[test]
fn a_call_fails_with_its_cause_and_a_monitor_sees_a_normal_end() {
    let stage = Stage::new();
    run(&stage, &["call", "sink", ""], b"").failed(&["no worker"]);
    let sink = start_ready(&stage, &["recv", "sink", "--count", "2"]);
    let monitor = start_ready(&stage, &["monitor", "sink"]);
    run(&stage, &["call", "sink", "", "--timeout", "200ms"], b"")
        .failed(&["timed out", "sink@local"]);
    run(&stage, &["call", "sink", ""], b"").failed(&["ended before it replied"]);
    sink.finish(b"").succeeded();
    assert_eq!(monitor.finish(b"").text(), "sink@local normal\n");
}
