//! Confirmed data that has been changed, cut or removed.

use std::collections::BTreeMap;

use super::super::check::check_disk;
use super::super::folder::NOTE_FILE;
use super::super::fuzzing::fuzz;
use super::*;

type Contents = BTreeMap<String, Vec<u8>>;

/// The files of a journal of three segments that was killed, and what they hold.
fn killed_journal() -> (Contents, Vec<Item>) {
    let disk = SimulatedDisk::default();
    let mut store = Store::open_on(Arc::new(disk.clone()), Retention::default(), 250, 0).unwrap();
    for number in 1..=8 {
        Message::of_writer("w", number, 20).append_to(&mut store);
        commit(&mut store, number);
    }
    let contents = disk.contents();
    assert_eq!(contents.len(), 4, "three segments and the note");
    (contents, read_from(&store, 0, 1000))
}

/// The check must fail, and so must either recovery or reading, which gives only sound messages until then.
fn assert_noticed(contents: &Contents, sound: &[Item]) {
    let disk = SimulatedDisk::holding(contents);
    assert!(matches!(check_disk(&disk), Err(StoreError::Damaged { .. })));
    match open(&disk, Retention::default(), 0) {
        Ok(store) => {
            assert_eq!(store.next(), sound.len() as u64);
            let Ok(mut reader) = Reader::open(&store.files(), 0) else { return };
            while reader.read(200).unwrap_or(false) {}
            assert!(sound.starts_with(&reader.items));
            // Only damage to an old checkpoint, which no reader needs, lets a reader reach the end.
            assert!(reader.items == sound || reader.read(200).is_err());
        }
        Err(StoreError::Damaged { .. }) => assert_eq!(disk.contents(), *contents),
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
    let last_payload = last.iter().rposition(|&byte| byte == 7).unwrap();
    let first_payload = last.windows(20).position(|bytes| bytes == [7; 20]).unwrap();

    let mut torn = contents.clone();
    torn.values_mut().next_back().unwrap()[last_payload] = 0;
    let disk = SimulatedDisk::holding(&torn);
    assert!(check_disk(&disk).unwrap().torn_bytes > 0);
    assert_eq!(read_from(&open(&disk, Retention::default(), 0).unwrap(), 0, 1000), sound[..7]);

    contents.values_mut().next_back().unwrap()[first_payload] = 0;
    assert_noticed(&contents, &sound);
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
