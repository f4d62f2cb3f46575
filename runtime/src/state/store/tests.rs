use std::fs;
use std::hash::BuildHasher;
use std::time::Instant;

use super::*;
use crate::state::replica::{Offer, Replica};
use crate::state::table::Limits;
use crate::state::write::{Draft, Kind, Uuid, Value, Version};
use crate::{Domain, Field, FieldKind, PayloadType, Pool};

pub(super) const LIMITS: Limits = Limits { topics: 1000, bytes: 1 << 30 };

/// Stores that this release has written, and that each later one must open. They must never be made again.
const MERGED_SAMPLE: &[u8] = include_bytes!("format-1.redb");
const LOGGED_SAMPLE: &[u8] = include_bytes!("format-1-log.redb");

const WRITER: Uuid = Uuid([7; 16]);

/// A folder for a test's files, with a pool for restored blobs.
pub(super) fn setting() -> (tempfile::TempDir, Pool) {
    let folder = tempfile::tempdir().unwrap();
    let domain = Domain::builder().rendezvous(folder.path().join("rendezvous")).join().unwrap();
    let pool = domain.unnamed().open().unwrap().pool();
    (folder, pool)
}

pub(super) fn restore(contents: Contents, pool: &Pool) -> Replica {
    let mut replica = Replica::new(LIMITS);
    contents.restore(&mut replica, pool).unwrap();
    replica
}

fn version(sequence: u64) -> Version {
    Version { clock: 1000 + sequence, writer: WRITER, sequence }
}

pub(super) fn write(
    replica: &mut Replica,
    sequence: u64,
    kind: Kind,
    topic: &[u8],
    value: Value<'_>,
) {
    offer(replica, Draft::new(kind, topic, value).unwrap(), version(sequence));
}

fn offer(replica: &mut Replica, draft: Draft<'_>, version: Version) {
    let write = draft.to_write(version);
    let offer =
        Offer { write: write.view(), follows: version.sequence - 1, source: 0, tolerance_ns: 0 };
    replica.offer(offer, false, Instant::now(), &mut |_, _| ());
}

