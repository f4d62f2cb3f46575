//! `send` and `recv`.

use std::fs::File;

use crate::*;

/// What `recv --count` prints for `send --lines`.
fn carry_lines(input: &[u8], count: usize) -> Vec<u8> {
    let stage = Stage::new();
    let sink = start_ready(&stage, &["recv", "sink", "--count", &count.to_string()]);
    let sink = thread::spawn(move || sink.finish(b""));
    run(&stage, &["send", "sink", "--lines"], input).succeeded();
    sink.join().unwrap().succeeded()
}

#[test]
fn a_million_lines_cross_byte_for_byte() {
    let line = |number: usize| format!("{number} {}\n", "é".repeat(number % 50));
    let input: String = (0..1_000_000).map(line).collect();
    assert!(carry_lines(input.as_bytes(), 1_000_000) == input.as_bytes());
}

#[test]
fn a_line_may_be_larger_than_the_ring() {
    let input = [&b"first\n"[..], &vec![b'x'; 5 << 20], b"\nlast\n"].concat();
    assert!(carry_lines(&input, 3) == input);
}

#[test]
fn lines_keep_every_byte_but_their_ends_and_the_last_gains_a_newline() {
    let input = b"\xfe\n\na\rb\n\xef\xbb\xbf\0\xff\x1b[0m\nlast";
    assert_eq!(carry_lines(input, 5), [&input[..], b"\n"].concat());
}

#[test]
fn lines_are_the_same_however_the_file_was_saved() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    sink.subscribe("news").unwrap();
    let windows = "\u{feff}één\r\n\r\nb \r\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    let texts = [windows, "één\r\n\nb \r", "\u{feff}één\n\nb "].map(Vec::from);
    for input in texts.into_iter().chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]) {
        for command in [["send", "sink", "--lines"], ["pub", "news", "--lines"]] {
            run(&stage, &command, "\u{feff}".as_bytes()).succeeded();
            run(&stage, &command, &input).succeeded();
            for line in ["één", "", "b "] {
                assert_eq!(sink.recv_timeout(LONG).unwrap().payload(), line.as_bytes());
            }
        }
    }
    // Without `--lines` the input is bytes, not text.
    run(&stage, &["send", "sink"], windows.as_bytes()).succeeded();
    assert_eq!(sink.recv_timeout(LONG).unwrap().payload(), windows.as_bytes());
}

#[test]
fn a_short_first_line_is_sent_without_waiting_for_more() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    let mut source = Running::start(&mut nearwire(&stage, &["send", "sink", "--lines"]));
    source.process.stdin.as_mut().unwrap().write_all(b"a\n").unwrap();
    assert_eq!(sink.recv_timeout(LONG).unwrap().payload(), b"a");
    source.finish(b"").succeeded();
}

#[test]
fn json_tells_the_sender_the_envelope_and_the_payload() {
    let stage = Stage::new();
    let sink = start_ready(&stage, &["recv", "a sink@plant", "--count", "2", "--json"]);
    let send = ["send", "a sink@plant", "--from", "me", "--action", "a\"b", "--flag", "-7"];
    run(&stage, &[&send[..], &["--priority", "0"]].concat(), b"two\nlines").succeeded();
    run(&stage, &["--domain", "plant", "send", "a sink", "--from", "me"], b"\xff").succeeded();
    let first = json!({"from": "me@local", "action": "a\"b", "flag": -7, "priority": 0,
        "payload": "two\nlines", "blobs": []});
    let second = json!({"from": "me@plant", "action": "", "flag": 0, "priority": 2,
        "payload_base64": "/w==", "blobs": []});
    assert_eq!(sink.finish(b"").messages(), [first, second]);
}

#[test]
fn a_sender_may_start_first_if_it_waits() {
    let stage = Stage::new();
    let source = Running::start(&mut nearwire(&stage, &["send", "sink", "hi", "--wait", "60s"]));
    let sink = start_ready(&stage, &["recv", "sink", "--count", "1"]);
    source.finish(b"").succeeded();
    assert_eq!(sink.finish(b"").text(), "hi\n");
}

