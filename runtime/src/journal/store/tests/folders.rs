//! Real folders, and the sample that every release must open.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::super::check;
use super::super::disk::{LOCK_FILE, RealDisk};
use super::super::folder::NOTE_FILE;
use super::*;
use crate::{Field, FieldKind};

fn open_folder(folder: &Path) -> Result<Store, StoreError> {
    Store::open(folder, Retention::default(), 0)
}

/// What each segment of the sample holds.
fn sample_items(segment: u64) -> Vec<Item> {
    let numbers = [FieldKind::Float, FieldKind::Unsigned, FieldKind::Signed];
    let [x, y, z] =
        [0, 1, 2].map(|index| Field::number(["x", "y", "z"][index], 4 * index, numbers[index], 4));
    let tail = Field::number("bytes", 0, FieldKind::Unsigned, 1).array(4);
    let fields = [x, y, z, Field::nested("tail", 12, 4, [tail])];
    let types = [
        PayloadType::with_fields("Point", 16, 4, fields),
        PayloadType::with_schema("Note", "jsonschema", b"{}"),
        PayloadType::new("Block", 16, 8),
    ];
    let gap = Gap {
        group: "quotes".into(),
        sender: Some("feed".into()),
        count: Some(3),
        from_ns: 5,
        to_ns: 6,
    };
    let mut items = vec![Item::Gap(gap)];
    for index in 0..6 {
        let position = 6 * segment + index;
        items.push(Item::Message(Box::new(Message {
            position,
            appended_ns: 1000 + segment,
            sender: "feed".into(),
            group: (index < 2).then(|| "quotes".into()),
            declared: types[index as usize / 2].as_ref().ok().cloned(),
            number: position + 1,
            sent_ns: 900 + index,
            flag: -1,
            action: "größe".into(),
            payload: vec![position as u8; 16],
            blobs: vec![b"blob".to_vec(); index as usize % 3],
        })));
    }
    items
}

/// The sample in the repository came from this, and must never be made again.
fn write_sample(folder: &Path) {
    let disk = Arc::new(RealDisk::make(folder).unwrap());
    let mut store = Store::open_on(disk, Retention::default(), 800, 0).unwrap();
    for segment in 0..2 {
        for item in sample_items(segment) {
            match item {
                Item::Gap(gap) => store.note_gap(&gap),
                Item::Message(message) => {
                    let writer =
                        [None, Some("orders"), Some("#gone")][message.position as usize % 6 / 2];
                    assert_eq!(message.append_to(&mut store, writer), message.position);
                }
            }
        }
        store.set_cursor("audit", Some(segment + 4));
        store.set_cursor("brief", (segment == 0).then_some(1));
        store.forget_writer("#gone");
        commit(&mut store, 1000 + segment);
    }
    store.close().unwrap();
}

fn assert_is_sample(folder: &Path) {
    let checked = check(folder).unwrap();
    assert_eq!((checked.first, checked.next, checked.segments, checked.torn_bytes), (0, 12, 3, 0));
    assert_eq!(checked.cursors, [("audit".to_owned(), 5)]);
    let store = open_folder(folder).unwrap();
    assert_eq!(read_from(&store, 0, 1 << 20), [sample_items(0), sample_items(1)].concat());
    assert_eq!(read_from(&store, 6, 1 << 20), sample_items(1));
    assert_eq!(
        (store.last_of_writer("orders"), store.last_of_writer("#gone")),
        (Some((10, 9)), None)
    );
    assert_eq!(store.last_of_publisher("feed", "quotes", PRIORITY).unwrap().number, 8);
    assert_eq!((store.bytes(), store.last_time_ns()), (checked.bytes, Some(1001)));
}

#[test]
fn the_sample_of_format_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/journal-format-1");
    for file in fs::read_dir(sample).unwrap().map(Result::unwrap) {
        fs::write(folder.path().join(file.file_name()), fs::read(file.path()).unwrap()).unwrap();
    }
    assert_is_sample(folder.path());
}

#[test]
fn a_new_journal_makes_its_folders_and_holds_what_the_sample_does() {
    let parent = tempfile::tempdir().unwrap();
    write_sample(&parent.path().join("new/journal"));
    assert_is_sample(&parent.path().join("new/journal"));
}

#[test]
fn what_people_and_tools_leave_in_a_folder_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let leave = |name| fs::write(folder.path().join(name), "left").unwrap();
    fs::create_dir(folder.path().join("lost+found")).unwrap();
    leave(".gitkeep");
    write_sample(folder.path());
    for name in [
        ".DS_Store",
        "._00000000000000000000-0.segment",
        ".journal.synced.swp",
        "journal.synced~",
        "00000000000000000012-2 (copy).segment",
        "00000000000000000012-2.segment.bak",
        "SHA256SUMS",
    ] {
        leave(name);
    }
    assert_is_sample(folder.path());
    assert_eq!(fs::read(folder.path().join("SHA256SUMS")).unwrap(), b"left");
}

