//! Declared types in JSON, from flags, and in recordings.

use std::fs;

use nearwire::state::{Client, Value as StateValue};
use nearwire::{Envelope, Field, FieldKind, PayloadType};

use crate::*;

/// A struct with each kind of field, a value of it, and that value in JSON.
fn quote() -> (PayloadType, Vec<u8>, Value) {
    let level = [
        Field::number("price", 0, FieldKind::Float, 4),
        Field::number("change", 4, FieldKind::Signed, 2),
    ];
    let fields = [
        Field::number("bid", 0, FieldKind::Float, 8),
        Field::number("time", 8, FieldKind::Unsigned, 8),
        Field::nested("levels", 16, 8, level).array(2),
        Field::number("symbol", 32, FieldKind::Unsigned, 1).array(2),
    ];
    let level = |price: f32, change: i16| {
        [&price.to_le_bytes()[..], &change.to_le_bytes(), &[9; 2]].concat()
    };
    let parts =
        [&1.5_f64.to_le_bytes()[..], &[0xff; 8], &level(0.1, -2), &level(f32::NAN, 3), b"AB......"];
    let levels = json!([{"price": 0.1, "change": -2}, {"price": null, "change": 3}]);
    let value = json!({"bid": 1.5, "time": u64::MAX, "levels": levels, "symbol": [65, 66]});
    (PayloadType::with_fields("market.Quote", 40, 8, fields).unwrap(), parts.concat(), value)
}

#[test]
fn json_has_the_type_and_the_fields_of_a_message_and_of_a_state_value() {
    let stage = Stage::new();
    let (declared, payload, fields) = quote();
    let (mut source, envelope) = (stage.open("source"), Envelope::new("").payload_type(&declared));
    let receiver = start_ready(&stage, &["recv", "sink", "--json", "--count", "3"]);
    source.send("sink", envelope, &payload).unwrap();
    let opaque = PayloadType::new("Pair", 2, 1).unwrap();
    source.send("sink", Envelope::new("").payload_type(&opaque), b"hi").unwrap();
    source.send("sink", "", b"hi").unwrap();
    let mut objects = receiver.finish(b"").objects();

    let subscriber = start_ready(&stage, &["sub", "quotes", "--json", "--lossy", "--count", "1"]);
    source.publisher("quotes").open().unwrap().publish(envelope, &payload).unwrap();
    objects.extend(subscriber.finish(b"").objects());

    let broker = start_ready(&stage, &["broker"]);
    let client = Client::builder().domain(&stage.domain()).start().unwrap();
    client.set("last", StateValue::from(&payload).payload_type(&declared), LONG).unwrap();
    objects.extend(run(&stage, &["state", "get", "last", "--json"], b"").objects());
    broker.kill();

    let (name, pair) = (json!("market.Quote"), json!("Pair"));
    let whole = (Some(&name), Some(&fields));
    let seen = Vec::from_iter(objects.iter().map(|it| (it.get("type"), it.get("fields"))));
    assert_eq!(seen, [whole, (Some(&pair), None), (None, None), whole, whole]);
}

#[test]
fn flags_give_a_foreign_schema_to_a_message_and_to_a_state_value() {
    let stage = Stage::new();
    let schema = stage.folder().join("note.json");
    fs::write(&schema, "{}").unwrap();
    let flags =
        ["--type", "Note", "--encoding", "jsonschema", "--schema", schema.to_str().unwrap()];
    let with_flags = |command: &[&str]| run(&stage, &[command, &flags].concat(), b"");
    let mut sink = stage.open("sink");
    with_flags(&["send", "sink", "[1]"]).succeeded();
    let declared = PayloadType::with_schema("Note", "jsonschema", b"{}").unwrap();
    assert_eq!(sink.recv_timeout(LONG).unwrap().payload_type(), Some(&declared));

    let broker = start_ready(&stage, &["broker"]);
    with_flags(&["state", "set", "note", "[1]"]).succeeded();
    let value = &run(&stage, &["state", "list", "--json"], b"").objects()[0];
    assert_eq!((&value["type"], &value["encoding"]), (&json!("Note"), &json!("jsonschema")));
    broker.kill();

    assert_eq!(run(&stage, &["pub", "notes", "[1]", "--type", "Note"], b"").status, 2);
    fs::write(&schema, vec![b' '; 257 << 10]).unwrap();
    with_flags(&["pub", "notes", "[1]"]).failed(&["note.json", "262144"]);
}

#[test]
fn a_recording_has_each_description_once_and_a_replay_gives_the_types_back() {
    const MESSAGES: usize = 40;
    let stage = Stage::new();
    let file = stage.folder().join("typed.mcap");
    let file = file.to_str().unwrap();
    let (quote, payload, _) = quote();
    let types = [quote, PayloadType::with_schema("Frame", "protobuf", &[7; 40 << 10]).unwrap()];
    let recorder = start_ready(&stage, &["record", file, "all", "--count", &MESSAGES.to_string()]);
    let mut publisher = stage.open("source").publisher("all").open().unwrap();
    for number in 0..MESSAGES {
        // Each action has a channel, and a message with a flag is wrapped.
        let (action, flag) = (number.to_string(), (number / 2 % 2) as i64);
        let envelope = Envelope::new(&action).flag(flag).payload_type(&types[number % 2]);
        publisher.publish(envelope, &payload).unwrap();
    }
    assert_eq!(recorder.finish(b"").status, 0);
    // The summary at the file's end repeats each schema.
    assert!(fs::metadata(file).unwrap().len() < 3 * (40 << 10));

    let mut watcher = stage.open("watcher");
    watcher.subscribe("all").unwrap();
    assert_eq!(run(&stage, &["replay", file, "--speed", "max"], b"").status, 0);
    for number in 0..MESSAGES {
        let message = watcher.recv_timeout(LONG).unwrap();
        assert_eq!(
            (message.payload_type(), message.payload()),
            (Some(&types[number % 2]), &*payload)
        );
    }
}
