//! What a dead borrower leaves in a ledger.

#![cfg(not(loom))]

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use nearwire_numa::Placement;
use nearwire_shm::Segment;
use nearwire_shm::ledger::{Borrower, CONTROL_BYTES, Lender, News, segment_bytes};

#[test]
fn a_mark_behind_a_gap_is_found_and_entries_of_earlier_laps_are_not() {
    let bytes = segment_bytes(4);
    let (segment, fd) = Segment::create(c"test", bytes, Placement::Interleaved, false).unwrap();
    let mut lender = Lender::create(segment);
    let borrower = Borrower::open(Segment::open(fd.as_fd(), bytes).unwrap()).unwrap();
    for loan in 0..16 {
        borrower.tell(loan % 4, News::Returned);
        assert_eq!([lender.take(), lender.take()], [Some((loan % 4, News::Returned)), None]);
    }
    borrower.tell(0, News::Returned);
    borrower.tell(1, News::Marked);
    // As if the first thread had been killed before its store.
    File::from(fd.try_clone().unwrap()).write_all_at(&[0; 8], CONTROL_BYTES as u64).unwrap();
    assert_eq!(lender.take(), None);
    assert_eq!(Vec::from_iter(lender.drain()), [(1, News::Marked)]);
}