#[test]
fn both_sides_name_the_folder_and_the_domain_that_they_use() {
    let (stage, other) = (Stage::new(), Stage::new());
    let mut sink = Running::start(&mut nearwire(&stage, &["recv", "sink", "--count", "1"]));
    let folder = stage.rendezvous().display().to_string();
    assert_says(sink.ready(), &[&folder, "\"local\""]);
    let elsewhere = other.rendezvous().display().to_string();
    run(&other, &["send", "sink", ""], b"").failed(&["\"sink\"", &elsewhere, "\"local\""]);
    run(&other, &["send", "sink", "", "--dir", &folder], b"").succeeded();
    assert_eq!(sink.finish(b"").text(), "\n");
}

#[test]
fn a_silence_ends_recv_with_what_came_before_printed() {
    let stage = Stage::new();
    let mut source = stage.open("source");
    let sink = start_ready(&stage, &["recv", "sink", "--timeout", "2s"]);
    source.send("sink", "", b"before").unwrap();
    let outcome = sink.finish(b"");
    outcome.failed(&["timed out", "2s"]);
    assert_eq!(outcome.stdout, b"before\n");
}

#[test]
fn bad_input_fails_with_its_cause_and_bad_usage_exits_2() {
    let stage = Stage::new();
    let _holder = stage.open("taken");
    let long = "n".repeat(256);
    for (arguments, cause) in [
        (&["recv", ""][..], "empty"),
        (&["recv", &long], "limit is 255"),
        (&["recv", "taken"], "taken by a live worker"),
        (&["recv", "sink", "--node", "999"], "node 999"),
        (&["recv", "sink", "--ring", "2GiB"], "out of range"),
        (&["send", "a\nb\x1b", "text"], "a\\nb\\u{1b}"),
        (&["send", "taken", "text", "--action", &long], "limit of 255"),
    ] {
        run(&stage, arguments, b"").failed(&[cause]);
    }
    for arguments in
        [&["recv"][..], &["send", "a", "--priority", "4"], &["send", "a", "--wait", "x"]]
    {
        assert_eq!(run(&stage, arguments, b"").status, 2);
    }
}

#[test]
fn a_line_past_the_budget_is_refused_by_number_and_earlier_ones_arrive() {
    let stage = Stage::new();
    let sink = start_ready(&stage, &["recv", "sink", "--count", "1", "--ring", "4KiB"]);
    let input = [&b"first\n"[..], &[b'x'; 5000]].concat();
    run(&stage, &["send", "sink", "--lines", "--blob-budget", "4KiB"], &input)
        .failed(&["line 2", "4096 bytes"]);
    assert_eq!(sink.finish(b"").text(), "first\n");
}

#[test]
fn a_closed_stdout_ends_recv_quietly() {
    let stage = Stage::new();
    let sink = start_unread(&stage, &["recv", "sink"]);
    run(&stage, &["send", "sink", "unheard"], b"").succeeded();
    sink.finish(b"").succeeded();
}

#[test]
fn a_terminal_is_shown_escapes_rather_than_sent_them() {
    for (flags, shown) in [
        (&[][..], r"\u{1b}[2J \u{9b} \u{202e} \r é"),
        (&["--json"], r"\u001b[2J \u009b \u202e \r é"),
    ] {
        let stage = Stage::new();
        let terminal = nix::pty::openpty(None, None).unwrap();
        let arguments = [&["recv", "sink", "--count", "1"], flags].concat();
        let mut sink = Running::start(nearwire(&stage, &arguments).stdout(terminal.slave));
        sink.ready();
        run(&stage, &["send", "sink", "\x1b[2J \u{9b} \u{202e} \r é"], b"").succeeded();
        let line = BufReader::new(File::from(terminal.master)).lines().next().unwrap().unwrap();
        assert_says(line, &[shown]);
    }
}
