//! A broker's replica on disk: one database of `redb`, in a folder. `docs/state-format.md` describes it.
//!
//! The broker serves from memory. It reads the store once, and from then on only [commits](Store::commit) what has
//! changed.

mod records;
#[cfg(test)]
mod tests;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use foldhash::{HashMap, HashMapExt, HashSet};
use redb::{Database, ReadableTable, TableDefinition, WriteTransaction};

use self::records::{StoredWrite, TypeKey};
use super::replica::{Changes, Clocks, Replica};
use super::seen::Runs;
use super::table::Put;
use super::write::{Draft, Kind, Uuid, Value};
use crate::actor::Outcome;
use crate::types::folder::make_folder;
use crate::{Error, PayloadType, Pool, Result};

/// The version of the store's format, which has nothing to do with that of the frames.
const FORMAT: u64 = 1;

const FILE: &str = "state.redb";

/// A database has this name until it is complete, so that a crash leaves no half-made store.
const NEW_FILE: &str = "state.redb.new";

/// The values are in the broker's table, so the database's cache serves only its writing.
const CACHE_BYTES: usize = 32 << 20;

const NUMBERS: TableDefinition<&str, u64> = TableDefinition::new("numbers");
const TOPICS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("topics");
const TYPES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("types");
const WRITERS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("writers");

pub(super) struct Store {
    database: Database,
    /// As last committed.
    all_seen_up_to: u64,
    /// The folder, which is locked. It is closed after the database.
    _folder: File,
}

/// All that a store held when it was opened.
pub(super) struct Contents {
    clocks: Clocks,
    writes: Vec<(Box<[u8]>, StoredWrite)>,
    types: HashMap<TypeKey, PayloadType>,
    writers: Vec<(Uuid, Runs)>,
}

impl Store {
    /// Opens the store in a folder, or makes it, and reads it.
    pub(super) fn open(folder: &Path) -> Result<(Self, Contents)> {
        Self::open_folder(folder).map_err(|problem| Error::Store {
            folder: folder.into(),
            problem: problem.to_string().into(),
        })
    }

    fn open_folder(path: &Path) -> Outcome<(Self, Contents)> {
        let path = &std::path::absolute(path)?;
        make_folder(path, FILE)?;
        let folder = File::open(path)?;
        folder.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another broker is using it"),
            TryLockError::Error(error) => error,
        })?;
        if !path.join(FILE).try_exists()? {
            make_database(path)?;
        }
        folder.sync_all()?;
        // Reading alone does not verify the checksums.
        let database = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(true)
            .open(path.join(FILE))?;
        Self::read(database, folder)
    }

    fn read(database: Database, folder: File) -> Outcome<(Self, Contents)> {
        let transaction = database.begin_write()?;
        let contents = Contents::read(&transaction)?;
        transaction.commit()?;
        let all_seen_up_to = contents.clocks.all_seen_up_to;
        Ok((Self { database, all_seen_up_to, _folder: folder }, contents))
    }

    /// Writes the changes and syncs them, all or none. After an error the store must not be used again: the kernel may
    /// have dropped the pages that it could not write, and a second sync would succeed without them.
    pub(super) fn commit(&mut self, changes: &Changes) -> Outcome {
        let transaction = self.database.begin_write()?;
        write_topics(&transaction, changes)?;
        self.write_seen(&transaction, changes)?;
        Ok(transaction.commit()?)
    }

    fn write_seen(&mut self, transaction: &WriteTransaction, changes: &Changes) -> Outcome {
        let Clocks { latest, forgotten, all_seen_up_to } = changes.clocks;
        let mut numbers = transaction.open_table(NUMBERS)?;
        numbers.insert("clock", latest)?;
        numbers.insert("forgotten_clock", forgotten)?;
        numbers.insert("all_seen_up_to", all_seen_up_to)?;

        let mut writers = transaction.open_table(WRITERS)?;
        if self.all_seen_up_to < all_seen_up_to {
            self.all_seen_up_to = all_seen_up_to;
            writers.retain(|_, record| {
                records::decode_runs(record).is_some_and(|runs| runs.clock > all_seen_up_to)
            })?;
        }
        for (writer, runs) in &changes.writers {
            writers.insert(&writer.0[..], &records::encode_runs(runs)[..])?;
        }
        Ok(())
    }
}

