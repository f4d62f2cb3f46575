//! `nearwire journal`

use std::fs;

use crate::*;

fn serve(stage: &Stage, flags: &[&str]) -> Running {
    let folder = stage.folder().join("my orders");
    start_ready(stage, &[&["journal", "serve", "orders", folder.to_str().unwrap()], flags].concat())
}

fn read(stage: &Stage, flags: &[&str]) -> Outcome {
    run(stage, &[&["journal", "read", "orders"], flags].concat(), b"")
}

fn lines(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

#[test]
fn appended_lines_are_read_from_any_position_and_by_a_cursor() {
    let stage = Stage::new();
    run(&stage, &["journal", "append", "orders", "x"], b"").failed(&["no worker \"orders\""]);
    let _journal = serve(&stage, &[]);
    assert_eq!(read(&stage, &[]).text(), "");
    let append = ["journal", "append", "orders", "--lines", "--action", "buy", "--from", "desk"];
    run(&stage, &append, "\u{feff}0\r\n1\n2\n3\n4".as_bytes()).succeeded();

    assert_eq!(read(&stage, &[]).text(), lines(0..5));
    assert_eq!(read(&stage, &["--from", "3"]).text(), lines(3..5));
    assert_eq!(read(&stage, &["--from", "2001-01-01T00:00:00Z", "--count", "1"]).text(), "0\n");
    assert_eq!(read(&stage, &["--from", "end"]).text(), "");
    assert_eq!(read(&stage, &["--cursor", "risk", "--count", "2"]).text(), lines(0..2));
    let info = &run(&stage, &["journal", "info", "orders", "--json"], b"").objects()[0];
    assert_eq!(
        (&info["first"], &info["next"], &info["cursors"]),
        (&json!(0), &json!(5), &json!({"risk": 2}))
    );
    let [first, ..] = &read(&stage, &["--cursor", "risk", "--json"]).objects()[..] else {
        panic!()
    };
    assert_eq!((&first["position"], &first["payload"]), (&json!(2), &json!("2")));
    assert_eq!((&first["from"], &first["action"]), (&json!("desk@local"), &json!("buy")));
    assert_eq!(read(&stage, &["--cursor", "risk"]).text(), "");
    read(&stage, &["--from", "6"]).failed(&["past its end"]);

    let remove = || run(&stage, &["journal", "remove-cursor", "orders", "risk"], b"");
    remove().succeeded();
    remove().failed(&["no cursor \"risk\""]);
    assert_eq!(read(&stage, &["--cursor", "risk"]).text(), lines(0..5));
}

#[test]
fn a_cursor_does_not_pass_a_message_whose_printing_a_signal_has_cut_short() {
    let stage = Stage::new();
    let _journal = serve(&stage, &[]);
    run(&stage, &["journal", "append", "orders", "small"], b"").succeeded();
    run(&stage, &["journal", "append", "orders"], &vec![b'x'; 4 << 20]).succeeded();
    let mut reading =
        start_ready(&stage, &["journal", "read", "orders", "--follow", "--cursor", "risk"]);
    let mut printed = [0; 7];
    reading.process.stdout.as_mut().unwrap().read_exact(&mut printed).unwrap();
    assert_eq!(&printed, b"small\nx");
    reading.signal(Signal::SIGTERM);
    assert!(!reading.process.wait().unwrap().success());
    let info = nearwire::journal::info(&stage.domain(), "orders", LONG).unwrap();
    assert_eq!(info.cursors["risk"], 1);
}

#[test]
fn a_time_to_read_from_counts_in_its_zone_and_must_have_one() {
    let stage = Stage::new();
    let _journal = serve(&stage, &[]);
    run(&stage, &["journal", "append", "orders", "x"], b"").succeeded();
    let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
    let clock = now.trim_end_matches('Z');
    for ahead in [format!("{clock}+02:00"), format!("{clock},5+0200")] {
        assert_eq!(read(&stage, &["--from", &ahead]).text(), "x\n", "{ahead}");
    }
    let behind = format!("{clock}-02:00").replace('T', " ");
    assert_eq!(read(&stage, &["--from", &behind]).text(), "");
    let refused = read(&stage, &["--from", clock]);
    assert_eq!(refused.status, 2);
    assert_says(refused.stderr, &["with its zone"]);
}

#[test]
fn a_gap_is_told_with_its_place_and_its_alarm_names_every_group() {
    let stage = Stage::new();
    let journal = serve(&stage, &["--group", "news"]);
    run(&stage, &["journal", "append", "orders", "x"], b"").succeeded();
    journal.kill();
    let _journal = serve(&stage, &["--group", "news", "--match", "sport/*"]);
    assert_says(read(&stage, &[]).stderr, &["a gap", "news", "before position 1 (2"]);
    let alarms = || run(&stage, &["alarms"], b"").text();
    eventually("the alarm stands", || alarms().contains("nearwire.journal_gap"));
    assert_says(alarms(), &["news, sport/*"]);
}

#[test]
fn a_journal_that_cannot_make_a_ring_for_a_reader_says_why() {
    let stage = Stage::new();
    let folder = stage.folder().join("orders");
    let serve = ["journal", "serve", "orders", folder.to_str().unwrap()];
    let mut journal = Running::start(&mut nearwire_after(&stage, "ulimit -f 2000", &serve));
    journal.ready();
    let reading = Running::start(&mut nearwire(&stage, &["journal", "read", "orders"]));
    let mut warning = String::new();
    journal.stderr.read_line(&mut warning).unwrap();
    assert_says(warning, &["cannot answer a reader", "ulimit -f"]);
    reading.kill();
}

#[test]
fn a_read_and_an_append_give_up_on_a_journal_that_stays_away() {
    let stage = Stage::new();
    let journal = serve(&stage, &[]);
    let start = |command: &[&str]| {
        let arguments = [&["journal"], command, &["orders", "--wait", "100ms"]].concat();
        Running::start(&mut nearwire(&stage, &arguments))
    };
    let mut appending = start(&["append", "--lines"]);
    let input = appending.process.stdin.as_mut().unwrap();
    // More than the journal sends ahead of a reader.
    input.write_all(format!("{}\n", "x".repeat(1 << 20)).repeat(8).as_bytes()).unwrap();
    let next = || nearwire::journal::info(&stage.domain(), "orders", LONG).unwrap().next;
    eventually("all is stored", || next() == 8);
    let mut reading = start(&["read"]);
    reading.process.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    journal.kill();

    let outcome = reading.finish(b"");
    assert_eq!(outcome.status, 1);
    assert_says(outcome.stderr, &["the journal has gone at position"]);
    eventually("the append ends while its input goes on", || input.write_all(b"y\n").is_err());
    let outcome = appending.finish(b"");
    assert_eq!(outcome.status, 1);
    assert_says(outcome.stderr, &["messages confirmed: 8", "no worker"]);
}

#[test]
fn a_signal_ends_the_wait_for_a_first_answer() {
    let stage = Stage::new();
    let mut silent = stage.open("orders");
    for command in ["append", "read"] {
        let running = Running::start(&mut nearwire(&stage, &["journal", command, "orders"]));
        silent.recv_timeout(LONG).unwrap();
        running.signal(Signal::SIGTERM);
        assert_eq!(running.finish(b"").status, -(Signal::SIGTERM as i32));
        while !matches!(silent.try_recv(), Ok(None)) {}
    }
}

#[test]
fn an_append_and_a_follower_go_on_through_kills_of_the_journal() {
    let stage = Stage::new();
    let mut journal = serve(&stage, &[]);
    let follower =
        start_ready(&stage, &["journal", "read", "orders", "--follow", "--count", "100000"]);
    let follower = thread::spawn(move || follower.finish(b"").text());
    let appending = Running::start(&mut nearwire(
        &stage,
        &["journal", "append", "orders", "--lines", "--wait", "60s"],
    ));
    let appending =
        thread::spawn(move || appending.finish(lines(0..100_000).as_bytes()).succeeded());
    for least in [1, 30_000, 60_000] {
        let next = || nearwire::journal::info(&stage.domain(), "orders", LONG).unwrap().next;
        eventually("more is stored", || next() >= least);
        journal.kill();
        journal = serve(&stage, &[]);
    }
    appending.join().unwrap();
    assert!(follower.join().unwrap() == lines(0..100_000));
}

#[test]
fn a_stopped_journal_has_stored_its_group_and_damage_is_found_and_never_printed() {
    let stage = Stage::new();
    let journal = serve(&stage, &["--match", "news/*"]);
    run(&stage, &["pub", "news/world", "precious"], b"").succeeded();
    journal.signal(Signal::SIGTERM);
    journal.finish(b"").succeeded();
    let folder = stage.folder().join("my orders");
    let check = || run(&stage, &["journal", "check", folder.to_str().unwrap()], b"");
    assert_says(check().text(), &["next 1"]);

    let mut has_damaged = false;
    for path in fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()) {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(at) = bytes.windows(8).position(|window| window == b"precious") {
            (bytes[at], has_damaged) = (b'P', true);
            fs::write(path, bytes).unwrap();
        }
    }
    assert!(has_damaged);
    check().failed(&["damaged"]);
    run(&stage, &["journal", "serve", "orders", folder.to_str().unwrap()], b"")
        .failed(&["damaged"]);
}
