//! The tables of a store's database, and how a commit changes them.
//!
//! Putting each write in its place in `topics` would cost a page of the disk for each. So a commit usually only appends
//! one row to the **log**. Once that has grown, a commit **merges** it into the other tables and empties it.

use foldhash::HashMap;
use redb::{
    Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, TableError,
    WriteTransaction,
};

use super::log::{self, Summary, Target};
use super::records::{self, TypeKey};
use crate::PayloadType;
use crate::actor::Outcome;
use crate::state::replica::{Changes, Clocks};
use crate::state::write::Write;

/// The version of the store's format, which has nothing to do with that of the frames.
pub(super) const FORMAT: u64 = 1;

pub(super) const NUMBERS: TableDefinition<&str, u64> = TableDefinition::new("numbers");
pub(super) const TOPICS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("topics");
pub(super) const TYPES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("types");
pub(super) const WRITERS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("writers");
const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");

/// A merge may rewrite every value, so it waits until the log is this many times their size, within the bounds below.
const LOG_BYTES_PER_VALUE_BYTE: usize = 8;
const LEAST_LOG_BYTES: usize = 256 << 10;
const MOST_LOG_BYTES: usize = 128 << 20;

/// Confirmations wait for a merge. Once the values are so large that rewriting them all would take too long, only a
/// shorter log keeps a merge short.
const LARGE_VALUES_BYTES: usize = 64 << 20;
const LARGE_VALUES_LOG_BYTES: usize = 16 << 20;

/// How much of the buffer for a row is kept after a large one.
const ROW_BYTES_KEPT: usize = 4 << 20;

/// Values of this size fill their own pages, so logging them would only write them twice.
const PAGE_BYTES: usize = 4096;

pub(super) const DAMAGED_LOG: &str = "its log is damaged";

/// An open database.
pub(super) struct Tables {
    pub(super) database: Database,
    /// The number of the last commit.
    pub(super) last_commit: u64,
    log_bytes: usize,
    /// Types that are known to be in [`TYPES`].
    type_keys: HashMap<PayloadType, TypeKey>,
    /// The types that the next commit removes, because no value had them when the store was opened.
    pub(super) unused_types: Vec<TypeKey>,
    /// Where a row of the log is made.
    row: Vec<u8>,
}

/// Fills a new database.
pub(super) fn create(database: &Database, format: u64) -> Outcome {
    let transaction = database.begin_write()?;
    transaction.open_table(NUMBERS)?.insert("format", format)?;
    for table in [TOPICS, TYPES, WRITERS] {
        transaction.open_table(table)?;
    }
    Ok(transaction.commit()?)
}

pub(super) fn number(numbers: &impl ReadableTable<&'static str, u64>, name: &str) -> Outcome<u64> {
    Ok(numbers.get(name)?.map_or(0, |found| found.value()))
}

/// The log's rows in order. A store that has merged its log has no such table.
pub(super) fn read_log(transaction: &ReadTransaction) -> Outcome<Vec<Vec<u8>>> {
    let table = match transaction.open_table(LOG) {
        Err(TableError::TableDoesNotExist(_)) => return Ok(Vec::new()),
        other => other?,
    };
    table.iter()?.map(|row| Ok(row?.1.value().to_vec())).collect()
}

impl Tables {
    pub(super) fn new(database: Database) -> Outcome<Self> {
        let transaction = database.begin_read()?;
        let numbers = transaction.open_table(NUMBERS)?;
        let format = number(&numbers, "format")?;
        if format != FORMAT {
            return Err(format!("it has format {format}, and this release reads {FORMAT}").into());
        }
        let rows = read_log(&transaction)?;
        Ok(Self {
            last_commit: number(&numbers, "last_merge")?.saturating_add(rows.len() as u64),
            log_bytes: rows.iter().map(Vec::len).sum(),
            database,
            type_keys: HashMap::default(),
            unused_types: Vec::new(),
            row: Vec::new(),
        })
    }

    /// Writes the changes in one transaction, with one sync. After an error, the tables must be dropped.
    pub(super) fn commit(&mut self, changes: &Changes) -> Outcome {
        let transaction = self.database.begin_write()?;
        self.last_commit += 1;
        for key in std::mem::take(&mut self.unused_types) {
            transaction.open_table(TYPES)?.remove(&key[..])?;
        }
        if self.is_merge_due(changes) {
            self.merge(&transaction, changes)?;
        } else {
            self.append(&transaction, changes)?;
        }
        Ok(transaction.commit()?)
    }

