//! Whatever a peer writes into a ring, a lossy ring or a ledger, both ends stay inside it.

#![no_main]

use std::fs::File;
use std::hint::black_box;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use nearwire::Placement;
use nearwire_shm::{Segment, ledger, lossy, ring};

/// Two mappings, and the file through which to damage them.
fn segment(bytes: usize) -> (Segment, Segment, File) {
    let (ours, fd) = Segment::create(c"fuzz", bytes, Placement::Interleaved, false).unwrap();
    (ours, Segment::open(fd.as_fd(), bytes).unwrap(), fd.try_clone().unwrap().into())
}

libfuzzer_sys::fuzz_target!(|steps: Vec<(u8, u8, u64)>| {
    const RING_BYTES: usize = ring::CONTROL_BYTES + 1024;
    let (ours, theirs, ring_file) = segment(RING_BYTES);
    let (mut writer, mut reader) =
        (ring::Writer::create(ours), ring::Reader::open(theirs, None).unwrap());
    let layout = lossy::Layout::new(2, 1024, 256);
    let (ours, theirs, lossy_file) = segment(layout.segment_bytes());
    let mut overwriter = lossy::Writer::create(ours, layout);
    let mut taker = lossy::Reader::open(theirs, layout).unwrap();
    let (ours, theirs, ledger_file) = segment(ledger::segment_bytes(8));
    let (mut lender, borrower) =
        (ledger::Lender::create(ours), ledger::Borrower::open(theirs).unwrap());

    let mut copy = vec![0; layout.max_body_bytes()];
    for (step, small, word) in steps {
        let body = &[1; 255][..small.into()];
        let action = "a".repeat(word as usize % 100);
        match step % 9 {
            file @ 0..3 => {
                let file = [&ring_file, &lossy_file, &ledger_file][usize::from(file)];
                let at = 8 * u64::from(small) % file.metadata().unwrap().len();
                file.write_all_at(&word.to_ne_bytes(), at).unwrap();
            }
            3 if matches!(writer.make_room(ring::room_bytes(&action, body.len())), Ok(true)) => {
                writer.reserve(ring::Header::default(), &*action, body.len()).send(body);
                black_box(writer.announce());
            }
            3 => _ = black_box(writer.ask_for_room(body.len())),
            4 if matches!(reader.peek(), Ok(Some(_))) => {
                assert!(black_box(reader.payload().to_vec()).len() < RING_BYTES);
                assert!(str::from_utf8(reader.action().as_bytes()).is_ok());
                if word % 2 == 0 {
                    reader.release();
                } else if reader.go_on_to_message(word) == Some(true) {
                    assert!(str::from_utf8(reader.action().as_bytes()).is_ok());
                    black_box(reader.payload().to_vec());
                }
            }
            4 => {
                _ = black_box((
                    reader.audit(),
                    reader.go_quiet(0),
                    reader.span(),
                    reader.owes_wake_up(),
                ))
            }
            5 => overwriter.write(word as i64, 0, body),
            6 => match taker.take(&mut copy) {
                Some(taken) => assert!(taken.body_bytes <= copy.len() && taken.sequence > 0),
                None => _ = black_box((taker.rest(), taker.head(), taker.passed())),
            },
            7 => borrower.tell(small.into(), ledger::News::Returned),
            _ => _ = black_box((lender.take(), lender.drain().count())),
        }
    }
});
