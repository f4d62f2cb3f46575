//! The rows of a store's log. Each has all that one commit changes in the tables `numbers`, `topics` and `writers`.

use foldhash::HashMap;

use super::records::take;
use crate::state::replica::Clocks;

/// The table that an entry of a row is for.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Topics = 0,
    Writers = 1,
}

/// Replaces the content of `row`.
pub(super) fn begin_row(row: &mut Vec<u8>, clocks: Clocks) {
    row.clear();
    for clock in [clocks.latest, clocks.forgotten, clocks.all_seen_up_to] {
        row.extend_from_slice(&clock.to_le_bytes());
    }
}

/// An empty record stands for the removal of the key.
pub(super) fn add_entry(row: &mut Vec<u8>, target: Target, key: &[u8], record: &[u8]) {
    let key_bytes = u8::try_from(key.len()).expect("a key is a topic or a UUID");
    let record_bytes = u32::try_from(record.len()).expect("only small values are logged");
    row.extend_from_slice(&[target as u8, key_bytes]);
    row.extend_from_slice(&record_bytes.to_le_bytes());
    row.extend_from_slice(key);
    row.extend_from_slice(record);
}

/// What several rows come to: the last record of each key, which is empty if the key has been removed.
#[derive(Default)]
pub(super) struct Summary<'a> {
    /// Nothing if there is no row.
    pub(super) clocks: Option<Clocks>,
    pub(super) topics: HashMap<&'a [u8], &'a [u8]>,
    pub(super) writers: HashMap<&'a [u8], &'a [u8]>,
}

impl<'a> Summary<'a> {
    /// Gives nothing if a row is malformed.
    pub(super) fn of(rows: &'a [Vec<u8>]) -> Option<Self> {
        let mut summary = Self::default();
        for row in rows {
            summary.add_row(row)?;
        }
        Some(summary)
    }

    fn add_row(&mut self, mut row: &'a [u8]) -> Option<()> {
        let mut clock = || take(&mut row).map(u64::from_le_bytes);
        self.clocks =
            Some(Clocks { latest: clock()?, forgotten: clock()?, all_seen_up_to: clock()? });
        while !row.is_empty() {
            let [target, key_bytes] = take(&mut row)?;
            let record_bytes = u32::from_le_bytes(take(&mut row)?);
            let key = row.split_off(..usize::from(key_bytes))?;
            let record = row.split_off(..record_bytes as usize)?;
            if target == Target::Topics as u8 {
                self.topics.insert(key, record);
            } else if target == Target::Writers as u8 {
                self.writers.insert(key, record);
            } else {
                return None;
            }
        }
        Some(())
    }
}
