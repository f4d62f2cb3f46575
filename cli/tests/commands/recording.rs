//! `record` and `replay`. `tests/tools` exchanges files with Python's `mcap`.

use std::fs;
use std::time::{Duration, Instant};

use nearwire::{Envelope, Packet, PayloadType, Priority, Worker};

use crate::*;

/// What `publish_sample` gave, as version 1 of the format. Never write it again.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/version-1.mcap");

type Seen = (String, Priority, Packet);

fn path(stage: &Stage) -> String {
    stage.folder().join("a file.mcap").to_str().unwrap().into()
}

fn subscriber(stage: &Stage, groups: &[&str]) -> Worker {
    let worker = stage.domain().unnamed().ring_bytes(8 << 20).open().unwrap();
    groups.iter().for_each(|group| worker.subscribe(*group).unwrap());
    worker
}

/// All that is queued. Only each group's priorities keep their own order.
fn drain(worker: &mut Worker) -> Vec<Seen> {
    // A publisher may have ended before the worker has taken its rings in, which this waits for.
    worker.unsubscribe("no such group").unwrap();
    let mut all = Vec::new();
    while let Some(message) = worker.try_recv().unwrap() {
        all.push((message.group().unwrap().to_string(), message.priority(), (&message).into()));
    }
    all.sort_by_key(|(group, priority, _)| (group.clone(), *priority as u8));
    all
}

/// Blobs are equal only if they are the same memory.
fn contents(all: &[Seen]) -> Vec<(Seen, Vec<Vec<u8>>)> {
    let split = |(group, priority, packet): &Seen| {
        let mut packet = packet.clone();
        let blobs = packet.blobs.drain(..).map(|blob| blob.bytes().unwrap().into()).collect();
        ((group.clone(), *priority, packet), blobs)
    };
    all.iter().map(split).collect()
}

const SAMPLE_GROUPS: [&str; 2] = ["quotes", "a \"b\"\n/c@far"];

fn publish_sample(stage: &Stage) {
    let worker = stage.open("desk");
    let [mut quotes, mut odd] = SAMPLE_GROUPS.map(|group| worker.publisher(group).open().unwrap());
    let blobs = [&b"first blob"[..], b"", &[0xff; 300]].map(|it| worker.pool().copy(it).unwrap());
    let declared = PayloadType::new("Quote", 8, 8).unwrap();
    quotes.publish("AAPL", b"227.5").unwrap();
    quotes.publish("", b"").unwrap();
    quotes.publish(Envelope::new("AAPL").flag(i64::MIN), b"\xff\0").unwrap();
    quotes.publish(Envelope::new("typed").payload_type(&declared), &[1; 8]).unwrap();
    quotes.publish(Envelope::new("halt").priority(Priority::Urgent), b"now").unwrap();
    odd.publish(Envelope::new("é\u{1b}").blobs(&blobs).payload_type(&declared), &[2; 8]).unwrap();
}

#[track_caller]
fn replay(stage: &Stage, file: &str) -> String {
    let outcome = run(stage, &["replay", file, "--speed", "max"], b"");
    assert_eq!(outcome.status, 0, "{outcome:?}");
    outcome.stderr
}

#[test]
fn a_replay_gives_all_that_was_published_and_so_does_a_file_of_version_1() {
    let stage = Stage::new();
    let (file, mut watcher) = (path(&stage), subscriber(&stage, &SAMPLE_GROUPS));
    let recorder = start_ready(&stage, &[&["record", &*file], &SAMPLE_GROUPS[..]].concat());
    // What is published before the signal is recorded, though the recorder has yet to see it.
    recorder.signal(Signal::SIGSTOP);
    publish_sample(&stage);
    recorder.signal(Signal::SIGINT);
    recorder.signal(Signal::SIGCONT);
    let outcome = recorder.finish(b"");
    assert_eq!((outcome.status, &*outcome.stderr), (0, "recorded 6 messages\n"));
    let published = contents(&drain(&mut watcher));
    assert_eq!(published.len(), 6);
    for file in [&*file, VERSION_1] {
        assert_eq!(replay(&stage, file), "replayed 6 messages\n");
        assert_eq!(contents(&drain(&mut watcher)), published);
    }
}

