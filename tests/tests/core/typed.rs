//! Payloads as plain data, text and serde values.

use bytemuck::{Pod, Zeroable};
use nearwire::actor::{Checked, System};
use nearwire::{Envelope, PayloadType, Subscription, Typed};
use nearwire_tests::{Stage, assert_says, open};
use serde::{Deserialize, Serialize};

use crate::*;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame([u64; 1 << 20]);

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(128))]
struct TwoLines([u8; 128]);

#[test]
fn an_8_mib_struct_is_built_in_place_by_a_thread_with_a_small_stack() {
    let stage = Stage::new();
    // In the ring, and as a blob.
    for ring_bytes in [17 << 20, 4096] {
        let mut sink = stage.domain().worker("sink").ring_bytes(ring_bytes).open().unwrap();
        stage
            .spawn(|| {
                let send = || {
                    let mut source = open("source");
                    let mut sender = source.to("sink").unwrap();
                    let mut frame = sender.reserve_plain::<Frame>("frame").unwrap();
                    (0..).zip(&mut frame.0).for_each(|(value, word)| *word = value);
                    frame.commit();
                };
                std::thread::Builder::new()
                    .stack_size(256 << 10)
                    .spawn(send)
                    .unwrap()
                    .join()
                    .unwrap();
            })
            .succeeds();
        let message = sink.recv().unwrap();
        assert!(message.plain::<Frame>().unwrap().0.iter().copied().eq(0..1 << 20));
    }
}

#[test]
fn a_type_aligned_to_a_line_is_aligned_wherever_it_falls() {
    let stage = Stage::new();
    let mut sink = open_small(&stage.domain(), "sink");
    let source = stage.spawn(|| {
        let mut source = open("source");
        let mut sender = source.to("sink").unwrap();
        for byte in 0..=255 {
            sender.send("odd", &vec![0; byte.into()]).unwrap();
            sender.send_plain("one", &Line([byte; 64])).unwrap();
            sender.send("some", &vec![byte; usize::from(byte % 4) * 64]).unwrap();
        }
    });
    for byte in 0..=255 {
        drop(sink.recv().unwrap());
        assert_eq!(sink.recv().unwrap().plain::<Line>().unwrap(), &Line([byte; 64]));
        let lines = vec![Line([byte; 64]); usize::from(byte % 4)];
        assert_eq!(sink.recv().unwrap().plain_slice::<Line>().unwrap(), lines);
    }
    source.succeeds();
}

#[test]
fn a_greater_alignment_is_refused_with_the_one_on_offer() {
    let stage = Stage::new();
    let mut worker = stage.open("worker");
    let mut sender = worker.to("worker").unwrap();
    let error = sender.reserve_plain::<TwoLines>("").err().unwrap();
    assert_says(error, &["TwoLines", "128", "offers 64"]);
    assert_says(sender.send_plain("", &TwoLines::zeroed()).unwrap_err(), &["offers 64"]);
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Order {
    Buy { symbol: String, lots: Vec<u32> },
    Within(Box<Order>),
}

fn order() -> Order {
    Order::Buy { symbol: "Ørsted".into(), lots: vec![1, u32::MAX] }
}

#[test]
fn a_serde_value_arrives_equal() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    stage
        .spawn(|| _ = open("source").to("sink").unwrap().send_serde("", &order()).unwrap())
        .succeeds();
    assert_eq!(sink.recv().unwrap().decode::<Order>().unwrap(), order());
}

