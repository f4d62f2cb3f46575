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