    fn is_merge_due(&self, changes: &Changes) -> bool {
        let new_bytes: usize = changes.writes.iter().map(|write| write.view().size_bytes()).sum();
        let most_bytes = if changes.all_values_bytes > LARGE_VALUES_BYTES {
            LARGE_VALUES_LOG_BYTES
        } else {
            (changes.all_values_bytes * LOG_BYTES_PER_VALUE_BYTE)
                .clamp(LEAST_LOG_BYTES, MOST_LOG_BYTES)
        };
        self.log_bytes + new_bytes > most_bytes || new_bytes > PAGE_BYTES * changes.writes.len()
    }

    fn append(&mut self, transaction: &WriteTransaction, changes: &Changes) -> Outcome {
        log::begin_row(&mut self.row, changes.clocks);
        for topic in &changes.forgotten_topics {
            log::add_entry(&mut self.row, Target::Topics, topic, &[]);
        }
        let mut record = Vec::new();
        for write in &changes.writes {
            self.encode_write(transaction, write, &mut record)?;
            log::add_entry(&mut self.row, Target::Topics, write.view().topic(), &record);
        }
        for (writer, runs) in &changes.writers {
            log::add_entry(&mut self.row, Target::Writers, &writer.0, &records::encode_runs(runs));
        }
        self.log_bytes += self.row.len();
        transaction.open_table(LOG)?.insert(self.last_commit, &self.row[..])?;
        self.row.clear();
        self.row.shrink_to(ROW_BYTES_KEPT);
        Ok(())
    }

    /// Puts what the log says in the other tables, and then the changes.
    fn merge(&mut self, transaction: &WriteTransaction, changes: &Changes) -> Outcome {
        let rows = read_log(&self.database.begin_read()?)?;
        let logged = Summary::of(&rows).ok_or(DAMAGED_LOG)?;
        transaction.delete_table(LOG)?;
        self.log_bytes = 0;

        let mut topics = transaction.open_table(TOPICS)?;
        let forgotten = changes.forgotten_topics.iter().map(|topic| (&topic[..], &[][..]));
        let mut entries: Vec<_> = logged.topics.into_iter().chain(forgotten).collect();
        // In order, neighbours share their pages. The sort is stable, so a removal stays behind the logged record.
        entries.sort_by_key(|&(topic, _)| topic);
        for (topic, record) in entries {
            if record.is_empty() {
                topics.remove(topic)?;
            } else {
                topics.insert(topic, record)?;
            }
        }
        let mut record = Vec::new();
        for write in &changes.writes {
            self.encode_write(transaction, write, &mut record)?;
            topics.insert(write.view().topic(), &record[..])?;
        }
        // This only bounds the memory.
        self.type_keys.clear();

        let mut writers = transaction.open_table(WRITERS)?;
        for (writer, record) in logged.writers {
            writers.insert(writer, record)?;
        }
        for (writer, runs) in &changes.writers {
            writers.insert(&writer.0[..], &records::encode_runs(runs)[..])?;
        }

        let Clocks { latest, forgotten, all_seen_up_to } = changes.clocks;
        let mut numbers = transaction.open_table(NUMBERS)?;
        if number(&numbers, "all_seen_up_to")? < all_seen_up_to {
            writers.retain(|_, record| {
                records::decode_runs(record).is_some_and(|runs| runs.clock > all_seen_up_to)
            })?;
        }
        numbers.insert("clock", latest)?;
        numbers.insert("forgotten_clock", forgotten)?;
        numbers.insert("all_seen_up_to", all_seen_up_to)?;
        numbers.insert("last_merge", self.last_commit)?;
        Ok(())
    }

    /// Replaces the content of `record`, and stores the write's type if that is new.
    fn encode_write(
        &mut self,
        transaction: &WriteTransaction,
        write: &Write,
        record: &mut Vec<u8>,
    ) -> Outcome {
        let declared = write.view().payload_type;
        let type_key = declared.map(|it| self.store_type(transaction, it)).transpose()?;
        Ok(records::encode_write(write.view(), type_key, record)?)
    }

    fn store_type(
        &mut self,
        transaction: &WriteTransaction,
        declared: &PayloadType,
    ) -> Outcome<TypeKey> {
        if let Some(&key) = self.type_keys.get(declared) {
            return Ok(key);
        }
        let (key, description) = records::encode_type(declared)?;
        let mut types = transaction.open_table(TYPES)?;
        if types.get(&key[..])?.is_none() {
            types.insert(&key[..], &description[..])?;
        }
        self.type_keys.insert(declared.clone(), key);
        Ok(key)
    }
}
