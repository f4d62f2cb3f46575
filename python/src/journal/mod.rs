//! The inside of `nearwire.journal`.

mod entry;
mod reader;
mod reading;
mod server;
mod shared;
mod writer;

pub(crate) use entry::Entry;
pub(crate) use reader::JournalReader;
pub(crate) use server::{RunningJournal, check_journal, journal_info, remove_cursor};
pub(crate) use writer::{Appended, JournalWriter};
