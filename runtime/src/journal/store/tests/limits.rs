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
        Message::numbered(number, 256).append_to(&mut store, Some("w"));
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
        Message::numbered(number + 1, 1).append_to(&mut store, Some("w"));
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
    Message::numbered(number + 1, 5000).append_to(&mut store, Some("w"));
    commit(&mut store, 61 * SECOND_NS);
}

#[test]
fn large_batches_take_few_bytes_more_and_are_found_from_anywhere() {
    let mut store = open(&SimulatedDisk::default(), Retention::default(), 0).unwrap();
    let declared = PayloadType::new("Page", 256, 1).ok();
    for number in 1..=6000 {
        let payload_bytes = if number == 3000 { 2 * USUAL_FRAME_BYTES } else { 256 };
        let message = Message::numbered(number, payload_bytes);
        Message { declared: declared.clone(), sent_ns: number, ..message }
            .append_to(&mut store, Some("w"));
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
    Message::numbered(1, 0).append_to(&mut store, Some("named"));
    for index in (0..REMEMBERED_COUNT).chain([0, REMEMBERED_COUNT]) {
        Message::numbered(1, 0).append_to(&mut store, Some(&format!("#{index}")));
    }
    commit(&mut store, 0);
    for store in [store, open(&disk, Retention::default(), 0).unwrap()] {
        let known = ["named", "#0", "#1", "#2"].map(|name| store.last_of_writer(name).is_some());
        assert_eq!(known, [true, true, false, true]);
    }
}

#[test]
fn a_clock_that_is_set_back_across_a_restart_removes_nothing_and_keeps_times_in_order() {
    let disk = SimulatedDisk::default();
    let retention = Retention { max_bytes: None, max_age: Some(Duration::from_secs(60)) };
    for (number, seconds) in [(1, 1000), (2, 5), (3, 500), (4, 1030)] {
        let mut store = open(&disk, retention, seconds * SECOND_NS).unwrap();
        Message::numbered(number, 8).append_to(&mut store, Some("w"));
        commit(&mut store, seconds * SECOND_NS);
    }
    let mut store = open(&disk, retention, 1030 * SECOND_NS).unwrap();
    let items = read_from(&store, 0, 1000);
    let times =
        items.iter().filter_map(Item::message).map(|message| message.appended_ns / SECOND_NS);
    assert_eq!(Vec::from_iter(times), [1000, 1000, 1000, 1030]);
    store.tend(1061 * SECOND_NS).unwrap();
    assert_eq!(store.first(), 3);
}

#[test]
fn a_start_and_a_seek_read_hardly_more_of_a_journal_ten_times_as_large() {
    // The segments are as many as at 1 GB and at 10 GB.
    let [small, large] = [16, 160].map(|segment_count| {
        let disk = SimulatedDisk::default();
        let open =
            || Store::open_on(Arc::new(disk.clone()), Retention::default(), 8000, 0).unwrap();
        let mut store = open();
        let message_count = 8 * segment_count + 4;
        for number in 1..=message_count {
            Message::numbered(number, 1000).append_to(&mut store, Some("w"));
            commit(&mut store, number);
        }
        drop(store);
        let take_read_bytes = || std::mem::take(&mut disk.machine().read_bytes);
        take_read_bytes();
        let files = open().files();
        let of_start = take_read_bytes();
        files.open_at(message_count / 2).unwrap();
        let of_position = take_read_bytes();
        assert_eq!(files.position_at(message_count / 2).unwrap(), message_count / 2 - 1);
        [of_start, of_position, take_read_bytes()]
    });
    for (small, large) in small.into_iter().zip(large) {
        assert!(small > 0 && large <= small + small / 4, "{small} and {large} bytes");
    }
}
