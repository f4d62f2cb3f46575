//! `ls`, `groups`, and how the programs describe themselves. Other tools read `top`, `graph` and `metrics` in
//! `tests/tools`.

use crate::*;

#[test]
fn ls_shows_a_stopped_worker_with_its_queue_and_keeps_each_name_on_its_line() {
    let stage = Stage::new();
    assert_eq!(run(&stage, &["ls"], b"").text(), "");
    let (name, _unnamed) = ("a\n\u{1b}[2Jb", stage.domain().unnamed().open().unwrap());
    let (sink, mut source) = (start_ready(&stage, &["recv", name]), stage.open("source"));
    sink.signal(Signal::SIGSTOP);
    let list = |flags: &[&str]| run(&stage, &[&["ls", "--json"], flags].concat(), b"").objects();
    eventually("it has stopped", || list(&[])[0]["state"] == "stopped");
    (0..3).for_each(|_| _ = source.send(name, "", b"12345").unwrap());

    let [stopped, running] = &list(&[])[..] else { panic!() };
    let host = stage.domain().host().unwrap();
    let pick = |row: &Value| ["address", "host", "pid", "queued", "sent"].map(|it| row[it].clone());
    let pids = [sink.process.id(), std::process::id()];
    assert_eq!(json!(pick(stopped)), json!([format!("{name}@local"), host, pids[0], 3, null]));
    assert_eq!(json!(pick(running)), json!(["source@local", host, pids[1], 0, 3]));
    assert!(stopped["node"].is_u64());
    assert_eq!(list(&["--all"]).len(), 3);
    let links = list(&["--links"]);
    assert_eq!(
        json!([links.len(), links[0]["from"], links[0]["bytes"]]),
        json!([1, "source@local", 15])
    );

    let text = run(&stage, &["ls"], b"").text();
    assert_eq!(text.lines().count(), 3, "{text}");
    assert_says(text.lines().nth(1).unwrap(), &[r"a\n\u{1b}[2Jb@local", "stopped"]);
    run(&stage, &["top"], b"").failed(&["terminal", "ls --json"]);
    sink.kill();
}

#[test]
fn groups_lists_a_camera_that_no_one_watches_and_keeps_each_name_on_its_line() {
    let stage = Stage::new();
    assert_eq!(run(&stage, &["groups"], b"").text(), "");
    let frame = nearwire::PayloadType::new("Frame", 1000, 1).unwrap();
    let mut camera = stage.open("eye").publisher("camera/left").open().unwrap();
    let odd = "a\n\u{1b}[2Jb";
    let subscriber = start_ready(&stage, &["sub", odd]);
    let list = |pattern| run(&stage, &["groups", pattern, "--json"], b"").objects();
    let mut listed = Vec::new();
    eventually("it has a rate", || {
        camera.publish(nearwire::Envelope::new("").payload_type(&frame), &[0; 1000]).unwrap();
        listed = list("camera/*");
        listed[0]["rate"].as_f64().unwrap() > 0.0
    });
    let [group] = &listed[..] else { panic!("{listed:?}") };
    let keys = ["group", "publishers", "subscribers", "types", "message_bytes"];
    assert_eq!(
        json!(keys.map(|key| &group[key])),
        json!(["camera/left@local", 1, 0, ["Frame"], 1000])
    );
    assert!(group["bytes_rate"].as_f64() > group["rate"].as_f64());
    assert_eq!(group["from"][0]["worker"], "eye@local");
    assert_eq!(
        [list("*"), list("*@local"), list("*@other"), list("camera")].map(|it| it.len()),
        [2, 2, 0, 0]
    );

    let text = run(&stage, &["groups"], b"").text();
    assert_eq!(text.lines().count(), 3, "{text}");
    let unnamed = format!("nearwire[{}]#1", subscriber.process.id());
    assert_says(text.lines().nth(1).unwrap(), &[r"a\n\u{1b}[2Jb@local", &unnamed]);
    subscriber.kill();
}

#[test]
fn a_queue_shows_with_its_members_in_groups_graph_and_metrics() {
    let stage = Stage::new();
    let _members = ["one", "other"].map(|name| {
        let member = stage.open(name);
        member.subscribe(nearwire::Subscription::new("frames").queue("de\"tect")).unwrap();
        member
    });
    let text = |command| run(&stage, &[command], b"").text();
    assert_says(text("groups"), &[r#"de"tect(2)"#, "one@local +1"]);
    assert_says(text("graph"), &[r#"queue de\"tect"#]);
    assert_says(text("metrics"), &[r#"queue_members{group="frames@local",queue="de\"tect"} 2"#]);
    assert_eq!(run(&stage, &["groups", "--json"], b"").objects()[0]["to"][1]["queue"], "de\"tect");
}

#[test]
fn alarms_name_an_unnamed_origin_by_its_program_and_pid() {
    let stage = Stage::new();
    let worker = stage.domain().unnamed().open().unwrap();
    worker.raise_alarm("hot", nearwire::Severity::Error, "").unwrap();
    let program = std::fs::read_to_string("/proc/self/comm").unwrap();
    let name = format!("{}[{}]#1", program.trim_end(), std::process::id());
    assert_says(run(&stage, &["alarms"], b"").text(), &[&name]);
    let alarm = &run(&stage, &["alarms", "--json"], b"").objects()[0];
    assert_eq!(
        (&alarm["origin_name"], &alarm["origin"]),
        (&json!(name), &json!(worker.reference().to_string()))
    );
}

#[test]
fn it_writes_its_own_completions_and_man_pages() {
    let stage = Stage::new();
    for shell in ["bash", "zsh", "fish"] {
        assert_says(run(&stage, &["--completions", shell], b"").text(), &["replay", "speed"]);
    }
    let folder = stage.folder().join("man");
    run(&stage, &["--man-pages", folder.to_str().unwrap()], b"").succeeded();
    let page = |name| std::fs::read_to_string(folder.join(name)).unwrap();
    assert_says(page("nearwire.1"), &["shared memory", "nearwire\\-record(1)"]);
    assert_says(page("nearwire-state-set.1"), &["TOPIC"]);
    run(&stage, &["--man-pages", "/dev/null/man"], b"").failed(&["/dev/null/man"]);
    for arguments in [&[][..], &["--domain", "d"], &["--completions", "dos"]] {
        assert_eq!(run(&stage, arguments, b"").status, 2, "{arguments:?}");
    }
}
