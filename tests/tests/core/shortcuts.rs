//! What a whole worker does without being split.

use bytemuck::{Pod, Zeroable};
use nearwire::Typed;
use nearwire_tests::{LONG, Stage, open};

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Price(u64);

impl Typed for Price {
    const NAME: &str = "Price";
}

#[test]
fn a_worker_sends_in_every_way_and_replies() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    let source = stage.spawn(|| {
        let mut source = open("source");
        source.send_typed("sink", "", &Price(1)).unwrap();
        let mut typed = source.reserve_typed::<Price>("sink", "").unwrap();
        *typed = Price(2);
        typed.commit();
        source.send_plain("sink", "", &3_u64).unwrap();
        let mut plain = source.reserve_plain::<u64>("sink", "").unwrap();
        *plain = 4;
        assert_eq!(plain.commit().sequence(), 4);
        source.send_serde("sink", "", "five").unwrap();
        assert_eq!(source.call("sink", "", b"", LONG).unwrap().payload, b"six");
    });
    for price in [1, 2] {
        assert_eq!(sink.recv_timeout(LONG).unwrap().typed::<Price>().unwrap(), &Price(price));
    }
    for number in [3, 4] {
        assert_eq!(sink.recv_timeout(LONG).unwrap().plain::<u64>().unwrap(), &number);
    }
    assert_eq!(sink.recv_timeout(LONG).unwrap().decode::<String>().unwrap(), "five");
    let caller = sink.recv_timeout(LONG).unwrap().caller().unwrap();
    sink.reply(&caller, "", b"six").unwrap();
    source.succeeds();
}
