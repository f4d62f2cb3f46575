use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use super::*;
use crate::state::replica::Offer;
use crate::state::table::Limits;
use crate::state::write::Version;
use crate::{Domain, Field, FieldKind};

const WRITER: Uuid = Uuid([7; 16]);

/// A folder for a test's files, with a pool for restored blobs.
fn setting() -> (tempfile::TempDir, Pool) {
    let folder = tempfile::tempdir().unwrap();
    let domain = Domain::builder().rendezvous(folder.path().join("rendezvous")).join().unwrap();
    let pool = domain.unnamed().open().unwrap().pool();
    (folder, pool)
}

fn restore(contents: Contents, pool: &Pool) -> Replica {
    let mut replica = Replica::new(Limits { topics: 1000, bytes: 1 << 30 });
    contents.restore(&mut replica, pool).unwrap();
    replica
}

fn version(sequence: u64) -> Version {
    Version { clock: 1000 + sequence, writer: WRITER, sequence }
}

fn write(replica: &mut Replica, sequence: u64, kind: Kind, topic: &[u8], value: Value<'_>) {
    let write = Draft::new(kind, topic, value).unwrap().to_write(version(sequence));
    let offer = Offer { write: write.view(), follows: sequence - 1, source: 0, tolerance_ns: 0 };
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

#[track_caller]
fn assert_same(one: &Replica, other: &Replica) {
    assert_eq!(one.table.entries.len(), other.table.entries.len());
    for (_, entry) in &one.table.entries {
        let one = entry.write.view();
        let other = other.table.get(one.topic()).unwrap();
        assert_eq!((one.bytes(), one.payload_type), (other.bytes(), other.payload_type));
        let blobs = [one, other].map(|write| write.blob.map(|blob| blob.bytes().unwrap()));
        assert_eq!(blobs[0], blobs[1]);
    }
    assert_eq!(one.clock, other.clock);
    assert_eq!(one.table.forgotten_clock, other.table.forgotten_clock);
    assert_eq!(format!("{:?}", one.seen()), format!("{:?}", other.seen()));
}

/// The sample was made by the first half of this test. It must never be made again.
#[test]
fn a_new_store_and_the_sample_of_format_1_give_back_all_that_was_written() {
    let (folder, pool) = setting();
    let (new, sample) = (folder.path().join("a/new"), folder.path().join("sample"));
    let (mut store, contents) = Store::open(&new).unwrap();
    let mut written = restore(contents, &pool);
    write_sample(&mut written, &pool);
    store.commit(&written.take_changes().unwrap()).unwrap();
    drop(store);

    fs::create_dir(&sample).unwrap();
    fs::write(sample.join(FILE), include_bytes!("format-1.redb")).unwrap();
    for path in [new, sample] {
        let restored = restore(Store::open(&path).unwrap().1, &pool);
        assert_same(&written, &restored);
        assert!(restored.is_deleted(b"forgotten", version(1)));
    }
}

#[test]
fn a_store_that_is_damaged_or_of_a_later_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(FILE);
    let problem = || Store::open(folder.path()).err().unwrap().to_string();
    let sample = include_bytes!("format-1.redb");
    let mut changed = sample.to_vec();
    for place in (0..sample.len()).filter(|&place| sample[place..].starts_with(b"[1, 2]")) {
        changed[place] ^= 1;
    }
    for bytes in [&changed[..], &sample[..sample.len() / 2], b"some text", b""] {
        fs::write(&path, bytes).unwrap();
        assert!(problem().starts_with("cannot use the store"));
    }
    fs::write(&path, sample).unwrap();
    write_format(&Database::open(&path).unwrap(), 2).unwrap();
    assert!(problem().ends_with("it has format 2, and this release reads 1"));
}

/// A file on a disk that fails after so many more operations.
#[derive(Debug, Default)]
struct DiskState {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    /// The writes since the last sync, with their offsets.
    unsynced: Vec<(usize, Vec<u8>)>,
    operations_left: usize,
    failures: usize,
}

#[derive(Clone, Debug, Default)]
struct Disk(Arc<Mutex<DiskState>>);

impl Disk {
    fn operate(&self, operation: impl FnOnce(&mut DiskState)) -> Result<(), BackendError> {
        let state = &mut *self.0.lock();
        if state.operations_left == 0 {
            state.failures += 1;
            return Err(io::Error::other("the disk has failed").into());
        }
        state.operations_left -= 1;
        operation(state);
        Ok(())
    }

    /// What a power cut leaves: all that was synced, and some sectors of the rest.
    fn after_power_cut(&self, rng: &mut fastrand::Rng) -> Self {
        let state = self.0.lock();
        let mut bytes = state.synced.clone();
        bytes.resize(state.bytes.len(), 0);
        for (offset, data) in &state.unsynced {
            for (number, sector) in data.chunks(512).enumerate().filter(|_| rng.bool()) {
                let start = offset + number * 512;
                if let Some(place) = bytes.get_mut(start..start + sector.len()) {
                    place.copy_from_slice(sector);
                }
            }
        }
        let (synced, operations_left) = (bytes.clone(), usize::MAX);
        let state = DiskState { bytes, synced, operations_left, ..DiskState::default() };
        Self(Arc::new(Mutex::new(state)))
    }

    fn database(&self) -> Database {
        Database::builder().create_with_backend(self.clone()).unwrap()
    }
}

impl StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().bytes.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        out.copy_from_slice(&self.0.lock().bytes[offset as usize..][..out.len()]);
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.operate(|state| {
            let mut resized = vec![0; length as usize];
            let kept = resized.len().min(state.bytes.len());
            resized[..kept].copy_from_slice(&state.bytes[..kept]);
            state.bytes = resized;
        })
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.operate(|state| {
            state.synced.clone_from(&state.bytes);
            state.unsynced.clear();
        })
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.operate(|state| {
            state.bytes[offset as usize..][..data.len()].copy_from_slice(data);
            state.unsynced.push((offset as usize, data.into()));
        })
    }
}

#[test]
fn after_a_power_cut_at_any_point_a_store_has_each_commit_that_succeeded_and_no_half_of_one() {
    let (folder, pool) = setting();
    let read = |database| Store::read(database, File::open(folder.path()).unwrap()).unwrap();
    for operations in 0..30 {
        let disk = Disk::default();
        disk.0.lock().operations_left = usize::MAX;
        let database = disk.database();
        write_format(&database, FORMAT).unwrap();
        let (mut store, contents) = read(database);
        let mut replica = restore(contents, &pool);
        disk.0.lock().operations_left = operations;
        let mut committed = 0;
        loop {
            let value = [committed as u8 + 1; 3000];
            write(&mut replica, 2 * committed + 1, Kind::State, b"a", (&value).into());
            write(&mut replica, 2 * committed + 2, Kind::State, b"b", (&value).into());
            if store.commit(&replica.take_changes().unwrap()).is_err() {
                break;
            }
            committed += 1;
        }
        drop(store);
        assert_eq!(disk.0.lock().failures, 1, "what has failed must not be tried again");

        let disk = disk.after_power_cut(&mut fastrand::Rng::with_seed(operations as u64));
        let restored = restore(read(disk.database()).1, &pool);
        let [a, b] = [b"a", b"b"].map(|topic| restored.table.get(topic).map(|it| it.payload()));
        assert_eq!(a, b);
        let found = a.map_or(0, |value| u64::from(value[2999]));
        assert!(found == committed || found == committed + 1, "{found} after {committed}");
    }
}
