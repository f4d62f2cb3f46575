//! Types that carry their fields or a foreign schema.

use bytemuck::{Pod, Zeroable};
use nearwire::actor::{Checked, System};
use nearwire::limits::{MAX_FIELD_DEPTH, MAX_FIELDS, MAX_SCHEMA_BYTES, MIN_RING_BYTES};
use nearwire::{Envelope, Field, FieldKind, PayloadType, Subscription, Typed};
use nearwire_tests::{Stage, assert_says};

use super::*;

/// Declares a struct that has the name "market.Quote".
macro_rules! quote {
    ($name:ident $fields:tt) => {
        #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Typed)]
        #[nearwire(name = "market.Quote")]
        #[repr(C)]
        struct $name $fields
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Typed)]
#[repr(C)]
struct Level {
    price: f64,
    size: u32,
    _padding: [u8; 4],
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Typed)]
#[repr(C)]
struct Deeper {
    price: f64,
    size: u32,
    orders: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Typed)]
#[repr(transparent)]
struct Dollars(f64);

quote!(Quote { bid: f64, ask: f64 });
quote!(Grown { bid: f64, ask: f64, levels: [Level; 2] });

/// As programs declare it that list no fields.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Opaque([f64; 2]);

impl Typed for Opaque {
    const NAME: &str = "market.Quote";
}

const QUOTE: Quote = Quote { bid: 1.0, ask: 2.0 };
const GROWN: Grown =
    Grown { bid: 1.0, ask: 2.0, levels: [Level { price: 3.0, size: 4, _padding: [0; 4] }; 2] };

fn read<Wanted: Typed, Sent: Typed>() -> nearwire::Result<()> {
    PayloadType::of::<Wanted>().check(Some(PayloadType::of::<Sent>()), size_of::<Sent>())
}

/// A type whose schema is so many bytes that depend on its number.
fn foreign(number: usize, bytes: usize) -> PayloadType {
    let schema =
        Vec::from_iter((0..251).map(|place| (place + number) as u8)).repeat(bytes.div_ceil(251));
    PayloadType::with_schema(&format!("camera.Frame{number}"), "protobuf", &schema[..bytes])
        .unwrap()
}

