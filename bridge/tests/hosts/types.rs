//! Types that carry their fields or a schema, between hosts.

use nearwire::actor::System;
use nearwire::limits::{MAX_SCHEMA_BYTES, MIN_RING_BYTES};
use nearwire::state::{Broker, Client, Value};
use nearwire::{Field, FieldKind, PayloadType, Subscription};

use crate::*;

fn foreign(number: u64, bytes: usize) -> PayloadType {
    PayloadType::with_schema("camera.Frame", "protobuf", &patterned(bytes, number)).unwrap()
}

#[test]
fn a_description_crosses_the_wire_once_for_each_link_whether_that_is_lossy_or_not() {
    const SCHEMA_BYTES: usize = 100 << 10;
    const MESSAGES: i64 = 100;
    let (a, b, wire) = Wire::pair("");
    let mut sinks =
        [Subscription::new("frames"), Subscription::new("frames").lossy(200)].map(|terms| {
            let sink = b.domain().unnamed().open().unwrap();
            sink.subscribe(terms).unwrap();
            sink
        });
    let mut frames = a.open("camera").publisher("frames").open().unwrap();
    frames.wait_for_subscribers(2, LONG).unwrap();
    let bid = Field::number("bid", 0, FieldKind::Float, 8);
    let types = [foreign(0, SCHEMA_BYTES), PayloadType::with_fields("Quote", 8, 8, [bid]).unwrap()];
    let before_bytes = wire.bytes();
    for flag in 0..MESSAGES {
        frames.publish(numbered(flag).payload_type(&types[flag as usize % 2]), &[0; 8]).unwrap();
    }
    for sink in &mut sinks {
        for flag in 0..MESSAGES {
            let message = sink.recv_timeout(LONG).unwrap();
            assert_eq!(
                (message.flag(), message.payload_type()),
                (flag, Some(&types[flag as usize % 2]))
            );
        }
    }
    // Under load a frame may be sent again.
    assert!(wire.bytes() - before_bytes < 8 * SCHEMA_BYTES);
}

#[test]
fn more_types_than_a_flow_remembers_cross_to_the_smallest_ring() {
    let (a, b) = pair();
    let mut sink = b.domain().worker("sink").ring_bytes(MIN_RING_BYTES).open().unwrap();
    let mut source = a.open_for("sink");
    let types = Vec::from_iter((0..66).map(|number| foreign(number, MAX_SCHEMA_BYTES)));
    let in_turn = || types.iter().chain(&types[..1]);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for declared in in_turn() {
                source.send("sink", numbered(0).payload_type(declared), b"").unwrap();
            }
        });
        for declared in in_turn() {
            assert_eq!(sink.recv_timeout(LONG).unwrap().payload_type(), Some(declared));
        }
    });
}

#[test]
fn a_state_value_keeps_its_type_at_a_broker_on_another_host() {
    let (a, b) = pair();
    let system = System::builder().domain(&b.domain()).start().unwrap();
    system.actor().name("broker").spawn(Broker::new()).unwrap();
    a.open_for("broker");
    let client = Client::builder().domain(&a.domain()).start().unwrap();
    let declared = foreign(0, 40 << 10);
    client.set("frame", Value::from(b"last").payload_type(&declared), LONG).unwrap();
    assert_eq!(client.get("frame", LONG).unwrap().unwrap().payload_type(), Some(&declared));
}
