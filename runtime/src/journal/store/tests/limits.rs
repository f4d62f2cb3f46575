//! Retention, a full disk, and large amounts.

use std::time::Duration;

use super::super::frame::USUAL_FRAME_BYTES;
use super::super::state::REMEMBERED_COUNT;
use super::*;

#[test]
fn the_total_keeps_close_to_max_bytes_and_a_slow_reader_jumps() {
    let disk = SimulatedDisk::default();
    let mut store = open(&disk, Retention { max_bytes: Some(64_000), max_age: None }, 0).unwrap();
    let mut reader = Reader::open(&store.files(), 0).unwrap();
    for number in 1..=500 {
        Message::of_writer("w", number, 256).append_to(&mut store);
        commit(&mut store, number);
        assert!(store.bytes() <= 64_000 && (store.first() == 0 || store.bytes() > 54_000));
    }
    assert!(store.first() > 0);
    assert_eq!(reader.position(), store.first());
    while reader.read(4096).unwrap() {}
    assert_eq!(reader.items[0].message().unwrap().position, store.first());
}

#[test]
fn age_frees_a_disk_that_one_segment_has_filled_even_after_a_restart() {
    let disk = SimulatedDisk::default();
    disk.machine().capacity_bytes = Some(20_000);
    let retention = Retention { max_bytes: None, max_age: Some(Duration::from_secs(60)) };
    let mut store = open(&disk, retention, 0).unwrap();
    let mut number = 0;
    let error = loop {
        Message::of_writer("w", number + 1, 1).append_to(&mut store);
        match store.write(0) {
            Ok(()) => number += 1,
            Err(error) => break error,
        }
    };
    assert!(matches!(error, StoreError::Full(_)));
    drop(store);

    let mut store = open(&disk, retention, 60 * SECOND_NS).unwrap();
    assert_eq!((store.first(), store.next()), (0, number));
    store.tend(61 * SECOND_NS).unwrap();
    assert_eq!((store.first(), store.last_of_writer("w")), (number, Some((number, number - 1))));
    Message::of_writer("w", number + 1, 5000).append_to(&mut store);
    commit(&mut store, 61 * SECOND_NS);
}

#[test]
fn large_batches_take_few_bytes_more_and_are_found_from_anywhere() {
    let mut store = open(&SimulatedDisk::default(), Retention::default(), 0).unwrap();
    let declared = PayloadType::new("Page", 256, 1).ok();
    for number in 1..=6000 {
        let payload_bytes = if number == 3000 { 2 * USUAL_FRAME_BYTES } else { 256 };
        let message = Message::of_writer("w", number, payload_bytes);
        Message { declared: declared.clone(), sent_ns: number, ..message }.append_to(&mut store);
        if number % 1500 == 0 {
            commit(&mut store, number);
        }
    }
    assert!(store.bytes() < 6000 * (256 + 14) + 2 * USUAL_FRAME_BYTES as u64);
    let all = read_from(&store, 0, usize::MAX);
    assert_eq!(all.len(), 6000);
    for position in [1, 2999, 3000, 5999, 6000] {
        assert_eq!(read_from(&store, position as u64, 300_000), all[position..]);
    }
    assert_eq!(store.files().position_at(3001).unwrap(), 3000);
    assert!(matches!(store.files().open_at(6001), Err(StoreError::Refused(_))));
}

#[test]
fn the_oldest_unnamed_writers_are_forgotten_and_named_ones_never() {
    let disk = SimulatedDisk::default();
    let mut store = open(&disk, Retention::default(), 0).unwrap();
    Message::of_writer("named", 1, 0).append_to(&mut store);
    for index in (0..REMEMBERED_COUNT).chain([0, REMEMBERED_COUNT]) {
        Message::of_writer(&format!("#{index}"), 1, 0).append_to(&mut store);
    }
    commit(&mut store, 0);
    for store in [store, open(&disk, Retention::default(), 0).unwrap()] {
        let known = ["named", "#0", "#1", "#2"].map(|name| store.last_of_writer(name).is_some());
        assert_eq!(known, [true, true, false, true]);
    }
}