#[test]
fn an_array_is_replayed_with_its_shape_and_type() {
    let (stage, values) = (Stage::new(), [1.5, 2.5, 3.5, 4.5, 5.5, 6.5]);
    let recorder = start_ready(&stage, &["record", &path(&stage), "depths", "--count", "1"]);
    let camera = stage.open("camera");
    let mut depths = camera.pool().array::<f64>(&[2, 3]).unwrap();
    depths.copy_from_slice(&values);
    let mut publisher = camera.publisher("depths").open().unwrap();
    publisher.publish(Envelope::new("").blobs(&[depths.freeze().into()]), b"odd").unwrap();
    assert_eq!(recorder.finish(b"").status, 0);

    let mut watcher = subscriber(&stage, &["depths"]);
    replay(&stage, &path(&stage));
    let depths = watcher.recv_timeout(LONG).unwrap().blobs()[0].array().unwrap();
    assert_eq!((depths.shape(), depths.values().unwrap()), (&[2, 3][..], &values[..]));
}

/// Gives the messages that a replay, which has failed, says that it has played.
#[track_caller]
fn played_before_failure(outcome: Outcome, causes: &[&str], watcher: &mut Worker) -> Vec<Seen> {
    outcome.failed(causes);
    let seen = drain(watcher);
    if !seen.is_empty() {
        assert_says(outcome.stderr, &[&format!(" {} messages", seen.len())]);
    }
    seen
}

#[track_caller]
fn replay_cut_file(stage: &Stage, file: &str, watcher: &mut Worker) -> Vec<Seen> {
    let outcome = run(stage, &["replay", file, "--speed", "max"], b"");
    played_before_failure(outcome, &["cut short"], watcher)
}

/// Records `publish_sample`, and gives the file's bytes.
fn record_sample(stage: &Stage) -> Vec<u8> {
    let arguments = [&["record", "/dev/stdout", "--count", "6"], &SAMPLE_GROUPS[..]].concat();
    let recorder = start_ready(stage, &arguments);
    publish_sample(stage);
    recorder.finish(b"").stdout
}

fn find(bytes: &[u8], part: &[u8]) -> usize {
    bytes.windows(part.len()).position(|window| window == part).unwrap()
}

#[test]
fn a_changed_byte_is_never_played_from_a_file_or_a_pipe_that_is_whole_or_cut() {
    let stage = Stage::new();
    let (file, ours) = (path(&stage), record_sample(&stage));
    let mut watcher = subscriber(&stage, &SAMPLE_GROUPS);
    replay(&stage, VERSION_1);
    let all = contents(&drain(&mut watcher));
    let data_end = find(&ours, b"\x0f\x04\0\0\0\0\0\0\0");
    let released = fs::read(VERSION_1).unwrap();
    for whole in [&ours, &ours[..data_end], &released] {
        let payload = find(whole, b"227.5");
        // Back from a payload lie its times, channel, length and opcode, and in our files its checksum.
        let fields = [0, 9, 22, 29, 30, 31, 33, 48].map(|back| payload - back);
        let others = [&b"AAPL"[..], b"quotes", b"first blob"].map(|part| find(whole, part));
        for (at, is_piped) in
            fields.into_iter().chain(others).flat_map(|at| [(at, false), (at, true)])
        {
            let mut bytes = whole.to_vec();
            bytes[at] ^= 1;
            fs::write(&file, &bytes).unwrap();
            let source = if is_piped { "/dev/stdin" } else { &file };
            let outcome = run(&stage, &["replay", source, "--speed", "max"], &bytes);
            let part = contents(&played_before_failure(outcome, &[], &mut watcher));
            assert!(part.len() < 6 && part.iter().all(|message| all.contains(message)), "{at}");
        }
    }
}

#[test]
fn what_precedes_the_damage_in_our_file_is_played() {
    let stage = Stage::new();
    let recorder = start_ready(&stage, &["record", "/dev/stdout", "news", "--count", "3"]);
    run(&stage, &["pub", "news", "--lines"], b"one\ntwo\nthree").succeeded();
    let (mut bytes, mut watcher) = (recorder.finish(b"").stdout, subscriber(&stage, &["news"]));
    let at = find(&bytes, b"three");
    bytes[at] = b'T';
    let outcome = run(&stage, &["replay", "/dev/stdin"], &bytes);
    let played = played_before_failure(outcome, &["checksum"], &mut watcher);
    assert!(played.iter().map(|it| &it.2.payload).eq([b"one", b"two"]));
}