fn write_topics(transaction: &WriteTransaction, changes: &Changes) -> Outcome {
    let mut topics = transaction.open_table(TOPICS)?;
    let mut types = transaction.open_table(TYPES)?;
    #[expect(clippy::mutable_key_type, reason = "what changes in a type is no part of its hash")]
    let mut type_keys = HashMap::new();
    let mut record = Vec::new();
    for (topic, write) in &changes.topics {
        let Some(write) = write else {
            topics.remove(&topic[..])?;
            continue;
        };
        let declared = write.view().payload_type;
        if let Some(declared) = declared
            && !type_keys.contains_key(declared)
        {
            let (key, description) = records::encode_type(declared)?;
            if types.get(&key[..])?.is_none() {
                types.insert(&key[..], &description[..])?;
            }
            type_keys.insert(declared, key);
        }
        let type_key = declared.map(|declared| type_keys[declared]);
        records::encode_write(write.view(), type_key, &mut record)?;
        topics.insert(&topic[..], &record[..])?;
    }
    Ok(())
}

fn make_database(folder: &Path) -> Outcome {
    let path = folder.join(NEW_FILE);
    // This empties what a crash may have left.
    File::create(&path)?;
    write_format(&Database::create(&path)?, FORMAT)?;
    Ok(fs::rename(path, folder.join(FILE))?)
}

fn write_format(database: &Database, format: u64) -> Outcome {
    let transaction = database.begin_write()?;
    transaction.open_table(NUMBERS)?.insert("format", format)?;
    Ok(transaction.commit()?)
}

impl Contents {
    /// Also removes the types that no value has any more.
    fn read(transaction: &WriteTransaction) -> Outcome<Self> {
        let numbers = transaction.open_table(NUMBERS)?;
        let number = |name| numbers.get(name).map(|found| found.map_or(0, |found| found.value()));
        let format = number("format")?;
        if format != FORMAT {
            return Err(format!("it has format {format}, and this release reads {FORMAT}").into());
        }
        let clocks = Clocks {
            latest: number("clock")?,
            forgotten: number("forgotten_clock")?,
            all_seen_up_to: number("all_seen_up_to")?,
        };

        let mut writes = Vec::new();
        for row in transaction.open_table(TOPICS)?.iter()? {
            let (topic, record) = row?;
            let write = records::decode_write(record.value()).ok_or("a value is damaged")?;
            writes.push((topic.value().into(), write));
        }

        let used: HashSet<_> = writes.iter().filter_map(|(_, write)| write.type_key).collect();
        let mut table = transaction.open_table(TYPES)?;
        table.retain(|key, _| used.contains(key))?;
        let mut types = HashMap::new();
        for key in used {
            let description = table.get(&key[..])?.ok_or("a value's type is missing")?;
            types.insert(key, records::decode_type(description.value())?);
        }

        let mut writers = Vec::new();
        for row in transaction.open_table(WRITERS)?.iter()? {
            let (writer, record) = row?;
            let runs = records::decode_runs(record.value()).ok_or("a writer is damaged")?;
            writers.push((Uuid(writer.value().try_into()?), runs));
        }
        Ok(Self { clocks, writes, types, writers })
    }

    /// Fills an empty replica. The blobs are copied to `pool`.
    pub(super) fn restore(mut self, replica: &mut Replica, pool: &Pool) -> Outcome {
        // A table forgets its tombstones in the order in which it got them.
        self.writes.sort_unstable_by_key(|(_, write)| write.version);
        replica.table.reserve(self.writes.len());
        for (topic, StoredWrite { version, bytes, is_blob, type_key }) in self.writes {
            let blob = bytes.as_deref().filter(|_| is_blob).map(|bytes| pool.copy(bytes));
            let blob = blob.transpose()?;
            let (kind, mut value) = match (&blob, &bytes) {
                (Some(blob), _) => (Kind::State, Value::from(blob)),
                (None, Some(bytes)) => (Kind::State, Value::from(bytes)),
                (None, None) => (Kind::Delete, Value::default()),
            };
            value.payload_type = type_key.map(|key| &self.types[&key]);
            let write = Draft::new(kind, &topic, value)?.to_write(version);
            if let Put::Full { limit, unit } = replica.put(write.view()) {
                return Err(format!("its store holds more than its limit of {limit} {unit}").into());
            }
        }
        replica.restore_seen(self.clocks, self.writers);
        Ok(())
    }
}
