//! Values with a declared type.

use bytemuck::{Pod, Zeroable};
use nearwire::actor::System;
use nearwire::state::{Broker, Client, Event, Kind, Update, Value};
use nearwire::{PayloadType, Typed};
use nearwire_tests::{LONG, Stage, assert_says, park};

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Typed)]
#[repr(C)]
struct Limits {
    lowest: i64,
    highest: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Typed)]
#[nearwire(name = "Limits")]
#[repr(C)]
struct Older {
    lowest: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Typed)]
#[nearwire(name = "Limits")]
#[repr(C)]
struct Swapped {
    highest: i64,
    lowest: i64,
}

const LIMITS: Limits = Limits { lowest: -5, highest: 5 };

fn foreign(name: &str) -> PayloadType {
    PayloadType::with_schema(name, "jsonschema", &[b' '; 40 << 10]).unwrap()
}

/// A role: a broker that has room for two such schemas, and not for three.
fn broker() {
    let system = System::start().unwrap();
    system.actor().name("broker").spawn(Broker::new().max_bytes(110 << 10)).unwrap();
    park();
}

fn next_update(client: &Client) -> Update {
    loop {
        if let Some(update) = client.recv_timeout(LONG).unwrap().update() {
            return update.clone();
        }
    }
}

#[test]
fn a_value_is_read_by_its_fields_and_keeps_its_type_only_until_the_next_write() {
    let stage = Stage::new();
    let _broker = stage.spawn_ready(broker);
    let client = Client::builder().domain(&stage.domain()).start().unwrap();
    let get = || client.get("limits", LONG).unwrap().unwrap();
    let blob = stage.domain().unnamed().open().unwrap().pool().copy(bytemuck::bytes_of(&LIMITS));
    let blob = blob.unwrap();
    let declared = PayloadType::of::<Limits>();
    for value in [Value::typed(&LIMITS), Value::from(&blob).payload_type(declared)] {
        client.set("limits", value, LONG).unwrap();
        assert_eq!(
            (get().typed().unwrap(), get().typed().unwrap()),
            (LIMITS, Older { lowest: -5 })
        );
        assert_says(get().typed::<Swapped>().unwrap_err(), &["lowest", "highest"]);
        client.set("limits", bytemuck::bytes_of(&LIMITS), LONG).unwrap();
        assert_says(get().typed::<Limits>().unwrap_err(), &["no declared type"]);
    }
    let odd = Value::from(b"odd").payload_type(declared);
    assert_says(client.set("limits", odd, LONG).unwrap_err(), &["3 bytes", "Limits"]);
}

#[test]
fn values_of_mixed_types_keep_them_in_updates_and_in_a_snapshot() {
    const TOPICS: usize = 400;
    let stage = Stage::new();
    let _broker = stage.spawn_ready(broker);
    let watch = || Client::builder().domain(&stage.domain()).all_topics().start().unwrap();
    let early = watch();
    while early.recv_timeout(LONG).unwrap() != Event::SyncSuccess {}

    let types =
        [Some(foreign("A")), None, Some(foreign("B")), Some(PayloadType::of::<Limits>().clone())];
    let writer = Client::builder().domain(&stage.domain()).start().unwrap();
    for number in 0..TOPICS {
        let value = Value::from(bytemuck::bytes_of(&LIMITS));
        let value = types[number % types.len()].iter().fold(value, Value::payload_type);
        writer.dispatch(Kind::State, number.to_string(), value).unwrap();
    }
    let check = |client: &Client| {
        for _ in 0..TOPICS {
            let update = next_update(client);
            let number: usize = str::from_utf8(update.topic()).unwrap().parse().unwrap();
            assert_eq!(update.payload_type(), types[number % types.len()].as_ref());
        }
    };
    check(&early);
    check(&watch());
}

#[test]
fn a_broker_counts_each_type_once_towards_its_limit_while_a_value_has_it() {
    let stage = Stage::new();
    let _broker = stage.spawn_ready(broker);
    let client = Client::builder().domain(&stage.domain()).start().unwrap();
    let set =
        |topic, name| client.set(topic, Value::from(b"{}").payload_type(&foreign(name)), LONG);
    for (topic, name) in [("one", "A"), ("two", "A"), ("three", "A"), ("four", "B")] {
        set(topic, name).unwrap();
    }
    assert_says(set("five", "C").unwrap_err(), &["bytes"]);
    set("four", "C").unwrap();
    client.delete("four", LONG).unwrap();
    set("five", "B").unwrap();
}