#[test]
fn a_damaged_length_is_an_error_though_memory_is_short() {
    let stage = Stage::new();
    let file = path(&stage);
    let write = |options: mcap::WriteOptions| {
        let options =
            options.calculate_data_section_crc(false).calculate_summary_section_crc(false);
        let mut writer = options
            .calculate_chunk_crcs(false)
            .library("tool")
            .create(std::io::Cursor::new(Vec::new()))
            .unwrap();
        let schema = writer.add_schema("action", "", b"").unwrap();
        let channel_id = writer
            .add_channel(schema, "topic", "", &[("key".into(), "value".into())].into())
            .unwrap();
        let header =
            mcap::records::MessageHeader { channel_id, sequence: 0, log_time: 0, publish_time: 0 };
        writer.write_to_known_channel(&header, b"payload").and_then(|()| writer.finish()).unwrap();
        writer.into_inner().into_inner()
    };
    let plain = write(mcap::WriteOptions::new().use_chunks(false));
    // Each place is the fourth byte of a length, so that the length becomes nearly 4 GiB.
    let strings =
        [&b"tool"[..], b"action", b"topic", b"key", b"value"].map(|it| find(&plain, it) - 1);
    let mut cases = vec![(plain.clone(), find(&plain, b"payload") - 27)];
    cases.extend(strings.map(|at| (plain.clone(), at)));
    for (compression, name) in
        [(mcap::Compression::Zstd, &b"zstd"[..]), (mcap::Compression::Lz4, b"lz4")]
    {
        let chunked = write(mcap::WriteOptions::new().compression(Some(compression)));
        let at = find(&chunked, name);
        // The lengths of the chunk's record, of its records, of the compression's name, and of what is compressed.
        cases.extend(
            [at - 37, at - 13, at - 1, at + name.len() + 3].map(|at| (chunked.clone(), at)),
        );
    }
    for (mut bytes, at) in cases {
        bytes[at] = 0xf0;
        fs::write(&file, &bytes).unwrap();
        for source in [&file, "/dev/stdin"] {
            let mut limited = nearwire_after(&stage, "ulimit -v 1048576", &["replay", source]);
            Running::start(&mut limited).finish(&bytes).failed(&["damaged"]);
        }
    }
}

#[test]
fn a_file_that_is_cut_anywhere_replays_its_whole_messages_and_fails() {
    let stage = Stage::new();
    let (file, ours) = (path(&stage), record_sample(&stage));
    let mut watcher = subscriber(&stage, &SAMPLE_GROUPS);
    replay(&stage, VERSION_1);
    let all = contents(&drain(&mut watcher));
    for whole in [ours, fs::read(VERSION_1).unwrap()] {
        let mut counts = Vec::new();
        for length in (40..whole.len()).step_by(29) {
            fs::write(&file, &whole[..length]).unwrap();
            let part = contents(&replay_cut_file(&stage, &file, &mut watcher));
            assert!(part.iter().all(|message| all.contains(message)));
            counts.push(part.len());
        }
        counts.dedup();
        assert_eq!(counts, [0, 1, 2, 3, 4, 5, 6]);

        // A power cut leaves zeros.
        for length in (40..whole.len()).step_by(61) {
            fs::write(&file, [&whole[..length], &[0; 4096]].concat()).unwrap();
            let part = contents(&replay_cut_file(&stage, &file, &mut watcher));
            assert!(part.iter().all(|message| all.contains(message)));
        }
    }
}

#[test]
fn a_recorder_that_is_killed_has_saved_all_that_it_had_taken() {
    let stage = Stage::new();
    let file = path(&stage);
    let recorder = start_ready(&stage, &["record", &file, "news"]);
    // More actions than there are plain channels.
    let mut news = stage.open("desk").publisher("news").open().unwrap();
    (0..5000)
        .for_each(|it| _ = news.publish(&format!("a{it}"), format!("<{it}>").as_bytes()).unwrap());
    eventually("the last is written", || {
        fs::read(&file).unwrap().windows(6).any(|it| it == b"<4999>")
    });
    recorder.kill();
    let mut watcher = subscriber(&stage, &["news"]);
    let played = replay_cut_file(&stage, &file, &mut watcher);
    let expected = (0..5000).map(|it| Packet::new(format!("a{it}"), format!("<{it}>")));
    assert!(played.into_iter().map(|it| it.2).eq(expected));
}

#[test]
fn a_write_that_fails_ends_the_recorder_with_the_cause_and_leaves_a_file_that_replays() {
    let stage = Stage::new();
    let file = path(&stage);
    let mut limited = nearwire_after(&stage, "ulimit -f 1000", &["record", &file, "news"]);
    let mut recorder = Running::start(&mut limited);
    recorder.ready();
    let lines: String = (0..2000).map(|number| format!("{number:1000}\n")).collect();
    run(&stage, &["pub", "news", "--lines"], lines.as_bytes()).succeeded();
    recorder.finish(b"").failed(&["a file.mcap", "cut short", "512000 bytes", "ulimit -f"]);

    let mut watcher = subscriber(&stage, &["news"]);
    let played = replay_cut_file(&stage, &file, &mut watcher);
    let payloads = Vec::from_iter(played.into_iter().map(|it| it.2.payload));
    assert!(payloads.len() > 400 && lines.as_bytes().starts_with(&payloads.join(&b'\n')));
    run(&stage, &["record", "/dev/full", "news"], b"").failed(&["/dev/full", "No space left"]);
}

