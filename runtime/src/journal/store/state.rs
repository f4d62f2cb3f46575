//! What outlasts the messages: how far each writer, publisher and cursor has come.
//!
//! Appending and recovery make the same calls in the same order, so both forget the same writers and publishers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::buffer::{Buffer, ENTRY_OVERHEAD_BYTES};
use super::entry::{Last, Source};
use crate::limits::{MAX_JOURNAL_CURSORS, MAX_JOURNAL_WRITERS};

/// How many unnamed writers are remembered, and how many publishers.
pub const REMEMBERED_COUNT: usize = 1 << 16;

/// A writer's name, or what [`publisher_key`] gives.
type Key = Arc<[u8]>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    NamedWriter,
    UnnamedWriter,
    Publisher,
}

impl Role {
    fn of_writer(name: &str) -> Self {
        if name.starts_with('#') { Self::UnnamedWriter } else { Self::NamedWriter }
    }
}

fn publisher_key(sender: &str, group: &str, priority: u8) -> SmallVec<[u8; 256]> {
    let mut key = SmallVec::new();
    for name in [sender, group] {
        key.extend_from_slice(&(name.len() as u32).to_le_bytes());
        key.extend_from_slice(name.as_bytes());
    }
    key.push(priority);
    key
}

/// The last message of all who have one role.
#[derive(Default)]
struct Table {
    by_key: HashMap<Key, Last>,
    by_position: BTreeSet<(u64, Key)>,
    key_bytes: usize,
}

impl Table {
    /// Gives the value that was there.
    fn replace(&mut self, key: &Key, last: Option<Last>) -> Option<Last> {
        let before = self.by_key.remove(key);
        if let Some(before) = before {
            self.by_position.remove(&(before.position, key.clone()));
            self.key_bytes -= key.len();
        }
        if let Some(last) = last {
            self.by_key.insert(key.clone(), last);
            self.by_position.insert((last.position, key.clone()));
            self.key_bytes += key.len();
        }
        before
    }
}

/// What a change replaced.
enum Undo {
    Last(Role, Key, Option<Last>),
    Cursor(String, Option<u64>),
}

#[derive(Default)]
pub struct State {
    /// One for each role.
    tables: [Table; 3],
    cursors: BTreeMap<String, u64>,
    cursor_name_bytes: usize,
    /// The latest message of the current run. Its table gets it when the run ends, which spares each message a look-up.
    run: Option<(Role, Key, Last)>,
    /// The changes that are not written yet, oldest first.
    unwritten: Vec<Undo>,
}

impl State {
    fn table(&self, role: Role) -> &Table {
        &self.tables[role as usize]
    }

    fn get(&self, role: Role, key: &[u8]) -> Option<Last> {
        match &self.run {
            Some((run_role, run_key, last)) if *run_role == role && **run_key == *key => {
                Some(*last)
            }
            _ => self.table(role).by_key.get(key).copied(),
        }
    }

    fn change(&mut self, role: Role, key: Key, last: Option<Last>) {
        let before = self.tables[role as usize].replace(&key, last);
        self.unwritten.push(Undo::Last(role, key, before));
    }

    /// Sets a last message, and forgets the oldest if that makes too many.
    fn set(&mut self, role: Role, key: &[u8], last: Last) -> Key {
        self.end_run();
        let known = self.table(role).by_key.get_key_value(key);
        let key = known.map_or_else(|| key.into(), |(key, _)| key.clone());
        self.change(role, key.clone(), Some(last));
        let table = self.table(role);
        if role != Role::NamedWriter
            && table.by_key.len() > REMEMBERED_COUNT
            && let Some((_, oldest)) = table.by_position.first()
        {
            self.change(role, oldest.clone(), None);
        }
        key
    }

    /// Notes a message. If its source is not that of the one before, [`end_run`](Self::end_run) must come between.
    #[inline]
    pub fn note_message(&mut self, source: &Source, last: Last) {
        if last.number == 0 {
            return;
        }
        match &mut self.run {
            Some((_, _, latest)) => *latest = last,
            None => self.start_run(source, last),
        }
    }

