//! `pub`, `sub`, `broker`, `state` and `alarms`.

use nearwire::Severity;

use crate::*;

#[test]
fn lines_reach_each_subscriber_that_wants_their_action() {
    let stage = Stage::new();
    let lines: String = (0..50_000).map(|number| format!("{number}\n")).collect();
    run(&stage, &["pub", "news", "to no one"], b"").succeeded();
    run(&stage, &["pub", "news", "", "--wait", "50ms"], b"").failed(&["fewer than 1", "news"]);
    let all = start_ready(&stage, &["sub", "news", "--count", "50001"]);
    let some = start_ready(
        &stage,
        &["sub", "news@local", "--filter", "^al", "--lossy", "--count", "1", "--json"],
    );
    let reading = thread::spawn(|| all.finish(b"").text());
    run(&stage, &["pub", "news", "--lines"], lines.as_bytes()).succeeded();
    run(&stage, &["pub", "news", "fire", "--action", "alert", "--from", "desk"], b"").succeeded();
    assert!(reading.join().unwrap().replace("fire\n", "") == lines);
    let message = json!({"from": "desk@local", "group": "news@local", "missed": 0, "published": 1, "history": false, "redelivered": false, "action": "alert", "flag": 0, "priority": 2, "payload": "fire", "blobs": []});
    assert_eq!(some.finish(b"").messages(), [message]);
    run(&stage, &["sub", "news", "--filter", "a{2,1}"], b"")
        .failed(&["filter", "invalid repetition"]);
}

#[test]
fn sub_takes_names_and_patterns_together_and_each_message_once() {
    let stage = Stage::new();
    let arguments =
        ["sub", "lidar", "camera/1", "--match", "camera/*", "--match", "*@far", "--json"];
    let all = start_ready(&stage, &arguments);
    for group in ["camera/1", "camera/2", "radar", "lidar", "radar@far"] {
        run(&stage, &["pub", group, "x"], b"").succeeded();
    }
    all.signal(Signal::SIGTERM);
    let mut groups = Vec::from_iter(all.finish(b"").objects().iter().map(|it| it["group"].clone()));
    groups.sort_by_key(Value::to_string);
    assert_eq!(groups, ["camera/1@local", "camera/2@local", "lidar@local", "radar@far"]);
    run(&stage, &["sub", "--match", "*@"], b"").failed(&["domain", "empty"]);
    assert_eq!(run(&stage, &["sub"], b"").status, 2);
}

#[test]
fn the_ready_line_mentions_match_only_if_a_name_holds_a_star() {
    let stage = Stage::new();
    let file = stage.folder().join("file.mcap");
    for (arguments, has_hint) in [
        (&["sub", "camera/*"][..], true),
        (&["record", file.to_str().unwrap(), "camera/*"], true),
        (&["sub", "camera", "--match", "camera/*"], false),
    ] {
        let mut command = Running::start(&mut nearwire(&stage, arguments));
        assert_eq!(command.ready().contains("--match"), has_hint, "{arguments:?}");
        command.kill();
    }
}

#[test]
fn json_tells_history_from_news_and_has_the_publishers_count() {
    let stage = Stage::new();
    let mut publisher = stage.open("desk").publisher("news").history(1).open().unwrap();
    for _ in 0..2 {
        publisher.publish("", b"").unwrap();
    }
    let late = start_ready(&stage, &["sub", "news", "--count", "2", "--json"]);
    publisher.publish("", b"").unwrap();
    let messages = late.finish(b"").messages();
    let postmarks =
        messages.iter().map(|message| json!([message["published"], message["history"]]));
    assert_eq!(postmarks.collect::<Vec<_>>(), [json!([2, true]), json!([3, false])]);
}

#[test]
fn a_stopped_subscriber_of_the_latest_prints_the_last_keyed_line_of_each_action() {
    let stage = Stage::new();
    let screen = start_ready(&stage, &["sub", "quotes", "--latest", "--count", "500"]);
    screen.signal(Signal::SIGSTOP);
    let pid = Pid::from_raw(screen.process.id() as i32);
    nix::sys::wait::waitpid(pid, Some(nix::sys::wait::WaitPidFlag::WUNTRACED)).unwrap();
    let line = |number| format!("S{}\t{number}\tbid\r\n", number % 500);
    let lines: String = (0..20_000).map(line).collect();
    run(&stage, &["pub", "quotes", "--keyed"], format!("\u{feff}{lines}").as_bytes()).succeeded();
    screen.signal(Signal::SIGCONT);
    let last: String = (19_500..20_000).map(|number| format!("{number}\tbid\n")).collect();
    assert_eq!(screen.finish(b"").text(), last);

    run(&stage, &["pub", "quotes", "--keyed"], b"a\t1\nb 2\n").failed(&["line 2", "no tab"]);
    run(&stage, &["pub", "quotes", "--keyed"], b"\ta\n\xff\t1\n").failed(&["line 2", "UTF-8"]);
}