#[test]
fn a_file_is_overwritten_only_when_asked_and_only_by_a_recording_that_starts() {
    let stage = Stage::new();
    let file = path(&stage);
    fs::write(&file, "precious").unwrap();
    run(&stage, &["record", &file, "news"], b"").failed(&["exists", "--force"]);
    run(&stage, &["record", &file, "news@", "--force"], b"").failed(&["domain name"]);
    assert_eq!(fs::read(&file).unwrap(), b"precious");
    assert_eq!(run(&stage, &["record", &file, "news", "--force", "--count", "0"], b"").status, 0);
    assert_eq!(replay(&stage, &file), "replayed 0 messages\n");
}

#[test]
fn a_file_that_is_damaged_foreign_or_of_a_later_version_is_refused_with_the_cause() {
    let stage = Stage::new();
    let (file, whole) = (path(&stage), fs::read(VERSION_1).unwrap());
    let changed = |old: &[u8], new: &[u8]| {
        let at = whole.windows(old.len()).position(|window| window == old).unwrap();
        [&whole[..at], new, &whole[at + old.len()..]].concat()
    };
    for (bytes, cause) in [
        (Vec::new(), "not an MCAP file"),
        (b"time,price\n1,227.5\n".into(), "not an MCAP file"),
        (changed(b"227.5", b"227.6"), "checksum"),
        ([&whole[..300], &[0; 512], &whole[812..]].concat(), "damaged"),
        (changed(b"version\x01\0\0\x001", b"version\x01\0\0\x002"), "version \"2\""),
    ] {
        fs::write(&file, bytes).unwrap();
        run(&stage, &["replay", &file], b"").failed(&["a file.mcap", cause]);
    }
    run(&stage, &["replay", "/nowhere"], b"").failed(&["/nowhere", "No such file"]);
    for speed in ["0", "-1", "nan", "fast"] {
        assert_eq!(run(&stage, &["replay", VERSION_1, "--speed", speed], b"").status, 2);
    }
}

#[test]
fn a_recording_goes_through_pipes_and_replays_no_faster_than_asked() {
    let stage = Stage::new();
    let recorder = start_ready(&stage, &["record", "/dev/stdout", "news", "--count", "3"]);
    let worker = stage.open("desk");
    let mut news = worker.publisher("news").open().unwrap();
    let pause = Duration::from_millis(200);
    news.publish("", b"1").unwrap();
    eventually("it has the first", || {
        worker.domain().inspect(LONG).unwrap().workers.iter().any(|it| it.received == 1)
    });
    thread::sleep(pause);
    news.publish("", b"2").unwrap();
    let reading = thread::spawn(|| recorder.finish(b"").stdout);
    news.publish("", &vec![3; 5 << 20]).unwrap();

    let (recording, mut watcher) = (reading.join().unwrap(), subscriber(&stage, &["news"]));
    let start = Instant::now();
    assert_eq!(run(&stage, &["replay", "/dev/stdin", "--speed", "0.5"], &recording).status, 0);
    assert!(start.elapsed() >= 2 * pause);
    assert!(drain(&mut watcher).iter().map(|it| it.2.payload.len()).eq([1, 1, 5 << 20]));
}

#[test]
fn groups_that_match_are_recorded_and_those_of_the_own_domain_replay_in_another() {
    let stage = Stage::new();
    let recorder = start_ready(&stage, &["record", &path(&stage), "--match", "camera/*@*"]);
    for group in ["camera/1", "lidar", "camera/2@far"] {
        run(&stage, &["pub", group, "x"], b"").succeeded();
    }
    recorder.signal(Signal::SIGTERM);
    assert_says(recorder.finish(b"").stderr, &["recorded 2 messages"]);

    let mut worker = subscriber(&stage, &["camera/1@other", "camera/2@far"]);
    assert_eq!(run(&stage, &["replay", &path(&stage), "--domain", "other"], b"").status, 0);
    let groups = Vec::from_iter(drain(&mut worker).into_iter().map(|(group, ..)| group));
    assert_eq!(groups, ["camera/1@other", "camera/2@far"]);
}