#[test]
fn a_payload_of_another_type_is_an_error_that_names_sender_and_type() {
    let stage = Stage::new();
    let mut worker = stage.open("worker");
    let nested = b"\xa1\x66Within".repeat(10_000);
    // A string that claims to be 2^63 bytes long.
    let endless = b"\xa1\x63Buy\xa2\x66symbol\x7b\x80\0\0\0\0\0\0\0";
    for payload in [&b"\xff\xfe\xfd"[..], &nested[..nested.len() - 1], endless] {
        worker.send("worker", "", payload).unwrap();
        let message = worker.recv().unwrap();
        assert_says(message.decode::<Order>().unwrap_err(), &["worker@local", "Order"]);
        assert_says(message.text().unwrap_err(), &["worker@local", "text"]);
        assert_says(message.plain::<u64>().unwrap_err(), &["u64", "takes 8"]);
        assert_says(message.plain_slice::<u64>().unwrap_err(), &["[u64]", "takes 8"]);
        assert_eq!(message.payload(), payload);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Price(u64);

impl Typed for Price {
    const NAME: &str = "Price";
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Volume(u64);

impl Typed for Volume {
    const NAME: &str = "Volume";
}

#[test]
fn a_declared_type_goes_with_each_message_under_one_action() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    let source = stage.spawn(|| {
        let mut source = open("source");
        let mut sender = source.to("sink").unwrap();
        for value in 0..3 {
            sender.send_typed("", &Price(value)).unwrap();
            sender.send_typed("", &Price(value)).unwrap();
            let declared = Envelope::new("").payload_type(PayloadType::of::<Price>());
            assert_says(sender.send(declared, b"odd").unwrap_err(), &["3 bytes", "Price"]);
            sender.send_typed("", &Volume(value)).unwrap();
            sender.send_plain("", &value).unwrap();
        }
    });
    source.succeeds();
    for value in 0..3 {
        assert_eq!(sink.recv().unwrap().typed::<Price>().unwrap(), &Price(value));
        assert_eq!(sink.recv().unwrap().typed::<Price>().unwrap(), &Price(value));
        assert_says(sink.recv().unwrap().typed::<Price>().unwrap_err(), &["Volume", "Price"]);
        assert_says(sink.recv().unwrap().typed::<Price>().unwrap_err(), &["no declared type"]);
    }
}

#[test]
fn a_payload_that_is_truncated_has_no_type_whether_it_is_written_in_place_or_copied() {
    let stage = Stage::new();
    let (mut source, mut sink) = (stage.open("source"), stage.open("sink"));
    sink.subscribe("prices").unwrap();
    let declared = Envelope::new("").payload_type(PayloadType::of::<Price>());
    for bytes in [3, 8] {
        let mut sender = source.to("sink").unwrap();
        let mut slot = sender.reserve(declared, 8).unwrap();
        slot.truncate(bytes);
        slot.commit();
        // A publisher with a history lends a buffer.
        for history in [0, 1] {
            let mut prices = source.publisher("prices").history(history).open().unwrap();
            let mut publication = prices.reserve(declared, 8).unwrap();
            publication.truncate(bytes);
            publication.commit().unwrap();
        }
        for _ in 0..3 {
            let message = sink.recv_timeout(LONG).unwrap();
            assert_eq!(
                (message.payload().len(), message.payload_type().is_some()),
                (bytes, bytes == 8)
            );
        }
    }
}

#[test]
fn a_declared_type_reaches_subscribers_from_the_history_and_over_lossy_rings() {
    let stage = Stage::new();
    let _source = stage.spawn_ready(|| {
        let mut prices = open("source").publisher("prices").history(3).open().unwrap();
        prices.publish_typed("a", &Price(1)).unwrap();
        prices.publish_typed("a", &Volume(2)).unwrap();
        prices.publish("a", b"").unwrap();
        say("ready");
        park();
    });
    for subscription in [Subscription::new("prices"), Subscription::new("prices").lossy(4)] {
        let mut sink = stage.domain().unnamed().open().unwrap();
        sink.subscribe(subscription).unwrap();
        assert_eq!(sink.recv().unwrap().typed::<Price>().unwrap(), &Price(1));
        assert_eq!(sink.recv().unwrap().typed::<Volume>().unwrap(), &Volume(2));
        let last = sink.recv().unwrap();
        assert_eq!((last.payload_type(), last.action()), (None, "a"));
    }
}

#[test]
fn an_actor_refuses_a_call_of_another_declared_type() {
    let stage = Stage::new();
    let _server = stage.spawn_ready(|| {
        let system = System::start().unwrap();
        let spawned = system.actor().name("double").spawn_fn(|Checked(Price(value)), cx| {
            cx.reply(Checked(Volume(2 * value)));
            Ok(())
        });
        spawned.unwrap();
        say("ready");
        park();
    });
    let mut caller = stage.open("caller");
    let mut call = |declared| {
        caller.call("double", Envelope::new("").payload_type(declared), &4_u64.to_ne_bytes(), LONG)
    };
    let reply = call(PayloadType::of::<Price>()).unwrap();
    assert_eq!(reply.payload_type.as_ref(), Some(PayloadType::of::<Volume>()));
    assert_says(call(PayloadType::of::<Volume>()).unwrap_err(), &["Volume", "Price"]);
}

#[test]
fn a_type_that_no_ring_could_carry_cannot_be_declared() {
    for (name, size, align, cause) in [
        ("", 8, 8, "name"),
        (&*"n".repeat(129), 8, 8, "128"),
        ("a", 128, 128, "up to 64"),
        ("a", 6, 3, "power of two"),
        ("a", 6, 4, "multiple"),
    ] {
        assert_says(PayloadType::new(name, size, align).unwrap_err(), &[cause]);
    }
    PayloadType::new(&"n".repeat(128), 64, 64).unwrap();
}