    fn start_run(&mut self, source: &Source, last: Last) {
        if let Some(writer) = source.writer {
            let role = Role::of_writer(writer);
            self.run = Some((role, self.set(role, writer.as_bytes(), last), last));
        } else if let Some(group) = source.group {
            let key = publisher_key(source.sender, group, source.priority);
            self.run = Some((Role::Publisher, self.set(Role::Publisher, &key, last), last));
        }
    }

    pub fn end_run(&mut self) {
        // The start of the run has noted how to undo it.
        if let Some((role, key, last)) = self.run.take()
            && self.table(role).by_key.get(&key) != Some(&last)
        {
            self.tables[role as usize].replace(&key, Some(last));
        }
    }

    pub fn writer(&self, name: &str) -> Option<Last> {
        self.get(Role::of_writer(name), name.as_bytes())
    }

    pub fn set_writer(&mut self, name: &str, last: Last) {
        self.set(Role::of_writer(name), name.as_bytes(), last);
    }

    pub fn forget_writer(&mut self, name: &str) {
        self.end_run();
        self.change(Role::of_writer(name), name.as_bytes().into(), None);
    }

    pub fn has_room_for_writer(&self, name: &str) -> bool {
        Role::of_writer(name) == Role::UnnamedWriter
            || self.table(Role::NamedWriter).by_key.len() < MAX_JOURNAL_WRITERS
            || self.writer(name).is_some()
    }

    pub fn publisher(&self, sender: &str, group: &str, priority: u8) -> Option<Last> {
        self.get(Role::Publisher, &publisher_key(sender, group, priority))
    }

    pub fn set_publisher(&mut self, sender: &str, group: &str, priority: u8, last: Last) {
        self.set(Role::Publisher, &publisher_key(sender, group, priority), last);
    }

    pub fn cursors(&self) -> &BTreeMap<String, u64> {
        &self.cursors
    }

    pub fn has_room_for_cursor(&self, name: &str) -> bool {
        self.cursors.len() < MAX_JOURNAL_CURSORS || self.cursors.contains_key(name)
    }

    pub fn set_cursor(&mut self, name: &str, position: Option<u64>) {
        let before = self.replace_cursor(name, position);
        self.unwritten.push(Undo::Cursor(name.to_owned(), before));
    }

    fn replace_cursor(&mut self, name: &str, position: Option<u64>) -> Option<u64> {
        let before = self.cursors.remove(name);
        if before.is_some() {
            self.cursor_name_bytes -= name.len();
        }
        if let Some(position) = position {
            self.cursors.insert(name.to_owned(), position);
            self.cursor_name_bytes += name.len();
        }
        before
    }

    /// Says that all changes have been written, so that they will not be undone.
    pub fn mark_written(&mut self) {
        self.end_run();
        self.unwritten.clear();
    }

    pub fn undo_unwritten(&mut self) {
        self.run = None;
        while let Some(undo) = self.unwritten.pop() {
            match undo {
                Undo::Last(role, key, before) => {
                    self.tables[role as usize].replace(&key, before);
                }
                Undo::Cursor(name, before) => {
                    self.replace_cursor(&name, before);
                }
            }
        }
    }

    /// The entries that make an empty state into this one. All changes must have been written.
    pub fn checkpoint(&self) -> Buffer {
        let mut buffer = Buffer::default();
        for role in [Role::NamedWriter, Role::UnnamedWriter, Role::Publisher] {
            let table = self.table(role);
            for (_, key) in &table.by_position {
                if role == Role::Publisher {
                    buffer.put_publisher(key, table.by_key[key]);
                } else {
                    buffer.put_writer(key, table.by_key[key]);
                }
            }
        }
        for (name, position) in &self.cursors {
            buffer.put_cursor(name, Some(*position));
        }
        buffer
    }

    /// Roughly what the checkpoint takes.
    pub fn checkpoint_bytes(&self) -> usize {
        let of_table = |table: &Table| table.key_bytes + table.by_key.len() * ENTRY_OVERHEAD_BYTES;
        let of_cursors = self.cursor_name_bytes + self.cursors.len() * ENTRY_OVERHEAD_BYTES;
        self.tables.iter().map(of_table).sum::<usize>() + of_cursors
    }
}