/// Writes one of each thing that a store can hold.
fn write_sample(replica: &mut Replica, pool: &Pool) {
    let point = [Field::number("x", 0, FieldKind::Float, 4).array(2)];
    let fields = [
        Field::number("id", 0, FieldKind::Unsigned, 4),
        Field::number("turns", 4, FieldKind::Signed, 4),
        Field::nested("at", 8, 8, point),
    ];
    let pose = PayloadType::with_fields("Pose", 16, 4, fields).unwrap();
    let note = PayloadType::with_schema("Note", "jsonschema", b"{}").unwrap();
    let blob = pool.copy(b"[1, 2]").unwrap();
    replica.table.tombstones_kept = 1;
    let writes: [(Kind, &[u8], Value<'_>); 8] = [
        (Kind::State, b"forgotten", "1".into()),
        (Kind::Delete, b"forgotten", "".into()),
        (Kind::Delete, b"deleted", "".into()),
        (Kind::State, b"text", "90".into()),
        (Kind::State, b"empty \xff", "".into()),
        (Kind::State, b"pose", Value::from(&[3; 16]).payload_type(&pose)),
        (Kind::State, b"blob", (&blob).into()),
        (Kind::State, b"note", Value::from(&blob).payload_type(&note)),
    ];
    for (sequence, (kind, topic, value)) in (1..).zip(writes) {
        write(replica, sequence, kind, topic, value);
    }
}

/// All that a store must keep of a replica.
pub(super) fn describe(replica: &Replica) -> String {
    let hash = |bytes: &[u8]| foldhash::fast::FixedState::default().hash_one(bytes);
    let mut lines = Vec::new();
    for (_, entry) in &replica.table.entries {
        let write = entry.write.view();
        let value = write.blob.map_or(write.payload(), |blob| blob.bytes().unwrap());
        let declared = write.payload_type.map(|declared| records::encode_type(declared).unwrap().0);
        let form = (write.kind(), write.blob.is_some(), declared);
        lines.push(format!(
            "{} {:?} {form:?} {} {}",
            write.topic().escape_ascii(),
            write.version(),
            value.len(),
            hash(value)
        ));
    }
    lines.extend(replica.seen().writers.iter().map(|writer| format!("{writer:?}")));
    lines.sort_unstable();
    let clocks = [replica.clock, replica.table.forgotten_clock, replica.seen().all_up_to];
    format!("{clocks:?}\n{}", lines.join("\n"))
}

fn open(folder: &Path, pool: &Pool) -> (Store, Replica) {
    let (store, contents) = Store::open(folder).unwrap();
    (store, restore(contents, pool))
}

fn save(store: &mut Store, replica: &mut Replica) {
    store.commit(&replica.take_changes().unwrap()).unwrap();
}

/// What a store with such a file holds, or why it is refused.
fn read_file(folder: &Path, bytes: &[u8], pool: &Pool) -> Result<String, String> {
    fs::write(folder.join(FILE), bytes).unwrap();
    let (_, contents) = Store::open(folder).map_err(|problem| problem.to_string())?;
    Ok(describe(&restore(contents, pool)))
}

#[test]
fn a_new_store_and_the_samples_of_format_1_give_back_all_that_was_written() {
    let (folder, pool) = setting();
    let new = folder.path().join("a/new");
    let (mut store, mut written) = open(&new, &pool);
    write_sample(&mut written, &pool);
    save(&mut store, &mut written);
    drop(store);
    let restored = open(&new, &pool).1;
    assert_eq!(describe(&restored), describe(&written));
    assert!(restored.is_deleted(b"forgotten", version(1)));
    assert_eq!(read_file(&new, MERGED_SAMPLE, &pool), Ok(describe(&written)));

    // The second sample is the first with these commits in its log.
    let (mut store, mut written) = open(&new, &pool);
    written.table.tombstones_kept = 1;
    write(&mut written, 9, Kind::State, b"text", "91".into());
    write(&mut written, 10, Kind::Delete, b"pose", "".into());
    save(&mut store, &mut written);
    write(&mut written, 11, Kind::State, b"text", "92".into());
    write(&mut written, 12, Kind::State, b"logged", "1".into());
    save(&mut store, &mut written);
    drop(store);
    assert_eq!(describe(&open(&new, &pool).1), describe(&written));
    assert_eq!(read_file(&new, LOGGED_SAMPLE, &pool), Ok(describe(&written)));
}

#[test]
fn a_store_that_is_cut_short_or_of_a_later_format_is_refused() {
    let (folder, pool) = setting();
    for bytes in [&MERGED_SAMPLE[..MERGED_SAMPLE.len() / 2], b"some text", b""] {
        assert!(read_file(folder.path(), bytes, &pool).unwrap_err().starts_with("state.redb: "));
    }
    let path = folder.path().join("later");
    tables::create(&Database::create(&path).unwrap(), 2).unwrap();
    let problem = read_file(folder.path(), &fs::read(path).unwrap(), &pool).unwrap_err();
    assert_eq!(problem, "state.redb: it has format 2, and this release reads 1");
}

#[test]
fn a_flipped_bit_is_refused_by_the_name_of_the_file_or_changes_nothing() {
    let (folder, pool) = setting();
    let (mut store, mut replica) = open(&folder.path().join("crashed"), &pool);
    write_sample(&mut replica, &pool);
    save(&mut store, &mut replica);
    store.seal().unwrap();
    // The store is still open, so this is what a kill would leave.
    let crashed = fs::read(folder.path().join("crashed").join(FILE)).unwrap();

    for seed in crate::state::simulation::seeds(1) {
        let mut rng = fastrand::Rng::with_seed(seed);
        for file in [&crashed[..], LOGGED_SAMPLE] {
            let sound = read_file(folder.path(), file, &pool).unwrap();
            let used: Vec<_> = (0..file.len()).filter(|&place| file[place] != 0).collect();
            let in_header: Vec<_> = (0..20).map(|_| rng.usize(..320)).collect();
            let anywhere: Vec<_> = (0..40).map(|_| used[rng.usize(..used.len())]).collect();
            let in_values =
                used.iter().copied().filter(|&place| file[place..].starts_with(b"[1, 2]"));
            let mut refusals = 0;
            for place in in_values.chain(in_header).chain(anywhere) {
                let mut damaged = file.to_vec();
                damaged[place] ^= 1 << rng.u8(..8);
                match read_file(folder.path(), &damaged, &pool) {
                    Ok(found) => assert_eq!(found, sound, "at {place}"),
                    Err(problem) => {
                        assert!(problem.starts_with("state.redb: "), "{problem}");
                        refusals += 1;
                    }
                }
            }
            assert!(refusals > 0);
        }
    }
}

#[test]
fn a_write_that_lost_to_a_deletion_stays_deleted_after_a_restart() {
    let (folder, pool) = setting();
    let (mut store, mut replica) = open(folder.path(), &pool);
    replica.table.tombstones_kept = 1;
    write(&mut replica, 1, Kind::Delete, b"a", "".into());
    let earlier = Version { clock: 5, writer: Uuid([8; 16]), sequence: 1 };
    offer(&mut replica, Draft::new(Kind::State, b"a", "1".into()).unwrap(), earlier);
    write(&mut replica, 2, Kind::Delete, b"b", "".into());
    save(&mut store, &mut replica);
    drop(store);
    assert!(open(folder.path(), &pool).1.is_deleted(b"a", earlier));
}

#[test]
fn topics_that_come_and_go_between_two_commits_leave_nothing_to_save() {
    let (folder, pool) = setting();
    let (_store, mut replica) = open(folder.path(), &pool);
    replica.table.tombstones_kept = 1;
    for sequence in 1..1000_u64 {
        write(&mut replica, sequence, Kind::Delete, &sequence.to_le_bytes(), "".into());
    }
    let changes = replica.take_changes().unwrap();
    assert_eq!((changes.writes.len(), changes.forgotten_topics.len()), (1, 0));
}

#[test]
fn a_store_whose_topics_are_written_over_and_over_stays_small() {
    let (folder, pool) = setting();
    let (mut store, mut replica) = open(folder.path(), &pool);
    for sequence in 1..=3000 {
        write(
            &mut replica,
            sequence,
            Kind::State,
            &[sequence as u8 % 20],
            (&[sequence as u8; 3000]).into(),
        );
        if sequence % 20 == 0 {
            save(&mut store, &mut replica);
        }
    }
    assert!(fs::metadata(folder.path().join(FILE)).unwrap().len() < 5 << 20);
    drop(store);
    assert_eq!(describe(&open(folder.path(), &pool).1), describe(&replica));
}

#[test]
fn a_recovery_refuses_a_file_that_lacks_earlier_commits() {
    let (folder, pool) = setting();
    let (mut store, mut replica) = open(folder.path(), &pool);
    let old = fs::read(folder.path().join(FILE)).unwrap();
    write(&mut replica, 1, Kind::State, b"a", "1".into());
    save(&mut store, &mut replica);
    store.tables = None;
    fs::write(folder.path().join(FILE), old).unwrap();
    write(&mut replica, 2, Kind::State, b"b", "1".into());
    let problem = store.commit(&replica.take_changes().unwrap()).unwrap_err();
    assert_eq!(problem.to_string(), "state.redb: it has lost writes that were on disk");
}

/// A fuzzer is slow to find sound records by itself, so this starts from those of the samples.
#[test]
fn a_record_with_any_one_byte_changed_is_refused_or_read() {
    use redb::{ReadableDatabase, ReadableTable};

    let (folder, _) = setting();
    fs::write(folder.path().join(FILE), LOGGED_SAMPLE).unwrap();
    let database = Database::open(folder.path().join(FILE)).unwrap();
    let transaction = database.begin_read().unwrap();
    let rows = tables::read_log(&transaction).unwrap();
    assert_eq!(rows.len(), 2);
    // The fuzzing function adds a row's clocks.
    let mut sound: Vec<_> = rows.iter().map(|row| row[24..].to_vec()).collect();
    for table in [tables::TOPICS, tables::TYPES, tables::WRITERS] {
        let table = transaction.open_table(table).unwrap();
        sound.extend(table.iter().unwrap().map(|row| row.unwrap().1.value().to_vec()));
    }
    for record in sound {
        for place in 0..record.len() {
            records::fuzz(&record[..place]);
            for byte in [0, 0xff, record[place] ^ 1] {
                let mut changed = record.clone();
                changed[place] = byte;
                records::fuzz(&changed);
            }
        }
    }
}
