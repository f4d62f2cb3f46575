//! A journal on another host.

use nearwire::journal::{Journal, Reader, Writer};

use crate::*;

#[test]
fn a_writer_and_a_reader_go_on_through_an_outage_and_a_restart_of_the_journal() {
    let (mut a, b) = pair();
    let (folder, domain) = (tempfile::tempdir().unwrap(), b.domain());
    let start = || Journal::builder("orders", folder.path()).domain(&domain).start().unwrap();
    let mut journal = start();
    let worker = a.open("desk");
    let mut writer = Writer::builder(&worker, "orders").open(LONG).unwrap();
    let mut reader = Reader::builder(worker.domain(), "orders").cursor("risk").open(LONG).unwrap();
    let blobs = [worker.pool().copy(b"attached").unwrap()];
    for round in 0..3 {
        let flags = round * 300..(round + 1) * 300;
        for flag in flags.clone() {
            writer.append(numbered(flag).blobs(&blobs), &[0; 1000]).unwrap();
        }
        if round == 1 {
            a.kill();
            a.restart();
        } else if round == 2 {
            journal.close().unwrap();
            journal = start();
        }
        for flag in flags {
            let entry = reader.recv_timeout(LONG).unwrap();
            assert_eq!((entry.position(), entry.flag()), (flag as u64, flag));
            assert_eq!(entry.blobs().next(), Some(&b"attached"[..]));
        }
    }
    writer.close(LONG).unwrap();
    reader.save_cursor(LONG).unwrap();
    assert_eq!(
        nearwire::journal::info(worker.domain(), "orders", LONG).unwrap().cursors["risk"],
        900
    );
}

#[test]
fn an_outage_leaves_a_gap_in_a_group_and_the_history_fills_it_with_nothing_doubled() {
    let (a, b, wire) = Wire::pair("--unreachable-after 3s");
    let (folder, domain) = (tempfile::tempdir().unwrap(), b.domain());
    let builder = Journal::builder("log", folder.path()).domain(&domain);
    let _journal = builder.group("news").start().unwrap();
    let mut reader = Reader::builder(&domain, "log").open(LONG).unwrap();
    let mut news = a.open_for("log").publisher("news").history(8).open().unwrap();
    news.publish(numbered(0), b"").unwrap();
    assert_eq!(reader.recv_timeout(LONG).unwrap().flag(), 0);

    wire.reset(true);
    a.says("unreachable");
    assert!(matches!(reader.recv_timeout(LONG), Err(Error::Gap { .. })));
    eventually("it publishes again", || news.publish(numbered(1), b"").is_ok());
    wire.reset(false);
    let flag = loop {
        match reader.recv_timeout(LONG) {
            Err(Error::Gap { .. }) => {}
            entry => break entry.unwrap().flag(),
        }
    };
    assert_eq!(flag, 1);
}