#[test]
fn empty_keyed_lines_are_skipped_but_keep_their_numbers() {
    let stage = Stage::new();
    let screen = start_ready(&stage, &["sub", "quotes", "--count", "2"]);
    run(&stage, &["pub", "quotes", "--keyed"], b"a\t1\r\n\r\nb\t2\n\n").succeeded();
    assert_eq!(screen.finish(b"").text(), "1\n2\n");
    run(&stage, &["pub", "quotes", "--keyed"], b"\n\na 1\n").failed(&["line 3", "no tab"]);
}

#[test]
fn a_publisher_keeps_the_latest_line_of_each_action_for_late_subscribers() {
    let stage = Stage::new();
    let early = start_ready(&stage, &["sub", "quotes", "--count", "3"]);
    let mut feed =
        Running::start(&mut nearwire(&stage, &["pub", "quotes", "--keyed", "--keep-latest"]));
    feed.process.stdin.as_mut().unwrap().write_all(b"a\t1\nb\t2\na\t3\n").unwrap();
    assert_eq!(early.finish(b"").text(), "1\n2\n3\n");
    let late =
        start_ready(&stage, &["sub", "quotes", "--count", "2", "--json"]).finish(b"").objects();
    let late = late.iter().map(|it| json!([it["action"], it["payload"], it["history"]]));
    assert_eq!(Vec::from_iter(late), [json!(["b", "2", true]), json!(["a", "3", true])]);
    feed.finish(b"").succeeded();
}

#[test]
fn state_is_set_got_watched_and_deleted_through_two_brokers() {
    let stage = Stage::new();
    let state = |arguments: &[&str]| {
        run(
            &stage,
            &[&["state"], arguments, &["--broker", "a", "--broker", "b"]].concat(),
            b"input",
        )
    };
    state(&["set", "speed", "1"]).failed(&["no worker", "\"a\""]);
    let a = start_ready(&stage, &["broker", "a", "--peer", "b"]);
    state(&["set", "speed", "-1"]).succeeded();
    let b = start_ready(&stage, &["broker", "b", "--peer", "a"]);
    run(&stage, &["broker", "b"], b"").failed(&["taken"]);
    run(&stage, &["broker", "--peer", "a@"], b"").failed(&["domain name"]);
    a.kill();
    assert_eq!(state(&["get", "speed"]).text(), "-1\n");
    let [text, json] = [&[][..], &["--json", "speed"]].map(|more| {
        start_ready(&stage, &[&["state", "watch", "--broker", "b", "--count", "3"], more].concat())
    });
    state(&["set", "speed"]).succeeded();
    state(&["delete", "speed"]).succeeded();
    state(&["get", "speed"]).failed(&["speed", "no value"]);
    assert_eq!(text.finish(b"").text(), "speed\t-1\nspeed\tinput\nspeed\n");
    let entries: Vec<_> = json
        .finish(b"")
        .objects()
        .iter()
        .map(|entry| json!([entry["topic"], entry["payload"], entry["kind"]]))
        .collect();
    assert_eq!(
        entries,
        [
            json!(["speed", "-1", "state"]),
            json!(["speed", "input", "state"]),
            json!(["speed", null, "delete"])
        ]
    );
    b.kill();
}

#[test]
fn alarms_are_listed_with_their_text_escaped() {
    let stage = Stage::new();
    assert_eq!(run(&stage, &["alarms"], b"").text(), "");
    let mut pump = stage.open("pump");
    pump.outbox().raise_alarm("hot", Severity::Error, "9\n\x1b[2J").unwrap();
    assert_says(
        run(&stage, &["alarms"], b"").text(),
        &["error", "\"hot\" from \"pump@local\": \"9\\n\\u{1b}[2J\"\n"],
    );
    let [alarm] = &run(&stage, &["alarms", "--json"], b"").objects()[..] else { panic!() };
    assert_eq!(
        json!([alarm["name"], alarm["origin"], alarm["severity"], alarm["comment"]]),
        json!(["hot", "pump@local", "error", "9\n\x1b[2J"])
    );

    let mut watch = start_ready(&stage, &["alarms", "--watch", "--json"]);
    drop(pump);
    let lines = BufReader::new(watch.process.stdout.take().unwrap()).lines().take(2);
    assert_eq!(
        lines
            .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["raised"].clone())
            .collect::<Vec<_>>(),
        [true, false]
    );
    watch.kill();
}
