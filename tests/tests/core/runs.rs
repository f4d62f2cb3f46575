//! What ends a run of messages from one ring, in a batch or between single receives.

use nearwire::{Message, Priority};
use nearwire_tests::{Stage, eventually};

use crate::*;

/// A sink that is in the middle of a run, and a source whose messages 10 to 99 are waiting there.
fn in_a_run(stage: &Stage) -> (Worker, Worker) {
    let [mut sink, mut source] = ["sink", "source"].map(|name| stage.open(name));
    // The urgent ring is there, but goes quiet while the sink sleeps.
    source.send("sink", number(0).priority(Priority::Urgent), b"").unwrap();
    expect_numbers(&mut sink, 0..1);
    sink.recv_timeout(std::time::Duration::from_millis(20)).unwrap_err();
    send_numbers(&mut source, "sink", 0..100);
    expect_numbers(&mut sink, 0..10);
    (sink, source)
}

#[test]
fn an_urgent_message_overtakes_the_rest_of_a_batch() {
    let stage = Stage::new();
    let (mut sink, mut source) = in_a_run(&stage);
    let mut flags = Vec::new();
    let handle = |message: &Message<'_>| {
        flags.push(message.flag());
        if message.flag() == 20 {
            source.send("sink", number(-1).priority(Priority::Urgent), b"").unwrap();
        }
    };
    assert_eq!(sink.inbox().recv_batch(1000, handle).unwrap(), 91);
    assert_eq!(flags, Vec::from_iter((10..=20).chain([-1]).chain(21..100)));
    assert_eq!(source.to("sink").unwrap().progress().unfinished(), 0);
}

#[test]
fn a_stop_is_noticed_within_a_run_and_loses_nothing() {
    let stage = Stage::new();
    let (mut sink, _source) = in_a_run(&stage);
    sink.stop_handle().stop();
    assert!(matches!(sink.recv(), Err(Error::Stopped)));
    assert_eq!(sink.try_recv().unwrap().unwrap().flag(), 10);
    assert!(matches!(sink.recv(), Err(Error::Stopped)));
    sink.stop_handle().resume();
    expect_numbers(&mut sink, 11..100);
}

#[test]
fn an_inbox_that_is_only_polled_hears_of_new_senders_and_of_ends() {
    let stage = Stage::new();
    let (mut sink, source) = in_a_run(&stage);
    expect_numbers(&mut sink, 10..100);
    sink.monitor(source.reference()).unwrap();
    (0..3).for_each(|_| assert!(sink.try_recv().unwrap().is_none()));
    stage.spawn(|| send_numbers(&mut open("other"), "sink", 7..8)).succeeds();
    eventually("the new sender's message comes", || {
        sink.try_recv().unwrap().is_some_and(|message| message.flag() == 7)
    });
    (0..3).for_each(|_| assert!(sink.try_recv().unwrap().is_none()));
    drop(source);
    eventually("the end is told", || matches!(sink.try_recv(), Err(Error::Ending(_))));
}
