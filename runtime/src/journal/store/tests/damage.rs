//! Confirmed data that has been changed, cut or removed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::super::check::check_disk;
use super::super::folder::NOTE_FILE;
use super::super::frame::{HEADER_BYTES, Header};
use super::super::fuzzing::fuzz;
use super::super::segment::CHECKPOINT_OFFSET;
use super::*;

type Contents = BTreeMap<String, Vec<u8>>;

/// The files of a journal of three segments that was killed, and what they hold.
fn killed_journal() -> (Contents, Vec<Item>) {
    let disk = SimulatedDisk::default();
    let mut store = Store::open_on(Arc::new(disk.clone()), Retention::default(), 270, 0).unwrap();
    for number in 1..=8 {
        Message::numbered(number, 20).append_to(&mut store, Some("w"));
        commit(&mut store, number);
    }
    let contents = disk.contents();
    assert_eq!(contents.len(), 4, "three segments and the note");
    (contents, read_from(&store, 0, 1000))
}

/// The check must fail, and so must either recovery or reading, which gives only sound messages until then.
fn assert_noticed(contents: &Contents, sound: &[Item]) {
    let disk = SimulatedDisk::holding(contents);
    assert!(matches!(
        check_disk(&disk),
        Err(StoreError::Damaged { .. } | StoreError::Missing { .. })
    ));
    match open(&disk, Retention::default(), 0) {
        Ok(store) => {
            assert_eq!(store.next(), sound.len() as u64);
            let Ok(mut reader) = Reader::open(&store.files(), 0) else { return };
            while reader.read(200).unwrap_or(false) {}
            assert!(sound.starts_with(&reader.items));
            // Only damage to an old checkpoint, which no reader needs, lets a reader reach the end.
            assert!(reader.items == sound || reader.read(200).is_err());
        }
        Err(StoreError::Damaged { .. } | StoreError::Missing { .. }) => {
            assert_eq!(disk.contents(), *contents)
        }
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn any_flipped_bit_cut_or_missing_segment_is_noticed() {
    let (contents, sound) = killed_journal();
    for (name, bytes) in contents.iter().filter(|(name, _)| *name != NOTE_FILE) {
        // Zeros may have been written ahead.
        let used_bytes = bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1;
        for index in 0..used_bytes {
            let mut changed = contents.clone();
            changed.get_mut(name).unwrap()[index] ^= 1 << (index % 8);
            assert_noticed(&changed, &sound);
            changed.get_mut(name).unwrap().truncate(index);
            assert_noticed(&changed, &sound);
        }
        let mut changed = contents.clone();
        changed.remove(name);
        assert_noticed(&changed, &sound);
    }
}

#[test]
fn without_the_note_later_frames_tell_damage_from_a_torn_tail() {
    let (mut contents, sound) = killed_journal();
    contents.remove(NOTE_FILE);
    let last = contents.values().next_back().unwrap();
    let last_payload = last.windows(20).rposition(|bytes| bytes == [7; 20]).unwrap();
    let first_payload = last.windows(20).position(|bytes| bytes == [7; 20]).unwrap();

    let mut torn = contents.clone();
    torn.values_mut().next_back().unwrap()[last_payload] = 0;
    let disk = SimulatedDisk::holding(&torn);
    assert!(check_disk(&disk).unwrap().torn_bytes > 0);
    assert_eq!(read_from(&open(&disk, Retention::default(), 0).unwrap(), 0, 1000), sound[..7]);

    contents.values_mut().next_back().unwrap()[first_payload] = 0;
    assert_noticed(&contents, &sound);
}

const FIRST_SEGMENT: &str = "00000000000000000000-0.segment";

/// The only segment of a journal that has committed these payloads one by one, and its note after the first.
fn segment_and_early_note(payloads: &[&[u8]]) -> Contents {
    let disk = SimulatedDisk::default();
    let mut store = open(&disk, Retention::default(), 0).unwrap();
    let mut note = None;
    for payload in payloads {
        Message { payload: payload.to_vec(), ..Message::default() }.append_to(&mut store, None);
        commit(&mut store, 1);
        note.get_or_insert_with(|| disk.contents()[NOTE_FILE].clone());
    }
    store.close().unwrap();
    let mut contents = disk.contents();
    contents.insert(NOTE_FILE.into(), note.unwrap());
    contents
}

/// Where the frame after the one at that offset starts.
fn next_frame(segment: &[u8], offset: usize) -> usize {
    Header::decode(&segment[offset..]).unwrap().end_offset() as usize
}

#[test]
fn a_payload_that_holds_a_journals_frames_is_still_a_torn_tail() {
    let other = segment_and_early_note(&[&b"x"[..]; 40]).remove(FIRST_SEGMENT).unwrap();
    // The payload is to lie where the other journal has the same bytes, so that their offsets are right.
    let payload_offset = segment_and_early_note(&[b"x", b""])[FIRST_SEGMENT].len();
    let mut contents = segment_and_early_note(&[b"x", &other[payload_offset..]]);
    let segment = contents.get_mut(FIRST_SEGMENT).unwrap();
    assert_eq!(segment[payload_offset..], other[payload_offset..]);

    let torn_offset = next_frame(segment, CHECKPOINT_OFFSET as usize);
    segment[torn_offset..][..HEADER_BYTES].fill(0);
    assert_eq!(
        open(&SimulatedDisk::holding(&contents), Retention::default(), 0).unwrap().next(),
        1
    );
}

/// After a power cut, some file systems show the old bytes of a block that a file has just been given.
#[test]
fn frames_that_another_file_has_left_on_the_disk_are_a_torn_tail() {
    let other = segment_and_early_note(&[&b"y"[..]; 5]).remove(FIRST_SEGMENT).unwrap();
    let mut contents = segment_and_early_note(&[b"x"]);
    let segment = contents.get_mut(FIRST_SEGMENT).unwrap();
    segment.extend_from_slice(&other[segment.len()..]);
    assert_eq!(
        open(&SimulatedDisk::holding(&contents), Retention::default(), 0).unwrap().next(),
        1
    );
}

#[test]
fn no_message_is_given_of_a_segment_from_another_journal() {
    let (mut contents, _) = killed_journal();
    contents.insert(FIRST_SEGMENT.into(), killed_journal().0[FIRST_SEGMENT].clone());
    assert_noticed(&contents, &killed_journal().1);
    let store = open(&SimulatedDisk::holding(&contents), Retention::default(), 0).unwrap();
    let error = store.files().open_at(0).err().unwrap().to_string();
    assert!(error.contains(FIRST_SEGMENT) && error.contains("another journal"), "{error}");
}

#[test]
fn damage_to_an_old_segment_stops_neither_appends_nor_retention() {
    let (mut contents, _) = killed_journal();
    contents.values_mut().nth(1).unwrap()[20] ^= 1;
    let retention = Retention { max_bytes: None, max_age: Some(Duration::from_secs(60)) };
    let mut store = open(&SimulatedDisk::holding(&contents), retention, 30 * SECOND_NS).unwrap();
    assert_eq!(store.first(), 0);
    Message::numbered(9, 20).append_to(&mut store, Some("w"));
    commit(&mut store, 61 * SECOND_NS);
    assert_eq!((store.first(), store.next()), (8, 9));
}

#[test]
fn what_a_failed_sync_left_in_the_cache_may_go_at_any_read_of_the_recovery() {
    for reads_left in 0..12 {
        let disk = SimulatedDisk::default();
        let mut store = open(&disk, Retention::default(), 0).unwrap();
        Message::numbered(1, 2000).append_to(&mut store, None);
        store.write(1).unwrap();
        disk.machine().syncs_left = Some(0);
        store.sync().unwrap_err();

        disk.machine().reads_left = Some(reads_left);
        let reopen = || open(&disk, Retention::default(), 0);
        let mut store = reopen().or_else(|_| reopen()).unwrap();
        Message::numbered(2, 20).append_to(&mut store, None);
        commit(&mut store, 2);
        disk.machine().cut_power(|| false);
        assert_eq!(check_disk(&disk).unwrap().next, store.next());
    }
}

#[test]
fn a_decoder_refuses_a_frame_that_is_left_out_or_repeated() {
    let (contents, _) = killed_journal();
    let store = open(&SimulatedDisk::holding(&contents), Retention::default(), 0).unwrap();
    let mut scan = store.files().open_at(0).unwrap();
    let mut chunks = vec![Vec::new(); 4];
    for chunk in &mut chunks {
        assert!(scan.read(0, chunk).unwrap());
    }
    for order in [[0, 1, 3], [0, 1, 1]] {
        let mut decoder = Decoder::new();
        for index in order {
            decoder.feed(chunks[index].clone());
        }
        assert_eq!(decoder.advance(), Ok(Next::Message));
        assert!(decoder.advance().is_err() && decoder.advance().is_err());
    }
}

#[test]
fn arbitrary_frames_are_read_or_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    // A frame with a source and one message, and then one with a cursor.
    let sound = [4, 1, 0, 0, 0, 0, 0, 0, 0, 0x80, 1, 0, 0, 0, 9, 0xf7, 0, 2, 1, 0, 0, 0, b'c', 0];
    for _ in 0..1000 {
        let mut bytes = sound;
        bytes[random.usize(..sound.len())] = random.u8(..);
        fuzz(&bytes);
    }
}
