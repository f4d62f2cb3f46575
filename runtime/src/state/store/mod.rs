//! A broker's replica on disk: one database of `redb`, in a folder. `docs/state-format.md` describes it.
//!
//! The broker serves from memory. It reads the store's [`Contents`] once, and from then on only
//! [commits](Store::commit) what has changed. This file opens the database, and opens it again after a failure.

mod contents;
mod disk;
mod log;
mod records;
#[cfg(test)]
mod simulation;
mod tables;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use redb::Database;

pub(super) use self::contents::Contents;
use self::disk::{Disk, FILE, RealDisk};
#[cfg(fuzzing)]
pub use self::records::fuzz;
use self::tables::{FORMAT, Tables};
use super::replica::Changes;
use crate::actor::Outcome;

/// The values are in the broker's table, so the database's cache serves only its writing.
const CACHE_BYTES: usize = 32 << 20;

pub(super) struct Store {
    /// Nothing after a failure, until the database has been opened again.
    tables: Option<Tables>,
    /// The number of the last commit that is known to be on disk.
    last_commit: u64,
    /// It holds the folder's lock, so it is dropped after the database.
    disk: Box<dyn Disk>,
}

impl Store {
    /// Opens the store in a folder, or makes it, and reads it.
    pub(super) fn open(folder: &Path) -> Outcome<(Self, Contents)> {
        Self::open_on(Box::new(RealDisk::lock(folder)?))
    }

    fn open_on(disk: Box<dyn Disk>) -> Outcome<(Self, Contents)> {
        in_file(|| {
            if !disk.has_file()? {
                let database = disk.create()?;
                tables::create(&database, FORMAT)?;
                database.close()?;
                disk.rename()?;
            }
            disk.sync_names()?;
            let mut tables = open_tables(&*disk)?;
            let contents = Contents::read(&mut tables)?;
            Ok((Self { last_commit: tables.last_commit, tables: Some(tables), disk }, contents))
        })
    }

    /// Writes the changes and syncs them, all or none.
    ///
    /// An error closes the database, since a second sync might succeed without the pages that the first has lost. The next
    /// call recovers the database from the disk, and must bring the same changes.
    pub(super) fn commit(&mut self, changes: &Changes) -> Outcome {
        in_file(|| {
            // Writes to a file that has been removed still succeed, but no later start would find them.
            if !self.disk.has_file()? {
                self.tables = None;
                return Err("it has been removed or moved".into());
            }
            let mut tables = match self.tables.take() {
                Some(tables) => tables,
                None => open_tables(&*self.disk)?,
            };
            if tables.last_commit < self.last_commit {
                return Err("it has lost writes that were on disk".into());
            }
            tables.commit(changes)?;
            self.last_commit = tables.last_commit;
            self.tables = Some(tables);
            Ok(())
        })
    }

    /// Follows the last commit with an empty one. After a crash, damage to a file's very last commit looks like a write
    /// that was torn, and the database would go back to the commit before without a word.
    pub(super) fn seal(&mut self) -> Outcome {
        in_file(|| {
            if let Some(tables) = self.tables.take() {
                tables.database.begin_write()?.commit()?;
                self.tables = Some(tables);
            }
            Ok(())
        })
    }
}

/// Opens the database as the disk has it. That undoes a commit which was cut short.
fn open_tables(disk: &dyn Disk) -> Outcome<Tables> {
    disk.reload()?;
    let mut builder = Database::builder();
    // Reading alone does not verify the checksums.
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    Tables::new(disk.open(&builder)?)
}

/// Does work on the database, and names its file in an error. `redb` may panic at a file that is damaged.
fn in_file<T>(work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err("it is damaged".into()))
        .map_err(|problem| format!("{FILE}: {problem}").into())
}
