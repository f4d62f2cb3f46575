//! Reading a store, and filling a replica from it.

use foldhash::{HashMap, HashSet};
use redb::{ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition};

use super::log::Summary;
use super::records::{self, StoredWrite, TypeKey};
use super::tables::{self, DAMAGED_LOG, NUMBERS, TOPICS, TYPES, Tables, WRITERS};
use crate::actor::Outcome;
use crate::limits::MAX_TOPIC_BYTES;
use crate::state::replica::{Clocks, Replica};
use crate::state::seen::Runs;
use crate::state::table::Put;
use crate::state::write::{Draft, Kind, Uuid, Value, WriteView};
use crate::{PayloadType, Pool};

const DAMAGED_VALUE: &str = "a value is damaged";

/// All that a store held when it was opened.
pub(in crate::state) struct Contents {
    clocks: Clocks,
    writes: Vec<(Box<[u8]>, StoredWrite)>,
    types: HashMap<TypeKey, PayloadType>,
    writers: Vec<(Uuid, Runs)>,
}

impl Contents {
    /// Writes nothing, so that a broker can start on a full disk. It only notes which types are unused.
    pub(super) fn read(tables: &mut Tables) -> Outcome<Self> {
        let transaction = tables.database.begin_read()?;
        let rows = tables::read_log(&transaction)?;
        let logged = Summary::of(&rows).ok_or(DAMAGED_LOG)?;
        let numbers = transaction.open_table(NUMBERS)?;
        let clocks = logged.clocks.unwrap_or(Clocks {
            latest: tables::number(&numbers, "clock")?,
            forgotten: tables::number(&numbers, "forgotten_clock")?,
            all_seen_up_to: tables::number(&numbers, "all_seen_up_to")?,
        });

        let mut writes = Vec::new();
        for_each_record(&transaction, TOPICS, &logged.topics, |topic, record| {
            writes.push((topic.into(), records::decode_write(record).ok_or(DAMAGED_VALUE)?));
            Ok(())
        })?;

        let mut writers = Vec::new();
        for_each_record(&transaction, WRITERS, &logged.writers, |writer, record| {
            let runs = records::decode_runs(record).ok_or("a writer is damaged")?;
            if runs.clock > clocks.all_seen_up_to {
                writers.push((Uuid(writer.try_into()?), runs));
            }
            Ok(())
        })?;

        let used: HashSet<_> = writes.iter().filter_map(|(_, write)| write.type_key).collect();
        let mut types = HashMap::default();
        for row in transaction.open_table(TYPES)?.iter()? {
            let (key, description) = row?;
            let key: TypeKey = key.value().try_into()?;
            if used.contains(&key) {
                types.insert(key, records::decode_type(description.value())?);
            } else {
                tables.unused_types.push(key);
            }
        }
        if types.len() < used.len() {
            return Err("a value's type is missing".into());
        }
        Ok(Self { clocks, writes, types, writers })
    }

    /// Fills an empty replica. The blobs are copied to `pool`.
    pub(in crate::state) fn restore(mut self, replica: &mut Replica, pool: &Pool) -> Outcome {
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
            // The check is that of a frame, so that all which a broker has taken comes back.
            let write = Draft { kind, topic: &topic, value }.to_write(version);
            let write = WriteView::check(write.view().bytes(), value.blob, value.payload_type)
                .filter(|_| topic.len() <= MAX_TOPIC_BYTES)
                .ok_or(DAMAGED_VALUE)?;
            if let Put::Full { limit, unit } = replica.put(write) {
                return Err(
                    format!("it holds more than the broker's limit of {limit} {unit}").into()
                );
            }
        }
        replica.restore_seen(self.clocks, self.writers);
        Ok(())
    }
}

/// Visits each key of a table with its record, as those will be once the log is merged.
fn for_each_record(
    transaction: &ReadTransaction,
    table: TableDefinition<&[u8], &[u8]>,
    logged: &HashMap<&[u8], &[u8]>,
    mut visit: impl FnMut(&[u8], &[u8]) -> Outcome,
) -> Outcome {
    for row in transaction.open_table(table)?.iter()? {
        let (key, record) = row?;
        if !logged.contains_key(key.value()) {
            visit(key.value(), record.value())?;
        }
    }
    for (key, record) in logged.iter().filter(|(_, record)| !record.is_empty()) {
        visit(key, record)?;
    }
    Ok(())
}
