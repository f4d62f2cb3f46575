//! Broken peers, and a receiver with no descriptor to spare.

use nearwire_shm::{ledger, ring};
use nearwire_tests::{argument, hoard, scribble};

use crate::*;

#[test]
fn a_handle_that_makes_no_sense_loses_its_own_message_and_nothing_else() {
    // Offsets in the first message's list, after a line that defines its action and one with its head:
    // a handle's region, offset and size, and the footer.
    for (field, cause) in [
        (0, "never sent"),
        (16, "outside its segment"),
        (22, "outside its segment"),
        (53, "malformed"),
    ] {
        let stage = Stage::new();
        let mut sink = stage.open("sink");
        let mut vandal = stage.spawn_with(field, || {
            let (mut vandal, field) = (open("vandal"), argument().parse::<u64>().unwrap());
            for byte in 1..=2 {
                let blobs = [0, 1].map(|_| filled(&vandal.pool(), 100, byte));
                vandal.send("sink", with(&blobs), b"").unwrap();
            }
            let at = ring::CONTROL_BYTES as u64 + 2 * 64 + field;
            scribble("nearwire-ring", at..at + 1, || 0x7f);
            say("ready");
            if field < 48 {
                await_all_back(vandal.domain());
            }
        });
        vandal.expect("ready");
        let notice = sink.recv().unwrap_err();
        assert!(notice.is_notice());
        assert_says(notice, &["message 1", "vandal@local", cause]);
        assert_eq!(receive(&mut sink)[1].bytes().unwrap(), [2; 100]);
        vandal.succeeds();
    }
}

#[test]
fn a_borrower_that_damages_its_ledger_has_its_loans_retired_and_lending_goes_on() {
    let stage = Stage::new();
    let mut owner = stage.open("owner");
    let mut vandal = stage.spawn_ready(|| {
        let mut vandal = open("vandal");
        say("ready");
        let first = receive(&mut vandal);
        // The return of a loan that was never made.
        let (at, mut entry) =
            (ledger::CONTROL_BYTES as u64, (2 << 30 | 99_u64).to_ne_bytes().into_iter());
        scribble("nearwire-ledger", at..at + 8, || entry.next().unwrap());
        say("done");
        assert_eq!(receive(&mut vandal)[0].bytes().unwrap(), [2; 64]);
        assert_eq!(first[0].bytes().unwrap(), [1; 64]);
    });
    owner.send("vandal", with(&[filled(&owner.pool(), 64, 1)]), b"").unwrap();
    vandal.expect("done");
    await_all_back(owner.domain());
    owner.send("vandal", with(&[filled(&owner.pool(), 64, 2)]), b"").unwrap();
    vandal.succeeds();
}

#[test]
fn the_loans_on_a_broken_link_are_retired() {
    let stage = Stage::new();
    let mut sink = stage.open("sink");
    let mut source = stage.spawn(|| {
        let mut source = open("source");
        source.send("sink", with(&[filled(&source.pool(), 64, 1)]), b"").unwrap();
        hear();
        source.send("sink", "", b"").unwrap();
        // The second message's kind, after a definition and the first message.
        let at = ring::CONTROL_BYTES as u64 + 2 * 64 + 16;
        scribble("nearwire-ring", at..at + 8, || 0xff);
        say("ready");
        await_all_back(source.domain());
        assert_eq!(source.domain().blob_usage().unwrap().pooled_bytes, 0);
    });
    let held = receive(&mut sink);
    source.tell("");
    source.expect("ready");
    assert!(matches!(sink.recv(), Err(Error::Broken { .. })));
    source.succeeds();
    assert_eq!(held[0].bytes().unwrap(), [1; 64]);
}

#[test]
fn a_receiver_out_of_descriptors_is_told_and_gets_the_blob_later() {
    let stage = Stage::new();
    let mut source = stage.open("source");
    let mut sink = stage.spawn_ready(|| {
        let mut sink = open("sink");
        say("ready");
        receive(&mut sink);
        let hoarded = hoard();
        say("short");
        loop {
            let notice = sink.recv().unwrap_err();
            assert_says(&notice, &["out of file descriptors"]);
            if let Error::Delayed { .. } = notice {
                break;
            }
        }
        drop(hoarded);
        let blob = std::iter::repeat_with(|| sink.recv().map(|message| message.blobs()[0].clone()))
            .find_map(Result::ok);
        assert_eq!(blob.unwrap().bytes().unwrap(), [1; 64]);
    });
    source.send("sink", "", b"").unwrap();
    sink.expect("short");
    source.send("sink", with(&[filled(&source.pool(), 64, 1)]), b"").unwrap();
    sink.succeeds();
}

#[test]
fn more_files_may_be_on_their_way_than_the_receiver_can_have_open() {
    let stage = Stage::new();
    let mut source = stage.open("source");
    let mut sink = stage.spawn_ready(|| {
        drop(hoard());
        let mut sink = open("sink");
        say("ready");
        hear();
        let mut next = 0_u8;
        while next < 100 {
            match sink.recv_timeout(LONG) {
                Ok(message) => {
                    assert_eq!(message.blobs()[0].bytes().unwrap(), [next]);
                    next += 1;
                }
                Err(notice) => assert!(notice.is_notice(), "{notice}"),
            }
        }
    });
    for number in 0..100_u8 {
        let path = stage.folder().join(number.to_string());
        std::fs::write(&path, [number]).unwrap();
        source.send("sink", with(&[Backing::file(path).unwrap().blob()]), b"").unwrap();
    }
    sink.tell("");
    sink.succeeds();
}