#[test]
fn a_derived_type_equals_the_same_one_declared_at_run_time() {
    let float = |name, offset| Field::number(name, offset, FieldKind::Float, 8);
    let level = [float("price", 0), Field::number("size", 8, FieldKind::Unsigned, 4)];
    let fields =
        [float("ask", 8), float("bid", 0), Field::nested("levels", 16, 16, level).array(2)];
    let declared = PayloadType::with_fields("market.Quote", 48, 8, fields).unwrap();
    assert_eq!(&declared, PayloadType::of::<Grown>());
    assert_eq!(declared.fields(), Grown::FIELDS);
    assert_eq!(Level::NAME, "Level");

    quote!(Wrapped { bid: Dollars, r#ask: Dollars });
    assert_eq!(PayloadType::of::<Wrapped>(), PayloadType::of::<Quote>());

    #[derive(Clone, Copy, Pod, Zeroable, Typed)]
    #[repr(transparent)]
    struct Matrix<T> {
        cells: [[T; 3]; 2],
    }
    assert_eq!(Matrix::<f64>::FIELDS, [float("cells", 0).array(6)]);
}

#[test]
fn a_reader_whose_fields_differ_is_refused_with_the_field_named() {
    quote!(Swapped { ask: f64, bid: f64 });
    quote!(Whole { bid: f64, ask: i64 });
    quote!(Moved { bid: f64, _gap: u64, ask: f64 });
    quote!(Longer { bid: f64, ask: f64, levels: [Level; 3] });
    quote!(Fuller { bid: f64, ask: f64, levels: [Deeper; 2] });
    for (outcome, cause) in [
        (read::<Quote, Swapped>(), r#"has the field "ask" in place of "bid""#),
        (read::<Quote, Whole>(), r#""ask" as i64 rather than f64"#),
        (read::<Quote, Moved>(), r#""ask" at the offset 16 rather than 8"#),
        (read::<Grown, Quote>(), r#"lacks the field "levels""#),
        (read::<Grown, Longer>(), r#""levels" as [struct; 3] rather than [struct; 2]"#),
        (read::<Grown, Fuller>(), r#"has the further field "levels.orders""#),
        (read::<Fuller, Grown>(), r#"lacks the field "levels.orders""#),
        (read::<Opaque, Grown>(), "48 bytes"),
        (read::<Level, Deeper>(), "Deeper"),
    ] {
        assert_says(outcome.unwrap_err(), &[cause]);
    }
    quote!(Best { best: Level });
    quote!(BestGrown { best: Deeper, time: u64 });
    read::<Best, BestGrown>().unwrap();
}

#[test]
fn a_foreign_type_is_compared_by_its_name_and_encoding() {
    let declare =
        |name, encoding, schema| PayloadType::with_schema(name, encoding, schema).unwrap();
    let wanted = declare("market.Quote", "protobuf", b"old");
    for payload_bytes in [0, 16, 1 << 20] {
        assert!(wanted.accepts(Some(&declare("market.Quote", "protobuf", b"new")), payload_bytes));
    }
    let other = declare("market.Quote", "ros2msg", b"old");
    assert_says(wanted.check(Some(&other), 16).unwrap_err(), &["protobuf", "ros2msg"]);
    assert!(!wanted.accepts(Some(&declare("Trade", "protobuf", b"old")), 16));
    assert!(!wanted.accepts(Some(PayloadType::of::<Quote>()), 16));
    assert!(!PayloadType::new("market.Quote", 0, 1).unwrap().accepts(Some(&wanted), 0));
}

#[test]
fn each_reader_gets_its_own_verdict_on_each_message_of_a_stream() {
    quote!(Swapped { ask: f64, bid: f64 });
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    let source = stage.spawn(|| {
        let mut source = open("source");
        let mut sender = source.to("sink").unwrap();
        for _ in 0..3 {
            sender.send_typed("", &GROWN).unwrap();
            sender.send_typed("an action that is long", &Opaque([1.0, 2.0])).unwrap();
            let mut slot = sender.reserve_typed::<Quote>("an action that is long").unwrap();
            *slot = QUOTE;
            slot.commit();
            let declared = Envelope::new("").payload_type(PayloadType::of::<Grown>());
            let mut slot = sender.reserve(declared, size_of::<Grown>()).unwrap();
            slot.truncate(size_of::<Quote>());
            slot.commit();
        }
    });
    source.succeeds();
    for _ in 0..3 {
        let grown = sink.recv().unwrap();
        assert_eq!(grown.payload_type().unwrap().fields(), Grown::FIELDS);
        assert_eq!((grown.typed().unwrap(), grown.typed().unwrap()), (&GROWN, &QUOTE));
        assert_says(grown.typed::<Swapped>().unwrap_err(), &["bid", "ask"]);
        assert_eq!(grown.typed::<Quote>().unwrap(), &QUOTE);
        drop(grown);
        assert_eq!(sink.recv().unwrap().typed::<Quote>().unwrap(), &QUOTE);
        assert_eq!(sink.recv().unwrap().typed::<Opaque>().unwrap(), &Opaque([1.0, 2.0]));
        assert_says(sink.recv().unwrap().typed::<Quote>().unwrap_err(), &["no declared type"]);
    }
}

#[test]
fn a_description_takes_room_in_a_ring_only_once_however_many_labels_have_it() {
    let stage = Stage::new();
    let (mut source, mut sink) = (stage.open("source"), stage.open("sink"));
    let declared = foreign(0, 40 << 10);
    let mut sender = source.to("sink").unwrap().when_full(WhenFull::Fail);
    // With such an action and payload, each message has a label of its own.
    let actions = Vec::from_iter((0..40).map(|number| format!("a long action, number {number}")));
    for action in &actions {
        sender.send(Envelope::new(action).payload_type(&declared), &[7; 1100]).unwrap();
    }
    for action in &actions {
        let message = sink.recv_timeout(LONG).unwrap();
        assert_eq!(message.action(), action);
        assert_eq!(message.payload_type().unwrap().schema(), declared.schema());
    }
}

#[test]
fn descriptions_larger_than_a_ring_cross_it_and_more_than_a_table_holds_take_turns() {
    const TYPES: usize = 70;
    let stage = Stage::new();
    let mut sinks = ["one", "two"].map(|name| open_small(&stage.domain(), name));
    sinks.iter().for_each(|sink| sink.subscribe("frames").unwrap());
    let source = stage.spawn(|| {
        let mut source = open("source");
        let mut frames = source.publisher("frames").open().unwrap();
        for number in (0..TYPES).chain([0]) {
            let declared = foreign(number, MAX_SCHEMA_BYTES);
            frames.publish(Envelope::new("").payload_type(&declared), b"shared").unwrap();
        }
        let declared = foreign(1, MAX_SCHEMA_BYTES);
        source.send("one", Envelope::new("").payload_type(&declared), b"own").unwrap();
    });
    std::thread::scope(|scope| {
        for sink in &mut sinks {
            scope.spawn(|| {
                let is_one = sink.reference().address().unwrap().as_str().starts_with("one");
                let mut published = (0..TYPES).chain([0]);
                for _ in 0..TYPES + 1 + usize::from(is_one) {
                    let message = sink.recv_timeout(LONG).unwrap();
                    let number = message.group().map_or(1, |_| published.next().unwrap());
                    let name = format!("camera.Frame{number}");
                    let schema = message.payload_type().unwrap().schema().unwrap();
                    assert_eq!((schema.name(), schema.bytes().len()), (&*name, MAX_SCHEMA_BYTES));
                    assert_eq!(schema.bytes()[250], (250 + number) as u8);
                }
            });
        }
    });
    source.succeeds();
}

#[test]
fn a_sender_that_never_waits_gets_two_large_descriptions_through_by_trying_again() {
    let stage = Stage::new();
    let (mut source, mut sink) = (stage.open("source"), open_small(&stage.domain(), "sink"));
    let types = [0, 1].map(|number| foreign(number, 5 * MIN_RING_BYTES));
    let mut has_come = [false; 2];
    nearwire_tests::eventually("both types have come", || {
        let mut sender = source.to("sink").unwrap().when_full(WhenFull::Drop);
        for (declared, flag) in types.iter().zip(0..) {
            sender.send(number(flag).payload_type(declared), b"").unwrap();
        }
        while let Some(message) = sink.try_recv().unwrap() {
            assert_eq!(message.payload_type(), Some(&types[message.flag() as usize]));
            has_come[message.flag() as usize] = true;
        }
        has_come == [true; 2]
    });
}

#[test]
fn a_lossy_subscriber_has_the_description_though_the_first_messages_are_overwritten() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    sink.subscribe(Subscription::new("frames").lossy(2)).unwrap();
    let source = stage.spawn(|| {
        let mut frames = open("source").publisher("frames").open().unwrap();
        let declared = foreign(0, MAX_SCHEMA_BYTES);
        for _ in 0..1000 {
            frames.publish_typed("", &GROWN).unwrap();
            frames.publish(Envelope::new("").payload_type(&declared), b"frame").unwrap();
        }
    });
    source.succeeds();
    let first = sink.recv_timeout(LONG).unwrap();
    assert_eq!((first.missed(), first.typed().unwrap()), (1998, &QUOTE));
    drop(first);
    let last = sink.recv_timeout(LONG).unwrap();
    assert_eq!(last.payload_type(), Some(&foreign(0, MAX_SCHEMA_BYTES)));
    assert!(last.typed::<Quote>().is_err());
}

#[test]
fn a_lossy_subscriber_that_has_missed_many_descriptions_gets_the_last_message() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    sink.subscribe(Subscription::new("frames").lossy(1)).unwrap();
    let _source = stage.spawn_ready(|| {
        let mut frames = open("source").publisher("frames").open().unwrap();
        for flag in 0..20 {
            let declared = foreign(flag as usize, 100 << 10);
            frames.publish(number(flag).payload_type(&declared), b"").unwrap();
            frames.publish(number(-1), b"").unwrap();
        }
        frames.publish(number(20).payload_type(&foreign(20, MAX_SCHEMA_BYTES)), b"").unwrap();
        park();
    });
    loop {
        match sink.recv_timeout(LONG) {
            Ok(last) if last.flag() == 20 => {
                break assert_eq!(last.payload_type(), Some(&foreign(20, MAX_SCHEMA_BYTES)));
            }
            Ok(_) | Err(Error::Missed { .. }) => {}
            Err(error) => panic!("{error}"),
        }
    }
}

#[test]
fn a_description_reaches_late_subscribers_with_the_history() {
    let stage = Stage::new();
    let _source = stage.spawn_ready(|| {
        let mut frames = open("source").publisher("frames").history(2).open().unwrap();
        frames.publish(Envelope::new("").payload_type(&foreign(0, 50 << 10)), b"frame").unwrap();
        frames.publish_typed("", &GROWN).unwrap();
        park();
    });
    for subscription in [Subscription::new("frames"), Subscription::new("frames").lossy(4)] {
        let mut sink = stage.domain().unnamed().ring_bytes(MIN_RING_BYTES).open().unwrap();
        sink.subscribe(subscription).unwrap();
        assert_eq!(sink.recv_timeout(LONG).unwrap().payload_type(), Some(&foreign(0, 50 << 10)));
        assert_eq!(sink.recv_timeout(LONG).unwrap().typed::<Grown>().unwrap(), &GROWN);
    }
}

#[test]
fn a_message_that_a_queue_gives_to_another_member_has_its_description_there_too() {
    let stage = Stage::new();
    let mut first = stage.spawn_ready(|| {
        let mut member = open("first");
        member.subscribe(Subscription::new("frames").queue("detect")).unwrap();
        say("ready");
        let unfinished = member.recv().unwrap();
        assert_eq!(unfinished.payload_type(), Some(&foreign(0, 50 << 10)));
        park();
    });
    let mut frames = stage.open("camera").publisher("frames").open().unwrap();
    let declared = foreign(0, 50 << 10);
    frames.publish(number(0).payload_type(&declared), b"frame").unwrap();
    first.expect("ready");
    let mut second = open_small(&stage.domain(), "second");
    second.subscribe(Subscription::new("frames").queue("detect")).unwrap();
    drop(first);
    let again = second.recv_timeout(LONG).unwrap();
    assert_eq!((again.is_redelivered(), again.payload_type()), (true, Some(&declared)));
}

#[test]
fn an_actor_reads_the_start_of_a_grown_type_and_refuses_other_fields() {
    quote!(Swapped { ask: f64, bid: f64 });
    let stage = Stage::new();
    let _server = stage.spawn_ready(|| {
        let system = System::start().unwrap();
        let spawned = system.actor().name("book").spawn_fn(|Checked(Quote { bid, ask }), cx| {
            cx.reply(Checked(Grown { bid: ask, ask: bid, ..GROWN }));
            Ok(())
        });
        spawned.unwrap();
        park();
    });
    let mut caller = stage.open("caller");
    let mut call =
        |declared, payload| caller.call("book", number(0).payload_type(declared), payload, LONG);
    let reply = call(PayloadType::of::<Grown>(), bytemuck::bytes_of(&GROWN)).unwrap();
    assert_eq!(reply.payload_type.as_ref(), Some(PayloadType::of::<Grown>()));
    assert_eq!(reply.payload, bytemuck::bytes_of(&Grown { bid: 2.0, ask: 1.0, ..GROWN }));
    let refusal = call(PayloadType::of::<Swapped>(), bytemuck::bytes_of(&QUOTE)).unwrap_err();
    assert_says(refusal, &["in place of", "bid"]);
}

#[test]
fn a_description_at_each_limit_crosses_and_one_past_it_is_refused() {
    let byte = |name: &str, offset| Field::number(name, offset, FieldKind::Unsigned, 1);
    let wide = |count| {
        let fields = (0..count).map(|place| byte(&format!("{place:0128}"), place));
        PayloadType::with_fields("Wide", count, 1, fields)
    };
    let deep = |depth| {
        let field = (1..depth).fold(byte("a", 0), |inner, _| Field::nested("a", 0, 1, [inner]));
        PayloadType::with_fields("Deep", 1, 1, [field])
    };
    let stage = Stage::new();
    let (mut source, mut sink) = (stage.open("source"), stage.open("sink"));
    for declared in [wide(MAX_FIELDS).unwrap(), deep(MAX_FIELD_DEPTH).unwrap()] {
        let payload = vec![0; declared.size_bytes()];
        source.send("sink", number(0).payload_type(&declared), &payload).unwrap();
        assert_eq!(sink.recv_timeout(LONG).unwrap().payload_type(), Some(&declared));
    }
    let with = |fields: &[Field]| PayloadType::with_fields("Bad", 4, 1, fields.to_vec());
    for (outcome, cause) in [
        (wide(MAX_FIELDS + 1), "1024 fields"),
        (deep(MAX_FIELD_DEPTH + 1), "16 deep"),
        (with(&[byte("a", 0), byte("a", 1)]), "twice"),
        (with(&[byte("a", 0).array(2), byte("b", 1)]), "overlap"),
        (with(&[byte("a", 4)]), "past the end"),
        (with(&[byte("a", 1).array(usize::MAX)]), "past the end"),
        (with(&[byte("a", 0).array(0)]), "no bytes"),
        (with(&[byte("", 0)]), "name"),
        (with(&[Field::number("a", 0, FieldKind::Float, 2)]), "float of 4 or 8"),
        (PayloadType::with_schema("Bad", "", b""), "encoding"),
        (PayloadType::with_schema("Bad", "json", &vec![0; MAX_SCHEMA_BYTES + 1]), "262144"),
    ] {
        assert_says(outcome.unwrap_err(), &[cause]);
    }
}