#[test]
fn a_copy_by_cp_or_tar_or_of_links_holds_the_same() {
    for script in [
        "cp -r sample copy",
        "cp -a --sparse=always sample copy",
        "mkdir copy; tar -C sample -c . | tar -C copy -x",
        "mkdir copy; cp sample/*.segment copy",
        "ln -s sample copy",
        r#"cp -rs "$PWD/sample" copy"#,
    ] {
        let parent = tempfile::tempdir().unwrap();
        write_sample(&parent.path().join("sample"));
        let status = Command::new("sh").args(["-ec", script]).current_dir(&parent).status();
        assert!(status.unwrap().success(), "{script}");
        assert_is_sample(&parent.path().join("copy"));
    }
}

const SAMPLE_SEGMENTS: [&str; 3] = [
    "00000000000000000000-0.segment",
    "00000000000000000006-1.segment",
    "00000000000000000012-2.segment",
];

#[test]
fn a_missing_segment_is_named_and_the_remedy_works() {
    for (number, earlier_count, first) in [(0, 0, 6), (1, 1, 12), (2, 0, 0)] {
        let folder = tempfile::tempdir().unwrap();
        write_sample(folder.path());
        let remove = |name| fs::remove_file(folder.path().join(name)).unwrap();
        remove(SAMPLE_SEGMENTS[number]);
        for error in [check(folder.path()).err(), open_folder(folder.path()).err()] {
            let error = error.unwrap().to_string();
            assert!(error.contains(&format!("-{number}.segment\" is missing")), "{error}");
        }
        remove(NOTE_FILE);
        for name in &SAMPLE_SEGMENTS[..earlier_count] {
            remove(name);
        }
        let store = open_folder(folder.path()).unwrap();
        assert_eq!((store.first(), store.next(), store.cursor("audit")), (first, 12, Some(5)));
    }
}

#[test]
fn a_segment_that_is_a_link_to_nothing_is_named() {
    for name in SAMPLE_SEGMENTS {
        let folder = tempfile::tempdir().unwrap();
        write_sample(folder.path());
        fs::remove_file(folder.path().join(name)).unwrap();
        std::os::unix::fs::symlink("unmounted/disk", folder.path().join(name)).unwrap();
        for error in [check(folder.path()).err(), open_folder(folder.path()).err()] {
            assert!(error.unwrap().to_string().contains(name));
        }
    }
}

#[test]
fn a_store_whose_folder_is_removed_fails_rather_than_go_on_confirming() {
    let parent = tempfile::tempdir().unwrap();
    let mut store = open_folder(&parent.path().join("journal")).unwrap();
    fs::remove_dir_all(parent.path().join("journal")).unwrap();
    Message::numbered(1, 8).append_to(&mut store, None);
    assert!(store.write(SECOND_NS).unwrap_err().to_string().contains("missing"));
}

#[test]
fn a_store_whose_folder_is_replaced_fails_and_leaves_the_new_one_alone() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("journal");
    let mut old = open_folder(&folder).unwrap();
    fs::rename(&folder, parent.path().join("aside")).unwrap();
    let mut new = open_folder(&folder).unwrap();
    assert!(old.tend(SECOND_NS).unwrap_err().to_string().contains("missing"));
    new.tend(SECOND_NS).unwrap();
}

#[test]
fn a_second_store_is_refused_in_this_process_and_in_another() {
    const FOLDER: &str = "NEARWIRE_TEST_LOCKED_FOLDER";
    if let Some(folder) = std::env::var_os(FOLDER) {
        return assert!(matches!(open_folder(folder.as_ref()), Err(StoreError::Locked)));
    }
    let folder = tempfile::tempdir().unwrap();
    let store = open_folder(folder.path()).unwrap();
    assert!(matches!(open_folder(&folder.path().join(".")), Err(StoreError::Locked)));
    // The lock must outlast a refusal, a check, a backup, and someone who takes its file for stale.
    check(folder.path()).unwrap();
    fs::read(folder.path().join(LOCK_FILE)).unwrap();
    fs::remove_file(folder.path().join(LOCK_FILE)).unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output =
        child.arg("a_second_store_is_refused").env(FOLDER, folder.path()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    drop(store);
    open_folder(folder.path()).unwrap();
}

#[test]
fn a_folder_in_other_use_or_of_a_later_format_is_left_alone() {
    let later = [&b"nwjournl"[..], &2_u32.to_le_bytes(), &(!2_u32).to_le_bytes()].concat();
    for (name, cause) in
        [("notes.txt", "notes.txt"), ("00000000000000000000-0.segment", "format 2")]
    {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(name), &later).unwrap();
        let outcome = open_folder(folder.path());
        assert!(matches!(outcome, Err(StoreError::Refused(problem)) if problem.contains(cause)));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[test]
fn a_check_beside_a_running_journal_finds_no_damage() {
    let folder = tempfile::tempdir().unwrap();
    let retention = Retention { max_bytes: Some(32_000), max_age: None };
    let mut store = Store::open(folder.path(), retention, 0).unwrap();
    let writer = std::thread::spawn(move || {
        for number in 1..=200 {
            Message::numbered(number, 300).append_to(&mut store, Some("w"));
            commit(&mut store, number);
        }
    });
    while !writer.is_finished() {
        check(folder.path()).unwrap();
    }
    writer.join().unwrap();
    assert_eq!(check(folder.path()).unwrap().next, 200);
}
