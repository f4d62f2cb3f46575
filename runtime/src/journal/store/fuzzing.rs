//! Arbitrary bytes for the decoder and for recovery.

use std::hint::black_box;
use std::sync::Arc;

use super::check::check_disk;
use super::frame::{HEADER_BYTES, Header, Kind};
use super::segment::{CHECKPOINT_OFFSET, PREAMBLE_BYTES, SegmentName, Start};
use super::simulated_disk::SimulatedDisk;
use super::{Decoder, Next, Retention, Store};

/// Reads the bytes as frames, both as they are and with the checksums that a fuzzer could not find.
///
/// For the latter, 0xf7 parts the frames, and a frame's first byte gives its kind, its count and a jump.
pub fn fuzz(bytes: &[u8]) {
    let name = SegmentName { number: 0, first_position: 0 };
    let start = Start {
        journal_id: [1; 16],
        name,
        salt: 1,
        time_ns: 0,
        previous_bytes: 0,
        data_offset: CHECKPOINT_OFFSET,
        last_message_ns: 0,
    };
    let mut sealed = start.encode();
    let mut position = 0;
    for (&choice, body) in bytes.split(|&byte| byte == 0xf7).filter_map(<[u8]>::split_first) {
        let header = Header {
            body_checksum: crc32fast::hash(body),
            body_bytes: body.len() as u32,
            kind: [Kind::Entries, Kind::Type, Kind::Gap, Kind::Start][usize::from(choice & 3)],
            message_count: (choice >> 2 & 7).into(),
            offset: sealed.len() as u64,
            synced_bytes: sealed.len() as u64 * u64::from(choice >> 5 & 1),
            position: position + u64::from(choice >> 7),
            time_ns: position,
            salt: start.salt,
        };
        position = header.end_position();
        sealed.extend_from_slice(&header.encode());
        sealed.extend_from_slice(body);
    }
    for segment in [sealed, [&start.encode(), bytes].concat()] {
        let mut decoder = Decoder::new();
        decoder.feed(segment[PREAMBLE_BYTES..].to_vec());
        black_box(count_messages(&mut decoder));
        recover(name, &segment);
    }
}

/// Gives nothing if there is damage.
fn count_messages(decoder: &mut Decoder) -> Option<u64> {
    let mut count = 0;
    loop {
        match decoder.advance().ok()? {
            Next::Message => {
                black_box(decoder.message().blobs().count());
                count += 1;
            }
            Next::Gap(_) => {}
            Next::Empty => return Some(count),
        }
    }
}

/// Panics unless recovery agrees with the check, and all that it keeps can be read.
fn recover(name: SegmentName, segment: &Vec<u8>) {
    let disk = SimulatedDisk::holding([(&name.to_string(), segment)]);
    let checked = check_disk(&disk).ok().map(|checked| checked.next);
    let store = Store::open_on(Arc::new(disk), Retention::default(), 256, 0).ok();
    assert_eq!(store.as_ref().map(Store::next), checked);
    let Some(store) = store else { return };
    let mut scan = store.files().open_at(0).expect("it has been recovered");
    let (mut decoder, mut chunk) = (Decoder::new(), Vec::new());
    while scan.read(2 * HEADER_BYTES, &mut chunk).expect("it has been recovered") {
        decoder.feed(chunk.clone());
    }
    assert_eq!(count_messages(&mut decoder), checked);
}
